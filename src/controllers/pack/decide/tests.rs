use jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::api::{OWED_AT, REQUESTED_AT};

struct PackSimulation {
    object: PackReconcile,
    now: Timestamp,
    running: Option<Timestamp>,
    passes: usize,
    /// What a pass says that it did, when it ends.
    outcome: Tally,
    /// Of the last reconcile: its stage, and the second for which it asked to be woken.
    last: (Stage, Option<i64>),
}

impl PackSimulation {
    /// Its first pass is under way.
    fn start(more: &str) -> Self {
        let spec =
            format!("source: {{bucket: b}}\nformat: Opaque\ncatalog: {{postgres: {{secretRef: {{name: s}}}}}}\n{more}");
        let mut object = PackReconcile::new("packs", serde_saphyr::from_str(&spec).unwrap());
        object.metadata.generation = Some(1);
        let outcome = Tally::default();
        let last = (Stage::Waiting, None);
        let mut simulation = Self { object, now: Timestamp::UNIX_EPOCH, running: None, passes: 0, outcome, last };
        simulation.restart();
        simulation
    }

    fn reconcile(&mut self, result: Option<Result<String, PackError>>, is_taking_charge: bool) {
        let report =
            result.map(|result| PassReport { tally: self.outcome, totals: None, problems: Vec::new(), result });
        let tally = Tally { listed: self.now.as_second().unsigned_abs(), ..Tally::default() };
        let running_pass = self.running.map(|started_at| ObservedPass {
            started_at,
            is_outdated: false,
            tally,
            report: report.as_ref(),
        });
        let observed = PackObservation {
            trigger: None,
            running_pass,
            is_taking_charge,
            poll_turn: true,
            is_healed: false,
            recount: None,
            queue: None,
            may_start: true,
        };
        let decision = decide(&self.object, &self.object.spec.backoff_config(), &observed, self.now);
        self.passes += usize::from(decision.starts_pass);
        self.last = (decision.stage, decision.wake_at.map(|at| at.as_second()));
        self.running = decision.status.current_pass.as_ref().map(|pass| pass.started_at);
        self.object.status = Some(serde_json::from_value(json!(decision.status)).unwrap());
    }

    fn status(&self) -> &PackReconcileStatus {
        self.object.status.as_ref().unwrap()
    }

    /// The phase, the no-ops, and how many passes have started.
    fn state(&self) -> (PackPhase, u32, usize) {
        (self.status().phase.unwrap(), self.status().standing.budget.noops(), self.passes)
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        self.reconcile(None, false);
    }

    /// Waits for the next poll, and gives the milliseconds that this took.
    fn poll(&mut self) -> i128 {
        let due = self.status().standing.budget.next_poll_at().unwrap();
        let waited = due.duration_since(std::mem::replace(&mut self.now, due));
        self.wait(0);
        waited.as_millis()
    }

    fn finish(&mut self) {
        self.reconcile(Some(Ok(String::new())), false);
    }

    fn fail(&mut self) {
        self.reconcile(Some(Err(PackError::new(PackReason::ListFailed, "down"))), false);
    }

    fn restart(&mut self) {
        self.running = None;
        self.reconcile(None, true);
    }

    fn annotate(&mut self, name: &str) {
        self.object.metadata.annotations.get_or_insert_default().entry(name.to_owned()).or_default().push('x');
        self.wait(0);
    }

    fn suspend(&mut self, suspend: bool) {
        self.object.spec.suspend = suspend;
        *self.object.metadata.generation.as_mut().unwrap() += 1;
        self.wait(0);
    }
}

#[test]
fn an_unfinished_pass_is_a_noop_and_with_no_interval_is_owed_for_ever() {
    let mut run = PackSimulation::start("interval: 0");
    assert!(run.status().owed, "owed is stored before the pass begins");
    let waits: Vec<_> = (0..300).map(|_| (run.fail(), run.poll()).1 / 1000).collect();
    assert_eq!(waits[..7], [1, 2, 4, 8, 16, 30, 30]);
    run.finish();
    run.wait(1_000_000);
    assert_eq!((run.state(), run.status().owed), ((PackPhase::Synced, 0, 301), false));
}

#[test]
fn neither_the_interval_nor_a_restart_nor_a_notification_brings_an_owed_pass_forward() {
    let mut run = PackSimulation::start("interval: 1s\nbackoff: {pollInterval: 10s}");
    run.fail();
    run.wait(5);
    run.restart();
    run.annotate(OWED_AT);
    assert_eq!((run.state(), run.poll()), ((PackPhase::Owed, 1, 1), 15_000));
}

#[test]
fn a_restart_runs_a_pass_unless_told_not_to() {
    for (more, passes) in [("", 2), ("reconcileOnStart: false", 1)] {
        let mut run = PackSimulation::start(more);
        run.finish();
        run.restart();
        assert_eq!(run.passes, passes);
    }
}

#[test]
fn a_crash_during_any_pass_costs_a_noop() {
    let mut run = PackSimulation::start("");
    run.restart();
    assert_eq!((run.state(), run.status().reason), ((PackPhase::Owed, 1, 1), Some(PackReason::Interrupted)));
    run.annotate(REQUESTED_AT);
    run.restart();
    assert_eq!(run.state(), (PackPhase::Owed, 2, 2));
}

#[test]
fn a_requested_pass_is_free_but_cannot_hold_off_a_poll() {
    let mut run = PackSimulation::start("");
    run.fail();
    let budget = run.status().standing.budget.clone();
    run.annotate(REQUESTED_AT);
    run.fail();
    assert_eq!((&run.status().standing.budget, run.passes), (&budget, 2));
    run.annotate(REQUESTED_AT);
    run.poll();
    run.fail();
    assert_eq!(run.state(), (PackPhase::Owed, 2, 3));
}

#[test]
fn under_a_tombstone_the_interval_still_fires_and_only_a_finished_pass_lifts_it() {
    let mut run = PackSimulation::start("interval: 1s\ngiveUp: {maxNoops: 1}");
    run.fail();
    run.restart();
    run.annotate(OWED_AT);
    run.wait(29);
    assert_eq!((run.state(), run.status().owed), ((PackPhase::Tombstoned, 0, 1), true));
    run.wait(1);
    run.fail();
    assert_eq!((run.state(), run.status().standing.budget.give_ups()), ((PackPhase::Tombstoned, 0, 2), 1));
    run.wait(30);
    run.finish();
    assert_eq!(run.state(), (PackPhase::Synced, 0, 3));
}

#[test]
fn a_pass_clears_only_the_mark_that_it_saw_at_its_start() {
    let mut run = PackSimulation::start("");
    run.annotate(OWED_AT);
    run.finish();
    assert_eq!((run.status().reason, run.poll()), (Some(PackReason::NotifyFailed), 30_500));
    run.finish();
    assert_eq!(run.state(), (PackPhase::Synced, 0, 2));
}

#[test]
fn ready_holds_from_a_finished_pass_until_one_fails() {
    let mut run = PackSimulation::start("");
    let conditions = |run: &PackSimulation| ["Ready", "Reconciling"].map(|type_| run.status().standing.holds(type_));
    assert_eq!(conditions(&run), [false, true]);
    run.finish();
    assert_eq!(conditions(&run), [true, false]);
    run.wait(600);
    assert_eq!(conditions(&run), [true, true]);
    run.fail();
    assert_eq!(conditions(&run), [false, true]);
}

#[test]
fn suspending_keeps_the_count_and_clears_the_times() {
    let mut run = PackSimulation::start("");
    run.fail();
    run.poll();
    run.suspend(true);
    run.wait(100_000);
    assert_eq!(
        (run.state(), json!(run.status().standing.budget)),
        ((PackPhase::Suspended, 1, 2), json!({"noops": 1, "giveUps": 0}))
    );
    run.suspend(false);
    run.fail();
    assert_eq!(run.status().standing.budget.since(), Some(run.now));
}

#[test]
fn a_long_pass_shows_its_progress_every_five_seconds() {
    let mut run = PackSimulation::start("");
    let shown: Vec<_> =
        (0..5).map(|_| (run.wait(3), run.status().current_pass.as_ref().unwrap().tally.listed).1).collect();
    assert_eq!(shown, [0, 6, 6, 12, 12]);
}

#[test]
fn a_pass_that_ended_shows_its_own_counts() {
    let mut run = PackSimulation::start("");
    run.wait(6);
    run.outcome = Tally { listed: 9, indexed: 2, ..Tally::default() };
    run.finish();
    let started_at = Timestamp::UNIX_EPOCH;
    let finished_at = Some(run.now);
    assert_eq!(run.status().last_pass, Some(Pass { started_at, updated_at: None, finished_at, tally: run.outcome }));
}

#[test]
fn a_failed_notification_gets_its_pass_soon_if_the_last_pass_found_something() {
    let mut run = PackSimulation::start("");
    run.outcome.indexed = 1;
    run.finish();
    run.annotate(OWED_AT);
    assert_eq!(run.poll(), 500);
}

#[test]
fn a_new_spec_is_not_ready_until_its_pass_has_finished() {
    let mut run = PackSimulation::start("");
    run.finish();
    run.annotate(REQUESTED_AT);
    assert!(run.status().standing.holds("Ready"));
    run.finish();
    run.suspend(false);
    assert_eq!((run.status().phase, run.status().standing.holds("Ready")), (Some(PackPhase::Reconciling), false));
}

#[test]
fn a_reconcile_reports_what_it_did_and_is_requeued_for_progress_or_for_the_interval() {
    let mut run = PackSimulation::start("giveUp: {maxNoops: 2}");
    assert_eq!(run.last, (Stage::Waiting, Some(5)));
    run.finish();
    assert_eq!(run.last, (Stage::Applied, Some(600)));
    run.wait(600);
    run.fail();
    assert_eq!(run.last, (Stage::Noop, None));
    run.wait(0);
    assert_eq!(run.last, (Stage::BackoffSkip, None));
    run.poll();
    run.fail();
    run.wait(0);
    assert_eq!(run.last, (Stage::TombstoneSkip, Some(1201)));
    run.annotate(REQUESTED_AT);
    assert_eq!(run.last.0, Stage::Resumed);
}

#[test]
fn an_operator_that_stops_starts_no_pass_and_does_not_spin_on_one_that_is_due() {
    let mut run = PackSimulation::start("");
    run.finish();
    let observed = PackObservation { may_start: false, ..idle() };
    let decision =
        decide(&run.object, &run.object.spec.backoff_config(), &observed, Timestamp::from_second(600).unwrap());
    assert_eq!((decision.starts_pass, decision.wake_at), (false, None));
}

/// During an upgrade, the replicas of two releases must ask for the same Lease.
#[test]
fn the_lease_is_named_as_in_every_release() {
    assert_eq!(PackSimulation::start("").status().lease.as_deref(), Some("redrive-pack-190373aa4b201031a952"));
}

/// What a process observes that runs no pass and has no news.
fn idle() -> PackObservation<'static> {
    PackObservation {
        trigger: None,
        running_pass: None,
        is_taking_charge: false,
        poll_turn: true,
        is_healed: false,
        recount: None,
        queue: None,
        may_start: true,
    }
}

#[test]
fn a_count_that_finds_packs_takes_back_only_the_message_that_there_are_none() {
    for (message, packs, rejected, expected) in
        [(NO_PACKS, 0, 0, NO_PACKS), (NO_PACKS, 1, 0, ""), (NO_PACKS, 1, 1, ""), ("other", 1, 0, "other")]
    {
        let mut run = PackSimulation::start("");
        run.reconcile(Some(Ok(message.to_owned())), false);
        let observed = PackObservation { recount: Some(PackTotals { packs, rejected }), ..idle() };
        let decision = decide(&run.object, &run.object.spec.backoff_config(), &observed, run.now);
        assert_eq!(decision.status.standing.message, expected);
    }
}

#[test]
fn a_trigger_has_a_condition_of_its_own_which_is_false_while_it_is_paused() {
    let run = PackSimulation::start("trigger: {template: t}");
    for (reason, is_triggering) in [(None, true), (Some(PackReason::ListFailed), false)] {
        let observed = PackObservation { trigger: Some(TriggerStatus { reason, ..Default::default() }), ..idle() };
        let decision = decide(&run.object, &run.object.spec.backoff_config(), &observed, run.now);
        assert_eq!(decision.status.standing.holds(TRIGGERING), is_triggering);
    }
}
