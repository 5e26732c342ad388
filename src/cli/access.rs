//! Reaches the cluster as kubectl does, with the user's own credentials, and says in one line why that failed.

use std::{env, path::PathBuf};

use kube::{
    Api, Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    core::NamespaceResourceScope,
};

use super::output::Error;
use crate::{
    api::marks,
    runtime::{INSTALL_CRDS, client},
};

pub const FIELD_MANAGER: &str = "redrive-cli";

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    namespace: Option<String>,
    /// The context of the kubeconfig to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig to use [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub fn name(text: &str) -> Result<String, String> {
    if marks::is_name(text) {
        return Ok(text.to_owned());
    }
    Err("a name has up to 253 lower-case letters and digits, with hyphens and dots between them".to_owned())
}

pub struct Session {
    pub client: Client,
    pub namespace: String,
    pub access: Access,
    server: String,
}

impl Access {
    /// `outer` are the flags that stood before the subcommand.
    pub async fn connect(self, outer: Self) -> Result<Session, Error> {
        let access = Self {
            namespace: self.namespace.or(outer.namespace),
            context: self.context.or(outer.context),
            kubeconfig: self.kubeconfig.or(outer.kubeconfig),
        };
        let config = access.config().await.map_err(|problem| {
            Error::of(format!("cannot find a cluster; check --kubeconfig, KUBECONFIG and --context: {problem}"))
        })?;
        let (server, namespace) = (config.cluster_url.to_string(), config.default_namespace.clone());
        let client = client::connect(config)
            .map_err(|error| Error::of(format!("cannot use the kubeconfig: {}", client::describe(&error))))?;
        Ok(Session { client, namespace: access.namespace.clone().unwrap_or(namespace), access, server })
    }

    async fn config(&self) -> Result<Config, String> {
        let is_told = self.kubeconfig.is_some() || self.context.is_some() || env::var_os("KUBECONFIG").is_some();
        let kubeconfig = match self.kubeconfig.as_ref().map_or_else(usual_kubeconfig, Kubeconfig::read_from) {
            Err(error) if !is_told => return Config::incluster().map_err(|_| error.to_string()),
            read => read.map_err(|error| error.to_string())?,
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| error.to_string())
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// A command line to paste, which reaches the same cluster. With no namespace, it is for all.
    pub fn command(&self, program: &str, words: &[&str], namespace: Option<&str>) -> String {
        let scope = namespace.map_or(vec!["-A"], |namespace| vec!["-n", namespace]);
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.to_string_lossy());
        let flags = [("--context", self.context.as_deref()), ("--kubeconfig", kubeconfig.as_deref())];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten();
        let words: Vec<_> = words.iter().copied().chain(scope).chain(flags).map(quoted).collect();
        format!("{program} {}", words.join(" "))
    }

    /// The same, for this program by the name that it was started under.
    pub fn own_command(&self, words: &[&str], namespace: Option<&str>) -> String {
        let is_plugin = env::args_os().next().is_some_and(|path| PathBuf::from(path).ends_with("kubectl-redrive"));
        self.command(if is_plugin { "kubectl redrive" } else { "redrive" }, words, namespace)
    }
}

/// As kubectl does, this passes over the files of `KUBECONFIG` that do not exist.
fn usual_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let paths = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files = env::split_paths(&paths).filter(|path| path.exists()).map(Kubeconfig::read_from);
    let first = files.next().unwrap_or_else(Kubeconfig::read)?;
    files.try_fold(first, |merged, next| merged.merge(next?))
}

/// One word for a shell. Control characters are spelt out, so that they reach the command and not the terminal.
fn quoted(word: &str) -> String {
    match shlex::try_quote(word) {
        Ok(quoted) if !word.contains(char::is_control) => quoted.into_owned(),
        _ => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

impl Session {
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn explain(&self, error: kube::Error) -> Error {
        let server = self.server.trim_end_matches('/');
        Error::of(match &error {
            kube::Error::Api(status) if status.code == 404 && !is_absent(&error) => format!(
                "redrive's CRDs are not installed in the cluster at {server}; install the chart, or run: {INSTALL_CRDS}"
            ),
            kube::Error::Api(status) if status.code == 404 && !status.message.starts_with("namespaces ") => {
                format!("{} in the namespace {:?}", status.message, self.namespace)
            }
            kube::Error::Api(status) if status.code == 401 => {
                format!("{server} refuses your credentials; log in again")
            }
            kube::Error::Api(status) => status.message.clone(),
            kube::Error::SerdeError(error) => format!("this version of redrive cannot read the answer: {error}"),
            other => format!("cannot reach the cluster at {server}: {}", client::describe(other)),
        })
    }
}

/// Whether it is an object that does not exist, and not its whole kind.
pub fn is_absent(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status)
        if status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty()))
}
