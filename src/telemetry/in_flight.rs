//! Keeps count of the calls or passes that are under way, and knows the oldest.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

/// Keeps the two gauges for the calls or passes of one kind: how many are under way, and the age of the oldest.
pub(super) struct InFlightTracker {
    count: Gauge,
    oldest_seconds: Gauge<f64, AtomicU64>,
    /// The start times, keyed by a rising number, so that the first entry is the oldest.
    started: Mutex<BTreeMap<u64, Instant>>,
}

/// One call or pass, which counts as in flight until this is dropped.
pub struct InFlightGuard {
    tracker: Arc<InFlightTracker>,
    number: u64,
}

impl InFlightTracker {
    pub fn new(count: Gauge, oldest_seconds: Gauge<f64, AtomicU64>) -> Arc<Self> {
        Arc::new(Self { count, oldest_seconds, started: Mutex::default() })
    }

    pub fn begin(self: &Arc<Self>) -> InFlightGuard {
        let mut started = self.started.lock();
        let number = started.last_key_value().map_or(0, |(last, _)| last + 1);
        started.insert(number, Instant::now());
        self.count.inc();
        InFlightGuard { tracker: self.clone(), number }
    }

    /// Updates the age of the oldest. An age changes all the time, so this is called at each scrape.
    pub fn measure_oldest(&self) {
        self.oldest_seconds
            .set(self.started.lock().first_key_value().map_or(0.0, |(_, at)| at.elapsed().as_secs_f64()));
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.tracker.started.lock().remove(&self.number);
        self.tracker.count.dec();
    }
}
