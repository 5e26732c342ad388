//! Two replicas: both answer the routes, and one acts.

use std::time::Duration;

use axum::response::{IntoResponse, Redirect};
use redrive::api::Phase;

use crate::harness::*;

async fn standby(world: &World) -> Operator {
    let flags = [
        "--leader-elect",
        "--leader-elect-lease",
        &world.namespace,
        "--namespace",
        &world.namespace,
        "--allow-egress=127.0.0.1",
    ];
    let operator = Operator::launch(redrive(&world.cluster.kubeconfig), &flags).await;
    operator.logs("standing by").await;
    operator
}

#[tokio::test]
async fn a_standby_answers_the_routes_acts_on_nothing_and_takes_over_at_a_clean_stop() {
    let world = World::new().await;
    let mut leader = world.operator(&["--leader-elect", "--leader-elect-lease", &world.namespace]).await;
    let standby = standby(&world).await;
    world.create("run", "steps: [{name: a, event: {type: go}}]").await;
    let route = format!("{}/v1/namespaces/{}/executions/run/events", standby.url, world.namespace);
    let posted =
        standby.http.post(route).bearer_auth(world.cluster.admin_token()).body(r#"{"id": "e1", "type": "go"}"#).send();
    assert_eq!((posted.await.unwrap().status().as_u16(), standby.probe("/readyz").await), (201, 200));
    world.reaches("run", Phase::Succeeded).await;
    let scrape = standby.scrape().await;
    assert_eq!(["redrive_leader", "redrive_drive_total"].map(|name| scrape.get(name, &[])), [Some(0.0), Some(0.0)]);

    leader.signal("TERM").await;
    assert!(leader.exit().await.success());
    let holder = world
        .cluster
        .kubectl(&["get", "lease", &world.namespace, "-o=jsonpath={.spec.holderIdentity}"])
        .await
        .unwrap_or_default();
    assert_ne!(leader.logs("leading").await["holder"], holder, "it left the Lease to run out");
    world.create("next", "steps: [{name: a, sleep: 0}]").await;
    world.reaches("next", Phase::Succeeded).await;
    assert_eq!(standby.scrape().await.get("redrive_leader", &[]), Some(1.0));
}

#[tokio::test]
async fn a_leader_that_wakes_after_its_lease_makes_no_call_that_its_successor_has_recorded() {
    let (world, endpoint, frozen) = (World::new().await, Endpoint::never_done().await, Gate::default());
    let proxy = world.cluster.proxy().await;
    let mut leader = world.operator_behind(&proxy, &["--leader-elect", "--leader-elect-lease", &world.namespace]).await;
    let _standby = standby(&world).await;
    let gate = frozen.clone();
    proxy.inject_async(move |line| {
        let gate = gate.clone();
        async move {
            if line.contains("/status") {
                gate.opened().await;
            }
            None
        }
    });
    // The answers to these writes wait in its sockets while it is frozen.
    let names = world.create_many("run", 16, &format!("steps: [{{name: a, http: {{url: '{}'}}}}]", endpoint.url)).await;
    eventually_equals(16, async || proxy.status_writes()).await;
    leader.freeze().await;
    frozen.open();
    for name in names {
        world.reaches(&name, Phase::Succeeded).await;
    }
    leader.signal("CONT").await;
    assert!(!leader.exit().await.success());
    world.create("later", "steps: [{name: a, sleep: 200ms}]").await;
    world.reaches("later", Phase::Succeeded).await;
    assert_eq!(endpoint.all().len(), 16);
}

#[tokio::test]
async fn a_leader_that_was_frozen_in_the_middle_of_a_call_sends_no_more_of_it() {
    let (world, frozen) = (World::new().await, Gate::default());
    // Following a redirect is a send that no request to the API server comes before.
    let answer = |request: &Received| match request.path.as_str() {
        "/" => Redirect::temporary("/moved").into_response(),
        _ => ().into_response(),
    };
    let endpoint = Endpoint::gated_with(&frozen, |_| true, answer).await;
    let mut leader = world.operator(&["--leader-elect", "--leader-elect-lease", &world.namespace]).await;
    let _standby = standby(&world).await;
    let names = world.create_many("run", 64, &format!("steps: [{{name: a, http: {{url: '{}'}}}}]", endpoint.url)).await;
    endpoint.receives(64).await;
    leader.freeze().await;
    frozen.open();
    for name in names {
        world.reaches(&name, Phase::Succeeded).await;
    }
    assert_eq!(endpoint.at("/moved").len(), 64);
    leader.signal("CONT").await;
    assert!(!leader.exit().await.success());
    world.create("later", "steps: [{name: a, sleep: 200ms}]").await;
    world.reaches("later", Phase::Succeeded).await;
    assert_eq!(endpoint.at("/moved").len(), 64);
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_the_other_starts() {
    let world = World::new().await;
    let endpoint = Endpoint::gated(&Gate::default(), |request| request.earlier == 0).await;
    let proxy = world.cluster.proxy().await;
    let mut leader = world.operator_behind(&proxy, &["--leader-elect", "--leader-elect-lease", &world.namespace]).await;
    let standby = standby(&world).await;
    world.create("run", &format!("steps: [{{name: a, http: {{url: '{}'}}}}]", endpoint.url)).await;
    endpoint.receives(1).await;
    // Longer than the Lease lasts, to show that renewing keeps it.
    tokio::time::sleep(Duration::from_secs(17)).await;
    assert!(!standby.log().contains("leading"));

    proxy.inject_async(|_| std::future::pending());
    leader.logs("no longer the leader").await;
    assert_eq!(leader.scrape().await.get("redrive_leader", &[]), Some(0.0));
    assert!(!standby.log().contains("leading"), "both were leading");
    world.reaches("run", Phase::Succeeded).await;
    proxy.heal();
    assert!(!leader.exit().await.success());
    assert_eq!(endpoint.all().len(), 2);
}
