//! Turns the result of an expression into JSON.

use base64::{Engine, prelude::BASE64_STANDARD};
use cel::common::{
    types::{CelList, CelMap, CelOptional, CelString},
    value::{CowVal, Val},
};
use serde_json::{Map, Value};

use super::{ENV, number::LargeInteger, unreadable::PartialMap};
use crate::engine::json;

/// A value that JSON has no form for.
#[derive(Debug, thiserror::Error)]
pub enum NotJson {
    #[error("{0} cannot be written as JSON; was something divided by zero?")]
    NotFinite(f64),
    #[error("a map has the key {0:?} both as a string and as another type, which JSON cannot tell apart")]
    SameKey(String),
    #[error("a value of the type {0} cannot be written as JSON")]
    Type(String),
}

pub fn to_json(value: &dyn Val) -> Result<Value, NotJson> {
    if let Some(text) = value.downcast_ref::<CelString>() {
        Ok(text.inner().into())
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| to_json(item.as_ref())).collect()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map_to_json(map).map(Value::Object)
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(Ok(Value::Null), to_json)
    } else if let Some(LargeInteger(digits)) = value.downcast_ref() {
        Ok(json::large_integer(digits))
    } else if let Some(partial) = value.downcast_ref::<PartialMap>() {
        partial.used(Ok(Value::Null))
    } else {
        scalar_to_json(value)
    }
}

fn map_to_json(map: &CelMap) -> Result<Map<String, Value>, NotJson> {
    let mut fields = Map::new();
    for (key, value) in map.inner() {
        let key = cel::objects::Key::from(key.clone()).to_string();
        if fields.contains_key(&key) {
            return Err(NotJson::SameKey(key));
        }
        fields.insert(key, to_json(value.as_ref())?);
    }
    Ok(fields)
}

fn scalar_to_json(value: &dyn Val) -> Result<Value, NotJson> {
    let unknown = || NotJson::Type(value.get_type().name().to_owned());
    Ok(match cel::Value::try_from(value).map_err(|_| unknown())? {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(holds) => holds.into(),
        cel::Value::Int(int) => int.into(),
        cel::Value::UInt(uint) => {
            i64::try_from(uint).map_or_else(|_| json::large_integer(&uint.to_string()), Value::from)
        }
        cel::Value::Float(double) if double.is_finite() => double.into(),
        cel::Value::Float(double) => return Err(NotJson::NotFinite(double)),
        // A type converts to its name.
        cel::Value::String(name) => name.as_str().into(),
        cel::Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes.as_slice()).into(),
        cel::Value::Timestamp(time) => time.to_rfc3339().into(),
        cel::Value::Duration(_) => {
            let duration = vec![CowVal::Borrowed(value)];
            let string = ENV.find_overload("string", &duration).ok_or_else(unknown)?;
            to_json(string(duration).map_err(|_| unknown())?.as_ref())?
        }
        _ => return Err(unknown()),
    })
}
