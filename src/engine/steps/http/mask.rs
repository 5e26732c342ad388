//! Keeps the values of a call's Secrets out of what is stored or shown. Servers often echo them, above all in errors.
//!
//! Expressions read the response as it came. What is masked is their result, and the text of messages.

use std::{fmt, ops::Range};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use memchr::memmem;
use percent_encoding::{percent_decode, percent_decode_str};
use serde_json::Value;
use url::{Position, Url};

use crate::{api::text, engine::json};

/// What a Secret's value is replaced with.
pub const MASK: &str = "***";

/// A shorter value, such as `1`, `true` or `prod`, occurs in ordinary data by chance. Masking it in an output would
/// hand later steps wrong data, and would give the value away to anyone who can guess what stood there.
const DISTINCTIVE_BYTES: usize = 6;
/// In a URL that is a secret, a part of this length is taken for a token, and a shorter one for a word like `services`.
const TOKEN_BYTES: usize = 16;
/// Less of a value than this gives nothing away.
const TELLING_PREFIX_BYTES: usize = 3;

/// The secret values of one call, in each form in which they may come back.
#[derive(Clone, Default)]
pub struct SecretMask {
    /// These are masked wherever they occur.
    distinctive: Vec<String>,
    /// These are masked only in messages, which nothing computes with, and only where they stand alone.
    words: Vec<String>,
}

impl fmt::Debug for SecretMask {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(MASK)
    }
}

impl SecretMask {
    pub fn is_empty(&self) -> bool {
        self.distinctive.is_empty() && self.words.is_empty()
    }

    /// Adds a value as it is, as a form or JSON would hold it, and in base64. Percent-encoding has many spellings, so
    /// that is undone in the text instead.
    pub fn add(&mut self, value: &str) {
        let quoted = Value::from(value).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let forms = [
            value.to_owned(),
            value.replace(' ', "+"),
            escaped.to_owned(),
            escaped.replace('/', r"\/"),
            BASE64_STANDARD_NO_PAD.encode(value),
            BASE64_URL_SAFE_NO_PAD.encode(value),
        ];
        // A value such as `Bearer abc` may be echoed without its scheme.
        let last_word = value.rsplit_once(' ').map(|(_, word)| word);
        for form in forms.iter().map(String::as_str).chain(last_word) {
            self.add_form(form, DISTINCTIVE_BYTES);
        }
        if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
            self.add_parts_of(&url);
        }
    }

    /// Adds a header's value. With its prefix before it, even a short one can be told from other data.
    pub fn add_header(&mut self, prefix: &str, value: &str) {
        self.add(value);
        if value.len() < DISTINCTIVE_BYTES && !prefix.is_empty() {
            self.add_form(&format!("{prefix}{value}"), 0);
        }
    }

    /// A server sees a URL in pieces, and so echoes those.
    fn add_parts_of(&mut self, url: &Url) {
        self.add_form(url.host_str().unwrap_or_default(), usize::MAX);
        self.add_form(url[Position::BeforePath..Position::AfterQuery].trim_matches('/'), TOKEN_BYTES);
        for segment in url.path().split('/') {
            self.add_form(&percent_decode_str(segment).decode_utf8_lossy(), TOKEN_BYTES);
        }
        for (_, value) in url.query_pairs() {
            self.add_form(&value, TOKEN_BYTES);
        }
        if let Some(password) = url.password() {
            let decoded = |part| percent_decode_str(part).decode_utf8_lossy();
            self.add_form(&decoded(password), DISTINCTIVE_BYTES);
            let pair = format!("{}:{}", decoded(url.username()), decoded(password));
            self.add_form(&BASE64_STANDARD_NO_PAD.encode(pair), DISTINCTIVE_BYTES);
        }
    }

    fn add_form(&mut self, form: &str, distinctive_bytes: usize) {
        let list = if form.len() >= distinctive_bytes { &mut self.distinctive } else { &mut self.words };
        if !form.is_empty() && !list.iter().any(|known| known == form) {
            list.push(form.to_owned());
        }
    }

    /// Whether `text` could not be stored as it is.
    pub fn finds_secret_in(&self, text: &str) -> bool {
        !find_all(text, &self.distinctive).is_empty()
    }

    /// Masks the strings, the keys and the numbers of a value that is to be stored. Returns whether any was changed.
    pub fn stored(&self, value: &mut Value) -> bool {
        if self.distinctive.is_empty() {
            return false;
        }
        if value.is_number() || json::as_large_integer(value).is_some() {
            let is_secret = self.distinctive.contains(&json::to_string(value));
            if is_secret {
                *value = MASK.into();
            }
            return is_secret;
        }
        let mut is_changed = false;
        match value {
            Value::String(text) => is_changed = self.stored_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| is_changed |= self.stored(item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    is_changed |= self.stored_text(&mut key) | self.stored(&mut field);
                    fields.insert(key, field);
                }
            }
            _ => {}
        }
        is_changed
    }

    fn stored_text(&self, text: &mut String) -> bool {
        let found = find_all(text, &self.distinctive);
        let is_changed = !found.is_empty();
        if is_changed {
            *text = masked(text, found);
        }
        is_changed
    }

    /// Masks text from outside that is to be part of a message.
    pub fn shown(&self, text: &str) -> String {
        let is_word_at = |index: Option<usize>| {
            index.and_then(|index| text.as_bytes().get(index)).is_some_and(u8::is_ascii_alphanumeric)
        };
        let mut found = find_all(text, &self.words);
        found.retain(|range| !is_word_at(range.start.checked_sub(1)) && !is_word_at(Some(range.end)));
        found.extend(find_all(text, &self.distinctive));
        // An error that quotes a long value cuts it short, so only its start is there to be found.
        for (cut, _) in text.match_indices('…') {
            let prefixes = self.distinctive.iter().filter_map(|secret| {
                let mut lengths = (TELLING_PREFIX_BYTES..secret.len().min(cut + 1)).rev();
                lengths.find(|length| text.as_bytes()[..cut].ends_with(&secret.as_bytes()[..*length]))
            });
            found.extend(prefixes.max().map(|length| cut - length..cut));
        }
        masked(text, found)
    }

    /// The start of `text` as one masked line. It is masked before it is cut, so that no value is cut in two.
    pub fn excerpt(&self, text: &str, max_bytes: usize) -> String {
        let start = &text[..text.floor_char_boundary(8 * max_bytes)];
        let ellipsis = if start.len() < text.len() { "…" } else { "" };
        text::excerpt(&self.shown(&format!("{start}{ellipsis}")), max_bytes)
    }
}

/// Where `text` holds any of `values`, whether or not some of their bytes are percent-encoded.
fn find_all(text: &str, values: &[String]) -> Vec<Range<usize>> {
    let search = |bytes: &[u8]| -> Vec<_> {
        let fitting = values.iter().filter(|value| value.len() <= bytes.len());
        fitting.flat_map(|value| memmem::find_iter(bytes, value).map(|start| start..start + value.len())).collect()
    };
    let bytes = text.as_bytes();
    let mut found = search(bytes);
    let is_escape = |at: &usize| bytes.get(at + 1..at + 3).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    // The places in the decoded text whose byte took three in the encoded one.
    let escapes = memchr::memchr_iter(b'%', bytes).filter(is_escape).enumerate().map(|(count, at)| at - 2 * count);
    let escapes: Vec<_> = escapes.collect();
    if !escapes.is_empty() {
        let in_text = |at: usize| at + 2 * escapes.partition_point(|escape| *escape < at);
        let decoded = Vec::from_iter(percent_decode(bytes));
        found.extend(search(&decoded).into_iter().map(|range| in_text(range.start)..in_text(range.end)));
    }
    found
}

/// `text` with one mask in place of each run of overlapping ranges.
fn masked(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut result = String::new();
    let mut done = 0;
    for range in ranges {
        if range.start >= done {
            result += &text[done..text.floor_char_boundary(range.start)];
            result += MASK;
        }
        done = done.max(text.ceil_char_boundary(range.end));
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mask_of(values: &[&str]) -> SecretMask {
        let mut mask = SecretMask::default();
        values.iter().for_each(|value| mask.add(value));
        mask
    }

    fn stored(mask: &SecretMask, mut value: Value) -> Value {
        mask.stored(&mut value);
        value
    }

    #[test]
    fn a_value_is_found_in_each_of_its_encodings() {
        let mask = mask_of(&["p/ss \"wörd\""]);
        for echo in [
            "p/ss \"wörd\"",
            "p%2Fss%20%22w%C3%B6rd%22",
            "p%2fss+%22w%c3%b6rd%22",
            "p/ss%20%22wörd%22",
            r#"p/ss \"wörd\""#,
            r#"p\/ss \"wörd\""#,
            "cC9zcyAid8O2cmQi",
        ] {
            let text = format!("100%25 é%20{echo}%2C");
            assert_eq!(stored(&mask, json!({&text: [&text]})), json!({"100%25 é%20***%2C": ["100%25 é%20***%2C"]}));
        }
    }

    #[test]
    fn a_short_value_leaves_data_alone_and_is_masked_in_messages() {
        let mut mask = mask_of(&["true"]);
        mask.add_header("Key ", "1");
        let data = json!({"id": "a1b", "count": 1, "ok": true, "text": "1 true"});
        assert_eq!(stored(&mask, data.clone()), data);
        assert_eq!(stored(&mask, json!("Key 1")), "***");
        assert_eq!(mask.shown("key '1' of 410 is not true"), "key '***' of 410 is not ***");
    }

    #[test]
    fn a_number_is_masked_only_if_it_is_the_value() {
        assert_eq!(stored(&mask_of(&["471100"]), json!([471_100, 9_471_100])), json!(["***", 9_471_100]));
    }

    #[test]
    fn the_parts_of_a_url_are_masked_but_its_words_stay_in_data() {
        let mask = mask_of(&["https://hooks.example/services/T01/0123456789abcdef"]);
        assert_eq!(stored(&mask, json!("services: no 0123456789abcdef")), "services: no ***");
        assert_eq!(mask.shown("http://hooks.example/services/T01/0123456789abcdef/"), "http://***/***/");
    }

    #[test]
    fn a_value_that_an_error_has_cut_short_is_masked() {
        let token = "0123456789".repeat(300);
        let mask = mask_of(&[&token]);
        assert_eq!(mask.shown(&text::excerpt(&format!("no such key {token}"), 64)), "no such key ***…");
        assert_eq!(mask.excerpt(&format!("bad: {token}"), 160), "bad: ***…");
    }

    #[test]
    fn overlapping_values_leave_nothing_of_either() {
        assert_eq!(mask_of(&["abcdefgh", "efghijkl", "******"]).shown("<abcdefghijkl>"), "<***>");
    }
}
