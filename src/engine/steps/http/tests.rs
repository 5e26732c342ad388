//! How requests are built, and where redirects take them.

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};

use super::*;
use crate::{api::Reason, simulate::on_operator_stack};

const JSON: &str = "headers: {Content-Type: 'application/vnd.api+JSON; charset=utf-8'}";
const FORM: &str = "headers: {Content-Type: application/x-www-form-urlencoded}";

/// Each of the step's `secrets` has the value `hunter22`.
fn request(step: &str, params: Value) -> Result<HttpRequest, Cause> {
    request_with_secret(step, params, "hunter22")
}

fn request_with_secret(step: &str, params: Value, secret: &str) -> Result<HttpRequest, Cause> {
    let step: HttpStep = serde_saphyr::from_str(step).unwrap();
    on_operator_stack(|| {
        let mut scope = Scope::new();
        scope.bind("params", &params);
        let template = HttpCall::compile(&step, "http").unwrap().request;
        let id = RequestId { idempotency_key: "key".to_owned(), page: None, pages_done: 0 };
        let values = step.secrets.keys().map(|name| (name.clone(), secret.to_owned())).collect();
        UnbuiltRequest { template, scope, id }.build(values)
    })
}

fn url(template: &str, params: Value) -> Result<String, String> {
    request(&format!("url: \"{template}\""), params).map(|built| built.url.into()).map_err(|cause| cause.message)
}

fn body(fields: &str, params: Value) -> Bytes {
    request(&format!("url: http://host\n{fields}"), params).unwrap().body.unwrap()
}

fn fault(step: &str) -> String {
    on_operator_stack(|| HttpCall::compile(&serde_saphyr::from_str(step).unwrap(), "http").unwrap_err().to_string())
}

#[test]
fn a_value_is_percent_encoded_unless_it_begins_the_url() {
    let params = json!({"base": "http://host/v1", "id": "a/b?c=d&é #"});
    let id = "a%2Fb%3Fc%3Dd%26%C3%A9%20%23";
    let built = url("${{ params.base }}/x/${{ params.id }}?q=${{ params.id }}", params);
    assert_eq!(built, Ok(format!("http://host/v1/x/{id}?q={id}")));
}

#[test]
fn a_value_in_the_host_may_hold_a_host_and_a_port_and_nothing_else() {
    for host in ["name:8080", "[::1]:8080", "a.b"] {
        assert_eq!(url("http://${{ params }}/x", json!(host)), Ok(format!("http://{host}/x")));
    }
    assert_eq!(url("http://name:${{ params }}/x", json!(81)).unwrap(), "http://name:81/x");
    for host in ["a/b", "a?", "a#", "me@a", "a\\b", "a\tb", "a%2fb", "", "a:b", "http://a"] {
        assert!(url("http://${{ params }}/x", json!(host)).is_err(), "{host}");
    }
    assert!(url("http://${{ params }}.example.com", json!("other.org:80")).is_err());
    assert_eq!(url("http://me:${{ params }}@host/", json!("p@s/s")).unwrap(), "http://me:p%40s%2Fs@host/");
}

#[test]
fn a_value_cannot_climb_out_of_its_path_or_its_header() {
    let climb = request("url: http://host/orders/${{ params }}/cancel", json!("..")).unwrap_err();
    assert_eq!(climb.reason, Reason::InvalidRequest);
    let split = request("{url: 'http://host', headers: {X-A: '${{ params }}'}}", json!("a\r\nX-B: b")).unwrap_err();
    assert!(split.message.starts_with("http.headers.x-a: the value holds a line break"), "{split:?}");
}

#[test]
fn a_body_makes_it_a_post_and_sets_the_content_type() {
    let json = request("{url: 'http://host', body: {n: '${{ params }}'}}", json!(1)).unwrap();
    assert_eq!((json.method.as_str(), json.body.unwrap()), ("POST", Bytes::from(r#"{"n":1}"#)));
    assert_eq!(json.headers["content-type"], "application/json");
    let text = request("{url: 'http://host', method: PUT, body: 'a: b', headers: {content-type: x/y}}", json!(1));
    let text = text.unwrap();
    assert_eq!((text.method.as_str(), text.body.unwrap()), ("PUT", Bytes::from("a: b")));
    assert_eq!(text.headers["content-type"], "x/y");
}

#[test]
fn a_value_in_a_string_body_is_escaped_for_its_content_type() {
    let params = json!({"text": "a\"&\n\\", "list": ["\""]});
    let written = r#"body: '{"a\"": "\\${{ params.text }}", "b": ${{ params.list }}, "c": "${{ params.list }}"}'"#;
    let sent: Value = serde_json::from_slice(&body(&format!("{JSON}\n{written}"), params.clone())).unwrap();
    assert_eq!(sent, json!({"a\"": "\\a\"&\n\\", "b": ["\""], "c": r#"["\""]"#}));
    assert_eq!(body(&format!("{FORM}\nbody: a=${{{{ params.text }}}}&b=1"), params.clone()), "a=a%22%26%0A%5C&b=1");
    assert_eq!(body("body: 'say \"${{ params.text }}\"'", params), "say \"a\"&\n\\\"");
}

#[test]
fn an_expression_that_is_the_whole_body_is_sent_as_it_is() {
    for headers in [JSON, FORM] {
        assert_eq!(body(&format!("{headers}\nbody: ${{{{ params }}}}"), json!("a=\"1\"&b")), "a=\"1\"&b");
    }
    // YAML's block style ends the text with a line break.
    assert_eq!(body(&format!("{FORM}\nbody: |\n  ${{{{ params }}}}\n"), json!("a=1&b=2")), "a=1&b=2\n");
}

#[test]
fn a_query_and_a_form_repeat_a_list_and_leave_out_null() {
    let fields = "{a b: '${{ params }}', list: [1, true], none: '${{ null }}'}";
    let encoded = "a+b=x%26%C3%A9&list=1&list=true";
    let built = request(&format!("{{url: 'http://host/?q=1#f', query: {fields}, form: {fields}}}"), json!("x&é"));
    let built = built.unwrap();
    assert_eq!(built.url.as_str(), format!("http://host/?q=1&{encoded}#f"));
    assert_eq!((built.method.as_str(), built.body.unwrap()), ("POST", Bytes::from(encoded)));
    assert_eq!(built.headers["content-type"], "application/x-www-form-urlencoded");
    assert_eq!(body(&format!("{FORM}\nbody: {fields}"), json!("x&é")), encoded);
    assert_eq!(request("{url: 'http://host/', query: {}}", json!(1)).unwrap().url.query(), None);
}

#[test]
fn what_a_form_cannot_hold_is_refused_with_its_name() {
    assert!(fault("{url: 'http://host', form: {a: {b: 1}}}").starts_with("http.form: \"a\" holds an object"));
    assert!(fault("{url: 'http://host', form: {}, body: a}").contains("either a body or a form"));
    let late = request("{url: 'http://host', query: {a: '${{ params }}'}}", json!([[1]])).unwrap_err();
    assert!(late.message.starts_with("http.query: \"a\" holds an object or a nested list"), "{late:?}");
}

#[test]
fn a_request_is_bounded_as_it_is_encoded() {
    for field in ["body: ['${{ params }}']", "form: {a: ['${{ params }}', '${{ params }}']}"] {
        let refusal = request(&format!("{{url: 'http://host', {field}}}"), json!("\u{1}".repeat(200_000)));
        assert!(refusal.unwrap_err().message.contains("more than 1 MiB"));
    }
}

#[test]
fn a_description_leaves_out_credentials_and_the_query() {
    let plain = request("url: https://me:pw@host:8443/a?token=t", json!(1)).unwrap();
    assert_eq!(plain.describe(), "GET https://host:8443/a");
    let secret = request("{url: 'http://host/${{ secrets.a }}', secrets: {a: {name: s, key: k}}}", json!(1)).unwrap();
    assert_eq!(secret.describe(), "GET http://host/${{ secrets.a }}");
}

#[test]
fn what_an_expression_makes_of_a_secret_is_masked_and_is_in_no_error() {
    let step = |expr| format!("{{url: 'http://host', body: '${{{{ {expr} }}}}', secrets: {{a: {{name: s, key: k}}}}}}");
    let built = request(&step("secrets.a.upperAscii()"), json!(1)).unwrap();
    assert_eq!((built.mask.shown("HUNTER22"), built.body.unwrap()), ("***".to_owned(), Bytes::from("HUNTER22")));
    let error = request(&step("params[secrets.a.upperAscii()]"), json!({})).unwrap_err().message;
    assert!(error.starts_with("http.body: an expression that reads secrets failed") && !error.contains("HUNTER"));
}

fn mask_of(expr: &str, secret: &str) -> Result<SecretMask, Cause> {
    let step = json!({"url": "http://host", "body": format!("${{{{ {expr} }}}}"), "secrets": {"a": {"name": "s", "key": "k"}}});
    request_with_secret(&step.to_string(), json!({"user": "public-name"}), secret).map(|request| request.mask)
}

#[test]
fn each_part_of_an_object_that_is_made_of_a_secret_is_masked_and_what_stands_beside_it_is_not() {
    for expr in [
        "{'token': secrets.a.upperAscii(), 'kind': 'enabled', 'user': params.user}",
        "[secrets.a].map(secret, {'deep': [secret.upperAscii()]})",
        "{secrets.a.upperAscii(): 'enabled'}",
        "params.merge({'token': secrets.a.upperAscii()})",
        "json.encode([secrets.a.upperAscii(), params.user])",
        "[secrets.a != '' ? 'enabled' : 'off', true ? secrets.a.upperAscii() : secrets.a[9]]",
    ] {
        let shown = mask_of(expr, "hunter22").unwrap().shown("HUNTER22 enabled public-name");
        assert_eq!(shown, "*** enabled public-name", "{expr}");
    }
}

#[test]
fn each_field_of_a_secret_that_is_json_is_masked_up_to_a_limit() {
    let secret = r#"{"token": "tok-123", "more": [{"pin": 471100}, 18446744073709551617]}"#;
    for expr in ["secrets.a", "json.decode(secrets.a)", "base64.encode('u:' + json.decode(secrets.a).token)"] {
        let shown = mask_of(expr, secret).unwrap().shown("token tok-123 471100 18446744073709551617");
        assert_eq!(shown, "token *** *** ***", "{expr}");
    }
    let refusal = mask_of("secrets.a", &json!(Vec::from_iter(0..300)).to_string()).unwrap_err();
    assert!(refusal.message.starts_with("http.secrets: they and what is made of them hold more than 256"));
}

#[test]
fn a_value_is_escaped_under_each_type_of_json() {
    for content_type in ["application/x-amz-json-1.1", "application/jsonl", "application/json-seq", "text/json"] {
        let fields = format!("headers: {{Content-Type: {content_type}}}\nbody: '[\"${{{{ params }}}}\"]'");
        assert_eq!(body(&fields, json!("a\", \"b")), r#"["a\", \"b"]"#, "{content_type}");
    }
}

#[test]
fn a_form_is_not_sent_under_another_type() {
    let step =
        |content_type| format!("{{url: 'http://host', form: {{a: b}}, headers: {{content-type: '{content_type}'}}}}");
    assert!(fault(&step("multipart/form-data")).starts_with("http.form: a form is sent as"));
    let computed = |content_type| request(&step("${{ params }}"), json!(content_type));
    assert!(computed("application/json").unwrap_err().message.contains("leave that header out"));
    assert_eq!(computed("application/x-www-form-urlencoded; charset=utf-8").unwrap().body.unwrap(), "a=b");
}

#[test]
fn a_secret_that_the_step_does_not_declare_is_found_before_it_runs() {
    let step = "{url: '${{ secrets.hok }}', secrets: {hook: {name: s, key: k}}}";
    assert_eq!(fault(step), "http.url: http.secrets has no \"hok\"; did you mean \"hook\"?");
}

fn redirected(step: &str, status: u16, location: &str) -> (Redirect, HttpRequest) {
    let mut request = request(&format!("{{url: 'http://host/a', {step}}}"), json!(1)).unwrap();
    let headers = HeaderMap::from_iter([(header::LOCATION, location.parse().unwrap())]);
    (request.redirect(StatusCode::from_u16(status).unwrap(), &headers), request)
}

#[test]
fn a_post_that_was_not_processed_does_not_become_a_get() {
    for (status, location) in [(301, "/b"), (301, "/a"), (302, "/a/"), (302, "https://host/a"), (302, "//www.host/a")] {
        assert!(matches!(redirected("body: b", status, location).0, Redirect::Refused(_)), "{status} {location}");
    }
    for (status, location) in [(302, "/b"), (302, "/a?done"), (303, "/a/")] {
        let (redirect, request) = redirected("body: b", status, location);
        assert!(matches!(redirect, Redirect::Followed { may_have_acted: true, note: Some(_) }), "{status} {location}");
        assert_eq!((request.method.as_str(), request.body), ("GET", None));
    }
    for (step, status) in [("body: b", 307), ("body: b", 308), ("method: PUT", 301), ("method: GET", 302)] {
        assert_eq!(redirected(step, status, "/a/").0, Redirect::Followed { may_have_acted: false, note: None });
    }
    assert_eq!(redirected("followRedirects: false", 302, "/b").0, Redirect::None);
}

#[test]
fn no_secret_follows_a_redirect_to_another_origin() {
    let secrets = "secrets: {a: {name: s, key: k}}";
    let in_header = format!("headers: {{X-Key: '${{{{ secrets.a }}}}', X-Other: b}}, {secrets}");
    let has = |location, name| redirected(&in_header, 307, location).1.headers.contains_key(name);
    assert_eq!([has("/b", "x-key"), has("//other", "x-key"), has("//other", "x-other")], [true, false, true]);
    let in_body = format!("form: {{key: '${{{{ secrets.a }}}}'}}, {secrets}");
    let Redirect::Refused(why) = redirected(&in_body, 307, "//other/hunter22").0 else { panic!("it was followed") };
    assert!(why.contains("http://other/***"), "{why}");
}

#[test]
fn only_http_and_https_are_called() {
    for (base, is_built) in [("https://host", true), ("ftp://host", false), ("file:///a", false)] {
        assert_eq!(url("${{ params.base }}", json!({"base": base})).is_ok(), is_built, "{base}");
    }
}

#[test]
fn a_request_may_be_resent_unless_its_step_forbids_it() {
    for (resend, expected) in [("", true), ("resend: true", true), ("resend: false", false)] {
        assert_eq!(request(&format!("url: http://host\n{resend}"), json!({})).unwrap().may_resend, expected);
    }
}
