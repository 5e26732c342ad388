//! What work costs the API server, counted at a proxy in front of it.

use redrive::api::Phase;

use crate::harness::*;

#[tokio::test]
async fn three_http_steps_cost_four_status_writes_and_wait_for_no_timer() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    let call = format!("http: {{url: '{}'}}", endpoint.url);
    let steps = format!("[{{name: a, {call}}}, {{name: b, needs: [a], {call}}}, {{name: c, needs: [b], {call}}}]");
    // Anything that waited for a poll would take an hour.
    for name in world.create_many("run", 10, &format!("{{backoff: {{pollInterval: 1h}}, steps: {steps}}}")).await {
        world.reaches(&name, Phase::Succeeded).await;
    }
    assert_eq!((proxy.status_writes(), endpoint.all().len()), (10 * 4, 10 * 3));
    assert_eq!(
        proxy.count(|line| line.contains("/executions/") && !line.contains("/status")),
        0,
        "it read an object back"
    );
}

#[tokio::test]
async fn parallel_branches_share_their_writes_and_a_slow_one_holds_up_no_other() {
    let (world, gate) = (World::new().await, Gate::default());
    let (proxy, endpoint) = (world.cluster.proxy().await, Endpoint::gated(&gate, |call| call.path == "/0").await);
    let _operator = world.operator_behind(&proxy, &[]).await;
    let steps = (0..40).map(|number| format!("{{name: s{number}, http: {{url: '{}/{number}'}}}}", endpoint.url));
    world.create("run", &format!("steps: [{}]", Vec::from_iter(steps).join(", "))).await;
    world.history.first("run", |status| status.done == "39/40").await;
    gate.open();
    world.reaches("run", Phase::Succeeded).await;
    assert!(proxy.status_writes() <= 10, "{}", proxy.status_writes());
}

#[tokio::test]
async fn a_dormant_execution_costs_no_reconcile_and_no_read_at_a_restart_or_when_it_resumes() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    let spec = "{backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 1}, steps: [{name: a, event: {type: go}}]}";
    world.create("run", spec).await;
    world.reaches("run", Phase::Tombstoned).await;
    let writes = proxy.status_writes();

    operator.kill().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    world.try_patch("run", yaml("metadata: {labels: {team: a}}")).await.unwrap();
    world.create("clock", "steps: [{name: a, sleep: 1s}]").await;
    world.reaches("clock", Phase::Succeeded).await;
    let scrape = operator.scrape().await;
    assert_eq!(scrape.get("redrive_drive_total", &["Execution", "tombstone_skip"]), Some(0.0));
    assert_eq!(scrape.get("redrive_objects", &["Execution", "Tombstoned"]), Some(1.0));
    assert_eq!(proxy.status_writes(), writes + 2);

    world.append("run", "{id: e, type: go}").await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(proxy.count(|line| line.contains("/executions/") && !line.contains("/status")), 0);
}

#[tokio::test]
async fn a_tombstoned_execution_costs_no_write_and_no_call_also_across_a_restart() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    // Its deadline keeps it from being dormant, so it is reconciled.
    world
        .create(
            "run",
            &format!(
                "{{deadline: 1h, backoff: {{pollInterval: 10ms, maxBackoff: 10ms}}, giveUp: {{maxNoops: 1}}, steps: [{}]}}",
                endpoint.until_step()
            ),
        )
        .await;
    world.reaches("run", Phase::Tombstoned).await;
    let writes = proxy.status_writes();

    operator.kill().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    let skips = async || operator.scrape().await.get("redrive_drive_total", &["Execution", "tombstone_skip"]);
    eventually_equals(Some(1.0), skips).await;
    world.try_patch("run", yaml("metadata: {labels: {team: a}}")).await.unwrap();
    eventually_equals(Some(2.0), skips).await;
    // A hundred poll intervals pass while this one sleeps.
    world.create("clock", "steps: [{name: a, sleep: 1s}]").await;
    world.reaches("clock", Phase::Succeeded).await;
    assert_eq!((proxy.status_writes(), endpoint.all().len(), skips().await), (writes + 2, 2, Some(2.0)));
}

#[tokio::test]
async fn while_status_cannot_be_written_no_call_is_made_and_the_tries_back_off() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    proxy.inject(|line| {
        line.contains("/status").then(|| reply(500, yaml("{status: Failure, message: broken, code: 500}")))
    });
    let start = std::time::Instant::now();
    world
        .create(
            "run",
            &format!("{{backoff: {{pollInterval: 100ms}}, steps: [{{name: a, http: {{url: '{}'}}}}]}}", endpoint.url),
        )
        .await;
    eventually_equals(Some(5.0), async || operator.scrape().await.get("redrive_drive_total", &["error"])).await;
    assert!(start.elapsed().as_millis() >= 100 + 200 + 400 + 800);
    assert_eq!(endpoint.all().len(), 0);
    eventually_equals(1, async || world.events("run", "StatusNotWritten").await.len()).await;
    proxy.heal();
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(endpoint.all().len(), 1);
}
