use super::*;

fn phases(run: &Simulation) -> Vec<StepPhase> {
    run.status().steps.iter().map(|step| step.phase).collect()
}

#[test]
fn a_result_and_the_next_attempt_share_a_write_and_outputs_flow_on() {
    let mut run = Simulation::start(
        "steps:
         - {name: c, needs: [b-2], http: {url: 'http://host/${{ steps.a.output }}/${{ steps[\"b-2\"].output.status }}'}}
         - {name: b-2, needs: [a], http: {url: 'http://host/${{ execution.name }}'}}
         - {name: a, http: {url: 'http://host', output: response.body.n + 1}}",
    );
    (0..3).for_each(|_| _ = run.answer(&answer(200, json!({"n": 5}))));
    let paths: Vec<_> = run.sent.iter().map(|(_, request)| request.url.path()).collect();
    assert_eq!((paths, run.writes, run.phase()), (vec!["/", "/run", "/6/200"], 4, Phase::Succeeded));
}

#[test]
fn a_skip_spreads_to_dependents_that_have_no_when() {
    let run = Simulation::start(
        "steps:
         - {name: approve, when: 'false', sleep: 0}
         - {name: provision, needs: [approve], sleep: 0}
         - {name: announce, needs: [provision], sleep: 0}
         - {name: apologise, needs: [provision], when: \"steps.approve.phase == 'Skipped' && steps.approve.output == null\", sleep: 0}",
    );
    assert_eq!(phases(&run), [StepPhase::Skipped, StepPhase::Skipped, StepPhase::Skipped, StepPhase::Succeeded]);
    assert_eq!((run.phase(), run.status().done.as_str()), (Phase::Succeeded, "4/4"));
}

#[test]
fn after_a_failure_nothing_starts_running_calls_end_and_the_rest_is_cancelled() {
    let mut run = Simulation::start(
        "steps:
         - {name: bad, http: {url: 'http://host'}}
         - {name: slow, http: {url: 'http://host'}}
         - {name: after, needs: [slow], http: {url: 'http://host'}}
         - {name: wait, event: {type: t}}",
    );
    run.answer_step("bad", &answer(400, json!("")));
    assert_eq!(phases(&run), [StepPhase::Failed, StepPhase::Running, StepPhase::Cancelled, StepPhase::Cancelled]);
    assert_eq!((run.phase(), run.budget().next_poll_at()), (Phase::Running, None));
    run.answer_step("slow", &done());
    assert_eq!((run.phase(), run.status().step.as_deref(), run.sent.len()), (Phase::Failed, Some("bad"), 2));
    assert_eq!(run.step("slow").phase, StepPhase::Succeeded);
}

#[test]
fn a_step_that_fails_by_fail_if_keeps_its_output_for_those_that_continue() {
    let mut run = Simulation::start(
        "steps:
         - {name: a, continueOnError: true, failIf: output.body.done, http: {url: 'http://host'}}
         - {name: b, needs: [a], when: \"steps.a.phase == 'Failed' && steps.a.output.status == 200\", sleep: 0}",
    );
    run.answer(&done());
    assert_eq!((phases(&run), run.phase()), (vec![StepPhase::Failed, StepPhase::Succeeded], Phase::Succeeded));
    assert_eq!(run.step("a").reason, Some(Reason::FailIfTrue));
}

#[test]
fn a_when_that_is_not_true_or_false_fails_its_step() {
    let run = Simulation::start("steps: [{name: a, when: '1', sleep: 0}]");
    assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::ExpressionFailed)));
    assert!(run.status().standing.message.contains("spec.steps[0].when"));
}

#[test]
fn an_invalid_spec_fails_before_any_step_runs() {
    let run = Simulation::start("steps: [{name: a, http: {url: 'http://host'}}, {name: b, needs: [c], sleep: 0}]");
    assert_eq!((run.phase(), run.status().reason, run.sent.len()), (Phase::Failed, Some(Reason::InvalidSpec), 0));
}

#[test]
fn needs_any_joins_the_branches_of_an_if_else() {
    for (a, b, join) in
        [(true, false, StepPhase::Succeeded), (false, true, StepPhase::Succeeded), (false, false, StepPhase::Skipped)]
    {
        let mut run = Simulation::start(&format!(
            "steps:
             - {{name: a, when: '{a}', sleep: 5s}}
             - {{name: b, when: '{b}', sleep: 5s}}
             - {{name: join, needsAny: [a, b], when: 'steps.a.phase != steps.b.phase || true', sleep: 0}}
             - {{name: after, needs: [join], sleep: 0}}"
        ));
        assert_eq!(run.step("join").phase.is_final(), join == StepPhase::Skipped);
        run.wait(5);
        assert_eq!((run.phase(), run.step("join").phase, run.step("after").phase), (Phase::Succeeded, join, join));
    }
}
