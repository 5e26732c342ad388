//! Appends one event to an Execution's `spec.events`, exactly once and within the limits.
//!
//! The routes and `redrive send` share this. It reads the Execution, checks the event against it, and writes with a
//! precondition, so senders need no lock between them.

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    api::{Event, Execution},
    engine::sizes,
};

/// An append is tried again only when another replica or kubectl changed the spec under it.
const TRIES: usize = 10;

/// Why an event was not appended.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error("{field}: it must have 1 to {} characters", Event::MAX_NAME_CHARS)]
    BadLength { field: &'static str },
    #[error("data: it must be nested fewer than {} levels deep", sizes::JSON_DEPTH)]
    TooDeep,
    #[error("this URL is for an earlier Execution of this name")]
    WrongUid,
    #[error("the Execution has ended, and takes no new events")]
    Ended,
    #[error("an Execution holds at most {0}; send less data, or remove entries from spec.events")]
    Full(EventLimit),
    /// The API server refused the event, as an admission policy may. This holds its message.
    #[error("{0}")]
    Refused(String),
    #[error("the Execution kept changing; send the event again")]
    Contended,
    #[error(transparent)]
    Request(#[from] kube::Error),
}

/// The limit that one more event would exceed.
#[derive(Debug, thiserror::Error)]
pub enum EventLimit {
    #[error("{} events", Event::MAX_COUNT)]
    Count,
    #[error("{} KiB of events", sizes::EVENTS_BYTES / sizes::KIB)]
    EventBytes,
    #[error("{} KiB of spec", sizes::SPEC_BYTES / sizes::KIB)]
    SpecBytes,
}

/// Returns whether the event is new. If `uid` is given, only the Execution with that UID may receive it.
pub async fn append(api: &Api<Execution>, name: &str, uid: Option<&str>, event: &Event) -> Result<bool, AppendError> {
    check(event)?;
    let mut refused = None;
    for _ in 0..TRIES {
        let execution = api.get(name).await?;
        if uid.is_some_and(|uid| execution.metadata.uid.as_deref() != Some(uid)) {
            return Err(AppendError::WrongUid);
        }
        let version = (execution.metadata.uid.clone(), execution.metadata.generation);
        if let Some((_, message)) = refused.take_if(|(tried, _)| *tried == version) {
            // There was no race, so it was the event that the API server refused, as by an admission policy.
            return Err(AppendError::Refused(message));
        }
        if execution.spec.events.iter().any(|stored| stored.id == event.id) || was_taken(&execution, event) {
            return Ok(false);
        }
        check_room(&execution, event)?;
        // The precondition is the generation, not the resourceVersion: status writes do not touch what was checked.
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": execution.metadata.uid},
            {"op": "test", "path": "/metadata/generation", "value": execution.metadata.generation},
            {"op": "add", "path": "/spec/events/-", "value": event},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let params = PatchParams { field_manager: Some("redrive-events".to_owned()), ..PatchParams::default() };
        match api.patch_metadata(name, &params, &patch).await {
            Ok(_) => return Ok(true),
            Err(kube::Error::Api(status)) if status.code == 422 => refused = Some((version, status.message)),
            Err(error) => return Err(error.into()),
        }
    }
    Err(AppendError::Contended)
}

fn check(event: &Event) -> Result<(), AppendError> {
    for (field, value) in [("id", Some(&event.id)), ("type", Some(&event.type_)), ("prev", event.prev.as_ref())] {
        if value.is_some_and(|value| !(1..=Event::MAX_NAME_CHARS).contains(&value.chars().count())) {
            return Err(AppendError::BadLength { field });
        }
    }
    // The event itself is one level more when it becomes a step's output.
    if event.data.as_ref().is_some_and(|data| sizes::depth(data) >= sizes::JSON_DEPTH) {
        return Err(AppendError::TooDeep);
    }
    Ok(())
}

/// Whether a step has already taken this event. It may have been removed from the spec since.
fn was_taken(execution: &Execution, event: &Event) -> bool {
    execution.status.iter().flat_map(|status| status.taken_events()).any(|id| id == event.id)
}

fn check_room(execution: &Execution, event: &Event) -> Result<(), AppendError> {
    if execution.has_ended() {
        return Err(AppendError::Ended);
    }
    let spec = &execution.spec;
    let bytes = sizes::stored_bytes(event) + r#","events":[]"#.len();
    let limit = if spec.events.len() >= Event::MAX_COUNT {
        EventLimit::Count
    } else if sizes::stored_bytes(&spec.events) + bytes > sizes::EVENTS_BYTES {
        EventLimit::EventBytes
    } else if sizes::spec_bytes(execution) + bytes > sizes::SPEC_BYTES {
        EventLimit::SpecBytes
    } else {
        return Ok(());
    };
    Err(AppendError::Full(limit))
}
