//! PackReconcile, against a real bucket and a real database, with a proxy in front of the bucket.

/// Runs each of these functions of a [`Database`] as a test on both.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn postgres() {
                super::$test(super::Database::Postgres).await;
            }

            #[tokio::test]
            async fn clickhouse() {
                super::$test(super::Database::ClickHouse).await;
            }
        }
    )+};
}

mod access;
mod cli;
mod connections;
mod corpus;
mod example;
mod guards;
mod indexing;
mod limits;
mod listing;
mod loads;
mod notify;
mod promise;
mod property;
mod queue;
mod releases;
mod samples;
mod stores;
mod trigger;
mod warehouse;

use axum::response::{IntoResponse, Response};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use redrive::api::{PackPhase, PackReason, PackReconcile, PackReconcileStatus, REQUESTED_AT};
use serde_json::{Value, json};

use crate::harness::*;

/// A namespace with the Secrets for one PackReconcile, which is named `packs`.
struct Packs {
    world: World,
    bucket: Bucket,
    proxy: Proxy,
    database: Database,
    table: String,
    api: Api<PackReconcile>,
    history: History<PackReconcile>,
}

impl Packs {
    async fn new(database: Database) -> Self {
        Self::on(World::new().await, S3::minio(), database).await
    }

    async fn on(world: World, s3: S3, database: Database) -> Self {
        let (proxy, api) =
            (Proxy::start(&s3.url, None).await, Api::namespaced(world.cluster.client.clone(), &world.namespace));
        world.secret("s3", S3::keys()).await;
        world.secret("catalog", json!({"url": database.url()})).await;
        let (bucket, table) = (s3.bucket(&world.namespace).await, world.namespace.replace('-', "_"));
        Self { history: History::watch(api.clone()).await, world, bucket, proxy, database, table, api }
    }

    /// Creates it, with this YAML merged over a spec that runs no periodic pass and retries quickly.
    async fn create(&self, more: &str) {
        self.create_named("packs", more).await;
    }

    async fn create_named(&self, name: &str, more: &str) {
        let mut spec = json!({
            "source": {"bucket": self.bucket.name, "endpoint": self.proxy.url, "secretRef": {"name": "s3"}},
            "format": "Opaque",
            "catalog": {self.database.field(): {"secretRef": {"name": "catalog"}, "table": self.table}},
            "interval": 0,
            "backoff": {"pollInterval": "100ms", "maxBackoff": "400ms"},
        });
        merge(&mut spec, yaml(more));
        let object = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "PackReconcile", "metadata": {"name": name}, "spec": spec});
        self.world.try_apply(object).await.unwrap();
    }

    async fn patch(&self, patch: Value) -> PackReconcile {
        self.api.patch("packs", &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
    }

    async fn synced(&self) -> PackReconcileStatus {
        self.history.first("packs", |status| status.phase == Some(PackPhase::Synced)).await
    }

    async fn owed(&self, reason: PackReason) -> PackReconcileStatus {
        self.history
            .first("packs", |status| status.phase == Some(PackPhase::Owed) && status.reason == Some(reason))
            .await
    }

    /// Asks for a pass, and waits until one has finished since.
    async fn pass(&self) -> PackReconcileStatus {
        let request = self.patch(new_request()).await.metadata.annotations.unwrap().remove(REQUESTED_AT);
        self.history.first("packs", |status| !status.owed && status.standing.last_handled_requested_at == request).await
    }

    /// `{t}` is the table. The rows are sorted.
    async fn sql(&self, sql: &str) -> Vec<String> {
        let mut rows = self.database.sql(&sql.replace("{t}", &self.table)).await;
        rows.sort();
        rows
    }

    async fn states(&self) -> Vec<String> {
        self.sql("SELECT key, state FROM {t}").await
    }

    fn listings(&self) -> usize {
        self.proxy.count(is_list)
    }

    async fn notify(&self, operator: &Operator, body: Value) -> (u16, String) {
        let url = format!("{}/v1/namespaces/{}/packreconciles/packs/notify", operator.url, self.world.namespace);
        let response = operator
            .http
            .post(url)
            .bearer_auth(self.world.cluster.admin_token())
            .body(body.to_string())
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }
}

fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            more.into_iter().for_each(|(name, value)| merge(base.entry(name).or_insert(Value::Null), value));
        }
        (base, more) => *base = more,
    }
}

fn is_list(request: &str) -> bool {
    request.contains("list-type=2")
}

fn s3_error(status: u16, code: &str) -> Response {
    (
        http::StatusCode::from_u16(status).unwrap(),
        format!("<Error><Code>{code}</Code><Message>injected</Message></Error>"),
    )
        .into_response()
}

/// True the first time that it is called, and never again.
fn once() -> impl Fn() -> bool + Clone + Send + Sync {
    let is_used = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    move || !is_used.swap(true, std::sync::atomic::Ordering::Relaxed)
}
