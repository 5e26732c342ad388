//! One reconcile of one ExecutionTemplate: whether it is fit to run, and which run is due. Pure.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;

use super::ScheduleClock;
use crate::{
    api::{
        CommonStatus, ConcurrencyPolicy, Execution, ExecutionTemplate, ExecutionTemplateSpec, ExecutionTemplateStatus,
        Health, marks, text,
    },
    engine::{
        InvalidSpec, Plan,
        checks::{self, Gravity, KnownParams},
        params, sizes,
    },
    runs::RunSummary,
};

const HISTORY_LIMIT: u32 = 10;

/// The next status of a template, and what to do with the runs of its schedule.
#[derive(Default)]
pub struct TemplateDecision {
    /// To be stored only once `start` exists.
    pub status: ExecutionTemplateStatus,
    pub start: Option<Execution>,
    pub cancel: Vec<String>,
    /// The runs whose start the stored status records.
    pub recorded: Vec<String>,
    /// Names, each with its UID.
    pub delete: Vec<(String, String)>,
    /// The earliest time at which an old run that is still kept against a late request may be deleted.
    pub next_deletion_at: Option<Timestamp>,
}

/// What the checks have found in a template that can run.
pub struct ValidTemplate {
    pub clock: Option<ScheduleClock>,
    /// Its mistakes in words, if it has any.
    pub note: Option<String>,
    /// Whether the note says more than that each run must set some params, which is true of many a good template.
    pub deserves_warning: bool,
}

/// All the checks of a template.
pub fn check(spec: &ExecutionTemplateSpec, now: Timestamp) -> Result<ValidTemplate, InvalidSpec> {
    sizes::check_bytes(sizes::stored_bytes(spec))?;
    let sections = (spec.steps.as_slice(), spec.finally.as_slice());
    let present = params::always_present(&spec.params, spec.params_schema.as_ref());
    let mistakes = checks::in_plan(&Plan::of_template(spec)?, sections, KnownParams::Defaults(&present));
    params::check_template(spec)?;
    let clock = spec.schedule.as_ref().map(|schedule| ScheduleClock::new(schedule, now)).transpose()?;
    Ok(ValidTemplate {
        note: checks::summary(&mistakes).map(|summary| text::message(&summary)),
        // A scheduled run sets no params.
        deserves_warning: mistakes.iter().any(|mistake| mistake.gravity > Gravity::NoDefault || clock.is_some()),
        clock,
    })
}

pub fn decide(
    template: &ExecutionTemplate,
    checked: Result<Option<&ScheduleClock>, &InvalidSpec>,
    runs: &BTreeMap<String, Arc<RunSummary>>,
    now: Timestamp,
) -> TemplateDecision {
    let stored = template.status.clone().unwrap_or_default();
    let mut decision = TemplateDecision {
        status: ExecutionTemplateStatus { next_scheduled_at: None, ..stored.clone() },
        ..TemplateDecision::default()
    };
    let is_recorded = |run: &RunSummary| run.is_unrecorded && run.scheduled_at <= stored.last_scheduled_at;
    decision.recorded = runs.iter().filter(|(_, run)| is_recorded(run)).map(|(name, _)| name.clone()).collect();
    let (schedule, clock) = match (&template.spec.schedule, checked) {
        (_, Err(invalid)) => {
            let cause = Some(("InvalidSpec", invalid.to_string()));
            return decision.with_schedule_stopped(runs, now).conclude(template, Health::Stalled, cause, now);
        }
        (Some(schedule), Ok(Some(clock))) => (schedule, clock),
        _ => return decision.with_schedule_stopped(runs, now).conclude(template, Health::Ready, None, now),
    };

    // A run and its retries have one scheduled time, and are kept and deleted together.
    let mut by_time: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, run) in runs {
        by_time.entry((run.scheduled_at, run.scheduled_at.is_none().then_some(name))).or_default().push((name, run));
    }
    let ended = by_time.values().rev().filter(|runs| runs.iter().all(|(_, run)| run.has_ended() && !run.is_unrecorded));
    for surplus in ended.skip(schedule.history_limit.unwrap_or(HISTORY_LIMIT) as usize) {
        match surplus.iter().filter_map(|(_, run)| run.kept_until).max().filter(|until| *until > now) {
            Some(until) => decision.next_deletion_at = decision.next_deletion_at.into_iter().chain([until]).min(),
            None => decision.delete.extend(surplus.iter().map(|(name, run)| ((*name).clone(), run.uid.clone()))),
        }
    }
    if schedule.suspend {
        return decision.with_schedule_stopped(runs, now).conclude(template, Health::Ready, None, now);
    }

    // A new line, or the end of a suspension, counts from now. A time that was already due stays so.
    let first = template.creation_timestamp().filter(|_| stored.conditions.is_empty()).and_then(|at| clock.after(at.0));
    let Some(missed) = stored.next_scheduled_at.or(first).filter(|next| *next <= now) else {
        decision.status.next_scheduled_at = clock.after(now.max(stored.last_scheduled_at.unwrap_or(now)));
        return decision.conclude(template, Health::Ready, None, now);
    };
    let due = clock.at_or_before(now).unwrap_or(missed).max(missed);
    let earlier = runs.iter().filter(|(_, run)| !run.has_ended() && run.scheduled_at != Some(due));
    match (schedule.concurrency_policy, earlier.clone().find(|(_, run)| run.is_active())) {
        (Some(ConcurrencyPolicy::Forbid), Some((name, _))) => {
            decision.status.next_scheduled_at = Some(missed);
            let message = format!("the next run waits for Execution {name} to end");
            return decision.conclude(template, Health::Ready, Some(("AwaitingRun", message)), now);
        }
        (Some(ConcurrencyPolicy::Replace), _) => {
            decision.cancel = earlier.filter(|(_, run)| !run.is_cancelled).map(|(name, _)| name.clone()).collect();
        }
        _ => {}
    }
    decision.start = Some(run_of(&template.name_any(), due, clock));
    decision.status.last_scheduled_at = Some(due);
    decision.status.next_scheduled_at = clock.after(now);
    decision.conclude(template, Health::Ready, None, now)
}

fn run_of(template: &str, due: Timestamp, clock: &ScheduleClock) -> Execution {
    let stamp = clock.name_suffix(due);
    let mut name = marks::suffixed(template, &stamp);
    if name != format!("{template}-{stamp}") {
        name = marks::derived(template, &format!("{template}/{stamp}"));
    }
    let mut execution = Execution::from_template(&name, template);
    execution.labels_mut().insert(marks::SCHEDULE.to_owned(), marks::label(template));
    execution.annotations_mut().insert(marks::SCHEDULED_AT.to_owned(), clock.local(due));
    execution
}

impl TemplateDecision {
    /// Makes `note` the message, unless there is something more pressing to say. The template stays ready.
    pub fn with_note(self, template: &ExecutionTemplate, note: Option<&str>, now: Timestamp) -> Self {
        let Some(note) = note.filter(|_| self.status.reason.is_none()) else { return self };
        let mut decision = self.conclude(template, Health::Ready, Some(("Valid", note.to_owned())), now);
        decision.status.reason = None;
        decision
    }

    /// The run could not be created, so its time is still due.
    pub fn start_failed(mut self, template: &ExecutionTemplate, problem: &str, now: Timestamp) -> Self {
        self.status.next_scheduled_at = self.status.last_scheduled_at;
        self.status.last_scheduled_at = template.status.as_ref().and_then(|stored| stored.last_scheduled_at);
        self.conclude(
            template,
            Health::Reconciling,
            Some(("StartFailed", format!("cannot start the run that is due: {problem}"))),
            now,
        )
    }

    /// The status may lack a run that was created just before a crash, or before a change to the template. That run cannot
    /// be deleted until its time is stored. A schedule that has stopped starts no later run that would store one, so this does.
    fn with_schedule_stopped(mut self, runs: &BTreeMap<String, Arc<RunSummary>>, now: Timestamp) -> Self {
        let unrecorded_times = runs.values().filter(|run| run.is_unrecorded).filter_map(|run| run.scheduled_at);
        let latest = unrecorded_times.filter(|at| *at <= now).max();
        self.status.last_scheduled_at = self.status.last_scheduled_at.max(latest);
        self
    }

    fn conclude(
        mut self,
        template: &ExecutionTemplate,
        health: Health,
        cause: Option<(&str, String)>,
        now: Timestamp,
    ) -> Self {
        let conditions = template.status.as_ref().map(|stored| stored.conditions.clone()).unwrap_or_default();
        let mut standing = CommonStatus { conditions, ..CommonStatus::default() };
        standing.acknowledge_spec(&template.metadata);
        self.status.reason = cause.as_ref().map(|(reason, _)| (*reason).to_owned());
        let (reason, message) = cause.unwrap_or(("Valid", String::new()));
        standing.conclude(health, reason, &message, now);
        let CommonStatus { observed_generation, message, conditions, .. } = standing;
        self.status = ExecutionTemplateStatus { observed_generation, message, conditions, ..self.status };
        self
    }
}
