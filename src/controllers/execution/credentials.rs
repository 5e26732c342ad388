//! What a StepPolicy's `auth` and `tls` add to one call.
//!
//! Their Secrets are read for each call. A token or a TLS client is reused only while the values that it was made from
//! are still those in the Secret, so a changed Secret takes effect at the next call.

use std::sync::Arc;

use http::{HeaderValue, header};
use url::Url;

use super::{exchange::basic_authorization, http::HttpSender, oauth::TokenRequest};
use crate::{
    api::{Auth, Reason, Tls},
    connect::{
        http::HttpClient,
        tls::{self, BadCertificates, CertificateCheck},
    },
    controllers::policy::{Fingerprint, PolicyAccess, TokenError},
    engine::{Cause, HttpRequest, Outcome, SecretMask},
    runtime::{Secret, SecretError},
};

/// A policy's credentials, as its Secrets held them when the call began.
pub struct PolicyCredentials<'a> {
    policy: &'a PolicyAccess,
    /// The client that has the policy's certificates.
    client: Option<Arc<HttpClient>>,
    login: Option<Login<'a>>,
    began_with_https: bool,
}

/// Where the `Authorization` header comes from.
enum Login<'a> {
    Basic(HeaderValue),
    OAuth2(TokenRequest<'a>),
}

/// Why a call cannot use a Secret. No message holds a value.
#[derive(Debug, thiserror::Error)]
pub enum UnusableSecret {
    #[error(transparent)]
    Unread(#[from] SecretError),
    #[error("key {key:?} of Secret {name:?}, or its prefix, holds a line break or another control character")]
    ControlCharacter { name: String, key: String },
    #[error("key \"username\" of Secret {0:?} holds a colon, which basic authentication cannot send")]
    ColonInUsername(String),
    #[error("Secret {0:?} has neither ca.crt, nor tls.crt and tls.key")]
    NoCertificates(String),
    #[error("in Secret {0:?}, {1}")]
    Certificates(String, BadCertificates),
}

impl From<UnusableSecret> for Cause {
    fn from(error: UnusableSecret) -> Self {
        Self::new(Reason::SecretMissing, error.to_string())
    }
}

impl<'a> PolicyCredentials<'a> {
    /// Also adds the secret values to the request's mask. The error is the outcome of the call, which is not made.
    pub async fn read(
        sender: &HttpSender,
        policy: &'a PolicyAccess,
        namespace: &str,
        request: &mut HttpRequest,
    ) -> Result<Self, Outcome> {
        // Without its credentials the call might well succeed, and give what anybody may see instead of what was meant.
        if !policy.allows(&request.url) {
            let advice = "add it there, or use another policy";
            let message = format!(
                "{}: its host is not in spec.hosts of StepPolicy {:?}; {advice}",
                request.describe(),
                policy.name
            );
            return Err(Outcome::PermanentError(Cause::new(Reason::InvalidRequest, message)));
        }
        let not_sent = |error: UnusableSecret| Outcome::NotSent(error.into());
        let client = match &policy.tls {
            Some(tls) => Some(tls_client(sender, policy, tls, namespace).await.map_err(not_sent)?),
            None => None,
        };
        let login = match &policy.auth {
            Some(auth) => Login::read(sender, auth, namespace, &mut request.mask).await.map_err(not_sent)?,
            None => None,
        };
        Ok(Self { policy, client, login, began_with_https: request.url.scheme() == "https" })
    }

    /// Whether this request gets the policy's `Authorization`. A step's own wins, and a redirect may lead where it must
    /// not go: to another host, or out of TLS.
    pub fn authorize(&self, request: &HttpRequest) -> bool {
        let has_own = request.headers.contains_key(header::AUTHORIZATION) || request.url.authority().contains('@');
        let has_left_tls = self.began_with_https && request.url.scheme() != "https";
        self.login.is_some() && self.policy.allows(&request.url) && !has_own && !has_left_tls
    }

    /// The client with the policy's certificates, if they are meant for this host.
    pub fn client_for(&self, url: &Url) -> Option<&HttpClient> {
        self.client.as_deref().filter(|_| self.policy.allows(url))
    }

    pub fn can_renew(&self) -> bool {
        matches!(self.login, Some(Login::OAuth2(_)))
    }

    /// The value of the `Authorization` header. If the endpoint has just `refused` one, this is another.
    pub async fn authorization(
        &self,
        sender: &HttpSender,
        namespace: &str,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, TokenError> {
        match self.login.as_ref().expect("`authorize` has found a login") {
            Login::Basic(header) => Ok(header.clone()),
            Login::OAuth2(request) => {
                let fetch = request.send(sender, self, namespace, &self.policy.name);
                self.policy.tokens.get(request.fingerprint(), refused, fetch).await
            }
        }
    }

    pub fn token_timeout(&self) -> TokenError {
        TokenError::Unanswered(format!(
            "the token endpoint of StepPolicy {:?} did not answer in time",
            self.policy.name
        ))
    }
}

impl<'a> Login<'a> {
    /// A client's id is not masked, nor is a user name in a result. They are an ordinary part of many responses.
    async fn read(
        sender: &HttpSender,
        auth: &'a Auth,
        namespace: &str,
        mask: &mut SecretMask,
    ) -> Result<Option<Self>, UnusableSecret> {
        if let Some(settings) = &auth.oauth2 {
            let secret = Secret::read(&sender.cluster, namespace, &settings.secret_ref.name).await?;
            let (id, client_secret) = (secret.text("clientId")?.to_owned(), secret.text("clientSecret")?.to_owned());
            mask.add(&client_secret);
            return Ok(Some(Self::OAuth2(TokenRequest { settings, id, client_secret })));
        }
        let Some(basic) = &auth.basic else { return Ok(None) };
        let secret = Secret::read(&sender.cluster, namespace, &basic.secret_ref.name).await?;
        let (username, password) = (secret.text("username")?, secret.text("password")?);
        if username.contains(':') {
            return Err(UnusableSecret::ColonInUsername(basic.secret_ref.name.clone()));
        }
        // Some services take their key as the user name, with no password or a dummy such as `X`.
        mask.add(if password.len() <= 1 { username } else { password });
        // Others take it with a fixed password, such as `api_token`, and nothing tells such a key from a name.
        mask.add_word(username);
        Ok(Some(Self::Basic(basic_authorization(format!("{username}:{password}").as_bytes()))))
    }
}

async fn tls_client(
    sender: &HttpSender,
    policy: &PolicyAccess,
    Tls { secret_ref }: &Tls,
    namespace: &str,
) -> Result<Arc<HttpClient>, UnusableSecret> {
    let secret = Secret::read(&sender.cluster, namespace, &secret_ref.name).await?;
    // cert-manager writes an empty ca.crt for a certificate from a public authority.
    let present = |key| secret.optional_text(key).map(|text| text.filter(|text| !text.is_empty()));
    let (authority, certificate, key) = (present("ca.crt")?, present("tls.crt")?, present("tls.key")?);
    policy.client(Fingerprint::of(&[authority, certificate, key].map(Option::unwrap_or_default)), || {
        let config = match (authority, certificate.or(key)) {
            (None, None) => return Err(UnusableSecret::NoCertificates(secret_ref.name.clone())),
            (_, None) => tls::client_config(authority, CertificateCheck::IssuerAndName).map_err(BadCertificates::from),
            (_, Some(_)) => tls::mutual_config(authority, secret.text("tls.crt")?, secret.text("tls.key")?),
        };
        let config = config.map_err(|error| UnusableSecret::Certificates(secret_ref.name.clone(), error))?;
        Ok(HttpClient::new(&sender.guard, sender.lease_guard.clone(), config))
    })
}
