//! The targets of `make fuzz`. Each feeds arbitrary bytes to one of our parsers, asserts what must hold for any input,
//! and returns whether the parser accepted them.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::{
    api::{Duration, Format, WebhookScheme, marks},
    connect::{DatabaseAddress, EgressGuard, postgres_url::PostgresSettings, s3::ObjectHead},
    controllers::pack::{format, notification},
    engine::{
        self, Question,
        expr::{Scope, Template},
        webhook::{SenderSecrets, SignatureClaim, SignedParts, WebhookRules},
    },
    history::{MAX_PAGE, RunQuery},
    server::{cloud_event, form_body, form_page, webhooks::request::RawDelivery},
};

/// A target's name, which is also that of its folder of seeds, and its function.
pub type FuzzTarget = (&'static str, fn(&[u8]) -> bool);

/// All the targets.
pub const TARGETS: [FuzzTarget; 12] = [
    ("duration", duration),
    ("template", template),
    ("dmi", dmi),
    ("parquet", |bytes| pack(Format::Parquet, bytes)),
    ("notification", notified),
    ("event", event),
    ("form", form),
    ("signature", signature),
    ("delivery", delivery),
    ("postgres_url", postgres_url),
    ("query", query),
    ("labels", labels),
];

fn duration(bytes: &[u8]) -> bool {
    let Ok(duration) = String::from_utf8_lossy(bytes).parse::<Duration>() else { return false };
    assert_eq!(duration.to_string().parse().ok(), Some(duration));
    true
}

fn template(bytes: &[u8]) -> bool {
    let source = String::from_utf8_lossy(bytes);
    let Ok(template) = Template::compile(&source, "field") else { return false };
    let mut scope = Scope::new();
    scope.bind("params", &json!({"n": 1, "l": [1, "${{ 1 }}", null]}));
    let text = template.text(&scope).ok();
    assert!(source.contains("${{") || text.as_deref() == Some(&source));
    text.is_some()
}

/// The bytes as a whole pack, and as the footer of a pack whose checksum is right.
fn dmi(bytes: &[u8]) -> bool {
    let place = [192, bytes.len() as u64].map(u64::to_le_bytes).concat();
    let checksum = crc32fast::hash(bytes);
    let whole = [&[0; 192], bytes, b"DMIFTR\0\0\x01\0\0\0", &place, &checksum.to_le_bytes(), &[0; 32]].concat();
    pack(Format::DmiPack, bytes) | pack(Format::DmiPack, &whole)
}

fn pack(format: Format, bytes: &[u8]) -> bool {
    let hash = "0".repeat(64);
    let user = [("dmi-format", "dmi-pack-v1"), ("dmi-pack-id", "p"), ("dmi-record-count", "1"), ("dmi-sha256", &hash)];
    let user_metadata = user.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let head = ObjectHead { key: "p".to_owned(), size: bytes.len() as u64, user_metadata, ..ObjectHead::default() };
    let reader = format::reader(format).expect("both formats have one");
    let Ok(place) = format::locate(reader, &head, bytes) else { return false };
    let Ok(index) = reader.decode(&head, &bytes[place.start as usize..place.end as usize], bytes) else { return false };
    for entry in index.entries {
        assert!(entry.byte_offset + entry.byte_length <= place.start);
        assert!(serde_json::from_str::<Value>(&entry.attributes).is_ok());
    }
    true
}

fn notified(bytes: &[u8]) -> bool {
    let catalog = json!({"postgres": {"secretRef": {"name": "c"}}});
    let spec = json!({"source": {"bucket": "b", "prefix": "v1/"}, "format": "Parquet", "catalog": catalog});
    let spec = serde_json::from_value(spec).expect("it is a spec");
    let keys = notification::keys(bytes, &spec).unwrap_or_default();
    assert!(keys.is_sorted_by(|a, b| a < b));
    assert!(keys.iter().all(|key| key.starts_with("v1/") && key.ends_with(".parquet") && !key.contains('\0')));
    !keys.is_empty()
}

/// In our own shape, and as a CloudEvent in both modes.
fn event(bytes: &[u8]) -> bool {
    let binary = [("ce-specversion", "1.0"), ("ce-id", "e"), ("ce-type", "t"), ("content-type", "application/json")];
    let is_taken = |headers: &[(&'static str, &'static str)]| {
        let typed = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        cloud_event::read(&HeaderMap::from_iter(headers.iter().map(typed)), bytes).is_ok()
    };
    is_taken(&[]) | is_taken(&[("content-type", "application/cloudevents+json")]) | is_taken(&binary)
}

/// A form's body: parsed, given the types of a schema, and shown again as after a refusal.
fn form(bytes: &[u8]) -> bool {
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
fn signature(bytes: &[u8]) -> bool {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
    };
    let headers = HeaderMap::from_iter(bytes.split(|byte| *byte == b'\n').take(100).filter_map(header));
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
fn delivery(bytes: &[u8]) -> bool {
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

/// The bytes as a whole URL, and as the end of a password, whose beginning no message may then show.
fn postgres_url(bytes: &[u8]) -> bool {
    const PASSWORD: &str = "Swordfish";
    let (text, guard) = (String::from_utf8_lossy(bytes), EgressGuard::new(&[], &[]));
    // Messages name the host, and nothing here connects to it.
    let host_of = |url: &str| {
        let address = DatabaseAddress { url, authority: None, identity: None, guard: &guard };
        PostgresSettings::of(&address).map(|settings| settings.host).map_err(|error| error.to_string())
    };
    let (Ok(shown) | Err(shown)) = host_of(&format!("postgres://user:{PASSWORD}{text}@host/db"));
    let is_in_input = percent_encoding::percent_decode(bytes).decode_utf8_lossy().contains(PASSWORD);
    assert!(is_in_input || !shown.contains(PASSWORD), "{shown}");
    host_of(&text).inspect(|host| assert!(!host.is_empty() && !host.contains([',', '/', '@']))).is_ok()
}

/// The query string of a search for runs. The link to the next page repeats it, so it must survive being encoded.
fn query(bytes: &[u8]) -> bool {
    let parse = |bytes: &[u8]| {
        let terms = Vec::from_iter(form_urlencoded::parse(bytes));
        let now = jiff::Timestamp::constant(1_800_000_000, 0);
        RunQuery::parse(terms.iter().map(|(term, value)| (&**term, &**value)), now)
    };
    let Ok(query) = parse(bytes) else { return false };
    let again = parse(query.encode().as_bytes()).expect("an encoded query is valid");
    assert_eq!(format!("{again:?}"), format!("{query:?}"));
    assert!((1..=MAX_PAGE).contains(&query.page_size()));
    query.matches()(&Default::default());
    true
}

/// A label selector, as the one term of a search.
fn labels(bytes: &[u8]) -> bool {
    query(format!("labelSelector={}", String::from_iter(form_urlencoded::byte_serialize(bytes))).as_bytes())
}

#[test]
fn each_parser_takes_its_seeds() {
    for (name, target) in TARGETS {
        for seed in std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let path = seed.unwrap().path();
            assert!(crate::simulate::on_operator_stack(|| target(&std::fs::read(&path).unwrap())), "{path:?}");
        }
    }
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

    #[test]
    fn no_postgres_url_panics_or_shows_its_password(
        url in r"(postgres://(u:p@)?h?)?([:/@?&=,\[\]%é1a-]|%[0-9A-F]{2}|[?&](host|port|user|sslmode|keepalives_idle)=|require|[0-9]{1,12}){0,10}",
    ) {
        postgres_url(url.as_bytes());
    }

    #[test]
    fn no_search_panics_or_changes_when_it_is_encoded(
        terms in r"(&(name|search|phase|since|param|continue|limit|objects)=([=_+.é1a-]|%[0-9A-F]{2}|failed|true|7d|5_a_|2026-03-01T00:00:00Z|[0-9]{1,12}){0,4}){0,3}",
    ) {
        query(terms.as_bytes());
    }

    #[test]
    fn no_label_selector_panics_or_changes_when_it_is_encoded(
        selector in r"!?[ab]([ab,=!() ./é-]|!=| in \(| notin \(|[ab,]{0,3}\)){0,6}",
    ) {
        labels(selector.as_bytes());
    }
}
