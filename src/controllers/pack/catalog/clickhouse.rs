//! The catalog in ClickHouse: rows are only ever inserted, and views show the highest version of each.
//!
//! There are no transactions, so entries go in first and the pack's row last: the view of entries
//! shows only those that belong to the current row of a pack. The SQL works on old and current servers alike.

use std::collections::HashMap;

use async_trait::async_trait;
use clickhouse::{Client, query::Query};
use serde::{Deserialize, Serialize};

use super::{
    CatalogClient, CatalogDialer, CatalogRow, PendingPack, QUEUE_ROWS, RowState, RowSummary, SCAN_ROWS, StartedRun,
    TIMEOUT, TriggerFilter, failed, in_time, pending, prefix_end,
};
use crate::{
    api::text,
    connect::{self, EgressDenied, Redactor},
    controllers::pack::{PackError, format::PackEntry},
};

/// Each takes the tables from one version to the next, and may be run again after a crash. `{t}` is
/// the table's name. Never edit one that was released.
const MIGRATIONS: [&[&str]; 1] = [&[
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
]];

const SELECT: &str =
    "SELECT key, etag, size, last_modified, state, reason, format FROM `{t}_rows` FINAL WHERE bucket = ?";
const UNSTARTED: &str = "FROM `{t}_rows` FINAL
    WHERE bucket = ? AND state = 'indexed' AND startsWith(key, ?) AND endsWith(key, ?) AND toInt64(toUInt32(last_modified)) >= ?
    AND (key, etag) NOT IN (SELECT key, etag FROM `{t}_run_rows` WHERE bucket = ? AND template = ?)";
/// A query may have 256 KiB, and a key 1 KiB before it is escaped.
const KEYS_PER_QUERY: usize = 100;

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

/// What is inserted into `<table>_run_rows` for one Execution that a trigger started.
#[derive(clickhouse::Row, Serialize)]
struct ClickHouseRunRow<'a> {
    bucket: &'a str,
    key: &'a str,
    etag: &'a str,
    template: &'a str,
    execution: &'a str,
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
            AND name IN ('{t}', '{t}_entries', '{t}_rows', '{t}_entry_rows', '{t}_runs', '{t}_run_rows', '{t}_schema')";
        let present: Vec<String> = self.run(self.query(present).fetch_all()).await?;
        let mut stored = None;
        if present.contains(&format!("{}_schema", self.table)) {
            stored =
                Some(self.run(self.query("SELECT max(version) FROM `{t}_schema`").fetch_one::<u32>()).await? as usize);
        }
        for (version, statements) in pending(&MIGRATIONS, &self.table, stored, present.first().map(String::as_str))? {
            for statement in *statements {
                self.run(self.query(statement).execute()).await?;
            }
            self.run(self.query(&format!("INSERT INTO `{{t}}_schema` SELECT toUInt32({version})")).execute()).await?;
        }
        Ok(())
    }

    async fn select(&self, query: Query) -> Result<Vec<RowSummary>, PackError> {
        let summary = |ClickHouseSummaryRow { key, etag, size, last_modified, state, reason, format }| RowSummary {
            key,
            etag,
            size,
            last_modified: last_modified.into(),
            state: RowState::from_stored(&state),
            reason,
            format,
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

    async fn insert_packs(&self, rows: &[CatalogRow]) -> clickhouse::error::Result<()> {
        let insert = self.client.insert::<ClickHousePackRow>(&format!("{}_rows", self.table)).await?;
        let mut insert = insert.with_timeouts(Some(TIMEOUT), Some(TIMEOUT));
        for CatalogRow { summary, records, metadata, version, .. } in rows {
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
        let conditions: String = bounds
            .iter()
            .filter(|(_, bound)| bound.is_some())
            .map(|(operator, _)| format!(" AND key {operator} ?"))
            .collect();
        let query = self.query(&format!("{SELECT}{conditions} ORDER BY key LIMIT {SCAN_ROWS}")).bind(&self.bucket);
        self.select(bounds.iter().filter_map(|(_, bound)| *bound).fold(query, Query::bind)).await
    }

    async fn lookup(&self, keys: &[String]) -> Result<HashMap<String, RowSummary>, PackError> {
        let mut rows = HashMap::new();
        for some in keys.chunks(KEYS_PER_QUERY) {
            let query =
                self.query(&format!("{SELECT} AND key IN ({})", vec!["?"; some.len()].join(", "))).bind(&self.bucket);
            rows.extend(
                self.select(some.iter().fold(query, Query::bind)).await?.into_iter().map(|row| (row.key.clone(), row)),
            );
        }
        Ok(rows)
    }

    async fn write(&self, rows: &[CatalogRow]) -> Result<(), PackError> {
        if rows.iter().any(|row| !row.entries.is_empty()) {
            self.insert_entries(rows).await.map_err(|error| self.refused(&error))?;
        }
        self.insert_packs(rows).await.map_err(|error| self.refused(&error))
    }

    async fn pending_packs(
        &self,
        TriggerFilter { prefix, suffix, since, template }: &TriggerFilter,
    ) -> Result<(u64, Vec<PendingPack>), PackError> {
        let query = |sql: String| {
            self.query(&sql).bind(&self.bucket).bind(prefix).bind(suffix).bind(since).bind(&self.bucket).bind(template)
        };
        let newest = format!(
            "SELECT key, etag, size, records {UNSTARTED} ORDER BY last_modified DESC, key DESC LIMIT {QUEUE_ROWS}"
        );
        let rows: Vec<(String, String, u64, Option<u64>)> = self.run(query(newest).fetch_all()).await?;
        let count = match rows.len() {
            QUEUE_ROWS => self.run(query(format!("SELECT count() {UNSTARTED}")).fetch_one()).await?,
            all => all as u64,
        };
        Ok((
            count,
            rows.into_iter().map(|(key, etag, size, records)| PendingPack { key, etag, size, records }).collect(),
        ))
    }

    async fn record(&self, runs: &[StartedRun]) -> Result<(), PackError> {
        self.run(async {
            let mut insert = self.client.insert::<ClickHouseRunRow>(&format!("{}_run_rows", self.table)).await?;
            for StartedRun { key, etag, template, execution } in runs {
                insert.write(&ClickHouseRunRow { bucket: &self.bucket, key, etag, template, execution }).await?;
            }
            insert.end().await
        })
        .await
    }
}
