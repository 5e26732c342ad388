//! The Prometheus metrics of the pack controller: how passes ended, how long they took, and what became of each pack.

use kube::ResourceExt;
use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::{
    api::PackReconcile,
    telemetry::{Histograms, Metrics, durations},
};

/// Counters with the labels `namespace` and `outcome`.
type OutcomeCounters = Family<[(&'static str, String); 2], Counter>;

/// Handles to the metrics of passes and packs. Clones count into the same series.
#[derive(Clone)]
pub struct PackMetrics {
    passes: OutcomeCounters,
    packs: OutcomeCounters,
    queue_messages: OutcomeCounters,
    seconds: Histograms<1>,
}

impl PackMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            passes: metrics.register("redrive_pack_passes", "Passes that ended, finished or owed", Family::default()),
            seconds: metrics.register("redrive_pass_duration_seconds", "How long passes took", durations()),
            queue_messages: metrics.register(
                "redrive_queue_messages",
                "Messages from queues of notifications, by what came of them",
                Family::default(),
            ),
            packs: metrics.register(
                "redrive_packs",
                "Packs that were looked at, by what came of it",
                Family::default(),
            ),
        }
    }

    /// Both outcomes get a series, so that a rate has a denominator.
    pub fn pass_ended(&self, object: &PackReconcile, finished: bool) {
        let namespace = object.namespace().unwrap_or_default();
        if let Some(pass) = object.status.as_ref().and_then(|status| status.last_pass.as_ref()) {
            let took = pass.finished_at.unwrap_or(pass.started_at).duration_since(pass.started_at);
            self.seconds
                .get_or_create(&[("outcome", if finished { "finished" } else { "owed" })])
                .observe(took.as_secs_f64());
        }
        add(&self.passes, &namespace, "finished", finished.into());
        add(&self.passes, &namespace, "owed", (!finished).into());
    }

    pub fn queue_messages(&self, namespace: &str, outcome: &str, count: u64) {
        add(&self.queue_messages, namespace, outcome, count);
    }

    pub fn pack(&self, namespace: &str, outcome: &str) {
        add(&self.packs, namespace, outcome, 1);
    }
}

fn add(family: &OutcomeCounters, namespace: &str, outcome: &str, count: u64) {
    family.get_or_create(&[("namespace", namespace.to_owned()), ("outcome", outcome.to_owned())]).inc_by(count);
}
