//! The HTTP client that steps' calls go through. It dials only addresses that the egress guard allows, and writes only
//! while this replica leads.

use std::{error::Error, io, time::Duration};

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{EgressGuard, LeaseGuard, causes, leader_only::LeaderOnlyStream, tls};

/// How much of a response is read ahead of the call that wants it. It is also the limit for the headers of HTTP/1.
const BUFFER_BYTES: usize = 128 << 10;
/// Each idle connection keeps its buffer and a file descriptor.
const IDLE_PER_HOST: usize = 64;
/// Shorter than the time after which NATs and load balancers forget a quiet connection.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// A pool of connections that all steps share. It follows no redirect and has no timeout: its caller does both.
pub struct HttpClient(
    legacy::Client<HttpsConnector<BoxCloneSyncService<Uri, LeaderOnlyStream, BoxError>>, Full<Bytes>>,
);

impl HttpClient {
    pub fn new(guard: EgressGuard, lease_guard: LeaseGuard) -> Self {
        let mut tcp = guard.connector();
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(3));
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE));
        let fenced = tcp.map_response(move |socket| LeaderOnlyStream { socket, lease_guard }).map_err(BoxError::from);
        let https = hyper_rustls::HttpsConnectorBuilder::new()
            .with_tls_config(
                tls::client_config(None, tls::CertificateCheck::IssuerAndName).expect("it has no ca.crt to refuse"),
            )
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(BoxCloneSyncService::new(fenced));
        let mut client = legacy::Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_max_idle_per_host(IDLE_PER_HOST).http1_max_buf_size(BUFFER_BYTES);
        // Responses that wait for memory must not use up the window of a connection that they share with others.
        client
            .http2_initial_stream_window_size(BUFFER_BYTES as u32)
            .http2_initial_connection_window_size(i32::MAX as u32);
        Self(client.build(https))
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, legacy::Error> {
        // One connection may be retired, and the next one refused by a server that is going too.
        for _ in 0..2 {
            match self.0.request(request.clone()).await {
                Err(error) if causes(&error).any(was_not_taken) => {}
                answer => return answer,
            }
        }
        self.0.request(request).await
    }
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
