//! Asks a token endpoint for a token, by the OAuth2 client-credentials flow. The request passes the egress guard like any
//! other, and follows no redirect.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, StatusCode, header};
use http_body_util::Full;
use oauth2::{
    AccessToken, AsyncHttpClient, AuthType, ClientId, ClientSecret, RefreshToken, RequestTokenError, Scope,
    StandardRevocableToken, TokenResponse, TokenUrl,
    basic::{BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{
    credentials::PolicyCredentials,
    download::{CallDeadline, download},
    exchange::{SendError, USER_AGENT},
    http::HttpSender,
};
use crate::{
    api::{CredentialsIn, OAuth2},
    connect::http::{ConnectionChoice, HttpClient, met_stale_connection},
    controllers::policy::{Fingerprint, Token, TokenError},
    engine::{ErrorCode, ResponseBody, SecretMask},
};

/// A token goes into a header, and no server takes one anywhere near this long.
const ANSWER_BYTES: usize = 64 << 10;
/// The call that waits for the token has a timeout too, which is usually the shorter one.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// oauth2's client, with a more lenient token.
type OAuthClient = oauth2::Client<
    BasicErrorResponse,
    IssuedToken,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

/// All that it takes to ask for a token.
pub struct TokenRequest<'a> {
    pub settings: &'a OAuth2,
    pub id: String,
    pub client_secret: String,
}

/// A token endpoint's answer. Unlike the standard one, it may lack `token_type`, and have `expires_in` as a string.
#[derive(Debug, Serialize, Deserialize)]
struct IssuedToken {
    access_token: AccessToken,
    #[serde(default)]
    expires_in: Value,
}

impl TokenResponse for IssuedToken {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        let seconds = self.expires_in.as_f64().or_else(|| self.expires_in.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(seconds).ok().filter(|lifetime| !lifetime.is_zero())
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        None
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

/// Sends the request that oauth2 has built, through a guarded client.
struct TokenTransport<'a> {
    asking: &'a TokenRequest<'a>,
    client: &'a HttpClient,
    sender: &'a HttpSender,
    namespace: &'a str,
    /// The token endpoint, as messages name it.
    endpoint: &'a str,
}

impl<'c> AsyncHttpClient<'c> for TokenTransport<'_> {
    type Error = TokenError;
    type Future = BoxFuture<'c, Result<oauth2::HttpResponse, TokenError>>;

    fn call(&'c self, request: oauth2::HttpRequest) -> Self::Future {
        let Self { asking, client, sender, namespace, endpoint } = *self;
        Box::pin(async move {
            let mask = asking.mask(&request);
            match post(client, request, sender, namespace).await {
                Ok(response) => asking.accept(response, &mask, endpoint),
                Err(SendError::Denied(denied)) => Err(TokenError::Denied(denied)),
                Err(error) => Err(TokenError::Unanswered(format!("{endpoint} gave no answer: {error}"))),
            }
        })
    }
}

impl TokenRequest<'_> {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&[&self.id, &self.client_secret])
    }

    pub async fn send(
        &self,
        sender: &HttpSender,
        credentials: &PolicyCredentials<'_>,
        namespace: &str,
        policy: &str,
    ) -> Result<Token, TokenError> {
        let endpoint = &format!("the token endpoint of StepPolicy {policy:?}");
        let unusable = |problem: &str| TokenError::Unusable(format!("{endpoint} {problem}"));
        let url = Url::parse(&self.settings.token_url).map_err(|error| unusable(&format!("has no URL: {error}")))?;
        sender.guard.check_url(&url).map_err(TokenError::Denied)?;
        let client = credentials.client_for(&url).unwrap_or(&sender.client);
        let transport = TokenTransport { asking: self, client, sender, namespace, endpoint };

        let is_in_body = self.settings.credentials_in == Some(CredentialsIn::Body);
        let oauth = OAuthClient::new(ClientId::new(self.id.clone()))
            .set_client_secret(ClientSecret::new(self.client_secret.clone()))
            .set_auth_type(if is_in_body { AuthType::RequestBody } else { AuthType::BasicAuth })
            .set_token_uri(TokenUrl::from_url(url));
        let mut request =
            oauth.exchange_client_credentials().add_scopes(self.settings.scopes.iter().cloned().map(Scope::new));
        for (name, value) in &self.settings.parameters {
            request = request.add_extra_param(name, value);
        }
        let asked_at = Instant::now();
        // A successful answer may hold a token under any name, so no error quotes it.
        let issued = request.request_async(&transport).await.map_err(|error| match error {
            RequestTokenError::Request(error) => error,
            _ => unusable("answered 200, but not with JSON that has an access_token; check auth.oauth2.tokenUrl"),
        })?;
        let header = HeaderValue::try_from(format!("Bearer {}", issued.access_token.secret()));
        let header = header.ok().filter(|header| header.to_str().is_ok());
        let header = header.ok_or_else(|| unusable("gave a token that cannot be sent in a header"))?;
        Ok(Token::new(header, asked_at, issued.expires_in()))
    }

    fn mask(&self, request: &oauth2::HttpRequest) -> SecretMask {
        let mut mask = SecretMask::default();
        mask.add(&self.client_secret);
        mask.add(request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()).unwrap_or_default());
        mask
    }

    /// Hands a 200 on to be parsed, and turns any other answer into an error.
    fn accept(
        &self,
        response: http::Response<Bytes>,
        mask: &SecretMask,
        endpoint: &str,
    ) -> Result<oauth2::HttpResponse, TokenError> {
        let status = response.status();
        let content_type = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let body = ResponseBody::new(response.body().clone(), content_type);
        if status.is_success() && response.body().len() <= ANSWER_BYTES {
            // Without its headers, so that a careless Content-Type does no harm.
            return Ok(http::Response::new(body.lossy_text().into_owned().into_bytes()));
        }
        if status.is_success() {
            return Err(TokenError::Unusable(format!("{endpoint} answered with more than 64 KiB")));
        }
        let said = mask.excerpt(body.lossy_text().trim(), 160);
        let answered = format!("{endpoint} answered {}", status.as_u16());
        let retry_after = response.headers().get(header::RETRY_AFTER).cloned();
        Err(match status.as_u16() {
            // RFC 6749 has 400 for most refusals. To the step they all mean what a 401 does.
            400 | 401 | 403 => {
                let message = format!("{answered} to the client in Secret {:?}: {said}", self.settings.secret_ref.name);
                TokenError::Refused { status: StatusCode::UNAUTHORIZED.as_u16(), retry_after, message }
            }
            status if ErrorCode::of_status(status).is_some() => {
                TokenError::Refused { status, retry_after, message: format!("{answered}: {said}") }
            }
            _ => TokenError::Unusable(format!("{answered}; check auth.oauth2.tokenUrl: {said}")),
        })
    }
}

async fn post(
    client: &HttpClient,
    request: oauth2::HttpRequest,
    sender: &HttpSender,
    namespace: &str,
) -> Result<http::Response<Bytes>, SendError> {
    let mut request = request.map(Full::from);
    request.headers_mut().insert(header::USER_AGENT, USER_AGENT);
    let sent_at = Instant::now();
    let response = match client.send(request.clone(), ConnectionChoice::Any).await {
        Err(error) if met_stale_connection(&error, sent_at) => client.send(request, ConnectionChoice::New).await,
        answer => answer,
    };
    let (head, body) = response?.into_parts();
    let mut deadline = CallDeadline::after(DOWNLOAD_TIMEOUT, sender.lease_guard.clone());
    let body = download(&head.headers, body, &sender.memory, namespace, &mut deadline).await?;
    Ok(http::Response::from_parts(head, body))
}
