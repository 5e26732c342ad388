//! The second half of a reconcile: carries out a decision, once its status has been stored.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    ExecutionContext, ExecutionState, admission::CallPermits, children, http::CallTerms, jobs, observe::Snapshot,
    sources::RetrySources,
};
use crate::{
    api::{Execution, Step},
    engine::{Decision, Effect, OutgoingCall},
    runtime::Reconciliation,
    telemetry::Span,
};

impl ExecutionContext {
    /// Starts the decision's calls, and lets go of all that its status no longer needs. Returns the next timer.
    pub(super) async fn start_effects(
        &self,
        current: &Reconciliation<'_, Execution>,
        state: &mut ExecutionState,
        snapshot: Snapshot,
        decision: Decision,
    ) -> Option<Timestamp> {
        let Decision { status, calls, mut step_events, wake_at, .. } = decision;
        state.permits.report_to_breakers(&step_events);
        for call in calls {
            let Some((step, permits)) = call.key.find(&status).zip(state.admissions.take(call.key)) else {
                continue;
            };
            let span = current.span.client("attempt");
            span.set("redrive.step", step.name.clone());
            span.set("redrive.attempt", i64::from(step.attempts));
            for (key, event) in step_events.extract_if(.., |(key, _)| *key == call.key) {
                self.count_step_event(current, key, event, &span);
            }
            permits.count(&span);
            self.start_call(current, state, call, permits, span);
        }
        for (key, event) in step_events {
            self.count_step_event(current, key, event, &current.span);
        }

        state.calls.follow_status(&status, current.object.resource_version() != snapshot.execution.resource_version());
        state.jobs.forget_used_lookups();
        state.permits.follow_status(&status);
        state.admissions.follow_status(current, &status);
        state.breaker_waiters.follow_status(&self.shared.policies, current, snapshot.observed.is_released);
        let jobs_timer = snapshot.jobs.follow_status(current).await;
        let children_timer = snapshot.children.follow_status(current).await;
        let key_timer = state.key.follow_status(current).await;
        [wake_at, snapshot.results_held_until, snapshot.handover_timer, jobs_timer, children_timer, key_timer]
            .into_iter()
            .flatten()
            .min()
    }

    /// Hands a call to the module of its kind, which makes it in a task of its own.
    fn start_call(
        &self,
        current: &Reconciliation<Execution>,
        state: &mut ExecutionState,
        OutgoingCall { key, effect, timeout }: OutgoingCall,
        mut permits: CallPermits,
        span: Span,
    ) {
        let terms = || CallTerms {
            namespace: current.namespace().to_owned(),
            timeout,
            policy: permits.policy.as_ref().and_then(|permit| permit.policy().access()),
        };
        let timeouts = || timeout.and_then(|_| self.series_of(current, key, Step::has_timeout));
        match effect {
            Effect::Http(request) => {
                let call = self.http.clone().send(*request, terms(), &span);
                state.calls.start(current, key, call, permits, timeouts(), span);
            }
            Effect::Sql(statement) => {
                let call = self.sql.clone().send(*statement, current.namespace().to_owned(), timeout, &span);
                state.calls.start(current, key, call, permits, timeouts(), span);
            }
            Effect::HttpWithSecrets(request) => {
                let call = self.http.clone().build_and_send(*request, terms(), &span);
                state.calls.start(current, key, call, permits, timeouts(), span);
            }
            Effect::Child(child) => {
                state.permits.hold(&self.bulkhead_holders, key, &child.name_any(), &mut permits);
                let sources = RetrySources::new(current, self.shared.runs.history.clone());
                let call = children::create(sources, &self.children, *child);
                state.calls.start(current, key, call, permits, None, span);
            }
            Effect::Resource(request) => {
                let call = self.resources.clone().send(*request, timeout, &span);
                state.calls.start(current, key, call, permits, timeouts(), span);
            }
            Effect::Job(manifest) => {
                let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
                span.set("k8s.job.name", name.to_owned());
                state.permits.hold(&self.bulkhead_holders, key, name, &mut permits);
                let call = jobs::create(current, manifest);
                state.calls.start(current, key, call, permits, None, span);
            }
        }
    }
}
