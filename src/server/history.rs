//! The history routes. They answer whoever may list the Executions of the namespace, or of all namespaces.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Path, RawQuery, State},
};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::{ApiError, ServerState, auth};
use crate::{
    api::Execution,
    history::{HistoryError, OutcomeQuery, RunHistory, RunPage, RunQuery, TOKEN_HEADER},
    runtime,
};

pub async fn search(
    State(server): State<Arc<ServerState>>,
    Extension(peer): Extension<IpAddr>,
    namespace: Option<Path<String>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Json<RunPage>, ApiError> {
    let namespace = namespace.as_ref().map(|path| path.as_str());
    let history = admit(&server, peer, namespace, &headers).await?;
    let query = query.unwrap_or_default();
    let terms = Vec::from_iter(form_urlencoded::parse(query.as_bytes()));
    let query = RunQuery::parse(terms.iter().map(|(term, value)| (&**term, &**value)), runtime::now());
    let query = query.map_err(|error| ApiError::bad_request(error.to_string()))?;
    Ok(Json(history.search(namespace, &query).await?))
}

pub async fn outcomes(
    State(server): State<Arc<ServerState>>,
    Extension(peer): Extension<IpAddr>,
    namespace: Option<Path<String>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Json<Value>, ApiError> {
    let namespace = namespace.as_ref().map(|path| path.as_str());
    let history = admit(&server, peer, namespace, &headers).await?;
    let query: OutcomeQuery = serde_urlencoded::from_str(&query.unwrap_or_default())
        .map_err(|error| ApiError::bad_request(error.to_string()))?;
    Ok(Json(json!({"items": history.outcomes(namespace, &query).await?})))
}

async fn admit<'a>(
    server: &'a ServerState,
    peer: IpAddr,
    namespace: Option<&str>,
    headers: &HeaderMap,
) -> Result<&'a RunHistory, ApiError> {
    let forwarded = headers.get(TOKEN_HEADER).and_then(|token| token.to_str().ok());
    let token = forwarded.map_or_else(|| auth::bearer_token(headers), Ok)?;
    namespace.map_or(Ok(()), |namespace| server.check_namespace(namespace))?;
    server.authorizer.admit_to_list::<Execution>(peer, token, namespace).await?;
    server.authorizer.throttle::<RunHistory>(namespace.unwrap_or_default())?;
    let message = "this operator keeps no history; set --history-secret, or the chart's history.secretName";
    server.history.as_deref().ok_or_else(|| ApiError::new(StatusCode::NOT_IMPLEMENTED, message))
}

impl From<HistoryError> for ApiError {
    fn from(error: HistoryError) -> Self {
        let status = if error.is_about_data() { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE };
        Self::new(status, error.to_string())
    }
}
