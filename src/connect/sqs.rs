//! A client for one SQS queue, which receives and deletes its messages. Every request passes the egress guard.

use std::{error::Error, time::Duration};

use aws_sdk_sqs::{
    Client,
    config::{BehaviorVersion, Region, http::HttpResponse, retry::RetryConfig, timeout::TimeoutConfig},
    error::{ProvideErrorMetadata, SdkError},
    types::DeleteMessageBatchRequestEntry,
};
use url::Url;

use super::{
    EgressDenied, EgressGuard, Redactor,
    aws::{self, AwsLogin, BodyLimit},
    tls::BadAuthority,
};

/// The most messages that SQS gives or deletes in one request.
pub const MESSAGES_PER_REQUEST: usize = 10;
/// The longest that SQS holds a request while the queue is empty.
const LONG_POLL_SECONDS: i32 = 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
/// A message has up to 1 MiB, and JSON adds to that.
const ANSWER_LIMIT: BodyLimit = BodyLimit::OfAll(16 << 20);

/// Where a queue is.
pub struct QueueAddress {
    url: Url,
    /// `None` if the queue is not one of AWS.
    pub aws_region: Option<String>,
}

/// Reads one queue.
pub struct QueueClient {
    client: Client,
    url: String,
    redactor: Redactor,
}

/// A message that has been received. The queue hands it out again unless it is deleted.
pub struct QueueMessage {
    pub id: String,
    pub receipt: String,
    pub body: String,
}

/// Why a client could not be made, or a request failed.
#[derive(Debug, thiserror::Error)]
pub enum SqsError {
    #[error(transparent)]
    Denied(#[from] EgressDenied),
    #[error(transparent)]
    BadAuthority(#[from] BadAuthority),
    #[error("spec.notifications.sqs.queueUrl: {0}")]
    BadUrl(#[from] url::ParseError),
    #[error("cannot receive messages: {0}")]
    Receive(String),
    #[error("cannot delete messages: {0}")]
    Delete(String),
}

impl QueueAddress {
    pub fn parse(url: &str) -> Result<Self, SqsError> {
        let url = Url::parse(url)?;
        let region = url.domain().and_then(|host| {
            let host = host.strip_prefix("sqs.")?;
            host.strip_suffix(".amazonaws.com").or_else(|| host.strip_suffix(".amazonaws.com.cn"))
        });
        // Others can have names under that domain too: `sqs.s3.amazonaws.com` would be a bucket.
        let is_region =
            |name: &&str| regex_lite::Regex::new(r"^[a-z]{2}(-[a-z]+)+-[0-9]+$").is_ok_and(|it| it.is_match(name));
        Ok(Self { aws_region: region.filter(is_region).map(str::to_owned), url })
    }
}

impl QueueClient {
    /// It sends nothing yet. `region` is what requests are signed for, unless the queue's URL names one.
    pub fn new(queue: &QueueAddress, region: &str, login: &AwsLogin, guard: &EgressGuard) -> Result<Self, SqsError> {
        guard.check_url(&queue.url)?;
        // A queue of AWS is reached at the SDK's own address for its region, and has a public certificate.
        let endpoint = queue.aws_region.is_none().then_some(&queue.url);
        let authority = endpoint.and(login.authority.as_deref());
        let mut config = aws_sdk_sqs::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws::http_client(endpoint, authority, guard)?)
            .region(Region::new(queue.aws_region.as_deref().unwrap_or(region).to_owned()))
            // The caller tries again, on the backoff of its object.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(REQUEST_TIMEOUT).build())
            .interceptor(BodyLimit::OfErrors)
            .interceptor(ANSWER_LIMIT)
            .identity_cache(login.cache.clone())
            .allow_no_auth();
        config.set_credentials_provider(login.provider.clone());
        config.set_endpoint_url(endpoint.map(|url| url.origin().ascii_serialization()));
        Ok(Self {
            client: Client::from_conf(config.build()),
            url: queue.url.to_string(),
            redactor: login.redactor.clone(),
        })
    }

    /// With `may_wait`, it waits a while for a message if there is none.
    pub async fn receive(&self, may_wait: bool) -> Result<Vec<QueueMessage>, SqsError> {
        let request = self.client.receive_message().queue_url(&self.url);
        let request = request.max_number_of_messages(MESSAGES_PER_REQUEST as i32);
        let answer = request.wait_time_seconds(if may_wait { LONG_POLL_SECONDS } else { 0 }).send().await;
        let messages = answer.map_err(|error| self.error(&error, SqsError::Receive))?.messages.unwrap_or_default();
        let messages = messages.into_iter().map(|message| QueueMessage {
            id: self.redactor.text(message.message_id.unwrap_or_default()),
            receipt: message.receipt_handle.unwrap_or_default(),
            body: message.body.unwrap_or_default(),
        });
        Ok(messages.collect())
    }

    /// Deletes up to [`MESSAGES_PER_REQUEST`] messages.
    pub async fn delete(&self, receipts: &[String]) -> Result<(), SqsError> {
        let entries = receipts.iter().enumerate().map(|(index, receipt)| {
            let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string()).receipt_handle(receipt);
            entry.build().expect("it has both of its fields")
        });
        let request = self.client.delete_message_batch().queue_url(&self.url).set_entries(Some(entries.collect()));
        let answer = request.send().await.map_err(|error| self.error(&error, SqsError::Delete))?;
        match answer.failed.first() {
            Some(failure) => Err(SqsError::Delete(self.redactor.text(format!("the queue answered {}", failure.code)))),
            None => Ok(()),
        }
    }

    fn error<E: ProvideErrorMetadata + Error + 'static>(
        &self,
        error: &SdkError<E, HttpResponse>,
        variant: fn(String) -> SqsError,
    ) -> SqsError {
        aws::describe("the queue", error, &self.redactor).map_or_else(SqsError::Denied, variant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_url_of_sqs_itself_counts_as_one_of_aws() {
        for (host, region) in [
            ("sqs.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("sqs.us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("sqs.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("sqs.s3.amazonaws.com", None),
            ("sqs.s3-us-west-2.amazonaws.com", None),
            ("sqs.eu-west-1.amazonaws.com.example", None),
            ("queues.example", None),
        ] {
            let queue = QueueAddress::parse(&format!("https://{host}/1/events")).unwrap();
            assert_eq!(queue.aws_region.as_deref(), region, "{host}");
        }
    }
}
