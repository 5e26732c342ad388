//! Moves an Execution's steps along their graph: starts, skips and ends them.

use std::{
    cell::OnceCell,
    mem,
    ops::{Index, IndexMut},
};

use jiff::Timestamp;
use serde_json::Value;

use super::{Observed, OutgoingCall, StepEvent};
use crate::{
    api::{Duration, Execution, Phase, Reason, Step, StepKey, StepPhase, StepStatus, text},
    engine::{Cause, Plan, plan::Action, sizes},
};

pub struct Graph<'a, 'o> {
    pub plan: &'a Plan,
    pub execution: &'a Execution,
    pub observed: Observed<'o>,
    pub now: Timestamp,
    pub steps: Vec<StepStatus>,
    pub outcome: Option<Phase>,
    pub calls: Vec<OutgoingCall>,
    pub notes: Vec<(StepKey, StepEvent)>,
    /// Whether a Job has started to run or ended, or a probe of this Execution has closed its breaker.
    pub has_real_event: bool,
    /// When a poll's call or a resend was sent that a crash has cut off. Either costs a no-op.
    pub cut_off: Option<Timestamp>,
    /// Whether a step has started or ended since `advance` last told.
    pub progressed: bool,
    /// By step, the list that `forEach.items` gives, once this drive has needed it.
    pub lists: Vec<OnceCell<Result<Vec<Value>, Cause>>>,
    /// Whether the events may differ from those that the blocked steps have looked through.
    has_new_events: bool,
    output_bytes: Option<usize>,
}

impl StepStatus {
    pub(super) fn enter(&mut self, phase: StepPhase, cause: Option<Cause>) {
        self.phase = phase;
        self.reason = cause.as_ref().map(|cause| cause.reason);
        self.message = cause.map(|cause| text::message(&cause.message)).unwrap_or_default();
    }

    pub(super) fn end(&mut self, phase: StepPhase, cause: Option<Cause>, now: Timestamp) {
        self.enter(phase, cause);
        (self.finished_at, self.wake_at, self.retry_after, self.call) = (Some(now), None, None, None);
        self.job.take_if(|job| job.created_at.is_none());
        self.job.iter_mut().for_each(|job| job.ended_at = job.ended_at.or(Some(now)));
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        Some(Cause::new(self.reason?, &self.message))
    }
}

impl Index<StepKey> for Graph<'_, '_> {
    type Output = StepStatus;

    fn index(&self, key: StepKey) -> &StepStatus {
        key.find(&self.steps).expect("keys are taken from these steps")
    }
}

impl IndexMut<StepKey> for Graph<'_, '_> {
    fn index_mut(&mut self, key: StepKey) -> &mut StepStatus {
        key.find_mut(&mut self.steps).expect("keys are taken from these steps")
    }
}

impl<'a, 'o> Graph<'a, 'o> {
    pub fn new(
        plan: &'a Plan,
        execution: &'a Execution,
        stored: Vec<StepStatus>,
        has_new_events: bool,
        observed: Observed<'o>,
        now: Timestamp,
    ) -> Self {
        let mut stored = stored.into_iter();
        let steps = (0..plan.steps.len())
            .map(|step| &execution.step(step).name)
            .map(|name| stored.next().filter(|step| step.name == *name).unwrap_or_else(|| StepStatus::pending(name)));
        Self {
            plan,
            execution,
            observed,
            now,
            steps: steps.collect(),
            outcome: execution.status.as_ref().and_then(|status| status.outcome),
            calls: Vec::new(),
            notes: Vec::new(),
            has_real_event: false,
            cut_off: None,
            progressed: false,
            lists: vec![OnceCell::new(); plan.steps.len()],
            has_new_events,
            output_bytes: None,
        }
    }

    pub fn spec(&self, key: StepKey) -> &'a Step {
        self.execution.step(key.step)
    }

    pub fn action(&self, key: StepKey) -> &'a Action {
        &self.plan.steps[key.step].action
    }

    /// The steps and items for which `holds`.
    pub fn keys(&self, holds: impl Fn(&StepStatus) -> bool) -> Vec<StepKey> {
        StepKey::all(&self.steps).filter(|(_, step)| holds(step)).map(|(key, _)| key).collect()
    }

    /// The template that it waits for.
    pub fn lack(&self) -> Option<&'a str> {
        self.execution.missing_template().filter(|_| self.outcome.is_none())
    }

    pub fn is_blocked(&self) -> bool {
        self.lack().is_some() || self.steps.iter().any(|step| step.phase == StepPhase::Blocked)
    }

    /// Whether giving up is put off: a step that is not blocked has a call or a Job under way or in a queue, or one
    /// that is blocked has a deadline, or was not tried because its endpoint had asked for time.
    pub fn must_go_on(&self) -> bool {
        let stored = self.execution.stored_steps();
        let was_spared = |step: &StepStatus| step.retry_after > Some(self.now) && step.parks_at().is_none();
        StepKey::all(&self.steps).any(|(key, step)| match step.phase {
            StepPhase::Running => true,
            StepPhase::Waiting => step.wake_at.is_some_and(|due| due <= self.now),
            StepPhase::Blocked => self.spec(key).deadline.is_some() || key.find(stored).is_some_and(was_spared),
            _ => false,
        })
    }

    /// Whether something that was blocked when the drive began still is.
    pub fn is_still_blocked(&self) -> bool {
        let is_blocked = |step: &StepStatus| step.phase == StepPhase::Blocked;
        let mut stored = self.execution.status.iter().flat_map(|status| status.work());
        stored.any(|(key, was)| is_blocked(was) && key.find(&self.steps).is_some_and(is_blocked))
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        let open = StepKey::all(&self.steps).filter(|(_, step)| step.started_at.is_some() && !step.phase.is_final());
        let timers =
            open.flat_map(|(key, step)| [step.wake_at, step.parks_at(), self.deadline(key), self.job_timer(key)]);
        let own = self.execution.deadline_at().filter(|_| self.outcome.is_none());
        timers.chain([own]).flatten().filter(|at| *at > self.now).min()
    }

    /// Moves every step as far as it goes now, and says whether there has been progress. One pass
    /// does it, because each step comes after all that it needs.
    pub fn advance(&mut self) -> bool {
        let (steps, finally) = self.plan.order.split_at(self.plan.finally);
        self.outcome = self.outcome.or_else(|| self.find_outcome());
        for &step in steps {
            if self.outcome.is_none() {
                self.advance_step(step);
                self.outcome = self.is_fatal(step).then_some(Phase::Failed);
            }
        }
        self.outcome = self.outcome.or_else(|| self.find_outcome());
        self.progressed |= self.outcome.is_some() && self.steps.is_empty();
        self.wind_down();
        if self.steps[..steps.len()].iter().all(|step| step.phase.is_final()) {
            finally.iter().for_each(|step| self.advance_step(*step));
        }
        self.has_new_events = false;
        mem::take(&mut self.progressed)
    }

    fn advance_step(&mut self, step: usize) {
        let key = StepKey::from(step);
        if self[key].phase == StepPhase::Pending {
            match self.may_start(step) {
                Ok(true) => self.start(key),
                Ok(false) => return,
                Err(cause) => return self.end(key, StepPhase::Failed, Some(cause)),
            }
        }
        match self.plan.steps[step].items {
            Some(_) => self.advance_items(step),
            None => self.advance_work(key),
        }
    }

    pub fn start(&mut self, key: StepKey) {
        self[key].started_at = Some(self.now);
        self.progressed = true;
    }

    /// Moves one step that has no `forEach`, or one item.
    pub fn advance_work(&mut self, key: StepKey) {
        if self[key].phase.is_final() {
            return;
        }
        if let Some(cause) = self.overdue(key.step) {
            return self.stop(key, cause);
        }
        let is_first = self[key].phase == StepPhase::Pending;
        let moved = match self.action(key) {
            Action::Http(_) | Action::Job(_) => self.call_if_due(key),
            Action::Event(wanted) if is_first || self.has_new_events => self.take_event(key, wanted),
            Action::Event(_) => self.await_event(key),
            Action::Sleep(duration) => self.sleep(key, *duration),
        };
        self.fail_on(key, moved);
    }

    /// Whether a pending step starts now. Skips it if it never will.
    fn may_start(&mut self, step: usize) -> Result<bool, Cause> {
        let planned = &self.plan.steps[step];
        let mut needs = planned.needs.iter().map(|need| &self.steps[*need]);
        if self.execution.is_suspended() || !needs.clone().all(|need| need.phase.is_final()) {
            return Ok(false);
        }
        let skip = match &planned.when {
            Some(when) => (!self.gate_scope(step).holds(when)?).then(|| Cause::new(Reason::WhenFalse, "when is false")),
            None => needs
                .find(|need| need.phase == StepPhase::Skipped)
                .map(|need| Cause::new(Reason::NeedSkipped, format!("it needs {:?}, which was skipped", need.name))),
        };
        let starts = skip.is_none();
        if !starts {
            self.end(step.into(), StepPhase::Skipped, skip);
        }
        Ok(starts)
    }

    fn sleep(&mut self, key: StepKey, duration: Duration) -> Result<(), Cause> {
        let now = self.now;
        let ends_at = *self[key].wake_at.get_or_insert(duration.after(now));
        if ends_at <= now {
            return self.finish(key, Value::Null);
        }
        self[key].enter(StepPhase::Waiting, Some(Cause::new(Reason::Sleeping, format!("sleeping until {ends_at:.0}"))));
        Ok(())
    }

    /// Ends a step or an item that has done its work, unless its output is too large or meets `failIf`.
    pub fn finish(&mut self, key: StepKey, output: Value) -> Result<(), Cause> {
        let planned = &self.plan.steps[key.step];
        let stored = || self.steps.iter().filter_map(|step| step.output.as_ref()).map(sizes::stored_bytes).sum();
        let total = sizes::check_output(&output, self.output_bytes.unwrap_or_else(stored)).map_err(|problem| {
            let advice = match planned.action {
                Action::Http(_) => "use http.output to keep only what later steps need",
                _ => "pass large data by reference",
            };
            Cause::new(Reason::OutputTooLarge, format!("{}: {problem}; {advice}", planned.path))
        })?;
        self.output_bytes = Some(total);
        let fails = planned.fail_if.as_ref().map(|fail_if| {
            let mut scope = self.scope(key)?;
            scope.bind("output", &output);
            Ok::<_, Cause>(scope.holds(fail_if)?)
        });
        let stored = &mut self.steps[key.step].output;
        match key.item {
            Some(index) => {
                stored.as_mut().and_then(|list| list.get_mut(index)).into_iter().for_each(|own| *own = output.clone())
            }
            None => *stored = Some(output).filter(|output| !output.is_null()),
        }
        if fails.transpose()? == Some(true) {
            let source = self.spec(key).fail_if.as_deref().unwrap_or_default();
            return Err(Cause::new(Reason::FailIfTrue, format!("failIf is true: {source}")));
        }
        self.end(key, StepPhase::Succeeded, None);
        Ok(())
    }

    pub fn fail_on(&mut self, key: StepKey, result: Result<(), Cause>) {
        if let Err(cause) = result {
            self.end(key, StepPhase::Failed, Some(cause));
        }
    }

    pub fn end(&mut self, key: StepKey, phase: StepPhase, cause: Option<Cause>) {
        let now = self.now;
        self[key].end(phase, cause, now);
        self.progressed = true;
        if let Some(items) = self.steps[key.step].for_each.as_mut().filter(|_| key.item.is_some()) {
            items.succeeded += usize::from(phase == StepPhase::Succeeded);
        }
    }
}
