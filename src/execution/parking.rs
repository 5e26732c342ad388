//! Keeps the steps that a policy blocks, tombstoned ones too, where that policy can wake them.
//!
//! This is rebuilt from status at each drive, so after a restart they are all waiting again.

use std::{collections::HashMap, sync::Arc, task::Waker};

use kube::ResourceExt;

use crate::{
    api::{Execution, Reason, Step, StepStatus},
    cluster::{Drive, Ticket},
    policy::{Parked, Policies},
};

#[derive(Default)]
pub struct Parking {
    /// By the position of their step.
    at_breakers: HashMap<usize, Parked>,
    arrivals: HashMap<usize, Arc<Waker>>,
    /// A breaker may release thousands at once, so each goes through the poll lane.
    lane_turn: Option<Ticket<()>>,
}

fn parked_steps(execution: &Execution) -> impl Iterator<Item = (usize, (&StepStatus, &Step))> {
    let stored = execution.status.iter().flat_map(|status| &status.steps);
    stored.zip(&execution.spec.steps).enumerate().filter(|(_, (status, _))| status.is_parked())
}

impl Parking {
    pub fn place(&self, index: usize) -> Option<&Parked> {
        self.at_breakers.get(&index)
    }

    /// The steps whose turn it is to be their breaker's probe.
    pub fn probes(&self, drive: &Drive<Execution>) -> Vec<usize> {
        self.at_breakers
            .iter()
            .filter(|(_, parked)| parked.is_called_to_probe(drive.now))
            .map(|(index, _)| *index)
            .collect()
    }

    /// Whether what a step was blocked on has changed, and the lane has given this Execution its turn.
    pub fn is_released(&mut self, policies: &Policies, drive: &Drive<Execution>) -> bool {
        let namespace = drive.object.namespace().unwrap_or_default();
        let has_changed = |(_, (status, step)): (usize, (&StepStatus, &Step))| {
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
            .get_or_insert_with(|| Ticket::new(drive.cluster.lane.turn(&namespace, false)))
            .is_granted(drive.waker)
    }

    /// Follows the status that has been stored. A step that has probed comes back at the end of the line.
    pub fn settle(&mut self, policies: &Policies, drive: &Drive<Execution>, was_released: bool) {
        let namespace = drive.object.namespace().unwrap_or_default();
        let (mut at_breakers, mut arrivals) =
            (std::mem::take(&mut self.at_breakers), std::mem::take(&mut self.arrivals));
        for (index, (status, step)) in parked_steps(&drive.object) {
            let name = step.policy.as_deref().unwrap_or_default();
            if status.reason == Some(Reason::PolicyMissing) {
                self.arrivals.insert(
                    index,
                    arrivals
                        .remove(&index)
                        .filter(|waker| Arc::weak_count(waker) > 0)
                        .unwrap_or_else(|| policies.await_arrival(&namespace, name, drive.waker)),
                );
            } else if let Some(policy) = policies.get(&namespace, name) {
                let is_resendable = step.http.as_ref().is_none_or(|http| http.resend != Some(false));
                let park = || policy.park(is_resendable, drive.waker, drive.now);
                self.at_breakers
                    .insert(index, at_breakers.remove(&index).filter(Parked::is_current).unwrap_or_else(park));
            }
        }
        // What changed between the decision and now has woken nobody.
        if !was_released && self.is_released(policies, drive) {
            drive.waker.wake_by_ref();
        }
    }
}
