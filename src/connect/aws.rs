//! What the clients for buckets and for queues have in common: credentials, guarded connections, and errors in words.

use std::{error::Error, time::Duration};

use aws_sdk_s3::{
    config::{
        BehaviorVersion, ConfigBag, Credentials, IdentityCache, Intercept, Region, RuntimeComponents,
        SharedCredentialsProvider, SharedIdentityCache, http::HttpResponse,
        interceptors::BeforeDeserializationInterceptorContextMut, retry::RetryConfig,
    },
    error::{BoxError, ProvideErrorMetadata, SdkError},
    primitives::SdkBody,
};
use aws_smithy_http_client::tls::{self, TlsContext, TrustStore, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};
use http_body_util::{LengthLimitError, Limited};
use tokio::sync::OnceCell;
use url::Url;

use super::{EgressDenied, EgressGuard, Redactor, causes, root_cause, tls::BadAuthority};
use crate::api::text;

/// An error from S3 has a few hundred bytes, and one from a proxy is a small web page.
const MAX_ERROR_BYTES: usize = 256 << 10;

/// Who a client says that it is, and which servers it trusts. The default is anonymous.
#[derive(Clone)]
pub struct AwsLogin {
    /// A `ca.crt`, which takes the place of the system's certificates.
    pub authority: Option<String>,
    pub(super) provider: Option<SharedCredentialsProvider>,
    /// The clients of one login share this, so temporary credentials are fetched again only when they expire.
    pub(super) cache: SharedIdentityCache,
    pub(super) redactor: Redactor,
}

/// The operator's own cloud identity. It is looked for only when an object may and does use it.
#[derive(Default)]
pub struct AmbientCredentials(OnceCell<AwsLogin>);

impl Default for AwsLogin {
    fn default() -> Self {
        Self {
            authority: None,
            provider: None,
            cache: IdentityCache::lazy().build(),
            redactor: Redactor::new(Vec::new()),
        }
    }
}

impl AwsLogin {
    pub fn with_keys(id: &str, key: &str, session_token: Option<&str>) -> Self {
        let secrets = [Some(id), Some(key), session_token].into_iter().flatten().map(str::to_owned).collect();
        let credentials = Credentials::new(id, key, session_token.map(str::to_owned), None, "Secret");
        let provider = Some(SharedCredentialsProvider::new(credentials));
        Self { provider, redactor: Redactor::new(secrets), ..Self::default() }
    }
}

impl AmbientCredentials {
    /// The client that fetches them is not guarded: the node's metadata service is where it has to go.
    pub async fn login(&self, region: &str) -> AwsLogin {
        let load = async || {
            let http = aws_smithy_http_client::Builder::new()
                .tls_provider(tls::Provider::Rustls(CryptoMode::Ring))
                .build_https();
            let region = aws_config::meta::region::RegionProviderChain::first_try(
                aws_config::environment::EnvironmentVariableRegionProvider::new(),
            )
            .or_else(Region::new(region.to_owned()));
            let config = aws_config::defaults(BehaviorVersion::latest()).http_client(http).region(region).load().await;
            AwsLogin { provider: config.credentials_provider(), ..AwsLogin::default() }
        };
        self.0.get_or_init(load).await.clone()
    }
}

/// The SDK reads a listing or an error to its end before it parses it, however long it is. This makes the read fail
/// at a limit. The body of a range needs none, because its length is checked before it is read.
#[derive(Debug)]
pub(super) enum BodyLimit {
    OfErrors,
    OfAll(usize),
}

impl Intercept for BodyLimit {
    fn name(&self) -> &'static str {
        "BodyLimit"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        let limit = match self {
            Self::OfErrors if response.status().is_success() => return Ok(()),
            Self::OfErrors => MAX_ERROR_BYTES,
            Self::OfAll(bytes) => *bytes,
        };
        *response.body_mut() = SdkBody::from_body_1_x(Limited::new(response.take_body(), limit));
        Ok(())
    }
}

pub(super) fn retries() -> RetryConfig {
    RetryConfig::standard().with_max_attempts(4).with_initial_backoff(Duration::from_millis(100))
}

/// A client that dials what the guard allows, or the proxy. `endpoint` is `None` for AWS itself.
pub(super) fn http_client(
    endpoint: Option<&Url>,
    authority: Option<&str>,
    guard: &EgressGuard,
) -> Result<SharedHttpClient, BadAuthority> {
    let mut trusted = TrustStore::default();
    if let Some(pem) = authority {
        // The SDK panics on a certificate that it cannot parse.
        super::tls::roots(authority)?;
        trusted = TrustStore::empty().with_pem_certificate(pem);
    }
    let tls = TlsContext::builder().with_trust_store(trusted).build().map_err(|_| BadAuthority)?;
    let provider = tls::Provider::Rustls(CryptoMode::Ring);
    let endpoint = endpoint.and_then(|endpoint| endpoint.origin().ascii_serialization().parse().ok());
    let Some(proxy) = guard.proxy().filter(|proxy| endpoint.is_none_or(|to| proxy.intercept(&to).is_some())) else {
        let client = aws_smithy_http_client::Builder::new().tls_provider(provider).tls_context(tls);
        return Ok(client.build_with_resolver(guard.clone()));
    };
    let connector = aws_smithy_http_client::Connector::builder().proxy_config(proxy.for_sdk());
    let connector = connector.tls_provider(provider).tls_context(tls).build_with_resolver(guard.trusting_proxy());
    let connector = SharedHttpConnector::new(connector);
    Ok(http_client_fn(move |_, _| connector.clone()))
}

/// Puts the SDK's error into words about `server`, unless it was the egress guard that refused the request.
pub(super) fn describe<E: ProvideErrorMetadata + Error + 'static>(
    server: &str,
    error: &SdkError<E, HttpResponse>,
    redactor: &Redactor,
) -> Result<String, EgressDenied> {
    if let Some(denied) = EgressDenied::behind(error) {
        return Err(denied.clone());
    }
    let words = match (error, error.raw_response()) {
        (SdkError::TimeoutError(_), _) => format!("{server} did not answer in time"),
        (_, Some(response)) if causes(error).any(|cause| cause.is::<LengthLimitError>()) => {
            format!("{server} answered {} with a body that is too long", response.status().as_u16())
        }
        (SdkError::ServiceError(_), Some(response)) => {
            let details: Vec<_> = [error.code(), error.message()].into_iter().flatten().collect();
            format!("{server} answered {} {}", response.status().as_u16(), details.join(": "))
        }
        _ => root_cause(error),
    };
    Ok(text::excerpt(redactor.text(words).trim_end(), 300))
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use aws_config::sts::AssumeRoleProvider;

    use super::*;
    use crate::{api::Source, connect::s3::BucketClient};

    #[tokio::test]
    async fn temporary_credentials_are_fetched_once_for_all_the_clients_of_a_login() {
        let fetches = Arc::new(AtomicUsize::new(0));
        let counter = fetches.clone();
        // It plays both the token service and a bucket that answers any HEAD.
        let server = axum::Router::new().fallback(async move |method: http::Method| {
            counter.fetch_add(usize::from(method == http::Method::POST), Ordering::Relaxed);
            "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>a</AccessKeyId>\
             <SecretAccessKey>b</SecretAccessKey><SessionToken>c</SessionToken>\
             <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, server).await });

        let guard = EgressGuard::new(&["127.0.0.1/32".parse().unwrap()], &[]);
        let tokens = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http_client(None, None, &guard).unwrap())
            .region(Region::new("us-east-1"))
            .endpoint_url(&url)
            .credentials_provider(Credentials::new("id", "key", None, None, "test"));
        let role = AssumeRoleProvider::builder("reader").configure(&tokens.load().await).build().await;
        let login = AwsLogin { provider: Some(SharedCredentialsProvider::new(role)), ..AwsLogin::default() };
        let ambient = AmbientCredentials(OnceCell::from(login));
        let source = Source { bucket: "lake".to_owned(), endpoint: Some(url), ..Source::default() };
        for _ in 0..3 {
            let client = BucketClient::new(&source, &ambient.login("us-east-1").await, &guard).unwrap();
            assert_eq!(client.has_bucket().await, Some(true));
        }
        assert_eq!(fetches.load(Ordering::Relaxed), 1);
    }
}
