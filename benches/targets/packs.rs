//! Passes over `Opaque` objects into PostgreSQL, beside rclone and beside a plain listing.

use std::{sync::atomic::Ordering, time::Duration};

use redrive::api::REQUESTED_AT;
use reqwest::Method;
use serde_json::json;
use tokio::process::Command;

use crate::{
    figures::{self, Rounds, Target, time},
    harness::{Database, Proxy, S3, new_request, server},
    namespace::Namespace,
    synthetic::Synthetic,
};

const ROUNDS: usize = 3;
const DISTANCE: Duration = Duration::from_millis(30);

/// A namespace for PackReconciles of the bucket that has its name.
struct Packs(Namespace);

impl Packs {
    async fn new() -> Self {
        let namespace = Namespace::new("PackReconcile").await;
        for (name, data) in [("s3", S3::keys()), ("catalog", json!({"url": Database::Postgres.url()}))] {
            let secret = json!({"metadata": {"name": name}, "stringData": data});
            namespace
                .client
                .write(Method::POST, &format!("/api/v1/namespaces/{}/secrets", namespace.name), &secret)
                .await;
        }
        Self(namespace)
    }

    /// Creates one, and gives its name once its first pass has found so many objects.
    async fn index(&self, endpoint: &str, table: usize, objects: usize) -> String {
        let table = format!("{}_{table}", self.0.name.replace('-', "_"));
        let spec = json!({
            "source": {"bucket": self.0.name, "endpoint": endpoint, "secretRef": {"name": "s3"}},
            "format": "Opaque",
            "catalog": {"postgres": {"secretRef": {"name": "catalog"}, "table": table}},
            "interval": 0,
            "reconcileOnStart": false,
        });
        let (name, _) = self.0.create(&spec).await;
        assert_eq!(self.0.reaches(&name, "Synced").await.packs, objects);
        name
    }

    /// The milliseconds from asking for a pass to the watcher seeing its end.
    async fn pass(&self, name: &str, objects: usize) -> f64 {
        let request = new_request();
        let value = request["metadata"]["annotations"][REQUESTED_AT].as_str().unwrap();
        time(async {
            self.0.patch(name, &request).await;
            let done =
                self.0.sees(name, |status| status.phase == "Synced" && status.last_handled_requested_at == value);
            assert_eq!(done.await.packs, objects);
        })
        .await
    }

    /// A pass that finds nothing new beside one serial listing, both with [`DISTANCE`] added to each request.
    async fn afar(&self, endpoint: &str, table: usize, objects: usize) -> Rounds {
        let proxy = Proxy::start(endpoint, None).await;
        let name = self.index(&proxy.url, table, objects).await;
        proxy.inject_async(async |_| {
            tokio::time::sleep(DISTANCE).await;
            None
        });
        let (client, mut rounds) = (S3::client(&proxy.url), Rounds::default());
        for _ in 0..ROUNDS {
            let list = async {
                let (mut pages, mut listed) =
                    (client.list_objects_v2().bucket(&self.0.name).into_paginator().send(), 0);
                while let Some(page) = pages.try_next().await.unwrap() {
                    listed += page.contents().len();
                }
                assert_eq!(listed, objects);
            };
            rounds.0.push((time(list).await, self.pass(&name, objects).await));
        }
        rounds
    }

    async fn rclone(&self, endpoint: &str, flags: &[&str], objects: usize) -> f64 {
        let mut command = Command::new("rclone");
        command.args(["lsjson", "-R", "--fast-list", "--files-only", "--config", "/dev/null"]).args(flags);
        command.args(["--s3-provider", "Minio", "--s3-endpoint", endpoint, "--s3-access-key-id", "redrive"]);
        command.env("RCLONE_S3_SECRET_ACCESS_KEY", server("S3_SECRET")).env_remove("AWS_CA_BUNDLE");
        command.arg(format!(":s3:{}", self.0.name));
        time(async {
            let output = command.output().await.unwrap();
            let lines = output.stdout.iter().filter(|byte| **byte == b'\n').count();
            assert_eq!(lines, objects + 2, "{}", String::from_utf8_lossy(&output.stderr));
        })
        .await
    }
}

pub async fn measure_beside_rclone() {
    let packs = Packs::new().await;
    let (bucket, _operator) = (S3::minio().bucket(&packs.0.name).await, packs.0.operator(&[]).await);
    let (url, objects) = (&bucket.server.url, 20_000);
    bucket.fill(0..objects).await;
    let [mut first, mut again]: [Rounds; 2] = Default::default();
    for table in 0..ROUNDS {
        let (with_heads, mut name) = (packs.rclone(url, &[], objects).await, String::new());
        first.0.push((time(async { name = packs.index(url, table, objects).await }).await, with_heads));
        for _ in 0..3 {
            let without = packs.rclone(url, &["--use-server-modtime", "--no-mimetype"], objects).await;
            again.0.push((packs.pass(&name, objects).await, without));
        }
    }
    first.print("a first pass over 20,000 objects, beside rclone with HEADs", "ms", Target::AtMost(0.6));
    again.print("a pass that finds nothing new, beside rclone without", "ms", Target::AtMost(1.25));
}

pub async fn measure_bucket() {
    let packs = Packs::new().await;
    let bucket = S3::minio().bucket(&packs.0.name).await;
    let _operator = packs.0.operator(&[]).await;
    bucket.fill(0..200_000).await;
    let measure = "one serial listing beside such a pass: 200,000 objects, 30 ms away";
    packs.afar(&bucket.server.url, 0, 200_000).await.print(measure, "ms", Target::AtLeast(4.0));
}

pub async fn measure_synthetic() {
    let (packs, store) = (Packs::new().await, Synthetic::start(200_000).await);
    let operator = packs.0.operator(&[]).await;
    packs.afar(&store.url, 0, 200_000).await.print("the same, on a synthetic listing", "ms", Target::AtLeast(4.0));
    figures::print("memory of passes over 200,000 synthetic keys", operator.peak_mib(), " MiB", Target::None);

    store.keys.store(1_000_000, Ordering::Relaxed);
    packs.pass(&packs.index(&store.url, 0, 1_000_000).await, 1_000_000).await;
    figures::print("memory of passes over 1,000,000", operator.peak_mib(), " MiB", Target::AtMost(100.0));
}
