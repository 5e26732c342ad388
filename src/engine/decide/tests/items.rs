use super::*;

fn each(items: &str, more: &str) -> Simulation {
    let http = "http: {url: 'http://host/${{ index }}/${{ item }}', output: response.body}";
    Simulation::start(&format!("steps: [{{name: a, forEach: {{items: \"{items}\", parallelism: 2}}, {http}, {more}}}]"))
}

#[test]
fn items_start_in_order_as_there_is_room_and_their_outputs_keep_that_order() {
    let mut run = each("['x', 'y', 'z']", "");
    assert_eq!(run.sent.len(), 2);
    for index in [1, 2, 0] {
        run.answer_step(&format!("a[{index}]"), &answer(200, json!(index * 10)));
    }
    assert_eq!(Vec::from_iter(run.sent.iter().map(|(_, request)| request.url.path())), ["/0/x", "/1/y", "/2/z"]);
    assert_eq!((run.phase(), &run.step("a").output), (Phase::Succeeded, &Some(json!([0, 10, 20]))));
    assert_eq!((run.step("a").phase, run.step("a").for_each.as_ref().unwrap().succeeded), (StepPhase::Succeeded, 3));
}

#[test]
fn each_item_has_its_own_attempts_and_its_own_key() {
    let mut run = each("[1, 2]", "retry: {}");
    run.answer_step("a[0]", &answer(503, json!("")));
    run.wait(1);
    assert_eq!((run.step("a[0]").attempts, run.step("a[1]").attempts), (2, 1));
    assert!(matches!(run.keys()[..], [first, other, again] if first == again && first != other));
}

#[test]
fn a_failed_item_is_named_and_ends_the_step_unless_it_continues_on_error() {
    for (more, calls, phase) in [("", 2, Phase::Failed), ("continueOnError: true", 4, Phase::Succeeded)] {
        let mut run = each("[1, 2, 3, 4]", more);
        run.answer_step("a[1]", &answer(400, json!("")));
        (0..3).for_each(|_| _ = run.answer(&done()));
        assert_eq!((run.sent.len(), run.step("a").phase, run.phase()), (calls, StepPhase::Failed, phase));
        assert!(run.step("a").message.starts_with("item 1 of 4: "), "{}", run.step("a").message);
    }
}

#[test]
fn an_item_that_ends_is_progress_for_one_that_is_blocked() {
    let mut run = each("[1, 2]", "retry: {attempts: 1, exhausted: Block}");
    run.answer_step("a[0]", &answer(503, json!("")));
    run.poll();
    run.answer_step("a[0]", &answer(503, json!("")));
    assert_eq!((run.phase(), run.budget().noops()), (Phase::Blocked, 1));
    run.answer_step("a[1]", &done());
    assert_eq!((run.phase(), run.budget().noops()), (Phase::Blocked, 0));
}

#[test]
fn no_items_succeed_at_once_and_too_many_or_no_list_fail_the_step() {
    assert_eq!(each("[]", "").step("a").output, Some(json!([])));
    assert_eq!(each("'abc'", "").status().reason, Some(Reason::ExpressionFailed));
    for (count, reason) in [(500, None), (501, Some(Reason::TooManyItems))] {
        let run = Simulation::start(&format!(
            "params: {{a: {:?}, b: {:?}}}\n\
             steps: [{{name: a, forEach: {{items: params.a}}, sleep: 0}}, {{name: b, forEach: {{items: params.b}}, sleep: 0}}]",
            [0; 500],
            vec![0; count],
        ));
        assert_eq!((run.execution.has_ended(), run.status().reason), (true, reason));
    }
}

#[test]
fn no_event_is_taken_by_two_items() {
    let mut run = Simulation::start("steps: [{name: a, forEach: {items: '[1, 2]'}, event: {type: t}}]");
    run.append("{id: e1, type: t}").reconcile();
    run.request().reconcile();
    assert_eq!(run.phase(), Phase::Blocked);
    run.append("{id: e2, type: t}").reconcile();
    assert_eq!(run.step("a").output, Some(json!([{"id": "e1", "type": "t"}, {"id": "e2", "type": "t"}])));
}

#[test]
fn in_finally_the_items_go_on_past_a_failed_one() {
    let each = "forEach: {items: '[1, 2, 3]', parallelism: 1}, http: {url: 'http://host'}";
    let mut run = Simulation::start(&format!("{{steps: [{{name: a, sleep: 0}}], finally: [{{name: b, {each}}}]}}"));
    (0..3).for_each(|_| _ = run.answer(&answer(400, json!(""))));
    assert_eq!((run.sent.len(), run.status().reason), (3, Some(Reason::FinallyFailed)));
}

#[test]
fn a_suspended_step_waits_to_start_its_other_items() {
    let mut run = each("[1, 2, 3]", "");
    run.edit(|spec| spec.suspend = true);
    run.answer(&done());
    assert_eq!((run.step("a").phase, run.step("a").for_each.as_ref().unwrap().started), (StepPhase::Waiting, 2));
    run.edit(|spec| spec.suspend = false);
    run.answer(&done());
    assert_eq!((run.phase(), run.sent.len()), (Phase::Succeeded, 3));
}

#[test]
fn past_its_deadline_a_step_starts_no_more_items() {
    let mut run = each("[1, 2, 3]", "deadline: 1m, continueOnError: true");
    run.wait(60);
    let step = run.step("a");
    assert_eq!((step.reason, step.for_each.as_ref().unwrap().started), (Some(Reason::DeadlineExceeded), 2));
}

#[test]
fn of_many_items_alike_six_are_named_and_twenty_keep_their_message() {
    for (count, others) in [(1, ""), (6, " (also 1, 2, 3, 4, 5)"), (30, " (also 1, 2, 3, 4, 5, 24 more)")] {
        let for_each = json!({"items": json!(vec![0; count]).to_string(), "parallelism": 30});
        let run = Simulation::start(&format!("steps: [{{name: a, forEach: {for_each}, event: {{type: t}}}}]"));
        assert_eq!(run.step("a").message, format!(r#"item 0 of {count}{others}: no event of type "t" has arrived"#));
        assert_eq!(run.step("a").work().iter().filter(|item| !item.message.is_empty()).count(), count.min(20));
    }
}

#[test]
fn once_an_item_has_failed_the_run_neither_other_items_nor_other_steps_start() {
    let steps = [
        call_step("a", "forEach: {items: '[1, 2, 3]', parallelism: 2}"),
        call_step("b", ""),
        call_step("c", "needs: [b]"),
    ];
    let mut run = Simulation::start(&format!("steps: [{}]", steps.join(",")));
    run.answer_step("a[0]", &refused());
    run.answer_step("b", &ok());
    assert_eq!(run.calling(), ["a[1]"]);
}

#[test]
fn no_item_starts_after_one_that_has_failed_as_it_started() {
    let run =
        Simulation::start("steps: [{name: a, forEach: {items: '[0, 1]'}, http: {url: 'http://host/${{ 1 / item }}'}}]");
    assert_eq!((run.status().reason, run.sent.len()), (Some(Reason::ExpressionFailed), 0));
}

#[test]
fn the_messages_of_items_that_are_done_do_not_crowd_out_those_of_items_that_wait() {
    let overrides = json!(Vec::from_iter((0..20).map(|index| json!({"step": format!("a[{index}]")}))));
    let step = "{name: a, forEach: {items: 'lists.range(21)'}, event: {type: t}}";
    let run = Simulation::start(&format!("{{overrides: {overrides}, steps: [{step}]}}"));
    assert!(run.step("a[20]").message.contains("no event"));
}

#[test]
fn a_step_does_not_repeat_the_note_of_an_items_override() {
    let mut run = each("[1]", "");
    run.skip("{step: 'a[0]', note: done by hand}");
    assert_eq!((run.phase(), run.step("a").message.as_str()), (Phase::Succeeded, ""));
}
