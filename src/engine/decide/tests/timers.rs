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
