//! What a bucket holds, and what it says of that.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::first_line;
use crate::{
    api::Format,
    connect::s3::{ObjectHead, form_decode, headers::decode_words},
    controllers::pack::{
        format,
        keys::{KeyFilter, partition_of},
        notification,
    },
};

/// The bytes as a whole pack, and as the footer of a pack whose checksum is right.
pub fn dmi(bytes: &[u8]) -> bool {
    let place = [192, bytes.len() as u64].map(u64::to_le_bytes).concat();
    let checksum = crc32fast::hash(bytes);
    let whole = [&[0; 192], bytes, b"DMIFTR\0\0\x01\0\0\0", &place, &checksum.to_le_bytes(), &[0; 32]].concat();
    pack(Format::DmiPack, bytes) | pack(Format::DmiPack, &whole)
}

pub fn pack(format: Format, bytes: &[u8]) -> bool {
    let hash = "0".repeat(64);
    let user = [("dmi-format", "dmi-pack-v1"), ("dmi-pack-id", "p"), ("dmi-record-count", "1"), ("dmi-sha256", &hash)];
    let user_metadata = user.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let head = ObjectHead { key: "p".to_owned(), size: bytes.len() as u64, user_metadata, ..ObjectHead::default() };
    let reader = format::reader(format).expect("both formats have one");
    let Ok(place) = format::locate(reader, &head, bytes) else { return false };
    let Ok(index) = reader.decode(&head, &bytes[place.start as usize..place.end as usize], bytes) else { return false };
    for entry in index.entries {
        assert!(entry.byte_offset + entry.byte_length <= place.start);
        assert!(serde_json::from_str::<Value>(&entry.attributes).is_ok());
    }
    true
}

pub fn notified(bytes: &[u8]) -> bool {
    let catalog = json!({"postgres": {"secretRef": {"name": "c"}}});
    let spec = json!({"source": {"bucket": "b", "prefix": "v1/"}, "format": "Parquet", "catalog": catalog});
    let spec = serde_json::from_value(spec).expect("it is a spec");
    let keys = notification::keys(bytes, &spec).unwrap_or_default();
    assert!(keys.is_sorted_by(|a, b| a < b));
    assert!(keys.iter().all(|key| key.starts_with("v1/") && key.ends_with(".parquet") && !key.contains('\0')));
    !keys.is_empty()
}

/// A glob on the first line, and then a key. The key also serves as the value of a partition, and of metadata.
pub fn object_key(bytes: &[u8]) -> bool {
    let (glob, key) = first_line(bytes);
    let key = &*String::from_utf8_lossy(key);
    let encoded = utf8_percent_encode(key, NON_ALPHANUMERIC).to_string();
    assert_eq!(form_decode(&encoded).as_deref(), Some(key));
    for word in [format!("B?{}", BASE64_STANDARD.encode(key)), format!("Q?{}", encoded.replace('%', "="))] {
        assert_eq!(decode_words(&format!("a =?UTF-8?{word}?= b")), format!("a {key} b"));
    }
    assert!(key.contains("=?") || decode_words(key) == key);
    // PostgreSQL cannot store U+0000.
    assert_eq!(partition_of(&format!("dt={encoded}/a"))["dt"], key.replace('\0', "\u{fffd}"));
    let partition = partition_of(key);
    assert!(partition.iter().all(|(name, value)| !name.contains('\0') && !value.as_str().unwrap_or("").contains('\0')));

    let catalog = json!({"postgres": {"secretRef": {"name": "c"}}});
    let source = json!({"bucket": "b", "prefix": "v1/", "include": [glob]});
    let spec = serde_json::from_value(json!({"source": source, "format": "Parquet", "catalog": catalog}));
    let Ok(filter) = KeyFilter::new(&spec.expect("it is a spec")) else { return false };
    assert!(!filter.covers(key) || (key.starts_with("v1/") && key.ends_with(".parquet")));
    let is_decoded = decode_words(key) != key || form_decode(key).is_some_and(|plain| plain != key);
    filter.is_work_file(key) || filter.covers(key) || is_decoded
}
