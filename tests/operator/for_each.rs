//! A fan-out at its limit.

use std::collections::HashSet;

use redrive::api::{ExecutionStatus, Phase};
use serde_json::json;

use crate::harness::*;

fn succeeded(status: &ExecutionStatus) -> usize {
    status.steps.first().and_then(|step| step.for_each.as_ref()).map_or(0, |items| items.succeeded)
}

#[tokio::test]
async fn a_thousand_items_finish_through_a_kill_in_few_writes_and_no_recorded_one_runs_again() {
    let (world, gate) = (World::new().await, Gate::default());
    let (proxy, endpoint) = (world.cluster.proxy().await, Endpoint::gated(&gate, |call| call.path == "/500").await);
    let operator = world.operator_behind(&proxy, &[]).await;
    let http = json!({"url": endpoint.url.clone() + "/${{ item }}", "output": "item * 2"});
    let step = json!({"name": "a", "forEach": {"items": "params.all"}, "http": http});
    world.try_create("run", json!({"params": {"all": Vec::from_iter(0..1000)}, "steps": [step]})).await.unwrap();

    world.history.first("run", |status| succeeded(status) > 510).await;
    operator.kill().await;
    let at_kill = world.executions.get("run").await.unwrap().status.unwrap().steps.remove(0).output.unwrap();
    gate.open();
    let _operator = world.operator_behind(&proxy, &[]).await;
    let status = world.reaches("run", Phase::Succeeded).await;

    assert_eq!(status.steps[0].output, Some((0..1000).map(|item| item * 2).collect()));
    for item in 0..1000 {
        let calls = endpoint.at(&format!("/{item}"));
        let keys: HashSet<_> = calls.iter().map(|call| call.header("idempotency-key")).collect();
        assert!(keys.len() == 1 && (calls.len() == 1 || at_kill[item].is_null()), "item {item}: {calls:?}");
    }
    assert_eq!(endpoint.at("/500").len(), 2);
    println!("status writes: {}", proxy.status_writes());
    assert!(proxy.status_writes() <= 300);
}
