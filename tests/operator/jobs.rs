//! What the API server says to a step's Job. No pod runs here: `e2e/jobs.sh` has the rest.

mod logs;
mod workspace;

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::Resource;
use redrive::api::{ExecutionStatus, Phase, Reason};
use serde_json::json;

use crate::harness::*;

const JOB: &str = "{backoff: {pollInterval: 100ms}, steps: [{name: a, job: {container: {image: busybox}}}]}";

pub fn has_job(status: &ExecutionStatus) -> bool {
    status.steps.first().and_then(|step| step.job.as_ref()).is_some_and(|job| job.created_at.is_some())
}

async fn jobs(world: &World) -> Vec<Job> {
    world.api::<Job>().list(&Default::default()).await.unwrap().items
}

#[tokio::test]
async fn an_invalid_job_fails_its_step_with_the_api_servers_message() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    for (name, fields, words) in
        [("name", "name: Bad_Name", "containers[0].name"), ("field", "zzzzzz: 1", "unknown field")]
    {
        world
            .create(name, &format!("steps: [{{name: a, retry: {{}}, job: {{container: {{image: i, {fields}}}}}}}]"))
            .await;
        let status = world.reaches(name, Phase::Failed).await;
        assert_eq!((status.reason, status.steps[0].attempts), (Some(Reason::InvalidJob), 1));
        assert!(status.standing.message.contains(words), "{}", status.standing.message);
    }
}

#[tokio::test]
async fn a_forbidden_job_blocks_its_step_until_it_is_allowed() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.kubectl(&["create", "quota", "none", "--hard=count/jobs.batch=0"]).await.unwrap();
    let counted = json!({"status": {"hard": {"count/jobs.batch": "0"}, "used": {"count/jobs.batch": "0"}}}).to_string();
    world.kubectl(&["patch", "quota", "none", "--subresource=status", "--patch", &counted]).await.unwrap();
    let dry_run = ["create", "job", "probe", "--image=i", "--dry-run=server"];
    eventually(async || world.kubectl(&dry_run).await.err().ok_or("the quota is not in force")).await;

    world.create("run", JOB).await;
    let status = world.history.first("run", |status| status.standing.budget.noops() > 1).await;
    assert_eq!(status.reason, Some(Reason::Forbidden));
    assert!(status.standing.message.contains("exceeded quota"), "{}", status.standing.message);
    world.kubectl(&["delete", "quota", "none"]).await.unwrap();
    assert_eq!(world.history.first("run", has_job).await.steps[0].attempts, 1);
}

#[tokio::test]
async fn the_first_pod_of_a_step_or_an_item_refills_the_budget() {
    for fields in ["name: a,", "name: a, forEach: {items: '[1]'},"] {
        let world = World::new().await;
        let _operator = world.operator(&[]).await;
        world.create("run", &JOB.replace("name: a,", fields)).await;
        world.history.first("run", |status| status.standing.budget.noops() > 0).await;
        let job = jobs(&world).await.remove(0);
        add_pod(&world, &job).await;
        let running = json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}});
        show_pod(&world, job.metadata.name.as_ref().unwrap(), "Running", running).await;
        let has_pod = |status: &ExecutionStatus| json!(status).to_string().contains("podStartedAt");
        assert_eq!(world.history.first("run", has_pod).await.standing.budget.noops(), 0);
    }
}

#[tokio::test]
async fn a_job_from_before_a_crash_is_adopted() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    let gate = Gate::default();
    proxy.inject({
        let gate = gate.clone();
        move |request| {
            if request.starts_with("POST") && request.contains("/jobs") {
                gate.open();
            }
            (gate.is_open() && request.contains("/status")).then(|| reply(500, json!("cut off")))
        }
    });
    world.create("run", JOB).await;
    let first = eventually(async || jobs(&world).await.pop().ok_or("no Job")).await;
    operator.kill().await;

    let _operator = world.operator(&[]).await;
    let status = world.history.first("run", has_job).await;
    assert_eq!((status.steps[0].attempts, jobs(&world).await), (1, vec![first]));
}

#[tokio::test]
async fn a_job_that_is_deleted_is_a_failed_attempt_and_a_cancel_deletes_the_next() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.create("run", &JOB.replace("name: a,", "name: a, retry: {},")).await;
    world.history.first("run", has_job).await;
    world.kubectl(&["delete", "jobs", "--all"]).await.unwrap();
    let status = world.history.first("run", |status| has_job(status) && status.steps[0].attempts == 2).await;
    assert_eq!(status.steps[0].last_error.as_deref(), Some("job_failed"));
    world.try_patch("run", json!({"spec": {"cancel": true}})).await.unwrap();
    world.reaches("run", Phase::Cancelled).await;
    assert_eq!(jobs(&world).await, []);
}

#[tokio::test]
async fn a_job_keeps_its_place_in_a_bulkhead_across_a_restart() {
    let world = World::new().await;
    world.try_policy("one", "bulkhead: {maxConcurrency: 1}").await.unwrap();
    let spec = JOB.replace("name: a,", "name: a, policy: one,");
    let operator = world.operator(&[]).await;
    world.create("first", &spec).await;
    world.history.first("first", has_job).await;
    operator.kill().await;

    world.create("second", &spec).await;
    let _operator = world.operator(&[]).await;
    world.history.first("second", |status| status.reason == Some(Reason::BulkheadQueued)).await;
    assert_eq!(jobs(&world).await.len(), 1);
    world.try_patch("first", json!({"spec": {"cancel": true}})).await.unwrap();
    world.history.first("second", has_job).await;
}

#[tokio::test]
async fn only_our_own_jobs_and_pods_are_watched() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    let is_theirs = |request: &str| request.contains("/jobs") || request.contains("/pods");
    let selected = proxy.count(|request| is_theirs(request) && request.contains("labelSelector=redrive.dev"));
    assert!(selected >= 2);
    assert_eq!(proxy.count(|request| is_theirs(request) && !request.contains("labelSelector=redrive.dev")), 0);
}

/// The Job of a step, once it exists.
pub async fn job_of(world: &World, execution: &str, step: usize) -> Job {
    let name = |status: &ExecutionStatus| status.steps.get(step)?.job.clone().filter(|job| job.created_at.is_some());
    let status = world.history.first(execution, |status| name(status).is_some()).await;
    world.api().get(&name(&status).unwrap().name).await.unwrap()
}

/// Plays the Job controller. The pod has the name of its Job.
async fn add_pod(world: &World, job: &Job) {
    let mut pod = json!(job.spec.as_ref().unwrap().template);
    pod["metadata"]["name"] = json!(job.metadata.name);
    pod["metadata"]["ownerReferences"] = json!([job.controller_owner_ref(&())]);
    _ = world.kubectl(&["create", "serviceaccount", "default"]).await;
    world.api::<Pod>().create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
}

/// Plays the kubelet.
async fn show_pod(world: &World, name: &str, phase: &str, state: serde_json::Value) {
    let container =
        json!({"name": "main", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let status = json!({"status": {"phase": phase, "containerStatuses": [container]}}).to_string();
    world.kubectl(&["patch", "pod", name, "--subresource=status", "--patch", &status]).await.unwrap();
}

/// Plays the Job controller and the kubelet: the Job completes, with a pod that has left this message, if there is one.
pub async fn complete(world: &World, job: &Job, message: Option<&str>) {
    let name = job.metadata.name.as_deref().unwrap();
    if let Some(message) = message {
        add_pod(world, job).await;
        show_pod(world, name, "Succeeded", json!({"terminated": {"exitCode": 0, "message": message}})).await;
    }
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|type_| json!({"type": type_, "status": "True"}));
    let time = job.metadata.creation_timestamp.as_ref();
    let status =
        json!({"status": {"conditions": conditions, "succeeded": 1, "startTime": time, "completionTime": time}});
    world.kubectl(&["patch", "job", name, "--subresource=status", "--patch", &status.to_string()]).await.unwrap();
}

#[tokio::test]
async fn a_result_keeps_its_characters_and_a_lost_one_fails_its_reader() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    let spec = "steps:
        - {name: a, job: {container: {image: i}}}
        - {name: b, needs: [a], when: 'steps.a.output != null', sleep: 0}";
    for (name, message, phase) in [("kept", Some("1.10\n"), Phase::Succeeded), ("lost", None, Phase::Failed)] {
        world.create(name, spec).await;
        let job = world.history.first(name, has_job).await.steps.remove(0).job.unwrap().name;
        complete(&world, &world.api::<Job>().get(&job).await.unwrap(), message).await;
        let status = world.reaches(name, phase).await;
        assert_eq!(status.steps[0].output, message.map(|_| json!("1.10")));
        assert_eq!(status.steps[1].message.contains("pod was deleted"), message.is_none());
    }
}

#[tokio::test]
async fn a_job_gets_its_ttl_only_once_its_result_is_recorded_even_across_a_crash() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let is_patch = |request: &str| request.starts_with("PATCH") && request.contains("/jobs/");
    proxy.inject(move |request| is_patch(request).then(|| reply(403, json!("refused"))));
    let operator = world.operator_behind(&proxy, &[]).await;
    let job_spec = "{ttlSecondsAfterFinished: 0, template: {spec: {containers: [{name: main, image: i}]}}}";
    world.create("run", &format!("steps: [{{name: a, job: {{jobSpec: {job_spec}}}}}]")).await;
    world.history.first("run", has_job).await;
    let job = jobs(&world).await.remove(0);
    assert_eq!((job.spec.as_ref().unwrap().ttl_seconds_after_finished, proxy.count(is_patch)), (None, 0));
    complete(&world, &job, Some("7")).await;
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].output, Some(json!(7)));
    eventually(async || (proxy.count(is_patch) > 0).then_some(()).ok_or("no patch")).await;
    operator.kill().await;

    let _operator = world.operator(&[]).await;
    let ttl = async || jobs(&world).await.remove(0).spec.unwrap().ttl_seconds_after_finished.ok_or("no ttl");
    assert_eq!(eventually(ttl).await, 0);
}

#[tokio::test]
async fn a_stopped_job_is_waited_for_even_if_the_watch_lacks_its_pod() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    let asks_for_pods_of_a_job = |request: &str| request.contains("/pods") && request.contains("job-name");
    proxy.inject(move |request| {
        (request.contains("/pods") && !asks_for_pods_of_a_job(request)).then(|| reply(503, json!("no")))
    });
    proxy.cut_streams();
    world.create("run", JOB).await;
    add_pod(&world, &job_of(&world, "run", 0).await).await;

    world.try_patch("run", json!({"spec": {"cancel": true}})).await.unwrap();
    eventually(async || (proxy.count(asks_for_pods_of_a_job) > 0).then_some(()).ok_or("no list of its pods")).await;
    eventually_equals(0, async || jobs(&world).await.len()).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(world.history.of("run").iter().all(|status| status.finished_at.is_none()));

    proxy.heal();
    world.kubectl(&["delete", "pods", "--all"]).await.unwrap();
    world.reaches("run", Phase::Cancelled).await;
}

#[tokio::test]
async fn a_job_is_deleted_even_if_an_outage_has_used_up_the_wait_for_it_to_stop() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    proxy.inject(|request| request.starts_with("DELETE").then(|| reply(503, json!("no"))));
    let operator = world.operator_behind(&proxy, &[]).await;
    world
        .create("run", &JOB.replace("name: a,", "name: a, timeout: 1s, retry: {attempts: 2, initialDelay: 1ms},"))
        .await;
    let first = job_of(&world, "run", 0).await;
    let name = first.metadata.name.as_deref().unwrap();
    add_pod(&world, &first).await;
    show_pod(&world, name, "Running", json!({"running": {}})).await;
    let is_stopped =
        |status: &ExecutionStatus| has_job(status) && status.steps[0].job.as_ref().unwrap().stopped_at.is_some();
    world.history.first("run", is_stopped).await;
    operator.kill().await;
    let long_ago = json!([{"op": "replace", "path": "/status/steps/0/job/stoppedAt", "value": "2020-01-01T00:00:00Z"}]);
    let patch = ["patch", "execution", "run", "--subresource=status", "--type=json", "--patch", &long_ago.to_string()];
    world.kubectl(&patch).await.unwrap();

    let _operator = world.operator(&[]).await;
    world.history.first("run", |status| has_job(status) && status.steps[0].attempts == 2).await;
    eventually_equals(None, async || world.api::<Job>().get_opt(name).await.unwrap()).await;
}
