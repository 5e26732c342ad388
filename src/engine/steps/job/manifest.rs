//! A Kubernetes object with `${{ CEL }}` in it. Kubernetes' own schema says what each place takes, so a
//! value fills that place, and can change nothing around it.

use serde_json::{Map, Value};

use crate::{
    api::text,
    engine::{
        InvalidSpec,
        expr::{EvalError, Expr, Scope, Template},
    },
};

/// One value of a manifest, compiled.
#[derive(Debug)]
pub enum ManifestTemplate {
    Constant(Value),
    Text(Template, Expansion),
    /// One expression in place of a number or of true or false.
    Scalar(Template),
    /// One expression in place of a list of strings.
    Texts(Template, Expansion),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
}

/// Whether Kubernetes expands variables in a field. If it does, the values that we put there must be escaped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expansion {
    Plain,
    /// The kubelet replaces `$(VAR)` here, and `$$` with `$`.
    Expanded,
}

/// One place of a schema, with the definitions that it may refer to.
#[derive(Clone, Copy)]
pub struct SchemaNode<'a> {
    pub root: &'a Value,
    pub own: &'a Value,
}

impl<'a> SchemaNode<'a> {
    fn inner(self, own: &'a Value) -> Self {
        let referred = own["$ref"].as_str().and_then(|pointer| self.root.pointer(pointer.strip_prefix('#')?));
        Self { own: referred.unwrap_or(own), ..self }
    }

    /// A field that is nothing like a known one is left for the API server, which may be newer than these types.
    fn field(self, name: &str, path: &str) -> Result<Self, InvalidSpec> {
        let Some(known) = self.own["properties"].as_object() else {
            return Ok(self.inner(&self.own["additionalProperties"]));
        };
        if let Some(field) = known.get(name) {
            return Ok(self.inner(field));
        }
        match text::nearest(name, known.keys().map(String::as_str)) {
            Some(meant) => Err(InvalidSpec::new(path, format!("unknown field; did you mean {meant:?}?"))),
            None => Ok(self.inner(&Value::Null)),
        }
    }
}

impl ManifestTemplate {
    pub fn compile(value: &Value, schema: SchemaNode, expansion: Expansion, path: &str) -> Result<Self, InvalidSpec> {
        let type_ = schema.own["type"].as_str();
        let items = schema.inner(&schema.own["items"]);
        Ok(match (value, type_) {
            (Value::String(source), _) => {
                let template = Template::compile(source, path)?;
                match (type_, template.is_one_expr()) {
                    (None | Some("string"), _) => Self::Text(template, expansion),
                    (Some("integer" | "number" | "boolean"), true) => Self::Scalar(template),
                    (Some("array"), true) if items.own["type"] == "string" => Self::Texts(template, expansion),
                    (Some(type_), _) => return Err(wrong_type(path, type_)),
                }
            }
            (Value::Array(values), None | Some("array")) => {
                let item = |(index, value)| Self::compile(value, items, expansion, &format!("{path}[{index}]"));
                Self::List(values.iter().enumerate().map(item).collect::<Result<_, _>>()?)
            }
            (Value::Object(fields), None | Some("object")) => Self::object(fields, schema, expansion, path)?,
            (Value::Null, _)
            | (Value::Bool(_), None | Some("boolean"))
            | (Value::Number(_), None | Some("integer" | "number")) => Self::Constant(value.clone()),
            (_, type_) => return Err(wrong_type(path, type_.unwrap_or_default())),
        })
    }

    fn object(
        fields: &Map<String, Value>,
        schema: SchemaNode,
        outer: Expansion,
        path: &str,
    ) -> Result<Self, InvalidSpec> {
        let is_container = schema.own["properties"]["image"].is_object();
        let field = |(name, value): (&String, _)| {
            let path = format!("{path}.{}", text::excerpt(name, 64));
            let expansion = match name.as_str() {
                "command" | "args" | "env" if is_container => Expansion::Expanded,
                "value" | "exec" | "command" => outer,
                "subPathExpr" | "livenessProbe" | "readinessProbe" | "startupProbe" => Expansion::Expanded,
                _ => Expansion::Plain,
            };
            Ok((name.clone(), Self::compile(value, schema.field(name, &path)?, expansion, &path)?))
        };
        let fields: Vec<_> = fields.iter().map(field).collect::<Result<_, _>>()?;
        let words = |wanted: &str| match fields.iter().find(|(name, _)| name == wanted) {
            Some((_, Self::List(words))) => words.as_slice(),
            Some((_, whole)) => std::slice::from_ref(whole),
            None => &[],
        };
        let script = script(words("command").iter().chain(words("args")), words("command").is_empty());
        let Some(script) = script else { return Ok(Self::Object(fields)) };
        if let Some(expr) = script.exprs().pop() {
            let other =
                if words("command").is_empty() { ". If the image's entrypoint is no shell, set command" } else { "" };
            let problem =
                "a value inside a shell's script would be run as code; pass it through env, and read \"$NAME\"";
            return Err(expr.invalid(format!("{problem}{other}")));
        }
        let text = script.literal().unwrap_or_default().replace("$$", "");
        for variable in words("env") {
            let name =
                variable.field("name").and_then(Self::literal).filter(|name| text.contains(&format!("$({name})")));
            if let Some((name, expr)) = name.zip(variable.field("value").and_then(|value| value.exprs().pop())) {
                let problem =
                    format!("$({name}) would paste this into the shell's script as code; read \"${name}\" there");
                return Err(expr.invalid(problem));
            }
        }
        Ok(Self::Object(fields))
    }

    fn field(&self, wanted: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter().find_map(|(name, value)| (name == wanted).then_some(value))
    }

    fn literal(&self) -> Option<&str> {
        if let Self::Text(template, _) = self { template.literal() } else { None }
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Text(template, _) | Self::Scalar(template) | Self::Texts(template, _) => template.exprs().collect(),
            Self::List(items) => items.iter().flat_map(Self::exprs).collect(),
            Self::Object(fields) => fields.iter().flat_map(|(_, value)| value.exprs()).collect(),
        }
    }

    /// A value of the wrong type is passed on as it is: the API server then names the field.
    pub fn fill(&self, scope: &Scope) -> Result<Value, EvalError> {
        Ok(match self {
            Self::Constant(value) => value.clone(),
            Self::Text(template, expansion) => {
                template.text_with(scope, |before, value| Ok::<_, EvalError>(expansion.escape(before, value)))?.into()
            }
            Self::Scalar(template) => template.json(scope)?,
            Self::Texts(template, expansion) => match template.json(scope)? {
                Value::Array(items) => {
                    items.into_iter().map(|item| expansion.escape("", Template::spell(item))).collect()
                }
                other => other,
            },
            Self::List(items) => items.iter().map(|item| item.fill(scope)).collect::<Result<_, _>>()?,
            Self::Object(fields) => {
                let field = |(name, value): &(String, Self)| Ok((name.clone(), value.fill(scope)?));
                Value::Object(fields.iter().map(field).collect::<Result<_, _>>()?)
            }
        })
    }
}

impl Expansion {
    fn escape(self, before: &str, value: String) -> String {
        if self == Self::Plain {
            return value;
        }
        // A lone `$` just before the value would pair with its first character.
        let lone = (before.len() - before.trim_end_matches('$').len()) % 2;
        "$".repeat(lone) + &value.replace('$', "$$")
    }
}

fn wrong_type(path: &str, type_: &str) -> InvalidSpec {
    let cure = match type_ {
        "string" => "a string; put it in quotes",
        "array" => "a list",
        "object" => "an object",
        "boolean" => "true or false",
        _ => "a number",
    };
    InvalidSpec::new(path, format!("this must be {cure}"))
}

/// The word that a shell would run: the first after `-c` that is no option. An image's entrypoint may be a shell.
fn script<'a>(words: impl Iterator<Item = &'a ManifestTemplate>, has_entrypoint: bool) -> Option<&'a ManifestTemplate> {
    const SHELLS: [&str; 9] = ["sh", "ash", "bash", "dash", "hush", "ksh", "mksh", "zsh", "fish"];
    let mut is_in_shell = has_entrypoint;
    let mut has_c = false;
    let mut is_argument = false;
    for word in words {
        match word.literal() {
            _ if std::mem::take(&mut is_argument) => {}
            Some(option) if is_in_shell && option.starts_with(['-', '+']) => {
                let letters = if option.starts_with("--") { "" } else { &option[1..] };
                has_c |= letters.contains('c') && letters.bytes().all(|letter| letter.is_ascii_alphabetic());
                is_argument = letters.ends_with(['o', 'O']);
            }
            _ if has_c => return Some(word),
            program => {
                is_in_shell =
                    program.and_then(|path| path.rsplit('/').next()).is_some_and(|name| SHELLS.contains(&name))
            }
        }
    }
    None
}
