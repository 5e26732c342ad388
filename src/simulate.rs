//! Runs the real engine on a simulated clock, with scripted results in place of a cluster and its endpoints. This is
//! `redrive test`.
//!
//! `case` has the format of a test, and `workflows` the manifests under test. `run` plays the operator, `script` and
//! `answers` play all that the steps call, and `expect` compares what came of it with what the case expects.
//!
//! A fault of a case is an [`InvalidSpec`], whose path begins inside the case.

mod answers;
mod case;
mod expect;
mod path;
mod resource;
mod run;
mod script;
mod sql;
#[cfg(test)]
mod stepper;
mod workflows;

#[cfg(test)]
pub use self::stepper::*;
pub use self::{
    case::{TestCase, TestSuite},
    workflows::Workflows,
};
use crate::engine::InvalidSpec;

/// Runs one case, and returns all that is wrong with it. It has passed if there is nothing.
pub fn run_case(workflows: &Workflows, case: &TestCase, max_reconciles: usize) -> Vec<InvalidSpec> {
    let root = match workflows.root(case) {
        Ok(root) => root,
        Err(fault) => return vec![fault],
    };
    let faults = case.faults(workflows, &root);
    if !faults.is_empty() {
        return faults;
    }
    match run::CaseRun::play(workflows, case, root, max_reconciles) {
        Ok(run) => [expect::differences(&case.expect, &run), run.scripts.unused(), run.too_late()].concat(),
        Err(fault) => vec![fault],
    }
}
