//! The Prometheus registry, and the series that every reconciled kind has.
//!
//! The give-up mechanism always runs, so its series exist at 0 from the start. No label holds an object's name or an
//! error's text, which keeps the number of series bounded.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::in_flight::{InFlightGuard, InFlightTracker};
use crate::api::{Bound, Stage};

/// The names and values of labels that are known at compile time.
type StaticLabels<const N: usize> = [(&'static str, &'static str); N];
/// A family of histograms with `N` labels.
pub type Histograms<const N: usize> = Family<StaticLabels<N>, Histogram, fn() -> Histogram>;
/// The labels of `redrive_objects`: kind, namespace, phase and reason.
type ObjectLabels = [(&'static str, String); 4];

const STAGES: [(Stage, &str); 7] = [
    (Stage::Applied, "applied"),
    (Stage::Noop, "noop"),
    (Stage::Waiting, "waiting"),
    (Stage::BackoffSkip, "backoff_skip"),
    (Stage::TombstoneSkip, "tombstone_skip"),
    (Stage::Resumed, "resumed"),
    (Stage::Error, "error"),
];
const BOUNDS: [(Bound, &str); 2] = [(Bound::MaxNoops, "max_noops"), (Bound::MaxStall, "max_stall")];

/// All the metrics of this process, as `/metrics` serves them.
pub struct Metrics {
    registry: Mutex<Registry>,
    give_ups: Family<StaticLabels<2>, Counter>,
    reconciles: Family<StaticLabels<2>, Counter>,
    poll_lag: Histograms<1>,
    reconcile_seconds: Histograms<1>,
    in_flight: Family<StaticLabels<1>, Gauge>,
    in_flight_oldest: Family<StaticLabels<1>, Gauge<f64, AtomicU64>>,
    objects: Arc<Mutex<Family<ObjectLabels, Gauge>>>,
    trackers: Mutex<Vec<Arc<InFlightTracker>>>,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// Histograms from a millisecond to over an hour.
pub fn durations<const N: usize>() -> Histograms<N> {
    Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 12)))
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        #[cfg(target_os = "linux")]
        registry.register_collector(Box::new(super::process::ProcessCollector));
        let r = &mut registry;
        let build = add(r, "redrive_build_info", "The operator's version", Family::<StaticLabels<1>, Gauge>::default());
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let lag =
            Histograms::new_with_constructor(|| Histogram::new([0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0]));
        Self {
            give_ups: add(r, "redrive_reconcile_giveup", "Tombstones written, by the bound reached", Family::default()),
            reconciles: add(r, "redrive_drive", "Drives, by what they amounted to", Family::default()),
            poll_lag: add(r, "redrive_poll_lag_seconds", "How long after its time each poll began", lag),
            reconcile_seconds: add(
                r,
                "redrive_drive_duration_seconds",
                "How long drives took, with their write",
                durations(),
            ),
            in_flight: add(r, "redrive_in_flight", "Calls and passes under way", Family::default()),
            in_flight_oldest: add(
                r,
                "redrive_in_flight_oldest_seconds",
                "The age of the oldest of them",
                Family::default(),
            ),
            objects: Arc::new(Mutex::new(add(r, "redrive_objects", "Objects, by phase and reason", Family::default()))),
            trackers: Mutex::default(),
            registry: Mutex::new(registry),
        }
    }

    /// Adds a metric that one controller keeps for itself.
    pub fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        add(&mut self.registry.lock(), name, help, metric)
    }

    /// Creates the series of one kind.
    pub fn of_kind(&self, kind: &'static str) -> KindMetrics {
        let label = ("kind", kind);
        let tracker = InFlightTracker::new(
            self.in_flight.get_or_create_owned(&[label]),
            self.in_flight_oldest.get_or_create_owned(&[label]),
        );
        self.trackers.lock().push(tracker.clone());
        KindMetrics {
            kind,
            give_ups: BOUNDS
                .map(|(bound, name)| (bound, self.give_ups.get_or_create_owned(&[label, ("reason", name)]))),
            reconciles: STAGES
                .map(|(stage, name)| (stage, self.reconciles.get_or_create_owned(&[label, ("stage", name)]))),
            poll_lag: self.poll_lag.get_or_create_owned(&[label]),
            reconcile_seconds: self.reconcile_seconds.get_or_create_owned(&[label]),
            objects: self.objects.clone(),
            tracker,
        }
    }

    /// A scrape, in Prometheus's text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        self.trackers.lock().iter().for_each(|tracker| tracker.measure_oldest());
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry.lock())?;
        Ok(text)
    }
}

/// The series of one kind, with their labels already resolved.
#[derive(Clone)]
pub struct KindMetrics {
    kind: &'static str,
    give_ups: [(Bound, Counter); BOUNDS.len()],
    reconciles: [(Stage, Counter); STAGES.len()],
    poll_lag: Histogram,
    reconcile_seconds: Histogram,
    objects: Arc<Mutex<Family<ObjectLabels, Gauge>>>,
    tracker: Arc<InFlightTracker>,
}

impl KindMetrics {
    /// For a kind that has no budget, and so must not show series for one.
    pub fn unpublished() -> Self {
        Metrics::new().of_kind("")
    }

    /// Measures until the result is dropped.
    pub fn time_reconcile(&self) -> impl Drop {
        /// Records the time since its creation when it is dropped.
        struct DurationTimer<'a>(&'a Histogram, Instant);
        impl Drop for DurationTimer<'_> {
            fn drop(&mut self) {
                self.0.observe(self.1.elapsed().as_secs_f64());
            }
        }
        DurationTimer(&self.reconcile_seconds, Instant::now())
    }

    pub fn count_reconcile(&self, stage: Stage) {
        increment(&self.reconciles, stage);
    }

    pub fn gave_up(&self, bound: Bound) {
        increment(&self.give_ups, bound);
    }

    pub fn polled(&self, lag: Duration) {
        self.poll_lag.observe(lag.as_secs_f64());
    }

    pub fn in_flight(&self) -> InFlightGuard {
        self.tracker.begin()
    }

    /// Counts one object in `redrive_objects` until the result is dropped.
    pub fn count(&self, namespace: &str, phase: &'static str, reason: &'static str) -> ObjectCountGuard {
        let guard = ObjectCountGuard {
            objects: self.objects.clone(),
            kind: self.kind,
            namespace: namespace.into(),
            phase,
            reason,
        };
        self.objects.lock().get_or_create(&guard.labels()).inc();
        guard
    }
}

fn increment<K: PartialEq>(counters: &[(K, Counter)], key: K) {
    counters.iter().filter(|(own, _)| *own == key).for_each(|(_, counter)| _ = counter.inc());
}

/// One object in `redrive_objects`, until this is dropped. A series that reaches 0 is removed, so
/// namespaces that come and go leave nothing behind.
pub struct ObjectCountGuard {
    objects: Arc<Mutex<Family<ObjectLabels, Gauge>>>,
    kind: &'static str,
    namespace: Box<str>,
    phase: &'static str,
    reason: &'static str,
}

impl ObjectCountGuard {
    /// These are made when they are needed, because there is a guard for each of many thousands of objects.
    fn labels(&self) -> ObjectLabels {
        [("kind", self.kind), ("namespace", &self.namespace), ("phase", self.phase), ("reason", self.reason)]
            .map(|(name, value)| (name, value.to_owned()))
    }
}

impl Drop for ObjectCountGuard {
    fn drop(&mut self) {
        let labels = self.labels();
        let objects = self.objects.lock();
        let was = objects.get_or_create(&labels).dec();
        if was == 1 {
            objects.remove(&labels);
        }
    }
}
