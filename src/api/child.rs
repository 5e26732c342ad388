//! The `run` step, and how a child Execution knows its parent.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Execution, StepPhase, marks, schema};

/// One child Execution for each attempt. A further attempt goes on from the step at which the last one failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunStep {
    /// The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
    #[schemars(length(min = 1))]
    pub template: String,
    /// The child's params. Any string in them may hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "schema::any_object")]
    pub params: Map<String, Value>,
}

/// A child's place in its tree of Executions. It is the JSON in the annotation [`marks::LINEAGE`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// The UID of the Execution at the top.
    pub root: String,
    /// How many ancestors it has.
    pub depth: usize,
    /// The concurrency keys that its ancestors hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
}

impl Execution {
    /// The Execution whose `run` step has started this one.
    fn parent(&self) -> Option<&OwnerReference> {
        let parent = self.owner_references().iter().find(|owner| owner.kind == "Execution")?;
        self.labels().contains_key(marks::PARENT).then_some(parent)
    }

    pub(crate) fn parent_uid(&self) -> Option<&str> {
        Some(&self.parent()?.uid)
    }

    /// Whether its parent has created it. Someone else's retry of a child has that parent too, but no step.
    pub(crate) fn is_made_by_parent(&self) -> bool {
        self.parent().is_some() && self.labels().contains_key(marks::STEP)
    }

    pub(crate) fn parent_name(&self) -> Option<&str> {
        Some(&self.parent()?.name)
    }

    /// The child that holds this Execution up, or that it has failed for.
    pub(crate) fn child_at_fault(&self) -> Option<&str> {
        let status = self.status.as_ref()?;
        let step = self.stored_steps().iter().find(|step| Some(&step.name) == status.step.as_ref())?;
        let work = step.work().iter().find(|work| work.phase == step.phase && work.phase != StepPhase::Running)?;
        Some(&work.child.as_ref().filter(|child| child.created_at.is_some())?.name)
    }

    pub(crate) fn lineage(&self) -> Option<Lineage> {
        serde_json::from_str(self.annotations().get(marks::LINEAGE)?).ok()
    }

    /// The lineage that its children get.
    pub(crate) fn lineage_of_children(&self) -> Lineage {
        let mut lineage =
            self.lineage().unwrap_or_else(|| Lineage { root: self.uid().unwrap_or_default(), ..Lineage::default() });
        lineage.depth = lineage.depth.saturating_add(1);
        lineage.keys.extend(self.concurrency_status().map(|status| status.key.clone()));
        lineage
    }
}
