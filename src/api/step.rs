//! The steps of an Execution, as users write them.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Duration, HttpStep, ResourceStep, Retry, RunStep, SqlStep, schema,
    step_format::{RetryFormat, StepFormat},
};

/// An undo has the name of its step, followed by this.
pub(super) const UNDO_SUFFIX: &str = ".undo";

/// One thing to do. It has exactly one of http, sql, job, run, resource, event, sleep and sleepUntil.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", from = "StepFormat", into = "StepFormat")]
#[schemars(!from, !into, extend("x-kubernetes-validations" = StepBody::exactly_one_rule()), transform = add_undo_schema)]
#[non_exhaustive]
pub struct Step {
    /// Unique in this Execution: lower-case letters, digits and hyphens.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The steps that must succeed first. A step that needs none starts at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 63)))]
    pub needs: Vec<String>,
    /// The step starts when all of these have ended and at least one has succeeded. It joins the branches of an if/else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 63)))]
    pub needs_any: Vec<String>,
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
    /// The step fails this long after its first start, and is not given up on before. May hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_template_schema")]
    pub deadline: Option<Duration>,
    /// Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
    /// May hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_template_schema")]
    pub timeout: Option<Duration>,
    /// Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
    /// or a failed Job or child. Default: its policy's, or one attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<RetryFormat>")]
    pub retry: Option<Retry>,
    /// The name of a StepPolicy of this namespace, which the call or the Job is made under.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub policy: Option<String>,
    /// Makes an HTTP call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpStep>,
    /// Runs a SQL statement in PostgreSQL or ClickHouse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<SqlStep>,
    /// Runs a Kubernetes Job. The step's output is its container's termination message, unless `job.output` says otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobStep>,
    /// Runs an ExecutionTemplate as a child Execution. The child's `output` is the step's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunStep>,
    /// Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<ResourceStep>,
    /// Takes one of spec.events, waiting for it if need be. The event is the step's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventStep>,
    /// Waits this long, such as 30s or 2d. The wait outlives a restart and spends no budget. May hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::template_schema")]
    pub sleep: Option<Duration>,
    /// Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends the wait at once. May hold `${{ CEL }}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub sleep_until: Option<String>,
    /// What takes back the step's effect, if the Execution does not succeed. It is named NAME.undo when it is read.
    #[schemars(skip)]
    pub undo: Option<Box<Step>>,
    /// `deadline`, if it holds an expression.
    #[serde(skip)]
    pub deadline_template: Option<String>,
    /// `timeout`, if it holds an expression.
    #[serde(skip)]
    pub timeout_template: Option<String>,
    /// `sleep`, if it holds an expression.
    #[serde(skip)]
    pub sleep_template: Option<String>,
    /// `retry.if`.
    #[serde(skip)]
    pub retry_if: Option<String>,
}

/// A CRD's schema cannot refer to itself, so that of `undo` is a copy of the step's, without the fields that place a step
/// in the graph.
fn add_undo_schema(step: &mut Schema) {
    let mut undo = step.as_value().clone();
    undo["description"] = "What takes back this step's effect when the Execution fails, is cancelled or passes its \
        deadline. Its expressions read the step's `output`, which is null if it is not known whether the step acted."
        .into();
    undo["x-kubernetes-validations"] = StepBody::exactly_one_rule();
    undo["properties"]["when"]["description"] =
        "CEL, which also sees `output`. If it is false, nothing is undone.".into();
    undo.as_object_mut().into_iter().for_each(|undo| _ = undo.remove("required"));
    if let Some(fields) = undo["properties"].as_object_mut() {
        fields.retain(|name, _| !["name", "needs", "needsAny", "forEach", "continueOnError"].contains(&name.as_str()));
    }
    step.get_mut("properties").into_iter().for_each(|fields| fields["undo"] = undo.clone());
}

/// The one field of a [`Step`] that says what it does.
#[derive(Clone, Copy)]
pub(crate) enum StepBody<'a> {
    Http(&'a HttpStep),
    Sql(&'a SqlStep),
    Job(&'a JobStep),
    Run(&'a RunStep),
    Resource(&'a ResourceStep),
    Event(&'a EventStep),
    Sleep(Duration),
    SleepTemplate(&'a str),
    SleepUntil(&'a str),
}

impl StepBody<'_> {
    const FIELDS: [&'static str; 8] = ["http", "sql", "job", "run", "resource", "event", "sleep", "sleepUntil"];

    /// The name of the field. It is also the `type` label of the step's metrics.
    pub fn field(self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Sql(_) => "sql",
            Self::Job(_) => "job",
            Self::Run(_) => "run",
            Self::Resource(_) => "resource",
            Self::Event(_) => "event",
            Self::Sleep(_) | Self::SleepTemplate(_) => "sleep",
            Self::SleepUntil(_) => "sleepUntil",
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
            http, sql, job, run, resource, event, sleep, sleep_template, sleep_until,
            name: _, needs: _, when: _, fail_if: _, continue_on_error: _, for_each: _, deadline: _, timeout: _,
            retry: _, policy: _, needs_any: _, deadline_template: _, timeout_template: _, retry_if: _, undo: _,
        } = self;
        let bodies: [_; StepBody::FIELDS.len()] = [
            http.as_ref().map(StepBody::Http),
            sql.as_ref().map(StepBody::Sql),
            job.as_ref().map(StepBody::Job),
            run.as_ref().map(StepBody::Run),
            resource.as_ref().map(StepBody::Resource),
            event.as_ref().map(StepBody::Event),
            sleep.map(StepBody::Sleep).or(sleep_template.as_deref().map(StepBody::SleepTemplate)),
            sleep_until.as_deref().map(StepBody::SleepUntil),
        ];
        let mut set = bodies.into_iter().flatten();
        set.next().filter(|_| set.next().is_none())
    }

    /// The name of the field that says what it does.
    pub(crate) fn kind(&self) -> &'static str {
        self.body().map_or("", StepBody::field)
    }

    /// The undos of these steps, the last step's first, each with the position of its step.
    pub(crate) fn undos(steps: &[Self]) -> impl Iterator<Item = (usize, &Self)> + Clone {
        steps.iter().enumerate().rev().filter_map(|(position, step)| Some((position, step.undo.as_deref()?)))
    }

    /// Its name, or that of the step which it undoes.
    pub(crate) fn name_without_undo(&self) -> &str {
        self.name.strip_suffix(UNDO_SUFFIX).unwrap_or(&self.name)
    }

    pub(crate) fn has_timeout(&self) -> bool {
        self.timeout.is_some() || self.timeout_template.is_some()
    }

    /// Whether a call that a crash has cut off may be made again.
    pub(crate) fn may_resend(&self) -> bool {
        match self.body() {
            Some(StepBody::Http(http)) => http.resend != Some(false),
            Some(
                StepBody::Job(_)
                | StepBody::Run(_)
                | StepBody::Resource(_)
                | StepBody::Event(_)
                | StepBody::Sql(_)
                | StepBody::Sleep(_)
                | StepBody::SleepTemplate(_)
                | StepBody::SleepUntil(_),
            )
            | None => true,
        }
    }
}

/// The items that a step runs for. Its expressions read each as `item`, and its position as `index`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ForEach {
    /// CEL that gives a list. An Execution may have 1,000 items in all.
    pub items: String,
    /// How many items may be under way at once. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub parallelism: Option<u32>,
    /// Instead of parallelism, CEL that gives it, such as `params.width`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallelism_from: Option<String>,
}

/// One Job for each attempt. It has exactly one of container and jobSpec; any string in them may hold `${{ CEL }}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend(
    "minProperties" = 1,
    "x-kubernetes-validations" = schema::rule("has(self.container) != has(self.jobSpec)", "a job needs exactly one of container and jobSpec"),
))]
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
    /// Where the step's output comes from, if not from the termination message. stdout: all that the first container
    /// has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<JobOutput>,
}

/// Which part of a container's log is its Job's result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
#[non_exhaustive]
pub enum JobOutput {
    Stdout,
    LastLine,
}

impl JobStep {
    /// The field of `jobSpec` that the Job gets only once its result is recorded.
    pub(crate) const TTL: &'static str = "ttlSecondsAfterFinished";

    pub(crate) fn has_ttl(&self) -> bool {
        self.job_spec.as_ref().is_some_and(|spec| spec.contains_key(Self::TTL))
    }
}

/// Which event a step takes: the first that is ready, untaken and fits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend(
    "minProperties" = 1,
    "x-kubernetes-validations" = schema::rule("has(self.type) || has(self.match)", "an event step needs type or match"),
))]
#[non_exhaustive]
pub struct EventStep {
    /// The event's type. May hold `${{ CEL }}`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub type_: Option<String>,
    /// CEL on `event`. An event for which it is false, or cannot be evaluated, is left alone.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub match_: Option<String>,
    /// CEL on `event` that gives the step's output. Default: the whole event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// A JSON Schema that the event's data must fit. Its properties are the fields of the form at `callbackUrl(type)`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub schema: Option<Map<String, Value>>,
}
