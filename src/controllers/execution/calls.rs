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
    api::{Duration, Execution, ExecutionStatus, StepKey, StepStatus},
    controllers::policy::PolicyDecision,
    engine::{InFlightCall, Outcome, Request},
    runtime::{self, Drive, Work},
    telemetry::Span,
};

/// For a call that declares no timeout.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long the result of an item waits for those of the others under way, so that one write holds them all.
const LINGER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Calls(HashMap<StepKey, Sent>);

/// Dropping it ends the call.
struct Sent {
    at: Timestamp,
    /// With the time when it came.
    outcome: Arc<OnceLock<(Outcome, Timestamp)>>,
    _task: AbortOnDropHandle<()>,
    /// A clean stop waits until the outcome is in status, not just until it has come.
    _work: Work,
}

impl Calls {
    /// The calls, and until when some of their outcomes are held back.
    pub fn flights(&self, now: Timestamp) -> (HashMap<StepKey, InFlightCall<'_>>, Option<Timestamp>) {
        let ends = self.0.iter().filter(|(key, _)| key.item.is_some()).map(|(_, sent)| sent.outcome.get());
        let first = ends.clone().flatten().map(|(_, at)| LINGER.after(*at)).min();
        let held_until = first.filter(|until| *until > now && ends.clone().any(|end| end.is_none()));
        let flights = self.0.iter().map(|(key, Sent { at, outcome, .. })| {
            let outcome = outcome.get().filter(|_| key.item.is_none() || held_until.is_none());
            (*key, InFlightCall { sent_at: *at, outcome: outcome.map(|(outcome, _)| outcome) })
        });
        (flights.collect(), held_until)
    }

    /// Makes a call that has been stored.
    pub fn start(
        &mut self,
        drive: &Drive<Execution>,
        key: StepKey,
        work: Work,
        call: impl Future<Output = Outcome> + Send + 'static,
    ) {
        let outcome = Arc::new(OnceLock::new());
        let (ended, in_flight, waker) = (outcome.clone(), drive.metrics.in_flight(), drive.waker.clone());
        let task = async move {
            let outcome = AssertUnwindSafe(call).catch_unwind().await;
            drop(in_flight);
            _ = ended
                .set((outcome.unwrap_or_else(|_| Outcome::Unanswered("the call panicked".to_owned())), runtime::now()));
            waker.wake();
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        self.0.insert(key, Sent { at: drive.now, outcome, _task: task, _work: work });
    }

    pub fn send(
        &mut self,
        caller: &Arc<Caller>,
        drive: &Drive<Execution>,
        (key, mut request, timeout): (StepKey, Request, Option<Duration>),
        Admitted { policy, permit, share, work }: Admitted,
        span: Span,
    ) {
        let timeouts = timeout.and_then(|_| caller.series(&drive.object, key, |step| step.timeout.is_some()));
        span.set("http.request.method", request.method.to_string());
        span.set("server.address", request.url.host_str().unwrap_or_default().to_owned());
        if let Some(parent) = span.traceparent().and_then(|parent| parent.parse().ok()) {
            request.headers.entry("traceparent").or_insert(parent);
        }
        let (caller, client) = (caller.clone(), drive.cluster.client.clone());
        let namespace = drive.object.namespace().unwrap_or_default();
        self.start(drive, key, work, async move {
            let outcome = caller.sender.send(&client, &namespace, request, timeout.unwrap_or(TIMEOUT)).await;
            if let Some(series) = timeouts.filter(|_| !matches!(outcome, Outcome::NotSent(_))) {
                series.record(PolicyDecision::Timeout(!matches!(outcome, Outcome::TimedOut(_))), &span);
            }
            describe(&outcome, &span);
            // The breaker hears first, so that whoever gets this call's permit finds it open if it is.
            policy.into_iter().for_each(|(_, passage)| passage.report(outcome.is_healthy()));
            drop((permit, share));
            outcome
        });
    }

    /// Forgets the calls that a stored status no longer names.
    pub fn settle(&mut self, status: &ExecutionStatus) {
        self.0.retain(|key, sent| key.find(&status.steps).and_then(StepStatus::in_flight_since) == Some(sent.at));
    }
}

pub fn describe(outcome: &Outcome, span: &Span) {
    match outcome {
        Outcome::Answered(response) => {
            span.set("http.response.status_code", i64::from(response.status));
            if response.status >= 400 {
                span.fail(format!("{} answered {}", response.to, response.status));
            }
        }
        Outcome::Created => {}
        Outcome::TimedOut(message) | Outcome::Unanswered(message) => span.fail(message.clone()),
        Outcome::NotSent(cause) | Outcome::PermanentError(cause) => span.fail(cause.message.clone()),
    }
}
