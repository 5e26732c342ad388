//! `wake`, `rerun`, `suspend`, `resume` and `cancel`.

use kube::ResourceExt;

use super::*;

#[tokio::test]
async fn work_is_suspended_resumed_and_cancelled_by_name_or_by_label() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    for name in world.create_many("run", 3, WAITING).await {
        world.reaches(&name, Phase::Blocked).await;
    }
    world.kubectl(&["label", "executions", "run-0", "run-1", "team=shop"]).await.unwrap();
    let phase = async |name| world.history.of(name).pop().unwrap().phase.unwrap();

    shell.run("redrive suspend --all --dry-run").await;
    shell.run("redrive suspend -l team=shop").await;
    assert!(!world.executions.get("run-2").await.unwrap().spec.suspend);
    eventually_equals(Phase::Suspended, async || phase("run-1").await).await;
    shell.run("redrive wake run-0").await;
    shell.run("redrive resume --all").await;
    eventually_equals(Phase::Blocked, async || phase("run-1").await).await;
    shell.run("redrive resume --all").await;
    shell.run("redrive cancel execution/run-2 -o json").await;
    world.reaches("run-2", Phase::Cancelled).await;
    shell.run("redrive cancel run-2").await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_rerun_has_the_same_params_and_the_template_as_it_is_now() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    world.template("t", "steps: [{name: a, event: {type: t}, failIf: 'true'}]").await;
    world.create("broken", "{template: t, params: {n: 7}}").await;
    world.kubectl(&["label", "execution", "broken", "team=shop"]).await.unwrap();
    world.reaches("broken", Phase::Blocked).await;
    shell.run("redrive rerun broken").await;
    world.append("broken", "{id: e1, type: t}").await;
    world.reaches("broken", Phase::Failed).await;
    let mended = r#"--patch={"spec": {"steps": [{"name": "mended", "sleep": 0}]}}"#;
    world.kubectl(&["patch", "executiontemplate", "t", "--type=merge", mended]).await.unwrap();
    crate::templates::checked(&world, "t").await;

    shell.run("redrive rerun -l team=shop").await;
    let [_, name] = <[_; 2]>::try_from(world.names().await).unwrap();
    assert_eq!(world.reaches(&name, Phase::Succeeded).await.steps[0].name, "mended");
    let again = world.executions.get(&name).await.unwrap();
    assert_eq!((json!(again.spec.params), again.spec.events.len()), (json!({"n": 7}), 0));
    assert_eq!((&*again.labels()["team"], &*again.annotations()["redrive.dev/rerunOf"]), ("shop", "broken"));
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn each_object_that_could_not_be_changed_is_reported_and_the_rest_are_changed() {
    let (world, mut shell) = begin().await;
    let proxy = world.cluster.proxy().await;
    world.create_many("run", 3, WAITING).await;
    shell.reach(&proxy.url);
    let refusal = json!({"status": "Failure", "code": 403, "message": "a webhook denied the request"});
    proxy.inject(move |request| {
        (request.starts_with("PATCH") && request.contains("/run-1")).then(|| reply(403, refusal.clone()))
    });
    shell.run("redrive suspend run-0 absent run-1 run-2").await;
    let is_suspended = async |name| world.executions.get(name).await.unwrap().spec.suspend;
    assert_eq!(
        [is_suspended("run-0").await, is_suspended("run-1").await, is_suspended("run-2").await],
        [true, false, true]
    );
    shell.run("redrive cancel absent run-1 -o json").await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn changes_come_no_faster_than_the_rate() {
    let (world, shell) = begin().await;
    let names = world.create_many("run", 6, WAITING).await;
    let start = jiff::Timestamp::now();
    assert_eq!(shell.quietly(&format!("redrive wake --rate 5 {}", names.join(" "))).await.code, 0);
    let last = world.executions.get("run-5").await.unwrap();
    let at: jiff::Timestamp = last.annotations()[redrive::api::REQUESTED_AT].parse().unwrap();
    assert!(at.duration_since(start).as_millis() >= 1000);
}

#[tokio::test]
async fn work_that_recovers_before_its_turn_is_not_cancelled() {
    let (world, shell) = begin().await;
    let (_operator, proxy) = (world.operator(&[]).await, world.cluster.proxy().await);
    let spec = "steps: [{name: a, event: {type: t}}, {name: b, needs: [a], sleep: 1h}]";
    for name in world.create_many("run", 2, spec).await {
        world.reaches(&name, Phase::Blocked).await;
    }
    // The list is answered as it was before the event.
    let list = world.executions.list(&Default::default()).await.unwrap();
    proxy.inject(move |request| request.contains("limit=250").then(|| reply(200, json!(list))));
    shell.reach(&proxy.url);
    world.append("run-1", "{id: e1, type: t}").await;
    world.reaches("run-1", Phase::Waiting).await;

    let report = shell.json("redrive cancel --reason AwaitingEvent").await;
    assert_eq!((&report["changed"][0]["name"], &report["failed"][0]["name"]), (&json!("run-0"), &json!("run-1")));
    assert!(!world.executions.get("run-1").await.unwrap().spec.cancel);
}

#[tokio::test]
async fn a_selector_passes_over_what_has_been_rerun() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    world.template("t", &format!("{HASTY}\n{WAITING}")).await;
    world.create("broken", "template: t").await;
    world.reaches("broken", Phase::Tombstoned).await;
    let mended = r#"--patch={"spec": {"steps": [{"name": "mended", "sleep": 0}]}}"#;
    world.kubectl(&["patch", "executiontemplate", "t", "--type=merge", mended]).await.unwrap();
    crate::templates::checked(&world, "t").await;
    for command in ["rerun --all", "rerun --all", "wake --all"] {
        shell.run(&format!("redrive {command}")).await;
    }
    assert_eq!(world.names().await.len(), 2);
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_slip_selects_nothing() {
    let (_world, mut shell) = begin().await;
    for command in ["wake", "cancel -l ''", "stuck --reason ChainGapp", "wake --reason Tombstoned"] {
        assert_eq!(shell.run(&format!("redrive {command}")).await.code, 2);
    }
    assert_snapshot!(shell.transcript());
}
