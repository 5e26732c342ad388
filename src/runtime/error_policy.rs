//! The error policy of every controller, and how a reconcile's result is made for it.
//!
//! Blocked work is an error to kube-runtime, and the error policy requeues it on a doubling backoff with a cap. Two
//! things about kube-runtime shape this. The error policy cannot write, so the reconcile stores the time of the next
//! poll in status first, and the error carries the wait. And any trigger cuts a requeue short, so it is that stored
//! time, and not the timer, that lets a poll begin.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::{Resource, core::ObjectMeta, runtime::controller::Action};
use tracing::Instrument;

use super::status::WriteError;
use crate::api::{BackoffConfig, Budget};

/// However quickly an object is polled, an API server that refuses writes is left alone for this long, doubling.
const SHORTEST_WRITE_WAIT: Duration = Duration::from_millis(100);
/// However slowly an object is polled, a result that could not be written is tried again this soon.
pub const LONGEST_WRITE_WAIT: Duration = Duration::from_secs(120);
/// Timers run on a clock that stops while the machine is suspended, so a long one is set again from time to time.
const LONGEST_TIMER: Duration = Duration::from_secs(3600);

/// Why a reconcile has left its object unfinished.
#[derive(Debug, thiserror::Error)]
pub enum ReconcileError {
    /// The work waits for something that may never come. `wait` is the rest of the backoff that status holds.
    #[error("the work is blocked")]
    Blocked { wait: Duration },
    #[error("{source}")]
    StatusNotWritten { source: WriteError, wait: Duration },
    /// The cache has only the outline of a large object, and the rest could not be read.
    #[error("cannot read the object: {source}")]
    ObjectNotRead { source: Box<kube::Error>, wait: Duration },
    #[error("the reconcile panicked")]
    Panicked,
}

impl ReconcileError {
    /// Whether someone else changed the object first. The watch then triggers the next reconcile at once.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::StatusNotWritten { source: WriteError::Outdated, .. })
    }
}

/// Says when an object whose reconcile has returned an error is reconciled again.
pub fn error_policy<K, Context>(_object: Arc<K>, error: &ReconcileError, _context: Arc<Context>) -> Action {
    match error {
        ReconcileError::Blocked { wait }
        | ReconcileError::StatusNotWritten { wait, .. }
        | ReconcileError::ObjectNotRead { wait, .. } => Action::requeue(*wait),
        ReconcileError::Panicked => Action::requeue(LONGEST_WRITE_WAIT),
    }
}

/// The result of a reconcile that has stored this budget. `timer` is when time alone will next change something else.
///
/// `decided_at` is the time that the reconcile decided by, and `now` is a little later.
pub(super) fn requeue(
    budget: &Budget,
    config: &BackoffConfig,
    timer: Option<Timestamp>,
    decided_at: Timestamp,
    now: Timestamp,
) -> Result<Action, ReconcileError> {
    let until =
        |moment: Timestamp| Duration::try_from(moment.duration_since(now)).unwrap_or_default().min(LONGEST_TIMER);
    let poll = match budget.next_poll_at() {
        // The poll queue wakes a poll that is due. The poll moves up in that queue when it becomes the last one.
        Some(due) if due <= decided_at => budget.stall_ends_at(config).filter(|end| *end > decided_at),
        later => later,
    };
    match (poll, timer) {
        (Some(poll), timer) => {
            Err(ReconcileError::Blocked { wait: until(timer.map_or(poll, |timer| timer.min(poll))) })
        }
        (None, Some(timer)) => Ok(Action::requeue(until(timer))),
        (None, None) => Ok(Action::await_change()),
    }
}

/// The wait after a status write has failed, when so many had failed in a row before it. It is the object's own
/// backoff, on a count that is kept in memory, since status cannot keep it.
pub(super) fn wait_after_failed_write(config: &BackoffConfig, earlier_failures: u32) -> Duration {
    let shortest = SHORTEST_WRITE_WAIT * (1 << earlier_failures.min(6));
    Duration::from(config.wait(earlier_failures)).clamp(shortest, LONGEST_WRITE_WAIT)
}

/// Wraps a `reconcile` function so that a panic is an error of its own object. Otherwise it would end the whole
/// controller. The wrapper also names the object in all that the reconcile logs.
pub fn catch_panic<K, Context, Reconcile>(
    reconcile: impl Fn(Arc<K>, Arc<Context>) -> Reconcile,
) -> impl Fn(Arc<K>, Arc<Context>) -> BoxFuture<'static, Result<Action, ReconcileError>>
where
    K: Resource<DynamicType = ()>,
    Reconcile: Future<Output = Result<Action, ReconcileError>> + Send + 'static,
{
    move |object, context| {
        let ObjectMeta { namespace, name, .. } = object.meta();
        let span = tracing::info_span!(parent: None, "drive", kind = %K::kind(&()), namespace, name);
        let caught = AssertUnwindSafe(reconcile(object, context)).catch_unwind().map(|result| {
            result.unwrap_or_else(|_| {
                tracing::error!("the reconcile panicked");
                Err(ReconcileError::Panicked)
            })
        });
        caught.instrument(span).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::Execution, simulate::Simulation};

    /// What kube-runtime does with the result of the simulation's last reconcile.
    fn action_after(run: &Simulation) -> Action {
        let timer = run.timer.map(|second| Timestamp::from_second(second).unwrap());
        let result = requeue(run.budget(), &run.backoff_config(), timer, run.now, run.now);
        result.unwrap_or_else(|error| error_policy(Arc::new(()), &error, Arc::new(())))
    }

    fn after_seconds(seconds: u64) -> Action {
        Action::requeue(Duration::from_secs(seconds))
    }

    #[test]
    fn error_policy_requeues_blocked_work_at_waits_that_double_up_to_the_cap() {
        let mut run = Simulation::start("{giveUp: {maxNoops: 7}, steps: [{name: a, event: {type: t}}]}");
        for seconds in [8, 16, 32, 64, 120, 120, 120] {
            let result = requeue(run.budget(), &run.backoff_config(), None, run.now, run.now);
            assert!(matches!(result, Err(ReconcileError::Blocked { .. })), "{result:?}");
            assert_eq!(action_after(&run), after_seconds(seconds));
            run.wait(seconds as i64);
        }
        assert!(run.status().standing.is_tombstoned());
        assert_eq!(action_after(&run), Action::await_change());
    }

    #[test]
    fn an_early_trigger_is_requeued_for_the_rest_of_the_stored_wait() {
        let mut run = Simulation::start("steps: [{name: a, event: {type: t}}]");
        run.wait(3);
        assert_eq!(action_after(&run), after_seconds(5));
    }

    #[test]
    fn a_timer_that_comes_before_the_next_poll_is_kept() {
        let run = Simulation::start("steps: [{name: a, event: {type: t}}, {name: b, sleep: 2s}]");
        assert_eq!(action_after(&run), after_seconds(2));
    }

    #[tokio::test]
    async fn a_panic_is_requeued_like_any_other_error() {
        let reconcile = catch_panic(async |_, _| panic!("on purpose"));
        let error = reconcile(Arc::new(Execution::new("run", Default::default())), Arc::new(())).await.unwrap_err();
        assert_eq!(error_policy(Arc::new(()), &error, Arc::new(())), Action::requeue(LONGEST_WRITE_WAIT));
    }
}
