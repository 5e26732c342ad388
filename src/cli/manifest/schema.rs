//! Checks an object against its CRD's schema. It knows only the keywords that our CRDs use, and describes each problem
//! in words that a person can act on.

use std::collections::{HashMap, HashSet};

use kube::core::ObjectMeta;
use regex_lite::Regex;
use serde_json::{Map, Value, json};

use crate::{
    api::text,
    cli::access,
    engine::{Expr, InvalidSpec, Scope, json::spell},
};

/// Adapts a CRD's schema to manifests: the API server ignores their status, and has its own rules for metadata.
pub fn for_manifests(mut schema: Value) -> Value {
    let metadata = schemars::schema_for!(ObjectMeta).to_value();
    let fields = metadata["properties"].as_object().into_iter().flatten().map(|(name, field)| match &field["type"] {
        Value::Null => (name.clone(), json!({})),
        type_ => (name.clone(), json!({"type": type_, "additionalProperties": field["additionalProperties"]})),
    });
    schema["properties"]["metadata"] = json!({"type": "object", "properties": Map::from_iter(fields)});
    ["apiVersion", "kind", "status"].into_iter().for_each(|field| schema["properties"][field] = json!({}));
    schema
}

pub fn check(object: &Value, schema: &Value) -> Vec<InvalidSpec> {
    let mut checker = SchemaChecker::default();
    checker.value(object, schema, "");
    match object["metadata"]["name"].as_str().map(access::parse_name) {
        Some(Err(problem)) => checker.report("metadata.name", problem.to_string()),
        None if object["metadata"]["generateName"].is_null() => checker.report("metadata", "name is missing"),
        _ => {}
    }
    for (name, value) in object["metadata"]["labels"].as_object().into_iter().flatten() {
        if !is_label(name, value.as_str().unwrap_or_default()) {
            let rule = "a label's name and value each have up to 63 letters and digits, with - _ and . between them";
            checker.report(&format!("metadata.labels.{name}"), rule);
        }
    }
    checker.problems
}

fn is_label(name: &str, value: &str) -> bool {
    let is_word = |text: &str| {
        let is_joint = |c: char| "-_.".contains(c);
        let has_its_letters = text.chars().all(|c| c.is_ascii_alphanumeric() || is_joint(c));
        has_its_letters && text.len() <= 63 && text.trim_matches(is_joint) == text
    };
    let (prefix, name) = name.split_once('/').map_or((None, name), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(|prefix| access::parse_name(prefix).is_ok())
        && !name.is_empty()
        && is_word(name)
        && is_word(value)
}

/// The API server reads a field that is null as one that is left out.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Like [`drop_nulls`], but keeps those in a value of free form, such as a request's body, as the API server does.
pub fn drop_declared_nulls(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(fields) if schema["properties"].is_object() || schema["additionalProperties"].is_object() => {
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields {
                drop_declared_nulls(field, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| drop_declared_nulls(item, &schema["items"])),
        _ => {}
    }
}

/// Walks a value and its schema together, collecting problems. It keeps the patterns that it has compiled.
#[derive(Default)]
struct SchemaChecker {
    problems: Vec<InvalidSpec>,
    patterns: HashMap<String, Option<Regex>>,
}

impl SchemaChecker {
    fn report(&mut self, path: &str, problem: impl Into<String>) {
        let path = path.trim_start_matches('.');
        self.problems.push(InvalidSpec::new(if path.is_empty() { "the object" } else { path }, problem));
    }

    fn value(&mut self, value: &Value, schema: &Value, path: &str) {
        let before = self.problems.len();
        if let Some(problem) = wrong_type(value, schema)
            .or_else(|| self.wrong_form(value, schema))
            .or_else(|| out_of_bounds(value, schema))
        {
            return self.report(path, problem);
        }
        match value {
            Value::Object(fields) => self.fields(fields, schema, path),
            Value::Array(items) => self.items(items, schema, path),
            _ => {}
        }
        // A field that is misspelt would otherwise be reported twice.
        if self.problems.len() == before {
            let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten();
            let broken = rules
                .filter(|rule| breaks(value, rule))
                .map(|rule| rule["message"].as_str().unwrap_or_default().to_owned());
            broken.chain(missing(value, schema)).for_each(|problem| self.report(path, problem));
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>, schema: &Value, path: &str) {
        for (name, field) in fields {
            let path = format!("{path}.{name}");
            match schema["properties"].as_object().map(|known| (known, known.get(name))) {
                Some((_, Some(_))) | None if field.is_null() => {}
                Some((_, Some(schema))) => self.value(field, schema, &path),
                Some((known, None)) => {
                    self.report(
                        &path,
                        format!("unknown field{}", text::did_you_mean(name, known.keys().map(String::as_str))),
                    );
                }
                None if schema["additionalProperties"].is_object() => {
                    self.value(field, &schema["additionalProperties"], &path)
                }
                None => {}
            }
        }
    }

    fn items(&mut self, items: &[Value], schema: &Value, path: &str) {
        let key = schema["x-kubernetes-list-map-keys"][0].as_str();
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate().filter(|_| schema["items"].is_object()) {
            self.value(item, &schema["items"], &format!("{path}[{index}]"));
            if let Some(key) = key.filter(|key| !seen.insert(&item[key])) {
                self.report(&format!("{path}[{index}].{key}"), "an earlier entry has the same");
            }
        }
    }

    fn wrong_form(&mut self, value: &Value, schema: &Value) -> Option<String> {
        if let Some(words) = schema["enum"].as_array().filter(|words| !words.contains(value)) {
            return Some(format!(
                "this must be one of {}",
                Vec::from_iter(words.iter().filter_map(Value::as_str)).join(", ")
            ));
        }
        let pattern = schema["pattern"].as_str()?;
        let regex = self.patterns.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok()).as_ref()?;
        let text = spell(value);
        (!regex.is_match(&text)).then(|| match (pattern.contains("|ms|"), regex.is_match("0")) {
            (true, true) => format!("{value} is not a duration: write it like 500ms, 1h30m, 2d or 0"),
            (true, false) => format!("{value} is not a duration above zero: write it like 500ms, 1h30m or 2d"),
            (false, _) => format!("{value} must match {pattern}"),
        })
    }
}

fn wrong_type(value: &Value, schema: &Value) -> Option<String> {
    let (fits, wanted) = match schema["type"].as_str()? {
        // A number in place of a duration gets a better message from the check of the pattern.
        "string" if value.is_number() && schema["pattern"].as_str().is_some_and(|pattern| pattern.contains("|ms|")) => {
            return None;
        }
        "string" => (
            value.is_string(),
            if value.is_array() || value.is_object() { "a string" } else { "a string; put it in quotes" },
        ),
        "integer" => (value.as_f64().is_some_and(|number| number.fract() == 0.0), "a whole number"),
        "number" => (value.is_number(), "a number"),
        "boolean" => (value.is_boolean(), "true or false"),
        "array" => (value.is_array(), "a list"),
        _ => (value.is_object(), "an object"),
    };
    let fields = Vec::from_iter(required(schema)).join(" and ");
    (!fits).then(|| format!("this must be {wanted}{}{fields}", if fields.is_empty() { "" } else { " with " }))
}

fn out_of_bounds(value: &Value, schema: &Value) -> Option<String> {
    let (size, least, most, verb, unit) = match value {
        Value::Number(number) => (number.as_f64()?, "minimum", "maximum", "be", ""),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", "have", " characters"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", "have", " entries"),
        Value::Object(fields) => (
            fields.values().filter(|field| !field.is_null()).count() as f64,
            "minProperties",
            "maxProperties",
            "have",
            " of its fields",
        ),
        _ => return None,
    };
    match (schema[least].as_f64(), schema[most].as_f64()) {
        (Some(least), _) if schema["exclusiveMinimum"] == true && size <= least => {
            Some(format!("this must be above {least}"))
        }
        (Some(least), _) if size < least => Some(format!("this must {verb} at least {least}{unit}")),
        (_, Some(most)) if size > most => Some(format!("this must {verb} at most {most}{unit}")),
        _ => None,
    }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn missing(value: &Value, schema: &Value) -> Vec<String> {
    let mut problems: Vec<_> =
        required(schema).filter(|name| value[name].is_null()).map(|name| format!("{name} is missing")).collect();
    let choices: Vec<_> = schema["oneOf"].as_array().into_iter().flatten().flat_map(required).collect();
    if !choices.is_empty() && choices.iter().filter(|name| !value[name].is_null()).count() != 1 {
        problems.push(format!("this needs exactly one of {}", choices.join(" and ")));
    }
    problems
}

/// Whether the value breaks a CEL rule. A rule about edits names `oldSelf`, cannot be evaluated here, and so passes.
fn breaks(value: &Value, rule: &Value) -> bool {
    let Ok(rule) = Expr::compile(rule["rule"].as_str().unwrap_or_default(), "") else { return false };
    let mut scope = Scope::new();
    let mut value = value.clone();
    drop_nulls(&mut value);
    scope.bind("self", &value);
    matches!(scope.holds(&rule), Ok(false))
}
