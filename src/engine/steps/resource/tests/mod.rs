//! What a `resource` step refuses, what it asks for, and when it writes.

mod answers;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;

use super::*;
use crate::{
    api::{ExecutionSpec, Phase, StepPhase},
    engine::{Outcome, Plan},
    simulate::{Simulation, on_operator_stack},
};

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}}";
const REF: &str = "{apiVersion: v1, kind: ConfigMap, name: m}";

fn start(more: &str, resource: &str) -> Simulation {
    Simulation::start(&format!("{{{more} steps: [{{name: a, resource: {resource}}}]}}"))
}

fn reply(run: &mut Simulation, status: u16, body: Value) {
    let operation = run.resource_requests.last().unwrap().operation.clone();
    run.answer(&Outcome::Answered(Answer::Resource(ResourceAnswer::new(operation, status, body.to_string().into()))));
}

fn object(uid: &str, is_ready: bool) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"uid": uid}, "ready": is_ready})
}

fn actions(run: &Simulation) -> Vec<ResourceAction> {
    run.resource_requests.iter().map(|request| request.operation.action).collect()
}

#[test]
fn each_fault_names_its_field_and_its_cure() {
    let with = |old, new| format!("{{apply: {}}}", MAP.replace(old, new));
    for (resource, expected) in [
        ("{}".to_owned(), ": a resource step needs exactly one of"),
        (format!("{{get: {REF}, delete: {REF}}}"), ": a resource step needs exactly one of"),
        (format!("{{get: {REF}, owned: true}}"), ".owned: this goes only with apply"),
        (format!("{{get: {REF}, until: response.ok}}"), ".until: \"response\" is not known here"),
        (with("name: m", "generateName: m-"), ".apply: metadata.name is missing; for a name that differs"),
        (with("{name: m}", "m"), ".apply: metadata.name is missing"),
        (with("name: m", "name: 7"), ".apply.metadata.name: this must be a string"),
        (with("name: m", "name: a/b"), ".apply.metadata.name: \"a/b\" is not a name"),
        (with("name: m", "name: '${{ object.x }}'"), ".apply.metadata.name: \"object\" is not known here"),
        (with("name: m", "name: m, labels: {'${{ 1 }}': a}"), ".apply.metadata.labels: the key"),
        (with("ConfigMap", "'${{ params.kind }}'"), ".apply.kind: this cannot hold an expression"),
        (with("v1", "v1/../v1"), ".apply.apiVersion: this must be written as in a manifest"),
        (with("v1", "apps"), ".apply.apiVersion: "),
        (with("name: m", "name: m, uid: u"), ".apply.metadata.uid: this belongs to the stored object"),
        (with("name: m", "name: m, ownerReferences: {}"), ".apply.metadata.ownerReferences: this must be a list"),
        (with("name: m", "name: m, ownerReferences: [{'${{ 1 }}': a}]"), ".apply.metadata.ownerReferences[0]: the key"),
        (with("name: m", "name: m, namespace: a.b"), ".apply.metadata.namespace: \"a.b\" is not a name"),
        (with("v1", "/v1"), ".apply.apiVersion: "),
        ("{get: {apiVersion: v1, kind: Secret, name: s}, output: object.data.key}".into(), ".output: a Secret's data"),
    ] {
        let spec: ExecutionSpec =
            serde_saphyr::from_str(&format!("steps: [{{name: a, resource: {resource}}}]")).unwrap();
        let refusal = on_operator_stack(|| Plan::compile((&spec.steps, &[])).unwrap_err().to_string());
        assert!(refusal.starts_with(&format!("spec.steps[0].resource{expected}")), "{refusal}");
    }
}

#[test]
fn a_value_stays_one_segment_of_the_path() {
    let listed = |name: &str| APIResource {
        name: name.into(),
        kind: "K".into(),
        namespaced: true,
        verbs: vec!["delete".into()],
        ..Default::default()
    };
    for (field, rest) in [("name", "name"), ("namespace", "name: n, namespace")] {
        let resource = format!("{{delete: {{apiVersion: g.io/v1, kind: K, {rest}: '${{{{ params.v }}}}'}}}}");
        let start = |value: Value| start(&format!("params: {{v: {value}}},"), &resource);
        let texts = ["", ".", "..", "a/status", "a%2Fb", "a\n", " a"].map(Value::from);
        for value in texts.into_iter().chain([json!(null), json!(["a"]), json!({"a": 1}), json!("a".repeat(254))]) {
            let run = start(value);
            assert_eq!((run.step("a").reason, run.resource_requests.len()), (Some(Reason::InvalidResource), 0));
            assert!(run.step("a").message.starts_with(&format!("spec.steps[0].resource.delete.{field}: ")));
        }
        let mut run = start(json!("a?dryRun=All#b"));
        if field == "namespace" {
            assert_eq!(
                (run.step("a").reason, start(json!("Prod")).resource_requests.len()),
                (Some(Reason::InvalidResource), 0)
            );
            continue;
        }
        let path = run.resource_requests[0].locate(&[listed("ks/scale"), listed("ks")]).unwrap();
        assert_eq!(path, "/apis/g.io/v1/namespaces//ks/a%3FdryRun%3DAll%23b?propagationPolicy=Background");
    }
}

#[test]
fn a_value_adds_no_field() {
    let resource = "{apply: {apiVersion: v1, kind: K, metadata: {name: m}, spec: {v: '${{ params.v }}'}}}";
    for value in [json!("x\"}, \"admin\": {\"a\nb: c"), json!(3), json!(false), json!(["a", 1])] {
        let run = start(&format!("params: {{v: {value}}},"), resource);
        let sent: Value = serde_json::from_slice(&run.resource_requests[0].body).unwrap();
        assert_eq!(sent, json!({"apiVersion": "v1", "kind": "K", "metadata": {"name": "m"}, "spec": {"v": value}}));
    }
    for value in [json!({"admin": true}), json!([[{"admin": true}]]), json!([null])] {
        let run = start(&format!("params: {{v: {value}}},"), resource);
        assert!(run.step("a").message.starts_with("spec.steps[0].resource.apply.spec.v: the value holds "));
        assert!(run.resource_requests.is_empty());
    }
}

#[test]
fn until_writes_once_and_then_only_reads_even_after_a_restart() {
    use ResourceAction::{Apply, Get};
    let mut run = start("", &format!("{{apply: {MAP}, until: object.ready}}"));
    reply(&mut run, 503, json!({}));
    run.poll();
    reply(&mut run, 201, object("1", false));
    assert_eq!((run.phase(), run.step("a").reason), (Phase::Blocked, Some(Reason::UntilFalse)));
    run.restart();
    run.poll();
    reply(&mut run, 403, json!({}));
    run.poll();
    reply(&mut run, 200, object("1", true));
    assert_eq!((run.phase(), actions(&run)), (Phase::Succeeded, vec![Apply, Apply, Get, Get]));
}

#[test]
fn a_step_that_is_woken_after_a_failure_writes_again() {
    use ResourceAction::{Apply, Get};
    let mut run = start("onFailure: Park,", &format!("{{apply: {MAP}, until: object.ready}}"));
    reply(&mut run, 201, object("1", false));
    run.poll();
    reply(&mut run, 404, json!({"details": {"name": "m"}}));
    assert_eq!((run.step("a").phase, run.step("a").reason), (StepPhase::Blocked, Some(Reason::ObjectMissing)));
    run.request().reconcile();
    assert_eq!(actions(&run), [Apply, Get, Apply]);
}

#[test]
fn a_delete_leaves_alone_the_object_that_takes_the_name() {
    let mut run = start("", &format!("{{delete: {REF}, until: object == null}}"));
    reply(&mut run, 200, object("old", false));
    run.poll();
    reply(&mut run, 200, object("new", false));
    assert_eq!((run.phase(), actions(&run)), (Phase::Succeeded, vec![ResourceAction::Delete, ResourceAction::Get]));
}

#[test]
fn an_apply_does_not_succeed_on_the_object_that_takes_the_name() {
    let mut run = start("", "{apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}, until: object.ready}");
    reply(&mut run, 200, object("old", false));
    run.poll();
    reply(&mut run, 200, object("new", true));
    assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::ObjectMissing)));
}

#[test]
fn a_404_that_names_no_object_does_not_pass_for_a_delete() {
    let mut run = start("", &format!("{{delete: {REF}}}"));
    reply(&mut run, 404, json!({"kind": "Status", "details": {}}));
    assert_eq!((run.phase(), run.step("a").reason), (Phase::Blocked, Some(Reason::KindMissing)));
}

#[test]
fn a_webhook_that_quotes_a_secret_is_not_quoted() {
    let mut run = start("", "{delete: {apiVersion: v1, kind: Secret, name: s}}");
    reply(&mut run, 400, json!({"message": "admission webhook \"w\" denied the request: hunter2 is in use"}));
    assert_eq!(run.step("a").reason, Some(Reason::Forbidden));
    assert!(!json!(run.status()).to_string().contains("hunter2"));
}

#[test]
fn a_retry_keeps_the_service_account_unless_it_names_its_own() {
    for (more, expected) in [("", "first"), ("serviceAccountName: second", "second")] {
        let mut run = start("serviceAccountName: first,", &format!("{{get: {REF}}}"));
        reply(&mut run, 500, json!({}));
        assert_eq!(run.retry(more).unwrap().resource_requests[0].operation.account, expected);
    }
}

#[test]
fn a_job_runs_under_the_service_account_unless_it_names_its_own() {
    let pod =
        |field| format!("{{jobSpec: {{template: {{spec: {{{field}: own, containers: [{{name: c, image: i}}]}}}}}}}}");
    for (more, job, expected) in [
        ("serviceAccountName: run,", "{container: {image: i}}".to_owned(), json!("run")),
        ("serviceAccountName: run,", pod("serviceAccountName"), json!("own")),
        ("serviceAccountName: run,", pod("serviceAccount"), json!(null)),
        ("", "{container: {image: i}}".to_owned(), json!(null)),
    ] {
        let run = Simulation::start(&format!("{{{more} steps: [{{name: a, job: {job}}}]}}"));
        assert_eq!(run.launched[0]["spec"]["template"]["spec"]["serviceAccountName"], expected);
    }
}

#[test]
fn a_large_integer_can_be_a_name_like_any_other_number() {
    let params = "params: {id: {redrive.dev/integer: '18446744073709551616'}},";
    let run = start(params, "{get: {apiVersion: v1, kind: ConfigMap, name: '${{ params.id }}'}}");
    assert_eq!(run.resource_requests[0].operation.target.name, "18446744073709551616");
}

#[test]
fn a_step_has_its_own_field_manager_unless_it_names_one_that_is_valid() {
    let manager = |more: &str| {
        let mut run = start("", &format!("{{apply: {MAP}, {more}}}"));
        run.resource_requests.pop().and_then(|request| request.field_manager)
    };
    let longest = "x".repeat(128);
    assert_eq!(manager("").as_deref(), Some("redrive/a"));
    assert_eq!(manager(&format!("fieldManager: {longest}")).as_ref(), Some(&longest));
    for name in ["", "a\tb", &format!("{longest}x")] {
        assert_eq!(manager(&format!("fieldManager: {name:?}")), None, "{name}");
    }
}

#[test]
fn an_execution_owns_objects_only_in_its_own_namespace() {
    for (namespace, is_sent) in [("", true), ("namespace: home", true), ("namespace: other", false)] {
        let manifest = MAP.replace("name: m", &format!("name: m, {namespace}"));
        let steps = format!("steps: [{{name: a, resource: {{apply: {manifest}, owned: true}}}}]");
        let run = Simulation::start_with(&steps, |run| run.metadata.namespace = Some("home".to_owned()));
        assert_eq!(run.resource_requests.len(), usize::from(is_sent), "{namespace}");
    }
}

#[test]
fn a_character_that_yaml_would_take_for_a_line_break_is_escaped() {
    assert_eq!(as_yaml(&json!("a\u{85}b\u{2028}é")), "\"a\\u0085b\\u2028é\"");
}
