//! The operator, as the process that users run.

use std::{
    collections::BTreeMap,
    path::Path,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::eventually;

/// The binary, with nothing in its environment that could lead it to another cluster or a cloud.
pub fn redrive(kubeconfig: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redrive"));
    command.env_clear().env("KUBECONFIG", kubeconfig).kill_on_drop(true);
    command
}

pub struct Operator {
    process: Child,
    log: Arc<Mutex<Vec<String>>>,
    pub url: String,
    pub metrics_url: String,
    pub http: reqwest::Client,
}

impl Operator {
    /// Returns once it is ready.
    pub async fn start(kubeconfig: &Path, flags: &[&str]) -> Self {
        let operator = Self::launch(redrive(kubeconfig), flags).await;
        operator.logs("ready").await;
        operator
    }

    /// Returns once it listens.
    pub async fn launch(mut command: Command, flags: &[&str]) -> Self {
        command
            .args(["operator", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--log-format=json"])
            .args(flags);
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, log) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), Arc::new(Mutex::new(Vec::new())));
        let written = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                written.lock().push(line);
            }
        });
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut operator = Self { process, log, url: String::new(), metrics_url: String::new(), http };
        let started = operator.logs("started").await;
        let url = |field: &str| format!("http://{}", started[field].as_str().unwrap());
        (operator.url, operator.metrics_url) = (url("listen"), url("metrics_listen"));
        operator
    }

    /// Waits for a log line whose message begins so.
    pub async fn logs(&self, message: &str) -> Value {
        eventually(async || {
            let log = self.log.lock();
            let mut lines = log.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["message"].as_str().is_some_and(|text| text.starts_with(message))).ok_or(message)
        })
        .await
    }

    pub fn log(&self) -> String {
        self.log.lock().join("\n")
    }

    pub fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    /// The most that has been resident since it started, its own code included.
    pub fn peak_mib(&self) -> f64 {
        procfs::process::Process::new(self.pid() as i32).unwrap().status().unwrap().vmhwm.unwrap() as f64 / 1024.0
    }

    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    pub async fn signal(&self, signal: &str) {
        let kill = Command::new("sh").args(["-c", "kill -s \"$0\" \"$1\"", signal, &self.pid().to_string()]).status();
        assert!(kill.await.unwrap().success());
    }

    /// Stops it until `CONT`. Its threads run on for a moment after the signal is sent, so this waits for each.
    pub async fn freeze(&self) {
        self.signal("STOP").await;
        let threads = || procfs::process::Process::new(self.pid().try_into().unwrap()).unwrap().tasks().unwrap();
        super::eventually_equals(true, async || threads().all(|thread| thread.unwrap().stat().unwrap().state == 'T'))
            .await;
    }

    pub async fn exit(&mut self) -> ExitStatus {
        tokio::time::timeout(super::PATIENCE, self.process.wait()).await.unwrap().unwrap()
    }

    pub async fn probe(&self, path: &str) -> u16 {
        self.http.get(format!("{}{path}", self.metrics_url)).send().await.unwrap().status().as_u16()
    }

    pub async fn scrape(&self) -> Scrape {
        let text = self.http.get(format!("{}/metrics", self.metrics_url)).send().await.unwrap().text().await.unwrap();
        let samples = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        Scrape { series: samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect(), text }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let log = self.log.lock();
        if std::thread::panicking() {
            eprintln!("the end of the operator's log:\n{}", log[log.len().saturating_sub(15)..].join("\n"));
        } else {
            assert_eq!(log.iter().find(|line| line.contains("panicked")), None);
        }
    }
}

pub struct Scrape {
    pub text: String,
    pub series: BTreeMap<String, f64>,
}

impl Scrape {
    /// The sum of the series with this name that have these label values; `None` if there are none.
    pub fn get(&self, name: &str, values: &[&str]) -> Option<f64> {
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name)
                && values.iter().all(|value| series.contains(&format!("=\"{value}\"")))
        };
        self.series.iter().filter(|(series, _)| is_wanted(series)).map(|(_, value)| *value).reduce(|a, b| a + b)
    }
}
