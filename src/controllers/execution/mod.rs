//! The Execution controller: observe, decide, write status once, act.

mod admission;
mod breaker_waiters;
mod calls;
mod http;
mod jobs;
mod report;

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

pub use self::jobs::Jobs;
use self::{
    admission::{Admissions, Admitted},
    breaker_waiters::BreakerWaiters,
    calls::Calls,
    http::Sender,
    jobs::{JobApi, JobObservations, TrackedJobs},
    report::Reporter,
};
use crate::{
    api::{
        BackoffConfig, CommonStatus, Duration, Execution, ExecutionStatus, ExecutionTemplateSpec, Phase, Reason, Step,
        StepKey,
    },
    connect::EgressGuard,
    controllers::policy::{Policies, PolicyDecision, PolicySeries},
    engine::{Callbacks, Decision, Effect, InvalidSpec, Observed, OutgoingCall, Plan, PolicyView, StepEvent, decide},
    limits::FairQueue,
    runs::{RunIndex, RunStarter},
    runtime::{Attachment, Drive, Driver, IndexGuard, Kind, LeaseGuard, WriteError},
    telemetry::{Metrics, Span},
};

/// Calls at once from one namespace. Polls have as many again, so that hung polls hold up no first call.
const CALLS_PER_NAMESPACE: usize = 512;

pub struct Executions {
    defaults: BackoffConfig,
    caller: Arc<Caller>,
    context: Context,
    reporter: Reporter,
}

/// What the controller is given by the rest of the operator.
pub struct Context {
    pub jobs: Arc<Jobs>,
    pub runs: Arc<RunIndex>,
    pub callbacks: Option<Arc<Callbacks>>,
}

/// What all Executions' calls share.
struct Caller {
    sender: Sender,
    policies: Arc<Policies>,
    first_calls: FairQueue,
    polls: FairQueue,
}

#[derive(Default)]
pub struct Memory {
    /// Steps cannot be edited, so they are compiled once.
    plan: Option<Result<Plan, InvalidSpec>>,
    admissions: Admissions,
    calls: Calls,
    parking: BreakerWaiters,
    following: TrackedJobs,
    awaited_template: Option<IndexGuard<Arc<ExecutionTemplateSpec>>>,
}

impl Driver for Executions {
    type Object = Execution;
    type Memory = Memory;

    fn backoff_config(&self, execution: &Execution) -> BackoffConfig {
        execution.backoff_config(self.defaults)
    }

    fn attach(&self, execution: &Execution) -> Option<Attachment> {
        let held = (self.context.runs.enter(execution), self.context.jobs.occupy(execution, &self.caller.policies));
        (held.0.is_some() || !held.1.is_empty()).then(|| Arc::new(held) as _)
    }

    async fn drive(
        &self,
        drive: &mut Drive<'_, Execution>,
        memory: &mut Memory,
    ) -> Result<Option<Timestamp>, WriteError> {
        let before = drive.object.clone();
        self.copy_template(drive, memory);
        let is_released = memory.parking.is_released(&self.caller.policies, drive);
        let mut seen = memory.following.observe(&self.context.jobs, drive).await;
        // Users' expressions are bounded, but may still take longer than a runtime thread should be held.
        let decision = tokio::task::block_in_place(|| self.decide(drive, memory, &seen, is_released));
        if before.missing_template().is_some() {
            // Until its copy is stored, the template may yet change.
            (drive.object, memory.plan) = (before.clone(), None);
        }
        drive.commit(&decision.status, decision.stage, decision.gave_up).await.inspect_err(|error| {
            // The next try may be minutes away, and others must not wait that long for its permits or its probe.
            if !matches!(error, WriteError::Outdated) {
                (memory.admissions, memory.parking) = Default::default();
            }
        })?;

        self.reporter.report(drive, &before, &decision.status);
        let wake_at = decision.wake_at;
        self.act(drive, memory, decision);
        memory.parking.settle(&self.caller.policies, drive, is_released);
        seen.stop_jobs(drive).await;
        Ok([wake_at, seen.again_at, expire(drive).await].into_iter().flatten().min())
    }
}

/// Deletes an Execution whose `ttl` has passed, or gives the time to do that.
async fn expire(drive: &Drive<'_, Execution>) -> Option<Timestamp> {
    let (execution, at) = (&drive.object, drive.object.expires_at()?);
    if at > drive.now {
        return Some(at);
    }
    let starter = RunStarter::new(&drive.cluster.client, &execution.namespace()?);
    let problem = starter.delete(&execution.name_any(), &execution.uid()?).await.err()?;
    tracing::warn!(%problem, "cannot delete it, though its ttl has passed");
    Some(BackoffConfig::UNPOLLED.max_backoff.after(drive.now))
}

impl Executions {
    pub fn new(
        (guard, lease_guard): (EgressGuard, LeaseGuard),
        policies: Arc<Policies>,
        context: Context,
        metrics: &Metrics,
        (max_noops, max_stall): (u32, Duration),
    ) -> Self {
        let shares = || FairQueue::each(CALLS_PER_NAMESPACE);
        let sender = Sender::new(guard, lease_guard);
        Self {
            defaults: BackoffConfig { max_noops, max_stall, ..BackoffConfig::EXECUTION },
            caller: Arc::new(Caller { sender, policies, first_calls: shares(), polls: shares() }),
            context,
            reporter: Reporter::new(metrics),
        }
    }

    /// Has the drive see the Execution with a copy of the template that it lacked, or woken when that arrives.
    fn copy_template(&self, drive: &mut Drive<Execution>, memory: &mut Memory) {
        let Some(name) = drive.object.missing_template().filter(|_| !drive.object.has_ended()) else {
            return memory.awaited_template = None;
        };
        let (runs, namespace) = (&self.context.runs, drive.object.namespace().unwrap_or_default());
        memory.awaited_template.get_or_insert_with(|| runs.templates.watch(&namespace, name, drive.waker));
        if let Some(template) = runs.template(&namespace, name) {
            Arc::make_mut(&mut drive.object).status.get_or_insert_default().template = Some(template);
            drive.backoff_config = self.backoff_config(&drive.object);
        }
    }

    fn decide(
        &self,
        drive: &Drive<Execution>,
        memory: &mut Memory,
        seen: &JobObservations,
        is_released: bool,
    ) -> Decision {
        let (Memory { plan, admissions, calls, parking, .. }, execution) = (memory, drive.object.as_ref());
        let plan = plan.get_or_insert_with(|| {
            Plan::compile(if execution.has_ended() { (&[], &[]) } else { execution.sections() })
        });
        let policy = |name: &str| {
            let policy = self.caller.policies.get(execution.metadata.namespace.as_deref()?, name)?;
            let spec = policy.spec();
            Some(PolicyView { timeout: spec.timeout, retry: spec.retry, is_circuit_open: policy.is_open() })
        };
        admissions.begin_drive();
        let (flights, held_until) = calls.flights(drive.now);
        let observed = Observed {
            flights,
            jobs: &seen.sights,
            callbacks: self.context.callbacks.as_ref(),
            poll_turn: drive.poll_turn,
            is_released,
            probes: [parking.probes(drive), admissions.probes()].concat(),
            policy: &policy,
            admit: &mut |key, phase| admissions.ask(&self.caller, drive, parking, key, phase),
        };
        let mut decision = decide(plan.as_ref(), execution, &drive.backoff_config, observed, drive.now);
        decision.wake_at = decision.wake_at.into_iter().chain(held_until).min();
        decision
    }

    fn act(&self, drive: &Drive<Execution>, memory: &mut Memory, decision: Decision) {
        let Decision { status, calls, mut notes, .. } = decision;
        memory.following.report(&notes);
        for call in calls {
            let Some((step, admitted)) = call.key.find(&status.steps).zip(memory.admissions.take(call.key)) else {
                continue;
            };
            let span = drive.span.client("attempt");
            span.set("redrive.step", step.name.clone());
            span.set("redrive.attempt", i64::from(step.attempts));
            notes
                .extract_if(.., |(key, _)| *key == call.key)
                .for_each(|note| self.caller.record(&drive.object, note, &span));
            admitted.record(&span);
            self.dispatch(drive, memory, call, admitted, span);
        }
        notes.into_iter().for_each(|note| self.caller.record(&drive.object, note, &drive.span));
        memory.calls.settle(&status);
        memory.following.settle(&status);
        memory.admissions.settle(drive, &status);
        if status.phase == Some(Phase::Tombstoned) || status.finished_at.is_some() {
            memory.plan = None;
        }
    }

    fn dispatch(
        &self,
        drive: &Drive<Execution>,
        memory: &mut Memory,
        call: OutgoingCall,
        admitted: Admitted,
        span: Span,
    ) {
        let manifest = match call.effect {
            Effect::Http(request) => {
                return memory.calls.send(&self.caller, drive, (call.key, *request, call.timeout), admitted, span);
            }
            Effect::Job(manifest) => manifest,
        };
        let (Admitted { policy, permit, share, work }, api) = (admitted, JobApi::of(drive));
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        span.set("k8s.job.name", name.to_owned());
        memory.following.hold(&self.context.jobs, call.key, name, permit, policy.map(|(_, passage)| passage));
        memory.calls.start(drive, call.key, work, async move {
            let outcome = api.create(manifest).await;
            calls::describe(&outcome, &span);
            drop(share);
            outcome
        });
    }
}

impl Caller {
    fn record(&self, execution: &Execution, (key, note): (StepKey, StepEvent), span: &Span) {
        let [has_retry, has_timeout]: [fn(&Step) -> bool; 2] =
            [|step| step.retry.is_some(), |step| step.timeout.is_some()];
        let (decided, declares) = match note {
            StepEvent::Retried(code) => (PolicyDecision::RetryAttempt(code), has_retry),
            StepEvent::RetrySufficed => (PolicyDecision::Retry(true), has_retry),
            StepEvent::RetryExhausted => (PolicyDecision::Retry(false), has_retry),
            StepEvent::InTime(is_in_time) => (PolicyDecision::Timeout(is_in_time), has_timeout),
            StepEvent::JobEnded(_) => return,
        };
        self.series(execution, key, declares).inspect(|series| series.record(decided, span));
    }

    /// Where a decision about a step counts: under `inline` if it is the step that declares it, and
    /// otherwise under its policy.
    fn series(
        &self,
        execution: &Execution,
        key: StepKey,
        declares: impl Fn(&Step) -> bool,
    ) -> Option<Arc<PolicySeries>> {
        let (step, namespace) = (execution.step(key.step), execution.namespace().unwrap_or_default());
        if declares(step) {
            return Some(self.policies.inline(&namespace));
        }
        Some(self.policies.get(&namespace, step.policy.as_deref()?)?.series.clone())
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

    fn standing(&self) -> Option<&CommonStatus> {
        self.status.as_ref().map(|status| &status.standing)
    }

    fn census(&self) -> Option<(&'static str, &'static str)> {
        let status = self.status.as_ref()?;
        Some((status.phase?.as_str(), status.reason.map_or("", Reason::as_str)))
    }

    fn is_at_rest(&self) -> bool {
        self.status.as_ref().and_then(|status| status.phase).is_some_and(|phase| phase != Phase::Running)
    }

    fn is_final(&self) -> bool {
        self.has_ended()
            && self.expires_at().is_none()
            && self.standing().is_some_and(|standing| !standing.has_new_spec(&self.metadata))
    }
}
