//! `job.output` and `redrive logs`. There is no kubelet here, so the proxy gives the answers that one would.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::response::IntoResponse;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

fn stamped(log: &str) -> String {
    log.split_inclusive('\n').enumerate().map(|(at, line)| format!("2026-01-01T00:00:00.{at:09}Z {line}")).collect()
}

fn refusal(code: u16, message: &str) -> axum::response::Response {
    reply(code, json!({"kind": "Status", "status": "Failure", "code": code, "message": message}))
}

#[tokio::test]
async fn a_printed_result_is_the_output_and_a_log_that_is_not_to_be_had_fails_only_its_reader() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let tries = AtomicUsize::new(0);
    let long = "x".repeat(20_000);
    let log = stamped(&format!("{long}\n[\"{long}\"]\n"));
    proxy.inject(move |request| {
        let (name, _) = request.split_once("/log?")?.0.rsplit_once('/')?.1.split_once('-')?;
        Some(match name {
            "flaky" if tries.fetch_add(1, Ordering::Relaxed) == 0 => refusal(500, "the node is out of reach"),
            "flaky" => stamped("{\n\"rows\": 3}\n").into_response(),
            "forbidden" => refusal(403, "pods/log is forbidden"),
            "collected" => "unable to retrieve container logs for containerd://1".into_response(),
            _ => log.clone().into_response(),
        })
    });
    let _operator = world.operator_behind(&proxy, &[]).await;
    for (name, source, expected) in [
        ("flaky", "stdout", Ok(json!({"rows": 3}))),
        ("last", "lastLine", Ok(json!([long]))),
        ("long", "stdout", Err("over 32 KiB")),
        ("forbidden", "stdout", Err("pods/log is forbidden")),
        ("collected", "stdout", Err("unable to retrieve")),
    ] {
        let spec = format!(
            "steps: [{{name: a, retry: {{}}, job: {{output: {source}, container: {{image: i}}}}}},
                {{name: b, needs: [a], when: 'steps.a.output != null', sleep: 0}}]"
        );
        world.create(name, &spec).await;
        complete(&world, &job_of(&world, name, 0).await, Some("not this")).await;
        let status = world.history.first(name, |status| status.finished_at.is_some()).await;
        assert_eq!((&status.steps[0].output, status.steps[0].attempts), (&expected.clone().ok(), 1), "{name}");
        let message = &status.steps[1].message;
        assert!(message.contains(expected.err().unwrap_or_default()), "{name}: {message}");
    }
}

#[tokio::test]
async fn logs_are_labelled_chosen_by_step_and_safe_for_a_terminal() {
    let world = World::new().await;
    let (_operator, proxy, mut shell) = (world.operator(&[]).await, world.cluster.proxy().await, Shell::of(&world));
    shell.reach(&proxy.url);
    proxy.inject(|request| {
        request.contains("/log?").then(|| stamped("\x1b[31ma\tb\x1b[0m\r\nlast\x07one").into_response())
    });
    let each = "{name: load, forEach: {items: '[1, 2]', parallelism: 2}, job: {container: {image: i}}}";
    world.create("run", &format!("steps: [{each}, {{name: nap, sleep: 0}}]")).await;
    eventually_equals(2, async || jobs(&world).await.len()).await;
    assert!(shell.run("redrive logs run").await.stderr.contains("There is no log"));
    for job in jobs(&world).await {
        complete(&world, &job, Some("")).await;
    }
    assert_eq!(shell.run("redrive logs execution/run").await.stdout.lines().count(), 4);
    assert_eq!(shell.run("redrive logs run --step 'load[1]' -f").await.stdout, "[load[1]] a\tb\n[load[1]] last one\n");
    proxy.inject(|request| request.contains("/log?").then(|| refusal(403, "pods/log is forbidden")));
    for (rest, words) in [
        ("run --step laod", "did you mean \"load\"?"),
        ("run --step nap", "is not a job step"),
        ("other", "not found"),
        ("run", "pods/log is forbidden"),
    ] {
        let ran = shell.run(&format!("redrive logs {rest}")).await;
        assert!(ran.code == 1 && ran.stderr.contains(words), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn following_prints_each_line_once_and_ends_with_the_execution() {
    let world = World::new().await;
    let (_operator, proxy, shell) = (world.operator(&[]).await, world.cluster.proxy().await, Shell::of(&world));
    shell.reach(&proxy.url);
    let log = Arc::new(Mutex::new("same\nhal"));
    proxy.inject({
        let log = log.clone();
        move |request| request.contains("/log?").then(|| stamped(&log.lock()).into_response())
    });
    world.create("run", JOB).await;
    let mut follow = shell.command("exec redrive logs run -f").spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
    let job = job_of(&world, "run", 0).await;
    add_pod(&world, &job).await;
    show_pod(&world, job.metadata.name.as_ref().unwrap(), "Running", json!({"running": {}})).await;
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "[a] same");
    *log.lock() = "same\nhalf\nsame\n";
    complete(&world, &job, None).await;
    for expected in [Some("[a] half"), Some("[a] same"), None] {
        assert_eq!(lines.next_line().await.unwrap().as_deref(), expected);
    }
    assert_eq!(follow.wait().await.unwrap().code(), Some(0));
}
