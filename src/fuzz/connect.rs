//! The addresses of databases, queues and proxies.

use crate::connect::{DatabaseAddress, EgressGuard, postgres_url::PostgresSettings};

/// The bytes as a whole URL, and as the end of a password, whose beginning no message may then show.
pub fn postgres_url(bytes: &[u8]) -> bool {
    const PASSWORD: &str = "Swordfish";
    let (text, guard) = (String::from_utf8_lossy(bytes), EgressGuard::new(&[], &[]));
    // Messages name the host, and nothing here connects to it.
    let host_of = |url: &str| {
        let address = DatabaseAddress { url, authority: None, identity: None, guard: &guard };
        PostgresSettings::of(&address).map(|settings| settings.host).map_err(|error| error.to_string())
    };
    let (Ok(shown) | Err(shown)) = host_of(&format!("postgres://user:{PASSWORD}{text}@host/db"));
    let is_in_input = percent_encoding::percent_decode(bytes).decode_utf8_lossy().contains(PASSWORD);
    assert!(is_in_input || !shown.contains(PASSWORD), "{shown}");
    host_of(&text).inspect(|host| assert!(!host.is_empty() && !host.contains([',', '/', '@']))).is_ok()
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
