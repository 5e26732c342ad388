//! The Prometheus metrics of the pack controller: how passes ended, how long they took, and what became of each pack.

use kube::ResourceExt;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::{
    api::{PackReason, PackReconcile},
    telemetry::{Histograms, Metrics, durations},
};

/// Counters with the labels `namespace` and `outcome`.
type OutcomeCounters = Family<[(&'static str, String); 2], Counter>;

/// The labels `namespace` and `name` of a PackReconcile.
type TriggerLabels = [(&'static str, String); 2];
/// The gauges of all triggers, in the order of [`TRIGGER_GAUGES`].
type TriggerGauges = [Family<TriggerLabels, Gauge>; TRIGGER_GAUGES.len()];

const TRIGGER_GAUGES: [(&str, &str); 4] = [
    ("redrive_trigger_pending", "Packs that wait for an Execution"),
    ("redrive_trigger_oldest_pending_timestamp_seconds", "When the oldest of them began to wait, or 0"),
    ("redrive_trigger_awaiting_marker", "Packs whose directory waits for its marker"),
    ("redrive_trigger_paused", "Whether the trigger has paused without being suspended"),
];

/// The series of one trigger, which exist until this is dropped.
pub struct TriggerSeries {
    gauges: TriggerGauges,
    labels: TriggerLabels,
}

impl Drop for TriggerSeries {
    fn drop(&mut self) {
        self.gauges.iter().for_each(|gauge| _ = gauge.remove(&self.labels));
    }
}

/// Handles to the metrics of passes and packs. Clones count into the same series.
#[derive(Clone)]
pub struct PackMetrics {
    passes: OutcomeCounters,
    packs: OutcomeCounters,
    queue_messages: OutcomeCounters,
    seconds: Histograms<1>,
    triggers: TriggerGauges,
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
            triggers: TRIGGER_GAUGES.map(|(name, help)| metrics.register(name, help, Family::default())),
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

    /// Sets a trigger's series to what its stored status says.
    pub fn show_trigger(&self, object: &PackReconcile, series: &mut Option<TriggerSeries>) {
        let Some(status) = object.status.as_ref().and_then(|status| status.trigger.as_ref()) else {
            *series = None;
            return;
        };
        let labels = [("namespace", object.namespace().unwrap_or_default()), ("name", object.name_any())];
        let values = [
            status.pending as i64,
            status.oldest_pending_at.map_or(0, |at| at.as_second()),
            status.awaiting_marker as i64,
            status.reason.is_some_and(|reason| reason != PackReason::Suspended).into(),
        ];
        self.triggers.iter().zip(values).for_each(|(gauge, value)| _ = gauge.get_or_create(&labels).set(value));
        series.get_or_insert_with(|| TriggerSeries { gauges: self.triggers.clone(), labels });
    }

    pub fn pack(&self, namespace: &str, outcome: &str) {
        add(&self.packs, namespace, outcome, 1);
    }
}

fn add(family: &OutcomeCounters, namespace: &str, outcome: &str, count: u64) {
    family.get_or_create(&[("namespace", namespace.to_owned()), ("outcome", outcome.to_owned())]).inc_by(count);
}
