//! `why`. That of a PackReconcile is tested beside the other tests that need a bucket.

use super::*;

#[tokio::test]
async fn the_command_that_it_offers_resumes_the_work() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    shell.run("redrive run examples/lost-event.yaml").await;
    world.reaches("order-1042", Phase::Tombstoned).await;
    let offer = shell.run("redrive why order-1042").await;
    let answer = shell.json("redrive why execution/order-1042").await;
    assert_eq!((&answer["reason"], &answer["steps"][1]["phase"]), (&json!("ChainGap"), &json!("Blocked")));
    assert!(offer.stdout.contains(answer["advice"][0]["command"].as_str().unwrap()));
    shell.paste(&offer, "send").await;
    world.reaches("order-1042", Phase::Succeeded).await;
    shell.run("redrive why order-1042").await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_blocked_graph_shows_its_budget_and_its_next_poll() {
    let (world, mut shell) = begin().await;
    world
        .create(
            "release",
            "
backoff: {pollInterval: 10m, maxBackoff: 10m}
giveUp: {maxNoops: 10, maxStall: 2h}
steps:
  - {name: build, sleep: 0}
  - {name: lint, needs: [build], sleep: 0}
  - {name: report, needs: [lint], when: 'false', sleep: 0}
  - {name: review, needs: [build], event: {type: \"it's fine\"}}
  - {name: ship, needs: [lint, review], sleep: 0}
finally:
  - {name: tidy, sleep: 0}",
        )
        .await;
    shell.run("redrive why release | tail -n 1").await;
    let _operator = world.operator(&[]).await;
    world.reaches("release", Phase::Blocked).await;
    let offer = shell.run("redrive why release").await;
    shell.run("redrive why release -o mermaid").await;
    shell.paste(&offer, "send").await;
    world.reaches("release", Phase::Succeeded).await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn what_is_missing_or_refused_is_named() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    for (name, spec, phase) in [
        ("no-template", "template: absent", Phase::Blocked),
        ("no-policy", "steps: [{name: a, policy: absent, http: {url: 'http://127.0.0.1:1'}}]", Phase::Blocked),
        ("circle", "steps: [{name: a, needs: [b], sleep: 0}, {name: b, needs: [a], sleep: 0}]", Phase::Failed),
        ("paused", "suspend: true\nsteps: [{name: a, sleep: 0}]", Phase::Suspended),
    ] {
        world.create(name, &format!("backoff: {{pollInterval: 100s}}\n{spec}")).await;
        world.reaches(name, phase).await;
        shell.run(&format!("redrive why {name}")).await;
    }
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn an_event_whose_data_is_read_is_not_offered_without_it() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    let steps = "
steps:
  - {name: the-review, event: {type: review, match: event.data.by != ''}}
  - {name: ship, needs: [the-review], when: \"steps['the-review'].output.data.verdict.ok\", sleep: 0}";
    world.create("release", &format!("{HASTY}{steps}")).await;
    world.reaches("release", Phase::Tombstoned).await;
    let offer = shell.run("redrive why release | tail -n 2").await;
    shell.paste(&offer, "send").await;
    assert_snapshot!(shell.transcript());
}
