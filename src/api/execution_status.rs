//! What an Execution has done so far. This is all that the operator remembers of it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Standing, is_unset, schema, words};

/// What the Execution has done so far, and what holds it up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExecutionStatus {
    /// Running: a call is under way. Waiting: on something with a known end. Blocked: on something
    /// that may never come. Tombstoned: no longer polled. Succeeded and Failed are final.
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
    /// When it reached a final phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// One entry for each of spec.steps, in the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepStatus>,
    /// The budget and the conditions.
    #[serde(flatten)]
    pub standing: Standing,
}

/// What one step has done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepStatus {
    /// The step's name.
    pub name: String,
    /// Succeeded, Failed, Skipped and Cancelled are final.
    pub phase: StepPhase,
    /// Why the step is in this phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The reason in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// How many attempts have been made. A call that is sent again after a crash is the same attempt.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub attempts: u32,
    /// When the step first started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// When it reached a final phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// When its sleep or its wait for an event ends, or its next call is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Timestamp>,
    /// What the last attempt that may be retried failed on: timeout, connection, bulkhead_full, or an HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// Until when the endpoint has asked, by Retry-After, not to be polled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Timestamp>,
    /// The call that is under way, or that was cut off and is yet to be sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    /// The id of the event that the step took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// What later steps read as `steps.NAME.output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub output: Option<Value>,
}

/// A call whose result is not known yet. It is stored before it is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Call {
    /// When it was sent. Absent while it waits to be sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_at: Option<Timestamp>,
    /// How many times a crash has cut it off.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub interruptions: u32,
    /// Whether it is a breaker's probe, which spends no attempt if it fails.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub probe: bool,
}

impl StepStatus {
    pub(crate) fn pending(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            phase: StepPhase::Pending,
            reason: None,
            message: String::new(),
            attempts: 0,
            started_at: None,
            finished_at: None,
            wake_at: None,
            last_error: None,
            retry_after: None,
            call: None,
            event_id: None,
            output: None,
        }
    }

    /// Whether it is blocked by its policy, and no call of its own is due or under way.
    pub(crate) fn is_parked(&self) -> bool {
        let is_idle = self.phase == StepPhase::Blocked && self.wake_at.is_none() && self.in_flight_since().is_none();
        is_idle && matches!(self.reason, Some(Reason::CircuitOpen | Reason::PolicyMissing))
    }

    /// When the call that is under way was sent.
    pub(crate) fn in_flight_since(&self) -> Option<Timestamp> {
        self.call?.sent_at
    }
}

words! {
    /// The phase of an Execution.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    Phase { Running, Waiting, Blocked, Tombstoned, Succeeded, Failed }
}

words! {
    /// The phase of a step.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    StepPhase { Pending, Running, Waiting, Blocked, Succeeded, Failed, Skipped, Cancelled }
}

impl StepPhase {
    /// Whether the step will never change again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Skipped | Self::Cancelled)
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
        TimedOut,
        RetriesExhausted,
        CircuitOpen,
        BulkheadFull,
        PolicyMissing,
        SecretMissing,
        Interrupted,
        EgressDenied,
        InvalidRequest,
        ExpressionFailed,
        FailIfTrue,
        ResponseTooLarge,
        OutputTooLarge,
        InvalidSpec,
        SpecTooLarge,
        Undecodable,
        WhenFalse,
        NeedSkipped,
        ExecutionFailed,
    }
}
