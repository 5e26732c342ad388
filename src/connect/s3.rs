//! Reads an S3 bucket: lists, HEADs and ranges. It never writes.

use std::{collections::BTreeMap, error::Error, ops::Range, time::Duration};

use aws_sdk_s3::{
    Client,
    config::{
        BehaviorVersion, Credentials, Region, ResponseChecksumValidation, SharedCredentialsProvider,
        http::HttpResponse,
        retry::{RetryConfig, RetryPartition},
        timeout::TimeoutConfig,
    },
    error::{ProvideErrorMetadata, SdkError},
    types::EncodingType,
};
use aws_smithy_http_client::tls::{self, TlsContext, TrustStore, rustls_provider::CryptoMode};
use bytes::Bytes;
use tokio::sync::OnceCell;

use crate::{
    api::{PackReason, Source, text},
    connect::{self, EgressGuard, Redactor},
    controllers::pack::Failure,
    runtime::Secret,
};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For the body of a range, which may be 64 MiB.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Store {
    client: Client,
    bucket: String,
    redactor: Redactor,
}

/// The operator's own cloud identity. It is looked for only when an object may and does use it.
#[derive(Default)]
pub struct Ambient(OnceCell<Option<SharedCredentialsProvider>>);

#[derive(Clone, Debug)]
pub struct Listed {
    pub key: String,
    pub etag: String,
    pub size: u64,
    pub last_modified: i64,
}

pub struct Page {
    pub objects: Vec<Listed>,
    /// The token of the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Head {
    pub key: String,
    /// As the store sent it, for `If-Match`.
    pub quoted_etag: String,
    pub size: u64,
    /// In seconds since 1970.
    pub last_modified: i64,
    pub user_metadata: BTreeMap<String, String>,
}

impl Head {
    pub fn etag(&self) -> &str {
        unquoted(&self.quoted_etag)
    }
}

/// Why a request about one object gave nothing.
#[derive(Debug)]
pub enum Miss {
    Gone,
    /// The object is no longer the one that was HEADed.
    Changed,
    Archived,
    /// The store answered with an error.
    Refused(Failure),
    /// The store did not answer.
    Silent(Failure),
}

fn unquoted(etag: &str) -> &str {
    etag.trim_matches('"')
}

/// Undoes the encoding of keys in listings and notifications, in which `+` is a space.
pub fn form_decode(key: &str) -> Option<String> {
    percent_encoding::percent_decode_str(&key.replace('+', " ")).decode_utf8().ok().map(Into::into)
}

impl Store {
    pub async fn open(
        source: &Source,
        secret: Option<&Secret>,
        ambient: Option<&Ambient>,
        guard: &EgressGuard,
    ) -> Result<Self, Failure> {
        let optional = |key| secret.map_or(Ok(None), |secret| secret.optional_text(key));
        let region = Region::new(source.region.clone().unwrap_or_else(|| "us-east-1".to_owned()));
        let http = aws_smithy_http_client::Builder::new().tls_provider(tls::Provider::Rustls(CryptoMode::Ring));
        let mut config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(http.tls_context(trusting(optional("ca.crt")?)?).build_with_resolver(guard.clone()))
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
            .allow_no_auth();
        if let Some(endpoint) = &source.endpoint {
            let url = endpoint
                .parse()
                .map_err(|error| Failure::new(PackReason::ListFailed, format!("spec.source.endpoint: {error}")))?;
            guard.check_url(&url)?;
            // As it was parsed for the check, so that the client cannot read another host into it.
            config = config.endpoint_url(url.origin().ascii_serialization()).force_path_style(true);
        }

        let mut secrets = Vec::new();
        // A Secret that holds only a ca.crt is for anonymous access.
        let is_anonymous = optional("ca.crt")?.is_some() && optional("AWS_ACCESS_KEY_ID")?.is_none();
        if let Some(secret) = secret.filter(|_| !is_anonymous) {
            let (id, key) = (secret.text("AWS_ACCESS_KEY_ID")?, secret.text("AWS_SECRET_ACCESS_KEY")?);
            let token = optional("AWS_SESSION_TOKEN")?.filter(|token| !token.is_empty());
            secrets.extend([Some(id), Some(key), token].into_iter().flatten().map(str::to_owned));
            config = config.credentials_provider(Credentials::new(id, key, token.map(str::to_owned), None, "Secret"));
        } else if let Some(ambient) = ambient.filter(|_| secret.is_none() && source.endpoint.is_none()) {
            config.set_credentials_provider(ambient.provider(region).await);
        }
        Ok(Self {
            client: Client::from_conf(config.build()),
            bucket: source.bucket.clone(),
            redactor: Redactor::new(secrets),
        })
    }

    pub async fn list(&self, prefix: &str, after: Option<&str>, token: Option<&str>) -> Result<Page, Failure> {
        let failed = |problem: &str| {
            Failure::new(PackReason::ListFailed, format!("cannot list the bucket {:?}: {problem}", self.bucket))
        };
        let request =
            self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix).encoding_type(EncodingType::Url);
        let request =
            request.set_start_after(after.map(str::to_owned)).set_continuation_token(token.map(str::to_owned));
        let page = request.send().await.map_err(|error| {
            Failure::of_client(PackReason::ListFailed, &error, failed(&self.describe(&error)).message)
        })?;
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
            let (etag, size) = (
                unquoted(object.e_tag.as_deref().unwrap_or_default()).to_owned(),
                object.size.unwrap_or(0).unsigned_abs(),
            );
            let last_modified = object.last_modified.map_or(0, |time| time.secs());
            Ok(Listed {
                key: key.ok_or_else(|| failed("a key is missing, or is not UTF-8"))?,
                etag,
                size,
                last_modified,
            })
        });
        Ok(Page { objects: objects.collect::<Result<_, Failure>>()?, next })
    }

    pub async fn head(&self, key: &str) -> Result<Head, Miss> {
        let head = self.client.head_object().bucket(&self.bucket).key(key).send().await;
        let head = head.map_err(|error| self.miss(PackReason::HeadFailed, "HEAD", &error))?;
        let (Some(quoted_etag), Some(size)) = (head.e_tag, head.content_length) else {
            return Err(Miss::Refused(Failure::new(PackReason::HeadFailed, "HEAD gave no ETag or no length")));
        };
        Ok(Head {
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

    /// Exactly these bytes of exactly this version. The range must not be empty.
    pub async fn read(&self, head: &Head, range: Range<u64>) -> Result<Bytes, Miss> {
        let failed = |problem: &str| Failure::new(PackReason::IndexFailed, format!("GET failed: {problem}"));
        let request = self.client.get_object().bucket(&self.bucket).key(&head.key).if_match(&head.quoted_etag);
        let answer = request.range(format!("bytes={}-{}", range.start, range.end - 1)).send().await;
        let answer = answer.map_err(|error| self.miss(PackReason::IndexFailed, "GET", &error))?;
        // Some stores ignore If-Match.
        if answer.e_tag.as_deref().is_some_and(|etag| unquoted(etag) != head.etag()) {
            return Err(Miss::Changed);
        }
        if answer.content_length.map(i64::unsigned_abs) != Some(range.end - range.start) {
            return Err(Miss::Refused(failed("the store sent another length than the range has")));
        }
        match tokio::time::timeout(BODY_TIMEOUT, answer.body.collect()).await {
            Ok(Ok(body)) => Ok(body.into_bytes()),
            Ok(Err(error)) => Err(Miss::Silent(failed(&connect::root_cause(&error)))),
            Err(_) => Err(Miss::Silent(failed("the body did not arrive in time"))),
        }
    }

    fn miss<E: ProvideErrorMetadata + Error + 'static>(
        &self,
        reason: PackReason,
        method: &str,
        error: &SdkError<E, HttpResponse>,
    ) -> Miss {
        let failure = || Failure::of_client(reason, error, format!("{method} failed: {}", self.describe(error)));
        match (error.raw_response().map(|response| response.status().as_u16()), error.code()) {
            (_, Some("InvalidObjectState")) => Miss::Archived,
            (Some(404), _) => Miss::Gone,
            (Some(412 | 416), _) => Miss::Changed,
            (Some(_), _) => Miss::Refused(failure()),
            (None, _) => Miss::Silent(failure()),
        }
    }

    fn describe<E: ProvideErrorMetadata + Error + 'static>(&self, error: &SdkError<E, HttpResponse>) -> String {
        let words = match (error, error.raw_response()) {
            (SdkError::TimeoutError(_), _) => "the store did not answer in time".to_owned(),
            (SdkError::ServiceError(_), Some(response)) => {
                let details: Vec<_> = [error.code(), error.message()].into_iter().flatten().collect();
                format!("the store answered {} {}", response.status().as_u16(), details.join(": "))
            }
            _ => connect::root_cause(error),
        };
        text::excerpt(self.redactor.text(words).trim_end(), 300)
    }
}

fn trusting(authority: Option<&str>) -> Result<TlsContext, Failure> {
    let mut trusted = TrustStore::default();
    if let Some(pem) = authority {
        // The SDK panics on a certificate that it cannot parse.
        connect::tls::roots(authority).map_err(|error| Failure::of_authority("source", &error))?;
        trusted = TrustStore::empty().with_pem_certificate(pem);
    }
    TlsContext::builder()
        .with_trust_store(trusted)
        .build()
        .map_err(|error| Failure::new(PackReason::ListFailed, error.to_string()))
}

impl Ambient {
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
