//! Checks a run's params against its template's `paramsSchema`.
//!
//! A schema is compiled for one check and then dropped, so a template at rest holds no validator.

mod schema;
#[cfg(test)]
mod tests;

use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value, json};

use self::schema::{CheckCost, PATTERN_BYTES, SchemaReader};
use super::{Cause, InvalidSpec, json, sizes};
use crate::api::{Execution, ExecutionTemplateSpec, Reason, text};

const PATH: &str = "spec.paramsSchema";
/// The most steps that one check may take.
const MAX_WORK: usize = 50_000_000;
/// Each step may find an error, and each error takes memory. So only a check this small lists them all.
const MAX_WORK_FOR_ALL_ERRORS: usize = 100_000;
const MAX_ERRORS_SHOWN: usize = 5;

/// A `paramsSchema`, compiled.
struct ParamsSchema {
    validator: Validator,
    cost: CheckCost,
    has_alternatives: bool,
}

/// Whether an Execution's params, with their defaults, fit the schema of its copy of a template.
pub fn check(execution: &Execution) -> Result<(), Cause> {
    let Some(schema) = execution.template().and_then(|template| template.params_schema.as_ref()) else { return Ok(()) };
    let schema = ParamsSchema::compile(schema).map_err(|invalid| Cause::invalid_spec(execution, &invalid))?;
    let Some(problem) = schema.misfit(execution.params()) else { return Ok(()) };
    let name = execution.template_name().unwrap_or_default();
    Err(Cause::new(Reason::InvalidParams, format!("the params do not fit ExecutionTemplate {name:?}: {problem}")))
}

/// Whether a template's schema is sound, and its defaults fit it.
pub fn check_template(template: &ExecutionTemplateSpec) -> Result<(), InvalidSpec> {
    let Some(whole) = &template.params_schema else { return Ok(()) };
    let mut schema = ParamsSchema::compile(whole)?;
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
        schema = ParamsSchema::compile(&part)?;
        problem = "these defaults do not fit paramsSchema";
    }
    let misfit = schema.misfit(template.params.clone());
    misfit.map_or(Ok(()), |misfit| Err(InvalidSpec::new("spec.params", format!("{problem}: {misfit}"))))
}

/// The params that every run of a template has: those with a default, and as null those that the schema requires.
pub fn always_present(defaults: &Map<String, Value>, schema: Option<&Map<String, Value>>) -> Map<String, Value> {
    let required = schema.and_then(|schema| schema.get("required")?.as_array()).into_iter().flatten();
    required.filter_map(|name| Some((name.as_str()?.to_owned(), Value::Null))).chain(defaults.clone()).collect()
}

impl ParamsSchema {
    fn compile(source: &Map<String, Value>) -> Result<Self, InvalidSpec> {
        let mut reader = SchemaReader::new(source);
        let (schema, cost) = reader.read()?;
        // This engine does not backtrack, so a search takes time in proportion to the text.
        let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES);
        let options = jsonschema::options().with_draft(Draft::Draft202012).offline().with_pattern_options(patterns);
        let options = options.should_validate_formats(true).should_ignore_unknown_formats(false);
        let validator = options.build(&schema).map_err(|error| {
            let path = path_of(PATH, &schema, &error);
            let hint =
                if path.ends_with(".pattern") { "; it must be small, with no lookaround or backreference" } else { "" };
            InvalidSpec::new(&path, format!("{}{hint}", describe(&error)))
        })?;
        Ok(Self { validator, cost, has_alternatives: reader.has_alternatives })
    }

    /// What is wrong with the params, if anything is.
    fn misfit(&self, params: Map<String, Value>) -> Option<String> {
        // A large integer is stored as an object, and must be checked as the number that it is.
        let params = json!(params);
        let params = serde_json::from_str(&json::to_string(&params)).unwrap_or(params);
        let work = self.cost.of(&params);
        if work > MAX_WORK {
            let size = sizes::stored_bytes(&params).div_ceil(sizes::KIB);
            return Some(format!("checking {size} KiB would take too long; pass less, or simplify paramsSchema"));
        }
        if self.validator.is_valid(&params) {
            return None;
        }
        let errors: Vec<_> = match work {
            ..=MAX_WORK_FOR_ALL_ERRORS => self.validator.iter_errors(&params).take(MAX_ERRORS_SHOWN).collect(),
            // Even one error holds all the errors of each alternative.
            _ if self.has_alternatives => {
                return Some(
                    "with params this large, and anyOf or oneOf in paramsSchema, the place is not looked for"
                        .to_owned(),
                );
            }
            _ => self.validator.validate(&params).err().into_iter().collect(),
        };
        let errors = errors.iter().map(|error| format!("{}: {}", path_of("params", &params, error), describe(error)));
        Some(Vec::from_iter(errors).join("; "))
    }
}

fn describe(error: &ValidationError) -> String {
    text::excerpt(&error.masked_with(text::excerpt(&error.instance().to_string(), 40)).to_string(), 200)
}

/// The place of an error in `value`, written like any other path of a field.
fn path_of(root: &str, mut value: &Value, error: &ValidationError) -> String {
    let mut path = root.to_owned();
    for part in error.instance_path().as_str().split('/').skip(1) {
        let name = text::excerpt(&part.replace("~1", "/").replace("~0", "~"), 64);
        path += &if value.is_array() { format!("[{name}]") } else { format!(".{name}") };
        value = value.pointer(&format!("/{part}")).unwrap_or(&Value::Null);
    }
    path
}
