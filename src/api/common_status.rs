//! The part of status that every polled kind shares: the budget, the tombstone, the conditions,
//! and the record of which real events have been handled.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bound, Budget, GaveUp, Healing, REQUESTED_AT, is_unset, text};

const TOMBSTONED: &str = "Tombstoned";

/// How an object stands with its budget and its conditions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CommonStatus {
    /// The generation of the spec that this status answers; -1 until the operator has seen the object.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// The reason in words: what is wrong, and where.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What has been spent since the last progress.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub budget: Budget,
    /// When polling ended. Present only while the object is tombstoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tombstoned_at: Option<Timestamp>,
    /// What it has tried, while it waits for a Secret to appear or change, or for a quota to have room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healing: Option<Box<Healing>>,
    /// The last value of the annotation redrive.dev/requestedAt that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_requested_at: Option<String>,
    /// Ready, Reconciling and Stalled, as kstatus reads them, and Tombstoned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The name under which [`CommonStatus`] was first released.
pub type Standing = CommonStatus;

pub(super) fn unobserved() -> i64 {
    -1
}

impl Default for CommonStatus {
    fn default() -> Self {
        Self {
            observed_generation: unobserved(),
            message: String::new(),
            budget: Budget::default(),
            tombstoned_at: None,
            healing: None,
            last_handled_requested_at: None,
            conditions: Vec::new(),
        }
    }
}

/// What the conditions are to say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    Ready,
    /// It was found complete, and is being checked again.
    Rechecking,
    Reconciling,
    Stalled,
}

/// What a reconcile amounted to. It is the `stage` label of `redrive_drive_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It made progress.
    Applied,
    /// A poll ended without progress.
    Noop,
    /// Something with a known end is under way.
    Waiting,
    /// The object is blocked, and it is not its time to be polled.
    BackoffSkip,
    /// The object is tombstoned and stays so.
    TombstoneSkip,
    /// It dropped a tombstone.
    Resumed,
    /// Status could not be written.
    Error,
}

impl CommonStatus {
    /// Whether polling has ended until the next real event.
    pub fn is_tombstoned(&self) -> bool {
        self.holds(TOMBSTONED)
    }

    /// Whether the condition of this type is present and true.
    pub fn holds(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }

    /// The condition of this type, if it is present.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// The cause, the count and the cure, while the object is tombstoned.
    pub(crate) fn tombstone_message(&self) -> Option<&str> {
        self.condition(TOMBSTONED).filter(|_| self.is_tombstoned()).map(|condition| condition.message.as_str())
    }

    pub(crate) fn has_new_spec(&self, meta: &ObjectMeta) -> bool {
        meta.generation.unwrap_or_default() != self.observed_generation
    }

    pub(crate) fn has_new_request(&self, meta: &ObjectMeta) -> bool {
        request(meta).is_some_and(|request| Some(request) != self.last_handled_requested_at.as_ref())
    }

    pub(crate) fn acknowledge_spec(&mut self, meta: &ObjectMeta) {
        self.observed_generation = meta.generation.unwrap_or_default();
        self.conditions.iter_mut().for_each(|condition| condition.observed_generation = meta.generation);
    }

    pub(crate) fn acknowledge_request(&mut self, meta: &ObjectMeta) {
        if let Some(request) = request(meta) {
            self.last_handled_requested_at = Some(request.clone());
        }
    }

    pub(crate) fn tombstone(&mut self, gave_up: GaveUp, cause: &str, now: Timestamp) {
        let GaveUp { bound, noops, stalled } = gave_up;
        let reason = match bound {
            Bound::MaxNoops => "MaxNoops",
            Bound::MaxStall => "MaxStall",
        };
        let polls = if noops == 1 { "poll" } else { "polls" };
        let message = format!(
            "{}. Gave up after {noops} {polls} without progress in {stalled}. \
             A change of spec, or a new value of the annotation {REQUESTED_AT}, resumes it",
            text::message(cause),
        );
        self.tombstoned_at = Some(now);
        self.set(TOMBSTONED, true, reason, &message, now);
    }

    /// Drops the tombstone, if there is one, and says whether there was. The budget is not touched.
    pub(crate) fn resume(&mut self, now: Timestamp) -> bool {
        let was_tombstoned = self.is_tombstoned();
        if was_tombstoned {
            self.tombstoned_at = None;
            self.set(TOMBSTONED, false, "Resumed", "", now);
        }
        was_tombstoned
    }

    /// Writes the message and the kstatus conditions. Every reconcile ends here.
    pub(crate) fn conclude(&mut self, health: Health, reason: &str, message: &str, now: Timestamp) {
        let message = text::message(message);
        self.set("Ready", matches!(health, Health::Ready | Health::Rechecking), reason, &message, now);
        let is_reconciling = matches!(health, Health::Reconciling | Health::Rechecking);
        for (type_, holds) in [("Reconciling", is_reconciling), ("Stalled", health == Health::Stalled)] {
            if holds {
                self.set(type_, true, reason, &message, now);
            } else {
                self.conditions.retain(|condition| condition.type_ != type_);
            }
        }
        self.message = message;
    }

    pub(crate) fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.condition(type_).filter(|old| old.status == status);
        let condition = Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
            observed_generation: Some(self.observed_generation.max(0)),
        };
        match self.conditions.iter_mut().find(|old| old.type_ == type_) {
            Some(old) => *old = condition,
            None => self.conditions.push(condition),
        }
    }
}

fn request(meta: &ObjectMeta) -> Option<&String> {
    meta.annotations.as_ref()?.get(REQUESTED_AT)
}
