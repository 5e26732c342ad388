use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::simulate::{on_operator_stack, seeded};

fn scope(params: &Value) -> Scope {
    let mut scope = Scope::new();
    scope.bind("params", params);
    scope
}

pub(super) fn eval(source: &str, params: &Value) -> Result<Value, EvalError> {
    on_operator_stack(|| scope(params).json(&Expr::compile(source, "f").unwrap()))
}

fn refusal(source: &str) -> String {
    on_operator_stack(|| Expr::compile(source, "f").unwrap_err().to_string())
}

#[test]
fn metering_does_not_change_results() {
    let params =
        json!({"n": 5, "whole": 2.0, "half": 0.5, "list": [1, 2, 3], "s": "a,b", "map": {"b": 1, "c": 2, "a": 3}});
    for (source, expected) in [
        ("params.n + 1 + params.whole", json!(8)),
        ("params.half * 2.0 == 1.0 && params.n > params.half", json!(true)),
        ("params.list.map(x, x * 2).filter(x, x > 2)", json!([4, 6])),
        ("params.list.all(x, x > 0) && params.list.exists_one(x, x == 2)", json!(true)),
        ("params.map.map(key, key)", json!(["a", "b", "c"])),
        ("params.s.split(',').join('-').replace('-', '+').upperAscii()", json!("A+B")),
        ("params.s.matches('^a') ? size(params.list) : params.list[0]", json!(3)),
        ("has(params.absent) || params.?absent.orValue(7) == 7", json!(true)),
        ("{'k': [params.n]}", json!({"k": [5]})),
        ("type(params.n) == int && math.greatest(params.n, 9) == 9", json!(true)),
        ("base64.encode(bytes(params.s))", json!("YSxi")),
        ("string(timestamp('2026-01-01T00:00:00Z') + duration('1h')).startsWith('2026-01-01T01')", json!(true)),
    ] {
        assert_eq!(eval(source, &params).unwrap(), expected, "{source}");
    }
}

#[test]
fn a_large_response_can_be_filtered() {
    let items: Vec<_> = (0..20_000).map(|id| json!({"id": id, "name": "x".repeat(100)})).collect();
    assert_eq!(eval("params.filter(item, item.id == 77)[0].id", &json!(items)).unwrap(), 77);
}

#[test]
fn every_way_to_explode_runs_into_the_meter() {
    let params = json!({"list": (0..2000).collect::<Vec<_>>(), "text": "a".repeat(400_000)});
    for source in [
        format!("[params.text]{}", ".map(x, x + x)".repeat(12)),
        format!("[params.list]{}", ".map(x, [x, x, x, x])".repeat(12)),
        "params.list.all(a, params.list.all(b, params.list.all(c, true)))".to_owned(),
        "params.list.exists(a, params.list.exists(b, params.list.exists(c, false))) || true".to_owned(),
        "params.list.map(x, params.text)".to_owned(),
        "params.list.map(x, true ? params.text : '')".to_owned(),
        "params.list.map(x, params.?text)".to_owned(),
        "[params.text].map(string, params.list.map(x, string))".to_owned(),
        "params.list.exists(x, !params)".to_owned(),
        "params.text.replace('a', params.text)".to_owned(),
        "params.list.map(x, 'x').join(params.text)".to_owned(),
        "params.text.indexOf(params.text.substring(200000) + 'b')".to_owned(),
        "[1, 2, 3].map(x, params.text.split(''))".to_owned(),
        "params.list.all(a, !'x'.matches('(x{100}){100}'))".to_owned(),
        "params.text.matches('(a{100}){10}b')".to_owned(),
    ] {
        assert!(eval(&source, &params).is_err_and(|error| error.exhausted), "{source}");
    }
}

#[test]
fn deep_or_long_expressions_are_refused_without_overflowing_the_stack() {
    for (open, close) in [("(", ")"), ("[", "]"), ("{1:", "}"), ("size(", ")"), ("1+", ""), ("", ".a"), ("", "[0]")] {
        let source = format!("{}params{}", open.repeat(600), close.repeat(600));
        assert!(refusal(&source).contains("more than 32 levels"), "{open}{close}");
    }
    assert!(refusal(&format!("'{}'", "a".repeat(4096))).contains("4 KiB"));
}

#[test]
fn errors_name_the_field_and_the_problem() {
    assert!(refusal("params.n >").starts_with("f: the expression does not parse at 1:"));
    assert!(refusal("${{ true }}").contains("bare CEL"));
    assert_eq!(eval("params.absent", &json!({})).unwrap_err().to_string(), r#"f: no such key "absent""#);
    assert_eq!(eval("nope(1)", &json!({})).unwrap_err().to_string(), r#"f: there is no function "nope""#);
}

#[test]
fn reads_are_found_and_macro_variables_are_not_among_them() {
    let reads = |source| on_operator_stack(|| Expr::compile(source, "f").unwrap().reads);
    let named = reads("steps.a.output.all(x, x == steps['b-c'].phase) && params.on");
    assert_eq!(Vec::from_iter(named.variables), ["params", "steps"]);
    assert_eq!((Vec::from_iter(named.steps), named.any_step), (vec!["a".to_owned(), "b-c".to_owned()], false));
    assert!(reads("steps[params.which]").any_step);
    assert_eq!(reads("[1].map(steps, steps.x)"), ExprReads::default());
}

#[test]
fn a_template_puts_values_in_once_and_a_lone_expression_keeps_its_type() {
    let source = json!({
        "typed": "${{ params.n }}",
        "text": "n=${{params.n}} ${{ {'a': {'b': '}}'}}.a.b }} ${{ '${{' }} ${{ r'\\' }}",
        "data": ["${{ params.sly }}", true],
    });
    let rendered = on_operator_stack(|| {
        JsonTemplate::compile(&source, "f").unwrap().json(&scope(&json!({"n": 1, "sly": "${{ 1 + 1 }}"}))).unwrap()
    });
    assert_eq!(rendered, json!({"typed": 1, "text": "n=1 }} ${{ \\", "data": ["${{ 1 + 1 }}", true]}));
}

#[test]
fn an_unclosed_expression_is_refused() {
    for source in ["${{ 1", "${{ '}} ", "${{ '\\", "${{ { }}"] {
        assert!(Template::compile(source, "f").unwrap_err().to_string().contains("no closing"), "{source}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn no_template_panics(source in r#"(\$\{\{|\}\}|[{}'"\\ré1+.\[\]() ]|params){0,16}"#) {
        on_operator_stack(|| Template::compile(&source, "f").map(|template| template.text(&scope(&json!({})))).is_ok());
    }
}

#[test]
fn a_large_integer_keeps_its_digits_through_an_expression() {
    for digits in ["18446744073709551615", "18446744073709551616", "-9223372036854775809"] {
        let text = format!(r#"{{"id":{digits}}}"#);
        let stored = crate::engine::json::from_text(&text);
        let mut scope = scope(&stored);
        scope.share("response", ObjectBuilder::new(&json!({})).parsed("body", &text).build());
        let template = "${{ params.id }} ${{ response.body }} ${{ params.id == response.body.id }}";
        let rendered = on_operator_stack(|| Template::compile(template, "f").unwrap().text(&scope).unwrap());
        assert_eq!(rendered, format!("{digits} {text} true"));
        assert_eq!(eval("params", &stored).unwrap(), stored);
    }
}

#[test]
fn results_that_json_has_no_type_for_are_strings_or_errors() {
    let source = "[duration('1h30m'), duration('1500ms'), timestamp(0), params.?n, params.?absent, b'a']";
    let expected = json!(["5400s", "1.5s", "1970-01-01T00:00:00+00:00", 1, null, "YQ=="]);
    assert_eq!(eval(source, &json!({"n": 1})).unwrap(), expected);
    assert!(eval("1.0 / 0.0", &json!({})).unwrap_err().to_string().contains("divided by zero"));
    assert!(eval("{1: 1, '1': 2}", &json!({})).unwrap_err().to_string().contains("cannot tell apart"));
}

#[test]
fn every_use_of_an_unreadable_value_fails_and_its_siblings_can_be_read() {
    let parts = [["a", "body"].as_slice(), &["list", "1", "body"]]
        .map(|path| UnreadablePart { path: path.iter().map(|key| key.to_string()).collect(), message: "gone".into() });
    let value = json!({"a": {"status": 200}, "list": [{"status": 201, "body": 7}, {"status": 202}]});
    let mut scope = Scope::new();
    scope.share("x", SharedValue::with_unreadable(&value, &parts));
    let eval = |source| on_operator_stack(|| scope.json(&Expr::compile(source, "f").unwrap()));
    for source in [
        "x.a.body",
        "x.a.body.id",
        "x.a['body'][0]",
        "has(x.a.body.id)",
        "x.a.body.?id.orValue(1)",
        "x.?a.body.id.orValue(1)",
        "x.a.?body.hasValue()",
        "x.a.?body[0].orValue(1)",
        "x.a.body == null",
        "'' != x.a.body",
        "{'status': 200, 'body': ''} == x.a",
        "x.a in [{'status': 200, 'body': 1}]",
        "x.a.body.id == 1 || true",
        "size(x.a.body)",
        "type(x.a.body)",
        "x.a.body.all(item, true)",
        "x.a.body ? 1 : 2",
        "'%s'.format([x.a])",
        "x.a",
        "[x.list]",
        "x.list.exists(item, item.body == 8)",
    ] {
        assert!(eval(source).is_err_and(|error| error.unreadable && error.to_string() == "f: gone"), "{source}");
    }
    for (source, expected) in [
        ("x.a.status", json!(200)),
        ("x.?a.?status.orValue(0)", json!(200)),
        ("x.a != null && 'status' in x.a", json!(true)),
        ("x.list.filter(item, item.status > 201).map(item, item.status)", json!([202])),
        ("x.list[0].body", json!(7)),
    ] {
        assert_eq!(eval(source).unwrap(), expected, "{source}");
    }
}

#[test]
fn the_fields_of_a_variable_are_found_however_they_are_written() {
    let source = "[x.a.z, x.?b, x['c'], x[?'d'], has(x.e), x.f.map(y, x.g), [1].map(x, x.z), x.h < 1, y.z]";
    let fields = on_operator_stack(|| Expr::compile(source, "f").unwrap().fields_of("x").concat());
    assert_eq!(fields, "abcdefgh");
}

#[test]
fn large_integers_are_ordered_exactly_among_themselves_and_against_small_ones() {
    let ascending = "[-100000000000000000000, -99999999999999999999, -1, 9223372036854775807, \
        99999999999999999998, 99999999999999999999, 100000000000000000000]";
    let params = crate::engine::json::from_text(ascending);
    let source = "lists.range(7).all(a, lists.range(7).all(b, \
        (params[a] < params[b]) == (a < b) && (params[a] == params[b]) == (a == b)))";
    assert_eq!(eval(source, &params).unwrap(), json!(true));
}

#[test]
fn an_expression_may_have_4_kib_and_no_more() {
    let padded = |bytes: usize| format!("1{}", " ".repeat(bytes - 1));
    assert_eq!(eval(&padded(MAX_SOURCE_BYTES), &json!({})).unwrap(), json!(1));
    assert!(refusal(&padded(MAX_SOURCE_BYTES + 1)).contains("longer than 4 KiB"));
}
