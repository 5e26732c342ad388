//! What a retry takes from its source's spec, template and parent.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::*;
use crate::{api::ExecutionSpec, simulate::on_operator_stack};

fn template() -> Option<Arc<ExecutionTemplateSpec>> {
    serde_saphyr::from_str(&format!("steps: [{}]", call_step("a", ""))).unwrap()
}

/// A run of the template `t`, whose only step has got this outcome.
fn of_template(outcome: &Outcome) -> Simulation {
    let mut run = Simulation::start_with("template: t", |run| run.status.get_or_insert_default().template = template());
    run.answer(outcome);
    run
}

fn take(successor: &Execution, source: &Simulation) -> Result<Execution, String> {
    on_operator_stack(|| take_over(successor, &source.execution, template())).map_err(|cause| cause.message)
}

fn make_child(execution: &mut Execution) {
    let parent = OwnerReference { kind: "Execution".to_owned(), name: "parent".to_owned(), ..Default::default() };
    execution.owner_references_mut().push(parent);
    execution.labels_mut().extend([marks::PARENT, marks::STEP].map(|label| (label.to_owned(), "x".to_owned())));
}

#[test]
fn a_retry_inherits_the_settings_of_its_source_unless_it_brings_its_own_steps() {
    let spec = "{steps: [{name: a, sleep: 1h}], output: '1', concurrency: {key: k}, deadline: 2h, ttl: {failed: 3h},
        backoff: {pollInterval: 1s}, giveUp: {maxNoops: 2}}";
    let own = "steps: [{name: b, sleep: 1h}]";
    for (more, expected) in [("", spec), (own, own)] {
        let mut source = Simulation::start(spec);
        source.edit(|spec| spec.cancel = true);
        let expected: ExecutionSpec = serde_saphyr::from_str(expected).unwrap();
        assert_eq!(json!(whole_spec(&source.retry(more).unwrap().execution)), json!(expected));
    }
}

#[test]
fn a_retry_keeps_the_marks_of_its_source_and_the_template_unless_it_names_another() {
    let mut source = of_template(&refused());
    source.execution.labels_mut().extend([marks::SCHEDULE, marks::TEMPLATE].map(|label| (label.into(), "t".into())));
    for (more, name) in [("", "t"), ("template: t", "t"), ("template: other", "other")] {
        let successor = source.successor(more);
        assert_eq!(template_name(&successor, &source.execution), Some(name));
        let taken = take(&successor, &source).unwrap();
        assert_eq!(taken.template_name(), Some(name));
        let marked = [marks::SCHEDULE, marks::TEMPLATE].map(|label| taken.labels().contains_key(label));
        assert_eq!(marked, [true, name == "t"]);
    }
}

#[test]
fn a_parent_may_resume_a_child_that_has_succeeded_but_not_with_another_template() {
    let source = of_template(&ok());
    let by_parent = |more| {
        let mut successor = source.successor(more);
        make_child(&mut successor);
        take(&successor, &source)
    };
    assert!(by_parent("template: t").unwrap().stored_steps().iter().all(|step| step.inherited));
    assert!(by_parent("template: other").unwrap_err().contains("ran another template"));
}

#[test]
fn a_childs_retry_has_the_same_parent_and_so_a_deleted_child_cannot_be_retried() {
    let mut source = of_template(&refused());
    let successor = source.successor("");
    assert!(check_deleted_source(&successor, &source.execution).is_ok());
    make_child(&mut source.execution);
    assert_eq!(take(&successor, &source).unwrap().parent_name(), Some("parent"));
    let refusal = check_deleted_source(&successor, &source.execution).unwrap_err();
    assert!(refusal.message.ends_with(r#"retry its parent, "parent""#));
}

#[test]
fn the_events_of_a_retry_and_its_source_share_one_limit() {
    let mut source = of_template(&refused());
    source
        .execution
        .spec
        .events
        .extend((0..Event::MAX_COUNT).map(|id| Event { id: id.to_string(), ..Event::default() }));
    assert!(take(&source.successor(""), &source).is_ok());
    let one_more = source.successor("events: [{id: own, type: t}]");
    assert!(take(&one_more, &source).unwrap_err().starts_with("spec.events: "));
}

#[test]
fn a_retry_that_cannot_reach_its_source_is_blocked_for_that_and_not_for_its_template() {
    let mut retry = Simulation::of(of_template(&refused()).successor("template: t"));
    assert_eq!(retry.phase(), Phase::Waiting);
    retry.handover = Handover::Blocked(Cause::new(Reason::Forbidden, ""));
    retry.reconcile();
    assert_eq!((retry.phase(), retry.status().reason), (Phase::Blocked, Some(Reason::Forbidden)));
}
