//! One Execution's calls that are under way in this process.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Caller, admission::Admitted};
use crate::{
    api::{Duration, Execution, ExecutionStatus, StepStatus},
    cluster::{Drive, Work},
    policy::{Decided, Policy},
    telemetry::Span,
    workflow::{Dispatch, Flight, Outcome},
};

/// For a call that declares no timeout.
const TIMEOUT: Duration = Duration::from_secs(60);

/// By the position of their step.
#[derive(Default)]
pub struct Calls(HashMap<usize, Sent>);

/// Dropping it ends the call.
struct Sent {
    at: Timestamp,
    outcome: Arc<OnceLock<Outcome>>,
    _task: AbortOnDropHandle<()>,
    /// A clean stop waits until the outcome is in status, not just until it has come.
    _work: Work,
}

impl Calls {
    pub fn flights(&self) -> HashMap<usize, Flight<'_>> {
        self.0.iter().map(|(step, sent)| (*step, Flight { sent_at: sent.at, outcome: sent.outcome.get() })).collect()
    }

    /// Makes a call that has been stored.
    pub fn start(
        &mut self,
        caller: &Arc<Caller>,
        drive: &Drive<Execution>,
        call: Dispatch,
        admitted: Admitted,
        span: Span,
    ) {
        let (Dispatch { step, mut request, timeout }, Admitted { policy, places, work }) = (call, admitted);
        let (namespace, outcome) = (drive.object.namespace().unwrap_or_default(), Arc::new(OnceLock::new()));
        let timeouts = timeout.and_then(|_| caller.series(&drive.object, step, |step| step.timeout.is_some()));
        policy.iter().for_each(|(policy, _)| record_admission(policy, &span));
        span.set("http.request.method", request.method.to_string());
        span.set("server.address", request.url.host_str().unwrap_or_default().to_owned());
        if let Some(parent) = span.traceparent().and_then(|parent| parent.parse().ok()) {
            request.headers.entry("traceparent").or_insert(parent);
        }

        let (caller, client, waker) = (caller.clone(), drive.cluster.client.clone(), drive.waker.clone());
        let (ended, in_flight) = (outcome.clone(), drive.metrics.in_flight());
        let call = async move {
            let sent = AssertUnwindSafe(caller.sender.send(&client, &namespace, request, timeout.unwrap_or(TIMEOUT)))
                .catch_unwind();
            let outcome = sent.await.unwrap_or_else(|_| Outcome::Unanswered("the call panicked".to_owned()));
            if let Some(series) = timeouts.filter(|_| !matches!(outcome, Outcome::SecretMissing(_))) {
                series.record(Decided::Timeout(!matches!(outcome, Outcome::TimedOut(_))), &span);
            }
            describe(&outcome, &span);
            // The breaker hears first, so that whoever gets this call's permit finds it open if it is.
            policy.into_iter().for_each(|(_, passage)| passage.report(outcome.is_healthy()));
            drop((places, in_flight, span));
            _ = ended.set(outcome);
            waker.wake();
        };
        let task = AbortOnDropHandle::new(tokio::spawn(call.in_current_span()));
        self.0.insert(step, Sent { at: drive.now, outcome, _task: task, _work: work });
    }

    /// Forgets the calls that a stored status no longer names.
    pub fn settle(&mut self, status: &ExecutionStatus) {
        self.0.retain(|index, sent| status.steps.get(*index).and_then(StepStatus::in_flight_since) == Some(sent.at));
    }
}

fn record_admission(policy: &Policy, span: &Span) {
    let spec = policy.spec();
    let passed = [
        spec.circuit_breaker.map(|_| Decided::CircuitBreaker(true)),
        spec.rate_limit.map(|_| Decided::RateLimit(true)),
        spec.bulkhead.map(|_| Decided::Bulkhead(true)),
    ];
    passed.into_iter().flatten().for_each(|decided| policy.series.record(decided, span));
}

fn describe(outcome: &Outcome, span: &Span) {
    match outcome {
        Outcome::Answered(response) => {
            span.set("http.response.status_code", i64::from(response.status));
            if response.status >= 400 {
                span.fail(format!("{} answered {}", response.to, response.status));
            }
        }
        Outcome::TimedOut(message) | Outcome::Unanswered(message) | Outcome::SecretMissing(message) => {
            span.fail(message.clone())
        }
        Outcome::Hopeless(cause) => span.fail(cause.message.clone()),
    }
}
