//! The StepPolicy controller. It puts each policy in force, and keeps the state of its breaker in status so that a
//! restart does not close the breaker. The Execution controller admits calls through the policies that are here.

mod access;
mod check;
mod live;
mod metrics;
mod registry;

use std::sync::Arc;

use kube::{
    ResourceExt,
    runtime::{controller::Action, events::EventType},
};
use serde_json::json;

use self::live::BreakerStatus;
pub use self::{
    access::{Fingerprint, PolicyAccess, Token, TokenError},
    check::check,
    live::{BreakerWaiter, LivePolicy, PolicyPermit},
    metrics::{PolicyDecision, PolicySeries},
    registry::PolicyRegistry,
};
use crate::{
    api::{BackoffConfig, Reason, Stage, StepPolicy, StepPolicyStatus, text},
    engine::checks,
    runtime::{
        Cluster, Kind, ReconcileError, Reconciler, Reconciliation, Stored, WatchTask, catch_panic, error_policy,
    },
    telemetry::KindMetrics,
};

/// What the reconciles of all StepPolicies share.
pub struct PolicyContext {
    reconciler: Reconciler<StepPolicy, ()>,
    policies: Arc<PolicyRegistry>,
}

impl PolicyContext {
    pub fn new(cluster: &Cluster, policies: Arc<PolicyRegistry>) -> Arc<Self> {
        let reconciler = Reconciler::new(cluster.clone(), KindMetrics::unpublished(), BackoffConfig::UNPOLLED);
        Arc::new(Self { reconciler, policies })
    }
}

/// Builds the controller for one namespace, or for all.
pub fn controller(ctx: Arc<PolicyContext>, namespace: Option<&str>) -> WatchTask {
    let policies = ctx.policies.clone();
    let (controller, listed) = ctx.reconciler.controller(namespace, move |policy| Some(policies.put_in_force(policy)));
    WatchTask::new(controller.run(catch_panic(reconcile), error_policy, ctx), listed)
}

/// Stores the state of a policy's breaker, and comes back when its break ends to wake the probe.
async fn reconcile(policy: Arc<Stored<StepPolicy>>, ctx: Arc<PolicyContext>) -> Result<Action, ReconcileError> {
    let Some((mut current, _)) = ctx.reconciler.begin(&policy).await? else { return Ok(Action::await_change()) };
    let Some(live) = ctx.policies.get(current.namespace(), &policy.name_any()) else {
        return Ok(Action::await_change());
    };
    let BreakerStatus { circuit, opened_at, break_ends_at } = live.check_breaker(&current.waker, current.now);
    let observed_generation = current.object.metadata.generation.unwrap_or_default();
    let message = live.fault().map(|fault| text::message(&fault.to_string()));
    let reason = message.as_ref().map(|_| Reason::InvalidSpec.as_str().to_owned());
    let is_new = current.object.status().is_none_or(|status| status.observed_generation != observed_generation);
    let status = StepPolicyStatus { observed_generation, circuit, opened_at, reason, message };
    match (current.write_status(&status, Stage::Waiting, None).await, break_ends_at) {
        (Ok(()), timer) => {
            if is_new && status.reason.is_none() {
                warn_of_mistakes(&current);
            }
            current.requeue(timer)
        }
        // The break must end on time even while status cannot be written.
        (Err(_), Some(end)) => {
            current.requeue(Some(end.min(current.backoff_config().poll_interval.after(current.now))))
        }
        (Err(error), None) => Err(error),
    }
}

/// A `retry.if` that cannot be evaluated retries nothing, which would show only when a retry is needed.
fn warn_of_mistakes(current: &Reconciliation<StepPolicy>) {
    if let Some(summary) = checks::summary(&checks::in_manifest(&json!({"spec": current.object.spec}))) {
        current.publish(EventType::Warning, checks::EVENT_REASON, &summary);
    }
}

impl Kind for StepPolicy {
    type Status = StepPolicyStatus;

    fn status(&self) -> Option<&StepPolicyStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<StepPolicyStatus> {
        &mut self.status
    }
}
