//! Turns JSON into CEL values.

use std::collections::HashMap;

use cel::common::{
    types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
    value::Val,
};
use serde_json::{Number, Value};

pub fn from_json(value: &Value) -> Box<dyn Val> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => from_number(number),
        Value::String(text) => Box::new(CelString::from(text.clone())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(from_json).collect::<Vec<_>>())),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (CelMapKey::from(key.clone()), from_json(value)));
            Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
        }
    }
}

/// Every whole number is an `int`. The API server stores `1.0` as `1`, and a value must not change
/// its type between the drive that records it and the next.
fn from_number(number: &Number) -> Box<dyn Val> {
    let double = number.as_f64().unwrap_or(f64::NAN);
    let whole = (double.fract() == 0.0 && double.abs() < i64::MAX as f64).then_some(double as i64);
    match number.as_i64().or(whole) {
        Some(int) => Box::new(CelInt::from(int)),
        None => Box::new(CelDouble::from(double)),
    }
}
