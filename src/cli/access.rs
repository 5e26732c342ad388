//! Connects to the cluster as kubectl does, with the user's own credentials, and explains failed requests in one line.

use std::{env, path::PathBuf};

use kube::{
    Api, Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    core::NamespaceResourceScope,
};

use super::throttling;
use crate::{
    api::marks,
    runtime::{INSTALL_CRDS, client},
    view::CommandBuilder,
};

pub const FIELD_MANAGER: &str = "redrive-cli";

/// The flags that choose a cluster and a namespace.
#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = parse_name)]
    namespace: Option<String>,
    /// The context of the kubeconfig to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig to use [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// Text that cannot be the name of an object or of a namespace.
#[derive(Debug, thiserror::Error)]
#[error("a name has up to 253 lower-case letters and digits, with hyphens and dots between them")]
pub struct InvalidName;

pub fn parse_name(text: &str) -> Result<String, InvalidName> {
    if marks::is_name(text) { Ok(text.to_owned()) } else { Err(InvalidName) }
}

/// Why the cluster could not be reached, or why it refused a request.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot find a cluster; check --kubeconfig, KUBECONFIG and --context: {0}")]
    NoCluster(Box<KubeconfigError>),
    #[error("cannot use the kubeconfig: {}", client::describe(.0))]
    UnusableKubeconfig(Box<kube::Error>),
    #[error("cannot reach the cluster at {server}: {}", client::describe(error))]
    Unreachable { server: String, error: Box<kube::Error> },
    #[error("{server} refuses your credentials; log in again")]
    Unauthorized { server: String },
    #[error("redrive's CRDs are not installed in the cluster at {server}; install the chart, or run: {INSTALL_CRDS}")]
    NoCrds { server: String },
    #[error("{message} in the namespace {namespace:?}")]
    NotFound { message: String, namespace: String },
    #[error("{message}")]
    Refused { message: String },
    #[error("this version of redrive cannot read the answer: {0}")]
    UnreadableAnswer(serde_json::Error),
}

/// A client for the chosen cluster, with the namespace that the command works in.
pub struct ClusterClient {
    pub client: Client,
    pub namespace: String,
    /// The flags that the user gave, before and after the subcommand.
    pub flags: ClusterFlags,
    /// The URL of the API server, for messages.
    server: String,
}

impl ClusterFlags {
    /// Builds the client. `outer` holds the flags that came before the subcommand; those after it win.
    pub async fn connect(self, outer: Self) -> Result<ClusterClient, ClusterError> {
        let flags = Self {
            namespace: self.namespace.or(outer.namespace),
            context: self.context.or(outer.context),
            kubeconfig: self.kubeconfig.or(outer.kubeconfig),
        };
        let config = flags.config().await.map_err(|error| ClusterError::NoCluster(error.into()))?;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = flags.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let client = client::connect(config).map_err(|error| ClusterError::UnusableKubeconfig(error.into()))?;
        Ok(ClusterClient { client: throttling::retrying(client), namespace, flags, server })
    }

    async fn config(&self) -> Result<Config, KubeconfigError> {
        let is_explicit = self.kubeconfig.is_some() || self.context.is_some() || env::var_os("KUBECONFIG").is_some();
        let kubeconfig = match self.kubeconfig.as_ref().map_or_else(usual_kubeconfig, Kubeconfig::read_from) {
            Err(error) if !is_explicit => return Config::incluster().map_err(|_| error),
            read => read?,
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(kubeconfig, &options).await
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Builds commands that reach the same cluster, and that call this program by the name it was started under.
    pub fn commands(&self) -> CommandBuilder {
        let program = PathBuf::from(env::args_os().next().unwrap_or_default());
        CommandBuilder {
            is_kubectl_plugin: program.ends_with("kubectl-redrive"),
            context: self.context.clone(),
            kubeconfig: self.kubeconfig.as_ref().map(|path| path.to_string_lossy().into_owned()),
        }
    }
}

/// Reads the default kubeconfig. Like kubectl, this skips the files in `KUBECONFIG` that do not exist.
fn usual_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let paths = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files = env::split_paths(&paths).filter(|path| path.exists()).map(Kubeconfig::read_from);
    let first = files.next().unwrap_or_else(Kubeconfig::read)?;
    files.try_fold(first, |merged, next| merged.merge(next?))
}

impl ClusterClient {
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Turns a failed request into an error that tells the user what to do.
    pub fn explain(&self, error: kube::Error) -> ClusterError {
        let server = self.server.clone();
        match error {
            kube::Error::Api(ref status) if status.code == 404 && !is_absent(&error) => ClusterError::NoCrds { server },
            kube::Error::Api(status) if status.code == 404 && !status.message.starts_with("namespaces ") => {
                ClusterError::NotFound { message: status.message, namespace: self.namespace.clone() }
            }
            kube::Error::Api(status) if status.code == 401 => ClusterError::Unauthorized { server },
            kube::Error::Api(status) => ClusterError::Refused { message: status.message },
            kube::Error::SerdeError(error) => ClusterError::UnreadableAnswer(error),
            other => ClusterError::Unreachable { server, error: other.into() },
        }
    }
}

/// Whether a 404 is about one missing object. The API server also answers 404 when the whole kind is unknown.
pub fn is_absent(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status)
        if status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty()))
}
