//! A peer: Temporal's dev server, on disk, with the worker and the client of `temporal.py`.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    harness::{eventually, server},
    service::Service,
};

pub struct Temporal {
    address: String,
    _server: (Child, TempDir),
}

impl Temporal {
    pub async fn start() -> Self {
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

    pub async fn per_second(&self, service: &Service) -> f64 {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/targets/temporal.py");
        let output = Command::new(server("PYTHON")).args(["-B", script, &self.address, &service.url]).output().await;
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().last().unwrap().parse().unwrap()
    }
}
