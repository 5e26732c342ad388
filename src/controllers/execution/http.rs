//! Makes one HTTP call: adds its Secrets, follows redirects under the egress guard, and reads a bounded answer.

use std::error::Error;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use url::Position;

use crate::connect::http::HttpClient;
use crate::{
    api::{Duration, Reason},
    connect::{self, EgressDenied, EgressGuard, Redactor},
    engine::{Cause, Outcome, Request, Response, sizes},
    runtime::{LeaseGuard, Secret},
};

const MAX_REDIRECTS: usize = 10;

pub struct Sender {
    wire: HttpClient,
    guard: EgressGuard,
}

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
}

impl SendError {
    fn of(error: &(dyn Error + 'static)) -> Self {
        match EgressDenied::behind(error) {
            Some(denied) => denied.clone().into(),
            None if error.is::<LengthLimitError>() => Self::TooLarge,
            None => Self::Transport(connect::root_cause(error)),
        }
    }
}

impl Sender {
    pub fn new(guard: EgressGuard, lease_guard: LeaseGuard) -> Self {
        Self { wire: HttpClient::new(guard.clone(), lease_guard), guard }
    }

    pub async fn send(
        &self,
        client: &kube::Client,
        namespace: &str,
        mut request: Request,
        timeout: Duration,
    ) -> Outcome {
        let redactor = match add_secrets(client, namespace, &mut request).await {
            Ok(redactor) => redactor,
            Err(message) => return Outcome::NotSent(Cause::new(Reason::SecretMissing, message)),
        };
        let to = request.describe();
        let Ok(exchanged) = tokio::time::timeout(timeout.into(), self.exchange(request)).await else {
            return Outcome::TimedOut(format!("{to} was not answered in {timeout}"));
        };
        match exchanged {
            Ok((status, headers, body)) => {
                let body =
                    serde_json::from_slice(&body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&body)));
                let (headers, body) = (redactor.value(headers), redactor.value(body));
                let mut value = json!({"status": status.as_u16(), "headers": headers});
                value["body"] = body;
                Outcome::Answered(Response { to, status: status.as_u16(), value })
            }
            Err(error) => {
                let message = redactor.text(format!("{to}: {error}"));
                match error {
                    SendError::Denied(_) => Outcome::PermanentError(Cause::new(Reason::EgressDenied, message)),
                    SendError::TooLarge => Outcome::PermanentError(Cause::new(Reason::ResponseTooLarge, message)),
                    SendError::Transport(_) | SendError::Redirects => Outcome::Unanswered(message),
                }
            }
        }
    }

    async fn exchange(&self, mut request: Request) -> Result<(StatusCode, Value, Bytes), SendError> {
        for _ in 0..=MAX_REDIRECTS {
            self.guard.check_url(&request.url)?;
            let call = message(&request).map_err(|error| SendError::of(&error))?;
            let (head, body) = self.wire.send(call).await.map_err(|error| SendError::of(&error))?.into_parts();
            if !redirect(&mut request, head.status, &head.headers) {
                let body = Limited::new(body, sizes::RESPONSE_BYTES).collect().await;
                let body = body.map_err(|error| SendError::of(error.as_ref()))?.to_bytes();
                return Ok((head.status, headers_as_json(&head.headers), body));
            }
        }
        Err(SendError::Redirects)
    }
}

/// The request as it goes out. The step's own headers take the place of those that are made here.
fn message(Request { method, url, headers, body, .. }: &Request) -> Result<http::Request<Full<Bytes>>, http::Error> {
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

async fn add_secrets(client: &kube::Client, namespace: &str, request: &mut Request) -> Result<Redactor, String> {
    let mut values = Vec::new();
    for (name, source) in &request.secret_headers {
        let secret = Secret::read(client, namespace, &source.name).await.map_err(|error| error.to_string())?;
        let text = secret.text(&source.key).map_err(|error| error.to_string())?;
        let mut value = HeaderValue::try_from(format!("{}{text}", source.prefix)).map_err(|_| {
            format!(
                "key {:?} of Secret {:?}, or its prefix, holds a line break or another control character",
                source.key, source.name
            )
        })?;
        value.set_sensitive(true);
        request.headers.insert(name, value);
        values.push(text.to_owned());
    }
    Ok(Redactor::new(values))
}

/// Turns `request` into the one that a redirect asks for. False if the response is not one to follow.
fn redirect(request: &mut Request, status: StatusCode, headers: &HeaderMap) -> bool {
    let becomes_get = match status.as_u16() {
        301 | 302 => request.method == Method::POST,
        303 => request.method != Method::HEAD,
        307 | 308 => false,
        _ => return false,
    };
    let location = headers.get(header::LOCATION).and_then(|location| request.url.join(location.to_str().ok()?).ok());
    let Some(location) = location.filter(|url| matches!(url.scheme(), "http" | "https")) else { return false };
    if becomes_get {
        (request.method, request.body) = (Method::GET, None);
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
