//! What the API server itself refuses, defaults and shows, given our CRD.

use redrive::api::Phase;
use serde_json::json;

use crate::harness::*;

const STEP: &str = "steps: [{name: a, sleep: 0}]";

#[tokio::test]
async fn what_a_schema_can_catch_is_refused_with_the_fields_name() {
    let world = World::new().await;
    let many_steps: Vec<_> = (0..201).map(|n| json!({"name": format!("s{n}"), "sleep": 0})).collect();
    let many_events: Vec<_> = (0..1001).map(|n| json!({"id": n.to_string(), "type": "t"})).collect();
    for (spec, field) in [
        ("steps: [{name: a, sleep: 5 minutes}]".to_owned(), "spec.steps[0].sleep"),
        ("steps: [{name: a, sleep: 5}]".to_owned(), "spec.steps[0].sleep"),
        ("steps: [{name: a, sleep: ''}]".to_owned(), "spec.steps[0].sleep"),
        (format!("{STEP}\nbackoff: {{pollInterval: 0}}"), "spec.backoff.pollInterval"),
        (format!("{STEP}\nbackoff: {{pollInterval: 0m0.0s}}"), "spec.backoff.pollInterval"),
        (format!("{STEP}\ngiveUp: {{maxStall: -1h}}"), "spec.giveUp.maxStall"),
        (format!("{STEP}\ngiveUp: {{maxNoops: -1}}"), "spec.giveUp.maxNoops"),
        (format!("{STEP}\nevents: [{{id: a, type: t}}, {{id: a, type: t}}]"), "spec.events[1]"),
        (format!("{STEP}\nevents: {}", json!(many_events)), "spec.events"),
        (json!({"steps": many_steps}).to_string(), "spec.steps"),
        ("steps: []".to_owned(), "spec.steps"),
        ("steps: [{name: Bad_Name, sleep: 0}]".to_owned(), "spec.steps[0].name"),
        ("steps: [{name: a}]".to_owned(), "exactly one of"),
        ("steps: [{name: a, sleep: 0, event: {type: t}}]".to_owned(), "exactly one of"),
        ("steps: [{name: a, event: {}}]".to_owned(), "spec.steps[0].event"),
        ("steps: [{name: a, http: {url: 'http://host', method: get}}]".to_owned(), "spec.steps[0].http.method"),
    ] {
        let refusal = world.try_create("run", yaml(&spec)).await.unwrap_err();
        assert!(refusal.contains(field), "{refusal}");
    }
    world
        .create(
            "run",
            &format!("{STEP}\nbackoff: {{pollInterval: 0h0.5s, maxBackoff: 1d12h}}\ngiveUp: {{maxStall: 0}}"),
        )
        .await;
}

#[tokio::test]
async fn steps_params_and_events_cannot_be_edited_and_the_rest_can() {
    let world = World::new().await;
    world
        .create(
            "run",
            "{steps: [{name: a, http: {url: 'http://host', body: {n: 1}}}], events: [{id: e1, type: t, data: {n: 1}}]}",
        )
        .await;
    for (op, path, words) in [
        ("replace", "/spec/steps/0/http/body/n", "steps cannot be edited"),
        ("add", "/spec/params/n", "params cannot be edited"),
        ("replace", "/spec/events/0/data/n", "an event cannot be edited"),
        ("remove", "/spec/events/0/data", "an event cannot be edited"),
    ] {
        let refusal = world.try_patch("run", json!([{"op": op, "path": path, "value": 2}])).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    world.try_patch("run", yaml("spec: {giveUp: {maxNoops: 3}, events: []}")).await.unwrap();
}

#[tokio::test]
async fn an_execution_with_no_status_yet_does_not_read_as_ready() {
    let world = World::new().await;
    world.create("run", STEP).await;
    // kstatus, which Helm and Flux use, takes an object whose observedGeneration is not its generation to be in progress.
    let generations =
        world.kubectl(&["get", "execution", "run", "-o=jsonpath={.metadata.generation} {.status.observedGeneration}"]);
    assert_eq!(generations.await.unwrap(), "1 -1");
    assert!(world.kubectl(&["wait", "--for=condition=Ready", "execution/run", "--timeout=0"]).await.is_err());
}

#[tokio::test]
async fn kubectl_shows_selects_waits_for_and_explains_a_tombstone() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.create("fine", STEP).await;
    let events = "events: [{id: e3, type: packed, prev: e2}]";
    world.create("stuck", &format!("{{backoff: {{pollInterval: 10ms}}, giveUp: {{maxNoops: 1}}, {events}, steps: [{{name: ship, event: {{type: packed}}}}]}}")).await;
    world.reaches("fine", Phase::Succeeded).await;
    world.kubectl(&["wait", "--for=condition=Tombstoned", "execution/stuck", "--timeout=100s"]).await.unwrap();

    for selector in ["status.phase=Tombstoned", "status.reason=ChainGap"] {
        let table = world.kubectl(&["get", "executions", "--field-selector", selector, "-o=wide"]).await.unwrap();
        let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(
            rows[0],
            ["NAME", "PHASE", "DONE", "STEP", "REASON", "NOOPS", "AGE", "GIVEUPS", "TOMBSTONED", "MESSAGE"]
        );
        assert_eq!((rows.len(), &rows[1][..5]), (2, &["stuck", "Tombstoned", "0/1", "ship", "ChainGap"][..]));
        assert!(table.contains(r#"event "e3" follows "e2", which never arrived"#));
    }
    assert!(
        world.kubectl(&["explain", "execution.spec.giveUp.maxStall"]).await.unwrap().contains("Time without progress")
    );
}
