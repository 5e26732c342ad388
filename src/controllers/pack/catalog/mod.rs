//! The SQL catalog, which has a row for each pack, the entries of each pack, and a ledger of what triggers
//! have loaded. [`CatalogClient`] is all that passes and triggers need of it, and PostgreSQL and ClickHouse each
//! implement it.
//!
//! Keys are compared as exact bytes and sorted in byte order, whatever the database's collation.

mod clickhouse;
mod connections;
mod ledger;
mod postgres;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;

pub use self::{
    connections::{CatalogDialer, CatalogPools},
    ledger::{DIRECTORY_KEYS, KeyFacts, KeySelection, Ledger, LoadAction, LoadRow, LoadState, StartedRun},
};
use super::{
    PackError,
    format::{PackEntry, PackRejection},
    keys::partition_of,
};
use crate::api::{self, Format};

/// The most that one scan gives: a little over a page of a listing, so that one scan covers one page.
pub const SCAN_ROWS: usize = 1200;
/// For one statement.
const TIMEOUT: Duration = Duration::from_secs(30);

/// An open catalog, limited to the rows of one bucket.
#[async_trait]
pub trait CatalogClient: Ledger {
    /// Returns the catalog's time in microseconds. It is the version of any row for an object that is looked at
    /// afterwards.
    async fn clock(&self) -> Result<i64, PackError>;

    /// The first [`SCAN_ROWS`] rows under `prefix` whose keys are after `after`, and not after `upto`.
    async fn scan(&self, prefix: &str, after: &str, upto: Option<&str>) -> Result<Vec<RowSummary>, PackError>;

    async fn lookup(&self, keys: &[String]) -> Result<HashMap<String, RowSummary>, PackError>;

    /// Stores each row unless a higher version of it is there. No row is visible before its entries are.
    ///
    /// A key's generation rises if its ETag or size has changed, if it is back after it was missing, or if it is empty and
    /// has a later modification time. Any other object keeps it then, since encrypting a bucket anew must not reload it.
    async fn write(&self, rows: &[CatalogRow]) -> Result<(), PackError>;

    /// Gives rows of 0.1.0 their `partition` and a `writer`, and changes nothing else. Reading the packs again would be
    /// slow, and would lose the entries of those that have been archived since.
    async fn fill_partitions(&self, rows: &[&RowSummary], writer: &str) -> Result<(), PackError>;
}

/// What became of a pack, as the catalog's `state` column says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowState {
    Indexed,
    Rejected,
    Archived,
    Missing,
    /// It is no pack, but a trigger's marker.
    Marker,
}

impl RowState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Indexed => "indexed",
            Self::Rejected => "rejected",
            Self::Archived => "archived",
            Self::Missing => "missing",
            Self::Marker => "marker",
        }
    }

    /// A state that someone else wrote counts as missing, so the object is looked at again.
    fn from_stored(word: &str) -> Self {
        [Self::Indexed, Self::Rejected, Self::Archived, Self::Marker]
            .into_iter()
            .find(|state| state.as_str() == word)
            .unwrap_or(Self::Missing)
    }
}

/// The columns of a pack's row that a pass compares with the bucket, to see whether the pack must be read again.
#[derive(Clone, Debug, PartialEq)]
pub struct RowSummary {
    pub key: String,
    pub etag: String,
    pub size: u64,
    /// In seconds since 1970.
    pub last_modified: i64,
    pub state: RowState,
    pub reason: String,
    pub format: String,
    /// Which PackReconcile wrote the row. It is empty in the rows of 0.1.0.
    pub writer: String,
}

impl RowSummary {
    /// Whether reading this object again could not change the row.
    pub fn is_up_to_date(&self, etag: &str, size: u64, last_modified: i64, format: Format) -> bool {
        let is_same = self.etag == etag && self.size == size && self.format == format.as_str();
        // The same bytes with other user metadata have the same ETag.
        let may_be_fixed = PackRejection::blames_user_metadata(&self.reason) && self.last_modified != last_modified;
        let may_be_fixed = may_be_fixed || PackRejection::is_outdated(&self.reason);
        // All empty objects have one ETag, so only its time shows that one was written again.
        let is_same = is_same && (size > 0 || last_modified <= self.last_modified);
        is_same && !may_be_fixed && matches!(self.state, RowState::Indexed | RowState::Rejected | RowState::Marker)
    }

    /// 0.1.0 stored neither a writer nor a partition.
    pub fn lacks_partition(&self) -> bool {
        self.writer.is_empty() && !partition_of(&self.key).is_empty()
    }

    /// The JSON for the column `partition`.
    fn partition(&self) -> String {
        serde_json::Value::from(partition_of(&self.key)).to_string()
    }
}

/// All that is written to the catalog for one pack.
#[derive(Clone, Debug)]
pub struct CatalogRow {
    pub summary: RowSummary,
    pub records: Option<u64>,
    /// JSON.
    pub metadata: String,
    pub entries: Vec<PackEntry>,
    /// The catalog's time from just before the object was looked at. Of two writes, the higher version wins.
    pub version: i64,
}

/// Connects, and creates or migrates the tables.
pub async fn open(
    spec: &api::Catalog,
    bucket: &str,
    dialer: &CatalogDialer<'_>,
) -> Result<Box<dyn CatalogClient>, PackError> {
    let table = &spec.table().table;
    // The CRD says so too, but it is this that keeps a name from becoming SQL.
    if table.is_empty() || !table.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Err(failed("the table's name may hold only lower-case letters, digits and underscores"));
    }
    Ok(match spec {
        api::Catalog::Postgres(_) => Box::new(postgres::PostgresCatalog::open(table, bucket, dialer).await?),
        api::Catalog::ClickHouse(_) => Box::new(clickhouse::ClickHouseCatalog::open(table, bucket, dialer).await?),
    })
}

fn failed(problem: impl std::fmt::Display) -> PackError {
    PackError::catalog(problem)
}

async fn in_time<T>(statement: impl Future<Output = Result<T, PackError>>) -> Result<T, PackError> {
    tokio::time::timeout(TIMEOUT, statement).await.map_err(|_| failed("the database did not answer in time"))?
}

/// The migrations that are still to run, each with the version that it leads to. `stored` is the
/// version in `<table>_schema`, if that exists; `taken` is another of our names that exists.
fn pending<'m, M>(
    migrations: &'m [M],
    table: &str,
    stored: Option<usize>,
    taken: Option<&str>,
) -> Result<Vec<(usize, &'m M)>, PackError> {
    match (stored, taken) {
        (None, Some(name)) => Err(failed(format!(
            "a table {name:?} exists that redrive did not create, or that is left of a dropped catalog; \
             choose another name in spec.catalog, or drop it too"
        ))),
        (Some(version), _) if version > migrations.len() => Err(failed(format!(
            "the table {table:?} has schema version {version}, and this operator knows up to {}; upgrade it",
            migrations.len(),
        ))),
        _ => Ok((1..).zip(migrations).skip(stored.unwrap_or(0)).collect()),
    }
}

/// A string that is after every key under `prefix`, and as close to them as need be; `None` if no string is.
fn prefix_end(prefix: &str) -> Option<String> {
    let stem = prefix.trim_end_matches(char::MAX);
    let last = stem.chars().next_back()?;
    Some(format!("{}{}", &stem[..stem.len() - last.len_utf8()], (last..=char::MAX).nth(1)?))
}
