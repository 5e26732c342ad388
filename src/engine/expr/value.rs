//! Turns JSON into CEL values.

use std::{collections::HashMap, fmt, sync::Arc};

use cel::common::{
    types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
    value::Val,
};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};

/// What a Secret's value is replaced with.
pub const MASK: &str = "***";

/// Replaces the values of Secrets in some text with [`MASK`].
pub type Redact = dyn Fn(String) -> String + Send + Sync;

/// A value in the form that expressions read. Converting takes time and memory in proportion to the size, so a value is
/// converted once, and then shared among scopes.
#[derive(Clone, Debug)]
pub struct SharedValue(pub(super) Arc<dyn Val>);

impl SharedValue {
    pub fn from_json(value: &Value) -> Self {
        Self(from_json(value).into())
    }

    /// The object `fields`, with one more field that is given as JSON text and has its Secrets taken out by `redact`.
    ///
    /// The text is converted as it is read. A [`Value`] in between would take twice as much memory as the result.
    pub fn with_json_text(
        fields: &Value,
        name: &str,
        text: &[u8],
        redact: Option<&Redact>,
    ) -> serde_json::Result<Self> {
        let mut json = serde_json::Deserializer::from_slice(text);
        let parsed = CelBuilder(redact).deserialize(&mut json)?;
        json.end()?;
        let mut fields = fields.as_object().map(from_object).unwrap_or_default();
        fields.insert(CelMapKey::from(name.to_owned()), parsed);
        Ok(Self(Arc::new(CelMap::from(fields))))
    }
}

fn from_json(value: &Value) -> Box<dyn Val> {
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

/// Every whole number is an `int`. The API server stores `1.0` as `1`, and a value must not change
/// its type between the reconcile that records it and the next.
fn from_number(number: &Number) -> Box<dyn Val> {
    let double = number.as_f64().unwrap_or(f64::NAN);
    let whole = (double.fract() == 0.0 && double.abs() < i64::MAX as f64).then_some(double as i64);
    match number.as_i64().or(whole) {
        Some(int) => Box::new(CelInt::from(int)),
        None => Box::new(CelDouble::from(double)),
    }
}

/// Builds the same value from JSON text that [`from_json`] would from the parsed and redacted text.
#[derive(Clone, Copy)]
struct CelBuilder<'a>(Option<&'a Redact>);

impl CelBuilder<'_> {
    fn text(self, text: String) -> String {
        match self.0 {
            Some(redact) => redact(text),
            None => text,
        }
    }

    fn number(self, number: Number) -> Box<dyn Val> {
        let is_secret = self.0.is_some_and(|redact| redact(number.to_string()) == MASK);
        if is_secret { Box::new(CelString::from(MASK.to_owned())) } else { from_number(&number) }
    }
}

impl<'de> DeserializeSeed<'de> for CelBuilder<'_> {
    type Value = Box<dyn Val>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for CelBuilder<'_> {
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
        Ok(self.number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(self.number(value.into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        Ok(self.number(Number::from_f64(value).ok_or_else(|| E::custom("not a finite number"))?))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(self.text(text.to_owned()))))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut fields = HashMap::new();
        while let Some(key) = object.next_key()? {
            fields.insert(CelMapKey::from(self.text(key)), object.next_value_seed(self)?);
        }
        Ok(Box::new(CelMap::from(fields)))
    }
}
