//! Makes one HTTP call: adds its Secrets, and puts what came of it into the engine's terms. `exchange` has the requests
//! that the call takes, and `download` reads the answer.

use std::{collections::BTreeMap, sync::Arc};

use http::HeaderValue;

use super::{
    credentials::{PolicyCredentials, UnusableSecret},
    download::CallDeadline,
    exchange::{Exchange, SendError},
};
use crate::{
    api::{Duration, Reason},
    connect::{EgressGuard, LeaseGuard, http::HttpClient, tls},
    controllers::policy::PolicyAccess,
    engine::{Answer, Cause, HttpRequest, HttpResponse, Outcome, UnbuiltRequest, steps::http::DEFAULT_TIMEOUT},
    limits::{FairQueue, MemoryBudget, Reservation},
    runtime::{Cluster, Secret},
    telemetry::Span,
};

const BUILDS: usize = 8;
const BUILDS_PER_NAMESPACE: usize = 2;

/// Makes the calls of all `http` steps.
pub struct HttpSender {
    /// For all calls but those whose policy has certificates of its own.
    pub(super) client: HttpClient,
    pub(super) guard: EgressGuard,
    /// For reading Secrets.
    pub(super) cluster: kube::Client,
    pub(super) memory: Arc<MemoryBudget>,
    pub(super) lease_guard: LeaseGuard,
    /// Building a request with Secrets takes a thread, and its expressions take memory. This bounds the sum.
    builds: FairQueue,
}

/// What a call is made under.
pub struct CallTerms {
    pub namespace: String,
    pub timeout: Option<Duration>,
    /// Present if the step's policy has a say in how the call is made.
    pub policy: Option<Arc<PolicyAccess>>,
}

impl HttpSender {
    pub fn new(guard: EgressGuard, cluster: &Cluster) -> Self {
        let tls = tls::client_config(None, tls::CertificateCheck::IssuerAndName).expect("it has no ca.crt to refuse");
        Self {
            client: HttpClient::new(&guard, cluster.lease_guard.clone(), tls),
            guard,
            cluster: cluster.client.clone(),
            memory: cluster.memory.clone(),
            lease_guard: cluster.lease_guard.clone(),
            builds: FairQueue::new(BUILDS_PER_NAMESPACE, BUILDS),
        }
    }

    /// Returns the call that sends `request`, as part of the trace of `span`.
    pub fn send(
        self: Arc<Self>,
        request: HttpRequest,
        terms: CallTerms,
        span: &Span,
    ) -> impl Future<Output = Outcome> + Send + use<> {
        span.set("http.request.method", request.method.to_string());
        span.set("server.address", request.url.host_str().unwrap_or_default().to_owned());
        let traceparent = span.traceparent();
        async move { self.call(request, &terms, traceparent).await }
    }

    /// Like [`Self::send`], for a request that reads `secrets`. Its span names no host, since that may be one of them.
    pub fn build_and_send(
        self: Arc<Self>,
        request: UnbuiltRequest,
        terms: CallTerms,
        span: &Span,
    ) -> impl Future<Output = Outcome> + Send + use<> {
        span.set("http.request.method", request.method().to_string());
        let traceparent = span.traceparent();
        async move {
            match self.build(request, &terms.namespace).await {
                Ok((request, _memory)) => self.call(request, &terms, traceparent).await,
                Err(cause) if cause.reason == Reason::SecretMissing => Outcome::NotSent(cause),
                Err(cause) => Outcome::PermanentError(cause),
            }
        }
    }

    async fn build(
        &self,
        request: UnbuiltRequest,
        namespace: &str,
    ) -> Result<(HttpRequest, Option<Reservation>), Cause> {
        let mut values = BTreeMap::new();
        for (name, source) in request.secrets() {
            let secret = Secret::read(&self.cluster, namespace, &source.name).await.map_err(UnusableSecret::from)?;
            values.insert(name.clone(), secret.text(&source.key).map_err(UnusableSecret::from)?.to_owned());
        }
        let _turn = self.builds.acquire(namespace).await;
        let request = tokio::task::block_in_place(|| request.build(values))?;
        // Its size was not known when the call was admitted.
        let memory = match request.bytes() {
            ..=super::admission::UNCOUNTED_BYTES => None,
            bytes => Some(self.memory.requests.reserve(namespace, bytes).await),
        };
        Ok((request, memory))
    }

    async fn call(&self, mut request: HttpRequest, terms: &CallTerms, traceparent: Option<String>) -> Outcome {
        if let Some(parent) = traceparent.and_then(|parent| parent.parse().ok()) {
            request.headers.entry("traceparent").or_insert(parent);
        }
        if let Err(error) = self.add_secret_headers(&terms.namespace, &mut request).await {
            return Outcome::NotSent(error.into());
        }
        let credentials = match &terms.policy {
            None => None,
            Some(policy) => match Box::pin(PolicyCredentials::read(self, policy, &terms.namespace, &mut request)).await
            {
                Ok(credentials) => Some(credentials),
                Err(outcome) => return outcome,
            },
        };
        let timeout = terms.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let deadline = CallDeadline::after(timeout.into(), self.lease_guard.clone());
        let mut exchange = Exchange::new(self, &terms.namespace, credentials.as_ref(), deadline, request);
        match exchange.run().await {
            Ok(response) => Outcome::Answered(Answer::Http(response)),
            Err(error) => outcome_of(&error, &exchange, timeout),
        }
    }

    async fn add_secret_headers(&self, namespace: &str, request: &mut HttpRequest) -> Result<(), UnusableSecret> {
        for (name, source) in &request.secret_headers {
            let secret = Secret::read(&self.cluster, namespace, &source.name).await?;
            let text = secret.text(&source.key)?;
            let mut value = HeaderValue::try_from(format!("{}{text}", source.prefix))
                .map_err(|_| UnusableSecret::ControlCharacter { name: source.name.clone(), key: source.key.clone() })?;
            value.set_sensitive(true);
            request.headers.insert(name, value);
            request.mask.add_header(&source.prefix, text);
        }
        Ok(())
    }
}

/// Whether the call may have had its effect decides about idempotency keys and undoing. So an outcome that says it had
/// none is given only if that holds for all the requests that the call took.
fn outcome_of(error: &SendError, exchange: &Exchange, timeout: Duration) -> Outcome {
    let to = &exchange.to;
    let message = format!("{to}: {}", exchange.request.mask.shown(&error.to_string()));
    let is_without_effect = !exchange.may_have_acted;
    match error {
        SendError::TimedOut => Outcome::TimedOut(format!("{to} was not answered in {timeout}")),
        SendError::Denied(_) if is_without_effect => Outcome::PermanentError(Cause::new(Reason::EgressDenied, message)),
        SendError::NoToken(_) if is_without_effect => {
            Outcome::PermanentError(Cause::new(Reason::InvalidRequest, message))
        }
        SendError::Denied(_) | SendError::NoToken(_) => {
            Outcome::PermanentError(Cause::new(Reason::CallFailed, message))
        }
        SendError::TooLarge => Outcome::PermanentError(Cause::new(Reason::ResponseTooLarge, message)),
        SendError::KeptWaiting => Outcome::Abandoned(Cause::new(Reason::CallFailed, message)),
        SendError::LocalShortage(_) if is_without_effect => {
            Outcome::NotSent(Cause::new(Reason::CallFailed, format!("{message}; no attempt is spent")))
        }
        SendError::Unreachable(_) if is_without_effect => Outcome::Unreachable(message),
        SendError::LocalShortage(_) | SendError::Unreachable(_) | SendError::Transport(_) | SendError::Redirects => {
            Outcome::Unanswered(message)
        }
    }
}

/// Puts a response's status on the span of its call.
pub fn describe_response(response: &HttpResponse, span: &Span) {
    span.set("http.response.status_code", i64::from(response.status));
    if let Some(failure) = &response.failure {
        span.fail(failure.clone());
    } else if response.status >= 400 {
        span.fail(format!("{} answered {}", response.to, response.status));
    }
}
