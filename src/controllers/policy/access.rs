//! What the callers of one StepPolicy share in order to reach its dependency: its `auth`, `tls` and `hosts`, and the
//! token and the connections that come of those. An edit of any of the three starts afresh.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderValue;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use url::Url;

use crate::{
    api::{Auth, StepPolicySpec, Tls},
    connect::{EgressDenied, http::HttpClient},
    engine::steps::http::is_among_hosts,
};

/// A token is renewed when a fifth of its life is left, but no earlier than this before it ends.
const RENEW_WITHIN: Duration = Duration::from_secs(60);

/// The part of a policy in force that has a say in how its HTTP calls are made.
pub struct PolicyAccess {
    pub name: String,
    pub auth: Option<Auth>,
    pub tls: Option<Tls>,
    hosts: Vec<String>,
    pub tokens: TokenCache,
    client: Mutex<Option<(Fingerprint, Arc<HttpClient>)>>,
}

/// Tells whether a Secret still has the values that something was made from, without keeping those.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint([u8; 32]);

/// The latest answer of a token endpoint. The lock is held while it is asked, so that one request serves all callers.
#[derive(Default)]
pub struct TokenCache(tokio::sync::Mutex<Option<TokenAnswer>>);

/// What came of one request for a token.
struct TokenAnswer {
    client: Fingerprint,
    came_at: Instant,
    result: Result<Token, TokenError>,
}

/// A bearer token. It exists only in memory.
pub struct Token {
    header: HeaderValue,
    /// `None` if the endpoint did not say how long it lasts. It is then used until it is refused.
    renew_at: Option<Instant>,
}

/// Why there is no token. No message holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TokenError {
    /// The step is to act as on a response with this status.
    #[error("{message}")]
    Refused { status: u16, retry_after: Option<HeaderValue>, message: String },
    #[error(transparent)]
    Denied(EgressDenied),
    #[error("{0}")]
    Unanswered(String),
    /// Asking again would not help.
    #[error("{0}")]
    Unusable(String),
}

impl PolicyAccess {
    /// Returns `None` if the policy leaves calls as they are, and `earlier` if nothing that matters here has changed.
    pub(super) fn new(name: &str, spec: &StepPolicySpec, earlier: Option<Arc<Self>>) -> Option<Arc<Self>> {
        let (auth, tls, hosts) = (spec.auth.clone(), spec.tls.clone(), spec.hosts.clone());
        if auth.is_none() && tls.is_none() && hosts.is_empty() {
            return None;
        }
        let is_same = |old: &Arc<Self>| (&old.auth, &old.tls, &old.hosts) == (&auth, &tls, &hosts);
        earlier.filter(is_same).or_else(|| {
            let (tokens, client) = Default::default();
            Some(Arc::new(Self { name: name.to_owned(), auth, tls, hosts, tokens, client }))
        })
    }

    pub fn allows(&self, url: &Url) -> bool {
        is_among_hosts(url, &self.hosts)
    }

    /// The client for these certificates. Once they change, the connections that were made with the old ones go too.
    pub fn client<E>(
        &self,
        certificates: Fingerprint,
        build: impl FnOnce() -> Result<HttpClient, E>,
    ) -> Result<Arc<HttpClient>, E> {
        match &mut *self.client.lock() {
            Some((known, client)) if *known == certificates => Ok(client.clone()),
            cached => Ok(cached.insert((certificates, Arc::new(build()?))).1.clone()),
        }
    }
}

impl Fingerprint {
    pub fn of(values: &[&str]) -> Self {
        let add = |hash: Sha256, value: &&str| hash.chain_update(value.len().to_le_bytes()).chain_update(value);
        Self(values.iter().fold(Sha256::new(), add).finalize().into())
    }
}

impl Token {
    pub fn new(mut header: HeaderValue, asked_at: Instant, lifetime: Option<Duration>) -> Self {
        header.set_sensitive(true);
        let used_for = lifetime.map(|lifetime| lifetime - (lifetime / 5).min(RENEW_WITHIN));
        Self { header, renew_at: used_for.and_then(|used_for| asked_at.checked_add(used_for)) }
    }
}

impl TokenCache {
    /// The `Authorization` header for this `client`, other than one that has been `refused`. `fetch` runs only if needed.
    pub async fn get(
        &self,
        client: Fingerprint,
        refused: Option<&HeaderValue>,
        fetch: impl Future<Output = Result<Token, TokenError>>,
    ) -> Result<HeaderValue, TokenError> {
        let asked_at = Instant::now();
        let mut latest = self.0.lock().await;
        let is_good = |token: &Token| Some(&token.header) != refused && token.renew_at.is_none_or(|at| at > asked_at);
        // An answer that came while this caller waited is its own too, even a failure. Otherwise a thousand callers would
        // ask a failing endpoint one after another.
        let is_usable = |answer: &TokenAnswer| {
            answer.client == client && (answer.came_at > asked_at || answer.result.as_ref().is_ok_and(is_good))
        };
        let answer = match latest.take().filter(is_usable) {
            Some(answer) => answer,
            None => TokenAnswer { result: fetch.await, client, came_at: Instant::now() },
        };
        latest.insert(answer).result.as_ref().map(|token| token.header.clone()).map_err(TokenError::clone)
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[test]
    fn a_host_must_match_whole_and_so_must_a_port_that_is_given() {
        let spec = serde_saphyr::from_str("hosts: [API.example, 'id.example:443', '[fd00::1]:81']").unwrap();
        let access = PolicyAccess::new("p", &spec, None).unwrap();
        for url in ["http://api.example:81", "https://id.example", "http://[fd00::1]:81"] {
            assert!(access.allows(&url.parse().unwrap()), "{url}");
        }
        for url in ["http://a.api.example", "http://api.example.org", "http://api.example@other", "http://id.example"] {
            assert!(!access.allows(&url.parse().unwrap()), "{url}");
        }
    }

    #[tokio::test]
    async fn a_failure_serves_all_who_waited_for_it_and_nobody_after_them() {
        let (cache, requests) = (TokenCache::default(), std::cell::Cell::new(0));
        let fetch = async || {
            requests.set(requests.get() + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            Err(TokenError::Unanswered("down".to_owned()))
        };
        let get = || cache.get(Fingerprint::of(&["client"]), None, fetch());
        assert!(join_all((0..10).map(|_| get())).await.iter().all(Result::is_err));
        assert_eq!(requests.get(), 1);
        assert!(get().await.is_err());
        assert_eq!(requests.get(), 2);
    }
}
