//! Checks a value against a user's JSON Schema, within a bound on the work: params against `paramsSchema`, and an event's
//! data against `event.schema`.

mod reader;

use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value};

pub use self::reader::MAX_PATTERNS;
use self::reader::{CheckCost, PATTERN_BYTES, SchemaReader};
use super::{InvalidSpec, json, sizes};
use crate::api::text;

/// The most steps that all the checks of one compiled schema may take together.
const MAX_WORK: usize = 50_000_000;
/// Each step may find an error, and each error takes memory. So only a check this small lists them all.
const MAX_WORK_FOR_ALL_ERRORS: usize = 100_000;
const MAX_ERRORS_SHOWN: usize = 5;

/// A schema, compiled. It is made for one occasion and then dropped, so an object at rest holds no validator.
pub struct DataSchema {
    validator: Validator,
    cost: CheckCost,
    has_alternatives: bool,
    /// How many patterns it has. Compiling them is what takes time.
    pub patterns: usize,
    /// What messages call the schema, and the value that it checks.
    field: String,
    subject: &'static str,
    work_left: usize,
}

impl DataSchema {
    /// `path` is the schema's place in its spec.
    pub fn compile(source: &Map<String, Value>, path: &str, subject: &'static str) -> Result<Self, InvalidSpec> {
        let mut reader = SchemaReader::new(source, path);
        let (schema, cost) = reader.read()?;
        // This engine does not backtrack, so a search takes time in proportion to the text.
        let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES);
        let options = jsonschema::options().with_draft(Draft::Draft202012).offline().with_pattern_options(patterns);
        let options = options.should_validate_formats(true).should_ignore_unknown_formats(false);
        let validator = options.build(&schema).map_err(|error| {
            let path = path_of(path, &schema, &error);
            let hint =
                if path.ends_with(".pattern") { "; it must be small, with no lookaround or backreference" } else { "" };
            InvalidSpec::new(&path, format!("{}{hint}", describe(&error)))
        })?;
        let field = path.rsplit('.').next().unwrap_or(path).to_owned();
        let SchemaReader { has_alternatives, patterns, .. } = reader;
        Ok(Self { validator, cost, has_alternatives, patterns, field, subject, work_left: MAX_WORK })
    }

    /// What is wrong with the value, if anything is.
    pub fn misfit(&mut self, value: &Value) -> Option<String> {
        let (field, subject) = (&self.field, self.subject);
        // A large integer is stored as an object, and must be checked as the number that it is.
        let value = serde_json::from_str(&json::to_string(value)).unwrap_or_else(|_| value.clone());
        let work = self.cost.of(&value);
        if work > self.work_left {
            let size = sizes::stored_bytes(&value).div_ceil(sizes::KIB);
            return Some(format!("checking {size} KiB would take too long; pass less, or simplify {field}"));
        }
        self.work_left -= work;
        if self.validator.is_valid(&value) {
            return None;
        }
        let errors: Vec<_> = match work {
            ..=MAX_WORK_FOR_ALL_ERRORS => self.validator.iter_errors(&value).take(MAX_ERRORS_SHOWN).collect(),
            // Even one error holds all the errors of each alternative.
            _ if self.has_alternatives => {
                return Some(format!(
                    "with {subject} this large, and anyOf or oneOf in {field}, the place is not looked for"
                ));
            }
            _ => self.validator.validate(&value).err().into_iter().collect(),
        };
        let errors = errors.iter().map(|error| format!("{}: {}", path_of(subject, &value, error), describe(error)));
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
