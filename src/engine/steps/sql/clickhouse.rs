//! Puts a step's values into a ClickHouse query, as literals. Old servers have no parameters of their own.
//!
//! A literal keeps a value from becoming SQL only where the server reads SQL, and not inside quotes or a comment. So the
//! query is split by the server's rules, and whatever those rules differ on between versions is refused.

use serde_json::Value;

use crate::engine::{json, sizes};

/// How the names of the formats begin in which an INSERT can carry text that is not SQL.
const DATA_FORMATS: [&str; 10] =
    ["JSON", "NDJSON", "CSV", "TSV", "TSKV", "TABSEPARATED", "LINEAS", "RAW", "CUSTOMSEP", "REGEXP"];

/// A query that has been split at its placeholders.
#[derive(Debug)]
pub struct ClickHouseQuery {
    /// For each placeholder, the text before it and the index of its value.
    parts: Vec<(String, usize)>,
    end: String,
    pub is_insert: bool,
}

impl ClickHouseQuery {
    /// The error says what is wrong with `query`.
    pub fn parse(query: &str, arg_count: usize) -> Result<Self, String> {
        let (mut parts, mut text, mut words) = (Vec::new(), String::new(), Vec::new());
        let (mut rest, mut has_ended) = (query, false);
        while let Some(first) = rest.chars().next() {
            let (token, after) = rest.split_at(token_length(rest, first)?);
            rest = after;
            // After VALUES, old servers take a comment for data.
            let is_comment = ["--", "//", "/*"].iter().any(|start| token.starts_with(start));
            if is_comment || first.is_whitespace() {
                text += if is_comment { " " } else { token };
                continue;
            }
            if token == ";" {
                has_ended = true;
                continue;
            }
            // The server would run an INSERT, and pass over the rest without a word.
            if has_ended {
                return Err("something follows the semicolon; write one statement in each step".to_owned());
            }
            if let Some(digits) = token.strip_prefix('$') {
                let number = digits.parse::<usize>().map_err(|_| "write a value as $1, and text in single quotes")?;
                if !(1..=arg_count).contains(&number) {
                    return Err(format!("it uses {token}, but args has no such value"));
                }
                parts.push((std::mem::take(&mut text), number - 1));
                continue;
            }
            text += token;
            words.push(token.to_ascii_uppercase());
        }
        let is_format =
            |name: &str| DATA_FORMATS.iter().any(|start| name.trim_start_matches(['"', '`']).starts_with(start));
        if words.windows(2).any(|pair| pair[0] == "FORMAT" && is_format(&pair[1])) {
            return Err("leave out FORMAT; rows are inserted with VALUES or SELECT".to_owned());
        }
        Ok(Self { parts, end: text, is_insert: words.first().is_some_and(|word| word == "INSERT") })
    }

    pub fn uses(&self, arg: usize) -> bool {
        self.parts.iter().any(|(_, index)| *index == arg)
    }

    /// Returns `None` if the values make it too large.
    pub fn with_values(&self, args: &[Value]) -> Option<String> {
        let mut query = String::new();
        for (text, index) in &self.parts {
            // Without the spaces, a minus sign before a negative number would begin a comment.
            query += &format!("{text} {} ", literal(&args[*index]));
            if query.len() > 2 * sizes::REQUEST_BYTES {
                return None;
            }
        }
        Some(query + &self.end)
    }
}

/// The length of the word, quoted text, comment or single character that `rest` begins with.
fn token_length(rest: &str, first: char) -> Result<usize, &'static str> {
    let is_of_word = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$');
    match first {
        '\'' | '"' | '`' => {
            let mut letters = rest.char_indices().skip(1);
            while let Some((at, letter)) = letters.next() {
                if letter == first {
                    return Ok(at + 1);
                } else if letter == '\\' {
                    letters.next();
                }
            }
            Err("a quote is not closed")
        }
        _ if rest.starts_with("--") || rest.starts_with("//") => Ok(rest.find('\n').unwrap_or(rest.len())),
        _ if rest.starts_with("/*") => {
            let end = rest[2..].find("*/").filter(|end| !rest[2..end + 3].contains("/*"));
            end.map(|end| end + 4).ok_or("a /* comment is not closed, or has another inside it")
        }
        '#' => Err("begin a comment with --, and not with #"),
        '\u{2018}' | '\u{201c}' => Err("use straight quotes, and not curly ones"),
        _ if is_of_word(first) => Ok(rest.find(|letter: char| !is_of_word(letter)).unwrap_or(rest.len())),
        _ => Ok(first.len_utf8()),
    }
}

fn literal(value: &Value) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\0', r"\0"));
    if let Some(digits) = json::as_large_integer(value) {
        // The server reads a number that does not fit in 64 bits as a float.
        return if digits.parse::<u64>().is_ok() { digits.to_owned() } else { quoted(digits) };
    }
    match value {
        Value::Null => "NULL".to_owned(),
        Value::Bool(holds) => u8::from(*holds).to_string(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(literal)).join(",")),
        Value::Object(_) => quoted(&json::to_string(value)),
    }
}
