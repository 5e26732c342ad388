//! Why a pass did not finish, or a notification was not carried out.

use std::error::Error;

use crate::{
    api::PackReason,
    connect::{EgressDenied, tls::BadAuthority},
    runtime::{LeaseError, SecretError},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: PackReason,
    pub message: String,
}

impl Failure {
    pub(crate) fn new(reason: PackReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn of_authority(whose: &str, error: &BadAuthority) -> Self {
        Self::new(PackReason::SecretMissing, format!("in the {whose}'s Secret, {error}"))
    }

    /// A client's error, in the given words unless the egress guard is behind it.
    pub(crate) fn of_client(reason: PackReason, error: &(dyn Error + 'static), message: String) -> Self {
        EgressDenied::behind(error).map_or_else(|| Self::new(reason, message), |denied| denied.clone().into())
    }
}

impl From<EgressDenied> for Failure {
    fn from(error: EgressDenied) -> Self {
        Self::new(PackReason::EgressDenied, error.to_string())
    }
}

impl From<SecretError> for Failure {
    fn from(error: SecretError) -> Self {
        Self::new(PackReason::SecretMissing, error.to_string())
    }
}

impl From<LeaseError> for Failure {
    fn from(error: LeaseError) -> Self {
        Self::new(PackReason::LeaseHeld, error.to_string())
    }
}
