//! The way to the API server: through proxies, past connections that go silent, and under throttling.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use redrive::api::Phase;
use serde_json::json;

use crate::harness::*;

const QUICK: &str = "steps: [{name: a, sleep: 0}]";

async fn begin() -> (World, Shell, Relay) {
    let world = World::new().await;
    let shell = Shell::of(&world);
    let relay = Relay::start(&world.cluster.address().0).await;
    (world, shell, relay)
}

async fn operator_of(world: &World, shell: &Shell) -> Operator {
    Operator::start(&shell.folder.join("kubeconfig"), &["--namespace", &world.namespace]).await
}

#[tokio::test]
async fn a_watch_that_goes_silent_is_replaced_within_a_minute() {
    let (world, shell, relay) = begin().await;
    shell.reach(&format!("https://{}", relay.address));
    let operator = operator_of(&world, &shell).await;
    // This also leaves connections in the pool, which go silent too.
    world.create("before", QUICK).await;
    world.reaches("before", Phase::Succeeded).await;

    relay.silence_open_connections();
    let since = Instant::now();
    world.create("after", QUICK).await;
    operator.logs("the watch failed").await;
    assert!(since.elapsed() < Duration::from_secs(60), "{:?}", since.elapsed());
    world.reaches("after", Phase::Succeeded).await;
}

#[tokio::test]
async fn an_idle_watch_is_renewed_without_a_list_or_a_warning() {
    let world = World::new().await;
    let proxy = world.cluster.proxy().await;
    let operator = world.operator_behind(&proxy, &[]).await;
    let requests = |is_watch| proxy.count(|line| line.contains("/executions?") && line.contains("watch=") == is_watch);
    eventually_equals(2, async || requests(true)).await;
    world.create("run", QUICK).await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(requests(false), 1);
    assert!(!operator.log().contains("watch"), "{}", operator.log());
}

#[tokio::test]
async fn the_kubeconfigs_proxy_carries_the_operator_and_the_command_line() {
    let (world, shell, relay) = begin().await;
    let url = format!("http://me:p%40ss@{}", relay.address);
    shell.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["proxy-url"] = url.into());
    assert_eq!(shell.quietly("redrive stuck").await.code, 0);
    let of_command = relay.heads().len();
    let _operator = operator_of(&world, &shell).await;
    world.create("run", QUICK).await;
    world.reaches("run", Phase::Succeeded).await;

    let heads = relay.heads();
    assert!(0 < of_command && of_command < heads.len());
    assert!(heads.iter().all(|head| head.starts_with("CONNECT 127.0.0.1:") && head.contains("Basic bWU6cEBzcw==")));
}

#[tokio::test]
async fn https_proxy_is_used_except_for_loopback() {
    let (_world, shell, relay) = begin().await;
    let command = format!("HTTPS_PROXY={} NO_PROXY=other.example redrive stuck", relay.address);
    assert_eq!(shell.quietly(&command).await.code, 0);
    assert_eq!(relay.heads().len(), 0);

    // Only the proxy knows where this name leads.
    shell.reach("https://cluster.invalid:6443");
    shell.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["tls-server-name"] = "127.0.0.1".into());
    let ran = shell.quietly(&command).await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert!(relay.heads()[0].starts_with("CONNECT cluster.invalid:6443 "));
}

#[tokio::test]
async fn no_proxy_exempts_the_cluster() {
    let (_world, shell, relay) = begin().await;
    let url = format!("http://{}", relay.address);
    shell.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["proxy-url"] = url.into());
    assert_eq!(shell.quietly("NO_PROXY=127.0.0.0/8 redrive stuck").await.code, 0);
    assert_eq!(relay.heads().len(), 0);
}

#[tokio::test]
async fn a_request_through_a_silent_proxy_times_out() {
    let (_world, shell, relay) = begin().await;
    let url = format!("http://{}", relay.address);
    shell.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["proxy-url"] = url.into());
    relay.silence_all();
    let ran = shell.quietly("timeout 100 redrive stuck").await;
    assert!(ran.code == 1 && ran.stderr.contains("timed out"), "{}", ran.stderr);
}

#[tokio::test]
async fn commands_wait_out_429s_and_do_their_work_once() {
    let world = World::new().await;
    let shell = Shell::of(&world);
    let proxy = world.cluster.proxy().await;
    shell.reach(&proxy.url);
    let requests = AtomicUsize::new(0);
    proxy.inject(move |_| {
        let mut refusal = reply(429, json!({"kind": "Status", "code": 429, "message": "too many requests"}));
        refusal.headers_mut().insert("retry-after", 1.into());
        requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(2).then_some(refusal)
    });

    let start = Instant::now();
    let commands = ["run examples/hello.yaml --name one", "send one --type t", "suspend --all", "why one", "stuck"];
    for command in commands {
        let ran = shell.quietly(&format!("redrive {command}")).await;
        assert_eq!((ran.code, ran.stderr.matches("fewer requests").count()), (0, 1), "{command}: {}", ran.stderr);
    }
    assert!(start.elapsed().as_secs() >= proxy.count(|_| true) as u64 / 2, "Retry-After is waited for");
    let spec = world.executions.get("one").await.unwrap().spec;
    assert_eq!((spec.events.len(), spec.suspend), (1, true));
}
