//! Accepts connections and serves HTTP on them, with limits on their number and on how slow a client may be.

use std::{sync::Arc, time::Duration};

use axum::{Extension, Router, serve::Listener};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore};
use tower::Layer;
use tower_http::timeout::TimeoutLayer;

const MAX_CONNECTIONS: usize = 1024;
/// How long a request's head may take to arrive. This also bounds how long a connection may stand idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request's body may take to arrive and its effect to be stored.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until `stop`, then answers the requests that have begun. Handlers find the client's
/// address as an `Extension<IpAddr>`.
pub async fn serve(mut listener: TcpListener, routes: Router, stop: impl Future<Output = ()>) {
    let routes = routes.layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, REQUEST_TIMEOUT));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let open = GracefulShutdown::new();
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, peer) = Listener::accept(&mut listener).await;
            let service = TowerToHyperService::new(Extension(peer.ip()).layer(routes.clone()));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(64 << 10);
            let connection = open.watch(http.serve_connection(TokioIo::new(stream), service));
            tokio::spawn(async move {
                _ = connection.await;
                drop(slot);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(listener);
    open.shutdown().await;
}
