//! Retries: what an Execution with `spec.resumeFrom` takes over from its source.
//!
//! [`take_over`] is pure. The controller calls it before it claims the source, so that a retry which cannot work changes
//! nothing, and again once the source has ended. The command line calls it before it creates a retry.

mod spec;
mod steps;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc};

use kube::ResourceExt;

pub use self::spec::{template_name, whole_spec};
use self::steps::Inheritance;
use super::{Cause, InvalidSpec, Plan, decide::check_carried_items, params, sizes, steps::job::workspace};
use crate::api::{
    Event, Execution, ExecutionTemplateSpec, Phase, Reason, ResumedFrom, StepPhase, StepStatus, marks, text,
};

/// Returns `successor` as it starts: with its source's events and labels, and a status that holds all that it inherits.
///
/// `template` is the one that [`template_name`] names, or `None` if that does not exist.
pub fn take_over(
    successor: &Execution,
    source: &Execution,
    template: Option<Arc<ExecutionTemplateSpec>>,
) -> Result<Execution, Cause> {
    let repeat = successor.spec.resume_from.as_ref().map_or(&[][..], |from| &from.repeat);
    check_source(successor, source, repeat)?;

    let mut taken = successor.clone();
    copy_marks(&mut taken, source);
    copy_events(&mut taken, source)?;
    let mut inherited = spec::inherit(&successor.spec, source);
    if successor.is_made_by_parent() {
        // Its parent gives it all of its params, so one that is left out has been removed.
        inherited.params.clear();
    }
    let uid = source.uid().unwrap_or_default();
    let status = taken.status.get_or_insert_default();
    status.resumed_from = Some(Box::new(ResumedFrom { spec: Arc::new(inherited.clone()), ..ResumedFrom::default() }));
    status.template = template;
    if let Some(name) = taken.missing_template() {
        return Err(Cause::template_missing(name));
    }

    let plan = Plan::of(&taken).map_err(|invalid| Cause::invalid_spec(&taken, &invalid))?;
    params::check(&taken)?;
    let repeated = find_repeated(&taken, repeat).map_err(|invalid| Cause::invalid_spec(&taken, &invalid))?;
    if !successor.has_claimed(source) {
        check_overrides(&taken).map_err(|invalid| Cause::invalid_spec(&taken, &invalid))?;
    }
    let inheritance = Inheritance::new(&taken, &plan, source, repeated);
    let steps = inheritance.steps()?;
    inherited.overrides = inheritance.overrides();
    let (origins, not_undone) = (spec::origins(&taken, source), inheritance.not_undone());

    let status = taken.status.get_or_insert_default();
    status.steps = steps;
    status.resumed_from = Some(Box::new(ResumedFrom { uid, spec: Arc::new(inherited), origins, not_undone }));
    check_carried_items(&plan, &taken)?;
    workspace::inherit(&mut taken, source)?;
    sizes::check_bytes(sizes::spec_bytes(&taken))
        .map_err(|error| Cause::new(Reason::SpecTooLarge, error.to_string()))?;
    Ok(taken)
}

/// The cause that fails a retry whose source does not exist.
pub fn source_missing(name: &str) -> Cause {
    let message = format!("spec.resumeFrom.name: Execution {name:?} does not exist in this namespace");
    Cause::new(Reason::SourceMissing, message)
}

/// A run from the history, as a retry is to see it. Its workspace has been deleted with it.
pub fn as_deleted(mut source: Execution) -> Execution {
    source.status.iter_mut().for_each(|status| status.workspace = None);
    source
}

/// Whether a run that has been deleted can be retried. A child's retry would belong to a parent that is gone as well.
pub fn check_deleted_source(successor: &Execution, source: &Execution) -> Result<(), Cause> {
    let Some(parent) = source.parent_name().filter(|_| !successor.is_made_by_parent()) else { return Ok(()) };
    let message =
        format!("Execution {:?} is a child that has been deleted; retry its parent, {parent:?}", source.name_any());
    Err(Cause::new(Reason::SourceNotResumable, message))
}

pub fn already_resumed(source: &str, successor: &str) -> Cause {
    let message = format!("Execution {source:?} has been retried as {successor:?}; retry that one instead");
    Cause::new(Reason::AlreadyResumed, message)
}

fn check_source(successor: &Execution, source: &Execution, repeat: &[String]) -> Result<(), Cause> {
    let name = source.name_any();
    let refuse = |problem: String| Err(Cause::new(Reason::SourceNotResumable, format!("Execution {name:?} {problem}")));
    let is_claimed = successor.has_claimed(source);
    if let Some(other) = source.successor().or(source.superseded_by().filter(|_| !source.has_ended()))
        && !is_claimed
    {
        return Err(already_resumed(&name, other));
    }
    if successor.metadata.name == source.metadata.name {
        return refuse("cannot retry itself; give the retry a name of its own".to_owned());
    }
    if let Some(earlier) = source.awaited_source() {
        return refuse(format!("never took over from its own source; retry {earlier:?} instead"));
    }
    // What comes of that undo decides whether the retry is possible.
    let mut undos = source.status.iter().flat_map(|status| &status.undo).flat_map(StepStatus::work);
    if !is_claimed
        && let Some(undo) = undos.find(|undo| undo.in_flight_since().is_some() || undo.live_object().is_some())
    {
        return refuse(format!("is running {:?} just now; retry it once that has ended", undo.name));
    }
    let has_failed_step = source.stored_steps().iter().any(|step| step.phase == StepPhase::Failed);
    match source.status.as_ref().and_then(|status| status.phase) {
        // A parent's next attempt needs the result of its earlier child, whatever has become of that.
        Some(_) if successor.is_made_by_parent() && successor.template_name() != source.template_name() => {
            refuse("ran another template; to start afresh, retry the parent with --from".to_owned())
        }
        Some(_) if successor.is_made_by_parent() => Ok(()),
        Some(Phase::Succeeded) if repeat.is_empty() && !has_failed_step => {
            refuse("has succeeded; to run steps again, name them in resumeFrom.repeat (--from)".to_owned())
        }
        None | Some(Phase::Running | Phase::Waiting) if !is_claimed => {
            refuse("is still under way; retry it once it has ended or is blocked, or suspend it first".to_owned())
        }
        _ => Ok(()),
    }
}

/// A schedule, a trigger or a parent knows its runs by these marks, and so counts the retry as the same piece of work.
fn copy_marks(taken: &mut Execution, source: &Execution) {
    if taken.parent_uid().is_none() && source.parent_uid().is_some() {
        taken.metadata.owner_references.clone_from(&source.metadata.owner_references);
    }
    let is_same_template = template_name(taken, source) == source.template_name();
    let labels =
        [marks::SCHEDULE, marks::TRIGGER, marks::PARENT].into_iter().chain(is_same_template.then_some(marks::TEMPLATE));
    for (label, value) in labels.filter_map(|label| source.labels().get_key_value(label)) {
        taken.labels_mut().entry(label.clone()).or_insert_with(|| value.clone());
    }
    if source.labels().contains_key(marks::TRIGGER) {
        // Its trigger takes this off once the outcome is in the ledger.
        taken.annotations_mut().insert(marks::UNRECORDED.to_owned(), "true".to_owned());
    }
    for (name, value) in
        [marks::SCHEDULED_AT, marks::LINEAGE].iter().filter_map(|name| source.annotations().get_key_value(*name))
    {
        taken.annotations_mut().entry(name.clone()).or_insert_with(|| value.clone());
    }
}

/// The source's events arrived first, so they come first. An event that the retry already has stays as it is there.
fn copy_events(taken: &mut Execution, source: &Execution) -> Result<(), Cause> {
    let own: HashSet<_> = taken.spec.events.iter().map(|event| event.id.clone()).collect();
    let missing = source.spec.events.iter().filter(|event| !own.contains(&event.id)).cloned();
    taken.spec.events.splice(..0, missing);
    if taken.spec.events.len() > Event::MAX_COUNT {
        let message = format!("spec.events: with those of its source there are over {}; remove some", Event::MAX_COUNT);
        return Err(Cause::new(Reason::SpecTooLarge, message));
    }
    Ok(())
}

/// The positions of the steps that `resumeFrom.repeat` names.
fn find_repeated(taken: &Execution, repeat: &[String]) -> Result<Vec<usize>, InvalidSpec> {
    let (steps, finally) = taken.sections();
    let names = || steps.iter().chain(finally).map(|step| step.name.as_str());
    let find = |(index, name): (usize, &String)| {
        names().position(|other| other == name).ok_or_else(|| {
            let problem = format!("no step is named {name:?}{}", text::did_you_mean(name, names()));
            InvalidSpec::new(&format!("spec.resumeFrom.repeat[{index}]"), problem)
        })
    };
    repeat.iter().enumerate().map(find).collect()
}

/// A misspelt override would let the very step run that someone meant to pass over.
fn check_overrides(taken: &Execution) -> Result<(), InvalidSpec> {
    for (index, entry) in taken.spec.overrides.iter().enumerate() {
        let invalid = |problem: String| InvalidSpec::new(&format!("spec.overrides[{index}].step"), problem);
        taken.find_work(&entry.step).map_err(|error| invalid(error.to_string()))?;
    }
    Ok(())
}
