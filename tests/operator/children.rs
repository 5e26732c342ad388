//! `run` steps: child Executions, and a run's `output`.

use kube::{ResourceExt, api::ListParams};
use redrive::api::{Execution, Phase, Reason};
use serde_json::json;

use crate::{
    harness::*,
    retries::{obedient, paths},
};

const QUICK: &str = "backoff: {pollInterval: 20ms}, giveUp: {maxNoops: 2}";

async fn children(world: &World, parent: &str) -> Vec<Execution> {
    let labels = ListParams::default().labels(&format!("redrive.dev/parent={parent}"));
    world.executions.list(&labels).await.unwrap().items
}

async fn only_child(world: &World, parent: &str) -> String {
    eventually(async || children(world, parent).await.first().map(ResourceExt::name_any).ok_or("no child")).await
}

/// Waits until the latest status has this phase, which an earlier one may have had too.
pub async fn is_now(world: &World, name: &str, phase: Phase) {
    eventually_equals(Some(phase), async || world.history.of(name).last().and_then(|status| status.phase)).await;
}

/// The template `order`: `charge` succeeds and has an undo, and `ship` gets the status in `params.status`.
async fn order(world: &World, endpoint: &Endpoint, more: &str) {
    let url = &endpoint.url;
    let spec = format!(
        "{{{QUICK}, {more}, output: steps.ship.output.body.id, steps: [
            {{name: charge, http: {{url: '{url}/charge/200'}}, undo: {{http: {{url: '{url}/refund/${{{{ params.refund }}}}'}}}}}},
            {{name: ship, needs: [charge], http: {{url: '{url}/ship/${{{{ params.status }}}}'}}}}]}}"
    );
    world.template("order", &spec).await;
}

const RUN_ORDER: &str =
    "{name: a, run: {template: order, params: {status: '${{ params.status }}', refund: '${{ params.refund }}'}}}";

#[tokio::test]
async fn a_child_warns_of_a_misspelt_param() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.template("deploy", "{params: {region: eu}, steps: [{name: a, sleep: 0}], output: params.region}").await;
    world.create("run", "steps: [{name: a, run: {template: deploy, params: {regoin: us, note: hi}}}]").await;
    let child = only_child(&world, "run").await;
    let note = eventually(async || world.events(&child, "SpecWarning").await.pop().ok_or("no warning")).await;
    assert_eq!(note, r#"the template neither declares nor reads the param "regoin"; did you mean "region"?"#);
}

#[tokio::test]
async fn children_run_for_each_item_and_their_outputs_are_the_steps() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.template("echo", "{ttl: {succeeded: 1ms}, steps: [{name: a, sleep: 0}], output: params.value}").await;
    let values = json!(Vec::from_iter((0..24).map(|n| json!({"n": n, "none": null, "text": "x".repeat(n * 20)}))));
    let step = json!({"name": "each", "forEach": {"items": "params.values"}, "run": {"template": "echo", "params": {"value": "${{ item }}"}}});
    world
        .try_create("run", json!({"params": {"values": values}, "steps": [step], "output": "steps.each.output"}))
        .await
        .unwrap();
    assert_eq!(world.reaches("run", Phase::Succeeded).await.output, Some(values));
    let (children, parent) = (children(&world, "run").await, world.executions.get("run").await.unwrap());
    assert_eq!(children.len(), 24);
    assert!(children.iter().all(|child| Some(&child.owner_references()[0].uid) == parent.metadata.uid.as_ref()));
}

#[tokio::test]
async fn a_child_is_created_once_though_the_operator_dies_before_it_has_recorded_that() {
    let (world, endpoint) = (World::new().await, obedient().await);
    order(&world, &endpoint, "params: {}").await;
    let proxy = world.cluster.proxy().await;
    let has_created = Gate::default();
    let gate = has_created.clone();
    proxy.inject(move |line| {
        if line.starts_with("POST") && line.contains("/executions") {
            gate.open();
        }
        (gate.is_open() && line.contains("/run/status")).then(|| reply(500, json!({})))
    });
    let operator = world.operator_behind(&proxy, &[]).await;
    world.create("run", &format!("{{params: {{status: 200, refund: 200}}, steps: [{RUN_ORDER}]}}")).await;
    world.reaches(&only_child(&world, "run").await, Phase::Succeeded).await;
    operator.kill().await;
    let _operator = world.operator(&[]).await;
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].output, Some(json!(7)));
    assert_eq!((children(&world, "run").await.len(), endpoint.all().len()), (1, 2));
}

#[tokio::test]
async fn a_stuck_grandchild_shows_through_its_ancestors_which_resume_with_it() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.template("leaf", &format!("{{{QUICK}, steps: [{{name: review, event: {{type: approved}}}}]}}")).await;
    world.template("middle", &format!("{{{QUICK}, steps: [{{name: inner, run: {{template: leaf}}}}]}}")).await;
    world.create("run", &format!("{{{QUICK}, steps: [{{name: outer, run: {{template: middle}}}}]}}")).await;
    let status = world.reaches("run", Phase::Tombstoned).await;
    let leaf = only_child(&world, &only_child(&world, "run").await).await;
    assert_eq!(status.reason, Some(Reason::ChildStuck));
    assert!(status.standing.message.contains(&leaf) && status.standing.message.contains("AwaitingEvent"), "{status:?}");

    let why = world.redrive(&["why", "run"]).await;
    assert!(why.contains(&format!("redrive send {leaf} --type approved")), "{why}");
    let stuck = yaml(&world.redrive(&["stuck", "-o", "json"]).await);
    assert_eq!(
        (stuck["groups"].as_array().unwrap().len(), &stuck["groups"][0]["reason"]),
        (1, &json!("AwaitingEvent"))
    );
    world.append(&leaf, "{id: e, type: approved}").await;
    world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_parent_is_not_given_up_on_while_its_child_waits_and_passes_on_suspend_and_cancel() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    let undo = |name: &str| format!("undo: {{http: {{url: '{}/undo-{name}/200'}}}}", endpoint.url);
    let steps = format!("[{{name: a, sleep: 0, {}}}, {{name: b, needs: [a], sleep: 1d}}]", undo("child"));
    world.template("slow", &format!("steps: {steps}")).await;
    let steps =
        format!("[{{name: a, sleep: 0, {}}}, {{name: b, needs: [a], run: {{template: slow}}}}]", undo("parent"));
    world.create("run", &format!("{{{QUICK}, steps: {steps}}}")).await;
    let status = world.history.first("run", |status| status.reason == Some(Reason::AwaitingChild)).await;
    assert_eq!((status.phase, status.standing.budget.next_poll_at()), (Some(Phase::Waiting), None));

    let child = only_child(&world, "run").await;
    for (is_suspended, phase) in [(true, Phase::Suspended), (false, Phase::Waiting)] {
        world.try_patch("run", json!({"spec": {"suspend": is_suspended}})).await.unwrap();
        is_now(&world, &child, phase).await;
    }
    world.try_patch("run", json!({"spec": {"cancel": true}})).await.unwrap();
    world.reaches("run", Phase::Cancelled).await;
    world.reaches(&child, Phase::Cancelled).await;
    assert_eq!(paths(&endpoint), ["/undo-child/200", "/undo-parent/200"]);
}

#[tokio::test]
async fn a_cancelled_child_whose_undo_is_stuck_blocks_its_parent() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    order(&world, &endpoint, "onFailure: Park").await;
    world.create("run", &format!("{{{QUICK}, params: {{status: 400, refund: 500}}, steps: [{RUN_ORDER}]}}")).await;
    world.reaches("run", Phase::Tombstoned).await;
    world.try_patch("run", json!({"spec": {"cancel": true}})).await.unwrap();
    let status = world.history.first("run", |status| status.standing.message.contains("UndoFailed")).await;
    assert_eq!((status.reason, status.finished_at), (Some(Reason::ChildStuck), None));
    world.redrive(&["skip", &only_child(&world, "run").await, "--step", "charge.undo"]).await;
    world.reaches("run", Phase::Cancelled).await;
}

#[tokio::test]
async fn a_retry_of_the_parent_resumes_its_child_be_that_failed_or_stuck() {
    for (more, phase, expected) in [
        (
            "onFailure: Fail",
            Phase::Failed,
            &["/charge/200", "/ship/400", "/refund/200", "/charge/200", "/ship/200"][..],
        ),
        ("onFailure: Park", Phase::Tombstoned, &["/charge/200", "/ship/400", "/ship/200"]),
    ] {
        let (world, endpoint) = (World::new().await, obedient().await);
        let _operator = world.operator(&[]).await;
        order(&world, &endpoint, more).await;
        world.create("run", &format!("{{{QUICK}, params: {{status: 400, refund: 200}}, steps: [{RUN_ORDER}]}}")).await;
        let message = world.reaches("run", phase).await.standing.message;
        assert!(message.contains("CallFailed") && message.contains("400"), "{message}");
        world.create("again", "{resumeFrom: {name: run}, params: {status: 200}}").await;
        assert_eq!(world.reaches("again", Phase::Succeeded).await.steps[0].output, Some(json!(7)));
        assert_eq!(paths(&endpoint), expected);
    }
}

#[tokio::test]
async fn a_retry_leaves_no_stuck_child_behind_that_could_wake_up() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    order(&world, &endpoint, "onFailure: Park").await;
    world.template("other", "steps: [{name: charge, sleep: 0, undo: {sleep: 0}}]").await;
    world.create("run", &format!("{{{QUICK}, params: {{status: 400, refund: 200}}, steps: [{RUN_ORDER}]}}")).await;
    world.reaches("run", Phase::Tombstoned).await;
    world.create("afresh", "resumeFrom: {name: run, repeat: [a]}").await;
    assert!(world.reaches("afresh", Phase::Failed).await.standing.message.contains("cancel that child"));

    world
        .create("changed", "{resumeFrom: {name: run}, onFailure: Park, steps: [{name: a, run: {template: other}}]}")
        .await;
    assert!(world.reaches("changed", Phase::Blocked).await.standing.message.contains("ran another template"));
    world.create("without", "{resumeFrom: {name: changed}, overrides: [{step: a}]}").await;
    world.reaches("without", Phase::Succeeded).await;
    world.reaches(&only_child(&world, "run").await, Phase::Cancelled).await;
    assert_eq!(paths(&endpoint), ["/charge/200", "/ship/400", "/refund/200"]);
}

#[tokio::test]
async fn a_further_attempt_goes_on_from_the_step_at_which_the_child_failed() {
    let world = World::new().await;
    let endpoint =
        Endpoint::start(async |call| reply(if call.path == "/b" && call.earlier < 2 { 503 } else { 200 }, json!({})))
            .await;
    let _operator = world.operator(&[]).await;
    let url = &endpoint.url;
    world
        .template(
            "t",
            &format!(
                "steps: [{{name: a, http: {{url: '{url}/a'}}}}, {{name: b, needs: [a], http: {{url: '{url}/b'}}}}]"
            ),
        )
        .await;
    world.create("run", "steps: [{name: a, retry: {attempts: 3, initialDelay: 1ms}, run: {template: t}}]").await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(paths(&endpoint), ["/a", "/b", "/b", "/b"]);
    assert_eq!(endpoint.all()[1].header("idempotency-key"), endpoint.all()[3].header("idempotency-key"));
}

#[tokio::test]
async fn a_parent_follows_a_retry_that_someone_makes_of_its_stuck_child() {
    let (world, endpoint) = (World::new().await, obedient().await);
    let _operator = world.operator(&[]).await;
    order(&world, &endpoint, "onFailure: Park").await;
    world.create("run", &format!("{{{QUICK}, params: {{status: 400, refund: 200}}, steps: [{RUN_ORDER}]}}")).await;
    world.reaches("run", Phase::Tombstoned).await;
    world.redrive(&["retry", &only_child(&world, "run").await, "-p", "status=200"]).await;
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].output, Some(json!(7)));
    assert_eq!(paths(&endpoint), ["/charge/200", "/ship/400", "/ship/200"]);
}

#[tokio::test]
async fn a_recursion_without_end_a_deleted_child_and_a_wrong_output_fail_with_their_cause() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    world.template("again", "steps: [{name: a, retry: {attempts: 3}, run: {template: again}}]").await;
    world.create("endless", "template: again").await;
    let status = world.reaches("endless", Phase::Failed).await;
    assert!(status.reason == Some(Reason::TooManyChildren) && status.standing.message.contains("8 deep"), "{status:?}");
    assert_eq!(world.names().await.len(), 9);

    world.template("slow", "steps: [{name: a, sleep: 1d}]").await;
    world.create("orphaned", "steps: [{name: a, run: {template: slow}}]").await;
    world.reaches("orphaned", Phase::Waiting).await;
    world.kubectl(&["delete", "execution", &only_child(&world, "orphaned").await]).await.unwrap();
    let cases = [
        ("orphaned", None, Reason::ChildFailed, "was deleted"),
        (
            "name",
            Some("steps: [{name: a, run: {template: '${{ \"../x\" }}'}}]"),
            Reason::InvalidRequest,
            "run.template",
        ),
        ("typo", Some("{steps: [{name: a, sleep: 0}], output: steps.b.output}"), Reason::InvalidSpec, "spec.output"),
        ("absent", Some("{steps: [{name: a, sleep: 0}], output: params.x}"), Reason::ExpressionFailed, "spec.output"),
    ];
    for (name, spec, reason, words) in cases {
        if let Some(spec) = spec {
            world.create(name, spec).await;
        }
        let status = world.reaches(name, Phase::Failed).await;
        assert!(status.reason == Some(reason) && status.standing.message.contains(words), "{name}: {status:?}");
    }
}
