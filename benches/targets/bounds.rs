//! Work that is inside the documented limits, and as costly as it can be: large answers, large params, large plans and
//! many items. Each memory figure comes from an operator of its own, since a peak cannot be reset.

use std::{sync::Arc, time::Duration};

use axum::{Router, body::Bytes, routing::get};
use futures::{FutureExt, future::join_all};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    figures::{Rounds, Samples, Target, print},
    harness::serve,
    namespace::Namespace,
    service::Service,
    usage,
};

const ANSWER_BYTES: usize = 1 << 20;
const PARAMS_BYTES: usize = 200 << 10;
/// The kernel counts CPU time in ticks of 10 ms, so short runs are repeated until they have used this much.
const ENOUGH_CPU_MS: f64 = 500.0;

pub async fn measure() {
    let service = Service::start().await;
    for (name, object) in
        [("small objects", json!({"id": 1, "ok": true, "tag": "a"})), ("objects with one key", json!({"a": 1}))]
    {
        large_answers_to_one_execution(name, &object).await;
        large_answers_to_many_executions(name, &object, &service).await;
    }
    restart_beside_ended_executions("strings", &json!("x".repeat(1000))).await;
    restart_beside_ended_executions("small objects", &json!({"a": 1})).await;
    sleeping_executions_with_large_plans(&service).await;
}

/// How the operator's CPU time grows with the number of items.
pub async fn measure_growth() {
    let service = Service::start().await;
    cpu_by_items("items over 200 KiB of params", |items| calls_over_params(&service, items, 1000)).await;
    cpu_by_items("items, each with 200 bytes of params", |items| calls_over_params(&service, items, items)).await;
    cpu_by_items("event items and events", event_items).await;
}

/// A list of copies of `element` whose JSON has about this many bytes.
fn list_of(element: &Value, bytes: usize) -> Value {
    vec![element.clone(); bytes / (element.to_string().len() + 1)].into()
}

/// An endpoint that answers each call with 1 MiB of JSON, all at the same moment.
struct LargeAnswers {
    url: String,
    calls: Arc<watch::Sender<usize>>,
    _server: AbortOnDropHandle<()>,
}

impl LargeAnswers {
    /// An operator may hold some of its calls back, so a call waits only this long for the others.
    const GATHERING: Duration = Duration::from_secs(3);

    async fn start(element: &Value, expected_calls: usize) -> Self {
        let body = Bytes::from(list_of(element, ANSWER_BYTES).to_string());
        let calls = Arc::new(watch::Sender::new(0));
        let counted = calls.clone();
        let answer = move || async move {
            counted.send_modify(|count| *count += 1);
            let mut count = counted.subscribe();
            _ = timeout(Self::GATHERING, count.wait_for(|count| *count >= expected_calls).map(drop)).await;
            ([("content-type", "application/json")], body)
        };
        let (url, server) = serve(Router::new().route("/", get(answer))).await;
        Self { url, calls, _server: server }
    }

    /// A step that calls it, and keeps one element of the answer.
    fn step(&self) -> Value {
        json!({"name": "a", "http": {"url": self.url, "output": "response.body[0]"}})
    }
}

async fn large_answers_to_one_execution(name: &str, element: &Value) {
    const CALLS: usize = 100;
    let namespace = Namespace::new("Execution").await;
    let endpoint = LargeAnswers::start(element, CALLS).await;
    let operator = namespace.operator(&[]).await;
    let mut step = endpoint.step();
    step["forEach"] = json!({"items": "params.items", "parallelism": CALLS});
    namespace.run(&json!({"params": {"items": Vec::from_iter(0..CALLS)}, "steps": [step]})).await;
    assert_eq!(*endpoint.calls.borrow(), CALLS);
    let measure = format!("memory, one forEach of {CALLS} calls at once, each answered with 1 MiB of {name}");
    print(&measure, operator.peak_mib(), " MiB", Target::AtMost(400.0));
}

async fn large_answers_to_many_executions(name: &str, element: &Value, service: &Service) {
    const EXECUTIONS: usize = 200;
    let crowded = Namespace::new("Execution").await;
    let neighbour = Namespace::new("Execution").await;
    let endpoint = LargeAnswers::start(element, EXECUTIONS).await;
    // They are all there when the operator starts, so that their calls go out together.
    let spec = json!({"steps": [endpoint.step()]});
    let mut names = Vec::new();
    for _ in 0..EXECUTIONS {
        names.push(crowded.create(&spec).await.0);
    }
    let operator = crowded.operator(&["--namespace", &neighbour.name]).await;

    let all_succeed = join_all(names.iter().map(|name| crowded.reaches(name, "Succeeded"))).shared();
    let mut healthy = Samples::default();
    let run_healthy = async {
        while healthy.0.is_empty() || all_succeed.peek().is_none() {
            healthy.0.push(neighbour.run(&service.chain(3)).await);
        }
    };
    tokio::join!(all_succeed.clone(), run_healthy);
    assert_eq!(*endpoint.calls.borrow(), EXECUTIONS);
    let measure = format!("memory, {EXECUTIONS} Executions, each with one call answered with 1 MiB of {name}");
    print(&measure, operator.peak_mib(), " MiB", Target::AtMost(400.0));
    print("p50 of a healthy run in another namespace meanwhile", healthy.median(), " ms", Target::None);
    print("the slowest of those runs", healthy.quantile(1.0), " ms", Target::None);
}

async fn restart_beside_ended_executions(name: &str, element: &Value) {
    let namespace = Namespace::new("Execution").await;
    let operator = namespace.operator(&[]).await;
    let spec = json!({"params": {"list": list_of(element, PARAMS_BYTES)}, "steps": [{"name": "a", "sleep": 0}]});
    namespace.fill(300, &spec, "Succeeded").await;
    operator.kill().await;
    let operator = namespace.operator(&[]).await;
    usage::until_idle(&operator).await;
    let measure = format!("memory after a restart, 300 ended Executions, each with 200 KiB of params as {name}");
    print(&measure, operator.peak_mib(), " MiB", Target::AtMost(120.0));
}

async fn sleeping_executions_with_large_plans(service: &Service) {
    const EXECUTIONS: usize = 200;
    let mut spec = service.chain(200);
    spec["params"] = json!({"region": "eu", "sizes": [1, 2, 3]});
    for step in spec["steps"].as_array_mut().unwrap() {
        step["when"] = "params.sizes.exists(size, size > 2) && params.region != 'us'".into();
        step["http"]["url"] = format!("{}/?region=${{{{ params.region }}}}", service.url).into();
    }
    spec["steps"][0] = json!({"name": "s0", "sleep": "1d"});

    let namespace = Namespace::new("Execution").await;
    let operator = namespace.operator(&[]).await;
    // Measured from the first batch to the second, which leaves out the memory that compiling a plan needs for a moment.
    let resident_after = async |count| {
        namespace.fill(count, &spec, "Waiting").await;
        usage::until_idle(&operator).await;
        usage::resident_mib(&operator)
    };
    let before = resident_after(50).await;
    let each = (resident_after(EXECUTIONS).await - before).max(0.0) * 1024.0 / EXECUTIONS as f64;
    print("memory of each sleeping Execution with 200 steps", each, " KiB", Target::None);
}

/// Compares the operator's CPU time for an Execution of 1,000 items with that for one of 100.
async fn cpu_by_items(name: &str, spec_for: impl Fn(usize) -> Value) {
    let namespace = Namespace::new("Execution").await;
    let operator = namespace.operator(&[]).await;
    let cpu_a_run = async |spec: Value| {
        let before = usage::cpu_ms(&operator);
        let mut runs = 0.0;
        while usage::cpu_ms(&operator) - before < ENOUGH_CPU_MS {
            namespace.run(&spec).await;
            runs += 1.0;
        }
        (usage::cpu_ms(&operator) - before) / runs
    };
    let mut rounds = Rounds::default();
    for _ in 0..3 {
        rounds.0.push((cpu_a_run(spec_for(1000)).await, cpu_a_run(spec_for(100)).await));
    }
    rounds.print(&format!("the operator's CPU, 1,000 beside 100 {name}"), "ms", Target::AtMost(15.0));
}

/// A call for each of the first `items` rows of params, which a CEL expression picks out.
fn calls_over_params(service: &Service, items: usize, rows: usize) -> Value {
    let rows = Vec::from_iter((0..rows).map(|id| json!({"id": id, "text": "x".repeat(180)})));
    let step = json!({
        "name": "a",
        "forEach": {"items": format!("params.rows.filter(row, row.id < {items})")},
        "http": {"url": format!("{}/?id=${{{{ item.id }}}}", service.url), "output": "response.status"},
    });
    json!({"params": {"rows": rows}, "steps": [step]})
}

/// Items that each wait for an event of their own. The events are there from the start, in the opposite order.
fn event_items(items: usize) -> Value {
    let event = |number: usize| json!({"id": format!("e{number}"), "type": "done", "data": {"number": number}});
    let step = json!({
        "name": "a",
        "forEach": {"items": "params.numbers", "parallelism": items},
        "event": {"type": "done", "match": "event.data.number == item"},
    });
    let events = Vec::from_iter((0..items).rev().map(event));
    json!({"params": {"numbers": Vec::from_iter(0..items)}, "events": events, "steps": [step]})
}
