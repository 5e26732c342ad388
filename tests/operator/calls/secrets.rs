//! `http.secrets`: the values reach the endpoint, and nothing that anyone else can read.

use axum::{Router, body::Bytes, routing::post};
use parking_lot::Mutex;

use super::*;

const TOKEN: &str = "T0kenOfTheChatTool42";

#[tokio::test]
async fn a_url_that_is_a_secret_is_in_no_status_event_log_or_span_however_its_call_ends() {
    let (world, spans) = (World::new().await, Arc::new(Mutex::new(Vec::new())));
    let received = spans.clone();
    let collect = move |body: Bytes| async move { received.lock().extend(body) };
    let (collector, _server) = serve(Router::new().route("/v1/traces", post(collect))).await;
    let endpoint = Endpoint::gated_with(
        &Gate::default(),
        |request| request.path.starts_with("/slow"),
        |request| match request.path.split('/').nth(1).unwrap() {
            "ok" => reply(200, json!({"path": request.path})),
            "moved" => Redirect::permanent(&request.path).into_response(),
            "gone" => (http::StatusCode::MOVED_PERMANENTLY, [("location", format!("/ok/{TOKEN}"))]).into_response(),
            _ => reply(404, json!(format!("no hook at {}", request.path))),
        },
    )
    .await;
    let mut command = redrive(&world.cluster.kubeconfig);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector).env("RUST_LOG", "debug");
    let mut operator = Operator::launch(command, &["--namespace", &world.namespace, "--allow-egress=127.0.0.1"]).await;
    let at = |path: &str| format!("{}/{path}/{TOKEN}", endpoint.url);
    let cases = [
        (at("ok"), "response.body", None),
        (at("ok"), "response.body[response.body.path]", Some(Reason::ExpressionFailed)),
        (at("unknown"), "1", Some(Reason::CallFailed)),
        (at("moved"), "1", Some(Reason::CallFailed)),
        (at("gone"), "1", Some(Reason::CallFailed)),
        (at("slow"), "1", Some(Reason::TimedOut)),
        (at("ok").replace("http:", "https:"), "1", Some(Reason::CallFailed)),
        (at("ok").replace("http://", ""), "1", Some(Reason::InvalidRequest)),
    ];
    let mut seen = String::new();
    for (number, (url, output, reason)) in cases.into_iter().enumerate() {
        let name = format!("case-{number}");
        world.secret(&name, json!({"url": url})).await;
        let secrets = json!({"hook": {"name": name, "key": "url"}});
        let http =
            json!({"url": "${{ secrets.hook }}", "secrets": secrets, "form": {"text": "done"}, "output": output});
        let timeout = if reason == Some(Reason::TimedOut) { "1s" } else { "1m" };
        world.try_create(&name, json!({"steps": [{"name": "a", "timeout": timeout, "http": http}]})).await.unwrap();
        let status = world.history.first(&name, |status| status.finished_at.is_some()).await;
        assert_eq!(status.reason, reason, "{url}: {}", status.standing.message);
        seen += &format!("{:?}", world.history.of(&name));
    }
    assert_eq!(endpoint.at(&format!("/ok/{TOKEN}"))[0].body, "text=done");
    operator.signal("TERM").await;
    operator.exit().await;
    let events = world.kubectl(&["get", "events", "-o=json"]).await.unwrap();
    let spans = String::from_utf8_lossy(&spans.lock()).into_owned();
    for (place, text) in [("status", seen), ("Events", events), ("spans", spans)] {
        assert!(text.contains("POST ${{ secrets.hook }} answered 404"), "{place}: {text}");
        assert!(!text.contains(TOKEN), "{place}: {text}");
    }
    assert!(!operator.log().contains(TOKEN));
}

#[tokio::test]
async fn secrets_are_waited_for_and_reach_each_part_of_a_request() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let _operator = world.operator(&[]).await;
    let key = "${{ secrets.key }}";
    let http = json!({
        "url": format!("{}/{key}", endpoint.url),
        "secrets": {"key": {"name": "api", "key": "key"}},
        "query": {"k": key},
        "headers": {"X-Key": format!("Key {key}")},
        "body": {"k": key},
    });
    let spec =
        json!({"backoff": {"pollInterval": "100ms", "maxBackoff": "100ms"}, "steps": [{"name": "a", "http": http}]});
    world.try_create("run", spec).await.unwrap();
    assert_eq!(world.reaches("run", Phase::Blocked).await.reason, Some(Reason::SecretMissing));
    world.secret("api", json!({"key": "a/b&\"c\n"})).await;
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].attempts, 1);
    let [sent] = &endpoint.all()[..] else { panic!("{:?}", endpoint.all()) };
    assert_eq!(
        (sent.path.as_str(), sent.header("x-key"), sent.body.as_str()),
        ("/a%2Fb%26%22c?k=a%2Fb%26%22c", Some("Key a/b&\"c"), r#"{"k":"a/b&\"c"}"#)
    );
}

#[tokio::test]
async fn only_the_request_that_declares_secrets_can_read_them() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    world.secret("api", json!({"key": TOKEN})).await;
    let _operator = world.operator(&[]).await;
    let secrets = json!({"key": {"name": "api", "key": "key"}});
    for mut step in [
        json!({"http": {"secrets": secrets, "output": "secrets.key"}}),
        json!({"http": {"secrets": secrets, "successIf": "secrets.key == ''"}}),
        json!({"http": {"secrets": secrets, "pages": {"next": "secrets.key", "max": 2}}}),
        json!({"http": {"secrets": secrets}, "when": "secrets.key != ''"}),
        json!({"http": {"body": "${{ secrets.key }}"}}),
    ] {
        (step["name"], step["http"]["url"]) = ("a".into(), endpoint.url.clone().into());
        let status = run(&world, json!({"steps": [step]})).await;
        assert_eq!(status.reason, Some(Reason::InvalidSpec), "{step}");
        assert!(status.standing.message.contains("secrets"), "{}", status.standing.message);
    }
    assert_eq!(endpoint.all().len(), 0);
}

#[tokio::test]
async fn masking_changes_nothing_that_the_steps_own_expressions_read() {
    let world = World::new().await;
    let data = || json!({"id": "a1b", "count": 1, "ok": true, "echo": TOKEN});
    let endpoint = Endpoint::start(move |_| std::future::ready(reply(200, data()))).await;
    world.secret("api", json!({"one": "1", "yes": "true", "token": TOKEN})).await;
    let _operator = world.operator(&[]).await;
    let from = |key: &str| json!({"name": "api", "key": key});
    let http = json!({
        "url": endpoint.url,
        "secretHeaders": {"X-One": from("one"), "X-Yes": from("yes"), "X-Token": from("token")},
        "successIf": "response.body.ok && response.body.count == 1 && size(response.body.echo) == 20",
        "output": "response.body",
    });
    let step = call(&world, http).await;
    assert_eq!(step.output, Some(json!({"id": "a1b", "count": 1, "ok": true, "echo": masked("***")})));
    assert!(step.message.contains("stored as ***"), "{}", step.message);
}

#[tokio::test]
async fn an_echo_of_one_field_of_a_secret_is_stored_nowhere_and_is_never_sent_on_as_a_mask() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| reply(400, json!({"got": yaml(&request.body), "id": 7}))).await;
    world.secret("api", json!({"login": json!({"token": TOKEN}).to_string()})).await;
    let operator = world.operator(&[]).await;
    let secrets = json!({"login": {"name": "api", "key": "login"}});
    let login = json!({"url": endpoint.url, "secrets": secrets, "body": "${{ json.decode(secrets.login) }}"});
    let reader = |name, field| {
        let url = format!("{}/${{{{ steps.a.output.body.{field} }}}}", endpoint.url);
        json!({"name": name, "needs": ["stored"], "continueOnError": true, "http": {"url": url}})
    };
    // The sleep makes the output pass through the API server.
    let steps = json!([
        {"name": "a", "continueOnError": true, "http": login},
        {"name": "stored", "needs": ["a"], "sleep": "50ms"},
        reader("plain", "id"),
        reader("secret", "got.token"),
    ]);
    let status = run(&world, json!({"steps": steps})).await;
    assert_failed(&status.steps[3], Reason::ExpressionFailed, "held a Secret's value");
    assert_eq!(Vec::from_iter(endpoint.all().into_iter().map(|request| request.path)), ["/", "/7"]);
    let events = world.kubectl(&["get", "events", "-o=json"]).await.unwrap();
    assert!(!format!("{status:?}{events}{}", operator.log()).contains(TOKEN));
}
