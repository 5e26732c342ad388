//! The `StepPolicy` resource, and the retry settings that it shares with steps.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Auth, Duration, Tls, step_format::RetryFormat, words};

/// How calls to one dependency are made. Every part is optional. Outermost first, they apply as:
/// retry, circuitBreaker, rateLimit, bulkhead, timeout.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "redrive.dev",
    version = "v1alpha1",
    kind = "StepPolicy",
    plural = "steppolicies",
    namespaced,
    status = "StepPolicyStatus",
    category = "redrive",
    doc = "What the callers of one dependency share. Steps of the same namespace name it with `policy`.",
    validation = Rule::new("self.metadata.name != 'inline'").message("the name inline is how metrics say that a step has no policy"),
    printcolumn(name = "Circuit", type_ = "string", json_path = ".status.circuit"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", from = "StepPolicyFormat", into = "StepPolicyFormat")]
#[schemars(!from, !into, extend("x-kubernetes-validations" = hosts_rule()))]
#[non_exhaustive]
pub struct StepPolicySpec {
    /// Bounds one attempt of each step that sets no timeout of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub timeout: Option<Duration>,
    /// For each step that sets no retry of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<RetryFormat>")]
    pub retry: Option<Retry>,
    /// `retry.if`.
    #[serde(skip)]
    pub retry_if: Option<String>,
    /// Blocks all callers while the dependency is failing, and wakes them when it is back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub circuit_breaker: Option<CircuitBreaker>,
    /// Bounds the attempts that are under way at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bulkhead: Option<Bulkhead>,
    /// Bounds how fast attempts start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// Credentials for the HTTP calls. It needs hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
    /// Certificates for the HTTP calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// The hosts that HTTP steps may call under this policy, and the only ones that auth and tls apply to. Each is a
    /// name or an address, with or without a port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64), inner(length(max = 260), pattern(HOST)))]
    pub hosts: Vec<String>,
}

const HOST: &str = r"^([-._a-zA-Z0-9]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?$";

fn hosts_rule() -> serde_json::Value {
    super::schema::rule(
        "!has(self.auth) || has(self.hosts)",
        "with auth, list the hosts that may be sent the credentials",
    )
}

/// A [`StepPolicySpec`] with the fields that a manifest has. `retry.if` cannot be a field of [`Retry`], which is `Copy`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StepPolicyFormat {
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<RetryFormat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    circuit_breaker: Option<CircuitBreaker>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bulkhead: Option<Bulkhead>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate_limit: Option<RateLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    auth: Option<Auth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tls: Option<Tls>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<String>,
}

impl From<StepPolicyFormat> for StepPolicySpec {
    fn from(written: StepPolicyFormat) -> Self {
        let StepPolicyFormat { timeout, retry, circuit_breaker, bulkhead, rate_limit, auth, tls, hosts } = written;
        let (retry, retry_if) = RetryFormat::split(retry);
        Self { timeout, retry, retry_if, circuit_breaker, bulkhead, rate_limit, auth, tls, hosts }
    }
}

impl From<StepPolicySpec> for StepPolicyFormat {
    fn from(spec: StepPolicySpec) -> Self {
        let StepPolicySpec { timeout, retry, retry_if, circuit_breaker, bulkhead, rate_limit, auth, tls, hosts } = spec;
        let retry = RetryFormat::join(retry, retry_if);
        Self { timeout, retry, circuit_breaker, bulkhead, rate_limit, auth, tls, hosts }
    }
}

/// Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, or a failed Job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Retry {
    /// How many attempts to make, the first included. Default: 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000))]
    pub attempts: Option<u32>,
    /// The wait after the first failure. It doubles after each. Default: 200ms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub initial_delay: Option<Duration>,
    /// The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub max_delay: Option<Duration>,
    /// The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub max_retry_after: Option<Duration>,
    /// Waits a random part of each delay, so that callers spread out. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<bool>,
    /// After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exhausted: Option<Exhausted>,
}

words! {
    /// What becomes of a step whose attempts have run out.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    Exhausted { Fail, Block }
}

/// When to stop calling, and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CircuitBreaker {
    /// The share of retryable failures at which it opens: above 0, and at most 1. Default: 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1), extend("exclusiveMinimum" = true))]
    pub failure_ratio: Option<f64>,
    /// It does not open on fewer calls in the window. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub minimum_calls: Option<u32>,
    /// How far back calls count. Default: 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub window: Option<Duration>,
    /// How long it stays open before one probe goes out. Default: 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub break_duration: Option<Duration>,
}

/// A bound on attempts at once. The rest wait in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Bulkhead {
    /// How many attempts may be under way.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_concurrency: u32,
    /// How many may wait. One more is refused, which is a retryable failure. Default: no bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000))]
    pub queue_depth: Option<u32>,
}

/// A token bucket. A step that finds it empty waits its turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RateLimit {
    /// How many attempts may start in each period, and also at once after a pause.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub requests: u32,
    /// The period. Default: 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub per: Option<Duration>,
}

/// The state of the breaker, which is kept here so that it outlives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepPolicyStatus {
    /// The generation of the spec that is in force; -1 until the operator has seen the object.
    #[serde(default = "super::common_status::unobserved")]
    pub observed_generation: i64,
    /// Closed: calls go out. Open: callers are blocked. HalfOpen: one probe is out. Absent without a breaker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub circuit: Option<Circuit>,
    /// When the current break began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opened_at: Option<Timestamp>,
    /// InvalidSpec if the policy has a fault, or Undecodable if this operator cannot read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The reason in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

words! {
    /// The state of a breaker.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    Circuit { Closed, HalfOpen, Open }
}

impl Retry {
    pub(crate) fn attempts(&self) -> u32 {
        self.attempts.unwrap_or(3)
    }

    pub(crate) fn max_retry_after(&self) -> Duration {
        self.max_retry_after.unwrap_or(Duration::from_secs(24 * 3600))
    }
}
