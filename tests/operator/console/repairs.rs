//! The buttons and the forms.

use super::*;

#[tokio::test]
async fn a_group_is_cured_from_the_overview_and_only_what_was_shown_is_touched() {
    let world = World::new().await;
    let _operator = world.operator(&["--poll-rate", "0"]).await;
    let gate = Gate::default();
    let endpoint = Endpoint::done_when(&gate).await;
    let spec = format!("{{{TOMBSTONE}, steps: [{}]}}", endpoint.until_step());
    let names = world.create_many("sync", 3, &spec).await;
    world.create("other", &format!("{{{TOMBSTONE}, steps: [{{name: a, event: {{type: go}}}}]}}")).await;
    eventually_equals(4, async || world.history.count(|status| status.phase == Some(Phase::Tombstoned))).await;

    let console = Console::start(&world.cluster.kubeconfig, None, &[]).await;
    let browser = Browser::start().await;
    browser.goto(&console.link).await.unwrap();
    browser.shows("Webhooks").await;
    browser.goto(&format!("{}/?namespace={}", console.url, world.namespace)).await.unwrap();
    browser.shows("2 problems need you").await;
    check_looks(&browser, "stuck-overview").await;
    browser.press("Wake 3 runs").await;
    browser.shows("Wake 3 runs?").await;
    check_looks(&browser, "bulk-preview").await;
    assert!(world.executions.get(&names[0]).await.unwrap().metadata.annotations.is_none(), "looking has changed it");

    world.executions.delete(&names[2], &Default::default()).await.unwrap();
    world.create("late", &spec).await;
    world.reaches("late", Phase::Tombstoned).await;
    gate.open();
    browser.press("Wake 3 runs").await;
    browser.shows("2 of 3 runs woken").await;
    browser.shows("1 could not be woken").await;
    check_looks(&browser, "bulk-report").await;
    for name in &names[..2] {
        world.reaches(name, Phase::Succeeded).await;
    }
    for name in ["late", "other"] {
        assert!(world.executions.get(name).await.unwrap().metadata.annotations.is_none(), "{name}");
    }
}

#[tokio::test]
async fn a_bulk_cancel_leaves_a_run_alone_that_has_recovered_since_the_preview() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    let names =
        world.create_many("run", 2, "steps: [{name: a, event: {type: go}}, {name: b, needs: [a], sleep: 1h}]").await;
    eventually_equals(2, async || world.history.count(|status| status.phase == Some(Phase::Blocked))).await;
    let (console, token) = (Console::for_visitors(&world.cluster.kubeconfig, None).await, world.cluster.admin_token());
    let path = format!("/bulk/cancel?namespace={}", world.namespace);
    let preview = console.page(&token, &path).await;
    let shown = preview.split("name=\"objects\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    world.append(&names[0], "{id: e, type: go}").await;
    world.reaches(&names[0], Phase::Waiting).await;
    assert_eq!(console.post(&token, &path, &format!("objects={shown}")).await.0, 303);
    world.reaches(&names[1], Phase::Cancelled).await;
    assert!(!world.executions.get(&names[0]).await.unwrap().spec.cancel);
}

#[tokio::test]
async fn a_run_is_started_answered_retried_skipped_and_cancelled_and_a_half_filled_form_survives_updates() {
    let world = World::new().await;
    let (_history, operator) = crate::history::with_history(&world, &[]).await;
    let endpoint = Endpoint::start(async |it| reply(if it.path == "/ship/dhl" { 200 } else { 400 }, json!({}))).await;
    // Bare controls of these names would hide properties of their form.
    let template = format!(
        "{{paramsSchema: {{required: [id], properties: {{id: {{type: integer, multipleOf: 2}}}}}}, params: {{action: ups, gift: false}},
        ttl: {{failed: '0'}}, steps: [
          {{name: approve, event: {{type: review, prompt: 'Ship ${{{{ params.id }}}}?', schema: {{required: [note], properties: {{note: {{type: string}}}}}}}}}},
          {{name: ship, needs: [approve], http: {{url: '{}/ship/${{{{ params.action }}}}'}}}},
          {{name: confirm, needs: [ship], event: {{type: confirmed}}}}, {{name: rest, needs: [confirm], sleep: 1h}}]}}",
        endpoint.url,
    );
    world.template("order", &template).await;
    let token =
        world.cluster.account(&world.namespace, "editor", Some(&world.namespace), "get,list,watch,create,patch").await;
    let console = Console::for_visitors(&world.cluster.kubeconfig, Some(&operator)).await;
    let browser = signed_in(&console, &token, &format!("/namespaces/{}/templates/order", world.namespace)).await;
    browser.fill("field.id", "17").await;
    browser.press("Start").await;
    browser.shows("17 is not a multiple of 2").await;
    check_looks(&browser, "start-refused").await;
    browser.fill("field.id", "18").await;
    browser.press("Start").await;

    browser.shows("Ship 18?").await;
    let [name] = <[_; 1]>::try_from(world.names().await).unwrap();
    assert_eq!(json!(world.executions.get(&name).await.unwrap().spec.params), json!({"id": 18}));
    browser.emulate(390, "light").await;
    browser.click("#step-1 summary").await;
    browser.fill("field.note", "half of it").await;
    let kept = "[scrollY, document.activeElement.value, document.querySelector('#step-1').open]";
    browser.evaluate("scrollTo(0, 150)").await;
    world.append(&name, "{id: unrelated, type: other}").await;
    browser.shows("unrelated").await;
    assert_eq!(browser.evaluate(kept).await, json!([150, "half of it", true]));
    check_looks(&browser, "question").await;
    browser.press("Send the answer").await;

    browser.shows("This is its record in the history").await;
    browser.shows(&format!("system:serviceaccount:{}:editor", world.namespace)).await;
    check_looks(&browser, "failed").await;
    browser.press("Retry with changes…").await;
    browser.fill("field.action", "dhl").await;
    browser.click("#retry-dialog button.primary").await;
    browser.shows("Retry of").await;
    let [retry] = <[_; 1]>::try_from(world.names().await).unwrap();
    assert_eq!(json!(world.executions.get(&retry).await.unwrap().spec.params), json!({"action": "dhl"}));

    browser.shows("no event of type \"confirmed\"").await;
    browser.click("#step-2 summary").await;
    browser.press("Skip…").await;
    browser.press("Skip the step").await;
    world.reaches(&retry, Phase::Waiting).await;
    browser.press("Suspend").await;
    world.reaches(&retry, Phase::Suspended).await;
    browser.press("Resume").await;
    browser.shows("Sleeping").await;
    browser.press("Cancel…").await;
    browser.press("Cancel the run").await;
    let end = world.reaches(&retry, Phase::Cancelled).await;
    assert_eq!(end.steps[0].output.as_ref().unwrap()["data"], json!({"note": "half of it"}));
}
