//! The callback route: appends an event for whoever holds a URL that `callbackUrl(type)` gave out.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Request, State},
};
use http::StatusCode;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{ApiError, ObjectPath, ServerState, events};
use crate::{
    api::{Event, Execution},
    engine::{Callback, sizes},
    runtime::CheckedEvent,
};

pub async fn append(
    State(server): State<Arc<ServerState>>,
    Path((namespace, name, token)): Path<(String, String, String)>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let callback = server.callbacks.as_ref().and_then(|callbacks| callbacks.verify(&namespace, &name, &token));
    let Some(callback) = callback else {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "this operator did not give out this URL"));
    };
    let target = ObjectPath { namespace, name };
    server.check(&target)?;
    server.authorizer.throttle::<Execution>(&target)?;
    let body = server.bodies.read(&target.namespace, request, sizes::EVENTS_BYTES).await?;
    let event = event_of(&callback, &body.bytes)?;
    events::store(&server, &target, Some(&callback.uid), event).await
}

/// The id is a hash of the type and the body, so that a repeated callback is recognised. A retry's UID is part of it.
fn event_of(Callback { uid, type_, is_retry }: &Callback, body: &[u8]) -> Result<CheckedEvent, ApiError> {
    let data = if body.trim_ascii().is_empty() { None } else { super::json(body)? };
    let digest = Sha256::new()
        .chain_update(if *is_retry { uid } else { "" })
        .chain_update(type_)
        .chain_update([0])
        .chain_update(body)
        .finalize();
    let id = format!("{}{}", Event::CALLBACK_PREFIX, hex::encode(&digest[..16]));
    Ok(CheckedEvent::new(Event { id, type_: type_.clone(), data, ..Event::default() })?)
}
