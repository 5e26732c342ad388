//! Tells metrics, logs and people what a reconcile has stored.

use std::sync::Arc;

use kube::runtime::events::EventType;

use super::{ExecutionContext, outcomes::OutcomeMetrics};
use crate::{
    api::{Execution, Phase, Reason, Step, StepKey, StepPhase},
    controllers::policy::{PolicyDecision, PolicySeries},
    engine::StepEvent,
    runtime::Reconciliation,
    telemetry::{Histograms, Metrics, Span, durations},
};

/// The metrics of steps and Executions that no policy keeps.
pub struct StepMetrics {
    step_seconds: Histograms<2>,
    outcomes: OutcomeMetrics,
}

impl StepMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let help = "From a step's start to its end";
        Self {
            step_seconds: metrics.register("redrive_step_duration_seconds", help, durations()),
            outcomes: OutcomeMetrics::new(metrics),
        }
    }

    /// Reports the steps that have ended since `before`, and the Execution itself if it has.
    pub fn report(&self, current: &Reconciliation<Execution>, before: &Execution) {
        let Some(status) = &current.object.status else { return };
        let had_ended = |index: usize| before.stored_steps().get(index).is_some_and(|step| step.phase.is_final());
        for (index, step) in current.object.stored_steps().iter().enumerate().filter(|(_, step)| !step.inherited) {
            let Some((start, end)) = step.started_at.zip(step.finished_at).filter(|_| !had_ended(index)) else {
                continue;
            };
            let outcome = match step.phase {
                StepPhase::Succeeded => "succeeded",
                StepPhase::Failed => "failed",
                _ => "cancelled",
            };
            self.step_seconds
                .get_or_create(&[("type", current.object.step(index).kind()), ("outcome", outcome)])
                .observe(end.duration_since(start).as_secs_f64());
        }
        let was_reported = |why: &&String| before.status.iter().any(|was| was.ignored_overrides.contains(why));
        for why in status.ignored_overrides.iter().filter(|why| !was_reported(why)) {
            current.publish(EventType::Warning, "OverrideIgnored", why);
        }
        if before.has_ended() {
            return;
        }
        self.outcomes.record(&current.object);
        match status.phase {
            Some(Phase::Failed) => current.publish(EventType::Warning, "Failed", &status.standing.message),
            Some(Phase::Cancelled) if status.reason == Some(Reason::Superseded) => {
                current.publish(EventType::Normal, "Superseded", &status.standing.message);
            }
            Some(Phase::Cancelled) => {
                let note = Some(status.standing.message.as_str()).filter(|message| !message.is_empty());
                current.publish(EventType::Normal, "Cancelled", note.unwrap_or("spec.cancel was set"));
            }
            Some(Phase::Succeeded) => tracing::info!("succeeded"),
            _ => {}
        }
    }
}

impl ExecutionContext {
    /// Counts a retry or a timeout in the policy metrics, and puts it on `span`.
    pub(super) fn count_step_event(
        &self,
        current: &Reconciliation<Execution>,
        key: StepKey,
        event: StepEvent,
        span: &Span,
    ) {
        let has_retry: fn(&Step) -> bool = |step| step.retry.is_some();
        let has_timeout: fn(&Step) -> bool = Step::has_timeout;
        let (decision, declares) = match event {
            StepEvent::Retried(code) => (PolicyDecision::RetryAttempt(code), has_retry),
            StepEvent::RetrySufficed => (PolicyDecision::Retry(true), has_retry),
            StepEvent::RetryExhausted => (PolicyDecision::Retry(false), has_retry),
            StepEvent::InTime(is_in_time) => (PolicyDecision::Timeout(is_in_time), has_timeout),
            StepEvent::ObjectEnded(_) => return,
        };
        if let Some(series) = self.series_of(current, key, declares) {
            series.record(decision, span);
        }
    }

    /// Where a step's retry or timeout is counted: under `inline` if the step declares it itself, and otherwise under
    /// the step's policy.
    pub(super) fn series_of(
        &self,
        current: &Reconciliation<Execution>,
        key: StepKey,
        declares: fn(&Step) -> bool,
    ) -> Option<Arc<PolicySeries>> {
        let step = current.object.step(key.step);
        if declares(step) {
            return Some(self.shared.policies.inline(current.namespace()));
        }
        Some(self.shared.policies.get(current.namespace(), step.policy.as_deref()?)?.series.clone())
    }
}
