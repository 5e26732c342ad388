//! The requests that one call takes. It is usually one, and one more for each redirect, for a connection that was stale,
//! and for a token that has run out.

use std::{error::Error, mem, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::Position;

use super::{
    credentials::PolicyCredentials,
    download::{CallDeadline, DownloadError, download},
    http::HttpSender,
};
use crate::{
    connect::{
        self, EgressDenied,
        http::{ConnectionChoice, is_local_shortage, met_stale_connection},
    },
    controllers::policy::TokenError,
    engine::{HttpRequest, HttpResponse, PageUrls, Redirect, ResponseBody, sizes},
};

const MAX_REDIRECTS: usize = 10;

/// One call under way.
pub struct Exchange<'a> {
    sender: &'a HttpSender,
    namespace: &'a str,
    credentials: Option<&'a PolicyCredentials<'a>>,
    deadline: CallDeadline,
    /// The request to send next.
    pub request: HttpRequest,
    /// The call as messages name it, which is by its first request.
    pub to: String,
    /// Whether a request before the latest one may have had an effect.
    pub may_have_acted: bool,
    was_resent: bool,
}

/// Why a call got no response that a step could use.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    Denied(#[from] EgressDenied),
    /// Nothing of the request was written.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Transport(String),
    /// The token endpoint's answer is of no use, and asking again would not help.
    #[error("{0}")]
    NoToken(String),
    #[error("the response is larger than {} MiB; ask for less, or have the endpoint return a reference", sizes::RESPONSE_BYTES >> 20)]
    TooLarge,
    #[error("it was redirected more than {MAX_REDIRECTS} times")]
    Redirects,
    #[error("it was not answered in time")]
    TimedOut,
    #[error("the operator cannot open a connection for now: {0}")]
    LocalShortage(String),
    #[error("the connection failed while the response waited for the operator's --memory-budget")]
    KeptWaiting,
}

/// Why one request got no response from its endpoint.
enum NoResponse {
    Failed(SendError),
    Token(TokenError),
}

impl<E: Into<SendError>> From<E> for NoResponse {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl From<DownloadError> for SendError {
    fn from(error: DownloadError) -> Self {
        match error {
            DownloadError::TimedOut => Self::TimedOut,
            DownloadError::KeptWaiting => Self::KeptWaiting,
            DownloadError::TooLarge => Self::TooLarge,
            DownloadError::Transport(error) => Self::Transport(connect::root_cause(&error)),
            DownloadError::Undecodable(problem) => Self::Transport(format!("it cannot be decompressed: {problem}")),
        }
    }
}

impl From<legacy::Error> for SendError {
    fn from(error: legacy::Error) -> Self {
        let cause = connect::root_cause(&error as &dyn Error);
        match EgressDenied::behind(&error) {
            Some(denied) => denied.clone().into(),
            None if is_local_shortage(&error) => Self::LocalShortage(cause),
            None if error.is_connect() => Self::Unreachable(cause),
            None => Self::Transport(cause),
        }
    }
}

impl<'a> Exchange<'a> {
    pub fn new(
        sender: &'a HttpSender,
        namespace: &'a str,
        credentials: Option<&'a PolicyCredentials<'a>>,
        deadline: CallDeadline,
        request: HttpRequest,
    ) -> Self {
        let to = request.describe();
        Self { sender, namespace, credentials, deadline, request, to, may_have_acted: false, was_resent: false }
    }

    pub async fn run(&mut self) -> Result<HttpResponse, SendError> {
        let mut redirect_note = None;
        for _ in 0..=MAX_REDIRECTS {
            self.sender.guard.check_url(&self.request.url)?;
            let (head, body) = match self.send_with_credentials().await {
                Ok(response) => response.into_parts(),
                Err(NoResponse::Failed(error)) => return Err(error),
                Err(NoResponse::Token(error)) => return self.without_token(error),
            };
            let failure = match self.request.redirect(head.status, &head.headers) {
                Redirect::Followed { may_have_acted, note } => {
                    self.may_have_acted |= may_have_acted;
                    redirect_note = redirect_note.or(note);
                    continue;
                }
                Redirect::Refused(why) => Some(format!("{} answered {}: {why}", self.to, head.status.as_u16())),
                Redirect::None => None,
            };
            let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
            let body =
                match download(&head.headers, body, &self.sender.memory, self.namespace, &mut self.deadline).await {
                    Ok(bytes) => ResponseBody::new(bytes, content_type),
                    // The status still says what came of the call, and the body may be of no interest to anyone.
                    Err(DownloadError::Undecodable(problem)) => ResponseBody::undecodable(problem),
                    Err(DownloadError::TooLarge) => ResponseBody::past_limit(),
                    Err(error) => return Err(error.into()),
                };
            // Only a 302 leaves any doubt that the request was passed over.
            let is_passed_over = failure.is_some() && head.status != StatusCode::FOUND;
            let response = self.response(head.status.as_u16(), &head.headers, body, is_passed_over);
            return Ok(HttpResponse { failure, redirect_note, ..response });
        }
        Err(SendError::Redirects)
    }

    /// A token can be revoked, or run out early. So after a 401 the request is sent once more, with a new one.
    async fn send_with_credentials(&mut self) -> Result<Response<Incoming>, NoResponse> {
        let Some(credentials) = self.credentials.filter(|credentials| credentials.authorize(&self.request)) else {
            return Ok(self.send(None).await?);
        };
        let first = self.authorization(credentials, None).await?;
        let response = self.send(Some(&first)).await?;
        if response.status() != StatusCode::UNAUTHORIZED || !credentials.can_renew() {
            return Ok(response);
        }
        drop(response);
        let renewed = self.authorization(credentials, Some(&first)).await?;
        Ok(self.send(Some(&renewed)).await?)
    }

    async fn authorization(
        &mut self,
        credentials: &PolicyCredentials<'_>,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, NoResponse> {
        let header = Box::pin(credentials.authorization(self.sender, self.namespace, refused));
        let header = self.deadline.limit(header).await.unwrap_or_else(|| Err(credentials.token_timeout()));
        let header = header.map_err(NoResponse::Token)?;
        self.request.mask.add(header.to_str().ok().and_then(|header| header.split_once(' ')).unwrap_or_default().1);
        Ok(header)
    }

    /// A server may close an idle connection just as a request sets out on it. Nothing tells that from a server that
    /// read the request and then died, so it is sent again only if the step allows that.
    async fn send(&mut self, authorization: Option<&HeaderValue>) -> Result<Response<Incoming>, SendError> {
        let own_client = self.credentials.and_then(|credentials| credentials.client_for(&self.request.url));
        let client = own_client.unwrap_or(&self.sender.client);
        let mut choice = ConnectionChoice::Any;
        loop {
            let message = message(&self.request, authorization);
            let message = message.map_err(|error| SendError::Unreachable(error.to_string()))?;
            let sent_at = Instant::now();
            match self.deadline.limit(client.send(message, choice)).await.ok_or(SendError::TimedOut)? {
                Err(error)
                    if choice == ConnectionChoice::Any
                        && self.request.may_resend
                        && met_stale_connection(&error, sent_at) =>
                {
                    choice = ConnectionChoice::New;
                    self.may_have_acted = true;
                    self.was_resent = true;
                }
                answer => return Ok(answer?),
            }
        }
    }

    /// A refusal by the token endpoint stands in for the step's response, so that its status and its `Retry-After` count.
    fn without_token(&mut self, error: TokenError) -> Result<HttpResponse, SendError> {
        match error {
            TokenError::Refused { status, retry_after, message } => {
                let headers = HeaderMap::from_iter(retry_after.map(|value| (header::RETRY_AFTER, value)));
                let failure = format!("{} counts as having answered {status}: {message}", self.to);
                let body = ResponseBody::new(Bytes::new(), None);
                Ok(HttpResponse { failure: Some(failure), ..self.response(status, &headers, body, true) })
            }
            TokenError::Denied(denied) => Err(denied.into()),
            TokenError::Unanswered(message) => Err(SendError::Unreachable(message)),
            TokenError::Unusable(message) => Err(SendError::NoToken(message)),
        }
    }

    fn response(&mut self, status: u16, headers: &HeaderMap, body: ResponseBody, is_passed_over: bool) -> HttpResponse {
        let mut response = HttpResponse::new(mem::take(&mut self.to), status, headers_as_json(headers), body);
        response.was_refused = (response.was_refused || is_passed_over) && !self.may_have_acted;
        response.was_resent = self.was_resent;
        response.mask = mem::take(&mut self.request.mask);
        let first_page = self.request.first_page.take();
        response.pages =
            first_page.map(|first| Box::new(PageUrls { first: *first, current: self.request.url.clone() }));
        response
    }
}

/// The request as it goes out. The step's own headers take the place of those that are made here.
fn message(
    HttpRequest { method, url, headers, body, .. }: &HttpRequest,
    authorization: Option<&HeaderValue>,
) -> Result<http::Request<Full<Bytes>>, http::Error> {
    let mut head = http::Request::builder()
        .method(method)
        .uri(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]))
        .header(header::ACCEPT, "*/*")
        .header(header::USER_AGENT, USER_AGENT);
    if let Some(authorization) = authorization {
        head = head.header(header::AUTHORIZATION, authorization);
    } else if url.authority().contains('@') {
        let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        head = head.header(header::AUTHORIZATION, basic_authorization(&Vec::from_iter(percent_decode_str(&user))));
    }
    // hyper states no length for an empty body, which some servers answer with 411.
    if body.as_ref().is_none_or(Bytes::is_empty) && [Method::POST, Method::PUT, Method::PATCH].contains(method) {
        head = head.header(header::CONTENT_LENGTH, 0);
    }
    let mut message = head.body(Full::new(body.clone().unwrap_or_default()))?;
    message.headers_mut().extend(headers.clone());
    Ok(message)
}

pub const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("redrive/", env!("CARGO_PKG_VERSION")));

/// The `Authorization` header for `user:password`.
pub fn basic_authorization(pair: &[u8]) -> HeaderValue {
    let header = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair)));
    let mut header = header.expect("base64 has no control character");
    header.set_sensitive(true);
    header
}

fn headers_as_json(headers: &HeaderMap) -> Value {
    let joined = |name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        Value::from(values.join(", "))
    };
    Value::Object(headers.keys().map(|name| (name.to_string(), joined(name))).collect::<Map<_, _>>())
}
