//! The memory budget: large requests, responses and objects wait their turn, and harm no neighbour. `make bench
//! ARGS=bounds` measures the same at full size.

use std::convert::Infallible;

use axum::{body::Body, response::IntoResponse};
use futures::{StreamExt, stream};
use redrive::api::{Phase, Reason};
use serde_json::{Value, json};

use crate::harness::*;

const KIB: usize = 1024;

/// JSON that takes about 70 times its size once it is parsed.
fn dense(bytes: usize) -> Value {
    vec![json!({"a": 1}); bytes / 8].into()
}

fn fan_out(count: usize, http: Value) -> Value {
    let step = json!({"name": "a", "forEach": {"items": "params.l", "parallelism": count}, "http": http});
    json!({"params": {"l": vec![0; count]}, "steps": [step]})
}

#[tokio::test]
async fn many_dense_responses_at_once_take_no_more_memory_than_a_few() {
    let world = World::new().await;
    let body = dense(256 * KIB).to_string();
    let endpoint = Endpoint::start(move |_| std::future::ready(body.clone().into_response())).await;
    let operator = world.operator(&["--memory-budget", "64Mi"]).await;
    let idle = operator.peak_mib();
    // Parsed all at once, these would take over a gigabyte.
    let http = json!({"url": endpoint.url, "output": "size(response.body)"});
    world.try_create("wide", fan_out(30, http.clone())).await.unwrap();
    let names = world.create_many("run", 30, &json!({"steps": [{"name": "a", "http": http}]}).to_string()).await;
    assert_eq!(world.reaches("wide", Phase::Succeeded).await.steps[0].output, Some(json!(vec![32 * KIB; 30])));
    for name in names {
        world.reaches(&name, Phase::Succeeded).await;
    }
    assert!(operator.peak_mib() - idle < 128.0, "{idle} and then {}", operator.peak_mib());
}

#[tokio::test]
async fn slow_responses_hold_up_no_other_namespace_and_a_wait_for_memory_is_no_timeout() {
    let (world, neighbour) = (World::new().await, World::new().await);
    let rest = Gate::default();
    let endpoint = Endpoint::start({
        let rest = rest.clone();
        move |request: Received| {
            let rest = rest.clone();
            let end = async move {
                if request.path == "/slow" {
                    rest.opened().await;
                }
                String::new()
            };
            let chunks = stream::iter(["x".repeat(512 * KIB)]).chain(stream::once(end));
            std::future::ready(Body::from_stream(chunks.map(Ok::<_, Infallible>)).into_response())
        }
    })
    .await;
    let _operator = world.operator(&["--namespace", &neighbour.namespace]).await;
    let http = |path: &str| json!({"url": format!("{}{path}", endpoint.url), "output": "size(response.body)"});
    // Each of these may turn out to have 4 MiB, which is more than the whole budget for all of them.
    let mut slow = fan_out(80, http("/slow"));
    slow["steps"][0]["timeout"] = "10m".into();
    world.try_create("slow", slow).await.unwrap();
    endpoint.receives(80).await;
    let quick = json!({"steps": [{"name": "a", "timeout": "5s", "http": http("/quick")}]});
    neighbour.try_create("run", quick.clone()).await.unwrap();
    neighbour.reaches("run", Phase::Succeeded).await;

    world.try_create("behind", quick).await.unwrap();
    endpoint.receives(82).await;
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    assert_eq!(world.history.of("behind").last().unwrap().phase, Some(Phase::Running), "it did not wait for memory");
    rest.open();
    world.reaches("behind", Phase::Succeeded).await;
    world.reaches("slow", Phase::Succeeded).await;
}

#[tokio::test]
async fn large_requests_wait_for_memory_before_they_are_built() {
    let world = World::new().await;
    let answers = Gate::default();
    let endpoint = Endpoint::gated(&answers, |_| true).await;
    let _operator = world.operator(&["--memory-budget", "64Mi"]).await;
    let mut spec = fan_out(20, json!({"url": endpoint.url, "body": "${{ params.text }}", "output": "1"}));
    spec["params"]["text"] = "x".repeat(400 * KIB).into();
    world.try_create("run", spec).await.unwrap();
    let status = world.reaches("run", Phase::Running).await;
    let items = &status.steps[0].for_each.as_ref().unwrap().items;
    // Requests have a sixteenth of the budget, and one namespace gets half of that.
    assert_eq!(items.iter().filter(|item| item.reason == Some(Reason::Queued)).count(), 15);
    assert!(items[19].message.contains("--memory-budget"), "{}", items[19].message);
    answers.open();
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(endpoint.all().len(), 20);
}

#[tokio::test]
async fn large_objects_at_rest_take_little_memory_and_still_resume_and_expire() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    let idle = operator.peak_mib();
    let spec = |more: &str| {
        format!(r#"{{"params": {{"l": {}, "text": "{}"}}, {more}}}"#, dense(16 * KIB), "x".repeat(200 * KIB))
    };
    let create = async |name: String, more: &str| {
        _ = world.try_create(&name, serde_json::from_str(&spec(more)).unwrap()).await.unwrap()
    };
    let waits = r#""backoff": {"pollInterval": "10ms"}, "giveUp": {"maxNoops": 1}, "steps": [{"name": "a", "event": {"type": "go"}}]"#;
    for number in 0..100 {
        create(format!("run-{number}"), r#""steps": [{"name": "a", "sleep": 0}]"#).await;
    }
    create("stuck".to_owned(), waits).await;
    create("sleeps".to_owned(), r#""ttl": {"succeeded": "1s"}, "steps": [{"name": "a", "sleep": "1s"}]"#).await;
    eventually_equals(101, async || world.history.count(|status| status.phase == Some(Phase::Succeeded))).await;
    world.reaches("stuck", Phase::Tombstoned).await;
    operator.kill().await;

    let operator = world.operator(&[]).await;
    world.append("stuck", "{id: e, type: go}").await;
    world.reaches("stuck", Phase::Succeeded).await;
    eventually_equals(101, async || world.names().await.len()).await;
    // Decoded all at once, they would take 170 MiB.
    assert!(operator.peak_mib() - idle < 50.0, "{idle} and then {}", operator.peak_mib());
}
