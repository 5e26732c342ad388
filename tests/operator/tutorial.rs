//! The tutorial is true: its commands, taken from the page and run in order, print what the page shows.

use kube::Api;
use redrive::api::{Execution, Phase};
use regex_lite::Regex;

use crate::harness::*;

const PAGE: &str = include_str!("../../docs/tutorial.md");

/// Above this comment the page starts `make dev`, for which the test's own API server and operator stand in.
const START_MARKER: &str = "<!-- tests/operator/tutorial.rs runs";

/// The namespace that the page creates.
const NAMESPACE: &str = "tutorial";

/// An `sh` block of the page, and the `text` block after it.
struct Example {
    commands: &'static str,
    output: &'static str,
}

/// Every block after the marker must belong to such a pair, so that none can go unchecked.
fn examples() -> Vec<Example> {
    let (_, tested) = PAGE.split_once(START_MARKER).expect("the page has lost its marker");
    let blocks: Vec<_> = tested.split("```").skip(1).step_by(2).collect();
    let example = |pair: &[&'static str]| {
        Some(Example { commands: pair[0].strip_prefix("sh\n")?, output: pair.get(1)?.strip_prefix("text\n")? })
    };
    blocks
        .chunks(2)
        .map(|pair| example(pair).unwrap_or_else(|| panic!("expected an sh block and then a text block: {pair:#?}")))
        .collect()
}

/// Hides what differs between runs: a retry's name, durations, the port, and the column padding that follows from their widths.
fn masked(output: &str) -> String {
    let masks = [
        (r"retry-[0-9a-f]{8}", "retry-[hash]"),
        (r"\b(\d+(ms|s|m|h))+\b", "[time]"),
        (r"127\.0\.0\.1:\d+", "[address]"),
        (r"(\S) {2,}", "$1  "),
    ];
    let mask = |text: String, (pattern, with)| Regex::new(pattern).unwrap().replace_all(&text, with).into_owned();
    masks.into_iter().fold(output.to_owned(), mask)
}

#[tokio::test]
async fn every_command_prints_what_the_page_shows() {
    let cluster = Cluster::shared().await;
    let history = History::watch(Api::<Execution>::namespaced(cluster.client.clone(), NAMESPACE)).await;
    let flags = ["--namespace", NAMESPACE, "--allow-egress", "127.0.0.0/8"];
    let operator = Operator::start(&cluster.kubeconfig, &flags).await;
    // The reader starts in another namespace, so the page has to switch to its own.
    let shell = Shell::at(&cluster, "before-the-tutorial");

    for Example { commands, output } in examples() {
        let ran = shell.quietly(&format!("exec 2>&1; set -eu; SERVICE={}\n{commands}", operator.metrics_url)).await;
        assert_eq!(ran.code, 0, "{commands}\nfailed, and printed:\n{}", ran.stdout);
        assert_eq!(masked(&ran.stdout), masked(output), "{commands}\nprinted:\n{}", ran.stdout);
    }

    // The page was followed to its end, and each status on the way kept the invariants.
    history.first("release", |status| status.phase == Some(Phase::Succeeded)).await;
}
