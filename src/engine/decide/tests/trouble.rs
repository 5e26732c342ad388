//! Trouble around the operator does not fail the user's work.

use super::*;

#[test]
fn a_call_that_was_stored_and_never_made_is_made_as_the_same_attempt_even_without_resend() {
    let mut run = Simulation::start("steps: [{name: a, http: {url: 'http://host', resend: false}}]");
    for _ in 0..3 {
        run.answer(&Outcome::NeverStarted);
    }
    assert_eq!((run.phase(), run.step("a").attempts, run.budget().noops()), (Phase::Running, 1, 0));
    assert_eq!(run.keys(), [run.keys()[0]; 4]);
    run.answer(&done());
    assert_eq!(run.phase(), Phase::Succeeded);
}

#[test]
fn an_answer_that_the_operator_was_too_slow_to_take_spends_no_attempt_unless_it_may_not_be_resent() {
    for (resend, phase, calls) in [(true, Phase::Succeeded, 2), (false, Phase::Failed, 1)] {
        let mut run =
            Simulation::start(&format!("steps: [{{name: a, http: {{url: 'http://host', resend: {resend}}}}}]"));
        run.answer(&Outcome::Abandoned(Cause::new(Reason::CallFailed, "it waited for memory")));
        run.wait(8);
        run.answer(&done());
        assert_eq!((run.phase(), run.step("a").attempts, run.sent.len()), (phase, 1, calls));
    }
}

/// A step whose call has failed while its policy did not exist.
fn failed_without_its_policy() -> Simulation {
    let mut run = Simulation::start("steps: [{name: a, policy: p, http: {url: 'http://host'}}]");
    run.policy_exists = false;
    run.admission = Admission::Blocked(Cause::policy_missing("p"));
    run.answer(&answer(503, json!("")));
    run.poll();
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::PolicyMissing)));
    run.policy_exists = true;
    run.admission = Admission::Go { is_probe: false };
    run.is_released = true;
    run
}

#[test]
fn a_call_that_fails_while_its_policy_is_missing_is_retried_when_the_policy_is_back() {
    let mut run = failed_without_its_policy();
    run.policy.retry = Some(Default::default());
    run.reconcile();
    run.answer(&done());
    assert_eq!((run.phase(), run.step("a").attempts), (Phase::Succeeded, 2));
}

#[test]
fn a_policy_that_comes_back_with_no_attempts_to_spare_causes_no_second_call() {
    for retry in [None, serde_saphyr::from_str("attempts: 1").ok()] {
        let mut run = failed_without_its_policy();
        run.policy.retry = retry;
        run.reconcile();
        assert_eq!((run.phase(), run.status().reason, run.sent.len()), (Phase::Failed, Some(Reason::CallFailed), 1));
        assert!(run.step("a").message.ends_with("it failed with 503"), "{}", run.step("a").message);
    }
}

#[test]
fn a_job_that_its_pod_failure_policy_has_failed_is_not_retried() {
    let job = json!({"status": {"conditions": [
        {"type": "Failed", "status": "True", "reason": "PodFailurePolicy", "message": "exit code 42 matches a rule"},
    ]}});
    let facts = crate::engine::JobFacts::of(&serde_json::from_value(job).unwrap());
    let mut run = super::job("retry: {attempts: 3}");
    run.show("a", JobObservation::new(Some(&facts), &[], run.now).state);
    assert_eq!((run.phase(), run.status().reason, run.launched.len()), (Phase::Failed, Some(Reason::JobFailed), 1));
    assert!(run.step("a").message.ends_with("exit code 42 matches a rule"));
}

#[test]
fn a_spec_that_grows_too_large_stops_its_job_and_runs_finally_if_there_is_room() {
    for (event_kib, tidy) in [(700, StepPhase::Succeeded), (1200, StepPhase::Cancelled)] {
        let spec = "{steps: [{name: a, job: {container: {image: i}}}], finally: [{name: tidy, sleep: 0}]}";
        let mut run = Simulation::start(spec);
        run.show("a", JobState::Running);
        run.append(&json!({"id": "e", "type": "t", "data": "x".repeat(event_kib << 10)}).to_string()).reconcile();
        assert!(run.step("a").job.as_ref().unwrap().stopped_at.is_some() && !run.execution.has_ended());
        run.show("a", JobState::Absent { has_pods: false });
        assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::SpecTooLarge)));
        assert_eq!((run.step("a").phase, run.step("tidy").phase), (StepPhase::Cancelled, tidy));
    }
}
