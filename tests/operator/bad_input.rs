//! Bad input gets a message that names the field, and no other Execution notices.

use axum::response::IntoResponse;
use redrive::api::{Phase, Reason};
use serde_json::{Value, json};

use crate::harness::*;

const HEALTHY: &str = "steps: [{name: a, sleep: 10ms}]";

#[tokio::test]
async fn each_bad_execution_fails_alone_and_says_where() {
    let world = World::new().await;
    let endpoint =
        Endpoint::start(async |request| "x".repeat(request.path[1..].parse().unwrap()).into_response()).await;
    let _operator = world.operator(&[]).await;
    let when = |source: String| json!({"steps": [{"name": "a", "when": source, "sleep": 0}]});
    let fetch = |bytes: usize| json!({"steps": [{"name": "a", "http": {"url": format!("{}/{bytes}", endpoint.url), "output": "response"}}]});
    let cases = [
        (
            yaml("steps: [{name: a, needs: [b], sleep: 0}, {name: b, needs: [a], sleep: 0}]"),
            Reason::InvalidSpec,
            "spec.steps[0].needs: ",
        ),
        (yaml("steps: [{name: a, needs: [b], sleep: 0}]"), Reason::InvalidSpec, "spec.steps[0].needs[0]: "),
        (when("1 +".to_owned()), Reason::InvalidSpec, "spec.steps[0].when: "),
        (when(format!("{}true{}", "(".repeat(2000), ")".repeat(2000))), Reason::InvalidSpec, "spec.steps[0].when: "),
        (
            when(format!("size(['{}']{}) > 0", "x".repeat(2000), ".map(x, x + x)".repeat(24))),
            Reason::ExpressionFailed,
            "spec.steps[0].when: ",
        ),
        (fetch(2_000_000), Reason::OutputTooLarge, "use http.output"),
        (fetch(5_000_000), Reason::ResponseTooLarge, "larger than 4 MiB"),
        (
            json!({"params": {"big": "x".repeat(700_000)}, "steps": [{"name": "a", "sleep": 0}]}),
            Reason::SpecTooLarge,
            "limit is 640 KiB",
        ),
    ];
    for (number, (spec, reason, words)) in cases.into_iter().enumerate() {
        let name = format!("bad-{number}");
        world.try_create(&name, spec).await.unwrap();
        let status = world.reaches(&name, Phase::Failed).await;
        assert!(status.reason == Some(reason) && status.standing.message.contains(words), "{status:#?}");
    }
    eventually_equals(1, async || world.events("bad-0", "Failed").await.len()).await;
    world.create("healthy", HEALTHY).await;
    world.reaches("healthy", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_large_response_is_fine_when_only_part_of_it_is_kept() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |_| reply(200, json!({"id": 7, "padding": "x".repeat(4_000_000)}))).await;
    let _operator = world.operator(&[]).await;
    world
        .create("run", &format!("steps: [{{name: a, http: {{url: '{}', output: response.body.id}}}}]", endpoint.url))
        .await;
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].output, Some(json!(7)));
}

#[tokio::test]
async fn a_spec_that_leaves_no_room_for_a_status_gets_one_event_and_no_more_drives() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    // Find the largest spec that etcd takes, to within less than any status needs.
    let spec = |bytes: usize| json!({"params": {"big": "x".repeat(bytes)}, "steps": [{"name": "a", "sleep": 0}]});
    let (mut fits, mut too_large) = (1_560_000, 1_580_000);
    while too_large - fits > 200 {
        let middle = (fits + too_large) / 2;
        match world.try_create("big", spec(middle)).await {
            Ok(_) => fits = world.executions.delete("big", &Default::default()).await.map(|_| middle).unwrap(),
            Err(_) => too_large = middle,
        }
    }
    world.try_create("big", spec(fits)).await.unwrap();

    let _operator = world.operator_behind(&proxy, &[]).await;
    eventually_equals(1, async || world.events("big", "SpecTooLarge").await.len()).await;
    world.try_patch("big", yaml("metadata: {labels: {a: b}}")).await.ok();
    world.create("healthy", HEALTHY).await;
    world.reaches("healthy", Phase::Succeeded).await;
    assert_eq!(proxy.count(|line| line.contains("/big/status")), 1);
}

#[tokio::test]
async fn an_undecodable_object_alone_is_reported_and_runs_once_it_is_mended() {
    let world = World::new().await;
    let create = async |name: &str, data: Value| {
        let spec = json!({"steps": [{"name": "a", "event": {"type": "go"}}], "events": [{"id": "deep", "type": "t", "data": data}]});
        let object = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "Execution", "metadata": {"name": name}, "spec": spec});
        let path = world.cluster.kubeconfig.with_file_name(format!("{}-{name}.json", world.namespace));
        std::fs::write(&path, object.to_string()).unwrap();
        world.kubectl(&["create", "--filename", path.to_str().unwrap()]).await.unwrap();
    };
    let get = async |name: &str, field: &str| {
        world.kubectl(&["get", "execution", name, &format!("-o=jsonpath={{.status.{field}}}")]).await.unwrap()
    };
    // The API server stores JSON that is nested deeper than our decoder goes. One is listed, and one is watched.
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    create("listed", deep.clone()).await;
    let _operator = world.operator(&[]).await;
    create("watched", deep).await;
    world.create("healthy", HEALTHY).await;

    eventually_equals("Succeeded".to_owned(), async || get("healthy", "phase").await).await;
    for name in ["listed", "watched"] {
        eventually_equals("Undecodable".to_owned(), async || get(name, "reason").await).await;
        assert!(get(name, "message").await.contains("cannot read spec.events[0].data"));
        eventually_equals(1, async || world.events(name, "Undecodable").await.len()).await;
    }
    world.try_patch("listed", yaml("spec: {events: [{id: e1, type: go}]}")).await.unwrap();
    eventually_equals("Succeeded".to_owned(), async || get("listed", "phase").await).await;
    // Its history has a status that no drive wrote.
    std::mem::forget(world.history);
}
