//! `spec.overrides`.

use super::*;

const READER: &str = "{name: next, needs: [a], http: {url: 'http://host/${{ steps.a.output.tracking }}'}}";

#[test]
fn an_override_ends_a_tombstoned_step_and_later_steps_read_its_output() {
    let mut run =
        Simulation::start(&format!("{{giveUp: {{maxNoops: 1}}, steps: [{{name: a, event: {{type: t}}}}, {READER}]}}"));
    run.poll();
    assert_eq!(run.phase(), Phase::Tombstoned);
    run.skip("{step: a, output: {tracking: manual}, note: the carrier is down}");
    assert_eq!((run.step("a").is_overridden(), run.step("a").message.as_str()), (true, "the carrier is down"));
    assert_eq!((run.phase(), run.paths()), (Phase::Running, vec!["manual"]));
    assert!(run.status().ignored_overrides.is_empty());
}

#[test]
fn a_call_under_way_is_dropped_and_a_job_is_stopped_first() {
    let mut run = Simulation::start(&format!("steps: [{}]", call_step("a", "")));
    run.skip("{step: a}");
    assert_eq!((run.phase(), run.has_calls_under_way()), (Phase::Succeeded, false));

    let mut run = job("");
    run.show("a", JobState::Running);
    run.skip("{step: a}");
    assert!(run.phase() == Phase::Running && run.step("a").job.as_ref().unwrap().stopped_at.is_some());
    run.show("a", JobState::Failed("killed".into()));
    assert!(run.phase() == Phase::Succeeded && run.step("a").is_overridden());
}

#[test]
fn an_override_that_is_removed_while_its_job_stops_does_not_pass_for_a_success() {
    let mut run = job("");
    run.show("a", JobState::Running);
    run.skip("{step: a}");
    run.edit(|spec| spec.overrides.clear());
    run.show("a", JobState::Failed("killed".into()));
    assert_eq!(run.phase(), Phase::Failed);
}

#[test]
fn an_override_waits_for_its_steps_turn() {
    let steps = [call_step("a", ""), call_step("b", "needs: [a]"), call_step("c", "needs: [b]")];
    let mut run = Simulation::start(&format!("{{overrides: [{{step: b}}], steps: [{}]}}", steps.join(",")));
    assert_eq!((run.step("b").phase, run.paths()), (StepPhase::Pending, vec!["a"]));
    run.answer(&ok());
    assert_eq!(run.paths(), ["a", "c"]);
}

#[test]
fn items_are_overridden_one_by_one_or_all_together() {
    let spec = format!("steps: [{}]", call_step("a", "forEach: {items: '[1, 2, 3, 4]', parallelism: 1}"));
    let mut run = Simulation::start(&spec);
    run.skip("{step: 'a[2]', output: later}");
    run.skip("{step: 'a[0]', output: now}");
    run.answer(&ok());
    run.answer(&ok());
    assert_eq!((&run.step("a").output, run.sent.len()), (&Some(json!(["now", 7, "later", 7])), 3));
    assert!(run.status().ignored_overrides.is_empty());

    let mut run = Simulation::start(&spec);
    run.answer(&ok());
    run.skip("{step: a}");
    assert_eq!((run.phase(), &run.step("a").output), (Phase::Succeeded, &Some(json!([7, null, null, null]))));
}

#[test]
fn an_override_that_can_have_no_effect_is_reported() {
    let large = format!("{{step: wait, output: {}}}", "x".repeat(40_000));
    let cases = [
        ("{step: done}", "done: it has already ended as Succeeded"),
        ("{step: wiat}", "did you mean \"wait\""),
        ("{step: 'wait[0]'}", "has no forEach"),
        ("{step: 'each[2]'}", "the step has 2 items"),
        ("{step: 'each[x]'}", "does not name an item"),
        ("{step: wait.undo}", "has no undo"),
        ("{step: each, output: 1}", "its undo needs the outputs"),
        (&large, "the limit is 32 KiB"),
    ];
    for (entry, message) in cases {
        let mut run = Simulation::start(
            "steps: [{name: done, sleep: 0s}, {name: wait, event: {type: t}}, \
             {name: each, event: {type: u}, forEach: {items: '[1, 2]'}, undo: {sleep: 0s}}]",
        );
        let before = run.status().steps.clone();
        run.skip(entry);
        assert!(run.status().ignored_overrides[0].contains(message), "{:?}", run.status().ignored_overrides);
        assert_eq!(run.status().steps, before);
    }
}

#[test]
fn an_ended_execution_stays_ended() {
    let mut run = Simulation::start(&format!("steps: [{}]", call_step("a", "")));
    run.answer(&refused());
    run.skip("{step: a}");
    assert_eq!(run.phase(), Phase::Failed);
    assert_eq!(run.status().ignored_overrides, ["a: it has already ended as Failed"]);
}

#[test]
fn an_override_of_all_items_stops_their_jobs_first_and_fails_the_step_if_it_is_removed_meanwhile() {
    for (is_removed, phase) in [(false, Phase::Succeeded), (true, Phase::Failed)] {
        let mut run = job("forEach: {items: '[1, 2]'}");
        run.show("a[0]", JobState::Running);
        run.show("a[1]", JobState::Running);
        run.skip("{step: a}");
        run.show("a[0]", JobState::Absent { has_pods: false });
        assert_eq!(run.phase(), Phase::Running);
        if is_removed {
            run.edit(|spec| spec.overrides.clear());
        }
        run.show("a[1]", JobState::Absent { has_pods: false });
        assert_eq!(run.phase(), phase);
    }
}

#[test]
fn an_override_comes_too_late_for_an_item_that_has_succeeded_or_has_failed_the_run() {
    for (more, outcome, entry, ignored) in [
        ("", ok(), "{step: 'a[0]'}", Some("a[0]: it has already ended as Succeeded")),
        ("", refused(), "{step: a}", Some("a: one of its items has already failed")),
        ("continueOnError: true", refused(), "{step: a, output: []}", None),
    ] {
        let step = call_step("a", &format!("forEach: {{items: '[1, 2]'}}, {more}"));
        let mut run = Simulation::start(&format!("steps: [{step}]"));
        run.answer_step("a[0]", &outcome);
        run.skip(entry);
        assert_eq!(run.status().ignored_overrides.first().map(String::as_str), ignored);
    }
}

#[test]
fn a_second_spelling_of_the_same_override_is_reported() {
    let step = call_step("a", "forEach: {items: '[1]'}, undo: {sleep: 0}");
    let run =
        Simulation::start(&format!("{{overrides: [{{step: 'a.undo[0]'}}, {{step: 'a[0].undo'}}], steps: [{step}]}}"));
    assert_eq!(run.status().ignored_overrides, [r#"a[0].undo: it repeats "a.undo[0]""#]);
}

#[test]
fn overrides_are_not_judged_while_the_template_may_still_come() {
    let mut run = Simulation::start("{template: t, overrides: [{step: a}]}");
    assert!(run.status().ignored_overrides.is_empty());
    run.edit(|spec| spec.cancel = true);
    assert_eq!(run.status().ignored_overrides.len(), 1);
}

#[test]
fn an_override_keeps_an_output_that_met_fail_if_but_not_the_answer_to_a_failed_call() {
    for (outcome, output) in [(ok(), Some(json!(7))), (refused(), None)] {
        let mut run = Simulation::start(&format!("{{onFailure: Park, steps: [{}]}}", call_step("a", "failIf: 'true'")));
        run.answer(&outcome);
        run.skip("{step: a}");
        assert_eq!((run.phase(), &run.step("a").output), (Phase::Succeeded, &output));
    }
}
