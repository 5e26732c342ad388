//! The notify route: indexes just the keys that a bucket says have changed.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Path, Request, State},
};
use http::StatusCode;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{ApiError, Ingress, Target, auth, notification};
use crate::{
    api::{PackReconcile, Tally, marks},
    runtime::{FIELD_MANAGER, Secret, client},
};

const MAX_BODY_BYTES: usize = 1 << 20;
/// Short of the server's own timeout, so that there is time to record the failure and to say so.
const TIMEOUT: Duration = Duration::from_secs(20);
/// The notifications that are turned away within this time share one write.
const OVERRUN_WINDOW: Duration = Duration::from_secs(1);
const OVERRUN_TRIES: usize = 10;

pub async fn notify(
    State(ingress): State<Arc<Ingress>>,
    Extension(peer): Extension<IpAddr>,
    Path(target): Path<Target>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    let token = auth::bearer_token(request.headers())?.to_owned();
    ingress.check(&target)?;
    let api = Api::<PackReconcile>::namespaced(ingress.client.clone(), &target.namespace);
    let is_fixed_token = is_fixed_token(&ingress, &api, &target, &token);
    ingress.authorizer.admit::<PackReconcile>(peer, &token, &target, is_fixed_token).await?;
    if let Err(refusal) = ingress.authorizer.throttle::<PackReconcile>(&target) {
        if ingress.overrun.lock().insert(target.clone()) {
            // A shutdown waits for the request, and the task outlives a sender that hangs up.
            _ = tokio::spawn(owe_for_overrun(ingress, api, target)).await;
        }
        return Err(refusal);
    }
    let body = super::body(request, MAX_BODY_BYTES).await?;

    let object = api.get(&target.name).await?;
    if object.spec.suspend {
        return Err(ApiError::new(StatusCode::CONFLICT, "the PackReconcile is suspended; a pass runs when that ends"));
    }
    let keys = notification::keys(&body, &object.spec)?;
    let count = keys.len();
    // In a task of its own, so that a failure is recorded even if the sender has hung up.
    let work = tokio::spawn(carry_out(ingress, api, object, keys));
    let tally =
        work.await.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the notification was cut off"))??;
    let Tally { indexed, rejected, archived, missing, .. } = tally;
    Ok(Json(json!({"keys": count, "indexed": indexed, "rejected": rejected, "archived": archived, "missing": missing})))
}

async fn is_fixed_token(ingress: &Ingress, api: &Api<PackReconcile>, target: &Target, token: &str) -> bool {
    let Ok(Some(notifications)) = api.get(&target.name).await.map(|object| object.spec.notifications) else {
        return false;
    };
    let secret = Secret::read(&ingress.client, &target.namespace, &notifications.secret_ref.name).await;
    // Comparing hashes takes a time that says nothing of the token.
    secret.is_ok_and(|secret| secret.text("token").is_ok_and(|fixed| Sha256::digest(fixed) == Sha256::digest(token)))
}

async fn carry_out(
    ingress: Arc<Ingress>,
    api: Api<PackReconcile>,
    object: PackReconcile,
    keys: Vec<String>,
) -> Result<Tally, ApiError> {
    if keys.is_empty() {
        return Ok(Tally::default());
    }
    let problem = match tokio::time::timeout(TIMEOUT, ingress.indexer.look_at(&object, keys)).await {
        Ok(Ok(tally)) => {
            if object.spec.trigger.is_some() {
                // In whole seconds, so that a burst changes the object once a second.
                mark(&api, &object, marks::INDEXED_AT, format!("{:.0}", jiff::Timestamp::now())).await?;
            }
            return Ok(tally);
        }
        Ok(Err(failure)) => failure.message,
        Err(_) => "it took too long".to_owned(),
    };
    tracing::warn!(
        namespace = object.metadata.namespace,
        name = object.metadata.name,
        problem,
        "a notification failed"
    );
    owe(&api, &object).await?;
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("not indexed, so a pass is owed: {problem}")))
}

/// Not every sender tries again after a 429.
async fn owe_for_overrun(ingress: Arc<Ingress>, api: Api<PackReconcile>, target: Target) {
    for _ in 0..OVERRUN_TRIES {
        tokio::time::sleep(OVERRUN_WINDOW).await;
        ingress.overrun.lock().remove(&target);
        let error = match async { owe(&api, &api.get(&target.name).await?).await }.await {
            Ok(()) => return,
            Err(error) => client::describe(&error),
        };
        let Target { namespace, name } = &target;
        tracing::warn!(namespace, name, error, "cannot make a pass owed for notifications that came too fast");
    }
}

/// `object` was read after the notification came. A mark that was new then is for a pass that starts later, and so
/// finds these keys too.
async fn owe(api: &Api<PackReconcile>, object: &PackReconcile) -> Result<(), kube::Error> {
    match object.new_owed_mark() {
        Some(_) => Ok(()),
        None => mark(api, object, marks::OWED_AT, jiff::Timestamp::now().to_string()).await,
    }
}

async fn mark(
    api: &Api<PackReconcile>,
    object: &PackReconcile,
    annotation: &str,
    value: String,
) -> Result<(), kube::Error> {
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: value}}}));
    api.patch_metadata(&object.name_any(), &params, &patch).await.map(drop)
}
