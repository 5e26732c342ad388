//! Walks the graph, and moves each step as far as it can go now.

use std::collections::BTreeMap;

use super::{Admission, DueCall, attempt::Attempt, graph::Graph};
use crate::{
    api::{Phase, Reason, StepKey, StepPhase},
    engine::{Cause, DurationTemplate, steps::Family},
};

/// One walk over all the steps. One is enough, because each step comes after all that it needs.
///
/// A sweep pauses at a step whose calls are due. When the admissions have come, it goes on from that same step, so
/// the result is as if they had been known all along.
pub struct Sweep {
    /// The position in the plan's order of the step to look at next.
    position: usize,
    has_new_spec: bool,
    due_calls: Vec<DueCall>,
    admissions: BTreeMap<StepKey, Admission>,
}

impl Sweep {
    pub fn new(has_new_spec: bool) -> Self {
        Self { position: 0, has_new_spec, due_calls: Vec::new(), admissions: BTreeMap::new() }
    }

    /// The calls at which the sweep has paused. There are none when it is complete.
    pub fn due_calls(&self) -> &[DueCall] {
        &self.due_calls
    }

    pub fn is_paused(&self) -> bool {
        !self.due_calls.is_empty()
    }

    pub fn answer(&mut self, admissions: BTreeMap<StepKey, Admission>) {
        self.due_calls.clear();
        self.admissions = admissions;
    }

    /// The calls that the sweep paused at, if it has just been resumed.
    pub fn answered_calls(&self) -> Vec<StepKey> {
        self.admissions.keys().copied().collect()
    }

    /// The admission of a call that is due. If none has been given yet, the sweep pauses to ask for it.
    pub fn admission(&mut self, call: DueCall) -> Option<Admission> {
        let admission = self.admissions.remove(&call.key);
        if admission.is_none() {
            self.due_calls.push(call);
        }
        admission
    }

    /// Goes on until the sweep is complete or has paused.
    pub fn advance(&mut self, graph: &mut Graph) {
        let plan = graph.plan();
        if self.position < plan.finally || plan.order.is_empty() {
            self.advance_main_steps(graph);
        }
        graph.cancel_finally_if_no_room();
        if graph.execution().superseded_by().is_some() {
            return;
        }
        let main_steps_have_ended = graph.steps()[..plan.finally].iter().all(|step| step.phase.is_final());
        while main_steps_have_ended && !self.is_paused() && self.position < plan.order.len() {
            self.advance_step(graph);
        }
    }

    /// Moves `spec.steps`, until their outcome is known. Then it winds down those that are left.
    fn advance_main_steps(&mut self, graph: &mut Graph) {
        let plan = graph.plan();
        if self.position == 0 {
            graph.settle_outcome(graph.find_outcome());
        }
        while graph.outcome().is_none() && self.position < plan.finally {
            let step = plan.order[self.position];
            self.advance_step(graph);
            if graph.has_fatal_failure(step) {
                self.due_calls.clear();
                graph.settle_outcome(Some(Phase::Failed));
            } else if self.is_paused() {
                return;
            }
        }
        self.position = plan.finally;
        graph.settle_outcome(graph.find_outcome());
        if graph.outcome().is_some() && graph.steps().is_empty() {
            graph.note_progress();
        }
        graph.wind_down();
        graph.begin_undo();
    }

    fn advance_step(&mut self, graph: &mut Graph) {
        let step = graph.plan().order[self.position];
        if graph.is_ready(step) {
            graph.begin(step.into());
        }
        match graph.steps().get(step).filter(|step| !step.parked).map(Attempt::of) {
            None | Some(Attempt::NotStarted | Attempt::Finished) => {}
            _ if graph.plan().source_of_items(step).is_some() => self.advance_items(graph, step),
            _ => self.advance_one(graph, step.into()),
        }
        self.admissions.clear();
        if !self.is_paused() {
            self.position += 1;
        }
    }

    /// Moves one item, or one step that has no `forEach`, if it is under way.
    pub fn advance_one(&mut self, graph: &mut Graph, key: StepKey) {
        if graph[key].parked || graph[key].phase.is_final() {
            return;
        }
        if let Some(cause) = graph.overdue(key.step) {
            return graph.stop(key, cause);
        }
        let result = match graph.family(key) {
            Family::Wait(wait) => graph.check_wait(key, wait.as_ref(), self.has_new_spec),
            Family::Call(_) | Family::Tracked(_) => self.call_if_due(graph, key),
        };
        graph.fail_on(key, result);
    }

    fn call_if_due(&mut self, graph: &mut Graph, key: StepKey) -> Result<(), Cause> {
        let Some(call) = graph.due_call(key) else { return Ok(()) };
        graph.recheck_failure(key)?;
        self.admission(call).map_or(Ok(()), |admission| graph.apply_admission(key, admission))
    }
}

impl Graph<'_> {
    /// Whether a step has not started, and all that it waits for has ended.
    fn is_ready(&self, step: usize) -> bool {
        let has_ended = |other: &usize| self.steps().get(*other).is_none_or(|other| other.phase.is_final());
        self.steps().get(step).map(Attempt::of) == Some(Attempt::NotStarted)
            && !self.execution().is_suspended()
            && !self.execution().lacks_key()
            && self.plan().steps[step].waits_for.iter().rev().all(has_ended)
    }

    /// Starts a step or an item whose turn has come, unless it is to be skipped or is overridden.
    pub fn begin(&mut self, key: StepKey) {
        let begun = self.try_to_begin(key);
        self.fail_on(key, begun);
    }

    fn try_to_begin(&mut self, key: StepKey) -> Result<(), Cause> {
        let to_skip = match key.item {
            _ if self.plan().is_undo(key.step) => self.cause_not_to_undo(key)?,
            Some(_) => None,
            None => self.cause_to_skip(key.step)?,
        };
        if let Some(cause) = to_skip {
            self.end(key, StepPhase::Skipped, Some(cause));
            return Ok(());
        }
        if self.end_if_overridden(key) {
            return Ok(());
        }
        if key.item.is_none() {
            let planned = &self.plan().steps[key.step];
            let evaluate = |limit: &Option<DurationTemplate>| {
                limit.as_ref().map(|limit| limit.evaluate_positive(&self.start_scope(key.step))).transpose()
            };
            let (timeout, deadline) = (evaluate(&planned.timeout)?, evaluate(&planned.deadline)?);
            self.edit(key).set_limits(timeout, deadline);
            self.list_items(key.step)?;
        }
        self.start(key);
        Ok(())
    }

    fn cause_to_skip(&self, step: usize) -> Result<Option<Cause>, Cause> {
        let planned = &self.plan().steps[step];
        let is = |phase| move |need: &&usize| self.steps()[**need].phase == phase;
        if !planned.needs_any.is_empty() && planned.needs_any.iter().find(is(StepPhase::Succeeded)).is_none() {
            return Ok(Some(Cause::new(Reason::NeedSkipped, "none of needsAny succeeded")));
        }
        Ok(match &planned.when {
            Some(when) => {
                (!self.start_scope(step).holds(when)?).then(|| Cause::new(Reason::WhenFalse, "when is false"))
            }
            None => planned.needs.iter().find(is(StepPhase::Skipped)).map(|need| {
                Cause::new(Reason::NeedSkipped, format!("it needs {:?}, which was skipped", self.steps()[*need].name))
            }),
        })
    }
}
