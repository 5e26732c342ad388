//! Tells metrics, logs and people what a reconcile has stored.

use std::sync::Arc;

use kube::runtime::events::EventType;

use super::ExecutionContext;
use crate::{
    api::{Execution, Phase, Step, StepKey, StepPhase},
    controllers::policy::{PolicyDecision, PolicySeries},
    engine::StepEvent,
    runtime::Reconciliation,
    telemetry::{Histograms, Metrics, Span, durations},
};

/// The metrics of steps that no policy keeps.
pub struct StepMetrics {
    step_seconds: Histograms<2>,
}

impl StepMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let help = "From a step's start to its end";
        Self { step_seconds: metrics.register("redrive_step_duration_seconds", help, durations()) }
    }

    /// Reports the steps that have ended since `before`, and the Execution itself if it has.
    pub fn report(&self, current: &Reconciliation<Execution>, before: &Execution) {
        let Some(status) = &current.object.status else { return };
        let had_ended = |index: usize| before.stored_steps().get(index).is_some_and(|step| step.phase.is_final());
        for (index, step) in status.steps.iter().enumerate() {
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
        match status.phase.filter(|_| !before.has_ended()) {
            Some(Phase::Failed) => current.publish(EventType::Warning, "Failed", &status.standing.message),
            Some(Phase::Cancelled) => current.publish(EventType::Normal, "Cancelled", "spec.cancel was set"),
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
