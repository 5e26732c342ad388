//! What a scrape says.

use std::collections::{BTreeMap, BTreeSet};

use redrive::api::Phase;

use crate::harness::*;

#[tokio::test]
async fn the_give_up_series_exist_at_zero_from_the_start() {
    let world = World::new().await;
    let scrape = world.operator(&[]).await.scrape().await;
    for reason in ["max_noops", "max_stall"] {
        assert_eq!(scrape.get("redrive_reconcile_giveup_total", &["Execution", reason]), Some(0.0));
    }
    for stage in ["applied", "noop", "waiting", "backoff_skip", "tombstone_skip", "resumed", "error"] {
        assert_eq!(scrape.get("redrive_drive_total", &["Execution", stage]), Some(0.0));
    }
    for name in ["redrive_poll_lag_seconds_count", "redrive_in_flight", "redrive_in_flight_oldest_seconds"] {
        assert_eq!(scrape.get(name, &["Execution"]), Some(0.0));
    }
    assert_eq!(scrape.get("redrive_build_info", &[env!("CARGO_PKG_VERSION")]), Some(1.0));
}

#[tokio::test]
async fn the_series_follow_an_execution_from_blocked_to_deleted() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    let objects = async |labels: &[&str]| operator.scrape().await.get("redrive_objects", labels);
    world
        .create("run", "{backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 3}, steps: [{name: a, event: {type: go}}]}")
        .await;
    eventually_equals(Some(1.0), async || {
        objects(&["Execution", &world.namespace, "Tombstoned", "AwaitingEvent"]).await
    })
    .await;
    world.append("run", "{id: e1, type: go}").await;
    world.reaches("run", Phase::Succeeded).await;
    eventually_equals(Some(1.0), async || operator.scrape().await.get("redrive_drive_total", &["resumed"])).await;
    eventually_equals((Some(1.0), None), async || (objects(&["Succeeded"]).await, objects(&["Tombstoned"]).await))
        .await;

    let scrape = operator.scrape().await;
    assert_eq!(scrape.get("redrive_drive_total", &["noop"]), Some(3.0));
    assert_eq!(scrape.get("redrive_poll_lag_seconds_count", &[]), Some(3.0));
    assert_eq!(scrape.get("redrive_reconcile_giveup_total", &[]), Some(1.0));
    world.executions.delete("run", &Default::default()).await.unwrap();
    eventually_equals(None, async || objects(&[]).await).await;
}

#[tokio::test]
async fn ten_thousand_executions_with_distinct_names_add_no_series() {
    // On an API server of its own, since this one is kept busy.
    let cluster = Cluster::private().await;
    cluster.install_crds(|_| ()).await;
    let world = World::on(cluster).await;
    let operator = world.operator(&[]).await;
    let (mut counts, mut total) = (Vec::new(), 0.0);
    for (batch, count) in [10, 2490, 2500, 2500, 2500].into_iter().enumerate() {
        world.create_many(&format!("run-{batch}"), count, "steps: [{name: a, sleep: 0}]").await;
        total += count as f64;
        eventually_equals(Some(total), async || operator.scrape().await.get("redrive_objects", &["Succeeded"])).await;
        counts.push(operator.scrape().await.series.len());
    }
    assert_eq!(counts, [counts[0]; 5]);
}

#[tokio::test]
async fn the_metrics_page_and_a_real_scrape_agree_and_promtool_accepts_it() {
    let world = World::new().await;
    let endpoint =
        Endpoint::start(async |request| reply(if request.earlier == 0 { 503 } else { 200 }, yaml("{}"))).await;
    let (_history, operator) = crate::history::with_history(&world, &[]).await;
    // Have everything execute once.
    world.try_policy("all", "{retry: {}, circuitBreaker: {}, bulkhead: {maxConcurrency: 1}}").await.unwrap();
    let step = |name| format!("{{name: {name}, policy: all, http: {{url: '{}'}}}}", endpoint.url);
    world.create("run", &format!("steps: [{}, {}]", step("a"), step("b"))).await;
    let bucket = S3::minio().bucket(&world.namespace).await;
    bucket.put("a", "x").await;
    world.secret("s3", S3::keys()).await;
    world.secret("catalog", serde_json::json!({"url": Database::Postgres.url()})).await;
    let source = format!("{{bucket: {}, endpoint: '{}', secretRef: {{name: s3}}}}", bucket.name, bucket.server.url);
    let catalog = "{postgres: {secretRef: {name: catalog}}}";
    let spec = format!("{{source: {source}, format: Opaque, catalog: {catalog}, trigger: {{template: absent}}}}");
    world
        .try_apply(yaml(&format!(
            "{{apiVersion: redrive.dev/v1alpha1, kind: PackReconcile, metadata: {{name: p}}, spec: {spec}}}"
        )))
        .await
        .unwrap();
    world.reaches("run", Phase::Succeeded).await;
    operator.http.post(crate::webhooks::route(&operator, &world, "absent")).send().await.unwrap();
    let moto = S3::moto();
    moto.sqs().create_queue().queue_name(&world.namespace).send().await.unwrap();
    let queue = format!("{}/123456789012/{}", moto.url, world.namespace);
    moto.sqs().send_message().queue_url(&queue).message_body(r#"{"keys": []}"#).send().await.unwrap();
    let with_queue = serde_json::json!({"spec": {"notifications": {"sqs": {"queueUrl": queue}}}}).to_string();
    world.kubectl(&["patch", "packreconcile", "p", "--type=merge", "--patch", &with_queue]).await.unwrap();

    let documented = documented_series();
    eventually_equals(documented, async || {
        let mut scraped = BTreeMap::<_, BTreeSet<_>>::new();
        for series in operator.scrape().await.series.keys() {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let name = ["_bucket", "_sum", "_count"].iter().find_map(|part| name.strip_suffix(part)).unwrap_or(name);
            let labels = labels.split(',').filter_map(|label| Some(label.split_once('=')?.0.to_owned()));
            scraped.entry(name.to_owned()).or_default().extend(labels.filter(|label| label != "le"));
        }
        scraped
    })
    .await;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, operator.scrape().await.text).unwrap();
    let checked = std::process::Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(file.reopen().unwrap())
        .output()
        .unwrap();
    assert!(checked.status.success(), "{checked:?}");
}

/// Each series of `docs/metrics.md`, with its labels.
pub fn documented_series() -> BTreeMap<String, BTreeSet<String>> {
    let rows = include_str!("../../docs/metrics.md")
        .lines()
        .filter(|line| line.starts_with("| `redrive_") || line.starts_with("| `process_"));
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<BTreeSet<_>>();
    let series = |row: &str| {
        let cells: Vec<_> = row.split('|').collect();
        let labels = quoted(cells[2]);
        quoted(cells[1]).into_iter().map(move |name| (name, labels.clone()))
    };
    rows.flat_map(series).collect()
}
