//! The few fields of an Execution or a PackReconcile that a list needs.
//!
//! Lists decode objects into these types and not into the full ones. That keeps a long list small in memory, and it
//! still works for an object whose spec this version cannot read.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Budget, Reason};

/// The kinds of object that do work, and so can get stuck.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkKind {
    #[default]
    Execution,
    PackReconcile,
}

impl WorkKind {
    pub const BOTH: &[Self] = &[Self::Execution, Self::PackReconcile];

    /// The kind as it is written in `KIND/NAME`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Execution => "execution",
            Self::PackReconcile => "packreconcile",
        }
    }
}

/// One object, as much of it as is needed to list it and to select it.
#[derive(Deserialize)]
pub struct ObjectSummary {
    pub kind: WorkKind,
    pub metadata: MetadataSummary,
    pub spec: SpecSummary,
    #[serde(default)]
    pub status: StatusSummary,
}

/// The metadata that identifies one version of an object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetadataSummary {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(default)]
    pub annotations: AnnotationSummary,
}

/// The annotations that affect whether an object is selected.
#[derive(Default, Deserialize)]
pub struct AnnotationSummary {
    #[serde(rename = "redrive.dev/rerunAs")]
    pub rerun_as: Option<String>,
}

/// The switches in a spec that the bulk commands set.
#[derive(Deserialize)]
pub struct SpecSummary {
    #[serde(default)]
    pub suspend: bool,
    #[serde(default)]
    pub cancel: bool,
}

/// Where an object stands and why. A PackReconcile's trigger has a status of the same shape.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusSummary {
    pub phase: String,
    pub reason: String,
    pub step: String,
    pub message: String,
    pub budget: Budget,
    pub tombstoned_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub trigger: Option<Box<Self>>,
}

impl ObjectSummary {
    /// Whether it is blocked, tombstoned or unreadable, or owes a pass that has failed.
    pub fn is_stuck(&self) -> bool {
        let StatusSummary { phase, reason, .. } = &self.status;
        match self.kind {
            WorkKind::Execution => {
                phase == "Blocked" || phase == "Tombstoned" || reason == Reason::Undecodable.as_str()
            }
            WorkKind::PackReconcile => phase != "Suspended" && !reason.is_empty(),
        }
    }

    /// If the object has no cause of its own, reports that of a trigger which has paused by itself.
    pub fn with_trigger_cause(mut self) -> Self {
        let trigger = self.status.trigger.take().filter(|trigger| trigger.reason != "Suspended");
        if let Some(trigger) = trigger.filter(|_| self.status.reason.is_empty()) {
            self.status.reason = trigger.reason;
            self.status.message = trigger.message;
        }
        self
    }
}
