//! Kubernetes Events, for people. Nothing depends on one arriving, so none is tried twice.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams, core::ObjectMeta};

use super::{Cluster, client};
use crate::api::text;

#[derive(Clone, Copy, Debug)]
pub enum Severity {
    Normal,
    Warning,
}

impl Cluster {
    /// Logs the news, and publishes it in the background.
    pub(super) fn publish(&self, regarding: ObjectReference, severity: Severity, reason: &'static str, note: &str) {
        // The API server takes a note of at most 1 KiB.
        let note = text::excerpt(note, 1000);
        match severity {
            Severity::Normal => tracing::info!(reason, "{note}"),
            Severity::Warning => tracing::warn!(reason, "{note}"),
        }
        let api = Api::<Event>::namespaced(self.client.clone(), regarding.namespace.as_deref().unwrap_or_default());
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("redrive-".to_owned()), ..ObjectMeta::default() },
            regarding: Some(regarding),
            type_: Some(format!("{severity:?}")),
            reason: Some(reason.to_owned()),
            note: Some(note),
            action: Some("Drive".to_owned()),
            event_time: Some(MicroTime(super::now())),
            reporting_controller: Some("redrive.dev/operator".to_owned()),
            reporting_instance: Some(self.identity.clone()),
            ..Event::default()
        };
        self.shutdown.spawn(async move {
            if let Err(error) = api.create(&PostParams::default(), &event).await {
                tracing::warn!(reason, error = client::describe(&error), "cannot publish an Event");
            }
        });
    }
}
