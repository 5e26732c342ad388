//! Puts values into a URL, a body or a form in such a way that they stay data.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};
use url::Url;

use crate::{
    api::text,
    engine::{
        expr::{FilledTemplate, Template},
        json, sizes,
    },
};

/// All but the characters that mean the same in every part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ENDS_AUTHORITY: [char; 3] = ['/', '?', '#'];

/// Why some text is not a URL that a step can call.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("a URL must begin with http:// or https://")]
    Scheme,
    #[error("not a URL: {0}")]
    Syntax(url::ParseError),
    #[error("the value {0:?} would lead to another path")]
    Climbs(String),
    #[error("a value in the place of the host may hold a host and a port, and nothing else")]
    NotAHost,
    #[error("the host is empty")]
    EmptyHost,
}

/// Why some fields cannot be sent as a query or a form.
#[derive(Debug, thiserror::Error)]
pub enum FormError {
    #[error("{0:?} holds an object or a nested list; name each value, as in \"a[b]\", or use json.encode")]
    Nested(String),
    #[error("it takes more than 1 MiB; pass large data by reference")]
    TooLarge,
}

/// What a body's `Content-Type` says about how values must be written in it.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyFormat {
    Json,
    Form,
    Other,
}

impl BodyFormat {
    pub fn of(content_type: &[u8]) -> Self {
        let content_type = String::from_utf8_lossy(content_type).to_ascii_lowercase();
        match content_type.split(';').next().unwrap_or_default().trim() {
            "application/x-www-form-urlencoded" => Self::Form,
            // This includes application/vnd.api+json, application/jsonl and application/x-amz-json-1.1.
            essence if essence.contains("json") => Self::Json,
            _ => Self::Other,
        }
    }
}

pub fn parse_url(text: &str) -> Result<Url, UrlError> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => Err(UrlError::Scheme),
        Err(error) => Err(UrlError::Syntax(error)),
    }
}

/// A value that begins the URL is taken as it is, one in the host is checked, and any other is percent-encoded.
pub fn url(FilledTemplate { literal, values }: FilledTemplate) -> Result<Url, UrlError> {
    let mut url = String::new();
    let mut copied = 0;
    let mut has_value_in_host = false;
    for (at, value) in values {
        url += &literal[copied..at];
        copied = at;
        let is_in_authority = url.split_once("://").is_some_and(|(_, rest)| !rest.contains(ENDS_AUTHORITY));
        let is_before_user_ends = || literal[at..].split(ENDS_AUTHORITY).next().is_some_and(|rest| rest.contains('@'));
        if url.is_empty() {
            url = value;
        } else if is_in_authority && !is_before_user_ends() {
            if !value.chars().all(|c| c.is_alphanumeric() || "-._~:[]".contains(c)) {
                return Err(UrlError::NotAHost);
            }
            has_value_in_host = true;
            url += &value;
        } else if matches!(value.as_str(), "." | "..") && !url.contains(['?', '#']) {
            // Encoding does not help here: %2E%2E also means "one level up".
            return Err(UrlError::Climbs(value));
        } else {
            url.extend(utf8_percent_encode(&value, RESERVED));
        }
    }
    url += &literal[copied..];
    // The parser would take the first segment of the path for the host.
    if has_value_in_host && url.split_once("://").is_some_and(|(_, rest)| rest.starts_with('/')) {
        return Err(UrlError::EmptyHost);
    }
    parse_url(&url)
}

/// A body that was written as a string. In JSON, a value outside quotes is meant to be JSON itself, and is left so.
pub fn text_body(FilledTemplate { literal, values }: FilledTemplate, format: BodyFormat) -> String {
    let mut body = String::new();
    let mut copied = 0;
    let mut is_in_quotes = false;
    // YAML's block style puts a line break after an expression that is meant to be the whole body.
    let format = if values.len() == 1 && literal.trim().is_empty() { BodyFormat::Other } else { format };
    for (at, value) in values {
        let between = &literal[copied..at];
        is_in_quotes ^= count_json_quotes(between) % 2 == 1;
        body += between;
        copied = at;
        match format {
            BodyFormat::Form => body.extend(form_urlencoded::byte_serialize(value.as_bytes())),
            BodyFormat::Json if is_in_quotes => {
                let quoted = Value::String(value).to_string();
                body += &quoted[1..quoted.len() - 1];
            }
            BodyFormat::Json | BodyFormat::Other => body += &value,
        }
    }
    body + &literal[copied..]
}

fn count_json_quotes(text: &str) -> usize {
    let mut is_escaped = false;
    let is_quote = |byte: &u8| {
        let is_quote = *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_quote
    };
    text.bytes().filter(is_quote).count()
}

/// The fields of a query or a form, encoded. A list repeats its name, and null is left out.
pub fn form(fields: Map<String, Value>) -> Result<String, FormError> {
    let mut form = String::new();
    for (name, field) in fields {
        let values = if let Value::Array(items) = field { items } else { vec![field] };
        for value in values.into_iter().filter(|value| !value.is_null()) {
            if (value.is_array() || value.is_object()) && json::as_large_integer(&value).is_none() {
                return Err(FormError::Nested(text::excerpt(&name, 64)));
            }
            form_urlencoded::Serializer::new(&mut form).append_pair(&name, &Template::spell(value));
            // This cannot wait for the end: a long name before each item of a long list could take any amount of memory.
            if form.len() > sizes::REQUEST_BYTES {
                return Err(FormError::TooLarge);
            }
        }
    }
    Ok(form)
}

/// Adds encoded fields to the end of a URL's query.
pub fn append_query(url: &mut Url, fields: &str) {
    match url.query().filter(|query| !query.is_empty()) {
        _ if fields.is_empty() => {}
        Some(query) => url.set_query(Some(&format!("{query}&{fields}"))),
        None => url.set_query(Some(fields)),
    }
}
