//! Plays what the steps call: turns an effect and a scripted result into what the controller would report.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{case::ScriptedResult, path::WorkPath, script::Scripts};
use crate::{
    api::{Duration, Phase, Reason, StepPolicySpec},
    engine::{
        Answer, Cause, ChildFacts, HttpRequest, HttpResponse, InvalidSpec, JobObservation, Observation, Outcome,
        PageUrls, Redirect, ResponseBody, UnbuiltRequest,
        json::spell,
        steps::{
            http::{DEFAULT_TIMEOUT, is_among_hosts},
            job::JobState,
        },
    },
};

/// What `expect.requests` can check, of all kinds of steps together.
pub const REQUEST_FIELDS: &[&str] = &[
    "method",
    "url",
    "headers",
    "body",
    "bodyIncludes",
    "name",
    "image",
    "command",
    "args",
    "env",
    "template",
    "params",
    "query",
];

/// A Job or a child whose result is scripted.
pub struct ScriptedObject<'a> {
    pub name: String,
    pub is_child: bool,
    pub result: &'a ScriptedResult,
    pub created_at: Timestamp,
}

impl ScriptedObject<'_> {
    pub fn ends_at(&self) -> Option<Timestamp> {
        (!self.result.timeout).then(|| self.result.after.after(self.created_at))
    }

    /// One that is told to stop does so at once.
    pub fn observe(&self, is_stopped: bool, now: Timestamp) -> Observation {
        let output = self.result.output.clone().unwrap_or_default();
        let (state, phase) = match &self.result.fail {
            _ if is_stopped => (JobState::Absent { has_pods: false }, Phase::Cancelled),
            _ if self.ends_at().is_none_or(|at| now < at) => (JobState::Running, Phase::Running),
            Some(why) => (JobState::Failed(why.clone()), Phase::Failed),
            None => (JobState::Succeeded(output.clone().into()), Phase::Succeeded),
        };
        if !self.is_child {
            return Observation::Job(JobObservation { state, has_run: true, changes_at: None, unexplained_uid: None });
        }
        let cause = self.result.fail.as_ref().map(|why| Cause::new(Reason::ExecutionFailed, why));
        let facts = ChildFacts { name: self.name.clone(), phase: Some(phase), cause, output };
        Observation::Child(Some(Arc::new(facts)))
    }
}

/// Builds a request that reads `http.secrets`.
pub fn build(request: UnbuiltRequest, scripts: &mut Scripts) -> Result<HttpRequest, Cause> {
    let mut values = BTreeMap::new();
    for (name, source) in request.secrets() {
        values.insert(name.clone(), scripts.secret_value(&source.name, &source.key)?);
    }
    request.build(values)
}

/// Adds a request's `secretHeaders`, and checks it against its policy.
pub fn authorize(
    mut request: HttpRequest,
    policy: Option<&StepPolicySpec>,
    scripts: &mut Scripts,
) -> Result<HttpRequest, Cause> {
    for (name, source) in request.secret_headers.clone() {
        let text = scripts.secret_value(&source.name, &source.key)?;
        let value = HeaderValue::try_from(format!("{}{text}", source.prefix)).map_err(|_| {
            let message = format!("key {:?} of Secret {:?} holds a control character", source.key, source.name);
            Cause::new(Reason::SecretMissing, message)
        })?;
        request.headers.insert(name, value);
        request.mask.add_header(&source.prefix, &text);
    }
    let Some(policy) = policy else { return Ok(request) };
    if !is_among_hosts(&request.url, &policy.hosts) {
        let message = format!("{}: its host is not in spec.hosts of its StepPolicy", request.describe());
        return Err(Cause::new(Reason::InvalidRequest, message));
    }
    let policy = json!(policy);
    for login in [&policy["tls"], &policy["auth"]["basic"], &policy["auth"]["oauth2"]] {
        if let Some(name) = login["secretRef"]["name"].as_str() {
            scripts.secret(name)?;
        }
    }
    Ok(request)
}

/// How long a request takes, and what comes of it.
pub fn send(
    mut request: HttpRequest,
    timeout: Option<Duration>,
    path: &WorkPath,
    scripts: &mut Scripts,
) -> Result<(Duration, Outcome), InvalidSpec> {
    let (result, field) = scripts.take(path, "http")?;
    let to = request.describe();
    if let Some(end) = unanswered(result, &to, timeout) {
        return Ok(end);
    }
    let (mut headers, mut texts) = (HeaderMap::new(), Map::new());
    for (name, value) in &result.headers {
        let text = spell(value);
        let header = name.parse::<HeaderName>().ok().zip(text.parse::<HeaderValue>().ok());
        let invalid = || InvalidSpec::new(&format!("{field}.headers.{name}"), "this is not a valid header");
        let (name, value) = header.ok_or_else(invalid)?;
        texts.insert(name.to_string(), text.into());
        headers.insert(name, value);
    }
    let status = result.status.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or(StatusCode::OK);
    let failure = match request.redirect(status, &headers) {
        Redirect::None => None,
        Redirect::Refused(why) => Some(format!("{to} answered {}: {why}", status.as_u16())),
        Redirect::Followed { .. } => {
            return Err(InvalidSpec::new(
                &field,
                "this redirect would be followed; script the answer that it leads to",
            ));
        }
    };
    let body = ResponseBody::new(result.body.as_ref().map(spell).unwrap_or_default().into(), None);
    let mut response = HttpResponse::new(to, status.as_u16(), texts.into(), body);
    response.was_refused |= failure.is_some() && status != StatusCode::FOUND;
    response.failure = failure;
    response.pages = request.first_page.take().map(|first| Box::new(PageUrls { first: *first, current: request.url }));
    response.mask = request.mask;
    Ok((result.after, Outcome::Answered(Answer::Http(response))))
}

/// When and how a call ends, if its result is that no answer comes.
pub fn unanswered(result: &ScriptedResult, to: &str, timeout: Option<Duration>) -> Option<(Duration, Outcome)> {
    let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
    if result.timeout || result.after >= timeout {
        return Some((timeout, Outcome::TimedOut(format!("{to} was not answered in {timeout}"))));
    }
    result.unreachable.then(|| (result.after, Outcome::Unreachable(format!("{to}: connection refused"))))
}

/// What `expect.requests` sees of a call.
pub fn describe_request(request: &HttpRequest) -> Value {
    let text = |bytes: &[u8]| Value::from(String::from_utf8_lossy(bytes).into_owned());
    let headers = request.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes())));
    let content_type = request.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_lowercase();
    let body = match request.body.as_deref() {
        None => Value::Null,
        Some(body) if content_type.contains("json") => serde_json::from_slice(body).unwrap_or_else(|_| text(body)),
        Some(body) if content_type.contains("x-www-form-urlencoded") => form_fields(body),
        Some(body) => text(body),
    };
    let headers = Map::from_iter(headers);
    json!({"method": request.method.as_str(), "url": request.url.as_str(), "headers": headers, "body": body})
}

/// A field that is repeated becomes a list.
fn form_fields(body: &[u8]) -> Value {
    let mut fields = BTreeMap::<String, Vec<String>>::new();
    for (name, value) in form_urlencoded::parse(body).into_owned() {
        fields.entry(name).or_default().push(value);
    }
    let value = |values: Vec<String>| if values.len() == 1 { json!(values[0]) } else { json!(values) };
    Value::Object(fields.into_iter().map(|(name, values)| (name, value(values))).collect())
}

/// What `expect.requests` sees of a Job, which is its first container.
pub fn describe_job(manifest: &Value) -> Value {
    let main = &manifest["spec"]["template"]["spec"]["containers"][0];
    let variables = main["env"].as_array().into_iter().flatten();
    let env = Map::from_iter(variables.filter_map(|it| Some((it["name"].as_str()?.to_owned(), it["value"].clone()))));
    json!({"image": main["image"], "command": main["command"], "args": main["args"], "env": env})
}
