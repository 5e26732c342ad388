//! What an Execution has done so far. This is all that the operator remembers of it.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CommonStatus, ConcurrencyStatus, ExecutionTemplateSpec, ResumedFrom, StepKey, StepList, StepStatus, schema, words,
};

/// What the Execution has done so far, and what holds it up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExecutionStatus {
    /// Running: a call, a Job or a child is under way. Waiting: on something with a known end. Blocked: on something
    /// that may never come. Tombstoned: no longer polled. Suspended. Succeeded, Failed and Cancelled are final.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Why it is waiting, blocked, tombstoned or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The step that the phase and the reason are about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// How many steps are out of the way, such as 2/4.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub done: String,
    /// How spec.steps ends: Succeeded, Failed or Cancelled. It is known before `finally` runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Phase>,
    /// When it reached a final phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// One entry for each of spec.steps and then of spec.finally, in the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepStatus>,
    /// Once the outcome is Failed or Cancelled, one entry for each step that has an `undo`, the last step first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undo: Vec<StepStatus>,
    /// What spec.output has given, once the Execution has succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub output: Option<serde_json::Value>,
    /// Its place among the Executions with its concurrency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<ConcurrencyStatus>,
    /// The entries of spec.overrides that have no effect, each with why. The first 20 are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_overrides: Vec<String>,
    /// Present once it has taken over from the source in spec.resumeFrom.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_from: Option<Box<ResumedFrom>>,
    /// The retry that has ended this Execution in order to take its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<String>,
    /// The name of the workspace's PersistentVolumeClaim, from its first Job until it is deleted after a success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// The ExecutionTemplate as it was when this Execution started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub template: Option<Arc<ExecutionTemplateSpec>>,
    /// The budget and the conditions.
    #[serde(flatten)]
    pub standing: CommonStatus,
}

impl ExecutionStatus {
    /// All that makes calls, runs Jobs or waits: each step, or in place of one with `forEach`, its listed items.
    pub(crate) fn work(&self) -> impl Iterator<Item = (StepKey, &StepStatus)> {
        StepKey::all(self)
    }

    /// The ids of the events that have been taken.
    pub(crate) fn taken_events(&self) -> impl Iterator<Item = &str> {
        StepList::from(self).taken_events()
    }
}

words! {
    /// The phase of an Execution.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    Phase { Running, Waiting, Blocked, Tombstoned, Suspended, Succeeded, Failed, Cancelled }
}

impl Phase {
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

words! {
    /// Why an Execution or a step is in its phase.
    #[allow(missing_docs, reason = "docs/executions.md has the table, and a test holds it complete")]
    Reason {
        Sleeping,
        Queued,
        Retrying,
        RateLimited,
        BulkheadQueued,
        AwaitingEvent,
        ChainGap,
        UntilFalse,
        CallFailed,
        QueryFailed,
        TimedOut,
        RetriesExhausted,
        CircuitOpen,
        BulkheadFull,
        PolicyMissing,
        SecretMissing,
        TemplateMissing,
        ImagePullBackOff,
        ErrImageNeverPull,
        InvalidImageName,
        CreateContainerConfigError,
        CreateContainerError,
        CrashLoopBackOff,
        Unschedulable,
        PodPending,
        Forbidden,
        JobFailed,
        InvalidJob,
        WorkspaceLost,
        KindMissing,
        ObjectMissing,
        InvalidResource,
        DeadlineExceeded,
        TooManyItems,
        TooManyPages,
        FinallyFailed,
        Interrupted,
        EgressDenied,
        InvalidRequest,
        ExpressionFailed,
        FailIfTrue,
        ResponseTooLarge,
        OutputTooLarge,
        InvalidSpec,
        InvalidParams,
        SpecTooLarge,
        Undecodable,
        WhenFalse,
        NeedSkipped,
        ExecutionFailed,
        ExecutionCancelled,
        Overridden,
        UndoFailed,
        NothingToUndo,
        AwaitingSource,
        SourceMissing,
        SourceNotResumable,
        AlreadyResumed,
        Superseded,
        AwaitingChild,
        ChildStuck,
        ChildFailed,
        TooManyChildren,
        ConcurrencyQueued,
        ConcurrencySkipped,
        ConcurrencyDeadlock,
    }
}
