//! Counts deliveries by what came of them. A series appears with its first delivery, and goes with its Webhook.

use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::telemetry::Metrics;

/// What came of one request to the route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeliveryResult {
    Stored,
    Repeat,
    /// The event is for an Execution that has ended.
    Ended,
    Unmatched,
    /// The sender has only asked whether the URL works.
    Handshake,
    Unauthorized,
    Stale,
    TooLarge,
    TooSlow,
    Malformed,
    RuleFailed,
    /// The event is for an Execution that does not exist.
    NoExecution,
    Unavailable,
}

const RESULTS: [(DeliveryResult, &str); 13] = [
    (DeliveryResult::Stored, "stored"),
    (DeliveryResult::Repeat, "repeat"),
    (DeliveryResult::Ended, "ended"),
    (DeliveryResult::Unmatched, "unmatched"),
    (DeliveryResult::Handshake, "handshake"),
    (DeliveryResult::Unauthorized, "unauthorized"),
    (DeliveryResult::Stale, "stale"),
    (DeliveryResult::TooLarge, "too_large"),
    (DeliveryResult::TooSlow, "too_slow"),
    (DeliveryResult::Malformed, "malformed"),
    (DeliveryResult::RuleFailed, "rule_failed"),
    (DeliveryResult::NoExecution, "no_execution"),
    (DeliveryResult::Unavailable, "unavailable"),
];

/// The labels namespace, webhook and result.
type DeliveryLabels = [(&'static str, String); 3];

/// The series of one Webhook, until this is dropped.
pub struct DeliverySeries {
    family: Family<DeliveryLabels, Counter>,
    namespace: String,
    webhook: String,
}

impl DeliverySeries {
    /// The series for all requests to Webhooks that do not exist. Their names are empty, since strangers choose them.
    pub fn register(metrics: &Metrics) -> Self {
        let help = "Requests to Webhooks, by what came of them";
        let family = metrics.register("redrive_webhook_deliveries", help, Family::default());
        Self { family, namespace: String::new(), webhook: String::new() }
    }

    pub(super) fn for_webhook(&self, namespace: &str, name: &str) -> Self {
        Self { family: self.family.clone(), namespace: namespace.to_owned(), webhook: name.to_owned() }
    }

    pub fn count(&self, result: DeliveryResult) {
        for (_, word) in RESULTS.iter().filter(|(own, _)| *own == result) {
            self.family.get_or_create(&self.labels(word)).inc();
        }
    }

    fn labels(&self, result: &str) -> DeliveryLabels {
        [("namespace", self.namespace.clone()), ("webhook", self.webhook.clone()), ("result", result.to_owned())]
    }
}

impl Drop for DeliverySeries {
    fn drop(&mut self) {
        for (_, word) in RESULTS {
            self.family.remove(&self.labels(word));
        }
    }
}
