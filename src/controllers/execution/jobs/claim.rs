//! The requests about a workspace's PersistentVolumeClaim. Claims are not watched: each is read just before a Job needs it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch},
};
use serde_json::{Value, json};

use super::api::{JobApi, refusal};
use crate::{
    api::{BackoffConfig, Execution, ExecutionStatus, Reason},
    engine::{
        Cause, Outcome,
        steps::job::workspace::{self, WorkspaceClaim},
    },
    runtime::{Reconciliation, client},
};

/// Kubernetes keeps a claim for as long as any pod names it, even one that has ended and is kept only for its log.
const IN_USE_FINALIZER: &str = "kubernetes.io/pvc-protection";

/// Sees to it that the claim exists. The error is what becomes of the attempt that needed it.
pub(super) async fn provide(api: &JobApi, WorkspaceClaim { name, manifest }: WorkspaceClaim) -> Result<(), Outcome> {
    let failed = |error: kube::Error| refusal(&error, "the workspace's claim", "spec.workspace: ");
    let lost = |problem| {
        Outcome::NotSent(Cause::new(Reason::WorkspaceLost, format!("the workspace's claim {name} {problem}")))
    };
    match (claims(&api.client, &api.namespace).get_opt(&name).await.map_err(failed)?, manifest) {
        (Some(claim), _) if claim.metadata.deletion_timestamp.is_none() => Ok(()),
        (Some(_), _) => Err(lost("is being deleted, which Kubernetes finishes once no pod names it")),
        (None, None) => Err(lost("was deleted, with the files of earlier steps")),
        (None, Some(manifest)) => match api.post::<PersistentVolumeClaim>(&manifest).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            other => other.map_err(failed),
        },
    }
}

/// Makes a retry the owner of the claim that it inherits, so that deleting its source leaves the claim alone.
pub async fn take_over(current: &Reconciliation<'_, Execution>, taken: &Execution) -> kube::Result<()> {
    let Some(name) = taken.status.as_ref().and_then(|status| status.workspace.as_deref()) else { return Ok(()) };
    patch(current, name, Patch::Merge(json!({"metadata": workspace::metadata(taken, name)}))).await
}

/// Deletes the claim of an Execution whose success is stored, and takes it out of the `next` status. If that fails, it
/// returns when to try again.
pub async fn delete_after_success(
    current: &Reconciliation<'_, Execution>,
    next: &mut ExecutionStatus,
) -> Option<Timestamp> {
    let name = workspace::to_delete(&current.object)?;
    let delete = async {
        unless_gone(claims(&current.cluster.client, current.namespace()).delete(name, &DeleteParams::default()).await)?;
        let release = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [IN_USE_FINALIZER]}});
        patch(current, name, Patch::Strategic(release)).await
    };
    // Boxed, so that the reconciles of all other Executions need no room for it.
    let Err(error) = Box::pin(delete).await else {
        next.workspace = None;
        return None;
    };
    tracing::warn!(error = client::describe(&error), "cannot delete its workspace; trying again later");
    Some(BackoffConfig::UNPOLLED.max_backoff.after(current.now))
}

async fn patch(current: &Reconciliation<'_, Execution>, name: &str, patch: Patch<Value>) -> kube::Result<()> {
    let params = client::patch_params();
    unless_gone(claims(&current.cluster.client, current.namespace()).patch(name, &params, &patch).await)
}

fn claims(client: &Client, namespace: &str) -> Api<PersistentVolumeClaim> {
    Api::namespaced(client.clone(), namespace)
}

fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}
