//! A PackReconcile's `trigger`, and the request with which `redrive reload` has it load packs again.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Duration, is_unset, schema, words};

/// Which Executions to start, in what order, and how many at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Trigger {
    /// An ExecutionTemplate of this namespace. It gets `params.pack`: {bucket, key, etag, size, records, generation,
    /// partition}.
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub template: String,
    /// Which packs go first, by the time of their last modification. Default: NewestFirst.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<PackOrder>,
    /// Gives each Execution a list of packs, as `params.packs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<PackBatch>,
    /// A file name, such as _SUCCESS. The packs of a directory wait until it has this file. One Execution then gets them
    /// all as `params.packs`, with `params.directory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255), pattern(r"^[^/\x00]+$"))]
    pub marker: Option<String>,
    /// Another ExecutionTemplate, which runs for a pack that was loaded and has gone missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub on_delete: Option<String>,
    /// Whether to leave out the work files of Spark, Hive and Delta Lake, such as those under _temporary/. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_work_files: Option<bool>,
    /// How many of its Executions may run at once. Default: 20.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000))]
    pub max_active: Option<u32>,
    /// It pauses while this many of its Executions stand failed or tombstoned. Default: 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub max_stuck: Option<u32>,
    /// Packs last modified before this time, such as 2026-01-31T00:00:00Z, are left out. Default: none is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// While true, it starts nothing. Packs are still indexed, and wait their turn.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub suspend: bool,
}

words! {
    /// Which packs a trigger takes first.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    PackOrder { NewestFirst, OldestFirst }
}

/// When the packs that wait are enough for an Execution: at whichever bound comes first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PackBatch {
    /// The most packs in a batch. Default: 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_packs: Option<u32>,
    /// The most that their sizes add up to, such as 1Gi. A larger pack gets a batch of its own. Default: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub max_bytes: Option<IntOrString>,
    /// How long a pack waits for its batch to fill. Default: 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Duration>,
}

fn size_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": r"^[0-9]{1,18}(\.[0-9]{1,9})?([kMGT]|[KMGT]i)?$",
        "minimum": 1,
        "maximum": i32::MAX,
    })
}

/// Which packs are to be loaded again. It is the value of an annotation whose name begins with `marks::RELOAD`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReloadRequest {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// Only those whose last run has failed or was cancelled.
    #[serde(skip_serializing_if = "is_unset")]
    pub failed: bool,
    /// Only those that were last modified at or after this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}
