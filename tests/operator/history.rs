//! The history: what is recorded, that nothing is deleted before it is, and who can find it.

use redrive::api::{Phase, Reason};
use serde_json::{Value, json};

use crate::harness::*;

const SHORT_LIVED: &str = "{ttl: {succeeded: '0', failed: '0'}, steps: [{name: a, sleep: 0}]}";

pub async fn with_history(world: &World, flags: &[&str]) -> (HistoryDatabase, Operator) {
    let history = HistoryDatabase::new(&world.cluster, &world.namespace).await;
    let operator = world.operator(&[&history.flags(), flags].concat()).await;
    (history, operator)
}

pub async fn is_deleted(world: &World, name: &str) {
    eventually_equals(false, async || world.names().await.iter().any(|other| other == name)).await;
}

fn shell(world: &World, operator: &Operator) -> Shell {
    let shell = Shell::of(world);
    shell.write("with-history", format!("REDRIVE_OPERATOR_URL={} exec redrive \"$@\"", operator.url));
    shell
}

async fn ask(operator: &Operator, token: &str, path: &str) -> (u16, Value) {
    let response = operator.http.get(format!("{}/v1/{path}", operator.url)).bearer_auth(token).send().await.unwrap();
    (response.status().as_u16(), serde_json::from_str(&response.text().await.unwrap()).unwrap())
}

fn documented_sql(verb: &str) -> &'static str {
    let blocks = include_str!("../../docs/history.md").split("```sql").skip(1);
    blocks.map(|rest| rest.split("```").next().unwrap()).find(|sql| sql.contains(verb)).unwrap()
}

async fn unrecorded(operator: &Operator) -> f64 {
    operator.scrape().await.get("redrive_history_unrecorded", &[]).unwrap()
}

#[tokio::test]
async fn a_run_is_recorded_whole_with_its_steps_and_once() {
    let world = World::new().await;
    let (history, operator) = with_history(&world, &[]).await;
    let steps = "[{name: a, sleep: 0, undo: {sleep: 0}}, {name: b, needs: [a], forEach: {items: '[1]'}, sleep: 0, failIf: 'true'}]";
    world.template("order", &format!("{{params: {{region: eu}}, steps: {steps}}}")).await;
    world.try_create("run", json!({"template": "order", "params": {"note": "a\0b'); --"}})).await.unwrap();
    world.reaches("run", Phase::Failed).await;
    world.try_patch("run", json!({"metadata": {"labels": {"team": "shop"}}})).await.unwrap();
    let row = "SELECT namespace, name, template, phase, reason, step, labels, params, finished_at >= created_at FROM redrive_executions";
    let params = "{\"note\": \"a\u{fffd}b'); --\", \"region\": \"eu\"}";
    let expected = format!("{}|run|order|Failed|FailIfTrue|b|{{\"team\": \"shop\"}}|{params}|t", world.namespace);
    eventually_equals(true, async || history.sql("SELECT to_regclass('redrive_executions')").await != [""]).await;
    eventually_equals(vec![expected], async || history.sql(row).await).await;

    operator.kill().await;
    let operator = world.operator(&history.flags()).await;
    eventually_equals(0.0, async || unrecorded(&operator).await).await;
    assert_eq!(
        operator.scrape().await.get("redrive_history_recorded_total", &[]),
        Some(0.0),
        "a restart wrote it again"
    );
    let object: Value = serde_json::from_str(&history.sql("SELECT object FROM redrive_executions").await[0]).unwrap();
    let live = json!(world.executions.get("run").await.unwrap());
    assert_eq!((&object["spec"], &object["status"]), (&live["spec"], &live["status"]));
    assert_eq!(
        history.sql("SELECT name, item, kind, phase FROM redrive_step_runs ORDER BY ordinal").await,
        ["a||sleep|Succeeded", "b||sleep|Failed", "b[0]|0|sleep|Failed", "a.undo||sleep|Succeeded"],
    );
    assert_eq!(history.sql("SELECT template, phase, count FROM redrive_outcomes").await, ["order|Failed|1"]);
    assert_eq!(history.sql(documented_sql("SELECT")).await.len(), 2);
}

#[tokio::test]
async fn work_goes_on_and_deletions_wait_through_an_outage_and_a_crash() {
    let world = World::new().await;
    let (history, operator) = with_history(&world, &[]).await;
    world.create("first", SHORT_LIVED).await;
    is_deleted(&world, "first").await;
    history.set_down(true).await;
    world.create("second", SHORT_LIVED).await;
    world.template("tick", "{schedule: {cron: '@every 1s', historyLimit: 0}, steps: [{name: a, sleep: 0}]}").await;
    eventually_equals(true, async || unrecorded(&operator).await >= 4.0).await;
    world
        .kubectl(&[
            "patch",
            "executiontemplate",
            "tick",
            "--type=merge",
            "-p",
            r#"{"spec": {"schedule": {"suspend": true}}}"#,
        ])
        .await
        .unwrap();
    assert!(operator.scrape().await.get("redrive_history_oldest_unrecorded_timestamp_seconds", &[]) > Some(0.0));
    let (status, answer) = ask(&operator, &world.cluster.admin_token(), "history").await;
    assert!(status == 503 && answer["error"].as_str().unwrap().contains("cannot connect"), "{answer}");

    operator.kill().await;
    let operator = world.operator(&history.flags()).await;
    eventually_equals(true, async || operator.scrape().await.get("redrive_history_failures_total", &[]) >= Some(3.0))
        .await;
    let kept = world.names().await;
    assert!(kept.len() >= 4 && kept.len() + 1 == world.history.count(|_| true), "{kept:?}");
    history.set_down(false).await;
    eventually_equals(Vec::<String>::new(), async || world.names().await).await;
    assert_eq!(history.sql("SELECT name FROM redrive_executions WHERE name <> 'first' ORDER BY name").await, kept);
}

#[tokio::test]
async fn a_run_that_the_database_refuses_holds_back_only_itself_and_its_parent() {
    let world = World::new().await;
    let (history, operator) = with_history(&world, &[]).await;
    world.create("first", SHORT_LIVED).await;
    is_deleted(&world, "first").await;
    history.sql("ALTER TABLE redrive_executions ADD CONSTRAINT refused CHECK (template <> 'child')").await;
    world.template("child", "steps: [{name: a, sleep: 0}]").await;
    world.create("parent", "{ttl: {succeeded: '0'}, steps: [{name: a, run: {template: child}}]}").await;
    world.reaches("parent", Phase::Succeeded).await;
    world.create("other", SHORT_LIVED).await;
    is_deleted(&world, "other").await;
    assert_eq!(history.sql("SELECT name FROM redrive_executions ORDER BY name").await, ["first", "other", "parent"]);
    assert!(world.names().await.contains(&"parent".to_owned()));

    history.sql("ALTER TABLE redrive_executions DROP CONSTRAINT refused").await;
    operator.kill().await;
    let _operator = world.operator(&history.flags()).await;
    is_deleted(&world, "parent").await;
    assert_eq!(history.sql("SELECT count(*) FROM redrive_executions WHERE template = 'child'").await, ["1"]);
}

#[tokio::test]
async fn old_runs_are_pruned_in_the_served_namespaces_and_newer_tables_are_refused() {
    let world = World::new().await;
    let (history, operator) = with_history(&world, &[]).await;
    for name in ["old", "others", "recent"] {
        world.create(name, SHORT_LIVED).await;
    }
    eventually_equals(0, async || world.names().await.len()).await;
    operator.kill().await;
    let age = "UPDATE redrive_executions SET finished_at = now() - interval '91 days' WHERE name <> 'recent';
        UPDATE redrive_executions SET namespace = 'elsewhere' WHERE name = 'others'";
    history.sql(age).await;
    let operator = world.operator(&history.flags()).await;
    let left = "SELECT run.name FROM redrive_step_runs LEFT JOIN redrive_executions AS run USING (uid) ORDER BY 1";
    eventually_equals(vec!["others".to_owned(), "recent".to_owned()], async || history.sql(left).await).await;
    assert_eq!(ask(&operator, &world.cluster.admin_token(), "history").await.1["items"].as_array().unwrap().len(), 1);

    history.sql("INSERT INTO redrive_history_schema VALUES (99)").await;
    operator.kill().await;
    let refusal = world.operator(&history.flags()).await.logs("cannot write the history").await;
    assert!(refusal["error"].as_str().unwrap().contains("schema version 99"), "{refusal}");
}

#[tokio::test]
async fn the_routes_answer_only_those_who_may_list() {
    let (world, other) = (World::new().await, World::new().await);
    let (_history, operator) = with_history(&world, &["--namespace", &other.namespace]).await;
    world.create("run", SHORT_LIVED).await;
    is_deleted(&world, "run").await;
    let (own, others) = (&world.namespace, &other.namespace);
    let lister = world.cluster.account(own, "lister", Some(own), "list").await;
    let getter = world.cluster.account(own, "getter", Some(own), "get,patch").await;
    for (token, path, expected) in [
        (&*lister, format!("namespaces/{own}/history"), 200),
        (&lister, format!("namespaces/{own}/outcomes"), 200),
        (&lister, format!("namespaces/{own}/history?tempalte=x"), 400),
        (&lister, format!("namespaces/{others}/history"), 403),
        (&lister, format!("namespaces/{others}/outcomes"), 403),
        (&lister, "history".to_owned(), 403),
        (&lister, "outcomes".to_owned(), 403),
        (&lister, "namespaces/unserved/history".to_owned(), 404),
        (&getter, format!("namespaces/{own}/history"), 403),
        ("wrong", format!("namespaces/{own}/history"), 401),
    ] {
        let (status, answer) = ask(&operator, token, &path).await;
        assert_eq!(
            (status, answer["items"].as_array().map(Vec::len)),
            (expected, (expected == 200).then_some(1)),
            "{path}"
        );
    }
    let without = other.operator(&[]).await;
    assert_eq!(ask(&without, &world.cluster.admin_token(), "history").await.0, 501);
    assert_eq!(without.scrape().await.get("redrive_history_unrecorded", &[]), None);
}

#[tokio::test]
async fn a_search_finds_the_same_runs_in_the_history_as_among_live_ones() {
    let world = World::new().await;
    let (_history, operator) = with_history(&world, &[]).await;
    world.template("ship", "{params: {region: eu}, steps: [{name: a, sleep: 0, failIf: params.order == 18}]}").await;
    let large = json!({"redrive.dev/integer": "123456789012345678901234567890"});
    for (name, order, labels) in [
        ("order-17", json!(17), json!({"team": "shop"})),
        ("order-170.eu", json!("17"), json!({"team": "data", "old": ""})),
        ("reorder-18", json!(18), json!({})),
        ("x--large", large, json!({})),
    ] {
        let (metadata, spec) =
            (json!({"name": name, "labels": labels}), json!({"template": "ship", "params": {"order": order}}));
        world
            .try_apply(
                json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "Execution", "metadata": metadata, "spec": spec}),
            )
            .await
            .unwrap();
    }
    let (token, route) = (world.cluster.admin_token(), format!("namespaces/{}/history", world.namespace));
    let recorded = async |terms: &str| {
        let answer = ask(&operator, &token, &format!("{route}?{terms}")).await.1;
        let names = answer["items"].as_array().unwrap().iter().map(|run| run["name"].as_str().unwrap().to_owned());
        (names.collect::<std::collections::BTreeSet<_>>(), answer["continue"].as_str().map(str::to_owned))
    };
    eventually_equals(4, async || recorded("").await.0.len()).await;
    let live_only = Console::for_visitors(&world.cluster.kubeconfig, None).await;
    let all = ["order-17", "order-170.eu", "reorder-18", "x--large"];
    for (terms, expected) in [
        ("search=ORD+17", &all[..2]),
        ("search=eu", &all[1..2]),
        ("search=der", &[]),
        ("search=large", &all[3..]),
        ("param=order=17", &all[..2]),
        ("param=order=123456789012345678901234567890", &all[3..]),
        ("param=region=eu&phase=failed&reason=FailIfTrue&template=ship&since=1h", &all[2..3]),
        ("param=o'rder=%22", &[]),
        ("labelSelector=team+in+(shop,data),!old", &all[..1]),
        ("labelSelector=team!=shop", &all[1..]),
        ("labelSelector=old", &all[1..2]),
        ("since=2999-01-01T00:00:00Z", &[]),
    ] {
        assert!(recorded(terms).await.0.iter().eq(expected), "{terms}");
        let page = live_only.page(&token, &format!("/runs?namespace={}&{terms}", world.namespace)).await;
        assert_eq!(
            Vec::from_iter(all.into_iter().filter(|name| page.contains(&format!("/runs/{name}\"")))),
            expected,
            "{terms}"
        );
    }
    let (first, next) = recorded("limit=3").await;
    let (second, last) = recorded(&format!("limit=3&continue={}", next.unwrap())).await;
    assert!(first.len() == 3 && first.union(&second).eq(all) && last.is_none(), "{first:?}, {second:?}");
}

#[tokio::test]
async fn a_run_that_is_gone_is_listed_explained_and_retried_once_with_its_child() {
    let world = World::new().await;
    let (history, operator) = with_history(&world, &[]).await;
    let endpoint =
        Endpoint::start(async |it| reply(if it.path == "/ship" && it.earlier == 0 { 400 } else { 200 }, json!({})))
            .await;
    let call = |name: &str, needs: &str| {
        format!("{{name: {name}, needs: [{needs}], http: {{url: '{}/{name}'}}}}", endpoint.url)
    };
    world.template("child", &format!("steps: [{}, {}]", call("pack", ""), call("ship", "pack"))).await;
    let steps = format!("[{}, {{name: send, needs: [charge], run: {{template: child}}}}]", call("charge", ""));
    world.create("order-17", &format!("{{params: {{order: 17}}, ttl: {{failed: '0'}}, steps: {steps}}}")).await;
    is_deleted(&world, "order-17").await;
    // Nothing collects garbage here.
    let child = world.names().await.remove(0);
    world.executions.delete(&child, &Default::default()).await.unwrap();

    let mut shell = shell(&world, &operator);
    let listed = shell.run("sh with-history history --param order=17 --since 7d --phase failed").await.stdout;
    assert!(listed.lines().count() == 2 && listed.contains("order-17") && listed.contains("ChildFailed"), "{listed}");
    let why = shell.run("sh with-history why order-17").await.stdout;
    assert!(
        why.contains("record in the history") && why.contains("answered 400") && why.contains("redrive retry order-17"),
        "{why}"
    );
    for (command, words) in [
        ("redrive why order-17".to_owned(), "\"order-17\" not found"),
        ("redrive history".to_owned(), "history.secretName"),
        ("sh with-history why never".to_owned(), "\"never\" not found"),
        ("sh with-history history --param 17".to_owned(), "--param: write NAME=VALUE"),
        (format!("sh with-history retry {child}"), "retry its parent"),
    ] {
        let ran = shell.run(&command).await;
        assert!(ran.code == 1 && ran.stderr.contains(words), "{command}: {}", ran.stderr);
    }
    world.create("by-name", "resumeFrom: {name: order-17}").await;
    assert_eq!(world.reaches("by-name", Phase::Failed).await.reason, Some(Reason::SourceMissing));

    let retry =
        shell.json("sh with-history retry order-17").await["changed"][0]["started"].as_str().unwrap().to_owned();
    world.reaches(&retry, Phase::Succeeded).await;
    assert_eq!(["/charge", "/pack", "/ship"].map(|path| endpoint.at(path).len()), [1, 1, 2]);
    assert!(shell.run("sh with-history retry order-17").await.stderr.contains(&format!("retried already, as {retry}")));

    // The claim is in the history, and so outlasts the retry itself. A later run of the name is not taken for the source.
    let source = world.executions.get(&retry).await.unwrap().spec.resume_from;
    world.executions.delete(&retry, &Default::default()).await.unwrap();
    world.create("order-17", "steps: [{name: a, sleep: 1h}]").await;
    history.set_down(true).await;
    world
        .try_create("second", json!({"resumeFrom": source, "backoff": {"pollInterval": "100ms", "maxBackoff": "1s"}}))
        .await
        .unwrap();
    assert_eq!(world.reaches("second", Phase::Blocked).await.reason, Some(Reason::AwaitingSource));
    assert!(shell.run("sh with-history why never").await.stderr.contains("the history cannot be asked"));
    history.set_down(false).await;
    assert_eq!(world.reaches("second", Phase::Failed).await.reason, Some(Reason::AlreadyResumed));
    history.sql(documented_sql("UPDATE")).await;
    world.try_create("third", json!({"resumeFrom": source})).await.unwrap();
    assert_eq!(
        world.history.first("third", |status| status.resumed_from.is_some()).await.resumed_from.map(|from| from.uid),
        source.unwrap().uid
    );
}

#[tokio::test]
async fn a_name_that_was_used_again_means_its_last_run_and_a_deep_param_spoils_no_list() {
    let world = World::new().await;
    let (history, operator) = with_history(&world, &[]).await;
    let deep = (0..124).fold(json!(1), |inner, _| json!([inner]));
    for step in ["earlier", "later"] {
        let spec = json!({"params": {"deep": deep}, "ttl": {"succeeded": "0", "failed": "0"}, "steps": [{"name": step, "sleep": 0}]});
        world
            .executions
            .create(
                &Default::default(),
                &serde_json::from_value(json!({"metadata": {"name": "run"}, "spec": spec})).unwrap(),
            )
            .await
            .unwrap();
        is_deleted(&world, "run").await;
    }
    let shell = shell(&world, &operator);
    assert_eq!(shell.json("sh with-history history").await["items"].as_array().unwrap().len(), 2);
    // As if the earlier one sorted first within one second.
    history.sql("UPDATE redrive_executions SET created_at = now() WHERE finished_at = (SELECT min(finished_at) FROM redrive_executions)").await;
    let last = history.sql("SELECT uid FROM redrive_executions ORDER BY finished_at DESC LIMIT 1").await.remove(0);
    history
        .sql(&format!(
            "UPDATE redrive_executions SET object = replace(object::text, 'run', 'the-last')::json WHERE uid = '{last}'"
        ))
        .await;
    assert!(shell.quietly("sh with-history why run").await.stdout.contains("execution/the-last"));
}
