//! What a step's expressions can read.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{graph::Graph, memo::ItemList};
use crate::{
    api::{Omitted, Reason, StepKey, StepStatus, marks},
    engine::{
        Callback, Cause,
        callback::CallbackError,
        expr::{Scope, SharedValue, UnreadablePart},
        outcome::Output,
        plan::StepReads,
    },
};

/// An output as expressions read it. An expression that uses a part which was not kept fails.
pub fn readable(output: &Output) -> SharedValue {
    let parts = output.omitted.iter().map(|omitted| unreadable_part(Vec::new(), "output", omitted));
    SharedValue::with_unreadable(&output.value, &Vec::from_iter(parts))
}

/// The parts of a step's output that were not kept, by their paths in `steps`.
fn unreadable_parts(step: &StepStatus) -> Vec<UnreadablePart> {
    let path = || vec![step.name.clone(), "output".to_owned()];
    let name = || format!("steps.{}.output", step.name);
    let mut parts = Vec::new();
    for omitted in &step.omitted {
        if omitted.items.is_empty() {
            parts.push(unreadable_part(path(), &name(), omitted));
        }
        parts.extend(omitted.items.iter().map(|index| {
            unreadable_part([path(), vec![index.to_string()]].concat(), &format!("{}[{index}]", name()), omitted)
        }));
    }
    parts
}

/// `path` leads to the output that lacks the part, and `name` is how an expression would write that output.
fn unreadable_part(mut path: Vec<String>, name: &str, omitted: &Omitted) -> UnreadablePart {
    path.extend(omitted.field.clone());
    let field = omitted.field.as_ref().map(|field| format!(".{field}")).unwrap_or_default();
    UnreadablePart { path, message: format!("{name}{field} cannot be read: {}", omitted.message) }
}

impl Graph<'_> {
    /// The scope of `when` and `forEach.items`, which are evaluated as the step starts.
    pub fn start_scope(&self, step: usize) -> Scope {
        self.scope_of(&self.plan().steps[step].start_reads)
    }

    pub fn scope_of(&self, reads: &StepReads) -> Scope {
        self.scope_for(reads, self.convert_steps(reads))
    }

    /// The scope of the other expressions of a step or an item.
    pub fn scope(&self, key: StepKey) -> Result<Scope, Cause> {
        let reads = &self.plan().steps[key.step].work_reads;
        let mut scope = self.scope_for(reads, self.steps_variable(key.step, || self.convert_steps(reads)));
        if let Some(index) = key.item {
            scope.bind("index", &index.into());
            if reads.item {
                let items = self.item_list(self.plan().source_of_items(key.step).unwrap_or(key.step))?;
                self.check_item_to_undo(key, items.get(index))?;
                scope.bind("item", items.get(index).unwrap_or(&Value::Null));
            }
        }
        if let Some(output) = self.output_to_undo(key) {
            scope.share("output", readable(&output));
        }
        if let Some(origin) = self.origin_to_undo(key) {
            let mut params = self.execution().params();
            params.extend(origin.params.clone());
            scope.bind("params", &Value::Object(params));
            scope.bind("execution", &self.describe(&origin.name, &origin.uid, origin.created_at));
        }
        Ok(scope)
    }

    /// The items of a step. All that they follow from has ended, so they are the same at each reconcile.
    pub fn item_list(&self, step: usize) -> ItemList {
        let items = self.plan().steps[step].items.as_ref();
        self.observed()
            .memo
            .items(step, || items.map_or(Ok(Vec::new()), |items| Ok(self.start_scope(step).list(items)?)))
    }

    fn convert_steps(&self, reads: &StepReads) -> SharedValue {
        let steps = reads.steps.iter().map(|step| &self.steps()[*step]);
        let fields = |step: &StepStatus| {
            let reason = step.reason.map_or("", Reason::as_str);
            json!({"phase": step.phase, "output": step.output, "reason": reason, "message": step.message, "attempts": step.attempts})
        };
        let unreadable: Vec<_> = steps.clone().flat_map(unreadable_parts).collect();
        let steps: Map<_, _> = steps.map(|step| (step.name.clone(), fields(step))).collect();
        SharedValue::with_unreadable(&Value::Object(steps), &unreadable)
    }

    /// The value of `execution`.
    fn describe(&self, name: &str, uid: &str, created_at: Option<Timestamp>) -> Value {
        let scheduled_at = self.execution().annotations().get(marks::SCHEDULED_AT);
        json!({
            "name": name,
            "namespace": self.execution().metadata.namespace,
            "uid": uid,
            "createdAt": created_at,
            "scheduledAt": scheduled_at.map_or_else(|| json!(created_at), |at| json!(at)),
            "outcome": self.outcome(),
        })
    }

    fn scope_for(&self, reads: &StepReads, steps: SharedValue) -> Scope {
        let mut scope = Scope::new();
        let meta = &self.execution().metadata;
        if reads.params {
            scope.share("params", self.observed().memo.params(|| Value::Object(self.execution().params())));
        }
        scope.share("steps", steps);

        let [namespace, name, uid] =
            [&meta.namespace, &meta.name, &meta.uid].map(|part| part.clone().unwrap_or_default());
        scope.bind("execution", &self.describe(&name, &uid, meta.creation_timestamp.as_ref().map(|at| at.0)));

        let callbacks = self.observed().callbacks.clone();
        let is_retry = self.execution().spec.resume_from.is_some();
        scope.define("callbackUrl", move |type_| match &callbacks {
            Some(callbacks) => {
                callbacks.url(&namespace, &name, &Callback { uid: uid.clone(), type_: type_.to_owned(), is_retry })
            }
            None => Err(CallbackError::NoPublicUrl),
        });
        scope
    }
}
