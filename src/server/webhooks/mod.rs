//! The Webhook route, which faces the internet: it verifies a delivery, applies the rules, and stores the result.
//!
//! Everything up to the last step uses only what is in memory. So a request costs the API server nothing unless it is
//! signed, well formed and matched by a rule.

mod answer;
mod body;
pub(crate) mod request;
mod store;

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode};
use serde_json::json;

use self::{
    answer::{DeliveryReceipt, DeliveryRefusal},
    body::DeliveryBodies,
    request::{ParsedDelivery, RawDelivery},
    store::PendingDelivery,
};
use super::{ObjectPath, ServerState};
use crate::{
    controllers::webhook::{DeliveryResult, LiveWebhook, NotListed, SecretState, WebhookRegistry},
    engine::webhook::{RuleFailure, SignatureClaim, Unverified},
    limits::{FairQueue, MemoryBudget},
    runtime,
};

/// A body is held as JSON, as a value for expressions, and as what a rule makes of it.
const COPIES_OF_BODY: usize = 3;
/// A delivery that needs no more memory than this does not count against the memory budget, and never waits for it.
const UNCOUNTED_BYTES: usize = 512 << 10;
/// Less than the listener's limit, whose 408 some senders take as final.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(25);

/// What the requests to all Webhooks share. Only signed ones get as far as the queues, in which they wait and are not
/// refused, since some senders never deliver again.
pub struct WebhookRoute {
    registry: Arc<WebhookRegistry>,
    memory: Arc<MemoryBudget>,
    bodies: DeliveryBodies,
    /// Limits the threads that parse bodies and evaluate rules.
    evaluations: FairQueue,
    /// Limits the Executions that are being created.
    starts: FairQueue,
}

/// What is left to do once the rules have seen a delivery.
enum DeliveryPlan {
    Answer(DeliveryReceipt),
    Store(Box<PendingDelivery>),
}

impl WebhookRoute {
    pub fn new(registry: Arc<WebhookRegistry>, memory: Arc<MemoryBudget>) -> Self {
        let (evaluations, starts) = (FairQueue::new(2, 8), FairQueue::new(16, 64));
        Self { registry, memory, bodies: DeliveryBodies::new(), evaluations, starts }
    }
}

pub(super) async fn deliver(
    State(server): State<Arc<ServerState>>,
    Path(target): Path<ObjectPath>,
    request: Request,
) -> Response {
    let registry = &server.webhooks.registry;
    let found = registry.find(&target.namespace, &target.name).await;
    let outcome = tokio::time::timeout(DELIVERY_TIMEOUT, receive(&server, &target, &found, request)).await;
    let outcome =
        outcome.unwrap_or_else(|_| Err(DeliveryRefusal::unavailable("it was not stored in time; deliver it again")));
    let webhook = found.ok().flatten();
    let series = webhook.as_ref().map_or(&registry.unknown, |webhook| &webhook.series);
    match outcome {
        Ok(receipt) => {
            series.count(receipt.result);
            receipt.into_response()
        }
        Err(DeliveryRefusal { result, error }) => {
            series.count(result);
            if let (Some(webhook), DeliveryResult::RuleFailed) = (&webhook, result) {
                webhook.report(&server.client, &error.message);
            }
            error.into_response()
        }
    }
}

async fn receive(
    server: &ServerState,
    target: &ObjectPath,
    found: &Result<Option<Arc<LiveWebhook>>, NotListed>,
    request: Request,
) -> Result<DeliveryReceipt, DeliveryRefusal> {
    let (route, namespace) = (&server.webhooks, target.namespace.as_str());
    let (head, body) = request.into_parts();
    let claimed = claim(found, &head.headers);
    let body = route.bodies.read(namespace, body, claimed.is_ok()).await?;
    let (webhook, claim) = claimed?;
    let delivery = RawDelivery {
        scheme: webhook.verify.scheme,
        signed: claim.check(&body.bytes)?,
        headers: &head.headers,
        query: head.uri.query().unwrap_or_default(),
        body: &body.bytes,
    };
    let plan = {
        let bytes = COPIES_OF_BODY * delivery.parsed_bytes();
        let is_counted = bytes > UNCOUNTED_BYTES;
        let _memory = if is_counted { Some(route.memory.reconciles.reserve(namespace, bytes).await) } else { None };
        let _turn = route.evaluations.acquire(namespace).await;
        tokio::task::block_in_place(|| plan(webhook, target, &delivery))?
    };
    let mut receipt = match plan {
        DeliveryPlan::Answer(receipt) => receipt,
        DeliveryPlan::Store(pending) => pending.store(server).await?,
    };
    receipt.body.take_if(|_| delivery.wants_bare_answer());
    Ok(receipt)
}

/// As much of the verification as needs no body.
fn claim<'a>(
    found: &'a Result<Option<Arc<LiveWebhook>>, NotListed>,
    headers: &HeaderMap,
) -> Result<(&'a LiveWebhook, SignatureClaim), DeliveryRefusal> {
    let not_known = || DeliveryRefusal::unavailable("this replica cannot verify deliveries yet; deliver it again");
    let webhook = found.as_ref().map_err(|_| not_known())?.as_deref().ok_or(Unverified::Signature)?;
    match webhook.secret.state() {
        SecretState::Known(secrets) => {
            Ok((webhook, SignatureClaim::read(&webhook.verify, &secrets, headers, runtime::now())?))
        }
        SecretState::Missing(_) | SecretState::Invalid(_) => Err(Unverified::Signature.into()),
        SecretState::Unread | SecretState::Unreadable(_) => Err(not_known()),
    }
}

fn plan(webhook: &LiveWebhook, target: &ObjectPath, delivery: &RawDelivery) -> Result<DeliveryPlan, DeliveryRefusal> {
    let answer = |result, body| Ok(DeliveryPlan::Answer(DeliveryReceipt { result, body: Some(body) }));
    let ParsedDelivery { request, identity, handshake } = delivery.parse().map_err(DeliveryRefusal::malformed)?;
    if let Some(body) = handshake {
        return answer(DeliveryResult::Handshake, body);
    }
    let rules =
        webhook.rules().map_err(|fault| DeliveryRefusal::unavailable(format!("the Webhook is invalid: {fault}")))?;
    let failed =
        |failure: RuleFailure| DeliveryRefusal::rule_failed(StatusCode::UNPROCESSABLE_ENTITY, failure.to_string());
    match rules.apply(&target.name, &request, &identity).map_err(failed)? {
        Some(effects) => Ok(DeliveryPlan::Store(PendingDelivery::new(&target.namespace, effects)?.into())),
        None => answer(DeliveryResult::Unmatched, json!({"matched": false})),
    }
}
