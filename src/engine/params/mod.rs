//! Checks a run's params against its template's `paramsSchema`.
//!
//! A schema is compiled for one check and then dropped, so a template at rest holds no validator.

#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

use super::{Cause, InvalidSpec, data_schema::DataSchema};
use crate::api::{Execution, ExecutionTemplateSpec, Reason};

const PATH: &str = "spec.paramsSchema";

/// Whether an Execution's params, with their defaults, fit the schema of its copy of a template.
pub fn check(execution: &Execution) -> Result<(), Cause> {
    let Some(schema) = execution.template().and_then(|template| template.params_schema.as_ref()) else { return Ok(()) };
    let mut schema = compile(schema).map_err(|invalid| Cause::invalid_spec(execution, &invalid))?;
    let Some(problem) = schema.misfit(&execution.params().into()) else { return Ok(()) };
    let name = execution.template_name().unwrap_or_default();
    Err(Cause::new(Reason::InvalidParams, format!("the params do not fit ExecutionTemplate {name:?}: {problem}")))
}

/// Whether a template's schema is sound, and its defaults fit it.
pub fn check_template(template: &ExecutionTemplateSpec) -> Result<(), InvalidSpec> {
    let Some(whole) = &template.params_schema else { return Ok(()) };
    let mut schema = compile(whole)?;
    let mut problem = "a scheduled run has only these params, and they do not fit paramsSchema";
    if template.schedule.is_none() {
        // Each run adds params of its own, so only what is said of single params can be checked.
        let mut part = whole.clone();
        part.retain(|keyword, _| matches!(keyword.as_str(), "properties" | "$defs" | "definitions"));
        part.extend(
            whole
                .get_key_value("additionalProperties")
                .filter(|_| !whole.contains_key("patternProperties"))
                .map(|(keyword, value)| (keyword.clone(), value.clone())),
        );
        schema = compile(&part)?;
        problem = "these defaults do not fit paramsSchema";
    }
    let misfit = schema.misfit(&template.params.clone().into());
    misfit.map_or(Ok(()), |misfit| Err(InvalidSpec::new("spec.params", format!("{problem}: {misfit}"))))
}

/// The params that every run of a template has: those with a default, and as null those that the schema requires.
pub fn always_present(defaults: &Map<String, Value>, schema: Option<&Map<String, Value>>) -> Map<String, Value> {
    let required = schema.and_then(|schema| schema.get("required")?.as_array()).into_iter().flatten();
    required.filter_map(|name| Some((name.as_str()?.to_owned(), Value::Null))).chain(defaults.clone()).collect()
}

fn compile(source: &Map<String, Value>) -> Result<DataSchema, InvalidSpec> {
    DataSchema::compile(source, PATH, "params")
}
