//! The one status writer. It writes only what changed, only on top of the version that was decided
//! on, and it never lets a drive see a version that one of its own writes has replaced.

use std::sync::Arc;

use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Kind, client};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The watch will bring the newer object, or its deletion.
    #[error("the object changed during the drive")]
    Outdated,
    #[error("the object is too large for etcd to store with a status; make its spec smaller")]
    TooLarge,
    #[error("cannot write status: {0}")]
    Failed(String),
}

impl From<kube::Error> for WriteError {
    fn from(error: kube::Error) -> Self {
        // etcd's and gRPC's refusals arrive as a 500 that only its message tells apart.
        let too_large = ["request is too large", "message larger than max"];
        match &error {
            kube::Error::Api(status) if status.is_conflict() || status.is_not_found() => Self::Outdated,
            kube::Error::Api(status)
                if status.code == 413 || too_large.iter().any(|words| status.message.contains(words)) =>
            {
                Self::TooLarge
            }
            _ => Self::Failed(client::describe(&error)),
        }
    }
}

/// Our writes to one object that the watch has not caught up with.
pub struct StatusWriter<K> {
    /// Each write had the one before as its precondition, so these versions follow each other with
    /// no gap: a cached object is one of them, or it is at least as new as `latest`.
    replaced: Vec<String>,
    latest: Option<Arc<K>>,
}

impl<K> Default for StatusWriter<K> {
    fn default() -> Self {
        Self { replaced: Vec::new(), latest: None }
    }
}

impl<K: Kind> StatusWriter<K> {
    /// The newer of the cached object and our last write.
    pub fn newest(&mut self, cached: &Arc<K>) -> Arc<K> {
        let is_replaced =
            cached.meta().resource_version.as_ref().is_some_and(|version| self.replaced.contains(version));
        if !is_replaced {
            *self = Self::default();
        }
        self.latest.as_ref().unwrap_or(cached).clone()
    }

    /// Gives the object as it is stored afterwards.
    pub async fn write(&mut self, client: &Client, object: &Arc<K>, status: &K::Status) -> Result<Arc<K>, WriteError> {
        if object.status() == Some(status) {
            return Ok(object.clone());
        }
        let version = object.resource_version().unwrap_or_default();
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let written: Arc<K> = Arc::new(patch(client, object.as_ref(), operations).await?);
        if written.meta().resource_version.as_ref() != Some(&version) {
            self.replaced.push(version);
        }
        self.latest = Some(written.clone());
        Ok(written)
    }
}

pub(super) async fn patch<R>(client: &Client, object: &R, operations: Value) -> Result<R, WriteError>
where
    R: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope> + serde::de::DeserializeOwned,
{
    let operations = serde_json::from_value(operations).map_err(|error| WriteError::Failed(error.to_string()))?;
    let (name, patch) = (object.name_any(), Patch::<()>::Json(operations));
    let params = PatchParams { field_manager: Some("redrive".to_owned()), ..PatchParams::default() };
    let api = Api::<R>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let written = tokio::time::timeout(client::TIMEOUT, api.patch_status(&name, &params, &patch)).await;
    Ok(written.map_err(|_| WriteError::Failed("the API server did not answer in time".to_owned()))??)
}
