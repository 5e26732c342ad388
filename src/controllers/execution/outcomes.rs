//! Counts and times the Executions that end, by their template.

use std::collections::HashSet;

use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};

use crate::{
    api::{Execution, Phase, Reason},
    telemetry::Metrics,
};

/// Users choose the names of templates and namespaces, and each pair costs up to 56 series.
const MAX_TEMPLATES: usize = 200;
/// Both labels of the templates past the limit. No object can have this name.
const OTHER: &str = "(other)";
const OUTCOMES: [&str; 4] = ["succeeded", "failed", "cancelled", "superseded"];

/// The labels `namespace`, `template` and `outcome`.
type OutcomeLabels = [(&'static str, String); 3];

/// The metrics of Executions that have ended.
pub struct OutcomeMetrics {
    ended: Family<OutcomeLabels, Counter>,
    seconds: Family<OutcomeLabels, Histogram, fn() -> Histogram>,
    /// The namespaces and templates that have series of their own.
    labelled: Mutex<HashSet<[String; 2]>>,
}

impl OutcomeMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        // From a second, which is how exact a time of creation is, to three days.
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(1.0, 4.0, 10));
        let seconds = Family::new_with_constructor(buckets);
        Self {
            ended: metrics.register("redrive_executions", "Executions that ended, by outcome", Family::default()),
            seconds: metrics.register("redrive_execution_duration_seconds", "From creation to the end", seconds),
            labelled: Mutex::default(),
        }
    }

    /// Records an Execution that has just ended.
    pub fn record(&self, execution: &Execution) {
        let Some((status, end)) = execution.status.as_ref().and_then(|it| Some((it, it.finished_at?))) else { return };
        let outcome = match status.phase {
            Some(Phase::Succeeded) => "succeeded",
            Some(Phase::Failed) => "failed",
            _ if status.reason == Some(Reason::Superseded) => "superseded",
            _ => "cancelled",
        };
        let template = execution.template_name().unwrap_or_default().to_owned();
        let [namespace, template] = self.within_limit([execution.namespace().unwrap_or_default(), template]);
        let labels = |outcome: &str| {
            [("namespace", namespace.clone()), ("template", template.clone()), ("outcome", outcome.into())]
        };
        // Every outcome gets a series, so that the first failure shows as an increase.
        for each in OUTCOMES {
            self.ended.get_or_create(&labels(each)).inc_by((each == outcome).into());
        }
        let took = end.duration_since(execution.creation_timestamp().map_or(end, |at| at.0));
        self.seconds.get_or_create(&labels(outcome)).observe(took.as_secs_f64().max(0.0));
    }

    fn within_limit(&self, names: [String; 2]) -> [String; 2] {
        let mut labelled = self.labelled.lock();
        if labelled.len() < MAX_TEMPLATES {
            labelled.insert(names.clone());
        }
        if labelled.contains(&names) { names } else { [OTHER; 2].map(str::to_owned) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_past_the_limit_share_their_series_and_the_first_ones_keep_theirs() {
        let metrics = Metrics::new();
        let outcomes = OutcomeMetrics::new(&metrics);
        for number in (0..MAX_TEMPLATES + 50).chain([0]) {
            let execution = json!({
                "metadata": {"namespace": "shop", "creationTimestamp": "2026-01-01T00:00:00Z"},
                "spec": {"template": format!("t{number}")},
                "status": {"phase": "Failed", "finishedAt": "2026-01-01T00:01:00Z"},
            });
            outcomes.record(&serde_json::from_value(execution).unwrap());
        }
        let scrape = metrics.encode().unwrap();
        let counters = scrape.lines().filter(|line| line.starts_with("redrive_executions_total"));
        assert_eq!(counters.count(), (MAX_TEMPLATES + 1) * OUTCOMES.len());
        for series in [
            r#"redrive_executions_total{namespace="(other)",template="(other)",outcome="failed"} 50"#,
            r#"redrive_executions_total{namespace="shop",template="t0",outcome="failed"} 2"#,
            r#"redrive_execution_duration_seconds_sum{namespace="shop",template="t0",outcome="failed"} 120"#,
        ] {
            assert!(scrape.contains(series), "{series}");
        }
    }
}
