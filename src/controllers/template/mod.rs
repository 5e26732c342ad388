//! The ExecutionTemplate controller: checks each template, offers it to Executions, and runs its schedule.

mod clock;
mod decide;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{controller::Action, events::EventType},
};

pub use self::clock::ScheduleClock;
use self::decide::{TemplateDecision, ValidTemplate, check, decide};
use crate::{
    api::{BackoffConfig, ExecutionTemplate, ExecutionTemplateStatus, Stage, marks},
    engine::{InvalidSpec, checks},
    history::DeletionWait,
    runs::{EarlierRequest, RunError, RunIndex, RunStarter, RunSummary, TemplateCopy},
    runtime::{
        Attachment, Cluster, ControllerState, IndexGuard, Kind, ReconcileError, Reconciler, Reconciliation, Stored,
        WatchTask, catch_panic, error_policy,
    },
    telemetry::KindMetrics,
};

/// How many old runs one reconcile deletes. Each deletion triggers another reconcile.
const DELETIONS: usize = 20;

/// What the reconciles of all ExecutionTemplates share.
pub struct TemplateContext {
    reconciler: Reconciler<ExecutionTemplate, TemplateState>,
    runs: Arc<RunIndex>,
    /// When this replica began to reconcile. Its predecessor may have tried to start any run that was due before.
    leading_since: OnceLock<Timestamp>,
}

/// In-memory state for one template. It is lost on restart, so nothing here may be needed for correctness.
#[derive(Default)]
struct TemplateState {
    checked: Option<CheckedTemplate>,
    /// Wakes the template when one of its scheduled runs changes.
    runs_watch: Option<IndexGuard<Arc<RunSummary>>>,
    /// Wake the template when the history has the old runs that it would delete.
    deletions: Vec<DeletionWait>,
    /// In how many reconciles in a row a request about a run has failed.
    failures: u32,
    /// The latest scheduled time for which a request to start the run has failed.
    last_failed_start: Option<Timestamp>,
}

/// The result of checking one generation of a template.
struct CheckedTemplate {
    generation: Option<i64>,
    result: Result<ValidTemplate, InvalidSpec>,
}

/// Builds the controller for one namespace, or for all.
pub fn controller(ctx: Arc<TemplateContext>, namespace: Option<&str>) -> WatchTask {
    ctx.leading_since.get_or_init(crate::runtime::now);
    let runs = ctx.runs.clone();
    let (controller, listed) = ctx.reconciler.controller(namespace, move |template| offer(&runs, template));
    WatchTask::new(controller.run(catch_panic(reconcile), error_policy, ctx), listed)
}

/// Checks one template, starts the run that its schedule has due, and deletes its old runs.
async fn reconcile(
    template: Arc<Stored<ExecutionTemplate>>,
    ctx: Arc<TemplateContext>,
) -> Result<Action, ReconcileError> {
    let Some((mut current, mut state)) = ctx.reconciler.begin(&template).await? else {
        return Ok(Action::await_change());
    };
    let now = current.now;
    let label = marks::label(&template.name_any());
    state.runs_watch.get_or_insert_with(|| ctx.runs.scheduled.watch(current.namespace(), &label, &current.waker));
    if !ctx.runs.is_listed(current.namespace()) || current.cluster.shutdown.is_draining() {
        return Ok(Action::await_change());
    }
    let runs = ctx.runs.scheduled.members(current.namespace(), &label);
    let checked = state.check(&current);
    let note = checked.ok().and_then(|valid| valid.note.as_deref());
    let is_new = current.object.status().map(|status| status.observed_generation) != current.object.metadata.generation;
    let warning = note.filter(|_| is_new && checked.is_ok_and(|valid| valid.deserves_warning)).map(str::to_owned);
    let decision = decide(&current.object, checked.map(|valid| valid.clock.as_ref()), &runs, now);
    let mut decision = decision.with_note(&current.object, note, now);

    // Here the effect comes before its record. The run's name makes a repeat harmless, and a crash then loses no run.
    let starter = RunStarter::new(&current.cluster.client, current.namespace());
    let due = decision.status.last_scheduled_at;
    let earlier = ctx.earlier_request(&state, due);
    let started = start_due_run(&current, &starter, &mut decision, earlier).await;
    if let Err(error) = &started {
        state.last_failed_start = due;
        decision = decision.start_failed(&current.object, &error.to_string(), now);
    }
    current.write_status(&decision.status, Stage::Waiting, None).await?;
    if let Some(warning) = warning {
        current.publish(EventType::Warning, checks::EVENT_REASON, &warning);
    }
    state.deletions = ctx.keep_unrecorded_runs(&current, &mut decision);
    let tidied = tidy_runs(&starter, &decision).await;

    let retry_at =
        state.count_failure(started.and(tidied)).map(|count| current.backoff_config().wait(count).after(now));
    let next_run_at = decision.status.next_scheduled_at.filter(|next| *next > now);
    current.requeue([next_run_at, retry_at, decision.next_deletion_at].into_iter().flatten().min())
}

impl TemplateContext {
    pub fn new(cluster: &Cluster, runs: Arc<RunIndex>) -> Arc<Self> {
        let reconciler = Reconciler::new(cluster.clone(), KindMetrics::unpublished(), BackoffConfig::UNPOLLED);
        Arc::new(Self { reconciler, runs, leading_since: OnceLock::new() })
    }

    /// Whether this replica or the previous leader may have left a request under way for the run of this scheduled time.
    fn earlier_request(&self, state: &TemplateState, due: Option<Timestamp>) -> EarlierRequest {
        let has_failed_here = due <= state.last_failed_start;
        let was_due_before_leading = due <= self.leading_since.get().copied();
        if has_failed_here || was_due_before_leading { EarlierRequest::Possible } else { EarlierRequest::RuledOut }
    }

    /// Takes the runs that the history lacks off the list of those to delete.
    fn keep_unrecorded_runs(
        &self,
        current: &Reconciliation<ExecutionTemplate>,
        decision: &mut TemplateDecision,
    ) -> Vec<DeletionWait> {
        let Some(history) = &self.runs.history else { return Vec::new() };
        let mut waits = Vec::new();
        decision.delete.retain(|(_, uid)| {
            history.holds_deletion(current.namespace(), uid, &current.waker).map(|wait| waits.push(wait)).is_none()
        });
        waits
    }
}

impl ControllerState for TemplateState {}

impl TemplateState {
    /// Checks the template, unless this generation has been checked already.
    fn check(&mut self, current: &Reconciliation<ExecutionTemplate>) -> Result<&ValidTemplate, &InvalidSpec> {
        let generation = current.object.metadata.generation;
        self.checked.take_if(|checked| checked.generation != generation);
        let checked = self.checked.get_or_insert_with(|| {
            let result = tokio::task::block_in_place(|| check(&current.object.spec, current.now));
            CheckedTemplate { generation, result }
        });
        checked.result.as_ref()
    }

    /// If `result` is a failure, returns how many there have been in a row.
    fn count_failure(&mut self, result: Result<(), RunError>) -> Option<u32> {
        let Err(problem) = result else {
            self.failures = 0;
            return None;
        };
        tracing::warn!(%problem, "trying again later");
        self.failures = self.failures.saturating_add(1);
        Some(self.failures)
    }
}

/// Makes a template available to the Executions that name it, for as long as the result is held.
fn offer(runs: &RunIndex, template: &ExecutionTemplate) -> Option<Attachment> {
    let name = template.name_any();
    let copy = TemplateCopy::of(template)?;
    Some(Arc::new(runs.templates.enter(&template.namespace()?, &name, &name, Arc::new(copy))))
}

async fn start_due_run(
    current: &Reconciliation<'_, ExecutionTemplate>,
    starter: &RunStarter,
    decision: &mut TemplateDecision,
    earlier: EarlierRequest,
) -> Result<(), RunError> {
    let Some(execution) = decision.start.take() else { return Ok(()) };
    for name in &decision.cancel {
        starter.cancel(name).await?;
    }
    let name = execution.name_any();
    starter.start(execution, earlier).await?;
    current.publish(EventType::Normal, "Scheduled", &format!("started Execution {name}"));
    Ok(())
}

/// Marks the runs that status has recorded, and deletes the oldest. One failure does not stop the rest.
async fn tidy_runs(starter: &RunStarter, decision: &TemplateDecision) -> Result<(), RunError> {
    let mut result = Ok(());
    for name in &decision.recorded {
        result = result.and(starter.mark_recorded(name).await);
    }
    for (name, uid) in decision.delete.iter().take(DELETIONS) {
        result = result.and(starter.delete(name, uid).await);
    }
    result
}

impl Kind for ExecutionTemplate {
    type Status = ExecutionTemplateStatus;

    fn status(&self) -> Option<&ExecutionTemplateStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<ExecutionTemplateStatus> {
        &mut self.status
    }
}
