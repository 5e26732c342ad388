//! The `Execution` resource and its spec.

use jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Backoff, BackoffConfig, Concurrency, Duration, Event, ExecutionStatus, ExecutionTemplateSpec, GiveUp, OnFailure,
    Override, Phase, ResumeFrom, Step, StepList, Workspace, is_unset, marks, schema,
};

/// The steps to run, and how long to keep trying when they are blocked.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "redrive.dev",
    version = "v1alpha1",
    kind = "Execution",
    namespaced,
    status = "ExecutionStatus",
    category = "redrive",
    doc = "A small durable workflow. It finishes, or it is tombstoned, says why, and resumes on the next real event.",
    selectable = ".status.phase",
    selectable = ".status.reason",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Done", type_ = "string", json_path = ".status.done"),
    printcolumn(name = "Step", type_ = "string", json_path = ".status.step"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Noops", type_ = "integer", json_path = ".status.budget.noops"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "GiveUps", type_ = "integer", json_path = ".status.budget.giveUps", priority = 1),
    printcolumn(name = "Tombstoned", type_ = "date", json_path = ".status.tombstonedAt", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.steps) ? !has(self.template) : has(self.template) || has(self.resumeFrom)",
        "message": "an Execution needs exactly one of steps and template",
    },
    {
        "rule": "has(self.steps) == has(oldSelf.steps) && has(self.finally) == has(oldSelf.finally) \
            && has(self.template) == has(oldSelf.template)",
        "message": "steps, finally and template cannot be edited: create a new Execution",
    },
    {
        "rule": "has(self.resumeFrom) ? has(oldSelf.resumeFrom) && self.resumeFrom == oldSelf.resumeFrom : !has(oldSelf.resumeFrom)",
        "message": "resumeFrom cannot be edited: create a new Execution",
    },
    {
        "rule": "has(self.output) ? has(oldSelf.output) && self.output == oldSelf.output : !has(oldSelf.output)",
        "message": "output cannot be edited: create a new Execution",
    },
    {
        "rule": "has(self.concurrency) ? has(oldSelf.concurrency) && self.concurrency == oldSelf.concurrency : !has(oldSelf.concurrency)",
        "message": "concurrency cannot be edited: create a new Execution",
    },
    {
        "rule": "has(self.serviceAccountName) ? has(oldSelf.serviceAccountName) \
            && self.serviceAccountName == oldSelf.serviceAccountName : !has(oldSelf.serviceAccountName)",
        "message": "serviceAccountName cannot be edited: create a new Execution",
    },
    {
        "rule": "has(self.workspace) ? has(oldSelf.workspace) && self.workspace == oldSelf.workspace : !has(oldSelf.workspace)",
        "message": "workspace cannot be edited: create a new Execution",
    },
    {
        "rule": "!has(oldSelf.checkpointEvery) || has(self.checkpointEvery)",
        "message": "checkpointEvery cannot be removed: create a new Execution",
    },
    {
        "rule": "!has(oldSelf.cancel) || !oldSelf.cancel || (has(self.cancel) && self.cancel)",
        "message": "cancel cannot be unset: create a new Execution",
    },
]))]
#[non_exhaustive]
pub struct ExecutionSpec {
    /// Values that expressions read as `params`. Cannot be edited.
    #[serde(default)]
    #[schemars(schema_with = "schema::any_object", extend("x-kubernetes-validations" = schema::rule(
        "self == oldSelf",
        "params cannot be edited: create a new Execution",
    )))]
    pub params: Map<String, Value>,
    /// What to do. Steps run side by side, unless one `needs` another. Cannot be edited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 200), extend("x-kubernetes-validations" = schema::rule(
        "self == oldSelf",
        "steps cannot be edited: create a new Execution",
    )))]
    pub steps: Vec<Step>,
    /// Instead of steps, the name of an ExecutionTemplate of this namespace. It is copied into status at the
    /// start, and this spec's own values win over it. Cannot be edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(schema::NAME), extend("x-kubernetes-validations" = schema::rule(
        "self == oldSelf",
        "template cannot be edited: create a new Execution",
    )))]
    pub template: Option<String>,
    /// Steps that run afterwards, whether the others succeeded, failed or were cancelled. They read which it was as
    /// `execution.outcome`. Cannot be edited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), extend("x-kubernetes-validations" = schema::rule(
        "self == oldSelf",
        "finally cannot be edited: create a new Execution",
    )))]
    pub finally: Vec<Step>,
    /// The service account of this namespace that resource steps act as, and that Jobs run under unless they name
    /// another. Default: default. Cannot be edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub service_account_name: Option<String>,
    /// Makes this a retry of another Execution. It inherits that one's events and the steps that succeeded there, and
    /// takes from its spec what this spec leaves out. Cannot be edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_from: Option<ResumeFrom>,
    /// Steps that count as succeeded without doing their work. `redrive skip` appends to this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 1000),
        extend("default" = [], "x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["step"]),
    )]
    pub overrides: Vec<Override>,
    /// Fail: a step's failure fails the Execution, and has its steps undone. Park: the step is blocked instead, until
    /// someone wakes, skips, retries or cancels. Default: Fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// CEL on `params` and `steps`, which gives status.output when the Execution succeeds. A parent reads it as the output
    /// of its `run` step. Cannot be edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub output: Option<String>,
    /// Lets only so many Executions with the same key run at a time. Cannot be edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,
    /// A volume that all of its Jobs mount. Cannot be edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// This long after its creation, running steps are stopped, undos and `finally` run, and the Execution fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub deadline: Option<Duration>,
    /// While it makes quick calls, status is written only this often. After a crash, the calls since the last write are
    /// sent again, with the same idempotency keys. Default: status is written before each call. Cannot be removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub checkpoint_every: Option<Duration>,
    /// When the Execution is deleted, with its Jobs and children, after it has ended. Default: never.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub ttl: Ttl,
    /// While true, nothing new starts, and nothing is polled. What is under way ends by itself.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub suspend: bool,
    /// Stops the running steps, runs the undos and `finally`, and ends the Execution as Cancelled. Cannot be unset.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub cancel: bool,
    /// What has happened outside. Other systems append to this list; leave it out of manifests,
    /// because applying `events: []` erases it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = Event::MAX_COUNT),
        extend("default" = [], "x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["id"]),
    )]
    pub events: Vec<Event>,
    /// How often blocked steps are polled. The wait is `pollInterval × 2^noops`, up to `maxBackoff`.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub backoff: Backoff,
    /// When polling ends and the Execution is tombstoned: at whichever bound comes first.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub give_up: GiveUp,
}

/// How long an Execution is kept after its end. A tombstone is not an end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ttl {
    /// After it has succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<Duration>,
    /// After it has failed or been cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<Duration>,
}

/// Its spec, what it has inherited of its source's, and its copy of a template, read as one. They win in that order.
impl Execution {
    pub(crate) fn template(&self) -> Option<&ExecutionTemplateSpec> {
        self.status.as_ref()?.template.as_deref()
    }

    pub(crate) fn inherited_spec(&self) -> Option<&ExecutionSpec> {
        Some(&self.status.as_ref()?.resumed_from.as_ref()?.spec)
    }

    /// Its own spec, and then the inherited one.
    pub(crate) fn specs(&self) -> impl DoubleEndedIterator<Item = &ExecutionSpec> {
        [&self.spec].into_iter().chain(self.inherited_spec())
    }

    pub(crate) fn template_name(&self) -> Option<&str> {
        self.specs().find_map(|spec| spec.template.as_deref())
    }

    /// The name of its template, until that has been copied into status.
    pub(crate) fn missing_template(&self) -> Option<&str> {
        self.template_name().filter(|_| self.template().is_none())
    }

    /// `steps` and `finally`. There are none until its template and its source have been taken in.
    pub(crate) fn sections(&self) -> (&[Step], &[Step]) {
        if self.missing_template().is_some() || self.awaited_source().is_some() {
            return (&[], &[]);
        }
        let of_template = self.template().map(|template| (&template.steps, &template.finally));
        let layers = || self.specs().map(|spec| (&spec.steps, &spec.finally)).chain(of_template);
        let steps = layers().map(|(steps, _)| steps).find(|steps| !steps.is_empty());
        let finally = layers().map(|(_, finally)| finally).find(|finally| !finally.is_empty());
        (steps.map_or(&[], Vec::as_slice), finally.map_or(&[], Vec::as_slice))
    }

    /// `steps`, `finally` and the undos, in the order of their positions.
    pub(crate) fn all_steps(&self) -> impl Iterator<Item = &Step> + Clone {
        let (steps, finally) = self.sections();
        steps.iter().chain(finally).chain(Step::undos(steps).map(|(_, undo)| undo))
    }

    /// The step at this position.
    pub(crate) fn step(&self, position: usize) -> &Step {
        self.all_steps().nth(position).expect("positions are taken from these steps")
    }

    /// Text that is unique to the step or item of this name, among all Executions.
    pub(crate) fn step_id(&self, name: &str) -> String {
        format!("{}/{name}", self.metadata.uid.as_deref().unwrap_or_default())
    }

    pub(crate) fn stored_steps(&self) -> StepList<'_> {
        self.status.as_ref().map(StepList::from).unwrap_or_default()
    }

    pub(crate) fn params(&self) -> Map<String, Value> {
        let defaults = self.template().into_iter().flat_map(|template| &template.params);
        let given = self.specs().rev().flat_map(|spec| &spec.params);
        defaults.chain(given).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub(crate) fn backoff_config(&self, defaults: BackoffConfig) -> BackoffConfig {
        let shared = self.template().map(|template| defaults.overridden_by(&template.backoff, &template.give_up));
        let overridden =
            |config: BackoffConfig, spec: &ExecutionSpec| config.overridden_by(&spec.backoff, &spec.give_up);
        self.specs().rev().fold(shared.unwrap_or(defaults), overridden)
    }

    /// The expression that gives `status.output`.
    pub(crate) fn output(&self) -> Option<&str> {
        self.specs().find_map(|spec| spec.output.as_deref()).or_else(|| self.template()?.output.as_deref())
    }

    /// The service account that it names, if it names one.
    pub(crate) fn service_account_name(&self) -> Option<&str> {
        let own = self.specs().find_map(|spec| spec.service_account_name.as_deref());
        own.or_else(|| self.template()?.service_account_name.as_deref())
    }

    pub(crate) fn parks_failures(&self) -> bool {
        self.specs().find_map(|spec| spec.on_failure).or_else(|| self.template()?.on_failure) == Some(OnFailure::Park)
    }

    pub(crate) fn checkpoint_every(&self) -> Option<Duration> {
        self.specs().find_map(|spec| spec.checkpoint_every).or_else(|| self.template()?.checkpoint_every)
    }

    pub(crate) fn deadline_at(&self) -> Option<Timestamp> {
        let deadline = self.specs().find_map(|spec| spec.deadline).or_else(|| self.template()?.deadline)?;
        Some(deadline.after(self.metadata.creation_timestamp.as_ref()?.0))
    }

    /// When its `ttl` has it deleted.
    pub(crate) fn expires_at(&self) -> Option<Timestamp> {
        // A child goes with its parent, which needs it in order to start it only once, and to resume it in a retry.
        if self.parent_uid().is_some() {
            return None;
        }
        let status = self.status.as_ref().filter(|_| !self.annotations().contains_key(marks::UNRECORDED))?;
        let of = |ttl: Ttl| if status.phase == Some(Phase::Succeeded) { ttl.succeeded } else { ttl.failed };
        let ttl = self.specs().find_map(|spec| of(spec.ttl)).or_else(|| of(self.template()?.ttl))?;
        Some(ttl.after(status.finished_at?)).max(self.kept_until())
    }

    /// The time before which neither its `ttl` nor a schedule's `historyLimit` deletes it.
    pub(crate) fn kept_until(&self) -> Option<Timestamp> {
        self.annotations().get(marks::KEEP_UNTIL)?.parse().ok()
    }

    /// The name of the retry for which it ends early. Once it has begun to, that holds even if the claim is withdrawn.
    pub(crate) fn superseded_by(&self) -> Option<&str> {
        let stored = self.status.as_ref().and_then(|status| status.superseded_by.as_deref());
        stored.or_else(|| self.successor().filter(|_| !self.has_ended()))
    }

    /// Cancelling or retrying overrides suspending, or the Execution would never end.
    pub(crate) fn is_suspended(&self) -> bool {
        self.spec.suspend && !self.spec.cancel && self.superseded_by().is_none()
    }

    /// Whether it has reached a final phase.
    pub fn has_ended(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.finished_at.is_some())
    }
}
