//! Runs a statement in PostgreSQL, in a transaction of its own.
//!
//! The whole result is read before the commit. So an attempt that fails before it has sent COMMIT has had no effect.
//!
//! With `exactlyOnce`, the transaction first inserts the step's key into `redrive_steps`. If an earlier attempt is still
//! under way in the server, that insert waits for it. If the earlier one has committed, its result is there to be read.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage, types::Type};
use tokio_util::task::AbortOnDropHandle;

use super::{RESULT_BYTES, RESULT_ROWS, ResultWriter, SqlAttempt, SqlStop, postgres_values};
use crate::{
    connect::{self, AnswerMeter, PoolSlot},
    engine::steps::sql::{SqlDialect, SqlFault, SqlRows, StatementKey},
};

/// The lock keeps two first statements from creating the table at once, which would fail one of them.
const CREATE_TABLE: &str = "SELECT pg_advisory_xact_lock(hashtext('redrive_steps'));
    CREATE TABLE IF NOT EXISTS redrive_steps (
        key text PRIMARY KEY, step text NOT NULL, result json, created_at timestamptz NOT NULL DEFAULT now())";
/// A commit that is reported before it is on disk could be lost together with its key, after the step has succeeded.
const COMMIT_DURABLY: &str =
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
/// The states with which a commit has certainly rolled back: bad data, a deferred constraint or trigger, and a conflict.
const ROLLED_BACK: [&str; 5] = ["22", "23", "P0", "40001", "40P01"];
/// Takes back what a statement may have left in its session. `DISCARD ALL` would also drop the client's own statements,
/// and so would `DEALLOCATE ALL`. So the last query looks for a user's `PREPARE`, and a session that has one is closed.
const RESET: &str = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; UNLISTEN *;
    SELECT pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES;
    SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql";
/// A connection that takes longer than this over a request that needs no work is replaced.
const QUICK: Duration = Duration::from_secs(2);

/// One connection. Dropping it closes it, and the server then rolls back.
pub struct PostgresSession {
    client: Client,
    meter: AnswerMeter,
    _connection: AbortOnDropHandle<()>,
}

pub(super) async fn run(attempt: &mut SqlAttempt<'_>) -> Result<SqlRows, SqlStop> {
    let slot = attempt.sender.postgres.slot(attempt.namespace, &attempt.address).await;
    attempt.has_slot = true;
    let session = match working_session(&slot).await {
        Some(session) => session,
        None => {
            let meter = AnswerMeter::new(2 * RESULT_BYTES);
            let (client, connection) = connect::postgres::connect_metered(&attempt.address, meter.clone()).await?;
            PostgresSession { client, meter, _connection: connection }
        }
    };
    let result = transact(&session.client, attempt).await;
    if result.is_err() && session.meter.is_exceeded() {
        return Err(SqlStop::too_large());
    }
    // After any other failure, the server may still be busy with the statement.
    if matches!(result, Ok(_) | Err(SqlStop::Failed { code: Some(_), .. })) {
        tokio::spawn(give_back(slot, session, result.is_err()));
    }
    result
}

/// The server may have closed an idle connection, and that must not cost the step an attempt.
async fn working_session(slot: &PoolSlot<PostgresSession>) -> Option<PostgresSession> {
    let session = slot.take()?;
    timeout(QUICK, session.client.check_connection()).await.ok()?.ok()?;
    Some(session)
}

async fn give_back(slot: PoolSlot<PostgresSession>, session: PostgresSession, has_failed: bool) {
    let reset = if has_failed { format!("ROLLBACK; {RESET}") } else { RESET.to_owned() };
    let Ok(Ok(answers)) = timeout(QUICK, session.client.simple_query(&reset)).await else { return };
    if matches!(answers.last(), Some(SimpleQueryMessage::CommandComplete(0))) {
        slot.keep(session);
    }
}

async fn transact(client: &Client, attempt: &mut SqlAttempt<'_>) -> Result<SqlRows, SqlStop> {
    let statement = attempt.statement;
    if statement.once.is_some() {
        create_table(client).await?;
    }
    // A busy server does not notice that we have hung up, and a frozen operator must not hold locks. So the server gets
    // timeouts of its own.
    let millis = Duration::from(attempt.timeout).as_millis().clamp(1, i32::MAX as u128);
    let begin =
        format!("BEGIN; SET LOCAL statement_timeout = {millis}; SET LOCAL idle_in_transaction_session_timeout = '30s'");
    client.batch_execute(&begin).await?;
    if let Some(once) = &statement.once
        && let Some(json) = claim(client, once).await?
    {
        attempt.may_have_acted = true;
        attempt.make_room(json.len()).await?;
        client.batch_execute("ROLLBACK").await?;
        return Ok(attempt.rows(json, true));
    }
    let json = execute(client, attempt).await?;
    if let Some(once) = &statement.once {
        let store = "UPDATE redrive_steps SET result = $2::json WHERE key = $1";
        if client.execute_typed(store, &[(&once.key, Type::TEXT), (&json, Type::TEXT)]).await? != 1 {
            return Err(SqlStop::rejected(
                "with exactlyOnce, a statement must leave search_path and redrive_steps alone".to_owned(),
            ));
        }
        client.batch_execute(COMMIT_DURABLY).await?;
    }
    attempt.begin_to_act()?;
    if let Err(error) = client.batch_execute("COMMIT").await {
        let state = error.code().map_or("", |state| state.code());
        attempt.may_have_acted = !ROLLED_BACK.iter().any(|start| state.starts_with(start));
        return Err(error.into());
    }
    Ok(attempt.rows(json, false))
}

/// It looks first, because `IF NOT EXISTS` needs the right to create even when the table exists.
async fn create_table(client: &Client) -> Result<(), SqlStop> {
    let row = client.query_typed_one("SELECT to_regclass('redrive_steps') IS NULL", &[]).await?;
    if row.try_get::<_, bool>(0)? {
        client.batch_execute(CREATE_TABLE).await.map_err(|error| match SqlStop::from(error) {
            SqlStop::Failed { fault, code, message } => {
                let message = format!("exactlyOnce needs the table redrive_steps, and cannot create it: {message}");
                SqlStop::Failed { fault, code, message }
            }
            other => other,
        })?;
    }
    Ok(())
}

/// Takes the key for this transaction, or else returns the result of the one that has committed with it.
async fn claim(client: &Client, once: &StatementKey) -> Result<Option<String>, SqlStop> {
    let insert = "INSERT INTO redrive_steps (key, step) VALUES ($1, $2) ON CONFLICT (key) DO NOTHING";
    if client.execute_typed(insert, &[(&once.key, Type::TEXT), (&once.origin, Type::TEXT)]).await? == 1 {
        return Ok(None);
    }
    let select = "SELECT result::text FROM redrive_steps WHERE key = $1";
    Ok(Some(client.query_typed_one(select, &[(&once.key, Type::TEXT)]).await?.try_get::<_, String>(0)?))
}

/// Runs the user's statement, and returns its result as JSON.
async fn execute(client: &Client, attempt: &mut SqlAttempt<'_>) -> Result<String, SqlStop> {
    let statement = attempt.statement;
    let prepared = client.prepare(&statement.text).await?;
    let (wanted, given) = (prepared.params().len(), statement.args.len());
    if wanted != given {
        let advice = "write $1 with no quotes around it, and only where a value may stand";
        return Err(SqlStop::rejected(format!("the query has {wanted} placeholders, and args has {given}; {advice}")));
    }
    let mut writer = ResultWriter::new(&Vec::from_iter(prepared.columns().iter().map(|column| column.name())))?;
    let params = postgres_values::params(&statement.args, prepared.params());
    let mut stream = pin!(client.query_raw(&prepared, params).await?);
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while let Some(row) = stream.next().await {
        let row = row?;
        if rows.len() == RESULT_ROWS {
            return Err(SqlStop::too_large());
        }
        bytes += row.raw_size_bytes();
        attempt.make_room(bytes).await?;
        rows.push(row);
    }
    postgres_values::write(client, &rows, &mut writer).await?;
    // SHOW and EXPLAIN have rows, and report none.
    let json = writer.finish(Some(stream.rows_affected().unwrap_or(0).max(rows.len() as u64)));
    attempt.make_room(json.len()).await?;
    Ok(json)
}

impl From<tokio_postgres::Error> for SqlStop {
    fn from(error: tokio_postgres::Error) -> Self {
        let words = connect::postgres::describe(&error);
        let Some(code) = error.code().map(|state| state.code()) else {
            return if error.is_closed() {
                Self::unavailable("the connection to PostgreSQL was lost".to_owned())
            } else {
                Self::rejected(format!("PostgreSQL's answer is of no use to a sql step: {words}"))
            };
        };
        let fault = SqlFault::of_code(SqlDialect::Postgres, code);
        Self::Failed { fault, code: Some(code.to_owned()), message: format!("PostgreSQL answered {code}: {words}") }
    }
}
