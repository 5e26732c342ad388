//! Stuck work resumes by itself when its Secret appears or changes, or its quota has room.

use redrive::api::{Phase, Reason};
use serde_json::json;

use crate::harness::*;

pub const OFTEN: &[&str] = &["--heal-interval", "50ms", "--poll-rate", "0"];
const HASTY: &str = "backoff: {pollInterval: 20ms}\ngiveUp: {maxNoops: 1}";

/// Answers 401 to all but the token `good`.
async fn guarded() -> Endpoint {
    Endpoint::start(async |request| reply(if request.header("x-key") == Some("good") { 200 } else { 401 }, json!({})))
        .await
}

fn calling(endpoint: &Endpoint, more: &str) -> String {
    let headers = "{X-Key: {name: api, key: token}}";
    format!("{HASTY}\nsteps: [{{name: a, http: {{url: '{}', secretHeaders: {headers}, {more}}}}}]", endpoint.url)
}

fn reads(proxy: &Proxy, what: &str) -> usize {
    proxy.count(|line| line.contains(what))
}

/// Waits until the operator has read this so many more times.
async fn is_read(proxy: &Proxy, what: &str, times: usize) {
    let enough = reads(proxy, what) + times;
    eventually_equals(true, async || reads(proxy, what) >= enough).await;
}

#[tokio::test]
async fn many_waiters_share_one_read_and_write_nothing_until_the_secret_appears() {
    let (world, endpoint) = (World::new().await, guarded().await);
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, OFTEN).await;
    let count = async |phase| world.history.count(|status| status.phase == Some(phase));
    world.create_many("run", 100, &calling(&endpoint, "")).await;
    eventually_equals(100, async || count(Phase::Tombstoned).await).await;
    operator.kill().await;

    let (start, before) = (std::time::Instant::now(), (reads(&proxy, "/secrets/api"), proxy.status_writes()));
    let _operator = world.operator_behind(&proxy, OFTEN).await;
    is_read(&proxy, "/secrets/api", 10).await;
    let made = reads(&proxy, "/secrets/api") - before.0;
    assert!(made as u128 <= start.elapsed().as_millis() / 50 + 1, "{made} reads in {:?}", start.elapsed());
    assert_eq!((proxy.status_writes(), endpoint.all().len(), reads(&proxy, "/secrets?")), (before.1, 0, 0));

    world.secret("api", json!({"token": "good"})).await;
    eventually_equals(100, async || count(Phase::Succeeded).await).await;
    assert_eq!((endpoint.all().len(), world.history.count(|status| status.standing.healing.is_some())), (100, 0));
}

#[tokio::test]
async fn each_version_of_a_secret_is_tried_once_even_if_it_came_while_the_operator_was_down() {
    let (world, endpoint) = (World::new().await, guarded().await);
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, OFTEN).await;
    let rests = async |give_ups, reason| {
        let status = world.history.first("run", |status| status.standing.budget.give_ups() == give_ups).await;
        assert_eq!(status.reason, Some(reason));
        let calls = endpoint.all().len();
        is_read(&proxy, "/secrets/api", 6).await;
        assert_eq!((world.history.of("run").pop().unwrap(), endpoint.all().len()), (status, calls));
    };
    world.secret("api", json!({"other": "key"})).await;
    world.create("run", &calling(&endpoint, "until: 'true'")).await;
    rests(1, Reason::SecretMissing).await;
    world.change_secret("api", json!({"token": "expired"})).await;
    rests(2, Reason::CallFailed).await;

    operator.kill().await;
    world.change_secret("api", json!({"token": "good"})).await;
    let _operator = world.operator(OFTEN).await;
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_secret_that_changes_during_the_last_try_is_not_missed() {
    let (world, gate) = (World::new().await, Gate::default());
    let answer = |request: &Received| reply(if request.header("x-key") == Some("good") { 200 } else { 403 }, json!({}));
    let endpoint = Endpoint::gated_with(&gate, |request| request.earlier == 1, answer).await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, OFTEN).await;
    world.secret("api", json!({"token": "expired"})).await;
    world.create("run", &calling(&endpoint, "until: 'true'")).await;
    endpoint.receives(2).await;
    world.change_secret("api", json!({"token": "good"})).await;
    is_read(&proxy, "/secrets/api", 3).await;
    gate.open();
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(endpoint.all().len(), 3);
}

#[tokio::test]
async fn a_parked_step_heals_through_any_secret_of_its_call_or_its_policy() {
    let world = World::new().await;
    let _operator = world.operator(OFTEN).await;
    let endpoint = Endpoint::start(async |request| {
        // The second is "app:good" in base64.
        let is_good = request.path.ends_with("=good")
            || matches!(request.header("authorization"), Some("Bearer issued" | "Basic YXBwOmdvb2Q="));
        let token = json!({"access_token": "issued", "token_type": "bearer"});
        if is_good { reply(200, token) } else { reply(401, json!({"error": "invalid_client"})) }
    })
    .await;
    let url = &endpoint.url;
    world.try_policy("basic", "hosts: [127.0.0.1]\nauth: {basic: {secretRef: {name: basic}}}").await.unwrap();
    let oauth =
        format!("hosts: [127.0.0.1]\nauth: {{oauth2: {{tokenUrl: '{url}/token', secretRef: {{name: oauth}}}}}}");
    world.try_policy("oauth", &oauth).await.unwrap();
    let in_query =
        json!({"url": url, "secrets": {"key": {"name": "own", "key": "key"}}, "query": {"key": "${{ secrets.key }}"}});
    for (name, step, [user, password]) in [
        ("own", json!({"name": "a", "http": in_query}), ["unused", "key"]),
        ("basic", json!({"name": "a", "policy": "basic", "http": {"url": url}}), ["username", "password"]),
        ("oauth", json!({"name": "a", "policy": "oauth", "http": {"url": url}}), ["clientId", "clientSecret"]),
    ] {
        let mut spec = yaml(&format!("{HASTY}\nonFailure: Park"));
        spec["steps"] = json!([step]);
        world.try_create(name, spec).await.unwrap();
        assert_eq!(world.reaches(name, Phase::Tombstoned).await.reason, Some(Reason::SecretMissing));
        world.secret(name, json!({user: "app", password: "expired"})).await;
        world.history.first(name, |status| status.phase == Some(Phase::Tombstoned) && status.steps[0].parked).await;
        world.change_secret(name, json!({password: "good"})).await;
        assert_eq!(world.reaches(name, Phase::Succeeded).await.steps[0].attempts, 2);
    }
}

#[tokio::test]
async fn an_undo_that_was_refused_heals() {
    let (world, endpoint) = (World::new().await, guarded().await);
    let _operator = world.operator(OFTEN).await;
    world.secret("api", json!({"token": "expired"})).await;
    let undo = format!("{{http: {{url: '{}', secretHeaders: {{X-Key: {{name: api, key: token}}}}}}}}", endpoint.url);
    let steps =
        format!("[{{name: a, sleep: 0, undo: {undo}}}, {{name: b, needs: [a], when: params.absent, sleep: 0}}]");
    world.create("run", &format!("{HASTY}\nsteps: {steps}")).await;
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.reason, Some(Reason::UndoFailed));
    world.change_secret("api", json!({"token": "good"})).await;
    assert_eq!(world.reaches("run", Phase::Failed).await.undo[0].phase, redrive::api::StepPhase::Succeeded);
}

#[tokio::test]
async fn work_that_is_stuck_for_another_cause_waits_for_no_secret() {
    let (world, endpoint) = (World::new().await, guarded().await);
    let _operator = world.operator(OFTEN).await;
    world.secret("api", json!({"token": "good"})).await;
    world.create("run", &calling(&endpoint, "until: 'false'")).await;
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.standing.healing, None);
}

#[tokio::test]
async fn a_child_is_started_when_its_quota_has_room() {
    let world = World::new().await;
    let _operator = world.operator(OFTEN).await;
    world.template("nap", "{steps: [{name: a, sleep: 0}]}").await;
    world.create("run", &format!("{HASTY}\nsuspend: true\nsteps: [{{name: a, run: {{template: nap}}}}]")).await;
    let count = "count/executions.redrive.dev";
    let allow = async |hard: &str| {
        let status = json!({"status": {"hard": {count: hard}, "used": {count: "1"}}}).to_string();
        world.kubectl(&["patch", "quota", "few", "--subresource=status", "--patch", &status]).await.unwrap();
    };
    world.kubectl(&["create", "quota", "few", &format!("--hard={count}=1")]).await.unwrap();
    allow("1").await;
    let hello = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hello.yaml");
    let dry_run = ["create", "--filename", hello, "--dry-run=server"];
    eventually(async || world.kubectl(&dry_run).await.err().filter(|it| it.contains("quota")).ok_or("no quota")).await;
    world
        .kubectl(&["patch", "execution", "run", "--type=merge", r#"--patch={"spec": {"suspend": false}}"#])
        .await
        .unwrap();
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.reason, Some(Reason::Forbidden));

    allow("2").await;
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn work_resumes_when_its_quota_has_room_or_is_deleted() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, OFTEN).await;
    // No controller runs here, so the test keeps the quota's status.
    let allow = async |jobs: &str| {
        let status = json!({"status": {"hard": {"count/jobs.batch": jobs}, "used": {"count/jobs.batch": "0"}}});
        world
            .kubectl(&["patch", "quota", "few", "--subresource=status", "--patch", &status.to_string()])
            .await
            .unwrap();
    };
    world.kubectl(&["create", "quota", "few", "--hard=count/jobs.batch=0"]).await.unwrap();
    allow("0").await;
    let dry_run = ["create", "job", "probe", "--image=i", "--dry-run=server"];
    eventually(async || world.kubectl(&dry_run).await.err().ok_or("the quota is not in force")).await;
    world.create_many("run", 3, &format!("{HASTY}\nsteps: [{{name: a, job: {{container: {{image: i}}}}}}]")).await;
    eventually_equals(3, async || world.history.count(|status| status.phase == Some(Phase::Tombstoned))).await;
    let writes = proxy.status_writes();
    is_read(&proxy, "/resourcequotas/few", 4).await;
    assert_eq!(proxy.status_writes(), writes);

    let has_job = |status: &redrive::api::ExecutionStatus| {
        status.steps[0].job.as_ref().is_some_and(|job| job.created_at.is_some())
    };
    allow("1").await;
    eventually_equals(1, async || world.history.count(has_job)).await;
    world.kubectl(&["delete", "quota", "few"]).await.unwrap();
    eventually_equals(3, async || world.history.count(has_job)).await;
}

#[tokio::test]
async fn work_resumes_when_the_secret_with_its_certificates_appears() {
    let (world, authority) = (World::new().await, Authority::new().await);
    let endpoint = Endpoint::start_tls(authority.server_config(false).await, async |_| reply(200, json!({}))).await;
    world.try_policy("p", "tls: {secretRef: {name: tls}}").await.unwrap();
    let _operator = world.operator(OFTEN).await;
    world.create("run", &format!("{HASTY}\nsteps: [{{name: a, policy: p, http: {{url: '{}'}}}}]", endpoint.url)).await;
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.reason, Some(Reason::SecretMissing));
    world.secret("tls", json!({"ca.crt": authority.certificate()})).await;
    world.reaches("run", Phase::Succeeded).await;
}
