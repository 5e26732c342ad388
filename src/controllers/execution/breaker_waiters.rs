//! Keeps the steps that a policy blocks, tombstoned ones too, where that policy can wake them.
//!
//! This is rebuilt from status at each drive, so after a restart they are all waiting again.

use std::collections::HashMap;

use kube::ResourceExt;

use crate::{
    api::{Execution, ExecutionStatus, Reason, Step, StepKey, StepStatus},
    controllers::policy::{BreakerWaiter, Policies},
    limits::Waiter,
    runtime::{Drive, IndexGuard},
};

#[derive(Default)]
pub struct BreakerWaiters {
    at_breakers: HashMap<StepKey, BreakerWaiter>,
    arrivals: HashMap<StepKey, IndexGuard<()>>,
    /// A breaker may release thousands at once, so each goes through the poll lane.
    lane_turn: Option<Waiter<()>>,
}

/// One that is suspended must not take a turn that it will not use.
fn parked_steps(execution: &Execution) -> impl Iterator<Item = (StepKey, (&StepStatus, &Step))> {
    let work = execution.status.iter().filter(|_| !execution.is_suspended()).flat_map(ExecutionStatus::work);
    work.filter(|(_, status)| status.is_parked()).map(|(key, status)| (key, (status, execution.step(key.step))))
}

impl BreakerWaiters {
    pub fn place(&self, key: StepKey) -> Option<&BreakerWaiter> {
        self.at_breakers.get(&key)
    }

    /// The steps whose turn it is to be their breaker's probe.
    pub fn probes(&self, drive: &Drive<Execution>) -> Vec<StepKey> {
        self.at_breakers
            .iter()
            .filter(|(_, parked)| parked.is_called_to_probe(drive.now))
            .map(|(key, _)| *key)
            .collect()
    }

    /// Whether what a step was blocked on has changed, and the lane has given this Execution its turn.
    pub fn is_released(&mut self, policies: &Policies, drive: &Drive<Execution>) -> bool {
        let namespace = drive.object.namespace().unwrap_or_default();
        let has_changed = |(_, (status, step)): (StepKey, (&StepStatus, &Step))| {
            let policy = step.policy.as_deref().and_then(|name| policies.get(&namespace, name));
            match status.reason {
                Some(Reason::CircuitOpen) => policy.is_none_or(|policy| !policy.is_open()),
                _ => policy.is_some(),
            }
        };
        if !parked_steps(&drive.object).any(has_changed) || drive.cluster.shutdown.is_draining() {
            self.lane_turn = None;
            return false;
        }
        self.lane_turn
            .get_or_insert_with(|| Waiter::new(drive.cluster.poll_queue.turn(&namespace, false)))
            .is_granted(drive.waker)
    }

    /// Follows the status that has been stored. A step that has probed comes back at the end of the line.
    pub fn settle(&mut self, policies: &Policies, drive: &Drive<Execution>, was_released: bool) {
        let namespace = drive.object.namespace().unwrap_or_default();
        let (mut at_breakers, mut arrivals) =
            (std::mem::take(&mut self.at_breakers), std::mem::take(&mut self.arrivals));
        for (key, (status, step)) in parked_steps(&drive.object) {
            let name = step.policy.as_deref().unwrap_or_default();
            if status.reason == Some(Reason::PolicyMissing) {
                let watch = || policies.await_arrival(&namespace, name, drive.waker);
                self.arrivals.insert(key, arrivals.remove(&key).unwrap_or_else(watch));
            } else if let Some(policy) = policies.get(&namespace, name) {
                let is_resendable = step.http.as_ref().is_none_or(|http| http.resend != Some(false));
                let park = || policy.park(is_resendable, drive.waker, drive.now);
                self.at_breakers
                    .insert(key, at_breakers.remove(&key).filter(BreakerWaiter::is_current).unwrap_or_else(park));
            }
        }
        // What changed between the decision and now has woken nobody.
        if !was_released && self.is_released(policies, drive) {
            drive.waker.wake_by_ref();
        }
    }
}
