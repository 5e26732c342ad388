//! ExecutionTemplates, their schedules, and `ttl`.

use jiff::{SignedDuration, Timestamp};
use redrive::api::{ExecutionTemplate, ExecutionTemplateStatus, Phase, Reason};
use serde_json::json;

use crate::harness::*;

/// Its status, once that answers its spec.
pub async fn checked(world: &World, name: &str) -> ExecutionTemplateStatus {
    eventually(async || {
        let ExecutionTemplate { metadata, status, .. } = world.api().get(name).await.unwrap();
        status.filter(|status| Some(status.observed_generation) == metadata.generation).ok_or("not checked")
    })
    .await
}

async fn edit(world: &World, name: &str, patch: &str, more: &[&str]) {
    let patch = yaml(patch).to_string();
    world
        .kubectl(&[&["patch", "executiontemplate", name, "--type=merge", "--patch", &patch], more].concat())
        .await
        .unwrap();
}

#[tokio::test]
async fn a_run_keeps_the_template_that_it_started_with_and_its_own_values_win() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&[]).await;
    let call =
        format!("{{name: b, needs: [a], http: {{url: '{}/${{{{ params.x }}}}/${{{{ params.y }}}}'}}}}", endpoint.url);
    let terms = "backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 1}";
    world
        .template(
            "t",
            &format!("{{params: {{x: 1, y: 2}}, {terms}, steps: [{{name: a, event: {{type: go}}}}, {call}]}}"),
        )
        .await;
    world.create("run", "{template: t, params: {y: 3}}").await;
    world.reaches("run", Phase::Tombstoned).await;

    edit(&world, "t", "spec: {params: {x: 9}, steps: [{name: z, sleep: 1d}]}", &[]).await;
    operator.kill().await;
    let _operator = world.operator(&[]).await;
    world.append("run", "{id: e1, type: go}").await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(endpoint.all()[0].path, "/1/3");
}

#[tokio::test]
async fn a_missing_template_blocks_and_its_arrival_resumes() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.create("run", "{template: late, backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 2}}").await;
    assert_eq!(world.reaches("run", Phase::Tombstoned).await.reason, Some(Reason::TemplateMissing));
    world.template("late", "steps: [{name: a, sleep: 0}]").await;
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_bad_template_is_not_ready_as_soon_as_it_is_applied() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.template("t", "steps: [{name: a, sleep: 0}]").await;
    for (spec, field) in [
        ("{schedule: {cron: nightly}}", Some("spec.schedule.cron")),
        ("{schedule: {cron: '0 3 1 1 *', timeZone: Mars}}", Some("spec.schedule.timeZone")),
        (
            "{schedule: {timeZone: Asia/Tokyo}, finally: [{name: b, needs: [c], sleep: 0}]}",
            Some("spec.finally[0].needs"),
        ),
        ("{finally: null}", None),
    ] {
        edit(&world, "t", &format!("spec: {spec}"), &[]).await;
        let status = checked(&world, "t").await;
        let is_ready =
            status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True");
        assert_eq!((is_ready, status.next_scheduled_at.is_some()), (field.is_none(), field.is_none()), "{status:?}");
        assert!(status.message.contains(field.unwrap_or_default()), "{}", status.message);
    }
}

/// Creates the template `t`, whose runs make one call with their scheduled time, and have a `ttl` of zero.
async fn short_lived_template(world: &World, endpoint: &Endpoint, cron: &str) {
    let step = json!({"name": "a", "http": {"url": endpoint.url, "body": "${{ execution.scheduledAt }}"}});
    world.template("t", &format!("{{schedule: {{cron: '{cron}'}}, ttl: {{succeeded: 0}}, steps: [{step}]}}")).await;
}

/// Creates a [`short_lived_template`] that runs once a year. Returns the name of its latest run, and that run's time.
async fn yearly_template(world: &World, endpoint: &Endpoint) -> (String, String) {
    // Once a year, in a month that is half a year away, so that no new time comes due during the test.
    let half_a_year_ago = Timestamp::now() - SignedDuration::from_hours(24 * 182);
    let [year, month] = ["%Y", "%m"].map(|field| half_a_year_ago.strftime(field).to_string());
    let cron = format!("0 0 1 {} *", month.trim_start_matches('0'));
    short_lived_template(world, endpoint, &cron).await;
    (format!("t-{year}{month}01-0000"), format!("{year}-{month}-01T00:00:00+00:00"))
}

/// Makes the latest time of the template `t` due, as downtime would.
async fn miss_times(world: &World) {
    let long_ago = Timestamp::now() - SignedDuration::from_hours(24 * 1000);
    edit(world, "t", &format!("status: {{nextScheduledAt: '{long_ago}'}}"), &["--subresource=status"]).await;
}

/// Has an operator start the run for a missed time, and kills it before it can record that time. Only the lack of that
/// record holds off the run's `ttl`. Returns the run's name and the time.
async fn crash_before_a_missed_time_is_recorded(world: &World, endpoint: &Endpoint) -> (String, String) {
    let (run, missed) = yearly_template(world, endpoint).await;
    miss_times(world).await;

    let proxy = world.cluster.proxy().await;
    proxy.inject(|request| request.contains("executiontemplates/t/status").then(|| reply(500, json!("cut off"))));
    let operator = world.operator_behind(&proxy, &[]).await;
    world.reaches(&run, Phase::Succeeded).await;
    operator.kill().await;
    world.try_patch(&run, yaml("metadata: {annotations: {redrive.dev/keepUntil: null}}")).await.unwrap();
    (run, missed)
}

/// Shortens the time for which a run is kept against a late request, so that only a timer can end it.
async fn stop_keeping(world: &World, run: &str) {
    let annotations = json!({"redrive.dev/keepUntil": Timestamp::now() + SignedDuration::from_secs(1)});
    world.try_patch(run, json!({"metadata": {"annotations": annotations}})).await.unwrap();
}

/// Waits until this run, which is to be deleted at once, has succeeded and is recorded. Then it checks that the request
/// which the proxy has delayed cannot create the run again, and that the run is deleted in the end.
pub async fn outlasts_the_delayed_request(world: &World, run: &str, proxy: &Proxy) {
    world.reaches(run, Phase::Succeeded).await;
    let annotations = eventually(async || {
        let stored = world.executions.get_opt(run).await.unwrap().expect("the run has been deleted too soon");
        let annotations = stored.metadata.annotations.unwrap_or_default();
        (!annotations.contains_key("redrive.dev/unrecorded")).then_some(annotations).ok_or("not recorded")
    })
    .await;
    // Once a later Execution has expired, the operator has had the time to delete the run too.
    world.create("later", "{ttl: {succeeded: 1s}, steps: [{name: a, sleep: 0}]}").await;
    crate::history::is_deleted(world, "later").await;
    assert_eq!(proxy.deliver_delayed_creation().await, 409);

    let kept_for = annotations["redrive.dev/keepUntil"].parse::<Timestamp>().unwrap().duration_since(Timestamp::now());
    assert!((1..=4).contains(&kept_for.as_mins()), "{annotations:?}");
    stop_keeping(world, run).await;
    eventually_equals(0, async || world.names().await.len()).await;
}

#[tokio::test]
async fn a_request_that_arrives_after_its_retry_does_not_run_a_time_again() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let proxy = world.cluster.proxy().await;
    proxy.delay_creations(1);
    let _operator = world.operator_behind(&proxy, &[]).await;
    // Intervals count from 1970, so this is the only time for decades. No earlier leader can have tried to start it.
    let due = Timestamp::now().as_second() + 1;
    eventually_equals(true, async || Timestamp::now().as_second() >= due).await;
    short_lived_template(&world, &endpoint, &format!("@every {due}s")).await;
    checked(&world, "t").await;
    miss_times(&world).await;
    let run = eventually(async || world.names().await.pop().ok_or("no run")).await;

    outlasts_the_delayed_request(&world, &run, &proxy).await;
    assert_eq!(endpoint.all().len(), 1);
}

#[tokio::test]
async fn a_request_that_arrives_after_a_restart_does_not_run_a_time_again() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let (run, _) = yearly_template(&world, &endpoint).await;
    let proxy = world.cluster.proxy().await;
    proxy.delay_creations(usize::MAX);
    let operator = world.operator_behind(&proxy, &[]).await;
    checked(&world, "t").await;
    miss_times(&world).await;
    eventually_equals(true, async || proxy.has_delayed_a_creation()).await;
    operator.kill().await;

    let _operator = world.operator(&[]).await;
    outlasts_the_delayed_request(&world, &run, &proxy).await;
    assert_eq!(endpoint.all().len(), 1);
}

#[tokio::test]
async fn the_history_limit_deletes_a_kept_run_when_its_time_is_over() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let (run, _) = yearly_template(&world, &endpoint).await;
    edit(&world, "t", "spec: {ttl: null, schedule: {historyLimit: 0}}", &[]).await;
    miss_times(&world).await;
    let proxy = world.cluster.proxy().await;
    proxy.delay_creations(1);
    let _operator = world.operator_behind(&proxy, &[]).await;

    outlasts_the_delayed_request(&world, &run, &proxy).await;
}

#[tokio::test]
async fn after_downtime_the_latest_missed_time_runs_once_though_its_record_is_cut_off_and_its_ttl_is_zero() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let (run, missed) = crash_before_a_missed_time_is_recorded(&world, &endpoint).await;

    let _operator = world.operator(&[]).await;
    assert!(checked(&world, "t").await.next_scheduled_at > Some(Timestamp::now()));
    // The run was there already, but the first operator may have had another request for it on its way.
    let annotations = world.executions.get(&run).await.unwrap().metadata.annotations.unwrap();
    let kept_until = annotations["redrive.dev/keepUntil"].parse::<Timestamp>().unwrap();
    assert!(kept_until > Timestamp::now() + SignedDuration::from_mins(1), "{kept_until}");
    stop_keeping(&world, &run).await;
    eventually_equals(0, async || world.names().await.len()).await;
    assert_eq!(Vec::from_iter(endpoint.all().into_iter().map(|call| call.body)), [missed]);
}

#[tokio::test]
async fn a_run_whose_record_is_cut_off_still_expires_when_its_schedule_has_stopped() {
    for stopped in ["{suspend: true}", "null", "{cron: never}"] {
        let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
        let (_, missed) = crash_before_a_missed_time_is_recorded(&world, &endpoint).await;
        edit(&world, "t", &format!("spec: {{schedule: {stopped}}}"), &[]).await;

        let _operator = world.operator(&[]).await;
        eventually_equals(0, async || world.names().await.len()).await;
        assert_eq!(checked(&world, "t").await.last_scheduled_at, Some(missed.parse().unwrap()), "{stopped}");
        assert_eq!(endpoint.all().len(), 1, "{stopped}");
    }
}

#[tokio::test]
async fn ttl_deletes_by_the_outcome_and_never_a_tombstone() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    let stuck = "backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 1}, steps: [{name: a, event: {type: t}}]";
    world.create("tombstoned", &format!("{{ttl: {{succeeded: 0, failed: 0}}, {stuck}}}")).await;
    world.create("failed", "{ttl: {succeeded: 0}, steps: [{name: a, sleep: 0, failIf: 'true'}]}").await;
    world.reaches("tombstoned", Phase::Tombstoned).await;
    world.reaches("failed", Phase::Failed).await;
    world.create("cancelled", &format!("{{ttl: {{failed: 0}}, cancel: true, {stuck}}}")).await;
    world.create("succeeded", "{ttl: {succeeded: 1s}, steps: [{name: a, sleep: 0}]}").await;
    eventually_equals(["failed", "tombstoned"].map(String::from).into(), async || world.names().await).await;
    world.try_patch("failed", yaml("spec: {ttl: {failed: 1ms}}")).await.unwrap();
    eventually_equals(vec!["tombstoned".to_owned()], async || world.names().await).await;
}
