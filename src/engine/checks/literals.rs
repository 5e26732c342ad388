//! Checks the values that are written out in a spec.

use serde_json::{Number, Value};

use super::Gravity;
use crate::api::text;

/// Visits each number in `value` that Kubernetes cannot store as it was written, with its path.
pub fn visit_rounded_numbers(value: &Value, path: &mut String, visitor: &mut impl FnMut(&str, Gravity)) {
    let mut visit_part = |name: &[&str], part| {
        let length = path.len();
        path.extend(name.iter().copied());
        visit_rounded_numbers(part, path, visitor);
        path.truncate(length);
    };
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| visit_part(&[&format!("[{index}]")], item));
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| visit_part(&[".", &text::excerpt(name, 64)], field))
        }
        Value::Number(number) => rounding(number).into_iter().for_each(|gravity| visitor(path, gravity)),
        _ => {}
    }
}

/// A number that is a float already may have been meant as one, like `1e20`.
fn rounding(number: &Number) -> Option<Gravity> {
    let is_large = !number.is_i64() && number.as_f64()?.abs() >= 2f64.powi(63);
    is_large.then_some(if number.is_u64() { Gravity::Certain } else { Gravity::Likely })
}

/// Whether no value could make a URL of this, because the text before its first expression has no scheme.
pub fn lacks_scheme(url: &str) -> bool {
    let Some((start, _)) = url.split_once("${{") else { return false };
    let start = start.trim_start().to_ascii_lowercase();
    !["http:", "https:"].iter().any(|scheme| start.starts_with(scheme) || scheme.starts_with(&start))
}
