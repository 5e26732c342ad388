//! Keeps the values of a call's Secrets out of what is stored or shown. Servers often echo them, above all in errors.
//!
//! Expressions read the response as it came. What is masked is their result, and the text of messages. A part of a
//! result that has been masked is marked as such, so that a later expression fails on it instead of using the mask.

use std::{fmt, ops::Range};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::{Position, Url};

use super::echo::find_all;
use crate::{
    api::text,
    engine::json::{self, MASK},
};

/// A shorter value, such as `1`, `true` or `prod`, occurs in ordinary data by chance. Masking it in an output would
/// keep that data from later steps, and would give the value away to anyone who can guess what stood there.
const DISTINCTIVE_BYTES: usize = 6;
/// In a URL that is a secret, a part of this length is taken for a token, and a shorter one for a word like `services`.
const TOKEN_BYTES: usize = 16;
/// Less of a value than this gives nothing away.
const TELLING_PREFIX_BYTES: usize = 3;
/// What follows one of these words is a credential, however short it is.
const SCHEMES: [&str; 3] = ["bearer", "basic", "token"];

/// The secret values of one call, in each form in which they may come back.
#[derive(Clone, Default)]
pub struct SecretMask {
    /// These are masked wherever they occur.
    distinctive: Vec<String>,
    /// These are masked only in messages and in the answer to a failed call, and only where they stand alone.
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
        forms.iter().for_each(|form| self.add_form(form, DISTINCTIVE_BYTES));
        // A value such as `Bearer abc` may be echoed without its scheme. `Acme Corporation` is no such value.
        if let Some((start, word)) = value.rsplit_once(' ') {
            let is_scheme = SCHEMES.iter().any(|scheme| start.trim().eq_ignore_ascii_case(scheme));
            let is_token = is_scheme || word.contains(|c: char| !c.is_alphabetic());
            self.add_form(word, if is_token { DISTINCTIVE_BYTES } else { TOKEN_BYTES });
        }
        if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
            self.add_parts_of(&url);
        }
    }

    /// Adds a value that may be a secret, but may as well be an ordinary part of responses, such as a user's name.
    pub fn add_word(&mut self, value: &str) {
        self.add_form(value, usize::MAX);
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
        // With its slashes, a path is not likely to be a word of something else.
        if url.path().len() <= TOKEN_BYTES {
            self.add_form(&percent_decode_str(url.path().trim_end_matches('/')).decode_utf8_lossy(), DISTINCTIVE_BYTES);
        }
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
        !self.distinctive.is_empty() && self.mask_parts(value, false)
    }

    /// Like [`Self::stored`], for the answer to a call that has failed. That is where a server most likely quotes the
    /// request, so all is masked that would be in a message.
    pub fn stored_failure(&self, value: &mut Value) -> bool {
        !self.is_empty() && self.mask_parts(value, true)
    }

    fn mask_parts(&self, value: &mut Value, with_words: bool) -> bool {
        let mask = |text: &str| {
            let found = if with_words { self.find_shown(text) } else { find_all(text, &self.distinctive) };
            (!found.is_empty()).then(|| masked(text, found))
        };
        let is_number = value.is_number() || json::as_large_integer(value).is_some();
        let mut has_masked_part = false;
        let shown = match value {
            _ if is_number => self.distinctive.contains(&json::to_string(value)).then(|| MASK.into()),
            Value::String(text) => mask(text).map(Value::String),
            Value::Array(items) => {
                items.iter_mut().for_each(|item| has_masked_part |= self.mask_parts(item, with_words));
                None
            }
            Value::Object(fields) => {
                let mut has_masked_key = false;
                for (key, mut field) in std::mem::take(fields) {
                    has_masked_part |= self.mask_parts(&mut field, with_words);
                    // A key is seldom an echo, so one that is a short word, such as `error`, is left alone.
                    let found = find_all(&key, &self.distinctive);
                    has_masked_key |= !found.is_empty();
                    fields.insert(masked(&key, found), field);
                }
                has_masked_key.then(|| value.take())
            }
            _ => None,
        };
        let Some(shown) = shown else { return has_masked_part };
        *value = json::masked(shown);
        true
    }

    /// Masks text from outside that is to be part of a message.
    pub fn shown(&self, text: &str) -> String {
        masked(text, self.find_shown(text))
    }

    fn find_shown(&self, text: &str) -> Vec<Range<usize>> {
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
        found
    }

    /// The start of `text` as one masked line. It is masked before it is cut, so that no value is cut in two.
    pub fn excerpt(&self, text: &str, max_bytes: usize) -> String {
        let start = &text[..text.floor_char_boundary(8 * max_bytes)];
        let ellipsis = if start.len() < text.len() { "…" } else { "" };
        text::excerpt(&self.shown(&format!("{start}{ellipsis}")), max_bytes)
    }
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

    fn marked(shown: &str) -> Value {
        json::masked(shown.into())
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
            r"p/ss \u0022w\u00f6rd\u0022",
            r#"p\\/ss \\\"w\\u00F6rd\\\""#,
            r"p%2Fss\u0020%22w%C3%B6rd%22",
            "cC9zcyAid8O2cmQi",
        ] {
            let (text, shown) = (format!(r"100%25 é\n\x%20{echo}%2C"), r"100%25 é\n\x%20***%2C");
            assert_eq!(stored(&mask, json!({&text: [&text]})), json::masked(json!({shown: [marked(shown)]})));
        }
    }

    #[test]
    fn a_short_value_leaves_data_alone_and_is_masked_in_messages() {
        let mut mask = mask_of(&["true"]);
        mask.add_header("Key ", "1");
        let data = json!({"id": "a1b", "count": 1, "ok": true, "text": "1 true"});
        assert_eq!(stored(&mask, data.clone()), data);
        assert_eq!(stored(&mask, json!("Key 1")), marked("***"));
        assert_eq!(mask.shown("key '1' of 410 is not true"), "key '***' of 410 is not ***");
    }

    #[test]
    fn a_number_is_masked_only_if_it_is_the_value() {
        assert_eq!(stored(&mask_of(&["471100"]), json!([471_100, 9_471_100])), json!([marked("***"), 9_471_100]));
    }

    #[test]
    fn the_parts_of_a_url_are_masked_but_its_words_stay_in_data() {
        let mask = mask_of(&["https://hooks.example/services/T01/0123456789abcdef"]);
        assert_eq!(stored(&mask, json!("services: no 0123456789abcdef")), marked("services: no ***"));
        assert_eq!(mask.shown("http://hooks.example/services/T01/0123456789abcdef/"), "http://***/***/");
    }

    #[test]
    fn a_short_path_is_masked_as_a_whole_and_its_parts_too_in_a_failure() {
        let mask = mask_of(&["http://host/hook/Ab3dE9xQ2"]);
        assert_eq!(stored(&mask, json!(["POST /hook/Ab3dE9xQ2", "hook"])), json!([marked("POST ***"), "hook"]));
        let mut failure = json!({"hook": "no Ab3dE9xQ2", "code": 7});
        mask.stored_failure(&mut failure);
        assert_eq!(failure, json!({"hook": marked("no ***"), "code": 7}));
    }

    #[test]
    fn the_last_word_of_a_value_is_masked_in_data_only_if_it_looks_like_a_credential() {
        let mask = mask_of(&["Acme Corporation", "bearer letters", "SSWS 00abc1"]);
        let data = json!(["Other Corporation", "letters", "00abc1"]);
        assert_eq!(stored(&mask, data), json!(["Other Corporation", marked("***"), marked("***")]));
    }

    #[test]
    fn a_character_that_takes_two_escapes_is_found() {
        assert_eq!(mask_of(&["p&ss😀word"]).shown(r"\ud83d <p\u0026ss\ud83d\ude00word> \u00"), r"\ud83d <***> \u00");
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

    #[test]
    fn a_short_word_is_masked_in_messages_only_where_it_stands_alone() {
        let mut mask = SecretMask::default();
        mask.add_word("ann");
        assert_eq!(mask.shown("ann, anna and joann"), "***, anna and joann");
        assert_eq!(stored(&mask, json!("ann")), json!("ann"));
    }

    #[test]
    fn a_value_deep_inside_an_object_counts_as_masked() {
        assert!(mask_of(&["hunter22"]).stored(&mut json!({"a": {"b": "hunter22"}, "c": 1})));
    }
}
