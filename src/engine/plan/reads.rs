//! What a step's expressions read, and the refusal of what is out of their scope.

use std::collections::BTreeSet;

use super::{InvalidSpec, Needs};
use crate::{api::text, engine::expr::Expr};

/// The parts of an Execution that some expressions of one step read.
#[derive(Debug, Default)]
pub struct StepReads {
    pub params: bool,
    pub item: bool,
    pub steps: BTreeSet<usize>,
}

impl StepReads {
    /// `own` are the variables that not every field has.
    pub(super) fn add<'e>(
        &mut self,
        needs: &Needs,
        ancestors: &BTreeSet<usize>,
        exprs: impl IntoIterator<Item = &'e Expr>,
        own: &[&str],
    ) -> Result<(), InvalidSpec> {
        let in_scope = [&["params", "steps", "execution"], own].concat();
        for expr in exprs {
            if let Some(unknown) = expr.reads.variables.iter().find(|name| !in_scope.contains(&name.as_str())) {
                let hint = match text::nearest(unknown, in_scope.iter().copied()) {
                    Some(meant) => format!(". Did you mean {meant:?}?"),
                    None if expr.reads.steps.is_empty() => String::new(),
                    None => ". Write a name with a hyphen as steps[\"a-b\"]".to_owned(),
                };
                return Err(expr.invalid(format!("{unknown:?} is not known here; use {}{hint}", in_scope.join(", "))));
            }
            for name in &expr.reads.steps {
                let read = needs.position(name).map_err(|unknown| expr.invalid(unknown.to_string()))?;
                if !ancestors.contains(&read) {
                    return Err(
                        expr.invalid(format!("step {name:?} may not have run yet; add it to this step's needs"))
                    );
                }
                self.steps.insert(read);
            }
            self.steps.extend(ancestors.iter().filter(|_| expr.reads.any_step));
            self.params |= expr.reads.variables.contains("params");
            self.item |= expr.reads.variables.contains("item");
        }
        Ok(())
    }
}
