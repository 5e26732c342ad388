//! The body of a response, kept as the bytes that came.
//!
//! Parsed JSON can take 70 times the memory of its text. So a body is decoded and parsed only while its step's
//! expressions are evaluated, one body at a time, and all but what they select is dropped at once.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{LARGE_OUTPUT_ADVICE, SecretMask, escape::BodyFormat};
use crate::engine::{
    expr::{ObjectBuilder, Template},
    json,
    sizes::{self, OutputError},
};

/// A body with more bytes than this, apart from white space, cannot be an output. An escape such as `\u0041` takes six
/// bytes for one, so a body can be this much larger than its stored form.
const STORABLE_BYTES: usize = 6 * sizes::OUTPUT_BYTES;
const EXCERPT_BYTES: usize = 160;

/// A response's body. It is JSON if it parses as JSON, and text otherwise.
#[derive(Clone)]
pub struct ResponseBody {
    bytes: Bytes,
    charset: &'static Encoding,
    parsed_bytes: usize,
    /// Whether its `Content-Type` says that it is JSON.
    claims_json: bool,
    /// Why it could not be downloaded, if so. There are then no bytes.
    lost: Option<Box<BodyError>>,
}

/// What a step's expressions need of the body.
#[derive(Clone, Copy, Default)]
pub(super) struct BodyUse {
    pub text: bool,
    /// Whether they could go wrong without a word on a body that has no fields, as `.?` does.
    pub fields: bool,
}

/// Why a body cannot be had as a value.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum BodyError {
    #[error("the body is not {0} text; have the endpoint send text, and name its charset in Content-Type")]
    NotText(&'static str),
    #[error("the body cannot be decoded by its Content-Encoding: {0}")]
    Undecodable(Box<str>),
    #[error("{0}; {LARGE_OUTPUT_ADVICE}")]
    TooLarge(OutputError),
    #[error("the response is larger than {} MiB; ask for less, or have the endpoint return a reference", sizes::RESPONSE_BYTES >> 20)]
    PastLimit,
    #[error("the body is damaged JSON: {0}; response.text has it as it came")]
    Damaged(String),
    #[error("this page is not a JSON object or list, so it is not known whether the listing is complete")]
    NoFields,
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} bytes", self.bytes.len())
    }
}

impl ResponseBody {
    /// Unless `content_type` names another charset that is known, the body is UTF-8.
    pub fn new(bytes: Bytes, content_type: Option<&str>) -> Self {
        // A strict parser would give up on `text/plain ; charset=latin1;`, and the text would be read wrongly.
        let mut parameters = content_type.unwrap_or_default().split(';').filter_map(|part| part.split_once('='));
        let label = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset")).unwrap_or_default().1;
        let charset = Encoding::for_label(label.trim().trim_matches(['"', '\'']).as_bytes()).unwrap_or(UTF_8);
        let text = charset.decode(&bytes).0;
        // One copy is the decoded text, and the other is `response.text`.
        let copies = if matches!(text, Cow::Owned(_)) { 3 * bytes.len() + text.len() } else { text.len() };
        let parsed_bytes = sizes::parsed_bytes(text.as_bytes()) + copies;
        drop(text);
        let claims_json = BodyFormat::of(content_type.unwrap_or_default().as_bytes()) == BodyFormat::Json;
        Self { bytes, charset, parsed_bytes, claims_json, lost: None }
    }

    /// A body that could not be decompressed. Whatever reads it fails with `problem`.
    pub fn undecodable(problem: String) -> Self {
        Self { lost: Some(Box::new(BodyError::Undecodable(problem.into()))), ..Self::new(Bytes::new(), None) }
    }

    /// A body that was not read to its end, because it is larger than a response may be.
    pub fn past_limit() -> Self {
        Self { lost: Some(Box::new(BodyError::PastLimit)), ..Self::new(Bytes::new(), None) }
    }

    pub(super) fn is_past_limit(&self) -> bool {
        matches!(self.lost.as_deref(), Some(BodyError::PastLimit))
    }

    /// The text, with a replacement character for any bytes that are not text.
    pub fn lossy_text(&self) -> Cow<'_, str> {
        self.charset.decode(&self.bytes).0
    }

    /// About how much memory the body takes while it is parsed.
    pub fn parsed_bytes(&self) -> usize {
        self.parsed_bytes
    }

    /// A byte order mark is dropped, and overrides the charset.
    fn text(&self) -> Result<Cow<'_, str>, BodyError> {
        if let Some(error) = self.lost.as_deref() {
            return Err(error.clone());
        }
        let (text, charset, is_malformed) = self.charset.decode(&self.bytes);
        if is_malformed { Err(BodyError::NotText(charset.name())) } else { Ok(text) }
    }

    /// Adds the field `body` to what expressions read, and `text` too if it is wanted. Also returns whether the body is
    /// garbled: it is text, but not the JSON that it should be.
    pub(super) fn add_to(&self, response: ObjectBuilder, wanted: BodyUse) -> (ObjectBuilder, bool) {
        let text = match self.text() {
            Ok(text) => text,
            Err(error) => {
                return (response.unreadable("body", &error.to_string()).unreadable("text", &error.to_string()), false);
            }
        };
        let mut response = response.parsed("body", &text);
        let lacks_fields = || (wanted.fields && !text.trim().is_empty()).then_some(BodyError::NoFields);
        let fault = if response.has_parts("body") { None } else { self.damage(&text).or_else(lacks_fields) };
        if let Some(fault) = &fault {
            response = response.unreadable("body", &fault.to_string());
        }
        (if wanted.text { response.string("text", text.into_owned()) } else { response }, fault.is_some())
    }

    /// Many servers label anything as JSON, even `OK` or several lines of JSON. Those stay text.
    fn damage(&self, text: &str) -> Option<BodyError> {
        self.claims_json.then(|| json::damage(text))?.map(|error| BodyError::Damaged(error.to_string()))
    }

    /// The whole body, unless it is plain without parsing it that it could not be stored. It is not masked.
    pub(super) fn storable(&self) -> Result<Value, BodyError> {
        let text = self.text()?;
        if text.bytes().filter(|byte| !byte.is_ascii_whitespace()).count() > STORABLE_BYTES {
            return Err(BodyError::TooLarge(OutputError::TooLarge { bytes: text.len() }));
        }
        let value = json::from_text(&text);
        value.is_string().then(|| self.damage(&text)).flatten().map_or(Ok(value), Err)
    }

    /// The start of the body after a colon, to end a message with. It is empty if the body is.
    pub(super) fn excerpt(&self, mask: &SecretMask) -> String {
        let whole = self.storable().map(Template::spell).unwrap_or_else(|_| {
            let text = self.lossy_text();
            // In JSON text a Secret may be escaped in any way, and so would not be recognised.
            if !mask.is_empty() && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
                return format!("{} KiB of JSON", text.len().div_ceil(sizes::KIB));
            }
            text.into_owned()
        });
        if whole.is_empty() { whole } else { format!(": {}", mask.excerpt(whole.trim(), EXCERPT_BYTES)) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn body(bytes: impl AsRef<[u8]>, content_type: &str) -> ResponseBody {
        ResponseBody::new(Bytes::copy_from_slice(bytes.as_ref()), Some(content_type))
    }

    #[test]
    fn a_body_is_decoded_by_its_byte_order_mark_or_else_its_charset() {
        for (bytes, content_type) in [
            (&b"[\"\xa4\"]"[..], "application/json; charset=ISO-8859-15"),
            (b"[\"\x80\"]", "text/plain;CHARSET=\"windows-1252\""),
            (b"[\"\x80\"]", "text/plain ; charset=latin1;"),
            (b"\xef\xbb\xbf[\"\xe2\x82\xac\"]", "application/json; charset=ISO-8859-1"),
            (b"\xff\xfe[\0\"\0\xac\x20\"\0]\0", "application/json"),
            (b"[\"\xe2\x82\xac\"]", "application/json; charset=utf8mb4"),
            (b"[\"\xe2\x82\xac\"]", "nonsense;;"),
        ] {
            assert_eq!(body(bytes, content_type).storable().ok(), Some(json!(["€"])), "{content_type}");
        }
        assert!(matches!(body(b"caf\xe9", "text/plain").storable(), Err(BodyError::NotText("UTF-8"))));
    }

    #[test]
    fn an_excerpt_holds_no_escaped_secret() {
        let mut mask = SecretMask::default();
        mask.add("s&cret");
        assert_eq!(body(r#"["s\u0026cret"]"#, "").excerpt(&mask), r#": ["***"]"#);
        let large = body(format!(r#"["s\u0026cret", "{}"]"#, "x".repeat(1 << 20)), "");
        assert!(matches!(large.storable(), Err(BodyError::TooLarge(_))));
        assert_eq!(large.excerpt(&mask), ": 1025 KiB of JSON");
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
            r#""ééééééééééééééééééééééééééééééééééééééééééééé""#,
            r#"["\"\\",{"a":1}]"#,
            r#"{"":{"":{}}}"#,
        ] {
            for content_type in ["application/json", "application/json; charset=latin1"] {
                let text = format!("[{}]", vec![item; 10_000].join(","));
                let body = body(&text, content_type);
                let convert = || {
                    drop(body.add_to(ObjectBuilder::new(&json!({})), BodyUse { text: true, fields: false }).0.build())
                };
                let for_expressions = allocation_counter::measure(convert).bytes_max;
                let as_json = allocation_counter::measure(|| drop(serde_json::from_str::<Value>(&text))).bytes_max;
                let most = for_expressions.max(as_json) as usize;
                assert!(most <= body.parsed_bytes(), "{item}: {for_expressions}, {as_json}");
            }
        }
    }
}
