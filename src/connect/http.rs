//! The HTTP client that steps' calls go through. It dials only addresses that the egress guard allows, or the proxy,
//! and writes only while this replica leads.

use std::{
    error::Error,
    io,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Extensions, Request, Response, Uri, header, uri::Scheme};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{HttpConnector, proxy::Tunnel},
    },
    rt::{TokioExecutor, TokioTimer},
};
use rustls::ClientConfig;
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{
    EgressGuard, EgressProxy, LeaseGuard, causes,
    leader_only::{LeaderOnlyStream, OpenedAt},
};

/// How much of a response is read ahead of the call that wants it. It is also the limit for the headers of HTTP/1.
const BUFFER_BYTES: usize = 128 << 10;
/// Each idle connection keeps its buffer and a file descriptor.
const IDLE_PER_HOST: usize = 64;
/// Shorter than the time after which NATs and load balancers forget a quiet connection.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// A connection that was closed already shows that within a round trip. One that fails later was serving the request.
const STALE_SHOWS_WITHIN: Duration = Duration::from_secs(2);

/// Opens the TCP connection for a URL.
type Dialer = BoxCloneSyncService<Uri, LeaderOnlyStream, BoxError>;
/// hyper's client, over our connections.
type HyperClient = legacy::Client<HttpsConnector<Dialer>, Full<Bytes>>;

/// A pool of connections that many steps share. It follows no redirect and has no timeout: its caller does both.
pub struct HttpClient {
    pooled: HyperClient,
    /// Opens a connection for each request. If one in the pool was stale, its neighbours probably are too.
    unpooled: HyperClient,
    proxy: Option<EgressProxy>,
}

/// Which connection a request may use.
#[derive(Clone, Copy, PartialEq)]
pub enum ConnectionChoice {
    Any,
    New,
}

impl HttpClient {
    pub fn new(guard: &EgressGuard, lease_guard: LeaseGuard, tls: ClientConfig) -> Self {
        let https = hyper_rustls::HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(dialer(guard, lease_guard));
        let mut client = legacy::Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).http1_max_buf_size(BUFFER_BYTES);
        // Responses that wait for memory must not use up the window of a connection that they share with others.
        client
            .http2_initial_stream_window_size(BUFFER_BYTES as u32)
            .http2_initial_connection_window_size(i32::MAX as u32);
        Self {
            pooled: client.pool_max_idle_per_host(IDLE_PER_HOST).build(https.clone()),
            unpooled: client.pool_max_idle_per_host(0).build(https),
            proxy: guard.proxy().cloned(),
        }
    }

    /// hyper itself sends a request again if its connection turns out to be closed before any of it was written.
    pub async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        choice: ConnectionChoice,
    ) -> Result<Response<Incoming>, legacy::Error> {
        // An https request passes through a tunnel, and the server at its end must not see the proxy's credentials.
        if request.uri().scheme() == Some(&Scheme::HTTP)
            && let Some(proxy) = self.proxy.as_ref().and_then(|proxy| proxy.intercept(request.uri()))
            && let Some(credentials) = proxy.basic_auth()
        {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials.clone());
        }
        let client = if choice == ConnectionChoice::New { &self.unpooled } else { &self.pooled };
        // One connection may be retired, and the next one refused by a server that is going too.
        for _ in 0..2 {
            match client.request(request.clone()).await {
                Err(error) if causes(&error).any(was_not_taken) => {}
                answer => return answer,
            }
        }
        client.request(request).await
    }
}

fn dialer(guard: &EgressGuard, lease_guard: LeaseGuard) -> Dialer {
    let direct = with_keepalive(guard.clone().connector());
    let to_proxy = with_keepalive(guard.trusting_proxy().connector());
    let proxy = guard.proxy().cloned();
    BoxCloneSyncService::new(service_fn(move |target: Uri| {
        let proxy = proxy.as_ref().and_then(|proxy| proxy.intercept(&target));
        let tcp = if proxy.is_some() { to_proxy.clone() } else { direct.clone() };
        let lease_guard = lease_guard.clone();
        async move {
            let ends_at_proxy = proxy.is_some() && target.scheme() == Some(&Scheme::HTTP);
            let socket = match proxy {
                None => tcp.oneshot(target).await?,
                Some(proxy) if ends_at_proxy => tcp.oneshot(proxy.uri().clone()).await.map_err(proxy_failed)?,
                Some(proxy) => {
                    let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                    let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
                    tunnel.oneshot(target).await.map_err(proxy_failed)?
                }
            };
            Ok(LeaderOnlyStream { socket, lease_guard, ends_at_proxy, opened_at: OpenedAt(Instant::now()) })
        }
    }))
}

/// Messages show only the innermost cause, which would not say that it was the proxy that failed.
fn proxy_failed(error: impl Error + 'static) -> BoxError {
    format!("the operator's --egress-proxy gave no connection: {}", super::root_cause(&error)).into()
}

fn with_keepalive(mut tcp: HttpConnector<EgressGuard>) -> HttpConnector<EgressGuard> {
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE));
    tcp
}

/// Whether a request failed because it was given an idle connection that the server had closed, or was closing.
pub fn met_stale_connection(error: &legacy::Error, sent_at: Instant) -> bool {
    let mut extras = Extensions::new();
    error.connect_info().into_iter().for_each(|connection| connection.get_extras(&mut extras));
    let was_idle = extras.get::<OpenedAt>().is_some_and(|opened| opened.0 < sent_at);
    let is_closed = |cause: &(dyn Error + 'static)| {
        cause.is::<io::Error>()
            || cause.downcast_ref().is_some_and(h2::Error::is_io)
            || cause.downcast_ref::<hyper::Error>().is_some_and(|it| it.is_incomplete_message() || it.is_canceled())
    };
    was_idle && sent_at.elapsed() < STALE_SHOWS_WITHIN && causes(error).any(is_closed)
}

/// Whether no connection could be opened because this process or its machine has run out of something.
pub fn is_local_shortage(error: &legacy::Error) -> bool {
    // ENFILE and EMFILE have these numbers on every Unix, and no `ErrorKind`.
    let is_shortage =
        |error: &io::Error| matches!(error.raw_os_error(), Some(23 | 24)) || error.kind() == io::ErrorKind::OutOfMemory;
    error.is_connect() && causes(error).filter_map(|cause| cause.downcast_ref()).any(is_shortage)
}

/// Whether an HTTP/2 server has said that it did nothing with a request, as one does that retires a connection.
fn was_not_taken(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<h2::Error>().filter(|error| error.is_remote()).is_some_and(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}
