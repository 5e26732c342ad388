//! The history's tables, and the connections to them.
//!
//! Statements are unnamed and keep nothing in a session, so they work through a pooler in transaction mode.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::{
    Row, Transaction,
    types::{ToSql, Type},
};

use crate::{
    connect::{self, DatabaseConnectError, EgressGuard, PooledPostgres, PostgresPool},
    runtime::{Secret, SecretError, client},
};

/// Each takes the tables from one version to the next. Never edit one that was released.
///
/// `object` is `json` and not `jsonb`, which refuses `\u0000`: a retry needs the object exactly as it was.
const MIGRATIONS: [&str; 1] = [r#"
    CREATE TABLE redrive_history_schema (version integer PRIMARY KEY);
    CREATE TABLE redrive_executions (
        namespace text COLLATE "C" NOT NULL,
        name text COLLATE "C" NOT NULL,
        uid text COLLATE "C" PRIMARY KEY,
        template text COLLATE "C",
        phase text NOT NULL,
        reason text,
        step text,
        message text NOT NULL,
        done text NOT NULL,
        labels jsonb NOT NULL,
        params jsonb NOT NULL,
        created_at timestamptz NOT NULL,
        finished_at timestamptz NOT NULL,
        retried_as text,
        resource_version text,
        object json NOT NULL
    );
    CREATE INDEX ON redrive_executions (created_at, name);
    CREATE INDEX ON redrive_executions (namespace, created_at, name);
    CREATE INDEX ON redrive_executions (template, created_at, name);
    CREATE INDEX ON redrive_executions (phase, created_at, name) WHERE phase <> 'Succeeded';
    CREATE INDEX ON redrive_executions (reason, created_at, name) WHERE reason IS NOT NULL;
    CREATE INDEX ON redrive_executions (name);
    CREATE INDEX ON redrive_executions (finished_at);
    CREATE INDEX ON redrive_executions USING gin (labels);
    CREATE INDEX ON redrive_executions USING gin (params jsonb_path_ops);
    CREATE INDEX ON redrive_executions
        USING gin (array_to_tsvector(array_remove(string_to_array(translate(name, '.', '-'), '-'), '')));
    CREATE TABLE redrive_step_runs (
        uid text COLLATE "C" NOT NULL REFERENCES redrive_executions ON DELETE CASCADE,
        ordinal integer NOT NULL,
        name text NOT NULL,
        item integer,
        kind text,
        phase text NOT NULL,
        reason text,
        message text NOT NULL,
        attempts bigint NOT NULL,
        inherited boolean NOT NULL,
        started_at timestamptz,
        finished_at timestamptz,
        PRIMARY KEY (uid, ordinal)
    );
    CREATE TABLE redrive_outcomes (
        hour timestamptz NOT NULL,
        namespace text COLLATE "C" NOT NULL,
        template text COLLATE "C" NOT NULL,
        phase text NOT NULL,
        count bigint NOT NULL,
        PRIMARY KEY (hour, namespace, template, phase)
    )"#];

/// How long a statement may take, with its connection.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The same for a search, for which someone is waiting.
pub const SEARCH_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a changed Secret may go unnoticed while the old one still works.
const SECRET_KEPT_FOR: Duration = Duration::from_secs(60);

/// Why the history could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("--history-secret: {0}")]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Connect(#[from] DatabaseConnectError),
    #[error("the history's database says: {}", connect::postgres::describe(.0))]
    Statement(#[from] tokio_postgres::Error),
    #[error("the history's database did not answer in time")]
    TimedOut,
    #[error("the history's tables have schema version {0}, and this operator knows up to {known}; upgrade it", known = MIGRATIONS.len())]
    NewerSchema(i32),
    #[error("this version of redrive cannot read a recorded run: {0}")]
    Undecodable(#[from] serde_json::Error),
    #[error("cannot read an ended Execution: {}", client::describe(.0))]
    Cluster(Box<kube::Error>),
    #[error("that run is still being recorded")]
    NotYetRecorded,
}

impl HistoryError {
    /// Whether the database refuses some row for what it holds: a data exception, or a limit that is exceeded.
    pub fn is_about_data(&self) -> bool {
        let Self::Statement(error) = self else { return false };
        error.code().is_some_and(|state| ["22", "23", "54"].iter().any(|class| state.code().starts_with(class)))
    }
}

/// The parameters of a statement, each with its SQL type, which an unnamed statement has to state.
#[derive(Default)]
pub struct SqlParams(Vec<(Box<dyn ToSql + Send + Sync>, Type)>);

impl SqlParams {
    /// Adds a value, and returns its placeholder.
    pub fn add(&mut self, value: impl ToSql + Send + Sync + 'static, type_: Type) -> String {
        self.0.push((Box::new(value), type_));
        format!("${}", self.0.len())
    }

    pub fn text(&mut self, value: impl Into<String>) -> String {
        self.add(value.into(), Type::TEXT)
    }

    pub fn time(&mut self, value: jiff::Timestamp) -> String {
        format!("{}::timestamptz", self.text(value.to_string()))
    }
}

/// The database that `--history-secret` names.
pub struct HistoryDatabase {
    client: kube::Client,
    secret_name: String,
    secret: Mutex<Option<(Secret, Instant)>>,
    pool: PostgresPool,
    is_migrated: AtomicBool,
}

impl HistoryDatabase {
    pub fn new(client: kube::Client, secret_name: String) -> Self {
        Self { client, secret_name, secret: Mutex::default(), pool: PostgresPool::new(), is_migrated: false.into() }
    }

    /// Runs one statement, and returns its rows.
    pub async fn query(&self, sql: &str, params: &SqlParams, limit: Duration) -> Result<Vec<Row>, HistoryError> {
        let result = timeout(limit, self.try_query(sql, params, limit)).await.unwrap_or(Err(HistoryError::TimedOut));
        if result.is_err() {
            // The password may have changed, or the tables have been dropped.
            self.secret.lock().take();
            self.is_migrated.store(false, Ordering::Relaxed);
        }
        result
    }

    async fn try_query(&self, sql: &str, params: &SqlParams, limit: Duration) -> Result<Vec<Row>, HistoryError> {
        let secret = self.secret().await?;
        // The administrator has chosen this address, and the guard is for those that users choose.
        let guard = EgressGuard::unrestricted();
        let mut connection = PooledPostgres::open(&self.pool, "", &secret.database_address(&guard)?).await?;
        if !self.is_migrated.load(Ordering::Relaxed) {
            migrate(begin(&mut connection, limit).await?).await?;
            self.is_migrated.store(true, Ordering::Relaxed);
        }
        let transaction = begin(&mut connection, limit).await?;
        let params = Vec::from_iter(params.0.iter().map(|(value, type_)| (value.as_ref() as _, type_.clone())));
        let rows = transaction.query_typed(sql, &params).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    async fn secret(&self) -> Result<Secret, SecretError> {
        let kept = self.secret.lock().clone().filter(|(_, read_at)| read_at.elapsed() < SECRET_KEPT_FOR);
        if let Some((secret, _)) = kept {
            return Ok(secret);
        }
        let secret = Secret::read(&self.client, self.client.default_namespace(), &self.secret_name).await?;
        *self.secret.lock() = Some((secret.clone(), Instant::now()));
        Ok(secret)
    }
}

/// A busy server does not notice that we have hung up, so it gets the same limit. Compiling a statement would take
/// longer than any of ours runs.
async fn begin(connection: &mut PooledPostgres, limit: Duration) -> Result<Transaction<'_>, HistoryError> {
    let transaction = connection.transaction().await?;
    let limit = limit.as_millis();
    let settings = format!(
        "SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}; SET LOCAL jit = off"
    );
    transaction.batch_execute(&settings).await?;
    Ok(transaction)
}

async fn migrate(transaction: Transaction<'_>) -> Result<(), HistoryError> {
    transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtext('redrive history'))").await?;
    let exists =
        "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'redrive_history_schema' AND pg_table_is_visible(oid))";
    let mut stored = 0;
    if transaction.query_typed_one(exists, &[]).await?.try_get(0)? {
        let version = "SELECT coalesce(max(version), 0) FROM redrive_history_schema";
        stored = transaction.query_typed_one(version, &[]).await?.try_get(0)?;
    }
    if stored > MIGRATIONS.len() as i32 {
        return Err(HistoryError::NewerSchema(stored));
    }
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > stored) {
        transaction
            .batch_execute(&format!("{migration}; INSERT INTO redrive_history_schema VALUES ({version})"))
            .await?;
    }
    Ok(transaction.commit().await?)
}
