use super::*;
use crate::engine::{self, Awaited};

#[test]
fn an_event_that_arrives_before_its_step_starts_is_taken_then() {
    let mut run = Simulation::start("steps: [{name: s, sleep: 1m}, {name: e, needs: [s], event: {type: paid}}]");
    run.append("{id: e1, type: paid, data: {amount: 7}}").reconcile();
    run.wait(60);
    assert_eq!(run.step("e").output, Some(json!({"id": "e1", "type": "paid", "data": {"amount": 7}})));
    assert_eq!(run.phase(), Phase::Succeeded);
}

#[test]
fn a_gap_names_the_missing_id_and_appending_it_repairs_the_chain() {
    let mut run = Simulation::start("steps: [{name: ship, event: {type: packed}}]");
    run.append("{id: e3, type: packed, prev: e2}").reconcile();
    assert_eq!(run.status().reason, Some(Reason::ChainGap));
    assert_eq!(run.status().standing.message, r#"step "ship": event "e3" follows "e2", which never arrived"#);
    run.append("{id: e2, type: other}").reconcile();
    assert_eq!(run.phase(), Phase::Succeeded);
}

#[test]
fn each_event_is_taken_once_and_the_earlier_in_the_chain_first() {
    let mut run = Simulation::start(
        "steps: [{name: a, event: {type: t}}, {name: b, event: {type: t}}, {name: c, event: {type: t}}]",
    );
    run.append("{id: second, type: t, prev: first}").append("{id: first, type: t}").reconcile();
    let taken = ["a", "b", "c"].map(|step| run.step(step).event_id.as_deref());
    assert_eq!(taken, [Some("first"), Some("second"), None]);
}

#[test]
fn an_event_on_which_match_cannot_be_evaluated_is_passed_over_and_mentioned() {
    let mut run = Simulation::start("{params: {n: 2}, steps: [{name: a, event: {match: event.data.n == params.n}}]}");
    run.append("{id: stray, type: t}").append("{id: other, type: t, data: {n: 1}}").reconcile();
    assert_eq!(run.status().reason, Some(Reason::AwaitingEvent));
    assert!(
        run.status().standing.message.contains(r#"on event "stray", spec.steps[0].event.match: no such key "data""#)
    );
    run.append("{id: right, type: t, data: {n: 2}}").reconcile();
    assert_eq!(run.step("a").event_id.as_deref(), Some("right"));
}

#[test]
fn what_is_awaited_is_a_type_the_id_that_is_missing_or_the_end_of_a_loop() {
    for (events, awaited, words) in [
        (&[][..], Awaited::Type(Some("t".to_owned())), "no event of type"),
        (
            &["{id: c, type: t, prev: b}", "{id: b, type: other, prev: a}"],
            Awaited::Id("a".to_owned()),
            r#"event "c" comes after "b"; that follows "a""#,
        ),
        (&["{id: a, type: t, prev: b}", "{id: b, type: other, prev: a}"], Awaited::NoLoop, "leads into a loop"),
    ] {
        let mut run = Simulation::start("steps: [{name: a, event: {type: t}}, {name: b, sleep: 1h}]");
        events.iter().for_each(|event| _ = run.append(event).reconcile());
        assert_eq!([0, 1].map(|step| engine::awaited(&run.execution, step.into())), [Some(awaited), None]);
        assert!(run.step("a").message.contains(words), "{}", run.step("a").message);
    }
}

#[test]
fn a_match_that_costs_too_much_fails_its_step() {
    let costly = "event.data.all(a, event.data.all(b, event.data.all(c, true)))";
    let mut run = Simulation::start(&format!("steps: [{{name: a, event: {{match: '{costly}'}}}}]"));
    run.append(&json!({"id": "e", "type": "t", "data": vec![0; 500]}).to_string()).reconcile();
    assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::ExpressionFailed)));
}

#[test]
fn a_blocked_step_reads_the_chain_again_only_when_the_spec_has_changed() {
    let mut run = Simulation::start("steps: [{name: ship, event: {type: packed}}]");
    run.append("{id: e1, type: packed}").execution.metadata.generation = Some(1);
    run.poll();
    assert_eq!(run.phase(), Phase::Blocked);
    run.edit(|_| {});
    assert_eq!(run.phase(), Phase::Succeeded);
}

#[test]
fn a_match_that_is_one_equality_takes_the_same_events_as_any_other_condition() {
    let events = [json!(3), json!("2"), json!(null), json!(2.5), json!(2), json!([1]), json!(1)];
    let events = events.iter().enumerate().map(|(id, n)| json!({"id": id.to_string(), "type": "t", "data": {"n": n}}));
    let events: Vec<_> = events.chain([json!({"id": "stray", "type": "t"})]).collect();
    let statuses = ["event.data.n == item", "item == event.data.n", "[event.data.n == item][0]"].map(|condition| {
        let step =
            json!({"name": "a", "forEach": {"items": "[1, 2, '2', 2.5, [1], 4]"}, "event": {"match": condition}});
        Simulation::start(&json!({"steps": [step], "events": events}).to_string()).status().clone()
    });
    let taken: Vec<_> = statuses[0].taken_events().collect();
    assert_eq!(taken, ["6", "4", "1", "3", "5"]);
    assert!(statuses[0].standing.message.contains("on event \"stray\""));
    assert_eq!([&statuses[0], &statuses[1]], [&statuses[2]; 2]);
}

#[test]
fn steps_that_compare_different_fields_each_find_their_event() {
    let run = Simulation::start(
        "events: [{id: e, type: t, data: {order: 1, refund: 2}}]
steps: [{name: a, event: {match: event.data.order == 3}}, {name: b, event: {match: event.data.refund == 2}}]",
    );
    assert_eq!(run.step("b").event_id.as_deref(), Some("e"));
}

#[test]
fn a_match_may_compare_two_fields_of_the_event() {
    let run = Simulation::start(
        "events: [{id: part, type: t, data: {paid: 1, due: 2}}, {id: full, type: t, data: {paid: 2, due: 2}}]
steps: [{name: a, event: {match: event.data.paid == event.data.due}}]",
    );
    assert_eq!(run.step("a").event_id.as_deref(), Some("full"));
}
