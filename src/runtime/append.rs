//! Appends one event to an Execution's `spec.events`, exactly once and within the limits.
//!
//! The routes and `redrive send` share this. It reads the Execution, checks the event against it, and writes with a
//! precondition, so senders need no lock between them.
//!
//! An event for an Execution that has been retried goes to its successor.
//!
//! A CloudEvent is identified by its source and its id together, but steps, `prev` and status know only ids. So the first
//! source to use an id keeps it, and another source's event with that id is stored under a qualified id: the id, `@`, and a
//! hash of the source. An event without a source counts as the same as any other with its id.

use std::collections::HashSet;

use http::header;
use kube::{Api, ResourceExt};
use serde::{Serialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};
use sha2::{Digest, Sha256};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{
    api::{Event, Execution},
    engine::{self, EventOrigin, EventRefusal, sizes},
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
    /// The steps that wait for it will not have it, as when its data does not fit their `schema`.
    #[error(transparent)]
    Misfit(#[from] EventRefusal),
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

/// An event that is within the limits on its fields. It serializes like an [`Event`], but holds its data as text, which
/// can be a seventieth of the parsed size, since it may have to wait for its turn.
#[derive(Clone, Serialize)]
pub struct CheckedEvent {
    id: String,
    #[serde(rename = "type")]
    type_: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prev: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
    #[serde(skip)]
    origin: EventOrigin,
}

/// The result of an append.
pub struct Appended {
    /// The id under which the event is stored.
    pub id: String,
    /// False if the event had been stored before.
    pub is_new: bool,
    /// Whether what had been stored under this id is an event of another type, and so no true repeat.
    pub has_other_type: bool,
}

impl CheckedEvent {
    pub fn new(event: Event) -> Result<Self, AppendError> {
        let Event { id, type_, source, prev, data, query, by } = event;
        for (field, value) in [("id", Some(&id)), ("type", Some(&type_)), ("prev", prev.as_ref())] {
            if value.is_some_and(|value| !(1..=Event::MAX_NAME_CHARS).contains(&value.chars().count())) {
                return Err(AppendError::BadLength { field });
            }
        }
        // The event itself is one level more when it becomes a step's output.
        if data.as_ref().is_some_and(|data| sizes::depth(data) >= sizes::JSON_DEPTH) {
            return Err(AppendError::TooDeep);
        }
        let data = data.as_ref().map(serde_json::value::to_raw_value).transpose().map_err(kube::Error::SerdeError)?;
        let query = query.as_ref().map(serde_json::value::to_raw_value).transpose().map_err(kube::Error::SerdeError)?;
        // A source is a URI of any length, so a long one is shortened rather than refused.
        let source = source.filter(|source| !source.is_empty()).map(|source| match source.chars().count() {
            ..=Event::MAX_NAME_CHARS => source,
            _ => with_hash(&source, &[&source]),
        });
        Ok(Self { id, type_, source, prev, data, query, by, origin: EventOrigin::Json })
    }

    pub fn sent_by(self, by: Option<String>) -> Self {
        Self { by, ..self }
    }

    pub fn with_origin(self, origin: EventOrigin) -> Self {
        Self { origin, ..self }
    }

    /// This event as the steps of this Execution want it, if they will have it.
    fn accepted_by(self, execution: &Execution) -> Result<Self, AppendError> {
        if !self.origin.is_checked_by(execution) {
            return Ok(self);
        }
        let accept = || {
            let event = serde_json::to_vec(&self)
                .and_then(|text| serde_json::from_slice(&text))
                .map_err(kube::Error::SerdeError)?;
            Self::new(engine::accept_event(execution, event, &self.origin)?)
        };
        // This compiles the steps, which must not hold up the operator's other work. The command line has only one thread.
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(accept),
            _ => accept(),
        }
    }

    /// The id that this event's source gets in place of `id`, when another source has used `id` first.
    fn qualified(&self, id: &str) -> Option<String> {
        Some(with_hash(id, &[self.source.as_ref()?, id]))
    }

    /// This event as it is stored, or is to be stored, in this Execution.
    fn for_execution(&self, execution: &Execution) -> Self {
        let mut event = self.clone();
        let is_others = |id| source_of(execution, id).is_some_and(|source| Some(source) != self.source.as_deref());
        if let Some(qualified) = self.qualified(&self.id)
            && (holds(execution, &qualified) || is_others(&self.id))
        {
            event.id = qualified;
        }
        // `prev` means the sender's own event if it has one of that id. Otherwise it may name anyone's.
        if let Some(own) = self.prev.as_ref().and_then(|prev| self.qualified(prev)).filter(|own| holds(execution, own))
        {
            event.prev = Some(own);
        }
        event
    }
}

/// As much of `text` as fits in a name, then `@` and a hash of `parts`.
fn with_hash(text: &str, parts: &[&str]) -> String {
    let hash = hex::encode(&Sha256::digest(json!(parts).to_string())[..8]);
    let kept: String = text.chars().take(Event::MAX_NAME_CHARS - 1 - hash.len()).collect();
    format!("{kept}@{hash}")
}

/// Whether the event with this id has arrived. One that a step has taken may have been removed from the spec since.
fn holds(execution: &Execution, id: &str) -> bool {
    execution.spec.events.iter().any(|stored| stored.id == id)
        || execution.status.iter().flat_map(|status| status.taken_events()).any(|taken| taken == id)
}

/// The source of the event with this id, if it has arrived and its source is known. Once the event has been removed
/// from the spec, only the output of the step that took it can tell.
fn source_of<'a>(execution: &'a Execution, id: &str) -> Option<&'a str> {
    if let Some(stored) = execution.spec.events.iter().find(|stored| stored.id == id) {
        return stored.source.as_deref();
    }
    let status = execution.status.as_ref()?;
    let (key, _) = status.work().find(|(_, step)| step.event_id.as_deref() == Some(id))?;
    let of_step = execution.stored_steps().get(key.step)?.output.as_ref()?;
    // The output of a `forEach` is the list of its items' outputs.
    let event = key.item.map_or(of_step, |item| &of_step[item]);
    event["source"].as_str().filter(|_| event["id"] == id)
}

/// Passes on to an Execution's successor the events that were written to it after the successor had copied them.
pub async fn forward_events(api: &Api<Execution>, source: &Execution) -> Result<(), AppendError> {
    let Some(successor) = successor_of(api, source).await? else { return Ok(()) };
    for event in source.spec.events.iter().filter(|event| !holds(&successor, &event.id)) {
        let event = CheckedEvent::new(event.clone())?.with_origin(EventOrigin::Forwarded);
        append(api, &successor.name_any(), successor.uid().as_deref(), &event).await?;
    }
    Ok(())
}

/// Appends the event unless it is there already. If `uid` is given, only the Execution with that UID, or one that has
/// taken its place, may receive it.
pub async fn append(
    api: &Api<Execution>,
    name: &str,
    uid: Option<&str>,
    event: &CheckedEvent,
) -> Result<Appended, AppendError> {
    let mut refused = None;
    for _ in 0..TRIES {
        let execution = recipient(api, name, uid, |it| holds(it, &event.for_execution(it).id)).await?;
        let version = (execution.metadata.uid.clone(), execution.metadata.generation);
        if let Some((_, message)) = refused.take_if(|(tried, _)| *tried == version) {
            // There was no race, so it was the event that the API server refused, as by an admission policy.
            return Err(AppendError::Refused(message));
        }
        let event = event.for_execution(&execution);
        if holds(&execution, &event.id) {
            let has_other_type = execution.spec.events.iter().any(|it| it.id == event.id && it.type_ != event.type_);
            return Ok(Appended { id: event.id, is_new: false, has_other_type });
        }
        if execution.has_ended() {
            return Err(AppendError::Ended);
        }
        let event = event.accepted_by(&execution)?;
        check_room(&execution, &event)?;
        let request = patch_request(api, &execution, &event)?;
        // A parsed Execution can be large, and the write can be slow.
        drop(execution);
        match api.clone().into_client().request::<IgnoredAny>(request).await {
            Ok(_) => return Ok(Appended { id: event.id, is_new: true, has_other_type: false }),
            Err(kube::Error::Api(status)) if status.code == 422 => refused = Some((version, status.message)),
            Err(error) => return Err(error.into()),
        }
    }
    Err(AppendError::Contended)
}

/// The Execution that an event for this one goes to: the last in its line of retries, or an earlier one at which to stop.
pub async fn recipient(
    api: &Api<Execution>,
    name: &str,
    uid: Option<&str>,
    stops_at: impl Fn(&Execution) -> bool,
) -> Result<Execution, AppendError> {
    let mut execution = api.get(name).await?;
    if uid.is_some_and(|uid| execution.metadata.uid.as_deref() != Some(uid)) {
        return Err(AppendError::WrongUid);
    }
    // Annotations that were written by hand could lead in a circle.
    let mut passed = HashSet::new();
    while !stops_at(&execution)
        && passed.insert(execution.uid())
        && let Some(successor) = successor_of(api, &execution).await?
    {
        execution = successor;
    }
    Ok(execution)
}

/// The Execution that has taken this one's place, if there is one and it still exists.
async fn successor_of(api: &Api<Execution>, source: &Execution) -> kube::Result<Option<Execution>> {
    let Some(name) = source.successor() else { return Ok(None) };
    Ok(api.get_opt(name).await?.filter(|successor| successor.is_successor_of(source)))
}

/// A JSON Patch that adds the event if the spec is still as it was read. kube's typed patch would need the data parsed.
fn patch_request(
    api: &Api<Execution>,
    execution: &Execution,
    event: &CheckedEvent,
) -> kube::Result<http::Request<Vec<u8>>> {
    // The precondition is the generation, not the resourceVersion: status writes do not touch what was checked.
    let same_uid = json!({"op": "test", "path": "/metadata/uid", "value": execution.metadata.uid});
    let same_spec = json!({"op": "test", "path": "/metadata/generation", "value": execution.metadata.generation});
    let event = serde_json::to_string(event).map_err(kube::Error::SerdeError)?;
    let operations =
        format!(r#"[{same_uid}, {same_spec}, {{"op": "add", "path": "/spec/events/-", "value": {event}}}]"#);
    let name = execution.name_any();
    http::Request::patch(format!("{}/{name}?fieldManager=redrive-events", api.resource_url()))
        .header(header::CONTENT_TYPE, "application/json-patch+json")
        .header(header::ACCEPT, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
        .body(operations.into_bytes())
        .map_err(kube::Error::HttpError)
}

/// Whether the Execution can hold this event too.
pub fn check_room(execution: &Execution, event: &CheckedEvent) -> Result<(), AppendError> {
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
