//! How soon a trigger starts the run for a new pack, whatever it has loaded before, and how few runs batches make.

use std::time::Duration;

use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    figures::{self, Rounds, Target, time},
    harness::{Bucket, Database, Operator, S3},
    namespace::{Namespace, open_watch},
};

const ROUNDS: usize = 9;
/// A trigger looks at its notices once more two seconds after a notification. The next one must not meet that.
const PAUSE: Duration = Duration::from_secs(3);

/// A bucket, and an operator with one PackReconcile whose trigger has a template that does nothing.
struct Lake {
    namespace: Namespace,
    bucket: Bucket,
    operator: Operator,
    database: Database,
    table: String,
    name: String,
}

impl Lake {
    /// Returns after a first pass over so many objects.
    async fn new(database: Database, objects: usize, trigger: Value) -> Self {
        let namespace = Namespace::new("PackReconcile").await;
        let bucket = S3::minio().bucket(&namespace.name).await;
        bucket.fill(0..objects).await;
        let client = &namespace.client;
        for (name, data) in [("s3", S3::keys()), ("catalog", json!({"url": database.url()}))] {
            let secret = json!({"metadata": {"name": name}, "stringData": data});
            client.write(Method::POST, &format!("/api/v1/namespaces/{}/secrets", namespace.name), &secret).await;
        }
        let template = json!({
            "apiVersion": "redrive.dev/v1alpha1",
            "kind": "ExecutionTemplate",
            "metadata": {"name": "load"},
            "spec": {"steps": [{"name": "a", "sleep": 0}]},
        });
        client.write(Method::POST, &namespace.path.replace("packreconciles", "executiontemplates"), &template).await;
        let (operator, table) = (namespace.operator(&[]).await, namespace.name.replace('-', "_"));
        let spec = json!({
            "source": {"bucket": bucket.name, "endpoint": bucket.server.url, "secretRef": {"name": "s3"}},
            "format": "Opaque",
            "catalog": {database.field(): {"secretRef": {"name": "catalog"}, "table": table}},
            "interval": 0,
            "trigger": trigger,
        });
        let (name, _) = namespace.create(&spec).await;
        namespace.reaches(&name, "Synced").await;
        Self { namespace, bucket, operator, database, table, name }
    }

    /// One with so many loaded packs. They are only in the catalog, so no further pass may run.
    async fn with_loaded(database: Database, packs: usize) -> Self {
        let lake = Self::new(database, 0, json!({"template": "load"})).await;
        tokio::time::sleep(PAUSE).await;
        let (tables, numbers, key, time_column, time) = match database {
            Database::Postgres => (
                ["", "_runs", "_loads"],
                format!("generate_series(1, {packs}) AS n"),
                "md5(n::text)",
                "started_at",
                "now()",
            ),
            Database::ClickHouse => {
                let numbers = format!("numbers({packs})");
                (
                    ["_rows", "_run_rows", "_load_rows"],
                    numbers,
                    "lower(hex(MD5(toString(number))))",
                    "started_micros",
                    "1",
                )
            }
        };
        let rest = [
            (
                "size, last_modified, state, reason, metadata, indexed_at, format, version".to_owned(),
                "1, now() AS modified, 'indexed', '', '{}', now() AS indexed, 'Opaque', 2".to_owned(),
            ),
            ("template, execution, started_at".to_owned(), "'load', 'old', now()".to_owned()),
            (
                format!("generation, template, load_template, execution, state, reason, {time_column}"),
                format!("1 AS one, 'load' AS runs, 'load' AS loads, 'old', 'succeeded', '', {time} AS started"),
            ),
        ];
        for (ending, (columns, values)) in tables.iter().zip(rest) {
            let (table, bucket) = (&lake.table, &lake.bucket.name);
            let into = format!("INSERT INTO {table}{ending} (bucket, key, etag, {columns})");
            database.sql(&format!("{into} SELECT '{bucket}', {key}, 'e', {values} FROM {numbers}")).await;
        }
        lake
    }

    /// The milliseconds from the answer to a notification, when the pack's row is stored, to its Execution being seen.
    async fn next_pack(&self, round: usize) -> f64 {
        tokio::time::sleep(PAUSE).await;
        let key = format!("{round}-new");
        self.bucket.put(&key, "x").await;
        let Namespace { client, path, name: namespace, .. } = &self.namespace;
        let mut changes = open_watch(client, &path.replace("packreconciles", "executions")).await;
        let url = format!("{}/v1/namespaces/{namespace}/packreconciles/{}/notify", self.operator.url, self.name);
        let request = self.operator.http.post(url).bearer_auth(&client.token);
        request.body(json!({"keys": [key]}).to_string()).send().await.unwrap().error_for_status().unwrap();
        time(async { while !String::from_utf8_lossy(&changes.next().await.unwrap()).contains(&key) {} }).await
    }

    async fn count(&self, what: &str, table: &str) -> usize {
        self.database.sql(&format!("SELECT count({what}) FROM {}_{table}", self.table)).await[0].parse().unwrap()
    }
}

pub async fn measure() {
    for (database, name) in [(Database::Postgres, "PostgreSQL"), (Database::ClickHouse, "ClickHouse")] {
        let (many, few) = (Lake::with_loaded(database, 1_000_000).await, Lake::with_loaded(database, 1000).await);
        let mut rounds = Rounds::default();
        for round in 0..ROUNDS {
            rounds.0.push((many.next_pack(round).await, few.next_pack(round).await));
        }
        let measure = format!("finding the next pack beside 1,000,000 loaded ones and beside 1,000, in {name}");
        rounds.print(&measure, "ms", Target::AtMost(2.0));
    }

    let lake = Lake::new(Database::Postgres, 10_000, json!({"template": "load", "batch": {"maxPacks": 500}})).await;
    while lake.count("*", "unloaded").await > 0 {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(lake.count("*", "loads").await, 10_000);
    let runs = lake.count("DISTINCT execution", "loads").await;
    figures::print("runs for 10,000 small files in batches of 500", runs as f64, "", Target::AtMost(20.0));
}
