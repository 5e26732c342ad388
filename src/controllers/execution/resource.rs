//! Makes the call of a `resource` step. Every request that it takes carries the token of the Execution's service account,
//! on a client that has none of the operator's credentials.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::Client;
use tower::BoxError;

use super::{
    accounts::AccountTokens,
    download::{self, CallDeadline, DownloadError},
};
use crate::{
    api::{Duration, Reason},
    connect::{LeaseGuard, root_cause},
    engine::{
        Answer, Cause, Outcome,
        steps::{
            http::DEFAULT_TIMEOUT,
            resource::{ResourceAction, ResourceAnswer, ResourceOperation, ResourceRequest},
        },
    },
    limits::MemoryBudget,
    runtime::{Cluster, client},
    telemetry::Span,
};

/// Makes the calls of all `resource` steps.
pub struct ResourceSender {
    client: Client,
    tokens: AccountTokens,
    memory: Arc<MemoryBudget>,
    lease_guard: LeaseGuard,
}

/// One call, while it makes its requests.
struct ResourceExchange<'a> {
    sender: &'a ResourceSender,
    operation: ResourceOperation,
    timeout: Duration,
    deadline: CallDeadline,
}

impl ResourceSender {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            client: cluster.anonymous_client.clone(),
            tokens: AccountTokens::new(cluster),
            memory: cluster.memory.clone(),
            lease_guard: cluster.lease_guard.clone(),
        }
    }

    /// Returns the call that makes `request`.
    pub fn send(
        self: Arc<Self>,
        request: ResourceRequest,
        timeout: Option<Duration>,
        span: &Span,
    ) -> impl Future<Output = Outcome> + Send + use<> {
        span.set("redrive.resource", request.operation.describe());
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        async move {
            let deadline = CallDeadline::after(timeout.into(), self.lease_guard.clone());
            let mut exchange =
                ResourceExchange { sender: &self, operation: request.operation.clone(), timeout, deadline };
            exchange
                .run(request)
                .await
                .map_or_else(|outcome| outcome, |answer| Outcome::Answered(Answer::Resource(answer)))
        }
    }
}

impl ResourceExchange<'_> {
    async fn run(&mut self, mut request: ResourceRequest) -> Result<ResourceAnswer, Outcome> {
        let path = request.locate(&self.kinds().await?).map_err(|cause| match cause.reason {
            Reason::KindMissing => Outcome::NotSent(cause),
            _ => Outcome::PermanentError(cause),
        })?;
        let method = match self.operation.action {
            ResourceAction::Apply => Method::PATCH,
            ResourceAction::Get => Method::GET,
            ResourceAction::Delete => Method::DELETE,
        };
        let (status, body) = self.request(method, &path, request.body).await?;
        Ok(ResourceAnswer::new(request.operation, status.as_u16(), body))
    }

    /// The kinds of the object's `apiVersion`. The API server answers from memory, so it is asked for each call, and no
    /// copy here can be out of date.
    async fn kinds(&mut self) -> Result<Vec<APIResource>, Outcome> {
        let path = self.operation.target.discovery_path();
        let (status, body) = self.request(Method::GET, &path, Bytes::new()).await.map_err(|outcome| match outcome {
            Outcome::Unanswered(message) => Outcome::Unreachable(message),
            other => other,
        })?;
        let problem = || format!("{}: asking for the kinds at {path} was answered {status}", self.operation.describe());
        match status {
            StatusCode::NOT_FOUND => Ok(Vec::new()),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(Outcome::NotSent(Cause::new(Reason::Forbidden, problem())))
            }
            StatusCode::OK if let Ok(list) = serde_json::from_slice::<APIResourceList>(&body) => Ok(list.resources),
            _ => Err(Outcome::Unreachable(problem())),
        }
    }

    /// A token ends with its account. That may have been made anew, so a refused token is replaced once.
    async fn request(&mut self, method: Method, path: &str, body: Bytes) -> Result<(StatusCode, Bytes), Outcome> {
        let answer = self.request_once(method.clone(), path, body.clone()).await?;
        if answer.0 != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        self.sender.tokens.forget(&self.operation);
        self.request_once(method, path, body).await
    }

    async fn request_once(&mut self, method: Method, path: &str, body: Bytes) -> Result<(StatusCode, Bytes), Outcome> {
        let Self { sender, operation, timeout, deadline } = self;
        let timed_out = || Outcome::TimedOut(format!("{} was not answered in {timeout}", operation.describe()));
        let failed = |problem: String| format!("{}: {problem}", operation.describe());
        let authorization = deadline.limit(sender.tokens.header(operation)).await.ok_or_else(timed_out)??;
        let mut request = Request::builder().method(method).uri(path);
        request = request.header(header::AUTHORIZATION, authorization).header(header::ACCEPT, "application/json");
        if !body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/apply-patch+yaml");
        }
        let request = request.body(body.into());
        let request = request
            .map_err(|error| Outcome::PermanentError(Cause::new(Reason::InvalidResource, failed(error.to_string()))))?;
        let response = deadline.limit(sender.client.send(request)).await.ok_or_else(timed_out)?;
        let (head, body) =
            response.map_err(|error| Outcome::Unanswered(failed(client::describe(&error))))?.into_parts();
        let body = download::read(body.map_err(BoxError::from), None, &sender.memory, &operation.home, deadline).await;
        let body = body.map_err(|error| match error {
            DownloadError::TimedOut => timed_out(),
            DownloadError::TooLarge => {
                let message = failed("the object takes more than 4 MiB".to_owned());
                Outcome::PermanentError(Cause::new(Reason::ResponseTooLarge, message))
            }
            DownloadError::KeptWaiting => {
                let message = failed("the connection failed while the answer waited for memory".to_owned());
                Outcome::Abandoned(Cause::new(Reason::CallFailed, message))
            }
            DownloadError::Transport(error) => Outcome::Unanswered(failed(root_cause(&error))),
            DownloadError::Undecodable(problem) => Outcome::Unanswered(failed(problem)),
        })?;
        Ok((head.status, body))
    }
}

/// Puts an answer's status on the span of its call.
pub fn describe_answer(answer: &ResourceAnswer, span: &Span) {
    span.set("http.response.status_code", i64::from(answer.status));
    if answer.status >= 400 {
        span.fail(format!("{answer:?}"));
    }
}
