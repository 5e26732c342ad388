//! How text from outside becomes a value, and how a value becomes JSON text again, without losing a digit.
//!
//! The API server turns a whole number that does not fit in 64 signed bits into a float, and so changes it. In a
//! [`Value`], such a *large integer* is therefore held as `{"redrive.dev/integer": "DIGITS"}`, which survives being
//! stored. [`parse`] makes that form, expressions read it as a number, and [`to_string`] writes it as one.

use std::borrow::Cow;

use serde::{Serialize, Serializer, ser::Error};
use serde_json::{Number, Value, json, value::RawValue};

use super::sizes;

/// The only key of the object that stands for a large integer.
pub const LARGE_INTEGER_KEY: &str = "redrive.dev/integer";
/// The only key of the object that stands for a part of an output that held a Secret. Its value is that part with the
/// Secret masked, for people to look at. The mark goes wherever the data goes, so no expression takes the mask for data.
const MASKED_KEY: &str = "redrive.dev/masked";
/// What a Secret's value is replaced with.
pub const MASK: &str = "***";
/// A whole number with fewer digits than this always fits.
pub(super) const LARGE_INTEGER_DIGITS: usize = 19;

/// Parses text that must be JSON.
pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    // The second try fails too, and its error has the column as the sender would count it.
    serde_json::from_slice(&with_large_integers_wrapped(json)).or_else(|_| serde_json::from_slice(json))
}

/// The value of text that may or may not be JSON, such as a response's body or a Job's result.
pub fn from_text(text: &str) -> Value {
    let parsed = (!is_number_that_would_change(text)).then(|| parse(text.as_bytes()).ok());
    parsed.flatten().unwrap_or_else(|| text.into())
}

/// What is wrong with text that begins as a JSON object or list, but breaks off or goes wrong inside it.
pub(super) fn damage(text: &str) -> Option<serde_json::Error> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    text.trim_start().starts_with(['{', '[']).then_some(values)?.next()?.err()
}

/// A value as JSON text over several lines, for a person to read.
pub fn to_pretty_string(value: &Value) -> String {
    serde_json::to_string_pretty(&Unwrapped(value)).expect("a Value has only strings as keys")
}

/// A value as JSON text, to be sent or shown.
pub fn to_string(value: &Value) -> String {
    serde_json::to_string(&Unwrapped(value)).expect("a Value has only strings as keys")
}

/// A value as text: a string as it is, and anything else as JSON.
pub fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| to_string(value), str::to_owned)
}

/// Whether two values are equal but for how their numbers are written. The API server gives `1.0` back as `1`.
pub fn is_same_once_stored(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() != other.is_f64() => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same_once_stored(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(key, one)| other.get(key).is_some_and(|other| is_same_once_stored(one, other)))
        }
        _ => one == other,
    }
}

/// Whether all of `text` is a JSON number that would not be printed with the same characters again. `1.10` may be a
/// version and `1234567e12` the name of a commit, so such text is not taken for a number.
pub(super) fn is_number_that_would_change(text: &str) -> bool {
    let text = text.trim_ascii();
    let Ok(number) = text.parse::<Number>() else { return false };
    // A whole number is stored without a fraction, and there is more than one way to write an exponent.
    let is_kept = number.to_string() == text && !text.ends_with(".0") && !text.contains(['e', 'E']);
    !is_kept && !is_large_integer(text)
}

/// The value that stands for the large integer with these digits.
pub(super) fn large_integer(digits: &str) -> Value {
    json!({LARGE_INTEGER_KEY: digits})
}

/// The digits of the large integer that `value` stands for, if it does.
pub fn as_large_integer(value: &Value) -> Option<&str> {
    let fields = value.as_object().filter(|fields| fields.len() == 1)?;
    fields.get(LARGE_INTEGER_KEY)?.as_str().filter(|digits| is_large_integer(digits))
}

/// Marks a string, or an object with some of its keys, as masked.
pub(super) fn masked(shown: Value) -> Value {
    Value::from_iter([(MASKED_KEY, shown)])
}

/// What is left of the part that `value` stands for, if that is masked.
pub(super) fn as_masked(value: &Value) -> Option<&Value> {
    value.as_object().filter(|fields| fields.len() == 1)?.get(MASKED_KEY)
}

pub(super) fn is_large_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    digits.len() >= LARGE_INTEGER_DIGITS
        && !digits.starts_with('0')
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<i64>().is_err()
}

/// The same JSON, with each large integer in the form that can be stored. It is copied only if it holds one.
///
/// This is done to the text, because serde_json has already rounded a number by the time that it hands it over.
pub(super) fn with_large_integers_wrapped(json: &[u8]) -> Cow<'_, [u8]> {
    let mut wrapped = Vec::new();
    let mut copied = 0;
    let mut rest = json;
    while let [first, after @ ..] = rest {
        let start = json.len() - rest.len();
        rest = match first {
            b'"' => sizes::after_string(after),
            b'-' | b'0'..=b'9' => {
                let length = rest.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
                if let Some(digits) = str::from_utf8(&rest[..length]).ok().filter(|number| is_large_integer(number)) {
                    wrapped.extend_from_slice(&json[copied..start]);
                    wrapped.extend_from_slice(large_integer(digits).to_string().as_bytes());
                    copied = start + length;
                }
                &rest[length..]
            }
            _ => after,
        };
    }
    if wrapped.is_empty() {
        return Cow::Borrowed(json);
    }
    wrapped.extend_from_slice(&json[copied..]);
    Cow::Owned(wrapped)
}

/// A value that is serialized with its large integers as numbers.
struct Unwrapped<'a>(&'a Value);

impl Serialize for Unwrapped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(digits) = as_large_integer(self.0) {
            return serde_json::from_str::<&RawValue>(digits).map_err(S::Error::custom)?.serialize(serializer);
        }
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Unwrapped)),
            Value::Object(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, Unwrapped(value)))),
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::simulate::seeded;

    #[test]
    fn a_bare_number_stays_text_unless_it_prints_back_the_same() {
        for text in ["1.10", "007", "1234567e12", "1e21", "1E5", "1.0", "-0", "0.0000001", "1e999", "1.10\n", "", "[1"]
        {
            assert_eq!(from_text(text), json!(text));
        }
        for (text, value) in [
            ("42\n", json!(42)),
            ("-1.5", json!(-1.5)),
            ("true", json!(true)),
            ("null", json!(null)),
            (r#""a\/b""#, json!("a/b")),
            ("[1.10]", json!([1.1])),
            ("9223372036854775807", json!(i64::MAX)),
            ("-9223372036854775808", json!(i64::MIN)),
            ("9223372036854775808", large_integer("9223372036854775808")),
        ] {
            assert_eq!(from_text(text), value, "{text}");
        }
    }

    #[test]
    fn only_the_spelling_of_a_number_may_differ_between_values_that_are_the_same_once_stored() {
        let value = json!({"a": [1.0, i64::MAX]});
        assert!(is_same_once_stored(&value, &json!({"a": [1, i64::MAX]})));
        for other in [
            json!({"a": [2, i64::MAX]}),
            json!({"a": ["1", i64::MAX]}),
            json!({"a": [1, i64::MAX - 1]}),
            json!({"a": [1]}),
            json!({"b": [1, i64::MAX]}),
            json!({"a": [1, i64::MAX], "b": 1}),
        ] {
            assert!(!is_same_once_stored(&value, &other) && !is_same_once_stored(&other, &value), "{other}");
        }
    }

    #[test]
    fn only_whole_numbers_outside_strings_are_wrapped() {
        let text = r#"["\"18446744073709551616",0.18446744073709551616,18446744073709551616e1,18446744073709551616.5]"#;
        assert_eq!(parse(text.as_bytes()).unwrap(), serde_json::from_str::<Value>(text).unwrap());
        assert!(parse(b"[018446744073709551616]").is_err());
        assert_eq!(parse(b"[18446744073709551616,]").unwrap_err().column(), 23);
    }

    #[test]
    fn an_object_that_only_resembles_a_large_integer_is_written_as_it_is() {
        for digits in ["7", "1844674407370955161600, \"admin\": true"] {
            assert_eq!(to_string(&large_integer(digits)), large_integer(digits).to_string());
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn every_whole_number_keeps_its_digits(digits in "-?[1-9]([0-9]{17,20}|[0-9]{0,400})") {
            for text in [digits.clone(), format!(r#"{{"a":[{digits},"x",{digits}]}}"#)] {
                prop_assert_eq!(to_string(&from_text(&text)), text);
            }
        }
    }
}
