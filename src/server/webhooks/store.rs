//! Stores what a rule has made of a delivery, in one write: a new run together with its event, or else the event for a run
//! that exists. So a delivery is never half stored, and is safe to repeat.

use http::{StatusCode, header};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::json;

use super::answer::{DeliveryReceipt, DeliveryRefusal};
use crate::{
    api::Execution,
    controllers::webhook::DeliveryResult,
    engine::{steps::resource::is_from_admission_control, webhook::RuleEffects},
    runs::RunStarter,
    runtime::{AppendError, CheckedEvent, FIELD_MANAGER, check_room, client},
    server::{ApiError, ObjectPath, ServerState, events},
};

/// The effects of a rule, held as text. Parsed JSON is many times larger, and they may have to wait for their turn.
pub struct PendingDelivery {
    rule: String,
    target: ObjectPath,
    start: Option<PendingRun>,
    event: Option<CheckedEvent>,
}

/// An Execution that is to be created.
struct PendingRun {
    json: Vec<u8>,
    /// Another Execution of its name is a repeat only if it has this template too.
    template: String,
}

impl PendingDelivery {
    pub fn new(namespace: &str, effects: RuleEffects) -> Result<Self, DeliveryRefusal> {
        let RuleEffects { path: rule, name, mut start, event } = effects;
        let refused = |status, problem| DeliveryRefusal::rule_failed(status, format!("{rule}.send{problem}"));
        let checked = event.clone().map(CheckedEvent::new).transpose();
        let checked = checked.map_err(|error| refused(StatusCode::UNPROCESSABLE_ENTITY, format!(".{error}")))?;
        if let Some((execution, checked)) = start.as_mut().zip(checked.as_ref()) {
            check_room(execution, checked).map_err(|_| {
                let problem =
                    ": its data and start.params are too large together; pass on only the fields that are needed";
                refused(StatusCode::PAYLOAD_TOO_LARGE, problem.to_owned())
            })?;
            execution.spec.events.extend(event);
        }
        let start = start.map(|execution| PendingRun {
            json: serde_json::to_vec(&execution).expect("an Execution has only strings as keys"),
            template: execution.spec.template.unwrap_or_default(),
        });
        Ok(Self { rule, target: ObjectPath { namespace: namespace.to_owned(), name }, start, event: checked })
    }

    pub async fn store(mut self, server: &ServerState) -> Result<DeliveryReceipt, DeliveryRefusal> {
        let mut result = DeliveryResult::Repeat;
        if let Some(run) = self.start.take() {
            result = self.start(server, run).await?;
        }
        if let Some(event) = self.event.take().filter(|_| result != DeliveryResult::Stored) {
            result = self.send(server, event).await?;
        }
        let mut body = json!({"execution": self.target.name});
        if result == DeliveryResult::Ended {
            body["ended"] = true.into();
        }
        Ok(DeliveryReceipt { result, body: Some(body) })
    }

    async fn start(&self, server: &ServerState, run: PendingRun) -> Result<DeliveryResult, DeliveryRefusal> {
        let ObjectPath { namespace, name } = &self.target;
        let failed = |status, problem: &str| {
            DeliveryRefusal::rule_failed(status, format!("{}.start: cannot start {name:?}: {problem}", self.rule))
        };
        let _slot = server.webhooks.starts.acquire(namespace).await;
        match create(server, namespace, run.json).await {
            Ok(()) => return Ok(DeliveryResult::Stored),
            Err(kube::Error::Api(status)) if status.code == 409 && status.reason == "AlreadyExists" => {}
            Err(kube::Error::Api(status)) if is_forbidden(&status) => {
                return Err(failed(StatusCode::SERVICE_UNAVAILABLE, &status.message));
            }
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 413 | 422) => {
                return Err(failed(StatusCode::UNPROCESSABLE_ENTITY, &status.message));
            }
            Err(error) => return Err(request_failed(&client::describe(&error))),
        }
        let template = run.template;
        let existing = RunStarter::new(&server.client, namespace).get(name).await;
        match existing.map_err(|error| request_failed(&error.to_string()))? {
            Some(existing) if existing.template_name() == Some(template.as_str()) => Ok(DeliveryResult::Repeat),
            Some(_) => {
                let problem = format!(
                    "an Execution that does not run the template {template:?} has that name; \
                     set start.name or deliveryId so that the two differ"
                );
                Err(failed(StatusCode::CONFLICT, &problem))
            }
            None => Err(DeliveryRefusal::unavailable("the Execution has just been deleted; deliver it again")),
        }
    }

    async fn send(&self, server: &ServerState, event: CheckedEvent) -> Result<DeliveryResult, DeliveryRefusal> {
        let name = &self.target.name;
        let failed = |status, problem: &str| {
            DeliveryRefusal::rule_failed(status, format!("{}.send: cannot send to {name:?}: {problem}", self.rule))
        };
        match events::store(server, &self.target, None, event).await {
            Ok(appended) if appended.has_other_type => {
                let problem = "a delivery with the same id has become an event of another type; set deliveryId";
                Err(failed(StatusCode::CONFLICT, problem))
            }
            Ok(appended) => Ok(if appended.is_new { DeliveryResult::Stored } else { DeliveryResult::Repeat }),
            Err(AppendError::Ended) => Ok(DeliveryResult::Ended),
            Err(AppendError::Request(kube::Error::Api(status))) if status.is_not_found() => {
                let message = format!("the Execution {name:?} does not exist yet; deliver it again");
                Err(DeliveryRefusal::new(DeliveryResult::NoExecution, StatusCode::SERVICE_UNAVAILABLE, message))
            }
            Err(AppendError::Request(kube::Error::Api(status))) if is_forbidden(&status) => {
                Err(failed(StatusCode::SERVICE_UNAVAILABLE, &status.message))
            }
            Err(AppendError::Refused(message)) if is_from_admission_control(&message) => {
                Err(failed(StatusCode::SERVICE_UNAVAILABLE, &message))
            }
            Err(error @ (AppendError::Request(_) | AppendError::Contended)) => {
                Err(DeliveryRefusal { result: DeliveryResult::Unavailable, error: error.into() })
            }
            Err(error) => {
                let ApiError { status, message } = error.into();
                Err(failed(status, &message))
            }
        }
    }
}

/// Whether a quota, RBAC or an admission policy stands in the way. The sender should try again, and someone should look.
fn is_forbidden(status: &kube::core::Status) -> bool {
    status.code == 403 || is_from_admission_control(&status.message)
}

async fn create(server: &ServerState, namespace: &str, json: Vec<u8>) -> kube::Result<()> {
    let collection = Execution::url_path(&(), Some(namespace));
    let request = http::Request::post(format!("{collection}?fieldManager={FIELD_MANAGER}"))
        .header(header::CONTENT_TYPE, "application/json")
        // We know the rest.
        .header(header::ACCEPT, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
        .body(json);
    server.client.request::<IgnoredAny>(request.map_err(kube::Error::HttpError)?).await.map(drop)
}

fn request_failed(error: &str) -> DeliveryRefusal {
    tracing::warn!(error, "a route's request to the API server failed");
    DeliveryRefusal::unavailable("the operator's request to the API server failed; deliver it again")
}
