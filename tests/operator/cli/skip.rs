//! `skip`.

use super::*;

#[tokio::test]
async fn a_skipped_step_hands_on_the_output_that_it_is_given() {
    let (world, mut shell) = begin().await;
    let (_operator, endpoint) = (world.operator(&[]).await, failing_until(&Gate::default()).await);
    let steps = "
onFailure: Park
steps:
  - {name: ship, http: {url: 'URL/status/503'}}
  - {name: notify, needs: [ship], http: {url: 'URL/notify/${{ steps.ship.output.tracking }}'}}";
    world.create("order-17", &format!("{HASTY}{}", steps.replace("URL", &endpoint.url))).await;
    world.reaches("order-17", Phase::Tombstoned).await;
    shell.run("redrive why order-17").await;
    let line = r#"redrive skip order-17 --step ship --output '{"tracking": "by-hand"}' --note 'carrier is down'"#;
    shell.run(line).await;
    world.reaches("order-17", Phase::Succeeded).await;
    assert_eq!(endpoint.at("/notify/by-hand").len(), 1);
    shell.run(&format!("{line} -o json")).await;
    shell.run("redrive why order-17").await;
    shell.run("redrive skip order-17 --step notify").await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn an_undo_that_fails_is_shown_and_the_offered_command_passes_over_it() {
    let (world, mut shell) = begin().await;
    let (_operator, endpoint) = (world.operator(&[]).await, failing_until(&Gate::default()).await);
    let steps = "
steps:
  - {name: reserve, sleep: 0, undo: {http: {url: 'URL/status/503'}}}
  - {name: ship, needs: [reserve], http: {url: 'URL/status/422'}}
finally:
  - {name: tidy, sleep: 0}";
    world.create("order-18", &format!("{HASTY}{}", steps.replace("URL", &endpoint.url))).await;
    world.reaches("order-18", Phase::Tombstoned).await;
    shell.run("redrive stuck").await;
    shell.run("redrive why order-18 -o mermaid | grep -v classDef").await;
    let offer = shell.run("redrive why order-18").await;
    shell.paste(&offer, "skip").await;
    world.reaches("order-18", Phase::Failed).await;
    assert_eq!(shell.json("redrive why order-18").await["undo"][0]["reason"], "Overridden");
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_mistake_is_named_and_changes_nothing() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    let steps = "
steps:
  - {name: build, sleep: 0}
  - {name: review, needs: [build], forEach: {items: '[1, 2]'}, event: {type: review}}";
    for (name, spec) in [("release", steps), ("early", "template: absent")] {
        world.create(name, spec).await;
        world.reaches(name, Phase::Blocked).await;
    }
    shell.write("large.json", json!("x".repeat(40_000)).to_string());
    let wrong = [
        "reveiw",
        "build",
        "build.undo",
        "'review[2]'",
        "'review[x]'",
        "review --output ok",
        "review --output @large.json",
    ];
    let others = ["absent --step a", "early --step a"].map(str::to_owned);
    for arguments in wrong.map(|step| format!("release --step {step}")).into_iter().chain(others) {
        assert_eq!(shell.run(&format!("redrive skip {arguments}")).await.code, 1, "{arguments}");
    }
    assert_eq!(world.executions.get("release").await.unwrap().metadata.generation, Some(1));
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn an_override_that_has_no_effect_is_reported_once() {
    let (world, shell) = begin().await;
    let _operator = world.operator(&[]).await;
    world.create("release", &format!("overrides: [{{step: reveiw}}]\n{WAITING}")).await;
    world.reaches("release", Phase::Blocked).await;
    assert!(shell.quietly("redrive why release").await.stdout.contains("Ignored    reveiw: no step is named"));
    assert_eq!(shell.quietly("redrive skip release --step review").await.code, 0);
    world.reaches("release", Phase::Succeeded).await;
    eventually_equals(1, async || world.events("release", "OverrideIgnored").await.len()).await;
}
