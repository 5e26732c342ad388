//! What is undone, in which order, and what happens when an undo fails.

use super::*;

const UNDO: &str =
    "undo: {http: {method: DELETE, url: 'http://host/undo/${{ output == null ? \"unknown\" : string(output) }}'}}";

/// `a` and `b` have succeeded, and `c` is under way. All three have an undo.
fn chain(more: &str) -> Simulation {
    let steps = [
        call_step("a", UNDO),
        call_step("b", &format!("needs: [a], {UNDO}")),
        call_step("c", &format!("needs: [b], {UNDO}")),
    ];
    let mut run =
        Simulation::start(&format!("{{steps: [{}], finally: [{}], {more}}}", steps.join(","), call_step("last", "")));
    run.answer(&answer(200, json!({"id": 1})));
    run.answer(&answer(200, json!({"id": 2})));
    run
}

fn finish(run: &mut Simulation) {
    while run.has_calls_under_way() {
        assert_eq!(run.calling().len(), 1);
        run.answer(&ok());
    }
}

#[test]
fn a_failure_undoes_what_succeeded_in_reverse_and_then_runs_finally() {
    let mut run = chain("");
    run.answer(&refused());
    finish(&mut run);
    assert_eq!(run.paths(), ["a", "b", "c", "undo/2", "undo/1", "last"]);
    assert_eq!(run.step("c.undo").reason, Some(Reason::NothingToUndo));
    assert_eq!(
        (run.phase(), run.status().reason, run.status().done.as_str()),
        (Phase::Failed, Some(Reason::CallFailed), "3/4")
    );
    assert_eq!(std::collections::HashSet::<_>::from_iter(run.keys()).len(), 6);
}

#[test]
fn a_success_undoes_nothing() {
    let mut run = chain("");
    finish(&mut run);
    assert_eq!((run.phase(), run.status().undo.len(), run.sent.len()), (Phase::Succeeded, 0, 4));
}

#[test]
fn a_step_whose_outcome_is_unknown_is_undone_without_an_output() {
    let endings: [(fn(&mut Simulation), _); 4] = [
        (|run| _ = run.answer(&unavailable()), Phase::Failed),
        (|run| _ = run.answer(&Outcome::TimedOut(String::new())), Phase::Failed),
        (|run| run.edit(|spec| spec.cancel = true), Phase::Cancelled),
        (|run| _ = run.wait(60), Phase::Failed),
    ];
    for (end, phase) in endings {
        let mut run = chain("deadline: 1m");
        end(&mut run);
        finish(&mut run);
        assert_eq!((&run.paths()[3..], run.phase()), (&["undo/unknown", "undo/2", "undo/1", "last"][..], phase));
    }
}

#[test]
fn a_refusal_after_a_timeout_leaves_the_outcome_unknown() {
    let mut run =
        Simulation::start(&format!("steps: [{}]", call_step("a", &format!("retry: {{attempts: 2}}, {UNDO}"))));
    run.answer(&Outcome::TimedOut(String::new()));
    run.wait(60);
    run.answer(&refused());
    assert_eq!(run.paths(), ["a", "a", "undo/unknown"]);
}

#[test]
fn when_can_leave_an_undo_out() {
    let undo = "undo: {when: output != null, http: {url: 'http://host/undo'}}";
    let mut run = Simulation::start(&format!("steps: [{}]", call_step("a", undo)));
    run.answer(&unavailable());
    assert_eq!((run.phase(), run.step("a.undo").reason), (Phase::Failed, Some(Reason::WhenFalse)));
}

#[test]
fn an_undo_that_fails_blocks_the_earlier_ones_under_the_budget_until_it_is_woken() {
    let mut run = chain("giveUp: {maxNoops: 2}");
    run.answer(&refused());
    run.answer(&unavailable());
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::UndoFailed)));
    assert_eq!((run.status().step.as_deref(), run.step("a.undo").phase), (Some("b.undo"), StepPhase::Pending));
    for _ in 0..2 {
        run.poll();
        run.answer(&refused());
    }
    assert_eq!(run.phase(), Phase::Tombstoned);
    run.request().reconcile();
    finish(&mut run);
    assert_eq!(run.paths()[3..], ["undo/2", "undo/2", "undo/2", "undo/2", "undo/1", "last"]);
    assert_eq!((run.keys()[3], run.status().reason), (run.keys()[6], Some(Reason::CallFailed)));
    assert!(!run.status().standing.message.contains("Not undone"));
}

#[test]
fn an_undo_that_is_skipped_is_named_at_the_end() {
    let mut run = chain("");
    run.answer(&refused());
    run.answer(&unavailable());
    run.skip("{step: b.undo}");
    finish(&mut run);
    assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::CallFailed)));
    assert!(run.status().standing.message.starts_with("Not undone: b. step \"c\""), "{:?}", run.status());
}

#[test]
fn an_undo_that_polls_could_not_mend_is_parked() {
    let undos = [
        "{when: output.x, http: {url: 'http://host'}}",
        "{http: {url: 'http://host', resend: false}}",
        "{event: {type: t}, timeout: 1s}",
        "{deadline: 1s, http: {url: 'http://host', until: 'false'}}",
    ];
    for undo in undos {
        let steps = [call_step("a", &format!("undo: {undo}")), call_step("b", "needs: [a]")];
        let mut run = Simulation::start(&format!("steps: [{}]", steps.join(",")));
        run.answer(&ok());
        run.answer(&refused());
        run.answer(&unavailable());
        run.wait(2);
        let calls = run.sent.len();
        run.poll();
        assert_eq!(
            (run.status().reason, run.step("a.undo").parked, run.sent.len()),
            (Some(Reason::UndoFailed), true, calls),
            "{undo}"
        );
    }
}

#[test]
fn items_are_undone_from_the_last_each_with_its_own_output() {
    let more = "forEach: {items: '[10, 20, 30, 40]', parallelism: 1}, \
        undo: {when: item != 20, http: {url: 'http://host/undo/${{ index }}/${{ item }}/${{ output == null ? 0 : output }}'}}";
    let mut run = Simulation::start(&format!("steps: [{}]", call_step("a", more)));
    run.answer(&answer(200, json!({"id": 1})));
    run.answer(&answer(200, json!({"id": 2})));
    run.answer(&unavailable());
    run.answer(&refused());
    assert_eq!((run.status().reason, run.step("a.undo[0]").phase), (Some(Reason::UndoFailed), StepPhase::Pending));
    run.poll();
    finish(&mut run);
    assert_eq!(run.paths()[3..], ["undo/2/30/0", "undo/2/30/0", "undo/0/10/1"]);
    assert_eq!((run.phase(), run.step("a.undo").phase), (Phase::Failed, StepPhase::Succeeded));
}

#[test]
fn independent_steps_are_undone_together_and_the_order_holds_across_a_step_without_undo() {
    let steps = [
        call_step("a", UNDO),
        call_step("other", UNDO),
        call_step("between", "needs: [a]"),
        call_step("b", &format!("needs: [between], {UNDO}")),
    ];
    let mut run = Simulation::start(&format!("steps: [{}]", steps.join(",")));
    run.answer(&ok());
    run.answer(&ok());
    run.answer(&unavailable());
    assert_eq!(run.calling(), ["b.undo", "other.undo"]);
}

#[test]
fn an_undo_may_be_a_job() {
    let steps =
        [call_step("a", "undo: {job: {container: {image: i, args: ['${{ output }}']}}}"), call_step("b", "needs: [a]")];
    let mut run = Simulation::start(&format!("steps: [{}]", steps.join(",")));
    run.answer(&ok());
    run.answer(&refused());
    run.show("a.undo", JobState::Failed("exit 1".into()));
    assert_eq!(run.status().reason, Some(Reason::UndoFailed));
    run.poll();
    run.show("a.undo", JobState::Succeeded(json!(null).into()));
    assert_eq!((run.phase(), run.launched.len()), (Phase::Failed, 2));
    assert_ne!(run.launched[0]["metadata"]["name"], run.launched[1]["metadata"]["name"]);
}

#[test]
fn an_undo_that_has_failed_keeps_to_retry_after() {
    for retry in ["", "retry: {attempts: 1}"] {
        let undo = format!("undo: {{http: {{url: 'http://host/undo'}}, {retry}}}");
        let mut run = Simulation::start(&format!("steps: [{}]", call_step("a", &undo)));
        run.answer(&unavailable());
        run.answer(&answer_with_headers(429, json!({"retry-after": "20"}), json!("")));
        assert_eq!(run.status().reason, Some(Reason::UndoFailed));
        assert_eq!((run.poll(), run.sent.len(), run.poll(), run.sent.len()), (8, 2, 16, 3), "{retry}");
    }
}

#[test]
fn a_step_is_named_at_the_end_if_one_of_its_items_was_not_undone() {
    for (overrides, is_named) in [("[]", false), ("[{step: 'a.undo[1]'}]", true)] {
        let step = call_step("a", &format!("forEach: {{items: '[1, 2]'}}, {UNDO}"));
        let mut run = Simulation::start(&format!("{{overrides: {overrides}, steps: [{step}]}}"));
        run.answer(&unavailable());
        run.answer(&ok());
        assert_eq!((run.phase(), run.step("a.undo").phase), (Phase::Failed, StepPhase::Succeeded));
        assert_eq!(run.status().standing.message.starts_with("Not undone: a."), is_named);
    }
}

#[test]
fn at_most_five_steps_are_named_as_not_undone() {
    for (count, names) in [(5, "e, d, c, b, a."), (6, "f, e, d, c, b, and more.")] {
        let steps = &["a", "b", "c", "d", "e", "f"][..count];
        let overrides = json!(Vec::from_iter(steps.iter().map(|name| json!({"step": format!("{name}.undo")}))));
        let steps = Vec::from_iter(steps.iter().map(|name| call_step(name, UNDO))).join(",");
        let mut run = Simulation::start(&format!("{{overrides: {overrides}, steps: [{steps}]}}"));
        run.answer(&unavailable());
        assert!(run.status().standing.message.starts_with(&format!("Not undone: {names}")), "{:?}", run.status());
    }
}

#[test]
fn an_undo_cannot_say_when_or_how_often_it_runs() {
    for field in ["needs: [b]", "needsAny: [b]", "forEach: {items: '[1]'}", "continueOnError: true"] {
        let run = Simulation::start(&format!(
            "steps: [{{name: b, sleep: 0}}, {{name: a, sleep: 0, undo: {{sleep: 0, {field}}}}}]"
        ));
        assert!(run.status().standing.message.contains("an undo runs when and as often as"), "{field}");
    }
}

#[test]
fn an_attempt_that_is_cancelled_in_flight_is_undone_although_the_one_before_it_was_refused() {
    let mut run = Simulation::start(&format!("steps: [{}]", call_step("a", &format!("retry: {{}}, {UNDO}"))));
    run.answer(&answer(429, json!("")));
    run.wait(60);
    run.edit(|spec| spec.cancel = true);
    assert_eq!(run.paths(), ["a", "a", "undo/unknown"]);
}
