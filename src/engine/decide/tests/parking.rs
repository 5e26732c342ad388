//! `onFailure: Park`.

use super::*;

fn parked(more: &str) -> Simulation {
    let steps = [call_step("a", "undo: {http: {url: 'http://host/undo'}}"), call_step("b", "needs: [a]")];
    let mut run = Simulation::start(&format!("{{onFailure: Park, steps: [{}], {more}}}", steps.join(",")));
    run.answer(&ok());
    run.answer(&refused());
    run
}

#[test]
fn a_failed_step_blocks_with_its_own_reason_and_only_a_wake_calls_again() {
    let mut run = parked("giveUp: {maxNoops: 2}");
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::CallFailed)));
    run.poll();
    run.poll();
    assert_eq!(run.phase(), Phase::Tombstoned);
    run.append("{id: e, type: noise}").reconcile();
    run.restart();
    assert_eq!(run.paths(), ["a", "b"]);
    run.request().reconcile();
    run.answer(&refused());
    assert_eq!((run.phase(), run.sent.len()), (Phase::Blocked, 3));
    run.request().reconcile();
    run.answer(&ok());
    assert_eq!((run.phase(), run.paths()), (Phase::Succeeded, vec!["a", "b", "b", "b"]));
}

#[test]
fn a_cancel_the_deadline_or_a_change_to_fail_lets_the_undos_run() {
    let endings: [(fn(&mut Simulation), _); 3] = [
        (|run| run.edit(|spec| spec.cancel = true), Phase::Cancelled),
        (|run| _ = run.wait(60), Phase::Failed),
        (|run| run.edit(|spec| spec.on_failure = None), Phase::Failed),
    ];
    for (end, phase) in endings {
        let mut run = parked("deadline: 1m");
        end(&mut run);
        run.answer(&ok());
        assert_eq!((run.phase(), run.step("b").phase, run.paths()), (phase, StepPhase::Failed, vec!["a", "b", "undo"]));
    }
}

#[test]
fn a_changed_secret_releases_only_a_step_that_was_refused_for_its_login() {
    for (status, calls) in [(401, 2), (403, 2), (400, 1), (503, 1)] {
        let mut run = Simulation::start(&format!("{{onFailure: Park, steps: [{}]}}", call_step("a", "")));
        run.answer(&answer(status, json!({})));
        run.is_healed = true;
        run.reconcile();
        assert_eq!(run.sent.len(), calls, "{status}");
    }
}

#[test]
fn excused_steps_and_finally_are_not_parked() {
    let spec = format!(
        "{{onFailure: Park, steps: [{}], finally: [{}]}}",
        call_step("a", "continueOnError: true"),
        call_step("z", "")
    );
    let mut run = Simulation::start(&spec);
    run.answer(&refused());
    run.answer(&refused());
    assert_eq!(run.status().reason, Some(Reason::FinallyFailed));
}

#[test]
fn parked_items_keep_their_places_so_that_a_broken_endpoint_gets_few_calls() {
    let step = call_step("a", "forEach: {items: '[1, 2, 3, 4]', parallelism: 2}");
    let mut run = Simulation::start(&format!("{{onFailure: Park, steps: [{step}]}}"));
    run.answer(&refused());
    run.poll();
    assert_eq!((run.phase(), run.sent.len()), (Phase::Blocked, 2));
    run.request().reconcile();
    run.answer(&ok());
    run.answer(&ok());
    assert_eq!((run.phase(), &run.step("a").output), (Phase::Succeeded, &Some(json!([7, 7, 7, 7]))));
}

#[test]
fn a_wake_gives_a_step_its_time_again() {
    for step in [
        "event: {type: t}, timeout: 10s",
        "event: {type: t}, deadline: 10s",
        "event: {type: t}, deadline: 10s, forEach: {items: '[1]'}",
    ] {
        let mut run =
            Simulation::start(&format!("{{onFailure: Park, giveUp: {{maxNoops: 1}}, steps: [{{name: a, {step}}}]}}"));
        run.wait(10);
        run.poll();
        assert_eq!(run.phase(), Phase::Tombstoned, "{step}");
        run.request().reconcile();
        run.wait(9);
        run.append("{id: e, type: t}").reconcile();
        assert_eq!(run.phase(), Phase::Succeeded, "{step}");
    }
}

#[test]
fn a_woken_step_does_not_take_again_the_event_that_it_failed_on() {
    let mut run = Simulation::start("{onFailure: Park, steps: [{name: a, event: {type: t}, failIf: '!output.data'}]}");
    run.append("{id: first, type: t, data: false}").reconcile();
    run.request().reconcile();
    assert_eq!((run.step("a").parked, run.phase()), (false, Phase::Blocked));
    run.append("{id: second, type: t, data: true}").reconcile();
    assert_eq!((run.phase(), run.step("a").event_id.as_deref()), (Phase::Succeeded, Some("second")));
}

#[test]
fn a_step_that_fails_before_it_starts_is_parked_and_can_be_skipped() {
    for more in ["when: params.absent", "forEach: {items: params.absent}"] {
        let mut run = Simulation::start(&format!("{{onFailure: Park, steps: [{}]}}", call_step("a", more)));
        run.request().reconcile();
        assert_eq!(
            (run.phase(), run.status().reason, run.sent.len()),
            (Phase::Blocked, Some(Reason::ExpressionFailed), 0)
        );
        run.skip("{step: a}");
        assert_eq!(run.phase(), Phase::Succeeded);
    }
}
