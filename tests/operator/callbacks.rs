//! `callbackUrl(type)`, and its route.

use redrive::api::{Phase, Reason};
use serde_json::{Value, json};

use crate::harness::*;

pub const PUBLIC_URL: &str = "https://hooks.example.com/redrive";

/// Posts to a callback URL as a proxy in front of this operator would pass it on.
pub async fn call_back(operator: &Operator, url: &str, body: Value) -> u16 {
    let url = format!("{}{}", operator.url, url.strip_prefix(PUBLIC_URL).unwrap());
    operator.http.post(url).body(body.to_string()).send().await.unwrap().status().as_u16()
}

fn spec(endpoint: &Endpoint) -> String {
    let ask = json!({"name": "ask", "http": {"url": endpoint.url, "body": "${{ callbackUrl('pay/ment é') }}"}});
    json!({"steps": [ask, {"name": "paid", "event": {"type": "pay/ment é"}}, {"name": "stay", "sleep": "1d"}]})
        .to_string()
}

#[tokio::test]
async fn a_callback_is_one_event_however_often_it_comes_also_to_a_later_operator() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let flags = ["--public-url", PUBLIC_URL, "--callback-secret", &world.namespace];
    let operator = world.operator(&flags).await;
    world.create("run", &spec(&endpoint)).await;
    let url = endpoint.receives(1).await.remove(0).body;
    operator.kill().await;

    let operator = world.operator(&flags).await;
    for expected in [201, 200] {
        assert_eq!(call_back(&operator, &url, json!({"amount": 5})).await, expected);
    }
    let status =
        world.history.first("run", |status| status.steps.get(1).is_some_and(|step| step.phase.is_final())).await;
    assert_eq!(status.steps[1].output.as_ref().unwrap()["data"], json!({"amount": 5}));
    assert_eq!(world.executions.get("run").await.unwrap().spec.events.len(), 1);
}

#[tokio::test]
async fn a_forged_or_foreign_url_gets_403() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&["--public-url", PUBLIC_URL, "--callback-secret", &world.namespace]).await;
    world.create("run", &spec(&endpoint)).await;
    let url = endpoint.receives(1).await.remove(0).body;
    world.create("other", &spec(&endpoint)).await;
    let other = endpoint.receives(2).await.remove(1).body;
    let [(claim, _), (_, foreign)] = [&url, &other].map(|url| url.rsplit_once('.').unwrap());
    for forged in [url.replace("/run/", "/other/"), format!("{claim}.{foreign}"), format!("{claim}."), claim.to_owned()]
    {
        assert_eq!(call_back(&operator, &forged, json!({})).await, 403, "{forged}");
    }

    world.kubectl(&["delete", "execution", "run"]).await.unwrap();
    world.create("run", &spec(&endpoint)).await;
    assert_eq!(call_back(&operator, &url, json!({})).await, 403);
    assert!(world.executions.list(&Default::default()).await.unwrap().iter().all(|run| run.spec.events.is_empty()));
}

#[tokio::test]
async fn without_a_public_url_the_step_says_so() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let _operator = world.operator(&[]).await;
    world.create("run", &spec(&endpoint)).await;
    let status = world.reaches("run", Phase::Failed).await;
    assert_eq!(
        (status.reason, status.standing.message.contains("--public-url")),
        (Some(Reason::ExpressionFailed), true)
    );
}
