//! A read-only client for one S3 bucket. It lists keys, reads an object's metadata, and reads byte ranges. Every
//! request passes the egress guard, and credentials are taken out of whatever the store answers.

pub(crate) mod headers;
mod listing;

use std::{collections::BTreeMap, error::Error, ops::Range, time::Duration};

use aws_sdk_s3::{
    Client,
    config::{
        BehaviorVersion, Region, ResponseChecksumValidation, http::HttpResponse, retry::RetryPartition,
        timeout::TimeoutConfig,
    },
    error::{ProvideErrorMetadata, SdkError},
};
use bytes::Bytes;
use url::Url;

use self::listing::KeySpelling;
pub use self::listing::{ListedObject, form_decode};
use super::{
    EgressDenied, EgressGuard, Redactor,
    aws::{self, AwsLogin, BodyLimit},
    root_cause,
    tls::BadAuthority,
};
use crate::api::{Addressing, Source};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For the body of a range, which may be 64 MiB.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// Reads one bucket. It never writes.
pub struct BucketClient {
    client: Client,
    bucket: String,
    redactor: Redactor,
    is_aws: bool,
    spelling: KeySpelling,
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
    /// Whether it is said to be in archival storage, with no restored copy.
    pub is_archived: bool,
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
    #[error(
        "spec.source.addressing: VirtualHost needs an endpoint with a host name, and a bucket whose name has only 3 to 63 \
         lower-case letters, digits and hyphens; use Path"
    )]
    NoVirtualHost,
    #[error("cannot list the bucket {bucket:?}: {problem}")]
    List { bucket: String, problem: String },
    #[error("HEAD failed: {0}")]
    Head(String),
    #[error("HEAD gave no ETag")]
    IncompleteHead,
    #[error("HEAD says 404, and so does the bucket itself")]
    NoBucket,
    #[error("GET failed: {0}")]
    Get(String),
}

fn unquoted(etag: &str) -> &str {
    etag.trim_matches('"')
}

/// The classes whose objects cannot be read until they are restored. `GLACIER_IR` is not one of them.
fn is_archival(storage_class: &str) -> bool {
    matches!(storage_class, "GLACIER" | "DEEP_ARCHIVE")
}

/// Another store may run behind a load balancer or on a machine whose name is in Amazon's domain too.
fn is_amazon_s3(host: &str) -> bool {
    host.ends_with(".amazonaws.com") && host.split('.').any(|label| matches!(label, "s3" | "s3-fips"))
}

/// The endpoint with the bucket before its host. Where that is not possible, the SDK would silently use path style.
fn virtual_host(bucket: &str, endpoint: &Url) -> Result<Url, S3Error> {
    let is_label = (3..=63).contains(&bucket.len())
        && bucket.trim_matches('-') == bucket
        && bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let domain = endpoint.domain().filter(|_| is_label).ok_or(S3Error::NoVirtualHost)?;
    let mut url = endpoint.clone();
    url.set_host(Some(&format!("{bucket}.{domain}")))?;
    Ok(url)
}

impl BucketClient {
    /// It sends nothing yet.
    pub fn new(source: &Source, login: &AwsLogin, guard: &EgressGuard) -> Result<Self, S3Error> {
        let endpoint = source.endpoint.as_deref().map(Url::parse).transpose()?;
        endpoint.iter().try_for_each(|url| guard.check_url(url))?;
        let is_path_style = source.addressing.map_or(endpoint.is_some(), |style| style == Addressing::Path);
        let dialled = match &endpoint {
            Some(endpoint) if !is_path_style => Some(virtual_host(&source.bucket, endpoint)?),
            other => other.clone(),
        };
        let mut config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws::http_client(dialled.as_ref(), login.authority.as_deref(), guard)?)
            .region(Region::new(source.region().to_owned()))
            .force_path_style(is_path_style)
            .retry_config(aws::retries())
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
            .interceptor(headers::ReadableHeaders)
            .identity_cache(login.cache.clone())
            .allow_no_auth();
        config.set_credentials_provider(login.provider.clone());
        // As it was parsed for the check, so that the client cannot read another host into it. In path style, the SDK
        // appends the bucket's name with no slash of its own.
        let end = if is_path_style { "/" } else { "" };
        let spelled = |url: &Url| url.origin().ascii_serialization() + url.path().trim_end_matches('/') + end;
        config.set_endpoint_url(endpoint.as_ref().map(spelled));
        Ok(Self {
            client: Client::from_conf(config.build()),
            bucket: source.bucket.clone(),
            redactor: login.redactor.clone(),
            is_aws: endpoint.is_none_or(|url| url.domain().is_some_and(is_amazon_s3)),
            spelling: KeySpelling::default(),
        })
    }

    pub async fn head(&self, key: &str) -> Result<ObjectHead, ObjectError> {
        let head = self.client.head_object().bucket(&self.bucket).key(key).send().await;
        let head = head.map_err(|error| self.object_error(&error, S3Error::Head))?;
        let etag = head.e_tag.ok_or(ObjectError::Refused(S3Error::IncompleteHead))?;
        let (quoted_etag, size) = match head.content_length {
            Some(size) => (etag, size.unsigned_abs()),
            // A server that would compress the body does not know its length, and may mark the ETag as weak.
            None => {
                let strong = etag.trim_start_matches("W/");
                let listed = self.find(key).await.map_err(ObjectError::Refused)?;
                let listed = listed.filter(|listed| listed.etag == unquoted(strong)).ok_or(ObjectError::Changed)?;
                (strong.to_owned(), listed.size)
            }
        };
        let is_cold =
            head.archive_status.is_some() || head.storage_class.is_some_and(|class| is_archival(class.as_str()));
        let is_restored = head.restore.is_some_and(|restore| restore.contains(r#"ongoing-request="false""#));
        let user_metadata = head.metadata.unwrap_or_default().into_iter();
        Ok(ObjectHead {
            key: key.to_owned(),
            quoted_etag,
            size,
            last_modified: head.last_modified.map_or(0, |time| time.secs()),
            user_metadata: user_metadata.map(|(name, value)| (name, headers::decode_words(&value))).collect(),
            is_archived: is_cold && !is_restored,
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
        let strong = |etag: &str| unquoted(etag.trim_start_matches("W/")).to_owned();
        if answer.e_tag.as_deref().is_some_and(|etag| strong(etag) != strong(&head.quoted_etag)) {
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

    fn request_error<E: ProvideErrorMetadata + Error + 'static>(
        &self,
        error: &SdkError<E, HttpResponse>,
        variant: impl FnOnce(String) -> S3Error,
    ) -> S3Error {
        aws::describe("the store", error, &self.redactor).map_or_else(S3Error::Denied, variant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn not_every_host_of_amazon_is_s3() {
        assert!(
            ["s3.eu-west-1.amazonaws.com", "bucket.vpce-1.s3.us-east-1.vpce.amazonaws.com"].map(is_amazon_s3)
                == [true; 2]
        );
        assert!(["s3-gateway-1.us-east-1.elb.amazonaws.com", "s3.example.com"].map(is_amazon_s3) == [false; 2]);
    }

    #[test]
    fn a_bucket_that_cannot_be_part_of_a_host_name_is_refused_for_virtual_hosts() {
        let host =
            |bucket: &str, endpoint: &str| virtual_host(bucket, &endpoint.parse().unwrap()).map(String::from).ok();
        assert_eq!(host("lake-1", "https://s3.example:9000/s3").unwrap(), "https://lake-1.s3.example:9000/s3");
        for (bucket, endpoint) in [("lake", "http://10.0.0.1"), ("a.b", "https://s3.example"), ("Lake_", "http://s3")] {
            assert_eq!(host(bucket, endpoint), None, "{bucket}");
        }
    }
}
