//! `concurrency`: one at a time, by key.

use redrive::api::{Phase, Reason};
use serde_json::json;

use crate::{
    children::is_now,
    harness::*,
    retries::{obedient, paths},
};

/// Holds the key until it gets an event.
fn holder(concurrency: &str, more: &str) -> String {
    format!("{{concurrency: {{{concurrency}}}, steps: [{{name: a, event: {{type: go}}}}], {more}}}")
}

async fn is_queued(world: &World, name: &str) -> String {
    world.history.first(name, |status| status.reason == Some(Reason::ConcurrencyQueued)).await.standing.message
}

/// The phase in each status that the operator has written.
fn phases(world: &World, name: &str) -> Vec<Phase> {
    world.history.of(name).into_iter().filter_map(|status| status.phase).collect()
}

async fn finish(world: &World, name: &str) {
    world.append(name, "{id: e, type: go}").await;
    world.reaches(name, Phase::Succeeded).await;
}

#[tokio::test]
async fn runs_that_were_created_while_no_operator_ran_take_their_key_in_order() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let call = |name: &str| format!("http: {{url: '{}/${{{{ execution.name }}}}-{name}/200'}}", endpoint.url);
    let steps = format!("[{{name: a, {}}}], finally: [{{name: b, {}}}]", call("a"), call("b"));
    world
        .template("deploy", &format!("{{concurrency: {{key: 'deploy-${{{{ params.service }}}}'}}, steps: {steps}}}"))
        .await;
    let names = Vec::from_iter((0..20).rev().map(|number| format!("run-{number}")));
    for name in &names {
        world.create(name, "{template: deploy, params: {service: shop}}").await;
    }
    let _operator = world.operator(&[]).await;
    world.reaches("run-0", Phase::Succeeded).await;
    let expected = names.iter().flat_map(|name| ["a", "b"].map(|step| format!("/{name}-{step}/200")));
    assert_eq!(paths(&endpoint), Vec::from_iter(expected));
}

#[tokio::test]
async fn a_tombstoned_holder_keeps_its_key_through_a_restart_and_its_queue_costs_no_writes() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    world.create("first", &holder("key: k", "backoff: {pollInterval: 20ms}, giveUp: {maxNoops: 1}")).await;
    world.reaches("first", Phase::Tombstoned).await;
    for name in ["second", "third", "fourth"] {
        world.create(name, &holder("key: k", "")).await;
        assert!(is_queued(&world, name).await.contains("\"first\""));
    }
    assert_eq!(yaml(&world.redrive(&["stuck", "-o", "json"]).await)["groups"][0]["queued"], 3);
    assert!(world.redrive(&["why", "fourth"]).await.contains("redrive send first --type go"));
    operator.kill().await;

    let _operator = world.operator(&[]).await;
    world.create("other", &holder("key: another", "")).await;
    finish(&world, "other").await;
    assert_eq!(["second", "third", "fourth"].map(|name| phases(&world, name).len()), [1; 3]);
    world.try_patch("second", json!({"spec": {"suspend": true}})).await.unwrap();
    world.reaches("second", Phase::Suspended).await;
    finish(&world, "first").await;
    world.reaches("third", Phase::Blocked).await;
    world.history.first("fourth", |status| status.standing.message.contains("\"third\"")).await;

    // It has kept its place.
    world.try_patch("second", json!({"spec": {"suspend": false}})).await.unwrap();
    is_now(&world, "second", Phase::Waiting).await;
    world.kubectl(&["delete", "execution", "third"]).await.unwrap();
    finish(&world, "second").await;
    finish(&world, "fourth").await;
}

#[tokio::test]
async fn no_more_than_max_hold_a_key() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.create_many("run", 30, &holder("key: k, max: 3", "")).await;
    eventually_equals(30, async || world.history.count(|status| status.phase.is_some())).await;
    eventually_equals(3, async || world.history.count(|status| status.phase == Some(Phase::Blocked))).await;
    assert_eq!(world.history.count(|status| status.reason == Some(Reason::ConcurrencyQueued)), 27);
}

#[tokio::test]
async fn replace_waits_for_the_holder_to_clean_up_and_skip_runs_nothing() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated(&gate, |_| true).await;
    let _operator = world.operator(&[]).await;
    let finally = format!("finally: [{{name: clean, http: {{url: '{}/${{{{ execution.name }}}}'}}}}]", endpoint.url);
    world.create("old", &holder("key: k", &finally)).await;
    world.reaches("old", Phase::Blocked).await;
    world.create("skipped", &holder("key: k, policy: Skip", &finally)).await;
    assert_eq!(world.reaches("skipped", Phase::Cancelled).await.reason, Some(Reason::ConcurrencySkipped));
    world.create("waiting", &holder("key: k", &finally)).await;
    is_queued(&world, "waiting").await;

    // One that cannot run must not cancel one that can.
    world.create("broken", "{concurrency: {key: k, policy: Replace}, steps: [{name: a, needs: [a], sleep: 0}]}").await;
    world.reaches("broken", Phase::Failed).await;
    assert!(!world.executions.get("old").await.unwrap().spec.cancel);

    world.create("new", &holder("key: k, policy: Replace", "")).await;
    endpoint.receives(1).await;
    world.reaches("waiting", Phase::Cancelled).await;
    assert!(phases(&world, "new").iter().all(|phase| *phase == Phase::Waiting));
    gate.open();
    assert!(world.reaches("old", Phase::Cancelled).await.standing.message.contains("\"new\" has replaced it"));
    world.reaches("new", Phase::Blocked).await;
    assert_eq!(paths(&endpoint), ["/old"]);

    // Old work does not replace new work by being retried.
    world.create("again", "{resumeFrom: {name: old}, concurrency: {key: k, policy: Replace}}").await;
    assert_eq!(world.reaches("again", Phase::Cancelled).await.reason, Some(Reason::ConcurrencySkipped));
    finish(&world, "new").await;
}

#[tokio::test]
async fn a_retry_gets_the_key_of_the_source_that_it_supersedes() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.create("first", &holder("key: k, policy: Skip", "")).await;
    world.reaches("first", Phase::Blocked).await;
    world.create("second", &holder("key: k", "")).await;
    is_queued(&world, "second").await;
    world.create("again", "resumeFrom: {name: first}").await;
    world.reaches("again", Phase::Blocked).await;
    assert!(phases(&world, "second").iter().all(|phase| *phase == Phase::Waiting));
    finish(&world, "again").await;
    finish(&world, "second").await;
}

#[tokio::test]
async fn a_key_that_can_never_be_had_fails_at_once_and_a_deadline_ends_the_wait() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.template("inner", &holder("key: k", "")).await;
    world.template("middle", "steps: [{name: a, run: {template: inner}}]").await;
    world.create("holder", &holder("key: taken", "")).await;
    world.reaches("holder", Phase::Blocked).await;
    let cases = [
        ("{concurrency: {key: k}, steps: [{name: a, run: {template: middle}}]}".to_owned(), "ConcurrencyDeadlock"),
        (holder("key: '${{ params.absent }}'", ""), "spec.concurrency.key"),
        (holder("key: '${{ \"\" }}'", ""), "1 to 253 bytes"),
        (holder("key: '${{ steps.a.output }}'", ""), "use params"),
        (holder("key: taken", "deadline: 2s"), "deadline passed"),
    ];
    for (number, (spec, words)) in cases.iter().enumerate() {
        world.create(&format!("run-{number}"), spec).await;
        let message = world.reaches(&format!("run-{number}"), Phase::Failed).await.standing.message;
        assert!(message.contains(words), "{spec}: {message}");
    }
}
