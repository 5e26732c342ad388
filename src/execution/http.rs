//! Makes one HTTP call: adds its Secrets, follows redirects under the egress guard, and reads a bounded answer.

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use serde_json::{Map, Value, json};

use crate::{
    api::{Duration, Reason},
    cluster::{Redactor, Secret},
    net::{self, EgressDenied, Guard},
    workflow::{Cause, Outcome, Request, Response, limits},
};

const MAX_REDIRECTS: usize = 10;

pub struct Sender {
    http: reqwest::Client,
    guard: Guard,
}

#[derive(Debug, thiserror::Error)]
enum SendError {
    #[error(transparent)]
    Denied(#[from] EgressDenied),
    #[error("{0}")]
    Transport(String),
    #[error("the response is larger than {} MiB; ask for less, or have the endpoint return a reference", limits::RESPONSE_BYTES >> 20)]
    TooLarge,
    #[error("it was redirected more than {MAX_REDIRECTS} times")]
    Redirects,
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        EgressDenied::behind(&error)
            .map_or_else(|| Self::Transport(net::root_cause(&error)), |denied| denied.clone().into())
    }
}

impl Sender {
    pub fn new(guard: Guard) -> Result<Self, reqwest::Error> {
        // A proxy would resolve names itself, and reqwest's own redirects would take our Secrets along.
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(guard.clone())
            .user_agent(concat!("redrive/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self { http, guard })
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
            Err(message) => return Outcome::Withheld(Cause::new(Reason::SecretMissing, message)),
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
                    SendError::Denied(_) => Outcome::Hopeless(Cause::new(Reason::EgressDenied, message)),
                    SendError::TooLarge => Outcome::Hopeless(Cause::new(Reason::ResponseTooLarge, message)),
                    SendError::Transport(_) | SendError::Redirects => Outcome::Unanswered(message),
                }
            }
        }
    }

    async fn exchange(&self, mut request: Request) -> Result<(StatusCode, Value, Vec<u8>), SendError> {
        for _ in 0..=MAX_REDIRECTS {
            self.guard.check_url(&request.url)?;
            let mut call =
                self.http.request(request.method.clone(), request.url.clone()).headers(request.headers.clone());
            if let Some(body) = &request.body {
                call = call.body(body.clone());
            }
            let response = call.send().await?;
            if !redirect(&mut request, response.status(), response.headers()) {
                return Ok((response.status(), headers_as_json(response.headers()), read(response).await?));
            }
        }
        Err(SendError::Redirects)
    }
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

async fn read(mut response: reqwest::Response) -> Result<Vec<u8>, SendError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limits::RESPONSE_BYTES {
            return Err(SendError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
