//! Accepts connections and serves HTTP on them, with limits on their number and on how slow a client may be.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{Extension, Router, serve::Listener};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use socket2::{Domain, Socket, Type};
use tokio::{net::TcpListener, sync::Semaphore};
use tower::Layer;
use tower_http::timeout::TimeoutLayer;

const MAX_CONNECTIONS: usize = 1024;
/// How long a request's head may take to arrive. This also bounds how long a connection may stand idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request's body may take to arrive and its effect to be stored.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Listens on an address. `[::]` stands for every address of both families, or of IPv4 on a host without IPv6.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    bind_with(address, bind_exactly)
}

/// The rule of [`bind`], with the system call passed in so that a test can play a host without IPv6.
fn bind_with<T>(address: SocketAddr, bind: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    match bind(address) {
        // If the port is taken, listening on half of it would only hide the mistake.
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != io::ErrorKind::AddrInUse => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        result => result,
    }
}

fn bind_exactly(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // The default depends on the host's `net.ipv6.bindv6only`.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(MAX_CONNECTIONS as i32)?;
    TcpListener::from_std(socket.into())
}

/// Serves until `stop`, then answers the requests that have begun. Handlers find the client's
/// address as an `Extension<IpAddr>`.
pub async fn serve(mut listener: TcpListener, routes: Router, stop: impl Future<Output = ()>) {
    let routes = routes.layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, REQUEST_TIMEOUT));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let open = GracefulShutdown::new();
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, peer) = Listener::accept(&mut listener).await;
            let service = TowerToHyperService::new(Extension(peer.ip().to_canonical()).layer(routes.clone()));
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

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use axum::routing::get;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    #[tokio::test]
    async fn the_default_address_answers_each_family_that_the_host_has() {
        let listener = bind("[::]:0".parse().unwrap()).unwrap();
        let port = listener.local_addr().unwrap().port();
        let routes = Router::new().route("/", get(async |Extension(peer): Extension<IpAddr>| format!("from {peer}")));
        tokio::spawn(serve(listener, routes, std::future::pending()));
        let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
        for host in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("::1")) {
            let mut stream = TcpStream::connect((host, port)).await.unwrap();
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            assert!(answer.ends_with(&format!("from {host}")), "{answer}");
        }
    }

    #[test]
    fn only_the_default_address_falls_back_to_ipv4_and_not_for_a_port_that_is_taken() {
        let bound = |address: &str, ipv6_error: io::ErrorKind| {
            let host =
                |address: SocketAddr| if address.is_ipv6() { Err(ipv6_error.into()) } else { Ok(address.to_string()) };
            bind_with(address.parse().unwrap(), host).ok()
        };
        assert_eq!(bound("[::]:80", io::ErrorKind::Unsupported).as_deref(), Some("0.0.0.0:80"));
        assert_eq!(bound("127.0.0.1:80", io::ErrorKind::Unsupported).as_deref(), Some("127.0.0.1:80"));
        assert_eq!(bound("[::1]:80", io::ErrorKind::Unsupported), None);
        assert_eq!(bound("[::]:80", io::ErrorKind::AddrInUse), None);
    }
}
