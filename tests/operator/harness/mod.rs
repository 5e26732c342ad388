//! A namespace, an operator process and a user's endpoint for each test, on one shared API server.

mod authority;
mod browser;
mod bucket;
mod cluster;
mod console;
mod database;
mod endpoint;
mod fixtures;
mod history;
mod operator;
mod proxy;
mod relay;
mod shell;

use std::{
    fmt::Debug,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{core::v1::Namespace, events::v1::Event};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    core::NamespaceResourceScope,
};
use redrive::api::{Execution, ExecutionStatus, Phase, REQUESTED_AT};
use serde_json::{Value, json};

pub use self::{
    authority::Authority,
    browser::Browser,
    bucket::{Bucket, S3},
    cluster::Cluster,
    console::{Console, HistoryDatabase},
    database::Database,
    endpoint::{Endpoint, Gate, Received, keys, reply, serve},
    fixtures::{objects_stored_an_hour_ago, of_each_release},
    history::History,
    operator::{Operator, redrive},
    proxy::Proxy,
    relay::Relay,
    shell::{Ran, Shell},
};

/// Far longer than anything takes, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `check` gives a value. Its last error says what was seen instead.
pub async fn eventually<T, E: Debug>(mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match check().await {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < PATIENCE, "waited in vain; last seen: {seen:#?}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until `look` gives `expected`.
pub async fn eventually_equals<T: Debug + PartialEq>(expected: T, mut look: impl AsyncFnMut() -> T) {
    eventually(async || Some(look().await).filter(|seen| *seen != expected).map_or(Ok(()), Err)).await;
}

/// Where `hack/with-servers` says that a server is.
pub fn server(name: &str) -> String {
    std::env::var(format!("REDRIVE_TEST_{name}"))
        .unwrap_or_else(|_| panic!("no {name}: run the tests through `make test`"))
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

pub struct World {
    pub cluster: Cluster,
    pub namespace: String,
    pub executions: Api<Execution>,
    pub history: History<Execution>,
}

impl World {
    pub async fn new() -> Self {
        Self::on(Cluster::shared().await).await
    }

    pub async fn on(cluster: Cluster) -> Self {
        let namespace = serde_json::from_value(json!({"metadata": {"generateName": "test-"}})).unwrap();
        let created = Api::<Namespace>::all(cluster.client.clone()).create(&PostParams::default(), &namespace).await;
        let namespace = created.unwrap().metadata.name.unwrap();
        let executions = Api::namespaced(cluster.client.clone(), &namespace);
        Self { history: History::watch(executions.clone()).await, cluster, namespace, executions }
    }

    /// An operator for this namespace, which may call loopback.
    pub async fn operator(&self, flags: &[&str]) -> Operator {
        Operator::start(&self.cluster.kubeconfig, &self.flags(flags)).await
    }

    /// One that an allocation past the chart's memory limit ends. This cap is stricter than a container's, since
    /// it counts memory that is never touched, such as most of each thread's stack.
    pub async fn capped_operator(&self) -> Operator {
        let mut command = redrive(&self.cluster.kubeconfig);
        command.env("TOKIO_WORKER_THREADS", "2");
        let operator = Operator::launch(command, &self.flags(&[])).await;
        let cap = [format!("--pid={}", operator.pid()), format!("--data={}", 1 << 30)];
        assert!(tokio::process::Command::new("prlimit").args(cap).status().await.unwrap().success());
        operator.logs("ready").await;
        operator
    }

    /// One that reaches the API server through a proxy.
    pub async fn operator_behind(&self, proxy: &Proxy, flags: &[&str]) -> Operator {
        Operator::start(&self.cluster.kubeconfig_for(proxy), &self.flags(flags)).await
    }

    fn flags<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--namespace", &self.namespace, "--allow-egress", "127.0.0.0/8"], more].concat()
    }

    /// Creates any namespaced object. Unknown fields are refused, as by kubectl.
    pub async fn try_apply(&self, object: Value) -> Result<DynamicObject, String> {
        let object: DynamicObject = serde_json::from_value(object).unwrap();
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap());
        let path = <DynamicObject as Resource>::url_path(&resource, Some(&self.namespace));
        let request =
            http::Request::post(format!("{path}?fieldValidation=Strict")).header("content-type", "application/json");
        self.cluster
            .client
            .request(request.body(serde_json::to_vec(&object).unwrap()).unwrap())
            .await
            .map_err(|error| error.to_string())
    }

    pub async fn try_create(&self, name: &str, spec: Value) -> Result<DynamicObject, String> {
        self.try_apply(json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "Execution", "metadata": {"name": name}, "spec": spec})).await
    }

    /// Creates an Execution whose spec is this YAML.
    pub async fn create(&self, name: &str, spec: &str) {
        self.try_create(name, yaml(spec)).await.unwrap();
    }

    /// Creates `count` Executions with one spec, and gives their names.
    pub async fn create_many(&self, prefix: &str, count: usize, spec: &str) -> Vec<String> {
        let names: Vec<_> = (0..count).map(|number| format!("{prefix}-{number}")).collect();
        stream::iter(&names).for_each_concurrent(16, |name| self.create(name, spec)).await;
        names
    }

    /// Creates a StepPolicy whose spec is this YAML.
    pub async fn try_policy(&self, name: &str, spec: &str) -> Result<DynamicObject, String> {
        self.try_apply(json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "StepPolicy", "metadata": {"name": name}, "spec": yaml(spec)})).await
    }

    /// Creates an ExecutionTemplate whose spec is this YAML.
    pub async fn template(&self, name: &str, spec: &str) {
        let object = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "ExecutionTemplate", "metadata": {"name": name}, "spec": yaml(spec)});
        self.try_apply(object).await.unwrap();
    }

    /// The objects of one kind in this namespace.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.namespace)
    }

    pub async fn names(&self) -> Vec<String> {
        let listed = self.executions.list_metadata(&Default::default()).await.unwrap();
        listed.into_iter().filter_map(|object| object.metadata.name).collect()
    }

    pub async fn secret(&self, name: &str, data: Value) {
        self.try_apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}))
            .await
            .unwrap();
    }

    pub async fn change_secret(&self, name: &str, data: Value) {
        self.kubectl(&["patch", "secret", name, "--patch", &json!({"stringData": data}).to_string()]).await.unwrap();
    }

    pub async fn try_patch(&self, name: &str, patch: Value) -> Result<Execution, String> {
        let patch =
            if patch.is_array() { Patch::Json(serde_json::from_value(patch).unwrap()) } else { Patch::Merge(patch) };
        self.executions.patch(name, &PatchParams::default(), &patch).await.map_err(|error| error.to_string())
    }

    /// Appends an event, given in YAML, as `kubectl patch` would.
    pub async fn append(&self, name: &str, event: &str) -> Execution {
        self.try_patch(name, json!([{"op": "add", "path": "/spec/events/-", "value": yaml(event)}])).await.unwrap()
    }

    pub async fn request(&self, name: &str) {
        self.try_patch(name, new_request()).await.unwrap();
    }

    pub async fn reaches(&self, name: &str, phase: Phase) -> ExecutionStatus {
        self.history.first(name, |status| status.phase == Some(phase)).await
    }

    /// The notes of the Kubernetes Events with this reason.
    pub async fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let events =
            Api::<Event>::namespaced(self.cluster.client.clone(), &self.namespace).list(&Default::default()).await;
        let is_wanted = |event: &Event| {
            event.reason.as_deref() == Some(reason) && event.regarding.as_ref().unwrap().name.as_deref() == Some(name)
        };
        events.unwrap().into_iter().filter(is_wanted).map(|event| event.note.unwrap()).collect()
    }

    /// The standard output of a `redrive` command in this namespace, which must succeed.
    pub async fn redrive(&self, args: &[&str]) -> String {
        let output = redrive(&self.cluster.kubeconfig).args(args).args(["-n", &self.namespace]).output().await.unwrap();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The standard output of kubectl in this namespace, or its standard error if it fails.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String, String> {
        self.cluster.kubectl(&[&["--namespace", &self.namespace], args].concat()).await
    }
}

/// A merge patch that gives `requestedAt` a value it has not had.
pub fn new_request() -> Value {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    json!({"metadata": {"annotations": {REQUESTED_AT: COUNT.fetch_add(1, Ordering::Relaxed).to_string()}}})
}
