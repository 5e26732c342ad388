//! What the sender of a delivery is told, together with how the delivery is counted.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde_json::Value;

use crate::{controllers::webhook::DeliveryResult, engine::webhook::Unverified, server::ApiError};

/// A delivery that has been dealt with, and need not come again.
#[derive(Debug, PartialEq)]
pub struct DeliveryReceipt {
    pub result: DeliveryResult,
    /// `None` is a bare 200, whatever the result.
    pub body: Option<Value>,
}

/// A delivery that has not been stored.
#[derive(Debug)]
pub struct DeliveryRefusal {
    pub result: DeliveryResult,
    pub error: ApiError,
}

impl DeliveryRefusal {
    pub fn new(result: DeliveryResult, status: StatusCode, message: impl AsRef<str>) -> Self {
        Self { result, error: ApiError::new(status, message) }
    }

    pub fn malformed(error: ApiError) -> Self {
        Self { result: DeliveryResult::Malformed, error }
    }

    pub fn unavailable(message: impl AsRef<str>) -> Self {
        Self::new(DeliveryResult::Unavailable, StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// The Webhook's status shows the message too.
    pub fn rule_failed(status: StatusCode, message: impl AsRef<str>) -> Self {
        Self::new(DeliveryResult::RuleFailed, status, message)
    }
}

/// All strangers get the same words, so that they cannot learn which Webhooks exist.
impl From<Unverified> for DeliveryRefusal {
    fn from(unverified: Unverified) -> Self {
        let result = match unverified {
            Unverified::Signature => DeliveryResult::Unauthorized,
            Unverified::Stale => DeliveryResult::Stale,
        };
        let message = "the signature is missing, wrong or too old, or there is no such Webhook";
        Self::new(result, StatusCode::UNAUTHORIZED, message)
    }
}

impl IntoResponse for DeliveryReceipt {
    fn into_response(self) -> Response {
        let Some(body) = self.body else { return StatusCode::OK.into_response() };
        let status = match self.result {
            DeliveryResult::Stored => StatusCode::CREATED,
            DeliveryResult::Unmatched => StatusCode::ACCEPTED,
            _ => StatusCode::OK,
        };
        (status, Json(body)).into_response()
    }
}
