//! Kubernetes Events, for people. Nothing depends on one arriving, so none is tried twice.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};

use super::{Cluster, client};
use crate::api::text;

/// The API server takes a note of at most 1 KiB.
const NOTE_BYTES: usize = 1000;
/// The recorder names an Event after its object and adds 17 characters, and a name may have 253.
const OBJECT_NAME_BYTES: usize = 236;

impl Cluster {
    /// Logs the note, and publishes it in the background.
    pub(super) fn publish(&self, mut regarding: ObjectReference, type_: EventType, reason: &'static str, note: &str) {
        let note = text::excerpt(note, NOTE_BYTES);
        match type_ {
            EventType::Normal => tracing::info!(reason, "{note}"),
            EventType::Warning => tracing::warn!(reason, "{note}"),
        }
        if let Some(name) = &mut regarding.name {
            name.truncate(name[..name.floor_char_boundary(OBJECT_NAME_BYTES)].trim_end_matches(['.', '-']).len());
        }
        // A recorder that lived longer would fold a second Event with this reason into the first, and keep the first
        // one's note. A second tombstone would then show the cause of the earlier one.
        let reporter =
            Reporter { controller: "redrive.dev/operator".to_owned(), instance: Some(self.identity.clone()) };
        let recorder = Recorder::new(self.client.clone(), reporter);
        let event =
            Event { type_, reason: reason.to_owned(), note: Some(note), action: "Drive".to_owned(), secondary: None };
        self.shutdown.spawn(async move {
            if let Err(error) = recorder.publish(&event, &regarding).await {
                tracing::warn!(reason, error = client::describe(&error), "cannot publish an Event");
            }
        });
    }
}
