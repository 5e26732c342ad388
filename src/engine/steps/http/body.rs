//! The body of a response, kept as the bytes that came.
//!
//! Parsed JSON can take 70 times the memory of its text. So a body is parsed only while its step's expressions are
//! evaluated, one body at a time, and all but what they select is dropped at once.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{
    api::text,
    engine::{
        expr::{MASK, Redact, SharedValue},
        sizes::{self, OutputError},
    },
};

/// A body with more bytes than this, apart from white space, cannot be an output. An escape such as `\u0041` takes six
/// bytes for one, so a body can be this much larger than its stored form.
const STORABLE_BYTES: usize = 6 * sizes::OUTPUT_BYTES;
const EXCERPT_BYTES: usize = 160;

/// A response's body. It is JSON if it parses as JSON, and text otherwise.
#[derive(Clone)]
pub struct ResponseBody {
    /// These may hold the value of a Secret, so they leave this file only through `redact`.
    bytes: Bytes,
    redact: Option<Arc<Redact>>,
    parsed_bytes: usize,
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} bytes", self.bytes.len())
    }
}

impl ResponseBody {
    /// `redact` is `None` if the request held no Secret.
    pub fn new(bytes: Bytes, redact: Option<Arc<Redact>>) -> Self {
        Self { parsed_bytes: sizes::parsed_bytes(&bytes), bytes, redact }
    }

    /// About how much memory the body takes while it is parsed.
    pub fn parsed_bytes(&self) -> usize {
        self.parsed_bytes
    }

    /// The object `head` with this as its field `body`, for expressions.
    pub(super) fn beside(&self, mut head: Value) -> SharedValue {
        SharedValue::with_json_text(&head, "body", &self.bytes, self.redact.as_deref()).unwrap_or_else(|_| {
            head["body"] = self.as_text().into();
            SharedValue::from_json(&head)
        })
    }

    /// The whole body, unless it is plain without parsing it that it could not be stored.
    pub(super) fn storable(&self) -> Result<Value, OutputError> {
        if self.bytes.iter().filter(|byte| !byte.is_ascii_whitespace()).count() > STORABLE_BYTES {
            return Err(OutputError::TooLarge { bytes: self.bytes.len() });
        }
        Ok(serde_json::from_slice(&self.bytes).map_or_else(|_| self.as_text().into(), |json| self.redacted(json)))
    }

    /// The start of the body after a colon, to end a message with. It is empty if the body is.
    pub(super) fn excerpt(&self) -> String {
        let whole = match self.storable() {
            Ok(Value::String(text)) => text,
            Ok(json) => json.to_string(),
            // In JSON text a Secret may be escaped, and so would not be recognised.
            Err(_) if self.redact.is_some() && serde_json::from_slice::<IgnoredAny>(&self.bytes).is_ok() => {
                format!("{} KiB of JSON", self.bytes.len().div_ceil(sizes::KIB))
            }
            Err(_) => self.as_text(),
        };
        if whole.is_empty() { whole } else { format!(": {}", text::excerpt(whole.trim(), EXCERPT_BYTES)) }
    }

    fn as_text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes).into_owned();
        match &self.redact {
            Some(redact) => redact(text),
            None => text,
        }
    }

    fn redacted(&self, json: Value) -> Value {
        self.redact.as_deref().into_iter().fold(json, redact_json)
    }
}

/// Takes the values of Secrets out of the strings, the keys and the numbers of `json`.
pub fn redact_json(json: Value, redact: &Redact) -> Value {
    match json {
        Value::String(text) => Value::String(redact(text)),
        Value::Array(items) => items.into_iter().map(|item| redact_json(item, redact)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (redact(key), redact_json(value, redact))).collect()
        }
        Value::Number(number) if redact(number.to_string()) == MASK => Value::from(MASK),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        engine::{Expr, Scope},
        simulate::on_operator_stack,
    };

    fn body(text: &str) -> ResponseBody {
        let redact = |text: String| text.replace("s/cret", MASK).replace("4711", MASK);
        ResponseBody::new(Bytes::from(text.to_owned()), Some(Arc::new(redact)))
    }

    fn as_expressions_read_it(body: &ResponseBody) -> Value {
        on_operator_stack(|| {
            let mut scope = Scope::new();
            scope.share("response", body.beside(json!({})));
            scope.json(&Expr::compile("response.body", "field").unwrap()).unwrap()
        })
    }

    #[test]
    fn expressions_and_the_default_output_see_the_same_redacted_body() {
        for (text, expected) in [
            (
                r#"{"a": [1, -2, 2.5, true, null], "s\/cret": "a s\/cret", "n": 4711}"#,
                json!({"a": [1, -2, 2.5, true, null], "***": "a ***", "n": "***"}),
            ),
            ("[1] and a s/cret", json!("[1] and a ***")),
            ("", json!("")),
        ] {
            assert_eq!(as_expressions_read_it(&body(text)), expected);
            assert_eq!(body(text).storable().unwrap(), expected);
        }
    }

    #[test]
    fn a_large_body_is_refused_as_an_output_and_its_excerpt_holds_no_escaped_secret() {
        let large = body(&format!(r#"["s\/cret", "{}"]"#, "x".repeat(1 << 20)));
        assert!(matches!(large.storable(), Err(OutputError::TooLarge { .. })));
        assert_eq!(large.excerpt(), ": 1025 KiB of JSON");
    }

    #[test]
    fn parsing_takes_no_more_memory_than_was_estimated() {
        for item in [
            r#"{"a":1}"#,
            r#"{"id":1,"name":"abc","ok":true}"#,
            "0",
            "[]",
            "[[0]]",
            r#""a""#,
            r#"["\"\\",{"a":1}]"#,
            r#"{"":{"":{}}}"#,
        ] {
            let text = format!("[{}]", vec![item; 10_000].join(","));
            let body = ResponseBody::new(Bytes::from(text.clone()), None);
            let for_expressions = allocation_counter::measure(|| drop(body.beside(json!({})))).bytes_max;
            let as_json = allocation_counter::measure(|| drop(serde_json::from_str::<Value>(&text))).bytes_max;
            assert!(
                for_expressions.max(as_json) as usize <= body.parsed_bytes(),
                "{item}: {for_expressions}, {as_json}"
            );
        }
    }
}
