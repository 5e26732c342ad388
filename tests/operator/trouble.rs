//! Trouble around the operator does not fail the user's work: an API server that pauses, a policy that is deleted, an
//! admission webhook that refuses, or a process that runs out of file descriptors.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use redrive::api::{Phase, Reason};
use serde_json::json;

use crate::harness::*;

fn call(endpoint: &Endpoint, http: &str, step: &str) -> String {
    format!("steps: [{{name: a, http: {{url: '{}/${{{{ execution.name }}}}', {http}}}, {step}}}]", endpoint.url)
}

#[tokio::test]
async fn a_call_whose_status_write_got_no_answer_is_made_once_even_without_resend() {
    let world = World::new().await;
    let endpoint = Endpoint::never_done().await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    proxy.lose_answers_to_status_writes(2);
    world.create("run", &call(&endpoint, "resend: false", "")).await;
    let status = world.history.first("run", |status| status.finished_at.is_some()).await;
    assert_eq!((status.phase, status.steps[0].attempts, endpoint.all().len()), (Some(Phase::Succeeded), 1, 1));
}

#[tokio::test]
async fn items_follow_from_the_output_that_was_stored_and_not_from_a_decision_that_lost_a_conflict() {
    let world = World::new().await;
    let endpoint = Endpoint::never_done().await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    proxy.inject(|line| {
        let conflict = json!({"kind": "Status", "status": "Failure", "reason": "Conflict", "code": 409});
        line.contains("/status").then(|| reply(409, conflict))
    });
    let each = format!("forEach: {{items: steps.a.output.data}}, http: {{url: '{}/${{{{ item }}}}'}}", endpoint.url);
    let steps = format!("[{{name: a, event: {{type: t}}}}, {{name: b, needs: [a], {each}}}]");
    world.create("run", &format!("{{events: [{{id: e1, type: t, data: [old]}}], steps: {steps}}}")).await;
    eventually_equals(true, async || proxy.status_writes() > 0).await;
    world.try_patch("run", yaml("spec: {events: [{id: e2, type: t, data: [new]}]}")).await.unwrap();
    proxy.heal();
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(Vec::from_iter(endpoint.all().into_iter().map(|call| call.path)), ["/new"]);
}

#[tokio::test]
async fn a_leader_whose_api_server_pauses_past_its_lease_records_the_answers_that_it_holds() {
    let world = World::new().await;
    let answers = Gate::default();
    let endpoint = Endpoint::gated(&answers, |_| true).await;
    let proxy = world.cluster.proxy().await;
    let flags = ["--leader-elect", "--leader-elect-lease", &world.namespace];
    let leader = world.operator_behind(&proxy, &flags).await;
    let flags = [&flags[..], &["--namespace", &world.namespace, "--allow-egress=127.0.0.1"]].concat();
    let standby = Operator::launch(redrive(&world.cluster.kubeconfig_for(&proxy)), &flags).await;
    standby.logs("standing by").await;
    let names = world.create_many("run", 8, &call(&endpoint, "resend: false", "")).await;
    endpoint.receives(names.len()).await;

    let resumed = Gate::default();
    proxy.inject_async({
        let resumed = resumed.clone();
        move |_| {
            let resumed = resumed.clone();
            async move {
                resumed.opened().await;
                None
            }
        }
    });
    answers.open();
    leader.logs("no longer the leader").await;
    assert_eq!(leader.scrape().await.get("redrive_leader", &[]), Some(0.0));
    // By now the standby has seen no renewal for longer than the Lease lasts.
    tokio::time::sleep(Duration::from_secs(10)).await;
    resumed.open();

    for name in &names {
        let status = world.history.first(name, |status| status.finished_at.is_some()).await;
        assert_eq!(status.phase, Some(Phase::Succeeded), "{}", status.standing.message);
    }
    assert_eq!(endpoint.all().len(), names.len());
    assert_eq!(leader.scrape().await.get("redrive_leader", &[]), Some(1.0));
}

#[tokio::test]
async fn a_call_that_fails_after_its_policy_was_deleted_resumes_when_the_policy_is_back() {
    let world = World::new().await;
    let deleted = Gate::default();
    let answer = |request: &Received| reply(if request.earlier == 0 { 503 } else { 200 }, json!({}));
    let endpoint = Endpoint::gated_with(&deleted, |_| true, answer).await;
    let _operator = world.operator(&[]).await;
    world.try_policy("p", "retry: {}").await.unwrap();
    world.create("run", &call(&endpoint, "", "policy: p")).await;
    endpoint.receives(1).await;
    world.kubectl(&["delete", "steppolicy", "p"]).await.unwrap();
    // This shows that the operator has seen the deletion.
    world.create("witness", "steps: [{name: a, policy: p, job: {container: {image: i}}}]").await;
    eventually(async || {
        let seen = world.history.count(|status| status.reason == Some(Reason::PolicyMissing));
        (seen == 1).then_some(()).ok_or("the witness is not blocked")
    })
    .await;
    deleted.open();
    assert_eq!(world.reaches("run", Phase::Blocked).await.reason, Some(Reason::PolicyMissing));
    world.try_policy("p", "retry: {}").await.unwrap();
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].attempts, 2);
}

#[tokio::test]
async fn a_rate_limit_holds_at_the_endpoint_after_calls_have_piled_up_behind_the_bulkhead() {
    const RATE: usize = 5;
    const PILED_UP: usize = 25;
    let world = World::new().await;
    let recovered = Gate::default();
    let endpoint = Endpoint::gated(&recovered, |_| true).await;
    let _operator = world.operator(&[]).await;
    world
        .try_policy("p", &format!("{{rateLimit: {{requests: {RATE}}}, bulkhead: {{maxConcurrency: 5}}}}"))
        .await
        .unwrap();
    world.create_many("run", 5 + PILED_UP, &call(&endpoint, "", "policy: p")).await;
    eventually_equals(PILED_UP, async || world.history.count(|status| status.reason == Some(Reason::BulkheadQueued)))
        .await;

    let start = std::time::Instant::now();
    recovered.open();
    // A slow machine can only make calls later, so this is a lower bound: one burst, and then the rate.
    for (number, request) in endpoint.receives(5 + PILED_UP).await[5..].iter().enumerate() {
        let earliest = (number + 1).saturating_sub(RATE) as f64 / RATE as f64;
        assert!((request.at - start).as_secs_f64() >= earliest - 0.01, "call {number} came too early");
    }
}

#[tokio::test]
async fn a_job_that_admission_control_refuses_is_blocked_as_forbidden_until_it_is_allowed() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    let name = &world.namespace;
    let scope = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let rules =
        json!([{"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}]);
    // The endpoint does not speak TLS, so the API server cannot call it.
    let endpoint = Endpoint::never_done().await;
    let webhook = json!({"kind": "ValidatingWebhookConfiguration", "webhooks": [{
        "name": "jobs.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "namespaceSelector": scope, "rules": rules, "clientConfig": {"url": endpoint.url.replace("http:", "https:")},
    }]});
    let policy = json!({"kind": "ValidatingAdmissionPolicy", "spec": {
        "matchConstraints": {"namespaceSelector": scope, "resourceRules": rules}, "validations": [{"expression": "false"}],
    }});
    let binding = json!({"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": name, "validationActions": ["Deny"]}});

    for (run, words, mut objects) in
        [("webhook", "failed calling webhook", vec![webhook]), ("policy", "denied request", vec![policy, binding])]
    {
        for object in &mut objects {
            object["apiVersion"] = "admissionregistration.k8s.io/v1".into();
            object["metadata"] = json!({"name": name});
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
        let file = file.path().to_str().unwrap();
        world.kubectl(&["create", "--filename", file]).await.unwrap();
        let dry_run = ["create", "job", "probe", "--image=i", "--dry-run=server"];
        eventually(async || world.kubectl(&dry_run).await.err().ok_or("it is not in force")).await;

        world.create(run, "{backoff: {pollInterval: 100ms}, steps: [{name: a, job: {container: {image: i}}}]}").await;
        let status = world.history.first(run, |status| status.reason.is_some()).await;
        assert_eq!((status.phase, status.reason), (Some(Phase::Blocked), Some(Reason::Forbidden)));
        assert!(status.standing.message.contains(words), "{}", status.standing.message);
        world.kubectl(&["delete", "--filename", file]).await.unwrap();
        let has_job = |status: &redrive::api::ExecutionStatus| {
            status.steps.iter().flat_map(|step| &step.job).any(|job| job.created_at.is_some())
        };
        assert_eq!(world.history.first(run, has_job).await.steps[0].attempts, 1);
    }
}

#[tokio::test]
async fn a_child_that_admission_control_refuses_is_blocked_as_forbidden_until_it_is_allowed() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let message = "admission webhook \"policy.example.com\" denied the request: no owner label";
    let refusal = json!({"kind": "Status", "status": "Failure", "code": 422, "reason": "Invalid", "message": message});
    proxy.inject(move |request| {
        (request.starts_with("POST") && request.contains("/executions")).then(|| reply(422, refusal.clone()))
    });
    let _operator = world.operator_behind(&proxy, &[]).await;
    world.template("t", "steps: [{name: a, sleep: 0}]").await;
    world.create("run", "{backoff: {pollInterval: 100ms}, steps: [{name: a, run: {template: t}}]}").await;
    let status = world.reaches("run", Phase::Blocked).await;
    assert_eq!(status.reason, Some(Reason::Forbidden));
    assert!(status.standing.message.contains("no owner label"), "{}", status.standing.message);
    proxy.heal();
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].attempts, 1);
}

#[tokio::test]
async fn events_that_make_the_spec_too_large_stop_the_job_and_finally_runs() {
    let world = World::new().await;
    let endpoint = Endpoint::never_done().await;
    let _operator = world.operator(&[]).await;
    let finally = format!("[{{name: tidy, http: {{url: '{}/${{{{ execution.outcome }}}}'}}}}]", endpoint.url);
    world
        .create("run", &format!("{{steps: [{{name: a, job: {{container: {{image: i}}}}}}], finally: {finally}}}"))
        .await;
    let jobs = async || world.api::<Job>().list(&Default::default()).await.unwrap().items.len();
    eventually_equals(1, jobs).await;
    let event = json!({"id": "e", "type": "t", "data": "x".repeat(700 << 10)});
    world.try_patch("run", json!([{"op": "add", "path": "/spec/events/-", "value": event}])).await.unwrap();
    assert_eq!(world.reaches("run", Phase::Failed).await.reason, Some(Reason::SpecTooLarge));
    assert_eq!((jobs().await, endpoint.at("/Failed").len()), (0, 1));
}

#[tokio::test]
async fn running_out_of_file_descriptors_spends_no_attempt_and_fails_no_step() {
    let world = World::new().await;
    let answers = Gate::default();
    let endpoint = Endpoint::gated(&answers, |_| true).await;
    let operator = world.operator(&[]).await;
    // The connection to the API server is opened here, and is kept.
    world.create("first", "steps: [{name: a, sleep: 0}]").await;
    world.reaches("first", Phase::Succeeded).await;
    let open = std::fs::read_dir(format!("/proc/{}/fd", operator.pid())).unwrap().count();
    let limit = [format!("--pid={}", operator.pid()), format!("--nofile={}", open + 20)];
    assert!(tokio::process::Command::new("prlimit").args(limit).status().await.unwrap().success());

    let step = json!({"name": "a", "forEach": {"items": "params.l", "parallelism": 60}, "http": {"url": endpoint.url, "output": "1"}});
    let spec = json!({"params": {"l": vec![0; 60]}, "backoff": {"pollInterval": "100ms"}, "steps": [step]});
    world.try_create("run", spec).await.unwrap();
    let status = world.reaches("run", Phase::Blocked).await;
    assert!(status.standing.message.contains("Too many open files"), "{}", status.standing.message);
    answers.open();
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(endpoint.all().len(), 60);
}
