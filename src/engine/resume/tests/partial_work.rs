//! Sources that have stopped halfway: in their undos, in their items, or after an event.

use super::*;

const UNDO_ITEM: &str = "undo: {http: {url: 'http://host/undo/${{ item }}'}}";

/// These steps have got these outcomes, one call after another.
fn after(steps: &[String], more: &str, outcomes: &[Outcome]) -> Simulation {
    let mut run = Simulation::start(&format!("{{steps: [{}], {more}}}", steps.join(",")));
    outcomes.iter().for_each(|outcome| _ = run.answer(outcome));
    run
}

#[test]
fn a_source_cannot_be_retried_while_an_undo_is_under_way() {
    let mut source = ended_with(&refused(), UNDO, "");
    assert!(refusal(&mut source, "").1.contains(r#"is running "a.undo" just now"#));
}

#[test]
fn a_step_is_inherited_if_its_undo_was_refused_was_left_out_or_never_had_its_turn() {
    let steps = [
        call_step("waiting", UNDO),
        call_step("refused", &format!("needs: [waiting], {UNDO}")),
        call_step("left-out", "needs: [refused], forEach: {items: '[1]'}, undo: {when: 'false', sleep: 0}"),
        call_step("last", "needs: [left-out]"),
    ];
    let mut source = after(&steps, "", &[ok(), ok(), ok(), refused(), refused()]);
    assert_eq!(source.retry("").unwrap().paths(), ["last"]);
}

#[test]
fn items_whose_undo_was_skipped_need_a_decision_which_one_override_can_make_for_all() {
    let steps = [call_step("a", &format!("forEach: {{items: '[1, 2]'}}, {UNDO}")), call_step("b", "needs: [a]")];
    let mut source = after(&steps, "overrides: [{step: a.undo}]", &[ok(), refused()]);
    assert!(refusal(&mut source, "").1.contains(r#"the undo of step "a" was skipped"#));
    assert_eq!(source.retry("overrides: [{step: a}]").unwrap().paths(), ["b"]);
}

#[test]
fn a_step_that_was_skipped_or_excused_stays_so_if_an_inherited_step_has_read_that() {
    let reader = call_step("reader", "needs: [a], when: steps.a.phase != 'Succeeded'");
    for (of_a, first) in [
        ("when: params.go", None),
        ("continueOnError: true", Some(unavailable())),
        ("continueOnError: true, forEach: {items: '[1]'}", Some(unavailable())),
    ] {
        let outcomes = Vec::from_iter(first.into_iter().chain([ok(), refused()]));
        let steps = [call_step("a", of_a), reader.clone(), call_step("last", "needs: [reader]")];
        let retry = after(&steps, "params: {go: false}", &outcomes).retry("params: {go: true}").unwrap();
        assert_eq!(retry.paths(), ["last"], "{of_a}");
        assert!(retry.step("a").work().iter().all(|work| work.phase.is_final()), "{of_a}");
    }
}

#[test]
fn each_step_is_undone_as_part_of_the_run_in_which_it_may_have_acted() {
    let undo = "undo: {http: {url: 'http://host/${{ execution.uid }}/${{ int(timestamp(execution.createdAt)) }}'}}";
    let steps = [call_step("a", undo), call_step("b", &format!("needs: [a], {undo}"))];
    let mut source = after(&steps, "onFailure: Park", &[ok(), refused()]);
    source.wait(5);
    let mut first = source.retry("").unwrap();
    first.answer(&unavailable());
    let mut second = first.retry("cancel: true").unwrap();
    second.answer(&ok());
    assert_eq!(second.paths(), ["uid-runr/5", "uid/0"]);
}

#[test]
fn an_override_is_not_inherited_by_a_step_that_is_repeated() {
    let mut source = ended_with(&refused(), "", "overrides: [{step: c}]");
    let mut retry = source.retry("resumeFrom: {name: x, repeat: [b]}").unwrap();
    retry.answer(&ok());
    assert_eq!(retry.paths(), ["b/7/12", "c"]);
}

#[test]
fn after_a_repeated_call_a_step_takes_its_event_again_unless_that_was_a_callback() {
    let steps =
        [call_step("a", ""), "{name: wait, needs: [a], event: {type: t}}".to_owned(), call_step("b", "needs: [wait]")];
    for (prefix, is_taken) in [("event-", true), (Event::CALLBACK_PREFIX, false)] {
        let mut source = after(&steps, &format!("events: [{{id: '{prefix}1', type: t}}]"), &[ok(), refused()]);
        let mut retry = source.retry("resumeFrom: {name: x, repeat: [a]}").unwrap();
        retry.answer(&ok());
        assert_eq!(retry.step("wait").event_id.is_some(), is_taken, "{prefix}");
    }
}

#[test]
fn finally_waits_for_a_new_event_in_a_retry() {
    let more = "events: [{id: e, type: t}], finally: [{name: wait, event: {type: t}}]";
    let mut retry = after(&[call_step("a", "")], more, &[refused()]).retry("").unwrap();
    retry.answer(&ok());
    assert_eq!((retry.phase(), retry.status().step.as_deref()), (Phase::Blocked, Some("wait")));
}

#[test]
fn an_item_with_an_undo_may_be_dropped_if_it_has_had_no_effect() {
    let mut retry = with_items(UNDO_ITEM).retry("params: {list: ['y', x]}").unwrap();
    finish(&mut retry);
    assert_eq!((retry.phase(), retry.paths(), retry.step("a[1]").inherited), (Phase::Succeeded, vec!["y"], true));
}

#[test]
fn an_item_that_counts_as_done_with_a_corrected_value_is_not_undone_with_that_value() {
    let more = "params: {list: [corrected, 'y', z, w]}, overrides: [{step: 'a[0]'}]";
    let mut retry = with_items(UNDO_ITEM).retry(more).unwrap();
    retry.edit(|spec| spec.cancel = true);
    finish(&mut retry);
    assert!(retry.step("a.undo[0]").message.contains("had another value"), "{:?}", retry.paths());
}

#[test]
fn the_part_of_an_output_that_was_not_kept_stays_unreadable_where_its_item_moves() {
    let step = "{name: a, forEach: {items: params.list}, http: {url: 'http://host'}}";
    let mut source = after(&[step.to_owned()], "params: {list: [large, bad]}", &[]);
    source.answer_step("a[0]", &answer(200, json!("x".repeat(40_000))));
    source.answer(&refused());
    let retry = source.retry("params: {list: [bad, large]}").unwrap();
    assert_eq!(retry.step("a").omitted[0].items, [1]);
}

#[test]
fn a_step_that_moves_out_of_finally_runs_again() {
    let mut source = after(&[call_step("a", "")], &format!("finally: [{}]", call_step("b", "")), &[refused(), ok()]);
    let retry = source.retry(&format!("steps: [{}]", call_step("b", ""))).unwrap();
    assert_eq!(retry.paths(), ["b"]);
}

#[test]
fn a_step_in_doubt_that_counts_as_done_is_undone_if_the_retry_is_cancelled_before_its_turn() {
    let mut source = ended_with(&refused(), UNDO, "");
    source.answer(&unavailable());
    let retry = source.retry("overrides: [{step: a}], cancel: true").unwrap();
    assert_eq!(retry.calling(), ["a.undo"]);
}

#[test]
fn a_step_that_has_failed_on_an_undone_output_simply_runs_again() {
    let mut source = ended_with(&unavailable(), UNDO, "");
    source.answer(&ok());
    assert_eq!(source.retry("").unwrap().paths(), ["a"]);
}

#[test]
fn a_source_whose_steps_have_had_no_effect_can_be_retried_with_other_steps() {
    let mut source = after(&[call_step("a", UNDO)], "onFailure: Park", &[refused()]);
    assert_eq!(source.retry(&format!("steps: [{}]", call_step("b", ""))).unwrap().paths(), ["b"]);
}
