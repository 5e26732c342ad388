//! One drive, as every kind has it: its turn in the poll lane, the wait that follows it, and the error policy.

use std::{sync::Arc, task::Waker, time::Duration};

use jiff::Timestamp;
use kube::{Resource, ResourceExt, runtime::controller::Action};

use super::{Controller, Driver, Slot};
use crate::{
    api::{Budget, Stage, text},
    limits::QueueSlot,
    runtime::{
        self, Drive, Kind, Severity, UNDECODABLE, WriteError, status,
        stored::{Stored, Undecodable},
    },
    telemetry::Span,
};

/// However quickly an object is polled, an API server that refuses writes is given this long, doubling.
const SHORTEST_WRITE_WAIT: Duration = Duration::from_millis(100);
/// However slowly an object is polled, a result that could not be written is tried again this soon.
pub const LONGEST_WRITE_WAIT: Duration = Duration::from_secs(120);
/// Timers run on a clock that stops while the machine is suspended, so long ones are looked at again.
const LONGEST_TIMER: Duration = Duration::from_secs(3600);

/// A drive that leaves its object unfinished, with the wait before the next.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error("blocked")]
    Blocked(Duration),
    #[error("the drive failed")]
    Failed(Duration),
}

/// The error policy. It cannot write, so the wait has been stored already; and since any wake can cut
/// this timer short, it is the stored time that gates a poll.
pub fn error_policy(unfinished: &Unfinished) -> Action {
    let (Unfinished::Blocked(wait) | Unfinished::Failed(wait)) = unfinished;
    Action::requeue(*wait)
}

/// How a drive ended: `Ok` with the wait for its next timer, if it has one.
pub type Outcome = Result<Option<Duration>, Unfinished>;

impl<D: Driver> Controller<D> {
    pub(super) async fn drive(&self, object: Arc<D::Object>, slot: &mut Slot<D>, waker: &Waker) -> Outcome {
        let (backoff_config, now) = (self.driver.backoff_config(&object), runtime::now());
        let before = budget(object.as_ref());
        let is_last = before.bound_of_next_noop(&backoff_config, now).is_some();
        let join_lane = || self.cluster.poll_queue.turn(&object.namespace().unwrap_or_default(), is_last);
        let may_poll = before.poll_is_due(now) && !self.cluster.shutdown.is_draining();
        let poll_turn = may_poll && slot.turn.is_granted(is_last, waker, join_lane);
        let (cluster, metrics, writer) = (&self.cluster, &self.metrics, &mut slot.writer);
        let (span, _timer) = (span_of(object.as_ref()), metrics.time_drive());
        let mut drive = Drive { span, object, backoff_config, now, poll_turn, waker, cluster, metrics, writer };

        let timer = match self.driver.drive(&mut drive, &mut slot.memory).await {
            Ok(timer) => timer,
            Err(WriteError::TooLarge) => {
                drive.publish(Severity::Warning, "SpecTooLarge", &WriteError::TooLarge.to_string());
                metrics.drove(Stage::Error);
                *slot = Slot { refused: drive.object.meta().generation, ..Slot::default() };
                return Ok(None);
            }
            Err(error) => {
                let shortest = SHORTEST_WRITE_WAIT * (1 << slot.failures.min(6));
                let wait = Duration::from(backoff_config.wait(slot.failures)).clamp(shortest, LONGEST_WRITE_WAIT);
                if !matches!(error, WriteError::Outdated) {
                    tracing::warn!(%error, ?wait, "trying again later");
                    metrics.drove(Stage::Error);
                    slot.failures = slot.failures.saturating_add(1);
                    if slot.failures == 3 {
                        drive.publish(Severity::Warning, "StatusNotWritten", &error.to_string());
                    }
                }
                return Err(Unfinished::Failed(wait));
            }
        };
        slot.failures = 0;
        let after = budget(drive.object.as_ref());
        if let Some(due) = before.next_poll_at().filter(|_| poll_turn) {
            metrics.polled(now.duration_since(due).unsigned_abs());
        }
        if poll_turn || !after.poll_is_due(now) {
            slot.turn = QueueSlot::default();
        }
        // A poll that is due is woken by the lane, and once more when it becomes the last.
        let poll = after
            .next_poll_at()
            .and_then(|due| if due > now { Some(due) } else { after.stall_ends_at(&backoff_config) });
        match (poll.filter(|poll| *poll > now), timer) {
            (Some(poll), timer) => Err(Unfinished::Blocked(until(timer.map_or(poll, |timer| timer.min(poll))))),
            (None, Some(timer)) => Ok(Some(until(timer))),
            (None, None) => Ok(None),
        }
    }

    /// Shows why an object is not driven, and changes nothing that its next drive would not rewrite.
    pub(super) async fn report(&self, undecodable: Arc<Undecodable>) -> Outcome {
        let message = text::message(&format!("this version of the operator cannot read {}", undecodable.problem));
        if undecodable.has_ended || undecodable.message.as_ref() == Some(&message) {
            return Ok(None);
        }
        let object = Stored::<D::Object>::Undecodable(undecodable);
        let fields = [("/status/reason", &UNDECODABLE), ("/status/message", &message.as_str())];
        match status::patch(&self.cluster.client, &object, &fields).await {
            Ok(_) => self.cluster.publish(object.object_ref(&()), Severity::Warning, UNDECODABLE, &message),
            Err(WriteError::Outdated) => {}
            Err(error) => {
                tracing::warn!(%error, "{message}");
                return Err(Unfinished::Failed(LONGEST_WRITE_WAIT));
            }
        }
        Ok(None)
    }
}

fn span_of<K: Kind>(object: &K) -> Span {
    let span = Span::of_object("drive", object.meta().uid.as_deref().unwrap_or_default());
    span.set("redrive.kind", K::kind(&()));
    span.set("redrive.name", object.name_any());
    span.set("k8s.namespace.name", object.namespace().unwrap_or_default());
    span
}

fn budget(object: &impl Kind) -> Budget {
    object.standing().map(|standing| standing.budget.clone()).unwrap_or_default()
}

fn until(moment: Timestamp) -> Duration {
    Duration::try_from(moment.duration_since(Timestamp::now())).unwrap_or_default().min(LONGEST_TIMER)
}
