//! Turns JSON into PostgreSQL's values and back. The server does the converting, so every type works, even an
//! extension's, and no digit is lost on the way.
//!
//! A parameter is sent as text, which the server reads as the type that the statement needs there. A result comes only in
//! binary, so its values are sent back as they came, for `to_json` to spell out.

use std::error::Error;

use bytes::BytesMut;
use serde_json::Value;
use tokio_postgres::{
    Client, Row,
    types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked},
};

use super::{ResultWriter, SqlStop};
use crate::engine::{expr::Template, json};

const VALUES_PER_QUERY: usize = 1000;

/// A value of any type, as the protocol carries it.
#[derive(Debug)]
pub struct WireValue {
    /// `None` is NULL.
    bytes: Option<Vec<u8>>,
    format: Format,
}

impl ToSql for WireValue {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.format
    }

    to_sql_checked!();
}

impl FromSql<'_> for WireValue {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self { bytes: Some(raw.to_vec()), format: Format::Binary })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self { bytes: None, format: Format::Binary })
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub fn params(args: &[Value], types: &[Type]) -> Vec<WireValue> {
    let texts = args.iter().zip(types).map(|(arg, type_)| text(arg, type_));
    texts.map(|text| WireValue { bytes: text.map(String::into_bytes), format: Format::Text }).collect()
}

/// The text that the server reads as this value, or `None` for NULL.
fn text(value: &Value, type_: &Type) -> Option<String> {
    match (value, type_.kind()) {
        (Value::Null, _) => None,
        (_, Kind::Domain(base)) => text(value, base),
        (Value::Array(items), Kind::Array(element)) => {
            let quoted = |text: String| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            let item = |item: &Value| {
                let is_dimension = item.is_array() && !is_json(element);
                let text = if is_dimension { text(item, type_) } else { text(item, element).map(quoted) };
                text.unwrap_or_else(|| "NULL".to_owned())
            };
            Some(format!("{{{}}}", Vec::from_iter(items.iter().map(item)).join(",")))
        }
        _ if is_json(type_) => Some(json::to_string(value)),
        // An integer's text must have no point. Rust prints a whole double without one.
        (Value::Number(number), _) if number.is_f64() && [Type::INT2, Type::INT4, Type::INT8].contains(type_) => {
            number.as_f64().map(|double| double.to_string())
        }
        _ => Some(Template::spell(value.clone())),
    }
}

fn is_json(type_: &Type) -> bool {
    *type_ == Type::JSON || *type_ == Type::JSONB
}

/// Adds all values of `rows` to the result.
pub(super) async fn write(client: &Client, rows: &[Row], writer: &mut ResultWriter) -> Result<(), SqlStop> {
    let mut values = Vec::new();
    for row in rows {
        for (index, column) in row.columns().iter().enumerate() {
            let type_ = column.type_();
            if *type_ == Type::RECORD || *type_ == Type::RECORD_ARRAY {
                let advice = "select its fields, or cast it to text";
                return Err(SqlStop::rejected(format!("column {:?} is a record; {advice}", column.name())));
            }
            values.push(if *type_ == Type::VOID {
                (WireValue { bytes: None, format: Format::Binary }, Type::TEXT)
            } else {
                (row.try_get::<_, WireValue>(index)?, type_.clone())
            });
            if values.len() == VALUES_PER_QUERY {
                spell_out(client, std::mem::take(&mut values), writer).await?;
            }
        }
    }
    if values.is_empty() { Ok(()) } else { spell_out(client, values, writer).await }
}

async fn spell_out(client: &Client, values: Vec<(WireValue, Type)>, writer: &mut ResultWriter) -> Result<(), SqlStop> {
    let (mut calls, mut params) = (Vec::new(), Vec::<(&(dyn ToSql + Sync), Type)>::new());
    for (value, type_) in &values {
        params.push((value, type_.clone()));
        calls.push(format!("to_json(${}{})", params.len(), cast(type_)));
    }
    let query = format!("SELECT unnest(ARRAY[{}])::text", calls.join(","));
    for row in client.query_typed(&query, &params).await? {
        writer.push(row.try_get::<_, Option<&str>>(0)?.unwrap_or("null"))?;
    }
    Ok(())
}

/// As a JSON number, a `numeric` would be rounded to a double. So it stays text, and so does a row, which may hold one.
fn cast(type_: &Type) -> &'static str {
    match type_.kind() {
        Kind::Domain(base) => cast(base),
        Kind::Array(element) if !cast(element).is_empty() => "::text[]",
        Kind::Composite(_) => "::text",
        _ if *type_ == Type::NUMERIC => "::text",
        _ => "",
    }
}
