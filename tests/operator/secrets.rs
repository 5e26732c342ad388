//! What many calls at once need from the operator: one read of their Secret, and enough descriptors.

use procfs::process::{LimitValue, Process};
use redrive::api::Phase;
use serde_json::json;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::harness::*;

#[tokio::test]
async fn simultaneous_calls_share_one_read_of_a_secret_and_a_later_call_reads_it_again() {
    let world = World::new().await;
    let endpoint = Endpoint::never_done().await;
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    let release = CancellationToken::new();
    let released = release.clone();
    proxy.inject_async(move |line| {
        let released = released.clone();
        async move {
            if line.contains("/secrets/api") {
                released.cancelled().await;
            }
            None
        }
    });
    let reads = || proxy.count(|line| line.contains("/secrets/api"));
    let start = async |name: &str, items: usize| {
        let headers = json!({"X-Key": {"name": "api", "key": "token"}});
        let http = json!({"url": format!("{}/{name}", endpoint.url), "secretHeaders": headers});
        let step = json!({"name": "a", "forEach": {"items": "params.all", "parallelism": items}, "http": http});
        world.try_create(name, json!({"params": {"all": Vec::from_iter(0..items)}, "steps": [step]})).await.unwrap();
    };

    world.secret("api", json!({"token": "old"})).await;
    start("many", 50).await;
    let in_flight = async || operator.scrape().await.get("redrive_in_flight", &["Execution"]);
    eventually_equals((Some(50.0), 1), async || (in_flight().await, reads())).await;
    release.cancel();
    world.reaches("many", Phase::Succeeded).await;
    assert_eq!((endpoint.at("/many").len(), reads()), (50, 1));

    world.kubectl(&["patch", "secret", "api", "--patch", r#"{"stringData": {"token": "new"}}"#]).await.unwrap();
    start("later", 1).await;
    world.reaches("later", Phase::Succeeded).await;
    assert_eq!(endpoint.at("/later")[0].header("x-key"), Some("new"));
}

#[tokio::test]
async fn the_limit_on_open_files_is_raised_to_the_hard_limit() {
    let world = World::new().await;
    let mut command = Command::new("prlimit");
    command.args(["--nofile=128:1000", env!("CARGO_BIN_EXE_redrive")]).kill_on_drop(true);
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("KUBECONFIG", &world.cluster.kubeconfig);
    let operator = Operator::launch(command, &["--namespace", &world.namespace]).await;
    let limit = Process::new(operator.pid() as i32).unwrap().limits().unwrap().max_open_files;
    assert!(matches!(limit.soft_limit, LimitValue::Value(1000)), "{limit:?}");
}
