//! The family of steps that only wait, and have no effect of their own.

use jiff::Timestamp;
use serde_json::Value;

use super::{EventWait, StepKind};
use crate::engine::{Cause, Scope, chain::UntakenEvents};

/// A step that waits for a time to come, or for something to appear in the Execution's own spec.
pub trait WaitStep: StepKind {
    /// Says whether the wait is over. An error fails the step.
    fn check<'a>(&'a self, input: &WaitInput<'_, 'a>) -> Result<WaitState, Cause>;

    /// Whether a `timeout` makes sense for this kind.
    fn can_time_out(&self) -> bool {
        true
    }

    /// The step as an `event` step, if it is one. Those alone are also asked about events that have yet to be stored.
    fn as_event(&self) -> Option<&EventWait> {
        None
    }
}

/// What a [`WaitStep`] may look at. The functions are called only if they are needed, since they are not free.
pub struct WaitInput<'i, 'a> {
    pub now: Timestamp,
    /// The time that the step's last check returned in [`WaitState::Until`].
    pub wake_at: Option<Timestamp>,
    /// Whether the step has just started, or the spec has changed since its last check.
    pub has_news: bool,
    pub scope: &'i dyn Fn() -> Result<Scope, Cause>,
    pub untaken_events: &'i dyn Fn() -> &'i UntakenEvents<'a>,
}

/// How a wait stands.
pub enum WaitState {
    /// The wait is over. If the step took an event, no other step can take it.
    Over { output: Value, event_id: Option<String> },
    /// The wait ends at a known time.
    Until(Timestamp, Cause),
    /// The step waits for something that may never come.
    Awaiting(Cause, Awaited),
    /// Nothing has changed since the last check.
    Unchanged,
}

/// What would let a waiting step go on. `redrive why` turns it into a command.
#[derive(Debug, PartialEq)]
pub enum Awaited {
    /// An event: of this type, if the step names one.
    Type(Option<String>),
    /// The event with this id, which the chain lacks.
    Id(String),
    /// The removal of an event whose `prev` leads back to it.
    NoLoop,
}
