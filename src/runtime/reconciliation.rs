//! What a controller is handed for one drive of one object.

use std::{sync::Arc, task::Waker};

use jiff::Timestamp;

use super::{Cluster, Kind, Severity, WriteError, status::StatusWriter};
use crate::{
    api::{BackoffConfig, GaveUp, Stage},
    telemetry::{KindMetrics, Span},
};

pub struct Drive<'a, K> {
    /// The newest version that this process knows.
    pub object: Arc<K>,
    pub backoff_config: BackoffConfig,
    pub now: Timestamp,
    /// Whether the object's poll is due and has its turn in the lane.
    pub poll_turn: bool,
    /// Has the object driven again.
    pub waker: &'a Waker,
    pub cluster: &'a Cluster,
    pub metrics: &'a KindMetrics,
    pub span: Span,
    pub(super) writer: &'a mut StatusWriter<K>,
}

impl<K: Kind> Drive<'_, K> {
    /// Stores a decision, and only then tells people and metrics of it.
    pub async fn commit(
        &mut self,
        status: &K::Status,
        stage: Stage,
        gave_up: Option<GaveUp>,
    ) -> Result<(), WriteError> {
        self.object = self.writer.write(&self.cluster.client, &self.object, status).await?;
        self.metrics.drove(stage);
        if let Some((phase, reason)) = self.object.census() {
            self.span.set("redrive.phase", phase);
            self.span.set("redrive.reason", reason);
        }
        if let Some(gave_up) = gave_up {
            self.metrics.gave_up(gave_up.bound);
            let tombstone_message = self.object.standing().and_then(|standing| standing.tombstone_message());
            self.publish(Severity::Warning, "Tombstoned", tombstone_message.unwrap_or_default());
        }
        if stage == Stage::Resumed {
            self.publish(Severity::Normal, "Resumed", "the tombstone was dropped");
        }
        Ok(())
    }

    pub fn publish(&self, severity: Severity, reason: &'static str, note: &str) {
        self.cluster.publish(self.object.object_ref(&()), severity, reason, note);
    }
}
