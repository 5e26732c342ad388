//! The PackReconcile controller. `decide` says when a pass runs; `pass` runs it, in a task of its own.

mod catalog;
mod decide;
mod error;
pub(crate) mod format;
mod healing;
mod indexer;
pub(crate) mod keys;
mod metrics;
pub(crate) mod notification;
mod pass;
mod trigger;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use jiff::Timestamp;
use kube::{ResourceExt, runtime::controller::Action};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::{
    decide::{ObservedPass, PackObservation, decide},
    keys::KeyFilter,
    metrics::TriggerSeries,
    notification::{QueueTask, Recounter},
    pass::{ArchiveSchedule, ListingSplits, PackTotals, PassProgress, PassReport},
    trigger::{TriggerRules, TriggerTask},
};
pub use self::{error::PackError, indexer::Indexer};
use crate::{
    api::{
        BackoffConfig, CommonStatus, PackReason, PackReconcile, PackReconcileSpec, PackReconcileStatus, REQUESTED_AT,
        SecretVersions,
    },
    engine::InvalidSpec,
    runs::RunIndex,
    runtime::{
        Cluster, ControllerState, HealingWaits, Kind, ReconcileError, Reconciler, Reconciliation, Secret, Stored,
        WatchTask, catch_panic, error_policy,
    },
    telemetry::Metrics,
};

/// What the reconciles of all PackReconciles share.
pub struct PackContext {
    reconciler: Reconciler<PackReconcile, PackState>,
    indexer: Arc<Indexer>,
    runs: Arc<RunIndex>,
}

/// In-memory state for one PackReconcile. It is lost on restart, so nothing here may be needed for correctness.
#[derive(Default)]
struct PackState {
    /// Whether this process has reconciled the object before.
    has_taken_charge: bool,
    pass: Option<RunningPass>,
    trigger: Option<TriggerTask>,
    trigger_series: Option<TriggerSeries>,
    queue: Option<QueueTask>,
    recounter: Recounter,
    archive: ArchiveSchedule,
    healing: HealingWaits,
    /// What earlier passes under this spec have learnt of how to list the bucket.
    splits: Option<(PackReconcileSpec, Arc<Mutex<ListingSplits>>)>,
}

/// A pass that runs in a task of this process. Dropping this ends the pass.
struct RunningPass {
    started_at: Timestamp,
    spec: PackReconcileSpec,
    progress: Arc<PassProgress>,
    /// Its report, and the Secrets that it read.
    result: Arc<OnceLock<(PassReport, SecretVersions)>>,
    _task: AbortOnDropHandle<()>,
}

/// Finds what is wrong with a spec that the CRD's schema lets through.
pub fn check(spec: &PackReconcileSpec) -> Result<(), InvalidSpec> {
    match &spec.trigger {
        Some(trigger) => TriggerRules::new(spec, trigger).map(drop),
        None => KeyFilter::new(spec).map(drop),
    }
}

/// Builds the controller for one namespace, or for all.
pub fn controller(ctx: Arc<PackContext>, namespace: Option<&str>) -> WatchTask {
    let (controller, listed) = ctx.reconciler.controller(namespace, |_| None);
    WatchTask::new(controller.run(catch_panic(reconcile), error_policy, ctx), listed)
}

/// Records the pass that has ended, starts one if it is due, and says when to look at the object again.
async fn reconcile(pack: Arc<Stored<PackReconcile>>, ctx: Arc<PackContext>) -> Result<Action, ReconcileError> {
    let Some((mut current, mut state)) = ctx.reconciler.begin(&pack).await? else {
        return Ok(Action::await_change());
    };
    state.trigger.take_if(|trigger| trigger.spec != current.object.spec);
    state.queue.take_if(|queue| queue.spec != current.object.spec);
    let mended = state.healing.mended(&current);
    let recount = state.recounter.ended();
    let observed = state.observe(&current, mended.is_some(), recount.and_then(|count| count.totals));
    let mut decision = decide(&current.object, &current.backoff_config(), &observed, current.now);
    let has_just_ended = decision.ended.is_some() && !decision.starts_pass;
    let just_read = state.pass.as_ref().filter(|_| has_just_ended).and_then(|pass| Some(pass.result.get()?.1.clone()));
    let mendable = healing::mendable(&current.object.spec, decision.status.reason, just_read);
    mendable.record(&mut decision.status.standing, mended.filter(|_| decision.starts_pass), current.now);

    // A pass is stored as owed before it starts, so that a crash can never lose it.
    current.write_status(&decision.status, decision.stage, decision.gave_up).await?;
    state.has_taken_charge = true;
    ctx.indexer.metrics.show_trigger(&current.object, &mut state.trigger_series);
    state.healing.follow_status(&current, mendable);
    state.recounter.follow(&ctx.indexer, &current, recount, decision.ended.is_some());
    if let Some(finished) = decision.ended {
        if finished {
            state.archive.pass_finished();
        }
        ctx.indexer.metrics.pass_ended(current.object.as_ref(), finished);
        tracing::info!(finished, cause = decision.status.standing.message, "the pass ended");
    }
    if decision.starts_pass {
        state.start_pass(&ctx.indexer, &current);
    } else if decision.status.current_pass.is_none() {
        state.pass = None;
    }
    state.trigger = state.trigger.take().or_else(|| TriggerTask::start(&ctx.indexer, &ctx.runs, &current));
    state.trigger.iter().for_each(|trigger| trigger.tell(&current.object));
    state.queue = state.queue.take().or_else(|| QueueTask::start(&ctx.indexer, &current));
    state.queue.iter().for_each(|queue| queue.tell(&current.object));
    current.requeue(decision.wake_at)
}

impl PackContext {
    pub fn new(cluster: &Cluster, indexer: Arc<Indexer>, runs: Arc<RunIndex>, metrics: &Metrics) -> Arc<Self> {
        let reconciler = Reconciler::new(cluster.clone(), metrics.of_kind("PackReconcile"), BackoffConfig::UNPOLLED);
        Arc::new(Self { reconciler, indexer, runs })
    }
}

impl ControllerState for PackState {}

impl PackState {
    fn observe(
        &self,
        current: &Reconciliation<PackReconcile>,
        is_healed: bool,
        recount: Option<PackTotals>,
    ) -> PackObservation<'_> {
        PackObservation {
            trigger: self.trigger.as_ref().and_then(TriggerTask::status),
            running_pass: self.pass.as_ref().map(|pass| ObservedPass {
                started_at: pass.started_at,
                is_outdated: !pass.spec.has_same_target(&current.object.spec),
                tally: pass.progress.tally(),
                report: pass.result.get().map(|(report, _)| report),
            }),
            is_taking_charge: !self.has_taken_charge,
            poll_turn: current.poll_turn,
            is_healed,
            recount,
            queue: self.queue.as_ref().map(QueueTask::problem),
            may_start: !current.cluster.shutdown.is_draining(),
        }
    }

    fn start_pass(&mut self, indexer: &Arc<Indexer>, current: &Reconciliation<PackReconcile>) {
        let spec = current.object.spec.clone();
        self.splits.take_if(|(learnt_under, _)| !learnt_under.has_same_target(&spec));
        let splits = self.splits.get_or_insert_with(|| (spec.clone(), Arc::default())).1.clone();
        let checks_archive = self.archive.is_due(current.object.annotations().get(REQUESTED_AT));
        self.recounter.pass_started();
        let progress = indexer.new_progress(&current.object);
        let result = Arc::new(OnceLock::new());
        let task = {
            let indexer = indexer.clone();
            let object = current.object.clone();
            let waker = current.waker.clone();
            let progress = progress.clone();
            let result = result.clone();
            let in_flight = current.metrics.in_flight();
            let span = current.span.client("pass");
            async move {
                let pass = AssertUnwindSafe(indexer.pass(&object, &progress, &splits, checks_archive)).catch_unwind();
                let (ended, secrets_read) = Secret::noting_versions(pass).await;
                let panicked = |_| Err(PackError::new(PackReason::Interrupted, "the pass panicked"));
                let (report, _) =
                    result.get_or_init(|| (progress.report(ended.unwrap_or_else(panicked)), secrets_read));
                report.result.as_ref().err().inspect(|error| span.fail(error.message.clone()));
                drop(in_flight);
                waker.wake();
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        self.pass = Some(RunningPass { started_at: current.now, spec, progress, result, _task: task });
    }
}

impl Kind for PackReconcile {
    type Status = PackReconcileStatus;

    fn status(&self) -> Option<&PackReconcileStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<PackReconcileStatus> {
        &mut self.status
    }

    fn common_status(&self) -> Option<&CommonStatus> {
        self.status.as_ref().map(|status| &status.standing)
    }

    fn backoff_config(&self, _: BackoffConfig) -> BackoffConfig {
        self.spec.backoff_config()
    }

    fn phase_and_reason(&self) -> Option<(&'static str, &'static str)> {
        let status = self.status.as_ref()?;
        Some((status.phase?.as_str(), status.reason.map_or("", PackReason::as_str)))
    }
}
