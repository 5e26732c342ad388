//! What a step's expressions can read.

use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::graph::Graph;
use crate::{
    api::{StepKey, marks},
    engine::{Cause, callback::CallbackError, expr::Scope, plan::StepReads},
};

impl Graph<'_> {
    /// The scope of `when` and `forEach.items`, which are evaluated as the step starts.
    pub fn start_scope(&self, step: usize) -> Scope {
        self.scope_for(&self.plan().steps[step].start_reads)
    }

    /// The scope of the other expressions of a step or an item.
    pub fn scope(&self, key: StepKey) -> Result<Scope, Cause> {
        let reads = &self.plan().steps[key.step].work_reads;
        let mut scope = self.scope_for(reads);
        if let Some(index) = key.item {
            scope.bind("index", &index.into());
            if reads.item {
                scope.bind("item", self.item_list(key.step)?.get(index).unwrap_or(&Value::Null));
            }
        }
        Ok(scope)
    }

    fn scope_for(&self, reads: &StepReads) -> Scope {
        let mut scope = Scope::new();
        let meta = &self.execution().metadata;
        if reads.params {
            scope.bind("params", &Value::Object(self.execution().params()));
        }
        let steps = reads.steps.iter().map(|step| &self.steps()[*step]);
        let steps: Map<_, _> =
            steps.map(|step| (step.name.clone(), json!({"phase": step.phase, "output": step.output}))).collect();
        scope.bind("steps", &Value::Object(steps));

        let scheduled_at = self.execution().annotations().get(marks::SCHEDULED_AT);
        let execution = json!({
            "name": meta.name,
            "namespace": meta.namespace,
            "uid": meta.uid,
            "createdAt": meta.creation_timestamp,
            "scheduledAt": scheduled_at.map_or_else(|| json!(meta.creation_timestamp), |at| json!(at)),
            "outcome": self.outcome(),
        });
        scope.bind("execution", &execution);

        let callbacks = self.observed().callbacks.clone();
        let [namespace, name, uid] =
            [&meta.namespace, &meta.name, &meta.uid].map(|part| part.clone().unwrap_or_default());
        scope.define("callbackUrl", move |type_| match &callbacks {
            Some(callbacks) => callbacks.url(&namespace, &name, &uid, type_),
            None => Err(CallbackError::NoPublicUrl),
        });
        scope
    }
}
