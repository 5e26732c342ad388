//! The `sql` step with ClickHouse. PostgreSQL parses its queries itself, and a library reads its answers.

use std::{mem::discriminant, sync::LazyLock};

use regex_lite::Regex;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{SECRET, first_line};
use crate::{
    connect::{self, DatabaseAddress, EgressGuard, bounded_errors::ResponseSoFar},
    controllers::execution::sql::{SqlStop, clickhouse::ClickHouseSession},
    engine::steps::sql::clickhouse::ClickHouseQuery,
};

/// The bytes as a query, as the body of an answer, and as a whole answer.
pub fn clickhouse(bytes: &[u8]) -> bool {
    query(bytes) | result(bytes) | head(bytes)
}

/// A value on the first line, and then a query. Outside quotes, the value must change nothing.
fn query(bytes: &[u8]) -> bool {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?:\\.|[^`\\])*`"#).expect("it is valid")
    });
    let (value, query) = first_line(bytes);
    let Ok(query) = ClickHouseQuery::parse(&String::from_utf8_lossy(query), 2) else { return false };
    let outside_quotes = |value: &str| {
        let text = query.with_values(&[json!(value), json!([-1, value, {value: null}])])?;
        Some(QUOTED.replace_all(&text, "''").into_owned())
    };
    assert!(outside_quotes(&value).is_none_or(|sql| Some(sql) == outside_quotes("")));
    query.uses(0)
}

/// A result is JSON, and a message does not show the password.
fn result(bytes: &[u8]) -> bool {
    static SESSION: LazyLock<ClickHouseSession> = LazyLock::new(|| {
        let (url, guard) = (&format!("http://user:{SECRET}@host"), &EgressGuard::new(&[], &[]));
        let address = DatabaseAddress { url, authority: None, identity: None, guard };
        let (client, redactor) = connect::clickhouse::client(&address).expect("the URL is valid");
        ClickHouseSession { client, redactor }
    });
    match SESSION.result(bytes) {
        Ok(json) => {
            assert!(serde_json::from_str::<IgnoredAny>(&json).is_ok(), "{json}");
            true
        }
        Err(SqlStop::Failed { code: Some(_), message, .. } | SqlStop::BadSecret(message)) => {
            assert!(!message.contains(SECRET), "{message}");
            true
        }
        Err(_) => false,
    }
}

/// Whether an answer is a success does not depend on the pieces in which it arrives.
fn head(bytes: &[u8]) -> bool {
    let [whole, split] = [usize::MAX, 1 + bytes.len() % 7].map(|size| {
        let mut response = ResponseSoFar::Head(Vec::new());
        bytes.chunks(size).for_each(|piece| response.add(piece));
        response
    });
    assert_eq!(discriminant(&whole), discriminant(&split));
    !matches!(whole, ResponseSoFar::Head(_))
}
