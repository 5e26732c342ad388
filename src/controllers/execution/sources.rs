//! Finds and claims the source of a retry: in the cluster, or in the history if it has been deleted.

use std::sync::Arc;

use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;

use crate::{
    api::{Execution, ResumeFrom, marks},
    engine::resume,
    history::{HistoryError, RunHistory},
    runtime::{Reconciliation, client},
};

/// Why a source could not be read or claimed.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("it has changed since it was read")]
    Changed,
    #[error("{}", client::describe(.0))]
    Cluster(Box<kube::Error>),
    #[error(transparent)]
    History(#[from] HistoryError),
}

impl From<kube::Error> for SourceError {
    fn from(error: kube::Error) -> Self {
        Self::Cluster(error.into())
    }
}

impl SourceError {
    /// The answer with which the API server has refused.
    pub fn refusal(&self) -> Option<&kube::core::Status> {
        match self {
            Self::Cluster(error) if let kube::Error::Api(status) = error.as_ref() => Some(status),
            _ => None,
        }
    }

    /// Whether the object has changed or gone since it was read.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Changed) || self.refusal().is_some_and(|status| matches!(status.code, 404 | 409))
    }
}

/// An Execution that a retry may take over from.
pub struct RetrySource {
    pub execution: Execution,
    /// Whether it has been deleted, and comes from the history.
    pub is_deleted: bool,
}

/// Where the sources of one namespace are found.
pub struct RetrySources {
    pub api: Api<Execution>,
    namespace: String,
    history: Option<Arc<RunHistory>>,
}

impl RetrySources {
    pub fn new(current: &Reconciliation<Execution>, history: Option<Arc<RunHistory>>) -> Self {
        let namespace = current.namespace().to_owned();
        Self { api: Api::namespaced(current.cluster.client.clone(), &namespace), namespace, history }
    }

    /// Names are used again, so the history is asked only for a source that is given with its UID.
    pub async fn find(&self, from: &ResumeFrom) -> Result<Option<RetrySource>, SourceError> {
        // The cache may be behind, and what the source has done must be known for certain.
        let live = self.api.get_opt(&from.name).await?.filter(|live| from.may_be(live));
        match (live, &from.uid) {
            (Some(execution), _) => Ok(Some(RetrySource { execution, is_deleted: false })),
            (None, Some(uid)) => self.recorded(&from.name, Some(uid)).await,
            (None, None) => Ok(None),
        }
    }

    /// Finds a child or a retry of one. Their names hold a hash of a UID, and so are never used again.
    pub async fn find_child(&self, name: &str) -> Result<Option<RetrySource>, SourceError> {
        match self.api.get_opt(name).await? {
            Some(execution) => Ok(Some(RetrySource { execution, is_deleted: false })),
            None => self.recorded(name, None).await,
        }
    }

    async fn recorded(&self, name: &str, uid: Option<&str>) -> Result<Option<RetrySource>, SourceError> {
        let Some(history) = &self.history else { return Ok(None) };
        let recorded = history.find(&self.namespace, name, uid).await?;
        Ok(recorded.map(|execution| RetrySource { execution: resume::as_deleted(execution), is_deleted: true }))
    }

    /// Makes a claim on a source or withdraws it, if that is still as it was read.
    pub async fn set_claim(&self, source: &RetrySource, successor: Option<&Execution>) -> Result<(), SourceError> {
        let RetrySource { execution, is_deleted } = source;
        let name = successor.map(ResourceExt::name_any);
        let claim = successor.map(|successor| successor.claim_on(execution));
        if let Some(history) = self.history.as_ref().filter(|_| *is_deleted) {
            let mut after = execution.clone();
            for (mark, value) in [(marks::RESUMED_AS, name), (marks::CLAIM, claim)] {
                after.annotations_mut().remove(mark);
                after.annotations_mut().extend(value.map(|value| (mark.to_owned(), value)));
            }
            return if history.replace_claim(execution, &after).await? { Ok(()) } else { Err(SourceError::Changed) };
        }
        let annotations = json!({marks::RESUMED_AS: name, marks::CLAIM: claim});
        let patch = json!({"metadata": {"resourceVersion": execution.resource_version(), "annotations": annotations}});
        self.api.patch_metadata(&execution.name_any(), &client::patch_params(), &Patch::Merge(patch)).await?;
        Ok(())
    }
}
