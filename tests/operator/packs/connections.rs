//! Connections to the catalog: how many there are, and what may stand in between.

use futures::future::join_all;

use super::*;

on_both!(notifications_share_their_connections);

async fn notifications_share_their_connections(database: Database) {
    let packs = Packs::new(database).await;
    let url: url::Url = database.url().parse().unwrap();
    let server = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
    let relay = Relay::start(&server).await;
    packs.world.change_secret("catalog", json!({"url": database.url().replace(&server, &relay.address)})).await;
    packs.create("{}").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.bucket.put("a", "x").await;
    let notify = async || packs.notify(&operator, json!({"keys": ["a"]})).await.0;
    for _ in 0..10 {
        assert_eq!(join_all((0..4).map(|_| notify())).await, [200; 4]);
    }
    assert!(relay.heads().len() < 30, "40 notifications made {} connections", relay.heads().len());
    if database == Database::Postgres {
        relay.silence_open_connections();
        assert_eq!(notify().await, 200, "a dead connection was used");
    }
}

#[tokio::test]
async fn a_catalog_and_its_trigger_work_through_pgbouncer() {
    let packs = Packs::new(Database::Postgres).await;
    packs.world.change_secret("catalog", json!({"url": server("PGBOUNCER_URL")})).await;
    let insert = format!("INSERT INTO {}_loaded VALUES ($1)", packs.table);
    let sql = json!({"postgres": {"secretRef": {"name": "catalog"}}, "query": insert, "args": ["${{ params.pack.key }}"], "exactlyOnce": true});
    packs.sql("CREATE TABLE {t}_loaded (key text)").await;
    packs.world.template("load", &json!({"steps": [{"name": "insert", "sql": sql}]}).to_string()).await;
    for key in ["a.parquet", "b.parquet"] {
        packs.bucket.put(key, samples::parquet(&[&[1]])).await;
    }
    packs.create("{format: Parquet, trigger: {template: load}}").await;
    let operator = packs.world.operator(&[]).await;
    assert_eq!(packs.synced().await.packs, Some(2));
    packs.bucket.put("c.parquet", samples::parquet(&[&[1]])).await;
    assert_eq!(packs.notify(&operator, json!({"keys": ["c.parquet"]})).await.0, 200);
    let loaded = async || packs.sql("SELECT key FROM {t}_loaded").await.join(" ");
    eventually_equals("a.parquet b.parquet c.parquet".to_owned(), loaded).await;
}
