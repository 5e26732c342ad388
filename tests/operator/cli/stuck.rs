//! `stuck`, and the way from it to recovered work.

use super::*;

#[tokio::test]
async fn the_commonest_cause_comes_first_and_one_pasted_command_recovers_it() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&["--heal-interval", "0"]).await;
    let endpoint = Endpoint::start(async |_| reply(200, json!({}))).await;
    shell.run("redrive stuck").await;
    let call = format!("{{url: '{}', secretHeaders: {{Authorization: {{name: billing, key: token}}}}}}", endpoint.url);
    world.create_many("order", 19, &format!("{HASTY}\nsteps: [{{name: charge, http: {call}}}]")).await;
    world.create_many("release", 2, &format!("{HASTY}\n{WAITING}")).await;
    world.create("asleep", "steps: [{name: a, sleep: 1h}]").await;
    let count = async |phase| world.history.count(|status| status.phase == Some(phase));
    eventually_equals(21, async || count(Phase::Tombstoned).await).await;

    let offer = shell.run("redrive stuck").await;
    shell.run("redrive stuck --reason awaitingevent").await;
    let groups = &shell.json("redrive stuck").await["groups"];
    assert_eq!((&groups[0]["tombstoned"], &groups[1]["objects"][1]["name"]), (&json!(19), &json!("release-1")));
    shell.paste(&offer, "why").await;
    world.secret("billing", json!({"token": "t"})).await;
    shell.paste(&offer, "wake").await;
    eventually_equals(19, async || count(Phase::Succeeded).await).await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_group_shows_its_commonest_message_and_a_command_for_itself_alone() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    for (name, step, secret) in
        [("a", "pay", "rare"), ("b", "pay", "usual"), ("c", "pay", "usual"), ("d", "ship", "usual")]
    {
        let call =
            format!("{{url: 'http://127.0.0.1:1', secretHeaders: {{Authorization: {{name: {secret}, key: k}}}}}}");
        world.create(name, &format!("steps: [{{name: {step}, http: {call}}}]")).await;
        world.reaches(name, Phase::Blocked).await;
    }
    let offer = shell.run("KUBECONFIG=absent:kubeconfig redrive stuck").await;
    shell.paste(&offer, "wake").await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn failures_are_told_apart_by_template_and_cause_and_each_command_retries_its_own_group() {
    let ((world, mut shell), mended) = (begin().await, Gate::default());
    let (_operator, endpoint) = (world.operator(&[]).await, failing_until(&mended).await);
    world.template("order", &order(&endpoint)).await;
    world.template("refund", &order(&endpoint)).await;
    let mut failed = world.create_many("expired", 3, "template: order").await;
    failed.extend(world.create_many("outage", 2, "{template: order, params: {code: 503}}").await);
    failed.extend(world.create_many("refund", 1, "template: refund").await);
    failed.extend(world.create_many("inline", 1, &order(&endpoint)).await);
    for name in failed {
        world.reaches(&name, Phase::Failed).await;
    }
    for code in [403, 502] {
        let name = format!("parked-{code}");
        world.create(&name, &format!("{{template: refund, onFailure: Park, params: {{code: {code}}}}}")).await;
        world.reaches(&name, Phase::Blocked).await;
    }
    let offer = shell.run("redrive stuck").await;
    mended.open();
    shell.paste(&offer, "retry").await;
    shell.paste(&offer, "wake").await;
    eventually_equals(4, async || world.history.count(|status| status.phase == Some(Phase::Succeeded))).await;
    assert_snapshot!(shell.transcript());

    let counts = async |flags: &str| {
        let report = shell.json(&format!("redrive stuck {flags}")).await;
        ["groups", "failures"].map(|list| report[list].as_array().unwrap().len())
    };
    assert_eq!(counts("").await, [1, 3]);
    assert_eq!(counts("--template refund").await, [1, 1]);
    assert_eq!(counts("--no-template").await, [0, 1]);
    assert_eq!(counts("--since 1ms").await, [0, 0]);
}

#[tokio::test]
async fn an_old_failure_is_only_counted_until_since_reaches_back_to_it() {
    let (world, shell) = begin().await;
    let operator = world.operator(&[]).await;
    world.create("old", &format!("deadline: 1ms\n{WAITING}")).await;
    world.reaches("old", Phase::Failed).await;
    operator.kill().await;
    let ended = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(48);
    let status = json!({"status": {"finishedAt": ended}}).to_string();
    world
        .kubectl(&["patch", "execution", "old", "--subresource=status", "--type=merge", "--patch", &status])
        .await
        .unwrap();
    let report = shell.json("redrive stuck").await;
    assert_eq!((&report["failures"], &report["olderFailures"]), (&json!([]), &json!(1)));
    assert_eq!(shell.json("redrive stuck --since 3d").await["failures"][0]["count"], 1);
    assert_eq!(shell.json("redrive rerun --since 1d").await["changed"], json!([]));
}

/// On a cluster of its own, so that `-A` finds only these.
async fn two_namespaces(each: usize, spec: &str) -> [World; 2] {
    let cluster = Cluster::private().await;
    cluster.install_crds(|_| ()).await;
    let worlds = [World::on(cluster.clone()).await, World::on(cluster).await];
    for world in &worlds {
        let _operator = world.operator(&[]).await;
        world.create_many("run", each, spec).await;
        eventually_equals(each, async || world.history.count(|status| status.phase == Some(Phase::Blocked))).await;
    }
    worlds
}

#[tokio::test]
async fn every_namespace_is_listed_a_page_at_a_time() {
    let [world, _other] = two_namespaces(130, WAITING).await;
    let (shell, proxy) = (Shell::of(&world), world.cluster.proxy().await);
    shell.reach(&proxy.url);
    assert_eq!(shell.json("redrive stuck -A").await["groups"][0]["count"], 260);
    assert_eq!(proxy.count(|request| request.contains("/executions?") && request.contains("limit=250")), 2);
    assert_eq!(shell.json("redrive stuck").await["groups"][0]["count"], 130);
    assert_eq!(shell.json("redrive wake -A --all --dry-run").await["changed"].as_array().unwrap().len(), 260);
}

#[tokio::test]
#[ignore = "a benchmark of some minutes"]
async fn the_memory_of_listing_ten_thousand_is_under_100_mib() {
    let spec =
        format!("backoff: {{pollInterval: 1h, maxBackoff: 1h}}\nparams: {{pad: {}}}\n{WAITING}", "x".repeat(8192));
    let [world, _other] = two_namespaces(5000, &spec).await;
    let shell = Shell::of(&world);
    let peak = async |line: &str| {
        let ran = shell.quietly(&format!("env time -f %M {line} -o json")).await;
        let count =
            serde_json::from_str::<serde_json::Value>(&ran.stdout).expect(&ran.stderr)["groups"][0]["count"].take();
        (count, ran.stderr.trim().parse::<f64>().unwrap() / 1024.0)
    };
    let ((half, small), (all, large)) = (peak("redrive stuck").await, peak("redrive stuck -A").await);
    println!("peak resident memory of stuck: {small:.1} MiB for {half} Executions, {large:.1} MiB for {all}");
    assert_eq!(all, 10_000);
    assert!(large < 100.0);
}
