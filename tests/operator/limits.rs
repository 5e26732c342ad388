//! Each stated limit from both sides, and clients that are slow or send too much, under a memory cap.

use axum::response::IntoResponse;
use futures::{FutureExt, future::join_all};
use redrive::api::Reason;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::*;

const KIB: usize = 1024;
/// A quarter of the chart's limit, for a debug build.
const MEMORY_MIB: f64 = 256.0;

fn sleeps(numbers: std::ops::Range<usize>) -> Vec<Value> {
    numbers.map(|number| json!({"name": format!("s{number}"), "sleep": 0})).collect()
}

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!([inner]))
}

#[tokio::test]
async fn an_execution_at_each_limit_succeeds_and_one_past_it_says_which() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match request.path[1..].parse() {
        Ok(bytes) => "x".repeat(bytes).into_response(),
        Err(_) => request.body.into_response(),
    })
    .await;
    let operator = world.capped_operator().await;
    let fetch = |name: usize, bytes: usize, output: &str| json!({"name": format!("s{name}"), "http": {"url": format!("{}/{bytes}", endpoint.url), "output": output}});
    let when = |source: String| json!({"steps": [{"name": "a", "when": source, "sleep": 0}]});
    let padded = |bytes: usize| {
        let mut spec = json!({"params": {"p": ""}, "steps": [{"name": "a", "sleep": "0"}]});
        spec["params"]["p"] = "x".repeat(bytes - spec.to_string().len()).into();
        spec
    };
    // Each gives a spec that is so much past its limit. A string is stored with two quotes.
    let limits: [(Reason, &dyn Fn(usize) -> Value); 10] = [
        (Reason::InvalidSpec, &|past| json!({"steps": sleeps(0..199), "finally": sleeps(199..200 + past)})),
        (Reason::TooManyItems, &|past| {
            let step = json!({"name": "a", "sleep": 0, "forEach": {"items": "params.l"}});
            json!({"params": {"l": vec![0; 1000 + past]}, "steps": [step]})
        }),
        (Reason::SpecTooLarge, &|past| padded(640 * KIB + past)),
        (Reason::InvalidRequest, &|past| {
            // The URL and the headers count too.
            let body = "${{ params.p }}".repeat(4);
            let step = json!({"name": "a", "http": {"url": format!("{}/0", endpoint.url), "body": body}});
            json!({"params": {"p": "x".repeat(256 * KIB - 64 + 65 * past)}, "steps": [step]})
        }),
        (Reason::ResponseTooLarge, &|past| json!({"steps": [fetch(0, 4096 * KIB + past, "size(response.body)")]})),
        (Reason::OutputTooLarge, &|past| json!({"steps": [fetch(0, 32 * KIB - 2 + past, "response.body")]})),
        (Reason::OutputTooLarge, &|past| {
            let whole = (0..8).map(|name| fetch(name, 32 * KIB - 2, "response.body"));
            json!({"steps": Vec::from_iter(whole.chain((0..past).map(|_| fetch(8, 0, "1"))))})
        }),
        (Reason::OutputTooLarge, &|past| {
            let http = json!({"url": endpoint.url, "body": nested(64 + past).to_string(), "output": "response.body"});
            json!({"steps": [{"name": "a", "http": http}]})
        }),
        (Reason::InvalidSpec, &|past| when(format!("{:1$}", "true", 4 * KIB + past))),
        (Reason::InvalidSpec, &|past| when(format!("{}true{}", "(".repeat(32 + past), ")".repeat(32 + past)))),
    ];
    let (mut expected, mut seen) = (Vec::new(), Vec::new());
    for (number, (reason, spec)) in limits.into_iter().enumerate() {
        for (past, reason) in [(0, None), (1, Some(reason))] {
            let name = format!("limit-{number}-{past}");
            world.try_create(&name, spec(past)).await.unwrap();
            seen.push((number, world.history.first(&name, |status| status.finished_at.is_some()).await.reason));
            expected.push((number, reason));
        }
    }
    assert_eq!(seen, expected);
    assert!(operator.peak_mib() < MEMORY_MIB, "{}", operator.peak_mib());
}

#[tokio::test]
async fn the_last_step_and_the_last_event_fit_and_one_more_is_refused() {
    let world = World::new().await;
    let operator = world.capped_operator().await;
    world.try_create("steps", json!({"steps": sleeps(0..200)})).await.unwrap();
    assert!(world.try_create("more", json!({"steps": sleeps(0..201)})).await.unwrap_err().contains("at most 200"));

    let event = |id: usize, data: Value| json!({"id": format!("{id:04}"), "type": "t", "data": data});
    let send = async |name: &str, event: Value| {
        let url = format!("{}/v1/namespaces/{}/executions/{name}/events", operator.url, world.namespace);
        let request = operator.http.post(url).bearer_auth(world.cluster.admin_token()).body(event.to_string());
        request.send().await.unwrap().status().as_u16()
    };
    let spec = |events: usize| {
        let events = Vec::from_iter((0..events).map(|id| event(id, json!(0))));
        json!({"steps": [{"name": "a", "event": {"type": "never"}}], "events": events})
    };
    assert!(world.try_create("more", spec(1001)).await.unwrap_err().contains("at most 1000"));
    world.try_create("many", spec(999)).await.unwrap();
    assert_eq!([send("many", event(999, json!(0))).await, send("many", event(1000, json!(0))).await], [201, 413]);

    world.try_create("large", spec(0)).await.unwrap();
    let large = |bytes| event(0, "x".repeat(bytes).into());
    assert_eq!([send("large", large(512 * KIB)).await, send("large", large(512 * KIB - 64)).await], [413, 201]);
    world.try_create("deep", spec(0)).await.unwrap();
    assert_eq!([send("deep", event(0, nested(64))).await, send("deep", event(0, nested(63))).await], [400, 201]);
    assert!(operator.peak_mib() < MEMORY_MIB, "{}", operator.peak_mib());
}

#[tokio::test]
async fn slow_and_oversized_requests_are_ended_and_hold_up_no_other() {
    let world = World::new().await;
    let operator = world.capped_operator().await;
    world.create("run", "steps: [{name: a, event: {type: go}}]").await;
    let (path, token) =
        (format!("/v1/namespaces/{}/executions/run/events", world.namespace), world.cluster.admin_token());
    let head = format!("POST {path} HTTP/1.1\r\nhost: h\r\nauthorization: Bearer {token}\r\n");
    let begin = async |start: String| {
        let mut stream = TcpStream::connect(operator.url.strip_prefix("http://").unwrap()).await.unwrap();
        // The server may hang up before it has read all.
        _ = stream.write_all(start.as_bytes()).await;
        stream
    };
    let status = async |mut stream: TcpStream| {
        let mut line = [0; 12];
        stream.read_exact(&mut line).await.ok().map(|_| String::from_utf8_lossy(&line[9..]).into_owned())
    };
    let mut slow = Vec::new();
    for _ in 0..50 {
        let almost_all = format!("{head}content-length: {}\r\n\r\n{}", 512 * KIB, "x".repeat(511 * KIB));
        slow.push((begin(head.clone()).await, begin(almost_all).await));
    }
    let endless = format!("{head}content-length: {}\r\n\r\n{}", 1u64 << 40, "x".repeat(513 * KIB));
    assert_eq!(status(begin(endless).await).await.as_deref(), Some("413"));
    assert_eq!(status(begin(format!("{head}x: {}", "x".repeat(65 * KIB))).await).await.as_deref(), Some("431"));
    let good = operator.http.post(format!("{}{path}", operator.url)).bearer_auth(&token);
    assert_eq!(good.body(r#"{"id": "1", "type": "go"}"#).send().await.unwrap().status(), 201);

    for (in_its_head, in_its_body) in slow {
        assert_eq!((status(in_its_head).await, status(in_its_body).await), (None, Some("408".to_owned())));
    }
    assert!(operator.peak_mib() < MEMORY_MIB, "{}", operator.peak_mib());
}

#[tokio::test]
async fn events_past_the_rate_are_told_to_come_again() {
    let world = World::new().await;
    let operator = world.capped_operator().await;
    let url = format!("{}/v1/namespaces/{}/executions/run/events", operator.url, world.namespace);
    let token = world.cluster.admin_token();
    // A bad body costs the API server nothing, and counts all the same.
    let send = || operator.http.post(&url).bearer_auth(&token).body("{}").send().map(Result::unwrap);
    assert_eq!(send().await.status(), 400);
    assert!(join_all((1..200).map(|_| send())).await.iter().all(|answer| answer.status() == 400));
    let burst = async || join_all((0..400).map(|_| send())).await.into_iter().find(|answer| answer.status() == 429);
    let refused = eventually(async || burst().await.ok_or("all were let in")).await;
    assert_eq!(refused.headers()["retry-after"], "1");
    eventually_equals(400, async || send().await.status().as_u16()).await;
}
