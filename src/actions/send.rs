//! Appends an event to an Execution, in the name of the user. It writes to the API server, so it needs no operator.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, api::PostParams};

use super::{ActionError, ClusterClient, ClusterError};
use crate::runtime::{self, AppendError, Appended, CheckedEvent};

pub fn random_event_id() -> Result<String, ActionError> {
    getrandom::u64().map(|random| format!("sent-{random:016x}")).map_err(ActionError::Random)
}

/// If `uid` is given, only the Execution with that UID, or its successor, may receive the event.
pub async fn send(
    cluster: &ClusterClient,
    name: &str,
    uid: Option<&str>,
    event: &CheckedEvent,
) -> Result<Appended, ActionError> {
    runtime::append(&cluster.api(), name, uid, event).await.map_err(|error| match error {
        AppendError::Request(error) => cluster.explain(error).into(),
        other => ActionError::Append(other),
    })
}

impl ClusterClient {
    /// Who the API server takes this user for. Every user may ask that, unless the cluster has been set up otherwise.
    pub async fn own_name(&self) -> Result<Option<String>, ClusterError> {
        match Api::all(self.client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await {
            Ok(review) => Ok(review.status.and_then(|status| status.user_info?.username)),
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }
}
