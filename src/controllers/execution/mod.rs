//! The Execution controller.
//!
//! [`reconcile`] is the place to start reading. The rules that it applies are in [`crate::engine`]. The files beside
//! this one gather what the rules need to know (`observe`), and carry out what they decide (`effects`).

mod accounts;
mod admission;
mod breaker_waiters;
mod calls;
mod checkpoint;
mod children;
mod credentials;
mod download;
mod effects;
mod exchange;
mod expiry;
mod handover;
mod healing;
mod http;
mod jobs;
mod keys;
mod oauth;
mod observe;
mod outcomes;
mod plan_cache;
mod report;
mod resource;
mod retry_index;
mod sources;
pub(crate) mod sql;
mod tracked_permits;
mod warnings;

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use kube::runtime::controller::Action;
use tokio_util::sync::CancellationToken;

pub use self::jobs::JobCache;
use self::{
    admission::{Admissions, CallQueues},
    breaker_waiters::BreakerWaiters,
    calls::InFlightCalls,
    checkpoint::{Checkpoint, FoundAtStart},
    children::{ChildIndex, ChildWatch},
    handover::{HandoverWatches, Takeover},
    http::HttpSender,
    jobs::TrackedJobs,
    keys::{KeyQueues, KeyState},
    plan_cache::PlanCache,
    report::StepMetrics,
    resource::ResourceSender,
    retry_index::RetryIndex,
    sql::SqlSender,
    tracked_permits::{BulkheadHolders, TrackedPermits},
};
use super::policy::PolicyRegistry;
use crate::{
    api::{BackoffConfig, CommonStatus, Execution, ExecutionStatus, Phase, Reason},
    connect::EgressGuard,
    engine::{Callbacks, Decision, steps::job::workspace},
    history::DeletionWait,
    limits::FairQueue,
    runs::{RunIndex, TemplateCopy},
    runtime::{
        Attachment, Cluster, ControllerState, HealingWaits, IndexGuard, Kind, ReconcileError, Reconciler, Stored,
        WatchTask, catch_panic, error_policy,
    },
    telemetry::Metrics,
};

/// How many steps one reconcile may run in a row before it gives other objects a turn.
const STEPS_PER_RECONCILE: usize = 8;
const DECISIONS: usize = 16;
const DECISIONS_PER_NAMESPACE: usize = 4;
const HANDOVERS: usize = 8;

/// What the reconciles of all Executions share.
pub struct ExecutionContext {
    reconciler: Reconciler<Execution, ExecutionState>,
    shared: SharedState,
    sql: Arc<SqlSender>,
    http: Arc<HttpSender>,
    resources: Arc<ResourceSender>,
    call_queues: CallQueues,
    /// Each decision takes a thread, and its expressions take memory up to their own limit. This bounds the sum.
    decisions: FairQueue,
    handovers: FairQueue,
    children: ChildIndex,
    retries: RetryIndex,
    bulkhead_holders: BulkheadHolders,
    keys: KeyQueues,
    found_at_start: FoundAtStart,
    step_metrics: StepMetrics,
}

/// What the Execution controller shares with the rest of the operator.
pub struct SharedState {
    pub policies: Arc<PolicyRegistry>,
    pub jobs: Arc<JobCache>,
    pub runs: Arc<RunIndex>,
    pub callbacks: Option<Arc<Callbacks>>,
}

/// In-memory state for one Execution. It is lost on restart, so nothing here may be needed for correctness.
#[derive(Default)]
struct ExecutionState {
    plan: PlanCache,
    admissions: Admissions,
    calls: InFlightCalls,
    checkpoint: Checkpoint,
    breaker_waiters: BreakerWaiters,
    jobs: TrackedJobs,
    permits: TrackedPermits,
    children: ChildWatch,
    key: KeyState,
    healing: HealingWaits,
    handover: HandoverWatches,
    /// Wakes the Execution when the history has it, if its `ttl` waits for that.
    deletion: Option<DeletionWait>,
    /// Wakes the Execution when the template that it lacks arrives.
    awaited_template: Option<IndexGuard<Arc<TemplateCopy>>>,
}

/// Builds the controller for one namespace, or for all.
pub fn controller(ctx: Arc<ExecutionContext>, namespace: Option<&str>) -> WatchTask {
    let first_list = Arc::new(OnceLock::new());
    let attach = {
        let (ctx, first_list) = (ctx.clone(), first_list.clone());
        move |execution: &Execution| {
            ctx.found_at_start.note(execution, !first_list.get().is_some_and(CancellationToken::is_cancelled));
            ctx.attach(execution)
        }
    };
    let (controller, listed) = ctx.reconciler.controller(namespace, attach);
    first_list.get_or_init(|| listed.clone());
    WatchTask::new(controller.run(catch_panic(reconcile), error_policy, ctx), listed)
}

/// Runs one Execution forward as far as it can go, and says when to look at it again.
async fn reconcile(execution: Arc<Stored<Execution>>, ctx: Arc<ExecutionContext>) -> Result<Action, ReconcileError> {
    let Some((mut current, mut state)) = ctx.reconciler.begin(&execution).await? else {
        return Ok(Action::await_change());
    };
    if let Some(again_at) = handover::forward_late_events(&current).await {
        return current.requeue(Some(again_at));
    }
    state.checkpoint.restore(&mut current);
    let watched_version = || ctx.reconciler.watched_version(&execution);
    let mut steps_left = STEPS_PER_RECONCILE;
    loop {
        let before = current.object.clone();
        let takeover = ctx.take_over(&current, &mut state).await;
        if matches!(takeover, Takeover::Outdated) {
            return current.requeue(takeover.timer(current.now));
        }
        let children = state.children.observe(&ctx.children, &current).await;
        let Ok(snapshot) = ctx.observe(&mut current, &mut state, takeover, children) else {
            return Ok(Action::requeue(keys::ASK_AGAIN_AFTER.into()));
        };
        let mut decision = ctx.decide(&current, &mut state, &snapshot).await;
        let workspace_timer = jobs::claim::delete_after_success(&current, &mut decision.status).await;
        let mendable = state.record_healing(&current, &snapshot, &mut decision);

        if let Err(error) = children::cancel_abandoned(&current, &snapshot.execution, &decision.status).await {
            tracing::warn!(%error, "cannot cancel a child; trying again later");
            (state.admissions, state.plan) = Default::default();
            return Ok(Action::requeue(children::LOOK_AGAIN_AFTER.into()));
        }

        // An attempt is stored before it is made, so that a crash can never hide a call. Only an Execution with
        // `checkpointEvery` may put that off.
        let written = state.checkpoint.record(&mut current, &snapshot.execution, &decision, watched_version).await;
        written.inspect_err(|error| state.write_failed(error, &decision, current.now))?;
        ctx.step_metrics.report(&current, &before);
        state.healing.follow_status(&current, mendable);
        let timer = ctx.start_effects(&current, &mut state, snapshot, decision).await;
        let expiry = ctx.delete_if_expired(&current, &mut state, &execution).await;

        // A new trigger would take a millisecond or two to come round, so a call that is nearly done is waited for.
        steps_left -= 1;
        if steps_left == 0 || !state.calls.ends_at_once(&current).await {
            let checkpoint = state.checkpoint.keep_if_room(&current);
            return current.requeue([timer, workspace_timer, expiry, checkpoint].into_iter().flatten().min());
        }
        current.read_clock();
    }
}

impl ExecutionContext {
    pub fn new(
        cluster: &Cluster,
        egress_guard: EgressGuard,
        shared: SharedState,
        metrics: &Metrics,
        default_backoff: BackoffConfig,
    ) -> Arc<Self> {
        Arc::new(Self {
            reconciler: Reconciler::new(cluster.clone(), metrics.of_kind("Execution"), default_backoff),
            shared,
            sql: Arc::new(SqlSender::new(egress_guard.clone(), cluster)),
            http: Arc::new(HttpSender::new(egress_guard, cluster)),
            resources: Arc::new(ResourceSender::new(cluster)),
            call_queues: CallQueues::default(),
            decisions: FairQueue::new(DECISIONS_PER_NAMESPACE, DECISIONS),
            handovers: FairQueue::new(DECISIONS_PER_NAMESPACE, HANDOVERS),
            children: ChildIndex::default(),
            retries: RetryIndex::default(),
            bulkhead_holders: BulkheadHolders::default(),
            keys: KeyQueues::default(),
            found_at_start: FoundAtStart::default(),
            step_metrics: StepMetrics::new(metrics),
        })
    }

    /// Enters an Execution in the indexes of runs, children and keys, and has its Jobs take their places in their bulkheads.
    fn attach(&self, execution: &Execution) -> Option<Attachment> {
        // This comes first, since a schedule may delete a run as soon as it sees that it has ended.
        self.shared.runs.history.iter().for_each(|history| history.note(execution));
        let run = self.shared.runs.enter(execution);
        let permits = self.bulkhead_holders.occupy(execution, &self.shared.policies);
        let retry = self.retries.enter(execution);
        let (child, key) = (self.children.enter(execution), self.keys.enter(execution));
        // Boxed, so that each of many thousands of Executions pays only for the parts that it has.
        let rare = (retry.0.is_some() || retry.1.is_some() || key.0.is_some() || key.1.is_some())
            .then(|| Box::new((retry, key)));
        let is_needed = run.is_some() || child.is_some() || rare.is_some() || !permits.is_empty();
        is_needed.then(|| Arc::new((run.map(Box::new), child.map(Box::new), rare, permits)) as _)
    }
}

impl ControllerState for ExecutionState {
    fn bytes_to_parse(&self) -> usize {
        self.calls.bytes_to_parse() + self.checkpoint.bytes_to_copy()
    }
}

impl ExecutionState {
    fn write_failed(&mut self, error: &ReconcileError, decision: &Decision, decided_at: Timestamp) {
        self.plan.forget_memo();
        // After a conflict the next try comes at once. Otherwise it may be minutes away, and other Executions must not
        // wait that long for this one's permits, or for it to be their breaker's probe.
        if !error.is_conflict() {
            if !decision.calls.is_empty() {
                self.calls.never_started(decided_at);
            }
            self.admissions = Admissions::default();
            self.plan = PlanCache::default();
            self.breaker_waiters = BreakerWaiters::default();
        }
    }
}

impl Kind for Execution {
    type Status = ExecutionStatus;

    fn status(&self) -> Option<&ExecutionStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<ExecutionStatus> {
        &mut self.status
    }

    fn common_status(&self) -> Option<&CommonStatus> {
        self.status.as_ref().map(|status| &status.standing)
    }

    fn backoff_config(&self, defaults: BackoffConfig) -> BackoffConfig {
        Self::backoff_config(self, defaults)
    }

    fn phase_and_reason(&self) -> Option<(&'static str, &'static str)> {
        let status = self.status.as_ref()?;
        Some((status.phase?.as_str(), status.reason.map_or("", Reason::as_str)))
    }

    fn is_at_rest(&self) -> bool {
        self.status.as_ref().and_then(|status| status.phase).is_some_and(|phase| phase != Phase::Running)
    }

    fn is_final(&self) -> bool {
        self.has_ended()
            && self.expires_at().is_none()
            && !self.has_job_with_ttl()
            && workspace::to_delete(self).is_none()
            && self.common_status().is_some_and(|status| !status.has_new_spec(&self.metadata))
    }

    fn is_dormant(&self) -> bool {
        Self::is_dormant(self)
    }
}
