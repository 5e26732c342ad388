//! The catalog in PostgreSQL: plain tables, with a row and its entries changed in one transaction.
//!
//! Statements are unnamed, so they work through a pooler in transaction mode.

mod ledger;

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio_postgres::{
    Client, Transaction,
    types::{ToSql, Type},
};

use super::{
    CatalogClient, CatalogDialer, CatalogRow, RowState, RowSummary, SCAN_ROWS, failed, in_time, pending, prefix_end,
};
use crate::{
    connect::{self, PooledPostgres},
    controllers::pack::PackError,
};

/// Each takes the tables from one version to the next. `{t}` is the table's name. Never edit one that was released.
const MIGRATIONS: [&str; 2] = [
    r#"
    CREATE TABLE "{t}_schema" (version integer PRIMARY KEY);
    CREATE TABLE "{t}" (
        bucket text COLLATE "C" NOT NULL,
        key text COLLATE "C" NOT NULL,
        etag text NOT NULL,
        size bigint NOT NULL,
        last_modified timestamptz NOT NULL,
        state text NOT NULL,
        reason text NOT NULL,
        records bigint,
        metadata jsonb NOT NULL,
        indexed_at timestamptz NOT NULL,
        format text NOT NULL,
        version bigint NOT NULL,
        PRIMARY KEY (bucket, key)
    );
    CREATE TABLE "{t}_entries" (
        bucket text COLLATE "C" NOT NULL,
        key text COLLATE "C" NOT NULL,
        etag text NOT NULL,
        ordinal integer NOT NULL,
        byte_offset bigint NOT NULL,
        byte_length bigint NOT NULL,
        records bigint NOT NULL,
        attributes jsonb NOT NULL,
        PRIMARY KEY (bucket, key, ordinal)
    );
    CREATE TABLE "{t}_runs" (
        bucket text COLLATE "C" NOT NULL,
        key text COLLATE "C" NOT NULL,
        etag text NOT NULL,
        template text NOT NULL,
        execution text NOT NULL,
        started_at timestamptz NOT NULL,
        PRIMARY KEY (bucket, key, etag, template)
    )"#,
    ledger::MIGRATION,
];

const SELECT: &str = r#"SELECT key, etag, size, extract(epoch FROM last_modified)::bigint, state, reason, format, writer FROM "{t}" WHERE bucket = $1"#;
const UPSERT: &str = r#"
    INSERT INTO "{t}" AS old (bucket, key, etag, size, last_modified, state, reason, records, metadata, indexed_at, format, version, partition, writer)
    SELECT $1, key, etag, size, to_timestamp(modified), state, reason, records, metadata::jsonb, now(), format, version, partition::jsonb, writer
    FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
        AS new (key, etag, size, modified, state, reason, records, metadata, format, version, partition, writer)
    ON CONFLICT (bucket, key) DO UPDATE SET
        (etag, size, last_modified, state, reason, records, metadata, indexed_at, format, version, partition, writer) =
        (excluded.etag, excluded.size, excluded.last_modified, excluded.state, excluded.reason, excluded.records,
         excluded.metadata, excluded.indexed_at, excluded.format, excluded.version, excluded.partition, excluded.writer),
        generation = old.generation + (excluded.state <> 'missing' AND (
            old.state = 'missing' OR (old.etag, old.size) <> (excluded.etag, excluded.size)
            OR (excluded.size = 0 AND excluded.last_modified > old.last_modified)))::integer
    WHERE old.version <= excluded.version
    RETURNING key"#;
const DELETE_ENTRIES: &str = r#"DELETE FROM "{t}_entries" WHERE bucket = $1 AND key = ANY($2)"#;
const INSERT_ENTRIES: &str = r#"
    INSERT INTO "{t}_entries" (bucket, key, etag, ordinal, byte_offset, byte_length, records, attributes)
    SELECT $1, key, etag, ordinal, byte_offset, byte_length, records, attributes::jsonb
    FROM unnest($2, $3, $4, $5, $6, $7, $8) AS new (key, etag, ordinal, byte_offset, byte_length, records, attributes)"#;
const ENTRIES_PER_STATEMENT: usize = 2000;

/// A statement's parameter with its SQL type, which an unnamed statement has to state.
type PostgresParam<'a> = (&'a (dyn ToSql + Sync), Type);

/// The rows of one bucket in a PostgreSQL catalog, read and written over one connection.
pub struct PostgresCatalog {
    /// Locked for a whole transaction, so that no other statement falls inside it.
    client: Mutex<PooledPostgres>,
    table: String,
    bucket: String,
}

async fn run<T>(statement: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, PackError> {
    in_time(async { statement.await.map_err(refused) }).await
}

/// A server that waits for a lock does not notice that we have hung up, so it gets timeouts of its own.
async fn begin(client: &mut Client) -> Result<Transaction<'_>, PackError> {
    let transaction = run(client.transaction()).await?;
    let limits = "SET LOCAL lock_timeout = '10s'; SET LOCAL statement_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '30s'";
    run(transaction.batch_execute(limits)).await?;
    Ok(transaction)
}

fn refused(error: tokio_postgres::Error) -> PackError {
    failed(connect::postgres::describe(&error))
}

impl PostgresCatalog {
    pub async fn open(table: &str, bucket: &str, dialer: &CatalogDialer<'_>) -> Result<Self, PackError> {
        let client = dialer.postgres().await?;
        let catalog = Self { client: Mutex::new(client), table: table.to_owned(), bucket: bucket.to_owned() };
        catalog.migrate().await?;
        Ok(catalog)
    }

    fn sql(&self, template: &str) -> String {
        template.replace("{t}", &self.table)
    }

    async fn migrate(&self) -> Result<(), PackError> {
        let mut client = self.client.lock().await;
        let transaction = begin(&mut client).await?;
        run(transaction.batch_execute(&self.sql("SELECT pg_advisory_xact_lock(hashtext('redrive {t}'))"))).await?;
        let present = self.sql(
            "SELECT relname::text FROM pg_class WHERE relname IN ('{t}', '{t}_entries', '{t}_runs', '{t}_loads', '{t}_schema') AND pg_table_is_visible(oid)",
        );
        let present = run(transaction.query_typed(&present, &[])).await?;
        let present: Vec<&str> = present.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>().map_err(refused)?;
        let mut stored = None;
        if present.contains(&self.sql("{t}_schema").as_str()) {
            let version = self.sql(r#"SELECT coalesce(max(version), 0) FROM "{t}_schema""#);
            let version: i32 = run(transaction.query_typed_one(&version, &[])).await?.try_get(0).map_err(refused)?;
            stored = Some(version.unsigned_abs() as usize);
        }
        for (version, migration) in pending(&MIGRATIONS, &self.table, stored, present.first().copied())? {
            let statements = self.sql(&format!(r#"{migration}; INSERT INTO "{{t}}_schema" VALUES ({version})"#));
            run(transaction.batch_execute(&statements)).await?;
        }
        // Reads run outside transactions, so it is here that a table which is locked against them shows.
        run(transaction.batch_execute(&self.sql(r#"LOCK TABLE "{t}" IN ACCESS SHARE MODE"#))).await?;
        run(transaction.commit()).await
    }

    async fn select(&self, condition: &str, params: &[PostgresParam<'_>]) -> Result<Vec<RowSummary>, PackError> {
        let params = [&[(&self.bucket as _, Type::TEXT)], params].concat();
        let rows =
            run(self.client.lock().await.query_typed(&format!("{} {condition}", self.sql(SELECT)), &params)).await?;
        let summary = |row: &tokio_postgres::Row| {
            Ok(RowSummary {
                key: row.try_get(0)?,
                etag: row.try_get(1)?,
                size: row.try_get::<_, i64>(2)?.unsigned_abs(),
                last_modified: row.try_get(3)?,
                state: RowState::from_stored(row.try_get(4)?),
                reason: row.try_get(5)?,
                format: row.try_get(6)?,
                writer: row.try_get(7)?,
            })
        };
        rows.iter().map(summary).collect::<Result<_, _>>().map_err(refused)
    }
}

fn column<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

#[async_trait]
impl CatalogClient for PostgresCatalog {
    async fn clock(&self) -> Result<i64, PackError> {
        let now = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
        run(self.client.lock().await.query_typed_one(now, &[])).await?.try_get(0).map_err(refused)
    }

    async fn scan(&self, prefix: &str, after: &str, upto: Option<&str>) -> Result<Vec<RowSummary>, PackError> {
        let condition = format!(
            "AND key >= $2 AND key > $3 AND ($4 IS NULL OR key <= $4) AND ($5 IS NULL OR key < $5) ORDER BY key LIMIT {SCAN_ROWS}"
        );
        self.select(
            &condition,
            &[(&prefix, Type::TEXT), (&after, Type::TEXT), (&upto, Type::TEXT), (&prefix_end(prefix), Type::TEXT)],
        )
        .await
    }

    async fn lookup(&self, keys: &[String]) -> Result<HashMap<String, RowSummary>, PackError> {
        let rows = self.select("AND key = ANY($2)", &[(&keys, Type::TEXT_ARRAY)]).await?;
        Ok(rows.into_iter().map(|row| (row.key.clone(), row)).collect())
    }

    async fn fill_partitions(&self, rows: &[&RowSummary], writer: &str) -> Result<(), PackError> {
        let statement = r#"UPDATE "{t}" AS old SET (partition, writer) = (new.partition::jsonb, $2)
            FROM unnest($3, $4) AS new (key, partition) WHERE (old.bucket, old.key, old.writer) = ($1, new.key, '')"#;
        let (keys, partitions) = (column(rows, |row| &row.key), column(rows, |row| row.partition()));
        self.change(statement, &[(&writer, Type::TEXT), (&keys, Type::TEXT_ARRAY), (&partitions, Type::TEXT_ARRAY)])
            .await
    }

    async fn write(&self, rows: &[CatalogRow]) -> Result<(), PackError> {
        let texts = Type::TEXT_ARRAY;
        let numbers = Type::INT8_ARRAY;
        let bucket: PostgresParam = (&self.bucket, Type::TEXT);
        let mut client = self.client.lock().await;
        let transaction = begin(&mut client).await?;
        let columns: [PostgresParam; 13] = [
            bucket.clone(),
            (&column(rows, |row| &row.summary.key), texts.clone()),
            (&column(rows, |row| &row.summary.etag), texts.clone()),
            (&column(rows, |row| row.summary.size as i64), numbers.clone()),
            (&column(rows, |row| row.summary.last_modified), numbers.clone()),
            (&column(rows, |row| row.summary.state.as_str()), texts.clone()),
            (&column(rows, |row| &row.summary.reason), texts.clone()),
            (&column(rows, |row| row.records.map(|records| records as i64)), numbers.clone()),
            (&column(rows, |row| &row.metadata), texts.clone()),
            (&column(rows, |row| &row.summary.format), texts.clone()),
            (&column(rows, |row| row.version), numbers.clone()),
            (&column(rows, |row| row.summary.partition()), texts.clone()),
            (&column(rows, |row| &row.summary.writer), texts.clone()),
        ];
        let won = run(transaction.query_typed(&self.sql(UPSERT), &columns)).await?;
        let won: Vec<&str> = won.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>().map_err(refused)?;
        run(transaction.query_typed(&self.sql(DELETE_ENTRIES), &[bucket.clone(), (&won, texts.clone())])).await?;

        let won: HashSet<_> = won.into_iter().collect();
        let mut entries = Vec::new();
        for row in rows.iter().filter(|row| won.contains(row.summary.key.as_str())) {
            entries.extend(row.entries.iter().zip(0i64..).map(|(entry, ordinal)| (&row.summary, ordinal, entry)));
        }
        for some in entries.chunks(ENTRIES_PER_STATEMENT) {
            let columns: [PostgresParam; 8] = [
                bucket.clone(),
                (&column(some, |(pack, ..)| &pack.key), texts.clone()),
                (&column(some, |(pack, ..)| &pack.etag), texts.clone()),
                (&column(some, |(_, ordinal, _)| ordinal), numbers.clone()),
                (&column(some, |(.., entry)| entry.byte_offset as i64), numbers.clone()),
                (&column(some, |(.., entry)| entry.byte_length as i64), numbers.clone()),
                (&column(some, |(.., entry)| entry.records as i64), numbers.clone()),
                (&column(some, |(.., entry)| &entry.attributes), texts.clone()),
            ];
            run(transaction.query_typed(&self.sql(INSERT_ENTRIES), &columns)).await?;
        }
        run(transaction.commit()).await
    }
}
