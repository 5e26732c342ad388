//! Finds what the text of steps mentions: params, and the outputs of other steps.
//!
//! This serves advice and warnings. It works on steps that do not compile, and it may find a mention in text that only
//! looks like an expression.

use std::{collections::BTreeSet, sync::LazyLock};

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::api::{Execution, Step, text};

/// A pattern for `steps.NAME.output`, however the name is quoted.
fn output_of(step: &Step) -> String {
    format!(r"steps\W+{}\W+output", regex_lite::escape(&step.name))
}

/// All that can read a step's output: the other steps, and `spec.output`.
fn readers(execution: &Execution) -> Value {
    json!([execution.sections(), execution.output()])
}

/// Whether an expression reads the output of the step at this position.
pub fn is_output_read(execution: &Execution, step: usize) -> bool {
    let pattern = Regex::new(&output_of(execution.step(step)));
    pattern.is_ok_and(|pattern| pattern.is_match(&readers(execution).to_string()))
}

/// The paths into an `event` step's data that appear in its own expressions or in those that read its output.
pub fn event_data_read(execution: &Execution, step: usize) -> Vec<String> {
    let own = execution.step(step);
    let by_name = format!(r"{}(?:\[\w+\])?", output_of(own));
    let places = [(json!(own), r"(?:^|[^.\w])(?:event|output)"), (readers(execution), &by_name)];
    let paths = places.iter().flat_map(|(text, owner)| {
        let text = text.to_string();
        let path = Regex::new(&format!(r"{owner}\.(data\b(?:\.\w+\b)*)")).ok();
        Vec::from_iter(path.iter().flat_map(|path| path.captures_iter(&text)).map(|found| found[1].to_owned()))
    });
    Vec::from_iter(BTreeSet::from_iter(paths))
}

/// Whether a step reads this param: by its name, or by using `params` as a whole.
pub fn reads_param(step: &Step, name: &str) -> bool {
    mentions_param(&json!(step).to_string(), name)
}

/// Whether one of these specs gives this param a value, lists it in its schema, or reads it. Any other name is taken
/// for a typo. They are the specs of an Execution and of its template, as JSON.
pub fn knows_param(specs: [&Value; 2], name: &str) -> bool {
    specs.iter().any(|spec| {
        spec["params"].get(name).is_some() || is_in_schema(&spec["paramsSchema"], name) || is_param_read(spec, name)
    })
}

/// It also looks under `allOf`, `$defs` and the like, but not at the fields inside a param.
fn is_in_schema(schema: &Value, name: &str) -> bool {
    match schema {
        Value::Array(parts) => parts.iter().any(|part| is_in_schema(part, name)),
        Value::Object(keywords) => keywords.iter().any(|(keyword, value)| match keyword.as_str() {
            "properties" => value.get(name).is_some(),
            "required" => value.as_array().is_some_and(|names| names.contains(&name.into())),
            _ => is_in_schema(value, name),
        }),
        _ => false,
    }
}

fn is_param_read(spec: &Value, name: &str) -> bool {
    // A field that is named params sets them, and reads none.
    mentions_param(&spec.to_string().replace(r#""params":"#, ""), name)
}

/// The params that an Execution's template gives a value, or lists in its schema.
fn declared_params(execution: &Execution) -> impl Iterator<Item = &str> {
    let template = execution.template();
    let in_schema = template.and_then(|template| template.params_schema.as_ref()?.get("properties")?.as_object());
    let with_value = template.into_iter().flat_map(|template| template.params.keys());
    with_value.chain(in_schema.into_iter().flat_map(|fields| fields.keys())).map(String::as_str)
}

/// Describes a param that the template does not know, while one with nearly its name is left at its default. Such a run
/// would succeed with the wrong value.
pub fn misspelt_param(execution: &Execution) -> Option<String> {
    let given = &execution.spec.params;
    let unset = Vec::from_iter(declared_params(execution).filter(|name| !given.contains_key(*name)));
    given.keys().find_map(|name| {
        let meant = text::nearest(name, unset.iter().copied())?;
        let is_known = declared_params(execution).any(|declared| declared == name)
            || is_param_read(&json!([execution.spec, execution.template()]), name);
        (!is_known)
            .then(|| format!("the template neither declares nor reads the param {name:?}; did you mean {meant:?}?"))
    })
}

fn mentions_param(text: &str, name: &str) -> bool {
    static PARAMS: LazyLock<Regex> = LazyLock::new(|| {
        // The text is JSON, so a double quote has a backslash before it.
        Regex::new(r#"params\b(?:\.\??(\w+)|\[\??\\?["']([^"'\\]*))?"#).expect("the pattern is valid")
    });
    PARAMS.captures_iter(text).any(|found| found.get(1).or(found.get(2)).is_none_or(|read| read.as_str() == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_param_is_read_by_name_or_with_all_the_others() {
        let reads = |when: &str| {
            reads_param(&serde_json::from_value(json!({"name": "a", "sleep": 0, "when": when})).unwrap(), "sum")
        };
        for when in ["params.sum > 1", "params['sum'] > 1", "true &&\nparams[\"sum\"] > 1", "size(params) > 1"] {
            assert!(reads(when), "{when}");
        }
        for when in ["params.summer", "params[\"sum-total\"]", "params.other.sum", "true"] {
            assert!(!reads(when), "{when}");
        }
    }

    #[test]
    fn the_output_of_the_run_reads_steps_too() {
        let steps = json!([{"name": "a", "event": {"type": "go"}}, {"name": "b", "sleep": 0}]);
        let object = json!({"metadata": {}, "spec": {"steps": steps, "output": "steps.a.output.data.id"}});
        let execution: Execution = serde_json::from_value(object).unwrap();
        assert_eq!([0, 1].map(|step| is_output_read(&execution, step)), [true, false]);
        assert_eq!(event_data_read(&execution, 0), ["data.id"]);
    }
}
