//! Warns of the mistakes in an Execution's spec that do not keep it from starting.

use kube::runtime::events::EventType;

use crate::{
    api::Execution,
    engine::{
        Decision, Plan,
        checks::{self, Gravity, KnownParams},
        mentions,
    },
    runtime::Reconciliation,
};

/// Publishes one Event, if `decision` is the one that starts the Execution. `execution` includes its template.
pub fn warn_at_start(current: &Reconciliation<Execution>, execution: &Execution, plan: &Plan, decision: &Decision) {
    let had_steps = current.object.status.as_ref().is_some_and(|status| !status.steps.is_empty());
    if had_steps || decision.status.steps.is_empty() {
        return;
    }
    let mut mistakes = checks::in_plan(plan, execution.sections(), KnownParams::All(&execution.params()));
    // A template warns of its own mistakes, once. It cannot know that a run will lack a param.
    if execution.template().is_some() {
        mistakes.retain(|mistake| {
            let is_own = !execution.spec.finally.is_empty() && mistake.fault.path.starts_with("spec.finally");
            is_own || mistake.is_missing_param && mistake.gravity == Gravity::Certain
        });
    }
    let warnings = Vec::from_iter(mentions::misspelt_param(execution).into_iter().chain(checks::summary(&mistakes)));
    if !warnings.is_empty() {
        current.publish(EventType::Warning, checks::EVENT_REASON, &warnings.join(" "));
    }
}
