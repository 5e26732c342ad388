//! Callback URLs. Each is signed for one Execution, by its UID, and for one type of event.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use url::Url;

use crate::api::Event;

/// Why `callbackUrl()` cannot give a URL.
#[derive(Debug, thiserror::Error)]
pub enum CallbackError {
    #[error("the operator must be started with --public-url")]
    NoPublicUrl,
    #[error("a type has 1 to {} characters", Event::MAX_NAME_CHARS)]
    BadType,
}

/// Signs callback URLs, and verifies them.
pub struct Callbacks {
    public_url: String,
    key: Hmac<Sha256>,
}

/// What the holder of a URL may append to.
#[derive(Debug, PartialEq)]
pub struct Callback {
    pub uid: String,
    pub type_: String,
    /// A retry may repeat a call, and then needs the new callback even if that says the same as the earlier one.
    pub is_retry: bool,
}

/// In a URL's claim, this follows the UID of a retry.
const RETRY_MARK: &str = "+";

impl Callbacks {
    pub fn new(public_url: &Url, key: &[u8]) -> Self {
        let key = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Self { public_url: public_url.as_str().trim_end_matches('/').to_owned(), key }
    }

    pub(crate) fn url(&self, namespace: &str, name: &str, callback: &Callback) -> Result<String, CallbackError> {
        let Callback { uid, type_, is_retry } = callback;
        if !(1..=Event::MAX_NAME_CHARS).contains(&type_.chars().count()) {
            return Err(CallbackError::BadType);
        }
        let claim = BASE64.encode(format!("{uid}{}/{type_}", if *is_retry { RETRY_MARK } else { "" }));
        let signature = BASE64.encode(self.mac(namespace, name, &claim).finalize().into_bytes());
        Ok(format!("{}/v1/namespaces/{namespace}/executions/{name}/callbacks/{claim}.{signature}", self.public_url))
    }

    /// `token` is the last part of the URL.
    pub fn verify(&self, namespace: &str, name: &str, token: &str) -> Option<Callback> {
        let (claim, signature) = token.split_once('.')?;
        self.mac(namespace, name, claim).verify_slice(&BASE64.decode(signature).ok()?).ok()?;
        let claim = String::from_utf8(BASE64.decode(claim).ok()?).ok()?;
        let (uid, type_) = claim.split_once('/')?;
        let is_retry = uid.ends_with(RETRY_MARK);
        Some(Callback { uid: uid.trim_end_matches(RETRY_MARK).to_owned(), type_: type_.to_owned(), is_retry })
    }

    fn mac(&self, namespace: &str, name: &str, claim: &str) -> Hmac<Sha256> {
        self.key.clone().chain_update(format!("{namespace}/{name}/{claim}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn callbacks(key: &str) -> Callbacks {
        Callbacks::new(&"https://redrive.example/".parse().unwrap(), key.as_bytes())
    }

    fn callback(type_: &str, is_retry: bool) -> Callback {
        Callback { uid: "uid".to_owned(), type_: type_.to_owned(), is_retry }
    }

    #[test]
    fn a_url_is_good_only_for_its_own_execution_and_key() {
        for signed in [callback("paid", false), callback("orders/paid", true)] {
            let url = callbacks("key").url("shop", "run", &signed).unwrap();
            let token = url.strip_prefix("https://redrive.example/v1/namespaces/shop/executions/run/callbacks/");
            let verify = |key, namespace, name| callbacks(key).verify(namespace, name, token.unwrap());
            assert_eq!(verify("key", "shop", "run"), Some(signed));
            assert_eq!(verify("other", "shop", "run"), None);
            assert_eq!(verify("key", "other", "run"), None);
            assert_eq!(verify("key", "shop", "other"), None);
        }
    }

    #[test]
    fn there_is_no_url_for_a_type_that_no_event_could_have() {
        for type_ in [String::new(), "x".repeat(Event::MAX_NAME_CHARS + 1)] {
            assert!(callbacks("key").url("shop", "run", &callback(&type_, false)).is_err());
        }
    }
}
