//! The rules that all [`WaitStep`]s share: their timeout, and whether a wait counts as blocked.

use super::{Observed, graph::Graph};
use crate::{
    api::{Execution, Reason, StepKey, StepPhase},
    engine::{
        Awaited, Cause, Plan,
        steps::{Family, WaitInput, WaitState, WaitStep},
    },
};

/// What this step or item of a stored Execution waits for, if it waits for something that may never come.
pub fn awaited(execution: &Execution, key: StepKey) -> Option<Awaited> {
    let plan = Plan::compile(execution.sections()).ok()?;
    let Family::Wait(wait) = &plan.steps.get(key.step)?.family else { return None };
    let observed = Observed::default();
    let graph = Graph::of_stored(&plan, execution, &observed);
    match graph.wait_state(key, wait.as_ref(), true) {
        Ok(WaitState::Awaiting(_, awaited)) => Some(awaited),
        _ => None,
    }
}

impl<'a> Graph<'a> {
    pub fn check_wait(&mut self, key: StepKey, wait: &'a dyn WaitStep, has_new_spec: bool) -> Result<(), Cause> {
        let has_just_started = self[key].phase == StepPhase::Pending;
        match self.wait_state(key, wait, has_just_started || has_new_spec)? {
            WaitState::Over { output, event_id } => {
                if let Some(id) = event_id {
                    self.take_event(key, id);
                }
                return self.finish(key, output.into());
            }
            WaitState::Until(end, cause) => {
                let mut step = self.edit(key);
                step.schedule(Some(end));
                step.show(StepPhase::Waiting, Some(cause));
            }
            WaitState::Awaiting(cause, awaited) => self.keep_waiting(key, cause, &awaited),
            WaitState::Unchanged => {}
        }
        if self.attempt(key).is_due(self.now()) {
            return Err(Cause::new(Reason::TimedOut, format!("its timeout passed, and {}", self[key].message)));
        }
        Ok(())
    }

    fn keep_waiting(&mut self, key: StepKey, cause: Cause, awaited: &Awaited) {
        let timeout = self.own_timeout(key.step);
        let times_out_at = timeout.zip(self[key].started_at).map(|(timeout, start)| timeout.after(start));
        // A timeout or a deadline gives the wait a known end. A broken chain of events still needs someone to see it.
        let has_known_end = timeout.or(self.time_allowed(key.step)).is_some() && matches!(awaited, Awaited::Type(_));
        let mut step = self.edit(key);
        step.schedule(times_out_at);
        step.show(if has_known_end { StepPhase::Waiting } else { StepPhase::Blocked }, Some(cause));
    }

    pub fn wait_state(&self, key: StepKey, wait: &'a dyn WaitStep, has_news: bool) -> Result<WaitState, Cause> {
        wait.check(&WaitInput {
            now: self.now(),
            wake_at: self.attempt(key).wake_at(),
            has_news,
            scope: &|| self.scope(key),
            untaken_events: &|| self.untaken_events(),
        })
    }
}
