//! Says which of an Execution's blocked steps a Secret or a quota may mend.

use super::{ExecutionState, observe::Snapshot};
use crate::{
    api::{Execution, ExecutionStatus, Reason, SecretVersions, StepKey, StepPhase, StepStatus},
    engine::Decision,
    runtime::{Mendable, QuotaCount, Reconciliation},
};

impl ExecutionState {
    /// Adds the record of healing to a decision's status. Returns what to wait for, once that has been stored.
    pub(super) fn record_healing(
        &self,
        current: &Reconciliation<Execution>,
        snapshot: &Snapshot,
        decision: &mut Decision,
    ) -> Mendable {
        // A try that was already under way has read the old Secret, and a give-up tries nothing. The news then keeps.
        let is_earlier_try = |step: &StepStatus| step.in_flight_since().is_some_and(|at| at != current.now);
        let is_trying = blocked(&decision.status).any(|(_, step)| is_earlier_try(step) || step.is_polled_object());
        let mended = snapshot.mended.clone().filter(|_| !is_trying && decision.gave_up.is_none());
        let mendable = mendable(&snapshot.execution, &decision.status, |key| self.calls.secrets_read(key));
        mendable.record(&mut decision.status.standing, mended, current.now);
        if snapshot.mended.is_some() && decision.gave_up.is_some() {
            current.waker.wake_by_ref();
        }
        mendable
    }

    /// The Secrets that have changed, if a cause may be mended and it is the Execution's turn to try.
    pub(super) fn mended(&mut self, current: &Reconciliation<Execution>) -> Option<SecretVersions> {
        if current.object.is_suspended() { None } else { self.healing.mended(current) }
    }
}

fn blocked(status: &ExecutionStatus) -> impl Iterator<Item = (StepKey, &StepStatus)> {
    status.work().filter(|(_, step)| step.phase == StepPhase::Blocked)
}

fn mendable(
    execution: &Execution,
    status: &ExecutionStatus,
    secrets_read: impl Fn(StepKey) -> Option<SecretVersions>,
) -> Mendable {
    let mut mendable = Mendable::default();
    for (key, step) in blocked(status) {
        if step.needs_other_secret() {
            mendable.secret_users.push(step.in_flight_since().map_or_else(|| secrets_read(key), |_| None));
        }
        match step.reason {
            Some(Reason::SecretMissing) => {
                let headers = execution.step(key.step).http.iter().flat_map(|http| http.secret_headers.values());
                mendable.named_secrets.extend(headers.map(|secret| secret.name.clone()));
                let of_database = execution.step(key.step).sql.as_ref().and_then(|sql| sql.secret_name());
                mendable.named_secrets.extend(of_database.map(str::to_owned));
            }
            // When a quota refuses a Job's pod, Kubernetes itself keeps trying.
            Some(Reason::Forbidden) if !step.is_held_by_pod() => {
                let spec = execution.step(key.step);
                let count =
                    spec.job.as_ref().map(|_| QuotaCount::Jobs).or(spec.run.as_ref().map(|_| QuotaCount::Executions));
                mendable.quotas.extend(step.refusing_quota().map(str::to_owned).zip(count));
            }
            _ => {}
        }
    }
    mendable
}
