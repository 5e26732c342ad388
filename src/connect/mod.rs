//! Outbound connections that are made on a user's behalf.
//!
//! Each one passes the egress guard, which keeps users away from the operator's own pod and its node's credentials. The
//! TLS settings and the HTTP client are here too.

pub mod aws;
pub(crate) mod bounded_errors;
pub mod clickhouse;
mod database;
mod guard;
pub mod http;
mod leader_only;
mod metered;
mod pool;
pub mod postgres;
mod postgres_pool;
pub mod postgres_url;
mod proxy;
mod redact;
mod resolvers;
pub mod s3;
pub mod sqs;
pub mod tls;

use std::{error::Error, iter};

pub use database::{DatabaseAddress, DatabaseConnectError};
pub use guard::{EgressDenied, EgressGuard};
pub use leader_only::{LeaseExpired, LeaseGuard};
pub use metered::AnswerMeter;
pub use pool::{CONNECTIONS_PER_DATABASE, ConnectionPool, PoolSlot};
pub use postgres_pool::{PooledPostgres, PostgresPool};
pub use proxy::{EgressProxy, ProxyUrl};
pub use redact::Redactor;
pub use tls::ClientIdentity;

/// An error and its causes, outermost first.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

/// The innermost cause, which for a failed connection is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
