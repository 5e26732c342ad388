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
