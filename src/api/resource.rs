//! The `resource` step, as users write it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{is_unset, schema};

/// What to do with one Kubernetes object. It has exactly one of apply, get and delete.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceStep {
    /// A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except for apiVersion and kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub apply: Option<Map<String, Value>>,
    /// The object to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub get: Option<ResourceRef>,
    /// The object to delete, if it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete: Option<ResourceRef>,
    /// With apply: the object is deleted with the Execution.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub owned: bool,
    /// With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_manager: Option<String>,
    /// CEL on `object`, which is read again at each poll until this is true. A deleted object is null once it is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// CEL on `object` that gives the step's output. Default: the whole object, or null after a delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

/// Names one Kubernetes object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceRef {
    /// Such as apps/v1.
    pub api_version: String,
    /// Such as Deployment.
    pub kind: String,
    /// May hold `${{ CEL }}`.
    pub name: String,
    /// Default: the Execution's. May hold `${{ CEL }}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}
