//! Reads the keys of changed objects from a bucket's notification, in each of the shapes that senders use.

use http::StatusCode;
use serde::Deserialize;

use super::ApiError;
use crate::{api::PackReconcileSpec, connect::s3::form_decode};

const MAX_KEYS: usize = 1000;
const MAX_KEY_BYTES: usize = 1024;

/// A notification in any known shape: our own has `keys`, S3's and MinIO's `Records`, and EventBridge's `detail`.
#[derive(Deserialize)]
struct NotificationBody {
    keys: Option<Vec<String>>,
    #[serde(rename = "Records")]
    records: Option<Vec<S3Record>>,
    detail: Option<S3Change>,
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

/// The keys to look at, each once. Those of other buckets, prefixes and suffixes are dropped.
pub fn keys(body: &[u8], spec: &PackReconcileSpec) -> Result<Vec<String>, ApiError> {
    let ours = |change: S3Change| (change.bucket.name == spec.source.bucket).then_some(change.object.key);
    let mut keys: Vec<_> = match super::json(body)? {
        NotificationBody { keys: Some(keys), .. } => keys,
        NotificationBody { records: Some(records), .. } => {
            records.into_iter().filter_map(|record| form_decode(&ours(record.s3)?)).collect()
        }
        // Looking at a key that does not exist is harmless, so it need not be known whether this one is encoded.
        NotificationBody { detail: Some(change), .. } => {
            ours(change).into_iter().flat_map(|key| [form_decode(&key), Some(key)]).flatten().collect()
        }
        _ => return Err(ApiError::bad_request("the body must have keys, Records or detail")),
    };
    if keys.len() > MAX_KEYS {
        return Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a notification may name at most {MAX_KEYS} keys"),
        ));
    }
    keys.retain(|key| !key.is_empty() && spec.covers(key));
    if keys.iter().any(|key| key.len() > MAX_KEY_BYTES || key.contains('\0')) {
        return Err(ApiError::bad_request(format!("keys: a key has at most {MAX_KEY_BYTES} bytes, and no U+0000")));
    }
    keys.sort();
    keys.dedup();
    Ok(keys)
}
