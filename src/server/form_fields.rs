//! Draws the fields of a schema as the controls of an HTML form, for the page at a callback URL and for the console.

use maud::{Markup, html};
use serde_json::{Map, Value};

use crate::engine::{
    form::{self, FieldKind, FormField},
    json::spell,
};

/// More choices than this get a menu instead of a button each.
const MAX_BUTTONS: usize = 6;
/// A string that may be longer than this gets several lines.
const MAX_LINE_CHARS: u64 = 200;

/// The name of each control is its field's after `prefix`. `entered` is what the form has sent before, if it is shown again.
pub fn draw(fields: &[FormField], prefix: &str, entered: Option<&Map<String, Value>>) -> Markup {
    html! { @for field in fields { (labelled(field, &format!("{prefix}{}", field.name), &shown_values(field, entered))) } }
}

/// What a field holds as the page opens: what was entered before, or else its default.
pub fn shown_values(field: &FormField, entered: Option<&Map<String, Value>>) -> Vec<String> {
    match (entered, field.keyword("default").filter(|default| !default.is_null()), &field.kind) {
        (Some(entered), ..) => entered.get(field.name).into_iter().flat_map(form::texts).map(str::to_owned).collect(),
        (None, Some(Value::Array(defaults)), FieldKind::AnyOf(_)) => defaults.iter().map(spell).collect(),
        (None, default, _) => default.into_iter().map(spell).collect(),
    }
}

fn labelled(field: &FormField, name: &str, values: &[String]) -> Markup {
    let text = |keyword| field.keyword(keyword).and_then(Value::as_str);
    let caption = html! {
        span.title { (text("title").unwrap_or(field.name)) }
        @if !field.is_required { span.hint { " (optional)" } }
        @if let Some(description) = text("description") { span.hint.description { (description) } }
    };
    let buttons = |choices: &[Value], type_: &str, is_required: bool| {
        html! {
            fieldset.field {
                legend { (caption) }
                div.choices {
                    @for choice in choices {
                        @let value = spell(choice);
                        label.choice {
                            input type=(type_) name=(name) value=(value) required[is_required]
                                checked[values.contains(&value)];
                            span { (field.label_of(choice)) }
                        }
                    }
                }
            }
        }
    };
    match &field.kind {
        FieldKind::AnyOf(choices) => buttons(choices, "checkbox", false),
        FieldKind::OneOf(choices) if choices.len() <= MAX_BUTTONS => buttons(choices, "radio", field.is_required),
        _ => html! { label.field { (caption) (control(field, name, values.first().map_or("", String::as_str))) } },
    }
}

/// The browser checks what it can. The schema has the last word.
fn control(field: &FormField, name: &str, value: &str) -> Markup {
    let required = field.is_required;
    let format = field.keyword("format").and_then(Value::as_str);
    let is_short = field.keyword("maxLength").and_then(Value::as_u64).is_some_and(|most| most <= MAX_LINE_CHARS);
    match &field.kind {
        FieldKind::OneOf(choices) => html! {
            select name=(name) required[required] {
                option value="" {}
                @for choice in choices {
                    option value=(spell(choice)) selected[spell(choice) == value] { (field.label_of(choice)) }
                }
            }
        },
        FieldKind::Integer | FieldKind::Number => {
            let [min, max] = ["minimum", "maximum"].map(|keyword| field.keyword(keyword).map(spell));
            let step = if field.kind == FieldKind::Integer { "1" } else { "any" };
            html! { input type="number" name=(name) value=(value) min=[min] max=[max] step=(step) required[required]; }
        }
        FieldKind::Text if is_short || format.is_some() || field.keyword("pattern").is_some() => {
            let (type_, example) = match format {
                Some("date") => ("date", None),
                Some("email") => ("email", None),
                Some("uri") => ("url", None),
                Some("date-time") => ("text", Some("2030-01-31T09:00:00Z")),
                _ => ("text", None),
            };
            html! { input type=(type_) name=(name) value=(value) placeholder=[example] required[required]; }
        }
        // A browser drops a line break that comes right after the tag.
        kind => html! {
            textarea name=(name) rows="3" placeholder=[(*kind == FieldKind::Json).then_some("JSON")] required[required] {
                "\n" (value)
            }
        },
    }
}
