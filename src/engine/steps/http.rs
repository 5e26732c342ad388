//! The `http` step. This file builds its request, in such a way that every value stays data.

mod body;
mod response;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

pub use self::{
    body::{ResponseBody, redact_json},
    response::HttpResponse,
};
use super::{Answer, AnswerContext, AttemptId, CallStep, Effect, StepKind};
use crate::{
    api::{HttpStep, Method, Reason, SecretHeader, text},
    engine::{
        Cause, InvalidSpec,
        expr::{Expr, JsonTemplate, Scope, Template},
        outcome::{Output, Verdict},
        sizes,
    },
};

/// All but the characters that mean the same in every part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const LARGE_OUTPUT_ADVICE: &str = "use http.output to keep only what later steps need";

/// An `http` step, compiled.
#[derive(Debug)]
pub struct HttpCall {
    path: String,
    method: http::Method,
    url: Template,
    headers: Vec<(HeaderName, Template)>,
    secret_headers: Vec<(HeaderName, SecretHeader)>,
    body: Option<JsonTemplate>,
    success_if: Option<Expr>,
    until: Option<Expr>,
    output: Option<Expr>,
}

/// A call, complete but for the values of its Secrets.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: http::Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub secret_headers: Vec<(HeaderName, SecretHeader)>,
    pub body: Option<Bytes>,
}

impl HttpRequest {
    /// The size of the URL, the headers and the body together.
    pub fn bytes(&self) -> usize {
        let headers: usize = self.headers.values().map(HeaderValue::len).sum();
        self.url.as_str().len() + headers + self.body.as_ref().map_or(0, Bytes::len)
    }

    /// The call as messages name it: without the user, the password and the query, where tokens live.
    pub fn describe(&self) -> String {
        let place = format!("{}{}", self.url.origin().ascii_serialization(), self.url.path());
        format!("{} {}", self.method, text::excerpt(&place, 160))
    }
}

impl StepKind for HttpCall {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        let headers = self.headers.iter().flat_map(|(_, value)| value.exprs());
        let of_request = self.url.exprs().chain(headers).chain(self.body.iter().flat_map(JsonTemplate::exprs));
        let of_response = [&self.success_if, &self.until, &self.output].into_iter().flatten();
        of_request.map(|expr| (expr, None)).chain(of_response.map(|expr| (expr, Some("response")))).collect()
    }

    fn omittable_field(&self) -> Option<&'static str> {
        self.output.is_none().then_some("body")
    }

    fn large_output_advice(&self) -> &'static str {
        LARGE_OUTPUT_ADVICE
    }
}

impl CallStep for HttpCall {
    fn request(&self, scope: &Scope, attempt: &AttemptId) -> Result<Effect, Cause> {
        // All of a step's attempts share one key. Each poll of an `until` asks anew, so it has its own.
        let poll = if self.is_polled() { attempt.serial } else { 0 };
        let idempotency_key = hex::encode(&Sha256::digest(format!("{}/{poll}", attempt.key_id))[..16]);
        Ok(Effect::Http(Box::new(self.build_request(scope, &idempotency_key)?)))
    }

    fn judge(&self, answer: &Answer, scope: Scope, _: &AnswerContext) -> Result<Verdict, Cause> {
        let Answer::Http(response) = answer;
        Ok(self.judge_response(response, scope)?)
    }

    fn failure_output(&self, answer: &Answer) -> Output {
        let Answer::Http(response) = answer;
        response.whole()
    }

    fn is_polled(&self) -> bool {
        self.until.is_some()
    }
}

impl HttpCall {
    pub fn compile(step: &HttpStep, path: &str) -> Result<Self, InvalidSpec> {
        let url_path = format!("{path}.url");
        let url = Template::compile(&step.url, &url_path)?;
        if url.exprs().next().is_none() {
            parse_url(&step.url).map_err(|problem| InvalidSpec::new(&url_path, problem.to_string()))?;
        }
        let headers = step.headers.iter().map(|(name, value)| {
            let path = format!("{path}.headers.{name}");
            Ok((header_name(name, &path)?, Template::compile(value, &path)?))
        });
        let secret_headers = step
            .secret_headers
            .iter()
            .map(|(name, source)| Ok((header_name(name, &format!("{path}.secretHeaders.{name}"))?, source.clone())));
        let method = step.method.unwrap_or(if step.body.is_some() { Method::POST } else { Method::GET });
        Ok(Self {
            path: path.to_owned(),
            method: method.as_str().parse().expect("each Method is an HTTP method"),
            url,
            headers: headers.collect::<Result<_, _>>()?,
            secret_headers: secret_headers.collect::<Result<_, _>>()?,
            body: step.body.as_ref().map(|body| JsonTemplate::compile(body, &format!("{path}.body"))).transpose()?,
            success_if: Expr::compile_optional(step.success_if.as_deref(), path, "successIf")?,
            until: Expr::compile_optional(step.until.as_deref(), path, "until")?,
            output: Expr::compile_optional(step.output.as_deref(), path, "output")?,
        })
    }

    fn build_request(&self, scope: &Scope, idempotency_key: &str) -> Result<HttpRequest, Cause> {
        let url = self.url.text_with(scope, |before, value| self.escape(before, value))?;
        let url = parse_url(&url).map_err(|problem| self.invalid("url", &problem.to_string()))?;

        let (content_type, body) = match self.body.as_ref().map(|body| body.json(scope)).transpose()? {
            None => (None, None),
            Some(Value::String(text)) => (Some("text/plain; charset=utf-8"), Some(text)),
            Some(json) => (Some("application/json"), Some(json.to_string())),
        };
        let mut headers = HeaderMap::new();
        headers.extend(content_type.map(|value| (header::CONTENT_TYPE, HeaderValue::from_static(value))));
        headers.extend(idempotency_key.parse().ok().map(|key| (HeaderName::from_static("idempotency-key"), key)));
        for (name, template) in &self.headers {
            let invalid = |problem| self.invalid(&format!("headers.{name}"), problem);
            let value = HeaderValue::try_from(template.text(scope)?)
                .map_err(|_| invalid("the value holds a line break or another control character"))?;
            headers.try_insert(name, value).map_err(|_| invalid("there are too many headers"))?;
        }
        let secret_headers = self.secret_headers.clone();
        let request =
            HttpRequest { method: self.method.clone(), url, headers, secret_headers, body: body.map(Bytes::from) };
        if request.bytes() > sizes::REQUEST_BYTES {
            return Err(self.invalid(
                "body",
                "with the URL and the headers it takes more than 1 MiB; pass large data by reference",
            ));
        }
        Ok(request)
    }

    fn escape(&self, before: &str, value: String) -> Result<String, Cause> {
        if before.is_empty() {
            return Ok(value);
        }
        // Encoding does not help here: %2E%2E also means "one level up".
        if matches!(value.as_str(), "." | "..") && !before.contains(['?', '#']) {
            return Err(self.invalid("url", &format!("the value {value:?} would lead to another path")));
        }
        Ok(utf8_percent_encode(&value, RESERVED).to_string())
    }

    fn invalid(&self, field: &str, problem: &str) -> Cause {
        Cause::new(Reason::InvalidRequest, format!("{}.{field}: {problem}", self.path))
    }
}

/// Why some text is not a URL that a step can call.
#[derive(Debug, thiserror::Error)]
enum UrlError {
    #[error("a URL must begin with http:// or https://")]
    Scheme,
    #[error("not a URL: {0}")]
    Syntax(url::ParseError),
}

fn parse_url(text: &str) -> Result<Url, UrlError> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => Err(UrlError::Scheme),
        Err(error) => Err(UrlError::Syntax(error)),
    }
}

fn header_name(name: &str, path: &str) -> Result<HeaderName, InvalidSpec> {
    let name: HeaderName = name.parse().map_err(|_| InvalidSpec::new(path, "not a valid header name"))?;
    if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
        return Err(InvalidSpec::new(path, "this header follows from the body; leave it out"));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::simulate::on_operator_stack;

    fn request(step: &str, params: Value) -> Result<HttpRequest, Cause> {
        let step = serde_saphyr::from_str(step).unwrap();
        on_operator_stack(|| {
            let mut scope = Scope::new();
            scope.bind("params", &params);
            HttpCall::compile(&step, "http").unwrap().build_request(&scope, "key")
        })
    }

    #[test]
    fn a_value_is_percent_encoded_unless_it_begins_the_url() {
        let params = json!({"base": "http://host/v1", "id": "a/b?c=d&é #"});
        let request = request("url: ${{ params.base }}/x/${{ params.id }}?q=${{ params.id }}", params).unwrap();
        let id = "a%2Fb%3Fc%3Dd%26%C3%A9%20%23";
        assert_eq!(request.url.as_str(), format!("http://host/v1/x/{id}?q={id}"));
    }

    #[test]
    fn a_value_cannot_climb_out_of_its_path_or_its_header() {
        let climb = request("url: http://host/orders/${{ params }}/cancel", json!("..")).unwrap_err();
        assert_eq!(climb.reason, Reason::InvalidRequest);
        let split = request("{url: 'http://host', headers: {X-A: '${{ params }}'}}", json!("a\r\nX-B: b")).unwrap_err();
        assert!(split.message.starts_with("http.headers.x-a: the value holds a line break"), "{split:?}");
    }

    #[test]
    fn a_body_makes_it_a_post_and_sets_the_content_type() {
        let json = request("{url: 'http://host', body: {n: '${{ params }}'}}", json!(1)).unwrap();
        assert_eq!((json.method.as_str(), json.body.unwrap()), ("POST", Bytes::from(r#"{"n":1}"#)));
        assert_eq!(json.headers["content-type"], "application/json");
        let text =
            request("{url: 'http://host', method: PUT, body: 'a: b', headers: {content-type: x/y}}", json!(1)).unwrap();
        assert_eq!((text.method.as_str(), text.body.unwrap()), ("PUT", Bytes::from("a: b")));
        assert_eq!(text.headers["content-type"], "x/y");
    }

    #[test]
    fn a_request_is_bounded_as_it_is_encoded() {
        let refusal =
            request("{url: 'http://host', body: ['${{ params }}']}", json!("\u{1}".repeat(200_000))).unwrap_err();
        assert!(refusal.message.contains("more than 1 MiB"));
    }

    #[test]
    fn a_description_leaves_out_credentials_and_the_query() {
        let request = request("url: https://me:pw@host:8443/a?token=t", json!(1)).unwrap();
        assert_eq!(request.describe(), "GET https://host:8443/a");
    }
}
