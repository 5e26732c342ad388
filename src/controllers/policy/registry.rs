//! Finds the [`LivePolicy`] that a step names.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    task::Waker,
};

use kube::ResourceExt;
use parking_lot::Mutex;

use super::{LivePolicy, PolicySeries, metrics::PolicyMetrics};
use crate::{
    api::{Reason, StepPolicy},
    engine::Cause,
    runtime::{Attachment, IndexGuard, WatchIndex},
    telemetry::Metrics,
};

/// A namespace and a name.
type PolicyKey = (String, String);

/// The StepPolicies that exist, by namespace and name.
pub struct PolicyRegistry {
    metrics: PolicyMetrics,
    entries: Mutex<PolicyEntries>,
    /// A group for each name, which the steps that lack that policy watch. Its member says whether the policy is usable.
    arrivals: WatchIndex<bool>,
}

/// The contents of a [`PolicyRegistry`].
#[derive(Default)]
struct PolicyEntries {
    in_force: HashMap<PolicyKey, Weak<PolicyInForce>>,
    /// By namespace, the series of what steps declare for themselves.
    inline: HashMap<String, Arc<PolicySeries>>,
}

/// Keeps a policy in force. The cache holds this for as long as the StepPolicy exists.
struct PolicyInForce {
    uid: Option<String>,
    policy: Arc<LivePolicy>,
    arrival: Mutex<IndexGuard<bool>>,
}

impl Drop for PolicyInForce {
    fn drop(&mut self) {
        self.policy.retire();
    }
}

impl PolicyRegistry {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            metrics: PolicyMetrics::new(metrics),
            entries: Mutex::default(),
            arrivals: WatchIndex::default(),
        })
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<LivePolicy>> {
        let in_force = self.entries.lock().in_force.get(&(namespace.to_owned(), name.to_owned()))?.upgrade();
        in_force.map(|in_force| in_force.policy.clone())
    }

    /// The policy, or why the steps that name it are blocked. One with a fault counts as missing, since calls that were
    /// made under a part of it could do what the rest was to prevent.
    pub fn usable(&self, namespace: &str, name: &str) -> Result<Arc<LivePolicy>, Cause> {
        let policy = self.get(namespace, name).ok_or_else(|| Cause::policy_missing(name))?;
        let Some(fault) = policy.fault() else { return Ok(policy) };
        Err(Cause::new(Reason::PolicyMissing, format!("StepPolicy {name:?} must be corrected: {fault}")))
    }

    /// Wakes `waker` when the policy arrives or is corrected, for as long as the result is held.
    pub fn await_arrival(&self, namespace: &str, name: &str, waker: &Waker) -> IndexGuard<bool> {
        self.arrivals.watch(namespace, name, waker)
    }

    pub fn inline(&self, namespace: &str) -> Arc<PolicySeries> {
        let inline = &mut self.entries.lock().inline;
        inline.get(namespace).cloned().unwrap_or_else(|| {
            inline.entry(namespace.to_owned()).or_insert(self.metrics.series(namespace, "inline")).clone()
        })
    }

    /// Puts a StepPolicy in force, or applies an edit of it. It stays in force for as long as the result is held.
    pub(super) fn put_in_force(&self, object: &StepPolicy) -> Attachment {
        let key = (object.namespace().unwrap_or_default(), object.name_any());
        let uid = object.uid().unwrap_or_default();
        let announce = |policy: &LivePolicy| self.arrivals.enter(&key.0, &key.1, &uid, policy.fault().is_none());
        let mut entries = self.entries.lock();
        if let Some(earlier) = entries.in_force.get(&key).and_then(Weak::upgrade) {
            if earlier.uid == object.uid() {
                earlier.policy.edit(&object.spec);
                *earlier.arrival.lock() = announce(&earlier.policy);
                return earlier;
            }
            earlier.policy.retire();
        }
        let policy = LivePolicy::new(object, self.metrics.series(&key.0, &key.1));
        let arrival = Mutex::new(announce(&policy));
        let in_force = Arc::new(PolicyInForce { uid: object.uid(), policy, arrival });
        entries.in_force.retain(|_, other| other.strong_count() > 0);
        entries.in_force.insert(key, Arc::downgrade(&in_force));
        in_force
    }
}
