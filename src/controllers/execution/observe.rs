//! The first half of a reconcile: gathers what this process knows about an Execution, and has the engine decide on it.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::{
    ExecutionContext, ExecutionState, admission::AdmissionRequest, children::ChildObservations, handover::Takeover,
    jobs::JobObservations, keys::KeyUndecided, plan_cache::PlanCache,
};
use crate::{
    api::{Execution, ExecutionTemplateSpec, Phase, SecretVersions},
    engine::{self, Deciding, Decision, Handover, Observed, PolicyView},
    runtime::{Kind, Reconciliation},
};

/// All that was known when a decision was made.
pub struct Snapshot {
    /// The Execution, with a copy of its template or with what it inherits, if that has just been found.
    pub execution: Arc<Execution>,
    pub observed: Observed,
    pub jobs: JobObservations,
    pub children: ChildObservations,
    /// Until when the results of some items or steps are held back, so that one write can record them all.
    pub results_held_until: Option<Timestamp>,
    /// Present if what blocks it may have been mended, with the Secrets that have changed.
    pub mended: Option<SecretVersions>,
    /// When a retry looks at its source again.
    pub handover_timer: Option<Timestamp>,
}

impl ExecutionContext {
    /// Reads only from memory. What must be asked of the API server is asked in a task, which wakes the Execution.
    pub(super) fn observe(
        &self,
        current: &mut Reconciliation<Execution>,
        state: &mut ExecutionState,
        takeover: Takeover,
        children: ChildObservations,
    ) -> Result<Snapshot, KeyUndecided> {
        let handover_timer = takeover.timer(current.now);
        let (mut execution, handover) = match takeover {
            Takeover::Ready(execution) => (execution, Handover::default()),
            Takeover::NotYet(handover) => (current.object.clone(), handover),
            Takeover::NotNeeded | Takeover::Outdated => (self.with_template(current, state), Handover::default()),
        };
        if execution.awaited_source().is_some() && !matches!(handover, Handover::Waiting(_)) {
            state.key.leave();
        }
        let key_denial = state.key.ask(&self.keys, current, &mut execution)?;
        let jobs = state.jobs.observe(&self.shared.jobs, current);
        // A poll is meant to refresh the cause of a stuck pod, so it waits until that is known.
        current.poll_turn &= !jobs.is_incomplete;
        let (calls, results_held_until) = state.calls.observe(current, state.checkpoint.has_unsaved());
        let mended = state.mended(current);
        let observed = Observed {
            calls,
            may_have_begun: self.found_at_start.contains(&execution),
            tracked: jobs.for_engine().into_iter().chain(children.for_engine(&execution)).collect(),
            policies: self.policies_of(&execution, current.namespace()),
            callbacks: self.shared.callbacks.clone(),
            poll_turn: current.poll_turn,
            is_released: state.breaker_waiters.is_released(&self.shared.policies, current),
            is_healed: mended.is_some(),
            handover,
            key_denial,
            memo: state.plan.memo(),
            probes: [state.breaker_waiters.probes(current.now), state.admissions.probes()].concat(),
        };
        Ok(Snapshot { execution, observed, jobs, children, results_held_until, mended, handover_timer })
    }

    /// Runs the engine, and answers its questions about which calls may go out.
    pub(super) async fn decide(
        &self,
        current: &Reconciliation<'_, Execution>,
        state: &mut ExecutionState,
        Snapshot { execution, observed, .. }: &Snapshot,
    ) -> Decision {
        let ExecutionState { plan, admissions, breaker_waiters, .. } = state;
        let config = Kind::backoff_config(execution.as_ref(), current.backoff_config());
        admissions.begin_decision();
        let _permit = self.decisions.acquire(current.namespace()).await;
        // Users' expressions are bounded, but may still take longer than a runtime thread should be held.
        let decision = tokio::task::block_in_place(|| {
            let plan = plan.plan(execution);
            let mut deciding = engine::decide(plan, execution, &config, observed, current.now);
            loop {
                let decider = match deciding {
                    Deciding::Done(decision) => {
                        plan.into_iter()
                            .for_each(|plan| super::warnings::warn_at_start(current, execution, plan, &decision));
                        return *decision;
                    }
                    Deciding::NeedsAdmission(decider) => decider,
                };
                let answers = decider.due_calls().iter().map(|call| {
                    let request = AdmissionRequest {
                        call: *call,
                        policy_name: execution.step(call.key.step).policy.as_deref(),
                        at_breaker: breaker_waiters.waiter(call.key),
                        bytes: &|| decider.call_bytes(call.key),
                    };
                    (call.key, admissions.ask(self, current, &request))
                });
                let answers = answers.collect();
                deciding = decider.resume(answers);
            }
        });
        // A resting Execution holds no plan. Nor does one whose template may yet change, until its copy is stored.
        let is_busy = decision.status.phase == Some(Phase::Running)
            || !decision.calls.is_empty()
            || !admissions.is_empty()
            || observed.calls.values().any(|call| call.outcome.is_none());
        if is_busy && current.object.missing_template().or(current.object.awaited_source()).is_none() {
            plan.keep_if_room(&current.cluster.memory.cache, current.namespace());
        } else {
            *plan = PlanCache::default();
        }
        decision
    }

    /// Returns the Execution with a copy of the template that it lacked. If there is no such template, the Execution
    /// will be woken when it arrives.
    fn with_template(&self, current: &Reconciliation<Execution>, state: &mut ExecutionState) -> Arc<Execution> {
        let mut execution = current.object.clone();
        let Some(name) = current.object.missing_template().filter(|_| !execution.has_ended()) else {
            state.awaited_template = None;
            return execution;
        };
        if let Some(template) = self.find_template(current, state, name) {
            Arc::make_mut(&mut execution).status.get_or_insert_default().template = Some(template);
        }
        execution
    }

    pub(super) fn find_template(
        &self,
        current: &Reconciliation<Execution>,
        state: &mut ExecutionState,
        name: &str,
    ) -> Option<Arc<ExecutionTemplateSpec>> {
        let runs = &self.shared.runs;
        state.awaited_template.get_or_insert_with(|| runs.templates.watch(current.namespace(), name, &current.waker));
        Some(Arc::new(runs.template(current.namespace(), name)?.decode()))
    }

    fn policies_of(&self, execution: &Execution, namespace: &str) -> HashMap<String, PolicyView> {
        let view = |name: &String| Some((name.clone(), self.shared.policies.usable(namespace, name).ok()?.view()));
        execution.all_steps().filter_map(|step| view(step.policy.as_ref()?)).collect()
    }
}
