//! `test`. It needs no cluster, so these tests start none.

use std::{fs, path::Path, process::Command};

use super::*;

const TEMPLATE: &str = "apiVersion: redrive.dev/v1alpha1\nkind: ExecutionTemplate";
const CALL: &str = "steps: [{name: call, http: {url: 'http://host/a', body: {n: 1, none: null}}}]";

fn redrive(folder: &Path, arguments: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redrive"));
    let output = command.args(arguments).current_dir(folder).env_clear().output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// Runs one case against templates with these specs, which are named `t0`, `t1` and so on.
fn run_case(specs: &[&str], case: &str) -> Ran {
    let template =
        |(at, spec): (usize, &&str)| format!("---\n{TEMPLATE}\nmetadata: {{name: t{at}}}\nspec: {{{spec}}}\n");
    let manifests = String::from_iter(specs.iter().enumerate().map(template));
    let test = format!("file: a.yaml\ncases:\n  - {{name: one, {case}}}\n");
    redrive(
        folder_with(&[("a.yaml", &manifests), ("a.test.yaml", &test)]).path(),
        &["test", ".", "--max-reconciles", "1000"],
    )
}

#[track_caller]
fn assert_passes(specs: &[&str], case: &str) {
    let ran = run_case(specs, case);
    assert!(ran.code == 0 && ran.stdout.contains("passed: 1,"), "{case}\n{}{}", ran.stdout, ran.stderr);
}

#[track_caller]
fn assert_fails(specs: &[&str], case: &str, words: &str) {
    let ran = run_case(specs, case);
    let printed = ran.stdout + &ran.stderr;
    assert!(ran.code == 1 && printed.contains(words), "{case}\nshould say: {words}\n{printed}");
}

#[test]
fn each_example_workload_has_a_test_that_passes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/workloads");
    let ran = redrive(&folder, &["test", "tests"]);
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
    for path in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let name = path.file_stem().unwrap().display();
        assert!(ran.stdout.contains(&format!("ok   tests/{name}.test.yaml: ")), "{name} has no test");
    }
}

#[test]
fn the_example_of_the_manual_prints_what_the_manual_shows() {
    let manual = include_str!("../../../docs/testing.md");
    let block = |start: &str| manual.split_once(start).unwrap().1.split_once("```").unwrap().0;
    let folder = folder_with(&[("order.yaml", block("```yaml\n")), ("tests/order.test.yaml", block("```yml\n"))]);
    assert_eq!(redrive(folder.path(), &["test", "tests"]).stdout, block("$ redrive test tests\n"));
}

#[test]
fn each_difference_is_printed_with_its_line() {
    let test = "\
file: a.yaml
cases:
  - name: wrong
    steps:
      call: [{status: 402}]
    expect:
      phase: Succeeded
      reason: TimedOut
      output: 1
      elapsed: 1s
      steps:
        call: {attempts: 2, message: teapot}
      calls: [call, call]
      requests:
        call:
          - url: http://host/b
            body: {n: '1', more: 2}
  - {name: right, steps: {call: [{}]}, expect: {phase: Succeeded}}
";
    let manifest = format!("{TEMPLATE}\nmetadata: {{name: a}}\nspec: {{{CALL}}}");
    let folder = folder_with(&[("a.yaml", &manifest), ("t", test)]);
    let ran = redrive(folder.path(), &["test", "t"]);
    assert_eq!(ran.code, 1);
    for line in [
        "FAIL t: wrong\n",
        "t:7: expect.phase: expected Succeeded, but it is Failed at call as CallFailed: ",
        "t:8: expect.reason: expected \"TimedOut\", got \"CallFailed\"\n",
        "t:9: expect.output: expected 1, got null\n",
        "t:10: expect.elapsed: expected 1s, got 0",
        "t:12: expect.steps.call.attempts: expected 2, got 1\n",
        "t:12: expect.steps.call.message: expected a message with \"teapot\" in it, got ",
        "t:13: expect.calls[1]: expected call, got no further call; the calls were [call]\n",
        "t:16: expect.requests.call[0].url: expected \"http://host/b\", got \"http://host/a\"\n",
        "t:17: expect.requests.call[0].body.n: expected \"1\", got 1\n",
        "t:17: expect.requests.call[0].body.more: expected 2, got no such field\n",
        "t:17: expect.requests.call[0].body.none: expected no such field, got null\n",
        "ok   t: right\npassed: 1, failed: 1, errors: 0\n",
    ] {
        assert!(ran.stdout.contains(line), "{line}\n{}", ran.stdout);
    }
    let ran = redrive(folder.path(), &["test", "t", "--case", "right", "-o", "json"]);
    let cases = json!([{"file": "t", "name": "right", "findings": []}]);
    assert_eq!((ran.code, yaml(&ran.stdout)), (0, json!({"passed": 1, "failed": 0, "cases": cases, "errors": []})));
    assert_eq!(redrive(folder.path(), &["test", "t", "--case", "neither"]).code, 1);
}

#[test]
fn a_mistake_in_a_case_is_named() {
    for (fields, words) in [
        ("stpes: {}", "a.test.yaml:3: cases[0].stpes: unknown field `stpes`"),
        ("steps: {call: [{staus: 200}]}", "unknown field `staus`"),
        ("steps: {cal: [{}]}", "steps.cal: no step is named \"cal\"; did you mean \"call\"?"),
        ("steps: {call.undo: [{}]}", "has no undo"),
        ("steps: {'call[0]': [{}]}", "has no forEach"),
        ("steps: {'call[x]': [{}]}", "does not name an item"),
        ("steps: {call/inner: [{}]}", "is no run step"),
        ("steps: {call: []}", "at least one result"),
        ("steps: {call: [{output: 1}]}", "steps.call[0].output: the result of this http step can have only"),
        ("steps: {call: [{status: 200, timeout: true}]}", "does not go with timeout"),
        ("steps: {call: [{status: 20}]}", "from 200 to 599"),
        ("steps: {call: [{status: 307, headers: {location: /b}}]}", "script the answer that it leads to"),
        ("steps: {}", "the http step call is run, and has no script"),
        ("steps: {call: [{}]}, secrets: {crm: null}", "secrets.crm: no step has read this Secret"),
        ("template: t9", "no ExecutionTemplate \"t9\""),
    ] {
        assert_fails(&[CALL], &format!("{fields}, expect: {{phase: Succeeded}}"), words);
    }
    for (fields, words) in [
        ("steps: {cal: {}}", "expect.steps.cal: no step is named"),
        ("calls: [cal]", "expect.calls[0]: no step is named"),
        ("requests: {call: [{bdy: 1}]}", "unknown field; did you mean \"body\"?"),
        ("requests: {call: []}", "expected 0 of them, got 1"),
    ] {
        assert_fails(&[CALL], &format!("steps: {{call: [{{}}]}}, expect: {{phase: Succeeded, {fields}}}"), words);
    }
    let scripted = "steps: {a: [{}]}, expect: {phase: Succeeded}";
    for (step, words) in [
        ("sleep: 1s", "a sleep step cannot be scripted"),
        ("when: 'false', http: {url: 'http://host'}", "steps.a: this script was never used"),
        ("policy: gone, http: {url: 'http://host'}", "no StepPolicy \"gone\"; list its file under include"),
        ("needs: [b], sleep: 1s", "a.yaml:5: spec.steps[0].needs"),
    ] {
        assert_fails(&[&format!("steps: [{{name: a, {step}}}]")], scripted, words);
    }
}

#[test]
fn a_case_that_does_not_test_what_it_says_fails() {
    for (fields, words) in [
        ("steps: {call: [{}, {status: 402}]}", "steps.call[1]: the script was not used from this result on"),
        ("steps: {call: [{}]}, events: [{type: x, at: 1h}]", "events[0]: the run ended before this"),
        ("steps: {call: [{}]}, cancelAt: 1h", "cancelAt: the run ended before this"),
        ("steps: {call: [{}]}, params: {ordr: 7}", "params.ordr: the workflow neither declares nor reads"),
    ] {
        assert_fails(&[CALL], &format!("{fields}, expect: {{phase: Succeeded}}"), words);
    }
    for field in ["calls: null", "reason: null", "steps: {call: {attempts: null}}"] {
        let case = format!("steps: {{call: [{{}}]}}, expect: {{phase: Succeeded, {field}}}");
        assert_fails(&[CALL], &case, "would check nothing");
    }
    let job = "steps: [{name: a, job: {container: {image: x}}}]";
    assert_fails(&[job], "steps: {a: [{timeout: true}]}, expect: {phase: Running}", "the run never ends");

    let parent = "steps: [{name: a, run: {template: t1, params: {size: big}}}, {name: b, sleep: 2h}]";
    let child = "paramsSchema: {properties: {size: {type: integer}}}, steps: [{name: nap, sleep: 1s}]";
    let scripted = "steps: {a: [{output: 1}]}, expect: {phase: Succeeded}";
    assert_fails(&[parent, child], scripted, "steps.a: the params do not fit");
    assert_fails(&[parent], &format!("params: {{ordr: 7}}, {scripted}"), "neither declares nor reads");
    let sized = "params: {sizes: small}, steps: [{name: nap, sleep: 1s}]";
    for case in [scripted, "expect: {phase: Succeeded}"] {
        assert_fails(&[parent, sized], case, r#"nor reads the param "size"; did you mean "sizes"?"#);
    }
    let late = "events: [{type: x, to: a, at: 1h}], expect: {phase: Succeeded}";
    assert_fails(&[parent, "steps: [{name: nap, sleep: 1s}]"], late, "the child of a ended before this");

    let template = format!("{TEMPLATE}\nmetadata: {{name: a}}\nspec: {{{CALL}}}");
    let policy = "apiVersion: redrive.dev/v1alpha1\nkind: StepPolicy\nmetadata: {name: a}\nspec: {timeout: 1s}";
    let test = "file: a.yaml\ninclude: [b.yaml]\ncases: [{name: one, expect: {phase: Succeeded}}]";
    for manifest in [template.as_str(), policy] {
        let folder = folder_with(&[("a.yaml", manifest), ("b.yaml", manifest), ("a.test.yaml", test)]);
        let ran = redrive(folder.path(), &["test", "."]);
        assert!(ran.code == 1 && ran.stderr.contains("twice; keep one of them"), "{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn a_run_that_never_ends_says_what_it_waits_for() {
    let job = "steps: [{name: a, job: {container: {image: x}}}]";
    let case = "steps: {a: [{timeout: true}]}, expect: {phase: Succeeded}";
    assert_fails(&[job], case, "the run never ends: it is Running at a");
    let poll =
        "giveUp: {maxNoops: 1000000, maxStall: 9999d}, steps: [{name: a, http: {url: 'http://host', until: 'false'}}]";
    assert_fails(
        &[poll],
        "steps: {a: [{}]}, expect: {phase: Succeeded}",
        "the run has not ended after 1000 reconciles",
    );
}

#[test]
fn a_call_takes_its_time_up_to_its_timeout() {
    let spec = "steps: [{name: a, timeout: 10s, retry: {attempts: 4, initialDelay: 1s, jitter: false}, http: {url: 'http://host', \
        secretHeaders: {X-Key: {name: api, key: token}}}}]";
    let case = "steps: {a: [{timeout: true}, {after: 1h}, {unreachable: true}, {after: 3s}]}, \
        expect: {phase: Succeeded, elapsed: 30s, requests: {a: [{headers: {X-Key: secret-api-token}}, {}, {}, {}]}}";
    assert_passes(&[spec], case);
}

#[test]
fn a_resource_step_sees_its_script_on_top_of_what_it_has_applied() {
    let apply = "steps: [{name: a, resource: {apply: {apiVersion: x.dev/v1, kind: Db, metadata: {name: db}, spec: {size: 2}}, \
        until: object.status.ready, output: object.spec.size}}]";
    let case = "steps: {a: [{}, {body: {status: {ready: true}}}]}, expect: {phase: Succeeded, steps: {a: {output: 2}}, \
        requests: {a: [{method: apply, bodyIncludes: {spec: {size: 2}}}, {method: get, name: db}]}}";
    assert_passes(&[apply], case);
    assert_passes(&[apply], "steps: {a: [{status: 403}]}, expect: {phase: Tombstoned, reason: Forbidden}");
    let step = |action| format!("steps: [{{name: a, resource: {{{action}: {{apiVersion: v1, kind: Pod, name: p}}}}}}]");
    assert_passes(&[&step("get")], "steps: {a: [{status: 404}]}, expect: {phase: Failed, reason: ObjectMissing}");
    assert_passes(&[&step("delete")], "steps: {a: [{}]}, expect: {phase: Succeeded}");
}

#[test]
fn a_sql_step_gets_its_scripted_rows_or_its_failure() {
    let spec = "steps: [{name: a, retry: {attempts: 2}, sql: {postgres: {secretRef: {name: db}}, query: 'SELECT $1', args: [7]}}]";
    let case = "steps: {a: [{unreachable: true}, {rows: [{id: 7}]}]}, expect: {phase: Succeeded, \
        steps: {a: {output: {rows: [{id: 7}], rowCount: 1}}}, requests: {a: [{args: [7]}, {query: 'SELECT $1'}]}}";
    assert_passes(&[spec], case);
    assert_passes(&[spec], "steps: {a: [{fail: no table}]}, expect: {phase: Failed, reason: QueryFailed, calls: [a]}");
    for secret in ["null", "{host: db}"] {
        let case = format!("secrets: {{db: {secret}}}, expect: {{phase: Tombstoned, reason: SecretMissing}}");
        assert_passes(&[spec], &case);
    }
    let coded =
        "steps: {a: [{fail: taken, code: '23505'}]}, expect: {phase: Failed, steps: {a: {output: {code: '23505'}}}}";
    assert_passes(&[spec], coded);
    let rows = "{},".repeat(10_001);
    assert_passes(
        &[spec],
        &format!("steps: {{a: [{{rows: [{rows}]}}]}}, expect: {{phase: Failed, reason: ResponseTooLarge}}"),
    );
}

#[test]
fn children_get_events_queue_for_their_key_and_are_cancelled_with_their_parent() {
    let parent = "steps: [{name: each, forEach: {items: '[1, 2]'}, run: {template: t1}}]";
    let sleeper = "concurrency: {key: one}, steps: [{name: nap, sleep: 1h}]";
    assert_passes(&[parent, sleeper], "expect: {phase: Succeeded, elapsed: 2h}");
    let cancelled = "cancelAt: 90m, expect: {phase: Cancelled, elapsed: 90m, \
        steps: {'each[0]/nap': {phase: Succeeded}, 'each[1]/nap': {phase: Cancelled}}}";
    assert_passes(&[parent, sleeper], cancelled);

    let waiter = "steps: [{name: wait, event: {type: go}}]";
    let first = "{at: 1d, to: 'each[0]', type: go}";
    assert_passes(&[parent, waiter], &format!("events: [{first}], expect: {{phase: Tombstoned, reason: ChildStuck}}"));
    let both =
        format!("events: [{first}, {{at: 2d, to: 'each[1]', type: go}}], expect: {{phase: Succeeded, elapsed: 2d}}");
    assert_passes(&[parent, waiter], &both);

    assert_passes(
        &[parent],
        "steps: {each: [{fail: no room}]}, expect: {phase: Failed, reason: ChildFailed, message: no room}",
    );
    assert_fails(
        &[parent],
        "expect: {phase: Succeeded}",
        "has no script, and the test's files have no ExecutionTemplate",
    );
    assert_passes(&["steps: [{name: again, run: {template: t0}}]"], "expect: {phase: Failed, reason: TooManyChildren}");
}

#[test]
fn files_may_have_a_bom_crlf_comments_and_several_documents() {
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let execution = "# A comment.\n---\napiVersion: redrive.dev/v1alpha1\nkind: Execution\nmetadata: {generateName: a-}\n\
        spec:\n  template: shared\n  finally:\n---\n";
    let shared = format!("{TEMPLATE}\nmetadata: {{name: shared}}\nspec: {{{CALL}}}\n");
    let test = "file: a.yaml # A comment.\ninclude: [b.yaml]\ncases: [{name: one, steps: {call: [{}]}, expect: {phase: Succeeded}}]\n";
    let tests = from_windows(&format!("---\n{test}---\n# Nothing.\n---\n{test}---\n"));
    let folder = folder_with(&[("a.yaml", &from_windows(execution)), ("b.yaml", &shared), ("a.test.yaml", &tests)]);
    let ran = redrive(folder.path(), &["test", "."]);
    assert!(ran.stdout.ends_with("passed: 2, failed: 0, errors: 0\n"), "{}{}", ran.stdout, ran.stderr);

    let ran = redrive(folder.path(), &["validate", "."]);
    assert!(ran.code == 0 && ran.stdout.contains("checked: 2, skipped: 1"), "{}{}", ran.stdout, ran.stderr);
    assert!(ran.stderr.contains("kubectl would refuse it"), "{}", ran.stderr);
    assert!(redrive(folder.path(), &["test", "a.yaml"]).stderr.contains("this is a manifest"));
    assert_eq!(redrive(folder_with(&[]).path(), &["test", "."]).code, 1);
}
