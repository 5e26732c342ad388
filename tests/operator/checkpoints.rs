//! `checkpointEvery` on a real API server. Which decisions may wait is tested on the engine.

use std::time::Duration;

use redrive::api::{Phase, Reason, StepPhase};
use serde_json::{Value, json};

use crate::{harness::*, retries::paths};

/// So many steps in a row, which call `/s0`, `/s1` and so on. No test lasts until the first checkpoint.
fn line(endpoint: &Endpoint, length: usize) -> Value {
    let step = |number: usize| {
        let needs = Vec::from_iter(number.checked_sub(1).map(|before| format!("s{before}")));
        json!({"name": format!("s{number}"), "needs": needs, "http": {"url": format!("{}/s{number}", endpoint.url)}})
    };
    json!({"checkpointEvery": "1h", "steps": Vec::from_iter((0..length).map(step))})
}

/// An endpoint that holds its answers to `/s2` until the gate is open.
async fn slow_at_third_step() -> (Endpoint, Gate) {
    let gate = Gate::default();
    (Endpoint::gated(&gate, |request| request.path == "/s2").await, gate)
}

#[tokio::test]
async fn quick_steps_cost_one_status_write_and_a_template_one_more() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    world.template("three", &line(&endpoint, 3).to_string()).await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    crate::templates::checked(&world, "three").await;
    for (name, spec) in [("a", line(&endpoint, 3)), ("b", line(&endpoint, 200)), ("c", json!({"template": "three"}))] {
        world.try_create(name, spec).await.unwrap();
        world.reaches(name, Phase::Succeeded).await;
    }
    assert_eq!((proxy.count(|line| line.contains("/executions/")), endpoint.all().len()), (4, 206));
}

#[tokio::test]
async fn a_watch_that_lags_behind_the_runs_own_writes_costs_no_further_write() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    proxy.delay_watches(Duration::from_millis(30));
    let _operator = world.operator_behind(&proxy, &[]).await;
    let mut spec = line(&endpoint, 150);
    for number in (0..150).step_by(5) {
        spec["steps"][number]["http"]["resend"] = false.into();
    }
    world.try_create("run", spec).await.unwrap();
    world.reaches("run", Phase::Succeeded).await;
    // One before and one after each of the 30 steps that may not be resent, and one at the end.
    assert_eq!((proxy.status_writes(), endpoint.all().len()), (61, 150));
}

#[tokio::test]
async fn a_slow_call_does_not_put_off_the_checkpoint_and_a_crash_goes_back_only_to_there() {
    let (world, (endpoint, gate)) = (World::new().await, slow_at_third_step().await);
    let operator = world.operator(&[]).await;
    let mut spec = line(&endpoint, 4);
    spec["checkpointEvery"] = "300ms".into();
    world.try_create("run", spec).await.unwrap();
    world.history.first("run", |status| status.done == "2/4").await;
    endpoint.receives(3).await;
    operator.kill().await;
    gate.open();
    let _operator = world.operator(&[]).await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2", "/s2", "/s3"]);
}

#[tokio::test]
async fn a_run_that_keeps_crashing_the_operator_repeats_its_calls_once_with_their_keys_and_is_tombstoned() {
    let (world, (endpoint, _gate)) = (World::new().await, slow_at_third_step().await);
    let mut operator = world.operator(&[]).await;
    let mut spec = line(&endpoint, 4);
    (spec["backoff"], spec["giveUp"]) = (json!({"pollInterval": "20ms"}), json!({"maxNoops": 2}));
    world.try_create("run", spec).await.unwrap();
    // The first crash leaves no trace, the second has a free resend, and the other two cost a no-op each.
    for crash in 1..=4 {
        eventually_equals(crash, async || endpoint.at("/s2").len()).await;
        operator.kill().await;
        operator = world.operator(&[]).await;
    }
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.reason, Some(Reason::Interrupted));
    assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2", "/s0", "/s1", "/s2", "/s2", "/s2"]);
    assert_eq!(keys(&endpoint.all()).len(), 3);
}

#[tokio::test]
async fn a_run_that_is_cancelled_after_a_crash_is_undone_and_its_retry_keeps_the_keys_of_unrecorded_calls() {
    let (world, (endpoint, gate)) = (World::new().await, slow_at_third_step().await);
    let operator = world.operator(&[]).await;
    let mut spec = line(&endpoint, 3);
    spec["steps"][0]["undo"] = json!({"http": {"url": format!("{}/undo-${{{{ output.status }}}}", endpoint.url)}});
    world.try_create("run", spec).await.unwrap();
    endpoint.receives(3).await;
    operator.kill().await;
    gate.open();
    world.try_patch("run", json!({"spec": {"cancel": true}})).await.unwrap();
    let _operator = world.operator(&[]).await;
    let unrecorded = &world.reaches("run", Phase::Cancelled).await.steps[2];
    assert_eq!((unrecorded.attempts, unrecorded.may_have_acted), (0, Some(true)));

    world.create("again", "resumeFrom: {name: run}").await;
    world.reaches("again", Phase::Succeeded).await;
    assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2", "/undo-200", "/s0", "/s1", "/s2"]);
    assert_eq!(["/s0", "/s1", "/s2"].map(|path| keys(&endpoint.at(path)).len()), [2, 1, 1]);
}

#[tokio::test]
async fn a_cancel_and_a_suspension_stop_it_before_its_next_call_and_lose_nothing() {
    for (field, phase) in [("cancel", Phase::Cancelled), ("suspend", Phase::Suspended)] {
        let (world, (endpoint, gate)) = (World::new().await, slow_at_third_step().await);
        let _operator = world.operator(&[]).await;
        world.try_create("run", line(&endpoint, 4)).await.unwrap();
        endpoint.receives(3).await;
        world.try_patch("run", json!({"spec": {field: true}})).await.unwrap();
        assert_eq!(world.reaches("run", phase).await.done, "2/4");
        gate.open();
        world.history.first("run", |status| status.steps.get(2).is_some_and(|step| step.phase.is_final())).await;
        assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2"]);
    }
}

#[tokio::test]
async fn a_cancel_that_comes_during_a_reconcile_stops_it_before_its_next_call() {
    let (world, endpoint, other) = (World::new().await, Endpoint::never_done().await, Endpoint::never_done().await);
    let (proxy, gate) = (world.cluster.proxy().await, Gate::default());
    proxy.hold_answers_to_status_writes(&gate);
    let _operator = world.operator_behind(&proxy, &[]).await;
    let mut spec = line(&endpoint, 3);
    spec["concurrency"] = json!({"key": "k"});
    world.try_create("run", spec).await.unwrap();
    world.reaches("run", Phase::Running).await;
    world.try_patch("run", json!({"spec": {"cancel": true}})).await.unwrap();
    // The watch keeps the order of changes, so the call of a later run shows that it has brought the cancel.
    world.try_create("later", line(&other, 1)).await.unwrap();
    other.receives(1).await;
    gate.open();
    world.reaches("run", Phase::Cancelled).await;
    assert!(endpoint.at("/s1").is_empty());
}

#[tokio::test]
async fn a_clean_stop_stores_all_progress_and_repeats_no_call() {
    let (world, (endpoint, gate)) = (World::new().await, slow_at_third_step().await);
    let mut operator = world.operator(&[]).await;
    world.try_create("run", line(&endpoint, 5)).await.unwrap();
    endpoint.receives(3).await;
    operator.signal("TERM").await;
    operator.logs("stopping").await;
    gate.open();
    assert!(operator.exit().await.success());
    let _operator = world.operator(&[]).await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2", "/s3", "/s4"]);
}

#[tokio::test]
async fn a_stop_stores_progress_without_waiting_for_a_slow_call() {
    let (world, (endpoint, _gate)) = (World::new().await, slow_at_third_step().await);
    let operator = world.operator(&[]).await;
    world.try_create("run", line(&endpoint, 4)).await.unwrap();
    endpoint.receives(3).await;
    operator.signal("TERM").await;
    world.history.first("run", |status| status.done == "2/4").await;
}

#[tokio::test]
async fn a_template_is_copied_and_each_page_is_stored_before_the_call() {
    let (world, (endpoint, _gate)) = (World::new().await, slow_at_third_step().await);
    world.template("three", &line(&endpoint, 3).to_string()).await;
    let _operator = world.operator(&[]).await;
    crate::templates::checked(&world, "three").await;
    world.create("copied", "template: three").await;
    endpoint.receives(3).await;
    assert!(world.executions.get("copied").await.unwrap().status.unwrap().template.is_some());

    let mut spec = line(&endpoint, 3);
    spec["steps"][2]["http"]["pages"] = json!({"next": "null", "max": 2});
    world.try_create("paged", spec).await.unwrap();
    endpoint.receives(6).await;
    assert_eq!(world.executions.get("paged").await.unwrap().status.unwrap().steps[2].attempts, 1);
}

#[tokio::test]
async fn a_leader_that_wakes_after_its_lease_makes_no_further_call() {
    let (world, (endpoint, gate)) = (World::new().await, slow_at_third_step().await);
    let flags = ["--leader-elect", "--leader-elect-lease", &world.namespace];
    let mut leader = world.operator(&flags).await;
    world.try_create("run", line(&endpoint, 4)).await.unwrap();
    endpoint.receives(3).await;
    leader.freeze().await;
    gate.open();
    let _successor = world.operator(&flags).await;
    world.reaches("run", Phase::Succeeded).await;
    leader.signal("CONT").await;
    leader.exit().await;
    assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2", "/s0", "/s1", "/s2", "/s3"]);
}

#[tokio::test]
async fn a_write_that_fails_or_whose_answer_is_lost_repeats_no_call() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    let mut spec = line(&endpoint, 4);
    (spec["steps"][2]["http"]["resend"], spec["backoff"]) = (false.into(), json!({"pollInterval": "20ms"}));

    proxy.inject(|line| line.contains("/status").then(|| reply(500, yaml("{status: Failure, code: 500}"))));
    world.try_create("refused", spec.clone()).await.unwrap();
    eventually_equals(true, async || proxy.status_writes() >= 2).await;
    assert_eq!(paths(&endpoint), ["/s0", "/s1"]);
    proxy.heal();
    world.reaches("refused", Phase::Succeeded).await;

    proxy.lose_answers_to_status_writes(1);
    world.try_create("unanswered", spec).await.unwrap();
    world.reaches("unanswered", Phase::Succeeded).await;
    assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2", "/s3"].repeat(2));
}

#[tokio::test]
async fn a_write_that_meets_an_edit_repeats_no_call() {
    edit_during_a_write(None).await;
}

#[tokio::test]
async fn an_edit_is_not_taken_for_a_write_that_had_seemed_to_fail() {
    edit_during_a_write(Some(500)).await;
}

/// Holds the last status write up while the run is edited. It is then answered with `failure`, or else passed on.
async fn edit_during_a_write(failure: Option<u16>) {
    let (world, (endpoint, gate)) = (World::new().await, slow_at_third_step().await);
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    let mut spec = line(&endpoint, 3);
    // The API server gives this output back as 1, so the edited object's status is not quite the one that was written.
    (spec["steps"][0]["http"]["resend"], spec["steps"][0]["http"]["output"]) = (false.into(), "1.0".into());
    world.try_create("run", spec).await.unwrap();
    endpoint.receives(3).await;

    let edited = Gate::default();
    let held = edited.clone();
    proxy.inject_async(move |_| {
        // Only a request that comes before the edit fails, so that the next try gets through.
        let (held, failure) = (held.clone(), failure.filter(|_| !held.is_open()));
        async move {
            held.opened().await;
            failure.map(|code| reply(code, json!({"status": "Failure", "code": code})))
        }
    });
    gate.open();
    eventually_equals(3, async || proxy.status_writes()).await;
    world.try_patch("run", yaml("metadata: {labels: {team: a}}")).await.unwrap();
    edited.open();
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(paths(&endpoint), ["/s0", "/s1", "/s2"]);
}

#[tokio::test]
async fn a_concurrency_key_is_stored_before_the_first_call_and_the_interval_cannot_be_removed() {
    let (world, (endpoint, _gate)) = (World::new().await, slow_at_third_step().await);
    let _operator = world.operator(&[]).await;
    let mut spec = line(&endpoint, 3);
    spec["concurrency"] = json!({"key": "k"});
    world.try_create("run", spec).await.unwrap();
    endpoint.receives(3).await;
    let status = world.executions.get("run").await.unwrap().status.unwrap();
    assert!(status.concurrency.unwrap().acquired && status.steps[0].phase == StepPhase::Running);
    let refusal = world.try_patch("run", json!({"spec": {"checkpointEvery": null}})).await.unwrap_err();
    assert!(refusal.contains("checkpointEvery cannot be removed"), "{refusal}");
}
