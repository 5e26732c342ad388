//! Connects to PostgreSQL through the egress guard, in the way that libpq would for the same URL.

use std::{error::Error, future::poll_fn};

use socket2::SockRef;
use tokio::{net::TcpStream, time::timeout};
use tokio_postgres::{
    Client,
    config::{SslMode, SslNegotiation},
    error::DbError,
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{
    AnswerMeter, DatabaseAddress, DatabaseConnectError, EgressDenied, EgressGuard, causes, metered::MeteredStream,
    postgres_url::PostgresSettings, root_cause, tls,
};

/// The state with which a server says that no line of its `pg_hba.conf` lets this connection in.
const NOT_AUTHORIZED: &str = "28000";

/// Returns the client, and the task that serves its connection. Dropping the task closes the connection.
pub async fn connect(address: &DatabaseAddress<'_>) -> Result<(Client, AbortOnDropHandle<()>), DatabaseConnectError> {
    connect_metered(address, AnswerMeter::new(usize::MAX)).await
}

/// Like [`connect`], for statements whose answers may be of any size. The connection fails if one passes `meter`'s limit.
pub async fn connect_metered(
    address: &DatabaseAddress<'_>,
    meter: AnswerMeter,
) -> Result<(Client, AbortOnDropHandle<()>), DatabaseConnectError> {
    let settings = PostgresSettings::of(address)?;
    let mut tls = tls::config(settings.tls.authority, settings.tls.check, settings.tls.identity)?;
    tls.enable_sni = settings.tls.sends_name;
    if settings.login.get_ssl_negotiation() == SslNegotiation::Direct {
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
    }
    let dialer = PostgresDialer { settings: &settings, tls: MakeRustlsConnect::new(tls), guard: address.guard, meter };
    let connected = match settings.connect_timeout {
        Some(limit) => {
            timeout(limit, dialer.connect()).await.unwrap_or_else(|_| Err("connect_timeout has passed".into()))
        }
        None => dialer.connect().await,
    };
    connected.map_err(|error| match EgressDenied::behind(error.as_ref()) {
        Some(denied) => denied.clone().into(),
        None => DatabaseConnectError::PostgresUnreachable {
            host: settings.host.clone(),
            port: settings.port,
            problem: describe(error.as_ref()),
            // The server has refused the user or the password, or does not have the database.
            is_login_refused: matches!(sql_state(error.as_ref()), Some(NOT_AUTHORIZED | "28P01" | "3D000")),
        },
    })
}

/// All that it takes to open a connection to one server.
struct PostgresDialer<'a> {
    settings: &'a PostgresSettings<'a>,
    tls: MakeRustlsConnect,
    guard: &'a EgressGuard,
    meter: AnswerMeter,
}

impl PostgresDialer<'_> {
    async fn connect(&self) -> Result<(Client, AbortOnDropHandle<()>), BoxError> {
        let (client, connection) = match (self.log_in(self.settings.tls.mode).await, self.settings.tls.fallback) {
            // libpq also tries plain text after a failed handshake. Here that would turn off TLS, unseen, for any
            // certificate that OpenSSL can read and rustls cannot.
            // If the other way is not let in either, the first error is the one that says most.
            (Err(first), Some(mode)) if sql_state(first.as_ref()) == Some(NOT_AUTHORIZED) => {
                let is_telling = |second: &BoxError| sql_state(second.as_ref()).is_some_and(|it| it != NOT_AUTHORIZED);
                self.log_in(mode).await.map_err(|second| if is_telling(&second) { second } else { first })?
            }
            (result, _) => result?,
        };
        check_session_kind(&client, self.settings.session_kind).await?;
        Ok((client, connection))
    }

    async fn log_in(&self, mode: SslMode) -> Result<(Client, AbortOnDropHandle<()>), BoxError> {
        let PostgresSettings { host, port, login, .. } = self.settings;
        let tls = MakeTlsConnect::<MeteredStream>::make_tls_connect(&mut self.tls.clone(), host)?;
        let addresses = self.guard.resolve(host, *port).await?;
        let socket = TcpStream::connect(addresses.as_slice()).await?;
        self.tune(&socket)?;
        let stream = MeteredStream { socket, meter: self.meter.clone() };
        let (client, mut connection) = login.clone().ssl_mode(mode).connect_raw(stream, tls).await?;
        // Awaiting the connection itself would log the server's notices, which may quote data.
        let serve = async move { while let Some(Ok(_)) = poll_fn(|context| connection.poll_message(context)).await {} };
        Ok((client, AbortOnDropHandle::new(tokio::spawn(serve))))
    }

    fn tune(&self, socket: &TcpStream) -> std::io::Result<()> {
        socket.set_nodelay(true)?;
        let socket = SockRef::from(socket);
        #[cfg(target_os = "linux")]
        if self.settings.tcp_user_timeout.is_some() {
            socket.set_tcp_user_timeout(self.settings.tcp_user_timeout)?;
        }
        self.settings.keepalive.iter().try_for_each(|keepalive| socket.set_tcp_keepalive(keepalive))
    }
}

/// Refuses a server that is not what `target_session_attrs` asks for.
async fn check_session_kind(client: &Client, kind: &str) -> Result<(), BoxError> {
    let test = match kind {
        "read-write" => "SELECT current_setting('transaction_read_only') = 'off'",
        "read-only" => "SELECT current_setting('transaction_read_only') = 'on'",
        "primary" => "SELECT NOT pg_is_in_recovery()",
        "standby" => "SELECT pg_is_in_recovery()",
        _ => return Ok(()),
    };
    let is_right: bool = client.query_typed_one(test, &[]).await?.try_get(0)?;
    if is_right { Ok(()) } else { Err(format!("the server is not {kind}, as target_session_attrs asks").into()) }
}

fn sql_state<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a str> {
    Some(causes(error).find_map(|cause| cause.downcast_ref::<DbError>())?.code().code())
}

/// Returns the server's own message without its details, which quote whole rows.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let from_server = causes(error).find_map(|cause| cause.downcast_ref::<DbError>());
    from_server.map_or_else(|| root_cause(error), |error| error.message().to_owned())
}

#[cfg(test)]
mod tests {
    use url::Url;

    use super::*;
    use crate::connect::ClientIdentity;

    fn server(name: &str) -> String {
        std::env::var(format!("REDRIVE_TEST_{name}")).expect("no server: run the tests through `make test`")
    }

    fn pem(file: &str) -> String {
        std::fs::read_to_string(format!("{}/{file}", server("TLS"))).unwrap().replace('\n', "\r\n")
    }

    /// Runs `query`, and returns its one value or else why no connection was made.
    async fn ask(url: &str, authority: Option<&str>, identity: Option<ClientIdentity<'_>>, query: &str) -> String {
        let guard = EgressGuard::new(&["127.0.0.1/32".parse().unwrap()], &[]);
        match connect(&DatabaseAddress { url, authority, identity, guard: &guard }).await {
            Ok((client, _connection)) => client.query_typed_one(query, &[]).await.unwrap().get(0),
            Err(error) => error.to_string(),
        }
    }

    #[tokio::test]
    async fn certificates_are_checked_as_sslmode_says() {
        let (ours, other) = (pem("ca.crt"), pem("self-signed.crt"));
        let (ours, other) = (Some(ours.as_str()), Some(other.as_str()));
        let how =
            "SELECT CASE WHEN ssl THEN 'encrypted' ELSE 'plain' END FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        // The server's certificate is for localhost, and not for its address.
        for (host, query, authority, expected) in [
            ("localhost", "sslmode=verify-full&sslrootcert=/ca.crt", ours, "encrypted"),
            ("127.0.0.1", "sslmode=verify-full", ours, "not valid for name"),
            ("127.0.0.1", "sslmode=verify-ca", ours, "encrypted"),
            ("localhost", "sslmode=verify-ca", None, "sslmode verify-ca needs the Secret's ca.crt"),
            ("localhost", "sslmode=disable", Some("not PEM"), "plain"),
            ("localhost", "sslmode=require", None, "encrypted"),
            ("localhost", "sslmode=require", other, "UnknownIssuer"),
            ("localhost", "sslmode=require", Some("not PEM"), "ca.crt"),
            ("localhost", "sslrootcert=system", ours, "UnknownIssuer"),
            ("localhost", "sslmode=require&sslnegotiation=direct&channel_binding=require", None, "encrypted"),
            ("localhost", "", None, "encrypted"),
            ("localhost", "", other, "UnknownIssuer"),
            ("localhost", "sslmode=allow", None, "plain"),
            ("localhost", "sslmode=disable&target_session_attrs=read-write&tcp_user_timeout=90000", ours, "plain"),
            ("localhost", "target_session_attrs=standby", None, "is not standby"),
            ("localhost", "hostaddr=127.0.0.1", None, "one host"),
            ("localhost", "host=/nowhere", None, "one host"),
        ] {
            let url = format!("{}?{query}", server("POSTGRES_URL").replace("127.0.0.1", host));
            let result = ask(&url, authority, None, how).await;
            assert!(result.contains(expected), "{query}: {result}");
        }
    }

    #[tokio::test]
    async fn a_self_signed_certificate_is_trusted_only_if_it_is_in_ca_crt() {
        for (host, authority, expected) in [
            ("localhost", "self-signed.crt", "connected"),
            ("127.0.0.1", "self-signed.crt", "not valid for name"),
            ("localhost", "ca.crt", "UnknownIssuer"),
        ] {
            let url = format!("{}?sslmode=verify-full", server("PGBOUNCER_URL").replace("127.0.0.1", host));
            let result = ask(&url, Some(&pem(authority)), None, "SELECT 'connected'::text").await;
            assert!(result.contains(expected), "{host}, {authority}: {result}");
        }
    }

    #[tokio::test]
    async fn the_user_may_be_in_the_query_and_may_log_in_with_a_certificate() {
        let url: Url = server("POSTGRES_URL").parse().unwrap();
        let base = format!("postgres://127.0.0.1:{}/postgres?gssencmode=disable", url.port().unwrap());
        let who = "SELECT current_user::text";
        let by_password = format!("{base}&user=redrive&password={}", url.password().unwrap());
        assert_eq!(ask(&by_password, None, None, who).await, "redrive");

        let (certificate, key, other_key) = (pem("client.crt"), pem("client.key"), pem("private.key"));
        let outdated = pem("version-1.crt");
        let with = |key| Some(ClientIdentity { certificate: &certificate, key });
        for (more, identity, expected) in [
            ("", with(&key), "certified"),
            // The server lets this user in only over TLS, which is the second thing that `allow` tries.
            ("&sslmode=allow", with(&key), "certified"),
            ("", None, "requires a valid client certificate"),
            ("&sslcertmode=disable", with(&key), "requires a valid client certificate"),
            ("", with(&other_key), "do not make a usable pair"),
            ("", Some(ClientIdentity { certificate: &outdated, key: &key }), "X.509 version 1"),
            ("&sslmode=disable", with(&other_key), "pg_hba.conf rejects"),
        ] {
            let result = ask(&format!("{base}&user=certified{more}"), None, identity, who).await;
            assert!(if expected == "certified" { result == expected } else { result.contains(expected) }, "{result}");
        }
    }
}
