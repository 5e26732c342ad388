//! Runs a statement in ClickHouse.
//!
//! There is no transaction, so a statement that was sent may have had its effect, or a part of it. Only `exactlyOnce`
//! changes a setting, because a read-only user may change none.

use clickhouse::{Client, error::Error};
use hyper_util::client::legacy;
use serde::Deserialize;
use serde_json::{Number, Value, value::RawValue};

use super::{RESULT_ROWS, ResultWriter, SqlAttempt, SqlStop};
use crate::{
    api::text,
    connect::{self, EgressDenied, Redactor},
    engine::{
        sizes::JSON_DEPTH,
        steps::sql::{SqlDialect, SqlFault, SqlRows},
    },
};

/// The codes of an unknown user, a wrong or missing password, and an address that the user may not come from.
const LOGIN_REFUSED: [u32; 5] = [192, 193, 194, 195, 516];
/// Errors that come before the statement runs: in its syntax, its names and its rights, or because the server is full.
const BEFORE_RUNNING: [u32; 10] = [16, 46, 47, 60, 62, 81, 115, 164, 202, 497];
const UNKNOWN_SETTING: u32 = 115;

/// A client, with the connection that it keeps alive.
pub struct ClickHouseSession {
    pub(crate) client: Client,
    pub(crate) redactor: Redactor,
}

/// An answer in the format `JSONCompact`.
#[derive(Deserialize)]
struct CompactAnswer<'a> {
    meta: Vec<CompactColumn>,
    #[serde(borrow)]
    data: Vec<Vec<&'a RawValue>>,
    /// An error that came after the first rows.
    exception: Option<String>,
}

/// One column of a [`CompactAnswer`].
#[derive(Deserialize)]
struct CompactColumn {
    name: String,
    #[serde(rename = "type")]
    type_: String,
}

/// What a column's type says about how to write its values. It is read once, since a type may be as long as the rows.
#[derive(Clone, Copy)]
struct ClickHouseType {
    /// How many levels of arrays are around each value.
    arrays: usize,
    is_integer: bool,
    has_decimal: bool,
}

pub(super) async fn run(attempt: &mut SqlAttempt<'_>) -> Result<SqlRows, SqlStop> {
    let slot = attempt.sender.clickhouse.slot(attempt.namespace, &attempt.address).await;
    attempt.has_slot = true;
    let session = match slot.take() {
        Some(session) => session,
        None => {
            let (client, redactor) = connect::clickhouse::client(&attempt.address)?;
            ClickHouseSession { client, redactor }
        }
    };
    let result = session.execute(attempt).await;
    slot.keep(session);
    result
}

impl ClickHouseSession {
    async fn execute(&self, attempt: &mut SqlAttempt<'_>) -> Result<SqlRows, SqlStop> {
        let statement = attempt.statement;
        let mut query = self.client.query_raw(&statement.text);
        if let Some(once) = &statement.once {
            query = query
                .with_setting("insert_deduplication_token", once.key.as_str())
                .with_setting("insert_deduplicate", "1")
                .with_setting("async_insert", "0");
        }
        attempt.begin_to_act()?;
        let mut cursor = query.fetch_bytes("JSONCompact").map_err(|error| self.failure(&error, attempt))?;
        let mut body = Vec::new();
        while let Some(chunk) = cursor.next().await.map_err(|error| self.failure(&error, attempt))? {
            attempt.make_room(body.len() + chunk.len()).await?;
            body.extend_from_slice(&chunk);
        }
        let json = self.result(&body)?;
        attempt.make_room(json.len()).await?;
        Ok(attempt.rows(json, false))
    }

    pub(crate) fn result(&self, body: &[u8]) -> Result<String, SqlStop> {
        if body.trim_ascii().is_empty() {
            return Ok(ResultWriter::new(&[])?.finish(None));
        }
        let unusable = || SqlStop::rejected("ClickHouse's answer is not a table in JSON; leave out FORMAT".to_owned());
        let Ok(answer) = serde_json::from_slice::<CompactAnswer>(body) else {
            // A server that fails after its first rows appends the error to them.
            let text = String::from_utf8_lossy(body);
            return Err(text.rfind("Code: ").map_or_else(unusable, |start| self.exception(&text[start..])));
        };
        if let Some(exception) = &answer.exception {
            return Err(self.exception(exception));
        }
        if answer.data.len() > RESULT_ROWS {
            return Err(SqlStop::too_large());
        }
        let mut writer = ResultWriter::new(&Vec::from_iter(answer.meta.iter().map(|column| column.name.as_str())))?;
        let types = Vec::from_iter(answer.meta.iter().map(|column| ClickHouseType::parse(&column.type_)));
        for row in &answer.data {
            if row.len() != answer.meta.len() {
                return Err(unusable());
            }
            for (value, type_) in row.iter().zip(&types) {
                writer.push(&type_.and_then(|type_| type_.exact(value.get())).ok_or_else(unusable)?)?;
            }
        }
        Ok(writer.finish(Some(answer.data.len() as u64)))
    }

    fn failure(&self, error: &Error, attempt: &mut SqlAttempt<'_>) -> SqlStop {
        if let Some(denied) = EgressDenied::behind(error) {
            return SqlStop::Denied(denied.clone());
        }
        let Error::BadResponse(body) = error else {
            let mut of_client = connect::causes(error).filter_map(|cause| cause.downcast_ref::<legacy::Error>());
            attempt.may_have_acted = !of_client.any(legacy::Error::is_connect);
            let words = self.redactor.text(connect::root_cause(error));
            return SqlStop::unavailable(format!("the connection to ClickHouse failed: {words}"));
        };
        // Some versions wrap the error in the format that was asked for.
        let wrapped: Value = serde_json::from_str(body).unwrap_or_default();
        let exception = wrapped["exception"].as_str().unwrap_or(body.as_str());
        attempt.may_have_acted =
            is_remote(exception) || !code_of(exception).is_some_and(|code| BEFORE_RUNNING.contains(&code));
        if attempt.statement.once.is_some() && code_of(exception) == Some(UNKNOWN_SETTING) {
            return self.exception(&format!("{exception}; exactlyOnce needs ClickHouse 22.2 or later"));
        }
        self.exception(exception)
    }

    fn exception(&self, exception: &str) -> SqlStop {
        let message = format!("ClickHouse answered {}", text::excerpt(&self.redactor.text(exception.to_owned()), 300));
        // An answer with no code comes from a proxy.
        let Some(code) = code_of(exception) else { return SqlStop::unavailable(message) };
        if LOGIN_REFUSED.contains(&code) && !is_remote(exception) {
            return SqlStop::BadSecret(message);
        }
        let fault = SqlFault::of_code(SqlDialect::ClickHouse, &code.to_string());
        SqlStop::Failed { fault, code: Some(code.to_string()), message }
    }
}

/// Whether the error comes from another shard or from a view, and so perhaps after a part has been written.
fn is_remote(exception: &str) -> bool {
    exception.contains("Received from") || exception.contains("while pushing to view")
}

fn code_of(exception: &str) -> Option<u32> {
    exception.split_once("Code: ")?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

impl ClickHouseType {
    /// Returns `None` if the type has more levels of arrays than an output may have.
    fn parse(mut type_: &str) -> Option<Self> {
        let mut arrays = 0;
        while let Some((wrapper @ ("Array" | "Nullable" | "LowCardinality"), rest)) = type_.split_once('(') {
            arrays += usize::from(wrapper == "Array");
            type_ = rest.strip_suffix(')')?;
        }
        let bits = type_.trim_start_matches('U').strip_prefix("Int");
        let is_integer = bits.is_some_and(|bits| bits.parse::<u16>().is_ok());
        (arrays <= JSON_DEPTH).then(|| Self { arrays, is_integer, has_decimal: type_.contains("Decimal(") })
    }

    /// The JSON of a value in a result. Whether the server quotes wide integers and decimals depends on its version and
    /// its settings. Here an integer is always a number, and a decimal is always text, which nothing rounds.
    fn exact(self, json: &str) -> Option<String> {
        if let Some(arrays) = self.arrays.checked_sub(1) {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let items = items.iter().map(|item| Self { arrays, ..self }.exact(item.get()));
            return Some(format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(",")));
        }
        Some(if self.is_integer && json.starts_with('"') {
            // Any other text would become a part of the JSON around it.
            Some(json.trim_matches('"')).filter(|digits| digits.parse::<Number>().is_ok())?.to_owned()
        } else if self.has_decimal && json != "null" && !json.starts_with('"') {
            Value::from(json).to_string()
        } else {
            json.to_owned()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exact(json: &str, type_: &str) -> Option<String> {
        ClickHouseType::parse(type_)?.exact(json)
    }

    #[test]
    fn an_integer_is_a_number_and_a_decimal_is_text() {
        let wide = "[[\"-170141183460469231731687303715884105728\",null,1]]";
        assert_eq!(exact(wide, "Array(Array(Nullable(Int128)))"), Some(wide.replace('"', "")));
        assert_eq!(exact("1.10", "LowCardinality(Nullable(Decimal(9, 2)))").unwrap(), r#""1.10""#);
        assert_eq!(exact(r#"{"a":["1"]}"#, "Map(String, Array(Int64))").unwrap(), r#"{"a":["1"]}"#);
    }

    #[test]
    fn text_in_an_integer_column_is_refused() {
        for json in [r#"["1,2"]"#, r#"[""]"#, r#"["1]}"]"#, r#"["1\""]"#] {
            assert_eq!(exact(json, "Array(UInt64)"), None, "{json}");
        }
    }

    #[test]
    fn a_deeply_nested_type_is_read_without_recursion_and_its_arrays_are_limited() {
        let nested = |wrapper: &str| format!("{}Int8{}", wrapper.repeat(100_000), ")".repeat(100_000));
        assert_eq!(exact("1", &nested("Nullable(")).unwrap(), "1");
        assert_eq!(exact("[]", &nested("Array(")), None);
    }
}
