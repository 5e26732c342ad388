//! Reads the text in a store's headers. One object with an accent in its metadata must not fail each pass.

use aws_sdk_s3::{
    config::{ConfigBag, Intercept, RuntimeComponents, interceptors::BeforeDeserializationInterceptorContextMut},
    error::BoxError,
};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use encoding_rs::{Encoding, mem::decode_latin1};
use percent_encoding::percent_decode_str;

/// The SDK refuses an answer with a header that is not UTF-8, or with user metadata that is repeated. This reads the
/// one as Latin-1, which is what HTTP once prescribed, and joins the other with commas, as AWS does.
#[derive(Debug)]
pub(super) struct ReadableHeaders;

impl Intercept for ReadableHeaders {
    fn name(&self) -> &'static str {
        "ReadableHeaders"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let headers = context.response_mut().headers_mut();
        let is_repeated = |name: &str| name.starts_with("x-amz-meta-") && headers.get_all_bytes(name).nth(1).is_some();
        let unreadable =
            headers.iter_bytes().filter(|(name, value)| str::from_utf8(value).is_err() || is_repeated(name));
        let mut names: Vec<_> = unreadable.map(|(name, _)| name.to_owned()).collect();
        names.dedup();
        for name in names {
            let text = |bytes| str::from_utf8(bytes).map_or_else(|_| decode_latin1(bytes), Into::into);
            let value = Vec::from_iter(headers.get_all_bytes(&name).map(text)).join(",");
            headers.try_insert(name, value)?;
        }
        Ok(())
    }
}

/// Decodes the words of RFC 2047, such as `=?UTF-8?B?w6k=?=`, in which AWS returns metadata that is not ASCII. Anything
/// else is kept as it is.
pub(crate) fn decode_words(value: &str) -> String {
    let mut text = String::with_capacity(value.len());
    let mut follows_encoded = false;
    for (index, word) in value.split(' ').enumerate() {
        let decoded = decode_word(word);
        // The space between two encoded words is not part of the text.
        if index > 0 && !(follows_encoded && decoded.is_some()) {
            text.push(' ');
        }
        text.push_str(decoded.as_deref().unwrap_or(word));
        follows_encoded = decoded.is_some();
    }
    text
}

fn decode_word(word: &str) -> Option<String> {
    let (charset, rest) = word.strip_prefix("=?")?.strip_suffix("?=")?.split_once('?')?;
    let bytes = match rest.split_once('?')? {
        ("B" | "b", data) => STANDARD_NO_PAD.decode(data.trim_end_matches('=')).ok()?,
        // This is percent-encoding with other signs.
        ("Q" | "q", data) => {
            percent_decode_str(&data.replace('%', "%25").replace('=', "%").replace('_', " ")).collect()
        }
        _ => return None,
    };
    let charset = Encoding::for_label_no_replacement(charset.as_bytes())?;
    charset.decode_without_bom_handling_and_without_replacement(&bytes).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoded_words_are_decoded_and_all_else_is_kept() {
        for (value, expected) in [
            ("=?UTF-8?B?WsO8cmljaA==?=", "Zürich"),
            ("=?iso-8859-1?q?caf=E9_100%25=5F?=", "café 100%25_"),
            ("to =?UTF-8?Q?=C3=A9?= =?UTF-8?Q?t=C3=A9?= now", "to été now"),
        ] {
            assert_eq!(decode_words(value), expected);
        }
        for value in ["", " two  spaces ", "a=?b", "=?=", "=?klingon?Q?a?=", "=?UTF-8?B?!?=", "=?UTF-8?Q?=FF?="] {
            assert_eq!(decode_words(value), value);
        }
    }
}
