//! `run` and `send`.

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

const GREET: &str = "{params: {who: world, times: 1, tags: []}, steps: [{name: say, sleep: 0, when: params.times > params.more.a && params.eq != 1}]}";

#[tokio::test]
async fn watching_ends_with_the_outcome_as_the_exit_code() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    let endpoint = Endpoint::start(async |_| reply(400, json!({"error": "no such order"}))).await;
    let steps = json!([{"name": "charge", "http": {"url": endpoint.url}}]);
    let failing = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "Execution", "metadata": {"name": "bad"}, "spec": {"steps": steps}});
    shell.write("bad.json", failing.to_string());
    assert_eq!(shell.run("redrive run examples/hello.yaml --watch").await.code, 0);
    assert_eq!(shell.run("redrive run - -w < bad.json").await.code, 1);
    assert_eq!(shell.run("redrive run examples/lost-event.yaml -w").await.code, 3);
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_watch_sees_an_end_that_deletion_follows_at_once() {
    let (world, shell) = begin().await;
    let _operator = world.operator(&[]).await;
    shell.write("brief.yaml", "{apiVersion: redrive.dev/v1alpha1, kind: Execution, metadata: {name: brief}, spec: {ttl: {succeeded: 1ms}, steps: [{name: a, sleep: 0}]}}");
    assert_eq!(shell.json("redrive run brief.yaml --watch").await["status"]["phase"], "Succeeded");
}

#[tokio::test]
async fn a_watch_outlasts_a_lost_connection() {
    let (world, shell) = begin().await;
    let (_operator, proxy) = (world.operator(&[]).await, world.cluster.proxy().await);
    shell.reach(&proxy.url);
    world.template("review", WAITING).await;
    let mut watch = shell.command("exec redrive run --template review --name one --watch").spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().contains("AwaitingEvent") {}
    let watches = || proxy.count(|request| request.contains("watch=true"));
    proxy.inject(|_| Some(reply(503, json!({}))));
    proxy.cut_streams();
    eventually(async || if watches() > 2 { Ok(()) } else { Err(watches()) }).await;
    world.append("one", "{id: e1, type: review}").await;
    world.reaches("one", Phase::Succeeded).await;
    proxy.heal();
    assert_eq!(watch.wait().await.unwrap().code(), Some(0));
}

#[tokio::test]
async fn params_take_the_type_of_their_defaults() {
    let (world, mut shell) = begin().await;
    world.template("greet", GREET).await;
    let line = r#"redrive run --template greet -p who=007 -p times=2 -p 'tags=["a"]' -p 'more:={"a": 1}' -p eq=a=b"#;
    let params = json!({"who": "007", "times": 2, "tags": ["a"], "more": {"a": 1}, "eq": "a=b"});
    assert_eq!(shell.json(line).await["spec"]["params"], params);
    for rest in ["", "--name mine", "--name mine", "-p who", "-p times=often", "-p tims=2", "-p zone=us", "-p 'who:={'"]
    {
        shell.run(format!("redrive run --template greet {rest}").trim_end()).await;
    }
    shell.run("redrive run --template absent").await;
    assert_eq!(world.names().await.len(), 3);
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_file_means_what_it_means_to_kubectl() {
    let (_world, shell) = begin().await;
    let spec = "{params: {mode: 0644, flag: yes, text: '007'}, steps: [{name: a, sleep: 0}]}";
    shell.write(
        "a.yaml",
        format!("apiVersion: redrive.dev/v1alpha1\nkind: Execution\nmetadata: {{generateName: a-}}\nspec: {spec}"),
    );
    let params = async |line| shell.json(line).await["spec"]["params"].take();
    assert_eq!(params("redrive run a.yaml").await, params("kubectl create -f a.yaml").await);
}

#[tokio::test]
async fn a_file_is_checked_before_anything_is_created() {
    let (world, mut shell) = begin().await;
    shell.run("sed s/needs/need/ examples/hello.yaml | redrive run -").await;
    shell.run("redrive run examples/packs/captures.yaml").await;
    shell.run("echo 'a: [' | redrive run -").await;
    shell.run("redrive run absent.yaml").await;
    assert_eq!(world.names().await, [""; 0]);
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn an_event_is_appended_once() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    world.create("release", WAITING).await;
    shell.write("data.json", "\u{feff}{\r\n\"n\": 2}\r\n");
    for rest in [
        "--type note --id e1 --data '{\"n\": 1}'",
        "--type note --id e1 --data '{\"n\": 1}'",
        "--type note --id e2 --prev e1 --data @data.json -o json",
        "--type note --data ok",
        "--type ''",
        "--type review --data - < data.json",
    ] {
        shell.run(&format!("redrive send release {rest}")).await;
    }
    let status = world.reaches("release", Phase::Succeeded).await;
    shell.run("redrive send release --type late").await;
    let events = world.executions.get("release").await.unwrap().spec.events;
    assert_eq!(json!(Vec::from_iter(events.iter().map(|event| &event.data))), json!([{"n": 1}, {"n": 2}, {"n": 2}]));
    assert_eq!((events[1].prev.as_deref(), status.done.as_str()), (Some("e1"), "1/1"));
    assert_snapshot!(shell.transcript());
}
