//! Reads an `event.schema` as a form: which fields it has, and what values their text stands for.
//!
//! A form can send only text. Text that is not of its field's type stays as it is, so that the schema refuses it by name.

use serde_json::{Map, Number, Value};

use super::json::{self, spell};

/// How far references are followed. A schema that has not been checked may refer to itself.
const MAX_DEPTH: usize = 10;

/// One property of the schema.
pub struct FormField<'a> {
    pub name: &'a str,
    pub is_required: bool,
    pub kind: FieldKind,
    schema: PropertySchema<'a>,
}

/// What a field takes.
#[derive(Debug, PartialEq)]
pub enum FieldKind {
    /// One of these values. A boolean is one of true and false.
    OneOf(Vec<Value>),
    /// A list of any of these values.
    AnyOf(Vec<Value>),
    Integer,
    Number,
    Text,
    /// Any other list, or an object, written as JSON.
    Json,
}

/// The schema of one value, together with the whole schema, in which its `$ref` is looked up.
#[derive(Clone, Copy)]
struct PropertySchema<'a> {
    own: &'a Map<String, Value>,
    root: &'a Map<String, Value>,
    /// How many schemas lead to it.
    depth: usize,
}

impl<'a> PropertySchema<'a> {
    fn get(self, keyword: &str) -> Option<&'a Value> {
        self.own.get(keyword).or_else(|| self.referred()?.get(keyword)).or_else(|| self.wrapped()?.get(keyword))
    }

    fn referred(self) -> Option<Self> {
        let (section, name) = self.own.get("$ref")?.as_str()?.strip_prefix("#/")?.split_once('/')?;
        self.inner(self.root.get(section)?.get(name)?)
    }

    /// The one schema in its `anyOf`, `oneOf` or `allOf`, apart from null. Generators write an optional field that way.
    fn wrapped(self) -> Option<Self> {
        let listed = ["anyOf", "oneOf", "allOf"].iter().find_map(|keyword| self.own.get(*keyword)?.as_array())?;
        let mut others = listed.iter().filter(|schema| schema["type"] != "null");
        self.inner(others.next().filter(|_| others.next().is_none())?)
    }

    /// Its alternatives, if each is a `const`. That is how JSON Schema gives titles to choices.
    fn constants(self) -> Option<&'a Vec<Value>> {
        let listed = self.get("oneOf").or_else(|| self.get("anyOf"))?.as_array()?;
        listed.iter().all(|schema| schema.get("const").is_some()).then_some(listed)
    }

    fn items(self) -> Option<Self> {
        self.inner(self.get("items")?)
    }

    fn inner(self, schema: &'a Value) -> Option<Self> {
        Some(Self { own: schema.as_object().filter(|_| self.depth < MAX_DEPTH)?, depth: self.depth + 1, ..self })
    }

    /// Of several types, the first that is not null.
    fn type_name(self) -> Option<&'a str> {
        texts(self.get("type")?).find(|name| *name != "null")
    }

    fn choices(self) -> Option<Vec<Value>> {
        let listed = self.get("enum").and_then(Value::as_array).cloned();
        let listed = listed.or_else(|| Some(self.constants()?.iter().map(|it| it["const"].clone()).collect()));
        let listed = listed.or_else(|| Some(vec![self.get("const")?.clone()]));
        listed.or_else(|| (self.type_name()? == "boolean").then(|| vec![true.into(), false.into()]))
    }

    fn kind(self) -> FieldKind {
        if let Some(choices) = self.choices() {
            return FieldKind::OneOf(choices);
        }
        match self.type_name() {
            Some("integer") => FieldKind::Integer,
            Some("number") => FieldKind::Number,
            Some("array") => self.items().and_then(Self::choices).map_or(FieldKind::Json, FieldKind::AnyOf),
            Some("object") => FieldKind::Json,
            _ => FieldKind::Text,
        }
    }
}

impl<'a> FormField<'a> {
    /// The value of a keyword in its schema, such as `title`.
    pub fn keyword(&self, keyword: &str) -> Option<&'a Value> {
        self.schema.get(keyword)
    }

    /// What one of its choices is called.
    pub fn label_of(&self, choice: &Value) -> String {
        let constants = self.schema.items().unwrap_or(self.schema).constants().into_iter().flatten();
        let title = constants.filter(|it| it["const"] == *choice).find_map(|it| it["title"].as_str());
        match (title, choice) {
            (Some(title), _) => title.to_owned(),
            (None, Value::Bool(true)) => "Yes".to_owned(),
            (None, Value::Bool(false)) => "No".to_owned(),
            (None, other) => spell(other),
        }
    }

    fn value_of(&self, text: &str) -> Value {
        // A browser sends each line break as two characters.
        let with_plain_breaks = |text: &str| text.replace("\r\n", "\n");
        let value = match &self.kind {
            FieldKind::OneOf(choices) | FieldKind::AnyOf(choices) => {
                choices.iter().find(|choice| with_plain_breaks(&spell(choice)) == with_plain_breaks(text)).cloned()
            }
            FieldKind::Integer | FieldKind::Number => number(text.trim()),
            FieldKind::Json => json::parse(text.as_bytes()).ok(),
            FieldKind::Text => Some(with_plain_breaks(text).into()),
        };
        value.unwrap_or_else(|| text.into())
    }
}

/// Whether the schema is that of an object, which is all that a form can send.
pub fn can_be_filled(schema: &Map<String, Value>) -> bool {
    let whole = PropertySchema { own: schema, root: schema, depth: 0 };
    whole.get("type").is_none_or(|types| texts(types).any(|name| name == "object"))
}

/// The required fields in the order of `required`, and then the others by name. Kubernetes does not keep the order of
/// `properties`.
pub fn fields(schema: &Map<String, Value>) -> Vec<FormField<'_>> {
    static ANYTHING: std::sync::LazyLock<Map<String, Value>> = std::sync::LazyLock::new(Map::new);
    let whole = PropertySchema { own: schema, root: schema, depth: 0 };
    let required = Vec::from_iter(whole.get("required").into_iter().flat_map(texts));
    let properties = whole.get("properties").and_then(Value::as_object).unwrap_or(&ANYTHING);
    let mut optional = Vec::from_iter(properties.keys().map(String::as_str).filter(|name| !required.contains(name)));
    optional.sort_unstable();
    let names = required.iter().map(|name| (*name, true)).chain(optional.into_iter().map(|name| (name, false)));
    let fields = names.map(|(name, is_required)| {
        let own = properties.get(name).and_then(Value::as_object).unwrap_or(&ANYTHING);
        let schema = PropertySchema { own, ..whole };
        FormField { name, is_required, kind: schema.kind(), schema }
    });
    fields.collect()
}

/// What a form has sent, with each field of the schema as its type. One that was left empty is left out.
pub fn typed(mut sent: Map<String, Value>, schema: &Map<String, Value>) -> Map<String, Value> {
    for field in fields(schema) {
        let entered = sent.remove(field.name).unwrap_or_default();
        let mut values =
            Vec::from_iter(texts(&entered).filter(|text| !text.is_empty()).map(|text| field.value_of(text)));
        let value = match (&field.kind, values.len()) {
            // A form says nothing of boxes that are not ticked.
            (FieldKind::AnyOf(_), 0) if field.is_required => values.into(),
            (_, 0) => continue,
            (FieldKind::AnyOf(_), _) | (_, 2..) => values.into(),
            (_, 1) => values.remove(0),
        };
        sent.insert(field.name.to_owned(), value);
    }
    sent
}

/// The strings of a value that is one string, or a list of them.
pub fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// A browser also allows `007` and `.5`, which JSON does not.
fn number(text: &str) -> Option<Value> {
    let as_json = json::parse(text.as_bytes()).ok().filter(|it| it.is_number() || json::as_large_integer(it).is_some());
    let as_fraction = || Number::from_f64(text.parse().ok().filter(|_| text.contains('.'))?).map(Value::from);
    as_json.or_else(|| text.parse::<i64>().ok().map(Value::from)).or_else(as_fraction)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SCHEMA: &str = "
        required: [ok, tags]
        $defs: {size: {enum: [small, 2]}}
        properties:
          ok: {type: boolean}
          count: {type: [integer, 'null']}
          share: {type: number}
          version: {type: string}
          size: {$ref: '#/$defs/size'}
          tags: {type: array, items: {enum: [a, b]}}
          more: {type: object}";

    fn sent(fields: Value) -> Value {
        typed(serde_json::from_value(fields).unwrap(), &serde_saphyr::from_str(SCHEMA).unwrap()).into()
    }

    #[test]
    fn required_fields_come_first() {
        let schema = serde_saphyr::from_str(SCHEMA).unwrap();
        let names = Vec::from_iter(fields(&schema).iter().map(|field| field.name));
        assert_eq!(names, ["ok", "tags", "count", "more", "share", "size", "version"]);
    }

    #[test]
    fn a_schema_that_refers_to_itself_gives_a_plain_field() {
        let schema = json!({"$defs": {"a": {"$ref": "#/$defs/a"}}, "properties": {"x": {"$ref": "#/$defs/a"}}});
        assert_eq!(fields(schema.as_object().unwrap())[0].kind, FieldKind::Text);
    }

    #[test]
    fn text_takes_the_type_of_its_field() {
        assert_eq!(
            sent(json!({"ok": "false", "count": "007", "share": ".5", "version": "1.10", "size": "2", "tags": "b",
                "more": "{\"a\": 1}", "other": "1"})),
            json!({"ok": false, "count": 7, "share": 0.5, "version": "1.10", "size": 2, "tags": ["b"],
                "more": {"a": 1}, "other": "1"}),
        );
        let digits = "123456789012345678901234567890";
        assert_eq!(json::as_large_integer(&sent(json!({"count": digits}))["count"]), Some(digits));
    }

    #[test]
    fn generated_optional_fields_and_choices_with_titles_are_understood() {
        let schema = json!({"$defs": {"size": {"oneOf": [{"const": 1, "title": "Small"}, {"const": 2}]}}, "properties": {
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "either": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
            "size": {"allOf": [{"$ref": "#/$defs/size"}]},
            "sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}},
        }});
        let fields = fields(schema.as_object().unwrap());
        let sizes = || vec![json!(1), json!(2)];
        let kinds = [FieldKind::Integer, FieldKind::Text, FieldKind::OneOf(sizes()), FieldKind::AnyOf(sizes())];
        assert!(fields.iter().map(|field| &field.kind).eq(&kinds));
        for field in &fields[2..] {
            assert_eq!([field.label_of(&json!(1)), field.label_of(&json!(2))], ["Small", "2"]);
        }
    }

    #[test]
    fn an_empty_field_is_left_out_and_wrong_text_is_left_for_the_schema_to_refuse() {
        assert_eq!(
            sent(json!({"ok": ["true", "false"], "count": "", "share": "NaN", "size": "huge", "version": ""})),
            json!({"ok": [true, false], "share": "NaN", "size": "huge", "tags": []}),
        );
    }
}
