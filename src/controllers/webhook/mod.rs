//! The Webhook controller, which says in status whether each Webhook can take deliveries, and at which URL.
//!
//! Deliveries do not pass through it. The route takes them on every replica, from what [`WebhookRegistry`] keeps in
//! memory. The controller is started only once there is a Webhook.

mod live;
mod metrics;
mod registry;
mod secrets;

use std::sync::Arc;

use jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{controller::Action, events::EventType},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use self::secrets::SecretCopy;
pub use self::{
    live::LiveWebhook,
    metrics::{DeliveryResult, DeliverySeries},
    registry::{NotListed, WebhookRegistry},
    secrets::SecretState,
};
use crate::{
    api::{BackoffConfig, CommonStatus, Health, Stage, Webhook, WebhookReason, WebhookStatus},
    engine::{InvalidSpec, checks, webhook::WebhookRules},
    runtime::{
        Cluster, ControllerState, Kind, ReconcileError, Reconciler, Stored, WatchTask, catch_panic, error_policy,
    },
    telemetry::KindMetrics,
};

/// What the reconciles of all Webhooks share.
pub struct WebhookContext {
    reconciler: Reconciler<Webhook, WebhookState>,
    registry: Arc<WebhookRegistry>,
    /// What each URL begins with. It is empty if the operator does not know its own.
    public_url: String,
}

/// In-memory state for one Webhook. It is lost on restart, so nothing here may be needed for correctness.
#[derive(Default)]
struct WebhookState(Option<CheckedWebhook>);

/// What is known of one generation of a Webhook.
struct CheckedWebhook {
    generation: Option<i64>,
    fault: Option<InvalidSpec>,
    warning: Option<String>,
    secret: Arc<SecretCopy>,
    /// Has the Webhook reconciled when its Secret changes.
    _wakes: AbortOnDropHandle<()>,
}

impl WebhookContext {
    pub fn new(cluster: &Cluster, registry: Arc<WebhookRegistry>, public_url: Option<&Url>) -> Arc<Self> {
        let reconciler = Reconciler::new(cluster.clone(), KindMetrics::unpublished(), BackoffConfig::UNPOLLED);
        let public_url = public_url.map_or("", Url::as_str).trim_end_matches('/').to_owned();
        Arc::new(Self { reconciler, registry, public_url })
    }
}

/// Builds the controller for one namespace, or for all.
pub fn controller(ctx: Arc<WebhookContext>, namespace: Option<&str>) -> WatchTask {
    let (controller, listed) = ctx.reconciler.controller(namespace, |_| None);
    WatchTask::new(controller.run(catch_panic(reconcile), error_policy, ctx), listed)
}

/// Checks a Webhook's rules and its Secret, and stores the result.
async fn reconcile(webhook: Arc<Stored<Webhook>>, ctx: Arc<WebhookContext>) -> Result<Action, ReconcileError> {
    let Some((mut current, mut state)) = ctx.reconciler.begin(&webhook).await? else {
        return Ok(Action::await_change());
    };
    let webhook = current.object.clone();
    let generation = webhook.metadata.generation;
    if state.0.as_ref().is_none_or(|checked| checked.generation != generation) {
        let secret = ctx.registry.secrets.copy_of(current.namespace(), &webhook.spec.verify.secret_ref.name);
        let (fault, warning) = tokio::task::block_in_place(|| match WebhookRules::compile(&webhook.spec) {
            Ok(_) => (None, checks::summary(&checks::in_manifest(&json!({"spec": webhook.spec})))),
            Err(fault) => (Some(fault), None),
        });
        let wakes = secret.on_change(current.waker.clone());
        state.0 = Some(CheckedWebhook { generation, fault, warning, secret, _wakes: wakes });
    }
    let Some(checked) = &state.0 else { return Ok(Action::await_change()) };
    let Some(status) = decide(&webhook, checked.fault.as_ref(), checked.secret.state(), &ctx.public_url, current.now)
    else {
        return Ok(Action::await_change());
    };
    let is_new = webhook.status().map(|status| status.observed_generation) != generation;
    current.write_status(&status, Stage::Waiting, None).await?;
    if let Some(warning) = checked.warning.as_ref().filter(|_| is_new) {
        current.publish(EventType::Warning, checks::EVENT_REASON, warning);
    }
    current.requeue(None)
}

/// The status that a Webhook should have, or `None` until its Secret has been read.
fn decide(
    webhook: &Webhook,
    fault: Option<&InvalidSpec>,
    secret: SecretState,
    public_url: &str,
    now: Timestamp,
) -> Option<WebhookStatus> {
    let verify = &webhook.spec.verify;
    let cause = match (fault, secret) {
        (Some(fault), _) => Some((WebhookReason::InvalidSpec, fault.to_string())),
        (None, SecretState::Unread) => return None,
        (None, SecretState::Missing(why) | SecretState::Unreadable(why)) => Some((WebhookReason::SecretMissing, why)),
        (None, SecretState::Invalid(why)) => Some((WebhookReason::SecretInvalid, why)),
        (None, SecretState::Known(secrets)) => secrets.unusable_key(verify.scheme).map(|key| {
            let why = format!("key {key:?} of Secret {:?} must be whsec_ and then base64", verify.secret_ref.name);
            (WebhookReason::SecretInvalid, why)
        }),
    };
    let (reason, message) = cause.unzip();
    let health = match reason {
        None => Health::Ready,
        Some(WebhookReason::InvalidSpec) => Health::Stalled,
        Some(_) => Health::Reconciling,
    };
    let WebhookStatus { conditions, last_error, .. } = webhook.status.clone().unwrap_or_default();
    let mut common = CommonStatus { conditions, ..CommonStatus::default() };
    common.acknowledge_spec(&webhook.metadata);
    common.conclude(health, reason.map_or("Valid", WebhookReason::as_str), &message.unwrap_or_default(), now);
    let CommonStatus { observed_generation, message, conditions, .. } = common;
    let namespace = webhook.namespace().unwrap_or_default();
    Some(WebhookStatus {
        observed_generation,
        url: Some(format!("{public_url}/v1/namespaces/{namespace}/webhooks/{}", webhook.name_any())),
        reason,
        message,
        last_error: last_error.filter(|error| error.generation == observed_generation),
        conditions,
    })
}

impl ControllerState for WebhookState {}

impl Kind for Webhook {
    type Status = WebhookStatus;

    fn status(&self) -> Option<&WebhookStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<WebhookStatus> {
        &mut self.status
    }
}
