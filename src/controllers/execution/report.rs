//! Tells metrics and people of what a drive has stored.

use crate::{
    api::{Execution, ExecutionStatus, Phase, StepPhase},
    runtime::{Drive, Severity},
    telemetry::{Histograms, Metrics, durations},
};

pub struct Reporter {
    step_seconds: Histograms<2>,
}

impl Reporter {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            step_seconds: metrics.register(
                "redrive_step_duration_seconds",
                "From a step's start to its end",
                durations(),
            ),
        }
    }

    /// Of the steps that have ended in this drive, and of the Execution if it has.
    pub fn report(&self, drive: &Drive<Execution>, before: &Execution, status: &ExecutionStatus) {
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
                .get_or_create(&[("type", drive.object.step(index).kind()), ("outcome", outcome)])
                .observe(end.duration_since(start).as_secs_f64());
        }
        match status.phase.filter(|_| !before.has_ended()) {
            Some(Phase::Failed) => drive.publish(Severity::Warning, "Failed", &status.standing.message),
            Some(Phase::Cancelled) => drive.publish(Severity::Normal, "Cancelled", "spec.cancel was set"),
            Some(Phase::Succeeded) => tracing::info!("succeeded"),
            _ => {}
        }
    }
}
