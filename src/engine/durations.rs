//! Durations that hold an expression, such as `${{ params.minutes }}m`.

use super::{Cause, Expr, InvalidSpec, Scope, expr::Template};
use crate::api::{Duration, Reason, text};

/// A field's text that gives a duration once its expressions have been evaluated.
#[derive(Debug)]
pub struct DurationTemplate {
    path: String,
    text: Template,
}

impl DurationTemplate {
    pub fn compile(source: &str, path: &str) -> Result<Self, InvalidSpec> {
        Ok(Self { path: path.to_owned(), text: Template::compile(source, path)? })
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.text.exprs()
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Duration, Cause> {
        let written = self.text.text(scope)?;
        written.trim().parse().map_err(|_| {
            let written = text::excerpt(&written, 64);
            self.error(&format!("{written:?} is not a duration: it needs a unit and no sign, like 500ms, 1h30m or 2d"))
        })
    }

    /// Like [`Self::evaluate`], for a field in which zero makes no sense.
    pub fn evaluate_positive(&self, scope: &Scope) -> Result<Duration, Cause> {
        let duration = self.evaluate(scope)?;
        if duration.is_zero() { Err(self.error("it must be above zero")) } else { Ok(duration) }
    }

    fn error(&self, problem: &str) -> Cause {
        Cause::new(Reason::ExpressionFailed, format!("{}: {problem}", self.path))
    }
}
