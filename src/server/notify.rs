//! The notify route: indexes just the keys that a bucket says have changed.
//!
//! If a notification cannot be carried out, the PackReconcile is marked as owing a full pass, so no change is lost.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Path, Request, State},
};
use http::StatusCode;
use kube::Api;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{ApiError, ObjectPath, ServerState, auth, bodies::RequestBody};
use crate::{
    api::{PackReconcile, Tally},
    controllers::pack::notification::{self, BadNotification, mark_indexed, owe_pass},
    runtime::{Secret, client},
};

const MAX_BODY_BYTES: usize = 1 << 20;
/// How long indexing may take. It is below the request's own timeout, so that a failure can be recorded and reported.
const TIMEOUT: Duration = Duration::from_secs(20);
/// The notifications that are throttled within this time share one write.
const THROTTLED_WINDOW: Duration = Duration::from_secs(1);
const THROTTLED_TRIES: usize = 10;

pub async fn notify(
    State(server): State<Arc<ServerState>>,
    Extension(peer): Extension<IpAddr>,
    Path(target): Path<ObjectPath>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    let token = auth::bearer_token(request.headers())?.to_owned();
    server.check(&target)?;
    let api = Api::<PackReconcile>::namespaced(server.client.clone(), &target.namespace);
    let is_fixed_token = is_fixed_token(&server, &api, &target, &token);
    server.authorizer.admit::<PackReconcile>(peer, &token, &target, is_fixed_token).await?;
    let read = async {
        server.authorizer.throttle::<PackReconcile>(&target.namespace)?;
        server.bodies.read(&target.namespace, request, MAX_BODY_BYTES).await
    };
    let RequestBody { bytes, slot } = match read.await {
        Ok(body) => body,
        Err(error) => {
            if error.status == StatusCode::TOO_MANY_REQUESTS && server.throttled.lock().insert(target.clone()) {
                // A shutdown waits for the request, and the task outlives a sender that hangs up.
                _ = tokio::spawn(owe_for_throttled(server, api, target)).await;
            }
            return Err(error);
        }
    };

    let object = api.get(&target.name).await?;
    if object.spec.suspend {
        return Err(ApiError::new(StatusCode::CONFLICT, "the PackReconcile is suspended; a pass runs when that ends"));
    }
    let keys = notification::keys(&bytes, &object.spec).map_err(|error| match error {
        BadNotification::TooManyKeys => ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()),
        _ => ApiError::bad_request(error.to_string()),
    })?;
    drop(bytes);
    let count = keys.len();
    // In a task of its own, so that a failure is recorded even if the sender has hung up.
    let work = tokio::spawn(async move {
        let _slot = slot;
        index_keys(server, api, object, keys).await
    });
    let tally =
        work.await.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the notification was cut off"))??;
    let Tally { indexed, rejected, archived, missing, .. } = tally;
    Ok(Json(json!({"keys": count, "indexed": indexed, "rejected": rejected, "archived": archived, "missing": missing})))
}

/// Whether this is the token in the Secret that the PackReconcile's `notifications` names.
async fn is_fixed_token(server: &ServerState, api: &Api<PackReconcile>, target: &ObjectPath, token: &str) -> bool {
    let Ok(Some(notifications)) = api.get(&target.name).await.map(|object| object.spec.notifications) else {
        return false;
    };
    if notifications.secret_ref.name.is_empty() {
        return false;
    }
    let secret = Secret::read(&server.client, &target.namespace, &notifications.secret_ref.name).await;
    // Comparing hashes takes a time that says nothing of the token.
    secret.is_ok_and(|secret| secret.text("token").is_ok_and(|fixed| Sha256::digest(fixed) == Sha256::digest(token)))
}

/// Indexes the keys. If that fails or takes too long, it makes a pass owed instead.
async fn index_keys(
    server: Arc<ServerState>,
    api: Api<PackReconcile>,
    object: PackReconcile,
    keys: Vec<String>,
) -> Result<Tally, ApiError> {
    if keys.is_empty() {
        return Ok(Tally::default());
    }
    let problem = match tokio::time::timeout(TIMEOUT, server.indexer.look_at(&object, keys)).await {
        Ok(Ok(tally)) => {
            mark_indexed(&api, &object).await?;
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
    owe_pass(&api, &object).await?;
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("not indexed, so a pass is owed: {problem}")))
}

/// Makes a pass owed after a notification was throttled, because not every sender tries again after a 429.
async fn owe_for_throttled(server: Arc<ServerState>, api: Api<PackReconcile>, target: ObjectPath) {
    for _ in 0..THROTTLED_TRIES {
        tokio::time::sleep(THROTTLED_WINDOW).await;
        server.throttled.lock().remove(&target);
        let error = match async { owe_pass(&api, &api.get(&target.name).await?).await }.await {
            Ok(()) => return,
            // Otherwise each made-up name would keep a task busy for all its tries.
            Err(kube::Error::Api(status)) if status.is_not_found() => return,
            Err(error) => client::describe(&error),
        };
        let ObjectPath { namespace, name } = &target;
        tracing::warn!(namespace, name, error, "cannot make a pass owed for notifications that came too fast");
    }
}
