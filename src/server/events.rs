//! The events route: appends one event to an Execution's chain.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Path, Request, State},
};
use http::StatusCode;
use kube::Api;
use serde_json::{Value, json};

use super::{ApiError, ObjectPath, ServerState, auth, cloud_event};
use crate::{
    api::{Event, Execution},
    engine::{EventRefusal, sizes},
    runtime::{self, AppendError, Appended, CheckedEvent},
};

pub async fn append(
    State(server): State<Arc<ServerState>>,
    Extension(peer): Extension<IpAddr>,
    Path(target): Path<ObjectPath>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let headers = request.headers().clone();
    let token = auth::bearer_token(&headers)?;
    server.check(&target)?;
    let by = server.authorizer.admit::<Execution>(peer, token, &target, async { false }).await?;
    server.authorizer.throttle::<Execution>(&target.namespace)?;
    let body = server.bodies.read(&target.namespace, request, sizes::EVENTS_BYTES).await?;
    let event = CheckedEvent::new(Event { by, ..cloud_event::read(&headers, &body.bytes)? })?;
    Ok(receipt(store(&server, &target, None, event).await?))
}

/// Appends the event, in its turn. If `uid` is given, only the Execution with that UID may receive it.
pub async fn store(
    server: &ServerState,
    target: &ObjectPath,
    uid: Option<&str>,
    event: CheckedEvent,
) -> Result<Appended, AppendError> {
    let api = Api::<Execution>::namespaced(server.client.clone(), &target.namespace);
    let _turn = server.appends.acquire(&format!("{}/{}", target.namespace, target.name)).await;
    let _slot = server.append_slots.acquire(&target.namespace).await;
    runtime::append(&api, &target.name, uid, &event).await
}

/// Tells a sender that its event is stored.
pub fn receipt(Appended { id, is_new, .. }: Appended) -> (StatusCode, Json<Value>) {
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    (status, Json(json!({"id": id, "duplicate": !is_new})))
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> Self {
        let status = match error {
            AppendError::Request(error) => return error.into(),
            AppendError::BadLength { .. } | AppendError::TooDeep => StatusCode::BAD_REQUEST,
            AppendError::WrongUid => StatusCode::FORBIDDEN,
            AppendError::Ended | AppendError::Misfit(EventRefusal::NotAsked) => StatusCode::CONFLICT,
            AppendError::Full(_) => StatusCode::PAYLOAD_TOO_LARGE,
            AppendError::Misfit(_) | AppendError::Refused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            AppendError::Contended => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}
