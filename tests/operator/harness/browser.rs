//! A real Chromium, driven through chromedriver. Both are found on `PATH`.

use std::{ops::Deref, path::PathBuf, process::Stdio};

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub struct Browser {
    client: Client,
    driver: Child,
    driver_url: String,
    _home: TempDir,
}

fn on_path(names: &[&str]) -> PathBuf {
    let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    let mut candidates = names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    let cure = "on Debian, install chromium and chromium-driver";
    candidates.find(|path| path.is_file()).unwrap_or_else(|| panic!("{} is not on PATH; {cure}", names[0]))
}

impl Browser {
    /// It has an empty profile, and can reach nothing but 127.0.0.1.
    pub async fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new(on_path(&["chromedriver"]));
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path());
        let mut driver = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
        let driver_url = loop {
            let line = lines.next_line().await.unwrap().expect("chromedriver did not start");
            if let Some((_, port)) = line.split_once("started successfully on port ") {
                break format!("http://127.0.0.1:{}", port.trim_end_matches('.'));
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });

        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server";
        let mut args = Vec::from_iter(flags.split(' '));
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium's sandbox refuses to run as root.
        args.extend((procfs::process::Process::myself().unwrap().uid().unwrap() == 0).then_some("--no-sandbox"));
        let options = json!({"binary": on_path(&["chromium", "chromium-browser", "google-chrome"]), "args": args});
        let capabilities = [("goog:chromeOptions".to_owned(), options)].into_iter().collect();
        let client = ClientBuilder::new(HttpConnector::new()).capabilities(capabilities).connect(&driver_url).await;
        let client = client.inspect_err(|_| end_group(&driver)).unwrap();
        Self { client, driver, driver_url, _home: home }
    }

    /// Gives it a screen of this width, and the colour scheme `light` or `dark`. A narrow screen is a phone's.
    pub async fn emulate(&self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        let session = self.session_id().await.unwrap().unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        for (command, params) in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)] {
            let body = json!({"cmd": format!("Emulation.{command}"), "params": params});
            let request = http.post(format!("{}/session/{session}/goog/cdp/execute", self.driver_url));
            request.body(body.to_string()).send().await.unwrap().error_for_status().unwrap();
        }
    }

    pub async fn click(&self, selector: &str) {
        self.find(Locator::Css(selector)).await.unwrap().click().await.unwrap();
    }

    /// Clicks the first button or link with this text that can be clicked, once there is one.
    pub async fn press(&self, label: &str) {
        let path = format!("//*[self::button or self::a][normalize-space() = '{label}']");
        super::eventually(async || {
            for found in self.find_all(Locator::XPath(&path)).await.unwrap_or_default() {
                if found.click().await.is_ok() {
                    return Ok(());
                }
            }
            Err(label)
        })
        .await;
    }

    pub async fn fill(&self, name: &str, text: &str) {
        let field = self.find(Locator::Css(&format!("[name='{name}']"))).await.unwrap();
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    /// The value of a JavaScript expression.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    /// Waits until the page shows this text.
    pub async fn shows(&self, text: &str) {
        super::eventually(async || {
            let shown = self.execute("return document.body.innerText", Vec::new()).await;
            if shown.iter().filter_map(Value::as_str).any(|shown| shown.contains(text)) { Ok(()) } else { Err(shown) }
        })
        .await;
    }

    /// Saves a screenshot for a person to look at, if `REDRIVE_TEST_SCREENSHOTS` names a folder.
    pub async fn keep_screenshot(&self, name: &str) {
        if let Some(folder) = std::env::var_os("REDRIVE_TEST_SCREENSHOTS") {
            std::fs::write(PathBuf::from(folder).join(format!("{name}.png")), self.screenshot().await.unwrap())
                .unwrap();
        }
    }
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        end_group(&self.driver);
    }
}

/// Ends chromedriver and the browser that it has started.
fn end_group(driver: &Child) {
    if let Some(pid) = driver.id() {
        _ = std::process::Command::new("bash").args(["-c", "kill -KILL -- \"-$0\"", &pid.to_string()]).status();
    }
}
