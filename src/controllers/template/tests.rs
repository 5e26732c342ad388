//! Runs schedules on a simulated clock. Only the status and the runs are carried from one reconcile to the next, so each
//! reconcile also stands for the first one after a restart.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{decide::TemplateDecision, *};
use crate::api::Phase;

/// One template, the runs that it has started, and the time.
struct ScheduleSimulation {
    template: ExecutionTemplate,
    runs: BTreeMap<String, Arc<RunSummary>>,
    /// The `scheduledAt` of each run that was created.
    started: Vec<String>,
    now: Timestamp,
}

fn spec(schedule: &str) -> ExecutionTemplateSpec {
    serde_saphyr::from_str(&format!("{{steps: [{{name: a, sleep: 0}}], schedule: {{{schedule}}}}}")).unwrap()
}

impl ScheduleSimulation {
    fn new(schedule: &str, now: &str) -> Self {
        let mut template = ExecutionTemplate::new("t", spec(schedule));
        let now = now.parse::<Timestamp>().unwrap();
        template.metadata.creation_timestamp = Some(now.into());
        let mut simulation = Self { template, runs: BTreeMap::new(), started: Vec::new(), now };
        simulation.wait(0);
        simulation
    }

    /// A reconcile that stops before its status is stored.
    fn crash(&mut self) -> TemplateDecision {
        let clock = check(&self.template.spec, self.now).unwrap();
        let decision = decide(&self.template, Ok(clock.as_ref()), &self.runs, self.now);
        if let Some(execution) = decision.start.as_ref().filter(|new| !self.runs.contains_key(&new.name_any())) {
            let at = &execution.annotations()[marks::SCHEDULED_AT];
            self.runs.insert(
                execution.name_any(),
                RunSummary { scheduled_at: at.parse().ok(), ..RunSummary::default() }.into(),
            );
            self.started.push(at.clone());
        }
        decision
    }

    fn wait(&mut self, minutes: i64) -> TemplateDecision {
        self.now += SignedDuration::from_mins(minutes);
        self.crash();
        let decision = self.crash();
        self.template.status = Some(decision.status.clone());
        decision
    }

    fn put_runs_in(&mut self, phase: Phase) {
        self.runs.values_mut().for_each(|run| Arc::make_mut(run).phase = Some(phase));
    }
}

fn times(cron: &str, from: &str, hours: usize) -> Vec<String> {
    let mut simulation = ScheduleSimulation::new(&format!("cron: '{cron}', timeZone: Europe/Berlin"), from);
    (0..hours * 6).for_each(|_| _ = simulation.wait(10));
    simulation.started.iter().map(|at| format!("{}{}", &at[5..16], &at[19..])).collect()
}

#[test]
fn a_time_that_the_clocks_skip_runs_once_when_they_have_changed() {
    let expected = ["03-28T02:30+01:00", "03-29T03:00+02:00", "03-30T02:30+02:00"];
    assert_eq!(times("30 2 * * *", "2026-03-27T12:00Z", 72), expected);
}

#[test]
fn a_time_that_the_clocks_repeat_runs_once() {
    let expected = ["10-24T02:30+02:00", "10-25T02:30+02:00", "10-26T02:30+01:00"];
    assert_eq!(times("30 2 * * *", "2026-10-23T12:00Z", 72), expected);
}

#[test]
fn an_hourly_line_runs_once_in_each_real_hour_of_both_changes() {
    assert_eq!(
        times("30 * * * *", "2026-10-25T00:00Z", 3),
        ["10-25T02:30+02:00", "10-25T02:30+01:00", "10-25T03:30+01:00"]
    );
    assert_eq!(times("30 * * * *", "2026-03-29T00:00Z", 2), ["03-29T01:30+01:00", "03-29T03:30+02:00"]);
}

#[test]
fn downtime_that_ends_in_or_after_a_change_of_clocks_runs_that_days_time_once() {
    for (from, minutes, expected) in [
        ("2026-10-23T12:00Z", 37 * 60 + 45, "2026-10-25T02:30:00+02:00"),
        ("2026-03-27T12:00Z", 38 * 60, "2026-03-29T03:00:00+02:00"),
    ] {
        let mut simulation = ScheduleSimulation::new("cron: '30 2 * * *', timeZone: Europe/Berlin", from);
        simulation.wait(minutes);
        simulation.wait(60);
        assert_eq!(simulation.started, [expected]);
    }
}

#[test]
fn a_run_that_was_deleted_does_not_start_again() {
    let mut simulation = ScheduleSimulation::new("cron: '@daily'", "2026-01-01T12:00Z");
    simulation.wait(720);
    simulation.runs.clear();
    simulation.wait(1);
    assert_eq!(simulation.started, ["2026-01-02T00:00:00+00:00"]);
}

#[test]
fn forbid_puts_a_run_off_until_the_last_has_ended_or_is_tombstoned() {
    for phase in [Phase::Failed, Phase::Tombstoned] {
        let mut simulation = ScheduleSimulation::new("cron: '@hourly', concurrencyPolicy: Forbid", "2026-01-01T00:30Z");
        simulation.wait(30);
        assert_eq!((simulation.wait(150).status.reason.as_deref(), simulation.started.len()), (Some("AwaitingRun"), 1));
        simulation.put_runs_in(phase);
        simulation.wait(0);
        assert_eq!(simulation.started[1..], ["2026-01-01T03:00:00+00:00"]);
    }
}

#[test]
fn replace_cancels_the_earlier_run_and_never_the_new_one() {
    let mut simulation = ScheduleSimulation::new("cron: '@hourly', concurrencyPolicy: Replace", "2026-01-01T00:30Z");
    assert!(simulation.wait(30).cancel.is_empty());
    assert_eq!(simulation.wait(60).cancel, ["t-20260101-0100"]);
    simulation.put_runs_in(Phase::Tombstoned);
    assert!(simulation.wait(60).cancel.contains(&"t-20260101-0200".to_owned()));
}

#[test]
fn times_that_pass_while_it_is_suspended_are_not_made_up_for() {
    let mut simulation = ScheduleSimulation::new("cron: '@hourly', suspend: true", "2026-01-01T00:30Z");
    simulation.wait(120);
    simulation.template.spec = spec("cron: '@hourly'");
    simulation.wait(1);
    simulation.wait(29);
    assert_eq!(simulation.started, ["2026-01-01T03:00:00+00:00"]);
}

#[test]
fn the_oldest_ended_runs_are_deleted_and_no_tombstone_is() {
    let mut simulation = ScheduleSimulation::new("cron: '@hourly', historyLimit: 2", "2026-01-01T00:30Z");
    (0..3).for_each(|_| _ = simulation.wait(60));
    simulation.put_runs_in(Phase::Tombstoned);
    assert!(simulation.wait(0).delete.is_empty());
    simulation.put_runs_in(Phase::Succeeded);
    assert_eq!(simulation.wait(0).delete, [("t-20260101-0100".to_owned(), String::new())]);
}

#[test]
fn a_bad_line_or_zone_is_refused_with_its_field() {
    for (schedule, words) in [
        ("cron: '0 3 * *'", "spec.schedule.cron"),
        ("cron: '0 0 3 * * *'", "spec.schedule.cron"),
        ("cron: '61 * * * *'", "spec.schedule.cron"),
        ("cron: '0 0 30 2 *'", "no time to come"),
        ("cron: '@daily', timeZone: Europe/Berln", "did you mean \"Europe/Berlin\"?"),
    ] {
        let problem = check(&spec(schedule), Timestamp::UNIX_EPOCH).err().unwrap().to_string();
        assert!(problem.contains(words), "{problem}");
    }
}
