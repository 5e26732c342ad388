//! Which events the steps will have, and which question is open.

use super::*;
use crate::{
    api::Event,
    engine::{self, EventOrigin, QuestionState},
    simulate::on_operator_stack,
};

const YES_OR_NO: &str = "schema: {type: object, required: [ok], properties: {ok: {type: boolean}}}";

fn event(yaml: &str) -> Event {
    serde_saphyr::from_str(&format!("{{id: new, {yaml}}}")).unwrap()
}

fn is_accepted(run: &Simulation, yaml: &str) -> bool {
    on_operator_stack(|| engine::accept_event(&run.execution, event(yaml), &EventOrigin::Json)).is_ok()
}

/// The prompt of the open question, or else the state.
fn shown(run: &Simulation, yaml: &str) -> String {
    match on_operator_stack(|| engine::question(&run.execution, &event(yaml))) {
        QuestionState::Open(question) => question.prompt.unwrap(),
        state => format!("{state:?}"),
    }
}

#[test]
fn a_step_passes_over_data_that_does_not_fit_and_says_so() {
    let mut run = Simulation::start(&format!("steps: [{{name: a, event: {{type: t, {YES_OR_NO}}}}}]"));
    run.append("{id: wrong, type: t, data: {ok: 1}}").reconcile();
    assert!(run.step("a").message.contains(r#"event "wrong" does not fit the schema: data.ok: "#));
    run.append("{id: right, type: t, data: {ok: true}}").reconcile();
    assert_eq!(run.step("a").event_id.as_deref(), Some("right"));
}

#[test]
fn data_is_refused_only_if_no_step_could_take_it() {
    for (other, is_taken) in [
        ("event: {type: other}", false),
        ("event: {type: t}", true),
        ("needs: [s], event: {type: t, schema: {required: [n]}}", true),
        ("needs: [s], event: {type: t, schema: {required: [m]}}", false),
        ("event: {match: event.type == 'abort'}", false),
        ("event: {match: event.data.n == 1}", true),
        ("needs: [s], event: {type: '${{ params.type }}x'}", false),
        ("needs: [s], event: {type: '${{ steps.s.phase }}'}", true),
    ] {
        let early = format!("{{name: a, needs: [s], event: {{type: '${{{{ params.type }}}}', {YES_OR_NO}}}}}");
        let steps = format!("[{{name: s, sleep: 1m}}, {early}, {{name: b, {other}}}]");
        let run = Simulation::start(&format!("{{params: {{type: t}}, steps: {steps}}}"));
        assert_eq!(is_accepted(&run, "type: t, data: {n: 1}"), is_taken, "{other}");
        assert!(is_accepted(&run, "type: t, data: {ok: true}") && is_accepted(&run, "type: noise"), "{other}");
    }
}

#[test]
fn a_question_opens_and_closes_with_its_step() {
    let mut run = Simulation::start(
        "steps: [{name: s, sleep: 1m}, {name: stay, sleep: 1d},
            {name: a, needs: [s], event: {type: a, prompt: Early}},
            {name: b, needs: [s], timeout: 1m, continueOnError: true, event: {type: b, prompt: '${{ steps.s.phase }}'}}]",
    );
    assert_eq!(["a", "b", "c"].map(|type_| shown(&run, &format!("type: {type_}"))), ["NotYet", "NotYet", "NoForm"]);
    // A mail tool may have added to the link through which someone else has answered.
    run.append("{id: '1', type: a, query: {utm_source: mail}}");
    run.wait(60);
    assert_eq!([shown(&run, "type: a"), shown(&run, "type: b")], ["Answered", "Succeeded"]);
    run.wait(60);
    assert_eq!(shown(&run, "type: b"), "Closed");
}

#[test]
fn the_question_of_a_step_that_will_be_skipped_is_never_shown() {
    let mut run = Simulation::start(
        "steps: [{name: s, sleep: 1m},
            {name: small, needs: [s], when: 'false', event: {type: t, prompt: Small?}},
            {name: large, needs: [s], event: {type: t, prompt: Large?}}]",
    );
    assert_eq!(shown(&run, "type: t"), "NotYet");
    run.wait(60);
    assert_eq!(shown(&run, "type: t"), "Large?");
}

#[test]
fn the_query_says_which_item_is_asked() {
    let mut run = Simulation::start(
        "steps: [{name: a, forEach: {items: \"['eu', 'us']\"},
            event: {type: t, match: event.query.region == item, prompt: '${{ item }}?'}}]",
    );
    let both =
        |run: &Simulation| ["eu", "us"].map(|region| shown(run, &format!("type: t, query: {{region: {region}}}")));
    assert_eq!(both(&run), ["eu?", "us?"]);
    assert_eq!(shown(&run, "type: t"), "NoForm", "no item would take an answer without the query");
    run.append("{id: '1', type: t, query: {region: us}}");
    assert_eq!(both(&run), ["eu?", "Answered"]);
    run.reconcile();
    assert_eq!(both(&run), ["eu?", "Answered"]);
}

#[test]
fn a_sender_cannot_approve_their_own_request_nor_can_one_with_no_name() {
    let mut run = Simulation::start(
        "{params: {requester: bob}, steps: [{name: a, event: {type: t, match: event.by != params.requester}}]}",
    );
    run.append("{id: '1', type: t, by: bob}").append("{id: '2', type: t}").append("{id: '3', type: t, by: ann}");
    run.reconcile();
    assert_eq!(run.step("a").event_id.as_deref(), Some("3"));
}

#[test]
fn no_form_is_shown_to_a_sender_whose_answer_would_never_count() {
    for (match_, expected) in [
        ("event.by in ['ann', 'bob']", "OtherSender"),
        ("event.data.ok && event.by == 'ann'", "OtherSender"),
        ("event.by != 'bob' && event.data.ok", "Well?"),
    ] {
        let event = format!("{{type: t, prompt: 'Well?', match: {match_:?}}}");
        let run = Simulation::start(&format!("steps: [{{name: a, event: {event}}}]"));
        assert_eq!(shown(&run, "type: t, by: callback"), expected, "{match_}");
    }
}

#[test]
fn the_schemas_of_all_steps_share_one_limit_on_patterns() {
    let patterns = vec!["{pattern: a}"; 51].join(", ");
    let step = |name| format!("{{name: {name}, event: {{type: t, schema: {{allOf: [{patterns}]}}}}}}");
    let run = Simulation::start(&format!("steps: [{}, {}]", step("a"), step("b")));
    assert!(run.status().standing.message.contains("spec.steps[1].event.schema: the schemas of all steps together"));
}

#[test]
fn a_schema_that_names_fields_takes_only_an_object_unless_it_has_a_type() {
    let start = |schema| Simulation::start(&format!("steps: [{{name: a, event: {{type: t, schema: {schema}}}}}]"));
    let run = start("{required: [ok]}");
    assert!(!is_accepted(&run, "type: t") && !is_accepted(&run, "type: t, data: text"));
    assert!(is_accepted(&run, "type: t, data: {ok: 1}"));
    assert!(is_accepted(&start("{type: [object, 'null'], required: [ok]}"), "type: t"));
}

#[test]
fn the_page_refuses_an_answer_that_is_too_long_for_later_steps_to_read() {
    for (output, length, is_taken) in [("", 30_000, true), ("", 33_000, false), (", output: event.id", 33_000, true)] {
        let step = format!("{{name: a, event: {{type: t, schema: {{properties: {{note: {{}}}}}}{output}}}}}");
        let run = Simulation::start(&format!("steps: [{step}]"));
        let answer = event(&format!("type: t, data: {{note: {}}}", "x".repeat(length)));
        let accepted = on_operator_stack(|| {
            let QuestionState::Open(open) = engine::question(&run.execution, &event("type: t")) else { panic!() };
            engine::accept_event(&run.execution, answer, &EventOrigin::Page(open.id))
        });
        assert_eq!(accepted.is_ok(), is_taken, "{output} {length}");
    }
}

#[test]
fn a_prompt_that_cannot_be_shown_fails_its_step() {
    let run = Simulation::start("steps: [{name: a, event: {type: t, prompt: '${{ params.absent }}'}}]");
    assert_eq!(run.status().reason, Some(Reason::ExpressionFailed));
}

#[test]
fn an_event_is_checked_only_if_a_step_has_a_schema_or_it_comes_from_the_page() {
    let origins = [EventOrigin::Json, EventOrigin::Form, EventOrigin::Page(String::new()), EventOrigin::Forwarded];
    for (schema, expected) in [("", [false, false, true, false]), (YES_OR_NO, [true, true, true, false])] {
        let run = Simulation::start(&format!("steps: [{{name: a, event: {{type: t, {schema}}}}}]"));
        assert_eq!(origins.each_ref().map(|origin| origin.is_checked_by(&run.execution)), expected);
    }
}

#[test]
fn a_page_that_was_left_open_cannot_answer_once_another_answer_has_come_through_its_url() {
    for (prefix, other, is_still_open) in [
        (Event::CALLBACK_PREFIX, "type: t", false),
        (Event::CALLBACK_PREFIX, "type: noise", true),
        (Event::CALLBACK_PREFIX, "type: t, query: {region: us}", true),
        ("not-a-callback-", "type: t", true),
    ] {
        let mut run = Simulation::start("steps: [{name: a, event: {type: t, prompt: Sure, match: event.data.ok}}]");
        let state = on_operator_stack(|| engine::question(&run.execution, &event("type: t")));
        let QuestionState::Open(open) = state else { panic!("{state:?}") };
        run.append(&format!("{{id: '{prefix}1', {other}, data: {{ok: false}}}}")).reconcile();
        let (answer, page) = (event("type: t, data: {ok: true}"), EventOrigin::Page(open.id));
        let accepted = on_operator_stack(|| engine::accept_event(&run.execution, answer, &page));
        assert_eq!(accepted.is_ok(), is_still_open, "{prefix} {other}");
    }
}

#[test]
fn a_form_is_read_by_the_schema_of_the_step_that_names_its_type_and_waits_now() {
    let run = Simulation::start(
        "steps: [{name: any, event: {match: 'true'}}, {name: s, sleep: 1m},
            {name: later, needs: [s], event: {type: t, schema: {properties: {count: {type: string}}}}},
            {name: now, event: {type: t, schema: {properties: {count: {type: integer}}}}}]",
    );
    let sent = event("type: t, data: {count: '1'}");
    let stored = on_operator_stack(|| engine::accept_event(&run.execution, sent, &EventOrigin::Form));
    assert_eq!(stored.unwrap().data, Some(json!({"count": 1})));
}

#[test]
fn an_item_that_has_yet_to_start_may_still_ask() {
    let run = Simulation::start(
        "steps: [{name: a, forEach: {items: '[1, 2]', parallelism: 1}, event: {type: 't${{ item }}', prompt: Sure}}]",
    );
    assert_eq!([shown(&run, "type: t1"), shown(&run, "type: t2")], ["Sure", "NotYet"]);
}

#[test]
fn there_is_no_form_for_data_that_is_not_an_object() {
    let run = Simulation::start("steps: [{name: a, event: {type: t, prompt: Sure, schema: {type: array}}}]");
    assert_eq!(shown(&run, "type: t"), "NoForm");
}
