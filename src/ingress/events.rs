//! The events route: appends one event to an Execution's chain.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Path, Request, State},
};
use http::StatusCode;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Ingress, Refusal, Target, auth, cloud_event};
use crate::{
    api::{Event, Execution},
    workflow::limits,
};

/// An append is tried again only when another replica or kubectl changed the spec under it.
const TRIES: usize = 10;

pub async fn append(
    State(ingress): State<Arc<Ingress>>,
    Extension(peer): Extension<IpAddr>,
    Path(target): Path<Target>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let headers = request.headers().clone();
    let token = auth::bearer_token(&headers)?;
    ingress.check(&target)?;
    ingress.gatekeeper.admit::<Execution>(peer, token, &target, async { false }).await?;
    ingress.gatekeeper.throttle(&target)?;
    let event = cloud_event::read(&headers, &super::body(request, limits::EVENTS_BYTES).await?)?;
    store(&ingress, &target, None, event).await
}

/// `uid` is that of the only Execution that the sender may append to, if there is only one.
pub async fn store(
    ingress: &Ingress,
    target: &Target,
    uid: Option<&str>,
    event: Event,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let api = Api::<Execution>::namespaced(ingress.client.clone(), &target.namespace);
    let _turn = ingress.appends.acquire(&format!("{}/{}", target.namespace, target.name)).await;
    let mut refused = None;
    for _ in 0..TRIES {
        let execution = api.get(&target.name).await?;
        if uid.is_some_and(|uid| execution.metadata.uid.as_deref() != Some(uid)) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "this URL is for an earlier Execution of this name"));
        }
        let version = (execution.metadata.uid.clone(), execution.metadata.generation);
        if let Some((_, message)) = refused.take_if(|(tried, _)| *tried == version) {
            // There was no race, so it was the event that the API server refused, as by an admission policy.
            return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, message));
        }
        if execution.spec.events.iter().any(|stored| stored.id == event.id) || was_taken(&execution, &event) {
            return Ok((StatusCode::OK, Json(json!({"id": event.id, "duplicate": true}))));
        }
        check_room(&execution, &event)?;
        // The generation and not the resourceVersion: status writes do not touch what was checked.
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": execution.metadata.uid},
            {"op": "test", "path": "/metadata/generation", "value": execution.metadata.generation},
            {"op": "add", "path": "/spec/events/-", "value": event},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let params = PatchParams { field_manager: Some("redrive-events".to_owned()), ..PatchParams::default() };
        match api.patch_metadata(&target.name, &params, &patch).await {
            Ok(_) => return Ok((StatusCode::CREATED, Json(json!({"id": event.id, "duplicate": false})))),
            Err(kube::Error::Api(status)) if status.code == 422 => refused = Some((version, status.message)),
            Err(error) => return Err(error.into()),
        }
    }
    Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the Execution kept changing; send the event again"))
}

/// A taken event may have been removed from the spec since.
fn was_taken(execution: &Execution, event: &Event) -> bool {
    execution.status.iter().flat_map(|status| status.taken_events()).any(|id| id == event.id)
}

fn check_room(execution: &Execution, event: &Event) -> Result<(), Refusal> {
    if execution.has_ended() {
        return Err(Refusal::new(StatusCode::CONFLICT, "the Execution has ended, and takes no new events"));
    }
    let spec = &execution.spec;
    let bytes = limits::stored_bytes(event) + r#","events":[]"#.len();
    let limit = if spec.events.len() >= Event::MAX_COUNT {
        format!("{} events", Event::MAX_COUNT)
    } else if limits::stored_bytes(&spec.events) + bytes > limits::EVENTS_BYTES {
        format!("{} KiB of events", limits::EVENTS_BYTES / limits::KIB)
    } else if limits::spec_bytes(execution) + bytes > limits::SPEC_BYTES {
        format!("{} KiB of spec", limits::SPEC_BYTES / limits::KIB)
    } else {
        return Ok(());
    };
    let message = format!("an Execution holds at most {limit}; send less data, or remove entries from spec.events");
    Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}
