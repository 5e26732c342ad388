//! Turns JSON into CEL values.

use std::{collections::HashMap, fmt, sync::Arc};

use cel::common::{
    types::{CelBool, CelList, CelMap, CelMapKey, CelNull, CelString},
    value::Val,
};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};

use super::{
    number::{from_digits, from_number},
    unreadable::{PartialMap, Unreadable},
};
use crate::engine::json;

/// A value in the form that expressions read. Converting takes time and memory in proportion to the size, so a value is
/// converted once, and then shared among scopes.
#[derive(Clone, Debug)]
pub struct SharedValue(pub(super) Arc<dyn Val>);

impl SharedValue {
    pub fn from_json(value: &Value) -> Self {
        Self(from_json(value).into())
    }

    /// Converts `value`, with an unreadable value at each of these paths. A path leads through the keys of objects and
    /// the indexes of lists. Its last key need not exist.
    pub fn with_unreadable(value: &Value, parts: &[UnreadablePart]) -> Self {
        Self(with_unreadable(value, &Vec::from_iter(parts), 0).into())
    }
}

/// A part of a value that was left out, and the message for an expression that uses it.
#[derive(Debug)]
pub struct UnreadablePart {
    pub path: Vec<String>,
    pub message: String,
}

/// An object for expressions, built field by field so that a large field is never copied.
pub struct ObjectBuilder(HashMap<CelMapKey<'static>, Box<dyn Val>>);

impl ObjectBuilder {
    /// Starts with the fields of this object.
    pub fn new(fields: &Value) -> Self {
        Self(fields.as_object().map(from_object).unwrap_or_default())
    }

    /// Adds what [`json::from_text`] makes of `text`. It is converted as it is read, because a [`Value`] in between
    /// would take twice as much memory as the result.
    pub fn parsed(self, name: &str, text: &str) -> Self {
        let parsed = (!json::is_number_that_would_change(text)).then(|| parse(text.as_bytes()).ok());
        match parsed.flatten() {
            Some(value) => self.with(name, value),
            None => self.string(name, text.to_owned()),
        }
    }

    /// Whether this field is an object or a list.
    pub fn has_parts(&self, name: &str) -> bool {
        self.0.get(&CelMapKey::from(name.to_owned())).is_some_and(|field| field.as_indexer().is_some())
    }

    pub fn string(self, name: &str, text: String) -> Self {
        self.with(name, Box::new(CelString::from(text)))
    }

    /// Adds a field whose every use fails the expression with `message`.
    pub fn unreadable(self, name: &str, message: &str) -> Self {
        self.with(name, Box::new(Unreadable(message.into())))
    }

    pub fn build(self) -> SharedValue {
        SharedValue(Arc::new(CelMap::from(self.0)))
    }

    fn with(mut self, name: &str, value: Box<dyn Val>) -> Self {
        self.0.insert(CelMapKey::from(name.to_owned()), value);
        self
    }
}

/// Converts JSON text as it reads it.
pub(super) fn parse(text: &[u8]) -> serde_json::Result<Box<dyn Val>> {
    let text = json::with_large_integers_wrapped(text);
    let mut json = serde_json::Deserializer::from_slice(&text);
    let parsed = CelBuilder.deserialize(&mut json)?;
    json.end().map(|()| parsed)
}

/// `parts` are those whose first `depth` keys lead to `value`.
fn with_unreadable(value: &Value, parts: &[&UnreadablePart], depth: usize) -> Box<dyn Val> {
    if parts.is_empty() {
        return from_json(value);
    }
    let mut by_key: HashMap<&str, Vec<&UnreadablePart>> = HashMap::new();
    for part in parts {
        let Some(key) = part.path.get(depth) else { return Box::new(Unreadable(part.message.as_str().into())) };
        by_key.entry(key).or_default().push(part);
    }
    let convert = |key: &str, value| with_unreadable(value, by_key.get(key).map_or(&[], Vec::as_slice), depth + 1);
    match value {
        Value::Array(items) => {
            let items = items.iter().enumerate().map(|(index, item)| convert(&index.to_string(), item));
            Box::new(CelList::from(items.collect::<Vec<_>>()))
        }
        Value::Object(fields) => {
            let absent = by_key.keys().filter(|key| !fields.contains_key(**key)).map(|key| (*key, &Value::Null));
            let fields = fields.iter().map(|(key, value)| (key.as_str(), value)).chain(absent);
            let fields = fields.map(|(key, value)| (CelMapKey::from(key.to_owned()), convert(key, value)));
            Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
        }
        _ => from_json(value),
    }
}

fn from_json(value: &Value) -> Box<dyn Val> {
    if let Some(digits) = json::as_large_integer(value) {
        return from_digits(digits);
    }
    if let Some(shown) = json::as_masked(value) {
        let Value::Object(fields) = shown else { return Box::new(Unreadable::masked()) };
        let mut fields = fields.clone();
        fields.retain(|key, _| !key.contains(json::MASK));
        return Box::new(PartialMap(Arc::new(CelMap::from(from_object(&fields)))));
    }
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => from_number(number),
        Value::String(text) => Box::new(CelString::from(text.clone())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(from_json).collect::<Vec<_>>())),
        Value::Object(fields) => Box::new(CelMap::from(from_object(fields))),
    }
}

fn from_object(fields: &serde_json::Map<String, Value>) -> HashMap<CelMapKey<'static>, Box<dyn Val>> {
    fields.iter().map(|(key, value)| (CelMapKey::from(key.clone()), from_json(value))).collect()
}

/// Builds the same value from JSON text that [`from_json`] would from the parsed text.
#[derive(Clone, Copy)]
struct CelBuilder;

impl<'de> DeserializeSeed<'de> for CelBuilder {
    type Value = Box<dyn Val>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for CelBuilder {
    type Value = Box<dyn Val>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(from_number(&value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(from_number(&value.into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        Ok(from_number(&Number::from_f64(value).ok_or_else(|| E::custom("not a finite number"))?))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut fields: HashMap<CelMapKey<'static>, Self::Value> = HashMap::new();
        while let Some(key) = object.next_key::<String>()? {
            fields.insert(CelMapKey::from(key), object.next_value_seed(self)?);
        }
        if fields.len() == 1
            && let Some(digits) = fields.get(&CelMapKey::from(json::LARGE_INTEGER_KEY))
            && let Some(digits) = digits.downcast_ref::<CelString>().filter(|digits| json::is_large_integer(digits))
        {
            return Ok(from_digits(digits));
        }
        Ok(Box::new(CelMap::from(fields)))
    }
}
