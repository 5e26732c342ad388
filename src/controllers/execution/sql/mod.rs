//! Runs the statement of one `sql` step, and puts what came of it into the engine's terms. Each database has a file
//! beside this one.

pub(crate) mod clickhouse;
mod postgres;
mod postgres_values;

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;

use super::download::{CallDeadline, MemoryWaits};
use crate::{
    api::{Duration, Reason},
    connect::{
        CONNECTIONS_PER_DATABASE, ConnectionPool, DatabaseAddress, DatabaseConnectError, EgressDenied, EgressGuard,
        LeaseGuard,
    },
    engine::{
        Answer, Cause, Outcome,
        sizes::{KIB, RESULT_BYTES, RESULT_ROWS},
        steps::{
            http::DEFAULT_TIMEOUT,
            sql::{SqlAnswer, SqlDialect, SqlFailure, SqlFault, SqlRows, SqlStatement},
        },
    },
    limits::{MemoryBudget, Reservation},
    runtime::{Cluster, Secret, SecretError},
    telemetry::Span,
};

/// A result up to this size never waits for memory.
const UNCOUNTED_BYTES: usize = 16 * KIB;

/// Runs the statements of all `sql` steps.
pub struct SqlSender {
    postgres: ConnectionPool<postgres::PostgresSession>,
    clickhouse: ConnectionPool<clickhouse::ClickHouseSession>,
    guard: EgressGuard,
    /// For reading Secrets.
    cluster: kube::Client,
    memory: Arc<MemoryBudget>,
    lease_guard: LeaseGuard,
}

/// One attempt, and how far it has come. That is still known when its timeout has cut it off.
struct SqlAttempt<'a> {
    sender: &'a SqlSender,
    statement: &'a SqlStatement,
    namespace: &'a str,
    address: DatabaseAddress<'a>,
    timeout: Duration,
    has_slot: bool,
    may_have_acted: bool,
    memory_waits: MemoryWaits,
    reservation: Option<Reservation>,
}

/// Why an attempt has no result.
pub(crate) enum SqlStop {
    Failed {
        fault: SqlFault,
        code: Option<String>,
        message: String,
    },
    /// The Secret's URL cannot be used, or the database has refused its login.
    BadSecret(String),
    Denied(EgressDenied),
    /// The Lease has run out, so the statement was not sent, or not committed.
    NotLeading,
}

/// A result as JSON, which holds its share of the memory budget for as long as any copy of it exists.
struct ReservedResult {
    json: String,
    _reservation: Option<Reservation>,
}

impl AsRef<[u8]> for ReservedResult {
    fn as_ref(&self) -> &[u8] {
        self.json.as_bytes()
    }
}

impl SqlSender {
    pub fn new(guard: EgressGuard, cluster: &Cluster) -> Self {
        Self {
            postgres: ConnectionPool::new(),
            clickhouse: ConnectionPool::new(),
            guard,
            cluster: cluster.client.clone(),
            memory: cluster.memory.clone(),
            lease_guard: cluster.lease_guard.clone(),
        }
    }

    /// Returns the call that runs `statement`. Its span names no host, since that is in a Secret.
    pub fn send(
        self: Arc<Self>,
        statement: SqlStatement,
        namespace: String,
        timeout: Option<Duration>,
        span: &Span,
    ) -> impl Future<Output = Outcome> + Send + use<> {
        let system = if statement.dialect == SqlDialect::Postgres { "postgresql" } else { "clickhouse" };
        span.set("db.system.name", system.to_owned());
        async move {
            let outcome = self.call(&statement, &namespace, timeout.unwrap_or(DEFAULT_TIMEOUT)).await;
            outcome.unwrap_or_else(|error| Outcome::NotSent(Cause::new(Reason::SecretMissing, error.to_string())))
        }
    }

    async fn call(&self, statement: &SqlStatement, namespace: &str, timeout: Duration) -> Result<Outcome, SecretError> {
        let secret = Secret::read(&self.cluster, namespace, &statement.secret).await?;
        let mut deadline = CallDeadline::after(timeout.into(), self.lease_guard.clone());
        let mut attempt = SqlAttempt {
            sender: self,
            statement,
            namespace,
            address: secret.database_address(&self.guard)?,
            timeout,
            has_slot: false,
            may_have_acted: false,
            memory_waits: deadline.memory_waits(),
            reservation: None,
        };
        let work = match statement.dialect {
            SqlDialect::Postgres => postgres::run(&mut attempt).boxed(),
            SqlDialect::ClickHouse => clickhouse::run(&mut attempt).boxed(),
        };
        let ended = deadline.limit(work).await;
        Ok(match ended {
            Some(Ok(rows)) => Outcome::Answered(Answer::Sql(SqlAnswer::Rows(rows))),
            // The server's own timeouts run on while we wait for memory.
            Some(Err(SqlStop::Failed { fault: SqlFault::TimedOut | SqlFault::Unavailable, .. }))
                if attempt.memory_waits.were_noticeable() =>
            {
                attempt.kept_waiting()
            }
            Some(Err(stop)) => attempt.outcome_of(stop),
            None => attempt.outcome_of(attempt.timed_out()),
        })
    }
}

impl SqlAttempt<'_> {
    /// Checks a result that has grown to this size against the limit, and against the memory budget.
    async fn make_room(&mut self, bytes: usize) -> Result<(), SqlStop> {
        if bytes > RESULT_BYTES {
            return Err(SqlStop::too_large());
        }
        if bytes > UNCOUNTED_BYTES && self.reservation.is_none() {
            // There is the answer as it came, its rows taken apart, and the JSON that is made of them.
            let reserve = self.sender.memory.large_downloads.reserve(self.namespace, 3 * RESULT_BYTES);
            self.reservation = Some(self.memory_waits.count(reserve).await);
        }
        Ok(())
    }

    /// The last check before the statement takes effect.
    fn begin_to_act(&mut self) -> Result<(), SqlStop> {
        self.sender.lease_guard.check().map_err(|_| SqlStop::NotLeading)?;
        self.may_have_acted = true;
        Ok(())
    }

    fn rows(&mut self, mut json: String, is_replayed: bool) -> SqlRows {
        json.shrink_to_fit();
        self.reservation.iter_mut().for_each(|reservation| reservation.shrink_to(json.len()));
        SqlRows::new(Bytes::from_owner(ReservedResult { json, _reservation: self.reservation.take() }), is_replayed)
    }

    fn timed_out(&self) -> SqlStop {
        let timeout = self.timeout;
        let message = if self.has_slot {
            format!("the statement did not end in {timeout}")
        } else {
            format!("all {CONNECTIONS_PER_DATABASE} connections to the database were busy for {timeout}")
        };
        SqlStop::Failed { fault: SqlFault::TimedOut, code: None, message }
    }

    fn kept_waiting(&self) -> Outcome {
        let message = "the database gave up while the result waited for the operator's --memory-budget";
        if self.may_have_acted {
            Outcome::Abandoned(Cause::new(Reason::CallFailed, message.to_owned()))
        } else {
            Outcome::NotSent(Cause::new(Reason::CallFailed, format!("{message}; no attempt is spent")))
        }
    }

    fn outcome_of(&self, stop: SqlStop) -> Outcome {
        match stop {
            SqlStop::Failed { fault, code, message } => {
                let failure = SqlFailure { fault, code, message, was_refused: !self.may_have_acted };
                Outcome::Answered(Answer::Sql(SqlAnswer::Failed(failure)))
            }
            SqlStop::BadSecret(problem) => {
                let message = format!("Secret {:?} cannot be used: {problem}", self.statement.secret);
                Outcome::NotSent(Cause::new(Reason::SecretMissing, message))
            }
            SqlStop::Denied(denied) => Outcome::PermanentError(Cause::new(Reason::EgressDenied, denied.to_string())),
            SqlStop::NotLeading => Outcome::NeverStarted,
        }
    }
}

impl SqlStop {
    fn rejected(message: String) -> Self {
        Self::Failed { fault: SqlFault::Rejected, code: None, message }
    }

    fn unavailable(message: String) -> Self {
        Self::Failed { fault: SqlFault::Unavailable, code: None, message }
    }

    fn too_large() -> Self {
        Self::Failed { fault: SqlFault::TooLarge, code: None, message: SqlFailure::TOO_LARGE.to_owned() }
    }
}

impl From<DatabaseConnectError> for SqlStop {
    fn from(error: DatabaseConnectError) -> Self {
        match error {
            DatabaseConnectError::Denied(denied) => Self::Denied(denied),
            DatabaseConnectError::PostgresUnreachable { is_login_refused: false, .. } => {
                Self::unavailable(error.to_string())
            }
            _ => Self::BadSecret(error.to_string()),
        }
    }
}

/// Writes a result as the JSON that expressions read. Each value comes as JSON text, so no digit can change here.
struct ResultWriter {
    /// The names of the columns, in quotes.
    keys: Vec<String>,
    json: String,
    values: usize,
}

impl ResultWriter {
    fn new(columns: &[&str]) -> Result<Self, SqlStop> {
        let mut seen = HashSet::new();
        if let Some(name) = columns.iter().find(|name| !seen.insert(**name)) {
            return Err(SqlStop::rejected(format!("two columns are named {name:?}; give each its own name with AS")));
        }
        let keys = columns.iter().map(|name| serde_json::Value::from(*name).to_string()).collect();
        Ok(Self { keys, json: r#"{"rows":["#.to_owned(), values: 0 })
    }

    /// Adds the next value, row by row and from left to right.
    fn push(&mut self, value: &str) -> Result<(), SqlStop> {
        let column = self.values % self.keys.len();
        let comma = if self.values > 0 { "," } else { "" };
        let open = if column == 0 { "{" } else { "" };
        let close = if column + 1 == self.keys.len() { "}" } else { "" };
        self.json.extend([comma, open, self.keys[column].as_str(), ":", value, close]);
        self.values += 1;
        if self.json.len() > RESULT_BYTES { Err(SqlStop::too_large()) } else { Ok(()) }
    }

    fn finish(self, row_count: Option<u64>) -> String {
        format!(r#"{}],"rowCount":{}}}"#, self.json, serde_json::json!(row_count))
    }
}

/// Puts a failure on the span of its call. The message is left out, since it may quote the statement's values.
pub fn describe_answer(answer: &SqlAnswer, span: &Span) {
    if let SqlAnswer::Failed(failure) = answer {
        failure.code.iter().for_each(|code| span.set("db.response.status_code", code.clone()));
        span.fail(format!("the statement failed: {:?}", failure.fault));
    }
}
