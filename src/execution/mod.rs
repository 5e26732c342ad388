//! The Execution controller: observe, decide, write status once, act.

mod calls;
mod http;

use std::sync::Arc;

use jiff::Timestamp;

use self::calls::{Caller, Calls};
use crate::{
    api::{Duration, Execution, ExecutionStatus, Phase, Reason, Standing, Terms},
    cluster::{Drive, Driver, Kind, Severity, WriteError},
    net::Guard,
    workflow::{InvalidSpec, Observed, Plan, decide},
};

pub struct Executions {
    defaults: Terms,
    caller: Arc<Caller>,
}

#[derive(Default)]
pub struct Memory {
    /// Steps cannot be edited, so they are compiled once.
    plan: Option<Result<Plan, InvalidSpec>>,
    calls: Calls,
}

impl Executions {
    pub fn new(guard: Guard, max_noops: u32, max_stall: Duration) -> Result<Self, reqwest::Error> {
        let (poll_interval, max_backoff) = (Duration::from_secs(8), Duration::from_secs(120));
        Ok(Self {
            defaults: Terms { poll_interval, max_backoff, max_noops, max_stall },
            caller: Arc::new(Caller::new(guard)?),
        })
    }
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
        let execution = drive.object.clone();
        // Users' expressions are bounded, but may still take longer than a runtime thread should be held.
        let decision = tokio::task::block_in_place(|| {
            let plan = memory.plan.get_or_insert_with(|| Plan::compile(&execution.spec.steps));
            let (flights, admissions) = memory.calls.observe();
            let admit = &mut |step: &_, index| admissions.ask(&self.caller, drive, step, index);
            decide(
                plan.as_ref(),
                &execution,
                &drive.terms,
                Observed { flights, poll_turn: drive.poll_turn, admit },
                drive.now,
            )
        });
        drive.commit(&decision.status, decision.stage, decision.gave_up).await?;
        memory.calls.act(&self.caller, drive, &decision.status, decision.calls);

        match decision.status.phase.filter(|_| !execution.has_ended()) {
            Some(Phase::Failed) => drive.publish(Severity::Warning, "Failed", &decision.status.standing.message),
            Some(Phase::Succeeded) => tracing::info!("succeeded"),
            Some(Phase::Tombstoned) => memory.plan = None,
            _ => {}
        }
        Ok(decision.wake_at)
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
