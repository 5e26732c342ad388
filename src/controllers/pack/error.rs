//! The error of a pass, a notification or a trigger. Errors from buckets, databases, Secrets and Leases are each given
//! their `status.reason` here.

use std::fmt::Display;

use crate::{
    api::PackReason,
    connect::{DatabaseConnectError, EgressDenied, LeaseExpired, s3::S3Error, sqs::SqsError},
    engine::InvalidSpec,
    runs::RunError,
    runtime::{LeaseError, SecretError},
};

/// What went wrong, in the form in which status shows it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct PackError {
    pub reason: PackReason,
    pub message: String,
}

impl PackError {
    pub(super) fn new(reason: PackReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    fn bad_certificate(whose: &str, error: &impl Display) -> Self {
        Self::new(PackReason::SecretMissing, format!("in the {whose}'s Secret, {error}"))
    }

    pub(super) fn catalog(problem: impl Display) -> Self {
        Self::new(PackReason::CatalogFailed, format!("catalog: {problem}"))
    }
}

impl From<S3Error> for PackError {
    fn from(error: S3Error) -> Self {
        let reason = match &error {
            S3Error::BadAuthority(error) => return Self::bad_certificate("source", error),
            S3Error::Denied(_) => PackReason::EgressDenied,
            S3Error::BadEndpoint(_) | S3Error::NoVirtualHost | S3Error::List { .. } => PackReason::ListFailed,
            S3Error::Head(_) | S3Error::IncompleteHead | S3Error::NoBucket => PackReason::HeadFailed,
            S3Error::Get(_) => PackReason::IndexFailed,
        };
        Self::new(reason, error.to_string())
    }
}

impl From<SqsError> for PackError {
    fn from(error: SqsError) -> Self {
        match error {
            SqsError::Denied(denied) => denied.into(),
            SqsError::BadAuthority(error) => Self::bad_certificate("source", &error),
            other => Self::new(PackReason::QueueFailed, other.to_string()),
        }
    }
}

impl From<DatabaseConnectError> for PackError {
    fn from(error: DatabaseConnectError) -> Self {
        match error {
            DatabaseConnectError::Denied(denied) => denied.into(),
            DatabaseConnectError::BadCertificates(error) => Self::bad_certificate("catalog", &error),
            other => Self::catalog(other),
        }
    }
}

impl From<InvalidSpec> for PackError {
    fn from(invalid: InvalidSpec) -> Self {
        Self::new(PackReason::InvalidSpec, invalid.to_string())
    }
}

impl From<RunError> for PackError {
    fn from(error: RunError) -> Self {
        Self::new(PackReason::StartFailed, format!("cannot start an Execution: {error}"))
    }
}

impl From<EgressDenied> for PackError {
    fn from(error: EgressDenied) -> Self {
        Self::new(PackReason::EgressDenied, error.to_string())
    }
}

impl From<SecretError> for PackError {
    fn from(error: SecretError) -> Self {
        Self::new(PackReason::SecretMissing, error.to_string())
    }
}

impl From<LeaseError> for PackError {
    fn from(error: LeaseError) -> Self {
        Self::new(PackReason::LeaseHeld, error.to_string())
    }
}

impl From<LeaseExpired> for PackError {
    fn from(error: LeaseExpired) -> Self {
        Self::new(PackReason::StartFailed, error.to_string())
    }
}
