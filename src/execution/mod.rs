//! The Execution controller: observe, decide, write status once, act.

mod admission;
mod calls;
mod http;
mod parking;

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use self::{admission::Admissions, calls::Calls, http::Sender, parking::Parking};
use crate::{
    api::{Duration, Execution, ExecutionStatus, Phase, Reason, Standing, Step, StepPhase, Terms},
    cluster::{Drive, Driver, Kind, Severity, Shares, WriteError},
    net::Guard,
    policy::{Decided, Policies, Series},
    telemetry::{Histograms, Metrics, durations},
    workflow::{Decision, InvalidSpec, Note, Observed, Plan, PolicyView, decide},
};

/// Calls at once from one namespace. Polls have as many again, so that hung polls hold up no first call.
const CALLS_PER_NAMESPACE: usize = 512;

pub struct Executions {
    defaults: Terms,
    caller: Arc<Caller>,
    step_seconds: Histograms<2>,
}

/// What all Executions' calls share.
struct Caller {
    sender: Sender,
    policies: Arc<Policies>,
    first_calls: Shares,
    polls: Shares,
}

#[derive(Default)]
pub struct Memory {
    /// Steps cannot be edited, so they are compiled once.
    plan: Option<Result<Plan, InvalidSpec>>,
    admissions: Admissions,
    calls: Calls,
    parking: Parking,
}

impl Driver for Executions {
    type Object = Execution;
    type Memory = Memory;

    fn terms(&self, execution: &Execution) -> Terms {
        self.defaults.overridden_by(&execution.spec.backoff, &execution.spec.give_up)
    }

    async fn drive(
        &self,
        drive: &mut Drive<'_, Execution>,
        memory: &mut Memory,
    ) -> Result<Option<Timestamp>, WriteError> {
        let is_released = memory.parking.is_released(&self.caller.policies, drive);
        // Users' expressions are bounded, but may still take longer than a runtime thread should be held.
        let decision = tokio::task::block_in_place(|| self.observe_and_decide(drive, memory, is_released));
        let (wake_at, before) = (decision.wake_at, drive.object.clone());
        drive.commit(&decision.status, decision.stage, decision.gave_up).await?;
        self.report(drive, &before, &decision.status);
        self.act(drive, memory, decision);
        memory.parking.settle(&self.caller.policies, drive, is_released);
        Ok(wake_at)
    }
}

impl Executions {
    pub fn new(
        guard: Guard,
        policies: Arc<Policies>,
        metrics: &Metrics,
        max_noops: u32,
        max_stall: Duration,
    ) -> Result<Self, reqwest::Error> {
        let (poll_interval, max_backoff) = (Duration::from_secs(8), Duration::from_secs(120));
        let shares = || Shares::each(CALLS_PER_NAMESPACE);
        Ok(Self {
            defaults: Terms { poll_interval, max_backoff, max_noops, max_stall },
            caller: Arc::new(Caller { sender: Sender::new(guard)?, policies, first_calls: shares(), polls: shares() }),
            step_seconds: metrics.register(
                "redrive_step_duration_seconds",
                "From a step's start to its end",
                durations(),
            ),
        })
    }

    fn observe_and_decide(&self, drive: &Drive<Execution>, memory: &mut Memory, is_released: bool) -> Decision {
        let (Memory { plan, admissions, calls, parking }, execution) = (memory, drive.object.as_ref());
        let plan = plan.get_or_insert_with(|| Plan::compile(&execution.spec.steps));
        let policy = |name: &str| {
            let policy = self.caller.policies.get(execution.metadata.namespace.as_deref()?, name)?;
            let spec = policy.spec();
            Some(PolicyView { timeout: spec.timeout, retry: spec.retry, is_circuit_open: policy.is_open() })
        };
        admissions.begin_drive();
        let observed = Observed {
            flights: calls.flights(),
            poll_turn: drive.poll_turn,
            is_released,
            probes: parking.probes(drive),
            policy: &policy,
            admit: &mut |step, index| admissions.ask(&self.caller, drive, parking, step, index),
        };
        decide(plan.as_ref(), execution, &drive.terms, observed, drive.now)
    }

    fn act(&self, drive: &Drive<Execution>, memory: &mut Memory, decision: Decision) {
        let Decision { status, calls, mut notes, .. } = decision;
        let record = |(step, note), span: &_| {
            let decided = match note {
                Note::Retried(code) => Decided::RetryAttempt(code),
                Note::RetrySufficed => Decided::Retry(true),
                Note::RetryExhausted => Decided::Retry(false),
            };
            self.caller
                .series(&drive.object, step, |step| step.retry.is_some())
                .inspect(|series| series.record(decided, span));
        };
        for call in calls {
            let Some(admitted) = memory.admissions.take(call.step) else { continue };
            let span = drive.span.client("attempt");
            span.set("redrive.step", status.steps[call.step].name.clone());
            span.set("redrive.attempt", i64::from(status.steps[call.step].attempts));
            notes.extract_if(.., |(step, _)| *step == call.step).for_each(|note| record(note, &span));
            memory.calls.start(&self.caller, drive, call, admitted, span);
        }
        notes.into_iter().for_each(|note| record(note, &drive.span));
        memory.calls.settle(&status);
        memory.admissions.settle(drive, &status);
        if status.phase == Some(Phase::Tombstoned) {
            memory.plan = None;
        }
    }

    /// Tells of the steps that have ended in this drive, and of the Execution if it has.
    fn report(&self, drive: &Drive<Execution>, before: &Execution, status: &ExecutionStatus) {
        let had_ended = |index: usize| {
            before.status.as_ref().and_then(|status| status.steps.get(index)).is_some_and(|step| step.phase.is_final())
        };
        for (index, (step, spec)) in status.steps.iter().zip(&before.spec.steps).enumerate() {
            let Some((start, end)) = step.started_at.zip(step.finished_at).filter(|_| !had_ended(index)) else {
                continue;
            };
            let type_ = if spec.http.is_some() { "http" } else { spec.event.as_ref().map_or("sleep", |_| "event") };
            let outcome = match step.phase {
                StepPhase::Succeeded => "succeeded",
                StepPhase::Failed => "failed",
                _ => "cancelled",
            };
            self.step_seconds
                .get_or_create(&[("type", type_), ("outcome", outcome)])
                .observe(end.duration_since(start).as_secs_f64());
        }
        match status.phase.filter(|_| !before.has_ended()) {
            Some(Phase::Failed) => drive.publish(Severity::Warning, "Failed", &status.standing.message),
            Some(Phase::Succeeded) => tracing::info!("succeeded"),
            _ => {}
        }
    }
}

impl Caller {
    /// Where a decision about a step counts: under `inline` if it is the step that declares it, and
    /// otherwise under its policy.
    fn series(&self, execution: &Execution, index: usize, declares: impl Fn(&Step) -> bool) -> Option<Arc<Series>> {
        let (step, namespace) = (&execution.spec.steps[index], execution.namespace().unwrap_or_default());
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

    fn standing(&self) -> Option<&Standing> {
        self.status.as_ref().map(|status| &status.standing)
    }

    fn census(&self) -> Option<(&'static str, &'static str)> {
        let status = self.status.as_ref()?;
        Some((status.phase?.as_str(), status.reason.map_or("", Reason::as_str)))
    }

    fn is_final(&self) -> bool {
        self.has_ended() && self.standing().is_some_and(|standing| !standing.has_new_spec(&self.metadata))
    }
}
