//! Keeps the steps that a policy blocks, tombstoned ones too, where that policy can wake them.
//!
//! This is rebuilt from status at each reconcile, so after a restart they are all waiting again.

use std::{collections::HashMap, mem};

use jiff::Timestamp;

use crate::{
    api::{Execution, Reason, Step, StepKey, StepStatus},
    controllers::policy::{BreakerWaiter, PolicyRegistry},
    limits::Waiter,
    runtime::{IndexGuard, PollPurpose, Reconciliation},
};

/// The steps of one Execution that wait for a breaker to close, or for their policy to be created or corrected.
#[derive(Default)]
pub struct BreakerWaiters {
    at_breakers: HashMap<StepKey, BreakerWaiter>,
    for_policies: HashMap<StepKey, IndexGuard<bool>>,
    /// A breaker may release thousands of Executions at once, so each goes through the poll queue.
    release_turn: Option<Waiter<()>>,
}

/// A suspended Execution has none, so that it does not take a probe's turn that it will not use.
fn parked_steps(execution: &Execution) -> impl Iterator<Item = (StepKey, &StepStatus, &Step)> {
    let parked =
        StepKey::all(execution.stored_steps()).filter(|(_, step)| step.waits_on_policy() && !execution.is_suspended());
    parked.map(|(key, status)| (key, status, execution.step(key.step)))
}

impl BreakerWaiters {
    pub fn waiter(&self, key: StepKey) -> Option<&BreakerWaiter> {
        self.at_breakers.get(&key)
    }

    /// The steps whose turn it is to be their breaker's probe.
    pub fn probes(&self, now: Timestamp) -> Vec<StepKey> {
        self.at_breakers.iter().filter(|(_, waiter)| waiter.is_next_probe(now)).map(|(key, _)| *key).collect()
    }

    /// Whether what a step was blocked on has changed, and the poll queue has given this Execution its turn.
    pub fn is_released(&mut self, policies: &PolicyRegistry, current: &Reconciliation<Execution>) -> bool {
        let has_changed = |(_, status, step): (StepKey, &StepStatus, &Step)| {
            let policy = step.policy.as_deref().and_then(|name| policies.usable(current.namespace(), name).ok());
            match status.reason {
                Some(Reason::CircuitOpen) => policy.is_none_or(|policy| !policy.is_open()),
                _ => policy.is_some(),
            }
        };
        if !parked_steps(&current.object).any(has_changed) || current.cluster.shutdown.is_draining() {
            self.release_turn = None;
            return false;
        }
        let join = || Waiter::new(current.cluster.poll_queue.turn(current.namespace(), PollPurpose::Resume));
        self.release_turn.get_or_insert_with(join).is_granted(&current.waker)
    }

    /// Has the steps wait that the stored status shows as blocked by a policy. A step that has been the probe comes back
    /// at the end of the line.
    pub fn follow_status(
        &mut self,
        policies: &PolicyRegistry,
        current: &Reconciliation<Execution>,
        was_released: bool,
    ) {
        let mut at_breakers = mem::take(&mut self.at_breakers);
        let mut for_policies = mem::take(&mut self.for_policies);
        for (key, status, step) in parked_steps(&current.object) {
            let name = step.policy.as_deref().unwrap_or_default();
            if status.reason == Some(Reason::PolicyMissing) {
                let watch = || policies.await_arrival(current.namespace(), name, &current.waker);
                self.for_policies.insert(key, for_policies.remove(&key).unwrap_or_else(watch));
            } else if let Some(policy) = policies.get(current.namespace(), name) {
                let earlier = at_breakers.remove(&key).filter(BreakerWaiter::is_current);
                let park = || policy.park(step.may_resend(), &current.waker, current.now);
                self.at_breakers.insert(key, earlier.unwrap_or_else(park));
            }
        }
        // A change between the decision and now has woken nobody.
        if !was_released && self.is_released(policies, current) {
            current.waker.wake_by_ref();
        }
    }
}
