//! A peer: Temporal's dev server, on disk, with the worker and the client of `temporal.py`.

use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    figures::{Rounds, Target},
    floor::{BURSTS, burst, per_second},
    harness::{eventually, server},
    namespace::Namespace,
    service::Service,
};

/// The runs that redrive and Temporal each finish in a second.
pub async fn measure() {
    let namespace = Namespace::new("Execution").await;
    let service = Service::start().await;
    let _operator = namespace.operator(&["--poll-rate", "0"]).await;
    let (plain, checkpointed) = (service.chain(3), service.chain_with_checkpoints(3));
    let rate_of = async |spec: &Value| {
        let mut bursts = Vec::new();
        for _ in 0..BURSTS {
            bursts.push(burst(async || _ = namespace.run(spec).await).await);
        }
        per_second(&bursts)
    };
    // The first burst warms the API server up, and is not counted.
    burst(async || _ = namespace.run(&plain).await).await;
    let [mut by_default, mut with_checkpoints, mut beside_local]: [Rounds; 3] = Default::default();
    for _ in 0..3 {
        let (ours, ours_with_checkpoints) = (rate_of(&plain).await, rate_of(&checkpointed).await);
        // It is not left running, since it is busy even when it has no work.
        let ordinary = Temporal::start().await.per_second(&service, "ordinary").await;
        let local = Temporal::start().await.per_second(&service, "local").await;
        by_default.0.push((ours, ordinary));
        with_checkpoints.0.push((ours_with_checkpoints, ordinary));
        beside_local.0.push((ours_with_checkpoints, local));
    }
    by_default.print("runs a second, 16 at a time, beside Temporal's dev server", "a second", Target::AtLeast(5.0));
    with_checkpoints.print("the same with checkpoints", "a second", Target::AtLeast(10.0));
    beside_local.print(
        "the same with checkpoints, beside Temporal's local activities",
        "a second",
        Target::AtLeast(1.0),
    );
}

struct Temporal {
    address: String,
    _server: (Child, TempDir),
}

impl Temporal {
    async fn start() -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let (folder, mut command) = (TempDir::new().unwrap(), Command::new("temporal"));
        command.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", &port]);
        // The default would hold its transfer queue to 20 reads a second.
        command.args(["--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"]);
        command.arg("--db-filename").arg(folder.path().join("temporal.db"));
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1").env("HOME", folder.path());
        let server = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let address = format!("127.0.0.1:{port}");
        eventually(async || tokio::net::TcpStream::connect(&address).await).await;
        Self { address, _server: (server, folder) }
    }

    /// `activities` is `ordinary` or `local`.
    async fn per_second(&self, service: &Service, activities: &str) -> f64 {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/targets/temporal.py");
        let output =
            Command::new(server("PYTHON")).args(["-B", script, &self.address, &service.url, activities]).output().await;
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().last().unwrap().parse().unwrap()
    }
}
