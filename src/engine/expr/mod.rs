//! CEL expressions: checked when they are compiled, and metered while they run.

mod derived;
mod equality;
mod library;
mod meter;
mod number;
mod patterns;
mod result;
mod rewrite;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod unreadable;
mod value;

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr,
    common::{
        types::{CelBool, CelString},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};
use serde_json::Value;

use self::meter::WorkMeter;
pub use self::{
    equality::{Equality, EqualityKey},
    syntax::{FieldAccess, Syntax},
    template::{FilledTemplate, JsonTemplate, Template},
    value::{ObjectBuilder, SharedValue, UnreadablePart},
};
use super::{Cause, InvalidSpec};
use crate::api::{Reason, text};

const MAX_SOURCE_BYTES: usize = 4096;
/// The parser recurses on each level, with large frames: a debug build takes over 128 KiB a level.
const MAX_NESTING: u16 = 32;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(library::environment()));

/// What an expression reads of its Execution.
#[derive(Debug, Default, PartialEq)]
pub struct ExprReads {
    /// The variables, such as `params`.
    pub variables: BTreeSet<String>,
    /// The steps named as `steps.NAME` or `steps["NAME"]`.
    pub steps: BTreeSet<String>,
    /// Whether `steps` is also used in some other way, so that any step may be read.
    pub any_step: bool,
}

/// A compiled expression.
#[derive(Debug)]
pub struct Expr {
    /// The path of the field that holds it.
    path: String,
    ast: IdedExpr,
    pub reads: ExprReads,
}

/// An expression that gave no usable value.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct EvalError {
    path: String,
    problem: String,
    /// It ran into the meter, as opposed to meeting data that it did not expect.
    pub exhausted: bool,
    /// It used data that was left out, so nothing is known about what its result would have been.
    pub unreadable: bool,
}

impl EvalError {
    /// Rewrites what went wrong, and leaves the path of the field as it is.
    pub fn map_problem(self, rewrite: impl FnOnce(&str) -> String) -> Self {
        Self { problem: rewrite(&self.problem), ..self }
    }
}

impl From<EvalError> for Cause {
    fn from(error: EvalError) -> Self {
        Self::new(Reason::ExpressionFailed, error.to_string())
    }
}

impl Expr {
    /// Compiles `field` of the object at `path`, if it is set.
    pub fn compile_optional(source: Option<&str>, path: &str, field: &str) -> Result<Option<Self>, InvalidSpec> {
        source.map(|source| Self::compile(source, &format!("{path}.{field}"))).transpose()
    }

    pub fn compile(source: &str, path: &str) -> Result<Self, InvalidSpec> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(InvalidSpec::new(path, "the expression is longer than 4 KiB; move data into params"));
        }
        if source.trim_start().starts_with("${{") {
            return Err(InvalidSpec::new(path, "this field is bare CEL; leave out the ${{ }}"));
        }
        let ast = ENV.parser().max_recursion_depth(MAX_NESTING).parse(source).map_err(|errors| {
            if errors.errors.iter().any(|error| error.msg.contains("Recursion limit")) {
                return InvalidSpec::new(
                    path,
                    "the expression has more than 32 levels, each chained operator or call being one; split it",
                );
            }
            // The parser goes on to list every token that could have come next, which helps nobody.
            let first = errors.errors.first().map(|error| {
                let problem = error.msg.split_once(" expecting {").map_or(error.msg.as_str(), |(problem, _)| problem);
                format!(" at {}:{}: {problem}", error.pos.0, error.pos.1)
            });
            let advice = syntax::advice(source);
            InvalidSpec::new(path, format!("the expression does not parse{}{advice}", first.unwrap_or_default()))
        })?;
        Self::from_ast(ast, path)
    }

    fn from_ast(mut ast: IdedExpr, path: &str) -> Result<Self, InvalidSpec> {
        let reads = rewrite::instrument(&mut ast).map_err(|error| InvalidSpec::new(path, error.to_string()))?;
        Ok(Self { path: path.to_owned(), ast, reads })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn syntax(&self) -> Syntax<'_> {
        Syntax::of(&self.ast)
    }

    /// The names in each `variable.name`, `variable.?name` and `variable["name"]`.
    pub fn fields_of(&self, variable: &str) -> Vec<&str> {
        self.syntax().fields_of(variable)
    }

    /// Whether a conversion such as `duration` fails on this text.
    pub fn cannot_convert(conversion: &str, text: &str) -> bool {
        let args = vec![CowVal::owned(CelString::from(text.to_owned()))];
        (conversion == "duration" && !library::is_whole_duration(text))
            || ENV.find_overload(conversion, &args).is_some_and(|convert| convert(args).is_err())
    }

    /// What is wrong with the regular expression in a call of this function, if it takes one.
    pub fn pattern_problem(function: &str, pattern: &str) -> Option<String> {
        patterns::NAMES.contains(&function).then(|| patterns::syntax_problem(pattern))?
    }

    /// A fault of the field that holds this expression.
    pub fn invalid(&self, problem: String) -> InvalidSpec {
        InvalidSpec::new(&self.path, problem)
    }

    fn error(&self, problem: impl Into<String>) -> EvalError {
        EvalError { path: self.path.clone(), problem: problem.into(), exhausted: false, unreadable: false }
    }
}

/// Variables for expressions, and one allowance of work that all those evaluated in it share.
pub struct Scope {
    context: Context<'static, 'static>,
    variables: ScopeVariables,
    meter: Arc<WorkMeter>,
}

/// The variables of a [`Scope`], which expressions borrow instead of copying.
#[derive(Default)]
struct ScopeVariables(Vec<(&'static str, SharedValue)>);

impl VariableResolver for ScopeVariables {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        self.0.iter().find(|(name, _)| *name == variable).map(|(_, value)| CowVal::Borrowed(value.0.as_ref()))
    }
}

impl Scope {
    pub fn new() -> Self {
        let mut context = Context::with_env(ENV.clone());
        let meter = WorkMeter::install(&mut context);
        Self { context, variables: ScopeVariables::default(), meter }
    }

    pub fn bind(&mut self, name: &'static str, value: &Value) {
        self.share(name, SharedValue::from_json(value));
    }

    /// Like [`Self::bind`], for a value that has been converted already.
    pub fn share(&mut self, name: &'static str, value: SharedValue) {
        self.variables.0.retain(|(other, _)| *other != name);
        self.variables.0.push((name, value));
    }

    /// Makes a function from a string to a string known.
    pub fn define<E: ToString>(
        &mut self,
        name: &'static str,
        function: impl Fn(&str) -> Result<String, E> + Send + Sync + 'static,
    ) {
        let call = move |text: Arc<String>| {
            function(&text).map(Arc::new).map_err(|problem| ExecutionError::function_error(name, problem))
        };
        self.context.add_function(name, call).expect("CEL has no function of this name");
    }

    pub fn list(&self, expr: &Expr) -> Result<Vec<Value>, EvalError> {
        let Value::Array(items) = self.json(expr)? else { return Err(expr.error("the result must be a list")) };
        Ok(items)
    }

    pub fn json(&self, expr: &Expr) -> Result<Value, EvalError> {
        self.run(expr, |value| result::to_json(value).map_err(|problem| expr.error(problem.to_string())))
    }

    pub fn holds(&self, expr: &Expr) -> Result<bool, EvalError> {
        self.run(expr, |value| match value.downcast_ref::<CelBool>() {
            Some(holds) => Ok(*holds.inner()),
            None => Err(expr.error(format!("the result must be true or false, but is a {}", value.get_type().name()))),
        })
    }

    /// Evaluates `expr`, and has `convert` make something of its value, which may borrow from the variables.
    fn run<T>(&self, expr: &Expr, convert: impl FnOnce(&dyn Val) -> Result<T, EvalError>) -> Result<T, EvalError> {
        let root: &Context = &self.context;
        let mut context = root.new_inner_scope();
        context.set_variable_resolver(&self.variables);
        let (result, unreadable) = unreadable::watch(|| {
            let value = cel::Value::resolve_val(&expr.ast, &context).map_err(|error| expr.error(describe(error)))?;
            convert(value.as_ref())
        });
        // `||`, `all` and `exists` swallow errors, so the result alone does not tell.
        if self.meter.is_exhausted() {
            let problem = "the expression takes too much work or memory; have it handle less data";
            return Err(EvalError { exhausted: true, ..expr.error(problem) });
        }
        unreadable.map_or(result, |message| Err(EvalError { unreadable: true, ..expr.error(&*message) }))
    }
}

fn describe(error: ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!("no such key {:?}", text::excerpt(&key, 64)),
        ExecutionError::UndeclaredReference(name) => format!("there is no function {name:?}"),
        ExecutionError::FunctionError { function, message } => format!("{function}: {}", text::excerpt(&message, 200)),
        other => text::excerpt(&other.to_string(), 200),
    }
}
