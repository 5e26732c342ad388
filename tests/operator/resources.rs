//! `resource` steps, against the API server's own RBAC.

mod rights;
mod secrets;

use std::sync::atomic::{AtomicUsize, Ordering};

use redrive::api::{ExecutionStatus, Phase, Reason, StepStatus};
use serde_json::{Value, json};

use crate::harness::*;

const ALL_VERBS: &str = "get,create,patch,delete";

async fn kubectl(world: &World, line: &str) -> Result<String, String> {
    world.kubectl(&Vec::from_iter(line.split(' '))).await
}

/// Lets the account `worker` do this, and waits until the API server agrees.
async fn grant(world: &World, verbs: &str, resources: &str) {
    let namespace = &world.namespace;
    let name = format!("{verbs}-{resources}");
    kubectl(world, &format!("create role {name} --verb={verbs} --resource={resources}")).await.unwrap();
    kubectl(world, &format!("create rolebinding {name} --role={name} --serviceaccount={namespace}:worker"))
        .await
        .unwrap();
    let [verb, resource] = [verbs, resources].map(|list| list.split(',').next().unwrap());
    let question = format!("auth can-i {verb} {resource} --as=system:serviceaccount:{namespace}:worker");
    eventually(async || kubectl(world, &question).await).await;
}

/// A namespace whose account `worker` may do all with these resources.
async fn world_with(resources: &str) -> World {
    let world = World::new().await;
    kubectl(&world, "create serviceaccount worker").await.unwrap();
    grant(&world, ALL_VERBS, resources).await;
    world
}

async fn stored(world: &World, object: &str) -> Option<Value> {
    serde_json::from_str(&kubectl(world, &format!("get {object} --ignore-not-found -o json")).await.unwrap()).ok()
}

/// Creates an Execution that acts as `worker` and is polled often, and returns its name.
async fn start(world: &World, spec: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("run-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let mut whole =
        json!({"serviceAccountName": "worker", "backoff": {"pollInterval": "100ms", "maxBackoff": "200ms"}});
    whole.as_object_mut().unwrap().extend(yaml(spec).as_object().unwrap().clone());
    world.try_create(&name, whole).await.unwrap();
    name
}

/// The first status in which the Execution has ended or is blocked.
async fn settled(world: &World, name: &str) -> ExecutionStatus {
    world.history.first(name, |status| status.finished_at.is_some() || status.phase == Some(Phase::Blocked)).await
}

async fn run(world: &World, spec: &str) -> ExecutionStatus {
    settled(world, &start(world, spec).await).await
}

async fn step(world: &World, resource: &str) -> StepStatus {
    run(world, &format!("steps: [{{name: a, resource: {resource}}}]")).await.steps.remove(0)
}

#[track_caller]
fn assert_cause(step: &StepStatus, phase: &str, reason: Reason, words: &str) {
    assert!(step.phase.as_str() == phase && step.reason == Some(reason) && step.message.contains(words), "{step:#?}");
}

#[tokio::test]
async fn objects_are_applied_read_and_deleted_and_a_failure_undoes_them() {
    let world = world_with("configmaps").await;
    let _operator = world.operator(&[]).await;
    let spec = r#"
params: {text: "a\"}\nkind: Secret\u0085\u007f \u2028 \ufeff\uffff 😀"}
steps:
  - name: make
    forEach: {items: "['one', 'two']"}
    resource:
      apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${{ item }}"}, data: {text: "${{ params.text }}"}}
      owned: true
      output: object.metadata.name
    undo: {resource: {delete: {apiVersion: v1, kind: ConfigMap, name: "${{ output }}"}}}
  - {name: read, needs: [make], resource: {get: {apiVersion: v1, kind: ConfigMap, name: "${{ steps.make.output[1] }}"}}}
  - {name: absent, resource: {delete: {apiVersion: v1, kind: ConfigMap, name: "one?x="}}}
  - {name: never, when: 'false', resource: {delete: {apiVersion: v1, kind: ConfigMap, name: one}}}
  - {name: go, needs: [read, absent], event: {type: go}}
  - {name: fail, needs: [go], resource: {get: {apiVersion: v1, kind: ConfigMap, name: three}}}"#;
    let name = start(&world, spec).await;
    let read = settled(&world, &name).await.steps.remove(1);
    let read = read.output.clone().unwrap_or_else(|| panic!("{read:#?}"));
    assert_eq!(read["data"], yaml(spec)["params"]);
    assert!(read["metadata"]["managedFields"].is_null());
    let uid = world.executions.get(&name).await.unwrap().metadata.uid;
    let owner = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "Execution", "name": name, "uid": uid});
    assert_eq!(stored(&world, "configmap one").await.unwrap()["metadata"]["ownerReferences"], json!([owner]));

    world.append(&name, "{id: go, type: go}").await;
    let status = world.reaches(&name, Phase::Failed).await;
    assert_cause(&status.steps[5], "Failed", Reason::ObjectMissing, "ConfigMap three does not exist");
    assert_eq!(kubectl(&world, "get configmaps -o name").await.unwrap(), "");
}

#[tokio::test]
async fn a_step_removes_what_its_earlier_run_has_set_and_nothing_of_other_steps() {
    let world = world_with("configmaps").await;
    let _operator = world.operator(&[]).await;
    kubectl(&world, "create configmap m --from-literal=taken=0 --from-literal=kept=0").await.unwrap();
    for (step, more, data, expected) in [
        ("a", "", "{taken: '1', old: '1'}", "{taken: '1', kept: '0', old: '1'}"),
        ("b", "", "{other: '2'}", "{taken: '1', kept: '0', old: '1', other: '2'}"),
        ("a", "", "{taken: '3'}", "{taken: '3', kept: '0', other: '2'}"),
        ("a", ", fieldManager: 'a&dryRun=All'", "{new: '4'}", "{taken: '3', kept: '0', other: '2', new: '4'}"),
    ] {
        let object = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m}}, data: {data}}}");
        run(&world, &format!("steps: [{{name: {step}, resource: {{apply: {object}{more}}}}}]")).await;
        assert_eq!(stored(&world, "configmap m").await.unwrap()["data"], yaml(expected));
    }
}

#[tokio::test]
async fn until_is_polled_under_the_budget_and_writes_only_once() {
    let world = world_with("configmaps").await;
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    let spec = "
giveUp: {maxNoops: 3}
steps:
  - name: a
    resource:
      apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: m, finalizers: [example.com/hold]}, data: {state: new}}
      until: object.data.state == 'ready'
      output: object.data.state";
    let name = start(&world, spec).await;
    let status = world.reaches(&name, Phase::Tombstoned).await;
    assert_cause(&status.steps[0], "Blocked", Reason::UntilFalse, "ConfigMap m exists, and until is false");
    assert_eq!(proxy.count(|line| line.contains("/serviceaccounts/worker/token")), 1);
    operator.kill().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    kubectl(&world, r#"patch configmap m -p {"data":{"state":"ready"}}"#).await.unwrap();
    world.request(&name).await;
    assert_eq!(world.reaches(&name, Phase::Succeeded).await.steps[0].output, Some(json!("ready")));
    assert_eq!(proxy.count(|line| line.starts_with("PATCH") && line.contains("/configmaps/")), 1);

    let delete = "{delete: {apiVersion: v1, kind: ConfigMap, name: m}, until: object == null}";
    let deleting = start(&world, &format!("steps: [{{name: a, resource: {delete}}}]")).await;
    assert_cause(&settled(&world, &deleting).await.steps[0], "Blocked", Reason::UntilFalse, "example.com/hold");
    // What is applied to an object that is on its way out would be lost with it.
    let apply = "{apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {state: again}}}";
    let applying = start(&world, &format!("steps: [{{name: b, resource: {apply}}}]")).await;
    assert_cause(&settled(&world, &applying).await.steps[0], "Blocked", Reason::CallFailed, "is being deleted");
    kubectl(&world, r#"patch configmap m --type=merge -p {"metadata":{"finalizers":null}}"#).await.unwrap();
    world.reaches(&deleting, Phase::Succeeded).await;
    world.reaches(&applying, Phase::Succeeded).await;
    assert_eq!(stored(&world, "configmap m").await.unwrap()["data"]["state"], "again");
    assert_eq!(proxy.count(|line| line.starts_with("DELETE") && line.contains("/configmaps/")), 1);
}

#[tokio::test]
async fn an_unknown_kind_blocks_until_its_crd_arrives() {
    let world = world_with("configmaps").await;
    let _operator = world.operator(&[]).await;
    let misspelt = step(&world, "{delete: {apiVersion: v1, kind: configmap, name: m}}").await;
    assert_cause(&misspelt, "Blocked", Reason::KindMissing, "did you mean \"ConfigMap\"?");

    let group = format!("{}.example.com", world.namespace);
    let get = format!("{{get: {{apiVersion: {group}/v1, kind: Goose, name: g}}, until: 'true', output: object.size}}");
    let name = start(&world, &format!("steps: [{{name: a, resource: {get}}}]")).await;
    assert_cause(&settled(&world, &name).await.steps[0], "Blocked", Reason::KindMissing, "no kind Goose");
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"size": {"type": "integer"}}}});
    let crd = json!({"metadata": {"name": format!("geese.{group}")}, "spec": {
        "group": group, "scope": "Namespaced", "names": {"kind": "Goose", "plural": "geese"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    let request = http::Request::post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
    let request = request.header("content-type", "application/json").body(crd.to_string().into_bytes()).unwrap();
    world.cluster.client.request_text(request).await.unwrap();
    world.history.first(&name, |status| status.reason == Some(Reason::Forbidden)).await;
    grant(&world, ALL_VERBS, &format!("geese.{group}")).await;
    world.history.first(&name, |status| status.reason == Some(Reason::ObjectMissing)).await;
    let goose = format!("{{apiVersion: {group}/v1, kind: Goose, metadata: {{name: g}}, size: '${{{{ 1 + 2 }}}}'}}");
    step(&world, &format!("{{apply: {goose}}}")).await;
    assert_eq!(world.reaches(&name, Phase::Succeeded).await.steps[0].output, Some(json!(3)));
    kubectl(&world, &format!("delete crd geese.{group} --wait=false")).await.unwrap();
}

#[tokio::test]
async fn an_object_that_is_not_valid_fails_at_once_and_is_not_undone() {
    let world = world_with("configmaps").await;
    let _operator = world.operator(&[]).await;
    let map = |more: &str| format!("apply: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{more}}}");
    for (resource, words) in [
        (map("}, dat: {a: b}"), ".dat: field not declared in schema"),
        (map("}, data: {a: '${{ 1 }}'}"), ".data.a: expected string"),
        (map("}, binaryData: {a: a-b}"), "illegal base64"),
        ("apply: {apiVersion: v1, kind: Binding, metadata: {name: x}}".into(), "cannot apply the kind Binding"),
        (map("_M}"), "metadata.name: Invalid value"),
        (map(", namespace: other}") + ", owned: true", "only in its own namespace"),
        ("apply: {apiVersion: v1, kind: Namespace, metadata: {name: x}}, owned: true".into(), "leave out owned"),
        ("delete: {apiVersion: v1, kind: Namespace, name: x, namespace: x}".into(), "leave out the namespace"),
    ] {
        let spec = format!("steps: [{{name: a, retry: {{}}, resource: {{{resource}}}, undo: {{sleep: 0}}}}]");
        let status = run(&world, &spec).await;
        assert_cause(&status.steps[0], "Failed", Reason::InvalidResource, words);
        assert!(status.steps[0].attempts <= 1 && status.undo[0].reason == Some(Reason::NothingToUndo), "{status:#?}");
    }
}

#[tokio::test]
async fn an_api_server_in_trouble_is_retried_and_timed_out_as_the_policy_says() {
    let world = world_with("configmaps").await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    world.try_policy("p", "retry: {attempts: 3, initialDelay: 10ms}").await.unwrap();
    let seen = AtomicUsize::new(0);
    proxy.inject_async(move |line| {
        let is_refused = line.contains("/configmaps/flaky") && seen.fetch_add(1, Ordering::Relaxed) < 2;
        async move {
            if line.contains("/configmaps/slow") {
                std::future::pending::<()>().await;
            }
            is_refused.then(|| reply(503, "busy".into()))
        }
    });
    let spec = |name, more| {
        let apply = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
        format!("steps: [{{name: a, {more}, resource: {{apply: {apply}}}}}]")
    };
    let flaky = world.reaches(&start(&world, &spec("flaky", "policy: p")).await, Phase::Succeeded).await;
    assert_eq!(flaky.steps[0].attempts, 3);
    let slow = run(&world, &spec("slow", "timeout: 300ms")).await;
    assert_cause(&slow.steps[0], "Failed", Reason::TimedOut, "apply ConfigMap slow was not answered in 300ms");
}
