//! The labels and annotations that the operator reads and writes, and the names that it derives.

use sha2::{Digest, Sha256};

/// The annotation through which a replica that failed to carry out a notification makes a pass owed.
pub const OWED_AT: &str = "redrive.dev/owedAt";
/// The annotation whose every new value has blocked or tombstoned work tried again at once.
pub const REQUESTED_AT: &str = "redrive.dev/requestedAt";
/// The label that names the template of an Execution that a schedule, a trigger or the command line started.
pub const TEMPLATE: &str = "redrive.dev/template";
/// The label that names the template whose schedule started an Execution.
pub const SCHEDULE: &str = "redrive.dev/schedule";
/// The label that names the PackReconcile whose trigger started an Execution.
pub const TRIGGER: &str = "redrive.dev/trigger";
/// The label that names the Webhook whose delivery started an Execution.
pub const WEBHOOK: &str = "redrive.dev/webhook";
/// The annotation that expressions read as `execution.scheduledAt`.
pub const SCHEDULED_AT: &str = "redrive.dev/scheduledAt";
/// The annotation that holds off `ttl` until a schedule has recorded the start of an Execution, or a trigger its
/// outcome.
pub const UNRECORDED: &str = "redrive.dev/unrecorded";
/// The annotation with the time before which the operator does not delete an Execution, because another request to
/// create it may still be on its way.
pub const KEEP_UNTIL: &str = "redrive.dev/keepUntil";
/// The annotation through which a replica that has carried out a notification tells the leader that rows have changed.
pub const INDEXED_AT: &str = "redrive.dev/indexedAt";
/// The annotation on a retry or a rerun that is suspended only until its trigger has room for it.
pub const AWAITS_TRIGGER: &str = "redrive.dev/awaitsTrigger";
/// How the names of the annotations begin that ask a trigger to load packs again. Each request has its own.
pub const RELOAD: &str = "reload.redrive.dev/";
/// The annotation that names the Execution of which this one is a rerun.
pub const RERUN_OF: &str = "redrive.dev/rerunOf";
/// The annotation that names the Execution which has taken this one's place.
pub const RERUN_AS: &str = "redrive.dev/rerunAs";
/// The annotation that holds a Job's `ttlSecondsAfterFinished` until its result is recorded.
pub const JOB_TTL: &str = "redrive.dev/ttlSecondsAfterFinished";
/// The annotation that names an Execution's one successor, which has it as its `resumeFrom`.
pub const RESUMED_AS: &str = "redrive.dev/resumedAs";
/// The annotation beside [`RESUMED_AS`] that holds the UIDs of the source and the successor, since names can be used again.
pub const CLAIM: &str = "redrive.dev/claim";

/// The label that names the Execution whose `run` step has started this one.
pub const PARENT: &str = "redrive.dev/parent";
/// The annotation that says where a child stands in its tree of Executions.
pub const LINEAGE: &str = "redrive.dev/lineage";
/// The annotation on a child that is suspended only because its parent is, and so resumes with it.
pub const SUSPENDED_WITH_PARENT: &str = "redrive.dev/suspendedWithParent";
/// The annotation that names the Execution which has cancelled this one, to get its concurrency key.
pub const REPLACED_BY: &str = "redrive.dev/replacedBy";

/// The labels of a Job and its pods.
pub const EXECUTION_UID: &str = "redrive.dev/execution-uid";
pub const EXECUTION: &str = "redrive.dev/execution";
pub const STEP: &str = "redrive.dev/step";

/// The annotations of a Job's pods that say which item they work on, if any, and which attempt they are.
pub const ITEM: &str = "redrive.dev/item";
pub const ATTEMPT: &str = "redrive.dev/attempt";

const MAX_BYTES: usize = 63;

/// Whether an object may have this name. Only such text goes into the path of a request to the API server.
pub fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_label = |part: &str| !part.is_empty() && part.trim_matches('-') == part && part.chars().all(is_allowed);
    text.len() <= 253 && text.split('.').all(is_label)
}

/// The successor that the values of [`RESUMED_AS`] and [`CLAIM`] give the Execution with this UID. A copy of a claimed
/// Execution has the same annotations but another UID, and is not claimed.
pub fn successor<'a>(resumed_as: Option<&'a str>, claim: Option<&str>, uid: &str) -> Option<&'a str> {
    resumed_as.filter(|name| is_name(name) && claim.is_none_or(|claim| claim.split('/').next() == Some(uid)))
}

/// An object's name as a label's value: itself if it fits.
pub fn label(name: &str) -> String {
    if name.len() <= MAX_BYTES { name.to_owned() } else { derived(name, name) }
}

/// A name that begins like `stem`, and that is the same exactly when `identity` is.
pub fn derived(stem: &str, identity: &str) -> String {
    suffixed(stem, &hex::encode(&Sha256::digest(identity)[..8]))
}

/// As much of `stem` as leaves room for `suffix` in a DNS label.
pub fn suffixed(stem: &str, suffix: &str) -> String {
    let kept = stem[..stem.floor_char_boundary(MAX_BYTES - 1 - suffix.len())].replace('.', "-");
    format!("{}-{suffix}", kept.trim_end_matches('-'))
}
