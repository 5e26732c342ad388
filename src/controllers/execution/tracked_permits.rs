//! The permits of Jobs and children. A call holds its permits until it is answered, but these hold theirs until they
//! have ended, which may be after a restart.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::admission::CallPermits;
use crate::{
    api::{Execution, ExecutionStatus, StepKey, StepStatus},
    controllers::policy::{PolicyPermit, PolicyRegistry},
    engine::StepEvent,
    limits::BulkheadPermit,
};

/// The places in bulkheads that all Jobs and children hold, by the name of each.
#[derive(Default)]
pub struct BulkheadHolders(Mutex<HashMap<String, Weak<BulkheadPermit>>>);

/// The permits that one Execution's Jobs and children hold.
#[derive(Default)]
pub struct TrackedPermits(HashMap<StepKey, HeldPermits>);

/// What one Job or child was admitted with.
struct HeldPermits {
    _bulkhead: Option<Arc<BulkheadPermit>>,
    policy: Option<PolicyPermit>,
}

impl BulkheadHolders {
    /// Takes a place in its bulkhead for each Job or child that a stored status names. This happens before any
    /// reconcile, so that after a restart no bulkhead admits too many.
    pub fn occupy(&self, execution: &Execution, policies: &PolicyRegistry) -> Vec<Arc<BulkheadPermit>> {
        let permit = |(key, step): (StepKey, &StepStatus)| {
            let object = step.live_object()?;
            let policy_name = execution.step(key.step).policy.as_deref()?;
            let policy = policies.get(execution.metadata.namespace.as_deref()?, policy_name)?;
            Some(self.permit_of(&object.name, || policy.occupy_bulkhead()))
        };
        StepKey::all(execution.stored_steps()).filter_map(permit).collect()
    }

    /// Each Job or child has one permit, however many hold it.
    fn permit_of(&self, name: &str, new: impl FnOnce() -> BulkheadPermit) -> Arc<BulkheadPermit> {
        let mut permits = self.0.lock();
        if permits.len() == permits.capacity() {
            permits.retain(|_, permit| permit.strong_count() > 0);
        }
        permits.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let permit = Arc::new(new());
            permits.insert(name.to_owned(), Arc::downgrade(&permit));
            permit
        })
    }
}

impl TrackedPermits {
    /// Takes the permits over from the call that creates the Job or child with this name.
    pub fn hold(&mut self, holders: &BulkheadHolders, key: StepKey, name: &str, permits: &mut CallPermits) {
        let bulkhead = permits.bulkhead.take().map(|permit| holders.permit_of(name, || permit));
        self.0.insert(key, HeldPermits { _bulkhead: bulkhead, policy: permits.policy.take() });
    }

    /// Tells each breaker how its Job or child has ended.
    pub fn report_to_breakers(&mut self, step_events: &[(StepKey, StepEvent)]) {
        for (key, event) in step_events {
            if let StepEvent::ObjectEnded(has_succeeded) = event
                && let Some(HeldPermits { _bulkhead, policy: Some(permit) }) = self.0.remove(key)
            {
                permit.report(Some(*has_succeeded));
            }
        }
    }

    /// Gives back the permits that a stored status no longer needs. A probe whose pod is stuck is abandoned.
    pub fn follow_status(&mut self, status: &ExecutionStatus) {
        self.0.retain(|key, permits| {
            let step = key.find(status).filter(|step| step.live_object().is_some());
            permits.policy.take_if(|permit| permit.is_probe && step.is_some_and(StepStatus::is_held_by_pod));
            step.is_some()
        });
    }
}
