//! A peer: Temporal's dev server, on disk, with the worker and the client of `temporal.py`.

use std::process::Stdio;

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
    let spec = service.chain(3);
    let run = async || _ = namespace.run(&spec).await;
    // The first burst warms the API server up, and is not counted.
    burst(&run).await;
    let mut rounds = Rounds::default();
    for _ in 0..3 {
        let mut ours = Vec::new();
        for _ in 0..BURSTS {
            ours.push(burst(&run).await);
        }
        // It is not left running, since it is busy even when it has no work.
        rounds.0.push((per_second(&ours), Temporal::start().await.per_second(&service).await));
    }
    rounds.print("runs a second, 16 at a time, beside Temporal's dev server", "a second", Target::AtLeast(5.0));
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

    async fn per_second(&self, service: &Service) -> f64 {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/targets/temporal.py");
        let output = Command::new(server("PYTHON")).args(["-B", script, &self.address, &service.url]).output().await;
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().last().unwrap().parse().unwrap()
    }
}
