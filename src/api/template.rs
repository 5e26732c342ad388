//! The `ExecutionTemplate` resource, with its schedule.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Backoff, Concurrency, Duration, Execution, ExecutionSpec, GiveUp, OnFailure, Step, Ttl, Workspace, is_unset, marks,
    schema, words,
};

/// What each Execution that names this template does. An Execution's own values win.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "redrive.dev",
    version = "v1alpha1",
    kind = "ExecutionTemplate",
    namespaced,
    status = "ExecutionTemplateStatus",
    category = "redrive",
    doc = "Steps that many Executions share, optionally on a schedule. Editing it changes no run that has started.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.schedule.cron"),
    printcolumn(name = "Last", type_ = "date", json_path = ".status.lastScheduledAt"),
    printcolumn(name = "Next", type_ = "string", json_path = ".status.nextScheduledAt"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExecutionTemplateSpec {
    /// Defaults for the params that an Execution does not set.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "schema::any_object")]
    pub params: Map<String, Value>,
    /// A JSON Schema that each Execution's params must fit, together with the defaults. Otherwise it fails as
    /// InvalidParams before any step runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub params_schema: Option<Map<String, Value>>,
    /// What to do. Steps run side by side, unless one `needs` another.
    #[schemars(length(min = 1, max = 200))]
    pub steps: Vec<Step>,
    /// Steps that run afterwards, whether the others succeeded, failed or were cancelled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200))]
    pub finally: Vec<Step>,
    /// The service account of this namespace that resource steps act as, and that Jobs run under unless they name
    /// another. Default: default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub service_account_name: Option<String>,
    /// Fail: a step's failure fails the Execution, and has its steps undone. Park: the step is blocked instead, until
    /// someone wakes, skips, retries or cancels. Default: Fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// CEL on `params` and `steps`, which gives status.output when the Execution succeeds. A parent reads it as the output
    /// of its `run` step.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub output: Option<String>,
    /// Lets only so many Executions with the same key run at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,
    /// A volume for each Execution, which all of its Jobs mount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// This long after an Execution's creation, its running steps are stopped, undos and `finally` run, and it fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub deadline: Option<Duration>,
    /// While an Execution makes quick calls, its status is written only this often. After a crash, the calls since the
    /// last write are sent again, with the same idempotency keys. Default: status is written before each call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub checkpoint_every: Option<Duration>,
    /// When an Execution is deleted, after it has ended.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub ttl: Ttl,
    /// How often blocked steps are polled.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub backoff: Backoff,
    /// When polling ends and an Execution is tombstoned.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub give_up: GiveUp,
    /// Starts one Execution at each of these times. After downtime, only the latest missed time runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
}

/// When a template runs by itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Schedule {
    /// Minute, hour, day of the month, month and day of the week, such as "0 3 * * *"; or @hourly, @daily and the like;
    /// or an interval, such as "@every 90s". A leading CRON_TZ=ZONE or TZ=ZONE stands for timeZone.
    #[schemars(length(max = 256))]
    pub cron: String,
    /// An IANA name, such as Europe/Berlin. Default: UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// While an earlier run is under way: Allow the next, Forbid it until that one has ended, or Replace that one by
    /// cancelling it. A tombstoned run holds back none. Default: Allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency_policy: Option<ConcurrencyPolicy>,
    /// How many ended runs are kept. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100_000))]
    pub history_limit: Option<u32>,
    /// While true, times pass without a run.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub suspend: bool,
}

words! {
    /// What a schedule does while an earlier run is under way.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    ConcurrencyPolicy { Allow, Forbid, Replace }
}

/// Whether the template can run, and when it does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExecutionTemplateStatus {
    /// The generation of the spec that this status answers; -1 until the operator has seen the object.
    #[serde(default = "super::common_status::unobserved")]
    pub observed_generation: i64,
    /// What is wrong, or holds a run back: InvalidSpec, StartFailed, AwaitingRun or Undecodable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The reason in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The last scheduled time for which an Execution was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scheduled_at: Option<Timestamp>,
    /// The first scheduled time for which none has been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_scheduled_at: Option<Timestamp>,
    /// Ready: it passed the checks. Stalled: it did not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl Execution {
    /// One that runs this template, and is labelled so.
    pub(crate) fn from_template(name: &str, template: &str) -> Self {
        let spec = ExecutionSpec { template: Some(template.to_owned()), ..ExecutionSpec::default() };
        let mut execution = Self::new(name, spec);
        execution.labels_mut().insert(marks::TEMPLATE.to_owned(), marks::label(template));
        execution
    }
}
