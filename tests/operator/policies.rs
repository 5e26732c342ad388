//! Timeouts, retries and StepPolicies, seen from scrapes and from what the endpoint received.

use std::time::Duration;

use axum::response::IntoResponse;
use redrive::api::{ExecutionStatus, Phase, Reason};
use serde_json::json;

use crate::harness::*;

const INVOCATIONS: &str = "redrive_policy_invocations_total";

/// One step that calls `/NAME-OF-THE-EXECUTION`.
fn call(endpoint: &Endpoint, more: &str) -> String {
    format!("steps: [{{name: a, http: {{url: '{}/${{{{ execution.name }}}}'}}, {more}}}]", endpoint.url)
}

fn is(phase: Phase) -> impl Fn(&ExecutionStatus) -> bool {
    move |status| status.phase == Some(phase)
}

fn has(reason: Reason) -> impl Fn(&ExecutionStatus) -> bool {
    move |status| status.reason == Some(reason)
}

async fn policy_series(operator: &Operator) -> Vec<String> {
    operator.scrape().await.series.into_keys().filter(|series| series.contains("policy=")).collect()
}

async fn circuit(world: &World) -> String {
    world.kubectl(&["get", "steppolicy", "p", "-o=jsonpath={.status.circuit}"]).await.unwrap()
}

async fn edit(world: &World, spec: &str) {
    world
        .kubectl(&["patch", "steppolicy", "p", "--type=merge", "--patch", &json!({"spec": yaml(spec)}).to_string()])
        .await
        .unwrap();
}

#[tokio::test]
async fn series_exist_only_from_a_policys_first_execution_until_its_deletion() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&[]).await;
    let all = "{timeout: 50s, retry: {}, circuitBreaker: {}, bulkhead: {maxConcurrency: 1}, rateLimit: {requests: 9}}";
    world.try_policy("p", all).await.unwrap();
    eventually_equals("Closed".to_owned(), async || circuit(&world).await).await;
    world.create("plain", &call(&endpoint, "")).await;
    world.reaches("plain", Phase::Succeeded).await;
    assert_eq!(policy_series(&operator).await, [""; 0]);

    world.create("run", &call(&endpoint, "policy: p")).await;
    eventually_equals(Some(1.0), async || operator.scrape().await.get(INVOCATIONS, &["p", "retry", "ok"])).await;
    let scrape = operator.scrape().await;
    let types = [
        ("timeout", "timed_out"),
        ("circuit_breaker", "open"),
        ("bulkhead", "rejected"),
        ("rate_limit", "rejected"),
        ("retry", "exhausted"),
    ];
    for (type_, refusal) in types {
        let counts = ["ok", refusal].map(|outcome| scrape.get(INVOCATIONS, &[&world.namespace, "p", type_, outcome]));
        assert_eq!(counts, [Some(1.0), Some(0.0)], "{type_}");
    }
    let others = ["redrive_circuit_state", "redrive_retry_attempts_total", "redrive_bulkhead_queue_depth"];
    assert_eq!(others.map(|name| scrape.get(name, &[])), [Some(0.0), None, None]);
    world.kubectl(&["delete", "steppolicy", "p"]).await.unwrap();
    eventually_equals(0, async || policy_series(&operator).await.len()).await;
}

#[tokio::test]
async fn retries_keep_their_key_and_each_is_counted_by_the_failure_before_it() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match request.earlier {
        0 => ([("retry-after", "whenever")], reply(503, json!(""))).into_response(),
        1 => std::future::pending().await,
        _ => reply(200, json!("")),
    })
    .await;
    let operator = world.operator(&[]).await;
    world
        .create("run", &call(&endpoint, "timeout: 3s, retry: {attempts: 3, initialDelay: 300ms, jitter: false}"))
        .await;
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].attempts, 3);
    let calls = endpoint.all();
    assert!(calls[1].at - calls[0].at >= Duration::from_millis(299));
    assert!(calls.iter().all(|call| call.header("idempotency-key") == calls[0].header("idempotency-key")));

    eventually_equals(Some(1.0), async || operator.scrape().await.get(INVOCATIONS, &["inline", "retry", "ok"])).await;
    let scrape = operator.scrape().await;
    assert_eq!(
        [&["503"][..], &["timeout"], &[]].map(|code| scrape.get("redrive_retry_attempts_total", code)),
        [Some(1.0), Some(1.0), Some(2.0)]
    );
    assert_eq!(
        ["ok", "timed_out"].map(|outcome| scrape.get(INVOCATIONS, &["inline", "timeout", outcome])),
        [Some(2.0), Some(1.0)]
    );
}

#[tokio::test]
async fn after_retry_after_3600_nothing_is_held_and_status_says_until_when() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |_| ([("retry-after", "3600")], reply(429, json!(""))).into_response()).await;
    let operator = world.operator(&[]).await;
    world.create("run", &call(&endpoint, "retry: {}")).await;
    let status = world.history.first("run", has(Reason::Retrying)).await;
    let due = status.steps[0].wake_at.unwrap();
    assert!(due.duration_since(status.steps[0].started_at.unwrap()).as_secs() >= 3600);
    assert!(status.standing.message.contains(&format!("{due:.0}")), "{}", status.standing.message);
    assert_eq!(operator.scrape().await.get("redrive_in_flight", &[]), Some(0.0));

    operator.kill().await;
    let operator = world.operator(&[]).await;
    eventually_equals(Some(1.0), async || operator.scrape().await.get("redrive_drive_total", &["waiting"])).await;
    assert_eq!(endpoint.all().len(), 1);
}

#[tokio::test]
async fn concurrent_failures_open_the_breaker_with_one_publication() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated_with(&gate, |_| true, |_| reply(500, json!(""))).await;
    world.try_policy("p", "circuitBreaker: {minimumCalls: 3, breakDuration: 1h}").await.unwrap();
    let operator = world.operator(&[]).await;
    world.create_many("run", 30, &call(&endpoint, "policy: p")).await;
    endpoint.receives(30).await;
    assert_eq!(operator.scrape().await.get("redrive_circuit_state", &["p"]), Some(0.0));
    gate.open();
    eventually_equals(30, async || world.history.count(is(Phase::Failed))).await;

    world.create("late", &call(&endpoint, "policy: p")).await;
    assert_eq!(world.history.first("late", has(Reason::CircuitOpen)).await.steps[0].attempts, 0);
    eventually_equals(Some(1.0), async || operator.scrape().await.get(INVOCATIONS, &["circuit_breaker", "open"])).await;
    let scrape = operator.scrape().await;
    assert_eq!(
        (scrape.get("redrive_circuit_state", &["p"]), scrape.get(INVOCATIONS, &["circuit_breaker", "ok"])),
        (Some(2.0), Some(30.0))
    );
    assert_eq!((operator.log().matches("the circuit changed").count(), endpoint.all().len()), (1, 30));

    eventually_equals("Open".to_owned(), async || circuit(&world).await).await;
    operator.kill().await;
    let operator = world.operator(&[]).await;
    assert_eq!(operator.scrape().await.get("redrive_circuit_state", &["p"]), Some(2.0));
    edit(&world, "circuitBreaker: null").await;
    world.reaches("late", Phase::Failed).await;
    assert_eq!(operator.scrape().await.get("redrive_circuit_state", &[]), None);
}

#[tokio::test]
async fn two_hundred_executions_behind_a_dead_endpoint_are_parked_and_come_back_by_themselves() {
    let (world, is_back) = (World::new().await, Gate::default());
    let health = is_back.clone();
    let endpoint =
        Endpoint::start(move |_| std::future::ready(reply(if health.is_open() { 200 } else { 503 }, json!("")))).await;
    let policy = "{retry: {attempts: 2, exhausted: Block}, circuitBreaker: {minimumCalls: 5, breakDuration: 1s}}";
    world.try_policy("p", policy).await.unwrap();
    let operator = world.operator(&["--poll-rate=100"]).await;
    let terms = "backoff: {pollInterval: 100ms}\ngiveUp: {maxNoops: 2}";
    world.create_many("run", 200, &format!("{terms}\n{}", call(&endpoint, "policy: p"))).await;
    eventually_equals(200, async || {
        world.history.count(|status| is(Phase::Tombstoned)(status) && has(Reason::CircuitOpen)(status))
    })
    .await;

    let parked = endpoint.all().len();
    let probes = endpoint.receives(parked + 3).await.split_off(parked);
    assert!(probes[0].path != probes[1].path && probes[1].path != probes[2].path, "they do not take turns");
    operator.kill().await;
    let _operator = world.operator(&["--poll-rate=100"]).await;
    let probes = endpoint.receives(parked + 6).await.split_off(parked);
    assert!(probes.array_windows().all(|[a, b]| b.at - a.at >= Duration::from_millis(999)), "{probes:#?}");
    assert_eq!(
        world.history.count(|status| is(Phase::Tombstoned)(status) && status.standing.budget.give_ups() == 1),
        200
    );

    is_back.open();
    eventually_equals(200, async || world.history.count(is(Phase::Succeeded))).await;
    eventually_equals("Closed".to_owned(), async || circuit(&world).await).await;
}

#[tokio::test]
async fn a_probe_that_is_deleted_reopens_the_breaker_and_the_next_takes_its_turn() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match (request.path.as_str(), request.earlier) {
        ("/first", 0) => reply(503, json!("")),
        ("/first", _) => std::future::pending().await,
        _ => reply(200, json!("")),
    })
    .await;
    world.try_policy("p", "{retry: {}, circuitBreaker: {minimumCalls: 1, breakDuration: 500ms}}").await.unwrap();
    let operator = world.operator(&[]).await;
    world.create("first", &call(&endpoint, "policy: p")).await;
    endpoint.receives(2).await;
    assert_eq!(operator.scrape().await.get("redrive_circuit_state", &[]), Some(1.0));
    world.create("second", &format!("backoff: {{pollInterval: 1h}}\n{}", call(&endpoint, "policy: p"))).await;
    world.history.first("second", has(Reason::CircuitOpen)).await;
    world.executions.delete("first", &Default::default()).await.unwrap();
    world.reaches("second", Phase::Succeeded).await;
    assert_eq!(endpoint.all().len(), 3);
}

#[tokio::test]
async fn a_breaker_that_opens_empties_the_queues_behind_it() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated_with(&gate, |_| true, |_| reply(503, json!(""))).await;
    world.try_policy("p", "{circuitBreaker: {minimumCalls: 1}, rateLimit: {requests: 1, per: 1h}}").await.unwrap();
    let _operator = world.operator(&[]).await;
    world.create("failing", &call(&endpoint, "policy: p")).await;
    endpoint.receives(1).await;
    let queued = world.create_many("queued", 3, &call(&endpoint, "policy: p")).await;
    eventually_equals(3, async || world.history.count(has(Reason::RateLimited))).await;
    gate.open();
    for name in queued {
        world.history.first(&name, has(Reason::CircuitOpen)).await;
    }
}

#[tokio::test]
async fn a_probe_that_the_bulkhead_refuses_spends_no_attempt() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match (request.path.as_str(), request.earlier) {
        ("/hanging", _) => std::future::pending().await,
        (_, 0) => reply(503, json!("")),
        _ => reply(200, json!("")),
    })
    .await;
    let policy = "{timeout: 1h, retry: {attempts: 2}, circuitBreaker: {minimumCalls: 1, breakDuration: 1h},
        bulkhead: {maxConcurrency: 2, queueDepth: 0}}";
    world.try_policy("p", policy).await.unwrap();
    let operator = world.operator(&[]).await;
    world.create("hanging", &call(&endpoint, "policy: p")).await;
    endpoint.receives(1).await;
    world.create("run", &call(&endpoint, "policy: p")).await;
    world.history.first("run", has(Reason::CircuitOpen)).await;
    edit(&world, "{circuitBreaker: {breakDuration: 200ms}, bulkhead: {maxConcurrency: 1}}").await;
    let refusals = async || operator.scrape().await.get(INVOCATIONS, &["bulkhead", "rejected"]);
    eventually_equals(true, async || refusals().await >= Some(3.0)).await;
    world.executions.delete("hanging", &Default::default()).await.unwrap();
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].attempts, 2);
}

#[tokio::test]
async fn a_bulkhead_is_never_exceeded_holds_up_nobody_else_and_survives_an_edit() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated(&gate, |request| request.path != "/elsewhere").await;
    world.try_policy("p", "bulkhead: {maxConcurrency: 2, queueDepth: 16}").await.unwrap();
    let operator = world.operator(&[]).await;
    let depth = async || operator.scrape().await.get("redrive_bulkhead_queue_depth", &["p"]);
    for number in 0..18 {
        let name = format!("run-{number}");
        assert_eq!(depth().await, (number > 2).then(|| f64::from(number - 2)));
        world.create(&name, &call(&endpoint, "policy: p")).await;
        world.reaches(&name, if number < 2 { Phase::Running } else { Phase::Waiting }).await;
    }
    world.create("elsewhere", &call(&endpoint, "")).await;
    world.create("one-too-many", &call(&endpoint, "policy: p")).await;
    world.reaches("elsewhere", Phase::Succeeded).await;
    assert_eq!(world.reaches("one-too-many", Phase::Failed).await.reason, Some(Reason::BulkheadFull));
    assert_eq!((endpoint.receives(3).await.len(), world.history.count(has(Reason::BulkheadQueued))), (3, 16));

    // Each of these makes room for exactly the next in line.
    edit(&world, "bulkhead: {maxConcurrency: 3}").await;
    assert_eq!(endpoint.receives(4).await[3].path, "/run-2");
    for name in ["run-3", "run-0"] {
        world.executions.delete(name, &Default::default()).await.unwrap();
    }
    assert_eq!(endpoint.receives(5).await[4].path, "/run-4");
    assert_eq!((depth().await, endpoint.all().len()), (Some(13.0), 5));
    gate.open();
    eventually_equals(17, async || world.history.count(is(Phase::Succeeded))).await;
    let scrape = operator.scrape().await;
    assert_eq!(
        ["ok", "rejected"].map(|outcome| scrape.get(INVOCATIONS, &["bulkhead", outcome])),
        [Some(17.0), Some(1.0)]
    );
    assert_eq!(depth().await, Some(0.0));
}

#[tokio::test]
async fn a_timeout_leaks_no_permit() {
    let world = World::new().await;
    let endpoint = Endpoint::gated(&Gate::default(), |_| true).await;
    world.try_policy("p", "{timeout: 200ms, bulkhead: {maxConcurrency: 1}}").await.unwrap();
    let _operator = world.operator(&[]).await;
    let mut attempts = Vec::new();
    for name in world.create_many("run", 5, &call(&endpoint, "policy: p")).await {
        let sent_at = world.reaches(&name, Phase::Running).await.steps[0].call.unwrap().sent_at.unwrap();
        assert_eq!(world.reaches(&name, Phase::Failed).await.reason, Some(Reason::TimedOut));
        attempts.push(sent_at);
    }
    attempts.sort();
    assert!(attempts.array_windows().all(|[a, b]| b.duration_since(*a).as_millis() >= 199), "{attempts:?}");
}

#[tokio::test]
async fn a_step_that_finds_the_bucket_empty_waits_and_spends_no_attempt() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    world.try_policy("p", "rateLimit: {requests: 2, per: 1h}").await.unwrap();
    let operator = world.operator(&[]).await;
    world.create_many("run", 5, &call(&endpoint, "policy: p")).await;
    eventually_equals((2, 3), async || {
        (world.history.count(is(Phase::Succeeded)), world.history.count(has(Reason::RateLimited)))
    })
    .await;
    assert_eq!(endpoint.all().len(), 2);
    edit(&world, "rateLimit: {per: 100ms}").await;
    eventually_equals(5, async || {
        world.history.count(|status| is(Phase::Succeeded)(status) && status.steps[0].attempts == 1)
    })
    .await;
    let scrape = operator.scrape().await;
    assert_eq!(
        ["ok", "rejected"].map(|outcome| scrape.get(INVOCATIONS, &["rate_limit", outcome])),
        [Some(5.0), Some(3.0)]
    );
}

#[tokio::test]
async fn the_arrival_of_a_missing_policy_resumes_also_while_the_operator_is_down() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&[]).await;
    for name in ["now", "later"] {
        let terms = "backoff: {pollInterval: 10ms}\ngiveUp: {maxNoops: 1}";
        world.create(name, &format!("{terms}\n{}", call(&endpoint, &format!("policy: {name}")))).await;
        assert_eq!(world.reaches(name, Phase::Tombstoned).await.reason, Some(Reason::PolicyMissing));
    }
    world.try_policy("now", "{}").await.unwrap();
    world.reaches("now", Phase::Succeeded).await;
    operator.kill().await;
    world.try_policy("later", "{}").await.unwrap();
    let _operator = world.operator(&[]).await;
    world.reaches("later", Phase::Succeeded).await;
}

#[tokio::test]
async fn the_api_server_refuses_nonsense_with_the_fields_name() {
    let world = World::new().await;
    for (spec, field) in [
        ("circuitBreaker: {failureRatio: 1.5}", "spec.circuitBreaker.failureRatio"),
        ("circuitBreaker: {failureRatio: 0}", "spec.circuitBreaker.failureRatio"),
        ("circuitBreaker: {breakDuration: 0s}", "spec.circuitBreaker.breakDuration"),
        ("bulkhead: {maxConcurrency: 0}", "spec.bulkhead.maxConcurrency"),
        ("bulkhead: {maxConcurrency: 1, queueDepth: -1}", "spec.bulkhead.queueDepth"),
        ("rateLimit: {requests: 0}", "spec.rateLimit.requests"),
        ("retry: {attempts: 0}", "spec.retry.attempts"),
        ("retry: {exhausted: Panic}", "spec.retry.exhausted"),
        ("timeout: 0s", "spec.timeout"),
    ] {
        let refusal = world.try_policy("p", spec).await.unwrap_err();
        assert!(refusal.contains(field), "{refusal}");
    }
    assert!(world.try_policy("inline", "{}").await.unwrap_err().contains("the name inline"));
}
