use std::collections::BTreeSet;

use proptest::prelude::*;

use super::{Gravity::*, *};
use crate::{
    api::ExecutionSpec,
    engine::Scope,
    simulate::{on_operator_stack, seeded},
};

/// The mistakes in a spec. If it compiles, the operator must find the same ones as `validate`.
fn mistakes(spec: &str) -> Vec<(Gravity, String)> {
    let written: Value = serde_saphyr::from_str(spec).unwrap();
    let spec: ExecutionSpec = serde_json::from_value(written.clone()).unwrap();
    let sorted = |found: Vec<Mistake>| {
        let mut found = Vec::from_iter(found.into_iter().map(|it| (it.gravity, it.fault.to_string())));
        found.sort_by(|left, right| left.1.cmp(&right.1));
        found
    };
    on_operator_stack(|| {
        let found = sorted(in_manifest(&json!({"kind": "Execution", "spec": written})));
        if let Ok(plan) = Plan::compile((&spec.steps, &spec.finally)) {
            assert_eq!(sorted(in_plan(&plan, (&spec.steps, &spec.finally), KnownParams::All(&spec.params))), found);
        }
        found
    })
}

/// The mistakes in an expression that has nearly every variable in reach.
fn in_expression(source: &str) -> Vec<(Gravity, String)> {
    mistakes(&format!(
        "params: {{name: x, user: {{email: y}}}}
steps:
- {{name: call, http: {{url: 'http://host'}}}}
- {{name: picked, http: {{url: 'http://host', output: response.body}}}}
- {{name: each, forEach: {{items: '[1]'}}, http: {{url: 'http://host'}}}}
- {{name: wait, event: {{type: t}}}}
finally: [{{name: last, http: {{url: 'http://host', output: {}}}}}]",
        json!(source)
    ))
}

#[test]
fn each_ordinary_mistake_is_found_once_with_its_cure() {
    for (source, gravity, cure) in [
        ("params.name.toUpper()", Certain, "use text.upperAscii()"),
        ("len(params.name)", Certain, "use size(x)"),
        ("params.name.startswith('a')", Certain, r#"did you mean "startsWith"?"#),
        ("json.parse(params.name)", Certain, "json.decode"),
        ("floor(1.5)", Certain, r#"did you mean "math.floor"?"#),
        ("now()", Certain, "execution.createdAt"),
        ("[1].map(x, x.frobnicate())", Certain, "there is no function"),
        ("trim(params.name)", Certain, "trim is a method"),
        ("params.name.int()", Certain, "write int(x)"),
        ("params.name.replace('a')", Certain, "takes 2 or 3 arguments, but is given 1"),
        ("params.name.matches()", Certain, "takes 1 argument, but is given 0"),
        ("regex.replace('a', 'b')", Certain, "takes 3 or 4 arguments"),
        ("callbackUrl()", Certain, "takes 1 argument"),
        ("json.items", Certain, "not a variable"),
        ("steps.call.outputs", Certain, r#"did you mean "output"?"#),
        ("steps['call'].status", Certain, "use phase"),
        ("steps[params.name].result", Certain, "use output"),
        ("steps.call.output.id", Certain, "body.id"),
        ("steps.each.output.body", Certain, "map(x, x.body)"),
        ("steps.each.output.map(x, x.id)", Certain, "body.id"),
        ("steps.each.output[0].id", Certain, "body.id"),
        ("steps.wait.output.approved", Certain, "data.approved"),
        ("response.code", Certain, "use status"),
        ("has(response.code) ? response.code : 0", Likely, "use status"),
        ("response.json", Certain, "use body"),
        ("steps.call.output.text", Certain, "keep response.text with http.output"),
        ("steps.wait.output.payload", Certain, "use data"),
        ("steps.call.error", Certain, "use message"),
        ("steps.each.output.length", Certain, "use size(x)"),
        ("execution.status", Certain, "use outcome"),
        ("execution.id", Certain, r#"did you mean "uid"?"#),
        ("steps.call.reason == 'Hiccup'", Certain, "lists the reasons"),
        ("[true ? 1 : 2, params.other]", Certain, "add it there"),
        ("{'key': response.code}", Certain, "use status"),
        ("response.headers['Location']", Certain, r#"write "location""#),
        ("execution.started", Certain, "it has name, namespace"),
        ("execution.outcome == 'failed'", Certain, r#"did you mean "Failed"?"#),
        ("'Running' != steps.call.phase", Certain, "one of Succeeded, Failed"),
        ("execution.outcome in ['Failed', 'Error']", Likely, r#"never "Error""#),
        ("steps.call.reason == 'Timeout'", Certain, r#"did you mean "TimedOut"?"#),
        ("response.status == '200'", Certain, "leave out the quotes"),
        ("response.status >= '400'", Certain, "leave out the quotes"),
        ("response.status == '200' || response.status == 200", Likely, "leave out the quotes"),
        ("'got ' + response.status", Certain, "string(number)"),
        ("duration('2d')", Certain, "48h"),
        ("duration('1h 30m')", Certain, "is not a duration"),
        ("response.headers.content-type", Certain, "like ['content-…']"),
        ("response.status in ['200']", Certain, "leave out the quotes"),
        ("params.name.matches('(')", Certain, "is not a regular expression"),
        ("regex.replace(params.name, '(?=a)', '')", Certain, "is not a regular expression"),
        ("timestamp(0).format('2006-01-02')", Certain, "%Y-%m-%d"),
        ("params.name.length", Certain, "use size(x)"),
        ("timestamp('2030-01-31')", Certain, "T09:00:00Z"),
        ("params.nmae", Certain, r#"did you mean "name"?"#),
        ("params.user.emial", Certain, r#"did you mean "email"?"#),
        ("[params.other, params['other']]", Certain, "add it there"),
        ("params.name == 'x' ? 1 : params.other", Likely, "add it there"),
        ("params.name = 'x'", Certain, "compare with =="),
        ("params.name === 'x'", Certain, "compare with =="),
        ("params.name ?? 'x'", Certain, "give a default"),
        ("$name", Certain, "a variable is written like"),
        ("true and false", Certain, "write &&"),
        ("[1].map(x => x)", Certain, "list.map(x, x.id)"),
    ] {
        let found = in_expression(source);
        let is_right = matches!(found.as_slice(), [(own, text)] if *own == gravity && text.contains(cure));
        assert!(is_right && found[0].1.starts_with("spec.finally[0].http.output: "), "{source}: {found:?}");
    }
}

#[test]
fn what_works_is_left_alone() {
    for source in [
        "[response.text, response.links.?next.orValue(''), response.headers['x-id'], response.body.code.phase]",
        "[steps.picked.output.id, steps.call.output.body.id, steps.wait.output.data.ok, steps.call.attempts + 1]",
        "has(params.a) ? params.a : 'b' in params ? params.b : params.?c.orValue(params.user.email)",
        "execution.outcome == 'Failed' && steps.call.phase in ['Skipped'] && steps.call.reason != ''",
        "response.body.map(response, response.code) + response.body.map(json, json.size())",
        "response.body.sortBy(params, params.other).map(event, event.x)",
        "[response.status in [200, '200'], response.status - 1, 'a'.find('^(a|[b-z]{2,9})+$'), 'a'.find(''), timestamp(0).format('%F')]",
        "params.?user.optMap(execution, execution.email)",
        "[math.greatest(1, 2, 3), math.least([1]), matches('a', 'b'), type(1) == int, duration('1h'), 1 < 2]",
        "type(timestamp(0)) == google.protobuf.Timestamp && response.body.exists_one(x, !x) && -response.status < 0",
        "params.keys().map(key, params[key]).join(',') + callbackUrl('t') + steps.call.output.headers.location",
    ] {
        assert_eq!(in_expression(source), [], "{source}");
    }
}

#[test]
fn braces_of_other_tools_are_pointed_out_and_those_of_json_or_a_shell_are_not() {
    let in_body =
        |text: &str| mistakes(&format!("steps: [{{name: a, http: {{url: 'http://h', body: [{}]}}}}]", json!(text)));
    for (text, meant) in [
        ("hi {{ params.x }}", "params.x"),
        ("${ params.x } ${{ 1 }}", "params.x"),
        ("${{ 1 }} $(params.x)", "params.x"),
        ("$ {{steps['a'].output}}", "steps['a'].output"),
        ("/users/{params.id}", "params.id"),
        ("{{ .params.x }}", "params.x"),
        ("{{item}}", "item"),
        ("{{inputs.parameters.x}}", "params.NAME"),
        ("params.x", "params.x"),
    ] {
        let found = in_body(text);
        let cure = format!("write ${{{{ {meant} }}}}");
        assert!(matches!(found.as_slice(), [(Likely, problem)] if problem.ends_with(&cure)), "{text}: {found:?}");
    }
    for text in [
        r#"{"params": {"x": 1}}"#,
        "${item} ${params[0]} $(date)",
        "{{ name }} {{items}}",
        "${{ '${{' }} params.x }}",
        "params.json",
        "params.x is the one to set",
        "steps.md",
        "{é",
    ] {
        assert_eq!(in_body(text), [], "{text}");
    }
    let found = mistakes("steps: [{name: a, policy: '${{ 1 }}', http: {url: 'http://h'}}]");
    assert!(found[0].1.starts_with("spec.steps[0].policy: this field cannot hold an expression"));
}

#[test]
fn a_value_that_cannot_work_as_it_is_written_is_pointed_out() {
    let in_call = |params, http| mistakes(&format!("{{params: {params}, steps: [{{name: a, http: {{{http}}}}}]}}"));
    for (params, http, gravity, start) in [
        ("{id: 18446744073709551615}", "url: 'http://h'", Certain, "spec.params.id: Kubernetes rounds"),
        ("{ids: [-1.8e19]}", "url: 'http://h'", Likely, "spec.params.ids[0]: Kubernetes rounds"),
        ("{}", "url: 'http://h', body: [9223372036854775808]", Certain, "spec.steps[0].http.body[0]: Kubernetes"),
        ("{}", "url: 'http://h', query: {'f[${{ 1 }}]': 1}", Likely, "spec.steps[0].http.query.f[${{ 1 }}]: a key"),
        ("{}", "url: 'http://h', body: [{'${{ 1 }}': {}}]", Likely, "spec.steps[0].http.body[0].${{ 1 }}: a key"),
        ("{}", "url: 'api.example.com/${{ 1 }}'", Certain, "spec.steps[0].http.url: a URL must begin"),
    ] {
        let found = in_call(params, http);
        assert!(matches!(&found[..], [(own, text)] if *own == gravity && text.starts_with(start)), "{found:?}");
    }
    for http in ["url: '${{ 1 }}/a'", "url: 'http${{ 1 }}://h'", "url: 'HTTPS://${{ 1 }}'"] {
        assert_eq!(in_call("{id: 9223372036854775807}", http), []);
    }
}

#[test]
fn a_field_is_held_to_the_type_that_it_needs() {
    for (fields, problem) in [
        ("when: execution.name", "must give true or false"),
        ("forEach: {items: '3'}", "must give a list"),
        ("when: \"execution.outcome == 'Failed'\"", "move this step to finally"),
        ("failIf: output.failed", "body.failed"),
    ] {
        let found = mistakes(&format!("steps: [{{name: a, {fields}, http: {{url: 'http://h'}}}}]"));
        assert!(found.len() == 1 && found[0].1.contains(problem), "{found:?}");
    }
}

#[test]
fn a_missing_param_is_certain_only_if_the_run_is_sure_to_read_it() {
    let gravity = |when: &str| {
        let steps =
            format!("steps: [{{name: a, {when} sleep: 0}}, {{name: b, needs: [a], sleep: '${{{{ params.x }}}}'}}]");
        Vec::from_iter(mistakes(&steps).into_iter().map(|(gravity, _)| gravity))
    };
    assert_eq!(
        [gravity(""), gravity("when: 'false',"), gravity("when: has(params.x),")],
        [vec![Certain], vec![Likely], vec![]]
    );
    let spec = json!({"steps": [{"name": "a", "when": "params.x"}]});
    let found = on_operator_stack(|| in_manifest(&json!({"kind": "ExecutionTemplate", "spec": spec})));
    assert_eq!(found[0].gravity, NoDefault);
    let of_template = json!({"kind": "Execution", "spec": {"template": "t", "finally": spec["steps"]}});
    assert_eq!(on_operator_stack(|| in_manifest(&of_template)), []);
}

#[test]
fn a_missing_param_is_certain_in_the_first_when_but_not_in_an_undo_or_in_retry_if() {
    for (fields, gravity) in
        [("when: params.x", Certain), ("undo: {sleep: '${{ params.x }}'}", Likely), ("retry: {if: params.x}", Likely)]
    {
        let found = mistakes(&format!("steps: [{{name: a, {fields}, http: {{url: 'http://h'}}}}]"));
        assert_eq!(found[0].0, gravity, "{fields}");
    }
}

#[test]
fn the_variables_of_sql_and_event_steps_and_of_items_are_checked_too() {
    let sql = "postgres: {secretRef: {name: db}}, query: a";
    for (fields, cure) in [
        (format!("sql: {{{sql}, output: result.total}}"), "rows[0].total"),
        (format!("sql: {{{sql}, output: result.rows.total}}"), "map(x, x.total)"),
        (format!("sql: {{{sql}}}, failIf: output.total > 1"), "rows[0].total"),
        ("event: {match: event.total > 1}".to_owned(), "data.total"),
        ("forEach: {items: '[1]'}, sleep: \"${{ 'PT' + index }}\"".to_owned(), "string(number)"),
    ] {
        let found = mistakes(&format!("steps: [{{name: a, {fields}}}]"));
        assert!(matches!(&found[..], [(Certain, text)] if text.contains(cure)), "{fields}: {found:?}");
    }
    assert_eq!(mistakes(&format!("steps: [{{name: a, sql: {{{sql}, output: result.rowCount + 1}}}}]")), []);
}

#[test]
fn a_misspelt_need_is_reported_once_and_hides_no_other_fault() {
    let steps = "steps: [{name: build, sleep: 0}, {name: ship, needs: [biuld], when: steps.build.output, sleep: 0},
        {name: last, when: '(', sleep: 0}]";
    let spec: ExecutionSpec = serde_saphyr::from_str(steps).unwrap();
    let faults = on_operator_stack(|| Plan::faults((&spec.steps, &[]), Default::default()));
    assert_eq!(Vec::from_iter(faults.iter().map(|it| &it.path)), ["spec.steps[1].needs[0]", "spec.steps[2].when"]);
}

#[test]
fn the_fields_that_are_checked_are_those_that_are_compiled() {
    let spec = "steps:
        - {name: a, when: BARE, failIf: BARE, timeout: TEXT, deadline: TEXT, retry: {if: BARE},
           forEach: {items: BARE, parallelismFrom: BARE},
           http: {url: TEXT, headers: {h: TEXT}, body: {l: [TEXT]}, successIf: BARE, output: BARE}}
        - {name: b, http: {url: 'http://h', until: BARE}}
        - {name: g, http: {url: 'http://h', query: {q: TEXT}, form: {f: [TEXT]}, pages: {next: BARE, max: 2}}}
        - {name: sql, sql: {postgres: {secretRef: {name: s}}, query: $1, args: [TEXT], until: BARE, output: BARE}}
        - {name: c, event: {type: TEXT, prompt: TEXT, match: BARE, output: BARE}}
        - {name: d, job: {container: {image: TEXT, args: [TEXT]}}}
        - {name: e, sleep: TEXT, undo: {when: BARE, failIf: BARE, retry: {if: BARE}, http: {url: TEXT, output: BARE}}}
        - {name: apply, resource: {fieldManager: TEXT, until: BARE, output: BARE,
           apply: {apiVersion: v1, kind: K, metadata: {name: TEXT, namespace: TEXT}, spec: [TEXT]}}}
        - {name: get, resource: {get: {apiVersion: v1, kind: K, name: TEXT, namespace: TEXT}}}
        - {name: delete, resource: {delete: {apiVersion: v1, kind: K, name: TEXT, namespace: TEXT}}}
        - {name: f, sleepUntil: TEXT}";
    let count = spec.matches("BARE").count() + spec.matches("TEXT").count();
    let spec = spec.replace("BARE", "nope()").replace("TEXT", "'${{ nope() }}'");
    let written: Value = serde_saphyr::from_str(&spec).unwrap();
    let spec: ExecutionSpec = serde_json::from_value(written.clone()).unwrap();
    on_operator_stack(|| {
        let checked = BTreeSet::from_iter(in_manifest(&json!({"spec": written})).into_iter().map(|it| it.fault.path));
        let plan = Plan::compile((&spec.steps, &[])).unwrap();
        assert_eq!(checked, plan.expressions().map(|expr| expr.path().to_owned()).collect());
        assert_eq!(checked.len(), count);
    });
}

#[test]
fn each_listed_function_exists_and_is_in_the_manual() {
    let manual = include_str!("../../../docs/expressions.md");
    let words: HashSet<_> = manual.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    for (receiver, signatures) in [("", functions::FUNCTIONS), ("[].", functions::METHODS)] {
        for (names, count) in signatures {
            for name in names.split(' ').filter(|name| !["has", "callbackUrl"].contains(name)) {
                let source = format!("{receiver}{name}({})", vec!["x"; *count.start()].join(", "));
                let result = on_operator_stack(|| {
                    let mut scope = Scope::new();
                    scope.bind("x", &json!(1));
                    scope.json(&Expr::compile(&source, "f").unwrap())
                });
                assert!(!result.is_err_and(|error| error.to_string().contains("there is no function")), "{source}");
                assert!(name.split('.').all(|part| words.contains(part)), "{name}");
            }
        }
    }
}

#[test]
fn a_policys_retry_condition_is_checked_too() {
    let policy = json!({"kind": "StepPolicy", "spec": {"retry": {"if": "response.code == 400"}}});
    let found = on_operator_stack(|| in_manifest(&policy));
    assert_eq!(summary(&found).unwrap(), r#"spec.retry.if: response has no field "code"; use status"#);
}

#[test]
fn an_undo_reads_the_output_and_the_item_of_its_step() {
    let spec = |undo: &str| {
        format!("steps: [{{name: a, forEach: {{items: '[1]'}}, http: {{url: 'http://h'}}, undo: {undo}}}]")
    };
    let right = r#"{when: "output != null && execution.outcome == 'Failed'", http: {url: 'http://h/${{ [output.body.id, item, index] }}'}}"#;
    assert_eq!(mistakes(&spec(right)), []);
    let found = mistakes(&spec("{http: {url: 'http://h/${{ output.id }}'}}"));
    assert!(found[0].1.starts_with("spec.steps[0].undo.http.url: ") && found[0].1.ends_with("body.id"), "{found:?}");

    let faults = |undo| {
        let spec: ExecutionSpec = serde_saphyr::from_str(&spec(undo)).unwrap();
        on_operator_stack(|| Plan::faults((&spec.steps, &[]), Default::default()))
    };
    assert_eq!(faults(right), []);
    assert_eq!(faults("{when: response.ok, sleep: 0}")[0].path, "spec.steps[0].undo.when");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn no_text_makes_the_checks_panic(
        text in r"(\$\{\{|\}\}|[{}$()'é\[\].,?<+ ]|params|steps|item|regex|matches|map| in |==){0,12}",
    ) {
        let step = json!({"name": "a", "when": text, "http": {"url": text, "body": {&text: text}}});
        on_operator_stack(|| in_manifest(&json!({"kind": "Execution", "spec": {"steps": [step]}})));
    }
}

#[test]
fn the_output_of_a_run_may_read_its_outcome() {
    assert_eq!(mistakes("{steps: [{name: a, sleep: 0}], output: execution.outcome}"), []);
}

#[test]
fn an_optional_read_of_a_step_that_is_out_of_reach_is_warned_of() {
    let found = |needs: &str, read: &str| {
        mistakes(&format!(
            "steps:
- {{name: a, sleep: 0}}
- {{name: b, needsAny: [a], sleep: 0}}
- {{name: c, needs: [{needs}], when: \"{read}.hasValue()\", sleep: 0}}
finally: [{{name: d, when: 'steps.?c.hasValue()', sleep: 0}}]"
        ))
    };
    assert_eq!(found("b", "steps.?a"), []);
    for (read, problem) in [("steps.?b", "needs"), ("steps[?'b']", "needs"), ("steps.?z", "no step is named")] {
        let found = found("a", read);
        assert!(matches!(&found[..], [(Likely, message)] if message.contains(problem)), "{found:?}");
    }
}
