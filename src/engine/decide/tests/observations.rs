//! What is taken in of all that the cluster shows of a Job, and when.

use super::*;

const ABSENT: JobState = JobState::Absent { has_pods: false };
const BLOCKING: &str = "retry: {attempts: 1, exhausted: Block}";

fn failed() -> JobState {
    JobState::Failed("exited with code 1".to_owned())
}

fn forbidden() -> Outcome {
    Outcome::NotSent(Cause::new(Reason::Forbidden, "exceeded quota"))
}

/// Its first Job has failed, and a poll has asked for the second.
fn polled(more: &str) -> Simulation {
    let mut run = job(&format!("{BLOCKING}, {more}"));
    run.show("a", failed());
    run.poll();
    run
}

#[test]
fn nothing_is_taken_in_while_the_job_is_being_created() {
    let mut run = job("");
    run.see("a", observation(failed()));
    assert_eq!((run.phase(), run.step("a").job.as_ref().unwrap().created_at), (Phase::Running, None));
}

#[test]
fn a_job_that_was_not_created_is_not_missed_and_is_followed_if_it_turns_up() {
    let mut run = job("");
    run.answer(&forbidden());
    run.see("a", observation(ABSENT));
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::Forbidden)));
    run.wait(1);
    run.see("a", observation(JobState::Starting));
    assert_eq!((run.phase(), run.step("a").job.as_ref().unwrap().created_at), (Phase::Running, Some(run.now)));
    assert_eq!(run.step("a").attempts, 1);
}

#[test]
fn a_job_that_is_stopped_during_its_creation_is_never_asked_for_again() {
    type End = fn(&mut Simulation) -> Option<Stage>;
    for end in [Simulation::restart as End, |run| run.answer(&forbidden())] {
        let mut run = job("");
        run.edit(|spec| spec.cancel = true);
        end(&mut run);
        assert_eq!((run.step("a").call, run.step("a").reason), (None, Some(Reason::ExecutionCancelled)));
        run.see("a", observation(ABSENT));
        assert_eq!((run.phase(), run.launched.len()), (Phase::Cancelled, 1));
    }
}

#[test]
fn a_job_that_is_stopped_during_its_creation_keeps_the_cause_when_it_is_created() {
    let mut run = job("");
    run.edit(|spec| spec.cancel = true);
    run.show("a", ABSENT);
    assert_eq!(run.step("a").reason, Some(Reason::ExecutionCancelled));
}

#[test]
fn the_first_pod_is_progress_and_a_later_jobs_is_not() {
    let mut run = job(BLOCKING);
    run.show("a", stuck(Reason::Unschedulable, ""));
    run.poll();
    assert_eq!((run.show("a", JobState::Running), run.budget().noops()), (Some(Stage::Applied), 0));
    let first = run.now;
    run.wait(5);
    assert_eq!(run.step("a").pod_started_at, Some(first));
    run.show("a", failed());
    for noops in 1..3 {
        run.poll();
        run.show("a", JobState::Running);
        assert_eq!((run.phase(), run.step("a").pod_started_at), (Phase::Blocked, Some(run.now)));
        run.show("a", failed());
        assert_eq!(run.budget().noops(), noops);
    }
}

#[test]
fn a_job_that_starts_or_ends_resumes_a_tombstone_that_another_step_holds() {
    for state in [JobState::Running, ABSENT] {
        let mut run = Simulation::start(
            "giveUp: {maxNoops: 1}
steps:
  - {name: a, retry: {attempts: 3, initialDelay: 1s}, job: {container: {image: i}}}
  - {name: b, event: {type: t}}",
        );
        run.show("a", failed());
        run.wait(1);
        run.show("a", stuck(Reason::Unschedulable, ""));
        run.poll();
        assert_eq!(run.phase(), Phase::Tombstoned);
        assert_eq!((run.show("a", state), run.phase()), (Some(Stage::Resumed), Phase::Blocked));
    }
}

#[test]
fn a_probes_job_that_runs_and_fails_leaves_the_tombstone_alone() {
    let mut run = job("policy: p, retry: {attempts: 2}");
    (run.admission, run.policy.is_circuit_open) = (Admission::Blocked(Cause::new(Reason::CircuitOpen, "open")), true);
    run.show("a", failed());
    run.wait(1);
    (0..3).for_each(|_| _ = run.poll());
    (run.admission, run.probes) = (Admission::Go { is_probe: true }, vec![0.into()]);
    run.reconcile();
    for state in [JobState::Running, failed()] {
        run.show("a", state);
        assert_eq!((run.phase(), run.launched.len()), (Phase::Tombstoned, 2));
    }
}

#[test]
fn between_polls_another_reason_is_taken_in_but_no_rewording_and_no_guess() {
    let mut run = job("");
    run.poll_turn = false;
    let guess = JobObservation {
        unexplained_uid: Some("uid".to_owned()),
        ..observation(stuck(Reason::Unschedulable, "a guess"))
    };
    run.show("a", JobState::Starting);
    for (observation, shown) in [
        (guess.clone(), "a guess"),
        (observation(stuck(Reason::ImagePullBackOff, "no such image")), "no such image"),
        (observation(JobState::Starting), "no such image"),
        (guess, "no such image"),
        (observation(stuck(Reason::ImagePullBackOff, "backing off")), "no such image"),
    ] {
        run.see("a", observation);
        assert_eq!(run.step("a").message, shown);
    }
    run.poll_turn = true;
    run.poll();
    assert_eq!(run.step("a").message, "backing off");
}

#[test]
fn a_job_that_a_queue_holds_waits_without_polls_until_it_is_admitted() {
    let mut run = job("");
    run.show("a", JobState::Queued);
    assert_eq!((run.phase(), run.status().reason, run.budget().since()), (Phase::Waiting, Some(Reason::Queued), None));
    run.show("a", JobState::Starting);
    assert_eq!(run.phase(), Phase::Running);
}

#[test]
fn a_polls_job_keeps_its_step_blocked_until_it_has_ended() {
    let mut run = polled("");
    for state in [JobState::Queued, JobState::Starting, JobState::Running] {
        run.show("a", state);
        assert_eq!((run.status().reason, run.budget().is_polling()), (Some(Reason::RetriesExhausted), true));
    }
}

#[test]
fn after_a_failure_only_a_job_whose_own_pod_runs_is_left_to_end() {
    for (is_polled, state, is_stopped) in [
        (false, None, true),
        (false, Some(JobState::Starting), true),
        (true, Some(JobState::Starting), true),
        (true, Some(JobState::Running), false),
    ] {
        let mut run = Simulation::start(&format!(
            "steps: [{{name: a, {BLOCKING}, job: {{container: {{image: i}}}}}}, {{name: bad, http: {{url: 'http://host'}}}}]"
        ));
        if is_polled {
            run.show("a", failed());
            run.poll();
        }
        state.into_iter().for_each(|state| _ = run.show("a", state));
        run.answer_step("bad", &answer(400, json!("")));
        assert_eq!(run.step("a").job.as_ref().unwrap().stopped_at.is_some(), is_stopped);
    }
}

#[test]
fn each_job_is_noted_as_in_time_or_not_and_as_a_success_or_not() {
    let mut run = job("timeout: 1m, retry: {attempts: 2}");
    run.show("a", stuck(Reason::Unschedulable, "no node fits"));
    run.wait(60);
    assert!(run.step("a").message.ends_with("did not end in 1m; no node fits"), "{}", run.step("a").message);
    run.show("a", ABSENT);
    run.wait(1);
    run.show("a", JobState::Succeeded(json!(null).into()));
    let first = [StepEvent::InTime(false), StepEvent::ObjectEnded(false), StepEvent::Retried(ErrorCode::Timeout)];
    assert_eq!(
        run.step_events,
        [first, [StepEvent::InTime(true), StepEvent::ObjectEnded(true), StepEvent::RetrySufficed]].concat()
    );
}
