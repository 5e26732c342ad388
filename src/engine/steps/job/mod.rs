//! The `job` step: the Job that it asks for, and what a Job and its pods say of an attempt.

mod manifest;
mod observation;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use k8s_openapi::api::{batch::v1::JobSpec, core::v1::Container};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use self::manifest::{Form, Place, Schema};
pub use self::observation::{JobFacts, JobObservation, JobState, PodFacts, STOPPING};
use crate::api::{Execution, JobStep, Reason, marks};
use crate::engine::{
    Cause, InvalidSpec,
    expr::{Expr, Scope},
    sizes,
};

static CONTAINER: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(Container).to_value());
static JOB_SPEC: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(JobSpec).to_value());

/// A `job` step, compiled.
#[derive(Debug)]
pub struct Job {
    path: String,
    form: Form,
    is_container: bool,
}

impl Job {
    pub fn compile(step: &JobStep, path: &str) -> Result<Self, InvalidSpec> {
        let (field, fields, root) = match (&step.container, &step.job_spec) {
            (Some(container), None) => ("container", container, &*CONTAINER),
            (None, Some(spec)) => ("jobSpec", spec, &*JOB_SPEC),
            _ => return Err(InvalidSpec::new(path, "a job needs exactly one of container and jobSpec")),
        };
        let (path, value) = (format!("{path}.{field}"), Value::Object(fields.clone()));
        let form = Form::compile(&value, Schema { root, own: root }, Place::Plain, &path)?;
        if fields.contains_key("ttlSecondsAfterFinished") {
            let problem = "the Job could be gone before its result is read; use spec.ttl, which deletes its Jobs too";
            return Err(InvalidSpec::new(&format!("{path}.ttlSecondsAfterFinished"), problem));
        }
        let (needed, pointer) = match field {
            "container" => ("image", "/image"),
            _ => ("template.spec.containers", "/template/spec/containers"),
        };
        if value.pointer(pointer).is_none_or(Value::is_null) {
            return Err(InvalidSpec::new(&path, format!("{needed} is missing")));
        }
        Ok(Self { path, form, is_container: step.container.is_some() })
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        self.form.exprs()
    }

    pub fn manifest(&self, scope: &Scope, name: &str, owner: &Execution, step: &str) -> Result<Value, Cause> {
        let mut spec = self.form.fill(scope)?;
        if self.is_container {
            or_default(&mut spec["name"], json!("main"));
            spec = json!({"template": {"spec": {"containers": [spec]}}});
        }
        // It is the step's `retry` that tries again, where status shows it.
        if spec["backoffLimitPerIndex"].is_null() {
            or_default(&mut spec["backoffLimit"], json!(0));
        }
        or_default(&mut spec["template"]["spec"]["restartPolicy"], json!("Never"));
        let labels = [
            (marks::EXECUTION_UID, owner.uid().unwrap_or_default()),
            (marks::EXECUTION, marks::label(&owner.name_any())),
            (marks::STEP, step.to_owned()),
        ];
        let mut metadata = json!({"name": name, "ownerReferences": [owner.controller_owner_ref(&())]});
        for (label, value) in labels {
            metadata["labels"][label] = value.clone().into();
            spec["template"]["metadata"]["labels"][label] = value.into();
        }
        if sizes::stored_bytes(&spec) > sizes::REQUEST_BYTES {
            let message = format!("{}: the Job takes more than 1 MiB; pass large data by reference", self.path);
            return Err(Cause::new(Reason::InvalidJob, message));
        }
        Ok(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}))
    }
}

fn or_default(field: &mut Value, default: Value) {
    if field.is_null() {
        *field = default;
    }
}
