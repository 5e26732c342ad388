//! One drive of one Execution: from what is stored and what was observed, to the next status and the
//! calls to make once it is written.
//!
//! This file keeps the account: when to poll, what a poll costs, when to give up and when to resume.
//! `graph` moves the steps, and `summary` says in the status where that leaves things.

mod call;

mod graph;
mod halt;
mod items;
mod tracked;
#[path = "../steps/event.rs"]
mod event;
mod record;
mod scope;
mod summary;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

pub use self::event::{Awaited, awaited};
use self::graph::Graph;
use super::{Callbacks, Cause, ErrorCode, InvalidSpec, JobObservation, Outcome, Plan, Request, sizes};
use crate::api::{
    BackoffConfig, CommonStatus, Duration, Execution, ExecutionStatus, GaveUp, Noop, Reason, Retry, Stage, StepKey,
    StepPhase,
};

/// What this process knows beyond the stored object.
pub struct Observed<'a> {
    /// Its calls. A stored call that is not among them was cut off.
    pub flights: HashMap<StepKey, InFlightCall<'a>>,
    /// The steps' Jobs. One of which nothing sure is known is left out.
    pub jobs: &'a HashMap<StepKey, JobObservation>,
    pub callbacks: Option<&'a Arc<Callbacks>>,
    /// Whether the poll lane has given this Execution its turn.
    pub poll_turn: bool,
    /// Whether a breaker that it waited on has closed, or a policy that it lacked has arrived.
    pub is_released: bool,
    /// The steps that a breaker has called to be its probe.
    pub probes: Vec<StepKey>,
    /// The StepPolicy of this name, if there is one.
    pub policy: &'a dyn Fn(&str) -> Option<PolicyView>,
    /// Whether a step's call may go out now. Asked only when that call is due.
    pub admit: &'a mut dyn FnMut(StepKey, StepPhase) -> Admission,
}

#[derive(Clone, Copy, Default)]
pub struct PolicyView {
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub is_circuit_open: bool,
}

/// A call that this process made.
#[derive(Clone, Copy)]
pub struct InFlightCall<'a> {
    pub sent_at: Timestamp,
    /// `None` while it is under way.
    pub outcome: Option<&'a Outcome>,
}

#[derive(Clone, Debug)]
pub enum Admission {
    Go {
        is_probe: bool,
    },
    /// Not yet; the Execution is woken when that changes.
    Wait(Cause),
    /// Perhaps never. No attempt is spent.
    Blocked(Cause),
    /// The attempt fails without being made.
    Refused(Cause),
}

/// What happened to a step, for its policy and its metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepEvent {
    Retried(ErrorCode),
    RetrySufficed,
    RetryExhausted,
    /// Whether a Job ended within its timeout.
    InTime(bool),
    /// Whether it succeeded.
    JobEnded(bool),
}

/// A call to make.
#[derive(Debug)]
pub struct OutgoingCall {
    pub key: StepKey,
    pub effect: Effect,
    /// As the step or its policy declares it.
    pub timeout: Option<Duration>,
}

#[derive(Debug)]
pub enum Effect {
    Http(Box<Request>),
    /// Creates this Job.
    Job(Value),
}

#[derive(Debug)]
pub struct Decision {
    pub status: ExecutionStatus,
    /// To be made only once `status` is stored.
    pub calls: Vec<OutgoingCall>,
    pub notes: Vec<(StepKey, StepEvent)>,
    /// When the next timer of a step fires. The time of the next poll is in the budget.
    pub wake_at: Option<Timestamp>,
    pub stage: Stage,
    pub gave_up: Option<GaveUp>,
}

pub fn decide(
    plan: Result<&Plan, &InvalidSpec>,
    execution: &Execution,
    backoff_config: &BackoffConfig,
    observed: Observed,
    now: Timestamp,
) -> Decision {
    let mut status = execution.status.clone().unwrap_or_default();
    let idle =
        |status, stage| Decision { status, calls: Vec::new(), notes: Vec::new(), wake_at: None, stage, gave_up: None };
    if execution.has_ended() {
        // Tools read an object as in progress for as long as its status is behind its spec.
        status.standing.acknowledge_spec(&execution.metadata);
        return idle(status, Stage::Waiting);
    }
    let has_new_spec = status.standing.has_new_spec(&execution.metadata);
    let plan = match check(plan, execution, has_new_spec || status.steps.is_empty()) {
        Ok(plan) => plan,
        Err(cause) => {
            summary::refuse(execution, &mut status, cause, now);
            return idle(status, Stage::Applied);
        }
    };
    let graph = Graph::new(plan, execution, std::mem::take(&mut status.steps), has_new_spec, observed, now);
    let mut drive = Drive { graph, standing: &mut status.standing, backoff_config, now, stage: None, gave_up: None };
    drive.run(execution);

    let Drive { graph, stage, gave_up, .. } = drive;
    summary::summarise(&mut status, &graph, gave_up);
    let (wake_at, calls, notes) = (graph.next_timer(), graph.calls, graph.notes);
    status.steps = graph.steps;
    let stage = stage.unwrap_or(match status.standing.budget.next_poll_at() {
        _ if status.standing.is_tombstoned() => Stage::TombstoneSkip,
        Some(_) => Stage::BackoffSkip,
        None => Stage::Waiting,
    });
    Decision { status, calls, notes, wake_at, stage, gave_up }
}

fn check<'p>(plan: Result<&'p Plan, &InvalidSpec>, execution: &Execution, has_grown: bool) -> Result<&'p Plan, Cause> {
    if has_grown {
        sizes::check_bytes(sizes::spec_bytes(execution))
            .map_err(|error| Cause::new(Reason::SpecTooLarge, error.to_string()))?;
    }
    let place = execution.spec.template.as_ref().map(|name| format!("with ExecutionTemplate {name:?}, "));
    plan.map_err(|invalid| Cause::new(Reason::InvalidSpec, format!("{}{invalid}", place.unwrap_or_default())))
}

struct Drive<'a, 'o, 's> {
    graph: Graph<'a, 'o>,
    standing: &'s mut CommonStatus,
    backoff_config: &'a BackoffConfig,
    now: Timestamp,
    stage: Option<Stage>,
    gave_up: Option<GaveUp>,
}

impl Drive<'_, '_, '_> {
    fn run(&mut self, execution: &Execution) {
        let meta = &execution.metadata;
        let requested = self.standing.has_new_request(meta);
        let Observed { is_released, poll_turn, .. } = self.graph.observed;
        let resumed = (requested || is_released || self.standing.has_new_spec(meta)) && self.resume();

        self.graph.record_calls();
        self.graph.follow_jobs();
        if self.graph.has_real_event {
            self.resume();
        }
        if execution.is_suspended() {
            self.advance();
            return self.standing.acknowledge_spec(meta);
        }
        self.graph.try_parked_steps(is_released);
        if let Some(sent_at) = self.graph.cut_off.filter(|_| !self.standing.is_tombstoned()) {
            self.standing.budget.begin_poll(sent_at);
        }
        if poll_turn && self.standing.budget.poll_is_due(self.now) {
            self.standing.budget.begin_poll(self.now);
            self.graph.try_blocked_steps();
        }
        self.advance();
        if self.gave_up.is_some() {
            // A real event that raced the give-up stays unacknowledged. So it cannot hold off the
            // tombstone, and it is not lost either: the next drive finds it and resumes.
            return;
        }

        self.standing.acknowledge_spec(meta);
        // A try that is under way began before the request did, so it cannot answer it.
        if (requested || resumed) && !self.graph.is_trying() {
            self.standing.acknowledge_request(meta);
            self.graph.try_blocked_steps();
            self.advance();
        }
    }

    /// Moves the steps as far as they go, and brings the budget up to date.
    fn advance(&mut self) {
        if self.graph.advance() {
            self.standing.budget.progress();
            if !self.graph.is_still_blocked() {
                self.standing.budget.stop_polling();
            }
            self.resume();
            self.stage.get_or_insert(Stage::Applied);
        }
        if !self.graph.is_blocked() {
            self.resume();
        }
        if self.standing.is_tombstoned() {
            return;
        }
        let budget = &mut self.standing.budget;
        if self.graph.execution.is_suspended() {
            budget.suspend();
        } else if !self.graph.is_blocked() {
            budget.stop_polling();
        } else if self.graph.is_trying() && budget.next_poll_at().is_none() {
            // One poll at a time, and the wait runs from its end.
            budget.stall(self.now);
        } else if budget.is_polling() {
            let noop = match self.graph.cut_off {
                _ if self.graph.must_go_on() => Noop::Overlapped,
                Some(_) => Noop::CutOff,
                None => Noop::Tried,
            };
            self.gave_up = budget.spend_noop(self.backoff_config, self.now, noop);
            self.stage = Some(Stage::Noop);
        } else {
            budget.schedule_poll(self.backoff_config, self.now);
        }
    }

    fn resume(&mut self) -> bool {
        let resumed = self.standing.resume(self.now);
        if resumed {
            self.stage = Some(Stage::Resumed);
        }
        resumed
    }
}
