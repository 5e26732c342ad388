//! Specs that cannot be run: not yet, or no longer.

use super::*;

#[test]
fn without_its_template_an_execution_is_blocked_and_then_tombstoned_and_can_still_be_cancelled() {
    let mut run = Simulation::start("{template: t, giveUp: {maxNoops: 1}}");
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::TemplateMissing)));
    assert_eq!(run.status().standing.message, r#"ExecutionTemplate "t" does not exist in this namespace"#);
    run.poll();
    assert_eq!(run.phase(), Phase::Tombstoned);
    run.edit(|spec| spec.cancel = true);
    assert_eq!((run.phase(), run.status().standing.is_tombstoned()), (Phase::Cancelled, false));
}

#[test]
fn an_execution_that_ends_without_its_template_keeps_no_stall() {
    let mut run = Simulation::start("template: t");
    run.poll();
    run.edit(|spec| spec.cancel = true);
    assert_eq!(json!(run.budget()), json!({"giveUps": 0}));
}

#[test]
fn a_spec_that_grows_too_large_cancels_what_is_left_and_keeps_what_has_ended() {
    let mut run = Simulation::start("steps: [{name: a, sleep: 0}, {name: b, event: {type: t}}]");
    run.append(&json!({"id": "e", "type": "t", "data": "x".repeat(1 << 20)}).to_string()).reconcile();
    let seen = (run.status().reason, run.step("a").phase, run.step("b").phase);
    assert_eq!(seen, (Some(Reason::SpecTooLarge), StepPhase::Succeeded, StepPhase::Cancelled));
}
