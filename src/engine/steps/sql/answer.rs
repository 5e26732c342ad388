//! What a database's answer means for its `sql` step.

use bytes::Bytes;
use serde_json::{Value, json};

use super::{RESULT, SqlCall, SqlDialect};
use crate::{
    api::Reason,
    engine::{
        Cause, ErrorCode,
        expr::Scope,
        json,
        outcome::{Output, Verdict},
        sizes,
        steps::call::unmet_until,
    },
};

/// How a statement has ended.
#[derive(Clone, Debug)]
pub enum SqlAnswer {
    Rows(SqlRows),
    Failed(SqlFailure),
}

/// The result of a statement. It is kept as text, and parsed only while it is judged.
#[derive(Clone, Debug)]
pub struct SqlRows {
    /// An object with `rows` and `rowCount`.
    json: Bytes,
    parsed_bytes: usize,
    /// Whether this is the stored result of an earlier attempt, so that the statement was not run.
    is_replayed: bool,
}

/// A statement that gave no result.
#[derive(Clone, Debug)]
pub struct SqlFailure {
    pub fault: SqlFault,
    /// PostgreSQL's SQLSTATE, or ClickHouse's error code.
    pub code: Option<String>,
    pub message: String,
    /// Whether it is certain that the statement had no effect.
    pub was_refused: bool,
}

/// The kinds of failure that a step treats differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SqlFault {
    /// The connection failed, or the database cannot take statements just now.
    Unavailable,
    TimedOut,
    /// The statement lost to another transaction.
    Conflict,
    /// The same statement would fail again.
    Rejected,
    TooLarge,
}

impl SqlFault {
    /// What PostgreSQL's SQLSTATE, or ClickHouse's error code, stands for.
    pub fn of_code(dialect: SqlDialect, code: &str) -> Self {
        match dialect {
            SqlDialect::Postgres => match code {
                // A serialization failure, a deadlock, and a lock that could not be had.
                "40001" | "40P01" | "55P03" => Self::Conflict,
                "57014" => Self::TimedOut,
                "25P03" | "25P04" | "40003" => Self::Unavailable,
                // The classes of connections, of resources, of shutdowns and of the server's own system.
                _ if ["08", "53", "57", "58"].iter().any(|class| code.starts_with(class)) => Self::Unavailable,
                _ => Self::Rejected,
            },
            SqlDialect::ClickHouse => match code.parse::<u32>() {
                // Too many queries or parts, network errors, and a replica or a Keeper that is not ready.
                Ok(202 | 203 | 209 | 210 | 225 | 236 | 242 | 252 | 285 | 286 | 319 | 999) => Self::Unavailable,
                // TIMEOUT_EXCEEDED and DEADLOCK_AVOIDED.
                Ok(159) => Self::TimedOut,
                Ok(473) => Self::Conflict,
                _ => Self::Rejected,
            },
        }
    }
}

impl SqlAnswer {
    pub fn parsed_bytes(&self) -> usize {
        if let Self::Rows(rows) = self { rows.parsed_bytes } else { 0 }
    }

    pub fn was_refused(&self) -> bool {
        matches!(self, Self::Failed(failure) if failure.was_refused)
    }

    pub fn is_healthy(&self) -> bool {
        !matches!(self, Self::Failed(SqlFailure { fault: SqlFault::Unavailable | SqlFault::TimedOut, .. }))
    }

    pub(super) fn failure_output(&self) -> Output {
        match self {
            Self::Rows(rows) => rows.value().map(Output::from).unwrap_or_default(),
            Self::Failed(failure) => json!({"code": failure.code}).into(),
        }
    }
}

impl SqlRows {
    pub fn new(json: Bytes, is_replayed: bool) -> Self {
        // It is held both as JSON and in the form that expressions read.
        Self { parsed_bytes: 2 * sizes::parsed_bytes(&json), json, is_replayed }
    }

    fn value(&self) -> Result<Value, Cause> {
        json::parse(&self.json).map_err(|error| {
            let message = format!("the statement ran, but its result cannot be read ({error}); select JSON as text");
            Cause::new(Reason::QueryFailed, message)
        })
    }
}

impl SqlFailure {
    pub const TOO_LARGE: &str = "the result has more than 10,000 rows or 1 MiB; select fewer rows or columns";

    pub(super) fn verdict(&self) -> Verdict {
        let message = self.message.as_str();
        match self.fault {
            SqlFault::Unavailable => Verdict::retryable(Reason::CallFailed, message, ErrorCode::Connection),
            SqlFault::TimedOut => Verdict::retryable(Reason::TimedOut, message, ErrorCode::Timeout),
            SqlFault::Conflict => Verdict::retryable(Reason::CallFailed, message, ErrorCode::Conflict),
            SqlFault::Rejected => Verdict::Failed(Cause::new(Reason::QueryFailed, message)),
            SqlFault::TooLarge => Verdict::Failed(Cause::new(Reason::ResponseTooLarge, message)),
        }
    }
}

impl SqlCall {
    pub(super) fn judge_rows(&self, rows: &SqlRows, mut scope: Scope) -> Result<Verdict, Cause> {
        let result = rows.value()?;
        if self.until.is_some() || self.output.is_some() {
            scope.bind(RESULT, &result);
        }
        if let Some(why) = unmet_until(self.until.as_ref(), &scope)? {
            let message = format!("the statement's rowCount is {}, and until {why}", result["rowCount"]);
            return Ok(Verdict::Blocked { cause: Cause::new(Reason::UntilFalse, message), retry_after: None });
        }
        let value = match &self.output {
            Some(output) => scope.json(output)?,
            None => result,
        };
        let note = "an earlier attempt had committed, so its result was read from redrive_steps";
        Ok(Verdict::Done(Output { value, omitted: None, note: rows.is_replayed.then(|| note.to_owned()) }))
    }
}
