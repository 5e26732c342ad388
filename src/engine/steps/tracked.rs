//! The family of steps that create a Kubernetes object, and follow it until it ends.

use jiff::Timestamp;

use super::{AttemptId, Effect, Observation, StepKind};
use crate::{
    api::Duration,
    engine::{
        Cause, Scope,
        outcome::{Output, RetryableFailure},
    },
};

/// A step whose attempt is one object. The object outlives the operator's process, so after a crash it is found by
/// its name and adopted.
pub trait TrackedStep: StepKind {
    /// What messages call the object, such as `Job`.
    fn noun(&self) -> &'static str;

    /// The name of an attempt's object, and the effect that creates it. The same attempt must always give the same
    /// name. An error fails the step.
    fn object(&self, scope: &Scope, attempt: &AttemptId) -> Result<(String, Effect), Cause>;

    /// Says what the cluster's view of the object with this name means.
    fn interpret(&self, name: &str, observation: &Observation) -> TrackedStatus;

    /// `decide` stops an object by storing its `stoppedAt`, and the controller then carries that out. This is how long
    /// the step waits for the object to stop, before it goes on regardless. With `None` it never does.
    fn stop_timeout(&self) -> Option<Duration>;
}

/// How a tracked object stands, in terms that all kinds share.
pub struct TrackedStatus {
    pub state: TrackedState,
    /// Whether its work has begun, such as a Job's first pod.
    pub has_started: bool,
    /// When the state will change merely because time has passed.
    pub changes_at: Option<Timestamp>,
}

/// The state of a tracked object.
pub enum TrackedState {
    /// It is neither running nor known to be stuck.
    Starting,
    /// It waits in someone else's queue.
    Queued(Cause),
    Running,
    /// It may never run. `is_guess` is true if the object itself does not say why.
    Stuck {
        cause: Cause,
        is_guess: bool,
    },
    /// It has ended with this output.
    Succeeded(Output),
    Failed(RetryableFailure),
    /// It has failed, and says that another attempt would too.
    FailedForGood(Cause),
    /// It does not exist. If it once did, the attempt ends with `failure`. `has_leftovers` is true while something
    /// that it started is still running.
    Absent {
        failure: RetryableFailure,
        has_leftovers: bool,
    },
}
