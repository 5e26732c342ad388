use super::*;

fn blocked(more: &str) -> Simulation {
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]\n{more}"));
    run.answer(&not_yet());
    run
}

fn spend_noops(run: &mut Simulation, count: usize) -> Vec<i64> {
    (0..count).map(|_| (run.poll(), run.answer(&not_yet())).0).collect()
}

#[test]
fn the_wait_doubles_and_runs_from_the_end_of_a_poll() {
    let mut run = blocked("");
    assert_eq!(spend_noops(&mut run, 2), [8, 16]);
    run.poll();
    run.wait(500);
    assert_eq!((run.phase(), run.sent.len()), (Phase::Blocked, 4), "one poll at a time");
    run.answer(&not_yet());
    assert_eq!(run.poll(), 64);
}

#[test]
fn an_early_reconcile_spends_moves_and_calls_nothing() {
    let mut run = blocked("");
    let writes = run.writes;
    assert_eq!((run.wait(7), run.restart()), (Some(Stage::BackoffSkip), Some(Stage::BackoffSkip)));
    assert_eq!((run.writes, run.sent.len()), (writes, 1));
}

#[test]
fn a_restart_during_a_two_minute_wait_keeps_the_wait_and_the_count() {
    let mut run = blocked("");
    spend_noops(&mut run, 4);
    run.wait(50);
    run.restart();
    assert_eq!((run.budget().noops(), run.poll()), (4, 70));
}

#[test]
fn after_progress_the_first_wait_is_the_poll_interval_again() {
    let mut run = Simulation::start("steps: [{name: a, event: {type: a}}, {name: b, needs: [a], event: {type: b}}]");
    assert_eq!([run.poll(), run.poll(), run.poll()], [8, 16, 32]);
    run.wait(60);
    run.append("{id: '1', type: a}").reconcile();
    assert_eq!((run.budget().noops(), run.budget().since()), (0, Some(run.now)));
    assert_eq!([run.poll(), run.poll()], [8, 16]);
}

#[test]
fn giving_up_is_one_write_that_keeps_the_cause_and_frees_the_budget() {
    let mut run = blocked("giveUp: {maxNoops: 3}");
    spend_noops(&mut run, 2);
    run.poll();
    let writes = run.writes;
    run.answer(&not_yet());
    assert_eq!(
        (run.phase(), run.status().reason, run.writes),
        (Phase::Tombstoned, Some(Reason::UntilFalse), writes + 1)
    );
    assert_eq!(json!(run.budget()), json!({"giveUps": 1}));
    let tombstone = run.status().standing.condition("Tombstoned").unwrap();
    assert_eq!(tombstone.reason, "MaxNoops");
    for part in ["until is false", "after 3 polls", "requestedAt"] {
        assert!(tombstone.message.contains(part), "{}", tombstone.message);
    }
    assert_eq!((run.wait(1_000_000), run.restart()), (Some(Stage::TombstoneSkip), Some(Stage::TombstoneSkip)));
    assert_eq!((run.writes, run.sent.len()), (writes + 1, 4));
}

#[test]
fn after_downtime_giving_up_still_follows_a_real_try() {
    let mut run = blocked("");
    run.wait(100_000);
    assert_eq!((run.phase(), run.sent.len()), (Phase::Blocked, 2));
    run.answer(&not_yet());
    assert_eq!(run.status().standing.condition("Tombstoned").unwrap().reason, "MaxStall");
}

#[test]
fn a_running_call_puts_giving_up_off_and_a_sleep_does_not() {
    let spec =
        |other| format!("giveUp: {{maxNoops: 1}}\nsteps: [{{name: a, event: {{type: a}}}}, {{name: b, {other}}}]");
    let mut calling = Simulation::start(&spec("http: {url: 'http://host'}"));
    assert_eq!(([calling.poll(), calling.poll()], calling.phase()), ([8, 16], Phase::Blocked));

    let mut sleeping = Simulation::start(&spec("sleep: 1h"));
    sleeping.poll();
    assert_eq!(sleeping.phase(), Phase::Tombstoned);
    assert_eq!(sleeping.wait(3600), Some(Stage::Resumed), "the timer still fires, and is progress");
    assert_eq!((sleeping.phase(), sleeping.poll()), (Phase::Blocked, 8));
}

#[test]
fn an_event_that_does_not_advance_leaves_the_budget_alone() {
    let mut run = blocked("");
    spend_noops(&mut run, 2);
    let before = run.budget().clone();
    run.wait(5);
    run.append("{id: '1', type: noise}").reconcile();
    assert_eq!((run.budget(), run.sent.len(), run.status().standing.observed_generation), (&before, 3, 2));
}

#[test]
fn a_request_tries_at_once_for_free() {
    let mut run = blocked("");
    spend_noops(&mut run, 2);
    let before = run.budget().clone();
    run.request().reconcile();
    run.answer(&not_yet());
    assert_eq!((run.budget(), run.sent.len()), (&before, 4));
    run.reconcile();
    assert_eq!(run.sent.len(), 4, "it is handled once");
}

#[test]
fn a_request_during_the_last_poll_is_not_lost() {
    let mut run = blocked("giveUp: {maxNoops: 1}");
    run.poll();
    run.request().reconcile();
    run.answer(&not_yet());
    assert_eq!(run.phase(), Phase::Tombstoned);
    assert_eq!(run.reconcile(), Some(Stage::Resumed));
    run.answer(&done());
    assert_eq!(run.phase(), Phase::Succeeded);
}

#[test]
fn any_change_of_spec_drops_the_tombstone_and_tries_again() {
    let mut run = blocked("giveUp: {maxNoops: 1}");
    spend_noops(&mut run, 1);
    assert_eq!(run.append("{id: '1', type: noise}").restart(), Some(Stage::Resumed));
    assert_eq!((run.phase(), run.sent.len(), run.budget().give_ups()), (Phase::Blocked, 3, 1));
    assert_eq!(run.status().standing.condition("Tombstoned").unwrap().status, "False");
}

#[test]
fn a_crash_during_a_poll_costs_a_noop() {
    let mut run = blocked("");
    run.poll();
    assert_eq!((run.restart(), run.budget().noops(), run.poll()), (Some(Stage::Noop), 1, 16));
}

#[test]
fn a_call_that_crashes_the_operator_each_time_is_tombstoned() {
    let mut run = Simulation::start("{giveUp: {maxNoops: 3}, steps: [{name: a, http: {url: 'http://host'}}]}");
    run.restart();
    assert_eq!((run.phase(), run.sent.len()), (Phase::Running, 2), "the first resend is free");
    run.restart();
    assert_eq!((run.status().reason, run.budget().noops()), (Some(Reason::Interrupted), 1));
    for _ in 0..2 {
        run.poll();
        run.restart();
    }
    assert_eq!((run.phase(), run.step("a").attempts), (Phase::Tombstoned, 1));
    assert_eq!(run.keys(), [run.keys()[0]; 4]);
}

#[test]
fn a_poll_cut_off_before_long_downtime_is_not_the_last() {
    let mut run = blocked("");
    run.poll();
    run.now += jiff::SignedDuration::from_hours(1);
    run.restart();
    assert_eq!((run.phase(), run.budget().noops()), (Phase::Blocked, 1));
    run.poll();
    run.restart();
    assert_eq!(run.phase(), Phase::Tombstoned, "this one began after the stall had ended");
}

#[test]
fn progress_keeps_the_count_of_give_ups_and_a_blocked_steps_next_poll() {
    let steps = "[{name: a, event: {type: a}}, {name: b, event: {type: b}}]";
    let mut run = Simulation::start(&format!("{{giveUp: {{maxNoops: 1}}, steps: {steps}}}"));
    run.poll();
    run.request().reconcile();
    let due = run.budget().next_poll_at();
    run.wait(5);
    run.append("{id: e, type: a}").reconcile();
    assert_eq!((run.step("a").phase, run.budget().give_ups()), (StepPhase::Succeeded, 1));
    assert!(due.is_some() && run.budget().next_poll_at() == due);
}

#[test]
fn a_queued_call_puts_giving_up_off() {
    let mut run = Simulation::start(
        "giveUp: {maxNoops: 1}
steps: [{name: a, event: {type: a}}, {name: s, sleep: 1s}, {name: b, needs: [s], http: {url: 'http://host'}}]",
    );
    run.admission = Admission::Wait(Cause::new(Reason::Queued, "full"));
    run.wait(1);
    run.poll();
    assert_eq!((run.phase(), run.budget().noops()), (Phase::Blocked, 1));
}

#[test]
fn a_poll_lasts_while_its_call_is_queued_and_the_step_keeps_its_cause() {
    let mut run = blocked("");
    run.admission = Admission::Wait(Cause::new(Reason::Queued, "full"));
    run.poll();
    run.wait(100);
    let seen = (run.phase(), run.status().reason, run.budget().noops(), run.budget().is_polling());
    assert_eq!(seen, (Phase::Blocked, Some(Reason::UntilFalse), 0, true));
}

#[test]
fn a_poll_that_is_due_waits_for_its_turn_in_the_lane() {
    let mut run = blocked("");
    run.poll_turn = false;
    run.poll();
    assert_eq!(run.sent.len(), 1);
    run.poll_turn = true;
    run.reconcile();
    assert_eq!(run.sent.len(), 2);
}

#[test]
fn a_reconcile_that_moves_nothing_is_not_told_as_progress() {
    let mut run = Simulation::start("steps: [{name: a, sleep: 1h}]");
    assert_eq!([run.wait(1), run.wait(3599)], [Some(Stage::Waiting), Some(Stage::Applied)]);
}
