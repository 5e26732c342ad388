//! Each scheme against a signature that was made elsewhere, and what rules make of requests.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{rules::valid_name, *};
use crate::{
    api::{WebhookScheme, marks},
    engine::checks,
    simulate::on_operator_stack,
};

/// A request that its sender has signed.
#[derive(Clone, Copy)]
struct Example {
    verify: &'static str,
    secret: &'static str,
    headers: &'static str,
    body: &'static str,
    /// The time in its signature, if that has one.
    signed_at: Option<i64>,
}

/// From GitHub's "Validating webhook deliveries".
const GITHUB: Example = Example {
    verify: "scheme: GitHub",
    secret: "It's a Secret to Everybody",
    headers: "X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
    body: "Hello, World!",
    signed_at: None,
};
/// From Slack's "Verifying requests from Slack".
const SLACK: Example = Example {
    verify: "scheme: Slack",
    secret: "8f742231b10e8888abcd99yyyzzz85a5",
    headers: "X-Slack-Request-Timestamp: 1531420618\n\
        X-Slack-Signature: v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
    body: "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V&\
        channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=&\
        response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN&\
        trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
    signed_at: Some(1531420618),
};
/// The example of the Standard Webhooks libraries, after two signatures that do not count.
const STANDARD: Example = Example {
    verify: "scheme: StandardWebhooks",
    secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
    headers: "webhook-id: msg_p5jXN8AQM9LWM0D4loKWxJek\nwebhook-timestamp: 1614265330\n\
        webhook-signature: v1a,AAAA v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    body: r#"{"test": 2432232314}"#,
    signed_at: Some(1614265330),
};
/// Stripe publishes its recipe, but no example with its secret. This one was made by that recipe with Python's `hmac`.
const STRIPE: Example = Example {
    verify: "scheme: Stripe",
    secret: "whsec_test_secret",
    headers: "Stripe-Signature: t=1700000000,v1=00,v1=248a374f50f943a28b0f6ab50faf9a7e7e29b710fa26df9fb1618b9bf8ea9c9a,v0=00",
    body: r#"{"id":"evt_1"}"#,
    signed_at: Some(1700000000),
};
/// The second test case of RFC 4231 and of RFC 2202, here in the header and the encoding of Shopify.
const SHOPIFY: Example = Example {
    verify: "scheme: Hmac, header: X-Shopify-Hmac-SHA256, encoding: Base64",
    secret: "Jefe",
    headers: "x-shopify-hmac-sha256: W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM=",
    body: "what do ya want for nothing?",
    signed_at: None,
};
const SIGNED: [Example; 8] = [
    GITHUB,
    SLACK,
    STANDARD,
    STRIPE,
    SHOPIFY,
    Example { verify: "scheme: GitLab", ..STANDARD },
    Example {
        verify: "scheme: Hmac, header: X-Signature, algorithm: Sha1, prefix: sha1=",
        headers: "X-Signature: sha1=effcdf6ae5eb2fa2d27416d5f184df9c259a7c79",
        ..SHOPIFY
    },
    Example {
        verify: "scheme: Hmac, header: X-Signature, algorithm: Sha512",
        headers: "X-Signature: 164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea250554\
            9758bf75c05a994a6d034f65f8f0e6fdcaeab1a34d4a6b4b636e070a38bce737",
        ..SHOPIFY
    },
];
const TOKENS: [Example; 2] = [
    Example { verify: "scheme: Token", headers: "Authorization: Bearer Jefe", ..SHOPIFY },
    Example { verify: "scheme: GitLab", headers: "X-Gitlab-Token: Jefe", ..SHOPIFY },
];

impl Example {
    fn check(&self) -> Result<SignedParts, Unverified> {
        self.check_with(self.headers, (self.secret, None), 0)
    }

    fn check_with(&self, headers: &str, secrets: (&str, Option<&str>), age: i64) -> Result<SignedParts, Unverified> {
        let verify = serde_saphyr::from_str(&format!("{{secretRef: {{name: s}}, {}}}", self.verify)).unwrap();
        let lines = headers.lines().map(|line| line.split_once(": ").unwrap());
        let headers = lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let now = Timestamp::from_second(self.signed_at.unwrap_or(0) + age).unwrap();
        let secrets = SenderSecrets::new(secrets.0, secrets.1).unwrap();
        SignatureClaim::read(&verify, &secrets, &headers, now)?.check(self.body.as_bytes())
    }
}

#[test]
fn each_example_passes_with_the_current_or_the_previous_secret_and_with_no_other() {
    for example in SIGNED.iter().chain(&TOKENS) {
        let passes = |secrets| example.check_with(example.headers, secrets, 0).is_ok();
        let tried = [(example.secret, None), ("b3RoZXI=", Some(example.secret)), ("b3RoZXI=", Some(""))];
        assert_eq!(tried.map(passes), [true, true, false], "{}", example.verify);
    }
}

#[test]
fn a_changed_body_and_each_shortened_header_are_refused() {
    for example in SIGNED {
        assert_eq!(Example { body: "{}", ..example }.check(), Err(Unverified::Signature), "{}", example.verify);
    }
    for example in SIGNED.iter().chain(&TOKENS) {
        // Base64 may go without its padding, and Stripe's last entry does not count.
        let needed = example.headers.trim_end_matches(",v0=00").trim_end_matches('=');
        for length in needed.rfind(": ").unwrap() + 2..needed.len() {
            assert!(example.check_with(&needed[..length], (example.secret, None), 0).is_err(), "{}", &needed[..length]);
        }
        assert_eq!(example.check_with("", (example.secret, None), 0), Err(Unverified::Signature));
    }
}

#[test]
fn a_timestamp_may_be_five_minutes_off_and_cannot_be_changed() {
    for example in SIGNED {
        let Some(at) = example.signed_at else { continue };
        let at_age = |age| example.check_with(example.headers, (example.secret, None), age).err();
        assert_eq!([-301, -300, 300, 301].map(at_age), [Some(Unverified::Stale), None, None, Some(Unverified::Stale)]);
        let with_time = |time: i64| {
            let headers = example.headers.replace(&at.to_string(), &time.to_string());
            example.check_with(&headers, (example.secret, None), 0).err()
        };
        assert_eq!([at + 1, i64::MIN].map(with_time), [Some(Unverified::Signature), Some(Unverified::Stale)]);
    }
}

#[test]
fn a_signature_of_another_version_does_not_count() {
    for (example, from, to) in [(STRIPE, "v1=", "v0="), (STANDARD, "v1,", "v2,"), (GITHUB, "sha256=", "sha1=")] {
        assert!(example.check_with(&example.headers.replace(from, to), (example.secret, None), 0).is_err());
    }
}

#[test]
fn an_id_in_a_header_counts_only_if_it_is_signed_or_comes_with_a_token() {
    let id = |example: Example| {
        let headers = format!("{}\nIdempotency-Key: k", example.headers.replace("webhook-", "svix-"));
        example.check_with(&headers, (example.secret, None), 0).unwrap().id.unwrap_or_default()
    };
    assert_eq!([GITHUB, STANDARD, TOKENS[0]].map(id), ["", "msg_p5jXN8AQM9LWM0D4loKWxJek", "k"]);
}

#[test]
fn a_secret_that_gives_no_key_is_refused() {
    assert!(SenderSecrets::new("", Some("old")).is_none());
    let unusable = |previous| {
        SenderSecrets::new(STANDARD.secret, Some(previous)).unwrap().unusable_key(WebhookScheme::StandardWebhooks)
    };
    assert_eq!(["", "whsec_", "not base64"].map(unusable), [None, Some("previousSecret"), Some("previousSecret")]);
}

fn spec(rules: &str) -> Value {
    serde_saphyr::from_str(&format!("{{verify: {{scheme: Token, secretRef: {{name: s}}}}, rules: {rules}}}")).unwrap()
}

fn apply(rules: &str, body: Value, identity: &str) -> Result<Option<RuleEffects>, String> {
    on_operator_stack(|| {
        let rules =
            WebhookRules::compile(&serde_json::from_value(spec(rules)).unwrap()).map_err(|it| it.to_string())?;
        rules.apply("hook", &json!({"body": body}), identity).map_err(|failure| failure.to_string())
    })
}

#[test]
fn the_first_rule_that_holds_is_carried_out_and_values_stay_data() {
    let rules = "[{when: request.body.n == 1, start: {template: one}}, \
        {when: request.body.n < 3, start: {template: two, params: {all: '${{ request.body }}'}}, \
        send: {type: 'n${{ request.body.n }}', data: '${{ request.body.text }}'}}]";
    let first = apply(rules, json!({"n": 1}), "").unwrap().unwrap();
    assert_eq!((first.start.unwrap().spec.template.unwrap().as_str(), first.event), ("one", None));
    assert!(apply(rules, json!({"n": 3}), "").unwrap().is_none());

    let body = json!({"n": 2, "text": "${{ 1 + 1 }}"});
    let second = apply(rules, body.clone(), "").unwrap().unwrap();
    let (run, event) = (second.start.unwrap(), second.event.unwrap());
    assert_eq!((&run.spec.params["all"], run.metadata.name), (&body, Some(second.name)));
    assert_eq!(
        (event.type_.as_str(), event.data, event.by.as_deref()),
        ("n2", Some(body["text"].clone()), Some("webhook/hook"))
    );
}

#[test]
fn a_repeat_has_the_same_name_and_event_id() {
    let ids = |delivery_id: &str, n: u8, identity| {
        let rules = format!("[{{start: {{template: t}}, send: {{type: t}}, {delivery_id}}}]");
        let effects = apply(&rules, json!({"n": n}), identity).unwrap().unwrap();
        [effects.name, effects.event.unwrap().id]
    };
    let differ = |a: [String; 2], b: [String; 2]| [a[0] != b[0], a[1] != b[1]];
    let own = "deliveryId: request.body.n";
    // Replicas of two releases may get one delivery, so these must never change.
    assert_eq!(ids("", 1, "a"), ["hook-547a57682cf86984", "webhook-547a57682cf869848f329db58b2b2768"]);
    assert_eq!(differ(ids("", 1, "a"), ids("", 2, "a")), [false; 2]);
    assert_eq!(differ(ids("", 1, "a"), ids("", 1, "b")), [true; 2]);
    assert_eq!(differ(ids(own, 1, "a"), ids(own, 1, "b")), [false; 2]);
    assert_eq!(differ(ids(own, 1, "a"), ids(own, 2, "a")), [true; 2]);
}

#[test]
fn rules_that_share_a_delivery_id_do_not_repeat_each_other() {
    let ids = |template: &str, type_: &str| {
        let rule = format!("start: {{template: {template}}}, send: {{type: {type_}}}, deliveryId: request.body.order");
        let effects = apply(&format!("[{{{rule}}}]"), json!({"order": 7}), "").unwrap().unwrap();
        (effects.name, effects.event.unwrap().id)
    };
    let (first, other_template, other_type) = (ids("ship", "paid"), ids("refund", "paid"), ids("ship", "refunded"));
    assert!(first.0 != other_template.0 && first.0 == other_type.0 && first.1 != other_type.1);
}

#[test]
fn any_text_gives_a_valid_name_of_its_own() {
    let long = "x".repeat(300);
    let texts = ["order-7", "order-A", "order_a", "Order-a", "../../secrets/x", "ü", "-", "a?b=c", &long, &long[1..]];
    let names = texts.map(valid_name);
    assert!(names.iter().all(|name| marks::is_name(name)), "{names:?}");
    assert_eq!(std::collections::HashSet::from(names.clone()).len(), texts.len());
    assert!(names[0] == "order-7" && names[1].starts_with("order-a-"));

    let name = |rule| apply(rule, json!({"id": "cs_A1"}), "").unwrap().unwrap().name;
    let sent_to = name("[{send: {execution: 'o-${{ request.body.id }}', type: t}}]");
    assert_eq!(name("[{start: {template: t, name: 'o-${{ request.body.id }}'}}]"), sent_to);
}

#[test]
fn a_rule_that_cannot_be_carried_out_names_its_field() {
    let body = json!({"null": null, "empty": "", "list": [], "large": "x".repeat(600 << 10)});
    for (rule, expected) in [
        ("when: request.body.type == 'a', start: {template: t}", "spec.rules[0].when: no such key"),
        ("when: params.a, start: {template: t}", "spec.rules[0].when: \"params\" is not known here"),
        ("start: {template: t, params: {a: '${{ secrets.a }}'}}", "spec.rules[0].start.params.a: \"secrets\" is not"),
        ("start: {template: t, name: 'o-${{ request.body[\"null\"] }}'}", "spec.rules[0].start.name: the value must"),
        ("start: {template: t, name: 'o-${{ request.body.empty }}'}", "spec.rules[0].start.name: the value must"),
        ("start: {template: t}, deliveryId: request.body.list", "spec.rules[0].deliveryId: the value must"),
        ("start: {template: t, params: {a: '${{ request.body.large }}'}}", "spec.rules[0].start.params"),
        ("start: {template: t, name: a}, send: {execution: b, type: t}", "spec.rules[0].send.execution: it is \"b\""),
        ("send: {type: t}", "spec.rules[0]: a rule needs"),
    ] {
        let failure = apply(&format!("[{{{rule}}}]"), body.clone(), "").unwrap_err();
        assert!(failure.starts_with(expected), "{failure}");
    }
}

#[test]
fn slips_in_a_rule_are_found_without_a_delivery() {
    let found = |rule: &str| {
        let object = json!({"kind": "Webhook", "spec": spec(&format!("[{{{rule}}}]"))});
        checks::summary(&on_operator_stack(|| checks::in_manifest(&object))).unwrap_or_default()
    };
    assert_eq!(found("when: request.query.a == request.body.a, deliveryId: \"request.headers['x-id']\""), "");
    for (rule, expected) in [
        ("when: request.bdy.a == 1", "did you mean \"body\"?"),
        ("deliveryId: \"request.headers['X-Id']\"", "in lower case"),
        ("start: {name: 'o-{{ request.body.id }}'}", "write ${{ request.body.id }}"),
        ("send: {execution: request.body.id}", "write ${{ request.body.id }}"),
    ] {
        assert!(found(rule).contains(expected), "{rule}: {}", found(rule));
    }
}
