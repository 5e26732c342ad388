//! A read-only client for one S3 bucket. It lists keys, reads an object's metadata, and reads byte ranges. Every
//! request passes the egress guard, and credentials are taken out of whatever the store answers.

use std::{collections::BTreeMap, error::Error, ops::Range, time::Duration};

use aws_sdk_s3::{
    Client,
    config::{
        BehaviorVersion, ConfigBag, Credentials, Intercept, Region, ResponseChecksumValidation, RuntimeComponents,
        SharedCredentialsProvider,
        http::HttpResponse,
        interceptors::BeforeDeserializationInterceptorContextMut,
        retry::{RetryConfig, RetryPartition},
        timeout::TimeoutConfig,
    },
    error::{BoxError, ProvideErrorMetadata, SdkError},
    primitives::SdkBody,
    types::EncodingType,
};
use aws_smithy_http_client::tls::{self, TlsContext, TrustStore, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};
use bytes::Bytes;
use http_body_util::{LengthLimitError, Limited};
use tokio::sync::OnceCell;
use url::Url;

use super::{EgressDenied, EgressGuard, Redactor, causes, root_cause, tls::BadAuthority};
use crate::api::{Source, text};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For the body of a range, which may be 64 MiB.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// A page has 1,000 keys of up to 1 KiB, and encoding may triple a key. This is about twice that.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// An error from S3 has a few hundred bytes, and one from a proxy is a small web page.
const MAX_ERROR_BYTES: usize = 256 << 10;

/// The settings for a [`BucketClient`], which lack only the credentials.
pub struct BucketClientBuilder {
    config: aws_sdk_s3::config::Builder,
    region: Region,
    bucket: String,
    /// The values that are never shown in a message.
    secrets: Vec<String>,
}

/// Reads one bucket. It never writes.
pub struct BucketClient {
    client: Client,
    bucket: String,
    redactor: Redactor,
}

/// The operator's own cloud identity. It is looked for only when an object may and does use it.
#[derive(Default)]
pub struct AmbientCredentials(OnceCell<Option<SharedCredentialsProvider>>);

/// What a listing says about one object.
#[derive(Clone, Debug)]
pub struct ListedObject {
    pub key: String,
    pub etag: String,
    pub size: u64,
    pub last_modified: i64,
}

/// One page of a listing, which has up to 1,000 objects.
pub struct ListingPage {
    pub objects: Vec<ListedObject>,
    /// The token of the next page, if there is one.
    pub next: Option<String>,
}

/// What a HEAD request says about one object.
#[derive(Clone, Debug, Default)]
pub struct ObjectHead {
    pub key: String,
    /// As the store sent it, for `If-Match`.
    pub quoted_etag: String,
    pub size: u64,
    /// In seconds since 1970.
    pub last_modified: i64,
    pub user_metadata: BTreeMap<String, String>,
}

impl ObjectHead {
    pub fn etag(&self) -> &str {
        unquoted(&self.quoted_etag)
    }
}

/// Why a request about one object did not succeed.
#[derive(Debug)]
pub enum ObjectError {
    /// The store answered 404.
    Gone,
    /// The object is no longer the one that was HEADed.
    Changed,
    /// The object is in cold storage, and cannot be read until it is restored.
    Archived,
    /// The store answered with an error.
    Refused(S3Error),
    /// The store did not answer.
    NoAnswer(S3Error),
}

/// Why a client could not be made, or a request failed.
#[derive(Debug, thiserror::Error)]
pub enum S3Error {
    #[error(transparent)]
    Denied(#[from] EgressDenied),
    #[error(transparent)]
    BadAuthority(#[from] BadAuthority),
    #[error("spec.source.endpoint: {0}")]
    BadEndpoint(#[from] url::ParseError),
    #[error("{0}")]
    Tls(String),
    #[error("cannot list the bucket {bucket:?}: {problem}")]
    List { bucket: String, problem: String },
    #[error("HEAD failed: {0}")]
    Head(String),
    #[error("HEAD gave no ETag or no length")]
    IncompleteHead,
    #[error("HEAD says 404, and so does the bucket itself")]
    NoBucket,
    #[error("GET failed: {0}")]
    Get(String),
}

/// The SDK reads a listing or an error to its end before it parses it, however long it is. This makes the read fail
/// at a limit. The body of a range needs none, because its length is checked before it is read.
#[derive(Debug)]
enum BodyLimit {
    OfErrors,
    OfPage,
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
            Self::OfPage => MAX_PAGE_BYTES,
        };
        *response.body_mut() = SdkBody::from_body_1_x(Limited::new(response.take_body(), limit));
        Ok(())
    }
}

fn unquoted(etag: &str) -> &str {
    etag.trim_matches('"')
}

/// Undoes the encoding of keys in listings and notifications, in which `+` is a space.
pub fn form_decode(key: &str) -> Option<String> {
    percent_encoding::percent_decode_str(&key.replace('+', " ")).decode_utf8().ok().map(Into::into)
}

/// A client that dials what the guard allows, or the proxy. `endpoint` is `None` for AWS itself.
fn http_client(endpoint: Option<&str>, tls: TlsContext, guard: &EgressGuard) -> SharedHttpClient {
    let provider = tls::Provider::Rustls(CryptoMode::Ring);
    let endpoint = endpoint.and_then(|endpoint| endpoint.parse().ok());
    let Some(proxy) = guard.proxy().filter(|proxy| endpoint.is_none_or(|to| proxy.intercept(&to).is_some())) else {
        let client = aws_smithy_http_client::Builder::new().tls_provider(provider).tls_context(tls);
        return client.build_with_resolver(guard.clone());
    };
    let connector = aws_smithy_http_client::Connector::builder().proxy_config(proxy.for_sdk());
    let connector = connector.tls_provider(provider).tls_context(tls).build_with_resolver(guard.trusting_proxy());
    let connector = SharedHttpConnector::new(connector);
    http_client_fn(move |_, _| connector.clone())
}

impl BucketClientBuilder {
    /// `authority` is a `ca.crt`, which takes the place of the system's certificates.
    pub fn new(source: &Source, authority: Option<&str>, guard: &EgressGuard) -> Result<Self, S3Error> {
        let region = Region::new(source.region.clone().unwrap_or_else(|| "us-east-1".to_owned()));
        let endpoint = source.endpoint.as_deref().map(Url::parse).transpose()?;
        endpoint.iter().try_for_each(|url| guard.check_url(url))?;
        // As it was parsed for the check, so that the client cannot read another host into it.
        let endpoint = endpoint.map(|url| url.origin().ascii_serialization());
        let mut config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(http_client(endpoint.as_deref(), tls_context(authority)?, guard))
            .region(region.clone())
            .retry_config(RetryConfig::standard().with_max_attempts(4).with_initial_backoff(Duration::from_millis(100)))
            // By default all clients of a region share one allowance of retries, which one outage would drain.
            .retry_partition(RetryPartition::custom("redrive").build())
            .timeout_config(
                TimeoutConfig::builder()
                    .operation_attempt_timeout(ATTEMPT_TIMEOUT)
                    .operation_timeout(REQUEST_TIMEOUT)
                    .build(),
            )
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .interceptor(BodyLimit::OfErrors)
            .allow_no_auth();
        if let Some(endpoint) = endpoint {
            config = config.endpoint_url(endpoint).force_path_style(true);
        }
        Ok(Self { config, region, bucket: source.bucket.clone(), secrets: Vec::new() })
    }

    /// Signs requests with these keys.
    pub fn use_keys(&mut self, id: &str, key: &str, session_token: Option<&str>) {
        self.secrets.extend([Some(id), Some(key), session_token].into_iter().flatten().map(str::to_owned));
        let credentials = Credentials::new(id, key, session_token.map(str::to_owned), None, "Secret");
        self.config.set_credentials_provider(Some(SharedCredentialsProvider::new(credentials)));
    }

    /// Signs requests with the operator's own cloud identity, if it has one.
    pub async fn use_ambient(&mut self, ambient: &AmbientCredentials) {
        self.config.set_credentials_provider(ambient.provider(self.region.clone()).await);
    }

    /// A client that was given no credentials sends anonymous requests.
    pub fn build(self) -> BucketClient {
        let client = Client::from_conf(self.config.build());
        BucketClient { client, bucket: self.bucket, redactor: Redactor::new(self.secrets) }
    }
}

impl BucketClient {
    /// Reads one page of the keys under `prefix`: the first after the key `after`, or the one that `token` names.
    pub async fn list(&self, prefix: &str, after: Option<&str>, token: Option<&str>) -> Result<ListingPage, S3Error> {
        let failed = |problem: &str| S3Error::List { bucket: self.bucket.clone(), problem: problem.to_owned() };
        let request =
            self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix).encoding_type(EncodingType::Url);
        let request =
            request.set_start_after(after.map(str::to_owned)).set_continuation_token(token.map(str::to_owned));
        let request = request.customize().interceptor(BodyLimit::OfPage);
        let page = request.send().await.map_err(|error| self.request_error(&error, |problem| failed(&problem)))?;
        let next = match (page.is_truncated, page.next_continuation_token.filter(|next| !next.is_empty())) {
            (Some(false), _) => None,
            (_, Some(next)) if Some(next.as_str()) == token => {
                return Err(failed("the store gave the same page again"));
            }
            (_, Some(next)) => Some(next),
            (Some(true), None) => return Err(failed("a page was truncated, and gave no token for the next")),
            (None, None) => return Err(failed("the answer does not say that the listing is complete")),
        };
        let is_encoded = page.encoding_type == Some(EncodingType::Url);
        let objects = page.contents.unwrap_or_default().into_iter().map(|object| {
            let key = object.key.and_then(|key| if is_encoded { form_decode(&key) } else { Some(key) });
            let etag = unquoted(object.e_tag.as_deref().unwrap_or_default()).to_owned();
            let size = object.size.unwrap_or(0).unsigned_abs();
            let last_modified = object.last_modified.map_or(0, |time| time.secs());
            Ok(ListedObject {
                key: key.ok_or_else(|| failed("a key is missing, or is not UTF-8"))?,
                etag,
                size,
                last_modified,
            })
        });
        Ok(ListingPage { objects: objects.collect::<Result<_, S3Error>>()?, next })
    }

    pub async fn head(&self, key: &str) -> Result<ObjectHead, ObjectError> {
        let head = self.client.head_object().bucket(&self.bucket).key(key).send().await;
        let head = head.map_err(|error| self.object_error(&error, S3Error::Head))?;
        let (Some(quoted_etag), Some(size)) = (head.e_tag, head.content_length) else {
            return Err(ObjectError::Refused(S3Error::IncompleteHead));
        };
        Ok(ObjectHead {
            key: key.to_owned(),
            quoted_etag,
            size: size.unsigned_abs(),
            last_modified: head.last_modified.map_or(0, |time| time.secs()),
            user_metadata: head.metadata.unwrap_or_default().into_iter().collect(),
        })
    }

    /// Whether the bucket is there; `None` if the store does not answer. A 403 shows that it is.
    pub async fn has_bucket(&self) -> Option<bool> {
        match self.client.head_bucket().bucket(&self.bucket).send().await {
            Ok(_) => Some(true),
            Err(error) => error.raw_response().map(|response| response.status().as_u16() == 403),
        }
    }

    /// Reads exactly these bytes of exactly this version of an object. The range must not be empty.
    pub async fn read(&self, head: &ObjectHead, range: Range<u64>) -> Result<Bytes, ObjectError> {
        let failed = |problem: &str| S3Error::Get(problem.to_owned());
        let request = self.client.get_object().bucket(&self.bucket).key(&head.key).if_match(&head.quoted_etag);
        let answer = request.range(format!("bytes={}-{}", range.start, range.end - 1)).send().await;
        let answer = answer.map_err(|error| self.object_error(&error, S3Error::Get))?;
        // Some stores ignore If-Match.
        if answer.e_tag.as_deref().is_some_and(|etag| unquoted(etag) != head.etag()) {
            return Err(ObjectError::Changed);
        }
        if answer.content_length.map(i64::unsigned_abs) != Some(range.end - range.start) {
            return Err(ObjectError::Refused(failed("the store sent another length than the range has")));
        }
        match tokio::time::timeout(BODY_TIMEOUT, answer.body.collect()).await {
            Ok(Ok(body)) => Ok(body.into_bytes()),
            Ok(Err(error)) => Err(ObjectError::NoAnswer(failed(&root_cause(&error)))),
            Err(_) => Err(ObjectError::NoAnswer(failed("the body did not arrive in time"))),
        }
    }

    fn object_error<E: ProvideErrorMetadata + Error + 'static>(
        &self,
        error: &SdkError<E, HttpResponse>,
        variant: fn(String) -> S3Error,
    ) -> ObjectError {
        match (error.raw_response().map(|response| response.status().as_u16()), error.code()) {
            (_, Some("InvalidObjectState")) => ObjectError::Archived,
            (Some(404), _) => ObjectError::Gone,
            (Some(412 | 416), _) => ObjectError::Changed,
            (Some(_), _) => ObjectError::Refused(self.request_error(error, variant)),
            (None, _) => ObjectError::NoAnswer(self.request_error(error, variant)),
        }
    }

    /// Describes the SDK's error as the given variant, unless it was the egress guard that refused the request.
    fn request_error<E: ProvideErrorMetadata + Error + 'static>(
        &self,
        error: &SdkError<E, HttpResponse>,
        variant: impl FnOnce(String) -> S3Error,
    ) -> S3Error {
        if let Some(denied) = EgressDenied::behind(error) {
            return denied.clone().into();
        }
        let words = match (error, error.raw_response()) {
            (SdkError::TimeoutError(_), _) => "the store did not answer in time".to_owned(),
            (_, Some(response)) if causes(error).any(|cause| cause.is::<LengthLimitError>()) => {
                format!("the store answered {} with a body that is too long", response.status().as_u16())
            }
            (SdkError::ServiceError(_), Some(response)) => {
                let details: Vec<_> = [error.code(), error.message()].into_iter().flatten().collect();
                format!("the store answered {} {}", response.status().as_u16(), details.join(": "))
            }
            _ => root_cause(error),
        };
        variant(text::excerpt(self.redactor.text(words).trim_end(), 300))
    }
}

fn tls_context(authority: Option<&str>) -> Result<TlsContext, S3Error> {
    let mut trusted = TrustStore::default();
    if let Some(pem) = authority {
        // The SDK panics on a certificate that it cannot parse.
        super::tls::roots(authority)?;
        trusted = TrustStore::empty().with_pem_certificate(pem);
    }
    TlsContext::builder().with_trust_store(trusted).build().map_err(|error| S3Error::Tls(error.to_string()))
}

impl AmbientCredentials {
    /// This client is not guarded: the node's metadata service is where it has to go.
    async fn provider(&self, region: Region) -> Option<SharedCredentialsProvider> {
        let load = async || {
            let http = aws_smithy_http_client::Builder::new()
                .tls_provider(tls::Provider::Rustls(CryptoMode::Ring))
                .build_https();
            let region = aws_config::meta::region::RegionProviderChain::first_try(
                aws_config::environment::EnvironmentVariableRegionProvider::new(),
            )
            .or_else(region);
            aws_config::defaults(BehaviorVersion::latest())
                .http_client(http)
                .region(region)
                .load()
                .await
                .credentials_provider()
        };
        self.0.get_or_init(load).await.clone()
    }
}
