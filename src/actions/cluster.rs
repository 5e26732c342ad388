//! A user's connection to the cluster: reads and patches objects with their credentials, and explains failed requests in one line.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, Resource,
    api::{GetParams, Patch, PatchParams, PostParams},
    config::KubeconfigError,
    core::{NamespaceResourceScope, Request},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{ActionError, HistoryClient, HistoryUnavailable};
use crate::{
    api::{Execution, PackReconcile, Webhook},
    runtime::{INSTALL_CRDS, client},
    view::{CommandBuilder, ObjectSummary, WorkKind},
};

pub(super) const FIELD_MANAGER: &str = "redrive-cli";

/// Has the API server record a patch as a user's, made through redrive.
pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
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
    Refused { code: u16, message: String },
    #[error("this version of redrive cannot read the answer: {0}")]
    UnreadableAnswer(serde_json::Error),
}

/// A client for the chosen cluster, with the namespace that the user works in.
#[derive(Clone)]
pub struct ClusterClient {
    pub client: Client,
    pub namespace: String,
    pub history: HistoryClient,
    /// Builds commands that reach the same cluster.
    pub commands: CommandBuilder,
    /// The URL of the API server, for messages.
    pub server: String,
}

/// An Execution from the cluster, or else from the history.
pub struct FoundRun {
    pub object: Value,
    pub is_deleted: bool,
}

impl FoundRun {
    pub fn decode(&self) -> Result<Execution, ActionError> {
        Ok(serde_path_to_error::deserialize(&self.object)?)
    }

    pub fn summary(&self) -> Result<ObjectSummary, ActionError> {
        Ok(ObjectSummary { is_deleted: self.is_deleted, ..ObjectSummary::deserialize(&self.object)? })
    }
}

/// Builds requests for the objects of one kind, in one namespace or in all.
pub fn requests(kind: WorkKind, namespace: Option<&str>) -> Request {
    Request::new(match kind {
        WorkKind::Execution => Execution::url_path(&(), namespace),
        WorkKind::PackReconcile => PackReconcile::url_path(&(), namespace),
        WorkKind::Webhook => Webhook::url_path(&(), namespace),
    })
}

impl ClusterClient {
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// Reads one object, decoded as whichever type the caller needs.
    pub async fn get<T: DeserializeOwned>(&self, kind: WorkKind, name: &str) -> kube::Result<T> {
        let request = requests(kind, Some(&self.namespace)).get(name, &GetParams::default());
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }

    /// Reads the Execution of this name, or of this name and UID, and falls back to the history if it is gone.
    pub async fn find_run(&self, name: &str, uid: Option<&str>) -> Result<FoundRun, ActionError> {
        let absent = match self.get::<Value>(WorkKind::Execution, name).await {
            Ok(object) if uid.is_none_or(|uid| object["metadata"]["uid"] == uid) => {
                return Ok(FoundRun { object, is_deleted: false });
            }
            Ok(_) => {
                let message = format!("that Execution has been deleted, and another has the name {name:?}");
                ClusterError::NotFound { message, namespace: self.namespace.clone() }
            }
            Err(error) => self.explain(error),
        };
        self.find_deleted_run(name, uid, absent).await
    }

    /// Looks in the history, if `error` says that the cluster has no such object.
    pub async fn find_deleted_run(
        &self,
        name: &str,
        uid: Option<&str>,
        error: ClusterError,
    ) -> Result<FoundRun, ActionError> {
        if !matches!(error, ClusterError::NotFound { .. }) {
            return Err(error.into());
        }
        match self.history.find(&self.namespace, name, uid).await {
            Ok(Some(object)) => Ok(FoundRun { object, is_deleted: true }),
            Ok(None) | Err(HistoryUnavailable::Off) => Err(error.into()),
            Err(history) => Err(ActionError::AbsentWithoutHistory { absent: error, history }),
        }
    }

    /// Applies a merge patch to the object that was listed.
    pub(super) async fn patch(&self, listed: &ObjectSummary, mut fields: Value) -> kube::Result<()> {
        let ObjectSummary { kind, metadata, .. } = listed;
        // The UID keeps the patch from reaching a later object of the same name.
        fields["metadata"]["uid"] = metadata.uid.as_str().into();
        let request = requests(*kind, Some(&metadata.namespace)).patch_metadata(
            &metadata.name,
            &patch_params(),
            &Patch::Merge(fields),
        );
        self.client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
    }

    /// Who the API server takes this user for. Every user may ask that, unless the cluster has been set up otherwise.
    pub async fn own_name(&self) -> Result<Option<String>, ClusterError> {
        match Api::all(self.client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await {
            Ok(review) => Ok(review.status.and_then(|status| status.user_info?.username)),
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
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
            kube::Error::Api(status) => ClusterError::Refused { code: status.code, message: status.message },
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
