//! Makes a client for ClickHouse's HTTP interface from a URL. Each of its requests passes the egress guard.

use std::time::Duration;

use clickhouse::{Client, Compression};
use hyper_util::{client::legacy, rt::TokioExecutor};
use percent_encoding::percent_decode_str;
use tower::ServiceExt;
use url::Url;

use super::{DatabaseAddress, DatabaseConnectError, Redactor, bounded_errors::BoundedErrors, tls};

const URL_FORM: &str = "https://user:password@host:8443/database, with special characters percent-encoded";

/// Returns the client, and a redactor that takes its password out of the server's messages. It sends nothing yet.
pub fn client(address: &DatabaseAddress) -> Result<(Client, Redactor), DatabaseConnectError> {
    // An `@` after the host means that part of the password was taken for it.
    let is_usable =
        |url: &Url| matches!(url.scheme(), "http" | "https") && !url[url::Position::BeforePath..].contains('@');
    let url =
        Url::parse(address.url).ok().filter(is_usable).ok_or(DatabaseConnectError::BadUrl { expected: URL_FORM })?;
    address.guard.check_url(&url)?;
    let tls = tls::config(address.authority, tls::CertificateCheck::IssuerAndName, address.identity)?;
    let https = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(address.guard.clone().connector());
    let https = ServiceExt::<http::Uri>::map_response(https, BoundedErrors::around);
    // The server closes an idle connection after 3s, and a request must not race that.
    let http = legacy::Client::builder(TokioExecutor::new()).pool_idle_timeout(Duration::from_secs(2)).build(https);

    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let param = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
    let or_default =
        |text: &str| Some(decoded(text)).filter(|text| !text.is_empty()).unwrap_or_else(|| "default".to_owned());
    let password = param("password").unwrap_or_else(|| decoded(url.password().unwrap_or_default()));
    let client = Client::with_http_client(http)
        .with_url(url.origin().ascii_serialization())
        .with_user(param("user").unwrap_or_else(|| or_default(url.username())))
        .with_password(&password)
        .with_database(param("database").unwrap_or_else(|| or_default(url.path().trim_matches('/'))))
        .with_compression(Compression::None)
        .with_validation(false);
    Ok((client, Redactor::new(vec![password])))
}
