//! The catalog in ClickHouse: rows are only ever inserted, and views show the highest version of each.
//!
//! There are no transactions, so entries go in first and the pack's row last: the view of entries
//! shows only those that belong to the current row of a pack. The SQL works on old and current servers alike.

mod key_condition;
mod ledger;
mod load_block;

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use clickhouse::{Client, query::Query};
use serde::{Deserialize, Serialize};

use self::key_condition::KeyCondition;
use super::{
    CatalogClient, CatalogDialer, CatalogRow, RowState, RowSummary, SCAN_ROWS, TIMEOUT, failed, in_time, pending,
    prefix_end,
};
use crate::{
    api::text,
    connect::{self, EgressDenied, Redactor},
    controllers::pack::{PackError, format::PackEntry},
};

/// Each takes the tables from one version to the next, and may be run again after a crash. `{t}` is
/// the table's name. Never edit one that was released.
const MIGRATIONS: [&[&str]; 2] = [&[
    "CREATE TABLE IF NOT EXISTS `{t}_schema` (version UInt32) ENGINE = MergeTree() ORDER BY version",
    "CREATE TABLE IF NOT EXISTS `{t}_rows` (
        bucket String, key String, etag String, size UInt64, last_modified DateTime, state String, reason String,
        records Nullable(UInt64), metadata String, indexed_at DateTime DEFAULT now(), format String, version UInt64
    ) ENGINE = ReplacingMergeTree(version) ORDER BY (bucket, key)",
    "CREATE TABLE IF NOT EXISTS `{t}_entry_rows` (
        bucket String, key String, etag String, format String, ordinal UInt32,
        byte_offset UInt64, byte_length UInt64, records UInt64, attributes String
    ) ENGINE = ReplacingMergeTree() ORDER BY (bucket, key, etag, format, ordinal)",
    "CREATE VIEW IF NOT EXISTS `{t}` AS
        SELECT bucket, key, etag, size, last_modified, state, reason, records, metadata, indexed_at, format, version
        FROM `{t}_rows` FINAL",
    "CREATE VIEW IF NOT EXISTS `{t}_entries` AS
        SELECT bucket, key, etag, ordinal, byte_offset, byte_length, records, attributes FROM `{t}_entry_rows` FINAL
        WHERE (bucket, key, etag, format) IN (SELECT bucket, key, etag, format FROM `{t}_rows` FINAL WHERE state = 'indexed')",
    "CREATE TABLE IF NOT EXISTS `{t}_run_rows` (
        bucket String, key String, etag String, template String, execution String, started_at DateTime DEFAULT now()
    ) ENGINE = ReplacingMergeTree() ORDER BY (bucket, key, etag, template)",
    "CREATE VIEW IF NOT EXISTS `{t}_runs` AS
        SELECT bucket, key, etag, template, execution, started_at FROM `{t}_run_rows` FINAL",
], ledger::MIGRATION];

const SELECT: &str =
    "SELECT key, etag, size, last_modified, state, reason, format, writer FROM `{t}_rows` FINAL WHERE bucket = ?";
/// A statement of a migration fails if another writer runs it at the same moment, so it gets a few tries.
const MIGRATION_TRIES: u32 = 5;

/// The rows of one bucket in a ClickHouse catalog.
pub struct ClickHouseCatalog {
    client: Client,
    table: String,
    bucket: String,
    /// Old servers tell the time only in seconds.
    has_microseconds: bool,
    redactor: Redactor,
}

/// A [`RowSummary`] in the types of its columns, as [`SELECT`] returns it.
#[derive(clickhouse::Row, Deserialize)]
struct ClickHouseSummaryRow {
    key: String,
    etag: String,
    size: u64,
    last_modified: u32,
    state: String,
    reason: String,
    format: String,
    writer: String,
}

/// What is inserted into `<table>_rows` for one version of a pack.
#[derive(clickhouse::Row, Serialize)]
struct ClickHousePackRow<'a> {
    bucket: &'a str,
    key: &'a str,
    etag: &'a str,
    size: u64,
    last_modified: u32,
    state: &'a str,
    reason: &'a str,
    records: Option<u64>,
    metadata: &'a str,
    format: &'a str,
    version: u64,
    generation: u64,
    partition: String,
    writer: &'a str,
}

/// A row of `<table>_rows` as it is stored, for inserting it again with a change.
#[derive(clickhouse::Row, Deserialize, Serialize)]
struct ClickHouseStoredRow {
    bucket: String,
    key: String,
    etag: String,
    size: u64,
    last_modified: u32,
    state: String,
    reason: String,
    records: Option<u64>,
    metadata: String,
    indexed_at: u32,
    format: String,
    version: u64,
    generation: u64,
    partition: String,
    writer: String,
}

/// What is inserted into `<table>_entry_rows` for one entry of a pack.
#[derive(clickhouse::Row, Serialize)]
struct ClickHouseEntryRow<'a> {
    bucket: &'a str,
    key: &'a str,
    etag: &'a str,
    format: &'a str,
    ordinal: u32,
    byte_offset: u64,
    byte_length: u64,
    records: u64,
    attributes: &'a str,
}

impl ClickHouseCatalog {
    pub async fn open(table: &str, bucket: &str, dialer: &CatalogDialer<'_>) -> Result<Self, PackError> {
        let (client, redactor) = dialer.clickhouse().await?;
        let mut catalog =
            Self { client, table: table.to_owned(), bucket: bucket.to_owned(), has_microseconds: false, redactor };
        let functions: u64 =
            catalog.run(catalog.query("SELECT count() FROM system.functions WHERE name = 'now64'").fetch_one()).await?;
        catalog.has_microseconds = functions > 0;
        catalog.migrate().await?;
        Ok(catalog)
    }

    fn query(&self, template: &str) -> Query {
        self.client.query(&template.replace("{t}", &self.table))
    }

    async fn run<T>(&self, statement: impl Future<Output = clickhouse::error::Result<T>>) -> Result<T, PackError> {
        in_time(async { statement.await.map_err(|error| self.refused(&error)) }).await
    }

    fn refused(&self, error: &clickhouse::error::Error) -> PackError {
        if let Some(denied) = EgressDenied::behind(error) {
            return denied.clone().into();
        }
        let words = text::excerpt(&self.redactor.text(connect::root_cause(error)), 300);
        failed(format!("ClickHouse: {words}"))
    }

    async fn migrate(&self) -> Result<(), PackError> {
        let present = "SELECT name FROM system.tables WHERE database = currentDatabase()
            AND name IN ('{t}', '{t}_entries', '{t}_rows', '{t}_entry_rows', '{t}_runs', '{t}_run_rows', '{t}_schema',
                '{t}_load_rows', '{t}_loads', '{t}_unloaded', '{t}_columns')";
        let present: Vec<String> = self.run(self.query(present).fetch_all()).await?;
        let mut stored = None;
        if present.contains(&format!("{}_schema", self.table)) {
            stored =
                Some(self.run(self.query("SELECT max(version) FROM `{t}_schema`").fetch_one::<u32>()).await? as usize);
        }
        // `IF NOT EXISTS` would take over a table of the user's that has one of the newer names.
        let has = |ending: &str| present.iter().find(|name| name.strip_prefix(&self.table) == Some(ending));
        if let Some(name) =
            ["_loads", "_unloaded", "_columns"].into_iter().find_map(has).filter(|_| has("_load_rows").is_none())
        {
            return Err(failed(format!("a table {name:?} exists that redrive did not create, and needs; rename it")));
        }
        for (version, statements) in pending(&MIGRATIONS, &self.table, stored, present.first().map(String::as_str))? {
            for statement in *statements {
                self.change_schema(statement).await?;
            }
            self.run(self.query(&format!("INSERT INTO `{{t}}_schema` SELECT toUInt32({version})")).execute()).await?;
        }
        Ok(())
    }

    async fn change_schema(&self, statement: &str) -> Result<(), PackError> {
        let mut tries = 1;
        loop {
            match self.run(self.query(statement).execute()).await {
                // Old servers have no `ADD COLUMN IF NOT EXISTS`.
                Err(error) if error.message.contains("column with this name already exists") => return Ok(()),
                Err(error) if tries < MIGRATION_TRIES && error.message.contains("DB::Exception") => {
                    tokio::time::sleep(Duration::from_millis(50) * tries).await;
                }
                result => return result,
            }
            tries += 1;
        }
    }

    async fn select(&self, query: Query) -> Result<Vec<RowSummary>, PackError> {
        let summary =
            |ClickHouseSummaryRow { key, etag, size, last_modified, state, reason, format, writer }| RowSummary {
                key,
                etag,
                size,
                last_modified: last_modified.into(),
                state: RowState::from_stored(&state),
                reason,
                format,
                writer,
            };
        Ok(self.run(query.fetch_all()).await?.into_iter().map(summary).collect())
    }

    async fn insert_entries(&self, rows: &[CatalogRow]) -> clickhouse::error::Result<()> {
        let insert = self.client.insert::<ClickHouseEntryRow>(&format!("{}_entry_rows", self.table)).await?;
        let mut insert = insert.with_timeouts(Some(TIMEOUT), Some(TIMEOUT));
        let bucket = &self.bucket;
        for CatalogRow { summary: RowSummary { key, etag, format, .. }, entries, .. } in rows {
            for (ordinal, entry) in (0..).zip(entries) {
                let PackEntry { byte_offset, byte_length, records, .. } = *entry;
                insert
                    .write(&ClickHouseEntryRow {
                        bucket,
                        key,
                        etag,
                        format,
                        ordinal,
                        byte_offset,
                        byte_length,
                        records,
                        attributes: &entry.attributes,
                    })
                    .await?;
            }
        }
        insert.end().await
    }

    async fn insert_packs(&self, rows: &[CatalogRow], generations: Vec<u64>) -> clickhouse::error::Result<()> {
        let insert = self.client.insert::<ClickHousePackRow>(&format!("{}_rows", self.table)).await?;
        let mut insert = insert.with_timeouts(Some(TIMEOUT), Some(TIMEOUT));
        for (CatalogRow { summary, records, metadata, version, .. }, generation) in rows.iter().zip(generations) {
            let row = ClickHousePackRow {
                bucket: &self.bucket,
                key: &summary.key,
                etag: &summary.etag,
                size: summary.size,
                last_modified: summary.last_modified.try_into().unwrap_or(0),
                state: summary.state.as_str(),
                reason: &summary.reason,
                records: *records,
                metadata,
                format: &summary.format,
                version: version.unsigned_abs(),
                generation,
                partition: summary.partition(),
                writer: &summary.writer,
            };
            insert.write(&row).await?;
        }
        insert.end().await
    }
}

#[async_trait]
impl CatalogClient for ClickHouseCatalog {
    async fn clock(&self) -> Result<i64, PackError> {
        let now = if self.has_microseconds {
            "SELECT toUnixTimestamp64Micro(now64(6))"
        } else {
            "SELECT toInt64(toUInt32(now())) * 1000000"
        };
        self.run(self.query(now).fetch_one()).await
    }

    async fn scan(&self, prefix: &str, after: &str, upto: Option<&str>) -> Result<Vec<RowSummary>, PackError> {
        let end = prefix_end(prefix);
        let bounds = [(">=", Some(prefix)), (">", Some(after)), ("<=", upto), ("<", end.as_deref())];
        let keys = KeyCondition::between(&bounds);
        let query = self.query(&format!("{SELECT} AND {} ORDER BY key LIMIT {SCAN_ROWS}", keys.sql));
        self.select(keys.bind(query.bind(&self.bucket))).await
    }

    async fn lookup(&self, keys: &[String]) -> Result<HashMap<String, RowSummary>, PackError> {
        let mut rows = HashMap::new();
        for keys in KeyCondition::any_of(keys) {
            let query = keys.bind(self.query(&format!("{SELECT} AND {}", keys.sql)).bind(&self.bucket));
            rows.extend(self.select(query).await?.into_iter().map(|row| (row.key.clone(), row)));
        }
        Ok(rows)
    }

    /// Each row is inserted again with its own version. Of equal versions the later wins, and a newer write beats both.
    async fn fill_partitions(&self, rows: &[&RowSummary], writer: &str) -> Result<(), PackError> {
        let partitions: HashMap<_, _> = rows.iter().map(|row| (&row.key, row.partition())).collect();
        self.run(async {
            let mut insert = self.client.insert::<ClickHouseStoredRow>(&format!("{}_rows", self.table)).await?;
            for keys in KeyCondition::any_of(partitions.keys().copied()) {
                let query = format!("SELECT ?fields FROM `{{t}}_rows` FINAL WHERE bucket = ? AND {}", keys.sql);
                let query = keys.bind(self.query(&query).bind(&self.bucket));
                for stored in query.fetch_all::<ClickHouseStoredRow>().await? {
                    if let Some(partition) = partitions.get(&stored.key).filter(|_| stored.writer.is_empty()).cloned() {
                        insert.write(&ClickHouseStoredRow { partition, writer: writer.to_owned(), ..stored }).await?;
                    }
                }
            }
            insert.end().await
        })
        .await
    }

    async fn write(&self, rows: &[CatalogRow]) -> Result<(), PackError> {
        if rows.iter().any(|row| !row.entries.is_empty()) {
            self.insert_entries(rows).await.map_err(|error| self.refused(&error))?;
        }
        let generations = self.next_generations(rows).await?;
        self.insert_packs(rows, generations).await.map_err(|error| self.refused(&error))
    }
}
