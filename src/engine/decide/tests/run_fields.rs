//! `spec.output` and `spec.concurrency`.

use kube::ResourceExt;

use super::*;
use crate::{
    api::marks,
    engine::{KeyDenial, concurrency_key},
    simulate::on_operator_stack,
};

/// It has not got its key.
fn keyed(key: &str, more: &str) -> Simulation {
    let steps = format!("steps: [{}], finally: [{}]", call_step("a", ""), call_step("last", ""));
    Simulation::start(&format!("{{concurrency: {{key: '{key}'}}, {steps}, {more}}}"))
}

fn key_of(run: &Simulation) -> Result<String, Reason> {
    on_operator_stack(|| concurrency_key(&run.execution)).map_err(|cause| cause.reason)
}

#[test]
fn only_a_run_that_succeeds_has_an_output_and_one_that_cannot_be_had_fails_it() {
    for (output, outcome, reason, expected) in [
        ("steps.a.output + 1", ok(), None, Some(json!(8))),
        ("null", ok(), None, None),
        ("steps.a.output.absent", ok(), Some(Reason::ExpressionFailed), None),
        ("1", refused(), Some(Reason::CallFailed), None),
    ] {
        let mut run = Simulation::start(&format!("{{output: '{output}', steps: [{}]}}", call_step("a", "")));
        run.answer(&outcome);
        let seen = (run.execution.has_ended(), run.status().reason, &run.status().output);
        assert_eq!(seen, (true, reason, &expected), "{output}");
    }
}

#[test]
fn a_key_comes_from_params_and_has_1_to_253_bytes() {
    let key = |id: &str| key_of(&keyed("${{ params.id }}", &format!("params: {{id: '{id}'}}")));
    let longest = "x".repeat(253);
    assert_eq!(key(&longest), Ok(longest.clone()));
    assert_eq!(key(&(longest + "x")), Err(Reason::ExpressionFailed));
    assert_eq!(key(""), Err(Reason::ExpressionFailed));
    assert_eq!(key_of(&keyed("${{ steps.a.output }}", "")), Err(Reason::InvalidSpec));
}

#[test]
fn a_child_cannot_ask_for_a_key_that_its_ancestor_holds() {
    let mut run = keyed("k", "");
    let lineage = json!({"root": "root", "depth": 1, "keys": ["k"]});
    run.execution.annotations_mut().insert(marks::LINEAGE.to_owned(), lineage.to_string());
    assert_eq!(key_of(&run), Err(Reason::ConcurrencyDeadlock));
}

#[test]
fn a_run_that_is_denied_its_key_makes_no_call_even_in_finally() {
    let cause = || Cause::new(Reason::Queued, "another run holds the key");
    for (denial, phase) in [
        (KeyDenial::Queued(cause()), Phase::Waiting),
        (KeyDenial::Skipped(cause()), Phase::Cancelled),
        (KeyDenial::Refused(cause()), Phase::Failed),
    ] {
        let mut run = keyed("k", "");
        run.key_denial = Some(denial);
        run.reconcile();
        assert_eq!((run.phase(), &run.status().standing.message, run.sent.len()), (phase, &cause().message, 0));
        assert_eq!(run.step("last").phase.is_final(), phase.is_final());
    }
}

#[test]
fn a_run_that_was_cancelled_for_its_key_names_the_one_that_has_replaced_it() {
    let mut run = keyed("k", "");
    run.execution.annotations_mut().insert(marks::REPLACED_BY.to_owned(), "newer".to_owned());
    run.edit(|spec| spec.cancel = true);
    assert!(run.status().standing.message.starts_with(r#"Execution "newer" has replaced it"#));
}
