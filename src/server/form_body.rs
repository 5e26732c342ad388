//! Reads `application/x-www-form-urlencoded` text: the body of a form, or a URL's query string.

use http::{HeaderMap, header};
use percent_encoding::percent_decode;
use serde_json::{Map, Value, map::Entry};

use super::ApiError;

/// A field takes far more memory than the two bytes that it can be sent in.
const MAX_FIELDS: usize = 1000;

/// Whether the request says that its body is a form. curl says so by default, even of JSON.
pub fn is_declared(headers: &HeaderMap) -> bool {
    has_type(headers, "application/x-www-form-urlencoded")
}

/// Whether it says that its body is the other kind of form, which is not read.
pub fn is_multipart(headers: &HeaderMap) -> bool {
    has_type(headers, "multipart/form-data")
}

fn has_type(headers: &HeaderMap, wanted: &str) -> bool {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|text| text.split(';').next());
    media_type.is_some_and(|media| media.trim().eq_ignore_ascii_case(wanted))
}

/// The fields by name. Each is a string, or a list of strings if its name occurs more than once.
pub fn parse(encoded: &[u8]) -> Result<Map<String, Value>, ApiError> {
    // The decoder below would replace what is not UTF-8, and so change the data without a word.
    if percent_decode(encoded).decode_utf8().is_err() {
        return Err(ApiError::bad_request("a form or a query string must be encoded as UTF-8"));
    }
    let mut fields = Map::new();
    for (count, (name, value)) in form_urlencoded::parse(encoded).enumerate() {
        if count == MAX_FIELDS {
            return Err(ApiError::bad_request(format!("a form or a query string may have up to {MAX_FIELDS} fields")));
        }
        match fields.entry(name) {
            Entry::Vacant(place) => _ = place.insert(value.into()),
            Entry::Occupied(mut place) => match place.get_mut() {
                Value::Array(earlier) => earlier.push(value.into()),
                first => *first = Value::Array(vec![first.take(), value.into()]),
            },
        }
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_text_and_a_repeated_name_gives_a_list() {
        let fields = parse(b"n=1.10&to=a&who=Zo%C3%AB+%26+co&to=b&&to=c&flag").unwrap();
        assert_eq!(json!(fields), json!({"n": "1.10", "to": ["a", "b", "c"], "who": "Zoë & co", "flag": ""}));
    }

    #[test]
    fn another_encoding_or_too_many_fields_are_refused() {
        assert!(parse(b"who=Zo%EB").unwrap_err().message.contains("UTF-8"));
        assert!(parse("a&".repeat(MAX_FIELDS).as_bytes()).is_ok());
        assert!(parse("a&".repeat(MAX_FIELDS + 1).as_bytes()).unwrap_err().message.contains("1000 fields"));
    }
}
