//! The four policy metrics. A series exists only once its policy has executed, and goes with it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::{
    api::Circuit,
    engine::ErrorCode,
    telemetry::{Metrics, Span},
};

/// The labels of one series.
type PolicyLabels = Vec<(&'static str, String)>;

/// What a policy decided. `true` is the outcome `ok`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PolicyDecision {
    Timeout(bool),
    CircuitBreaker(bool),
    Bulkhead(bool),
    RateLimit(bool),
    Retry(bool),
    /// A dispatch after the first, and the failure that led to it.
    RetryAttempt(ErrorCode),
}

impl PolicyDecision {
    /// Its metric's name, and its own labels.
    fn describe(self) -> (&'static str, PolicyLabels) {
        let (type_, is_ok, refusal) = match self {
            Self::Timeout(is_ok) => ("timeout", is_ok, "timed_out"),
            Self::CircuitBreaker(is_ok) => ("circuit_breaker", is_ok, "open"),
            Self::Bulkhead(is_ok) => ("bulkhead", is_ok, "rejected"),
            Self::RateLimit(is_ok) => ("rate_limit", is_ok, "rejected"),
            Self::Retry(is_ok) => ("retry", is_ok, "exhausted"),
            Self::RetryAttempt(code) => return ("redrive_retry_attempts", vec![("error_code", code.to_string())]),
        };
        (
            "redrive_policy_invocations",
            vec![("type", type_.to_owned()), ("outcome", if is_ok { "ok" } else { refusal }.to_owned())],
        )
    }

    fn other_half(self) -> Self {
        match self {
            Self::Timeout(is_ok) => Self::Timeout(!is_ok),
            Self::CircuitBreaker(is_ok) => Self::CircuitBreaker(!is_ok),
            Self::Bulkhead(is_ok) => Self::Bulkhead(!is_ok),
            Self::RateLimit(is_ok) => Self::RateLimit(!is_ok),
            Self::Retry(is_ok) => Self::Retry(!is_ok),
            attempt @ Self::RetryAttempt(_) => attempt,
        }
    }
}

/// The families that hold the series of all policies.
#[derive(Clone)]
pub struct PolicyMetrics {
    invocations: Family<PolicyLabels, Counter>,
    retries: Family<PolicyLabels, Counter>,
    circuit: Family<PolicyLabels, Gauge>,
    queue_depth: Family<PolicyLabels, Gauge>,
}

impl PolicyMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            invocations: metrics.register(
                "redrive_policy_invocations",
                "Decisions of policies, by outcome",
                Family::default(),
            ),
            retries: metrics.register("redrive_retry_attempts", "Dispatches after a step's first", Family::default()),
            circuit: metrics.register("redrive_circuit_state", "0 closed, 1 half-open, 2 open", Family::default()),
            queue_depth: metrics.register(
                "redrive_bulkhead_queue_depth",
                "Callers that wait at a bulkhead",
                Family::default(),
            ),
        }
    }

    pub fn series(&self, namespace: &str, policy: &str) -> Arc<PolicySeries> {
        let handles = Mutex::new(Some(SeriesHandles::default()));
        Arc::new(PolicySeries {
            families: self.clone(),
            namespace: namespace.to_owned(),
            policy: policy.to_owned(),
            handles,
        })
    }
}

/// The series of one policy.
pub struct PolicySeries {
    families: PolicyMetrics,
    pub(super) namespace: String,
    pub(super) policy: String,
    /// `None` once the policy is gone, so that a call which ends later cannot bring a series back.
    handles: Mutex<Option<SeriesHandles>>,
}

/// Kept so that recording on a series that exists builds no labels.
#[derive(Default)]
struct SeriesHandles {
    counters: HashMap<PolicyDecision, Counter>,
    circuit: Option<Gauge>,
    queue_depth: Option<Gauge>,
}

impl PolicySeries {
    fn labels(&self, own: PolicyLabels) -> PolicyLabels {
        [vec![("namespace", self.namespace.clone()), ("policy", self.policy.clone())], own].concat()
    }

    fn counter_of(&self, decision: PolicyDecision) -> (&Family<PolicyLabels, Counter>, PolicyLabels) {
        let family = if matches!(decision, PolicyDecision::RetryAttempt(_)) {
            &self.families.retries
        } else {
            &self.families.invocations
        };
        (family, self.labels(decision.describe().1))
    }

    /// Counts a decision, and puts it on `span` under the same names.
    pub fn record(&self, decision: PolicyDecision, span: &Span) {
        span.event(|| {
            let (name, own) = decision.describe();
            (name, self.labels(own))
        });
        let Some(handles) = &mut *self.handles.lock() else { return };
        for (half, count) in [(decision.other_half(), 0), (decision, 1)] {
            let create = || {
                let (family, labels) = self.counter_of(half);
                family.get_or_create_owned(&labels)
            };
            handles.counters.entry(half).or_insert_with(create).inc_by(count);
        }
    }

    /// `None` removes the series.
    pub(super) fn circuit(&self, circuit: Option<Circuit>) {
        let Some(handles) = &mut *self.handles.lock() else { return };
        match circuit {
            Some(circuit) => _ = self.gauge(&mut handles.circuit, &self.families.circuit).set(circuit as i64),
            None => handles
                .circuit
                .take()
                .into_iter()
                .for_each(|_| _ = self.families.circuit.remove(&self.labels(Vec::new()))),
        }
    }

    /// A breaker's first call publishes a 0, so that an alert has something to recover to.
    pub(super) fn first_circuit(&self) {
        if let Some(handles) = &mut *self.handles.lock() {
            self.gauge(&mut handles.circuit, &self.families.circuit);
        }
    }

    pub(super) fn queue_depth(&self, depth: u32) {
        if let Some(handles) = &mut *self.handles.lock() {
            self.gauge(&mut handles.queue_depth, &self.families.queue_depth).set(depth.into());
        }
    }

    fn gauge<'a>(&self, handle: &'a mut Option<Gauge>, family: &Family<PolicyLabels, Gauge>) -> &'a Gauge {
        handle.get_or_insert_with(|| family.get_or_create_owned(&self.labels(Vec::new())))
    }

    pub(super) fn remove(&self) {
        let Some(handles) = self.handles.lock().take() else { return };
        for (family, labels) in handles.counters.into_keys().map(|decision| self.counter_of(decision)) {
            family.remove(&labels);
        }
        for family in [&self.families.circuit, &self.families.queue_depth] {
            family.remove(&self.labels(Vec::new()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recording_on_a_series_that_exists_allocates_nothing() {
        let metrics = Metrics::new();
        let (series, span) = (PolicyMetrics::new(&metrics).series("shop", "billing"), Span::default());
        let record = || {
            for decision in [
                PolicyDecision::Bulkhead(true),
                PolicyDecision::Bulkhead(false),
                PolicyDecision::RetryAttempt(ErrorCode::Status(503)),
            ] {
                series.record(decision, &span);
            }
            series.circuit(Some(Circuit::Open));
            series.queue_depth(3);
        };
        assert!(allocation_counter::measure(record).count_total > 0);
        assert_eq!(allocation_counter::measure(record).count_total, 0);
        let scrape = metrics.encode().unwrap();
        assert!(
            scrape.contains(r#"redrive_retry_attempts_total{namespace="shop",policy="billing",error_code="503"} 2"#),
            "{scrape}"
        );
        assert!(scrape.contains(r#"redrive_circuit_state{namespace="shop",policy="billing"} 2"#), "{scrape}");
    }
}
