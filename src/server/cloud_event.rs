//! Reads an event from a request: our own shape, or a CloudEvent in structured or binary mode.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode, header};
use percent_encoding::percent_decode;
use serde::Deserialize;
use serde_json::Value;

use super::{ApiError, json};
use crate::api::Event;

/// An event in our own shape. Unknown fields are refused, since a payload that was meant for `data` would be lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainEvent {
    id: String,
    #[serde(rename = "type")]
    type_: String,
    prev: Option<String>,
    data: Option<Value>,
}

/// A CloudEvent in structured mode. `prev` is an extension attribute. Attributes not listed here are dropped.
#[derive(Deserialize)]
struct StructuredCloudEvent {
    id: String,
    source: Option<String>,
    #[serde(rename = "type")]
    type_: String,
    prev: Option<String>,
    data: Option<Value>,
    data_base64: Option<String>,
    datacontenttype: Option<String>,
}

pub fn read(headers: &HeaderMap, body: &[u8]) -> Result<Event, ApiError> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let event = match content_type.map(media_type).as_deref() {
        Some("application/cloudevents+json") => structured(json(body)?)?,
        Some(other) if other.starts_with("application/cloudevents") => {
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send one CloudEvent a request, as JSON"));
        }
        _ if headers.contains_key("ce-specversion") => binary(headers, content_type, body)?,
        _ => {
            let PlainEvent { id, type_, prev, data } = json(body)?;
            Event { id, type_, prev, data, ..Event::default() }
        }
    };
    Ok(event)
}

fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn structured(event: StructuredCloudEvent) -> Result<Event, ApiError> {
    let StructuredCloudEvent { id, source, type_, prev, mut data, data_base64, datacontenttype } = event;
    if let Some(encoded) = data_base64 {
        let bytes =
            BASE64_STANDARD.decode(encoded).map_err(|error| ApiError::bad_request(format!("data_base64: {error}")))?;
        data = payload(datacontenttype.as_deref(), &bytes)?;
    }
    Ok(Event { id, type_, source, prev, data, ..Event::default() })
}

fn binary(headers: &HeaderMap, content_type: Option<&str>, body: &[u8]) -> Result<Event, ApiError> {
    let attribute =
        |name| headers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy().into_owned());
    let required = |name| attribute(name).ok_or_else(|| ApiError::bad_request(format!("the header {name} is missing")));
    Ok(Event {
        id: required("ce-id")?,
        type_: required("ce-type")?,
        source: attribute("ce-source"),
        prev: attribute("ce-prev"),
        data: payload(content_type, body)?,
        ..Event::default()
    })
}

/// Decodes an event's data: as JSON if its content type says so, and otherwise as text.
fn payload(content_type: Option<&str>, bytes: &[u8]) -> Result<Option<Value>, ApiError> {
    if bytes.is_empty() {
        return Ok(None);
    }
    if content_type.map(media_type).is_some_and(|media| media.ends_with("/json") || media.ends_with("+json")) {
        return json(bytes);
    }
    let not_text = |_| ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "data: it must be JSON or UTF-8 text");
    Ok(Some(str::from_utf8(bytes).map_err(not_text)?.into()))
}
