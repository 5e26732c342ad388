//! What the connections to PostgreSQL and to ClickHouse have in common: where they go, and how they fail.

use super::{ClientIdentity, EgressDenied, EgressGuard, tls::BadCertificates};

/// How to reach a database.
pub struct DatabaseAddress<'a> {
    /// It holds the password, so no message may quote it.
    pub url: &'a str,
    /// A `ca.crt`, which takes the place of the system's certificates.
    pub authority: Option<&'a str>,
    /// A `tls.crt` and its `tls.key`, which the server is shown if it asks for them.
    pub identity: Option<ClientIdentity<'a>>,
    pub guard: &'a EgressGuard,
}

/// Why no connection to a database was made.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseConnectError {
    #[error(transparent)]
    Denied(#[from] EgressDenied),
    #[error(transparent)]
    BadCertificates(#[from] BadCertificates),
    #[error("the Secret's url must be like {expected}")]
    BadUrl { expected: &'static str },
    #[error("in the Secret's url, {name} {problem}")]
    BadParameter { name: String, problem: String },
    #[error("cannot connect to PostgreSQL at {host}:{port}: {problem}")]
    PostgresUnreachable { host: String, port: u16, problem: String, is_login_refused: bool },
}
