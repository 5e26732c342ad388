//! The `Execution` resource and its spec.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Backoff, Event, ExecutionStatus, GiveUp, Step, is_unset, schema};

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
    #[schemars(length(min = 1, max = 200), extend("x-kubernetes-validations" = schema::rule(
        "self == oldSelf",
        "steps cannot be edited: create a new Execution",
    )))]
    pub steps: Vec<Step>,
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

impl Execution {
    /// Whether it has reached a final phase.
    pub fn has_ended(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.finished_at.is_some())
    }
}
