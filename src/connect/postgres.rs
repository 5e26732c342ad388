//! Connects to PostgreSQL through the egress guard. The URL is read as libpq would read it, including `sslmode`, so a
//! Secret that works for `psql` works here too.

use std::future::poll_fn;

use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_postgres::{
    Client, Config,
    config::{Host, SslMode},
    error::DbError,
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{
    AnswerMeter, DatabaseAddress, DatabaseConnectError, EgressDenied, causes,
    metered::MeteredStream,
    root_cause,
    tls::{self, CertificateCheck},
};

const URL_FORM: &str =
    "postgres://user:password@host:5432/database, with one host and special characters percent-encoded";
const BAD_URL: DatabaseConnectError = DatabaseConnectError::BadUrl { expected: URL_FORM };

/// Returns the client, and the task that serves its connection. Dropping the task closes the connection.
pub async fn connect(address: &DatabaseAddress<'_>) -> Result<(Client, AbortOnDropHandle<()>), DatabaseConnectError> {
    connect_metered(address, AnswerMeter::new(usize::MAX)).await
}

/// Like [`connect`], for statements whose answers may be of any size. The connection fails if one passes `meter`'s limit.
pub async fn connect_metered(
    address: &DatabaseAddress<'_>,
    meter: AnswerMeter,
) -> Result<(Client, AbortOnDropHandle<()>), DatabaseConnectError> {
    let (config, verify) = parse(address.url, address.authority.is_some())?;
    let ([Host::Tcp(host)], []) = (config.get_hosts(), config.get_hostaddrs()) else { return Err(BAD_URL) };
    let port = config.get_ports().first().copied().unwrap_or(5432);
    let unreachable = |error: &(dyn std::error::Error + 'static)| match EgressDenied::behind(error) {
        Some(denied) => denied.clone().into(),
        None => DatabaseConnectError::PostgresUnreachable {
            host: host.clone(),
            port,
            problem: describe(error),
            is_login_refused: is_login_refused(error),
        },
    };
    let tls: ClientConfig = tls::client_config(address.authority, verify)?;
    let tls = MakeTlsConnect::<MeteredStream>::make_tls_connect(&mut MakeRustlsConnect::new(tls), host)
        .map_err(|error| unreachable(&error))?;

    let addresses = address.guard.resolve(host, port).await.map_err(|error| unreachable(error.as_ref()))?;
    let stream = TcpStream::connect(addresses.as_slice()).await.map_err(|error| unreachable(&error))?;
    stream.set_nodelay(true).map_err(|error| unreachable(&error))?;
    let stream = MeteredStream { socket: stream, meter };
    let (client, mut connection) = config.connect_raw(stream, tls).await.map_err(|error| unreachable(&error))?;
    // Awaiting the connection itself would log the server's notices, which may quote data.
    let serve = async move { while let Some(Ok(_)) = poll_fn(|context| connection.poll_message(context)).await {} };
    Ok((client, AbortOnDropHandle::new(tokio::spawn(serve))))
}

/// Whether the server has refused the user or the password, or does not have the database.
fn is_login_refused(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut from_server = causes(error).filter_map(|cause| cause.downcast_ref::<DbError>());
    from_server.any(|error| matches!(error.code().code(), "28000" | "28P01" | "3D000"))
}

/// Returns the server's own message without its details, which quote whole rows.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let from_server = causes(error).find_map(|cause| cause.downcast_ref::<DbError>());
    from_server.map_or_else(|| root_cause(error), |error| error.message().to_owned())
}

/// tokio-postgres knows neither `sslrootcert` nor the modes that verify, so those are taken out first.
fn parse(url: &str, has_authority: bool) -> Result<(Config, CertificateCheck), DatabaseConnectError> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    // An `@` out of place means that part of the password would be taken for the host, and shown in a message.
    if !base.starts_with("postgres") || base.matches('@').count() != 1 {
        return Err(BAD_URL);
    }
    let (ours, theirs): (Vec<_>, Vec<_>) = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
    let mut config: Config = format!("{base}?{}", theirs.join("&"))
        .parse()
        .map_err(|error| DatabaseConnectError::UnparsableUrl { expected: URL_FORM, problem: root_cause(&error) })?;
    let at_least = if has_authority { CertificateCheck::Issuer } else { CertificateCheck::Nothing };
    let (mode, verify) = match ours.iter().rev().find_map(|pair| pair.strip_prefix("sslmode=")) {
        Some("disable") => (SslMode::Disable, CertificateCheck::Nothing),
        None | Some("allow" | "prefer") => (SslMode::Prefer, at_least),
        Some("require") => (SslMode::Require, at_least),
        Some("verify-ca") => (SslMode::Require, CertificateCheck::Issuer),
        Some("verify-full") => (SslMode::Require, CertificateCheck::IssuerAndName),
        Some(_) => return Err(DatabaseConnectError::BadSslMode),
    };
    config.ssl_mode(mode);
    if config.get_application_name().is_none() {
        config.application_name("redrive");
    }
    Ok((config, verify))
}
