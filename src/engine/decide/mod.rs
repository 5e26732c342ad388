//! One reconcile of one Execution, as a pure function: from what is stored and what was observed, to the next status
//! and the calls to make.
//!
//! This file keeps the give-up budget: when to poll, what a poll costs, when to give up and when to resume. The steps
//! themselves are in a [`Graph`]. `advance` walks it, and hands each step to its family in `wait`, `call` or `tracked`.
//! What people repair with is in `overrides`, `parking`, `undo` and `carried`. `checkpoint` says which decisions
//! need not be stored at once.
//!
//! Whether a call may go out depends on permits that other Executions compete for, and taking one is an effect. So
//! when calls are due, `decide` pauses and returns them. The controller passes its answers to [`Decider::resume`].

mod advance;
mod attempt;
mod blocked;
mod call;
mod carried;
mod checkpoint;
mod graph;
mod halt;
mod inputs;
mod items;
mod memo;
mod outputs;
mod overrides;
mod parking;
mod questions;
mod record;
mod results;
mod run_fields;
mod scope;
mod summary;
#[cfg(test)]
mod tests;
mod tracked;
mod undo;
mod wait;

use std::{collections::BTreeMap, mem};

use jiff::Timestamp;

pub(super) use self::carried::{check_carried_items, item_digests};
use self::{advance::Sweep, graph::Graph};
pub use self::{
    checkpoint::next_checkpoint,
    inputs::{Admission, Handover, InFlightCall, KeyDenial, Observed, PolicyView},
    memo::Memo,
    outputs::{Decision, DueCall, OutgoingCall, StepEvent},
    overrides::ignored_overrides,
    questions::{EventOrigin, EventRefusal, Question, QuestionState, accept_event, question},
    run_fields::concurrency_key,
    wait::awaited,
};
use super::{Cause, InvalidSpec, Plan};
use crate::api::{BackoffConfig, Execution, ExecutionStatus, GaveUp, Noop, Stage, StepKey};

/// How far `decide` has come.
pub enum Deciding<'a> {
    Done(Box<Decision>),
    /// It needs an [`Admission`] for each of [`Decider::due_calls`] before it can go on.
    NeedsAdmission(Box<Decider<'a>>),
}

/// A decision in the making.
pub struct Decider<'a> {
    graph: Graph<'a>,
    sweep: Sweep,
    /// The next status. Its steps are in `graph` until the decision is complete.
    status: ExecutionStatus,
    config: BackoffConfig,
    /// Whether a real event has asked for the blocked steps to be tried at once.
    owes_a_try: bool,
    stage: Option<Stage>,
    gave_up: Option<GaveUp>,
}

/// Decides what an Execution does next. The same arguments and the same admissions always give the same decision.
pub fn decide<'a>(
    plan: Result<&'a Plan, &InvalidSpec>,
    execution: &'a Execution,
    config: &BackoffConfig,
    observed: &'a Observed,
    now: Timestamp,
) -> Deciding<'a> {
    let mut status = execution.status.clone().unwrap_or_default();
    if execution.has_ended() {
        // Tools read an object as in progress for as long as its status is behind its spec.
        status.standing.acknowledge_spec(&execution.metadata);
        status.ignored_overrides = ignored_overrides(execution);
        return Deciding::Done(Box::new(Decision::status_only(status, Stage::Waiting)));
    }
    let has_new_spec = status.standing.has_new_spec(&execution.metadata);
    let plan = match check_spec(plan, execution, observed, status.steps.is_empty()) {
        Ok(plan) => plan,
        Err(cause) => {
            summary::refuse(execution, &mut status, cause, now);
            return Deciding::Done(Box::new(Decision::status_only(status, Stage::Applied)));
        }
    };
    let mut steps = mem::take(&mut status.steps);
    steps.append(&mut status.undo);
    let mut decider = Box::new(Decider {
        graph: Graph::new(plan, execution, steps, observed, now),
        sweep: Sweep::new(has_new_spec),
        status,
        config: *config,
        owes_a_try: false,
        stage: None,
        gave_up: None,
    });
    // While it winds down or runs `finally`, each reconcile must know why.
    if has_new_spec || decider.graph.outcome().is_some() {
        decider.graph.check_spec_size();
    }
    decider.take_in_observations();
    decider.run()
}

fn check_spec<'p>(
    plan: Result<&'p Plan, &InvalidSpec>,
    execution: &Execution,
    observed: &Observed,
    is_new: bool,
) -> Result<&'p Plan, Cause> {
    if let Handover::Refused(cause) = &observed.handover {
        return Err(cause.clone());
    }
    // An Execution that grows too large later has steps to stop and `finally` to run. `halt` sees to that.
    if is_new && let Some(cause) = halt::spec_too_large(execution) {
        return Err(cause);
    }
    let plan = plan.map_err(|invalid| Cause::invalid_spec(execution, invalid))?;
    if is_new {
        super::params::check(execution)?;
    }
    if let Some(KeyDenial::Refused(cause)) = &observed.key_denial {
        return Err(cause.clone());
    }
    Ok(plan)
}

impl<'a> Decider<'a> {
    /// The calls that wait for an [`Admission`], in the order in which they should be admitted.
    pub fn due_calls(&self) -> &[DueCall] {
        self.sweep.due_calls()
    }

    /// About how much memory a call that is due will take, so that the controller can reserve it first.
    pub fn call_bytes(&self, key: StepKey) -> usize {
        self.graph.next_call(key).ok().flatten().map_or(0, |(effect, _)| effect.bytes())
    }

    /// Goes on deciding, given an answer for each of [`Self::due_calls`].
    pub fn resume(mut self: Box<Self>, admissions: BTreeMap<StepKey, Admission>) -> Deciding<'a> {
        self.sweep.answer(admissions);
        self.run()
    }

    /// Records what has happened since the last reconcile, and begins a poll if one is due.
    fn take_in_observations(&mut self) {
        let execution = self.graph.execution();
        let observed = self.graph.observed();
        let now = self.graph.now();
        let is_requested = self.status.standing.has_new_request(&execution.metadata);
        let has_real_event = is_requested
            || observed.is_released
            || observed.is_healed
            || self.status.standing.has_new_spec(&execution.metadata);
        let was_tombstoned = has_real_event && self.drop_tombstone();
        self.owes_a_try = is_requested || was_tombstoned;

        self.graph.mark_unrecorded_steps();
        self.graph.record_calls();
        self.graph.follow_tracked_objects();
        self.graph.apply_overrides();
        if self.graph.saw_real_event() {
            self.drop_tombstone();
        }
        if execution.is_suspended() {
            return;
        }
        self.graph.fail_parked_steps();
        if observed.is_healed {
            self.graph.try_blocked_steps();
            self.graph.unpark(|step| matches!(step.last_status, Some(401 | 403)));
        }
        self.graph.cap_stored_retry_after();
        self.graph.try_steps_held_by_policy();
        let common = &mut self.status.standing;
        if let Some(sent_at) = self.graph.cut_off_at().filter(|_| !common.is_tombstoned()) {
            common.budget.begin_poll(sent_at);
        }
        if observed.poll_turn && common.budget.poll_is_due(now) {
            common.budget.begin_poll(now);
            self.graph.try_blocked_steps();
        }
    }

    /// Sweeps over the steps once, or twice if a real event has the blocked steps tried again.
    fn run(mut self: Box<Self>) -> Deciding<'a> {
        loop {
            self.sweep.advance(&mut self.graph);
            if !self.due_calls().is_empty() {
                return Deciding::NeedsAdmission(self);
            }
            self.update_budget();
            if !self.answer_real_event() {
                return Deciding::Done(Box::new(self.finish()));
            }
            self.sweep = Sweep::new(false);
        }
    }

    /// Brings the budget up to date with where the sweep has left the steps.
    fn update_budget(&mut self) {
        if self.graph.take_progress() {
            self.status.standing.budget.progress();
            if !self.graph.is_still_blocked() {
                self.status.standing.budget.stop_polling();
            }
            self.drop_tombstone();
            self.stage.get_or_insert(Stage::Applied);
        }
        if !self.graph.is_blocked() {
            self.drop_tombstone();
        }
        if self.status.standing.is_tombstoned() {
            return;
        }
        let now = self.graph.now();
        let budget = &mut self.status.standing.budget;
        if self.graph.execution().is_suspended() {
            budget.suspend();
        } else if !self.graph.is_blocked() {
            budget.stop_polling();
        } else if self.graph.is_trying() && budget.next_poll_at().is_none() {
            // One poll runs at a time, and the next wait begins when it ends.
            budget.stall(now);
        } else if budget.is_polling() {
            let noop = match self.graph.cut_off_at() {
                _ if self.graph.puts_off_giving_up() => Noop::Overlapped,
                Some(_) => Noop::CutOff,
                None => self.graph.left_out_until().map_or(Noop::Tried, Noop::LeftOut),
            };
            self.gave_up = budget.spend_noop(&self.config, now, noop);
            self.stage = Some(Stage::Noop);
        } else {
            budget.schedule_poll(&self.config, now);
        }
    }

    /// Acknowledges a new spec or request. Returns true if that has made the blocked steps due.
    fn answer_real_event(&mut self) -> bool {
        if self.gave_up.is_some() {
            // A real event that raced the give-up stays unacknowledged. So it cannot hold off the tombstone, and it is
            // not lost either: the next reconcile finds it and resumes.
            return false;
        }
        let execution = self.graph.execution();
        self.status.standing.acknowledge_spec(&execution.metadata);
        // A try that is under way began before the request did, so it cannot answer the request.
        if !mem::take(&mut self.owes_a_try) || execution.is_suspended() || self.graph.is_trying() {
            return false;
        }
        if self.status.standing.has_new_request(&execution.metadata) {
            self.graph.ignore_retry_after();
            self.graph.unpark(|_| true);
        }
        self.status.standing.acknowledge_request(&execution.metadata);
        self.graph.try_blocked_steps();
        true
    }

    /// Returns whether there was a tombstone.
    fn drop_tombstone(&mut self) -> bool {
        let was_tombstoned = self.status.standing.resume(self.graph.now());
        if was_tombstoned {
            self.stage = Some(Stage::Resumed);
        }
        was_tombstoned
    }

    fn finish(self) -> Decision {
        let Self { graph, mut status, stage, gave_up, .. } = self;
        summary::summarise(&mut status, &graph, gave_up);
        let stage = stage.unwrap_or(match status.standing.budget.next_poll_at() {
            _ if status.standing.is_tombstoned() => Stage::TombstoneSkip,
            Some(_) => Stage::BackoffSkip,
            None => Stage::Waiting,
        });
        let wake_at = graph.next_timer();
        graph.complete(Decision { wake_at, gave_up, ..Decision::status_only(status, stage) })
    }
}
