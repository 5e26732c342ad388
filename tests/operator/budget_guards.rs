//! Each of these closes one way for the give-up budget to be inert, or to bite healthy work. They
//! look redundant and are not.

use std::time::Duration;

use axum::response::IntoResponse;
use jiff::SignedDuration;
use redrive::api::{ExecutionStatus, Phase, Reason};
use serde_json::json;

use crate::harness::*;

fn noops(count: u32) -> impl Fn(&ExecutionStatus) -> bool {
    move |status| status.standing.budget.noops() == count
}

fn bound(status: &ExecutionStatus) -> &str {
    &status.standing.condition("Tombstoned").unwrap().reason
}

fn assert_gaps_are_at_least(calls: &[Received], millis: &[u64]) {
    let gaps: Vec<_> = calls.array_windows().map(|[a, b]| b.at - a.at).collect();
    assert!(gaps.len() >= millis.len());
    // Status keeps whole milliseconds.
    assert!(gaps.iter().zip(millis).all(|(gap, least)| *gap >= Duration::from_millis(least - 1)), "{gaps:?}");
}

#[tokio::test]
async fn a_stuck_set_decays() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&[]).await;
    let spec = format!(
        "{{backoff: {{pollInterval: 50ms}}, giveUp: {{maxNoops: 4, maxStall: 0}}, steps: [{}]}}",
        endpoint.until_step()
    );
    for name in world.create_many("stuck", 53, &spec).await {
        let status = world.reaches(&name, Phase::Tombstoned).await;
        assert_eq!((bound(&status), status.reason), ("MaxNoops", Some(Reason::UntilFalse)));
        assert_eq!(endpoint.at(&format!("/{name}")).len(), 1 + 4, "the first call, and then maxNoops polls");
    }
    eventually_equals(Some(53.0), async || {
        operator.scrape().await.get("redrive_reconcile_giveup_total", &["max_noops"])
    })
    .await;
    eventually_equals(1, async || world.events("stuck-52", "Tombstoned").await.len()).await;
}

#[tokio::test]
async fn a_kill_between_any_two_polls_changes_nothing() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let mut operator = world.operator(&[]).await;
    let terms = "backoff: {pollInterval: 1s, maxBackoff: 2s}, giveUp: {maxNoops: 4, maxStall: 0}";
    world.create("run", &format!("{{{terms}, steps: [{}]}}", endpoint.until_step())).await;
    for count in 0..4 {
        world
            .history
            .first("run", |status| noops(count)(status) && status.standing.budget.next_poll_at().is_some())
            .await;
        operator.kill().await;
        operator = world.operator(&[]).await;
    }
    world.reaches("run", Phase::Tombstoned).await;
    assert_eq!(endpoint.all().len(), 1 + 4);
    assert_gaps_are_at_least(&endpoint.all(), &[1000, 2000, 2000, 2000]);
}

#[tokio::test]
async fn a_relist_between_any_two_polls_changes_nothing() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    let terms = "backoff: {pollInterval: 3s, maxBackoff: 3s}, giveUp: {maxNoops: 3, maxStall: 0}";
    world.create("run", &format!("{{{terms}, steps: [{}]}}", endpoint.until_step())).await;
    let lists =
        || proxy.count(|line| line.starts_with("GET") && line.contains("/executions?") && !line.contains("watch="));
    for count in 0..3 {
        world
            .history
            .first("run", |status| noops(count)(status) && status.standing.budget.next_poll_at().is_some())
            .await;
        let (before, expired) = (lists(), std::sync::Once::new());
        proxy.inject(move |line| {
            let gone = json!({"type": "ERROR", "object": {"status": "Failure", "reason": "Expired", "code": 410, "message": "too old"}});
            let mut response = None;
            if line.contains("/executions?") && line.contains("watch=") {
                expired.call_once(|| response = Some(format!("{gone}\n").into_response()));
            }
            response
        });
        eventually(async || {
            proxy.cut_streams();
            tokio::time::sleep(Duration::from_millis(200)).await;
            (lists() > before).then_some(()).ok_or("no relist")
        })
        .await;
    }
    world.reaches("run", Phase::Tombstoned).await;
    assert_eq!(endpoint.all().len(), 1 + 3);
    assert_gaps_are_at_least(&endpoint.all(), &[3000, 3000, 3000]);
}

#[tokio::test]
async fn events_that_do_not_advance_neither_refill_the_budget_nor_hold_off_the_tombstone() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    let terms = "backoff: {pollInterval: 700ms, maxBackoff: 700ms}, giveUp: {maxNoops: 4, maxStall: 0}";
    world.create("run", &format!("{{{terms}, steps: [{{name: wait, event: {{type: wanted}}}}]}}")).await;
    let mut sent = 0;
    while !world.history.of("run").iter().any(|status| status.phase == Some(Phase::Tombstoned)) {
        assert!(sent < 400, "the tombstone is being held off");
        let generation =
            world.append("run", &format!("{{id: e{sent}, type: noise}}")).await.metadata.generation.unwrap();
        world.history.first("run", |status| status.standing.observed_generation >= generation).await;
        sent += 1;
    }
    let history = world.history.of("run");
    let mut counts: Vec<_> = history
        .iter()
        .take_while(|status| status.phase != Some(Phase::Tombstoned))
        .map(|status| status.standing.budget.noops())
        .collect();
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3]);
    assert!(sent > 4, "the events did not come faster than the polls");
}

#[tokio::test]
async fn an_advancing_execution_is_never_tombstoned() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| reply(200, json!({"done": request.earlier == 2}))).await;
    let _operator = world.operator(&[]).await;
    let steps: Vec<_> = (0..6usize)
        .map(|n| {
            let needs = Vec::from_iter(n.checked_sub(1).map(|n| format!("s{n}")));
            json!({"name": format!("s{n}"), "needs": needs, "http": {"url": format!("{}/{n}", endpoint.url), "until": "response.body.done"}})
        })
        .collect();
    let spec = json!({"backoff": {"pollInterval": "50ms"}, "giveUp": {"maxNoops": 2}, "steps": steps});
    world.try_create("advances", spec).await.unwrap();
    world
        .create(
            "sleeps",
            "{backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 1, maxStall: 100ms}, steps: [{name: a, sleep: 2s}]}",
        )
        .await;
    for name in ["advances", "sleeps"] {
        let ended =
            world.history.first(name, |status| status.finished_at.is_some() || status.standing.is_tombstoned()).await;
        assert_eq!((ended.phase, ended.standing.budget.give_ups()), (Some(Phase::Succeeded), 0), "{name}");
    }
}

#[tokio::test]
async fn a_real_event_resumes_also_one_that_came_while_the_operator_was_down() {
    let (world, finished) = (World::new().await, Gate::default());
    let endpoint = Endpoint::done_when(&finished).await;
    let operator = world.operator(&[]).await;
    let terms = "backoff: {pollInterval: 20ms}, giveUp: {maxNoops: 1}";
    for name in ["appended", "while-down"] {
        world.create(name, &format!("{{{terms}, steps: [{{name: wait, event: {{type: go}}}}]}}")).await;
    }
    world.create("requested", &format!("{{{terms}, steps: [{}]}}", endpoint.until_step())).await;
    eventually_equals(3, async || world.history.count(|status| status.phase == Some(Phase::Tombstoned))).await;

    world.append("appended", "{id: e0, type: noise}").await;
    let dropped =
        |status: &ExecutionStatus| status.phase == Some(Phase::Blocked) && status.standing.budget.give_ups() == 1;
    world.history.first("appended", dropped).await;

    finished.open();
    world.request("requested").await;
    world.append("appended", "{id: e1, type: go}").await;
    for name in ["requested", "appended"] {
        assert!(!world.reaches(name, Phase::Succeeded).await.standing.is_tombstoned());
    }
    operator.kill().await;
    world.append("while-down", "{id: e1, type: go}").await;
    let _operator = world.operator(&[]).await;
    world.reaches("while-down", Phase::Succeeded).await;
}

#[tokio::test]
async fn with_no_tombstone_a_real_event_keeps_the_count_and_the_next_poll() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let _operator = world.operator(&[]).await;
    world.create("run", &format!("{{backoff: {{pollInterval: 2s}}, steps: [{}]}}", endpoint.until_step())).await;
    let before = world.history.first("run", noops(1)).await.standing.budget;
    world.request("run").await;
    let tried = world
        .history
        .first("run", |status| status.steps.first().is_some_and(|step| step.attempts == 3 && step.call.is_none()))
        .await;
    assert_eq!(tried.standing.budget, before);
}

#[tokio::test]
async fn with_53_drives_that_hang_max_stall_holds_by_the_wall_clock() {
    const HANG: Duration = Duration::from_secs(3);
    let world = World::new().await;
    let endpoint = Endpoint::start(async |_| {
        tokio::time::sleep(HANG).await;
        reply(503, json!("busy"))
    })
    .await;
    let _operator = world.operator(&[]).await;
    let spec =
        format!("{{backoff: {{pollInterval: 100ms}}, giveUp: {{maxStall: 5s}}, steps: [{}]}}", endpoint.until_step());
    for name in world.create_many("slow", 53, &spec).await {
        let since = world.reaches(&name, Phase::Blocked).await.standing.budget.since().unwrap();
        let status = world.reaches(&name, Phase::Tombstoned).await;
        let stalled = status.standing.tombstoned_at.unwrap().duration_since(since);
        assert_eq!((bound(&status), status.reason), ("MaxStall", Some(Reason::CallFailed)));
        // One serial round of these polls would take 159s.
        assert!((SignedDuration::from_secs(5)..SignedDuration::from_secs(60)).contains(&stalled), "{stalled:#}");
        assert!(endpoint.at(&format!("/{name}")).len() <= 3, "it polled on past maxStall");
    }
}

#[tokio::test]
async fn our_own_writes_cause_no_poll_also_while_giving_up_is_put_off() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated(&gate, |request| request.path == "/long").await;
    let _operator = world.operator(&[]).await;
    let terms = "backoff: {pollInterval: 200ms, maxBackoff: 800ms}, giveUp: {maxNoops: 2, maxStall: 200ms}";
    let long = format!("{{name: long, http: {{url: '{}/long'}}}}", endpoint.url);
    world.create("run", &format!("{{{terms}, steps: [{}, {long}]}}", endpoint.until_step())).await;
    let put_off = world.history.first("run", |status| noops(5)(status) || status.standing.is_tombstoned()).await;
    assert_eq!(put_off.phase, Some(Phase::Blocked));
    assert_gaps_are_at_least(&endpoint.at("/run"), &[200, 400, 800, 800, 800]);
    gate.open();
    world.reaches("run", Phase::Tombstoned).await;
}

#[tokio::test]
async fn a_crash_loop_is_bounded_too() {
    let world = World::new().await;
    let endpoint = Endpoint::gated(&Gate::default(), |_| true).await;
    let terms = "backoff: {pollInterval: 50ms}, giveUp: {maxNoops: 2}";
    world.create("run", &format!("{{{terms}, steps: [{{name: call, http: {{url: '{}'}}}}]}}", endpoint.url)).await;
    for calls in 1..=3 {
        let operator = world.operator(&[]).await;
        endpoint.receives(calls).await;
        operator.kill().await;
    }
    let _operator = world.operator(&[]).await;
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.reason, Some(Reason::Interrupted));
    assert_eq!(endpoint.all().len(), 3);
}

#[tokio::test]
async fn on_an_old_crd_the_operator_refuses_to_start_and_says_how_to_upgrade() {
    let cluster = Cluster::private().await;
    let refusal = async || {
        let mut command = redrive(&cluster.kubeconfig);
        let run = command.args(["operator", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]).output();
        let output = tokio::time::timeout(Duration::from_secs(30), run).await.expect("it started").unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(refusal().await.contains("is not installed. Install it with: redrive crds | kubectl apply"));
    cluster
        .install_crds(|schema| {
            _ = schema["status"]["properties"]["budget"]["properties"].as_object_mut().unwrap().remove("noops")
        })
        .await;
    assert!(refusal().await.contains("it lacks status.budget.noops. Upgrade it with: redrive crds | kubectl apply"));
    cluster.install_crds(|schema| schema["status"]["properties"]["phase"]["enum"] = json!(["Running"])).await;
    assert!(refusal().await.contains(r#"it lacks the value "Waiting" of status.phase"#));
}
