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

#[test]
fn a_run_fails_for_its_size_even_if_the_events_are_removed_while_its_job_stops() {
    let mut run = job("");
    run.show("a", JobState::Running);
    run.append(&json!({"id": "e", "type": "t", "data": "<".repeat(120_000)}).to_string()).reconcile();
    run.edit(|spec| spec.events.clear());
    run.show("a", JobState::Absent { has_pods: false });
    assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::SpecTooLarge)));
}

#[test]
fn a_run_under_way_whose_spec_is_no_longer_accepted_keeps_what_has_ended() {
    let mut execution = Simulation::start("steps: [{name: a, sleep: 0}, {name: b, sleep: 1h}]").execution;
    execution.spec.steps[1].when = Some("(".to_owned());
    let run = Simulation::of(execution);
    let seen = (run.status().reason, run.step("a").phase, run.step("b").phase);
    assert_eq!(seen, (Some(Reason::InvalidSpec), StepPhase::Succeeded, StepPhase::Cancelled));
}

#[test]
fn params_that_do_not_fit_the_template_fail_the_run_before_any_step() {
    let template = format!("{{paramsSchema: {{required: [id]}}, steps: [{}]}}", call_step("a", ""));
    for (params, reason, calls) in [("{id: 1}", None, 1), ("{}", Some(Reason::InvalidParams), 0)] {
        let run = Simulation::start_with(&format!("{{template: t, params: {params}}}"), |run| {
            run.status.get_or_insert_default().template = serde_saphyr::from_str(&template).unwrap();
        });
        assert_eq!((run.status().reason, run.sent.len()), (reason, calls));
    }
}

#[test]
fn a_field_that_its_kind_of_step_would_ignore_is_refused() {
    for kind in ["sleep: 1s", "sleepUntil: '1970-01-01T00:00:07Z'"] {
        let run = Simulation::start(&format!("steps: [{{name: a, timeout: 1m, {kind}}}]"));
        assert!(run.status().standing.message.contains("has no timeout"), "{kind}");
    }
}
