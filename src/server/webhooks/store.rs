//! Stores what a rule has made of a delivery: first the run, and then the event. Each is safe to repeat, so a delivery
//! that is cut off between the two is completed when it comes again.

use http::{StatusCode, header};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::json;

use super::answer::{DeliveryReceipt, DeliveryRefusal};
use crate::{
    api::Execution,
    controllers::webhook::DeliveryResult,
    engine::webhook::RuleEffects,
    runs::RunStarter,
    runtime::{AppendError, CheckedEvent, FIELD_MANAGER, client},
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
    /// Its template, if the rule has chosen its name. Another Execution of that name is a repeat only if it has this too.
    expected_template: Option<String>,
}

impl PendingDelivery {
    pub fn new(namespace: &str, effects: RuleEffects) -> Result<Self, DeliveryRefusal> {
        let RuleEffects { path: rule, name, is_named, start, event } = effects;
        let start = start.map(|execution| PendingRun {
            json: serde_json::to_vec(&execution).expect("an Execution has only strings as keys"),
            expected_template: execution.spec.template.filter(|_| is_named),
        });
        let event = event.map(CheckedEvent::new).transpose().map_err(|error| {
            DeliveryRefusal::rule_failed(StatusCode::UNPROCESSABLE_ENTITY, format!("{rule}.send.{error}"))
        })?;
        Ok(Self { rule, target: ObjectPath { namespace: namespace.to_owned(), name }, start, event })
    }

    pub async fn store(mut self, server: &ServerState) -> Result<DeliveryReceipt, DeliveryRefusal> {
        let mut result = DeliveryResult::Repeat;
        if let Some(run) = self.start.take() {
            result = self.start(server, run).await?;
        }
        if let Some(event) = self.event.take() {
            let sent = self.send(server, event).await?;
            // A run that this delivery has started may have ended before its event came.
            if result != DeliveryResult::Stored {
                result = sent;
            }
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
            // A quota or an admission policy. The sender should try again, and someone should look.
            Err(kube::Error::Api(status)) if status.code == 403 => {
                return Err(failed(StatusCode::SERVICE_UNAVAILABLE, &status.message));
            }
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 413 | 422) => {
                return Err(failed(StatusCode::UNPROCESSABLE_ENTITY, &status.message));
            }
            Err(error) => return Err(request_failed(&client::describe(&error))),
        }
        let Some(template) = run.expected_template else { return Ok(DeliveryResult::Repeat) };
        let existing = RunStarter::new(&server.client, namespace).get(name).await;
        match existing.map_err(|error| request_failed(&error.to_string()))? {
            Some(existing) if existing.template_name() == Some(template.as_str()) => Ok(DeliveryResult::Repeat),
            Some(_) => {
                let problem = format!("an Execution that does not run the template {template:?} has that name");
                Err(failed(StatusCode::CONFLICT, &problem))
            }
            None => Err(DeliveryRefusal::unavailable("the Execution has just been deleted; deliver it again")),
        }
    }

    async fn send(&self, server: &ServerState, event: CheckedEvent) -> Result<DeliveryResult, DeliveryRefusal> {
        let name = &self.target.name;
        match events::store(server, &self.target, None, event).await {
            Ok(appended) => Ok(if appended.is_new { DeliveryResult::Stored } else { DeliveryResult::Repeat }),
            Err(AppendError::Ended) => Ok(DeliveryResult::Ended),
            Err(AppendError::Request(kube::Error::Api(status))) if status.is_not_found() => {
                let message = format!("the Execution {name:?} does not exist yet; deliver it again");
                Err(DeliveryRefusal::new(DeliveryResult::NoExecution, StatusCode::SERVICE_UNAVAILABLE, message))
            }
            Err(error @ (AppendError::Request(_) | AppendError::Contended)) => {
                Err(DeliveryRefusal { result: DeliveryResult::Unavailable, error: error.into() })
            }
            Err(error) => {
                let ApiError { status, message } = error.into();
                let message = format!("{}.send: cannot send to {name:?}: {message}", self.rule);
                Err(DeliveryRefusal::rule_failed(status, message))
            }
        }
    }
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
