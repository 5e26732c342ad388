//! What an `http` step sends, and what it keeps.

mod credentials;
mod pages;
mod proxy;
mod requests;
mod responses;
mod retries;
mod secrets;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::response::{IntoResponse, Redirect};
use futures::future::join_all;
use redrive::api::{ExecutionStatus, Phase, Reason, StepPhase, StepStatus};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::harness::*;

/// Runs an Execution with this spec to its end.
async fn run(world: &World, spec: Value) -> ExecutionStatus {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("run-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    world.try_create(&name, spec).await.unwrap();
    world.history.first(&name, |status| status.finished_at.is_some()).await
}

/// Runs one step, which needs no name, to its end.
async fn step(world: &World, mut step: Value) -> StepStatus {
    step["name"] = "a".into();
    let mut status = run(world, json!({"steps": [step]})).await;
    assert_ne!(status.reason, Some(Reason::InvalidSpec), "{}", status.standing.message);
    status.steps.remove(0)
}

/// Runs a step that has only these `http` fields.
async fn call(world: &World, http: Value) -> StepStatus {
    step(world, json!({"http": http})).await
}

/// How status holds a string in which a Secret was masked.
fn masked(shown: &str) -> Value {
    json!({"redrive.dev/masked": shown})
}

#[track_caller]
fn assert_failed(step: &StepStatus, reason: Reason, words: &str) {
    assert!(
        step.phase == StepPhase::Failed && step.reason == Some(reason) && step.message.contains(words),
        "{step:#?}"
    );
}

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
async fn a_user_in_the_url_becomes_basic_authentication_and_a_steps_own_headers_win() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let _operator = world.operator(&[]).await;
    let url = endpoint.url.replace("//", "//me:p%40ss@");
    let own = json!({"Authorization": "Bearer t", "Accept": "text/csv", "User-Agent": "mine"});
    let steps = json!([
        {"name": "a", "http": {"url": format!("{url}/a?q#fragment")}},
        {"name": "b", "http": {"method": "POST", "url": format!("{url}/b"), "headers": own}},
    ]);
    world.try_create("run", json!({"steps": steps})).await.unwrap();
    world.reaches("run", Phase::Succeeded).await;
    let sent = |path| {
        let headers = endpoint.at(path).remove(0).headers;
        ["authorization", "accept", "user-agent"].map(|name| Vec::from_iter(headers.get_all(name).iter().cloned()))
    };
    assert_eq!(sent("/a?q"), [["Basic bWU6cEBzcw=="], ["*/*"], [concat!("redrive/", env!("CARGO_PKG_VERSION"))]]);
    assert_eq!(sent("/b"), [["Bearer t"], ["text/csv"], ["mine"]]);
    assert_eq!(endpoint.at("/b")[0].headers["content-length"], "0");
}

#[tokio::test]
async fn an_https_call_verifies_its_server_and_is_made_again_if_http2_refused_it_unread() {
    let world = World::new().await;
    let file = |name: &str| format!("{}/{name}", server("TLS"));
    let (certificate, key) =
        (CertificateDer::from_pem_file(file("public.crt")), PrivateKeyDer::from_pem_file(file("private.key")));
    #[allow(deprecated, reason = "ring is the one provider that is built")]
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut tls = tls.with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap();
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let (tls, listener) = (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let stream = loop {
            if let Ok(stream) = tls.accept(listener.accept().await.unwrap().0).await {
                break stream;
            }
        };
        let mut connection = h2::server::handshake(stream).await.unwrap();
        for _ in 0..2 {
            connection.accept().await.unwrap().unwrap().1.send_reset(h2::Reason::REFUSED_STREAM);
        }
        while let Some(Ok((_, mut answer))) = connection.accept().await {
            answer.send_response(http::Response::new(()), true).unwrap();
        }
    });
    let mut command = redrive(&world.cluster.kubeconfig);
    command.env("SSL_CERT_FILE", file("ca.crt"));
    let _operator = Operator::launch(command, &["--namespace", &world.namespace, "--allow-egress=127.0.0.1"]).await;
    let spec = |host| {
        format!("steps: [{{name: a, retry: {{attempts: 1, exhausted: Fail}}, http: {{url: 'https://{host}:{port}'}}}}]")
    };
    world.create("other-name", &spec("127.0.0.1")).await;
    let refused = world.reaches("other-name", Phase::Failed).await.standing.message;
    assert!(refused.contains("not valid for name"), "{refused}");
    world.create("run", &spec("localhost")).await;
    let status = world.history.first("run", |status| status.finished_at.is_some()).await;
    assert_eq!((status.phase, status.steps[0].attempts), (Some(Phase::Succeeded), 1));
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
    assert_eq!(status.steps[0].output.as_ref().unwrap()["body"], json!({"got": masked("Key ***")}));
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
