//! What a trigger loads, in what order and how often, and what its ledger says of that.

use std::time::Duration;

use super::{warehouse::Warehouse, *};

on_both!(
    restored_content_is_loaded_again_and_never_beside_another_run,
    a_failure_outlives_its_ttl_and_is_reloaded_on_request,
    a_directory_waits_for_its_marker_and_is_loaded_whole,
    a_batch_keeps_its_members_through_a_crash,
    a_request_that_arrives_late_does_not_load_a_pack_again,
);

impl Packs {
    /// Waits until a query gives these rows.
    async fn shows(&self, sql: &str, rows: &[&str]) {
        eventually_equals(Vec::from_iter(rows.iter().map(|row| row.to_string())), async || self.sql(sql).await).await;
    }

    async fn put_and_notify(&self, operator: &Operator, key: &str, bytes: &str) {
        self.bucket.put(key, bytes).await;
        assert_eq!(self.notify(operator, json!({"keys": [key]})).await.0, 200);
    }

    /// Writes an object again until it has a later modification time, which has only whole seconds.
    async fn touch(&self, key: &str, bytes: &str) {
        let head = || self.bucket.client.head_object().bucket(&self.bucket.name).key(key).send();
        let before = head().await.unwrap().last_modified;
        eventually_equals(true, async || {
            self.bucket.put(key, bytes).await;
            head().await.unwrap().last_modified != before
        })
        .await;
    }
}

async fn restored_content_is_loaded_again_and_never_beside_another_run(database: Database) {
    let packs = Packs::new(database).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    let first = packs.bucket.put("t/a", "A").await;
    packs.bucket.put("t/_temporary/0/a", "A").await;
    packs.bucket.put("t/scratch/a", "A").await;
    packs.create("{source: {exclude: ['**/scratch/**']}, trigger: {template: load, onDelete: unload}}").await;
    let operator = packs.world.operator(&[]).await;
    packs.trigger(|trigger| trigger.skipped_work_files == 1).await;
    warehouse.has_had(&["load t/a"]).await;
    packs.shows("SELECT key, state, reason FROM {t}_unloaded", &["t/_temporary/0/a|pending|WorkFile"]).await;

    warehouse.is_held.send_replace(true);
    packs.put_and_notify(&operator, "t/a", "B").await;
    warehouse.has_had(&["load t/a"; 2]).await;
    packs.put_and_notify(&operator, "t/a", "A").await;
    packs.trigger(|trigger| (trigger.pending, trigger.active) == (1, 1)).await;
    assert_eq!(warehouse.runs().len(), 2);
    warehouse.is_held.send_replace(false);
    let loads = "SELECT generation, template, state FROM {t}_loads WHERE finished_at IS NOT NULL";
    packs.shows(loads, &["1|load|succeeded", "2|load|succeeded", "3|load|succeeded"]).await;
    assert_eq!(warehouse.state.lock().contents["t/a"], first);

    // The same bytes with a later time are no news. After they were missing, they are.
    packs.touch("t/a", "A").await;
    packs.pass().await;
    packs.bucket.delete("t/a").await;
    packs.pass().await;
    warehouse.has_had(&["load t/a", "load t/a", "load t/a", "unload t/a"]).await;
    packs.put_and_notify(&operator, "t/a", "A").await;
    let later = "SELECT generation, template, state FROM {t}_loads WHERE ordinal > 3";
    packs.shows(later, &["3|unload|succeeded", "4|load|succeeded"]).await;

    packs
        .sql(if database == Database::Postgres { "DELETE FROM {t}_runs" } else { "TRUNCATE TABLE {t}_run_rows" })
        .await;
    packs.pass().await;
    packs.shows(later, &["3|unload|succeeded", "4|load|succeeded", "4|load|succeeded"]).await;
    assert_eq!(warehouse.runs().len(), 6);
}

async fn a_failure_outlives_its_ttl_and_is_reloaded_on_request(database: Database) {
    let packs = Packs::new(database).await;
    let warehouse = Warehouse::of(&packs, json!({"succeeded": 0, "failed": 0})).await;
    packs.bucket.put("good", "x").await;
    packs.create("trigger: {template: load}").await;
    let operator = packs.world.operator(&[]).await;
    warehouse.has_had(&["load good"]).await;
    warehouse.state.lock().is_broken = true;
    packs.put_and_notify(&operator, "bad", "x").await;
    packs
        .shows("SELECT key, state, reason FROM {t}_unloaded WHERE message LIKE '%422%'", &["bad|failed|CallFailed"])
        .await;
    eventually_equals(0, async || packs.world.names().await.len()).await;

    warehouse.state.lock().is_broken = false;
    assert_eq!(packs.world.redrive(&["reload", "packs", "--failed"]).await, "packreconcile/packs: reload requested\n");
    warehouse.has_had(&["load good", "load bad", "load bad"]).await;
    packs.shows("SELECT key FROM {t}_unloaded", &[]).await;
    packs.world.redrive(&["reload", "packreconcile/packs", "--prefix", "g", "--since", "1d"]).await;
    warehouse.has_had(&["load good", "load bad", "load bad", "load good"]).await;
    // A reload that fails may have replaced some of what the earlier load wrote.
    warehouse.state.lock().is_broken = true;
    packs.world.redrive(&["reload", "packs", "--prefix", "b"]).await;
    packs.shows("SELECT key, state FROM {t}_unloaded", &["bad|failed"]).await;
    let annotations = packs.api.get("packs").await.unwrap().metadata.annotations.unwrap();
    assert!(!annotations.keys().any(|name| name.starts_with("reload.")), "{annotations:?}");
}

async fn a_directory_waits_for_its_marker_and_is_loaded_whole(database: Database) {
    let packs = Packs::new(database).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    packs.bucket.put("dt=1/a.csv", "x").await;
    packs.bucket.put("dt=1/below/z.csv", "x").await;
    packs.create("{source: {suffix: .csv}, trigger: {template: load, marker: _SUCCESS}}").await;
    let operator = packs.world.operator(&[]).await;
    packs.trigger(|trigger| (trigger.pending, trigger.awaiting_marker) == (0, 2)).await;

    // The notification of this pack is lost, and that of the marker is not.
    packs.bucket.put("dt=1/b.csv", "x").await;
    packs.put_and_notify(&operator, "dt=1/_SUCCESS", "").await;
    warehouse.has_had(&["load dt=1/a.csv+dt=1/b.csv"]).await;
    let params = warehouse.last_params();
    assert_eq!((&params["directory"], &params["packs"][1]["partition"]), (&json!("dt=1/"), &json!({"dt": "1"})));
    let partition = packs.sql("SELECT partition FROM {t} WHERE key = 'dt=1/a.csv'").await;
    assert_eq!(yaml(&partition[0]), json!({"dt": "1"}));

    packs.touch("dt=1/_SUCCESS", "").await;
    assert_eq!(packs.pass().await.packs, Some(3));
    warehouse.has_had(&["load dt=1/a.csv+dt=1/b.csv"; 2]).await;
    packs.shows("SELECT key, state FROM {t}_unloaded", &["dt=1/below/z.csv|pending"]).await;
}

async fn a_batch_keeps_its_members_through_a_crash(database: Database) {
    let packs = Packs::new(database).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    for key in ["b", "c", "d"] {
        packs.bucket.put(key, "x").await;
    }
    packs.create("trigger: {template: load, order: OldestFirst, maxActive: 1, batch: {maxPacks: 2, maxBytes: 1Gi, maxWait: 1h}}").await;
    let proxy = packs.world.cluster.proxy().await;
    proxy.inject(|request| {
        (request.starts_with("POST") && request.contains("/executions")).then(|| reply(500, json!("no")))
    });
    let operator = packs.world.operator_behind(&proxy, &[]).await;
    packs.trigger(|trigger| trigger.reason == Some(PackReason::StartFailed)).await;
    operator.kill().await;

    // With another order and another size, a batch that was formed anew would have other members.
    packs.patch(yaml("spec: {trigger: {order: NewestFirst, batch: {maxPacks: 3}}}")).await;
    let _operator = packs.world.operator(&[]).await;
    warehouse.has_had(&["load c+b"]).await;
    packs.trigger(|trigger| (trigger.pending, trigger.active, trigger.reason) == (1, 0, None)).await;
    packs.patch(yaml("spec: {trigger: {batch: {maxWait: 2s}}}")).await;
    warehouse.has_had(&["load c+b", "load d"]).await;
}

async fn a_request_that_arrives_late_does_not_load_a_pack_again(database: Database) {
    let packs = Packs::new(database).await;
    let warehouse = Warehouse::of(&packs, json!({"succeeded": 0})).await;
    packs.create("trigger: {template: load}").await;
    let proxy = packs.world.cluster.proxy().await;
    let operator = packs.world.operator_behind(&proxy, &[]).await;
    packs.synced().await;
    let outlasts_the_delayed_request = async |key: &str| {
        let query = format!("SELECT execution FROM {{t}}_loads WHERE key = '{key}'");
        let run = eventually(async || packs.sql(&query).await.pop().ok_or("no load")).await;
        crate::templates::outlasts_the_delayed_request(&packs.world, &run, &proxy).await;
    };

    proxy.delay_creations(1);
    packs.put_and_notify(&operator, "retried", "x").await;
    outlasts_the_delayed_request("retried").await;

    proxy.delay_creations(usize::MAX);
    packs.put_and_notify(&operator, "taken-over", "x").await;
    eventually_equals(true, async || proxy.has_delayed_a_creation()).await;
    operator.kill().await;
    let operator = packs.world.operator(&[]).await;
    outlasts_the_delayed_request("taken-over").await;

    // A run that the first request creates is not kept.
    packs.put_and_notify(&operator, "usual", "x").await;
    warehouse.has_had(&["load retried", "load taken-over", "load usual"]).await;
    eventually_equals(0, async || packs.world.names().await.len()).await;
}

#[tokio::test]
async fn retries_and_reruns_keep_to_max_active_and_the_pause_is_shown() {
    let packs = Packs::new(Database::Postgres).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    warehouse.state.lock().is_broken = true;
    packs.bucket.fill(0..5).await;
    packs.create("trigger: {template: load, maxActive: 1, maxStuck: 4}").await;
    let operator = packs.world.operator(&[]).await;
    packs.trigger(|trigger| (trigger.reason, trigger.active) == (Some(PackReason::MaxStuck), 0)).await;
    let standing = packs.api.get("packs").await.unwrap().status.unwrap().standing;
    assert!(standing.holds("Ready") && !standing.holds("Triggering"));
    assert_eq!(standing.condition("Triggering").unwrap().reason, "MaxStuck");
    let series = async |name: &str| operator.scrape().await.get(&format!("redrive_trigger_{name}"), &["packs"]);
    eventually_equals((Some(1.0), Some(1.0)), async || (series("paused").await, series("pending").await)).await;
    assert!(series("oldest_pending_timestamp_seconds").await > Some(0.0));

    warehouse.state.lock().is_broken = false;
    warehouse.is_held.send_replace(true);
    let failed = packs.world.names().await;
    packs.world.redrive(&["retry", &failed[0], &failed[1]]).await;
    packs.world.redrive(&["rerun", &failed[2], &failed[3]]).await;
    warehouse.endpoint.receives(5).await;
    packs.trigger(|trigger| (trigger.active, trigger.pending) == (1, 4)).await;
    assert_eq!(warehouse.runs().len(), 5);
    warehouse.is_held.send_replace(false);
    packs.shows("SELECT state, count(*) FROM {t}_loads GROUP BY state", &["failed|4", "succeeded|5"]).await;
    packs.shows("SELECT key FROM {t}_unloaded", &[]).await;
    packs.trigger(|trigger| *trigger == Default::default()).await;
    assert!(packs.api.get("packs").await.unwrap().status.unwrap().standing.holds("Triggering"));

    packs.api.delete("packs", &Default::default()).await.unwrap();
    eventually_equals(None, async || series("paused").await).await;
}

#[tokio::test]
async fn a_key_waits_for_the_run_of_a_pack_reconcile_that_had_another_name() {
    let packs = Packs::new(Database::Postgres).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    warehouse.is_held.send_replace(true);
    packs.bucket.put("a", "A").await;
    packs.create_named("earlier", "trigger: {template: load}").await;
    let _operator = packs.world.operator(&[]).await;
    warehouse.has_had(&["load a"]).await;
    packs.api.delete("earlier", &Default::default()).await.unwrap();

    let newer = packs.bucket.put("a", "B").await;
    packs.bucket.put("b", "B").await;
    packs.create("trigger: {template: load}").await;
    packs.trigger(|trigger| (trigger.pending, trigger.active) == (1, 1)).await;
    warehouse.has_had(&["load a", "load b"]).await;
    warehouse.is_held.send_replace(false);
    warehouse.has_had(&["load a", "load b", "load a"]).await;
    assert_eq!(warehouse.state.lock().contents["a"], newer);
}

#[tokio::test]
async fn a_directory_that_cannot_be_read_holds_up_no_other() {
    let packs = Packs::new(Database::Postgres).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    for key in ["first/a", "first/_SUCCESS", "second/a", "second/_SUCCESS"] {
        packs.bucket.put(key, "x").await;
    }
    packs.proxy.inject(|line| (is_list(line) && line.contains("prefix=first")).then(|| s3_error(403, "AccessDenied")));
    packs.create("trigger: {template: load, marker: _SUCCESS, order: OldestFirst, maxActive: 1}").await;
    let _operator = packs.world.operator(&[]).await;
    warehouse.has_had(&["load second/a"]).await;
    packs.trigger(|trigger| trigger.reason == Some(PackReason::ListFailed)).await;
    packs.proxy.heal();
    warehouse.has_had(&["load second/a", "load first/a"]).await;
}

#[tokio::test]
async fn a_source_that_matches_nothing_says_why_and_a_narrowed_one_loads_no_old_row() {
    let packs = Packs::new(Database::Postgres).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    for key in ["new/a.csv", "old/a.csv"] {
        packs.bucket.put(key, "x").await;
    }
    packs.create("source: {suffix: '*.csv'}").await;
    let operator = packs.world.operator(&[]).await;
    let message = packs.synced().await.standing.message;
    assert!(message.starts_with(r#"no packs: 2 objects were listed; the suffix "*.csv" leaves out 2"#), "{message}");
    packs.patch(yaml("spec: {source: {suffix: .csv, prefix: absent/}}")).await;
    assert_eq!(packs.pass().await.standing.message, r#"no packs: 0 objects were listed under the prefix "absent/""#);
    packs.put_and_notify(&operator, "absent/a.csv", "x").await;
    packs.history.first("packs", |status| status.packs == Some(1) && status.standing.message.is_empty()).await;
    packs.bucket.delete("absent/a.csv").await;
    packs.patch(yaml("spec: {source: {prefix: '', include: ['[a']}}")).await;
    assert!(packs.owed(PackReason::InvalidSpec).await.standing.message.starts_with("spec.source.include[0]"));
    packs.patch(yaml("spec: {source: {include: null}}")).await;
    assert_eq!(packs.pass().await.packs, Some(2));

    packs.patch(yaml("spec: {source: {prefix: new/}, trigger: {template: load}}")).await;
    packs.shows("SELECT key FROM {t}_unloaded", &["old/a.csv"]).await;
    packs.trigger(|trigger| *trigger == Default::default()).await;
    assert_eq!(warehouse.runs(), ["load new/a.csv"]);
}

#[tokio::test]
async fn two_that_write_the_same_keys_differently_both_say_so() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.put("a.parquet", samples::parquet(&[&[1]])).await;
    packs.create("interval: 300ms").await;
    packs.create_named("other", "{interval: 300ms, format: Parquet}").await;
    let _operator = packs.world.operator(&[]).await;
    for (name, other) in [("packs", "other"), ("other", "packs")] {
        let status = packs.history.first(name, |status| status.standing.message.contains("another format")).await;
        assert!(status.standing.message.contains(&format!("{}/{other} ", packs.world.namespace)));
        assert_eq!(status.problems[0].reason, PackReason::Conflict);
    }
}

#[tokio::test]
async fn a_load_that_is_retried_from_the_history_reaches_the_ledger() {
    let packs = Packs::new(Database::Postgres).await;
    let warehouse = Warehouse::of(&packs, json!({"failed": "0"})).await;
    warehouse.state.lock().is_broken = true;
    packs.bucket.put("a", "A").await;
    packs.create("trigger: {template: load}").await;
    let (_history, operator) = crate::history::with_history(&packs.world, &[]).await;
    warehouse.endpoint.receives(1).await;
    packs.shows("SELECT state FROM {t}_loads", &["failed"]).await;
    let failed = packs.sql("SELECT execution FROM {t}_loads").await.remove(0);
    crate::history::is_deleted(&packs.world, &failed).await;

    warehouse.state.lock().is_broken = false;
    packs.world.redrive(&["retry", &failed, "--operator-url", &operator.url]).await;
    packs.shows("SELECT state FROM {t}_loads ORDER BY state", &["failed", "succeeded"]).await;
    packs.shows("SELECT key FROM {t}_unloaded", &[]).await;
}

#[tokio::test]
async fn a_leader_whose_lease_has_run_out_plans_no_batch() {
    let packs = Packs::new(Database::Postgres).await;
    let warehouse = Warehouse::of(&packs, json!({})).await;
    packs.create("{trigger: {template: load, batch: {maxPacks: 2, maxWait: 25s}}}").await;
    let proxy = packs.world.cluster.proxy().await;
    let flags = ["--leader-elect", "--leader-elect-lease", &packs.world.namespace];
    let leader = packs.world.operator_behind(&proxy, &flags).await;
    packs.pass().await;
    packs.put_and_notify(&leader, "t/a", "A").await;
    let well_past_max_wait = tokio::time::sleep(Duration::from_secs(28));
    packs.trigger(|trigger| trigger.pending == 1).await;

    proxy.inject(|_| Some(reply(503, json!("no"))));
    leader.logs("no longer the leader").await;
    well_past_max_wait.await;
    assert_eq!(packs.sql("SELECT key FROM {t}_loads").await, [""; 0]);

    proxy.heal();
    packs.shows("SELECT key, state FROM {t}_loads", &["t/a|succeeded"]).await;
    assert_eq!(warehouse.runs().len(), 1);
}
