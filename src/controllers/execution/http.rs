//! Makes one HTTP call: adds its Secrets, follows redirects under the egress guard, and reads a bounded answer.

use std::{error::Error, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::Full;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::Position;

use super::download::{CallDeadline, DownloadError, download};
use crate::connect::http::{HttpClient, is_local_shortage};
use crate::{
    api::{Duration, Reason},
    connect::{self, EgressDenied, EgressGuard, LeaseGuard, Redactor},
    engine::{Answer, Cause, HttpRequest, HttpResponse, Outcome, ResponseBody, expr::Redact, redact_json, sizes},
    limits::MemoryBudget,
    runtime::{Cluster, Secret, SecretError},
    telemetry::Span,
};

const MAX_REDIRECTS: usize = 10;
/// For a call whose step and policy declare no timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Makes the calls of all `http` steps.
pub struct HttpSender {
    client: HttpClient,
    guard: EgressGuard,
    /// For reading Secrets.
    cluster: kube::Client,
    memory: Arc<MemoryBudget>,
    lease_guard: LeaseGuard,
}

/// Why a request got no response that a step could use.
#[derive(Debug, thiserror::Error)]
enum SendError {
    #[error(transparent)]
    Denied(#[from] EgressDenied),
    #[error("{0}")]
    Transport(String),
    #[error("the response is larger than {} MiB; ask for less, or have the endpoint return a reference", sizes::RESPONSE_BYTES >> 20)]
    TooLarge,
    #[error("it was redirected more than {MAX_REDIRECTS} times")]
    Redirects,
    #[error("it was not answered in time")]
    TimedOut,
    #[error("the operator cannot open a connection for now, so no attempt is spent: {0}")]
    LocalShortage(String),
    #[error("the connection failed while the response waited for the operator's --memory-budget")]
    KeptWaiting,
}

impl From<DownloadError> for SendError {
    fn from(error: DownloadError) -> Self {
        match error {
            DownloadError::TimedOut => Self::TimedOut,
            DownloadError::KeptWaiting => Self::KeptWaiting,
            DownloadError::TooLarge => Self::TooLarge,
            DownloadError::Transport(error) => Self::of(&error),
        }
    }
}

impl SendError {
    fn of(error: &(dyn Error + 'static)) -> Self {
        match EgressDenied::behind(error) {
            Some(denied) => denied.clone().into(),
            None => Self::Transport(connect::root_cause(error)),
        }
    }
}

/// Why a header cannot be filled from its Secret. No message holds the value.
#[derive(Debug, thiserror::Error)]
enum SecretHeaderError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("key {key:?} of Secret {name:?}, or its prefix, holds a line break or another control character")]
    ControlCharacter { name: String, key: String },
}

impl HttpSender {
    pub fn new(guard: EgressGuard, cluster: &Cluster) -> Self {
        Self {
            client: HttpClient::new(guard.clone(), cluster.lease_guard.clone()),
            guard,
            cluster: cluster.client.clone(),
            memory: cluster.memory.clone(),
            lease_guard: cluster.lease_guard.clone(),
        }
    }

    /// Returns the call that sends `request`, as part of the trace of `span`.
    pub fn send(
        self: Arc<Self>,
        namespace: String,
        mut request: HttpRequest,
        timeout: Option<Duration>,
        span: &Span,
    ) -> impl Future<Output = Outcome> + Send + use<> {
        span.set("http.request.method", request.method.to_string());
        span.set("server.address", request.url.host_str().unwrap_or_default().to_owned());
        if let Some(parent) = span.traceparent().and_then(|parent| parent.parse().ok()) {
            request.headers.entry("traceparent").or_insert(parent);
        }
        async move { self.call(&namespace, request, timeout.unwrap_or(DEFAULT_TIMEOUT)).await }
    }

    async fn call(&self, namespace: &str, mut request: HttpRequest, timeout: Duration) -> Outcome {
        let redactor = match add_secrets(&self.cluster, namespace, &mut request).await {
            Ok(redactor) => redactor,
            Err(error) => return Outcome::NotSent(Cause::new(Reason::SecretMissing, error.to_string())),
        };
        let to = request.describe();
        let redact = redactor.has_secrets().then(|| Arc::new(move |text| redactor.text(text)) as Arc<Redact>);
        let error = match self
            .exchange(namespace, request, CallDeadline::after(timeout.into(), self.lease_guard.clone()))
            .await
        {
            Ok((head, body)) => {
                let headers = redact.as_deref().into_iter().fold(headers_as_json(&head.headers), redact_json);
                let body = ResponseBody::new(body, redact);
                return Outcome::Answered(Answer::Http(HttpResponse {
                    to,
                    status: head.status.as_u16(),
                    headers,
                    body,
                }));
            }
            Err(error) => error,
        };
        let message = redact.iter().fold(format!("{to}: {error}"), |message, redact| redact(message));
        match error {
            SendError::TimedOut => Outcome::TimedOut(format!("{to} was not answered in {timeout}")),
            SendError::Denied(_) => Outcome::PermanentError(Cause::new(Reason::EgressDenied, message)),
            SendError::TooLarge => Outcome::PermanentError(Cause::new(Reason::ResponseTooLarge, message)),
            SendError::KeptWaiting => Outcome::Abandoned(Cause::new(Reason::CallFailed, message)),
            SendError::LocalShortage(_) => Outcome::NotSent(Cause::new(Reason::CallFailed, message)),
            SendError::Transport(_) | SendError::Redirects => Outcome::Unanswered(message),
        }
    }

    async fn exchange(
        &self,
        namespace: &str,
        mut request: HttpRequest,
        mut deadline: CallDeadline,
    ) -> Result<(http::response::Parts, Bytes), SendError> {
        for redirects in 0..=MAX_REDIRECTS {
            self.guard.check_url(&request.url)?;
            let call = message(&request).map_err(|error| SendError::of(&error))?;
            let (head, body) = match deadline.limit(self.client.send(call)).await.ok_or(SendError::TimedOut)? {
                Ok(response) => response.into_parts(),
                // After a redirect, the endpoint has had a request, whatever happens to the next one.
                Err(error) if redirects == 0 && is_local_shortage(&error) => {
                    return Err(SendError::LocalShortage(connect::root_cause(&error)));
                }
                Err(error) => return Err(SendError::of(&error)),
            };
            if !redirect(&mut request, head.status, &head.headers) {
                return Ok((head, download(body, &self.memory, namespace, &mut deadline).await?));
            }
        }
        Err(SendError::Redirects)
    }
}

/// The request as it goes out. The step's own headers take the place of those that are made here.
fn message(
    HttpRequest { method, url, headers, body, .. }: &HttpRequest,
) -> Result<http::Request<Full<Bytes>>, http::Error> {
    let mut head = http::Request::builder()
        .method(method)
        .uri(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]))
        .header(header::ACCEPT, "*/*")
        .header(header::USER_AGENT, concat!("redrive/", env!("CARGO_PKG_VERSION")));
    if url.authority().contains('@') {
        let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&user)));
        let mut credentials = HeaderValue::try_from(format!("Basic {encoded}"))?;
        credentials.set_sensitive(true);
        head = head.header(header::AUTHORIZATION, credentials);
    }
    // hyper states no length for an empty body, which some servers answer with 411.
    if body.as_ref().is_none_or(Bytes::is_empty) && [Method::POST, Method::PUT, Method::PATCH].contains(method) {
        head = head.header(header::CONTENT_LENGTH, 0);
    }
    let mut message = head.body(Full::new(body.clone().unwrap_or_default()))?;
    message.headers_mut().extend(headers.clone());
    Ok(message)
}

/// Puts a response's status on the span of its call.
pub fn describe_response(response: &HttpResponse, span: &Span) {
    span.set("http.response.status_code", i64::from(response.status));
    if response.status >= 400 {
        span.fail(format!("{} answered {}", response.to, response.status));
    }
}

/// Fills the headers that come from Secrets. Returns what takes their values out of the response again.
async fn add_secrets(
    client: &kube::Client,
    namespace: &str,
    request: &mut HttpRequest,
) -> Result<Redactor, SecretHeaderError> {
    let mut values = Vec::new();
    for (name, source) in &request.secret_headers {
        let secret = Secret::read(client, namespace, &source.name).await?;
        let text = secret.text(&source.key)?;
        let mut value = HeaderValue::try_from(format!("{}{text}", source.prefix))
            .map_err(|_| SecretHeaderError::ControlCharacter { name: source.name.clone(), key: source.key.clone() })?;
        value.set_sensitive(true);
        request.headers.insert(name, value);
        values.push(text.to_owned());
    }
    Ok(Redactor::new(values))
}

/// Turns `request` into the one that a redirect asks for. False if the response is not one to follow.
fn redirect(request: &mut HttpRequest, status: StatusCode, headers: &HeaderMap) -> bool {
    let becomes_get = match status.as_u16() {
        301 | 302 => request.method == Method::POST,
        303 => request.method != Method::HEAD,
        307 | 308 => false,
        _ => return false,
    };
    let location = headers.get(header::LOCATION).and_then(|location| request.url.join(location.to_str().ok()?).ok());
    let Some(location) = location.filter(|url| matches!(url.scheme(), "http" | "https")) else { return false };
    if becomes_get {
        request.method = Method::GET;
        request.body = None;
        request.headers.remove(header::CONTENT_TYPE);
    }
    if location.origin() != request.url.origin() {
        let standard = [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE, header::HOST];
        for name in standard.iter().chain(request.secret_headers.iter().map(|(name, _)| name)) {
            request.headers.remove(name);
        }
    }
    request.url = location;
    true
}

fn headers_as_json(headers: &HeaderMap) -> Value {
    let joined = |name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        Value::from(values.join(", "))
    };
    Value::Object(headers.keys().map(|name| (name.to_string(), joined(name))).collect::<Map<_, _>>())
}
