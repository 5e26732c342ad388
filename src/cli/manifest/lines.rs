//! Finds the line on which each field of a YAML document is written, so that a finding can point at it.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// The fields or items of one YAML value. Each has its part of a path (`.name` or `[0]`) and the line of its key.
#[derive(Default)]
pub struct FieldLines(Vec<(String, Spanned<Self>)>);

impl FieldLines {
    /// The line of the field with this path, or of the nearest one above it that is written.
    pub fn of(&self, path: &str) -> Option<u64> {
        self.within(&format!(".{path}"))
    }

    fn within(&self, path: &str) -> Option<u64> {
        let rest = |part: &str| path.strip_prefix(part).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
        let matches = self.0.iter().filter_map(|(part, inner)| Some((rest(part)?, inner)));
        let (rest, inner) = matches.min_by_key(|(rest, _)| rest.len())?;
        inner.value.within(rest).or(Some(inner.referenced.line()))
    }

    /// The lines of each object in a `List`.
    pub fn items(self) -> impl Iterator<Item = Spanned<Self>> {
        self.0
            .into_iter()
            .filter(|(part, _)| part == ".items")
            .flat_map(|(_, items)| items.value.0)
            .map(|(_, item)| item)
    }
}

impl<'de> Deserialize<'de> for FieldLines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),+) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for FieldLines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push((format!("[{}]", self.0.len()), item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", key.value), Spanned::new(value, key.referenced, key.defined)));
        }
        Ok(self)
    }
}
