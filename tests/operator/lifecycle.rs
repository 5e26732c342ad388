//! Starting and stopping.

use redrive::api::{Phase, Reason};

use crate::harness::*;

#[tokio::test]
async fn sigterm_records_the_calls_under_way_starts_no_more_and_exits_cleanly() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated(&gate, |_| true).await;
    let mut operator = world.operator(&[]).await;
    assert_eq!([operator.probe("/healthz").await, operator.probe("/readyz").await], [200, 200]);
    let call = format!("http: {{url: '{}', resend: false}}", endpoint.url);
    world.create("run", &format!("steps: [{{name: a, {call}}}, {{name: b, needs: [a], {call}}}]")).await;
    endpoint.receives(1).await;

    operator.signal("TERM").await;
    operator.logs("stopping").await;
    assert_eq!([operator.probe("/healthz").await, operator.probe("/readyz").await], [200, 503]);
    gate.open();
    assert!(operator.exit().await.success());
    let stopped = world.reaches("run", Phase::Waiting).await;
    assert_eq!((stopped.done.as_str(), stopped.reason, endpoint.all().len()), ("1/2", Some(Reason::Queued), 1));

    let _operator = world.operator(&[]).await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(endpoint.all().len(), 2);
}

#[tokio::test]
async fn variables_stand_in_for_flags_and_set_the_default_budget() {
    let (world, unserved) = (World::new().await, World::new().await);
    let mut command = redrive(&world.cluster.kubeconfig);
    command.env("REDRIVE_NAMESPACE", &world.namespace).env("REDRIVE_MAX_NOOPS", "2");
    let _operator = Operator::launch(command, &[]).await;
    let spec = "{backoff: {pollInterval: 10ms}, steps: [{name: a, event: {type: go}}]}";
    unserved.create("run", spec).await;
    world.create("run", spec).await;
    let status = world.reaches("run", Phase::Tombstoned).await;
    assert!(status.standing.condition("Tombstoned").unwrap().message.contains("after 2 polls"));
    assert_eq!(unserved.executions.get("run").await.unwrap().status.unwrap().phase, None);
}

#[tokio::test]
async fn a_sleep_outlives_a_restart() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    world.create("run", "steps: [{name: a, sleep: 2s}]").await;
    let ends_at = world.reaches("run", Phase::Waiting).await.steps[0].wake_at.unwrap();
    operator.kill().await;
    let _operator = world.operator(&[]).await;
    assert!(world.reaches("run", Phase::Succeeded).await.finished_at.unwrap() >= ends_at);
    assert_eq!(world.history.of("run").len(), 3, "created, sleeping, succeeded");
}

#[tokio::test]
async fn an_execution_that_has_ended_still_reads_as_ready_after_a_late_event() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.create("run", "steps: [{name: a, sleep: 0}]").await;
    let ended = world.reaches("run", Phase::Succeeded).await;
    world.append("run", "{id: late, type: t}").await;
    world.kubectl(&["wait", "--for=condition=Ready", "execution/run", "--timeout=100s"]).await.unwrap();
    assert_eq!(world.history.first("run", |status| status.standing.observed_generation == 2).await.steps, ended.steps);
}

#[tokio::test]
async fn a_namespace_that_cannot_be_listed_holds_up_no_other() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    proxy.inject(|request| request.contains("/namespaces/locked/").then(|| reply(403, "forbidden".into())));
    let flags = ["--namespace", "locked", "--namespace", &world.namespace];
    let _operator = Operator::launch(redrive(&world.cluster.kubeconfig_for(&proxy)), &flags).await;
    world.create("run", "steps: [{name: a, sleep: 0}]").await;
    world.reaches("run", Phase::Succeeded).await;
}
