//! The command line, as typed at a shell. Each snapshot is the transcript of one test.

mod bulk;
mod errors;
mod retry;
mod run;
mod skip;
mod stuck;
mod terminal;
mod test;
mod validate;
mod why;

use insta::assert_snapshot;
use redrive::api::Phase;
use serde_json::json;

use crate::harness::*;

const HASTY: &str = "backoff: {pollInterval: 50ms}\ngiveUp: {maxNoops: 1}";
const WAITING: &str = "steps: [{name: review, event: {type: review}}]";

async fn begin() -> (World, Shell) {
    let world = World::new().await;
    let shell = Shell::of(&world);
    (world, shell)
}

/// Answers `/status/CODE` with that code until the gate is open, and all else with 200.
async fn failing_until(mended: &Gate) -> Endpoint {
    let mended = mended.clone();
    Endpoint::start(move |request| {
        let code = request.path.strip_prefix("/status/").filter(|_| !mended.is_open());
        std::future::ready(reply(code.map_or(200, |code| code.parse().unwrap()), json!({"id": 7})))
    })
    .await
}

/// An order whose second step is answered with the status in its param `code`.
fn order(endpoint: &Endpoint) -> String {
    let steps = "
params: {amount: 100, code: 401}
steps:
  - {name: charge, http: {method: POST, url: 'URL/charge', body: {amount: '${{ params.amount }}'}}}
  - {name: ship, needs: [charge], http: {url: 'URL/status/${{ params.code }}'}}
  - {name: notify, needs: [ship], http: {url: 'URL/notify/${{ steps.charge.output.body.id }}'}}";
    steps.replace("URL", &endpoint.url)
}

#[tokio::test]
async fn it_is_a_kubectl_plugin_that_offers_commands_under_that_name() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    world.create("release", &format!("{HASTY}\n{WAITING}")).await;
    world.reaches("release", Phase::Tombstoned).await;
    assert!(shell.run("kubectl redrive why release").await.stdout.contains("  kubectl redrive send release"));
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let (_world, shell) = begin().await;
    let complete = async |words: &str, last: &str| {
        let script = format!(
            "source <(redrive completion bash); COMP_WORDS=({words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _redrive redrive {last} x; echo ${{COMPREPLY[@]}}"
        );
        shell.quietly(&format!("bash -c '{script}'")).await.stdout
    };
    assert_eq!(complete("redrive", "re").await, "retry rerun reload resume\n");
    assert_eq!(complete("redrive wake", "--dr").await, "--dry-run\n");
}
