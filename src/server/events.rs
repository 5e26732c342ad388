//! The events route: appends one event to an Execution's chain.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Path, Request, State},
};
use http::StatusCode;
use kube::Api;
use serde_json::{Value, json};

use super::{ApiError, Ingress, Target, auth, cloud_event};
use crate::{
    api::{Event, Execution},
    engine::sizes,
    runtime::{self, AppendError},
};

pub async fn append(
    State(ingress): State<Arc<Ingress>>,
    Extension(peer): Extension<IpAddr>,
    Path(target): Path<Target>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let headers = request.headers().clone();
    let token = auth::bearer_token(&headers)?;
    ingress.check(&target)?;
    ingress.authorizer.admit::<Execution>(peer, token, &target, async { false }).await?;
    ingress.authorizer.throttle::<Execution>(&target)?;
    let event = cloud_event::read(&headers, &super::body(request, sizes::EVENTS_BYTES).await?)?;
    store(&ingress, &target, None, event).await
}

/// `uid` is that of the only Execution that the sender may append to, if there is only one.
pub async fn store(
    ingress: &Ingress,
    target: &Target,
    uid: Option<&str>,
    event: Event,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let api = Api::<Execution>::namespaced(ingress.client.clone(), &target.namespace);
    let _turn = ingress.appends.acquire(&format!("{}/{}", target.namespace, target.name)).await;
    let is_new = runtime::append(&api, &target.name, uid, &event).await?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(json!({"id": event.id, "duplicate": !is_new}))))
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> Self {
        let status = match error {
            AppendError::Request(error) => return error.into(),
            AppendError::Invalid(_) => StatusCode::BAD_REQUEST,
            AppendError::Foreign => StatusCode::FORBIDDEN,
            AppendError::Ended => StatusCode::CONFLICT,
            AppendError::Full(_) => StatusCode::PAYLOAD_TOO_LARGE,
            AppendError::Refused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            AppendError::Contended => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}
