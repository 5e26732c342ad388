//! Parses a verified request into what rules read, and knows each sender's habits: how it marks a repeat, and how it asks
//! whether a URL works.

use std::borrow::Cow;

use http::{HeaderMap, header};
use percent_encoding::percent_decode;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{
    api::WebhookScheme,
    engine::{sizes, webhook::SignedParts},
    server::{self, ApiError, form_body},
};

/// These may hold a secret, which a rule must not be able to copy into an Execution or into an error.
const HIDDEN_HEADERS: [&str; 4] = ["authorization", "proxy-authorization", "cookie", "x-gitlab-token"];

/// A verified request, as it has arrived.
pub struct RawDelivery<'a> {
    pub scheme: WebhookScheme,
    pub signed: SignedParts,
    pub headers: &'a HeaderMap,
    pub query: &'a str,
    pub body: &'a [u8],
}

/// A verified request, parsed.
pub struct ParsedDelivery {
    /// What expressions read as `request`.
    pub request: Value,
    /// The same exactly when the delivery is a repeat. Nothing goes into it that someone who replays it could change.
    pub identity: String,
    /// The answer, if the sender only asks whether the URL works.
    pub handshake: Option<Value>,
}

impl RawDelivery<'_> {
    /// An upper estimate of the memory that one parsed copy of the body takes.
    pub fn parsed_bytes(&self) -> usize {
        // A form may have JSON inside it.
        let text: Cow<[u8]> = if self.is_form() { percent_decode(self.body).into() } else { self.body.into() };
        sizes::parsed_bytes(&text)
    }

    /// Slack takes only 200 for a command or a button, and shows the body of the answer to the person who used it.
    pub fn wants_bare_answer(&self) -> bool {
        self.scheme == WebhookScheme::Slack && self.is_form()
    }

    pub fn parse(&self) -> Result<ParsedDelivery, ApiError> {
        let body = self.parse_body()?;
        if sizes::depth(&body) > sizes::JSON_DEPTH {
            let message = format!("the body is nested more than {} levels deep", sizes::JSON_DEPTH);
            return Err(ApiError::bad_request(message));
        }
        let (identity, handshake) = (self.identity(&body), self.handshake(&body));
        let mut request = json!({"headers": self.shown_headers(), "query": form_body::parse(self.query.as_bytes())?});
        request["body"] = body;
        Ok(ParsedDelivery { request, identity, handshake })
    }

    fn text(&self) -> &[u8] {
        self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.body).trim_ascii()
    }

    fn begins_as_json(&self) -> bool {
        matches!(self.text().first(), Some(b'{' | b'['))
    }

    /// curl labels everything as a form, but a real one would have encoded a bracket.
    fn is_form(&self) -> bool {
        form_body::is_declared(self.headers) && !self.begins_as_json()
    }

    fn parse_body(&self) -> Result<Value, ApiError> {
        let content_type = self.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
        if self.text().is_empty() {
            Ok(Value::Null)
        } else if self.is_form() {
            let fields = form_body::parse(self.text())?;
            // GitHub, and Slack for buttons, put their JSON in the only field of a form.
            let wraps = matches!(self.scheme, WebhookScheme::GitHub | WebhookScheme::Slack) && fields.len() == 1;
            match fields.get("payload").and_then(Value::as_str).filter(|_| wraps) {
                Some(payload) => server::json(payload.as_bytes()),
                None => Ok(fields.into()),
            }
        } else if content_type.contains("json") || (self.begins_as_json() && !content_type.starts_with("text/")) {
            server::json(self.body)
        } else if let Some(Ok(value)) = self.begins_as_json().then(|| server::json(self.body)) {
            // SNS labels its JSON as text, and an alert's text may begin with a bracket.
            Ok(value)
        } else {
            str::from_utf8(self.body).map(Value::from).map_err(|_| ApiError::bad_request("the body is not UTF-8 text"))
        }
    }

    fn shown_headers(&self) -> Map<String, Value> {
        let names = self.headers.keys().filter(|name| !HIDDEN_HEADERS.contains(&name.as_str()));
        let joined = |name| {
            let values = self.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            Vec::from_iter(values).join(", ")
        };
        names.map(|name| (name.to_string(), joined(name).into())).collect()
    }

    fn identity(&self, body: &Value) -> String {
        // These senders name each event in its body, whose other fields may differ when it is sent again.
        let in_body = match self.scheme {
            WebhookScheme::Stripe => body["id"].as_str(),
            WebhookScheme::Slack => body["event_id"].as_str(),
            _ => None,
        };
        if let Some(id) = self.signed.id.as_deref().or(in_body).filter(|id| !id.is_empty()) {
            return id.to_owned();
        }
        let query = if self.signed.covers_query { self.query } else { "" };
        hex::encode(Sha256::new().chain_update(Sha256::digest(query)).chain_update(self.body).finalize())
    }

    fn handshake(&self, body: &Value) -> Option<Value> {
        match self.scheme {
            WebhookScheme::GitHub if self.headers.get("x-github-event").is_some_and(|event| event == "ping") => {
                Some(json!({}))
            }
            WebhookScheme::Slack if body["type"] == "url_verification" => {
                Some(json!({"challenge": body["challenge"].as_str()}))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use WebhookScheme::{GitHub, Hmac, Slack, Stripe, Token};

    use super::*;

    const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

    fn parsed(
        scheme: WebhookScheme,
        headers: &[(&str, &str)],
        query: &str,
        body: &str,
    ) -> Result<ParsedDelivery, ApiError> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let signed = SignedParts { id: None, covers_query: scheme == Token };
        RawDelivery { scheme, signed, headers: &headers, query, body: body.as_bytes() }.parse()
    }

    #[test]
    fn a_body_is_json_a_form_or_text() {
        for (scheme, headers, body, expected) in [
            (Hmac, &[][..], r#"{"n": 1}"#, json!({"n": 1})),
            (Hmac, &[FORM], r#"{"a": "b=c"}"#, json!({"a": "b=c"})),
            (Hmac, &[FORM], "n=1&who=a+b", json!({"n": "1", "who": "a b"})),
            (Hmac, &[FORM], "payload=%7B%7D", json!({"payload": "{}"})),
            (GitHub, &[FORM], "payload=%7B%22n%22%3A1%7D", json!({"n": 1})),
            (Hmac, &[("content-type", "application/json")], "7", json!(7)),
            (Hmac, &[], "7", json!("7")),
            (Hmac, &[("content-type", "text/plain")], "[FIRING:1] disk", json!("[FIRING:1] disk")),
            (Hmac, &[("content-type", "text/plain")], "[1]", json!([1])),
            (Hmac, &[], "", json!(null)),
        ] {
            assert_eq!(parsed(scheme, headers, "", body).unwrap().request["body"], expected, "{body}");
        }
    }

    #[test]
    fn a_body_that_is_broken_or_too_deep_is_refused() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parsed(Hmac, &[], "", &nested(64)).is_ok());
        for body in [nested(65), nested(500_000), r#"{"n": "#.to_owned()] {
            assert_eq!(parsed(Hmac, &[], "", &body).err().unwrap().status, 400);
        }
    }

    #[test]
    fn rules_see_the_query_and_the_headers_but_no_credentials() {
        let headers = [("Authorization", "Bearer t"), ("X-Gitlab-Token", "t"), ("X-Tag", "a"), ("X-Tag", "b")];
        let request = parsed(Token, &headers, "env=prod", "").unwrap().request;
        assert_eq!(request, json!({"body": null, "headers": {"x-tag": "a, b"}, "query": {"env": "prod"}}));
    }

    #[test]
    fn only_what_is_signed_tells_deliveries_apart() {
        let identity = |scheme, headers: &[_], query, body| parsed(scheme, headers, query, body).unwrap().identity;
        let first = identity(GitHub, &[("x-github-delivery", "1")], "", "{}");
        assert_eq!(first, identity(GitHub, &[("x-github-delivery", "2"), ("idempotency-key", "2")], "again", "{}"));
        assert_ne!(first, identity(GitHub, &[("x-github-delivery", "1")], "", "[]"));
        assert_ne!(identity(Token, &[], "n=1", "{}"), identity(Token, &[], "n=2", "{}"));
        assert_eq!(identity(Stripe, &[], "", r#"{"id": "evt_1", "pending_webhooks": 2}"#), "evt_1");
        assert_eq!(identity(Slack, &[], "", r#"{"event_id": "Ev1"}"#), "Ev1");
    }

    #[test]
    fn a_handshake_is_answered_only_for_its_own_sender() {
        let (ping, challenge) = ([("x-github-event", "ping")], r#"{"type": "url_verification", "challenge": "c"}"#);
        let answers = [GitHub, Slack, Hmac].map(|scheme| parsed(scheme, &ping, "", challenge).unwrap().handshake);
        assert_eq!(answers, [Some(json!({})), Some(json!({"challenge": "c"})), None]);
    }
}
