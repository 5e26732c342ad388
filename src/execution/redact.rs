//! Takes the values of Secrets out of a response, since endpoints echo headers, above all in errors.

use serde_json::Value;

pub struct Redactor(Vec<String>);

impl Redactor {
    /// A value such as `Bearer abc` may be echoed without its scheme, so its last word counts too.
    pub fn new(values: Vec<String>) -> Self {
        let last_words = values.iter().filter_map(|value| Some(value.rsplit_once(' ')?.1.to_owned()));
        let mut all: Vec<_> = last_words.chain(values.iter().cloned()).filter(|value| !value.is_empty()).collect();
        all.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(all)
    }

    pub fn text(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| text.replace(secret, "***"))
    }

    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if self.0.is_empty() => value,
            Value::String(text) => Value::String(self.text(text)),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| (self.text(key), self.value(value))).collect()
            }
            Value::Number(number) if self.0.contains(&number.to_string()) => Value::from("***"),
            other => other,
        }
    }
}
