//! Says, at the top of the status, where the steps leave an Execution.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Handover, KeyDenial, attempt::StepEditor, graph::Graph, halt::SPEC_REFUSED, overrides};
use crate::{
    api::{Execution, ExecutionStatus, GaveUp, Health, Phase, Reason, StepPhase, StepStatus, marks},
    engine::{Cause, steps::job::workspace},
};

/// Fills in every field of `status` that is derived from its steps, and writes the tombstone if the budget has run out.
pub fn summarise(status: &mut ExecutionStatus, graph: &Graph, gave_up: Option<GaveUp>) {
    let is_done = |(index, step): &(usize, &StepStatus)| match step.phase {
        StepPhase::Failed => !graph.has_fatal_failure(*index),
        phase => matches!(phase, StepPhase::Succeeded | StepPhase::Skipped),
    };
    let steps = &graph.steps()[..graph.plan().undos];
    if !steps.is_empty() {
        status.done = format!("{}/{}", steps.iter().enumerate().filter(is_done).count(), steps.len());
    }
    let has_ended = graph.outcome().is_some() && graph.steps().iter().all(|step| step.phase.is_final());
    let (mut phase, about, mut cause) = if has_ended { ending(graph) } else { under_way(graph) };
    if phase == Phase::Succeeded {
        match graph.run_output() {
            Ok(output) => status.output = output,
            Err(failure) => (phase, cause) = (Phase::Failed, Some(failure)),
        }
    }
    if let (Some(gave_up), Some(cause)) = (gave_up, &cause) {
        status.standing.tombstone(gave_up, &cause.message, graph.now());
    }
    if phase == Phase::Blocked && status.standing.is_tombstoned() {
        phase = Phase::Tombstoned;
    }
    status.outcome = graph.outcome();
    status.workspace = workspace::recorded_name(graph.execution(), graph.steps());
    status.step = about.map(|step| step.name.clone());
    status.superseded_by = graph.execution().superseded_by().map(str::to_owned);
    status.ignored_overrides = overrides::ignored(graph.execution(), graph.steps().into(), has_ended);
    // What was not undone comes first, since the end of a long message is cut off.
    let not_undone = has_ended.then(|| graph.not_undone()).flatten();
    let replaced_by = graph.execution().annotations().get(marks::REPLACED_BY).filter(|_| phase == Phase::Cancelled);
    let replaced = replaced_by.map(|name| format!("Execution {name:?} has replaced it, to get its concurrency key."));
    let sentences = not_undone.into_iter().chain(replaced).chain(cause.as_ref().map(|cause| cause.message.clone()));
    conclude(status, phase, cause.map(|cause| cause.reason), &Vec::from_iter(sentences).join(" "), graph.now());
}

/// A phase, the step that it is about, and its cause.
type Summary<'s> = (Phase, Option<&'s StepStatus>, Option<Cause>);

/// A step's cause, with the step's name in its message.
fn named_cause(step: &StepStatus) -> Option<Cause> {
    Some(Cause::new(step.reason?, format!("step {:?}: {}", step.name, step.message)))
}

fn under_way<'s>(graph: &'s Graph) -> Summary<'s> {
    if let Handover::Waiting(cause) = &graph.observed().handover {
        return (Phase::Waiting, None, Some(cause.clone()));
    }
    if graph.execution().is_suspended() {
        return (Phase::Suspended, None, None);
    }
    if let Some(KeyDenial::Queued(cause)) = &graph.observed().key_denial {
        return (Phase::Waiting, None, Some(cause.clone()));
    }
    if let Some(cause) = graph.blocked_at_start() {
        return (Phase::Blocked, None, Some(cause));
    }
    let first = |(own, phase)| Some((phase, graph.steps().iter().find(|step| step.phase == own)?));
    let phases = [
        (StepPhase::Blocked, Phase::Blocked),
        (StepPhase::Running, Phase::Running),
        (StepPhase::Waiting, Phase::Waiting),
    ];
    phases
        .into_iter()
        .find_map(first)
        .map_or((Phase::Waiting, None, None), |(phase, step)| (phase, Some(step), named_cause(step)))
}

fn ending<'s>(graph: &'s Graph) -> Summary<'s> {
    if let Some(cause) = graph.cause_of_supersession() {
        return (Phase::Cancelled, None, Some(cause));
    }
    if let Some(KeyDenial::Skipped(cause)) = &graph.observed().key_denial {
        return (Phase::Cancelled, None, Some(cause.clone()));
    }
    let (phase, about, cause) = match (graph.outcome(), graph.first_fatal_failure(0..graph.plan().finally)) {
        (Some(Phase::Failed), Some(step)) => (Phase::Failed, Some(step), named_cause(step)),
        _ if let Some(cause) = graph.refusal() => (Phase::Failed, None, Some(cause)),
        (Some(Phase::Failed), None) => {
            (Phase::Failed, None, Some(Cause::new(Reason::DeadlineExceeded, "the Execution's deadline passed")))
        }
        (outcome, _) => (outcome.unwrap_or(Phase::Succeeded), None, None),
    };
    let Some(failed) = graph.first_fatal_failure(graph.plan().finally..graph.plan().undos) else {
        return (phase, about, cause);
    };
    let before = cause.map(|cause| format!(". Before it, {}", cause.message)).unwrap_or_default();
    let message = format!("step {:?}: {}{before}", failed.name, failed.message);
    (Phase::Failed, Some(failed), Some(Cause::new(Reason::FinallyFailed, message)))
}

/// Fails an Execution whose spec cannot be run. One that never ran gets no entries for its steps, which leaves the
/// most room when its spec is too large.
pub fn refuse(execution: &Execution, status: &mut ExecutionStatus, cause: Cause, now: Timestamp) {
    for step in status.steps.iter_mut().chain(&mut status.undo).filter(|step| !step.phase.is_final()) {
        let refused = Cause::new(Reason::ExecutionFailed, SPEC_REFUSED);
        StepEditor::new(step, now).end(StepPhase::Cancelled, Some(refused));
        step.for_each.iter_mut().for_each(|items| items.items.retain(|item| item.phase.is_final()));
    }
    status.template.take_if(|_| status.steps.is_empty());
    status.step = None;
    status.outcome = Some(Phase::Failed);
    status.standing.acknowledge_spec(&execution.metadata);
    status.standing.resume(now);
    status.standing.budget.progress();
    status.standing.budget.stop_polling();
    conclude(status, Phase::Failed, Some(cause.reason), &cause.message, now);
}

fn conclude(status: &mut ExecutionStatus, phase: Phase, reason: Option<Reason>, message: &str, now: Timestamp) {
    let health = match phase {
        Phase::Succeeded => Health::Ready,
        Phase::Failed | Phase::Cancelled | Phase::Tombstoned => Health::Stalled,
        Phase::Running | Phase::Waiting | Phase::Blocked | Phase::Suspended => Health::Reconciling,
    };
    status.phase = Some(phase);
    status.reason = reason;
    status.finished_at = phase.is_final().then_some(now);
    let reason = status.reason.map_or(phase.as_str(), Reason::as_str);
    status.standing.conclude(health, reason, message, now);
}
