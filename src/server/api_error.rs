//! Turns a failed request into an HTTP answer: a status, a JSON body with the reason, and any header that goes with it.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};

use crate::{api::text, runtime::client};

/// Why a request was not carried out, as its sender is told.
#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        Self { status, message: text::message(message.as_ref()) }
    }

    pub fn bad_request(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let message = client::describe(&error);
        if matches!(&error, kube::Error::Api(status) if status.is_not_found()) {
            return Self::new(StatusCode::NOT_FOUND, message);
        }
        tracing::warn!(error = message, "a route's request to the API server failed");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the operator's request to the API server failed; send it again")
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(serde_json::json!({"error": self.message}))).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
