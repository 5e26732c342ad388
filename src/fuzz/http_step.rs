//! The `http` step: the values that go into a request, and all that a server answers.

use std::sync::LazyLock;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::{NOW, SECRET, first_line, headers_and_body};
use crate::{
    api::{Execution, Page, StepKey},
    connect::Redactor,
    engine::{
        Answer, Effect, ErrorCode, HttpRequest, HttpResponse, PageUrls, Redirect, ResponseBody, Scope, SecretMask,
        outcome::{RetryableFailure, Verdict},
        retry::retry_after,
        steps::{AnswerContext, AttemptId, CallStep, http::HttpCall},
    },
};

const JSON: &str = "application/json";

/// Steps that put `params` in each place that needs escaping.
static ESCAPING: LazyLock<[HttpCall; 3]> = LazyLock::new(|| {
    let url = "http://me:${{ params }}@host/a/${{ params }}/b?q=${{ params }}";
    let form = json!({"Content-Type": "application/x-www-form-urlencoded"});
    [
        json!({"url": url, "headers": form, "body": "a=${{ params }}&b=1"}),
        json!({"url": "http://host", "headers": {"Content-Type": JSON}, "body": r#"{"\"": "${{ params }}"}"#}),
        json!({"url": "http://${{ params }}.example.com/a"}),
    ]
    .map(|step| compile(step).expect("it is valid"))
});

/// Steps that send [`SECRET`], and read the answer in different ways.
static READING: LazyLock<[HttpCall; 3]> = LazyLock::new(|| {
    [
        json!({"headers": {"X-Key": "${{ secrets.key }}"}, "body": {"key": "${{ secrets.key }}"}}),
        json!({"pages": {"next": "response.links.?next.orValue(null)", "max": 9}, "output": "response.text"}),
        json!({"pages": {"next": "response.body.next", "max": 9}, "output": "response.body"}),
    ]
    .map(|mut step| {
        step["url"] = "http://host/${{ secrets.key }}/items?key=${{ secrets.key }}".into();
        step["secrets"] = json!({"key": {"name": "s", "key": "k"}});
        compile(step).expect("it is valid")
    })
});

fn compile(step: Value) -> Option<HttpCall> {
    HttpCall::compile(&serde_json::from_value(step).expect("it is a step"), "http").ok()
}

fn build(call: &HttpCall, params: &str, page: Option<&Page>) -> Option<HttpRequest> {
    let attempt = AttemptId {
        execution: &Execution::from_template("run", "template"),
        key: StepKey { step: 0, item: None },
        step_id: String::new(),
        serial: 1,
        key_id: String::new(),
        page,
        object_uid: None,
        resumes: None,
    };
    let mut scope = Scope::new();
    scope.bind("params", &params.into());
    match call.request(scope, &attempt).ok()? {
        Effect::Http(request) => Some(*request),
        Effect::HttpWithSecrets(request) => request.build([("key".to_owned(), SECRET.to_owned())].into()).ok(),
        other => unreachable!("{other:?}"),
    }
}

/// A template for a URL and a body on the first line, and then a value. Wherever the value is put, it stays data.
pub fn request(bytes: &[u8]) -> bool {
    let (template, value) = first_line(bytes);
    let value = &*String::from_utf8_lossy(value);
    let [in_url_and_form, in_json, in_host] = ESCAPING.each_ref().map(|call| build(call, value, None));
    assert_eq!(in_url_and_form.is_none(), matches!(value, "." | ".."));
    if let Some(HttpRequest { url, body, .. }) = in_url_and_form {
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy();
        assert_eq!((url.host_str(), &*decoded(url.password().unwrap_or_default())), (Some("host"), value));
        assert_eq!(Vec::from_iter(url.path().split('/').map(decoded)), ["", "a", value, "b"]);
        assert_eq!(json!(Vec::from_iter(url.query_pairs())), json!([["q", value]]));
        let body = body.unwrap_or_default();
        assert_eq!(json!(Vec::from_iter(form_urlencoded::parse(&body))), json!([["a", value], ["b", "1"]]));
    }
    let body = in_json.and_then(|request| request.body).unwrap_or_default();
    assert_eq!(serde_json::from_slice::<Value>(&body).ok(), Some(json!({"\"": value})));
    if let Some(HttpRequest { url, .. }) = in_host {
        assert!(url.host_str().is_some_and(|host| host.ends_with(".example.com")) && url.path() == "/a", "{url}");
    }
    let step = json!({"url": template, "headers": {"Content-Type": JSON}, "body": template});
    compile(step).and_then(|call| build(&call, value, None)).is_some()
}

/// A status on the first line, and then headers and a body. The Secret reaches no output, message or other origin.
pub fn response(bytes: &[u8]) -> bool {
    let (status, rest) = first_line(bytes);
    assert!(ErrorCode::parse(&status).is_none_or(|code| ErrorCode::parse(&code.to_string()) == Some(code)));
    let Ok(status) = status.parse::<StatusCode>() else { return false };
    let (headers, body) = headers_and_body(rest);
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let texts = Value::from_iter(headers.iter().map(|(name, value)| (name.as_str(), text(value))));
    let body = ResponseBody::new(Bytes::copy_from_slice(body), texts["content-type"].as_str());
    retry_after(texts["retry-after"].as_str().unwrap_or_default(), NOW);

    for call in &*READING {
        let mut request = build(call, "", None).expect("the step is valid");
        let origin = request.url.origin();
        let answer = Answer::Http(HttpResponse {
            mask: request.mask.clone(),
            pages: request
                .first_page
                .clone()
                .map(|first| PageUrls { first: *first, current: request.url.clone() }.into()),
            ..HttpResponse::new(request.describe(), status.as_u16(), texts.clone(), body.clone())
        });
        let stored = match call.judge(&answer, Scope::new(), &AnswerContext::default()) {
            Ok(Verdict::Page { output, next }) => {
                let page = Page { done: 1, next, note: None };
                assert_eq!(build(call, "", Some(&page)).expect("the place is valid").url.origin(), origin);
                format!("{output:?} {page:?}")
            }
            Ok(Verdict::Retryable(RetryableFailure { cause, .. })) => cause.message,
            verdict => format!("{verdict:?}"),
        };
        let redirect = request.redirect(status, &headers);
        let shown = format!("{stored} {:?} {redirect:?}", call.failure_output(&answer));
        assert!(!shown.contains(SECRET), "{shown}");
        if request.url.origin() != origin {
            assert!(matches!(redirect, Redirect::Followed { .. }) && headers.contains_key(header::LOCATION));
            assert!(request.body.is_none() && !request.headers.contains_key("x-key"));
        }
    }
    true
}

/// A secret on the first line, and then the text around its echo.
pub fn mask(bytes: &[u8]) -> bool {
    let (secret, around) = first_line(bytes);
    let around = String::from_utf8_lossy(around);
    let mut mask = SecretMask::default();
    mask.add(&secret);
    mask.excerpt(&around, 16);
    // A short value is left in data on purpose, and the mask itself is made of asterisks.
    if secret.len() < 6 || secret.contains('*') {
        return false;
    }
    let encoded = utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string();
    let quoted_twice = json!(json!(secret).to_string()).to_string();
    for echo in [secret.clone(), format!("<{encoded}>"), format!("<{quoted_twice}>")] {
        let text = format!("{around}{echo}{around}");
        assert!(mask.finds_secret_in(&text), "{text}");
        assert!(!mask.shown(&text).contains(&echo), "{text}");
        assert!(!Redactor::new(vec![secret.clone()]).text(text).contains(&secret));
    }
    true
}
