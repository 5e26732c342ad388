//! `spec.resumeFrom`, as kubectl or GitOps would use it. What a retry inherits is tested on the engine.

use kube::ResourceExt;
use redrive::api::{Phase, Reason};
use serde_json::json;

use crate::{
    callbacks::{PUBLIC_URL, call_back},
    harness::*,
};

/// Answers a call to `/NAME/STATUS` with that status.
pub async fn obedient() -> Endpoint {
    Endpoint::start(async |call| reply(call.path.rsplit('/').next().unwrap().parse().unwrap(), json!({"id": 7}))).await
}

/// `charge` succeeds, and `ship` gets the status in `params.status`.
fn order(endpoint: &Endpoint, status: u16, more: &str) -> String {
    let url = &endpoint.url;
    format!(
        "{{params: {{status: {status}}}, {more}, steps: [
            {{name: charge, http: {{method: POST, url: '{url}/charge/200'}}}},
            {{name: ship, needs: [charge], http: {{method: POST, url: '{url}/ship/${{{{ params.status }}}}'}}}}]}}"
    )
}

pub fn paths(endpoint: &Endpoint) -> Vec<String> {
    endpoint.all().into_iter().map(|call| call.path).collect()
}

const MENDED: &str = "{resumeFrom: {name: order}, params: {status: 200}}";

#[tokio::test]
async fn a_retry_runs_the_template_as_it_is_now_from_the_failed_step_under_the_same_key() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let operator = world.operator(&[]).await;
    world.template("order", &order(&endpoint, 503, "deadline: 1h")).await;
    world.create("order", "template: order").await;
    world.reaches("order", Phase::Failed).await;
    world.kubectl(&["delete", "executiontemplate", "order"]).await.unwrap();
    // A new operator certainly knows that the template is gone.
    operator.kill().await;
    let _operator = world.operator(&[]).await;

    world.create("again", "resumeFrom: {name: order}").await;
    assert_eq!(world.reaches("again", Phase::Blocked).await.reason, Some(Reason::TemplateMissing));
    assert!(world.executions.get("order").await.unwrap().annotations().is_empty());
    world.template("order", &order(&endpoint, 200, "deadline: 1h")).await;
    let status = world.reaches("again", Phase::Succeeded).await;
    assert_eq!(Vec::from_iter(status.steps.iter().map(|step| step.inherited)), [true, false]);
    assert_eq!(paths(&endpoint), ["/charge/200", "/ship/503", "/ship/200"]);
    assert_eq!(endpoint.all()[1].header("idempotency-key"), endpoint.all()[2].header("idempotency-key"));
    let source = world.executions.get("order").await.unwrap();
    assert_eq!(source.annotations()["redrive.dev/resumedAs"], "again");
    assert_eq!(source.status.unwrap().phase, Some(Phase::Failed));
}

#[tokio::test]
async fn of_many_retries_at_once_one_takes_over() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    world.create("order", &order(&endpoint, 401, "onFailure: Park")).await;
    world.reaches("order", Phase::Blocked).await;
    world.create_many("again", 12, MENDED).await;
    eventually_equals(13, async || world.history.count(|status| status.finished_at.is_some())).await;
    assert_eq!(world.history.count(|status| status.reason == Some(Reason::AlreadyResumed)), 11);
    assert_eq!(world.reaches("order", Phase::Cancelled).await.reason, Some(Reason::Superseded));
    assert_eq!(paths(&endpoint), ["/charge/200", "/ship/401", "/ship/200"]);
    assert_ne!(endpoint.all()[1].header("idempotency-key"), endpoint.all()[2].header("idempotency-key"));
}

#[tokio::test]
async fn a_retry_goes_on_after_the_operator_has_died_between_its_claim_and_its_start() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    world.create("order", &order(&endpoint, 401, "onFailure: Park")).await;
    world.reaches("order", Phase::Blocked).await;
    proxy.inject(|line| line.contains("/status").then(|| reply(500, json!({}))));
    world.create("again", MENDED).await;
    eventually_equals(false, async || world.executions.get("order").await.unwrap().annotations().is_empty()).await;
    operator.kill().await;

    world.create("aardvark", MENDED).await;
    let _operator = world.operator(&[]).await;
    world.reaches("again", Phase::Succeeded).await;
    assert_eq!(world.reaches("aardvark", Phase::Failed).await.reason, Some(Reason::AlreadyResumed));
    assert_eq!(paths(&endpoint), ["/charge/200", "/ship/401", "/ship/200"]);
}

#[tokio::test]
async fn a_retry_waits_for_the_call_that_its_source_has_under_way() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated(&gate, |_| true).await;
    let _operator = world.operator(&[]).await;
    let steps =
        format!("steps: [{{name: wait, event: {{type: go}}}}, {{name: slow, http: {{url: '{}'}}}}]", endpoint.url);
    world.create("order", &steps).await;
    endpoint.receives(1).await;
    world.create("again", "{resumeFrom: {name: order}, overrides: [{step: wait}]}").await;
    assert_eq!(world.reaches("again", Phase::Waiting).await.reason, Some(Reason::AwaitingSource));
    gate.open();
    assert!(world.reaches("again", Phase::Succeeded).await.steps[1].inherited);
    assert_eq!(endpoint.all().len(), 1);
}

#[tokio::test]
async fn a_retry_that_cannot_work_fails_with_the_cause_and_leaves_its_source_alone() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    world.create("order", &order(&endpoint, 401, "onFailure: Park")).await;
    world.create("sleeper", "steps: [{name: a, sleep: 1d}]").await;
    world.reaches("order", Phase::Blocked).await;
    world.reaches("sleeper", Phase::Waiting).await;
    let cases = [
        ("missing", "resumeFrom: {name: absent}", Reason::SourceMissing, "\"absent\" does not exist"),
        ("early", "resumeFrom: {name: sleeper}", Reason::SourceNotResumable, "still under way"),
        ("itself", "resumeFrom: {name: itself}", Reason::SourceNotResumable, "cannot retry itself"),
        ("second-hand", "resumeFrom: {name: missing}", Reason::SourceNotResumable, "never took over"),
        ("misspelt", "resumeFrom: {name: order, repeat: [shpi]}", Reason::InvalidSpec, "did you mean \"ship\""),
        ("skipping", "{resumeFrom: {name: order}, overrides: [{step: shpi}]}", Reason::InvalidSpec, "overrides[0]"),
    ];
    for (name, spec, reason, words) in cases {
        world.create(name, spec).await;
        let status = world.reaches(name, Phase::Failed).await;
        assert!(status.reason == Some(reason) && status.standing.message.contains(words), "{name}: {status:?}");
    }
    world.create("cancelled", "{resumeFrom: {name: order}, cancel: true}").await;
    world.reaches("cancelled", Phase::Cancelled).await;
    world.create("suspended", "{resumeFrom: {name: order}, suspend: true}").await;
    world.reaches("suspended", Phase::Suspended).await;
    for source in ["order", "sleeper"] {
        let source = world.executions.get(source).await.unwrap();
        assert!(source.annotations().is_empty() && source.status.unwrap().finished_at.is_none());
    }
    let refusal = world.try_patch("suspended", json!({"spec": {"resumeFrom": {"name": "sleeper"}}})).await.unwrap_err();
    assert!(refusal.contains("resumeFrom cannot be edited"), "{refusal}");
}

#[tokio::test]
async fn events_and_callbacks_for_a_source_reach_the_end_of_its_chain_and_its_ttl_waits_for_that() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&["--public-url", PUBLIC_URL, "--callback-secret", &world.namespace]).await;
    let ask = json!({"name": "ask", "http": {"url": endpoint.url, "body": "${{ callbackUrl('called') }}"}});
    let waits =
        ["called", "patched", "early"].map(|name| json!({"name": name, "needs": ["ask"], "event": {"type": name}}));
    let spec = json!({"steps": [ask, waits[0], waits[1], waits[2]], "ttl": {"failed": "1ms"}});
    world.try_create("order", spec).await.unwrap();
    let url = endpoint.receives(1).await.remove(0).body;
    world.append("order", "{id: e1, type: early, data: {a: null, b: [{c: null}]}}").await;
    for (source, retry) in [("order", "second"), ("second", "third")] {
        world.reaches(source, Phase::Blocked).await;
        world.create(retry, &format!("resumeFrom: {{name: {source}}}")).await;
    }
    world.reaches("third", Phase::Blocked).await;

    assert_eq!(call_back(&operator, &url, json!({"ok": true})).await, 201);
    assert_eq!(call_back(&operator, &url, json!({"ok": true})).await, 200);
    world.append("order", "{id: e2, type: patched}").await;
    let early = world.reaches("third", Phase::Succeeded).await.steps.remove(3).output.unwrap();
    assert_eq!(early["data"], json!({"a": null, "b": [{"c": null}]}));
    assert_eq!(endpoint.all().len(), 1);
    eventually_equals(vec!["third".to_owned()], async || world.names().await).await;
}

#[tokio::test]
async fn a_repeated_call_gets_its_own_callback_even_if_that_says_the_same() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&["--public-url", PUBLIC_URL, "--callback-secret", &world.namespace]).await;
    let ask = json!({"name": "ask", "http": {"url": endpoint.url, "body": "${{ callbackUrl('ok') }}"}});
    let first = json!({"steps": [ask, {"name": "answer", "needs": ["ask"], "event": {"type": "ok"}}]});
    let again = json!({"resumeFrom": {"name": "first", "repeat": ["ask"]}});
    for (number, (name, spec)) in [("first", first), ("again", again)].into_iter().enumerate() {
        world.try_create(name, spec).await.unwrap();
        let url = endpoint.receives(number + 1).await.remove(number).body;
        assert_eq!(call_back(&operator, &url, json!({"ok": true})).await, 201);
        world.reaches(name, Phase::Succeeded).await;
    }
}

#[tokio::test]
async fn a_source_that_has_lost_its_annotations_gets_no_second_successor() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    world.create("order", &order(&endpoint, 401, "deadline: 1h")).await;
    world.reaches("order", Phase::Failed).await;
    world.create("first", MENDED).await;
    world.reaches("first", Phase::Succeeded).await;
    world.try_patch("order", json!({"metadata": {"annotations": null}})).await.unwrap();
    world.create("second", MENDED).await;
    assert_eq!(world.reaches("second", Phase::Failed).await.reason, Some(Reason::AlreadyResumed));
}

#[tokio::test]
async fn an_annotation_alone_sends_no_event_to_another_execution() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let operator = world.operator(&[]).await;
    world.create("order", &order(&endpoint, 401, "deadline: 1h")).await;
    world.create("other", "steps: [{name: a, event: {type: t}}]").await;
    world.reaches("order", Phase::Failed).await;
    let mut uids = Vec::new();
    for name in ["order", "other"] {
        uids.extend(world.executions.get(name).await.unwrap().uid());
    }
    let annotations = json!({"redrive.dev/resumedAs": "other", "redrive.dev/claim": uids.join("/")});
    world.try_patch("order", json!({"metadata": {"annotations": annotations}})).await.unwrap();
    let url = format!("{}/v1/namespaces/{}/executions/order/events", operator.url, world.namespace);
    let request = operator.http.post(url).bearer_auth(world.cluster.admin_token()).body(r#"{"id": "e", "type": "t"}"#);
    assert_eq!(request.send().await.unwrap().status(), 409);
}

#[tokio::test]
async fn a_retry_takes_its_sources_place_with_a_schedule() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    let metadata = json!({
        "name": "order",
        "labels": {"redrive.dev/schedule": "nightly"},
        "annotations": {"redrive.dev/scheduledAt": "2030-01-01T00:00:00Z"},
    });
    let spec = yaml(&order(&endpoint, 401, "deadline: 1h"));
    let source = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "Execution", "metadata": metadata, "spec": spec});
    world.try_apply(source).await.unwrap();
    world.reaches("order", Phase::Failed).await;
    world.create("again", MENDED).await;
    world.reaches("again", Phase::Succeeded).await;
    let retry = world.executions.get("again").await.unwrap();
    assert_eq!(
        (json!(retry.labels()), json!(retry.annotations())),
        (metadata["labels"].clone(), metadata["annotations"].clone())
    );
}
