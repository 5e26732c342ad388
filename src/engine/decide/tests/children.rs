//! The `run` step: what a child's status means for its parent, and what becomes of a child that is left.

use kube::ResourceExt;

use super::*;
use crate::{
    api::marks,
    engine::{ChildFacts, sizes},
};

const STEPS: &str = "steps: [{name: a, run: {template: t}}]";

fn parent(more: &str) -> Simulation {
    Simulation::start(&format!("steps: [{{name: a, run: {{template: t}}, {more}}}]"))
}

fn child(phase: Phase) -> Option<ChildFacts> {
    Some(ChildFacts { name: "child".to_owned(), phase: Some(phase), ..ChildFacts::default() })
}

fn failed_child(reason: Reason) -> Option<ChildFacts> {
    child(Phase::Failed).map(|facts| ChildFacts { cause: Some(Cause::new(reason, "why")), ..facts })
}

fn is_stopped(run: &Simulation) -> bool {
    run.step("a").child.as_ref().unwrap().stopped_at.is_some()
}

#[test]
fn a_step_follows_its_child_and_retries_only_a_failure_that_may_pass() {
    for (child, phase, reason) in [
        (child(Phase::Running), Phase::Running, None),
        (child(Phase::Blocked), Phase::Waiting, Some(Reason::AwaitingChild)),
        (child(Phase::Tombstoned), Phase::Blocked, Some(Reason::ChildStuck)),
        (child(Phase::Succeeded), Phase::Succeeded, None),
        (child(Phase::Cancelled), Phase::Failed, Some(Reason::ChildFailed)),
        (failed_child(Reason::CallFailed), Phase::Waiting, Some(Reason::Retrying)),
        (failed_child(Reason::TooManyChildren), Phase::Failed, Some(Reason::TooManyChildren)),
        (failed_child(Reason::ConcurrencyDeadlock), Phase::Failed, Some(Reason::ChildFailed)),
        (None, Phase::Waiting, Some(Reason::Retrying)),
    ] {
        let mut run = parent("retry: {initialDelay: 1s, jitter: false}");
        run.show_child("a", child.clone());
        assert_eq!((run.phase(), run.status().reason), (phase, reason), "{child:?}");
    }
}

#[test]
fn the_next_attempt_resumes_the_child_that_has_failed() {
    let mut run = parent("retry: {}");
    run.show_child("a", failed_child(Reason::CallFailed));
    run.wait(1);
    assert_eq!(run.launched[1]["spec"]["resumeFrom"]["name"], run.launched[0]["metadata"]["name"]);
}

#[test]
fn a_cancel_waits_for_the_child_however_long_and_shows_when_that_is_stuck() {
    let mut run = parent("");
    run.show_child("a", child(Phase::Running));
    run.edit(|spec| spec.cancel = true);
    run.wait(86_400);
    assert_eq!((run.phase(), is_stopped(&run)), (Phase::Running, true));
    run.show_child("a", child(Phase::Tombstoned));
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::ChildStuck)));
    run.show_child("a", child(Phase::Cancelled));
    assert_eq!((run.phase(), run.step("a").reason), (Phase::Cancelled, Some(Reason::ExecutionCancelled)));
}

#[test]
fn after_another_steps_failure_only_a_child_that_runs_is_left_to_end() {
    for (phase, expected) in [(Phase::Running, false), (Phase::Tombstoned, true)] {
        let mut run =
            Simulation::start(&format!("steps: [{{name: a, run: {{template: t}}}}, {}]", call_step("bad", "")));
        run.show_child("a", child(phase));
        run.answer(&refused());
        assert_eq!((is_stopped(&run), run.execution.has_ended()), (expected, false), "{phase:?}");
    }
}

#[test]
fn a_retry_takes_over_a_stuck_child_which_is_not_cancelled() {
    let mut source = parent("");
    source.show_child("a", child(Phase::Tombstoned));
    let retry = source.retry("").unwrap();
    assert!(!is_stopped(&source));
    assert_eq!(retry.launched[0]["spec"]["resumeFrom"]["name"], source.launched[0]["metadata"]["name"]);
}

#[test]
fn a_retry_waits_for_a_child_that_runs() {
    let mut source = Simulation::start("steps: [{name: a, run: {template: t}}, {name: wait, event: {type: t}}]");
    source.show_child("a", child(Phase::Running));
    source.be_claimed(&source.successor("")).unwrap();
    assert_eq!((is_stopped(&source), source.execution.has_ended()), (false, false));
}

#[test]
fn a_retry_that_would_leave_a_child_behind_is_refused() {
    let each = "forEach: {items: params.list}, run: {template: t}";
    let mut source = Simulation::start(&format!("{{params: {{list: [1]}}, steps: [{{name: a, {each}}}]}}"));
    source.show_child("a[0]", child(Phase::Tombstoned));
    for more in
        ["resumeFrom: {name: x, repeat: [a]}", "steps: [{name: a, sleep: 0}]", "steps: [{name: b, run: {template: t}}]"]
    {
        let refusal = source.retry(more).err().unwrap();
        assert!(refusal.message.contains("cancel that child"), "{more}: {refusal:?}");
    }
    let successor = source.successor("params: {list: []}");
    source.be_claimed(&source.successor("")).unwrap();
    assert!(source.hand_over(&successor).err().unwrap().message.contains("a[0] has a child to resume"));
}

#[test]
fn children_nest_only_so_deep() {
    for (depth, reason) in [(sizes::CHILD_DEPTH - 1, None), (sizes::CHILD_DEPTH, Some(Reason::TooManyChildren))] {
        let lineage = json!({"root": "root", "depth": depth}).to_string();
        let run = Simulation::start_with(STEPS, |run| _ = run.annotations_mut().insert(marks::LINEAGE.into(), lineage));
        assert_eq!(run.status().reason, reason);
    }
}

#[test]
fn a_child_that_could_not_be_stored_is_not_asked_for() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    for (template, value, problem) in [
        ("t", nested(sizes::JSON_DEPTH - 1), ""),
        ("t", nested(sizes::JSON_DEPTH), "run.params: they are too large or too deep"),
        ("My Flow", json!(1), r#"run.template: "My Flow" is no object's name"#),
    ] {
        let steps = "steps: [{name: a, run: {template: '${{ params.t }}', params: {v: '${{ params.v }}'}}}]";
        let params = [("t".to_owned(), json!(template)), ("v".to_owned(), value)];
        let run = Simulation::start_with(steps, |run| run.spec.params.extend(params));
        assert_eq!(run.launched.len(), usize::from(problem.is_empty()), "{}", run.step("a").message);
        assert!(run.step("a").message.contains(problem), "{}", run.step("a").message);
    }
}

#[test]
fn a_parent_does_not_see_a_tombstone_that_is_about_to_be_dropped() {
    let mut child = Simulation::start("{giveUp: {maxNoops: 1}, steps: [{name: a, event: {type: t}}]}");
    assert_eq!(ChildFacts::of(&child.append("{id: early, type: noise}").execution).phase, Some(Phase::Blocked));
    child.reconcile();
    child.poll();
    assert_eq!(ChildFacts::of(&child.execution).phase, Some(Phase::Tombstoned));
    assert_eq!(ChildFacts::of(&child.append("{id: late, type: t}").execution).phase, None);
}

#[test]
fn of_a_long_message_a_parent_repeats_the_part_with_the_first_cause() {
    let repeated = |reason| {
        let mut child = parent("").execution;
        let status = child.status.as_mut().unwrap();
        (status.phase, status.reason) = (Some(Phase::Failed), Some(reason));
        status.standing.message = format!("start {} end", "x".repeat(400));
        let message = ChildFacts::of(&child).cause.unwrap().message;
        (message.starts_with("start"), message.ends_with("end"))
    };
    assert_eq!([repeated(Reason::CallFailed), repeated(Reason::ChildFailed)], [(true, false), (false, true)]);
}

#[test]
fn a_source_that_is_cancelled_as_it_is_retried_tells_its_child_to_stop() {
    let mut source = parent("");
    source.show_child("a", child(Phase::Tombstoned));
    source.execution.spec.cancel = true;
    source.be_claimed(&source.successor("")).unwrap();
    assert!(is_stopped(&source));
}
