//! Finds a value in text in which some of its characters may be percent-encoded, or escaped for JSON.

use std::ops::Range;

use memchr::memmem;
use percent_encoding::percent_decode;

/// An error often quotes JSON inside JSON, and a gateway may wrap that once more.
const JSON_LEVELS: usize = 3;

/// Given text that begins with an escape, appends what that stands for, and returns its length.
type Unescape = fn(&[u8], &mut Vec<u8>) -> Option<usize>;

/// Where `text` holds any of `values`.
pub fn find_all(text: &str, values: &[String]) -> Vec<Range<usize>> {
    if values.is_empty() { Vec::new() } else { find_escaped(text.as_bytes(), values, JSON_LEVELS) }
}

fn find_escaped(text: &[u8], values: &[String], json_levels: usize) -> Vec<Range<usize>> {
    let search = |bytes: &[u8]| -> Vec<_> {
        let fitting = values.iter().filter(|value| value.len() <= bytes.len());
        fitting.flat_map(|value| memmem::find_iter(bytes, value).map(|start| start..start + value.len())).collect()
    };
    let mut found = search(text);
    found.extend(find_decoded(text, b'%', percent_escape, search));
    if json_levels > 0 {
        found.extend(find_decoded(text, b'\\', json_escape, |plain| find_escaped(plain, values, json_levels - 1)));
    }
    found
}

/// Undoes the escapes that begin with `sign`, searches the result, and says where in `text` the finds are.
fn find_decoded(
    text: &[u8],
    sign: u8,
    unescape: Unescape,
    search: impl Fn(&[u8]) -> Vec<Range<usize>>,
) -> Vec<Range<usize>> {
    let mut plain = Vec::new();
    // Where each escape ends, in `plain` and in `text`.
    let mut ends = Vec::new();
    let mut copied = 0;
    for at in memchr::memchr_iter(sign, text) {
        if at >= copied {
            plain.extend_from_slice(&text[copied..at]);
            copied = at;
            if let Some(length) = unescape(&text[at..], &mut plain) {
                copied += length;
                ends.push((plain.len(), copied));
            }
        }
    }
    if ends.is_empty() {
        return Vec::new();
    }
    plain.extend_from_slice(&text[copied..]);
    let in_text = |at: usize| {
        let (plain_end, text_end) = ends[..ends.partition_point(|(end, _)| *end <= at)].last().unwrap_or(&(0, 0));
        text_end + at - plain_end
    };
    search(&plain).into_iter().map(|range| in_text(range.start)..in_text(range.end)).collect()
}

fn percent_escape(text: &[u8], plain: &mut Vec<u8>) -> Option<usize> {
    let escape = text.get(..3).filter(|escape| escape[1..].iter().all(u8::is_ascii_hexdigit))?;
    plain.extend(percent_decode(escape));
    Some(escape.len())
}

fn json_escape(text: &[u8], plain: &mut Vec<u8>) -> Option<usize> {
    let length = match text {
        // A character beyond U+FFFF takes two escapes.
        [_, b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..] => 12,
        [_, b'u', ..] => 6,
        _ => 2,
    };
    let character: char = serde_json::from_slice(&[b"\"", text.get(..length)?, b"\""].concat()).ok()?;
    plain.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    Some(length)
}
