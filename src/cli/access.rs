//! Connects to the cluster as kubectl does, with the user's own credentials.

use std::{env, path::PathBuf, sync::Arc};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use url::Url;

use super::throttling;
use crate::{
    actions::{ClusterClient, ClusterError, HistoryClient, OperatorDirectory, OperatorToken},
    api::marks,
    runtime::client,
    view::CommandBuilder,
};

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

/// The flags that say how to reach the history.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "History")]
pub struct OperatorFlags {
    /// The operator's routes, to which your token is sent [default: through the API server, as the chart announces them]
    #[arg(long, env = "REDRIVE_OPERATOR_URL", value_name = "URL", value_parser = base_url)]
    operator_url: Option<Url>,
    /// A Kubernetes token to show to the operator [default: the kubeconfig's]
    #[arg(long, env = "REDRIVE_OPERATOR_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    operator_token: Option<String>,
}

pub fn base_url(text: &str) -> Result<Url, &'static str> {
    let is_base = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none();
    Url::parse(text).ok().filter(is_base).ok_or("write one like http://127.0.0.1:8080")
}

/// Text that cannot be the name of an object or of a namespace.
#[derive(Debug, thiserror::Error)]
#[error("a name has up to 253 lower-case letters and digits, with hyphens and dots between them")]
pub struct InvalidName;

pub fn parse_name(text: &str) -> Result<String, InvalidName> {
    if marks::is_name(text) { Ok(text.to_owned()) } else { Err(InvalidName) }
}

impl ClusterFlags {
    /// Builds the client. `outer` holds the flags that came before the subcommand; those after it win.
    pub async fn connect(self, outer: Self) -> Result<ClusterClient, ClusterError> {
        self.connect_with(outer, OperatorFlags::default()).await
    }

    /// The same, for a command that may ask the history.
    pub async fn connect_with(self, outer: Self, operator: OperatorFlags) -> Result<ClusterClient, ClusterError> {
        let flags = self.merged(outer);
        let config = flags.config().await?;
        let client = client::connect(config.clone()).map_err(|error| ClusterError::UnusableKubeconfig(error.into()))?;
        Ok(flags.cluster_client(throttling::retrying(client), config, operator))
    }

    pub fn merged(self, outer: Self) -> Self {
        Self {
            namespace: self.namespace.or(outer.namespace),
            context: self.context.or(outer.context),
            kubeconfig: self.kubeconfig.or(outer.kubeconfig),
        }
    }

    pub fn cluster_client(&self, client: Client, config: Config, operator: OperatorFlags) -> ClusterClient {
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let given = operator.operator_token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        let history = HistoryClient {
            client: client.clone(),
            operators: Arc::new(OperatorDirectory::new(operator.operator_url)),
            token: Arc::new(given.map_or_else(|| OperatorToken::of_kubeconfig(config), OperatorToken::Given)),
        };
        ClusterClient { client, namespace, history, commands: self.commands(), server }
    }

    pub async fn config(&self) -> Result<Config, ClusterError> {
        self.read_config().await.map_err(|error| ClusterError::NoCluster(error.into()))
    }

    async fn read_config(&self) -> Result<Config, KubeconfigError> {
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
    fn commands(&self) -> CommandBuilder {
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
