//! The rules of `spec.workspace`: what its claim is called, how Jobs mount it, who has it after a retry, and when it goes.
//!
//! A Job must never get an empty volume in place of one to which earlier Jobs have written. So a claim is made only
//! while no Job has succeeded with it.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::or_default;
use crate::{
    api::{AccessMode, Execution, Phase, Reason, StepStatus, marks},
    engine::Cause,
};

const VOLUME: &str = "redrive-workspace";
const MOUNT_PATH: &str = "/workspace";

/// The claim that must exist before a Job is created.
pub struct WorkspaceClaim {
    pub name: String,
    /// How to make it, or `None` if it should hold files, and so must not be made anew.
    pub manifest: Option<Value>,
}

pub fn claim(execution: &Execution) -> Option<WorkspaceClaim> {
    let workspace = execution.workspace()?;
    let name = claim_name(execution);
    let is_inherited = name != own_name(execution);
    let holds_files = job_steps(execution).any(|step| has_written(step) && (is_inherited || !step.inherited));
    let modes =
        if workspace.access_modes.is_empty() { &[AccessMode::ReadWriteOnce][..] } else { &workspace.access_modes };
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata(execution, &name),
        "spec": {
            "accessModes": modes,
            "storageClassName": workspace.storage_class_name,
            "resources": {"requests": {"storage": workspace.size}},
        },
    });
    Some(WorkspaceClaim { name, manifest: (!holds_files).then_some(manifest) })
}

/// The metadata of a claim that belongs to this Execution alone.
pub fn metadata(execution: &Execution, name: &str) -> Value {
    let labels = json!({marks::EXECUTION: marks::label(&execution.name_any()), marks::EXECUTION_UID: execution.uid()});
    json!({"name": name, "labels": labels, "ownerReferences": [execution.controller_owner_ref(&())]})
}

/// The value of `status.workspace` beside these steps. The name is stored with the first attempt, before the claim is made.
pub fn recorded_name(execution: &Execution, steps: &[StepStatus]) -> Option<String> {
    execution.workspace()?;
    let has_job = |step: &StepStatus| !step.inherited && step.work().iter().any(|work| work.job.is_some());
    let is_used = execution.all_steps().zip(steps).any(|(spec, step)| spec.job.is_some() && has_job(step));
    (is_used || stored_name(execution).is_some()).then(|| claim_name(execution))
}

/// The name of the claim, if the Execution has succeeded and the claim is yet to be deleted.
pub fn to_delete(execution: &Execution) -> Option<&str> {
    stored_name(execution).filter(|_| has_succeeded(execution))
}

/// Gives a retry its source's claim. `taken` already has the steps that it inherits.
pub fn inherit(taken: &mut Execution, source: &Execution) -> Result<(), Cause> {
    if taken.workspace().is_none() || source.workspace().is_none() {
        return Ok(());
    }
    // A source without a claim may have inherited Jobs from a run that succeeded, whose files are gone as well.
    if !has_succeeded(source) && stored_name(source).is_some() {
        // One that repeats every Job on purpose starts afresh, which is also the way on from a claim that was lost.
        let repeat = taken.spec.resume_from.as_ref().map_or(&[][..], |from| &from.repeat);
        let is_afresh = job_steps(source).any(|step| has_written(step) && repeat.contains(&step.name))
            && !job_steps(taken).any(has_written);
        taken.status.get_or_insert_default().workspace = stored_name(source).filter(|_| !is_afresh).map(str::to_owned);
        return Ok(());
    }
    let Some(writer) = job_steps(taken).find(|step| has_written(step)) else { return Ok(()) };
    if job_steps(taken).all(|step| step.phase.is_final()) {
        return Ok(());
    }
    let when = if has_succeeded(source) { "when the run succeeded" } else { "with an earlier run" };
    let message = format!(
        "the workspace of Execution {:?} was deleted {when}, with the files of step {:?}; run that step \
         again too, with resumeFrom.repeat (--from {})",
        source.name_any(),
        writer.name,
        writer.name,
    );
    Err(Cause::new(Reason::SourceNotResumable, message))
}

/// Adds the volume to a pod's spec, if the Execution has a workspace.
pub(super) fn mount(pod: &mut Value, execution: &Execution) {
    let Some(workspace) = execution.workspace() else { return };
    push(&mut pod["volumes"], json!({"name": VOLUME, "persistentVolumeClaim": {"claimName": claim_name(execution)}}));
    if let Some(group) = workspace.fs_group {
        or_default(&mut pod["securityContext"]["fsGroup"], group.into());
    }
    let mount = json!({"name": VOLUME, "mountPath": workspace.mount_path.as_deref().unwrap_or(MOUNT_PATH)});
    for container in super::containers(pod) {
        // A container that mounts the volume itself has chosen its own path.
        if container["volumeMounts"].as_array().is_none_or(|own| own.iter().all(|own| own["name"] != VOLUME)) {
            push(&mut container["volumeMounts"], mount.clone());
        }
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn claim_name(execution: &Execution) -> String {
    stored_name(execution).map_or_else(|| own_name(execution), str::to_owned)
}

fn stored_name(execution: &Execution) -> Option<&str> {
    execution.status.as_ref()?.workspace.as_deref()
}

fn own_name(execution: &Execution) -> String {
    marks::derived(&execution.name_any(), &execution.step_id(VOLUME))
}

fn has_succeeded(execution: &Execution) -> bool {
    execution.status.as_ref().is_some_and(|status| status.phase == Some(Phase::Succeeded))
}

fn job_steps(execution: &Execution) -> impl Iterator<Item = &StepStatus> {
    let steps = execution.all_steps().zip(execution.stored_steps().iter());
    steps.filter(|(spec, _)| spec.job.is_some()).map(|(_, step)| step)
}

/// Whether a Job of this step has succeeded, so that later steps count on its files.
fn has_written(step: &StepStatus) -> bool {
    match &step.for_each {
        Some(items) => items.succeeded > 0,
        None => step.has_succeeded(None) && !step.is_overridden(),
    }
}
