//! One Execution's calls that this process has made, and whose results are not in status yet.
//!
//! Each call runs in a task of its own, so a slow endpoint holds up no reconcile. What is here is the same for every
//! kind of call.

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::admission::CallPermits;
use crate::{
    api::{Duration, Execution, ExecutionStatus, SecretVersions, StepKey, StepPhase, StepStatus},
    controllers::policy::{PolicyDecision, PolicySeries},
    engine::{Answer, InFlightCall, Outcome},
    runtime::{self, Reconciliation, Secret, WorkGuard},
    telemetry::Span,
};

/// How long the result of an item waits for those of the others under way, so that one write holds them all.
const BATCH_RESULTS_FOR: Duration = Duration::from_millis(200);
/// The same for steps that have started together. It is shorter, since the steps that need one of them wait as well.
const BATCH_BRANCHES_FOR: Duration = Duration::from_millis(50);
/// How long a reconcile waits for a call that it has just started. It is about what a status write takes.
const WAIT_FOR_RESULT: Duration = Duration::from_millis(5);

/// The tasks of one Execution's calls.
#[derive(Default)]
pub struct InFlightCalls {
    tasks: HashMap<StepKey, CallTask>,
    /// The times of decisions whose calls were never made, because their status write seemed to fail. One of those
    /// writes may have been stored all the same, and its calls must then not be mistaken for ones that a crash cut off.
    never_started: HashSet<Timestamp>,
}

/// One call. Dropping it ends the call.
struct CallTask {
    sent_at: Timestamp,
    result: Arc<OnceLock<CallResult>>,
    task: AbortOnDropHandle<()>,
    /// A clean stop waits until the outcome is in status, and not merely until it has come.
    _work: WorkGuard,
}

/// How a call has ended.
struct CallResult {
    outcome: Arc<Outcome>,
    came_at: Timestamp,
    secrets_read: SecretVersions,
}

impl InFlightCalls {
    /// Returns the calls as the engine sees them, and until when some results are held back, if they are.
    ///
    /// `is_unsaved` says whether the status is one that waits for a checkpoint. All calls in such a status were made.
    pub fn observe(
        &self,
        current: &Reconciliation<Execution>,
        is_unsaved: bool,
    ) -> (HashMap<StepKey, InFlightCall>, Option<Timestamp>) {
        let now = current.now;
        let of_items = self.tasks.iter().filter(|(key, _)| key.item.is_some()).map(|(_, call)| call.result.get());
        let batch_ends_at = of_items.clone().flatten().map(|result| BATCH_RESULTS_FOR.after(result.came_at)).min();
        let held_until = batch_ends_at.filter(|end| *end > now && of_items.clone().any(|result| result.is_none()));
        let (held_branches, branches_held_until) = self.held_branches(current).unzip();
        let mut calls = HashMap::new();
        for (key, call) in &self.tasks {
            let is_held = match key.item {
                Some(_) => held_until.is_some(),
                None => held_branches.as_ref().is_some_and(|held| held.contains(key)),
            };
            let result = call.result.get().filter(|_| !is_held);
            let mut outcome = result.map(|result| result.outcome.clone());
            if outcome.take_if(|outcome| outcome.parsed_bytes() > current.bytes_for_parsing()).is_some() {
                // It came after this reconcile had reserved its memory. The next one reserves enough for it.
                current.waker.wake_by_ref();
            }
            calls.insert(*key, InFlightCall { sent_at: call.sent_at, outcome });
        }
        // These come last, since the task of a step's previous attempt may still be here.
        for (key, step) in StepKey::all(current.object.stored_steps()) {
            if let Some(sent_at) = step.in_flight_since().filter(|at| !is_unsaved && self.never_started.contains(at)) {
                calls.insert(key, InFlightCall { sent_at, outcome: Some(Arc::new(Outcome::NeverStarted)) });
            }
        }
        (calls, held_until.into_iter().chain(branches_held_until).min())
    }

    /// The steps whose answers wait for those of the steps that started with them, and until when.
    ///
    /// A call that was sent at another time holds up nothing, or one slow call would delay each step of a quick branch. Nor
    /// is an answer held back if a cancel, a deadline or `resend: false` could then have it count as one that never came.
    /// Only a 2xx waits, since a failure must stop other steps from starting.
    fn held_branches(&self, current: &Reconciliation<Execution>) -> Option<(HashSet<StepKey>, Timestamp)> {
        let execution = &current.object;
        let status = execution.status.as_ref().filter(|_| self.tasks.len() > 1)?;
        if execution.checkpoint_every().is_some() || status.standing.has_new_spec(&execution.metadata) {
            return None;
        }
        let of_steps = || self.tasks.iter().filter(|(key, _)| key.item.is_none());
        let unanswered = of_steps().filter(|(_, call)| call.result.get().is_none());
        let awaited: HashSet<_> = unanswered.map(|(_, call)| call.sent_at).collect();
        let may_wait = |key: StepKey| {
            let spec = execution.step(key.step);
            let is_running = |step: &StepStatus| step.phase == StepPhase::Running && step.deadline.is_none();
            spec.may_resend() && spec.deadline.is_none() && key.find(status).is_some_and(is_running)
        };
        let held = of_steps().filter(|(key, call)| awaited.contains(&call.sent_at) && may_wait(**key));
        let held = held.filter_map(|(key, call)| {
            let result = call.result.get().filter(|result| {
                matches!(&*result.outcome, Outcome::Answered(Answer::Http(response)) if (200..300).contains(&response.status))
            })?;
            Some((*key, BATCH_BRANCHES_FOR.after(result.came_at)))
        });
        let (keys, ends): (HashSet<_>, Vec<_>) = held.unzip();
        let until = ends.into_iter().min()?;
        (current.now < until && execution.deadline_at().is_none_or(|at| until < at)).then_some((keys, until))
    }

    /// The engine parses one outcome at a time, so it needs memory for the largest.
    pub fn bytes_to_parse(&self) -> usize {
        self.tasks.values().filter_map(|call| Some(call.result.get()?.outcome.parsed_bytes())).max().unwrap_or(0)
    }

    /// The Secrets that a step's call has read, once that has ended.
    pub fn secrets_read(&self, key: StepKey) -> Option<SecretVersions> {
        Some(self.tasks.get(&key)?.result.get()?.secrets_read.clone())
    }

    /// Notes that the calls of the decision at this time are not being made.
    pub fn never_started(&mut self, decided_at: Timestamp) {
        self.never_started.insert(decided_at);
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
                let (outcome, secrets_read) = Secret::noting_versions(AssertUnwindSafe(call).catch_unwind()).await;
                let outcome = outcome.unwrap_or_else(|_| Outcome::Unanswered("the call panicked".to_owned()));
                if let Some(series) = timeouts.filter(|_| !matches!(outcome, Outcome::NotSent(_))) {
                    series.record(PolicyDecision::Timeout(!matches!(outcome, Outcome::TimedOut(_))), &span);
                }
                end_span(span, &outcome);
                // The breaker hears first, so that whoever gets this call's permits finds it open if it is.
                policy.into_iter().for_each(|permit| permit.report(outcome.is_healthy()));
                drop((bulkhead, namespace, in_flight));
                _ = result.set(CallResult { outcome: Arc::new(outcome), came_at: runtime::now(), secrets_read });
                waker.wake();
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        self.tasks.insert(key, CallTask { sent_at: current.now, result, task, _work: work });
    }

    /// If the Execution's only call is one that a healthy step has just started, waits a moment for it. Returns whether
    /// it has ended.
    pub async fn ends_at_once(&mut self, current: &Reconciliation<'_, Execution>) -> bool {
        let is_alone = self.tasks.len() == 1;
        let Some((key, call)) = self.tasks.iter_mut().next().filter(|_| is_alone) else { return false };
        let is_running = key.find(current.object.stored_steps()).is_some_and(|step| step.phase == StepPhase::Running);
        if call.sent_at != current.now || !is_running {
            return false;
        }
        call.task.is_finished() || tokio::time::timeout(WAIT_FOR_RESULT.into(), &mut call.task).await.is_ok()
    }

    /// Ends and forgets the calls that a stored status no longer names.
    pub fn follow_status(&mut self, status: &ExecutionStatus, was_written: bool) {
        // A write that seemed to fail can still be stored later, unless another has been stored on the same version.
        if was_written {
            self.never_started = HashSet::new();
        }
        self.tasks.retain(|key, call| key.find(status).and_then(StepStatus::in_flight_since) == Some(call.sent_at));
    }
}

fn end_span(span: Span, outcome: &Outcome) {
    match outcome {
        Outcome::Answered(Answer::Sql(answer)) => super::sql::describe_answer(answer, &span),
        Outcome::Answered(Answer::Http(response)) => super::http::describe_response(response, &span),
        Outcome::Answered(Answer::Resource(answer)) => super::resource::describe_answer(answer, &span),
        Outcome::Created | Outcome::NeverStarted => {}
        Outcome::TimedOut(message) | Outcome::Unanswered(message) | Outcome::Unreachable(message) => {
            span.fail(message.clone())
        }
        Outcome::NotSent(cause) | Outcome::Abandoned(cause) | Outcome::PermanentError(cause) => {
            span.fail(cause.message.clone())
        }
    }
}
