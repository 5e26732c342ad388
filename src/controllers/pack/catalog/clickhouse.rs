//! The catalog in ClickHouse: rows are only ever inserted, and views show the highest version of each.
//!
//! There are no transactions, so entries go in first and the pack's row last: the view of entries
//! shows only those that a row vouches for. The SQL is what both old and current servers take.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use clickhouse::{Client, Compression, query::Query};
use hyper_util::{client::legacy, rt::TokioExecutor};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    Address, Catalog, Known, QUEUE_ROWS, Row, SCAN_ROWS, Started, State, TIMEOUT, Unstarted, Wanted, failed, in_time,
    pending, prefix_end,
};
use crate::{
    api::{PackReason, text},
    connect::{self, Redactor, tls},
    controllers::pack::Failure,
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
const FORM: &str =
    "the Secret's url must be like https://user:password@host:8443/database, with special characters percent-encoded";

pub struct ClickHouse {
    client: Client,
    table: String,
    bucket: String,
    /// Old servers tell the time only in seconds.
    has_microseconds: bool,
    redactor: Redactor,
}

#[derive(clickhouse::Row, Deserialize)]
struct Selected {
    key: String,
    etag: String,
    size: u64,
    last_modified: u32,
    state: String,
    reason: String,
    format: String,
}

#[derive(clickhouse::Row, Serialize)]
struct PackRow<'a> {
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

#[derive(clickhouse::Row, Serialize)]
struct EntryRow<'a> {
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

#[derive(clickhouse::Row, Serialize)]
struct RunRow<'a> {
    bucket: &'a str,
    key: &'a str,
    etag: &'a str,
    template: &'a str,
    execution: &'a str,
}

/// The client, and the password that it sends.
fn connect(address: &Address) -> Result<(Client, String), Failure> {
    // An `@` after the host means that part of the password was taken for it.
    let is_usable =
        |url: &Url| matches!(url.scheme(), "http" | "https") && !url[url::Position::BeforePath..].contains('@');
    let url = Url::parse(address.url).ok().filter(is_usable).ok_or_else(|| failed(FORM))?;
    address.guard.check_url(&url)?;
    let tls = tls::client_config(address.authority, tls::Verify::IssuerAndName)
        .map_err(|error| Failure::of_authority("catalog", &error))?;
    let https = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(address.guard.clone().connector());
    // The server closes an idle connection after 3s, and a request must not race that.
    let http = legacy::Client::builder(TokioExecutor::new()).pool_idle_timeout(Duration::from_secs(2)).build(https);

    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let param = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
    let or_default =
        |text: &str| Some(decoded(text)).filter(|text| !text.is_empty()).unwrap_or_else(|| "default".to_owned());
    let password = param("password").unwrap_or_else(|| decoded(url.password().unwrap_or_default()));
    let client = Client::with_http_client(http)
        .with_url(url.origin().ascii_serialization())
        .with_user(param("user").unwrap_or_else(|| or_default(url.username())))
        .with_password(&password)
        .with_database(param("database").unwrap_or_else(|| or_default(url.path().trim_matches('/'))))
        .with_compression(Compression::None)
        .with_validation(false);
    Ok((client, password))
}

impl ClickHouse {
    pub async fn open(table: &str, bucket: &str, address: &Address<'_>) -> Result<Self, Failure> {
        let (client, password) = connect(address)?;
        let (table, bucket, redactor) = (table.to_owned(), bucket.to_owned(), Redactor::new(vec![password]));
        let mut catalog = Self { client, table, bucket, has_microseconds: false, redactor };
        let functions: u64 =
            catalog.run(catalog.query("SELECT count() FROM system.functions WHERE name = 'now64'").fetch_one()).await?;
        catalog.has_microseconds = functions > 0;
        catalog.migrate().await?;
        Ok(catalog)
    }

    fn query(&self, template: &str) -> Query {
        self.client.query(&template.replace("{t}", &self.table))
    }

    async fn run<T>(&self, statement: impl Future<Output = clickhouse::error::Result<T>>) -> Result<T, Failure> {
        in_time(async { statement.await.map_err(|error| self.refused(&error)) }).await
    }

    fn refused(&self, error: &clickhouse::error::Error) -> Failure {
        let words = text::excerpt(&self.redactor.text(connect::root_cause(error)), 300);
        Failure::of_client(PackReason::CatalogFailed, error, failed(format!("ClickHouse: {words}")).message)
    }

    async fn migrate(&self) -> Result<(), Failure> {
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

    async fn select(&self, query: Query) -> Result<Vec<Known>, Failure> {
        let known = |Selected { key, etag, size, last_modified, state, reason, format }| Known {
            key,
            etag,
            size,
            last_modified: last_modified.into(),
            state: State::from_stored(&state),
            reason,
            format,
        };
        Ok(self.run(query.fetch_all()).await?.into_iter().map(known).collect())
    }

    async fn insert_entries(&self, rows: &[Row]) -> clickhouse::error::Result<()> {
        let insert = self.client.insert::<EntryRow>(&format!("{}_entry_rows", self.table)).await?;
        let (mut insert, bucket) = (insert.with_timeouts(Some(TIMEOUT), Some(TIMEOUT)), &self.bucket);
        for Row { known: Known { key, etag, format, .. }, entries, .. } in rows {
            for (ordinal, entry) in (0..).zip(entries) {
                let (byte_offset, byte_length, records) = (entry.byte_offset, entry.byte_length, entry.records);
                insert
                    .write(&EntryRow {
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

    async fn insert_packs(&self, rows: &[Row]) -> clickhouse::error::Result<()> {
        let insert = self.client.insert::<PackRow>(&format!("{}_rows", self.table)).await?;
        let mut insert = insert.with_timeouts(Some(TIMEOUT), Some(TIMEOUT));
        for Row { known, records, metadata, version, .. } in rows {
            let row = PackRow {
                bucket: &self.bucket,
                key: &known.key,
                etag: &known.etag,
                size: known.size,
                last_modified: known.last_modified.try_into().unwrap_or(0),
                state: known.state.as_str(),
                reason: &known.reason,
                records: *records,
                metadata,
                format: &known.format,
                version: version.unsigned_abs(),
            };
            insert.write(&row).await?;
        }
        insert.end().await
    }
}

#[async_trait]
impl Catalog for ClickHouse {
    async fn clock(&self) -> Result<i64, Failure> {
        let now = if self.has_microseconds {
            "SELECT toUnixTimestamp64Micro(now64(6))"
        } else {
            "SELECT toInt64(toUInt32(now())) * 1000000"
        };
        self.run(self.query(now).fetch_one()).await
    }

    async fn scan(&self, prefix: &str, after: &str, upto: Option<&str>) -> Result<Vec<Known>, Failure> {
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

    async fn lookup(&self, keys: &[String]) -> Result<HashMap<String, Known>, Failure> {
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

    async fn write(&self, rows: &[Row]) -> Result<(), Failure> {
        if rows.iter().any(|row| !row.entries.is_empty()) {
            self.insert_entries(rows).await.map_err(|error| self.refused(&error))?;
        }
        self.insert_packs(rows).await.map_err(|error| self.refused(&error))
    }

    async fn unstarted(
        &self,
        Wanted { prefix, suffix, since, template }: &Wanted,
    ) -> Result<(u64, Vec<Unstarted>), Failure> {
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
        Ok((count, rows.into_iter().map(|(key, etag, size, records)| Unstarted { key, etag, size, records }).collect()))
    }

    async fn record(&self, runs: &[Started]) -> Result<(), Failure> {
        self.run(async {
            let mut insert = self.client.insert::<RunRow>(&format!("{}_run_rows", self.table)).await?;
            for Started { key, etag, template, execution } in runs {
                insert.write(&RunRow { bucket: &self.bucket, key, etag, template, execution }).await?;
            }
            insert.end().await
        })
        .await
    }
}
