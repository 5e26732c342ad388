//! The series of passes and packs.

use kube::ResourceExt;
use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::{api::PackReconcile, telemetry::Metrics};

type ByOutcome = Family<[(&'static str, String); 2], Counter>;

#[derive(Clone)]
pub struct PackMetrics {
    passes: ByOutcome,
    packs: ByOutcome,
}

impl PackMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            passes: metrics.register("redrive_pack_passes", "Passes that ended, finished or owed", Family::default()),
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
        add(&self.passes, &namespace, "finished", finished.into());
        add(&self.passes, &namespace, "owed", (!finished).into());
    }

    pub fn pack(&self, namespace: &str, outcome: &str) {
        add(&self.packs, namespace, outcome, 1);
    }
}

fn add(family: &ByOutcome, namespace: &str, outcome: &str, count: u64) {
    family.get_or_create(&[("namespace", namespace.to_owned()), ("outcome", outcome.to_owned())]).inc_by(count);
}
