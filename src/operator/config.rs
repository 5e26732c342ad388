//! The operator's flags. Each is also a `REDRIVE_*` variable.

use std::{
    ffi::OsStr,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use url::Url;

use crate::{
    api::{BackoffConfig, Duration, marks},
    connect::{EgressGuard, EgressProxy, ProxyUrl},
    history::HistoryConfig,
    telemetry::logs,
};

/// The settings of one operator process. The comments on the fields are its `--help`.
#[derive(Debug, clap::Args)]
pub struct OperatorConfig {
    /// Where to take events and notifications; [::] is every IPv4 and IPv6 address
    #[arg(long, env = "REDRIVE_LISTEN", value_name = "ADDRESS", default_value = "[::]:8080")]
    pub listen: SocketAddr,

    /// Where to take only webhooks and callbacks as well, for a proxy that faces the internet
    #[arg(long, env = "REDRIVE_PUBLIC_LISTEN", value_name = "ADDRESS")]
    pub public_listen: Option<SocketAddr>,

    /// The URL at which others reach the routes, which callbackUrl() needs and a Webhook's status shows
    #[arg(long, env = "REDRIVE_PUBLIC_URL", value_name = "URL", value_parser = public_url)]
    pub public_url: Option<Url>,

    /// The Secret, in the operator's own namespace, whose key signs callback URLs; it is created if it is absent
    #[arg(long, env = "REDRIVE_CALLBACK_SECRET", value_name = "NAME", default_value = "redrive-callbacks")]
    pub callback_secret: String,

    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "REDRIVE_METRICS_LISTEN", value_name = "ADDRESS", default_value = "[::]:9090")]
    pub metrics_listen: SocketAddr,

    /// Polls without progress before an Execution that sets no giveUp.maxNoops is tombstoned; 0 is no bound
    #[arg(long, env = "REDRIVE_MAX_NOOPS", value_name = "COUNT", default_value_t = BackoffConfig::EXECUTION.max_noops)]
    pub max_noops: u32,

    /// Time without progress before an Execution that sets no giveUp.maxStall is tombstoned; 0 is no bound
    #[arg(long, env = "REDRIVE_MAX_STALL", value_name = "DURATION", default_value_t = BackoffConfig::EXECUTION.max_stall)]
    pub max_stall: Duration,

    /// Polls that may start each second; 0 is no limit
    #[arg(long, env = "REDRIVE_POLL_RATE", value_name = "COUNT", default_value_t = 20)]
    pub poll_rate: u32,

    /// How often to look at each Secret or quota that stuck work waits for; 0 is never
    #[arg(long, env = "REDRIVE_HEAL_INTERVAL", value_name = "DURATION", default_value = "10s")]
    pub heal_interval: Duration,

    /// The memory that large objects, requests, responses and footers may take together; about a quarter of the limit
    #[arg(long, env = "REDRIVE_MEMORY_BUDGET", value_name = "BYTES", default_value = "256Mi", value_parser = memory_budget)]
    pub memory_budget: usize,

    /// Serve only this namespace; repeatable [default: all]
    #[arg(long = "namespace", env = "REDRIVE_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    pub namespaces: Vec<String>,

    /// Act only while holding a Lease, so that replicas can stand by; all of them answer the routes
    #[arg(long, env = "REDRIVE_LEADER_ELECT")]
    pub leader_elect: bool,

    /// The name of that Lease, in the operator's own namespace
    #[arg(long, env = "REDRIVE_LEADER_ELECT_LEASE", value_name = "NAME", default_value = "redrive")]
    pub leader_elect_lease: String,

    /// Allow connections to this range, though it is loopback, link-local or in a wider denied range; repeatable
    #[arg(long, env = "REDRIVE_ALLOW_EGRESS", value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub allow_egress: Vec<IpNet>,

    /// Refuse connections to this range; repeatable
    #[arg(long, env = "REDRIVE_DENY_EGRESS", value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub deny_egress: Vec<IpNet>,

    /// Send calls and requests to buckets through this HTTP proxy
    #[arg(long, env = "REDRIVE_EGRESS_PROXY", value_name = "URL", hide_env_values = true, value_parser = ProxyUrlParser)]
    pub egress_proxy: Option<ProxyUrl>,

    /// Reach this host with its subdomains, this address or this range without the proxy; repeatable
    #[arg(long, env = "REDRIVE_NO_PROXY", value_name = "HOST", value_delimiter = ',', value_parser = exempt_host)]
    pub no_proxy: Vec<String>,

    /// Let a PackReconcile with no secretRef and no endpoint use the operator's own cloud identity
    #[arg(long, env = "REDRIVE_AMBIENT_CREDENTIALS")]
    pub ambient_credentials: bool,

    /// Record ended Executions in the PostgreSQL database whose url is in this Secret, in the operator's own namespace
    #[arg(long, env = "REDRIVE_HISTORY_SECRET", value_name = "NAME", value_parser = secret_name)]
    pub history_secret: Option<String>,

    /// How long the history keeps a run after its end; 0 is for ever
    #[arg(long, env = "REDRIVE_HISTORY_RETENTION", value_name = "DURATION", default_value = "90d")]
    pub history_retention: Duration,

    /// How to write logs; RUST_LOG sets their level
    #[arg(long, env = "REDRIVE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: logs::LogFormat,
}

impl OperatorConfig {
    /// Each served namespace, or one `None` for all.
    pub fn scopes(&self) -> Vec<Option<String>> {
        self.namespaces.iter().cloned().map(Some).chain(self.namespaces.is_empty().then_some(None)).collect()
    }

    /// How often the Secrets of Webhooks are read. It cannot be never, or a secret that has leaked would go on working.
    pub fn webhook_secret_interval(&self) -> std::time::Duration {
        let interval = std::time::Duration::from(self.heal_interval);
        if interval.is_zero() { std::time::Duration::from_secs(10) } else { interval }
    }

    pub fn history(&self) -> Option<HistoryConfig> {
        let secret = self.history_secret.clone()?;
        Some(HistoryConfig { secret, retention: self.history_retention, namespaces: self.namespaces.clone() })
    }

    pub fn egress_guard(&self) -> EgressGuard {
        let proxy = self.egress_proxy.as_ref().map(|url| EgressProxy::new(url, &self.no_proxy));
        EgressGuard::new(&self.allow_egress, &self.deny_egress).with_proxy(proxy)
    }
}

/// Reads `--egress-proxy`. clap's own error would print the value, with its password.
#[derive(Clone)]
struct ProxyUrlParser;

impl clap::builder::TypedValueParser for ProxyUrlParser {
    type Value = ProxyUrl;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, value: &OsStr) -> Result<ProxyUrl, clap::Error> {
        value.to_string_lossy().parse().map_err(|error| {
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("invalid --egress-proxy: {error}\n"))
        })
    }
}

/// Why the value of a flag is refused. clap adds the name of the flag.
#[derive(Debug, thiserror::Error)]
enum InvalidFlag {
    #[error("write one like https://hooks.example.com, with no query")]
    PublicUrl,
    #[error("write a range like 10.0.0.0/8")]
    Range,
    #[error("a namespace's name has lower-case letters, digits and hyphens")]
    Namespace,
    #[error("write a host like example.com, an address or a range like 10.0.0.0/8, with no scheme and no port")]
    ExemptHost,
    #[error("write the name of a Secret, and put the URL into that under the key url")]
    SecretName,
}

/// An entry that can match no host is refused, or its calls would go to the proxy unnoticed. An empty one is harmless.
fn exempt_host(text: &str) -> Result<String, InvalidFlag> {
    let text = text.trim();
    let name = text.strip_prefix("*.").unwrap_or(text);
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if is_name || range(text).is_ok() { Ok(text.to_owned()) } else { Err(InvalidFlag::ExemptHost) }
}

fn public_url(text: &str) -> Result<Url, InvalidFlag> {
    let is_base = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none();
    Url::parse(text).ok().filter(is_base).ok_or(InvalidFlag::PublicUrl)
}

fn secret_name(text: &str) -> Result<String, InvalidFlag> {
    if marks::is_name(text) { Ok(text.to_owned()) } else { Err(InvalidFlag::SecretName) }
}

fn range(text: &str) -> Result<IpNet, InvalidFlag> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| InvalidFlag::Range)
}

fn namespace(text: &str) -> Result<String, InvalidFlag> {
    let text = text.trim();
    let is_name = !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_name { Ok(text.to_owned()) } else { Err(InvalidFlag::Namespace) }
}

/// Some text that is not a memory budget.
#[derive(Debug, thiserror::Error)]
#[error("write a size of at least 16Mi, like 256Mi, 1Gi or 500M")]
struct InvalidMemoryBudget;

fn memory_budget(text: &str) -> Result<usize, InvalidMemoryBudget> {
    let bytes = crate::api::quantity::parse(text).ok_or(InvalidMemoryBudget)?;
    if bytes >= f64::from(16 << 20) { Ok(bytes as usize) } else { Err(InvalidMemoryBudget) }
}
