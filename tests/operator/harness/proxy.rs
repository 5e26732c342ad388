//! An HTTP proxy in front of a real server, which counts requests and injects faults.

use std::{path::Path, sync::Arc, time::Duration};

use axum::{Router, body::Body, extract::Request, response::Response};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

type Fault = Arc<dyn Fn(String) -> BoxFuture<'static, Option<Response>> + Send + Sync>;

type HeaderEdit = Arc<dyn Fn(&str, &mut http::HeaderMap) + Send + Sync>;

#[derive(Default)]
struct State {
    /// Each as `METHOD /path?query`.
    requests: Vec<String>,
    fault: Option<Fault>,
    /// The path under which the server appears.
    mount: String,
    edit_headers: Option<HeaderEdit>,
    cut: CancellationToken,
    /// How long each piece of a watch is held up.
    watch_delay: Duration,
    /// How many more status writes are passed on, and then answered with an error.
    answers_to_lose: usize,
    /// Status writes are passed on, and their answers wait for this gate.
    answers_held_by: Option<super::Gate>,
    /// How many more requests to create an Execution are answered with an error, and set aside for later.
    creations_to_delay: usize,
    delayed_creations: Vec<reqwest::RequestBuilder>,
}

pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(upstream: &str, authority: Option<&Path>) -> Self {
        let roots = authority.map(|path| reqwest::Certificate::from_pem_bundle(&std::fs::read(path).unwrap()).unwrap());
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots.unwrap_or_default()).build().unwrap();
        let (upstream, state) = (upstream.to_owned(), Arc::new(Mutex::new(State::default())));
        let shared = state.clone();
        let handler = move |request: Request| async move {
            let line = format!("{} {}", request.method(), request.uri());
            let is_status_write = !line.starts_with("GET") && line.contains("/status");
            let (fault, cut, mount, edit_headers) = {
                let mut state = shared.lock();
                state.requests.push(line.clone());
                (state.fault.clone(), state.cut.clone(), state.mount.clone(), state.edit_headers.clone())
            };
            // A write that is under way when a test asks for a lost answer is not the one that the test means.
            let may_lose_answer = is_status_write && shared.lock().answers_to_lose > 0;
            if let Some(fault) = fault
                && let Some(response) = fault(line.clone()).await
            {
                return response;
            }
            let (parts, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            let uri = parts.uri.to_string();
            let Some(uri) = uri.strip_prefix(&mount) else { return super::reply(404, "no such path".into()) };
            let forwarded = client.request(parts.method, format!("{upstream}{uri}")).headers(parts.headers).body(body);
            if line.starts_with("POST") && line.contains("/executions?") && shared.lock().creations_to_delay > 0 {
                let mut state = shared.lock();
                state.creations_to_delay -= 1;
                state.delayed_creations.push(forwarded);
                return super::reply(504, "the request is still on its way".into());
            }
            let Ok(answer) = forwarded.send().await else { return super::reply(502, "no answer".into()) };
            let gate = shared.lock().answers_held_by.clone();
            if let Some(gate) = gate.filter(|_| is_status_write) {
                gate.opened().await;
            }
            if may_lose_answer && answer.status().is_success() && shared.lock().answers_to_lose > 0 {
                shared.lock().answers_to_lose -= 1;
                return super::reply(504, "the answer was lost".into());
            }
            let (status, mut headers) = (answer.status(), answer.headers().clone());
            edit_headers.inspect(|edit| edit(&line, &mut headers));
            let delay = Some(shared.lock().watch_delay).filter(|delay| !delay.is_zero() && line.contains("watch=true"));
            let chunks = stream::try_unfold(answer, move |mut answer| async move {
                let chunk = answer.chunk().await;
                if let Some(delay) = delay {
                    tokio::time::sleep(delay).await;
                }
                chunk.map(|chunk| chunk.map(|chunk| (chunk, answer)))
            });
            let mut response = Response::new(Body::from_stream(chunks.take_until(cut.cancelled_owned())));
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            response
        };
        let (url, server) = super::endpoint::serve(Router::new().fallback(handler)).await;
        Self { url, state, _server: server }
    }

    /// From now on, `fault` sees each request's line first, and may answer in the server's place.
    pub fn inject(&self, fault: impl Fn(&str) -> Option<Response> + Send + Sync + 'static) {
        self.inject_async(move |line| std::future::ready(fault(&line)));
    }

    /// The same, for a fault that holds a request up.
    pub fn inject_async<F>(&self, fault: impl Fn(String) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Option<Response>> + Send + 'static,
    {
        self.state.lock().fault = Some(Arc::new(move |line| fault(line).boxed()));
    }

    /// From now on, the server is found only under this path.
    pub fn mount_at(&self, path: &str) {
        self.state.lock().mount = path.to_owned();
    }

    /// From now on, `edit` gets each request's line and the headers of the server's answer.
    pub fn edit_headers(&self, edit: impl Fn(&str, &mut http::HeaderMap) + Send + Sync + 'static) {
        self.state.lock().edit_headers = Some(Arc::new(edit));
    }

    /// Watches that begin from now on lag behind the server by at least this long.
    pub fn delay_watches(&self, delay: Duration) {
        self.state.lock().watch_delay = delay;
    }

    pub fn hold_answers_to_status_writes(&self, gate: &super::Gate) {
        self.state.lock().answers_held_by = Some(gate.clone());
    }

    pub fn lose_answers_to_status_writes(&self, count: usize) {
        self.state.lock().answers_to_lose = count;
    }

    /// The next `count` requests to create an Execution time out, and reach the server only when they are delivered.
    pub fn delay_creations(&self, count: usize) {
        self.state.lock().creations_to_delay = count;
    }

    pub fn has_delayed_a_creation(&self) -> bool {
        !self.state.lock().delayed_creations.is_empty()
    }

    /// Sends the oldest delayed request on, and returns the status of the server's answer.
    pub async fn deliver_delayed_creation(&self) -> u16 {
        let request = self.state.lock().delayed_creations.remove(0);
        request.send().await.unwrap().status().as_u16()
    }

    pub fn heal(&self) {
        self.state.lock().fault = None;
    }

    /// Ends every response that is being streamed.
    pub fn cut_streams(&self) {
        std::mem::take(&mut self.state.lock().cut).cancel();
    }

    pub fn count(&self, is_wanted: impl Fn(&str) -> bool) -> usize {
        self.state.lock().requests.iter().filter(|line| is_wanted(line)).count()
    }

    pub fn status_writes(&self) -> usize {
        self.count(|line| !line.starts_with("GET") && line.contains("/status"))
    }
}
