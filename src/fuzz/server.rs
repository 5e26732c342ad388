//! What other systems send to the operator's routes.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;

use super::headers_and_body;
use crate::{
    api::{WebhookScheme, marks},
    engine::{
        self, Callback, Callbacks, EventOrigin, Question,
        webhook::{SenderSecrets, SignatureClaim, SignedParts, WebhookRules},
    },
    server::{auth, callbacks, cloud_event, form_body, form_page, webhooks::request::RawDelivery},
};

/// In our own shape, and as a CloudEvent in both modes.
pub fn event(bytes: &[u8]) -> bool {
    let binary = [("ce-specversion", "1.0"), ("ce-id", "e"), ("ce-type", "t"), ("content-type", "application/json")];
    let is_taken = |headers: &[(&'static str, &'static str)]| {
        let typed = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        cloud_event::read(&HeaderMap::from_iter(headers.iter().map(typed)), bytes).is_ok()
    };
    is_taken(&[]) | is_taken(&[("content-type", "application/cloudevents+json")]) | is_taken(&binary)
}

/// A form's body: parsed, given the types of a schema, and shown again as after a refusal.
pub fn form(bytes: &[u8]) -> bool {
    let Ok(fields) = form_body::parse(bytes) else { return false };
    let mut again = form_urlencoded::Serializer::new(String::new());
    for (name, value) in &fields {
        again.extend_pairs(engine::form::texts(value).map(|text| (name, text)));
    }
    assert_eq!(form_body::parse(again.finish().as_bytes()).ok().as_ref(), Some(&fields));

    let schema = json!({"properties": {
        "b": {"type": "boolean"}, "n": {"type": "number"}, "s": {"maxLength": 9}, "t": {}, "o": {"type": "object"},
        "l": {"type": "array", "items": {"enum": ["x", 1]}},
    }});
    let schema = schema.as_object().expect("it is an object");
    assert!(engine::form::typed(fields.clone(), schema).keys().all(|name| fields.contains_key(name)));
    let question = Question { id: String::new(), prompt: None, schema: Some(schema.clone()) };
    let tags = |entered| form_page::form(&question, Some(entered), None).into_string().matches('<').count();
    assert_eq!(tags(&fields), tags(&serde_json::Map::new()));
    true
}

/// Lines of `name: value` as the headers of a delivery, under every scheme. The secret is in no seed, so none may pass.
pub fn signature(bytes: &[u8]) -> bool {
    let (headers, _) = headers_and_body(bytes);
    let secrets = SenderSecrets::new("whsec_c2VjcmV0IG9mIHRoZSBmdXp6ZXI=", None).expect("it is not empty");
    let is_read = |scheme: &&&str| {
        let verify = json!({"scheme": scheme, "secretRef": {"name": "s"}, "header": "x-signature", "prefix": "v="});
        let verify = serde_json::from_value(verify).expect("it is a scheme");
        let claim = SignatureClaim::read(&verify, &secrets, &headers, jiff::Timestamp::UNIX_EPOCH);
        claim.map(|claim| assert!(claim.check(bytes).is_err())).is_ok()
    };
    WebhookScheme::WORDS.iter().filter(is_read).count() > 0
}

/// The body of a delivery, as each sender's and with each type. Whatever it holds, the run gets a valid name, and
/// text arrives unchanged.
pub fn delivery(bytes: &[u8]) -> bool {
    static RULES: std::sync::LazyLock<WebhookRules> = std::sync::LazyLock::new(|| {
        let start =
            json!({"template": "t", "name": "${{ request.body.id }}", "params": {"all": "${{ request.body }}"}});
        let spec = json!({"verify": {"scheme": "Token", "secretRef": {"name": "s"}}, "rules": [{"start": start}]});
        WebhookRules::compile(&serde_json::from_value(spec).expect("it is a spec")).expect("it compiles")
    });
    let mut is_taken = false;
    for (scheme, content_type) in [
        (WebhookScheme::Stripe, "application/json"),
        (WebhookScheme::Slack, "application/x-www-form-urlencoded"),
        (WebhookScheme::Hmac, "text/plain"),
    ] {
        let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        let signed = SignedParts { id: None, covers_query: false };
        let Ok(parsed) = RawDelivery { scheme, signed, headers: &headers, query: "", body: bytes }.parse() else {
            continue;
        };
        let Ok(Some(effects)) = RULES.apply("hook", &parsed.request, &parsed.identity) else { continue };
        assert!(marks::is_name(&effects.name));
        let (run, id) = (effects.start.expect("the rule starts one"), &parsed.request["body"]["id"]);
        assert!(!id.is_string() || run.spec.params["all"]["id"] == *id);
        is_taken = true;
    }
    is_taken
}

/// The headers and the body of a callback. The body also serves as the token in its URL, and as the type in that.
pub fn callback(bytes: &[u8]) -> bool {
    let (headers, body) = headers_and_body(bytes);
    assert!(auth::bearer_token(&headers).ok().is_none_or(|token| !token.is_empty() && token == token.trim()));

    let signer = Callbacks::new(&"http://host".parse().expect("it is a URL"), b"key");
    let text = String::from_utf8_lossy(body);
    assert_eq!(signer.verify("shop", "order", &text), None);
    let callback =
        Callback { uid: "uid".to_owned(), type_: text.into_owned(), is_retry: bytes.len().is_multiple_of(2) };
    if let Ok(url) = signer.url("shop", "order", &callback) {
        let token = url.rsplit('/').next().unwrap_or_default();
        assert_eq!(signer.verify("shop", "other", token), None);
        assert_eq!(signer.verify("shop", "order", token), Some(callback));
    }

    let Ok((data, origin)) = callbacks::read_data(&headers, body) else { return false };
    assert!(matches!(origin, EventOrigin::Json) || data.is_some_and(|fields| fields.is_object()));
    true
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::simulate::seeded(2000))]

    #[test]
    fn no_form_panics_or_adds_markup_to_its_page(
        body in r#"([bnstol]=|&|[=+%<>"{}\[\],:.e é-]|%[0-9A-F]{2}|%0D%0A|true|[0-9]{1,25}|</textarea>){0,16}"#,
    ) {
        form(body.as_bytes());
    }
}
