//! The ledger in ClickHouse. A change to a load is another row with a higher revision, and joins are made here, since old
//! servers would read a whole table for each.

use std::collections::HashMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{ClickHouseCatalog, key_condition::KeyCondition, load_block::block_of};
use crate::{
    connect::LeaseGuard,
    controllers::pack::{
        PackError,
        catalog::{
            CatalogClient, CatalogRow, KeyFacts, KeySelection, Ledger, LoadAction, LoadRow, RowState, StartedRun,
            ledger::{DIRECTORY_KEYS, PAGE_KEYS},
            prefix_end,
        },
    },
};

/// The migration to version 2. Loads are read a few keys at a time and have many columns, so their granules are small.
pub const MIGRATION: &[&str] = &[
    "CREATE TABLE IF NOT EXISTS `{t}_load_rows` (
        bucket String, key String, etag String, generation UInt64, template String, execution String, action String,
        state String, reason String, message String, started_micros Int64, finished_micros Nullable(Int64),
        load_template String, ordinal UInt64, revision UInt64, owner String, size UInt64, records Nullable(UInt64),
        modified Int64, is_batch UInt8, was_loaded UInt8, reload_micros Nullable(Int64)
    ) ENGINE = ReplacingMergeTree(revision) ORDER BY (bucket, key, load_template, ordinal, execution)
        SETTINGS index_granularity = 512",
    "CREATE TABLE IF NOT EXISTS `{t}_notice_rows` (bucket String, posted_micros Int64, id UInt64, keys Array(String))
        ENGINE = MergeTree() ORDER BY (bucket, posted_micros)",
    "ALTER TABLE `{t}_rows` ADD COLUMN generation UInt64 DEFAULT 1, ADD COLUMN `partition` String DEFAULT '{}',
        ADD COLUMN writer String",
    "DROP TABLE IF EXISTS `{t}`",
    "CREATE VIEW IF NOT EXISTS `{t}` AS
        SELECT bucket, key, etag, size, last_modified, state, reason, records, metadata, indexed_at, format, version,
            generation, `partition`, writer
        FROM `{t}_rows` FINAL",
    // Old servers cannot parse JSON. In what we write, only a column is an object in a list, and so follows `[` or `,`.
    r#"CREATE VIEW IF NOT EXISTS `{t}_columns` AS
        SELECT bucket, key, visitParamExtractString(field, 'name') AS name, visitParamExtractString(field, 'type') AS type
        FROM (SELECT bucket, key, metadata FROM `{t}_rows` FINAL WHERE state = 'indexed' AND format = 'Parquet')
        ARRAY JOIN extractAll(metadata, '[,\\[]\\{("name":"([^"\\\\]|\\\\.)*","type":"[^"]*")') AS field"#,
    "CREATE VIEW IF NOT EXISTS `{t}_loads` AS
        SELECT bucket, key, etag, generation, template, execution, state, reason,
            toDateTime(intDiv(started_micros, 1000000)) AS started_at,
            toDateTime(intDiv(finished_micros, 1000000)) AS finished_at, message, action, ordinal
        FROM `{t}_load_rows` FINAL",
    "CREATE VIEW IF NOT EXISTS `{t}_unloaded` AS
        SELECT bucket, key, etag, generation, size, last_modified, `partition`,
            tried_template AS template, tried_execution AS execution,
            if(tried_state IN ('', 'succeeded'), 'pending', tried_state) AS state,
            if(tried_state = '' AND match(key,
                '(^|/)((_temporary|_delta_log|_spark_metadata|[.](spark|hive)-staging[^/]*)/|[.][^/]*[.]crc$)'),
                'WorkFile', tried_reason) AS reason,
            tried_message AS message
        FROM (
            SELECT bucket, key, etag, generation, size, last_modified, `partition`, (bucket, key, etag, generation) IN (
                SELECT bucket, key, argMax(etag, started_micros), argMax(generation, started_micros)
                FROM `{t}_load_rows` WHERE state = 'succeeded' GROUP BY bucket, key) AS is_loaded
            FROM `{t}_rows` FINAL WHERE state = 'indexed'
        ) AS pack ANY LEFT JOIN (
            SELECT bucket, key, etag, generation, argMax(template, started_micros) AS tried_template,
                argMax(execution, started_micros) AS tried_execution, argMax(state, started_micros) AS tried_state,
                argMax(reason, started_micros) AS tried_reason, argMax(message, started_micros) AS tried_message
            FROM `{t}_load_rows` FINAL GROUP BY bucket, key, etag, generation
        ) AS tried USING (bucket, key, etag, generation)
        WHERE NOT is_loaded OR tried_state IN ('failed', 'cancelled', 'stuck')",
];

/// The columns of a pack's row that become [`KeyFacts`].
#[derive(clickhouse::Row, Deserialize)]
struct ClickHouseFactsRow {
    key: String,
    etag: String,
    generation: u64,
    size: u64,
    records: Option<u64>,
    last_modified: u32,
    indexed_at: u32,
    state: String,
    has_run: u8,
}

/// What is inserted into `<table>_run_rows` for one load.
#[derive(clickhouse::Row, Serialize)]
struct ClickHouseRunRow<'a> {
    bucket: &'a str,
    key: &'a str,
    etag: &'a str,
    template: &'a str,
    execution: &'a str,
    started_at: u32,
}

/// What is inserted into `<table>_notice_rows` for one notification.
#[derive(clickhouse::Row, Serialize)]
struct ClickHouseNoticeRow {
    bucket: String,
    posted_micros: i64,
    id: u64,
    keys: Vec<String>,
}

impl ClickHouseCatalog {
    /// The generation that each of these rows is to be stored with. PostgreSQL works this out in its `UPSERT`.
    ///
    /// Two writers may give different content the same number, so a load is known by its ETag too.
    pub(super) async fn next_generations(&self, rows: &[CatalogRow]) -> Result<Vec<u64>, PackError> {
        let mut stored = HashMap::new();
        for keys in KeyCondition::any_of(rows.iter().map(|row| &row.summary.key)) {
            let query = format!(
                "SELECT key, etag, size, last_modified, state, generation FROM `{{t}}_rows` FINAL WHERE bucket = ? AND {}",
                keys.sql
            );
            let found: Vec<(String, String, u64, u32, String, u64)> =
                self.run(keys.bind(self.query(&query).bind(&self.bucket)).fetch_all()).await?;
            stored.extend(found.into_iter().map(|row| (row.0.clone(), row)));
        }
        let next = |CatalogRow { summary: new, .. }: &CatalogRow| {
            let Some((_, etag, size, modified, state, generation)) = stored.get(&new.key) else { return 1 };
            let is_rewritten_empty = new.size == 0 && new.last_modified > i64::from(*modified);
            let is_other = state == "missing" || (etag, *size) != (&new.etag, new.size) || is_rewritten_empty;
            generation + u64::from(is_other && new.state != RowState::Missing)
        };
        Ok(rows.iter().map(next).collect())
    }

    /// The facts of the packs that `keys` and the SQL in `more` select, without their loads.
    async fn packs(&self, template: &str, keys: &KeyCondition<'_>, more: &str) -> Result<Vec<KeyFacts>, PackError> {
        let condition = &keys.sql;
        let query = self.query(&format!(
            "SELECT key, etag, generation, size, records, last_modified, indexed_at, state, (key, etag) IN (
                SELECT key, etag FROM `{{t}}_run_rows` WHERE template = ? AND bucket = ? AND {condition})
            FROM `{{t}}_rows` FINAL WHERE bucket = ? AND {condition} {more}"
        ));
        let query = keys.bind(keys.bind(query.bind(template).bind(&self.bucket)).bind(&self.bucket));
        let facts = |row: ClickHouseFactsRow| KeyFacts {
            key: row.key,
            etag: row.etag,
            generation: row.generation,
            size: row.size,
            records: row.records,
            last_modified: row.last_modified.into(),
            indexed_micros: i64::from(row.indexed_at) * 1_000_000,
            state: RowState::from_stored(&row.state),
            has_run: row.has_run != 0,
            last: None,
        };
        Ok(self.run(query.fetch_all()).await?.into_iter().map(facts).collect())
    }

    async fn last_loads(
        &self,
        template: &str,
        keys: &[KeyCondition<'_>],
    ) -> Result<HashMap<String, LoadRow>, PackError> {
        let mut last = HashMap::new();
        for keys in keys {
            let query = self.query(&format!(
                "SELECT ?fields FROM `{{t}}_load_rows` WHERE bucket = ? AND load_template = ? AND {}
                ORDER BY ordinal DESC, execution DESC, revision DESC LIMIT 1 BY key",
                keys.sql
            ));
            let rows: Vec<LoadRow> = self.run(keys.bind(query.bind(&self.bucket).bind(template)).fetch_all()).await?;
            last.extend(rows.into_iter().map(|row| (row.key.clone(), row)));
        }
        Ok(last)
    }
}

#[async_trait]
impl Ledger for ClickHouseCatalog {
    async fn page_end(&self, prefix: &str, after: &str) -> Result<Option<String>, PackError> {
        let end = prefix_end(prefix);
        let keys = KeyCondition::between(&[(">=", Some(prefix)), (">", Some(after)), ("<", end.as_deref())]);
        // Without FINAL a key may count twice, which only makes the page shorter.
        let query = format!(
            "SELECT key FROM `{{t}}_rows` WHERE bucket = ? AND {} ORDER BY key LIMIT {}, 1",
            keys.sql,
            PAGE_KEYS - 1
        );
        Ok(self.run(keys.bind(self.query(&query).bind(&self.bucket)).fetch_all()).await?.pop())
    }

    async fn key_facts(&self, template: &str, selection: KeySelection<'_>) -> Result<Vec<KeyFacts>, PackError> {
        let mut packs = Vec::new();
        let mut last = match selection {
            KeySelection::Page { prefix, after, upto } => {
                let end = prefix_end(prefix);
                let bounds = [(">=", Some(prefix)), (">", Some(after)), ("<=", upto), ("<", end.as_deref())];
                let keys = KeyCondition::between(&bounds);
                packs = self.packs(template, &keys, "").await?;
                self.last_loads(template, &[keys]).await?
            }
            KeySelection::Keys(keys) => {
                let conditions = KeyCondition::any_of(keys);
                for keys in &conditions {
                    packs.extend(self.packs(template, keys, "").await?);
                }
                self.last_loads(template, &conditions).await?
            }
            KeySelection::Directory(directory) => {
                let end = prefix_end(directory);
                let keys = KeyCondition::between(&[(">=", Some(directory)), ("<", end.as_deref())]);
                let more = format!(
                    "AND state != 'missing' AND position(substring(key, {}), '/') = 0 ORDER BY key LIMIT {DIRECTORY_KEYS}",
                    directory.len() + 1
                );
                packs = self.packs(template, &keys, &more).await?;
                self.last_loads(template, &KeyCondition::any_of(Vec::from_iter(packs.iter().map(|pack| &pack.key))))
                    .await?
            }
        };
        packs.iter_mut().for_each(|pack| pack.last = last.remove(&pack.key));
        Ok(packs)
    }

    async fn started_runs(&self, template: &str, keys: &[String]) -> Result<Vec<StartedRun>, PackError> {
        let mut runs = Vec::new();
        for keys in KeyCondition::any_of(keys) {
            let query = self.query(&format!(
                "SELECT key, etag, execution, started_at FROM `{{t}}_run_rows` FINAL
                WHERE bucket = ? AND template = ? AND {}",
                keys.sql
            ));
            let rows: Vec<(String, String, String, u32)> =
                self.run(keys.bind(query.bind(&self.bucket).bind(template)).fetch_all()).await?;
            runs.extend(rows.into_iter().map(|(key, etag, execution, started)| StartedRun {
                key,
                etag,
                execution,
                started_micros: i64::from(started) * 1_000_000,
            }));
        }
        Ok(runs)
    }

    async fn open_loads(&self, owner: &str) -> Result<Vec<LoadRow>, PackError> {
        // FINAL is slow, so the keys that may be open are found without it.
        let is_open = "bucket = ? AND owner = ? AND state IN ('running', 'stuck')";
        let query = self.query(&format!(
            "SELECT ?fields FROM `{{t}}_load_rows` FINAL
            WHERE {is_open} AND key IN (SELECT key FROM `{{t}}_load_rows` WHERE {is_open})"
        ));
        self.run(query.bind(&self.bucket).bind(owner).bind(&self.bucket).bind(owner).fetch_all()).await
    }

    /// The loads are one block, which is stored whole. If their runs are then lost, the next change stores them.
    async fn save_loads(&self, rows: &[LoadRow], lease_guard: &LeaseGuard) -> Result<(), PackError> {
        // An old server stores a block that has arrived, even if the insert is abandoned afterwards.
        lease_guard.check()?;
        self.run(async {
            let mut loads = self.client.insert_native(&format!("{}_load_rows", self.table));
            loads.write(&block_of(rows)?).await?;
            loads.end().await?;
            let mut runs = self.client.insert::<ClickHouseRunRow>(&format!("{}_run_rows", self.table)).await?;
            for row in rows.iter().filter(|row| row.action != LoadAction::Unload) {
                let LoadRow { bucket, key, etag, template, execution, .. } = row;
                let started_at = (row.started_micros / 1_000_000).try_into().unwrap_or(0);
                runs.write(&ClickHouseRunRow { bucket, key, etag, template, execution, started_at }).await?;
            }
            runs.end().await
        })
        .await
    }

    async fn post_notice(&self, id: u64, keys: &[String]) -> Result<(), PackError> {
        let posted_micros = self.clock().await?;
        let notice = ClickHouseNoticeRow { bucket: self.bucket.clone(), posted_micros, id, keys: keys.to_vec() };
        self.run(async {
            let mut insert = self.client.insert::<ClickHouseNoticeRow>(&format!("{}_notice_rows", self.table)).await?;
            insert.write(&notice).await?;
            insert.end().await
        })
        .await
    }

    async fn notices_since(&self, micros: i64) -> Result<Vec<u64>, PackError> {
        let query = "SELECT id FROM `{t}_notice_rows` WHERE bucket = ? AND posted_micros >= ?";
        self.run(self.query(query).bind(&self.bucket).bind(micros).fetch_all()).await
    }

    async fn noticed_keys(&self, micros: i64, ids: &[u64]) -> Result<Vec<String>, PackError> {
        let query = format!(
            "SELECT DISTINCT arrayJoin(keys) FROM `{{t}}_notice_rows` WHERE bucket = ? AND posted_micros >= ? AND id IN ({})",
            Vec::from_iter(ids.iter().map(u64::to_string)).join(", ")
        );
        self.run(self.query(&query).bind(&self.bucket).bind(micros).fetch_all()).await
    }
}
