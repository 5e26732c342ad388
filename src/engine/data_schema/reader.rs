//! Reads a schema before the validator does, since the validator has no limit on its work.
//!
//! The result has no references left, so it is finite, and it comes with a [`CheckCost`], so the work that a given value
//! would take is known beforehand. A keyword that is not known is refused: JSON Schema would ignore it, and so a
//! misspelt one would check nothing.

use std::collections::BTreeMap;

use regex_lite::RegexBuilder;
use serde_json::{Map, Value, json};

use crate::{
    api::text,
    engine::{InvalidSpec, sizes},
};

/// The most memory that one compiled pattern may take.
pub const PATTERN_BYTES: usize = 64 * sizes::KIB;
pub const MAX_PATTERNS: usize = 100;
/// This and the depth are measured with each reference replaced by what it refers to.
const MAX_BYTES: usize = 64 * sizes::KIB;
const MAX_DEPTH: usize = 32;

const ANNOTATIONS: &str =
    "$schema $id $comment $defs definitions title description default examples deprecated readOnly writeOnly";
const WITH_VALUE: &str = "type enum const format pattern required dependentRequired minimum maximum exclusiveMinimum \
    exclusiveMaximum multipleOf minLength maxLength minItems maxItems uniqueItems minContains maxContains \
    minProperties maxProperties";
const WITH_SCHEMA: &str = "items contains additionalProperties propertyNames not if then else";
const WITH_LIST: &str = "allOf anyOf oneOf prefixItems";
const WITH_MAP: &str = "properties patternProperties dependentSchemas";

/// About how many steps a schema takes to check each byte of a value.
#[derive(Default)]
pub struct CheckCost {
    own: usize,
    /// These look only at their own field, or item.
    properties: BTreeMap<String, Self>,
    items: Option<Box<Self>>,
}

impl CheckCost {
    /// The steps that it takes to check `value`.
    pub fn of(&self, value: &Value) -> usize {
        let fields = self.properties.iter().filter_map(|(name, cost)| Some(cost.of(value.get(name)?)));
        let items = value.as_array().into_iter().flatten().filter_map(|item| Some(self.items.as_ref()?.of(item)));
        fields.chain(items).fold(self.own.saturating_mul(sizes::stored_bytes(value)), usize::saturating_add)
    }

    fn of_dearest_byte(&self) -> usize {
        let inner = self.properties.values().chain(self.items.as_deref()).map(Self::of_dearest_byte);
        self.own + inner.max().unwrap_or(0)
    }
}

/// Walks one schema, and counts what it has met so far.
pub struct SchemaReader<'a> {
    root: &'a Map<String, Value>,
    /// The root's place in its spec.
    path: &'a str,
    bytes: usize,
    pub patterns: usize,
    /// Whether it has met `anyOf` or `oneOf`.
    pub has_alternatives: bool,
}

impl<'a> SchemaReader<'a> {
    pub fn new(root: &'a Map<String, Value>, path: &'a str) -> Self {
        Self { root, path, bytes: 0, patterns: 0, has_alternatives: false }
    }

    /// The schema without its references and annotations, and its cost.
    pub fn read(&mut self) -> Result<(Value, CheckCost), InvalidSpec> {
        self.keywords(self.root, self.path, 0)
    }

    fn schema(&mut self, schema: &Value, path: &str, depth: usize) -> Result<(Value, CheckCost), InvalidSpec> {
        self.count_bytes("{},".len())?;
        match schema {
            Value::Object(keywords) => self.keywords(keywords, path, depth + 1),
            Value::Bool(_) => Ok((schema.clone(), CheckCost { own: 1, ..CheckCost::default() })),
            _ => Err(InvalidSpec::new(path, "this must be a schema, such as {type: string}")),
        }
    }

    /// Reads a schema that may have to look at all of the value that `outer` is about.
    fn part(&mut self, schema: &Value, path: &str, depth: usize, outer: &mut CheckCost) -> Result<Value, InvalidSpec> {
        let (schema, cost) = self.schema(schema, path, depth)?;
        outer.own += cost.of_dearest_byte();
        Ok(schema)
    }

    fn keywords(
        &mut self,
        keywords: &Map<String, Value>,
        outer_path: &str,
        depth: usize,
    ) -> Result<(Value, CheckCost), InvalidSpec> {
        if depth > MAX_DEPTH {
            let problem = format!("a schema may be {MAX_DEPTH} levels deep, and may not refer to itself");
            return Err(InvalidSpec::new(outer_path, problem));
        }
        let mut read = Map::new();
        let mut cost = CheckCost { own: 1, ..CheckCost::default() };
        for (name, value) in keywords {
            self.count_bytes(name.len())?;
            let is_in = |names: &str| names.split(' ').any(|known| known == name);
            if name == "$ref" || name.starts_with("x-") || is_in(ANNOTATIONS) {
                continue;
            }
            let path = &format!("{outer_path}.{}", text::excerpt(name, 64));
            let value = match value {
                _ if is_in(WITH_VALUE) => {
                    cost.own += self.plain_keyword(name, value)?;
                    value.clone()
                }
                _ if name == "items" => {
                    let (schema, of_item) = self.schema(value, path, depth)?;
                    cost.items = Some(of_item.into());
                    schema
                }
                _ if is_in(WITH_SCHEMA) => self.part(value, path, depth, &mut cost)?,
                Value::Array(schemas) if is_in(WITH_LIST) => {
                    self.has_alternatives |= is_in("anyOf oneOf");
                    let part = |(index, schema)| self.part(schema, &format!("{path}[{index}]"), depth, &mut cost);
                    schemas.iter().enumerate().map(part).collect::<Result<_, _>>()?
                }
                Value::Object(schemas) if is_in(WITH_MAP) => self.by_name(name, schemas, path, depth, &mut cost)?,
                _ if is_in(WITH_LIST) => return Err(InvalidSpec::new(path, "this must be a list of schemas")),
                _ if is_in(WITH_MAP) => return Err(InvalidSpec::new(path, "this must be a map of schemas")),
                _ => return Err(unknown_keyword(name, path)),
            };
            read.insert(name.clone(), value);
        }
        let Some(reference) = keywords.get("$ref") else { return Ok((read.into(), cost)) };
        let (target, path) = self.resolve(reference, outer_path)?;
        if read.is_empty() {
            return self.schema(target, &path, depth);
        }
        let target = self.part(target, &path, depth, &mut cost)?;
        read.entry("allOf").or_insert(json!([])).as_array_mut().into_iter().for_each(|all| all.push(target.clone()));
        Ok((read.into(), cost))
    }

    /// Reads a keyword that has a schema for each name, or for each pattern of names.
    fn by_name(
        &mut self,
        keyword: &str,
        schemas: &Map<String, Value>,
        path: &str,
        depth: usize,
        cost: &mut CheckCost,
    ) -> Result<Value, InvalidSpec> {
        let mut read = Map::new();
        for (name, schema) in schemas {
            self.count_bytes(name.len())?;
            let (schema, own) = self.schema(schema, &format!("{path}.{}", text::excerpt(name, 64)), depth)?;
            match keyword {
                "properties" => _ = cost.properties.insert(name.clone(), own),
                "patternProperties" => cost.own += own.of_dearest_byte() + self.pattern(name)?,
                _ => cost.own += own.of_dearest_byte(),
            }
            read.insert(name.clone(), schema);
        }
        Ok(read.into())
    }

    /// What a keyword without a schema in it costs for each byte.
    fn plain_keyword(&mut self, name: &str, value: &Value) -> Result<usize, InvalidSpec> {
        let bytes = sizes::stored_bytes(value);
        self.count_bytes(bytes)?;
        match (name, value.as_str()) {
            ("pattern", Some(pattern)) => self.pattern(pattern),
            _ => Ok(1 + bytes / 32),
        }
    }

    /// A search takes, for each byte, up to one step for each state of the pattern. To learn about how many it has, the
    /// pattern is compiled under a growing limit.
    fn pattern(&mut self, pattern: &str) -> Result<usize, InvalidSpec> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(InvalidSpec::new(self.path, format!("it may use up to {MAX_PATTERNS} patterns")));
        }
        let fits = |limit: &usize| RegexBuilder::new(pattern).size_limit(*limit).build().is_ok();
        Ok([sizes::KIB, 8 * sizes::KIB].into_iter().find(fits).unwrap_or(PATTERN_BYTES) / 32)
    }

    /// What a `$ref` refers to, and the path of that.
    fn resolve(&self, reference: &Value, path: &str) -> Result<(&'a Value, String), InvalidSpec> {
        let path = format!("{path}.$ref");
        let parts = reference.as_str().and_then(|reference| reference.strip_prefix("#/")?.split_once('/'));
        let Some((section @ ("$defs" | "definitions"), name)) = parts else {
            return Err(InvalidSpec::new(&path, "nothing is fetched: put the schema in $defs, and write #/$defs/NAME"));
        };
        let shown = text::excerpt(name, 64);
        match self.root.get(section).and_then(|all| all.get(name)) {
            Some(target) => Ok((target, format!("{}.{section}.{shown}", self.path))),
            None => Err(InvalidSpec::new(&path, format!("{section} has nothing named {shown:?}"))),
        }
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<(), InvalidSpec> {
        self.bytes += bytes;
        if self.bytes <= MAX_BYTES {
            return Ok(());
        }
        let problem = format!("it takes over {} KiB, with each $ref written out", MAX_BYTES / sizes::KIB);
        Err(InvalidSpec::new(self.path, problem))
    }
}

fn unknown_keyword(name: &str, path: &str) -> InvalidSpec {
    let known = [ANNOTATIONS, WITH_VALUE, WITH_SCHEMA, WITH_LIST, WITH_MAP, "$ref"].into_iter();
    let meant = text::did_you_mean(name, known.flat_map(|names| names.split(' ')));
    let hint = if meant.is_empty() { "; the name of a field belongs under properties" } else { &meant };
    InvalidSpec::new(path, format!("this keyword is not supported{hint}"))
}
