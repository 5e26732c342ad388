//! Reads a PostgreSQL URL as libpq does. Each parameter either means what it means there, or is refused by name.
//!
//! The files that libpq would read are keys of the Secret here: `ca.crt`, `tls.crt` and `tls.key`.

use std::{collections::BTreeMap, time::Duration};

use percent_encoding::percent_decode_str;
use socket2::TcpKeepalive;
use tokio_postgres::{
    Config,
    config::{ChannelBinding, SslMode, SslNegotiation},
};

use super::{ClientIdentity, DatabaseAddress, DatabaseConnectError, tls::CertificateCheck};

const BAD_URL: DatabaseConnectError = DatabaseConnectError::BadUrl {
    expected: "postgres://user:password@host:5432/database, with one host and special characters percent-encoded",
};
const SSL_MODES: [&str; 6] = ["prefer", "disable", "allow", "require", "verify-ca", "verify-full"];
const SESSION_KINDS: [&str; 6] = ["any", "prefer-standby", "read-write", "read-only", "primary", "standby"];
/// These change nothing that can be seen. Text travels as UTF-8 and is decoded, TLS never compresses, and there is one host.
const WITHOUT_EFFECT: [&str; 3] = ["client_encoding", "sslcompression", "load_balance_hosts"];

/// All that a URL and its Secret say about how to connect.
pub struct PostgresSettings<'a> {
    pub host: String,
    pub port: u16,
    /// What the server is told at the start.
    pub login: Config,
    pub tls: PostgresTls<'a>,
    pub connect_timeout: Option<Duration>,
    pub keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "libpq too ignores it on other systems"))]
    pub tcp_user_timeout: Option<Duration>,
    /// The value of `target_session_attrs`.
    pub session_kind: &'static str,
}

/// Whether and how a connection is encrypted.
pub struct PostgresTls<'a> {
    pub mode: SslMode,
    /// The mode to try if the server will not have the first.
    pub fallback: Option<SslMode>,
    pub check: CertificateCheck,
    pub authority: Option<&'a str>,
    pub identity: Option<ClientIdentity<'a>>,
    pub sends_name: bool,
}

/// The parts of a URL under libpq's names for them. Each is taken out as it is read, so what remains is unknown.
struct UrlParameters(BTreeMap<String, String>);

fn refused(name: &str, problem: impl Into<String>) -> DatabaseConnectError {
    DatabaseConnectError::BadParameter { name: name.to_owned(), problem: problem.into() }
}

impl UrlParameters {
    fn of(url: &str) -> Option<Self> {
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"))?;
        // A password may hold a `/` or a `?`. With both, the `@` is taken to be in the query.
        let login = rest.split_once('@').filter(|(login, _)| !(login.contains('/') && login.contains('?')));
        let (login, rest) = login.unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // An `@` out of place means that part of the password would be taken for the host, and shown in a message.
        if place.contains('@') || user.contains(['/', '?']) {
            return None;
        }
        let (server, database) = place.split_once('/').unwrap_or((place, ""));
        let (host, port) = match server.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']')? {
                (host, "") => (host, ""),
                (host, port) => (host, port.strip_prefix(':')?),
            },
            None => server.split_once(':').unwrap_or((server, "")),
        };
        let parts = [("user", user), ("password", password), ("host", host), ("port", port), ("dbname", database)];
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
        // Unlike in a form, a `+` is itself.
        let decoded = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let mut all = BTreeMap::new();
        for pair in parts.into_iter().map(Some).chain(pairs) {
            let (name, value) = match pair? {
                ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
                ("keepalives_retries", count) => ("keepalives_count", count),
                other => other,
            };
            let is_word = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            all.insert(decoded(name).filter(is_word)?, decoded(value)?);
        }
        all.retain(|name, _| !WITHOUT_EFFECT.contains(&name.as_str()));
        Some(Self(all))
    }

    /// Empty text stands for the default.
    fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|text| !text.is_empty())
    }

    /// The first of `words` is the default. An empty value is refused, since an unset variable must not weaken `sslmode`.
    fn one_of(&mut self, name: &str, words: &[&'static str]) -> Result<&'static str, DatabaseConnectError> {
        let Some(given) = self.0.remove(name) else { return Ok(words[0]) };
        let found = words.iter().find(|word| **word == given).copied();
        found.ok_or_else(|| refused(name, format!("must be one of {}", words.join(", "))))
    }

    /// To libpq, zero and less stand for the default.
    fn positive(&mut self, name: &str) -> Result<Option<u32>, DatabaseConnectError> {
        let number = self.text(name).map(|text| text.parse::<i32>()).transpose();
        let number = number.map_err(|_| refused(name, "must be a whole number"))?;
        Ok(number.filter(|number| *number > 0).map(i32::unsigned_abs))
    }

    fn seconds(&mut self, name: &str) -> Result<Option<Duration>, DatabaseConnectError> {
        Ok(self.positive(name)?.map(|seconds| Duration::from_secs(seconds.into())))
    }

    fn login(&mut self) -> Result<Config, DatabaseConnectError> {
        let mut login = Config::new();
        login.user(self.text("user").ok_or_else(|| refused("user", "is missing"))?);
        if let Some(password) = self.text("password") {
            login.password(password);
        }
        if let Some(database) = self.text("dbname") {
            login.dbname(database);
        }
        if let Some(options) = self.text("options") {
            login.options(options);
        }
        let name = self.text("application_name").or(self.text("fallback_application_name"));
        login.application_name(name.as_deref().unwrap_or("redrive"));
        login.channel_binding(match self.one_of("channel_binding", &["prefer", "disable", "require"])? {
            "disable" => ChannelBinding::Disable,
            "require" => ChannelBinding::Require,
            _ => ChannelBinding::Prefer,
        });
        if self.one_of("sslnegotiation", &["postgres", "direct"])? == "direct" {
            login.ssl_negotiation(SslNegotiation::Direct);
        }
        // Without Kerberos tickets, libpq does not use GSSAPI either.
        self.one_of("gssencmode", &["prefer", "disable"])?;
        Ok(login)
    }

    fn tls<'a>(&mut self, address: &DatabaseAddress<'a>) -> Result<PostgresTls<'a>, DatabaseConnectError> {
        let root_file = self.text("sslrootcert");
        let uses_system_roots = root_file.as_deref() == Some("system");
        let authority = address.authority.filter(|_| !uses_system_roots);
        let ssl_mode = if uses_system_roots {
            self.one_of("sslmode", &["verify-full"])
                .map_err(|_| refused("sslmode", "must be verify-full with sslrootcert=system"))?
        } else {
            self.one_of("sslmode", &SSL_MODES)?
        };
        if ssl_mode == "require" && root_file.is_some() && authority.is_none() {
            return Err(refused("sslrootcert", "names a file; put its content in the Secret's ca.crt"));
        }
        // The system's authorities vouch for anyone who has a name, so they mean nothing unless the name is checked.
        if ssl_mode == "verify-ca" && authority.is_none() {
            return Err(refused("sslmode", "verify-ca needs the Secret's ca.crt; add that, or use verify-full"));
        }
        let at_least = if authority.is_some() { CertificateCheck::Issuer } else { CertificateCheck::Nothing };
        let (mode, fallback, check) = match ssl_mode {
            "disable" => (SslMode::Disable, None, CertificateCheck::Nothing),
            "allow" => (SslMode::Disable, Some(SslMode::Require), at_least),
            // libpq also goes on in plain text when the certificate is not from the authority. Whoever gave one would not want that.
            "prefer" => (SslMode::Prefer, authority.is_none().then_some(SslMode::Disable), at_least),
            "require" => (SslMode::Require, None, at_least),
            "verify-ca" => (SslMode::Require, None, CertificateCheck::Issuer),
            _ => (SslMode::Require, None, CertificateCheck::IssuerAndName),
        };
        for name in ["sslcert", "sslkey"] {
            if self.text(name).is_some() && address.identity.is_none() {
                return Err(refused(
                    name,
                    "names a file; put the certificate in the Secret's tls.crt, and its key in tls.key",
                ));
            }
        }
        let shows_certificate = self.one_of("sslcertmode", &["allow", "disable"])? == "allow";
        // Nothing older than TLS 1.2 is ever spoken.
        self.one_of("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"])?;
        let sends_name = self.one_of("sslsni", &["1", "0"])? == "1";
        let identity = address.identity.filter(|_| shows_certificate && ssl_mode != "disable");
        let authority = authority.filter(|_| ssl_mode != "disable");
        Ok(PostgresTls { mode, fallback, check, authority, identity, sends_name })
    }

    fn keepalive(&mut self) -> Result<Option<TcpKeepalive>, DatabaseConnectError> {
        let keepalive = self.seconds("keepalives_idle")?.into_iter().fold(TcpKeepalive::new(), TcpKeepalive::with_time);
        let keepalive = self.seconds("keepalives_interval")?.into_iter().fold(keepalive, TcpKeepalive::with_interval);
        let keepalive = self.positive("keepalives_count")?.into_iter().fold(keepalive, TcpKeepalive::with_retries);
        Ok((self.one_of("keepalives", &["1", "0"])? == "1").then_some(keepalive))
    }
}

impl<'a> PostgresSettings<'a> {
    pub fn of(address: &DatabaseAddress<'a>) -> Result<Self, DatabaseConnectError> {
        let mut url = UrlParameters::of(address.url).ok_or(BAD_URL)?;
        if url.text("hostaddr").is_some() {
            return Err(refused("hostaddr", "is not supported; name one host"));
        }
        let host = url.text("host").filter(|host| !host.contains([',', '/', '@']));
        let host = host.ok_or_else(|| refused("host", "must be one host that is reached over TCP"))?;
        let settings = Self {
            host,
            port: url.text("port").map_or(Ok(5432), |port| port.parse()).map_err(|_| BAD_URL)?,
            login: url.login()?,
            tls: url.tls(address)?,
            connect_timeout: url.seconds("connect_timeout")?,
            keepalive: url.keepalive()?,
            tcp_user_timeout: url.positive("tcp_user_timeout")?.map(|millis| Duration::from_millis(millis.into())),
            session_kind: url.one_of("target_session_attrs", &SESSION_KINDS)?,
        };
        if settings.login.get_ssl_negotiation() == SslNegotiation::Direct && settings.tls.mode != SslMode::Require {
            return Err(refused("sslnegotiation", "can be direct only with an sslmode of require or stronger"));
        }
        match url.0.keys().next() {
            Some(unknown) => Err(refused(unknown, "is not supported; leave it out")),
            None => Ok(settings),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connect::EgressGuard;

    fn read<T>(url: &str, look: impl FnOnce(PostgresSettings) -> T) -> Result<T, String> {
        let address = DatabaseAddress { url, authority: None, identity: None, guard: &EgressGuard::new(&[], &[]) };
        PostgresSettings::of(&address).map(look).map_err(|error| error.to_string())
    }

    #[test]
    fn each_part_may_stand_in_the_url_or_in_its_query_and_the_query_wins() {
        for (url, expected) in [
            ("postgres://host/db?user=app&gssencmode=disable", "app  host 5432 db"),
            ("postgresql:///?host=host&port=1&dbname=db&user=app@corp&password=a+b%26", "app@corp a+b& host 1 db"),
            ("postgres://me:old@here:1/this?user=app&password=new&host=host&port=2&dbname=db", "app new host 2 db"),
            ("postgres://app:a/b#c@[2001:db8::1]:6432/d%20b?client_encoding=LATIN1", "app a/b#c 2001:db8::1 6432 d b"),
        ] {
            let parts = read(url, |PostgresSettings { login, host, port, .. }| {
                let password = String::from_utf8_lossy(login.get_password().unwrap_or_default());
                format!("{} {password} {host} {port} {}", login.get_user().unwrap(), login.get_dbname().unwrap())
            });
            assert_eq!(parts.as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_have_its_meaning_is_refused_by_name_and_no_password_is_shown() {
        for query in [
            "gssencmode=require",
            "sslcrl=/crl.pem",
            "sslcert=/me.crt",
            "require_auth=scram-sha-256",
            "passfile=/pgpass",
            "ssl_min_protocol_version=TLSv1.3",
            "sslmode=verify",
            "sslmode=",
            "sslmode=verify-ca&sslrootcert=/ca.crt",
            "sslmode=require&sslrootcert=system",
            "sslrootcert=/ca.crt&sslmode=require",
            "sslnegotiation=direct",
            "connect_timeout=soon",
            "host=a,b",
        ] {
            let refusal = read(&format!("postgres://app:hunter2@host/db?{query}"), |_| ()).unwrap_err();
            let name = query.split('=').next().unwrap();
            assert!(refusal.starts_with(&format!("in the Secret's url, {name} ")), "{refusal}");
        }
        for url in ["postgres://app:a@hunter2@host/db", "postgres://app:1/x?hunter=2@host/db", "password=hunter2"] {
            assert!(!read(url, |_| ()).unwrap_err().contains("hunter"));
        }
    }
}
