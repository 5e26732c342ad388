//! A restart does not reconcile dormant tombstones. These tests show that every other tombstone still gets what it was
//! waiting for, when that comes only after the restart.
//!
//! `healing` has the same test for a Secret, `policies` for a breaker, and `concurrency` for a key.

use k8s_openapi::api::batch::v1::Job;
use redrive::api::{ExecutionStatus, Phase, Reason};
use serde_json::json;

use crate::{
    harness::*,
    healing::OFTEN,
    jobs::{complete, has_job},
};

const HASTY: &str = "backoff: {pollInterval: 20ms}, giveUp: {maxNoops: 1}";
const AWAIT_EVENT: &str = "{name: wait, event: {type: go}}";

/// Runs an Execution with these fields until it is tombstoned for this reason, and then replaces the operator. The new
/// one has reconciled the tombstone by the time that it is returned.
async fn tombstone_and_restart(world: &World, fields: &str, reason: Reason) -> Operator {
    let operator = world.operator(OFTEN).await;
    world.create("run", &format!("{{{HASTY}, {fields}}}")).await;
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.reason, Some(reason));
    operator.kill().await;
    let operator = world.operator(OFTEN).await;
    let skips = async || operator.scrape().await.get("redrive_drive_total", &["Execution", "tombstone_skip"]);
    eventually_equals(true, async || skips().await >= Some(1.0)).await;
    operator
}

/// Checks that a tombstone's timer fires under a new operator, whether it is due before or after that has started.
async fn fires_after_restart(fields: &str, has_fired: fn(&ExecutionStatus) -> bool) {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    world.create("run", &format!("{{{HASTY}, {fields}}}")).await;
    world.reaches("run", Phase::Tombstoned).await;
    operator.kill().await;
    let _operator = world.operator(&[]).await;
    world.history.first("run", has_fired).await;
}

#[tokio::test]
async fn a_tombstone_keeps_its_timers() {
    let is_late = |status: &ExecutionStatus| status.reason == Some(Reason::DeadlineExceeded);
    let deadline = format!("deadline: 15s, steps: [{AWAIT_EVENT}]");
    let sleep = format!("steps: [{{name: nap, sleep: 15s}}, {AWAIT_EVENT}]");
    let timeout = format!("steps: [{{name: ask, event: {{type: other}}, timeout: 15s}}, {AWAIT_EVENT}]");
    let step_deadline = format!("steps: [{{name: ask, event: {{type: other}}, deadline: 15s}}, {AWAIT_EVENT}]");
    tokio::join!(
        fires_after_restart(&deadline, is_late),
        fires_after_restart(&step_deadline, is_late),
        fires_after_restart(&timeout, |status| status.reason == Some(Reason::TimedOut)),
        fires_after_restart(&sleep, |status| status.done == "1/2"),
    );
}

#[tokio::test]
async fn a_tombstone_still_waits_for_its_template() {
    let world = World::new().await;
    let _operator = tombstone_and_restart(&world, "template: nap", Reason::TemplateMissing).await;
    world.template("nap", "steps: [{name: a, sleep: 0}]").await;
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_tombstone_still_waits_for_its_policy() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let steps = format!("steps: [{{name: a, policy: p, http: {{url: '{}'}}}}]", endpoint.url);
    let _operator = tombstone_and_restart(&world, &steps, Reason::PolicyMissing).await;
    world.try_policy("p", "{}").await.unwrap();
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_tombstone_still_waits_for_its_dormant_child() {
    let world = World::new().await;
    world.template("child", &format!("{{{HASTY}, steps: [{AWAIT_EVENT}]}}")).await;
    let steps = "steps: [{name: a, run: {template: child}}]";
    let _operator = tombstone_and_restart(&world, steps, Reason::ChildStuck).await;
    let child = world.reaches("run", Phase::Tombstoned).await.steps.remove(0).child.unwrap().name;
    world.append(&child, "{id: e, type: go}").await;
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_tombstone_still_waits_for_its_job() {
    let world = World::new().await;
    let steps = "steps: [{name: a, job: {container: {image: i}}}]";
    let _operator = tombstone_and_restart(&world, steps, Reason::PodPending).await;
    let job = world.api::<Job>().list(&Default::default()).await.unwrap().items.remove(0);
    complete(&world, &job, None).await;
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_tombstone_still_waits_for_its_quota() {
    let world = World::new().await;
    world.kubectl(&["create", "quota", "none", "--hard=count/jobs.batch=0"]).await.unwrap();
    let counted = json!({"status": {"hard": {"count/jobs.batch": "0"}, "used": {"count/jobs.batch": "0"}}}).to_string();
    world.kubectl(&["patch", "quota", "none", "--subresource=status", "--patch", &counted]).await.unwrap();
    let dry_run = ["create", "job", "probe", "--image=i", "--dry-run=server"];
    eventually(async || world.kubectl(&dry_run).await.err().ok_or("the quota is not in force")).await;

    let steps = "steps: [{name: a, job: {container: {image: i}}}]";
    let _operator = tombstone_and_restart(&world, steps, Reason::Forbidden).await;
    world.kubectl(&["delete", "quota", "none"]).await.unwrap();
    world.history.first("run", has_job).await;
}

#[tokio::test]
async fn a_dormant_tombstone_answers_a_request_or_a_claim_from_before_the_restart_and_a_retry_after_it() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    for name in ["requested", "claimed", "retried"] {
        world.create(name, &format!("{{{HASTY}, steps: [{AWAIT_EVENT}]}}")).await;
        world.reaches(name, Phase::Tombstoned).await;
    }
    operator.kill().await;
    world.request("requested").await;
    // A claim changes neither the generation nor the request.
    world.try_patch("claimed", yaml("metadata: {annotations: {redrive.dev/resumedAs: other}}")).await.unwrap();

    let _operator = world.operator(&[]).await;
    world.history.first("requested", |status| status.standing.budget.give_ups() == 2).await;
    world.create("again", "resumeFrom: {name: retried}").await;
    for name in ["claimed", "retried"] {
        assert_eq!(world.reaches(name, Phase::Cancelled).await.reason, Some(Reason::Superseded));
    }
}
