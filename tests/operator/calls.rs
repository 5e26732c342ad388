//! What an `http` step sends, and what it keeps.

use axum::response::{IntoResponse, Redirect};
use redrive::api::{Phase, Reason};
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn values_reach_the_endpoint_as_data_and_outputs_reach_later_steps() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |_| reply(201, json!({"id": "a/b c", "total": 2.0, "note": null}))).await;
    let _operator = world.operator(&[]).await;
    let spec = json!({
        "params": {"base": endpoint.url, "sly": "\"${{ 1 + 1 }}\": é"},
        "steps": [
            {"name": "create", "http": {"url": "${{ params.base }}/orders", "body": {"text": "${{ params.sly }}", "n": "${{ 1 + 1 }}"}}},
            {"name": "pay", "needs": ["create"], "http": {
                "method": "PUT",
                "url": "${{ params.base }}/orders/${{ steps.create.output.body.id }}",
                "headers": {"X-Total": "${{ steps.create.output.body.total + 1 }}"},
                "output": "[response.status, response.headers['content-type'], response.body.note]",
            }},
        ],
    });
    world.try_create("run", spec).await.unwrap();
    let status = world.reaches("run", Phase::Succeeded).await;
    let [create, pay] = &endpoint.all()[..] else { panic!("{:?}", endpoint.all()) };
    assert_eq!((create.method.as_str(), yaml(&create.body)), ("POST", json!({"text": "\"${{ 1 + 1 }}\": é", "n": 2})));
    assert_eq!(
        (pay.method.as_str(), pay.path.as_str(), pay.header("x-total")),
        ("PUT", "/orders/a%2Fb%20c", Some("3"))
    );
    assert_ne!(create.header("idempotency-key"), pay.header("idempotency-key"));
    assert_eq!(status.steps[1].output, Some(json!([201, "application/json", null])));
}

#[tokio::test]
async fn five_independent_slow_steps_are_in_flight_together() {
    let (world, gate) = (World::new().await, Gate::default());
    let endpoint = Endpoint::gated(&gate, |_| true).await;
    let _operator = world.operator(&[]).await;
    let steps: Vec<_> = (0..5).map(|n| json!({"name": format!("s{n}"), "http": {"url": endpoint.url}})).collect();
    world.try_create("run", json!({"steps": steps})).await.unwrap();
    endpoint.receives(5).await;
    gate.open();
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_call_cut_off_by_a_kill_is_resent_with_its_key_and_a_recorded_one_is_not() {
    let world = World::new().await;
    let endpoint = Endpoint::gated(&Gate::default(), |request| request.path != "/first" && request.earlier == 0).await;
    let operator = world.operator(&[]).await;
    let url = &endpoint.url;
    world.create("resent", &format!("steps: [{{name: a, http: {{url: '{url}/first'}}}}, {{name: b, needs: [a], http: {{url: '{url}/again'}}}}]")).await;
    world.create("once", &format!("steps: [{{name: a, http: {{url: '{url}/once', resend: false}}}}]")).await;
    endpoint.receives(3).await;
    operator.kill().await;

    let _operator = world.operator(&[]).await;
    assert_eq!(world.reaches("resent", Phase::Succeeded).await.steps[1].attempts, 1);
    assert_eq!(world.reaches("once", Phase::Failed).await.reason, Some(Reason::Interrupted));
    let [cut, resent] = &endpoint.at("/again")[..] else { panic!("{:?}", endpoint.all()) };
    assert_eq!(cut.header("idempotency-key").unwrap(), resent.header("idempotency-key").unwrap());
    assert_eq!(endpoint.all().len(), 4);
}

#[tokio::test]
async fn deleting_an_execution_ends_its_call() {
    let world = World::new().await;
    let endpoint = Endpoint::gated(&Gate::default(), |_| true).await;
    let operator = world.operator(&[]).await;
    world.create("run", &format!("steps: [{{name: a, http: {{url: '{}'}}}}]", endpoint.url)).await;
    let sent = endpoint.receives(1).await[0].at;
    world.executions.delete("run", &Default::default()).await.unwrap();
    eventually_equals(Some(0.0), async || operator.scrape().await.get("redrive_in_flight", &[])).await;
    assert!(sent.elapsed().as_secs() < 59, "it was the call's own timeout that ended it");
}

#[tokio::test]
async fn a_secret_is_waited_for_and_its_value_goes_nowhere_but_to_its_endpoint() {
    let (world, elsewhere) = (World::new().await, Endpoint::never_done().await);
    let other_origin = elsewhere.url.clone();
    let endpoint = Endpoint::start(move |request| {
        std::future::ready(match request.path.as_str() {
            "/near" => Redirect::temporary("/echo").into_response(),
            "/far" => Redirect::to(&other_origin).into_response(),
            "/echo" => reply(200, json!({"got": request.header("x-key")})),
            _ => reply(401, json!({"bad key": request.header("x-key")})),
        })
    })
    .await;
    let operator = world.operator(&[]).await;
    let step = |name: &str| {
        let secret = json!({"X-Key": {"name": "api", "key": "token", "prefix": "Key "}});
        json!({"name": name, "continueOnError": true, "http": {"url": format!("{}/{name}", endpoint.url), "secretHeaders": secret, "body": "b"}})
    };
    let spec = json!({"backoff": {"pollInterval": "100ms", "maxBackoff": "100ms"}, "steps": [step("near"), step("far"), step("refuse")]});
    world.try_create("run", spec).await.unwrap();
    let blocked = world.reaches("run", Phase::Blocked).await;
    assert_eq!((blocked.reason, endpoint.all().len()), (Some(Reason::SecretMissing), 0));
    assert!(blocked.standing.message.contains(r#"Secret "api" does not exist"#));

    world.secret("api", json!({"token": "\u{feff}hunter\"2\r\n"})).await;
    let status = world.reaches("run", Phase::Succeeded).await;
    let (echoed, far) = (&endpoint.at("/echo")[0], &elsewhere.all()[0]);
    assert_eq!((echoed.header("x-key"), echoed.body.as_str()), (Some("Key hunter\"2"), "b"));
    assert_eq!((far.header("x-key"), far.method.as_str(), far.body.as_str()), (None, "GET", ""));
    assert_eq!(status.steps[0].output.as_ref().unwrap()["body"], json!({"got": "Key ***"}));
    assert!(status.steps[2].message.contains("answered 401"));
    assert!(!format!("{:?}{}", world.history.of("run"), operator.log()).contains("hunter"));
}

#[tokio::test]
async fn a_recorded_number_keeps_its_last_digit() {
    // A fast parser reads this one as its neighbour.
    const NUMBER: &str = "0.9452706955539223";
    let endpoint = Endpoint::start(async |_| axum::response::IntoResponse::into_response(NUMBER)).await;
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    let call = format!("{{name: a, http: {{url: '{}', output: response.body}}}}", endpoint.url);
    world.create("run", &format!("steps: [{call}, {{name: b, needs: [a], sleep: 10ms}}]")).await;
    world.reaches("run", Phase::Succeeded).await;
    let stored = world.kubectl(&["get", "execution", "run", "-o=jsonpath={.status.steps[0].output}"]).await;
    assert_eq!(stored.unwrap(), NUMBER);
}
