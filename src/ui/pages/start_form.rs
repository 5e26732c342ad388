//! The form that starts a run of a template, and the params that it stands for.

use maud::{Markup, html};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{
    api::{ExecutionTemplate, ExecutionTemplateSpec},
    engine::{
        self,
        form::{self, FieldKind, FormField},
        params,
    },
    server::form_fields,
    ui::{Visit, parts, visit::FIELD_PREFIX},
};

/// Changes exactly when the form does.
pub fn form_version(template: &ExecutionTemplate) -> String {
    hex::encode(&Sha256::digest(json!(form_schema(&template.spec)).to_string())[..8])
}

/// `paramsSchema`, with each default of the template. A param that the schema gives no type has that of its default.
fn form_schema(template: &ExecutionTemplateSpec) -> Map<String, Value> {
    let mut schema = template.params_schema.clone().unwrap_or_default();
    let mut properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    // A schema's own default is never applied to a run, but it is a good value to start from.
    for (name, default) in &template.params {
        let Some(property) = properties.entry(name).or_insert_with(|| json!({})).as_object_mut() else { continue };
        let type_ = match default {
            _ if engine::json::as_large_integer(default).is_some() => "integer",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
            Value::String(_) | Value::Null => "string",
        };
        if ["type", "$ref", "enum", "const", "anyOf", "oneOf", "allOf"]
            .iter()
            .all(|keyword| !property.contains_key(*keyword))
        {
            property.insert("type".to_owned(), type_.into());
        }
        if default.as_str().is_some_and(|text| text.len() < 80 && !text.contains('\n')) {
            // This only has the field drawn as one line.
            property.entry("format").or_insert("line".into());
        }
        property.insert("default".to_owned(), default.clone());
    }
    schema.insert("properties".to_owned(), properties.into());
    schema
}

pub fn draw(visit: &Visit, template: &ExecutionTemplate, may_start: bool) -> Markup {
    if params::check_template(&template.spec).is_err() {
        return html! { p.hint { "No run can start until paramsSchema and the defaults have been corrected." } };
    }
    let schema = form_schema(&template.spec);
    parts::form(
        &format!("{}/start", visit.path),
        html! {
            input type="hidden" name="version" value=(form_version(template));
            (form_fields::draw(&form::fields(&schema), FIELD_PREFIX, None))
            @if !template.spec.params.is_empty() { p.hint { "A text field that you empty gets its default." } }
            details {
                summary { "Name and other params" }
                label.field { span.title { "Name" } input name="run" placeholder={ (visit.name) "-…" } autocapitalize="off"; }
                label.field { span.title { "Other params" } textarea name="params" rows="3" placeholder="{\"order\": 17}" spellcheck="false" {} }
            }
            button.primary disabled[!may_start] { "Start" }
            @if !may_start { p.hint { (parts::icon("lock")) " You may not start runs in this namespace." } }
        },
    )
}

/// The params that someone has chosen. A form can only send text, so a field that still shows its default is left out,
/// and the run gets that default exactly.
pub fn chosen_params(mut sent: Map<String, Value>, template: &ExecutionTemplateSpec) -> Map<String, Value> {
    let schema = form_schema(template);
    let fields = form::fields(&schema);
    let (untouched, edited): (Vec<_>, Vec<_>) = fields.iter().partition(|field| {
        let entered = sent.get(field.name).into_iter().flat_map(form::texts).map(str::to_owned).collect();
        template.params.contains_key(field.name)
            && comparable(entered) == comparable(form_fields::shown_values(field, None))
    });
    sent = form::typed(sent, &schema);
    untouched.iter().for_each(|field| _ = sent.remove(field.name));
    for field in edited {
        match (&field.kind, sent.get_mut(field.name)) {
            (FieldKind::AnyOf(_), None) if template.params.contains_key(field.name) => {
                _ = sent.insert(field.name.to_owned(), json!([]))
            }
            (FieldKind::Text, Some(value)) if is_seldom_text(field) => {
                *value = engine::json::from_text(&engine::json::spell(value))
            }
            _ => {}
        }
    }
    sent
}

/// A browser sends boxes in their own order, and has its own line breaks.
fn comparable(texts: Vec<String>) -> Vec<String> {
    let mut texts = Vec::from_iter(
        texts.iter().map(|text| text.replace("\r\n", "\n").replace('\r', "\n")).filter(|text| !text.is_empty()),
    );
    texts.sort();
    texts
}

/// Whether a field that has no one type has bounds, or a default that is no string. What is typed there is read as JSON if it can be.
fn is_seldom_text(field: &FormField) -> bool {
    let has_other_default = field.keyword("default").is_some_and(|default| !default.is_string() && !default.is_null());
    let has_bounds =
        ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"].iter().any(|it| field.keyword(it).is_some());
    field.keyword("type").is_none_or(|type_| type_ != "string") && (has_other_default || has_bounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEMPLATE: &str = r#"
        steps: []
        params: {port: 8080, zones: [us, eu], text: "a\r\nb", either: {a: 1}, nothing: null}
        paramsSchema:
          properties:
            port: {anyOf: [{type: integer}, {type: string}]}
            zones: {type: array, items: {enum: [eu, us]}}
            either: {oneOf: [{type: object}, {type: array}]}
            count: {minimum: 1}"#;

    fn chosen(sent: Value) -> Value {
        chosen_params(serde_json::from_value(sent).unwrap(), &serde_saphyr::from_str(TEMPLATE).unwrap()).into()
    }

    #[test]
    fn an_untouched_form_chooses_nothing() {
        let sent = json!({"port": "8080", "zones": ["eu", "us"], "text": "a\r\nb", "either": "{\"a\":1}", "count": "", "nothing": ""});
        assert_eq!(chosen(sent), json!({}));
    }

    #[test]
    fn what_is_edited_keeps_its_kind() {
        let sent = json!({"port": "81", "text": "5", "either": "[1]", "count": "500"});
        assert_eq!(chosen(sent), json!({"port": 81, "zones": [], "text": "5", "either": [1], "count": 500}));
    }
}
