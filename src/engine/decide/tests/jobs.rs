use super::*;

fn names(run: &Simulation) -> Vec<&str> {
    run.launched.iter().map(|job| job["metadata"]["name"].as_str().unwrap()).collect()
}

#[test]
fn a_running_pod_is_never_polled_or_given_up_on_and_its_message_is_the_output() {
    let mut run = job("");
    run.show("a", JobState::Running);
    run.wait(1_000_000);
    assert_eq!((run.phase(), run.budget().since()), (Phase::Running, None));
    assert_eq!(run.step("a").pod_started_at.map(|at| at.as_second()), Some(0));
    run.show("a", JobState::Succeeded(json!({"rows": 3}).into()));
    assert_eq!((run.phase(), &run.step("a").output), (Phase::Succeeded, &Some(json!({"rows": 3}))));
}

#[test]
fn a_stuck_pod_is_tombstoned_with_its_cause_costs_no_write_and_resumes_when_it_runs() {
    let mut run = job("");
    run.show("a", stuck(Reason::ImagePullBackOff, "no such image"));
    (0..3).for_each(|_| _ = run.poll());
    assert_eq!((run.phase(), run.status().reason), (Phase::Tombstoned, Some(Reason::ImagePullBackOff)));
    let writes = run.writes;
    for state in [stuck(Reason::ImagePullBackOff, "backing off"), JobState::Starting, stuck(Reason::Unschedulable, "")]
    {
        run.show("a", state);
    }
    assert_eq!((run.phase(), run.writes), (Phase::Tombstoned, writes));
    assert_eq!(
        (run.show("a", JobState::Running), run.phase(), run.launched.len()),
        (Some(Stage::Resumed), Phase::Running, 1)
    );
}

#[test]
fn a_later_pod_does_not_refill_the_budget() {
    let mut run = job("");
    for noops in 1..3 {
        run.show("a", JobState::Running);
        run.show("a", stuck(Reason::CrashLoopBackOff, "exited with code 1"));
        run.poll();
        assert_eq!(run.budget().noops(), noops);
    }
}

#[test]
fn each_attempt_has_its_own_job_and_a_deleted_one_is_a_failed_attempt() {
    let mut run = job("retry: {attempts: 2}");
    run.show("a", JobState::Absent { has_pods: false });
    assert_eq!(run.status().reason, Some(Reason::Retrying));
    run.wait(1);
    run.show("a", JobState::Failed("exited with code 137 (OOMKilled)".to_owned()));
    assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::JobFailed)));
    assert!(run.status().standing.message.contains("code 137 (OOMKilled)"));
    assert!(matches!(names(&run)[..], [first, second] if first != second));
    assert_eq!(run.step("a").job.as_ref().unwrap().name, names(&run)[1]);
}

#[test]
fn a_creation_that_was_cut_off_or_forbidden_asks_for_the_same_job_again() {
    let mut run = job("");
    run.restart();
    run.answer(&Outcome::NotSent(Cause::new(Reason::Forbidden, "exceeded quota")));
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::Forbidden)));
    run.poll();
    run.show("a", JobState::Running);
    assert_eq!((names(&run), run.step("a").attempts, run.phase()), (vec![names(&run)[0]; 3], 1, Phase::Running));
}

#[test]
fn after_a_timeout_the_next_attempt_waits_for_the_pods_to_stop() {
    let mut run = job("timeout: 1m, retry: {attempts: 2}");
    run.show("a", JobState::Running);
    run.wait(60);
    run.show("a", JobState::Absent { has_pods: true });
    run.wait(30);
    assert_eq!((run.step("a").reason, run.launched.len()), (Some(Reason::TimedOut), 1));
    run.show("a", JobState::Absent { has_pods: false });
    run.wait(1);
    assert_eq!(run.launched.len(), 2);
}

#[test]
fn jobs_that_each_time_out_spend_the_budget() {
    let mut run = job("timeout: 1m, retry: {attempts: 1, exhausted: Block}");
    for attempt in 0..4 {
        if attempt > 0 {
            run.poll();
        }
        run.show("a", JobState::Running);
        run.wait(60);
        run.show("a", JobState::Absent { has_pods: false });
    }
    assert_eq!(
        (run.phase(), run.status().reason, run.launched.len()),
        (Phase::Tombstoned, Some(Reason::RetriesExhausted), 4)
    );
}

#[test]
fn each_item_has_its_own_job_which_has_its_index_in_its_name() {
    let run = job("forEach: {items: '[1, 2]'}");
    assert!(matches!(names(&run)[..], [a, b] if a.starts_with("run-a-0-") && b.starts_with("run-a-1-")));
}

#[test]
fn a_jobs_name_leaves_room_for_its_pods_indexes() {
    let run = Simulation::start(&format!("steps: [{{name: {}, job: {{container: {{image: i}}}}}}]", "a".repeat(40)));
    assert!(format!("{}-999999", names(&run)[0]).len() <= 63);
}

#[test]
fn after_a_failure_a_running_pod_ends_by_itself_and_a_stuck_one_is_stopped() {
    let mut run = Simulation::start(
        "steps:
         - {name: bad, http: {url: 'http://host'}}
         - {name: running, job: {container: {image: i}}}
         - {name: stuck, job: {container: {image: i}}}",
    );
    run.show("running", JobState::Running);
    run.show("stuck", stuck(Reason::Unschedulable, ""));
    run.answer_step("bad", &answer(400, json!("")));
    let is_stopped = |name| run.step(name).job.as_ref().unwrap().stopped_at.is_some();
    assert_eq!((is_stopped("running"), is_stopped("stuck")), (false, true));
    run.show("stuck", JobState::Absent { has_pods: false });
    run.show("running", JobState::Succeeded(json!(null).into()));
    let phases = (run.phase(), run.step("running").phase, run.step("stuck").phase);
    assert_eq!(phases, (Phase::Failed, StepPhase::Succeeded, StepPhase::Cancelled));
}

#[test]
fn a_pod_that_never_goes_holds_up_a_cancel_for_five_minutes_only() {
    let mut run = job("");
    run.show("a", JobState::Running);
    run.edit(|spec| spec.cancel = true);
    run.show("a", JobState::Absent { has_pods: true });
    run.wait(299);
    assert_eq!(run.phase(), Phase::Running);
    run.wait(1);
    assert_eq!(run.phase(), Phase::Cancelled);
}

#[test]
fn a_failed_probe_spends_no_attempt_and_each_has_its_own_job() {
    let mut run = job("retry: {attempts: 3, initialDelay: 1s}");
    run.show("a", JobState::Failed("down".to_owned()));
    run.admission = Admission::Go { is_probe: true };
    for _ in 0..3 {
        run.probes = vec![0.into()];
        run.wait(1);
        run.show("a", JobState::Failed("down".to_owned()));
    }
    assert_eq!((run.step("a").attempts, run.step("a").reason), (1, Some(Reason::CircuitOpen)));
    assert_eq!(std::collections::HashSet::<_>::from_iter(names(&run)).len(), 4);
}

/// An upgrade may come in the middle of an attempt.
#[test]
fn names_and_keys_are_derived_as_in_every_release() {
    assert_eq!(names(&job("")), ["run-a-f8d448b67b631e19"]);
    assert_eq!(
        Simulation::start("steps: [{name: a, http: {url: 'http://host'}}]").keys(),
        ["e91a09755cf329999f93a2ae0efc8d64"]
    );
}

#[test]
fn a_job_that_is_created_as_its_step_is_cancelled_is_recorded_as_created() {
    let mut run = job("");
    run.edit(|spec| spec.cancel = true);
    run.answer(&Outcome::Created);
    let job = run.step("a").job.as_ref().unwrap();
    assert!(job.created_at.is_some() && job.stopped_at.is_some() && job.ended_at.is_none(), "{job:?}");
}
