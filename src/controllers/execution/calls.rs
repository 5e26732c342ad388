//! One Execution's calls that this process has made, and whose results are not in status yet.
//!
//! Each call runs in a task of its own, so a slow endpoint holds up no reconcile. What is here is the same for every
//! kind of call.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::admission::CallPermits;
use crate::{
    api::{Duration, Execution, ExecutionStatus, StepKey, StepPhase, StepStatus},
    controllers::policy::{PolicyDecision, PolicySeries},
    engine::{Answer, InFlightCall, Outcome},
    runtime::{self, Reconciliation, WorkGuard},
    telemetry::Span,
};

/// How long the result of an item waits for those of the others under way, so that one write holds them all.
const BATCH_RESULTS_FOR: Duration = Duration::from_millis(200);
/// How long a reconcile waits for a call that it has just started. It is about what a status write takes.
const WAIT_FOR_RESULT: Duration = Duration::from_millis(5);

/// The tasks of one Execution's calls.
#[derive(Default)]
pub struct InFlightCalls(HashMap<StepKey, CallTask>);

/// One call. Dropping it ends the call.
struct CallTask {
    sent_at: Timestamp,
    /// The outcome, and the time when it came.
    result: Arc<OnceLock<(Arc<Outcome>, Timestamp)>>,
    task: AbortOnDropHandle<()>,
    /// A clean stop waits until the outcome is in status, and not merely until it has come.
    _work: WorkGuard,
}

impl InFlightCalls {
    /// Returns the calls as the engine sees them, and until when the results of items are held back, if they are.
    pub fn observe(&self, now: Timestamp) -> (HashMap<StepKey, InFlightCall>, Option<Timestamp>) {
        let of_items = self.0.iter().filter(|(key, _)| key.item.is_some()).map(|(_, call)| call.result.get());
        let batch_ends_at = of_items.clone().flatten().map(|(_, at)| BATCH_RESULTS_FOR.after(*at)).min();
        let held_until = batch_ends_at.filter(|end| *end > now && of_items.clone().any(|result| result.is_none()));
        let calls = self.0.iter().map(|(key, call)| {
            let result = call.result.get().filter(|_| key.item.is_none() || held_until.is_none());
            (*key, InFlightCall { sent_at: call.sent_at, outcome: result.map(|(outcome, _)| outcome.clone()) })
        });
        (calls.collect(), held_until)
    }

    /// Makes a call that has been stored. `timeouts` is where to count whether it was answered in time.
    pub fn start(
        &mut self,
        current: &Reconciliation<Execution>,
        key: StepKey,
        call: impl Future<Output = Outcome> + Send + 'static,
        CallPermits { policy, bulkhead, namespace, work }: CallPermits,
        timeouts: Option<Arc<PolicySeries>>,
        span: Span,
    ) {
        let result = Arc::new(OnceLock::new());
        let task = {
            let result = result.clone();
            let in_flight = current.metrics.in_flight();
            let waker = current.waker.clone();
            async move {
                let outcome = AssertUnwindSafe(call).catch_unwind().await;
                let outcome = outcome.unwrap_or_else(|_| Outcome::Unanswered("the call panicked".to_owned()));
                if let Some(series) = timeouts.filter(|_| !matches!(outcome, Outcome::NotSent(_))) {
                    series.record(PolicyDecision::Timeout(!matches!(outcome, Outcome::TimedOut(_))), &span);
                }
                end_span(span, &outcome);
                // The breaker hears first, so that whoever gets this call's permits finds it open if it is.
                policy.into_iter().for_each(|permit| permit.report(outcome.is_healthy()));
                drop((bulkhead, namespace, in_flight));
                _ = result.set((Arc::new(outcome), runtime::now()));
                waker.wake();
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        self.0.insert(key, CallTask { sent_at: current.now, result, task, _work: work });
    }

    /// If the Execution's only call is one that a healthy step has just started, waits a moment for it. Returns whether
    /// it has ended.
    pub async fn ends_at_once(&mut self, current: &Reconciliation<'_, Execution>) -> bool {
        let is_alone = self.0.len() == 1;
        let Some((key, call)) = self.0.iter_mut().next().filter(|_| is_alone) else { return false };
        let is_running = key.find(current.object.stored_steps()).is_some_and(|step| step.phase == StepPhase::Running);
        if call.sent_at != current.now || !is_running {
            return false;
        }
        call.task.is_finished() || tokio::time::timeout(WAIT_FOR_RESULT.into(), &mut call.task).await.is_ok()
    }

    /// Ends and forgets the calls that a stored status no longer names.
    pub fn follow_status(&mut self, status: &ExecutionStatus) {
        self.0.retain(|key, call| key.find(&status.steps).and_then(StepStatus::in_flight_since) == Some(call.sent_at));
    }
}

fn end_span(span: Span, outcome: &Outcome) {
    match outcome {
        Outcome::Answered(Answer::Http(response)) => super::http::describe_response(response, &span),
        Outcome::Created => {}
        Outcome::TimedOut(message) | Outcome::Unanswered(message) => span.fail(message.clone()),
        Outcome::NotSent(cause) | Outcome::PermanentError(cause) => span.fail(cause.message.clone()),
    }
}
