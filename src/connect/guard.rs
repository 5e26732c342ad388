//! The egress guard: decides which addresses may be dialled, and resolves host names to those alone.
//!
//! The check is made on the addresses that are then dialled, so a name cannot change its answer in between.

use std::{
    error::Error,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use url::{Host, Url};

use super::EgressProxy;

/// The ranges that hold the operator's own pod and its node's credentials.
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

/// What applies to one range of addresses. If two rules have the same range, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum EgressRule {
    RefusedByDefault,
    Allowed,
    Denied,
}

/// The default rules together with those of `--allow-egress` and `--deny-egress`. It is cheap to clone.
#[derive(Clone)]
pub struct EgressGuard {
    rules: Arc<[(IpNet, EgressRule)]>,
    proxy: Option<Arc<EgressProxy>>,
    /// Whether the proxy's own name is resolved without a check.
    trusts_proxy: bool,
}

impl std::fmt::Debug for EgressGuard {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.rules.fmt(formatter)
    }
}

/// A connection was not made, because the guard refuses its address.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the operator may not connect to {0}; its --allow-egress and --deny-egress flags decide that")]
pub struct EgressDenied(IpAddr);

impl EgressDenied {
    /// Finds a denial among the causes of a client's error.
    pub fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        super::causes(error).find_map(|cause| cause.downcast_ref())
    }
}

impl EgressGuard {
    pub fn new(allow: &[IpNet], deny: &[IpNet]) -> Self {
        let defaults = REFUSED_BY_DEFAULT.map(|range| (range.parse().expect("a CIDR"), EgressRule::RefusedByDefault));
        let allowed = allow.iter().map(|range| (*range, EgressRule::Allowed));
        let denied = deny.iter().map(|range| (*range, EgressRule::Denied));
        Self { rules: defaults.into_iter().chain(allowed).chain(denied).collect(), proxy: None, trusts_proxy: false }
    }

    /// A guard that refuses nothing, for an address that the administrator has chosen.
    pub fn unrestricted() -> Self {
        Self { rules: Arc::new([]), proxy: None, trusts_proxy: false }
    }

    /// Sends calls and requests to buckets through `proxy`.
    pub fn with_proxy(self, proxy: Option<EgressProxy>) -> Self {
        Self { proxy: proxy.map(Arc::new), ..self }
    }

    pub(super) fn proxy(&self) -> Option<&EgressProxy> {
        self.proxy.as_deref()
    }

    /// The guard for connections to the proxy. The administrator chose its address, which may well be a denied one.
    /// Direct connections do not get this guard, or a user could reach the other ports of the proxy's host.
    pub(super) fn trusting_proxy(&self) -> Self {
        Self { trusts_proxy: true, ..self.clone() }
    }

    /// The narrowest range that holds the address decides. An address in none is allowed.
    fn check(&self, address: IpAddr) -> Result<(), EgressDenied> {
        let address = effective_address(address);
        let rules = self.rules.iter().filter(|(range, _)| range.contains(&address));
        match rules.map(|(range, rule)| (range.prefix_len(), *rule)).max() {
            None | Some((_, EgressRule::Allowed)) => Ok(()),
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
        let mut allowed = Vec::new();
        let mut last_denied = None;
        let is_trusted = self.trusts_proxy && self.proxy().is_some_and(|proxy| proxy.host() == host);
        for address in tokio::net::lookup_host((host, port)).await? {
            match self.check(address.ip()) {
                Err(denied) if !is_trusted => last_denied = Some(denied),
                _ => allowed.push(address),
            }
        }
        match last_denied {
            Some(denied) if allowed.is_empty() => Err(denied.into()),
            _ => Ok(allowed),
        }
    }
}

/// The address that a connection really reaches: an IPv4-mapped or NAT64 address stands for an IPv4 one.
fn effective_address(address: IpAddr) -> IpAddr {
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
