//! Strings and JSON that hold `${{ CEL }}`. A value is put in once, and never read as a template again.

use serde_json::Value;

use super::{EvalError, Expr, InvalidSpec, Scope};
use crate::engine::json;

/// A run of plain text in a template, or one `${{ }}`.
#[derive(Debug)]
enum TemplatePart {
    Text(String),
    Expr(Expr),
}

/// A string with expressions in it.
#[derive(Debug)]
pub struct Template(Vec<TemplatePart>);

/// What the author of a template wrote, kept apart from the values, so that each can be escaped for its place.
#[derive(Default)]
pub struct FilledTemplate {
    /// The text without its expressions.
    pub literal: String,
    /// Each value, with the offset in `literal` at which it belongs.
    pub values: Vec<(usize, String)>,
}

impl Template {
    pub fn compile(mut source: &str, path: &str) -> Result<Self, InvalidSpec> {
        let mut parts = Vec::new();
        while let Some((text, expr, rest)) = Self::split_first(source) {
            parts.extend((!text.is_empty()).then(|| TemplatePart::Text(text.to_owned())));
            parts.push(TemplatePart::Expr(Expr::compile(expr, path)?));
            source = rest;
        }
        if source.contains("${{") {
            return Err(InvalidSpec::new(path, "a ${{ has no closing }}"));
        }
        parts.extend((!source.is_empty()).then(|| TemplatePart::Text(source.to_owned())));
        Ok(Self(parts))
    }

    /// Splits `source` at its first `${{ }}`, into the text before it, the expression and the rest.
    pub fn split_first(source: &str) -> Option<(&str, &str, &str)> {
        let (text, rest) = source.split_once("${{")?;
        let end = closing(rest)?;
        Some((text, &rest[..end], &rest[end + 2..]))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.0.iter().filter_map(|part| if let TemplatePart::Expr(expr) = part { Some(expr) } else { None })
    }

    pub fn text(&self, scope: &Scope) -> Result<String, EvalError> {
        self.text_with(scope, |_, value| Ok(value))
    }

    /// The text, with each value passed through `escape`, which also sees the text so far.
    pub fn text_with<E: From<EvalError>>(
        &self,
        scope: &Scope,
        escape: impl Fn(&str, String) -> Result<String, E>,
    ) -> Result<String, E> {
        let mut text = String::new();
        for part in &self.0 {
            match part {
                TemplatePart::Text(literal) => text += literal,
                TemplatePart::Expr(expr) => text += &escape(&text, Self::spell(scope.json(expr)?))?,
            }
        }
        Ok(text)
    }

    /// Evaluates the expressions, and leaves it to the caller to put their values in.
    pub fn fill(&self, scope: &Scope) -> Result<FilledTemplate, EvalError> {
        let mut filled = FilledTemplate::default();
        for part in &self.0 {
            match part {
                TemplatePart::Text(literal) => filled.literal += literal,
                TemplatePart::Expr(expr) => filled.values.push((filled.literal.len(), Self::spell(scope.json(expr)?))),
            }
        }
        Ok(filled)
    }

    /// [`json::spell`], without copying a string.
    pub fn spell(value: Value) -> String {
        if let Value::String(text) = value { text } else { json::spell(&value) }
    }

    pub fn is_one_expr(&self) -> bool {
        matches!(self.0.as_slice(), [TemplatePart::Expr(_)])
    }

    /// Its text, if it holds no expression.
    pub fn literal(&self) -> Option<&str> {
        if let [TemplatePart::Text(text)] = self.0.as_slice() { Some(text) } else { None }
    }

    /// A string that is one expression keeps that value's type.
    pub fn json(&self, scope: &Scope) -> Result<Value, EvalError> {
        match self.0.as_slice() {
            [TemplatePart::Expr(expr)] => scope.json(expr),
            _ => self.text(scope).map(Value::String),
        }
    }
}

/// Where the `}}` that ends an expression is: outside its strings and its own braces.
fn closing(source: &str) -> Option<usize> {
    let bytes = source.as_bytes();
    let mut at = 0;
    let mut depth = 0usize;
    loop {
        match bytes.get(at..)? {
            [b'}', b'}', ..] if depth == 0 => return Some(at),
            [b'{', ..] => depth += 1,
            [b'}', ..] => depth = depth.saturating_sub(1),
            [b'"' | b'\'', ..] => at = string_end(bytes, at)?,
            _ => {}
        }
        at += 1;
    }
}

/// The last byte of the CEL string whose first quote is at `start`.
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let triple = [bytes[start]; 3];
    let quote = if bytes[start..].starts_with(&triple) { &triple[..] } else { &triple[..1] };
    let is_raw = matches!(bytes[..start].last(), Some(b'r' | b'R'));
    let mut at = start + quote.len();
    while !bytes.get(at..)?.starts_with(quote) {
        at += if bytes.get(at)? == &b'\\' && !is_raw { 2 } else { 1 };
    }
    Some(at + quote.len() - 1)
}

/// JSON whose strings are templates. Its keys are plain text.
#[derive(Debug)]
pub enum JsonTemplate {
    Constant(Value),
    String(Template),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
}

impl JsonTemplate {
    pub fn compile(value: &Value, path: &str) -> Result<Self, InvalidSpec> {
        Ok(match value {
            Value::String(text) => Self::String(Template::compile(text, path)?),
            Value::Array(items) => {
                let items =
                    items.iter().enumerate().map(|(index, item)| Self::compile(item, &format!("{path}[{index}]")));
                Self::List(items.collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let field = |(key, value): (&String, _)| {
                    let path = format!("{path}.{}", crate::api::text::excerpt(key, 64));
                    Ok((key.clone(), Self::compile(value, &path)?))
                };
                Self::Object(fields.iter().map(field).collect::<Result<_, _>>()?)
            }
            constant => Self::Constant(constant.clone()),
        })
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::String(template) => template.exprs().collect(),
            Self::List(items) => items.iter().flat_map(Self::exprs).collect(),
            Self::Object(fields) => fields.iter().flat_map(|(_, value)| value.exprs()).collect(),
        }
    }

    pub fn json(&self, scope: &Scope) -> Result<Value, EvalError> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::String(template) => template.json(scope),
            Self::List(items) => items.iter().map(|item| item.json(scope)).collect(),
            Self::Object(fields) => fields.iter().map(|(key, value)| Ok((key.clone(), value.json(scope)?))).collect(),
        }
    }
}
