//! Keeps count of the calls or passes that are under way, and knows the oldest.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

pub(super) struct Flights {
    count: Gauge,
    oldest_seconds: Gauge<f64, AtomicU64>,
    /// Start times, under numbers that rise with them.
    started: Mutex<BTreeMap<u64, Instant>>,
}

/// Counts as in flight until it is dropped.
pub struct InFlight {
    flights: Arc<Flights>,
    number: u64,
}

impl Flights {
    pub fn new(count: Gauge, oldest_seconds: Gauge<f64, AtomicU64>) -> Arc<Self> {
        Arc::new(Self { count, oldest_seconds, started: Mutex::default() })
    }

    pub fn begin(self: &Arc<Self>) -> InFlight {
        let mut started = self.started.lock();
        let number = started.last_key_value().map_or(0, |(last, _)| last + 1);
        started.insert(number, Instant::now());
        self.count.inc();
        InFlight { flights: self.clone(), number }
    }

    /// An age has no moment at which it changes, so it is the one figure that is taken at a scrape.
    pub fn measure_oldest(&self) {
        self.oldest_seconds
            .set(self.started.lock().first_key_value().map_or(0.0, |(_, at)| at.elapsed().as_secs_f64()));
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.flights.started.lock().remove(&self.number);
        self.flights.count.dec();
    }
}
