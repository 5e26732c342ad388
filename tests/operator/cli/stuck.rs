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
