//! A pass that failed, or that missed one pack, is never logged and forgotten.

use jiff::SignedDuration;

use super::*;

#[tokio::test]
async fn a_listing_that_fails_at_start_is_made_good_by_the_same_process() {
    let packs = Packs::new(Database::Postgres).await;
    packs.create("{}").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;
    operator.kill().await;

    packs.bucket.put("uploaded-while-down", "x").await;
    packs.proxy.inject(|_| Some(s3_error(500, "InternalError")));
    let operator = packs.world.operator(&[]).await;
    assert!(!packs.owed(PackReason::ListFailed).await.standing.holds("Ready"));
    packs.proxy.heal();
    packs.history.first("packs", |status| !status.owed && status.packs == Some(1)).await;
    assert_eq!(packs.states().await, ["uploaded-while-down|indexed"]);
    let outcome = async |name, outcome| operator.scrape().await.get(name, &[&packs.world.namespace, outcome]);
    eventually_equals(Some(1.0), async || outcome("redrive_pack_passes_total", "finished").await).await;
    assert!(outcome("redrive_pack_passes_total", "owed").await >= Some(1.0));
    assert_eq!(outcome("redrive_packs_total", "indexed").await, Some(1.0));
}

#[tokio::test]
async fn an_object_that_refuses_every_head_is_retried_on_the_backoff_while_the_rest_goes_on() {
    let packs = Packs::new(Database::Postgres).await;
    for key in ["a", "locked", "z"] {
        packs.bucket.put(key, "x").await;
    }
    packs
        .proxy
        .inject(|line| (line.starts_with("HEAD") && line.contains("locked")).then(|| s3_error(403, "AccessDenied")));
    packs.create("{interval: 10ms, backoff: {pollInterval: 100ms, maxBackoff: 800ms}}").await;
    let operator = packs.world.operator(&[]).await;
    let owed = packs.owed(PackReason::HeadFailed).await;
    assert_eq!((owed.problems[0].key.as_str(), owed.last_pass.unwrap().tally.indexed), ("locked", 2));
    packs.bucket.put("notified", "x").await;
    assert_eq!(packs.notify(&operator, json!({"keys": ["notified"]})).await.0, 200);
    assert_eq!(packs.states().await, ["a|indexed", "notified|indexed", "z|indexed"]);

    packs.history.first("packs", |status| status.standing.budget.noops() == 5).await;
    let mut passes: Vec<_> = packs.history.of("packs").into_iter().filter_map(|status| status.last_pass).collect();
    passes.dedup();
    for ([before, after], millis) in passes.array_windows().zip([200, 400, 800, 800]) {
        assert!(after.started_at.duration_since(before.finished_at.unwrap()) >= SignedDuration::from_millis(millis));
    }
    packs.proxy.heal();
    assert_eq!(packs.synced().await.packs, Some(4));
}

#[tokio::test]
async fn a_pack_that_the_catalog_refuses_leaves_the_pass_owed_and_keeps_out_no_other() {
    let packs = Packs::new(Database::Postgres).await;
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.sql("ALTER TABLE {t} ADD CONSTRAINT picky CHECK (key <> 'refused')").await;
    for key in ["a", "refused", "z"] {
        packs.bucket.put(key, "x").await;
    }
    packs.patch(new_request()).await;
    assert!(packs.owed(PackReason::IndexFailed).await.standing.message.contains("picky"));
    assert_eq!(packs.states().await, ["a|indexed", "z|indexed"]);
    packs.sql("ALTER TABLE {t} DROP CONSTRAINT picky").await;
    packs.history.first("packs", |status| !status.owed && status.packs == Some(3)).await;
}

#[tokio::test]
async fn a_kill_between_entries_and_row_loses_nothing_in_clickhouse() {
    let packs = Packs::new(Database::ClickHouse).await;
    packs.bucket.put("a.parquet", samples::parquet(&[&[1], &[2]])).await;
    let direct: url::Url = packs.database.url().parse().unwrap();
    let proxy = Proxy::start(&direct.origin().ascii_serialization(), None).await;
    let through = direct
        .as_str()
        .replace(&format!(":{}", direct.port().unwrap()), &format!(":{}", proxy.url.rsplit(':').next().unwrap()));
    packs.world.secret("proxied", json!({"uri": through})).await;
    let is_row = |line: &str| line.contains("INSERT") && line.contains("_rows") && !line.contains("_entry_rows");
    proxy.inject_async(move |line| async move { if is_row(&line) { std::future::pending().await } else { None } });
    packs.create("{format: Parquet, catalog: {clickhouse: {secretRef: {name: proxied}}}}").await;
    let operator = packs.world.operator(&[]).await;
    eventually_equals(1, async || proxy.count(is_row)).await;
    operator.kill().await;
    assert_eq!(packs.sql("SELECT count() FROM {t}_entry_rows").await, ["2"]);
    after_the_kill(&packs, async || proxy.heal()).await;
}

#[tokio::test]
async fn a_kill_between_entries_and_row_loses_nothing_in_postgres() {
    let packs = Packs::new(Database::Postgres).await;
    packs.create("format: Parquet").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.sql("CREATE FUNCTION {t}_stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(5); RETURN NULL; END'").await;
    packs.sql("CREATE TRIGGER stall AFTER INSERT ON {t}_entries EXECUTE FUNCTION {t}_stall()").await;
    packs.bucket.put("a.parquet", samples::parquet(&[&[1], &[2]])).await;
    packs.patch(new_request()).await;
    let stalled = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%{t}_entries%'";
    eventually_equals(1, async || packs.sql(stalled).await.len()).await;
    operator.kill().await;
    after_the_kill(&packs, async || _ = packs.sql("DROP TRIGGER stall ON {t}_entries").await).await;
}

async fn after_the_kill(packs: &Packs, heal: impl AsyncFnOnce()) {
    let visible = async || (packs.states().await, packs.sql("SELECT ordinal FROM {t}_entries").await);
    assert_eq!(visible().await, (vec![], vec![]));
    heal().await;
    let _operator = packs.world.operator(&[]).await;
    assert_eq!(packs.owed(PackReason::Interrupted).await.standing.budget.noops(), 1);
    packs.history.first("packs", |status| !status.owed && status.packs == Some(1)).await;
    assert_eq!(visible().await, (vec!["a.parquet|indexed".to_owned()], vec!["0".to_owned(), "1".to_owned()]));
}

#[tokio::test]
async fn the_budget_and_the_tombstone_outlive_a_killed_operator() {
    let packs = Packs::new(Database::Postgres).await;
    packs.proxy.inject(|_| Some(s3_error(403, "AccessDenied")));
    packs.create("{backoff: {pollInterval: 1s, maxBackoff: 2s}, giveUp: {maxNoops: 3}}").await;
    for noops in [1, 2] {
        let operator = packs.world.operator(&[]).await;
        packs.history.first("packs", |status| status.standing.budget.noops() == noops).await;
        operator.kill().await;
    }
    let operator = packs.world.operator(&[]).await;
    let tombstoned = packs.history.first("packs", |status| status.phase == Some(PackPhase::Tombstoned)).await;
    assert_eq!((packs.listings(), tombstoned.owed, tombstoned.reason), (3, true, Some(PackReason::ListFailed)));
    operator.kill().await;

    packs.proxy.heal();
    packs.bucket.put("a", "x").await;
    let operator = packs.world.operator(&[]).await;
    eventually_equals(Some(1.0), async || {
        operator.scrape().await.get("redrive_drive_total", &["PackReconcile", "tombstone_skip"])
    })
    .await;
    assert_eq!(packs.notify(&operator, json!({"keys": ["a"]})).await.0, 200);
    assert_eq!((packs.listings(), packs.api.get("packs").await.unwrap().status), (3, Some(tombstoned)));
    assert!(!packs.pass().await.standing.is_tombstoned());
}

#[tokio::test]
async fn a_lease_keeps_two_passes_apart_and_losing_it_ends_a_pass() {
    let packs = Packs::new(Database::Postgres).await;
    let gate = Gate::default();
    let held = gate.clone();
    packs.proxy.inject_async(move |_| {
        let held = held.clone();
        async move { (held.opened().await, None).1 }
    });
    packs.create("backoff: {pollInterval: 1h}").await;
    let _operator = packs.world.operator(&[]).await;
    eventually_equals(1, async || packs.listings()).await;
    packs.create_named("twin", "{}").await;
    let refused = packs.history.first("twin", |status| status.reason == Some(PackReason::LeaseHeld)).await;
    assert!(refused.standing.message.contains("is held by packs"));

    packs.world.kubectl(&["delete", "lease", &refused.lease.unwrap()]).await.unwrap();
    assert!(packs.owed(PackReason::LeaseHeld).await.standing.message.contains("was lost"));
    gate.open();
    packs.history.first("twin", |status| status.phase == Some(PackPhase::Synced)).await;
}

#[tokio::test]
async fn a_store_that_hangs_is_a_failure_and_a_long_pass_shows_its_progress() {
    let packs = Packs::new(Database::Postgres).await;
    for key in ["fine", "silent"] {
        packs.bucket.put(key, "x").await;
    }
    packs.proxy.inject_async(async |line| if line.contains("silent") { std::future::pending().await } else { None });
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs
        .history
        .first("packs", |status| status.current_pass.as_ref().is_some_and(|pass| pass.tally.indexed == 1))
        .await;
    assert!(packs.owed(PackReason::HeadFailed).await.standing.message.contains("did not answer in time"));

    packs.patch(yaml("spec: {suspend: true}")).await;
    let suspended = packs.history.first("packs", |status| status.phase == Some(PackPhase::Suspended)).await;
    assert_eq!((suspended.current_pass, suspended.owed), (None, true));
}
