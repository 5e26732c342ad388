//! What the controller tells `decide`, beyond the stored object. All of it is plain data.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::Memo;
use crate::{
    api::{Duration, Retry, StepKey},
    engine::{Callbacks, Cause, Expr, Observation, Outcome},
};

/// What this process knows about an Execution that its status does not say. After a restart it is nearly empty.
#[derive(Default)]
pub struct Observed {
    /// The calls that this process has made. A stored call that is not among them was cut off by a crash.
    pub calls: HashMap<StepKey, InFlightCall>,
    /// Whether an earlier process may have begun it. With checkpoints, that one may have made calls and stored nothing.
    pub may_have_begun: bool,
    /// The steps' tracked objects. An object about which nothing is known for sure is left out.
    pub tracked: HashMap<StepKey, Observation>,
    /// The StepPolicies that the steps name and that exist, by name.
    pub policies: HashMap<String, PolicyView>,
    pub callbacks: Option<Arc<Callbacks>>,
    /// Whether the poll queue has given this Execution its turn.
    pub poll_turn: bool,
    /// Whether a breaker that it waited on has closed, or a policy that it lacked has arrived.
    pub is_released: bool,
    /// Whether a Secret that it has used, or a quota that has refused it, has changed.
    pub is_healed: bool,
    pub handover: Handover,
    /// Why it has not got its concurrency key, if it has asked for one.
    pub key_denial: Option<KeyDenial>,
    /// The steps that a breaker has chosen to be its probe.
    pub probes: Vec<StepKey>,
    pub memo: Arc<Memo>,
}

/// Why a retry has not yet taken over from its source.
#[derive(Clone, Debug)]
pub enum Handover {
    /// It has no claim on a source, so a cancel or its deadline may end it. If there is a cause, that blocks it.
    Unclaimed(Option<Cause>),
    /// It has claimed its source, which is ending without undo. It must go on, since only it can now undo the steps.
    Waiting(Cause),
    /// A request has failed, so it may have claimed its source.
    Blocked(Cause),
    /// It will never take over.
    Refused(Cause),
}

impl Default for Handover {
    fn default() -> Self {
        Self::Unclaimed(None)
    }
}

/// Why an Execution has not got its concurrency key.
#[derive(Clone, Debug)]
pub enum KeyDenial {
    /// It waits for its turn.
    Queued(Cause),
    /// Its policy does not let it wait, so it is cancelled.
    Skipped(Cause),
    /// It can never have the key, so it fails.
    Refused(Cause),
}

/// The parts of a StepPolicy that `decide` needs.
#[derive(Clone, Default)]
pub struct PolicyView {
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub retry_if: Option<Arc<Expr>>,
    pub is_circuit_open: bool,
}

/// A call that this process has made, and whose result is not in status yet.
#[derive(Clone)]
pub struct InFlightCall {
    pub sent_at: Timestamp,
    /// `None` while the call is under way.
    pub outcome: Option<Arc<Outcome>>,
}

/// The controller's answer to whether a call that is due may go out now.
#[derive(Clone, Debug)]
pub enum Admission {
    /// Yes. The controller holds the permits that the call needs.
    Go { is_probe: bool },
    /// Not yet. The call is in a queue, and the Execution is reconciled again when its turn comes.
    Wait(Cause),
    /// Perhaps never. The step is blocked, and spends no attempt.
    Blocked(Cause),
    /// No. The attempt fails without being made.
    Refused(Cause),
}
