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
};

pub async fn append(
    State(server): State<Arc<ServerState>>,
    Path((namespace, name, token)): Path<(String, String, String)>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let callback = server.callbacks.as_ref().and_then(|callbacks| callbacks.verify(&namespace, &name, &token));
    let Some(Callback { uid, type_ }) = callback else {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "this operator did not give out this URL"));
    };
    let target = ObjectPath { namespace, name };
    server.check(&target)?;
    server.authorizer.throttle::<Execution>(&target)?;
    let body = super::read_body(request, sizes::EVENTS_BYTES).await?;
    let data = if body.trim_ascii().is_empty() { None } else { super::json(&body)? };
    let digest = Sha256::new().chain_update(&type_).chain_update([0]).chain_update(&body).finalize();
    let event = Event { id: format!("callback-{}", hex::encode(&digest[..16])), type_, prev: None, data };
    events::store(&server, &target, Some(&uid), event).await
}
