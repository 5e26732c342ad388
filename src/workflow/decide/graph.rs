//! Moves an Execution's steps along their graph: starts, skips, ends and cancels them.

use std::mem;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Dispatch, Note, Observed};
use crate::{
    api::{Duration, Execution, Reason, StepPhase, StepStatus, text},
    workflow::{
        Cause, Plan,
        expr::Scope,
        limits,
        plan::{Action, Planned},
    },
};

pub struct Graph<'a, 'o> {
    pub plan: &'a Plan,
    pub execution: &'a Execution,
    pub observed: Observed<'o>,
    pub now: Timestamp,
    pub steps: Vec<StepStatus>,
    pub calls: Vec<Dispatch>,
    pub notes: Vec<(usize, Note)>,
    /// Whether a probe of this Execution has succeeded, which is a real event for it as for the rest.
    pub has_closed_breaker: bool,
    /// When a poll's call or a resend was sent that a crash has cut off. Either costs a no-op.
    pub cut_off: Option<Timestamp>,
    /// Whether the events may differ from those that the blocked steps have looked through.
    has_new_events: bool,
    /// Whether a step has started or ended since `advance` last told.
    progressed: bool,
}

/// The stored status of each step of the spec.
pub fn aligned(execution: &Execution, stored: Vec<StepStatus>) -> Vec<StepStatus> {
    let mut stored = stored.into_iter();
    let status =
        |name: &str| stored.next().filter(|step| step.name == name).unwrap_or_else(|| StepStatus::pending(name));
    execution.spec.steps.iter().map(|step| step.name.as_str()).map(status).collect()
}

/// The step whose failure fails the Execution.
pub fn fatal_failure<'s>(plan: &Plan, steps: &'s [StepStatus]) -> Option<&'s StepStatus> {
    let is_fatal =
        |(step, planned): &(&StepStatus, &Planned)| step.phase == StepPhase::Failed && !planned.continue_on_error;
    steps.iter().zip(&plan.steps).filter(is_fatal).map(|(step, _)| step).min_by_key(|step| step.finished_at)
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
        let steps = aligned(execution, stored);
        Self {
            plan,
            execution,
            observed,
            now,
            steps,
            calls: Vec::new(),
            notes: Vec::new(),
            has_closed_breaker: false,
            cut_off: None,
            has_new_events,
            progressed: false,
        }
    }

    pub fn any(&self, phase: StepPhase) -> bool {
        self.steps.iter().any(|step| step.phase == phase)
    }

    /// Whether a step that is not blocked has a call under way, or in a queue.
    pub fn is_calling(&self) -> bool {
        let is_queued =
            |step: &StepStatus| step.phase == StepPhase::Waiting && step.wake_at.is_some_and(|due| due <= self.now);
        self.any(StepPhase::Running) || self.steps.iter().any(is_queued)
    }

    /// Whether a step that was blocked when the drive began still is.
    pub fn is_still_blocked(&self) -> bool {
        let stored = self.execution.status.iter().flat_map(|status| &status.steps);
        stored.zip(&self.steps).any(|(was, is)| was.phase == StepPhase::Blocked && is.phase == StepPhase::Blocked)
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.steps.iter().filter_map(|step| step.wake_at).filter(|at| *at > self.now).min()
    }

    /// Moves every step as far as it goes now, and says whether there has been progress. One pass
    /// does it, because each step comes after all that it needs.
    pub fn advance(&mut self) -> bool {
        let mut is_failing = fatal_failure(self.plan, &self.steps).is_some();
        for &index in &self.plan.order {
            if !is_failing && !self.steps[index].phase.is_final() {
                if let Err(cause) = self.advance_step(index) {
                    self.end(index, StepPhase::Failed, Some(cause));
                }
                is_failing = self.steps[index].phase == StepPhase::Failed && !self.plan.steps[index].continue_on_error;
            }
        }
        if let Some(failed) = fatal_failure(self.plan, &self.steps) {
            self.cancel_idle_steps(Cause::new(Reason::ExecutionFailed, format!("step {:?} failed", failed.name)));
        }
        self.has_new_events = false;
        mem::take(&mut self.progressed)
    }

    fn advance_step(&mut self, index: usize) -> Result<(), Cause> {
        let is_first = self.steps[index].phase == StepPhase::Pending;
        if is_first {
            if !self.may_start(index)? {
                return Ok(());
            }
            self.steps[index].started_at = Some(self.now);
            self.progressed = true;
        }
        match &self.plan.steps[index].action {
            Action::Http(http) => self.call_if_due(index, http),
            Action::Event(wanted) if is_first || self.has_new_events => self.take_event(index, wanted),
            Action::Event(_) => self.await_event(index),
            Action::Sleep(duration) => self.sleep(index, *duration),
        }
    }

    /// Whether a pending step starts now. Skips it if it never will.
    fn may_start(&mut self, index: usize) -> Result<bool, Cause> {
        let planned = &self.plan.steps[index];
        let mut needs = planned.needs.iter().map(|need| &self.steps[*need]);
        if !needs.clone().all(|need| need.phase.is_final()) {
            return Ok(false);
        }
        let skip = match &planned.when {
            Some(when) => (!self.scope(index).holds(when)?).then(|| Cause::new(Reason::WhenFalse, "when is false")),
            None => needs
                .find(|need| need.phase == StepPhase::Skipped)
                .map(|need| Cause::new(Reason::NeedSkipped, format!("it needs {:?}, which was skipped", need.name))),
        };
        let starts = skip.is_none();
        if !starts {
            self.end(index, StepPhase::Skipped, skip);
        }
        Ok(starts)
    }

    fn sleep(&mut self, index: usize, duration: Duration) -> Result<(), Cause> {
        let step = &mut self.steps[index];
        let ends_at = *step.wake_at.get_or_insert(duration.after(self.now));
        if ends_at <= self.now {
            return self.finish(index, Value::Null);
        }
        step.enter(StepPhase::Waiting, Some(Cause::new(Reason::Sleeping, format!("sleeping until {ends_at:.0}"))));
        Ok(())
    }

    /// Calls that are under way end by themselves, and their results are recorded.
    fn cancel_idle_steps(&mut self, cause: Cause) {
        for index in 0..self.steps.len() {
            let step = &self.steps[index];
            if !step.phase.is_final() && step.in_flight_since().is_none() {
                self.end(index, StepPhase::Cancelled, Some(cause.clone()));
            }
        }
    }

    /// Ends a step that has done its work, unless its output is too large or meets `failIf`.
    pub fn finish(&mut self, index: usize, output: Value) -> Result<(), Cause> {
        let planned = &self.plan.steps[index];
        limits::check_output(&output, self.steps.iter().filter_map(|step| step.output.as_ref())).map_err(
            |problem| {
                let advice = match planned.action {
                    Action::Http(_) => "use http.output to keep only what later steps need",
                    _ => "send smaller events, and pass large data by reference",
                };
                Cause::new(Reason::OutputTooLarge, format!("spec.steps[{index}]: {problem}; {advice}"))
            },
        )?;
        let fails = planned.fail_if.as_ref().map(|fail_if| {
            let mut scope = self.scope(index);
            scope.bind("output", &output);
            scope.holds(fail_if)
        });
        self.steps[index].output = Some(output).filter(|output| !output.is_null());
        if fails.transpose()? == Some(true) {
            let source = self.execution.spec.steps[index].fail_if.as_deref().unwrap_or_default();
            return Err(Cause::new(Reason::FailIfTrue, format!("failIf is true: {source}")));
        }
        self.end(index, StepPhase::Succeeded, None);
        Ok(())
    }

    pub fn end(&mut self, index: usize, phase: StepPhase, cause: Option<Cause>) {
        self.steps[index].end(phase, cause, self.now);
        self.progressed = true;
    }

    /// What the expressions of one step can read.
    pub fn scope(&self, index: usize) -> Scope {
        let (planned, meta) = (&self.plan.steps[index], &self.execution.metadata);
        let mut scope = Scope::new();
        if planned.reads_params {
            scope.bind("params", &Value::Object(self.execution.spec.params.clone()));
        }
        let steps = planned.reads_steps.iter().map(|step| &self.steps[*step]);
        let steps: Map<_, _> =
            steps.map(|step| (step.name.clone(), json!({"phase": step.phase, "output": step.output}))).collect();
        scope.bind("steps", &Value::Object(steps));
        let execution = json!({"name": meta.name, "namespace": meta.namespace, "uid": meta.uid, "createdAt": meta.creation_timestamp});
        scope.bind("execution", &execution);
        scope
    }
}
