//! Runs schedules on a simulated clock. Only the status and the runs are carried from one reconcile to the next, so each
//! reconcile also stands for the first one after a restart.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{decide::TemplateDecision, *};
use crate::api::{ExecutionTemplateSpec, Phase};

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
        let clock = check(&self.template.spec, self.now).unwrap().clock;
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
fn a_run_that_began_just_before_its_schedule_stopped_is_still_recorded() {
    for stop in ["suspended", "removed", "invalid"] {
        let mut simulation = ScheduleSimulation::new("cron: '@hourly'", "2026-01-01T00:30Z");
        simulation.now += SignedDuration::from_mins(30);
        simulation.crash();
        simulation.runs.values_mut().for_each(|run| Arc::make_mut(run).is_unrecorded = true);
        let ScheduleSimulation { mut template, runs, now, .. } = simulation;
        match stop {
            "suspended" => template.spec = spec("cron: '@hourly', suspend: true"),
            "removed" => template.spec.schedule = None,
            _ => template.spec = spec("cron: never"),
        }
        let checked = check(&template.spec, now);
        let clock = checked.as_ref().map(|valid| valid.clock.as_ref());

        // The run is released only once its time is stored.
        let first = decide(&template, clock, &runs, now);
        assert_eq!((first.status.last_scheduled_at, first.recorded.len()), (Some(now), 0), "{stop}");
        template.status = Some(first.status);
        assert_eq!(decide(&template, clock, &runs, now).recorded, ["t-20260101-0100"], "{stop}");
    }
}

#[test]
fn an_old_run_is_not_deleted_while_a_late_request_could_create_it_again() {
    let mut simulation = ScheduleSimulation::new("cron: '@hourly', historyLimit: 1", "2026-01-01T00:00Z");
    (0..3).for_each(|_| _ = simulation.wait(60));
    simulation.put_runs_in(Phase::Succeeded);
    let until = Some(simulation.now + SignedDuration::from_mins(5));
    Arc::make_mut(simulation.runs.get_mut("t-20260101-0100").unwrap()).kept_until = until;

    let early = simulation.wait(4);
    assert_eq!((early.delete, early.next_deletion_at), (vec![("t-20260101-0200".to_owned(), String::new())], until));
    let in_time = simulation.wait(1);
    assert_eq!((in_time.delete.len(), in_time.next_deletion_at), (2, None));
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
        ("cron: '0 0 *,99 * 3'", "spec.schedule.cron"),
        ("cron: '0 0 1 * *,foo'", "spec.schedule.cron"),
        ("cron: '@every 500ms'", "at least 1s"),
        ("cron: '@every'", "at least 1s"),
        ("cron: '@every soon'", "at least 1s"),
        ("cron: 'TZ=UTC'", "spec.schedule.cron"),
        ("cron: 'TZ=Europe/Berln @daily'", "spec.schedule.cron: \"Europe/Berln\" is not a time zone"),
        ("cron: 'CRON_TZ=Asia/Tokyo @daily', timeZone: Europe/Berlin", "remove one"),
        ("cron: '0 0 30 2 *'", "no time to come"),
        ("cron: '@daily', timeZone: Europe/Berln", "did you mean \"Europe/Berlin\"?"),
    ] {
        let problem = check(&spec(schedule), Timestamp::UNIX_EPOCH).err().unwrap().to_string();
        assert!(problem.contains(words), "{problem}");
    }
}

/// The days of March 2026 on which a line with these day fields runs. The 1st is a Sunday.
fn days_in_march(day: &str, weekday: &str) -> Vec<u32> {
    let mut simulation = ScheduleSimulation::new(&format!("cron: '0 0 {day} * {weekday}'"), "2026-02-28T12:00Z");
    (0..31).for_each(|_| _ = simulation.wait(24 * 60));
    simulation.started.iter().map(|at| at[8..10].parse().unwrap()).collect()
}

#[test]
fn the_day_fields_combine_as_in_a_cron_job() {
    // Each form with the values that it covers, and whether a CronJob counts it as a wildcard.
    let every_day = || Vec::from_iter(1..=31);
    let days = [
        ("*", every_day(), true),
        ("?", every_day(), true),
        ("*/1", every_day(), true),
        ("?/1", every_day(), true),
        ("5,*", every_day(), true),
        ("1-31", every_day(), false),
        ("*/10", vec![1, 11, 21, 31], false),
        ("20/5", vec![20, 25, 30], false),
        ("2,13", vec![2, 13], false),
    ];
    let every_weekday = || Vec::from_iter(0..=6);
    let weekdays = [
        ("*", every_weekday(), true),
        ("*/1", every_weekday(), true),
        ("1,?", every_weekday(), true),
        ("0-6", every_weekday(), false),
        ("3", vec![3], false),
        ("*/2", vec![0, 2, 4, 6], false),
        ("1/2", vec![1, 3, 5], false),
        ("thu/3", vec![4], false),
        ("sun/6", vec![0, 6], false),
        ("mon-wed", vec![1, 2, 3], false),
    ];
    for (day, day_values, is_any_day) in &days {
        for (weekday, weekday_values, is_any_weekday) in &weekdays {
            let runs_on = |date: &u32| {
                let matches = [day_values.contains(date), weekday_values.contains(&((date - 1) % 7))];
                if *is_any_day || *is_any_weekday { matches == [true, true] } else { matches.contains(&true) }
            };
            assert_eq!(days_in_march(day, weekday), Vec::from_iter((1..=31).filter(runs_on)), "{day} {weekday}");
        }
    }
}

#[test]
fn forms_that_a_cron_job_lacks_keep_their_meaning() {
    assert_eq!(days_in_march("L", "*"), [31]);
    assert_eq!(days_in_march("*", "7"), [1, 8, 15, 22, 29]);
    assert_eq!(days_in_march("*", "5#2"), [13]);
}

#[test]
fn a_prefix_names_the_time_zone() {
    for schedule in [
        "cron: 'CRON_TZ=Asia/Tokyo 0 9 * * *'",
        "cron: 'TZ=Asia/Tokyo  0 9 * * *'",
        "cron: 'TZ=Asia/Tokyo 0 9 * * *', timeZone: Asia/Tokyo",
    ] {
        let mut simulation = ScheduleSimulation::new(schedule, "2026-01-01T12:00Z");
        simulation.wait(720);
        assert_eq!(simulation.started, ["2026-01-02T09:00:00+09:00"]);
    }
}

#[test]
fn an_interval_gives_each_run_a_name_of_its_own_and_keeps_its_times_through_downtime() {
    let mut simulation = ScheduleSimulation::new("cron: '@every 20s'", "2026-01-01T00:00:05Z");
    for seconds in [20, 20, 20, 3607] {
        simulation.now += SignedDuration::from_secs(seconds);
        simulation.wait(0);
    }
    let names = ["t-20260101-000020", "t-20260101-000040", "t-20260101-0001", "t-20260101-0101"];
    assert_eq!(Vec::from_iter(simulation.runs.keys()), names);
    assert_eq!(simulation.wait(0).status.next_scheduled_at, "2026-01-01T01:01:20Z".parse().ok());
}
