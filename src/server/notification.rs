//! Reads the keys from a bucket's notification.

use http::StatusCode;
use serde::Deserialize;

use super::ApiError;
use crate::{api::PackReconcileSpec, connect::s3::form_decode};

const MAX_KEYS: usize = 1000;
const MAX_KEY_BYTES: usize = 1024;

/// Our own shape, S3's and MinIO's, or EventBridge's.
#[derive(Deserialize)]
struct Notification {
    keys: Option<Vec<String>>,
    #[serde(rename = "Records")]
    records: Option<Vec<Record>>,
    detail: Option<Change>,
}

#[derive(Deserialize)]
struct Record {
    s3: Change,
}

#[derive(Deserialize)]
struct Change {
    bucket: Bucket,
    object: Object,
}

#[derive(Deserialize)]
struct Bucket {
    name: String,
}

#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    key: String,
}

/// The keys to look at, each once. Those of other buckets, prefixes and suffixes are dropped.
pub fn keys(body: &[u8], spec: &PackReconcileSpec) -> Result<Vec<String>, ApiError> {
    let ours = |change: Change| (change.bucket.name == spec.source.bucket).then_some(change.object.key);
    let mut keys: Vec<_> = match super::json(body)? {
        Notification { keys: Some(keys), .. } => keys,
        Notification { records: Some(records), .. } => {
            records.into_iter().filter_map(|record| form_decode(&ours(record.s3)?)).collect()
        }
        // Looking at a key that does not exist is harmless, so it need not be known whether this one is encoded.
        Notification { detail: Some(change), .. } => {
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
