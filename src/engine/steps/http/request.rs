//! Builds the request of an `http` step.
//!
//! Most requests are built while the engine decides. One whose expressions read `secrets` is built by the controller
//! instead, just before it is sent, since the engine never sees a Secret.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use serde_json::{Map, Value};
use url::Url;

use super::{
    SecretMask,
    escape::{self, BodyFormat},
    pages,
};
use crate::{
    api::{HttpStep, Method, Reason, SecretHeader, SecretKey, text},
    engine::{
        Cause, InvalidSpec,
        expr::{Expr, JsonTemplate, Scope, Template},
        json, sizes,
    },
};

const FORM_TYPE: &str = "application/x-www-form-urlencoded";
const NOT_A_FORM: &str = "a form is sent as application/x-www-form-urlencoded, but Content-Type names another type; \
    leave that header out, or write the body that it promises in http.body";
/// Each string of a response is searched for each secret value, so there must not be many.
const SECRET_VALUES: usize = 256;
/// The variable that holds the values of `http.secrets`.
pub(super) const SECRETS: &str = "secrets";

/// The fields of an `http` step that make its request, compiled.
#[derive(Debug)]
pub struct RequestTemplate {
    path: String,
    method: http::Method,
    url: Template,
    /// The URL as it was written, if it reads a Secret. Messages show this instead of what it gives.
    secret_url: Option<String>,
    query: Option<JsonTemplate>,
    headers: Vec<(HeaderName, Template)>,
    secret_headers: Vec<(HeaderName, SecretHeader)>,
    body: Option<JsonTemplate>,
    /// Whether `body` is the step's `form`.
    is_form: bool,
    pub(super) secrets: BTreeMap<String, SecretKey>,
    follows_redirects: bool,
    may_resend: bool,
    has_pages: bool,
}

/// What tells one request of a step from the others.
#[derive(Debug)]
pub struct RequestId {
    pub idempotency_key: String,
    /// Where the page is, unless it is the first.
    pub page: Option<String>,
    pub pages_done: u32,
}

/// A call, complete but for its `secretHeaders` and its policy's credentials.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: http::Method,
    pub url: Url,
    /// The values that come from Secrets are marked as sensitive.
    pub headers: HeaderMap,
    pub secret_headers: Vec<(HeaderName, SecretHeader)>,
    pub body: Option<Bytes>,
    pub body_holds_secret: bool,
    /// What messages show instead of `url`, if that holds a Secret.
    pub secret_url: Option<String>,
    pub mask: SecretMask,
    pub follows_redirects: bool,
    pub may_resend: bool,
    /// The URL of the first page, if the step has pages.
    pub first_page: Option<Box<Url>>,
    /// How many pages were read before this one.
    pub pages_done: u32,
}

/// A request that can be built once the values of its `http.secrets` are known.
pub struct UnbuiltRequest {
    pub(super) template: Arc<RequestTemplate>,
    pub(super) scope: Scope,
    pub(super) id: RequestId,
}

impl fmt::Debug for UnbuiltRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.template.path)
    }
}

impl HttpRequest {
    /// The size of the URL, the headers and the body together.
    pub fn bytes(&self) -> usize {
        let headers: usize = self.headers.values().map(HeaderValue::len).sum();
        self.url.as_str().len() + headers + self.body.as_ref().map_or(0, Bytes::len)
    }

    /// The call as messages name it.
    pub fn describe(&self) -> String {
        let place = self.secret_url.clone().unwrap_or_else(|| without_credentials(&self.url));
        format!("{} {}{}", self.method, text::excerpt(&place, 160), pages::label(self.pages_done))
    }
}

/// Whether a policy's `hosts` is empty or has the host of `url`. An entry without a port stands for every port.
pub fn is_among_hosts(url: &Url, hosts: &[String]) -> bool {
    let host = url.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let is_match = |entry: &String| entry.eq_ignore_ascii_case(host) || entry.eq_ignore_ascii_case(&with_port);
    hosts.is_empty() || hosts.iter().any(is_match)
}

/// A URL without the user, the password and the query, where tokens live.
pub fn without_credentials(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl UnbuiltRequest {
    pub fn method(&self) -> &http::Method {
        &self.template.method
    }

    /// Where each value comes from, by the name that expressions know it by.
    pub fn secrets(&self) -> &BTreeMap<String, SecretKey> {
        &self.template.secrets
    }

    /// No error holds a value, nor anything that an expression has made of one.
    pub fn build(self, values: BTreeMap<String, String>) -> Result<HttpRequest, Cause> {
        let Self { template, mut scope, id } = self;
        let mut secret = BTreeSet::new();
        for value in values.values() {
            // A server that is sent a document may well echo one field of it.
            let document = json::parse(value.as_bytes()).ok().filter(|json| json.is_object() || json.is_array());
            document.into_iter().for_each(|document| collect_scalars(document, &mut secret));
            secret.insert(value.clone());
        }
        scope.bind(SECRETS, &values.into_iter().collect());
        // What is made of a Secret, such as a signature or its base64, is as secret as the value itself.
        for expr in template.exprs().filter(|expr| reads_secrets(expr)) {
            scope.made_of(expr, SECRETS).into_iter().for_each(|made| collect_scalars(made, &mut secret));
            if scope.json(expr).is_err() {
                let problem = "an expression that reads secrets failed, and its error could give a value away; \
                    to see the error, try it with a param in place of the Secret";
                return Err(Cause::new(Reason::ExpressionFailed, expr.invalid(problem.to_owned()).to_string()));
            }
        }
        if secret.len() > SECRET_VALUES {
            let problem = format!(
                "they and what is made of them hold more than {SECRET_VALUES} strings and numbers, which is too many \
                to mask; put only what this call needs under the Secret's key"
            );
            return Err(template.invalid("secrets", problem));
        }
        let mut mask = SecretMask::default();
        secret.iter().for_each(|value| mask.add(value));
        match template.build(&scope, &id) {
            Ok(request) => Ok(HttpRequest { mask, ..request }),
            Err(cause) => Err(Cause::new(cause.reason, mask.shown(&cause.message))),
        }
    }
}

/// Adds each string and each number in `value`.
fn collect_scalars(value: Value, found: &mut BTreeSet<String>) {
    let is_large_integer = json::as_large_integer(&value).is_some();
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Array(items) => items.into_iter().for_each(|item| collect_scalars(item, found)),
        Value::Object(fields) if !is_large_integer => {
            fields.into_values().for_each(|field| collect_scalars(field, found))
        }
        scalar => drop(found.insert(Template::spell(scalar))),
    }
}

pub(super) fn reads_secrets(expr: &Expr) -> bool {
    expr.reads.variables.contains(SECRETS)
}

impl RequestTemplate {
    pub(super) fn compile(step: &HttpStep, path: &str) -> Result<Self, InvalidSpec> {
        let url_path = format!("{path}.url");
        let url = Template::compile(&step.url, &url_path)?;
        if url.exprs().next().is_none() {
            escape::parse_url(&step.url).map_err(|problem| InvalidSpec::new(&url_path, problem.to_string()))?;
        }
        let headers = step.headers.iter().map(|(name, value)| {
            let path = format!("{path}.headers.{name}");
            Ok((header_name(name, &path)?, Template::compile(value, &path)?))
        });
        let secret_headers = step
            .secret_headers
            .iter()
            .map(|(name, source)| Ok((header_name(name, &format!("{path}.secretHeaders.{name}"))?, source.clone())));
        let fields = |fields: &Option<Map<String, Value>>, name| {
            fields.as_ref().map(|fields| compile_fields(fields, &format!("{path}.{name}"))).transpose()
        };
        let body = match &step.body {
            Some(_) if step.form.is_some() => {
                return Err(InvalidSpec::new(&format!("{path}.form"), "a call has either a body or a form"));
            }
            Some(body) => Some(JsonTemplate::compile(body, &format!("{path}.body"))?),
            None => fields(&step.form, "form")?,
        };
        let method = step.method.unwrap_or(if body.is_some() { Method::POST } else { Method::GET });
        let is_url_secret = url.exprs().any(reads_secrets);
        let template = Self {
            path: path.to_owned(),
            method: method.as_str().parse().expect("each Method is an HTTP method"),
            url,
            secret_url: is_url_secret.then(|| step.url.clone()),
            query: fields(&step.query, "query")?,
            headers: headers.collect::<Result<_, _>>()?,
            secret_headers: secret_headers.collect::<Result<_, _>>()?,
            body,
            is_form: step.form.is_some(),
            secrets: step.secrets.clone(),
            follows_redirects: step.follow_redirects != Some(false),
            may_resend: step.resend != Some(false),
            has_pages: step.pages.is_some(),
        };
        template.check_secret_names()?;
        let content_type = template.headers.iter().rfind(|(name, _)| name == header::CONTENT_TYPE);
        let format = content_type.and_then(|(_, value)| Some(BodyFormat::of(value.literal()?.as_bytes())));
        if template.mislabels_form(format) {
            return Err(InvalidSpec::new(&format!("{path}.form"), NOT_A_FORM));
        }
        Ok(template)
    }

    fn mislabels_form(&self, content_type: Option<BodyFormat>) -> bool {
        self.is_form && content_type.is_some_and(|format| format != BodyFormat::Form)
    }

    /// This is not left until the call, where the error of an expression that reads `secrets` cannot be shown.
    fn check_secret_names(&self) -> Result<(), InvalidSpec> {
        for expr in self.exprs().filter(|expr| reads_secrets(expr)) {
            if let Some(name) = expr.fields_of(SECRETS).into_iter().find(|name| !self.secrets.contains_key(*name)) {
                let meant = text::did_you_mean(name, self.secrets.keys().map(String::as_str));
                return Err(expr.invalid(format!("http.secrets has no {name:?}{meant}")));
            }
        }
        Ok(())
    }

    pub(super) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let headers = self.headers.iter().flat_map(|(_, value)| value.exprs());
        self.url.exprs().chain(headers).chain(self.query.iter().chain(&self.body).flat_map(JsonTemplate::exprs))
    }

    pub(super) fn build(&self, scope: &Scope, id: &RequestId) -> Result<HttpRequest, Cause> {
        let mut url = escape::url(self.url.fill(scope)?).map_err(|problem| self.invalid("url", problem))?;
        if let Some(query) = &self.query {
            escape::append_query(&mut url, &self.form("query", query.json(scope)?)?);
        }
        let first_page = self.has_pages.then(|| Box::new(url.clone()));
        if let Some(page) = &id.page {
            pages::turn_to(&mut url, page);
        }
        let mut headers = self.headers(scope, id)?;
        let body = self.body.as_ref().map(|body| self.body(body, scope, &mut headers)).transpose()?;
        let request = HttpRequest {
            method: self.method.clone(),
            url,
            headers,
            secret_headers: self.secret_headers.clone(),
            body: body.map(Bytes::from),
            body_holds_secret: !self.secrets.is_empty()
                && self.body.iter().flat_map(JsonTemplate::exprs).any(reads_secrets),
            secret_url: self.secret_url.clone(),
            mask: SecretMask::default(),
            follows_redirects: self.follows_redirects,
            may_resend: self.may_resend,
            first_page,
            pages_done: id.pages_done,
        };
        if request.bytes() > sizes::REQUEST_BYTES {
            let problem = "with the URL and the headers it takes more than 1 MiB; pass large data by reference";
            return Err(self.invalid(self.body_field(), problem));
        }
        Ok(request)
    }

    fn headers(&self, scope: &Scope, id: &RequestId) -> Result<HeaderMap, Cause> {
        let mut headers = HeaderMap::new();
        headers.extend(id.idempotency_key.parse().ok().map(|key| (HeaderName::from_static("idempotency-key"), key)));
        for (name, template) in &self.headers {
            let invalid = |problem| self.invalid(&format!("headers.{name}"), problem);
            let mut value = HeaderValue::try_from(template.text(scope)?)
                .map_err(|_| invalid("the value holds a line break or another control character"))?;
            value.set_sensitive(template.exprs().any(reads_secrets));
            headers.try_insert(name, value).map_err(|_| invalid("there are too many headers"))?;
        }
        Ok(headers)
    }

    /// Writes the body as the step's `Content-Type` demands, or else adds the `Content-Type` that fits it.
    fn body(&self, body: &JsonTemplate, scope: &Scope, headers: &mut HeaderMap) -> Result<String, Cause> {
        const TEXT_TYPE: &str = "text/plain; charset=utf-8";
        let format = headers.get(header::CONTENT_TYPE).map(|value| BodyFormat::of(value.as_bytes()));
        if self.mislabels_form(format) {
            return Err(self.invalid("form", NOT_A_FORM));
        }
        let format = format.unwrap_or(BodyFormat::Other);
        let (content_type, text) = match body {
            JsonTemplate::String(text) if !text.is_one_expr() => {
                (TEXT_TYPE, escape::text_body(text.fill(scope)?, format))
            }
            _ => match body.json(scope)? {
                Value::String(text) => (TEXT_TYPE, text),
                fields if self.is_form || format == BodyFormat::Form => {
                    (FORM_TYPE, self.form(self.body_field(), fields)?)
                }
                value => ("application/json", json::to_string(&value)),
            },
        };
        let entry = headers.try_entry(header::CONTENT_TYPE);
        let added = entry.ok().and_then(|entry| entry.or_try_insert(HeaderValue::from_static(content_type)).ok());
        added.map(|_| text).ok_or_else(|| self.invalid("headers", "there are too many headers"))
    }

    fn form(&self, field: &str, fields: Value) -> Result<String, Cause> {
        let Value::Object(fields) = fields else {
            return Err(self.invalid(field, "with a form's Content-Type, it must be an object or a string"));
        };
        escape::form(fields).map_err(|problem| self.invalid(field, problem))
    }

    fn body_field(&self) -> &'static str {
        if self.is_form { "form" } else { "body" }
    }

    fn invalid(&self, field: &str, problem: impl fmt::Display) -> Cause {
        Cause::new(Reason::InvalidRequest, format!("{}.{field}: {problem}", self.path))
    }
}

/// Nesting that is written out is refused before anything runs. Nesting that an expression gives is found later.
fn compile_fields(fields: &Map<String, Value>, path: &str) -> Result<JsonTemplate, InvalidSpec> {
    escape::form(fields.clone()).map_err(|problem| InvalidSpec::new(path, problem.to_string()))?;
    JsonTemplate::compile(&Value::Object(fields.clone()), path)
}

fn header_name(name: &str, path: &str) -> Result<HeaderName, InvalidSpec> {
    let name: HeaderName = name.parse().map_err(|_| InvalidSpec::new(path, "not a valid header name"))?;
    if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
        return Err(InvalidSpec::new(path, "this header follows from the body; leave it out"));
    }
    Ok(name)
}
