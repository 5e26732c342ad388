//! The page at a callback URL: a question with its form, or a notice of why there is none.
//!
//! The page has no script and loads nothing. maud escapes every value, and the headers forbid scripts all the same. The
//! URL is a credential, so the page is kept out of caches, referrers, frames and search engines.

use std::sync::LazyLock;

use axum::response::{Html, IntoResponse, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode, header};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{ApiError, form_fields};
use crate::engine::{Question, form};

/// The hidden field that holds the id of the question. It also tells a person's answer from a program's form.
pub const QUESTION_FIELD: &str = "redrive.dev/question";
/// What is said of an answer to another question than the one that is open now.
pub const OUTDATED: &str =
    "Another answer has arrived since you opened this page. This is the question that is open now.";

const STYLE: &str = include_str!("form_page.css");

static CONTENT_POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    )
});

/// What a page says in place of a form.
#[derive(Clone, Copy)]
pub enum PageNotice {
    Recorded,
    Answered,
    Ended,
    Closed,
    NotYet,
    NoForm,
    OtherSender,
}

/// Whether a browser will show the answer to this request. Some HTTP libraries ask for HTML too, but none for XHTML.
pub fn is_wanted(headers: &HeaderMap) -> bool {
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    accepted.is_some_and(|types| types.contains("application/xhtml+xml"))
}

pub fn respond(status: StatusCode, page: Markup) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY.as_str()),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::HeaderName::from_static("x-robots-tag"), "noindex"),
    ];
    (status, headers, Html(page.into_string())).into_response()
}

/// `was_refused` says that the reader has just sent an answer, which was not stored.
pub fn notice(status: StatusCode, notice: PageNotice, was_refused: bool) -> Response {
    let (heading, text) = match notice {
        PageNotice::Recorded => ("Your answer has been recorded", "You can close this page."),
        PageNotice::Answered => ("This question has been answered", "There is nothing more to do here."),
        PageNotice::Ended => ("This run has ended", "It no longer takes an answer."),
        PageNotice::Closed => ("This question is closed", "The run no longer waits for an answer."),
        PageNotice::NotYet => ("This question is not open yet", "This page will show it as soon as it is."),
        PageNotice::OtherSender => (
            "This question cannot be answered here",
            "It matters who answers, and a link does not say who you are. Answer it with redrive send.",
        ),
        PageNotice::NoForm => {
            ("This link has no form", "No step asks a question through it. It may be meant for a program.")
        }
    };
    let content = html! {
        h1 { (heading) }
        @if was_refused { p.problem role="alert" { strong { "Your answer was not recorded." } } }
        p { (text) }
    };
    let mut response = respond(status, layout(heading, content));
    // The link is usually sent by the step before, so it may be opened a moment before its own step starts.
    if matches!(notice, PageNotice::NotYet) && !was_refused {
        response.headers_mut().insert(header::REFRESH, header::HeaderValue::from_static("5"));
    }
    response
}

/// The page for a request that has failed.
pub fn failure(error: ApiError) -> Response {
    let (heading, text) = match error.status {
        StatusCode::FORBIDDEN => {
            ("This link is not valid", "It may have been cut off, or withdrawn. Ask for a new one.")
        }
        StatusCode::PAYLOAD_TOO_LARGE => ("Your answer was not recorded", "There is no room for an answer this long."),
        StatusCode::NOT_FOUND => ("This run no longer exists", "It no longer takes an answer."),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            ("That did not work", "Reload this page in a moment. An answer that is sent twice counts once.")
        }
        _ => ("That did not work", error.message.as_str()),
    };
    respond(error.status, layout(heading, html! { h1 { (heading) } p { (text) } }))
}

/// The question and its form. After a refusal, `entered` is what was sent, and `problem` says what was wrong with it.
pub fn form(question: &Question, entered: Option<&Map<String, Value>>, problem: Option<&str>) -> Markup {
    let fields = question.schema.as_ref().map(form::fields).unwrap_or_default();
    let prompt = question.prompt.as_deref().unwrap_or("Your answer is needed");
    let (heading, details) = prompt.split_once('\n').unwrap_or((prompt, ""));
    let content = html! {
        h1 dir="auto" { (heading) }
        @if !details.is_empty() { p.details dir="auto" { (details.trim_start_matches(['\r', '\n'])) } }
        @if let Some(problem) = problem {
            p.problem role="alert" { strong { "Your answer was not recorded." } " " (problem) }
        }
        // With no action, it is sent to the page's own URL, whatever prefix a proxy has given that.
        form method="post" {
            input type="hidden" name=(QUESTION_FIELD) value=(question.id);
            (form_fields::draw(&fields, "", entered))
            button type="submit" { @if fields.is_empty() { "Confirm" } @else { "Send" } }
        }
    };
    // Chat tools copy a title into their previews, so it does not give the question away.
    layout("Your answer is needed", content)
}

fn layout(title: &str, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { main { (content) } }
        }
    }
}
