//! Finds the steps whose results a retry inherits although they would now do something else.

use std::{collections::BTreeSet, fmt};

use super::mentions;
use crate::api::{Execution, Step};

/// A step that is inherited, in whole or in part, from before a change. It displays as a warning.
pub struct OutdatedStep {
    name: String,
    has_new_definition: bool,
    changed_params: Vec<String>,
}

/// `retry` must have taken over from `source`.
pub fn outdated_steps(retry: &Execution, source: &Execution) -> Vec<OutdatedStep> {
    let (old, new) = (source.params(), retry.params());
    let changed: BTreeSet<_> = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let outdated = retry.sections().0.iter().zip(retry.stored_steps().iter()).filter_map(|(step, status)| {
        let has_result =
            status.work().iter().any(|work| (work.inherited && !work.is_overridden()) || work.resumes.is_some());
        let was = source.sections().0.iter().find(|was| was.name == step.name).filter(|_| has_result)?;
        let was = what_it_does(was);
        let read = changed.iter().filter(|name| mentions::reads_param(&was, name));
        Some(OutdatedStep {
            name: step.name.clone(),
            has_new_definition: was != what_it_does(step),
            changed_params: read.map(|name| name.to_string()).collect(),
        })
    });
    outdated.filter(|step| step.has_new_definition || !step.changed_params.is_empty()).collect()
}

/// The step without the fields that only matter when it does not succeed.
fn what_it_does(step: &Step) -> Step {
    Step {
        retry: None,
        retry_if: None,
        timeout: None,
        timeout_template: None,
        deadline: None,
        deadline_template: None,
        continue_on_error: false,
        undo: None,
        ..step.clone()
    }
}

impl fmt::Display for OutdatedStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let definition = self.has_new_definition.then(|| "its definition".to_owned());
        let params = self.changed_params.iter().map(|name| format!("the param {name:?}"));
        let changes = Vec::from_iter(definition.into_iter().chain(params)).join(" and ");
        let name = &self.name;
        write!(f, "step {name:?} keeps a result from before the change to {changes}; --from {name} runs it again")
    }
}
