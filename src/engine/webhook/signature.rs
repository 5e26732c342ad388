//! Checks that a request is from a Webhook's sender.
//!
//! This takes two steps, so that most strangers are refused before their body takes any memory. The headers alone give a
//! [`SignatureClaim`], which is then checked against the raw bytes of the body. Every comparison takes constant time.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use jiff::Timestamp;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::api::{HmacAlgorithm, SignatureEncoding, WebhookScheme, WebhookVerify};

/// How far a signed timestamp may be from our clock. Stripe, Slack and the Standard Webhooks libraries all allow this.
const TOLERANCE_SECONDS: u64 = 300;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// The secret that a sender signs with, and during a rotation the one before it. Neither is empty, since anyone can sign
/// with an empty key. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq)]
pub struct SenderSecrets(Vec<String>);

/// Why a request is not taken for the sender's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unverified {
    /// Its signature or token is absent, malformed or wrong.
    Signature,
    /// Its timestamp is too far from our clock.
    Stale,
}

/// What the headers of a request say of its body.
pub struct SignatureClaim {
    /// `None` if the request has shown the right token, which says nothing of the body.
    hmac: Option<HmacClaim>,
    id: Option<String>,
}

/// That one of `signatures` is the HMAC of `preamble` and the body, under one of `keys`.
struct HmacClaim {
    algorithm: HmacAlgorithm,
    keys: Vec<Vec<u8>>,
    preamble: String,
    signatures: Vec<Vec<u8>>,
}

/// What can be trusted of a verified request, besides its body.
#[derive(Debug, PartialEq)]
pub struct SignedParts {
    /// The sender's id for the delivery, if someone who replays the request cannot change it.
    pub id: Option<String>,
    /// Whether the same goes for the query string. No signature covers it, but whoever has a token can send anything.
    pub covers_query: bool,
}

impl SenderSecrets {
    pub const KEY: &str = "secret";
    pub const PREVIOUS_KEY: &str = "previousSecret";

    /// Gives `None` if the current one is empty.
    pub fn new(current: &str, previous: Option<&str>) -> Option<Self> {
        let all = [current].into_iter().chain(previous).filter(|secret| !secret.is_empty());
        (!current.is_empty()).then(|| Self(all.map(str::to_owned).collect()))
    }

    /// The key in the Secret whose value this scheme cannot sign with, if there is one.
    pub fn unusable_key(&self, scheme: WebhookScheme) -> Option<&'static str> {
        let mut named = [Self::KEY, Self::PREVIOUS_KEY].into_iter().zip(&self.0);
        let is_unusable = |secret: &str| scheme == WebhookScheme::StandardWebhooks && standard_key(secret).is_none();
        named.find(|(_, secret)| is_unusable(secret)).map(|(key, _)| key)
    }

    fn as_keys(&self) -> Vec<Vec<u8>> {
        self.0.iter().map(|secret| secret.clone().into_bytes()).collect()
    }
}

/// A Standard Webhooks secret is written as `whsec_` and the key in base64.
fn standard_key(secret: &str) -> Option<Vec<u8>> {
    BASE64.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok().filter(|key| !key.is_empty())
}

impl SignatureClaim {
    pub fn read(
        verify: &WebhookVerify,
        secrets: &SenderSecrets,
        headers: &HeaderMap,
        now: Timestamp,
    ) -> Result<Self, Unverified> {
        let reader = ClaimReader { secrets, headers, now };
        match verify.scheme {
            WebhookScheme::GitHub => reader.github(),
            // GitLab sends its secret token as it is, and uses a signing token as Standard Webhooks says.
            WebhookScheme::GitLab => {
                reader.header("x-gitlab-token").and_then(|token| reader.token(token)).or_else(|_| reader.standard())
            }
            WebhookScheme::Stripe => reader.stripe(),
            WebhookScheme::Slack => reader.slack(),
            WebhookScheme::StandardWebhooks => reader.standard(),
            WebhookScheme::Hmac => reader.custom(verify),
            WebhookScheme::Token => reader.bearer(),
        }
    }

    pub fn check(self, body: &[u8]) -> Result<SignedParts, Unverified> {
        if self.hmac.as_ref().is_some_and(|claim| !claim.holds(body)) {
            return Err(Unverified::Signature);
        }
        Ok(SignedParts { id: self.id, covers_query: self.hmac.is_none() })
    }
}

impl HmacClaim {
    /// The body is hashed once for each key, however many signatures the header lists.
    fn holds(&self, body: &[u8]) -> bool {
        self.keys.iter().any(|key| {
            let expected = match self.algorithm {
                HmacAlgorithm::Sha1 => self.sign::<Hmac<Sha1>>(key, body),
                HmacAlgorithm::Sha256 => self.sign::<Hmac<Sha256>>(key, body),
                HmacAlgorithm::Sha512 => self.sign::<Hmac<Sha512>>(key, body),
            };
            self.signatures.iter().any(|signature| signature[..].ct_eq(&expected[..]).into())
        })
    }

    fn sign<M: Mac + KeyInit>(&self, key: &[u8], body: &[u8]) -> Vec<u8> {
        let mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.chain_update(&self.preamble).chain_update(body).finalize().into_bytes().to_vec()
    }
}

/// Reads the headers of one request, with a method for each way of signing.
struct ClaimReader<'a> {
    secrets: &'a SenderSecrets,
    headers: &'a HeaderMap,
    now: Timestamp,
}

impl ClaimReader<'_> {
    /// `X-Hub-Signature-256: sha256=HEX`, of the body.
    fn github(&self) -> Result<SignatureClaim, Unverified> {
        let signature = self.header("x-hub-signature-256")?.strip_prefix("sha256=");
        self.claim(String::new(), signature.and_then(|signature| hex::decode(signature).ok()))
    }

    /// `Stripe-Signature: t=TIME,v1=HEX`, of `TIME.BODY`. It may have several `v1`, and other versions must be ignored.
    fn stripe(&self) -> Result<SignatureClaim, Unverified> {
        let header = self.header("stripe-signature")?;
        let values = |name: &'static str| header.split(',').filter_map(move |pair| pair.trim().strip_prefix(name));
        let time = self.fresh(values("t=").next().ok_or(Unverified::Signature)?)?;
        self.claim(format!("{time}."), values("v1=").filter_map(|signature| hex::decode(signature).ok()))
    }

    /// `X-Slack-Signature: v0=HEX`, of `v0:TIME:BODY`.
    fn slack(&self) -> Result<SignatureClaim, Unverified> {
        let signature = self.header("x-slack-signature")?.strip_prefix("v0=");
        let time = self.fresh(self.header("x-slack-request-timestamp")?)?;
        self.claim(format!("v0:{time}:"), signature.and_then(|signature| hex::decode(signature).ok()))
    }

    /// `webhook-signature: v1,BASE64`, of `ID.TIME.BODY`, with spaces between several. Svix has its own names for the headers.
    fn standard(&self) -> Result<SignatureClaim, Unverified> {
        let header = |name| self.header(&format!("webhook-{name}")).or_else(|_| self.header(&format!("svix-{name}")));
        let (id, signatures) = (header("id")?, header("signature")?.split(' '));
        let hmac = HmacClaim {
            algorithm: HmacAlgorithm::Sha256,
            keys: self.secrets.0.iter().filter_map(|secret| standard_key(secret)).collect(),
            preamble: format!("{id}.{}.", self.fresh(header("timestamp")?)?),
            signatures: signatures.filter_map(|entry| BASE64.decode(entry.strip_prefix("v1,")?).ok()).collect(),
        };
        Ok(SignatureClaim { hmac: Some(hmac), id: Some(id.to_owned()) })
    }

    fn custom(&self, verify: &WebhookVerify) -> Result<SignatureClaim, Unverified> {
        let header = self.header(&verify.header.as_deref().unwrap_or_default().to_ascii_lowercase())?;
        let text = header.strip_prefix(verify.prefix.as_deref().unwrap_or_default()).ok_or(Unverified::Signature)?;
        let signature = match verify.encoding.unwrap_or(SignatureEncoding::Hex) {
            SignatureEncoding::Hex => hex::decode(text).ok(),
            SignatureEncoding::Base64 => BASE64.decode(text).ok(),
        };
        let hmac = HmacClaim {
            algorithm: verify.algorithm.unwrap_or(HmacAlgorithm::Sha256),
            keys: self.secrets.as_keys(),
            preamble: String::new(),
            signatures: vec![signature.ok_or(Unverified::Signature)?],
        };
        Ok(SignatureClaim { hmac: Some(hmac), id: None })
    }

    fn bearer(&self) -> Result<SignatureClaim, Unverified> {
        let credentials = self.header("authorization")?.split_once(' ');
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        self.token(bearer.ok_or(Unverified::Signature)?.1.trim())
    }

    fn token(&self, token: &str) -> Result<SignatureClaim, Unverified> {
        // Hashes are compared, so that the time does not even tell the length.
        let shown = Sha256::digest(token);
        if !self.secrets.0.iter().any(|secret| Sha256::digest(secret)[..].ct_eq(&shown[..]).into()) {
            return Err(Unverified::Signature);
        }
        Ok(SignatureClaim { hmac: None, id: self.header("idempotency-key").ok().map(str::to_owned) })
    }

    /// The usual claim: SHA-256, with the secret's text as the key.
    fn claim(
        &self,
        preamble: String,
        signatures: impl IntoIterator<Item = Vec<u8>>,
    ) -> Result<SignatureClaim, Unverified> {
        let signatures = Vec::from_iter(signatures);
        if signatures.is_empty() {
            return Err(Unverified::Signature);
        }
        let hmac = HmacClaim { algorithm: HmacAlgorithm::Sha256, keys: self.secrets.as_keys(), preamble, signatures };
        Ok(SignatureClaim { hmac: Some(hmac), id: None })
    }

    fn header(&self, name: &str) -> Result<&str, Unverified> {
        let value = self.headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        value.filter(|value| !value.is_empty()).ok_or(Unverified::Signature)
    }

    /// Gives back a time in seconds since 1970, if it is near enough.
    fn fresh<'t>(&self, time: &'t str) -> Result<&'t str, Unverified> {
        let seconds: i64 = time.parse().map_err(|_| Unverified::Signature)?;
        if seconds.abs_diff(self.now.as_second()) <= TOLERANCE_SECONDS { Ok(time) } else { Err(Unverified::Stale) }
    }
}
