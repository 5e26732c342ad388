//! A namespace, with a client and a watcher that do as little as they can.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures::{StreamExt, stream};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{process::Command, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    figures::time,
    harness::{Cluster, Operator},
};

/// For the slowest thing that is waited for, a pass over a million keys.
pub const PATIENCE: Duration = Duration::from_secs(1800);
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    pub token: String,
}

impl Client {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// Gives the object's metadata.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Value {
        let type_ = match method {
            Method::PATCH if body.is_array() => "application/json-patch+json",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = self.request(method, path).header("content-type", type_).header("accept", METADATA_ONLY);
        let response = request.body(body.to_string()).send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{text}");
        serde_json::from_str::<Value>(&text).unwrap()["metadata"].take()
    }

    pub async fn read(&self, path: &str) -> String {
        self.request(Method::GET, path).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub packs: usize,
    pub last_handled_requested_at: String,
}

#[derive(Deserialize)]
struct Change {
    object: Object,
}

#[derive(Deserialize)]
struct Object {
    metadata: Name,
    status: Status,
}

#[derive(Deserialize)]
struct Name {
    name: String,
}

pub struct Namespace {
    pub name: String,
    pub client: Client,
    /// Of the collection.
    pub path: String,
    kind: &'static str,
    cluster: Cluster,
    created: AtomicUsize,
    latest: watch::Receiver<HashMap<String, Status>>,
    _watch: AbortOnDropHandle<()>,
}

impl Namespace {
    /// A new one, in which the objects of `kind` are watched.
    pub async fn new(kind: &'static str) -> Self {
        let cluster = Cluster::shared().await;
        let (url, authority) = cluster.address();
        let roots = reqwest::Certificate::from_pem_bundle(&std::fs::read(authority).unwrap()).unwrap();
        let http = reqwest::Client::builder().no_proxy().http1_only().tls_certs_only(roots).build().unwrap();
        let client = Client { http, url, token: cluster.admin_token() };
        let made = client.write(Method::POST, "/api/v1/namespaces", &json!({"metadata": {"generateName": "b-"}})).await;
        let name = made["name"].as_str().unwrap().to_owned();
        let path = format!("/apis/redrive.dev/v1alpha1/namespaces/{name}/{}s", kind.to_lowercase());

        let mut changes = open_watch(&client, &path).await;
        let (seen, latest) = watch::channel(HashMap::new());
        let watched = (client.clone(), path.clone());
        let watch = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                while let Some(line) = changes.next().await {
                    let Change { object } = serde_json::from_slice(&line).unwrap();
                    seen.send_modify(|latest| _ = latest.insert(object.metadata.name, object.status));
                }
                // The API server ends a watch that falls behind. Version 0 begins with every object as it is now.
                changes = watch_from(&watched.0, &watched.1, "0").await;
            }
        }));
        Self { name, client, path, kind, cluster, created: 0.into(), latest, _watch: watch }
    }

    /// One that serves this namespace, and has listed it. `REDRIVE_BINARY` names a binary to measure in place of ours.
    pub async fn operator(&self, flags: &[&str]) -> Operator {
        let operator = self.launch_operator(flags).await;
        operator.logs("ready").await;
        operator
    }

    /// The same, without waiting for its list.
    pub async fn launch_operator(&self, flags: &[&str]) -> Operator {
        let own = ["--namespace", &self.name, "--allow-egress", "127.0.0.0/8"];
        let binary = std::env::var_os("REDRIVE_BINARY").filter(|path| !path.is_empty());
        let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_redrive").into()));
        command.env_clear().env("KUBECONFIG", &self.cluster.kubeconfig).kill_on_drop(true);
        Operator::launch(command, &[&own, flags].concat()).await
    }

    /// Gives its name and its resourceVersion.
    pub async fn create(&self, spec: &Value) -> (String, Value) {
        let name = format!("run-{}", self.created.fetch_add(1, Ordering::Relaxed));
        let object =
            json!({"apiVersion": "redrive.dev/v1alpha1", "kind": self.kind, "metadata": {"name": name}, "spec": spec});
        (name, self.client.write(Method::POST, &self.path, &object).await["resourceVersion"].take())
    }

    pub async fn patch(&self, name: &str, patch: &Value) {
        self.client.write(Method::PATCH, &format!("{}/{name}", self.path), patch).await;
    }

    pub async fn sees(&self, name: &str, holds: impl Fn(&Status) -> bool) -> Status {
        let mut latest = self.latest.clone();
        let seen = tokio::time::timeout(PATIENCE, latest.wait_for(|all| all.get(name).is_some_and(&holds))).await;
        seen.unwrap_or_else(|_| panic!("waited in vain for {name}")).expect("the watch ended")[name].clone()
    }

    pub async fn reaches(&self, name: &str, phase: &str) -> Status {
        let status = self.sees(name, |status| status.phase == phase || status.phase == "Failed").await;
        assert_eq!(status.phase, phase, "{name}");
        status
    }

    /// The milliseconds from an Execution's create to the watcher seeing it succeed.
    pub async fn run(&self, spec: &Value) -> f64 {
        time(async { self.reaches(&self.create(spec).await.0, "Succeeded").await }).await
    }

    /// Creates so many, 16 at a time, and waits for each to reach the phase.
    pub async fn fill(&self, count: usize, spec: &Value, phase: &str) {
        let one = async |_| _ = self.reaches(&self.create(spec).await.0, phase).await;
        stream::iter(0..count).for_each_concurrent(16, one).await;
    }
}

/// The lines of a watch that begins now.
pub async fn open_watch(client: &Client, path: &str) -> stream::BoxStream<'static, Vec<u8>> {
    let listed: Value = serde_json::from_str(&client.read(&format!("{path}?limit=1")).await).unwrap();
    watch_from(client, path, listed["metadata"]["resourceVersion"].as_str().unwrap()).await
}

async fn watch_from(client: &Client, path: &str, version: &str) -> stream::BoxStream<'static, Vec<u8>> {
    let request = client.request(Method::GET, &format!("{path}?watch=1&timeoutSeconds=7200&resourceVersion={version}"));
    let response = request.send().await.unwrap().error_for_status().unwrap();
    let next = async |(mut response, mut held): (reqwest::Response, Vec<u8>)| loop {
        if let Some(end) = held.iter().position(|byte| *byte == b'\n') {
            let rest = held.split_off(end + 1);
            return Some((held, (response, rest)));
        }
        held.extend(response.chunk().await.unwrap()?);
    };
    stream::unfold((response, Vec::new()), next).boxed()
}
