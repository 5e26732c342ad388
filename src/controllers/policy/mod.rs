//! StepPolicies in force: breaker, rate limit and bulkhead, their metrics, and the small controller
//! that keeps each breaker's state in status.

mod live;
mod metrics;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    task::Waker,
};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use self::metrics::PolicyMetrics;
pub use self::{
    live::{BreakerWaiter, LivePolicy, PolicyPermit},
    metrics::{PolicyDecision, PolicySeries},
};
use crate::{
    api::{BackoffConfig, Stage, StepPolicy, StepPolicyStatus},
    runtime::{Attachment, Drive, Driver, IndexGuard, Kind, WatchIndex, WriteError},
    telemetry::Metrics,
};

/// A namespace and a name.
type Key = (String, String);

pub struct Policies {
    metrics: PolicyMetrics,
    registry: Mutex<Registry>,
    /// A group for each name, which the steps that lack that policy watch.
    arrivals: WatchIndex<()>,
}

#[derive(Default)]
struct Registry {
    in_force: HashMap<Key, Weak<InForce>>,
    /// By namespace, the series of what steps declare for themselves.
    inline: HashMap<String, Arc<PolicySeries>>,
}

/// Held by the cache for as long as the object exists.
struct InForce {
    uid: Option<String>,
    policy: Arc<LivePolicy>,
    _arrival: IndexGuard<()>,
}

impl Drop for InForce {
    fn drop(&mut self) {
        self.policy.retire();
    }
}

impl Policies {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            metrics: PolicyMetrics::new(metrics),
            registry: Mutex::default(),
            arrivals: WatchIndex::default(),
        })
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<LivePolicy>> {
        let in_force = self.registry.lock().in_force.get(&(namespace.to_owned(), name.to_owned()))?.upgrade();
        in_force.map(|in_force| in_force.policy.clone())
    }

    /// Wakes `waker` when the policy arrives, for as long as the result is held.
    pub fn await_arrival(&self, namespace: &str, name: &str, waker: &Waker) -> IndexGuard<()> {
        self.arrivals.watch(namespace, name, waker)
    }

    pub fn inline(&self, namespace: &str) -> Arc<PolicySeries> {
        let inline = &mut self.registry.lock().inline;
        inline.get(namespace).cloned().unwrap_or_else(|| {
            inline.entry(namespace.to_owned()).or_insert(self.metrics.series(namespace, "inline")).clone()
        })
    }
}

impl Driver for Arc<Policies> {
    type Object = StepPolicy;
    type Memory = ();

    fn backoff_config(&self, _: &StepPolicy) -> BackoffConfig {
        BackoffConfig::UNPOLLED
    }

    fn attach(&self, object: &StepPolicy) -> Option<Attachment> {
        let key = (object.namespace().unwrap_or_default(), object.name_any());
        let mut registry = self.registry.lock();
        if let Some(earlier) = registry.in_force.get(&key).and_then(Weak::upgrade) {
            if earlier.uid == object.uid() {
                earlier.policy.edit(&object.spec);
                return Some(earlier);
            }
            earlier.policy.retire();
        }
        let policy = LivePolicy::new(object, self.metrics.series(&key.0, &key.1));
        let arrival = self.arrivals.enter(&key.0, &key.1, &object.uid().unwrap_or_default(), ());
        let in_force = Arc::new(InForce { uid: object.uid(), policy, _arrival: arrival });
        registry.in_force.retain(|_, other| other.strong_count() > 0);
        registry.in_force.insert(key, Arc::downgrade(&in_force));
        Some(in_force)
    }

    async fn drive(&self, drive: &mut Drive<'_, StepPolicy>, (): &mut ()) -> Result<Option<Timestamp>, WriteError> {
        let Some(policy) = self.get(&drive.object.namespace().unwrap_or_default(), &drive.object.name_any()) else {
            return Ok(None);
        };
        let (circuit, opened_at, probe_at) = policy.attend(drive.waker, drive.now);
        let observed_generation = drive.object.metadata.generation.unwrap_or_default();
        let status = StepPolicyStatus { observed_generation, circuit, opened_at, reason: None, message: None };
        // The break must end on time even while status cannot be written.
        let written = drive.commit(&status, Stage::Waiting, None).await;
        if probe_at.is_some() && written.is_err() {
            return Ok(probe_at.min(Some(drive.backoff_config.poll_interval.after(drive.now))));
        }
        written.map(|()| probe_at)
    }
}

impl Kind for StepPolicy {
    type Status = StepPolicyStatus;

    fn status(&self) -> Option<&StepPolicyStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<StepPolicyStatus> {
        &mut self.status
    }
}
