//! The console in a real browser, against a real API server. `REDRIVE_TEST_SCREENSHOTS` keeps a picture of each state.

mod access;
mod repairs;
mod trouble;

use std::process::Stdio;

use redrive::api::Phase;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::harness::*;

const TOMBSTONE: &str = "backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 1}";

/// A browser that has signed in with a token.
async fn signed_in(console: &Console, token: &str, path: &str) -> Browser {
    let browser = Browser::start().await;
    browser.emulate(1280, "light").await;
    browser.goto(&format!("{}{path}", console.url)).await.unwrap();
    browser.fill("token", token).await;
    browser.press("Sign in").await;
    browser.shows("Webhooks").await;
    browser
}

fn run_path(world: &World, name: &str) -> String {
    format!("/namespaces/{}/runs/{name}", world.namespace)
}

/// Checks the page in both colour schemes and at a phone's width, where nothing may stick out.
async fn check_looks(browser: &Browser, name: &str) {
    for (width, scheme) in [(390, "dark"), (1280, "light")] {
        browser.emulate(width, scheme).await;
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth").await.as_u64().map(|it| it <= width.into()),
            Some(true),
            "{name}"
        );
        browser.keep_screenshot(&format!("{name}-{scheme}")).await;
    }
}

#[tokio::test]
async fn make_dev_starts_the_console_with_a_history_and_work_in_every_phase() {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/dev"));
    let mut dev = command.env("REDRIVE_BINARY", env!("CARGO_BIN_EXE_redrive")).stdout(Stdio::piped()).spawn().unwrap();
    // It ends its servers when it is asked to stop, also if this test fails.
    let _stop = StopOnDrop(dev.id().unwrap());
    let mut lines = BufReader::new(dev.stdout.take().unwrap()).lines();
    let link = loop {
        let line = lines.next_line().await.unwrap().expect("it has ended");
        if let Some((_, link)) = line.split_once("once: ") {
            break url::Url::parse(link).unwrap();
        }
    };
    let browser = Browser::start().await;
    browser.goto(link.as_str()).await.unwrap();
    for reason in ["SecretMissing", "CallFailed", "CircuitOpen", "ListFailed"] {
        browser.shows(reason).await;
    }
    for phase in ["Running", "Waiting", "Blocked", "Tombstoned", "Suspended", "Succeeded", "Failed", "Cancelled"] {
        browser.goto(link.join(&format!("/runs?phase={phase}")).unwrap().as_str()).await.unwrap();
        browser.shows(" in the cluster").await;
    }
    browser.goto(link.join("/namespaces/shop/runs/order-1001").unwrap().as_str()).await.unwrap();
    browser.shows("This is its record in the history").await;
}

struct StopOnDrop(u32);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        _ = std::process::Command::new("sh").args(["-c", "kill \"$0\"", &self.0.to_string()]).status();
    }
}

#[tokio::test]
async fn users_text_stays_text_on_every_page() {
    let world = World::new().await;
    let (_history, operator) = crate::history::with_history(&world, &[]).await;
    let markup = "\"'></textarea></title></pre><img class=injected src=x><script>alert(1)</script>";
    let endpoint = Endpoint::start(move |_| async move { reply(400, json!(markup)) }).await;
    let schema = json!({"properties": {markup: {"title": markup, "description": markup, "enum": [markup]}}});
    let steps = json!([
        {"name": "ask", "event": {"type": markup, "prompt": markup, "schema": schema}},
        {"name": "call", "continueOnError": true, "http": {"url": endpoint.url}},
        {"name": "print", "job": {"container": {"image": "i"}}},
    ]);
    let spec = json!({"params": {"note": markup}, "paramsSchema": schema, "steps": steps});
    world.try_apply(json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "ExecutionTemplate", "metadata": {"name": "t"}, "spec": spec})).await.unwrap();
    let event = json!({"id": markup, "type": "other", "data": markup});
    world.try_create("run", json!({"template": "t", "params": {markup: markup}, "events": [event]})).await.unwrap();
    let gone = json!({"params": {"note": markup}, "ttl": {"failed": "0"}, "steps": [{"name": "a", "http": {"url": endpoint.url}}]});
    world.try_create("gone", gone).await.unwrap();
    crate::jobs::complete(&world, &crate::jobs::job_of(&world, "run", 2).await, Some("")).await;
    world.reaches("run", Phase::Blocked).await;
    crate::history::is_deleted(&world, "gone").await;

    // There is no kubelet here, so the proxy answers as one would.
    let proxy = world.cluster.proxy().await;
    let log = format!("2026-01-01T00:00:00Z \x1b[31m{markup}\n");
    proxy.inject(move |request| {
        request.contains("/log?").then(|| axum::response::IntoResponse::into_response(log.clone()))
    });
    let console = Console::for_visitors(&world.cluster.kubeconfig_for(&proxy), Some(&operator)).await;
    let scope = format!("namespace={}", world.namespace);
    let browser = signed_in(&console, &world.cluster.admin_token(), &format!("/?{scope}")).await;
    let encoded = String::from_iter(form_urlencoded::byte_serialize(markup.as_bytes()));
    for (name, path, shown) in [
        ("overview", format!("/?{scope}"), "<img class=injected"),
        ("runs", format!("/runs?{scope}"), "</textarea>"),
        ("search", format!("/runs?{scope}&search={encoded}&{encoded}=1"), "<img class=injected"),
        ("run", run_path(&world, "run"), markup),
        ("deleted", run_path(&world, "gone"), markup),
        ("logs", run_path(&world, "run/logs?step=print"), markup),
        ("template", format!("/namespaces/{}/templates/t", world.namespace), markup),
        ("bulk", format!("/bulk/cancel?{scope}"), "<img class=injected"),
        ("no-page", format!("/?namespace={encoded}"), "<img class=injected"),
    ] {
        browser.goto(&format!("{}{path}", console.url)).await.unwrap();
        browser.shows(shown).await;
        assert_eq!(browser.evaluate("document.querySelectorAll('.injected, body script').length").await, 0, "{path}");
        check_looks(&browser, &format!("markup-{name}")).await;
    }
}

#[tokio::test]
async fn each_kind_shows_its_problem_and_a_large_graph_shows_where_it_stands() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    let console = Console::for_visitors(&world.cluster.kubeconfig, Some(&operator)).await;
    let scope = format!("namespace={}", world.namespace);
    let browser = signed_in(&console, &world.cluster.admin_token(), &format!("/?{scope}")).await;
    let visit = async |path: String, text: &str, name: &str| {
        browser.goto(&format!("{}{path}", console.url)).await.unwrap();
        browser.shows(text).await;
        check_looks(&browser, name).await;
    };
    visit(format!("/?{scope}"), "There are no runs here", "empty-overview").await;
    visit(format!("/runs?{scope}"), "turn on the history", "empty-runs").await;
    visit(format!("/catalogs?{scope}"), "There is no catalog here", "empty-catalogs").await;

    let endpoint = Endpoint::start(async |_| reply(503, json!({}))).await;
    world
        .try_policy(
            "shaky",
            "{retry: {attempts: 5, initialDelay: 10ms}, circuitBreaker: {minimumCalls: 2, breakDuration: 1h}}",
        )
        .await
        .unwrap();
    world.create("caller", &format!("steps: [{{name: a, policy: shaky, http: {{url: '{}'}}}}]", endpoint.url)).await;
    world.template("broken", "steps: [{name: a, needs: [absent], sleep: 0}]").await;
    let source = format!("{{bucket: lake, endpoint: '{}', secretRef: {{name: absent}}}}", endpoint.url);
    for object in [
        format!("kind: PackReconcile, metadata: {{name: lake}}, spec: {{source: {source}, format: Opaque, catalog: {{postgres: {{secretRef: {{name: absent}}}}}}}}"),
        "kind: Webhook, metadata: {name: hook}, spec: {verify: {scheme: Token, secretRef: {name: absent}}, rules: [{start: {template: t}}]}".to_owned(),
    ] {
        world.try_apply(yaml(&format!("{{apiVersion: redrive.dev/v1alpha1, {object}}}"))).await.unwrap();
    }
    visit(format!("/?{scope}"), "5 problems need you", "troubled-overview").await;
    for (section, name, problem, detail) in [
        ("templates", "broken", "InvalidSpec", "Correct the template"),
        ("catalogs", "lake", "SecretMissing", "redrive wake packreconcile/lake"),
        ("policies", "shaky", "CircuitOpen", "caller"),
        ("webhooks", "hook", "SecretMissing", "kubectl create secret generic absent"),
    ] {
        visit(format!("/{section}?{scope}"), problem, section).await;
        visit(format!("/namespaces/{}/{section}/{name}", world.namespace), detail, name).await;
    }

    let step = |at: usize| {
        let kind = if at == 120 { "event: {type: go}" } else { "sleep: 0" };
        format!(
            "{{name: s{at}, needs: [{}], {kind}}}",
            at.checked_sub(1).map(|it| format!("s{it}")).unwrap_or_default()
        )
    };
    world.create("long", &format!("steps: [{}]", Vec::from_iter((0..200).map(step)).join(", "))).await;
    world.reaches("long", Phase::Blocked).await;
    visit(run_path(&world, "long"), "79 Pending", "long").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.graph .box').length").await, 3);
    browser.press("Show every step").await;
    browser.shows("Fold the quiet steps").await;
    let is_in_view = "(([step, pane]) => step.top >= pane.top && step.bottom <= pane.bottom && step.left >= pane.left && step.right <= pane.right && step.height >= 40)\
        (['.graph .warn', '.graph'].map((it) => document.querySelector(it).getBoundingClientRect()))";
    eventually_equals(json!([200, true]), async || {
        browser.evaluate(&format!("[document.querySelectorAll('.graph .box').length, {is_in_view}]")).await
    })
    .await;
}
