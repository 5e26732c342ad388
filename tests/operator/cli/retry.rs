//! `retry`.

use std::collections::BTreeSet;

use kube::ResourceExt;
use redrive::api::Reason;

use super::*;

/// The name of the retry that a command has started.
fn started(ran: &Ran) -> String {
    ran.stdout.trim().rsplit_once(" as ").unwrap_or_else(|| panic!("{}{}", ran.stdout, ran.stderr)).1.to_owned()
}

#[tokio::test]
async fn the_retry_that_why_offers_goes_on_from_the_failed_step() {
    let ((world, mut shell), mended) = (begin().await, Gate::default());
    let (operator, endpoint) = (world.operator(&[]).await, failing_until(&mended).await);
    world.template("order", &order(&endpoint)).await;
    world.create("order-17", "template: order").await;
    world.kubectl(&["label", "execution", "order-17", "team=shop"]).await.unwrap();
    world.reaches("order-17", Phase::Failed).await;
    let offer = shell.run("redrive why order-17").await;
    mended.open();
    let retry = started(&shell.paste(&offer, "retry").await);
    world.reaches(&retry, Phase::Succeeded).await;
    assert_eq!((endpoint.at("/charge").len(), endpoint.at("/notify/7").len()), (1, 1));
    assert_eq!(world.executions.get(&retry).await.unwrap().labels()["team"], "shop");

    let offer = shell.run("redrive why order-17").await;
    shell.paste(&offer, "why").await;
    for command in ["retry order-17", "retry --all", "rerun --all", "stuck"] {
        shell.run(&format!("redrive {command}")).await;
    }
    assert_snapshot!(shell.transcript());

    let count = async |name, labels: &[&str]| operator.scrape().await.get(name, labels);
    for outcome in ["failed", "succeeded"] {
        eventually_equals(Some(1.0), async || count("redrive_executions_total", &["order", outcome]).await).await;
    }
    assert_eq!(count("redrive_step_duration_seconds_count", &["succeeded"]).await, Some(3.0));
}

#[tokio::test]
async fn a_change_to_what_is_inherited_is_pointed_out_and_from_repeats_the_step() {
    let (world, mut shell) = begin().await;
    let (_operator, endpoint) = (world.operator(&[]).await, failing_until(&Gate::default()).await);
    world.template("order", &order(&endpoint)).await;
    world.create("order-17", "template: order").await;
    world.reaches("order-17", Phase::Failed).await;
    let change = async |path: &str, value: serde_json::Value| {
        let patch = json!([{"op": "add", "path": format!("/spec/steps/0/{path}"), "value": value}]).to_string();
        world.kubectl(&["patch", "executiontemplate", "order", "--type=json", "--patch", &patch]).await.unwrap();
    };
    change("timeout", json!("1m")).await;
    assert_eq!(shell.run("redrive retry order-17 -p code=200 --dry-run").await.stderr, "");
    shell.run("redrive retry order-17 -p amount=120 --dry-run").await;
    change("http/method", json!("PUT")).await;
    shell.run("redrive retry order-17 -p amount=120 --dry-run -o json").await;
    assert_eq!(world.names().await.len(), 1);

    let retry = started(&shell.run("redrive retry order-17 -p amount=120 -p code=200 --from charge").await);
    world.reaches(&retry, Phase::Succeeded).await;
    let [first, second] = <[_; 2]>::try_from(endpoint.at("/charge")).unwrap();
    assert_eq!(second.body, r#"{"amount":120}"#);
    assert_ne!(first.header("idempotency-key"), second.header("idempotency-key"));
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_retry_can_be_retried_without_its_step_or_rerun_with_all_that_it_inherited() {
    let (world, shell) = begin().await;
    let (_operator, endpoint) = (world.operator(&[]).await, failing_until(&Gate::default()).await);
    world.create("order-17", &order(&endpoint)).await;
    world.reaches("order-17", Phase::Failed).await;
    let first = started(&shell.quietly("redrive retry order-17 -p code=404").await);
    world.reaches(&first, Phase::Failed).await;
    let second = started(&shell.quietly(&format!("redrive retry {first} --skip ship")).await);
    assert_eq!(world.reaches(&second, Phase::Succeeded).await.steps[1].reason, Some(Reason::Overridden));
    assert_eq!((second.len(), endpoint.at("/charge").len(), endpoint.at("/status/404").len()), (first.len(), 1, 1));

    let again = started(&shell.quietly(&format!("redrive rerun {second}")).await);
    world.reaches(&again, Phase::Failed).await;
    assert_eq!((endpoint.at("/charge").len(), endpoint.at("/status/404").len()), (2, 2));
}

#[tokio::test]
async fn a_mistake_is_named_and_creates_nothing() {
    let (world, mut shell) = begin().await;
    let (_operator, endpoint) = (world.operator(&[]).await, failing_until(&Gate::default()).await);
    world.template("gone", &order(&endpoint)).await;
    for (name, spec, phase) in [
        ("failed", order(&endpoint).as_str(), Phase::Failed),
        ("orphan", "template: gone", Phase::Failed),
        ("asleep", "steps: [{name: a, sleep: 1h}]", Phase::Waiting),
        ("done", "steps: [{name: a, sleep: 0}]", Phase::Succeeded),
        ("circle", "steps: [{name: a, needs: [a], sleep: 0}]", Phase::Failed),
    ] {
        world.create(name, spec).await;
        world.reaches(name, phase).await;
    }
    world.kubectl(&["delete", "executiontemplate", "gone"]).await.unwrap();
    let flags =
        ["--from chrge", "--skip shipp", "--skip charge", "--skip 'ship[0]'", "-p amont=1", "-p amount=x", "-p x"];
    let names = ["absent", "asleep", "done", "orphan", "circle"].map(str::to_owned);
    for arguments in names.into_iter().chain(flags.map(|flag| format!("failed {flag}"))) {
        assert_eq!(shell.run(&format!("redrive retry {arguments}")).await.code, 1, "{arguments}");
    }
    assert_eq!(world.names().await.len(), 5);
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn stuck_work_is_superseded_only_if_it_or_its_reason_is_named() {
    let (world, shell) = begin().await;
    let (_operator, endpoint) = (world.operator(&[]).await, failing_until(&Gate::default()).await);
    world.create("approval", WAITING).await;
    world.create("parked", &format!("onFailure: Park{}", order(&endpoint))).await;
    for name in ["approval", "parked"] {
        world.reaches(name, Phase::Blocked).await;
    }
    assert_eq!(shell.json("redrive retry --all").await["changed"], json!([]));
    let retry = started(&shell.quietly("redrive retry --reason CallFailed -p code=200").await);
    world.reaches(&retry, Phase::Succeeded).await;
    assert_eq!(world.reaches("parked", Phase::Cancelled).await.reason, Some(Reason::Superseded));
    let note = eventually(async || world.events("parked", "Superseded").await.pop().ok_or("no Event")).await;
    assert!(note.contains(&retry), "{note}");
    assert_eq!(endpoint.at("/charge").len(), 1);
}

#[tokio::test]
async fn a_retry_that_no_operator_has_seen_is_found_again_but_not_passed_off_as_another() {
    let (world, shell) = begin().await;
    let (operator, endpoint) = (world.operator(&[]).await, failing_until(&Gate::default()).await);
    world.create("order-17", &order(&endpoint)).await;
    world.reaches("order-17", Phase::Failed).await;
    operator.kill().await;
    let line = "redrive retry order-17 -p code=200";
    let (one, other) = tokio::join!(shell.quietly(line), shell.quietly(line));
    assert_eq!(started(&one), started(&other));
    let refused = shell.quietly("redrive retry order-17 -p code=201").await;
    assert!(refused.code == 1 && refused.stderr.contains(&started(&one)), "{}", refused.stderr);
    assert_eq!(world.names().await.len(), 2);
}

#[tokio::test]
async fn many_failed_runs_are_retried_once_by_a_command_that_is_interrupted_and_repeated() {
    retry_through_an_interruption(50).await;
}

#[tokio::test]
#[ignore = "it keeps the API server busy for some minutes"]
async fn a_thousand_are_too() {
    retry_through_an_interruption(1000).await;
}

async fn retry_through_an_interruption(count: usize) {
    let ((world, shell), mended) = (begin().await, Gate::default());
    let (operator, endpoint) = (world.operator(&[]).await, failing_until(&mended).await);
    let reached = async |phase| world.history.count(|status| status.phase == Some(phase));
    let all_reach = async |phase| {
        for enough in 1..=count {
            eventually_equals(true, async || reached(phase).await >= enough).await;
        }
    };
    world.template("order", &order(&endpoint)).await;
    world.create_many("order", count, "template: order").await;
    all_reach(Phase::Failed).await;
    mended.open();

    // Some retries have claimed their sources when the command is repeated, some have not, and some do not exist.
    let line = "exec redrive retry --template order --rate";
    let mut first = shell.command(&format!("{line} 1")).spawn().unwrap();
    eventually_equals(true, async || reached(Phase::Succeeded).await > 0).await;
    operator.kill().await;
    let before = world.names().await.len();
    eventually_equals(true, async || world.names().await.len() > before).await;
    first.kill().await.unwrap();
    let second = shell.quietly(&format!("{line} 1000")).await;
    assert_eq!(second.code, 0, "{}", second.stderr);

    let _operator = world.operator(&[]).await;
    all_reach(Phase::Succeeded).await;
    assert_eq!((world.names().await.len(), endpoint.at("/charge").len()), (2 * count, count));
    let keys = BTreeSet::from_iter(endpoint.at("/notify/7").iter().map(|it| it.headers["idempotency-key"].clone()));
    assert_eq!(keys.len(), count);
}
