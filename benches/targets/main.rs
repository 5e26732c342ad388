//! Measures the operator beside the API server's own cost and beside its peers. Run it with `make bench`.
//!
//! Each part alternates between the two sides of a ratio for several rounds, so that both meet the same machine.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/operator/harness/mod.rs"]
mod harness;

mod bounds;
mod chart;
mod composition;
mod console;
mod figures;
mod floor;
mod healing;
mod namespace;
mod packs;
mod resting;
mod service;
mod steps;
mod stuck;
mod synthetic;
mod temporal;
mod trigger;
mod usage;
mod webhooks;

use std::process::exit;

use futures::FutureExt;

/// Runs the named parts, or all of them. With `--list` it only prints their names, so that `hack/bench` can run each one
/// on servers of its own.
#[tokio::main]
async fn main() {
    let parts = [
        ("floor", floor::measure().boxed_local()),
        ("temporal", temporal::measure().boxed_local()),
        ("steps", steps::measure().boxed_local()),
        ("stuck", stuck::measure().boxed_local()),
        ("resting", resting::measure().boxed_local()),
        ("healing", healing::measure().boxed_local()),
        ("children", composition::measure_children().boxed_local()),
        ("queue", composition::measure_queue().boxed_local()),
        ("webhooks", webhooks::measure().boxed_local()),
        ("history", console::measure_recording().boxed_local()),
        ("console", console::measure_pages().boxed_local()),
        ("bounds", bounds::measure().boxed_local()),
        ("growth", bounds::measure_growth().boxed_local()),
        ("rclone", packs::measure_beside_rclone().boxed_local()),
        ("bucket", packs::measure_bucket().boxed_local()),
        ("trigger", trigger::measure().boxed_local()),
        ("synthetic", packs::measure_synthetic().boxed_local()),
        ("tombstones", resting::measure_many_tombstones().boxed_local()),
    ];
    let names = parts.each_ref().map(|(name, _)| *name);
    // Cargo passes `--bench`.
    let is_flag = |argument: &String| argument == "--list" || argument == "--bench";
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(is_flag);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("error: {unknown:?} is no part; choose from {}", names.join(", "));
        exit(2);
    }
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            match flags.iter().any(|flag| flag == "--list") {
                true => println!("{name}"),
                false => part.await,
            }
        }
    }
    // A shutdown of the runtime would cut the connection of a watch that is still being read, which would then panic.
    exit(0);
}
