//! The steps of an Execution, as users write them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Duration, Retry, schema, words};

/// One thing to do. It has exactly one of http, job, event and sleep.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = StepBody::exactly_one_rule()))]
#[non_exhaustive]
pub struct Step {
    /// Unique in this Execution: lower-case letters, digits and hyphens.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The steps that must succeed first. A step that needs none starts at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 63)))]
    pub needs: Vec<String>,
    /// CEL. If it is false the step is skipped, and so is each step that needs it and has no `when` of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// CEL on `output`. If it is true the step fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_if: Option<String>,
    /// If this step fails, the Execution goes on, and the steps that need it start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continue_on_error: bool,
    /// Runs the step once for each item of a list. Its output is the list of their outputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_each: Option<ForEach>,
    /// The step fails this long after its first start, and is not given up on before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub deadline: Option<Duration>,
    /// Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub timeout: Option<Duration>,
    /// Tries again after a timeout, a connection error, 408, 425, 429, 5xx or a failed Job. Default: its policy's,
    /// or one attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// The name of a StepPolicy of this namespace, which the call or the Job is made under.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub policy: Option<String>,
    /// Makes an HTTP call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpStep>,
    /// Runs a Kubernetes Job. The termination message of its container is the step's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobStep>,
    /// Takes one of spec.events, waiting for it if need be. The event is the step's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventStep>,
    /// Waits this long, such as 30s or 2d. The wait outlives a restart and spends no budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleep: Option<Duration>,
}

/// The one field of a [`Step`] that says what it does.
#[derive(Clone, Copy)]
pub(crate) enum StepBody<'a> {
    Http(&'a HttpStep),
    Job(&'a JobStep),
    Event(&'a EventStep),
    Sleep(Duration),
}

impl StepBody<'_> {
    const FIELDS: [&'static str; 4] = ["http", "job", "event", "sleep"];

    /// The name of the field. It is also the `type` label of the step's metrics.
    pub fn field(self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Job(_) => "job",
            Self::Event(_) => "event",
            Self::Sleep(_) => "sleep",
        }
    }

    pub fn exactly_one_message() -> String {
        let [others @ .., last] = Self::FIELDS;
        format!("a step needs exactly one of {} and {last}", others.join(", "))
    }

    /// The rule by which the API server refuses a step that has no body, or several.
    fn exactly_one_rule() -> Value {
        let tests = Self::FIELDS.map(|field| format!("has(self.{field})")).join(", ");
        schema::rule(&format!("[{tests}].exists_one(kind, kind)"), &Self::exactly_one_message())
    }
}

impl Step {
    /// What the step does, or `None` unless exactly one such field is set.
    pub(crate) fn body(&self) -> Option<StepBody<'_>> {
        // Every field is named here, and the list has a fixed length, so that the compiler asks for a new kind.
        #[rustfmt::skip]
        let Self {
            http, job, event, sleep,
            name: _, needs: _, when: _, fail_if: _, continue_on_error: _, for_each: _, deadline: _, timeout: _,
            retry: _, policy: _,
        } = self;
        let bodies: [_; StepBody::FIELDS.len()] = [
            http.as_ref().map(StepBody::Http),
            job.as_ref().map(StepBody::Job),
            event.as_ref().map(StepBody::Event),
            sleep.map(StepBody::Sleep),
        ];
        let mut set = bodies.into_iter().flatten();
        set.next().filter(|_| set.next().is_none())
    }

    /// The name of the field that says what it does.
    pub(crate) fn kind(&self) -> &'static str {
        self.body().map_or("", StepBody::field)
    }

    /// Whether a call that a crash has cut off may be made again.
    pub(crate) fn may_resend(&self) -> bool {
        match self.body() {
            Some(StepBody::Http(http)) => http.resend != Some(false),
            Some(StepBody::Job(_) | StepBody::Event(_) | StepBody::Sleep(_)) | None => true,
        }
    }
}

/// The items that a step runs for. Its expressions read each as `item`, and its position as `index`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ForEach {
    /// CEL that gives a list. An Execution may have 1,000 items in all.
    pub items: String,
    /// How many items may be under way at once. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub parallelism: Option<u32>,
}

/// One Job for each attempt. It has exactly one of container and jobSpec; any string in them may hold `${{ CEL }}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
#[non_exhaustive]
pub struct JobStep {
    /// A container, as in a pod. Its name may be left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub container: Option<Map<String, Value>>,
    /// The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's restartPolicy to Never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub job_spec: Option<Map<String, Value>>,
}

/// An HTTP call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HttpStep {
    /// Default: GET, or POST if there is a body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    /// An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it begins the URL.
    #[schemars(length(min = 1))]
    pub url: String,
    /// Headers to send. A value may hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Headers whose values come from Secrets of this namespace. The values are never stored or logged.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub secret_headers: BTreeMap<String, SecretHeader>,
    /// A string is sent as it is, anything else as JSON. Any string in it may hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub body: Option<Value>,
    /// CEL on `response`: whether the call succeeded. Default: its status is 2xx.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_if: Option<String>,
    /// CEL on `response`. The call is repeated at each poll until it succeeds and this is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Whether a call that a crash cut off is sent again, with the same Idempotency-Key. If false,
    /// the step fails as Interrupted. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resend: Option<bool>,
}

words! {
    /// An HTTP method.
    #[allow(missing_docs, clippy::upper_case_acronyms, reason = "these are spelled as on the wire")]
    Method { GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS }
}

/// Where a header's value comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretHeader {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub name: String,
    /// The key in the Secret. White space around its value is dropped.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
    /// Text to put before the value, such as "Bearer ".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
}

/// Which event a step takes: the first that is ready, untaken and fits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
#[non_exhaustive]
pub struct EventStep {
    /// The event's type. May hold `${{ CEL }}`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub type_: Option<String>,
    /// CEL on `event`. An event for which it is false, or cannot be evaluated, is left alone.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub match_: Option<String>,
}
