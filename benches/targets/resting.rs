//! What 10,000 Executions cost once they are tombstoned, or have succeeded, and what 100,000 tombstones cost.

use std::time::Duration;

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    figures::{Target, print, time},
    harness::Operator,
    namespace::{Namespace, PATIENCE},
    service::Service,
    usage,
};

const COUNT: usize = 10_000;
const MANY: usize = 100_000;
const MINUTE: Duration = Duration::from_secs(60);

/// By the API server's own count: the writes to our kinds, and of Events.
pub async fn writes(namespace: &Namespace) -> f64 {
    let metrics = namespace.client.read("/metrics").await;
    let has_any = |line: &str, values: &[&str]| values.iter().any(|value| line.contains(&format!("=\"{value}\"")));
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total")
            && has_any(line, &["redrive.dev", "events.k8s.io"])
            && !has_any(line, &["GET", "LIST", "WATCH"])
    });
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// What it has used a minute from now, beyond so many milliseconds, as a share of that minute.
pub async fn percent_of_a_core(operator: &Operator, beyond: f64) -> f64 {
    sleep(MINUTE).await;
    (usage::cpu_ms(operator) - beyond) / MINUTE.as_millis() as f64 * 100.0
}

pub async fn measure() {
    let (namespace, service) = (Namespace::new("Execution").await, Service::start().await);
    let at_first = writes(&namespace).await;
    let operator = namespace.operator(&["--poll-rate", "0"]).await;
    namespace.fill(COUNT, &service.blocked("/", 1), "Tombstoned").await;
    // The last tombstones' Events are still on their way.
    sleep(Duration::from_secs(2)).await;

    let before = (writes(&namespace).await, service.count());
    assert!(before.0 - at_first > COUNT as f64, "writes are not counted");
    let (at_rest, peak) = (percent_of_a_core(&operator, usage::cpu_ms(&operator)).await, operator.peak_mib());
    operator.kill().await;
    let operator = namespace.operator(&[]).await;
    sleep(MINUTE).await;
    let (restarted, peak) = (usage::cpu_ms(&operator) / 1000.0, peak.max(operator.peak_mib()));
    operator.kill().await;
    let spent = writes(&namespace).await - before.0 + (service.count() - before.1) as f64;
    print("10,000 tombstoned: writes and calls in a minute, a restart and a minute", spent, "", Target::AtMost(0.0));
    print("10,000 tombstoned: CPU in a minute at rest", at_rest, "% of a core", Target::AtMost(1.0));
    print("10,000 tombstoned: CPU for a restart and the minute after it", restarted, " s", Target::AtMost(1.0));
    print("memory, 10,000 tombstoned", peak, " MiB", Target::AtMost(60.0));

    let namespace = Namespace::new("Execution").await;
    let operator = namespace.operator(&[]).await;
    namespace.fill(COUNT, &service.chain(3), "Succeeded").await;
    let peak = operator.peak_mib();
    operator.kill().await;
    let peak = peak.max(namespace.operator(&[]).await.peak_mib());
    print("memory, 10,000 succeeded", peak, " MiB", Target::AtMost(100.0));
}

/// Only one Execution is run until it is tombstoned. The others are copies of it, which take only two writes each.
pub async fn measure_many_tombstones() {
    let (namespace, service) = (Namespace::new("Execution").await, Service::start().await);
    let (operator, spec) = (namespace.operator(&[]).await, service.blocked("/", 1));
    let (original, _) = namespace.create(&spec).await;
    namespace.reaches(&original, "Tombstoned").await;
    operator.kill().await;
    let original = namespace.client.read(&format!("{}/{original}", namespace.path)).await;
    let status = json!({"status": serde_json::from_str::<Value>(&original).unwrap()["status"]});
    let copy = async |_| {
        let path = format!("{}/{}/status", namespace.path, namespace.create(&spec).await.0);
        namespace.client.write(Method::PATCH, &path, &status).await;
    };
    stream::iter(1..MANY).for_each_concurrent(16, copy).await;

    let (calls, operator) = (service.count(), namespace.launch_operator(&[]).await);
    let listed = async {
        while operator.scrape().await.get("redrive_objects", &["Execution", "Tombstoned"]) != Some(MANY as f64) {
            sleep(Duration::from_secs(5)).await;
        }
    };
    let listing = time(async { timeout(PATIENCE, listed).await.expect("the operator did not list them all") }).await;
    usage::until_idle(&operator).await;
    assert_eq!(service.count(), calls, "the copies are not at rest");
    print("100,000 tombstoned: the time until all are listed", listing / 1000.0, " s", Target::None);
    print("100,000 tombstoned: CPU for a start", usage::cpu_ms(&operator) / 1000.0, " s", Target::None);
    print("memory, 100,000 tombstoned", operator.peak_mib(), " MiB", Target::AtMost(250.0));
}
