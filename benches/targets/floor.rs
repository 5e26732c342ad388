//! The healthy Execution beside the floor: a bare client that makes the same writes, with no operator and no calls.

use std::time::Instant;

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    figures::{self, Rounds, Samples, Target, time},
    namespace::{Namespace, open_watch},
    service::Service,
};

const ROUNDS: usize = 5;
const ONE_AT_A_TIME: usize = 200;
/// Runs side by side come in bursts, the two sides taking turns, so that both meet the API server's garbage collections.
pub const BURSTS: usize = 5;
const BURST: usize = 128;

struct Floor {
    namespace: Namespace,
    spec: Value,
    statuses: Vec<Value>,
}

impl Floor {
    /// Takes the statuses from a real run.
    async fn copying(served: &Namespace, spec: &Value) -> Self {
        let changes = open_watch(&served.client, &served.path).await;
        served.run(spec).await;
        let status = |line: Vec<u8>| serde_json::from_slice::<Value>(&line).unwrap()["object"]["status"].take();
        let statuses: Vec<_> = changes.skip(1).take(4).map(status).collect().await;
        assert_eq!(statuses[3]["phase"], "Succeeded");
        Self { namespace: Namespace::new("Execution").await, spec: spec.clone(), statuses }
    }

    /// The milliseconds of the whole, and of each status write.
    async fn run(&self) -> (f64, Vec<f64>) {
        let (Namespace { client, path, .. }, mut writes) = (&self.namespace, Vec::new());
        let whole = async {
            let (name, mut version) = self.namespace.create(&self.spec).await;
            for status in &self.statuses {
                let operations = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
                    {"op": "add", "path": "/status", "value": status},
                ]);
                let path = format!("{path}/{name}/status");
                let write =
                    async { version = client.write(Method::PATCH, &path, &operations).await["resourceVersion"].take() };
                writes.push(time(write).await);
            }
            self.namespace.reaches(&name, "Succeeded").await;
        };
        (time(whole).await, writes)
    }
}

/// Gives its milliseconds.
pub async fn burst(run: impl AsyncFn()) -> f64 {
    time(stream::iter(0..BURST).for_each_concurrent(16, |_| run())).await
}

pub fn per_second(bursts: &[f64]) -> f64 {
    (BURST * bursts.len()) as f64 * 1000.0 / bursts.iter().sum::<f64>()
}

/// The milliseconds from the start of an event's write to the arrival of the call that it leads to, for a tombstone.
async fn resume(served: &Namespace, service: &Service) -> f64 {
    let spec = json!({
        "backoff": {"pollInterval": "1ms"},
        "giveUp": {"maxNoops": 1},
        "steps": [{"name": "a", "event": {"type": "go"}}, {"name": "b", "needs": ["a"], "http": {"url": service.url}}],
    });
    let (name, _) = served.create(&spec).await;
    served.reaches(&name, "Tombstoned").await;
    let start = Instant::now();
    served.patch(&name, &json!({"spec": {"events": [{"id": "1", "type": "go"}]}})).await;
    served.reaches(&name, "Succeeded").await;
    (service.calls.borrow().1 - start).as_secs_f64() * 1000.0
}

pub async fn measure() {
    let (served, service) = (Namespace::new("Execution").await, Service::start().await);
    let (operator, spec) = (served.operator(&["--poll-rate", "0"]).await, service.chain(3));
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    figures::print("memory, idle", operator.peak_mib(), " MiB", Target::AtMost(25.0));

    let floor = Floor::copying(&served, &spec).await;
    let [mut latency, mut rate, mut resumed]: [Rounds; 3] = Default::default();
    for _ in 0..ROUNDS {
        let [mut ours, mut bare, mut writes, mut resumes]: [Samples; 4] = Default::default();
        for number in 0..ONE_AT_A_TIME {
            ours.0.push(served.run(&spec).await);
            let (whole, each) = floor.run().await;
            bare.0.push(whole);
            writes.0.extend(each);
            if number % 4 == 0 {
                resumes.0.push(resume(&served, &service).await);
            }
        }
        latency.0.push((ours.median(), bare.median()));
        resumed.0.push((resumes.median(), writes.median()));
        let (mut ours, mut bare) = (Vec::new(), Vec::new());
        for _ in 0..BURSTS {
            ours.push(burst(async || _ = served.run(&spec).await).await);
            bare.push(burst(async || _ = floor.run().await).await);
        }
        rate.0.push((per_second(&ours), per_second(&bare)));
    }
    latency.print("p50 one at a time, beside the floor", "ms", Target::AtMost(1.25));
    rate.print("runs a second, 16 at a time, beside the floor", "a second", Target::AtLeast(0.8));
    resumed.print("p50 from an event's write to the resumed call, beside a status write", "ms", Target::AtMost(3.0));
}
