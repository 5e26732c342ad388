//! The addresses of databases, queues and proxies.

use super::SECRET;
use crate::connect::{
    DatabaseAddress, EgressGuard, EgressProxy, ProxyUrl, clickhouse, postgres_url::PostgresSettings, sqs::QueueAddress,
};

/// The bytes as a whole URL, and as the end of a password, whose beginning no message may then show.
pub fn postgres_url(bytes: &[u8]) -> bool {
    let (text, guard) = (String::from_utf8_lossy(bytes), EgressGuard::new(&[], &[]));
    // Messages name the host, and nothing here connects to it.
    let host_of = |url: &str| {
        let address = DatabaseAddress { url, authority: None, identity: None, guard: &guard };
        PostgresSettings::of(&address).map(|settings| settings.host).map_err(|error| error.to_string())
    };
    let (Ok(shown) | Err(shown)) = host_of(&format!("postgres://user:{SECRET}{text}@host/db"));
    let is_in_input = percent_encoding::percent_decode(bytes).decode_utf8_lossy().contains(SECRET);
    assert!(is_in_input || !shown.contains(SECRET), "{shown}");
    host_of(&text).inspect(|host| assert!(!host.is_empty() && !host.contains([',', '/', '@']))).is_ok()
}

/// The same for the URLs of ClickHouse and of a proxy. The bytes are also the URL of a queue.
pub fn address(bytes: &[u8]) -> bool {
    let (text, guard) = (String::from_utf8_lossy(bytes), EgressGuard::new(&[], &[]));
    let client_of =
        |url: &str| clickhouse::client(&DatabaseAddress { url, authority: None, identity: None, guard: &guard });
    let with_password = format!("http://user:{SECRET}{text}@host");
    let shown = format!("{:?} {:?}", client_of(&with_password).err(), with_password.parse::<ProxyUrl>());
    assert!(!shown.contains(SECRET), "{shown}");

    // The region becomes a part of the host that requests are sent to.
    let region = QueueAddress::parse(&text).ok().and_then(|queue| queue.aws_region);
    assert!(region.iter().flat_map(|name| name.chars()).all(|c| c.is_ascii_alphanumeric() || c == '-'));
    let proxy = text.parse::<ProxyUrl>().map(|url| EgressProxy::new(&url, &[]));
    client_of(&text).is_ok() || proxy.is_ok() || region.is_some()
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::simulate::seeded(2000))]

    #[test]
    fn no_postgres_url_panics_or_shows_its_password(
        url in r"(postgres://(u:p@)?h?)?([:/@?&=,\[\]%é1a-]|%[0-9A-F]{2}|[?&](host|port|user|sslmode|keepalives_idle)=|require|[0-9]{1,12}){0,10}",
    ) {
        postgres_url(url.as_bytes());
    }
}
