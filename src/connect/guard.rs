//! Decides which addresses may be dialled, and resolves names to those alone.

use std::{
    error::Error,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use url::{Host, Url};

/// Where the operator's own pod and its node's credentials are.
const REFUSED_BY_DEFAULT: [&str; 8] = [
    "127.0.0.0/8",
    "::1/128",
    // Linux connects the unspecified address to loopback.
    "0.0.0.0/8",
    "::/128",
    "169.254.0.0/16",
    "fe80::/10",
    // Cloud metadata services outside the link-local ranges: AWS over IPv6, and Alibaba.
    "fd00:ec2::/32",
    "100.100.100.200/32",
];

/// Of two rules for the same range, the later kind wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    RefusedByDefault,
    Allowed,
    Denied,
}

#[derive(Clone, Debug)]
pub struct EgressGuard {
    rules: Arc<[(IpNet, Rule)]>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the operator may not connect to {0}; its --allow-egress and --deny-egress flags decide that")]
pub struct EgressDenied(IpAddr);

impl EgressDenied {
    /// The refusal that is behind a client's error, if one is.
    pub fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        super::causes(error).find_map(|cause| cause.downcast_ref())
    }
}

impl EgressGuard {
    pub fn new(allow: &[IpNet], deny: &[IpNet]) -> Self {
        let defaults = REFUSED_BY_DEFAULT.map(|range| (range.parse().expect("a CIDR"), Rule::RefusedByDefault));
        let allowed = allow.iter().map(|range| (*range, Rule::Allowed));
        let denied = deny.iter().map(|range| (*range, Rule::Denied));
        Self { rules: defaults.into_iter().chain(allowed).chain(denied).collect() }
    }

    /// The narrowest range that holds the address decides. An address in none is allowed.
    fn check(&self, address: IpAddr) -> Result<(), EgressDenied> {
        let address = reached_by(address);
        let rules = self.rules.iter().filter(|(range, _)| range.contains(&address));
        match rules.map(|(range, rule)| (range.prefix_len(), *rule)).max() {
            None | Some((_, Rule::Allowed)) => Ok(()),
            Some(_) => Err(EgressDenied(address)),
        }
    }

    /// HTTP clients ask no resolver about a host that is an address, so each URL is checked here too.
    pub fn check_url(&self, url: &Url) -> Result<(), EgressDenied> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }

    /// The addresses of `host` that may be dialled. The caller dials these, and does not resolve again.
    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
        let (mut allowed, mut refusal) = (Vec::new(), None);
        for address in tokio::net::lookup_host((host, port)).await? {
            match self.check(address.ip()) {
                Ok(()) => allowed.push(address),
                Err(denied) => refusal = Some(denied),
            }
        }
        match refusal {
            Some(denied) if allowed.is_empty() => Err(denied.into()),
            _ => Ok(allowed),
        }
    }
}

/// The IPv4 address behind a mapped or NAT64 one.
fn reached_by(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        canonical => canonical,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(allow: &[&str], deny: &[&str], host: &str) -> bool {
        let ranges = |ranges: &[&str]| ranges.iter().map(|range| range.parse().unwrap()).collect::<Vec<_>>();
        EgressGuard::new(&ranges(allow), &ranges(deny)).check_url(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn loopback_and_link_local_are_refused_however_they_are_spelled() {
        let spellings = ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "0", "[::1]", "[::]", "[::ffff:127.0.0.1]"];
        let metadata = ["169.254.169.254", "[fe80::1]", "[fd00:ec2::254]", "[64:ff9b::a9fe:a9fe]"];
        for host in spellings.into_iter().chain(metadata) {
            assert!(!allows(&[], &[], host), "{host}");
        }
        assert!(allows(&[], &[], "10.96.0.10") && allows(&[], &[], "[2001:db8::1]"));
    }

    #[test]
    fn the_narrowest_range_decides() {
        assert!(allows(&["127.0.0.0/8"], &[], "127.0.0.1"));
        assert!(!allows(&["0.0.0.0/0"], &[], "169.254.169.254"));
        assert!(allows(&["10.1.0.0/16"], &["0.0.0.0/0"], "10.1.2.3"));
        assert!(!allows(&["10.1.0.0/16"], &["0.0.0.0/0"], "10.2.2.3"));
        assert!(!allows(&["10.0.0.0/8"], &["10.0.0.0/8"], "10.0.0.1"));
    }
}
