//! Stuck or crowded work does not hold up other work.

use redrive::api::{ExecutionStatus, Phase};

use crate::harness::*;

fn succeeded(status: &ExecutionStatus) -> bool {
    status.phase == Some(Phase::Succeeded)
}

#[tokio::test]
async fn the_others_finish_while_11_of_128_calls_still_hang() {
    let world = World::new().await;
    let endpoint = Endpoint::gated(&Gate::default(), |request| request.path.starts_with("/slow")).await;
    let operator = world.operator(&[]).await;
    let spec = format!("steps: [{{name: a, http: {{url: '{}/${{{{ execution.name }}}}'}}}}]", endpoint.url);
    world.create_many("slow", 11, &spec).await;
    endpoint.receives(11).await;
    world.create_many("fast", 117, &spec).await;
    eventually_equals(117, async || world.history.count(succeeded)).await;
    let scrape = operator.scrape().await;
    assert_eq!(scrape.get("redrive_in_flight", &["Execution"]), Some(11.0));
    assert!(scrape.get("redrive_in_flight_oldest_seconds", &["Execution"]) > Some(0.0));
}

#[tokio::test]
async fn one_execution_does_not_wait_for_3000_in_another_namespace() {
    // On an API server of its own, since this one is kept busy on purpose.
    let cluster = Cluster::private().await;
    cluster.install_crds(|_| ()).await;
    let (crowd, quiet) = (World::on(cluster.clone()).await, World::on(cluster.clone()).await);
    let spec = "steps: [{name: a, sleep: 0}]";
    crowd.create_many("run", 3000, spec).await;
    let operator = Operator::start(&cluster.kubeconfig, &[]).await;
    quiet.create("run", spec).await;
    quiet.reaches("run", Phase::Succeeded).await;
    let finished = operator.scrape().await.get("redrive_drive_total", &["applied"]).unwrap();
    assert!(finished < 1000.0, "{finished} went first");
}

#[tokio::test]
async fn a_full_poll_lane_holds_up_no_fresh_work_no_event_and_no_other_namespace() {
    let (crowd, quiet) = (World::new().await, World::new().await);
    let operator = crowd.operator(&["--namespace", &quiet.namespace, "--poll-rate", "2"]).await;
    let start = std::time::Instant::now();
    let spec = "{backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 1}, steps: [{name: a, event: {type: go}}]}";
    crowd.create_many("stuck", 200, spec).await;
    crowd.reaches("stuck-199", Phase::Blocked).await;

    crowd.create("fresh", "steps: [{name: a, sleep: 0}]").await;
    crowd.append("stuck-199", "{id: e1, type: go}").await;
    quiet.create("stuck", spec).await;
    eventually_equals(2, async || crowd.history.count(succeeded)).await;
    quiet.reaches("stuck", Phase::Tombstoned).await;
    let polls = operator.scrape().await.get("redrive_poll_lag_seconds_count", &[]).unwrap();
    assert!(polls < 100.0 && polls <= 2.0 + 2.0 * start.elapsed().as_secs_f64(), "{polls} polls");
}

#[tokio::test]
async fn queued_polls_go_on_and_give_up_beside_fresh_work_that_never_pauses() {
    let world = World::new().await;
    let _operator = world.operator(&["--poll-rate", "10"]).await;
    let spec = "{backoff: {pollInterval: 1ms}, giveUp: {maxNoops: 2}, steps: [{name: a, event: {type: go}}]}";
    let fresh_work = async {
        for number in 0.. {
            world.create(&format!("fresh-{number}"), "steps: [{name: a, sleep: 0}]").await;
            world.reaches(&format!("fresh-{number}"), Phase::Succeeded).await;
        }
    };
    let stuck_work = async {
        for name in world.create_many("stuck", 8, spec).await {
            world.reaches(&name, Phase::Tombstoned).await;
        }
    };
    tokio::select! {
        () = fresh_work => unreachable!("it has no end"),
        () = stuck_work => {}
    }
}
