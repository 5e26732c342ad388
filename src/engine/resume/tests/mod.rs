//! What a retry inherits, and which sources it refuses.

mod lineage;
mod partial_work;

use serde_json::json;

use super::*;
use crate::{
    api::StepStatus,
    engine::{Handover, Outcome},
    simulate::{Simulation, answer, call_step, ok, refused, unavailable},
};

const UNDO: &str = "undo: {http: {url: 'http://host/undo/${{ output }}'}}";

/// `a` has succeeded, and `b` has got this outcome.
fn ended_with(outcome: &Outcome, of_a: &str, more: &str) -> Simulation {
    let b = "{name: b, needs: [a], http: {method: POST, url: 'http://host/b/${{ steps.a.output }}/${{ params.p }}${{ params.q }}'}}";
    let steps = [call_step("a", of_a), b.to_owned(), call_step("c", "needs: [b]")].join(",");
    let mut run = Simulation::start(&format!("{{params: {{p: 1, q: 2}}, steps: [{steps}], {more}}}"));
    run.answer(&ok());
    run.answer(outcome);
    run
}

fn refusal(run: &mut Simulation, more: &str) -> (Reason, String) {
    let before = json!(run.execution);
    let Err(Cause { reason, message }) = run.retry(more) else { panic!("{more} was not refused") };
    assert_eq!(json!(run.execution), before);
    (reason, message)
}

#[test]
fn a_retry_goes_on_from_the_failed_step_with_corrected_params_and_runs_finally_again() {
    let mut source = ended_with(&refused(), "", &format!("finally: [{}]", call_step("last", "")));
    source.answer(&ok());
    let mut retry = source.retry("params: {q: 9}").unwrap();
    (0..3).for_each(|_| _ = retry.answer(&ok()));
    assert_eq!((retry.phase(), retry.paths()), (Phase::Succeeded, vec!["b/7/19", "c", "last"]));
    assert!(retry.step("a").inherited && !retry.step("b").inherited);
    assert_eq!((source.phase(), source.status().reason), (Phase::Failed, Some(Reason::CallFailed)));
}

#[test]
fn only_a_step_that_may_have_acted_keeps_its_key_and_does_so_through_several_retries() {
    let cases = [
        (refused(), false),
        (unavailable(), true),
        (Outcome::TimedOut(String::new()), true),
        (Outcome::Unreachable(String::new()), false),
    ];
    for (outcome, keeps_key) in cases {
        let mut source = ended_with(&outcome, "", "");
        let mut first = source.retry("params: {p: 5}").unwrap();
        first.answer(&refused());
        let second = first.retry("").unwrap();
        assert_eq!(
            [first.keys()[0], second.keys()[0]].map(|key| key == source.keys()[1]),
            [keeps_key; 2],
            "{outcome:?}"
        );
        assert_eq!(second.paths(), ["b/7/52"]);
    }
}

#[test]
fn a_step_that_an_earlier_release_recorded_keeps_its_key_unless_it_was_plainly_refused() {
    for (outcome, keeps_key) in [(refused(), false), (unavailable(), true)] {
        let mut source = ended_with(&outcome, "", "");
        source.execution.status.as_mut().unwrap().steps[1].may_have_acted = None;
        assert_eq!(source.retry("").unwrap().keys()[0] == source.keys()[1], keeps_key);
    }
}

#[test]
fn repeat_runs_a_step_and_those_that_need_it_under_new_keys() {
    let mut source = ended_with(&unavailable(), "", "");
    let mut retry = source.retry("resumeFrom: {name: x, repeat: [a]}").unwrap();
    retry.answer(&ok());
    assert_eq!(retry.paths(), ["a", "b/7/12"]);
    assert!(retry.keys().iter().all(|key| !source.keys().contains(key)));
}

#[test]
fn a_step_that_was_undone_runs_again_before_any_that_comes_after_it() {
    let steps = [call_step("a", UNDO), call_step("b", "needs: [a]"), call_step("c", "needs: [b]")].join(",");
    let mut source = Simulation::start(&format!("steps: [{steps}]"));
    [ok(), ok(), refused(), ok()].iter().for_each(|outcome| _ = source.answer(outcome));
    let mut retry = source.retry("").unwrap();
    assert_eq!(retry.calling(), ["a"]);
    retry.answer(&ok());
    assert_eq!(retry.paths(), ["a", "c"]);
    assert_ne!(retry.keys()[0], source.keys()[0]);
}

#[test]
fn a_blocked_source_ends_without_undo_or_finally_and_its_retry_undoes_for_it() {
    let mut source = ended_with(&refused(), UNDO, &format!("onFailure: Park, finally: [{}]", call_step("last", "")));
    let mut retry = source.retry("onFailure: Fail").unwrap();
    assert_eq!(
        (source.phase(), source.status().reason, source.sent.len()),
        (Phase::Cancelled, Some(Reason::Superseded), 2)
    );
    retry.answer(&refused());
    retry.answer(&ok());
    assert_eq!(retry.paths(), ["b/7/12", "undo/7", "last"]);
}

#[test]
fn a_source_lets_its_calls_end_before_it_makes_way() {
    let mut source = Simulation::start(&format!("steps: [{{name: wait, event: {{type: t}}}}, {}]", call_step("a", "")));
    let successor = source.successor("");
    source.be_claimed(&successor).unwrap();
    assert!(!source.execution.has_ended());
    source.answer(&ok());
    let retry = source.hand_over(&successor).unwrap();
    assert!(source.execution.has_ended() && retry.step("a").inherited && retry.sent.is_empty());
}

#[test]
fn a_retry_that_has_claimed_its_source_cannot_be_cancelled_before_it_has_taken_over() {
    let source = ended_with(&refused(), "", "");
    let mut retry = Simulation::of(source.successor(""));
    retry.handover = Handover::Waiting(Cause::new(Reason::AwaitingSource, ""));
    retry.edit(|spec| spec.cancel = true);
    assert_eq!((retry.phase(), retry.status().reason), (Phase::Waiting, Some(Reason::AwaitingSource)));
    retry.handover = Handover::Unclaimed(None);
    retry.reconcile();
    assert_eq!(retry.phase(), Phase::Cancelled);
}

#[test]
fn a_step_whose_undo_is_in_doubt_needs_a_decision() {
    let source = || {
        let mut source = ended_with(&refused(), UNDO, "");
        source.answer(&unavailable());
        source
    };
    let (reason, message) = refusal(&mut source(), "");
    assert!(reason == Reason::SourceNotResumable && message.contains("--from a"), "{message}");
    assert_eq!(source().retry("resumeFrom: {name: x, repeat: [a]}").unwrap().paths(), ["a"]);
    assert_eq!(source().retry("overrides: [{step: a}]").unwrap().paths(), ["b/7/12"]);
}

#[test]
fn a_step_that_has_used_an_output_which_was_undone_needs_a_decision() {
    let source = || {
        let mut source = ended_with(&ok(), UNDO, "");
        source.answer(&refused());
        source.answer(&ok());
        source
    };
    let (reason, message) = refusal(&mut source(), "");
    assert!(reason == Reason::SourceNotResumable && message.contains("--from b"), "{message}");
    for (more, next) in [("resumeFrom: {name: x, repeat: [b]}", "b/8/12"), ("overrides: [{step: b}]", "c")] {
        let mut retry = source().retry(more).unwrap();
        retry.answer(&answer(200, json!({"id": 8})));
        assert_eq!(retry.paths(), ["a", next]);
    }
}

#[test]
fn a_retry_that_cannot_work_is_refused_and_changes_nothing() {
    let mut source = ended_with(&refused(), UNDO, "onFailure: Park");
    let each = call_step("a", &format!("forEach: {{items: '[1]'}}, {UNDO}"));
    let cases = [
        ("resumeFrom: {name: x, repeat: [aa]}", Reason::InvalidSpec, "repeat[0]: no step is named \"aa\""),
        ("overrides: [{step: d}]", Reason::InvalidSpec, "overrides[0].step: no step is named \"d\""),
        ("template: absent", Reason::TemplateMissing, "absent"),
        ("steps: [{name: a, needs: [z], sleep: 1s}]", Reason::InvalidSpec, "needs"),
        ("steps: [{name: other, sleep: 1s}]", Reason::SourceNotResumable, "\"a\" has not been undone"),
        (&format!("steps: [{each}]"), Reason::SourceNotResumable, "forEach"),
    ];
    for (more, expected, words) in cases {
        let (reason, message) = refusal(&mut source, more);
        assert!(reason == expected && message.contains(words), "{more}: {reason:?} {message}");
    }

    let mut source = Simulation::start(&format!("steps: [{}]", call_step("a", "")));
    assert!(refusal(&mut source, "").1.contains("still under way"));
    source.answer(&ok());
    assert!(refusal(&mut source, "").1.contains("has succeeded"));
    assert_eq!(source.retry("resumeFrom: {name: x, repeat: [a]}").unwrap().paths(), ["a"]);
}

#[test]
fn an_override_whose_turn_had_not_come_holds_in_the_next_retry_too() {
    let mut first = ended_with(&refused(), "", "").retry("overrides: [{step: c}]").unwrap();
    first.answer(&refused());
    let mut second = first.retry("").unwrap();
    second.answer(&ok());
    assert_eq!((second.phase(), second.paths()), (Phase::Succeeded, vec!["b/7/12"]));
}

#[test]
fn events_are_inherited_and_only_a_repeated_step_waits_for_a_new_one() {
    let source = || {
        let steps =
            ["{name: a, event: {type: t}}", &call_step("b", "needs: [a]"), "{name: c, needs: [b], event: {type: t}}"]
                .join(",");
        let mut source = Simulation::start(&format!(
            "{{events: [{{id: e1, type: t}}, {{id: e2, type: t, prev: e1}}], steps: [{steps}]}}"
        ));
        source.answer(&refused());
        source
    };
    let mut retry = source().retry("").unwrap();
    retry.answer(&ok());
    assert_eq!((retry.phase(), retry.step("c").event_id.as_deref()), (Phase::Succeeded, Some("e2")));
    let retry = source().retry("resumeFrom: {name: x, repeat: [a]}").unwrap();
    assert_eq!(retry.step("a").event_id.as_deref(), Some("e2"));
}

/// Of the items x, y, z and w, x has succeeded, y has timed out, z was refused, and w has not started.
fn with_items(more: &str) -> Simulation {
    let step = format!(
        "{{name: a, forEach: {{items: params.list, parallelism: 2}}, http: {{url: 'http://host/${{{{ item }}}}', output: response.body}}, {more}}}"
    );
    let mut run = Simulation::start(&format!("{{onFailure: Park, params: {{list: [x, 'y', z, w]}}, steps: [{step}]}}"));
    run.answer_step("a[0]", &answer(200, json!("of x")));
    run.answer_step("a[1]", &Outcome::TimedOut(String::new()));
    run.answer_step("a[2]", &refused());
    run
}

fn finish(run: &mut Simulation) -> &StepStatus {
    while run.has_calls_under_way() {
        run.answer(&answer(200, json!("new")));
    }
    run.step("a")
}

#[test]
fn items_are_inherited_one_by_one() {
    let mut source = with_items("");
    let mut retry = source.retry("").unwrap();
    assert_eq!(finish(&mut retry).output, Some(json!(["of x", "new", "new", "new"])));
    assert_eq!((retry.paths(), retry.step("a[0]").inherited), (vec!["y", "z", "w"], true));
    assert!(retry.keys()[0] == source.keys()[1] && retry.keys()[1] != source.keys()[2]);
}

#[test]
fn an_item_is_known_by_its_value_when_the_list_has_changed() {
    let mut source = with_items("");
    let mut retry = source.retry("params: {list: [v, 'y', x]}").unwrap();
    assert_eq!(finish(&mut retry).output, Some(json!(["new", "new", "of x"])));
    assert_eq!((retry.paths(), retry.keys()[1]), (vec!["v", "y"], source.keys()[1]));

    let mut retry = with_items("").retry("params: {list: [w, z, 'y', x]}").unwrap();
    assert_eq!(finish(&mut retry).output, Some(json!(["new", "new", "new", "of x"])));
}

#[test]
fn a_new_item_never_inherits_the_success_of_another() {
    let mut retry = with_items("").retry("params: {list: [z, 'y', u, v]}").unwrap();
    finish(&mut retry);
    assert_eq!(retry.paths(), ["z", "y", "u", "v"]);

    let corrected = "params: {list: [corrected, 'y', z, w]}";
    let (reason, message) = refusal(&mut with_items(""), corrected);
    assert!(reason == Reason::SourceNotResumable && message.contains("--skip 'a[0]'"), "{message}");
    let mut retry = with_items("").retry(&format!("{corrected}, overrides: [{{step: 'a[0]'}}]")).unwrap();
    assert_eq!(finish(&mut retry).output, Some(json!(["of x", "new", "new", "new"])));
}

#[test]
fn an_item_that_needs_undoing_is_not_dropped() {
    let undo = "undo: {http: {url: 'http://host/undo/${{ item }}'}}";
    assert!(refusal(&mut with_items(undo), "params: {list: [z, 'y']}").1.contains("a[0] has had its effect"));
}

#[test]
fn a_list_that_is_known_only_later_parks_its_step_and_no_item_is_undone_with_the_wrong_value() {
    let each = "{name: a, needs: [list], forEach: {items: steps.list.output}, http: {url: 'http://host'}, \
        undo: {http: {url: 'http://host/undo/${{ item }}'}}}";
    let spec = |name: &str| format!("steps: [{}, {}]", call_step(name, ""), each.replace("list", name));
    let mut source = Simulation::start(&format!("{{onFailure: Park, {}}}", spec("first")));
    source.answer(&answer(200, json!({"id": [1, 2]})));
    source.answer_step("a[0]", &ok());
    source.answer(&refused());
    let mut retry = source.retry(&spec("second")).unwrap();
    retry.answer(&answer(200, json!({"id": [2]})));
    assert_eq!((retry.phase(), retry.status().reason), (Phase::Blocked, Some(Reason::SourceNotResumable)));
    retry.edit(|spec| spec.cancel = true);
    assert_eq!((retry.paths(), retry.status().reason), (vec!["second"], Some(Reason::UndoFailed)));
}

#[test]
fn a_retry_of_a_run_that_succeeded_does_not_undo_that_run() {
    let mut source = ended_with(&ok(), UNDO, "");
    source.answer(&ok());
    let mut first = source.retry("resumeFrom: {name: x, repeat: [c]}").unwrap();
    first.answer(&refused());
    let mut second = first.retry("").unwrap();
    second.answer(&refused());
    for retry in [first, second] {
        assert_eq!((retry.phase(), retry.paths()), (Phase::Failed, vec!["c"]));
        assert!(!retry.status().standing.message.contains("Not undone"));
    }
}

#[test]
fn an_inherited_step_is_undone_with_the_params_and_the_name_that_it_ran_under() {
    let undo = "undo: {http: {url: 'http://host/undo/${{ params.p }}${{ params.q }}/${{ execution.name }}'}}";
    let mut first = ended_with(&refused(), undo, "onFailure: Park").retry("params: {p: 8}").unwrap();
    first.answer(&refused());
    let mut second = first.retry("params: {q: 9}, onFailure: Fail").unwrap();
    second.answer(&refused());
    assert_eq!(second.paths(), ["b/7/89", "undo/12/run"]);
}

#[test]
fn a_step_stays_failed_if_its_fallback_is_inherited() {
    let source = || {
        let fallback = call_step("backup", "needs: [a], when: steps.a.phase == 'Failed'");
        let steps = [call_step("a", "continueOnError: true"), fallback, call_step("c", "needs: [backup]")].join(",");
        let mut source = Simulation::start(&format!("steps: [{steps}]"));
        [refused(), ok(), refused()].iter().for_each(|outcome| _ = source.answer(outcome));
        source
    };
    assert_eq!(source().retry("").unwrap().paths(), ["c"]);
    assert_eq!(source().retry("resumeFrom: {name: x, repeat: [backup]}").unwrap().paths(), ["a"]);
}

#[test]
fn what_nobody_will_undo_is_named() {
    let mut source = ended_with(&refused(), UNDO, "onFailure: Park");
    let without_undo = format!("steps: [{}]", call_step("a", ""));
    assert!(refusal(&mut source, &without_undo).1.contains("lacks the step or its undo"));
    let mut retry = source.retry("resumeFrom: {name: x, repeat: [a]}, onFailure: Fail").unwrap();
    retry.answer(&refused());
    assert!(source.status().standing.message.starts_with("Not undone: a."));
    assert!(retry.status().standing.message.starts_with("Not undone: the first run of a."));
}
