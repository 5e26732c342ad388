//! The proxy of `--egress-proxy`, through which calls and requests to buckets go.

use std::sync::Arc;

use aws_smithy_http_client::proxy::ProxyConfig;
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// An HTTP proxy, and the hosts that are reached without it. It is cheap to clone.
#[derive(Clone)]
pub struct EgressProxy {
    matcher: Arc<Matcher>,
    /// The same settings in the form that the AWS SDK takes.
    for_sdk: ProxyConfig,
    host: String,
}

/// Some text that is not the URL of a proxy.
#[derive(Debug, thiserror::Error)]
#[error("write one like http://proxy.example.com:3128; a user and a password in it must be percent-encoded")]
pub struct InvalidProxy;

/// The value of `--egress-proxy`. It may hold a password, so it is never printed.
#[derive(Clone)]
pub struct ProxyUrl {
    config: ProxyConfig,
    url: url::Url,
}

impl std::fmt::Debug for ProxyUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.url.origin().ascii_serialization())
    }
}

impl std::str::FromStr for ProxyUrl {
    type Err = InvalidProxy;

    fn from_str(text: &str) -> Result<Self, InvalidProxy> {
        let is_plain = |url: &url::Url| url.scheme() == "http" && &url[url::Position::BeforePath..] == "/";
        let url = url::Url::parse(text).ok().filter(is_plain).ok_or(InvalidProxy)?;
        Ok(Self { config: ProxyConfig::all(url.as_str()).map_err(|_| InvalidProxy)?, url })
    }
}

impl EgressProxy {
    /// `exempt` holds host names, which stand for their subdomains too, addresses and CIDR ranges.
    pub fn new(ProxyUrl { config, url }: &ProxyUrl, exempt: &[String]) -> Self {
        // The matcher would take `*.example.com` for a literal name.
        let exempt: Vec<_> =
            exempt.iter().map(|entry| entry.trim().strip_prefix("*.").unwrap_or(entry.trim())).collect();
        let exempt = exempt.join(",");
        Self {
            matcher: Arc::new(Matcher::builder().all(url.as_str()).no(&exempt).build()),
            for_sdk: config.clone().no_proxy(&exempt),
            host: url.host_str().unwrap_or_default().to_owned(),
        }
    }

    /// The proxy's address and credentials, unless `target` is reached directly.
    pub(super) fn intercept(&self, target: &Uri) -> Option<Intercept> {
        self.matcher.intercept(target)
    }

    pub(super) fn for_sdk(&self) -> ProxyConfig {
        self.for_sdk.clone()
    }

    pub(super) fn host(&self) -> &str {
        &self.host
    }
}
