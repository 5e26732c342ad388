//! The optional history: each Execution that ends is written to PostgreSQL, and can be found there after its deletion.
//!
//! Nothing about it is kept in status, because that would cost each run another write. Instead, the watch hands every
//! ended Execution to a backlog in memory, and a task writes the backlog in batches. The operator deletes only what the
//! watch has brought and the backlog no longer holds. After a crash the watch lists all Executions again, so the backlog
//! is whole before anything is deleted.

mod backlog;
mod database;
mod labels;
mod query;
mod recorder;
mod rows;
mod search;

use std::{sync::Arc, task::Waker};

use kube::{Resource, ResourceExt};

use self::{backlog::RecordingBacklog, database::HistoryDatabase, recorder::RecorderMetrics};
pub use self::{
    database::HistoryError,
    query::{InvalidQuery, MAX_PAGE, OutcomeCount, OutcomeQuery, RunCursor, RunEntry, RunPage, RunQuery, parse_since},
};
use crate::{
    api::{Duration, Execution},
    runtime::{self, Cluster, IndexGuard},
    telemetry::Metrics,
};

/// The header in which a token reaches the operator through the API server's proxy, which removes `Authorization`.
pub const TOKEN_HEADER: &str = "x-redrive-token";

/// The operator's flags that concern the history.
pub struct HistoryConfig {
    pub secret: String,
    /// Zero keeps runs for ever.
    pub retention: Duration,
    /// The namespaces that this operator serves; empty for all. Other releases may share the database.
    pub namespaces: Vec<String>,
}

/// The history, as the controllers and the routes use it.
pub struct RunHistory {
    config: HistoryConfig,
    cluster: Cluster,
    database: HistoryDatabase,
    backlog: RecordingBacklog,
    metrics: RecorderMetrics,
}

/// Stands for a deletion that must wait. Its waker is woken, for as long as this lives, when it is worth asking again.
pub struct DeletionWait {
    _watch: IndexGuard<()>,
}

impl RunHistory {
    pub fn new(config: HistoryConfig, cluster: &Cluster, metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            database: HistoryDatabase::new(cluster.client.clone(), config.secret.clone()),
            backlog: RecordingBacklog::new(metrics),
            metrics: RecorderMetrics::new(metrics),
            cluster: cluster.clone(),
            config,
        })
    }

    /// Takes note of one version of an Execution, as the watch brings it.
    pub fn note(&self, execution: &Execution) {
        let Some(finished_at) = execution.status.as_ref().and_then(|status| status.finished_at) else { return };
        // A run past the retention would only be removed again.
        if self.config.retention.is_zero() || self.config.retention.after(finished_at) > runtime::now() {
            let namespace = execution.namespace().unwrap_or_default();
            let is_listed = self.cluster.lists.is_under_way(&Execution::kind(&()), &namespace);
            self.backlog.add(execution, is_listed);
        }
    }

    /// Says whether the deletion of an ended Execution must wait, because it or one of its descendants, which go with it,
    /// is not recorded yet. The caller must have its ended version from the watch.
    pub fn holds_deletion(&self, namespace: &str, uid: &str, waker: &Waker) -> Option<DeletionWait> {
        // A list that is under way may have brought a parent, and not yet its children.
        let list = self.cluster.lists.wait(&Execution::kind(&()), namespace, waker);
        list.or_else(|| self.backlog.wait(namespace, uid, waker)).map(|watch| DeletionWait { _watch: watch })
    }
}
