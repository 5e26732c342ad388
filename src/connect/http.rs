//! The connections that calls go over: to addresses that the egress guard allows, and only while this replica leads.
//!
//! A leader may be frozen past its Lease at any point between storing a call and sending it, and wake after its
//! successor has recorded the step. So the tenure is checked at the last point that there is: each write to a socket.

use std::{
    error::Error,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    rt::{Read, ReadBufCursor, Write},
};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connected, Connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use crate::{
    connect::{self, EgressGuard, tls},
    runtime::LeaseGuard,
};

/// Shorter than the time after which NATs and load balancers forget a quiet connection.
const KEEPALIVE: Duration = Duration::from_secs(15);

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
            .with_tls_config(tls::client_config(None, tls::Verify::IssuerAndName).expect("it has no ca.crt to refuse"))
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(BoxCloneSyncService::new(fenced));
        Self(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(https))
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, legacy::Error> {
        // One connection may be retired, and the next one refused by a server that is going too.
        for _ in 0..2 {
            match self.0.request(request.clone()).await {
                Err(error) if connect::causes(&error).any(was_not_taken) => {}
                answer => return answer,
            }
        }
        self.0.request(request).await
    }
}

/// Whether an HTTP/2 server has said that it did nothing with a request, as one does that retires a connection.
fn was_not_taken(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<h2::Error>().filter(|error| error.is_remote()).is_some_and(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

struct LeaderOnlyStream {
    socket: TokioIo<TcpStream>,
    lease_guard: LeaseGuard,
}

impl Write for LeaderOnlyStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.lease_guard.check().map_err(io::Error::other)?;
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl Read for LeaderOnlyStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl Connection for LeaderOnlyStream {
    fn connected(&self) -> Connected {
        self.socket.connected()
    }
}
