//! The client for the API server.
//!
//! It differs from kube's default one in three ways. It has timeouts, so a connection that goes silent is noticed. It does
//! not retry, because the error policy owns every wait. And it sets TCP_NODELAY, because a status write is small.

use std::{env, net::IpAddr, time::Duration};

use http::Uri;
use hyper::rt::{Read, Write};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use tower::{BoxError, Service, ServiceBuilder};
use tower_http::timeout::ResponseBodyTimeoutLayer;

use crate::connect::LeaseGuard;

/// How long the API server may take to begin its answer. A watch begins at once.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

/// The same for the request of a step, which has a timeout of its own. The API server gives up after a minute.
const STEP_TIMEOUT: Duration = Duration::from_secs(70);

/// The `timeoutSeconds` that every watch must ask for.
///
/// A healthy watch may have nothing to say for hours, and a middlebox may keep TCP alive while it forwards nothing. So
/// the only sign of life that can be relied on is the API server ending the watch on time. The watch then resumes from
/// the same resource version, without a new list.
pub const WATCH_SECONDS: u32 = 40;

/// How long an answer's body may stay silent before its connection counts as dead. It is just above [`WATCH_SECONDS`],
/// and just below the five seconds more after which kube-runtime would reconnect without logging anything.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);

/// How long an unused connection is kept. Whatever silences one connection usually silences the pooled ones too, and
/// each would cost a request its whole [`TIMEOUT`]. This way, all have expired once one request has timed out.
const POOL_IDLE_TIMEOUT: Duration = TIMEOUT;

/// Builds a client that reaches the API server directly, or through the proxy that `config` names.
pub fn connect(config: Config) -> Result<Client, kube::Error> {
    connect_with_timeout(config, TIMEOUT)
}

/// Builds a client that has none of the credentials in `config`: no token, no certificate and no user to impersonate.
pub fn connect_anonymously(mut config: Config) -> Result<Client, kube::Error> {
    config.auth_info = Default::default();
    connect_with_timeout(config, STEP_TIMEOUT)
}

fn connect_with_timeout(config: Config, timeout: Duration) -> Result<Client, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = choose_proxy(&config, &ProxyVariables::from_env())? else { return build(config, tcp, timeout) };
    if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return build(config, socks, timeout);
    }
    // This connector speaks TLS to the proxy only if the proxy's own URL is https.
    let mut tunnel = Tunnel::new(proxy.uri().clone(), config.rustls_https_connector_with_connector(tcp)?);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    build(config, tunnel, timeout)
}

/// The values of `HTTPS_PROXY` and `NO_PROXY`, or of their lower-case forms. An unset one is empty.
struct ProxyVariables {
    https_proxy: String,
    no_proxy: String,
}

impl ProxyVariables {
    fn from_env() -> Self {
        let read = |names: [&str; 2]| names.into_iter().flat_map(env::var).find(|value| !value.is_empty());
        Self {
            https_proxy: read(["HTTPS_PROXY", "https_proxy"]).unwrap_or_default(),
            no_proxy: read(["NO_PROXY", "no_proxy"]).unwrap_or_default(),
        }
    }
}

/// The proxy to use, if any.
///
/// kube has already put the kubeconfig's `proxy-url`, or else `HTTPS_PROXY`, into `config`. This adds the exemptions
/// from `HTTPS_PROXY` that kubectl has and kube lacks: loopback, and the subdomains of the names in `NO_PROXY`.
fn choose_proxy(config: &Config, variables: &ProxyVariables) -> Result<Option<Intercept>, kube::Error> {
    let Some(url) = &config.proxy_url else { return Ok(None) };
    let unless =
        |no_proxy: &str| Matcher::builder().all(url.to_string()).no(no_proxy).build().intercept(&config.cluster_url);
    let is_from_env = variables.https_proxy.parse::<Uri>().is_ok_and(|from_env| from_env == *url);
    if !matches!(url.scheme_str(), None | Some("http" | "https" | "socks5" | "socks5h")) {
        // Only the scheme and the host go into the error, since the URL may hold a password.
        let shown = format!("{}://{}", url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default());
        return Err(kube::Error::ProxyProtocolUnsupported { proxy_url: Box::new(shown.parse().unwrap_or_default()) });
    }
    Ok(match is_from_env {
        true if is_loopback(&config.cluster_url) => None,
        true => unless(&variables.no_proxy),
        false => unless(""),
    })
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Puts TLS, credentials and the timeouts on top of a way to reach the API server.
fn build<C>(config: Config, connector: C, timeout: Duration) -> Result<Client, kube::Error>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = ServiceBuilder::new()
        .layer(ResponseBodyTimeoutLayer::new(SILENCE_TIMEOUT))
        .timeout(timeout)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Wraps a client so that it begins no request, and passes on no answer, once this replica's Lease has run out.
///
/// A leader that was frozen past its Lease would otherwise wake to the answer to its last write, and go on to create a
/// Job that its successor has long since seen end.
pub fn fenced(client: Client, lease_guard: LeaseGuard) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let client = client.clone();
        let lease_guard = lease_guard.clone();
        async move {
            lease_guard.check()?;
            let response = client.send(request).await?;
            lease_guard.check().map(|()| response).map_err(BoxError::from)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// What went wrong with a request, in one line.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => crate::connect::root_cause(other),
    }
}

/// Has the API server record a patch as the operator's.
pub fn patch_params() -> kube::api::PatchParams {
    kube::api::PatchParams { field_manager: Some(super::FIELD_MANAGER.to_owned()), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The proxy that is chosen for `cluster` when kube has found `proxy`.
    fn chosen(cluster: &str, proxy: &str, https_proxy: &str, no_proxy: &str) -> Result<Option<String>, kube::Error> {
        let mut config = Config::new(cluster.parse().unwrap());
        config.proxy_url = Some(proxy.parse().unwrap());
        let variables = ProxyVariables { https_proxy: https_proxy.to_owned(), no_proxy: no_proxy.to_owned() };
        Ok(choose_proxy(&config, &variables)?.map(|proxy| proxy.uri().to_string()))
    }

    #[test]
    fn https_proxy_exempts_loopback_and_what_no_proxy_names() {
        let proxy = "http://proxy.example:3128/";
        for (cluster, no_proxy, is_proxied) in [
            ("https://api.corp.example", "", true),
            ("https://api.corp.example", "other.example,10.0.0.0/8", true),
            ("https://api.corp.example", "other.example, corp.example", false),
            ("https://api.corp.example", ".corp.example", false),
            ("https://api.corp.example", "*", false),
            ("https://10.1.2.3:6443", "10.0.0.0/8", false),
            ("https://[2001:db8::1]:6443", "2001:db8::/32", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost:6443", "", false),
        ] {
            let chosen = chosen(cluster, proxy, proxy, no_proxy).unwrap();
            assert_eq!(chosen.as_deref(), is_proxied.then_some(proxy), "{cluster} with {no_proxy:?}");
        }
    }

    #[test]
    fn an_unknown_kind_of_proxy_is_refused_without_its_password() {
        let error = chosen("https://api.example", "ftp://me:hunter2@proxy.example", "", "").unwrap_err().to_string();
        assert!(error.contains("ftp://proxy.example") && !error.contains("hunter2"), "{error}");
    }
}
