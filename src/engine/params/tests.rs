//! Which params and which schemas are refused, and in what words.

use serde_json::json;

use super::*;
use crate::engine::json;

fn map(yaml: &str) -> Map<String, Value> {
    serde_saphyr::from_str(yaml).unwrap()
}

fn misfit(schema: &str, params: Value) -> Option<String> {
    compile(&map(schema)).unwrap().misfit(&params)
}

#[test]
fn a_misfit_is_named_by_its_path() {
    let schema =
        "{required: [id], additionalProperties: false, $defs: {zone: {enum: [eu, us]}, count: {type: integer}},
        properties: {id: {type: string, pattern: '^[a-z]+$'}, zones: {items: {$ref: '#/$defs/zone'}},
            count: {$ref: '#/$defs/count', minimum: 1}, at: {format: date}}}";
    let large = json::from_text("18446744073709551616000");
    assert_eq!(misfit(schema, json!({"id": "a", "zones": ["eu"], "count": large, "at": "2026-02-28"})), None);
    for (params, words) in [
        (json!({}), "params: \"id\" is a required property"),
        (json!({"id": "a", "idd": 1}), "'idd'"),
        (json!({"id": "A"}), "params.id: \"A\" does not match"),
        (json!({"id": "a", "zones": ["eu", "mars"]}), "params.zones[1]: \"mars\" is not one of"),
        (json!({"id": "a", "count": "3"}), "params.count: \"3\" is not of type \"integer\""),
        (json!({"id": "a", "count": 0}), "params.count: 0 is less than"),
        (json!({"id": "a", "at": "2026-02-30"}), "params.at: "),
    ] {
        let problem = misfit(schema, params).unwrap();
        assert!(problem.contains(words), "{problem}");
    }
}

#[test]
fn a_schema_that_would_check_nothing_or_never_end_is_refused() {
    let doubling =
        (0..25).map(|at| format!("d{at}: {{allOf: [{{$ref: '#/$defs/d{0}'}}, {{$ref: '#/$defs/d{0}'}}]}}", at + 1));
    let doubling = format!("{{$ref: '#/$defs/d12', $defs: {{{}, d25: true}}}}", Vec::from_iter(doubling).join(", "));
    for (schema, words) in [
        ("{requird: [a]}", "paramsSchema.requird: this keyword is not supported; did you mean \"required\"?"),
        ("{region: {type: string}}", "belongs under properties"),
        ("{properties: {a: string}}", "paramsSchema.properties.a: this must be a schema"),
        ("{properties: {a: {type: text}}}", "paramsSchema.properties.a.type: "),
        ("{properties: {a: {format: emial}}}", "emial"),
        ("{properties: {a: {pattern: '(?=a)'}}}", "no lookaround"),
        ("{properties: {a: {pattern: '(a{999}){999}'}}}", "it must be small"),
        ("{$ref: 'other.json'}", "nothing is fetched"),
        ("{$ref: '#/$defs/a'}", "$defs has nothing named \"a\""),
        ("{$ref: '#/$defs/a', $defs: {a: {items: {$ref: '#/$defs/a'}}}}", "may not refer to itself"),
        ("{unevaluatedProperties: false}", "not supported"),
        (&doubling, "with each $ref written out"),
    ] {
        let problem = compile(&map(schema)).err().expect(schema).to_string();
        assert!(problem.contains(words), "{problem}");
    }
}

#[test]
fn a_long_list_is_checked_but_a_costly_search_is_not_begun() {
    let schema = "properties: {keys: {items: {type: string, pattern: '^[a-z]+/[0-9]+$'}}}";
    let mut keys = Vec::from_iter((0..10_000).map(|index| format!("orders/{index}")));
    assert_eq!(misfit(schema, json!({"keys": keys})), None);
    keys[9_000].clear();
    assert!(misfit(schema, json!({"keys": keys})).unwrap().starts_with("params.keys[9000]: "));
    let costly = misfit("properties: {a: {pattern: 'a[ab]{500}c'}}", json!({"a": "ab".repeat(100_000)}));
    assert!(costly.unwrap().contains("would take too long"));
}

#[test]
fn defaults_must_fit_and_under_a_schedule_must_suffice() {
    let problem = |fields: &str| {
        let schema = "{required: [a, b], additionalProperties: false, properties: {a: {type: integer}, b: true}}";
        let template = serde_saphyr::from_str(&format!("{{steps: [], paramsSchema: {schema}, {fields}}}")).unwrap();
        check_template(&template).err().map(|invalid| invalid.problem).unwrap_or_default()
    };
    assert_eq!(problem("params: {a: 1}"), "");
    assert!(problem("params: {a: one}").contains("params.a: "));
    assert!(problem("params: {c: 1}").contains("'c'"));
    assert!(problem("params: {a: 1}, schedule: {cron: '@daily'}").contains("\"b\" is a required"));
}

#[test]
fn a_costly_search_is_seen_wherever_it_is_in_the_schema() {
    let costly = "{properties: {a: {pattern: 'a[ab]{500}c'}}}";
    let params = json!({"of": {"a": "ab".repeat(20_000)}});
    for schema in [
        format!("additionalProperties: {costly}"),
        format!("patternProperties: {{o: {costly}}}"),
        format!("dependentSchemas: {{of: {costly}}}"),
        "patternProperties: {'a[ab]{500}c': true}".to_owned(),
    ] {
        assert!(misfit(&schema, params.clone()).unwrap().contains("would take too long"), "{schema}");
    }
}

#[test]
fn a_costly_search_is_counted_only_for_its_own_field() {
    let params = json!({"short": "c", "long": "ab".repeat(20_000)});
    assert_eq!(misfit("properties: {short: {pattern: 'a[ab]{500}|c'}}", params), None);
}

#[test]
fn all_checks_against_one_schema_share_one_allowance() {
    let mut schema = compile(&map("pattern: 'a[ab]{500}|c'")).unwrap();
    let value = json!("c".repeat(15_000));
    assert_eq!(schema.misfit(&value), None);
    assert!(schema.misfit(&value).unwrap().contains("would take too long"));
}

#[test]
fn a_small_value_gets_several_errors_and_a_large_one_with_alternatives_gets_no_place() {
    assert_eq!(misfit("required: [a, b]", json!({})).unwrap().matches("is a required").count(), 2);
    let large = misfit("anyOf: [{required: [a]}, {required: [b]}]", json!({"c": "x".repeat(30_000)}));
    assert!(large.unwrap().ends_with("the place is not looked for"));
}
