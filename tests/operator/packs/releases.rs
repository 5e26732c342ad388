//! Catalogs that a release has stored open whole, and carry on.

use redrive::api::Phase;

use super::*;

on_both!(a_stored_catalog_is_kept_and_only_a_new_pack_is_indexed_and_run);

const TABLES: [&str; 3] = ["{t}", "{t}_entries", "{t}_runs"];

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
        let old_rows = async |table| packs.sql(&format!("SELECT * FROM {table} WHERE key != 'new.parquet'")).await;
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
        let [run] = &packs.world.names().await[..] else { panic!("an old pack was run again") };
        packs.world.reaches(run, Phase::Succeeded).await;
        assert_eq!(futures::future::join_all(TABLES.map(old_rows)).await, before);
        assert_eq!(packs.proxy.count(|line| line.contains("good.parquet") || line.contains("junk.parquet")), 0);
    }
}
