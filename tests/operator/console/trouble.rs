//! What an open page says when things go away under it.

use super::*;

#[tokio::test]
async fn an_open_page_says_what_has_gone_and_keeps_what_it_knew() {
    let world = World::new().await;
    let (history, operator) = crate::history::with_history(&world, &[]).await;
    let spec = "steps: [{name: first-wait, event: {type: go}}]";
    world.create("run", spec).await;
    let token = world.cluster.account(&world.namespace, "editor", Some(&world.namespace), "get,list,watch,patch").await;
    let proxy = world.cluster.proxy().await;
    let console = Console::for_visitors(&world.cluster.kubeconfig_for(&proxy), Some(&operator)).await;
    let browser = signed_in(&console, &token, &run_path(&world, "run")).await;
    let says = async |text: &str, name: &str| {
        browser.shows(text).await;
        browser.shows("first-wait").await;
        check_looks(&browser, name).await;
    };
    browser.shows("AwaitingEvent").await;

    proxy.inject(|_| {
        Some(reply(503, json!({"kind": "Status", "status": "Failure", "code": 503, "message": "etcd is down"})))
    });
    says("The cluster is out of reach", "disconnected").await;
    proxy.heal();
    eventually_equals(json!(true), async || browser.evaluate("document.querySelector('#banner').hidden").await).await;

    world.executions.delete("run", &Default::default()).await.unwrap();
    says("It has been deleted", "deleted").await;
    world.create("run", spec).await;
    says("another has the name", "replaced").await;
    browser.press("Suspend").await;
    eventually_equals(json!(true), async || browser.evaluate("document.querySelector('.refusal') != null").await).await;
    assert!(!world.executions.get("run").await.unwrap().spec.suspend);

    history.set_down(true).await;
    world.reaches("run", Phase::Blocked).await;
    browser.press("Runs").await;
    says("The history is unavailable", "history-down").await;

    // A list must not stay as it was when its watch has failed.
    proxy.inject(|request| request.contains("watch=true").then(|| reply(500, json!({}))));
    proxy.cut_streams();
    world.create("later", spec).await;
    browser.shows("later").await;

    world.kubectl(&["delete", "serviceaccount", "editor"]).await.unwrap();
    says("Your token has expired", "expired").await;
    console.signal("KILL");
    says("The console does not answer", "console-gone").await;
}
