//! `undo`, `overrides` and `onFailure: Park` on a real API server. Their rules are tested on the engine.

use redrive::api::{Phase, Reason, StepPhase};
use serde_json::json;

use crate::{
    harness::*,
    retries::{obedient, paths},
};

#[tokio::test]
async fn a_failing_undo_is_tombstoned_outlives_a_restart_and_is_named_when_it_is_skipped() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let operator = world.operator(&[]).await;
    let call =
        |path: &str| json!({"method": "POST", "url": format!("{}/{path}", endpoint.url), "output": "response.body.id"});
    let spec = json!({
        "backoff": {"pollInterval": "20ms"},
        "giveUp": {"maxNoops": 2},
        "steps": [
            {"name": "a", "http": call("a/200"), "undo": {"http": call("undo-a-${{ output }}/200")}},
            {"name": "b", "needs": ["a"], "http": call("b/200"), "undo": {"http": call("undo-b/500")}},
            {"name": "c", "needs": ["b"], "http": call("c/400")},
        ],
        "finally": [{"name": "last", "http": call("last/200")}],
    });
    world.try_create("run", spec).await.unwrap();
    let status = world.reaches("run", Phase::Tombstoned).await;
    assert_eq!((status.reason, status.step.as_deref()), (Some(Reason::UndoFailed), Some("b.undo")));
    assert!(world.kubectl(&["get", "executions"]).await.unwrap().contains("UndoFailed"));
    operator.kill().await;

    world
        .try_patch("run", json!([{"op": "add", "path": "/spec/overrides/-", "value": {"step": "b.undo"}}]))
        .await
        .unwrap();
    let _operator = world.operator(&[]).await;
    let status = world.reaches("run", Phase::Failed).await;
    assert!(status.reason == Some(Reason::CallFailed) && status.standing.message.starts_with("Not undone: b."));
    assert_eq!(paths(&endpoint)[3..], ["/undo-b/500", "/undo-b/500", "/undo-b/500", "/undo-a-7/200", "/last/200"]);
}

#[tokio::test]
async fn a_thousand_items_are_inherited_and_then_undone() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    let call = |path: &str| json!({"url": format!("{}/{path}", endpoint.url), "output": "response.body.id"});
    let each = json!({"items": "params.list", "parallelism": 100});
    let steps = json!([
        {"name": "a", "forEach": each, "http": call("a-${{ item }}/200"), "undo": {"http": call("undo-${{ item }}/200")}},
        {"name": "b", "needs": ["a"], "http": call("b/400")},
    ]);
    let spec = json!({"onFailure": "Park", "params": {"list": Vec::from_iter(0..1000)}, "steps": steps});
    world.try_create("run", spec).await.unwrap();
    world.reaches("run", Phase::Blocked).await;
    world.create("again", "{resumeFrom: {name: run}, onFailure: Fail}").await;
    assert_eq!(world.reaches("again", Phase::Failed).await.undo[0].phase, StepPhase::Succeeded);
    let paths = paths(&endpoint);
    assert_eq!((paths.len(), std::collections::HashSet::<_>::from_iter(&paths).len()), (2002, 2001));
}

#[tokio::test]
async fn the_api_server_refuses_an_undo_without_exactly_one_kind_and_two_overrides_of_one_step() {
    let world = World::new().await;
    let cases = [
        ("steps: [{name: a, sleep: 1s, undo: {}}]", "exactly one of"),
        ("steps: [{name: a, sleep: 1s, undo: {sleep: 1s, needs: [a]}}]", "unknown field"),
        ("{steps: [{name: a, sleep: 1s}], overrides: [{step: a}, {step: a}]}", "Duplicate value"),
        ("{steps: [{name: a, sleep: 1s}], onFailure: park}", "Park"),
        ("params: {a: 1}", "exactly one of steps and template"),
    ];
    for (spec, words) in cases {
        let refusal = world.try_create("run", yaml(spec)).await.unwrap_err();
        assert!(refusal.contains(words), "{spec}: {refusal}");
    }
}
