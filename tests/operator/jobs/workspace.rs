//! A workspace's claim, from its first Job to its deletion. No volume is bound here.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::*;

const TWO_JOBS: &str = "{backoff: {pollInterval: 100ms}, workspace: {size: 1Gi}, steps: [
    {name: a, job: {container: {image: i}}}, {name: b, needs: [a], job: {container: {image: i}}}]}";

async fn claims(world: &World) -> Vec<PersistentVolumeClaim> {
    world.api().list(&Default::default()).await.unwrap().items
}

fn mounted(job: &Job) -> String {
    json!(job)["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Leaves the Execution `run` failed in its second Job, and returns that Job.
async fn fail_halfway(world: &World) -> Job {
    complete(world, &job_of(world, "run", 0).await, Some("")).await;
    let job = job_of(world, "run", 1).await;
    world.kubectl(&["delete", "job", &job.name_any()]).await.unwrap();
    world.reaches("run", Phase::Failed).await;
    job
}

#[tokio::test]
async fn a_retry_takes_the_claim_over_and_its_success_deletes_it_even_across_a_crash() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let is_deletion = |request: &str| request.starts_with("DELETE") && request.contains("/persistentvolumeclaims/");
    proxy.inject(move |request| is_deletion(request).then(|| reply(500, json!("cut off"))));
    let operator = world.operator_behind(&proxy, &[]).await;
    world.template("t", TWO_JOBS).await;
    world.create("run", "template: t").await;
    let failed = fail_halfway(&world).await;
    let [claim] = &claims(&world).await[..] else { panic!("not one claim") };
    assert_eq!((claim.name_any(), claim.owner_references()[0].name.as_str()), (mounted(&failed), "run"));

    world.create("retry", "resumeFrom: {name: run}").await;
    let job = job_of(&world, "retry", 1).await;
    let [taken] = &claims(&world).await[..] else { panic!("not one claim") };
    assert_eq!((taken.uid(), mounted(&job)), (claim.uid(), claim.name_any()));
    assert_eq!(Vec::from_iter(taken.owner_references().iter().map(|owner| &owner.name)), ["retry"]);

    complete(&world, &job, Some("")).await;
    eventually(async || (proxy.count(is_deletion) > 0).then_some(()).ok_or("no deletion")).await;
    operator.kill().await;
    let _operator = world.operator(&[]).await;
    world.history.first("retry", |status| status.phase == Some(Phase::Succeeded) && status.workspace.is_none()).await;
    assert_eq!(claims(&world).await, []);
}

#[tokio::test]
async fn a_claim_that_is_refused_blocks_the_job_until_it_is_allowed() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.kubectl(&["create", "quota", "small", "--hard=requests.storage=1Mi"]).await.unwrap();
    let counted = json!({"status": {"hard": {"requests.storage": "1Mi"}, "used": {"requests.storage": "0"}}});
    world.kubectl(&["patch", "quota", "small", "--subresource=status", "--patch", &counted.to_string()]).await.unwrap();
    let probe =
        yaml("{metadata: {name: probe}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}");
    let (probe, dry_run) =
        (serde_json::from_value(probe).unwrap(), kube::api::PostParams { dry_run: true, field_manager: None });
    let api = world.api::<PersistentVolumeClaim>();
    eventually(async || api.create(&dry_run, &probe).await.err().ok_or("the quota is not in force")).await;

    world.create("run", TWO_JOBS).await;
    let status = world.reaches("run", Phase::Blocked).await;
    assert_eq!((status.reason, jobs(&world).await), (Some(Reason::Forbidden), vec![]));
    assert!(status.standing.message.contains("spec.workspace: persistentvolumeclaims"), "{}", status.standing.message);
    let edit = world.try_patch("run", json!({"spec": {"workspace": {"size": "1Mi"}}})).await;
    assert!(edit.unwrap_err().contains("workspace cannot be edited"));
    world.kubectl(&["delete", "quota", "small"]).await.unwrap();
    assert_eq!(world.history.first("run", has_job).await.steps[0].attempts, 1);
}

#[tokio::test]
async fn a_deleted_claim_is_not_replaced_by_an_empty_one_and_the_offered_retry_starts_afresh() {
    let world = World::new().await;
    let (_operator, mut shell) = (world.operator(&[]).await, Shell::of(&world));
    world.create("run", TWO_JOBS).await;
    fail_halfway(&world).await;
    let name = claims(&world).await[0].name_any();
    world.kubectl(&["patch", "pvc", &name, "--patch", r#"{"metadata": {"finalizers": null}}"#]).await.unwrap();
    world.kubectl(&["delete", "pvc", &name]).await.unwrap();

    world.create("retry", "resumeFrom: {name: run}").await;
    world.history.first("retry", |status| status.reason == Some(Reason::WorkspaceLost)).await;
    assert_eq!(claims(&world).await, []);
    let offer = shell.run("redrive why retry").await;
    assert_eq!(shell.paste(&offer, "retry").await.code, 0);
    assert_ne!(eventually(async || claims(&world).await.pop().ok_or("no claim")).await.name_any(), name);
}
