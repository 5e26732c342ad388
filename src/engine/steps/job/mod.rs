//! The `job` step: the Job that it asks for, and what a Job and its pods say of an attempt.

mod manifest;
mod observation;
mod result;
#[cfg(test)]
mod tests;
pub mod workspace;

use std::sync::LazyLock;

use k8s_openapi::api::{batch::v1::JobSpec, core::v1::Container};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use self::manifest::{Expansion, ManifestTemplate, SchemaNode};
pub use self::observation::{JobFacts, JobObservation, JobState, PodFacts, STOPPING};
pub use self::result::PrintedResult;
use super::{AttemptId, Effect, Observation, StepKind, TrackedState, TrackedStatus, TrackedStep};
use crate::{
    api::{Duration, JobStep, Reason, marks},
    engine::{
        Cause, ErrorCode, InvalidSpec,
        expr::{Expr, Scope},
        outcome::RetryableFailure,
        sizes,
    },
};

static CONTAINER: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(Container).to_value());
static JOB_SPEC: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(JobSpec).to_value());

/// A `job` step, compiled.
#[derive(Debug)]
pub struct JobTemplate {
    path: String,
    manifest: ManifestTemplate,
    is_container: bool,
}

impl StepKind for JobTemplate {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        self.manifest.exprs().into_iter().map(|expr| (expr, None)).collect()
    }
}

impl TrackedStep for JobTemplate {
    fn noun(&self) -> &'static str {
        "Job"
    }

    fn object(&self, scope: &Scope, attempt: &AttemptId) -> Result<(String, Effect), Cause> {
        let (name, step) = (attempt.object_name(), &attempt.execution.step(attempt.key.step).name);
        let manifest = self.manifest(scope, &name, attempt, step)?;
        Ok((name, Effect::Job(manifest)))
    }

    fn interpret(&self, name: &str, observation: &Observation) -> TrackedStatus {
        let Observation::Job(job) = observation else { unreachable!("a Job is observed as a Job") };
        let failure = |message: String| RetryableFailure {
            cause: Cause::new(Reason::JobFailed, message),
            code: ErrorCode::JobFailed,
            retry_after: None,
        };
        let state = match &job.state {
            JobState::Starting => TrackedState::Starting,
            JobState::Queued => {
                let message = format!("Job {name} is suspended, as by a queue that is yet to admit it");
                TrackedState::Queued(Cause::new(Reason::Queued, message))
            }
            JobState::Running => TrackedState::Running,
            JobState::Stuck(cause) => {
                TrackedState::Stuck { cause: cause.clone(), is_guess: job.unexplained_uid.is_some() }
            }
            JobState::Succeeded(output) => TrackedState::Succeeded(output.clone()),
            JobState::Failed(why) => TrackedState::Failed(failure(format!("Job {name} failed: {why}"))),
            JobState::FailedForGood(why) => {
                TrackedState::FailedForGood(failure(format!("Job {name} failed: {why}")).cause)
            }
            JobState::Absent { has_pods } => TrackedState::Absent {
                failure: failure(format!("Job {name} was deleted before it ended")),
                has_leftovers: *has_pods,
            },
        };
        TrackedStatus { state, has_started: job.has_run, changes_at: job.changes_at }
    }

    fn stop_timeout(&self) -> Option<Duration> {
        Some(STOPPING)
    }
}

impl JobTemplate {
    pub fn compile(step: &JobStep, path: &str) -> Result<Self, InvalidSpec> {
        let (field, fields, root) = match (&step.container, &step.job_spec) {
            (Some(container), None) => ("container", container, &*CONTAINER),
            (None, Some(spec)) => ("jobSpec", spec, &*JOB_SPEC),
            _ => return Err(InvalidSpec::new(path, "a job needs exactly one of container and jobSpec")),
        };
        let path = format!("{path}.{field}");
        let value = Value::Object(fields.clone());
        let manifest = ManifestTemplate::compile(&value, SchemaNode { root, own: root }, Expansion::Plain, &path)?;
        if step.container.is_some() && fields.contains_key(JobStep::TTL) {
            let problem = "a container has no such field; use jobSpec, or spec.ttl, which deletes the Jobs too";
            return Err(InvalidSpec::new(&format!("{path}.{}", JobStep::TTL), problem));
        }
        let (needed, pointer) = match field {
            "container" => ("image", "/image"),
            _ => ("template.spec.containers", "/template/spec/containers"),
        };
        if value.pointer(pointer).is_none_or(Value::is_null) {
            return Err(InvalidSpec::new(&path, format!("{needed} is missing")));
        }
        Ok(Self { path, manifest, is_container: step.container.is_some() })
    }

    fn manifest(&self, scope: &Scope, name: &str, attempt: &AttemptId, step: &str) -> Result<Value, Cause> {
        let owner = attempt.execution;
        let mut spec = self.manifest.fill(scope)?;
        if self.is_container {
            or_default(&mut spec["name"], json!("main"));
            spec = json!({"template": {"spec": {"containers": [spec]}}});
        }
        // It is the step's `retry` that tries again, where status shows it.
        if spec["backoffLimitPerIndex"].is_null() {
            or_default(&mut spec["backoffLimit"], json!(0));
        }
        or_default(&mut spec["template"]["spec"]["restartPolicy"], json!("Never"));
        // `serviceAccount` is the field's old name, which Kubernetes still honours.
        let pod = &mut spec["template"]["spec"];
        if let Some(account) = owner.service_account_name().filter(|_| pod["serviceAccount"].is_null()) {
            or_default(&mut pod["serviceAccountName"], json!(account));
        }
        for container in containers(&mut spec["template"]["spec"]) {
            // The kubelet then reports the end of the log of a container that fails, with no request of ours.
            or_default(&mut container["terminationMessagePolicy"], json!("FallbackToLogsOnError"));
        }
        workspace::mount(&mut spec["template"]["spec"], owner);
        let annotations = &mut spec["template"]["metadata"]["annotations"];
        annotations[marks::ATTEMPT] = attempt.serial.to_string().into();
        if let Some(index) = attempt.key.item {
            annotations[marks::ITEM] = index.to_string().into();
        }
        let labels = [
            (marks::EXECUTION_UID, owner.uid().unwrap_or_default()),
            (marks::EXECUTION, marks::label(&owner.name_any())),
            (marks::STEP, marks::label(step)),
        ];
        let mut metadata = json!({"name": name, "ownerReferences": [owner.controller_owner_ref(&())]});
        for (label, value) in labels {
            metadata["labels"][label] = value.clone().into();
            spec["template"]["metadata"]["labels"][label] = value.into();
        }
        // Kubernetes could delete the Job before its result is read, so the controller sets this only afterwards. A
        // value that is not valid stays where it is, for the API server to refuse.
        if let Some(seconds) = spec[JobStep::TTL].as_u64().filter(|seconds| i32::try_from(*seconds).is_ok()) {
            metadata["annotations"][marks::JOB_TTL] = seconds.to_string().into();
            spec.as_object_mut().and_then(|fields| fields.remove(JobStep::TTL));
        }
        if sizes::stored_bytes(&spec) > sizes::REQUEST_BYTES {
            let message = format!("{}: the Job takes more than 1 MiB; pass large data by reference", self.path);
            return Err(Cause::new(Reason::InvalidJob, message));
        }
        Ok(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}))
    }
}

/// The containers and init containers of a pod's spec.
fn containers(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = pod.as_object_mut().into_iter().flatten();
    let lists = fields.filter(|(name, _)| matches!(name.as_str(), "containers" | "initContainers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

fn or_default(field: &mut Value, default: Value) {
    if field.is_null() {
        *field = default;
    }
}
