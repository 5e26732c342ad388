use super::*;

const GO: Admission = Admission::Go { is_probe: false };

fn call(more: &str) -> Simulation {
    Simulation::start(&format!(
        "{{giveUp: {{maxNoops: 2}}, steps: [{{name: a, http: {{url: 'http://host'}}, {more}}}]}}"
    ))
}

fn busy(retry_after: &str) -> Outcome {
    answer_with_headers(429, json!({"retry-after": retry_after}), json!(""))
}

fn next_attempt_in(run: &Simulation) -> i128 {
    run.step("a").wake_at.unwrap().duration_since(run.now).as_millis()
}

/// Tombstoned behind an open breaker, with one attempt made.
fn parked() -> Simulation {
    let mut run = call("policy: p, retry: {attempts: 2}");
    (run.admission, run.policy.is_circuit_open) = (Admission::Blocked(Cause::new(Reason::CircuitOpen, "open")), true);
    run.answer(&answer(503, json!("")));
    run.wait(1);
    (0..2).for_each(|_| _ = run.poll());
    assert_eq!(
        (run.phase(), run.status().reason, run.step("a").attempts),
        (Phase::Tombstoned, Some(Reason::CircuitOpen), 1)
    );
    run
}

#[test]
fn without_jitter_the_waits_double_and_there_is_none_after_the_last_attempt() {
    let mut run = call("retry: {attempts: 3, initialDelay: 5m, maxDelay: 1h, jitter: false}");
    for seconds in [300, 600] {
        run.answer(&answer(503, json!("")));
        assert_eq!((run.status().reason, next_attempt_in(&run)), (Some(Reason::Retrying), i128::from(seconds) * 1000));
        run.restart();
        run.wait(seconds);
    }
    run.answer(&Outcome::TimedOut("slow".to_owned()));
    assert_eq!((run.phase(), run.status().reason, run.budget().give_ups()), (Phase::Failed, Some(Reason::TimedOut), 0));
    let retried = StepEvent::Retried(ErrorCode::Status(503));
    assert_eq!(
        (&run.step_events[..], run.keys()),
        (&[retried, retried, StepEvent::RetryExhausted][..], vec![run.keys()[0]; 3])
    );
}

#[test]
fn jitter_spreads_the_waits_below_the_cap_and_is_the_same_each_time() {
    let waits = || {
        let mut run = call("retry: {attempts: 40, initialDelay: 10s, maxDelay: 10s}");
        Vec::from_iter((0..39).map(|_| (run.answer(&answer(500, json!(""))), next_attempt_in(&run), run.wait(10)).1))
    };
    let first = waits();
    assert!(
        first.iter().all(|wait| *wait <= 10_000)
            && first.iter().min() < Some(&2000)
            && first.iter().max() > Some(&8000)
    );
    assert_eq!(first, waits());
}

#[test]
fn retry_after_is_a_floor_in_seconds_or_as_a_date_and_nonsense_is_ignored() {
    for (header, millis) in
        [("3600", 3_600_000), ("Thu, 01 Jan 1970 00:02:00 GMT", 120_000), ("0", 1000), ("-5", 1000), ("soon", 1000)]
    {
        let mut run = call("retry: {initialDelay: 1s, jitter: false}");
        run.answer(&busy(header));
        assert_eq!(next_attempt_in(&run), millis, "{header}");
    }
}

#[test]
fn polls_too_keep_away_until_retry_after() {
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
    run.answer(&busy("20"));
    assert_eq!((run.poll(), run.sent.len(), run.poll(), run.sent.len()), (8, 1, 16, 2));
}

#[test]
fn only_failures_that_may_pass_are_retried() {
    for (status, phase) in [
        (400, Phase::Failed),
        (404, Phase::Failed),
        (408, Phase::Waiting),
        (425, Phase::Waiting),
        (599, Phase::Waiting),
    ] {
        let mut run = call("retry: {}");
        run.answer(&answer(status, json!("")));
        assert_eq!(run.phase(), phase, "{status}");
    }
}

#[test]
fn a_steps_own_retry_wins_over_its_policys() {
    for (own, phase) in [("", Phase::Waiting), ("retry: {attempts: 1}", Phase::Failed)] {
        let mut run = call(&format!("policy: p, {own}"));
        run.policy.retry = Some(Default::default());
        run.answer(&answer(503, json!("")));
        assert_eq!(run.phase(), phase);
    }
}

#[test]
fn under_exhausted_block_each_poll_is_one_more_try_and_exhaustion_counts_once() {
    let mut run = call("retry: {attempts: 1, exhausted: Block}");
    run.answer(&answer(503, json!("")));
    run.poll();
    run.answer(&answer(503, json!("")));
    assert_eq!((run.status().reason, run.budget().noops()), (Some(Reason::RetriesExhausted), 1));
    run.poll();
    run.answer(&done());
    assert_eq!((run.phase(), run.step("a").attempts), (Phase::Succeeded, 3));
    assert_eq!(
        Vec::from_iter(run.step_events.iter().filter(|note| !matches!(note, StepEvent::Retried(_)))),
        [&StepEvent::RetryExhausted]
    );
}

#[test]
fn a_failed_probe_spends_no_attempt_and_leaves_the_tombstone_and_the_budget_alone() {
    let mut run = parked();
    let budget = run.budget().clone();
    for outcome in [answer(503, json!("")), done()] {
        assert_eq!((run.phase(), run.step("a").attempts, run.budget()), (Phase::Tombstoned, 1, &budget));
        (run.admission, run.probes) = (Admission::Go { is_probe: true }, vec![0.into()]);
        run.reconcile();
        assert_eq!(run.phase(), Phase::Tombstoned);
        run.answer(&outcome);
    }
    assert_eq!(run.phase(), Phase::Succeeded);
}

#[test]
fn a_breaker_that_closes_resumes_its_tombstoned_callers() {
    let mut run = parked();
    (run.admission, run.policy.is_circuit_open, run.is_released) = (GO, false, true);
    assert_eq!((run.reconcile(), run.phase(), run.step("a").attempts), (Some(Stage::Resumed), Phase::Running, 2));
}

#[test]
fn a_full_bulkhead_is_a_failed_attempt_that_made_no_call() {
    let mut run = call("retry: {attempts: 3}");
    run.admission = Admission::Refused(Cause::new(Reason::BulkheadFull, "full"));
    run.answer(&answer(503, json!("")));
    run.wait(1);
    assert_eq!((run.step("a").attempts, run.step("a").last_error.as_deref()), (2, Some("bulkhead_full")));
    run.wait(1);
    assert_eq!((run.phase(), run.status().reason, run.sent.len()), (Phase::Failed, Some(Reason::BulkheadFull), 1));
}

#[test]
fn an_event_step_with_a_timeout_waits_without_polls_and_then_fails() {
    let mut run = Simulation::start("steps: [{name: a, timeout: 1d, event: {type: t}}]");
    run.wait(86_399);
    assert_eq!((run.phase(), run.budget().since()), (Phase::Waiting, None));
    run.wait(1);
    assert_eq!((run.phase(), run.status().reason), (Phase::Failed, Some(Reason::TimedOut)));
}

#[test]
fn a_step_is_not_given_up_on_while_retry_after_keeps_it_from_being_tried() {
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
    run.answer(&busy("3600"));
    while run.sent.len() == 1 {
        assert_eq!(run.phase(), Phase::Blocked);
        run.poll();
    }
    run.answer(&busy("3600"));
    assert_eq!(run.phase(), Phase::Tombstoned);
}

#[test]
fn a_failed_probe_keeps_to_retry_after() {
    let mut run = parked();
    (run.admission, run.probes) = (Admission::Go { is_probe: true }, vec![0.into()]);
    run.reconcile();
    run.answer(&busy("600"));
    let sent = run.sent.len();
    for (seconds, more) in [(599, 0), (1, 1)] {
        run.probes = vec![0.into()];
        run.wait(seconds);
        assert_eq!(run.sent.len(), sent + more);
    }
}

#[test]
fn a_retry_that_a_deadline_has_no_time_for_is_not_waited_for() {
    let spec = |executions, own| {
        let retry = "retry: {attempts: 3, initialDelay: 10s, jitter: false}";
        format!("{{{executions} steps: [{{name: a, {own} {retry}, http: {{url: 'http://host'}}}}]}}")
    };
    for spec in [spec("deadline: 10s,", ""), spec("", "deadline: 10s,"), spec("", "deadline: 9s,")] {
        let mut run = Simulation::start(&spec);
        run.answer(&answer(503, json!("")));
        assert_eq!((run.phase(), &run.step_events[..]), (Phase::Failed, &[StepEvent::RetryExhausted][..]));
        assert!(run.step("a").message.starts_with("attempt 1 was the last that the deadline has time for: "));
    }
    let mut run = Simulation::start(&spec("deadline: 11s,", ""));
    run.answer(&answer(503, json!("")));
    assert!(run.step("a").message.starts_with("attempt 2 of 3 is due at 1970-01-01T00:00:10Z, because "));
}

#[test]
fn the_last_attempt_is_named() {
    let mut run = call("retry: {attempts: 1}");
    run.answer(&answer(503, json!("")));
    assert!(run.step("a").message.starts_with("attempt 1 was the last: "));
}

#[test]
fn under_until_a_timeout_blocks_as_a_failed_call_and_a_full_bulkhead_as_itself() {
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
    run.answer(&Outcome::TimedOut("slow".to_owned()));
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::CallFailed)));
    run.admission = Admission::Refused(Cause::new(Reason::BulkheadFull, "full"));
    run.poll();
    assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(Reason::BulkheadFull)));
}

#[test]
fn without_retry_a_failure_that_may_pass_fails_the_step() {
    let mut run = call("");
    run.answer(&answer(503, json!("")));
    assert_eq!((run.phase(), &run.step_events[..]), (Phase::Failed, &[][..]));
}

#[test]
fn a_retry_after_that_has_passed_is_not_kept() {
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
    run.answer(&busy("0"));
    assert_eq!(run.step("poll").retry_after, None);
}

#[test]
fn the_poll_at_the_very_end_of_retry_after_is_a_try_and_may_be_the_last() {
    let mut run = Simulation::start(&format!("{{giveUp: {{maxNoops: 1}}, steps: [{UNTIL}]}}"));
    run.answer(&busy("8"));
    run.admission = Admission::Refused(Cause::new(Reason::BulkheadFull, "full"));
    assert_eq!((run.poll(), run.phase()), (8, Phase::Tombstoned));
}

#[test]
fn only_a_further_attempt_under_retry_counts_as_retried() {
    let retried = StepEvent::Retried(ErrorCode::Status(503));
    let mut resent = call("retry: {attempts: 3}");
    resent.answer(&answer(503, json!("")));
    resent.wait(1);
    resent.restart();
    resent.answer(&done());
    assert_eq!((resent.sent.len(), &resent.step_events[..]), (3, &[retried, StepEvent::RetrySufficed][..]));

    let mut polled = Simulation::start(&format!("steps: [{UNTIL}]"));
    polled.answer(&answer(503, json!("")));
    polled.poll();
    assert_eq!((polled.sent.len(), &polled.step_events[..]), (2, &[][..]));

    let mut probed = parked();
    (probed.admission, probed.probes) = (Admission::Go { is_probe: true }, vec![0.into()]);
    probed.reconcile();
    assert_eq!((probed.sent.len(), &probed.step_events[..]), (2, &[][..]));
}

#[test]
fn a_step_with_no_attempts_left_stays_blocked_when_its_breaker_lets_it_through() {
    let mut run = call("policy: p, retry: {attempts: 1, exhausted: Block}");
    run.policy.is_circuit_open = true;
    run.answer(&answer(503, json!("")));
    assert_eq!(run.status().reason, Some(Reason::CircuitOpen));
    (run.policy.is_circuit_open, run.is_released) = (false, true);
    run.reconcile();
    assert_eq!((run.phase(), run.sent.len()), (Phase::Blocked, 2));
}

#[test]
fn a_probe_that_finds_the_dependency_well_resumes_its_tombstone_though_the_step_does_not_advance() {
    let step = UNTIL.replace("poll,", "a, policy: p,");
    let mut run = Simulation::start(&format!("{{giveUp: {{maxNoops: 1}}, steps: [{step}]}}"));
    (run.admission, run.policy.is_circuit_open) = (Admission::Blocked(Cause::new(Reason::CircuitOpen, "open")), true);
    run.answer(&answer(503, json!("")));
    run.poll();
    (run.admission, run.probes) = (Admission::Go { is_probe: true }, vec![0.into()]);
    run.reconcile();
    assert_eq!(run.phase(), Phase::Tombstoned);
    run.policy.is_circuit_open = false;
    assert_eq!((run.answer(&not_yet()), run.phase()), (Some(Stage::Resumed), Phase::Blocked));
}
