//! Says, at the top of the status, where the steps leave an Execution.

use jiff::Timestamp;

use super::{Decision, graph};
use crate::{
    api::{Execution, ExecutionStatus, GaveUp, Health, Phase, Reason, Stage, StepPhase, StepStatus},
    workflow::{Cause, Plan},
};

pub fn summarise(status: &mut ExecutionStatus, plan: &Plan, gave_up: Option<GaveUp>, now: Timestamp) {
    let steps = &status.steps;
    let is_done = |(index, step): &(usize, &StepStatus)| match step.phase {
        StepPhase::Failed => plan.steps[*index].continue_on_error,
        phase => matches!(phase, StepPhase::Succeeded | StepPhase::Skipped),
    };
    status.done = format!("{}/{}", steps.iter().enumerate().filter(is_done).count(), steps.len());

    let first = |phase| steps.iter().find(|step| step.phase == phase);
    let (phase, about) = if let Some(step) = first(StepPhase::Blocked) {
        let is_tombstoned = gave_up.is_some() || status.standing.is_tombstoned();
        (if is_tombstoned { Phase::Tombstoned } else { Phase::Blocked }, Some(step))
    } else if let Some(step) = first(StepPhase::Running) {
        (Phase::Running, Some(step))
    } else if let Some(step) = first(StepPhase::Waiting) {
        (Phase::Waiting, Some(step))
    } else {
        graph::fatal_failure(plan, steps).map_or((Phase::Succeeded, None), |step| (Phase::Failed, Some(step)))
    };
    status.step = about.map(|step| step.name.clone());
    let cause =
        about.and_then(|step| Some(Cause::new(step.reason?, format!("step {:?}: {}", step.name, step.message))));
    if let (Some(gave_up), Some(cause)) = (gave_up, &cause) {
        status.standing.tombstone(gave_up, &cause.message, now);
    }
    conclude(status, phase, cause, now);
}

/// Fails an Execution whose spec cannot be run.
pub fn refuse(
    execution: &Execution,
    mut status: ExecutionStatus,
    stored: Vec<StepStatus>,
    cause: Cause,
    now: Timestamp,
) -> Decision {
    // One that never ran gets no entries, which leaves the most room when its spec is too large.
    status.steps = stored;
    for step in status.steps.iter_mut().filter(|step| !step.phase.is_final()) {
        step.end(StepPhase::Cancelled, Some(Cause::new(Reason::ExecutionFailed, "the spec was refused")), now);
    }
    status.step = None;
    status.standing.acknowledge_spec(&execution.metadata);
    status.standing.resume(now);
    status.standing.budget.progress();
    status.standing.budget.stop_polling();
    conclude(&mut status, Phase::Failed, Some(cause), now);
    Decision { status, calls: Vec::new(), notes: Vec::new(), wake_at: None, stage: Stage::Applied, gave_up: None }
}

fn conclude(status: &mut ExecutionStatus, phase: Phase, cause: Option<Cause>, now: Timestamp) {
    let health = match phase {
        Phase::Succeeded => Health::Ready,
        Phase::Failed | Phase::Tombstoned => Health::Stalled,
        Phase::Running | Phase::Waiting | Phase::Blocked => Health::Reconciling,
    };
    status.phase = Some(phase);
    status.reason = cause.as_ref().map(|cause| cause.reason);
    status.finished_at = matches!(phase, Phase::Succeeded | Phase::Failed).then_some(now);
    let reason = status.reason.map_or(phase.as_str(), Reason::as_str);
    status.standing.conclude(health, reason, &cause.map(|cause| cause.message).unwrap_or_default(), now);
}
