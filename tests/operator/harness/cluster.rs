//! A real kube-apiserver: the one that `hack/with-servers` started for all tests, or a test's own.

use std::{path::PathBuf, process::Stdio, sync::Arc};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Proxy, yaml};

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub kubeconfig: PathBuf,
    /// Its servers end when its standard input closes.
    _own: Option<Arc<Child>>,
}

impl Cluster {
    pub async fn shared() -> Self {
        Self::at(super::server("KUBECONFIG").into(), None).await
    }

    /// One with no CRDs, for a test that changes them.
    pub async fn private() -> Self {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/with-servers"));
        command.args(["--bare", "sh", "-c", "echo \"$KUBECONFIG\"; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let kubeconfig = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        Self::at(kubeconfig.expect("the API server did not start").into(), Some(Arc::new(child))).await
    }

    async fn at(kubeconfig: PathBuf, own: Option<Arc<Child>>) -> Self {
        let config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(&kubeconfig).unwrap(), &KubeConfigOptions::default())
                .await;
        Self { client: Client::try_from(config.unwrap()).unwrap(), kubeconfig, _own: own }
    }

    fn config(&self) -> Value {
        yaml(&std::fs::read_to_string(&self.kubeconfig).unwrap())
    }

    pub fn admin_token(&self) -> String {
        self.config()["users"][0]["user"]["token"].as_str().unwrap().to_owned()
    }

    /// Its URL, and the file of its authority.
    pub fn address(&self) -> (String, PathBuf) {
        let cluster = &self.config()["clusters"][0]["cluster"];
        (cluster["server"].as_str().unwrap().to_owned(), cluster["certificate-authority"].as_str().unwrap().into())
    }

    pub async fn proxy(&self) -> Proxy {
        let (url, authority) = self.address();
        Proxy::start(&url, Some(&authority)).await
    }

    pub fn kubeconfig_for(&self, proxy: &Proxy) -> PathBuf {
        let mut config = self.config();
        config["clusters"][0]["cluster"]["server"] = proxy.url.as_str().into();
        let path = self.kubeconfig.with_extension(proxy.url.rsplit(':').next().unwrap());
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String, String> {
        let output =
            Command::new("kubectl").arg("--kubeconfig").arg(&self.kubeconfig).args(args).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// Installs the CRDs, after `edit` has changed the status or the spec in the schema of Execution.
    pub async fn install_crds(&self, edit: impl FnOnce(&mut Value)) {
        let mut crds = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": redrive::api::crds()});
        edit(&mut crds["items"][0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]);
        let path = self.kubeconfig.with_file_name("crds.json");
        std::fs::write(&path, crds.to_string()).unwrap();
        let path = path.to_str().unwrap();
        self.kubectl(&["apply", "--server-side", "--force-conflicts", "--filename", path]).await.unwrap();
        super::eventually(async || self.kubectl(&["wait", "--for=condition=Established", "--filename", path]).await)
            .await;
    }
}
