//! What one step, or one item of a step, has done.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Duration, Reason, is_unset, schema, words};

/// What one step has done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepStatus {
    /// The step's name; for an item, followed by its index in brackets.
    pub name: String,
    /// An item's position in its list, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    /// Succeeded, Failed, Skipped and Cancelled are final.
    pub phase: StepPhase,
    /// Why the step is in this phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The reason in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether the result is that of the source in spec.resumeFrom.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub inherited: bool,
    /// If it has had its effect in an earlier Execution, that one's position in status.resumedFrom.origins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<usize>,
    /// Whether it has failed, and is blocked until someone wakes, skips, retries or cancels it. Polls leave it alone.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub parked: bool,
    /// How many attempts have been made. A call that is sent again after a crash is the same attempt. With
    /// `pages`, they are those of the latest page.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub attempts: u32,
    /// How many of its calls or Jobs were a breaker's probe, and failed. They are no attempts.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub failed_probes: u32,
    /// When the step first started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// When it reached a final phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// When its sleep or its wait for an event ends, or its next call is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Timestamp>,
    /// What the last attempt that may be retried failed on: timeout, connection, bulkhead_full, job_failed,
    /// child_failed, conflict, or an HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// Of a step that has not succeeded, the HTTP status of the answer to its last attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_status: Option<u16>,
    /// The UID and the step of an earlier Execution whose idempotency key it keeps, because that one may have acted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_of: Option<String>,
    /// Of an item that comes from the source in spec.resumeFrom, a hash of the value that it had there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Of a step that has not succeeded: true if an attempt may have had its effect all the same, as after a timeout or a
    /// 5xx, or a crash between two checkpoints; false if each one was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_have_acted: Option<bool>,
    /// What the expression in its `timeout` gave when it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// What the expression in its `deadline` gave when it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Duration>,
    /// How far it is with its `pages`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<Box<Page>>,
    /// Until when the endpoint has asked, by Retry-After, not to be called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Timestamp>,
    /// The call that is under way, or that was cut off and is yet to be sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    /// The Job of its latest attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<JobStatus>>,
    /// The child Execution of its latest attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<Box<JobStatus>>,
    /// The earlier child Execution that its next or latest one is a retry of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes: Option<String>,
    /// When the first pod of its latest Job to have had one was seen to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_started_at: Option<Timestamp>,
    /// The UID of the object that a resource step has applied or deleted. While it waits for `until`, it only reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_uid: Option<String>,
    /// How far its items are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_each: Option<Box<Items>>,
    /// The id of the event that the step took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// The ids of the events that it took before it was woken or repeated. No step takes them again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_event_ids: Vec<String>,
    /// What later steps read as `steps.NAME.output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub output: Option<Value>,
    /// The parts of the output that were not kept. A step that reads one fails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<Omitted>,
}

/// A part of an output that was not kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Omitted {
    /// The field of the output, such as body. Absent if it is the whole output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// With `forEach`, the items in whose outputs it is missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<usize>,
    /// Why it was not kept, and what to do about that.
    pub message: String,
}

/// Where a step with `pages` goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Page {
    /// How many pages have been read.
    pub done: u32,
    /// What leads to the next one. Absent after the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub next: Option<Value>,
    /// What the step's message will say of a page that has been read, such as that its method was changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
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

/// The Job or the child Execution of one attempt. Creating it is a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobStatus {
    /// The name of the Job, or of the child Execution.
    pub name: String,
    /// When it was known to exist. The step's timeout runs from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    /// When the operator began to stop it. The step goes on once that has happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_at: Option<Timestamp>,
    /// Why it is being stopped, while its step shows that the stopping is stuck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<Reason>,
    /// When it was known to have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// Whether it is a breaker's probe, which spends no attempt if it fails.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub probe: bool,
}

/// The items of a step with `forEach`. They start in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Items {
    /// How many there are.
    pub total: usize,
    /// How many have started, or are listed as Pending.
    pub started: usize,
    /// How many have succeeded. In an undo, so has each item that had nothing to undo.
    pub succeeded: usize,
    /// What `parallelismFrom` gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallelism: Option<u32>,
    /// Those that have started, with the fields of a step. One that has simply succeeded is left out. The first 20
    /// messages are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::any_objects")]
    pub items: Vec<StepStatus>,
}

impl StepStatus {
    pub(crate) fn pending(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            index: None,
            phase: StepPhase::Pending,
            reason: None,
            message: String::new(),
            inherited: false,
            origin: None,
            parked: false,
            attempts: 0,
            failed_probes: 0,
            started_at: None,
            finished_at: None,
            wake_at: None,
            last_error: None,
            last_status: None,
            key_of: None,
            digest: None,
            may_have_acted: None,
            timeout: None,
            deadline: None,
            page: None,
            retry_after: None,
            call: None,
            job: None,
            child: None,
            resumes: None,
            pod_started_at: None,
            object_uid: None,
            for_each: None,
            event_id: None,
            earlier_event_ids: Vec::new(),
            output: None,
            omitted: Vec::new(),
        }
    }

    pub(crate) fn pending_item(step: &str, index: usize) -> Self {
        Self { index: Some(index), ..Self::pending(&format!("{step}[{index}]")) }
    }

    pub(crate) fn listed_item(&self, index: usize) -> Option<&Self> {
        let items = &self.for_each.as_ref()?.items;
        items.get(items.binary_search_by_key(&Some(index), |item| item.index).ok()?)
    }

    /// Whether this step has succeeded, or given an index, that item of it.
    pub(crate) fn has_succeeded(&self, item: Option<usize>) -> bool {
        let Some(index) = item else { return self.phase == StepPhase::Succeeded };
        match self.listed_item(index) {
            Some(item) => item.phase == StepPhase::Succeeded,
            None => self.for_each.as_ref().is_some_and(|items| index < items.started),
        }
    }

    /// Whether a step or an item that has not succeeded may have had its effect all the same.
    pub(crate) fn is_in_doubt(&self) -> bool {
        // An earlier release did not store `mayHaveActed`. There, only a single attempt's 4xx shows a refusal.
        let by_attempts = || {
            let was_refused = self.reason == Some(Reason::CallFailed) && self.message.contains("answered 4");
            self.attempts > 0 && !(was_refused && self.last_error.is_none())
        };
        self.phase != StepPhase::Succeeded && (self.page.is_some() || self.may_have_acted.unwrap_or_else(by_attempts))
    }

    pub(crate) fn is_overridden(&self) -> bool {
        self.phase == StepPhase::Succeeded && self.reason == Some(Reason::Overridden)
    }

    /// Its listed items if it has `forEach`, and otherwise itself.
    pub(crate) fn work(&self) -> &[Self] {
        self.for_each.as_ref().map_or(std::slice::from_ref(self), |for_each| &for_each.items)
    }

    /// The child Execution that a new attempt would go on from.
    pub(crate) fn child_to_resume(&self) -> Option<&str> {
        let ended = self.child.as_ref().filter(|child| child.ended_at.is_some());
        ended.map(|child| child.name.as_str()).or(self.resumes.as_deref())
    }

    /// The field that holds its Job or its child.
    pub(crate) fn object_mut(&mut self) -> &mut Option<Box<JobStatus>> {
        if self.child.is_some() { &mut self.child } else { &mut self.job }
    }

    /// Its Job or its child, from when that is asked for until it has ended.
    pub(crate) fn open_object(&self) -> Option<&JobStatus> {
        self.job.as_deref().or(self.child.as_deref()).filter(|job| job.ended_at.is_none())
    }

    /// Its Job or its child, while that is being created or is known to exist and has not ended.
    pub(crate) fn live_object(&self) -> Option<&JobStatus> {
        self.open_object().filter(|job| job.created_at.is_some() || self.in_flight_since().is_some())
    }

    /// Whether its Job or its child is a poll's try, or a probe: the step stays blocked while that runs.
    pub(crate) fn is_polled_object(&self) -> bool {
        let is_retry = matches!(self.reason, Some(Reason::RetriesExhausted | Reason::CircuitOpen | Reason::UndoFailed));
        self.phase == StepPhase::Blocked && is_retry && self.live_object().is_some()
    }

    /// Whether it is blocked because its Job's pod does not run.
    pub(crate) fn is_held_by_pod(&self) -> bool {
        self.phase == StepPhase::Blocked
            && self.open_object().is_some_and(|job| job.created_at.is_some())
            && !self.is_polled_object()
    }

    /// Whether it is blocked by its policy, and no call of its own is due, under way or put off.
    pub(crate) fn waits_on_policy(&self) -> bool {
        let is_idle = self.phase == StepPhase::Blocked
            && self.wake_at.or(self.retry_after).is_none()
            && self.in_flight_since().is_none()
            && self.live_object().is_none();
        is_idle && matches!(self.reason, Some(Reason::CircuitOpen | Reason::PolicyMissing))
    }

    /// When it joins those that wait on its breaker, if its endpoint has asked for time.
    pub(crate) fn joins_breaker_at(&self) -> Option<Timestamp> {
        self.retry_after.filter(|_| self.reason == Some(Reason::CircuitOpen))
    }

    /// When the call that is under way was sent.
    pub(crate) fn in_flight_since(&self) -> Option<Timestamp> {
        self.call?.sent_at
    }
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
