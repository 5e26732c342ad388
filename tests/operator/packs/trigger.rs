//! One Execution for each version of a pack, and no more of them than the trigger allows.

use std::collections::HashSet;

use futures::StreamExt;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use redrive::api::{Execution, Phase, TriggerStatus};

use super::*;

on_both!(
    each_version_runs_once_newest_first_through_a_lost_record,
    old_packs_never_exceed_max_active_and_it_pauses_at_max_stuck,
);

impl Packs {
    /// A template `t` that posts its pack to the endpoint.
    async fn template(&self, endpoint: &Endpoint) {
        let step = json!({"name": "a", "http": {"url": endpoint.url, "body": "${{ params.pack }}"}});
        self.world.template("t", &json!({"ttl": {"succeeded": 0}, "steps": [step]}).to_string()).await;
    }

    pub(super) async fn trigger(&self, holds: impl Fn(&TriggerStatus) -> bool) -> TriggerStatus {
        eventually(async || {
            let trigger = self.api.get("packs").await.unwrap().status.and_then(|status| status.trigger);
            trigger.clone().filter(&holds).ok_or(trigger)
        })
        .await
    }
}

fn keys(calls: &[Received]) -> Vec<String> {
    calls.iter().map(|call| yaml(&call.body)["key"].as_str().unwrap().to_owned()).collect()
}

async fn each_version_runs_once_newest_first_through_a_lost_record(database: Database) {
    let (packs, endpoint) = (Packs::new(database).await, Endpoint::never_done().await);
    let etag = packs.bucket.put("a", "1").await;
    packs.bucket.put("b'?", "22").await;
    packs.create("trigger: {template: t, maxActive: 1}").await;
    let proxy = packs.world.cluster.proxy().await;
    let operator = packs.world.operator_behind(&proxy, &[]).await;
    packs.trigger(|trigger| (trigger.pending, trigger.reason) == (2, Some(PackReason::TemplateMissing))).await;
    packs.world.template("t", "steps: [{name: a, needs: [typo], sleep: 0}]").await;
    packs.trigger(|trigger| (trigger.pending, trigger.reason) == (2, Some(PackReason::TemplateInvalid))).await;
    packs.world.kubectl(&["delete", "executiontemplate", "t"]).await.unwrap();

    // The first Execution is created, and has ended, while its mark stays on; and then its record is lost too.
    proxy.inject(|request| {
        let is_unmarking =
            request.starts_with("PATCH") && request.contains("/executions/") && !request.contains("/status");
        is_unmarking.then(|| reply(500, json!("cut off")))
    });
    packs.template(&endpoint).await;
    eventually_equals(1, async || packs.world.history.count(|status| status.phase == Some(Phase::Succeeded))).await;
    operator.kill().await;
    packs.sql(if database == Database::Postgres { "TRUNCATE {t}_runs" } else { "TRUNCATE TABLE {t}_run_rows" }).await;

    let operator = packs.world.operator(&[]).await;
    let calls = endpoint.receives(2).await;
    assert_eq!(
        yaml(&calls[1].body),
        json!({"bucket": packs.bucket.name, "key": "a", "etag": etag, "size": 1, "records": null, "generation": 1, "partition": {}})
    );
    eventually_equals(0, async || packs.world.names().await.len()).await;

    packs.bucket.put("a", "333").await;
    assert_eq!(packs.notify(&operator, json!({"keys": ["a"]})).await.0, 200);
    endpoint.receives(3).await;
    packs.pass().await;
    packs.trigger(|trigger| *trigger == TriggerStatus::default()).await;
    assert_eq!(keys(&endpoint.all()), ["b'?", "a", "a"]);
    assert_eq!(packs.sql("SELECT key, template FROM {t}_runs").await, ["a|t", "a|t", "b'?|t"]);
}

/// The most Executions that were ever unfinished at once, by the order of the watch.
async fn most_active(api: Api<Execution>, most: &parking_lot::Mutex<usize>) {
    let (mut events, mut active) = (watcher(api, Default::default()).default_backoff().boxed(), HashSet::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(run) | watcher::Event::InitApply(run)) if !run.has_ended() => {
                active.insert(run.name_any())
            }
            Ok(watcher::Event::Apply(run) | watcher::Event::Delete(run)) => active.remove(&run.name_any()),
            _ => continue,
        };
        let mut most = most.lock();
        *most = active.len().max(*most);
    }
}

async fn old_packs_never_exceed_max_active_and_it_pauses_at_max_stuck(database: Database) {
    const PACKS: usize = 5000;
    let (packs, mended, most) = (Packs::new(database).await, Gate::default(), parking_lot::Mutex::new(0));
    let endpoint = Endpoint::start({
        let mended = mended.clone();
        move |_| std::future::ready(reply(if mended.is_open() { 200 } else { 400 }, json!({})))
    })
    .await;
    packs.bucket.fill(0..PACKS).await;
    packs.template(&endpoint).await;
    packs.create("{}").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;

    let run = async {
        packs.patch(yaml("spec: {trigger: {template: t, maxActive: 50, maxStuck: 60}}")).await;
        let paused = packs.trigger(|trigger| trigger.reason == Some(PackReason::MaxStuck) && trigger.active == 0).await;
        assert!((60..110).contains(&paused.stuck) && paused.stuck + paused.pending == PACKS as u64, "{paused:?}");
        packs.pass().await;
        assert_eq!(packs.world.names().await.len() as u64, paused.stuck);

        mended.open();
        packs.world.executions.delete_collection(&Default::default(), &Default::default()).await.unwrap();
        endpoint.receives(500).await;
        operator.kill().await;
        let _operator = packs.world.operator(&[]).await;
        for left in (0..PACKS).step_by(500).rev() {
            packs.trigger(|trigger| trigger.pending <= left as u64).await;
        }
        packs.trigger(|trigger| trigger.active == 0).await;
    };
    tokio::select! {
        () = run => {}
        () = most_active(packs.world.executions.clone(), &most) => unreachable!(),
    }
    assert!((2..=50).contains(&*most.lock()), "{most:?}");
    // A call that the kill cut off is sent again, under the same key.
    let calls = endpoint.all();
    let runs: HashSet<_> = calls.iter().map(|call| call.header("idempotency-key")).collect();
    assert_eq!((runs.len(), HashSet::<String>::from_iter(keys(&calls)).len()), (PACKS, PACKS));
}

#[tokio::test]
async fn since_leaves_older_packs_out_and_suspend_holds_the_others_back() {
    let (packs, endpoint) = (Packs::new(Database::Postgres).await, Endpoint::never_done().await);
    packs.bucket.fill(0..3).await;
    packs.template(&endpoint).await;
    packs.create("trigger: {template: t, suspend: true}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.trigger(|trigger| (trigger.pending, trigger.reason) == (3, Some(PackReason::Suspended))).await;
    packs.patch(yaml("spec: {trigger: {suspend: false, since: '2999-01-01T00:00:00Z'}}")).await;
    packs.trigger(|trigger| *trigger == TriggerStatus::default()).await;
    assert_eq!(endpoint.all().len(), 0);
}
