//! Appends an event to an Execution, in the name of the user. It writes to the API server, so it needs no operator.

use super::{ActionError, ClusterClient};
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
