//! What 10,000 Executions cost while they wait for one Secret, and how they resume when it comes.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    figures::{Target, print, time},
    namespace::Namespace,
    resting::{percent_of_a_core, writes},
    service::Service,
    usage,
};

const COUNT: usize = 10_000;

/// By the API server's own count: all requests about Secrets, but for its own watches.
async fn secret_reads(namespace: &Namespace) -> f64 {
    let metrics = namespace.client.read("/metrics").await;
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total") && line.contains("=\"secrets\"") && !line.contains("=\"WATCH\"")
    });
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

pub async fn measure() {
    let (namespace, service) = (Namespace::new("Execution").await, Service::start().await);
    let operator = namespace.operator(&["--poll-rate", "0"]).await;
    let http = json!({"url": service.url, "secretHeaders": {"X-Key": {"name": "api", "key": "token"}}});
    let spec = json!({"steps": [{"name": "a", "http": http}], "backoff": {"pollInterval": "100ms"}, "giveUp": {"maxNoops": 1}});
    namespace.fill(COUNT, &spec, "Tombstoned").await;
    // The last tombstones' Events are still on their way.
    sleep(Duration::from_secs(2)).await;

    let before = (secret_reads(&namespace).await, writes(&namespace).await);
    let cpu = percent_of_a_core(&operator, usage::cpu_ms(&operator)).await;
    let (reads, written) = (secret_reads(&namespace).await - before.0, writes(&namespace).await - before.1);
    assert!(reads > 0.0, "reads are not counted");
    print("10,000 that wait for one Secret: reads of it in a minute", reads, "", Target::AtMost(7.0));
    print("10,000 that wait for one Secret: writes in a minute", written, "", Target::AtMost(0.0));
    print("10,000 that wait for one Secret: CPU", cpu, "% of a core", Target::AtMost(1.0));
    print("memory, 10,000 that wait for one Secret", operator.peak_mib(), " MiB", Target::AtMost(100.0));

    let secret = json!({"metadata": {"name": "api"}, "stringData": {"token": "t"}});
    namespace.client.write(Method::POST, &format!("/api/v1/namespaces/{}/secrets", namespace.name), &secret).await;
    let all_succeed = async {
        for number in 0..COUNT {
            namespace.reaches(&format!("run-{number}"), "Succeeded").await;
        }
    };
    let seconds = time(all_succeed).await / 1000.0;
    print("from its creation until all have succeeded, with no poll rate", seconds, " s", Target::None);
    assert_eq!(service.count(), COUNT);
}
