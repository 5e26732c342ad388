//! The one status writer. It writes only what changed, only on top of the version that was decided
//! on, and it never lets a reconcile see a version that one of its own writes has replaced.

use std::{iter, sync::Arc};

use http::header::{ACCEPT, CONTENT_TYPE};
use kube::{Client, Resource, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

use super::{Cluster, FIELD_MANAGER, Kind, Stored, client};

/// Why a status was not written.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The watch will bring the newer object, or its deletion.
    #[error("the object changed during the reconcile")]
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
    latest: Option<Stored<K>>,
}

impl<K> Default for StatusWriter<K> {
    fn default() -> Self {
        Self { replaced: Vec::new(), latest: None }
    }
}

impl<K: Kind> StatusWriter<K> {
    /// Whether one of our writes has replaced this version, which the watch may still be at.
    pub fn has_replaced(&self, version: &str) -> bool {
        self.replaced.iter().any(|replaced| replaced == version)
    }

    /// Our last write, if it is newer than the cached object.
    pub fn ahead_of(&mut self, cached: &ObjectMeta) -> Option<Stored<K>> {
        if !cached.resource_version.as_ref().is_some_and(|version| self.has_replaced(version)) {
            *self = Self::default();
        }
        self.latest.clone()
    }

    /// Returns the object as it is stored afterwards. `parsed_bytes` is about how much memory it takes.
    pub async fn write(
        &mut self,
        cluster: &Cluster,
        object: &Arc<K>,
        parsed_bytes: usize,
        status: &K::Status,
    ) -> Result<Arc<K>, WriteError> {
        if object.status() == Some(status) {
            return Ok(object.clone());
        }
        let version = patch(&cluster.client, object.as_ref(), &[("/status", status)]).await?;
        let mut written = K::clone(object);
        *written.status_mut() = Some(status.clone());
        let before = written.meta_mut().resource_version.replace(version.clone());
        self.replaced.extend(before.filter(|before| *before != version));
        let written = Arc::new(written);
        self.latest = Some(Stored::keep(written.clone(), parsed_bytes, &cluster.memory.cache));
        Ok(written)
    }
}

/// One operation of a JSON Patch.
#[derive(Serialize)]
struct PatchOperation<'a, T> {
    op: &'a str,
    path: &'a str,
    value: T,
}

/// The API server's answer to a status write.
#[derive(Deserialize)]
struct WriteResponse {
    metadata: WrittenMetadata,
}

/// The one field of that answer that we do not know already.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenMetadata {
    resource_version: String,
}

/// Sets these fields of status on top of this version of the object, and gives the new version.
///
/// A PUT without the spec would cost the API server less, but takes the labels from whoever manages them.
pub(super) async fn patch<R: Resource<DynamicType = ()>>(
    client: &Client,
    object: &R,
    fields: &[(&str, &impl Serialize)],
) -> Result<String, WriteError> {
    let precondition =
        PatchOperation { op: "replace", path: "/metadata/resourceVersion", value: object.resource_version() };
    let changes = fields.iter().map(|(path, value)| PatchOperation { op: "add", path, value });
    let operations: Vec<_> = iter::once(to_raw_value(&precondition))
        .chain(changes.map(|change| to_raw_value(&change)))
        .collect::<Result<_, _>>()
        .map_err(kube::Error::SerdeError)?;
    let collection = R::url_path(&(), object.meta().namespace.as_deref());
    let request =
        http::Request::patch(format!("{collection}/{}/status?fieldManager={FIELD_MANAGER}", object.name_any()))
            .header(CONTENT_TYPE, "application/json-patch+json")
            // We know the rest.
            .header(ACCEPT, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
            .body(serde_json::to_vec(&operations).map_err(kube::Error::SerdeError)?)
            .map_err(kube::Error::HttpError)?;
    let written = tokio::time::timeout(client::TIMEOUT, client.request::<WriteResponse>(request)).await;
    let written = written.map_err(|_| WriteError::Failed("the API server did not answer in time".to_owned()))??;
    Ok(written.metadata.resource_version)
}
