//! The two expressions that belong to a whole run, and not to a step: its concurrency key and its output.

use serde_json::Value;

use super::{Observed, graph::Graph};
use crate::{
    api::{Execution, Reason, text},
    engine::{Cause, Plan, plan::RunFields, sizes},
};

const KEY_BYTES: usize = 253;

/// The key that an Execution with `concurrency` asks for. An error fails it.
pub fn concurrency_key(execution: &Execution) -> Result<String, Cause> {
    let fields = RunFields { concurrency: execution.concurrency(), output: None };
    let plan = Plan::with_fields((&[], &[]), fields).map_err(|invalid| Cause::invalid_spec(execution, &invalid))?;
    let Some((template, reads)) = &plan.key else { return Ok(String::new()) };
    let observed = Observed::default();
    let key = template.text(&Graph::of_stored(&plan, execution, &observed).scope_of(reads))?;
    if !(1..=KEY_BYTES).contains(&key.len()) {
        let shown = text::excerpt(&key, 64);
        let message = format!("spec.concurrency.key: it gives {shown:?}, but must give 1 to {KEY_BYTES} bytes");
        return Err(Cause::new(Reason::ExpressionFailed, message));
    }
    if execution.lineage().is_some_and(|lineage| lineage.keys.contains(&key)) {
        let message = format!(
            "spec.concurrency.key: an ancestor holds {key:?} and waits for this Execution; give the child another key"
        );
        return Err(Cause::new(Reason::ConcurrencyDeadlock, message));
    }
    Ok(key)
}

impl Graph<'_> {
    /// What `spec.output` gives, now that all steps have ended.
    pub fn run_output(&self) -> Result<Option<Value>, Cause> {
        let Some((expr, reads)) = &self.plan().output else { return Ok(None) };
        let output = self.scope_of(reads).json(expr)?;
        let too_large = |error| Cause::new(Reason::OutputTooLarge, format!("spec.output: {error}; select less"));
        sizes::check_output(&output, usize::MAX).map_err(too_large)?;
        Ok(Some(output).filter(|output| !output.is_null()))
    }
}
