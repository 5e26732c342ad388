//! The fields with which people repair an Execution: `resumeFrom`, `overrides` and `onFailure`.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Execution, ExecutionSpec, StepKey, StepStatus, is_unset, marks, schema, step::UNDO_SUFFIX, text, words};

/// The Execution that this one retries, called its source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ResumeFrom {
    /// An Execution of this namespace that has ended, or is blocked, tombstoned or suspended.
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub name: String,
    /// The source's UID. With it, a source that has been deleted is taken from the operator's history, and a later
    /// Execution of the same name is not taken for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64), pattern("^[-0-9a-zA-Z]+$"))]
    pub uid: Option<String>,
    /// Steps to run again under new idempotency keys although they have succeeded, with all the steps that need them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 63)))]
    pub repeat: Vec<String>,
}

impl ResumeFrom {
    /// Whether an Execution of its name is the source, and not a later one.
    pub(crate) fn may_be(&self, execution: &Execution) -> bool {
        self.uid.is_none() || execution.metadata.uid == self.uid
    }
}

/// What a retry has taken from its source, apart from the results of steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResumedFrom {
    /// The source's UID.
    pub uid: String,
    /// The parts of the source's spec that hold wherever this Execution's own spec is silent.
    #[schemars(schema_with = "schema::any_object")]
    pub spec: Arc<ExecutionSpec>,
    /// The Executions in which its steps have had their effects. A step's `origin` is a position in this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
    /// The steps that are repeated although their first effect was not undone. Nothing will undo that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_undone: Vec<String>,
}

/// An earlier Execution of a chain of retries, as the undos of its steps need to see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Origin {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// When it was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    /// Those of its params that have another value now.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "schema::any_object")]
    pub params: Map<String, Value>,
    /// Whether all of its `steps` succeeded. That work is finished, and is not undone if a retry fails.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub succeeded: bool,
}

/// Has a step count as succeeded without doing its work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Override {
    /// A step such as ship, an item such as `ship[3]`, or an undo such as reserve.undo.
    #[schemars(length(min = 1, max = 80))]
    pub step: String,
    /// What later steps read as its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub output: Option<Value>,
    /// Why, for the record. It becomes the step's message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub note: Option<String>,
}

words! {
    /// What a step's failure does to its Execution.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    OnFailure { Fail, Park }
}

/// A name that no step, item or undo of an Execution has.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoSuchWork {
    #[error("no step is named {name:?}{suggestion}")]
    Step { name: String, suggestion: String },
    #[error("step {0:?} has no undo")]
    Undo(String),
    #[error("step {0:?} has no forEach, and so no items")]
    Items(String),
    #[error("{0:?} does not name an item; write its index from 0, as in ship[3]")]
    Index(String),
}

impl Execution {
    /// The name of the Execution that has claimed this one as its source.
    pub(crate) fn successor(&self) -> Option<&str> {
        let [name, claim] =
            [marks::RESUMED_AS, marks::CLAIM].map(|mark| self.annotations().get(mark).map(String::as_str));
        marks::successor(name, claim, self.metadata.uid.as_deref().unwrap_or_default())
    }

    /// The value of [`marks::CLAIM`] by which this Execution claims `source`.
    pub(crate) fn claim_on(&self, source: &Self) -> String {
        [source, self].map(|execution| execution.uid().unwrap_or_default()).join("/")
    }

    /// Whether this very object, and not an earlier one of its name, is the successor of `source`.
    pub(crate) fn has_claimed(&self, source: &Self) -> bool {
        source.successor().is_some() && source.annotations().get(marks::CLAIM) == Some(&self.claim_on(source))
    }

    /// Whether this is a retry of `source`, and has claimed it. Anyone who may edit the source can annotate it, so the
    /// claim alone does not show that.
    pub(crate) fn is_successor_of(&self, source: &Self) -> bool {
        self.has_claimed(source)
            && self.spec.resume_from.as_ref().map(|from| &from.name) == source.metadata.name.as_ref()
    }

    pub(crate) fn resumed_from(&self) -> Option<&ResumedFrom> {
        self.status.as_ref()?.resumed_from.as_deref()
    }

    /// The earlier Execution in which this step or item has had its effect, if it was not this one.
    pub(crate) fn origin_of(&self, work: &StepStatus) -> Option<&Origin> {
        self.resumed_from()?.origins.get(work.origin?)
    }

    /// The name of its source, until it has taken over from that.
    pub(crate) fn awaited_source(&self) -> Option<&str> {
        Some(&self.spec.resume_from.as_ref().filter(|_| self.inherited_spec().is_none())?.name)
    }

    /// Finds what an override names. An item of an undo may be written `ship.undo[3]` or `ship[3].undo`.
    pub(crate) fn find_work(&self, name: &str) -> Result<StepKey, NoSuchWork> {
        let bad_index = || NoSuchWork::Index(name.to_owned());
        let (without_index, item) = match name.split_once('[') {
            Some((before, rest)) => {
                let (index, after) = rest.split_once(']').ok_or_else(bad_index)?;
                (format!("{before}{after}"), Some(index.parse().map_err(|_| bad_index())?))
            }
            None => (name.to_owned(), None),
        };
        let step_name = without_index.strip_suffix(UNDO_SUFFIX).unwrap_or(&without_index);
        let (steps, finally) = self.sections();
        let Some(step) = steps.iter().chain(finally).find(|step| step.name == step_name) else {
            let suggestion = text::did_you_mean(step_name, steps.iter().chain(finally).map(|step| step.name.as_str()));
            return Err(NoSuchWork::Step { name: step_name.to_owned(), suggestion });
        };
        if item.is_some() && step.for_each.is_none() {
            return Err(NoSuchWork::Items(step.name.clone()));
        }
        let position = self.all_steps().position(|step| step.name == without_index);
        Ok(StepKey { step: position.ok_or_else(|| NoSuchWork::Undo(step.name.clone()))?, item })
    }
}
