//! How a PackReconcile's catalog stands against its bucket.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommonStatus, OWED_AT, PackReconcile, is_unset, words};

/// How the catalog stands against the bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PackReconcileStatus {
    /// Synced: the last pass finished. Reconciling: one is under way. Owed: one did not finish, and
    /// runs again on the backoff. Tombstoned: those retries have ended. Suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<PackPhase>,
    /// Why a pass is owed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<PackReason>,
    /// Set before a pass begins, and cleared only by a pass that finishes.
    #[serde(default)]
    pub owed: bool,
    /// How many packs stand indexed. They are counted by each complete listing, and soon after notifications.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packs: Option<u64>,
    /// How many stand rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<u64>,
    /// The pass that is under way, with its progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_pass: Option<Pass>,
    /// The last pass that ended, finished or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_pass: Option<Pass>,
    /// When a pass last finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_finished_at: Option<Timestamp>,
    /// The first 10 packs that the last pass failed on or found rejected. The catalog has every rejected pack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// The name of the Lease that a pass holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    /// The value that the annotation redrive.dev/owedAt had when the last pass began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_owed_at: Option<String>,
    /// How the trigger stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<TriggerStatus>,
    /// What keeps messages in the queue of notifications. It is absent while all is well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueProblem>,
    /// The budget and the conditions.
    #[serde(flatten)]
    pub standing: CommonStatus,
}

/// The Executions that a trigger has started, and is yet to start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TriggerStatus {
    /// Packs that wait for an Execution, and retries and reruns that wait for room.
    pub pending: u64,
    /// When the pack that has waited longest began to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_pending_at: Option<Timestamp>,
    /// Packs whose directory lacks its marker, or has an archived pack. They do not count as pending.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub awaiting_marker: u64,
    /// Packs that are left out as work files.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub skipped_work_files: u64,
    /// Its Executions that have not ended, and are not tombstoned.
    pub active: u64,
    /// Its Executions that stand failed or tombstoned.
    pub stuck: u64,
    /// Why it starts nothing, though there is room under maxActive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<PackReason>,
    /// The reason in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// Why a queue cannot be read, or why a message was left in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct QueueProblem {
    /// QueueFailed, or a reason that a pass may have.
    pub reason: PackReason,
    /// The reason in words.
    pub message: String,
}

/// One pass over the bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pass {
    /// When it began.
    pub started_at: Timestamp,
    /// When the counts of a pass under way were taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Timestamp>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// What it did.
    #[serde(flatten)]
    pub tally: Tally,
}

/// What a pass or a notification did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Tally {
    /// Packs seen in the bucket.
    pub listed: u64,
    /// Packs newly indexed.
    pub indexed: u64,
    /// Packs newly rejected.
    pub rejected: u64,
    /// Packs newly found in archival storage.
    pub archived: u64,
    /// Rows newly marked as missing.
    pub missing: u64,
    /// Packs that could not be read or stored this time.
    pub failed: u64,
}

/// A pack that is not indexed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// Its key.
    pub key: String,
    /// HeadFailed and IndexFailed leave the pass owed. Rejected and Conflict do not.
    pub reason: PackReason,
    /// The reason in words.
    pub message: String,
}

words! {
    /// The phase of a PackReconcile.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    PackPhase { Reconciling, Synced, Owed, Tombstoned, Suspended }
}

words! {
    /// Why a pass is owed, a pack is not indexed, or the trigger is paused.
    #[allow(missing_docs, reason = "docs/packs.md has the table, and a test holds it complete")]
    PackReason {
        LeaseHeld,
        SecretMissing,
        EgressDenied,
        ListFailed,
        HeadFailed,
        IndexFailed,
        CatalogFailed,
        Interrupted,
        NotifyFailed,
        Rejected,
        MaxStuck,
        Suspended,
        TemplateMissing,
        TemplateInvalid,
        StartFailed,
        Undecodable,
        QueueFailed,
        InvalidSpec,
        Conflict,
    }
}

impl PackReconcile {
    /// The mark of a failed notification that no pass has seen at its start.
    pub(crate) fn new_owed_mark(&self) -> Option<&String> {
        let handled = self.status.as_ref().and_then(|status| status.last_handled_owed_at.as_ref());
        self.metadata.annotations.as_ref()?.get(OWED_AT).filter(|mark| Some(*mark) != handled)
    }
}
