//! How a [`Step`] is written in YAML and JSON.
//!
//! Two things that a manifest can say do not fit the Rust types that were released: a duration that holds an expression,
//! and `retry.if`, since both `Duration` and `Retry` are `Copy`. So `Step` has them in fields of their own, and is read
//! and written through the types here. Its schema still comes from its own fields.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{
    Duration, EventStep, ForEach, HttpStep, JobStep, ResourceStep, Retry, RunStep, SqlStep, Step, is_unset,
    step::UNDO_SUFFIX,
};

/// A [`Step`] with the fields that a manifest has.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StepFormat {
    /// An undo has none.
    #[serde(default, skip_serializing_if = "is_unset")]
    name: String,
    #[serde(default, skip_serializing_if = "is_unset")]
    needs: Vec<String>,
    #[serde(default, skip_serializing_if = "is_unset")]
    needs_any: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    when: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fail_if: Option<String>,
    #[serde(default, skip_serializing_if = "is_unset")]
    continue_on_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    for_each: Option<ForEach>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<WrittenDuration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<WrittenDuration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<RetryFormat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<HttpStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sql: Option<SqlStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<JobStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<ResourceStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<EventStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sleep: Option<WrittenDuration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sleep_until: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undo: Option<Box<StepFormat>>,
}

/// Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock, or
/// a failed Job.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct RetryFormat {
    #[serde(flatten)]
    settings: Retry,
    /// CEL on `response`. A failed call for which it is true is tried again too.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    condition: Option<String>,
}

impl RetryFormat {
    pub fn join(retry: Option<Retry>, condition: Option<String>) -> Option<Self> {
        (retry.is_some() || condition.is_some()).then(|| Self { settings: retry.unwrap_or_default(), condition })
    }

    pub fn split(written: Option<Self>) -> (Option<Retry>, Option<String>) {
        written.map_or((None, None), |written| (Some(written.settings), written.condition))
    }
}

/// A duration, or text with an expression that gives one.
#[derive(Serialize)]
#[serde(untagged)]
enum WrittenDuration {
    Fixed(Duration),
    Template(String),
}

impl WrittenDuration {
    fn join(fixed: Option<Duration>, template: Option<String>) -> Option<Self> {
        fixed.map(Self::Fixed).or(template.map(Self::Template))
    }

    fn split(written: Option<Self>) -> (Option<Duration>, Option<String>) {
        match written {
            Some(Self::Fixed(duration)) => (Some(duration), None),
            Some(Self::Template(template)) => (None, Some(template)),
            None => (None, None),
        }
    }
}

impl<'de> Deserialize<'de> for WrittenDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) if text.contains("${{") => Ok(Self::Template(text)),
            other => Duration::deserialize(other).map(Self::Fixed).map_err(de::Error::custom),
        }
    }
}

impl From<StepFormat> for Step {
    fn from(written: StepFormat) -> Self {
        let (deadline, deadline_template) = WrittenDuration::split(written.deadline);
        let (timeout, timeout_template) = WrittenDuration::split(written.timeout);
        let (sleep, sleep_template) = WrittenDuration::split(written.sleep);
        let (retry, retry_if) = RetryFormat::split(written.retry);
        Self {
            undo: written.undo.map(|undo| Self { name: written.name.clone() + UNDO_SUFFIX, ..(*undo).into() }.into()),
            name: written.name,
            needs: written.needs,
            needs_any: written.needs_any,
            when: written.when,
            fail_if: written.fail_if,
            continue_on_error: written.continue_on_error,
            for_each: written.for_each,
            policy: written.policy,
            http: written.http,
            sql: written.sql,
            job: written.job,
            run: written.run,
            resource: written.resource,
            event: written.event,
            sleep_until: written.sleep_until,
            deadline,
            deadline_template,
            timeout,
            timeout_template,
            sleep,
            sleep_template,
            retry,
            retry_if,
        }
    }
}

impl From<Step> for StepFormat {
    fn from(step: Step) -> Self {
        Self {
            name: step.name,
            undo: step.undo.map(|undo| Self { name: String::new(), ..(*undo).into() }.into()),
            needs: step.needs,
            needs_any: step.needs_any,
            when: step.when,
            fail_if: step.fail_if,
            continue_on_error: step.continue_on_error,
            for_each: step.for_each,
            policy: step.policy,
            http: step.http,
            sql: step.sql,
            job: step.job,
            run: step.run,
            resource: step.resource,
            event: step.event,
            sleep_until: step.sleep_until,
            deadline: WrittenDuration::join(step.deadline, step.deadline_template),
            timeout: WrittenDuration::join(step.timeout, step.timeout_template),
            sleep: WrittenDuration::join(step.sleep, step.sleep_template),
            retry: RetryFormat::join(step.retry, step.retry_if),
        }
    }
}
