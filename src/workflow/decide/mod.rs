//! One drive of one Execution: from what is stored and what was observed, to the next status and the
//! calls to make once it is written.
//!
//! This file keeps the account: when to poll, what a poll costs, when to give up and when to resume.
//! `graph` moves the steps, and `summary` says in the status where that leaves things.

mod call;
mod event;
mod graph;
mod record;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use jiff::Timestamp;

use self::graph::Graph;
use super::{Cause, ErrorCode, InvalidSpec, Outcome, Plan, Request, limits};
use crate::api::{
    Duration, Execution, ExecutionStatus, GaveUp, Noop, Reason, Retry, Stage, Standing, StepPhase, StepStatus, Terms,
};

/// What this process knows beyond the stored object.
pub struct Observed<'a> {
    /// Its calls, by the position of their step. A stored call that is not among them was cut off.
    pub flights: HashMap<usize, Flight<'a>>,
    /// Whether the poll lane has given this Execution its turn.
    pub poll_turn: bool,
    /// Whether a breaker that it waited on has closed, or a policy that it lacked has arrived.
    pub is_released: bool,
    /// The steps that a breaker has called to be its probe.
    pub probes: Vec<usize>,
    /// The StepPolicy of this name, if there is one.
    pub policy: &'a dyn Fn(&str) -> Option<PolicyView>,
    /// Whether a step's call may go out now. Asked only when that call is due.
    pub admit: &'a mut dyn FnMut(&StepStatus, usize) -> Admission,
}

#[derive(Clone, Copy, Default)]
pub struct PolicyView {
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub is_circuit_open: bool,
}

/// A call that this process made.
#[derive(Clone, Copy)]
pub struct Flight<'a> {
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

/// What a step's `retry` did, for its metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note {
    Retried(ErrorCode),
    RetrySufficed,
    RetryExhausted,
}

/// A call to make.
#[derive(Debug)]
pub struct Dispatch {
    pub step: usize,
    pub request: Request,
    /// As the step or its policy declares it.
    pub timeout: Option<Duration>,
}

#[derive(Debug)]
pub struct Decision {
    pub status: ExecutionStatus,
    /// To be made only once `status` is stored.
    pub calls: Vec<Dispatch>,
    /// Each with the position of its step.
    pub notes: Vec<(usize, Note)>,
    /// When the next timer of a step fires. The time of the next poll is in the budget.
    pub wake_at: Option<Timestamp>,
    pub stage: Stage,
    pub gave_up: Option<GaveUp>,
}

pub fn decide(
    plan: Result<&Plan, &InvalidSpec>,
    execution: &Execution,
    terms: &Terms,
    observed: Observed,
    now: Timestamp,
) -> Decision {
    let mut status = execution.status.clone().unwrap_or_default();
    if execution.has_ended() {
        // Tools read an object as in progress for as long as its status is behind its spec.
        status.standing.acknowledge_spec(&execution.metadata);
        return Decision {
            status,
            calls: Vec::new(),
            notes: Vec::new(),
            wake_at: None,
            stage: Stage::Waiting,
            gave_up: None,
        };
    }
    let steps = std::mem::take(&mut status.steps);
    let has_new_spec = status.standing.has_new_spec(&execution.metadata);
    let plan = match check(plan, execution, has_new_spec) {
        Ok(plan) => plan,
        Err(cause) => return summary::refuse(execution, status, steps, cause, now),
    };
    let poll_turn = observed.poll_turn;
    let graph = Graph::new(plan, execution, steps, has_new_spec, observed, now);
    let mut drive = Drive { graph, standing: &mut status.standing, terms, now, stage: None, gave_up: None };
    drive.run(execution, poll_turn);

    let Drive { graph, stage, gave_up, .. } = drive;
    let (wake_at, calls, notes) = (graph.next_timer(), graph.calls, graph.notes);
    status.steps = graph.steps;
    summary::summarise(&mut status, plan, gave_up, now);
    let stage = stage.unwrap_or(match status.standing.budget.next_poll_at() {
        _ if status.standing.is_tombstoned() => Stage::TombstoneSkip,
        Some(_) => Stage::BackoffSkip,
        None => Stage::Waiting,
    });
    Decision { status, calls, notes, wake_at, stage, gave_up }
}

fn check<'p>(
    plan: Result<&'p Plan, &InvalidSpec>,
    execution: &Execution,
    has_new_spec: bool,
) -> Result<&'p Plan, Cause> {
    if has_new_spec {
        limits::check_spec(&execution.spec)?;
    }
    plan.map_err(|invalid| Cause::new(Reason::InvalidSpec, invalid.to_string()))
}

struct Drive<'a, 'o> {
    graph: Graph<'a, 'o>,
    standing: &'a mut Standing,
    terms: &'a Terms,
    now: Timestamp,
    stage: Option<Stage>,
    gave_up: Option<GaveUp>,
}

impl Drive<'_, '_> {
    fn run(&mut self, execution: &Execution, poll_turn: bool) {
        let meta = &execution.metadata;
        let requested = self.standing.has_new_request(meta);
        let released = self.graph.observed.is_released;
        let resumed = (requested || released || self.standing.has_new_spec(meta)) && self.resume();

        self.graph.record_calls();
        if self.graph.has_closed_breaker {
            self.resume();
        }
        self.graph.offer_probes();
        if released {
            self.graph.try_parked_steps();
        }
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
        if !self.graph.any(StepPhase::Blocked) {
            self.resume();
        }
        if self.standing.is_tombstoned() {
            return;
        }
        let budget = &mut self.standing.budget;
        if !self.graph.any(StepPhase::Blocked) {
            budget.stop_polling();
        } else if self.graph.is_trying() && budget.next_poll_at().is_none() {
            // One poll at a time, and the wait runs from its end.
            budget.stall(self.now);
        } else if budget.is_polling() {
            let noop = match self.graph.cut_off {
                _ if self.graph.is_calling() => Noop::Overlapped,
                Some(_) => Noop::CutOff,
                None => Noop::Tried,
            };
            self.gave_up = budget.spend_noop(self.terms, self.now, noop);
            self.stage = Some(Stage::Noop);
        } else {
            budget.schedule_poll(self.terms, self.now);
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
