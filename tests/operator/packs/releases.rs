//! Catalogs that a release has stored open whole, and carry on.

use redrive::api::Phase;

use super::*;

on_both!(
    a_stored_catalog_is_kept_and_only_a_new_pack_is_indexed_and_run,
    a_run_that_had_failed_is_recorded_as_such_and_an_old_row_gets_its_partition,
);

/// All that the first release stored.
const TABLES: [&str; 3] = [
    "bucket, key, etag, size, last_modified, state, reason, records, metadata, indexed_at, format, version FROM {t}",
    "* FROM {t}_entries",
    "* FROM {t}_runs",
];

async fn a_stored_catalog_is_kept_and_only_a_new_pack_is_indexed_and_run(database: Database) {
    let dumps = of_each_release(&format!("{}.sql", database.field()));
    for (dump, objects) in dumps.into_iter().zip(objects_stored_an_hour_ago()) {
        let packs = Packs::new(database).await;
        let own =
            |text: &str| text.replace("fixture_table", &packs.table).replace("fixture-bucket", &packs.bucket.name);
        for statement in own(&dump).split_terminator(";\n") {
            database.sql(statement).await;
        }
        let good = include_bytes!("../../../e2e/three-rows.parquet");
        packs.bucket.put("good.parquet", good).await;
        packs.bucket.put("junk.parquet", "junk").await;
        packs.bucket.put("new.parquet", good).await;
        let old_rows = async |table| packs.sql(&format!("SELECT {table} WHERE key != 'new.parquet'")).await;
        let before = futures::future::join_all(TABLES.map(old_rows)).await;
        assert_eq!(Vec::from_iter(before.iter().map(Vec::len)), [2, 1, 1]);

        packs.world.secret(database.field(), json!({"url": database.url()})).await;
        for mut object in own(&objects).replace("http://s3.example", &packs.proxy.url).lines().map(yaml) {
            if object["metadata"]["name"] == database.field() {
                object["metadata"]["name"] = "packs".into();
            }
            if ["packs", "load"].contains(&object["metadata"]["name"].as_str().unwrap()) {
                packs.world.restore(&object).await;
            }
        }
        let _operator = packs.world.operator(&[]).await;
        packs.history.first("packs", |status| status.packs == Some(2)).await;
        eventually_equals(2, async || packs.sql("SELECT key FROM {t}_runs").await.len()).await;
        // A run's rows are stored before its Execution is created.
        eventually_equals(false, async || packs.world.names().await.is_empty()).await;
        let names = packs.world.names().await;
        let [run] = &names[..] else { panic!("an old pack was run again: {names:?}") };
        packs.world.reaches(run, Phase::Succeeded).await;
        let expected = ["good.parquet|1|succeeded|Assumed", "new.parquet|1|succeeded|"].map(str::to_owned).to_vec();
        eventually_equals(expected, async || packs.sql("SELECT key, generation, state, reason FROM {t}_loads").await)
            .await;
        assert_eq!(packs.sql("SELECT key FROM {t}_unloaded").await, [""; 0]);
        let columns = async |key| packs.sql(&format!("SELECT name, type FROM {{t}}_columns WHERE key = '{key}'")).await;
        assert!(!columns("good.parquet").await.is_empty());
        assert_eq!(columns("good.parquet").await, columns("new.parquet").await);
        assert_eq!(futures::future::join_all(TABLES.map(old_rows)).await, before);
        assert_eq!(packs.proxy.count(|line| line.contains("good.parquet") || line.contains("junk.parquet")), 0);
    }
}

async fn a_run_that_had_failed_is_recorded_as_such_and_an_old_row_gets_its_partition(database: Database) {
    const KEY: &str = "dt=1/good.parquet";
    let packs = Packs::new(database).await;
    let dump = of_each_release(&format!("{}.sql", database.field())).remove(0);
    let dump = dump.replace("fixture_table", &packs.table).replace("fixture-bucket", &packs.bucket.name);
    for statement in dump.replace("good.parquet", KEY).split_terminator(";\n") {
        database.sql(statement).await;
    }
    let etag = packs.bucket.put(KEY, include_bytes!("../../../e2e/three-rows.parquet")).await;
    let name = packs.sql("SELECT execution FROM {t}_runs").await.remove(0);
    packs.world.template("load", "steps: [{name: a, sleep: 0, failIf: 'true'}]").await;
    let run = json!({
        "apiVersion": "redrive.dev/v1alpha1",
        "kind": "Execution",
        "metadata": {"name": name, "labels": {"redrive.dev/trigger": "packs"}},
        "spec": {"template": "load", "params": {"pack": {"bucket": packs.bucket.name, "key": KEY, "etag": etag}}},
    });
    packs.world.try_apply(run).await.unwrap();
    let _operator = packs.world.operator(&[]).await;
    packs.world.reaches(&name, Phase::Failed).await;

    packs.create("{format: Parquet, trigger: {template: load}}").await;
    packs.synced().await;
    let unloaded = async || packs.sql("SELECT generation, execution, state, reason FROM {t}_unloaded").await;
    eventually_equals(vec![format!("1|{name}|failed|FailIfTrue")], unloaded).await;
    assert_eq!(yaml(&packs.sql("SELECT partition FROM {t}_unloaded").await[0]), json!({"dt": "1"}));
    packs.trigger(|trigger| (trigger.pending, trigger.active, trigger.stuck) == (0, 0, 1)).await;
    assert_eq!(packs.world.names().await, [name]);
    assert_eq!(packs.sql("SELECT key, records FROM {t}_entries").await, [format!("{KEY}|3")]);
    assert_eq!(
        packs.proxy.count(|line| !is_list(line) && line.contains("good.parquet")),
        0,
        "an archived pack could not be read again"
    );
}
