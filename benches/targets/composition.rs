//! What a wide tree of children costs, and a long queue for one concurrency key.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    figures::{Target, print, time},
    namespace::Namespace,
    resting::writes,
    service::Service,
};

const ITEMS: usize = 10_000;
const QUEUED: usize = 1_000;

async fn template(namespace: &Namespace, name: &str, step: Value) {
    let path = namespace.path.replace("executions", "executiontemplates");
    let mut object =
        json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "ExecutionTemplate", "metadata": {"name": name}});
    object["spec"] = json!({"steps": [step]});
    namespace.client.write(Method::POST, &path, &object).await;
}

pub async fn measure_children() {
    let hundred = |parallelism: u32| json!({"items": "lists.range(100)", "parallelism": parallelism});
    for has_child_for_each_item in [false, true] {
        let (namespace, service) = (Namespace::new("Execution").await, Service::start().await);
        let call = json!({"url": service.url, "output": "response.status"});
        template(&namespace, "item", json!({"name": "call", "http": call})).await;
        let (each, shape) = match has_child_for_each_item {
            true => (json!({"name": "each", "forEach": hundred(20), "run": {"template": "item"}}), "10,100 children"),
            false => (json!({"name": "each", "forEach": hundred(20), "http": call}), "100 children"),
        };
        template(&namespace, "batch", each).await;
        let operator = namespace.operator(&[]).await;
        let spec = json!({"steps": [{"name": "all", "forEach": hundred(5), "run": {"template": "batch"}}]});
        let seconds = namespace.run(&spec).await / 1000.0;
        assert_eq!(service.count(), ITEMS);
        print(&format!("10,000 items through {shape}"), seconds, " s", Target::None);
        print(&format!("memory, 10,000 items through {shape}"), operator.peak_mib(), " MiB", Target::AtMost(200.0));
    }
}

pub async fn measure_queue() {
    let namespace = Namespace::new("Execution").await;
    let operator = namespace.operator(&[]).await;
    let spec = |step: Value| json!({"concurrency": {"key": "k"}, "steps": [step]});
    let (holder, _) = namespace.create(&spec(json!({"name": "a", "sleep": "1d"}))).await;
    namespace.reaches(&holder, "Waiting").await;
    namespace.fill(QUEUED, &spec(json!({"name": "a", "sleep": 0})), "Waiting").await;

    let before = writes(&namespace).await;
    sleep(Duration::from_secs(20)).await;
    operator.kill().await;
    let _operator = namespace.operator(&[]).await;
    sleep(Duration::from_secs(20)).await;
    let waited = writes(&namespace).await;
    print("1,000 queued on one key: writes in 20 s, a restart and 20 s", waited - before, "", Target::AtMost(0.0));

    namespace.patch(&holder, &json!({"spec": {"cancel": true}})).await;
    let all_succeed = async {
        for number in 1..=QUEUED {
            namespace.reaches(&format!("run-{number}"), "Succeeded").await;
        }
    };
    print("from the holder's end until all have run", time(all_succeed).await / 1000.0, " s", Target::None);
    print("writes for each of them meanwhile", (writes(&namespace).await - waited) / QUEUED as f64, "", Target::None);
}
