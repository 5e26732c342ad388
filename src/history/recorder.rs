//! The leader's task that writes the backlog to the database, and removes what is past the retention.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::Api;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::Type;

use super::{
    HistoryError, RunHistory,
    backlog::UnrecordedRun,
    database::{SqlParams, WRITE_TIMEOUT},
    rows::{self, RunRows},
};
use crate::{
    api::{self, Execution},
    runtime::{self, Stored},
    telemetry::Metrics,
};

/// How long a run waits for others to share its statement.
const BATCH_WINDOW: Duration = Duration::from_millis(500);
const BATCH_RUNS: usize = 200;
const BATCH_BYTES: usize = 4 << 20;
const READS_AT_ONCE: usize = 4;
/// The waits after a failure double from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// How long a run that the database has refused waits for its next try.
const REFUSED_WAIT: api::Duration = api::Duration::from_secs(60);
const PRUNE_EVERY: Duration = Duration::from_secs(600);
/// Few enough for one statement to end well within its timeout.
const PRUNED_AT_ONCE: i64 = 2000;

/// The counters of the recorder.
pub struct RecorderMetrics {
    recorded: Counter,
    failures: Counter,
}

impl RecorderMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            recorded: metrics.register(
                "redrive_history_recorded",
                "Executions written to the history",
                Counter::default(),
            ),
            failures: metrics.register(
                "redrive_history_failures",
                "Writes to the history that failed",
                Counter::default(),
            ),
        }
    }
}

impl RunHistory {
    /// Never returns. It begins by pruning, which creates the tables, and shows a wrong Secret before any run has ended.
    pub async fn keep_recording(self: Arc<Self>) {
        let mut prune_at = Instant::now();
        let mut wait = FIRST_WAIT;
        loop {
            match self.take_turn(&mut prune_at).await {
                Ok(has_more) => {
                    wait = FIRST_WAIT;
                    if !has_more {
                        _ = timeout(REFUSED_WAIT.into(), self.backlog.added.notified()).await;
                        sleep(BATCH_WINDOW).await;
                    }
                }
                Err(error) => {
                    self.metrics.failures.inc();
                    tracing::warn!(%error, ?wait, "cannot write the history; deletions wait until it can");
                    sleep(wait).await;
                    wait = LONGEST_WAIT.min(wait * 2);
                }
            }
        }
    }

    /// Records one batch, and prunes one if that is due. Returns whether there is more to do at once.
    async fn take_turn(&self, prune_at: &mut Instant) -> Result<bool, HistoryError> {
        // A replica that may have been replaced could overwrite a newer version with an older one.
        if self.cluster.lease_guard.check().is_err() {
            return Ok(false);
        }
        let batch = self.backlog.first(BATCH_RUNS, runtime::now());
        let is_full = batch.len() == BATCH_RUNS;
        self.record(batch).await?;
        if *prune_at <= Instant::now() && self.prune().await? < PRUNED_AT_ONCE {
            *prune_at = Instant::now() + PRUNE_EVERY;
        }
        Ok(is_full || *prune_at <= Instant::now())
    }

    async fn record(&self, batch: Vec<Arc<UnrecordedRun>>) -> Result<(), HistoryError> {
        let stored = self.stored_versions(&batch).await?;
        let (recorded, new): (Vec<_>, _) =
            batch.into_iter().partition(|run| stored.get(&run.uid) == Some(&run.resource_version));
        recorded.into_iter().for_each(|run| self.backlog.remove(&run));

        let mut found = stream::iter(new).map(|run| async { (self.rows_of(&run).await, run) }).buffered(READS_AT_ONCE);
        let (mut gathered, mut bytes) = (Vec::new(), 0);
        while let Some((rows, run)) = found.next().await {
            match rows {
                Ok(Some(rows)) => {
                    bytes += rows.bytes();
                    gathered.push((rows, run));
                }
                // Someone else has deleted it.
                Ok(None) => self.backlog.remove(&run),
                Err(error) => self.put_off(&run, &error, api::Duration::from(LONGEST_WAIT)),
            }
            if bytes >= BATCH_BYTES {
                self.write(&std::mem::take(&mut gathered)).await?;
                bytes = 0;
            }
        }
        self.write(&gathered).await
    }

    /// The recorded versions of those runs that would have to be read again, by UID.
    async fn stored_versions(&self, batch: &[Arc<UnrecordedRun>]) -> Result<HashMap<String, String>, HistoryError> {
        let uids = Vec::from_iter(batch.iter().filter(|run| run.json.is_none()).map(|run| run.uid.clone()));
        if uids.is_empty() {
            return Ok(HashMap::new());
        }
        let mut params = SqlParams::default();
        params.add(uids, Type::TEXT_ARRAY);
        let sql = "SELECT uid, coalesce(resource_version, '') FROM redrive_executions WHERE uid = ANY($1)";
        let rows = self.database.query(sql, &params, WRITE_TIMEOUT).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    async fn rows_of(&self, run: &UnrecordedRun) -> Result<Option<RunRows>, HistoryError> {
        if let Some(json) = &run.json {
            return Ok(Some(RunRows::of(&serde_json::from_str(json)?, json.clone())));
        }
        let api = Api::<Stored<Execution>>::namespaced(self.cluster.client.clone(), &run.namespace);
        let stored = api.get_opt(&run.name).await.map_err(|error| HistoryError::Cluster(error.into()))?;
        let execution = stored.and_then(|stored| stored.open().ok());
        let execution = execution.filter(|it| it.metadata.uid.as_ref() == Some(&run.uid) && it.has_ended());
        execution.map(|execution| Ok(RunRows::of(&execution, serde_json::to_string(&execution)?))).transpose()
    }

    /// If the database refuses the batch for its data, each run is written alone, so that only the one at fault waits.
    async fn write(&self, batch: &[(RunRows, Arc<UnrecordedRun>)]) -> Result<(), HistoryError> {
        match self.write_together(batch).await {
            Err(error) if error.is_about_data() => {}
            written => return written,
        }
        for one in batch.chunks(1) {
            match self.write_together(one).await {
                Err(error) if error.is_about_data() => self.put_off(&one[0].1, &error, REFUSED_WAIT),
                written => written?,
            }
        }
        Ok(())
    }

    async fn write_together(&self, batch: &[(RunRows, Arc<UnrecordedRun>)]) -> Result<(), HistoryError> {
        if !batch.is_empty() {
            let (sql, params) = rows::upsert(batch.iter().map(|(rows, _)| rows));
            self.database.query(sql, &params, WRITE_TIMEOUT).await?;
            self.metrics.recorded.inc_by(batch.len() as u64);
            batch.iter().for_each(|(_, run)| self.backlog.remove(run));
        }
        Ok(())
    }

    fn put_off(&self, run: &UnrecordedRun, error: &HistoryError, wait: api::Duration) {
        self.metrics.failures.inc();
        tracing::warn!(%error, namespace = run.namespace, name = run.name, "cannot record this run; trying again later");
        self.backlog.put_off(run, wait.after(runtime::now()));
    }

    /// Removes some of the runs that are past the retention, and returns how many.
    async fn prune(&self) -> Result<i64, HistoryError> {
        let retention = Duration::from(self.config.retention);
        let limit = runtime::now().checked_sub(retention).ok().filter(|_| !retention.is_zero());
        let mut params = SqlParams::default();
        let (limit, served) = (params.time(limit.unwrap_or_default()), self.served(&mut params));
        let sql = format!(
            "WITH runs AS (
                DELETE FROM redrive_executions WHERE uid = ANY(ARRAY(
                    SELECT uid FROM redrive_executions WHERE finished_at < {limit} AND {served} LIMIT {PRUNED_AT_ONCE}))
                RETURNING 1
            ), outcomes AS (DELETE FROM redrive_outcomes WHERE hour < {limit} - interval '1 hour' AND {served})
            SELECT count(*) FROM runs"
        );
        let rows = self.database.query(&sql, &params, WRITE_TIMEOUT).await?;
        Ok(rows.first().map_or(Ok(0), |row| row.try_get(0))?)
    }
}
