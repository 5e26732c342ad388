//! When a reconcile asks to be woken. A timer that is missing stalls work, and one that is not in the future spins.

use jiff::Timestamp;

use super::*;

#[test]
fn the_timer_is_the_first_of_those_of_the_steps_that_are_under_way() {
    let mut run = Simulation::start(
        "deadline: 3h
steps:
  - {name: ended, deadline: 10s, sleep: 0}
  - {name: short, sleep: 1m}
  - {name: long, deadline: 1h, continueOnError: true, sleep: 2h}
  - {name: longest, sleep: 4h}",
    );
    for second in [60, 3600, 10_800] {
        assert_eq!(run.timer, Some(second));
        run.wait(second - run.now.as_second());
    }
    assert_eq!((run.phase(), run.timer), (Phase::Failed, None));
}

#[test]
fn the_executions_deadline_is_a_timer_before_any_step_starts_and_not_in_finally() {
    assert_eq!(Simulation::start("{deadline: 30s, suspend: true, steps: [{name: a, sleep: 0}]}").timer, Some(30));
    let steps = "steps: [{name: a, sleep: 0}], finally: [{name: b, sleep: 1h}, {name: c, sleep: 2h}]";
    assert_eq!(Simulation::start(&format!("{{deadline: 30s, {steps}}}")).timer, Some(3600));
}

#[test]
fn a_queued_call_has_no_timer() {
    let mut run = Simulation::start("steps: [{name: s, sleep: 1s}, {name: a, needs: [s], http: {url: 'http://host'}}]");
    run.admission = Admission::Wait(Cause::new(Reason::Queued, "full"));
    run.wait(1);
    assert_eq!((run.step("a").wake_at, run.timer), (Some(run.now), None));
}

#[test]
fn a_job_is_looked_at_when_its_state_changes_by_the_clock_when_it_times_out_and_when_it_must_have_stopped() {
    let mut run = Simulation::start("steps: [{name: a, timeout: 10m, job: {container: {image: i}}}]");
    run.show("a", JobState::Starting);
    run.see(
        "a",
        JobObservation { changes_at: Some(Timestamp::from_second(60).unwrap()), ..observation(JobState::Starting) },
    );
    assert_eq!(run.timer, Some(60));
    run.show("a", JobState::Running);
    assert_eq!(run.timer, Some(600));
    run.wait(600);
    assert_eq!(run.timer, Some(900));
}

#[test]
fn durations_and_times_can_come_from_params() {
    let params = "params: {wait: 90s, minutes: 2, at: '1970-01-01T01:05:00+01:00'}";
    for (step, ends_at, reason) in [
        ("sleep: '${{ params.wait }}'", 90, None),
        ("sleep: '${{ params.minutes }}m'", 120, None),
        ("sleepUntil: '${{ params.at }}'", 300, None),
        ("sleepUntil: '1970-01-01T00:00:07Z'", 7, None),
        ("timeout: '${{ params.wait }}', event: {type: t}", 90, Some(Reason::TimedOut)),
        ("deadline: '${{ params.wait }}', event: {type: t}", 90, Some(Reason::DeadlineExceeded)),
    ] {
        let mut run = Simulation::start(&format!("{{{params}, steps: [{{name: a, {step}}}]}}"));
        assert_eq!((run.phase(), run.timer), (Phase::Waiting, Some(ends_at)), "{step}");
        run.restart();
        run.wait(ends_at);
        assert_eq!((run.execution.has_ended(), run.status().reason), (true, reason), "{step}");
    }
}

#[test]
fn a_value_that_is_no_duration_or_time_fails_its_step_and_names_the_field() {
    for (step, message) in [
        ("sleep: '${{ 30 }}'", r#"spec.steps[0].sleep: "30" is not a duration: it needs a unit"#),
        ("timeout: '${{ 0 }}s', event: {type: t}", "spec.steps[0].timeout: it must be above zero"),
        ("sleepUntil: '${{ 2030 }}-01-31 09:00'", "with Z or an offset"),
        ("sleepUntil: tomorrow", r#"spec.steps[0].sleepUntil: "tomorrow" is not a timestamp"#),
        ("sleep: 0, forEach: {items: '[1]', parallelismFrom: '0'}", "parallelismFrom: it gives 0, but must give"),
    ] {
        let run = Simulation::start(&format!("steps: [{{name: a, {step}}}]"));
        assert_eq!(run.phase(), Phase::Failed);
        assert!(run.status().standing.message.contains(message), "{}", run.status().standing.message);
    }
}

#[test]
fn parallelism_can_come_from_params() {
    let run = Simulation::start(
        "{params: {width: 2}, steps: [{name: a, forEach: {items: '[1,2,3]', parallelismFrom: params.width}, http: {url: 'http://host'}}]}",
    );
    assert_eq!(run.sent.len(), 2);
}
