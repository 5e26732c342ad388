//! The user's own HTTP endpoint: the one thing that the tests fake.

use std::{collections::HashSet, io, net::SocketAddr, sync::Arc, time::Instant};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
    serve::{Listener, ListenerExt},
};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use super::eventually;

#[derive(Clone, Debug)]
pub struct Received {
    pub at: Instant,
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    /// How many requests for this path came before it.
    pub earlier: usize,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The decoded value of a query parameter.
    pub fn query(&self, name: &str) -> Option<String> {
        field(self.path.split_once('?')?.1, name)
    }

    /// The decoded value of a field of the form in the body.
    pub fn form(&self, name: &str) -> Option<String> {
        field(&self.body, name)
    }
}

fn field(encoded: &str, name: &str) -> Option<String> {
    form_urlencoded::parse(encoded.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// The different idempotency keys that these requests have.
pub fn keys(requests: &[Received]) -> HashSet<String> {
    requests.iter().map(|request| request.header("idempotency-key").unwrap().to_owned()).collect()
}

pub fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

pub async fn serve(router: Router) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    (url, AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, router).await.unwrap() })))
}

/// Gives the connections whose TLS handshake succeeds.
struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (connection, address) = Listener::accept(&mut self.0).await;
            if let Ok(connection) = self.1.accept(connection).await {
                return (connection, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

pub struct Endpoint {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    _server: AbortOnDropHandle<()>,
}

impl Endpoint {
    pub async fn start<F>(answer: impl Fn(Received) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let (router, received) = Self::recording(answer);
        let (url, server) = serve(router).await;
        Self { url, received, _server: server }
    }

    pub async fn start_tls<F>(
        tls: rustls::ServerConfig,
        answer: impl Fn(Received) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let (router, received) = Self::recording(answer);
        let listener = TlsListener(TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(tls).into());
        let url = format!("https://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, received, _server: AbortOnDropHandle::new(server) }
    }

    fn recording<F>(
        answer: impl Fn(Received) -> F + Clone + Send + Sync + 'static,
    ) -> (Router, Arc<Mutex<Vec<Received>>>)
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let received = Arc::new(Mutex::new(Vec::<Received>::new()));
        let log = received.clone();
        let handler = move |request: Request| async move {
            let (parts, body) = request.into_parts();
            let body = String::from_utf8_lossy(&axum::body::to_bytes(body, usize::MAX).await.unwrap()).into_owned();
            let (method, path) = (parts.method.to_string(), parts.uri.to_string());
            let earlier = log.lock().iter().filter(|earlier| earlier.path == path).count();
            let request = Received { at: Instant::now(), method, path, headers: parts.headers, body, earlier };
            log.lock().push(request.clone());
            answer(request).await
        };
        (Router::new().fallback(handler), received)
    }

    /// As `host:port`.
    pub fn host(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Answers `{"done": false}` at once.
    pub async fn never_done() -> Self {
        Self::start(async |_| reply(200, json!({"done": false}))).await
    }

    /// Answers `{"done": false}`: at once, or once the gate is open for the requests that `is_held` picks.
    pub async fn gated(gate: &Gate, is_held: fn(&Received) -> bool) -> Self {
        Self::gated_with(gate, is_held, |_| reply(200, json!({"done": false}))).await
    }

    /// The same, with this answer.
    pub async fn gated_with(gate: &Gate, is_held: fn(&Received) -> bool, answer: fn(&Received) -> Response) -> Self {
        let gate = gate.clone();
        Self::start(move |request| {
            let gate = gate.clone();
            async move {
                if is_held(&request) {
                    gate.opened().await;
                }
                answer(&request)
            }
        })
        .await
    }

    /// Answers `{"done": …}` at once, with whether the gate is open.
    pub async fn done_when(gate: &Gate) -> Self {
        let gate = gate.clone();
        Self::start(move |_| std::future::ready(reply(200, json!({"done": gate.is_open()})))).await
    }

    /// A step that polls `/NAME-OF-THE-EXECUTION` until it is done.
    pub fn until_step(&self) -> String {
        format!("{{name: poll, http: {{url: '{}/${{{{ execution.name }}}}', until: response.body.done}}}}", self.url)
    }

    pub fn all(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    pub fn at(&self, path: &str) -> Vec<Received> {
        self.received.lock().iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Waits until at least this many requests have come.
    pub async fn receives(&self, count: usize) -> Vec<Received> {
        eventually(async || Some(self.received.lock().len()).filter(|seen| *seen < count).map_or(Ok(()), Err)).await;
        self.all()
    }
}

/// Holds an endpoint's answers until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub fn is_open(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn opened(&self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }
}
