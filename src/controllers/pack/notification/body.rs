//! Reads the keys of changed objects from a bucket's notification, in each of the shapes that senders use.

use serde::Deserialize;
use serde_json::Value;

use crate::{api::PackReconcileSpec, connect::s3::form_decode, engine::json};

pub(super) const MAX_KEYS: usize = 1000;
const MAX_KEY_BYTES: usize = 1024;

/// A notification in any known shape: our own has `keys`, S3's and MinIO's `Records`, and EventBridge's `detail`.
#[derive(Deserialize)]
struct NotificationBody {
    keys: Option<Vec<String>>,
    #[serde(rename = "Records")]
    records: Option<Vec<S3Record>>,
    detail: Option<S3Change>,
    /// S3 sends a test event when its notifications are set up.
    #[serde(default, rename = "Event")]
    event: Value,
    /// SNS wraps any of the other shapes, as text.
    #[serde(default, rename = "Type")]
    sns_type: Value,
    #[serde(default, rename = "Message")]
    sns_message: Value,
}

/// One entry of `Records`.
#[derive(Deserialize)]
struct S3Record {
    s3: S3Change,
}

/// Says which object of which bucket has changed.
#[derive(Deserialize)]
struct S3Change {
    bucket: S3Bucket,
    object: S3Object,
}

/// The bucket that a change is in.
#[derive(Deserialize)]
struct S3Bucket {
    name: String,
}

/// The object that has changed. Its key may be form-encoded.
#[derive(Deserialize)]
struct S3Object {
    #[serde(default)]
    key: String,
}

/// Why a notification names no keys that could be looked at.
#[derive(Debug, thiserror::Error)]
pub enum BadNotification {
    #[error("a notification may name at most {MAX_KEYS} keys")]
    TooManyKeys,
    #[error("keys: a key has at most {MAX_KEY_BYTES} bytes, and no U+0000")]
    BadKey,
    #[error("the body is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error(transparent)]
    BadField(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error("the body must have keys, Records or detail, or be an SNS notification whose Message has one of them")]
    UnknownShape,
}

fn parse(body: &[u8]) -> Result<NotificationBody, BadNotification> {
    let value = json::parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))?;
    Ok(serde_path_to_error::deserialize(value)?)
}

/// The keys to look at, each once. Those of other buckets, prefixes and suffixes are dropped.
pub fn keys(body: &[u8], spec: &PackReconcileSpec) -> Result<Vec<String>, BadNotification> {
    let body = match parse(body)? {
        NotificationBody { sns_type, sns_message: Value::String(inner), .. } if sns_type == "Notification" => {
            parse(inner.as_bytes())?
        }
        bare => bare,
    };
    let ours = |change: S3Change| (change.bucket.name == spec.source.bucket).then_some(change.object.key);
    let mut keys: Vec<_> = match body {
        NotificationBody { keys: Some(keys), .. } => keys,
        NotificationBody { records: Some(records), .. } => {
            // A key that does not decode cannot have been encoded.
            records
                .into_iter()
                .filter_map(|record| ours(record.s3))
                .map(|key| form_decode(&key).unwrap_or(key))
                .collect()
        }
        // Looking at a key that does not exist is harmless, so it need not be known whether this one is encoded.
        NotificationBody { detail: Some(change), .. } => {
            ours(change).into_iter().flat_map(|key| [form_decode(&key), Some(key)]).flatten().collect()
        }
        NotificationBody { event, .. } if event == "s3:TestEvent" => Vec::new(),
        _ => return Err(BadNotification::UnknownShape),
    };
    if keys.len() > MAX_KEYS {
        return Err(BadNotification::TooManyKeys);
    }
    keys.retain(|key| !key.is_empty() && spec.may_cover(key));
    if keys.iter().any(|key| key.len() > MAX_KEY_BYTES || key.contains('\0')) {
        return Err(BadNotification::BadKey);
    }
    keys.sort();
    keys.dedup();
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_shape_means_the_same_in_an_sns_envelope() {
        let spec = json!({"source": {"bucket": "b"}, "format": "Opaque", "catalog": {"postgres": {"secretRef": {"name": "s"}}}});
        let spec = serde_json::from_value(spec).unwrap();
        let read = |body: &Value| keys(body.to_string().as_bytes(), &spec).ok().map(|keys| keys.join(","));
        let change = |key: &str| json!({"bucket": {"name": "b"}, "object": {"key": key}});
        for (body, expected) in [
            (json!({"Records": [{"s3": change("a+b%2B")}]}), Some("a b+")),
            (json!({"Records": [{"s3": change("50%ff")}]}), Some("50%ff")),
            (json!({"detail": change("a")}), Some("a")),
            (json!({"keys": ["a"], "Type": 7, "Message": {}, "Event": []}), Some("a")),
            (json!({"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "b"}), Some("")),
            (json!({"Event": "other"}), None),
        ] {
            let envelope = json!({"Type": "Notification", "TopicArn": "arn", "Message": body.to_string()});
            assert_eq!((read(&body).as_deref(), read(&envelope).as_deref()), (expected, expected), "{body}");
        }
        assert_eq!(read(&json!({"Type": "SubscriptionConfirmation", "Message": "You have chosen"})), None);
    }
}
