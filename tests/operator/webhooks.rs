//! The Webhook kind: its route on each replica, its status, and what the command line says of it.

use hmac::{Hmac, KeyInit, Mac};
use redrive::api::{Phase, Webhook, WebhookReason, WebhookStatus};
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

const RULES: &str = "
- when: request.body.type == 'start'
  start: {template: wait, params: {text: '${{ request.body.text }}'}}
- when: request.body.type == 'open'
  start: {template: wait, name: 'order-${{ request.body.order }}'}
- when: request.body.type == 'pay'
  send: {execution: 'order-${{ request.body.order }}', type: paid, data: '${{ request.body }}'}";

pub fn sign(secret: &str, text: &str) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(text).finalize().into_bytes().to_vec()
}

/// The header with which Stripe would have signed the body so many seconds ago.
pub fn stripe_signature(secret: &str, body: &str, age: i64) -> (&'static str, String) {
    let time = jiff::Timestamp::now().as_second() - age;
    ("stripe-signature", format!("t={time},v1={}", hex::encode(sign(secret, &format!("{time}.{body}")))))
}

pub async fn post(operator: &Operator, url: &str, (header, value): (&str, String), body: &str) -> (u16, Value) {
    let answer = operator.http.post(url).header(header, value).body(body.to_owned()).send().await.unwrap();
    assert_eq!(answer.status() == 503, answer.headers().contains_key("retry-after"));
    (answer.status().as_u16(), serde_json::from_str(&answer.text().await.unwrap()).unwrap_or_default())
}

pub fn route(operator: &Operator, world: &World, name: &str) -> String {
    format!("{}/v1/namespaces/{}/webhooks/{name}", operator.url, world.namespace)
}

/// Delivers to the Webhook `shop`, signed with the secret `s1`.
async fn deliver(operator: &Operator, world: &World, body: &str) -> (u16, Value) {
    let body = yaml(body).to_string();
    post(operator, &route(operator, world, "shop"), stripe_signature("s1", &body, 0), &body).await
}

/// Waits until the replica knows the Webhook `shop` and its Secret.
async fn is_served(operator: &Operator, world: &World) {
    eventually_equals(202, async || deliver(operator, world, "type: other").await.0).await;
}

async fn create(world: &World, name: &str, scheme: &str, rules: &str) {
    let spec = json!({"verify": {"scheme": scheme, "secretRef": {"name": name}}, "rules": yaml(rules)});
    let object =
        json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "Webhook", "metadata": {"name": name}, "spec": spec});
    world.try_apply(object).await.unwrap();
}

async fn shop() -> World {
    let world = World::new().await;
    world.template("wait", "steps: [{name: a, event: {type: paid}}]").await;
    world.secret("shop", json!({"secret": "s1"})).await;
    create(&world, "shop", "Stripe", RULES).await;
    world
}

async fn status(world: &World, name: &str, holds: impl Fn(&WebhookStatus) -> bool) -> WebhookStatus {
    eventually(async || {
        let status = world.api::<Webhook>().get(name).await.unwrap().status.unwrap();
        if holds(&status) { Ok(status) } else { Err(status) }
    })
    .await
}

#[tokio::test]
async fn each_delivery_takes_effect_once_whichever_replica_gets_it() {
    let world = shop().await;
    let flags = ["--leader-elect", "--leader-elect-lease", &world.namespace, "--namespace", &world.namespace];
    let leader = world.operator(&flags[..3]).await;
    let standby = Operator::launch(redrive(&world.cluster.kubeconfig), &flags).await;
    is_served(&leader, &world).await;
    is_served(&standby, &world).await;

    let start = "{id: evt_1, type: start, text: '${{ 1 + 1 }}'}";
    let mut answers =
        futures::future::join_all([&leader, &standby].repeat(3).into_iter().map(|it| deliver(it, &world, start))).await;
    answers.sort_by_key(|(status, _)| *status);
    let [name] = &world.names().await[..] else { panic!("not one run") };
    assert_eq!(answers, [200, 200, 200, 200, 200, 201].map(|status| (status, json!({"execution": name}))));
    assert_eq!(world.executions.get(name).await.unwrap().spec.params["text"], "${{ 1 + 1 }}");

    let pay = "{id: evt_2, type: pay, order: A/7}";
    assert_eq!(deliver(&standby, &world, pay).await.0, 503);
    let (code, opened) = deliver(&standby, &world, "{id: evt_3, type: open, order: A/7}").await;
    assert_eq!(deliver(&leader, &world, "{id: evt_4, type: open, order: A/7}").await, (200, opened.clone()));
    assert_eq!([code, deliver(&standby, &world, pay).await.0, deliver(&leader, &world, pay).await.0], [201, 201, 200]);
    let name = opened["execution"].as_str().unwrap();
    let event = world.reaches(name, Phase::Succeeded).await.steps[0].output.clone().unwrap();
    assert_eq!((&event["by"], &event["data"]), (&json!("webhook/shop"), &yaml(pay)));
    let late = deliver(&standby, &world, "{id: evt_5, type: pay, order: A/7}").await;
    assert_eq!(late, (200, json!({"execution": name, "ended": true})));

    world.create("order-8", "steps: [{name: a, sleep: 0}]").await;
    assert_eq!(deliver(&standby, &world, "{id: evt_6, type: open, order: 8}").await.0, 409);
    let error = status(&world, "shop", |status| status.last_error.is_some()).await.last_error.unwrap();
    assert!(error.message.starts_with("spec.rules[1].start: cannot start \"order-8\""), "{error:?}");
    let scrape = standby.scrape().await;
    let counts = ["no_execution", "ended", "rule_failed"]
        .map(|it| scrape.get("redrive_webhook_deliveries_total", &["shop", it]));
    assert_eq!(counts, [Some(1.0); 3]);
}

#[tokio::test]
async fn what_is_refused_costs_the_api_server_nothing_and_what_it_refuses_is_not_acknowledged() {
    let world = shop().await;
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &["--heal-interval=1h", "--public-listen=127.0.0.1:0"]).await;
    is_served(&operator, &world).await;
    status(&world, "shop", |status| status.url.is_some()).await;
    eventually(async || crate::templates::checked(&world, "wait").await.conditions.pop().ok_or("unchecked")).await;
    let requests = || proxy.count(|line| !line.contains("watch=true"));
    let before = requests();

    let public = operator.logs("started").await["public_listen"].as_str().unwrap().to_owned();
    let base = format!("http://{public}/v1/namespaces/{}", world.namespace);
    let (url, start) = (format!("{base}/webhooks/shop"), r#"{"type": "start", "text": ""}"#);
    let mut slow = tokio::net::TcpStream::connect(&public).await.unwrap();
    let signature = stripe_signature("s1", start, 0).1;
    let head =
        format!("POST {url} HTTP/1.1\r\nHost: h\r\nStripe-Signature: {signature}\r\nContent-Length: 99\r\n\r\n{{");
    slow.write_all(head.as_bytes()).await.unwrap();

    let wrong = post(&operator, &url, stripe_signature("guess", start, 0), start).await;
    assert_eq!(wrong.0, 401);
    assert_eq!(post(&operator, &url, stripe_signature("s1", start, 400), start).await, wrong);
    for number in 0..250 {
        assert_eq!(post(&operator, &url, ("x-unsigned", String::new()), start).await, wrong);
        let unknown = format!("{base}/webhooks/other-{number}");
        assert_eq!(post(&operator, &unknown, stripe_signature("s1", start, 0), start).await, wrong);
    }
    for (body, code) in [(" ".repeat((1 << 20) + 1), 413), ("[".repeat(1 << 20), 400)] {
        assert_eq!(post(&operator, &url, stripe_signature("s1", &body, 0), &body).await.0, code);
    }
    for hidden in ["executions/run/events", "packreconciles/p/notify"] {
        let token = ("authorization", "Bearer t".to_owned());
        assert_eq!(post(&operator, &format!("{base}/{hidden}"), token, "{}").await.0, 404);
    }
    let mut answer = [0; 12];
    slow.read_exact(&mut answer).await.unwrap();
    assert_eq!((&answer, requests() - before), (b"HTTP/1.1 408", 0));
    assert!(operator.scrape().await.text.matches("redrive_webhook_deliveries_total{").count() < 10);

    proxy.inject(|line| line.starts_with("POST").then(|| reply(500, "broken".into())));
    assert_eq!(deliver(&operator, &world, start).await.0, 503);
    proxy.heal();
    assert_eq!(post(&operator, &url, stripe_signature("s1", start, 0), start).await.0, 201);

    for _ in 0..20 {
        assert_eq!(deliver(&operator, &world, "type: start").await.0, 422);
    }
    status(&world, "shop", |status| status.last_error.is_some()).await;
    assert!(proxy.count(|line| line.contains("/webhooks/shop/status")) < 10);
}

#[tokio::test]
async fn status_and_the_command_line_follow_the_secret_and_the_rules() {
    let world = World::new().await;
    let flags =
        ["--heal-interval=100ms", "--public-url=https://hooks.example.com/", "--callback-secret", &world.namespace];
    let operator = world.operator(&flags).await;
    let shell = Shell::of(&world);
    let stuck = async || {
        let groups = shell.json("redrive stuck").await["groups"].take();
        Vec::from_iter(groups.as_array().unwrap().iter().map(|group| group["reason"].as_str().unwrap().to_owned()))
    };
    create(&world, "shop", "Stripe", RULES).await;
    let missing = status(&world, "shop", |status| status.reason == Some(WebhookReason::SecretMissing)).await;
    assert_eq!(
        missing.url.unwrap(),
        format!("https://hooks.example.com/v1/namespaces/{}/webhooks/shop", world.namespace)
    );
    assert_eq!(stuck().await, ["SecretMissing"]);
    assert!(!world.redrive(&["stuck"]).await.contains("redrive wake"));
    assert!(world.redrive(&["why", "shop"]).await.contains("kubectl create secret generic shop"));

    world.secret("shop", json!({"secret": "s2", "previousSecret": "s1"})).await;
    world.kubectl(&["wait", "--for=condition=Ready", "webhook/shop", "--timeout=100s"]).await.unwrap();
    is_served(&operator, &world).await;
    assert!(stuck().await.is_empty());
    assert_eq!(deliver(&operator, &world, "type: start").await.0, 422);
    status(&world, "shop", |status| status.last_error.is_some()).await;
    assert_eq!(stuck().await, ["RuleFailed"]);
    let why = world.redrive(&["why", "webhook/shop"]).await;
    assert!(why.contains("RuleFailed: spec.rules[0].start.params.text: no such key \"text\""), "{why}");

    let broken = json!([{"op": "replace", "path": "/spec/rules/0/when", "value": "params.on"}]).to_string();
    world.kubectl(&["patch", "webhook", "shop", "--type=json", "--patch", &broken]).await.unwrap();
    let invalid = status(&world, "shop", |status| status.reason == Some(WebhookReason::InvalidSpec)).await;
    assert_eq!(invalid.last_error, None);
    eventually_equals(503, async || deliver(&operator, &world, "type: other").await.0).await;
    let checked = shell.quietly("kubectl get webhook shop -o yaml | redrive validate -").await;
    assert!(checked.code == 1 && checked.stdout.contains(&invalid.message), "{}", checked.stdout);

    world.change_secret("shop", json!({"previousSecret": ""})).await;
    eventually_equals(401, async || deliver(&operator, &world, "type: other").await.0).await;
    world.kubectl(&["delete", "webhook", "shop"]).await.unwrap();
    eventually_equals(None, async || operator.scrape().await.get("redrive_webhook_deliveries_total", &["shop"])).await;
}

#[tokio::test]
async fn a_new_run_is_stored_with_its_event_and_no_other_effect_counts_as_its_repeat() {
    let world = World::new().await;
    world.template("fails", "steps: [{name: a, sleep: 0, failIf: 'true'}]").await;
    world.secret("shop", json!({"secret": "s1"})).await;
    let rules = "
- when: request.body.type == 'a'
  start: {template: fails, params: {text: '${{ request.body.text }}'}}
  send: {type: '${{ request.body.event }}', data: '${{ request.body.text }}'}
- {when: request.body.type == 'b', start: {template: other}}";
    create(&world, "shop", "Stripe", rules).await;
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    is_served(&operator, &world).await;

    let (code, answer) = deliver(&operator, &world, "{id: '1', type: a, event: paid, text: x}").await;
    let name = answer["execution"].as_str().unwrap();
    world.reaches(name, Phase::Failed).await;
    let stored = world.executions.get(name).await.unwrap();
    assert_eq!((code, stored.metadata.generation, stored.spec.events.len()), (201, Some(1), 1));
    let large = format!("{{id: '2', type: a, event: paid, text: {}}}", "x".repeat(400 << 10));
    for (body, expected) in [
        ("{id: '1', type: a, event: paid, text: x}", 200),
        ("{id: '1', type: a, event: refunded, text: x}", 409),
        ("{id: '1', type: b}", 409),
        (&large, 413),
    ] {
        assert_eq!(deliver(&operator, &world, body).await.0, expected);
    }
    assert_eq!(world.names().await, [name]);

    let message = "executions \"x\" is forbidden: ValidatingAdmissionPolicy 'p' denied request";
    let denial = json!({"status": "Failure", "code": 422, "reason": "Invalid", "message": message});
    proxy.inject(move |line| line.starts_with("POST").then(|| reply(422, denial.clone())));
    assert_eq!(deliver(&operator, &world, "{id: '3', type: b}").await.0, 503);
}

#[tokio::test]
async fn slack_gets_its_challenge_back_and_a_bare_200_for_a_command() {
    let world = World::new().await;
    world.secret("chat", json!({"secret": "s1"})).await;
    create(&world, "chat", "Slack", "[{start: {template: deploy, params: {text: '${{ request.body.text }}'}}}]").await;
    let operator = world.operator(&[]).await;
    let send = async |body: &str| {
        let time = jiff::Timestamp::now().as_second();
        let request = operator.http.post(route(&operator, &world, "chat")).body(body.to_owned());
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let signature = format!("v0={}", hex::encode(sign("s1", &format!("v0:{time}:{body}"))));
        let answer = request.header("x-slack-request-timestamp", time).header("x-slack-signature", signature).send();
        let answer = answer.await.unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    };
    let challenge = r#"{"type": "url_verification", "challenge": "c"}"#;
    eventually_equals((200, r#"{"challenge":"c"}"#.to_owned()), async || send(challenge).await).await;
    assert_eq!(send("command=%2Fdeploy&text=shop+1.10").await, (200, String::new()));
    let [name] = &world.names().await[..] else { panic!("not one run") };
    assert_eq!(world.executions.get(name).await.unwrap().spec.params["text"], "shop 1.10");
}

#[tokio::test]
async fn without_the_crd_or_the_right_to_it_all_else_works_and_webhooks_follow_once_that_is_mended() {
    for code in [404, 403] {
        let world = shop().await;
        let proxy = world.cluster.proxy().await;
        let refusal =
            json!({"status": "Failure", "code": code, "reason": if code == 404 { "NotFound" } else { "Forbidden" }});
        proxy.inject(move |line| line.contains("/webhooks").then(|| reply(code, refusal.clone())));
        let operator = world.operator_behind(&proxy, &[]).await;
        operator.logs("Webhooks are not served").await;
        world.create("run", "steps: [{name: a, sleep: 0}]").await;
        world.reaches("run", Phase::Succeeded).await;
        assert_eq!(deliver(&operator, &world, "type: other").await.0, 503);
        let mut stuck = redrive(&world.cluster.kubeconfig_for(&proxy));
        assert!(stuck.args(["stuck", "-n", &world.namespace]).output().await.unwrap().status.success());

        proxy.heal();
        is_served(&operator, &world).await;
        status(&world, "shop", |status| status.url.is_some()).await;
    }
}
