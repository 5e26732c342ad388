//! What is kept of a step's result, and what later steps can read of it.

use super::*;

#[test]
fn finally_can_say_why_a_step_failed() {
    let mut run = Simulation::start(
        "steps: [{name: a, http: {url: 'http://host'}}]
finally:
- name: tell
  http: {url: 'http://host', body: '${{ [steps.a.reason, steps.a.attempts, steps.a.output.body.field, steps.a.message] }}'}",
    );
    run.answer(&answer(422, json!({"field": "amount"})));
    let body = String::from_utf8(run.sent[1].1.body.clone().unwrap().into()).unwrap();
    assert!(body.starts_with(r#"["CallFailed",1,"amount","GET http://host/ answered 422"#), "{body}");
}

#[test]
fn a_later_step_can_branch_on_the_status_of_a_failed_call_even_if_that_selects_its_output() {
    let mut run = Simulation::start(
        "steps:
         - {name: find, continueOnError: true, http: {url: 'http://host', output: response.body.id}}
         - {name: create, needs: [find], when: steps.find.output.status == 404, sleep: 0}",
    );
    run.answer(&answer(404, json!("x".repeat(100_000))));
    assert_eq!((run.phase(), run.step("create").phase), (Phase::Succeeded, StepPhase::Succeeded));
}

#[test]
fn a_default_output_that_is_too_large_is_cut_down_and_a_selected_one_fails() {
    let large = answer(200, json!({"text": "x".repeat(100_000)}));
    let mut run = Simulation::start("steps: [{name: a, http: {url: 'http://host'}}]");
    run.answer(&large);
    assert_eq!((run.phase(), &run.step("a").output), (Phase::Succeeded, &Some(json!({"status": 200, "headers": {}}))));
    assert!(run.step("a").omitted[0].message.contains("use http.output"));

    let mut run = Simulation::start("steps: [{name: a, http: {url: 'http://host', output: response.body}}]");
    run.answer(&large);
    assert_eq!(run.status().reason, Some(Reason::OutputTooLarge));
}

#[test]
fn unread_outputs_of_many_items_leave_room_for_one_that_is_selected() {
    let mut run = Simulation::start(
        "steps:
         - {name: a, forEach: {items: '[1,2,3,4,5,6,7,8,9,10,11,12]', parallelism: 12}, http: {url: 'http://host'}}
         - {name: b, needs: [a], http: {url: 'http://host', output: response.body}}",
    );
    let body = answer(200, json!("x".repeat(30_000)));
    run.answer(&body);
    run.answer(&body);
    assert_eq!(run.phase(), Phase::Succeeded);
    assert_eq!(run.step("a").omitted[0].items, [7, 8, 9, 10, 11]);
}

#[test]
fn only_a_step_that_reads_the_part_that_was_left_out_fails() {
    for (each, output) in [("", "steps.a.output"), ("forEach: {items: '[1]'},", "steps.a.output[0]")] {
        let mut run = Simulation::start(&format!(
            "steps:
             - {{name: a, {each} http: {{url: 'http://host'}}}}
             - {{name: status, needs: [a], when: '{output}.status == 200', sleep: 0}}
             - {{name: body, needs: [status], when: '{output}.body.?id.orValue(0) == 0', sleep: 0}}"
        ));
        run.answer(&answer(200, json!({"id": 7, "text": "x".repeat(100_000)})));
        assert_eq!(run.step("status").phase, StepPhase::Succeeded);
        let failed = run.step("body");
        assert_eq!(failed.reason, Some(Reason::ExpressionFailed));
        assert!(failed.message.contains(&format!("{output}.body cannot be read")), "{}", failed.message);
        assert!(failed.message.contains("use http.output"), "{}", failed.message);
    }
}

#[test]
fn a_large_event_loses_its_data_unless_its_step_selects_a_part() {
    let after = |fields: &str, when: &str| {
        let mut run = Simulation::start(&format!(
            "steps: [{{name: a, event: {{type: t, {fields}}}}}, {{name: b, needs: [a], when: '{when}', sleep: 0}}]"
        ));
        run.append(&format!("{{id: e, type: t, data: {{n: 7, text: {}}}}}", "x".repeat(40 * 1024))).reconcile();
        (run.step("b").phase, run.status().standing.message.clone())
    };
    assert_eq!(after("output: event.data.n", "steps.a.output == 7").0, StepPhase::Succeeded);
    assert_eq!(after("", r#"steps.a.output.id == "e""#).0, StepPhase::Succeeded);
    let (phase, message) = after("", "steps.a.output.data.n == 7");
    assert!(phase == StepPhase::Failed && message.contains("use event.output"), "{message}");
    assert!(after("output: event.data", "true").1.contains("the limit is 32 KiB"));
    assert!(after("output: event.data.absent", "true").1.contains("event.output: no such key"));
}

#[test]
fn an_output_that_is_read_may_take_the_room_that_unread_ones_leave_free() {
    let each = "{name: a, forEach: {items: 'lists.range(8)'}, http: {url: 'http://host'}}";
    for (reader, more, omitted) in [
        ("", "", 1),
        ("{name: b, needs: [a], when: size(steps.a.output) > 0, sleep: 0}", "", 0),
        ("", "output: size(steps.a.output)", 0),
    ] {
        let mut run = Simulation::start(&format!("{{steps: [{each}, {reader}], {more}}}"));
        run.answer(&answer(200, json!("x".repeat(30_000))));
        assert_eq!((run.phase(), run.step("a").omitted.len()), (Phase::Succeeded, omitted), "{reader}{more}");
    }
}

#[test]
fn an_item_that_gets_a_whole_output_in_the_end_leaves_no_part_marked_as_missing() {
    let step = "{name: a, forEach: {items: '[1]'}, failIf: output.status == 202, http: {url: 'http://host'}}";
    let mut run = Simulation::start(&format!("{{onFailure: Park, steps: [{step}]}}"));
    run.answer(&answer(202, json!("x".repeat(40_000))));
    assert_eq!(run.step("a").omitted.len(), 1);
    run.request().reconcile();
    run.answer(&ok());
    assert_eq!((run.phase(), run.step("a").omitted.len()), (Phase::Succeeded, 0));
}
