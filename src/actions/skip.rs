//! Has a step count as succeeded without doing its work, by appending to `spec.overrides`.

use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use super::{ActionError, Applied, ClusterClient, patch_params};
use crate::{
    api::{Execution, NoSuchWork, Override, StepKey},
    engine::{InvalidSpec, ignored_overrides, sizes},
    view,
};

/// Why a step is not skipped.
#[derive(Debug, thiserror::Error)]
pub enum SkipError {
    #[error("the Execution has ended; retry --skip {0} goes on without that step")]
    ExecutionEnded(String),
    #[error("a retry has taken the Execution's place; skip the step in {0}")]
    Retried(String),
    #[error("the Execution has no steps yet; redrive why says what it waits for")]
    NoSteps,
    #[error(transparent)]
    NoSuchWork(#[from] NoSuchWork),
    /// This holds what the operator would report.
    #[error("{0}")]
    NoEffect(String),
    #[error("{0} has been skipped already, with another output or note")]
    SkippedOtherwise(String),
    #[error("with this override, {0}")]
    SpecTooLarge(#[from] InvalidSpec),
}

/// Returns `None` if the Execution has this very override already.
pub async fn skip(
    cluster: &ClusterClient,
    execution: &Execution,
    entry: &Override,
) -> Result<Option<Applied>, ActionError> {
    if execution.spec.overrides.contains(entry) {
        return Ok(None);
    }
    let key = check(execution, entry)?;
    // If the step ends before the operator sees this, that reports the override as ignored.
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": execution.metadata.uid},
        {"op": "add", "path": "/spec/overrides/-", "value": entry},
    ]);
    let (api, patch) = (cluster.api::<Execution>(), Patch::<Value>::Json(serde_json::from_value(operations)?));
    api.patch_metadata(&execution.name_any(), &patch_params(), &patch).await.map_err(|error| cluster.explain(error))?;
    let warnings = Vec::from_iter(missing_output(execution, key).filter(|_| entry.output.is_none()));
    Ok(Some(Applied { started: None, warnings }))
}

/// Checks that the operator would act on this override, and returns what it names.
fn check(execution: &Execution, entry: &Override) -> Result<StepKey, SkipError> {
    if let Some(successor) = execution.successor() {
        return Err(SkipError::Retried(successor.to_owned()));
    }
    if execution.sections().0.is_empty() && !execution.has_ended() {
        return Err(SkipError::NoSteps);
    }
    let key = execution.find_work(&entry.step)?;
    if execution.has_ended() {
        return Err(SkipError::ExecutionEnded(entry.step.clone()));
    }
    if execution.spec.overrides.iter().any(|other| execution.find_work(&other.step).is_ok_and(|other| other == key)) {
        return Err(SkipError::SkippedOtherwise(entry.step.clone()));
    }
    let mut changed = execution.clone();
    changed.spec.overrides.insert(0, entry.clone());
    sizes::check_bytes(sizes::spec_bytes(&changed))?;
    changed.spec.overrides.truncate(1);
    ignored_overrides(&changed).pop().map_or(Ok(key), |why| Err(SkipError::NoEffect(why)))
}

/// A warning for a step that is skipped with no output, if another step reads that.
pub fn missing_output(execution: &Execution, key: StepKey) -> Option<String> {
    let name = &execution.step(key.step).name;
    // A retry keeps the output of a step whose undo is in doubt, and of items that have succeeded.
    let has_output =
        key.find(execution.stored_steps()).is_some_and(|work| work.output.is_some() && work.started_at.is_none());
    (view::is_output_read(execution, key.step) && !has_output)
        .then(|| format!("other steps read the output of {name:?}, and will find null"))
}
