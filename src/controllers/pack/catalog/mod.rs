//! The SQL catalog, as a pass needs it. Keys are exact bytes in byte order, whatever the database's collation.

mod clickhouse;
mod postgres;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;

use super::{
    Failure,
    format::{Entry, Rejection},
};
use crate::{
    api::{self, Format, PackReason},
    connect::EgressGuard,
};

/// The most that one scan gives: a little over a page of a listing, so that one scan covers one page.
pub const SCAN_ROWS: usize = 1200;
/// The most packs that a trigger reads at once.
const QUEUE_ROWS: usize = 1000;
/// For one statement.
const TIMEOUT: Duration = Duration::from_secs(30);

#[async_trait]
pub trait Catalog: Send + Sync {
    /// The catalog's time in microseconds, which is the version of what is seen from now on.
    async fn clock(&self) -> Result<i64, Failure>;

    /// The first [`SCAN_ROWS`] rows under `prefix` whose keys are after `after`, and not after `upto`.
    async fn scan(&self, prefix: &str, after: &str, upto: Option<&str>) -> Result<Vec<Known>, Failure>;

    async fn lookup(&self, keys: &[String]) -> Result<HashMap<String, Known>, Failure>;

    /// Stores each row unless a higher version of it is there. No row is visible before its entries are.
    async fn write(&self, rows: &[Row]) -> Result<(), Failure>;

    /// How many indexed packs have had no run in their current version, and the newest [`QUEUE_ROWS`] of them.
    async fn unstarted(&self, wanted: &Wanted) -> Result<(u64, Vec<Unstarted>), Failure>;

    /// Recording a run again is harmless.
    async fn record(&self, runs: &[Started]) -> Result<(), Failure>;
}

/// The packs that a trigger is about.
pub struct Wanted<'a> {
    pub prefix: &'a str,
    pub suffix: &'a str,
    /// In seconds since 1970.
    pub since: i64,
    pub template: &'a str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unstarted {
    pub key: String,
    pub etag: String,
    pub size: u64,
    pub records: Option<u64>,
}

pub struct Started {
    pub key: String,
    pub etag: String,
    pub template: String,
    pub execution: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Indexed,
    Rejected,
    Archived,
    Missing,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Indexed => "indexed",
            Self::Rejected => "rejected",
            Self::Archived => "archived",
            Self::Missing => "missing",
        }
    }

    /// A state that someone else wrote counts as missing, so the object is looked at again.
    fn from_stored(word: &str) -> Self {
        [Self::Indexed, Self::Rejected, Self::Archived]
            .into_iter()
            .find(|state| state.as_str() == word)
            .unwrap_or(Self::Missing)
    }
}

/// The part of a row that a pass compares.
#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    pub key: String,
    pub etag: String,
    pub size: u64,
    /// In seconds since 1970.
    pub last_modified: i64,
    pub state: State,
    pub reason: String,
    pub format: String,
}

impl Known {
    /// Whether reading this object again could not change the row.
    pub fn is_settled_for(&self, etag: &str, size: u64, last_modified: i64, format: Format) -> bool {
        let is_same = self.etag == etag && self.size == size && self.format == format.as_str();
        // The same bytes with other user metadata have the same ETag.
        let may_be_mended = Rejection::blames_user_metadata(&self.reason) && self.last_modified != last_modified;
        is_same && !may_be_mended && matches!(self.state, State::Indexed | State::Rejected)
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub known: Known,
    pub records: Option<u64>,
    /// JSON.
    pub metadata: String,
    pub entries: Vec<Entry>,
    pub version: i64,
}

/// How to reach a database.
pub struct Address<'a> {
    pub url: &'a str,
    /// A `ca.crt`.
    pub authority: Option<&'a str>,
    pub guard: &'a EgressGuard,
}

/// Connects, and creates or migrates the tables.
pub async fn open(spec: &api::Catalog, bucket: &str, address: &Address<'_>) -> Result<Box<dyn Catalog>, Failure> {
    let table = &spec.table().table;
    // The CRD says so too, but it is this that keeps a name from becoming SQL.
    if table.is_empty() || !table.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Err(failed("the table's name may hold only lower-case letters, digits and underscores"));
    }
    Ok(match spec {
        api::Catalog::Postgres(_) => Box::new(postgres::Postgres::open(table, bucket, address).await?),
        api::Catalog::ClickHouse(_) => Box::new(clickhouse::ClickHouse::open(table, bucket, address).await?),
    })
}

pub(crate) fn failed(problem: impl std::fmt::Display) -> Failure {
    Failure::new(PackReason::CatalogFailed, format!("catalog: {problem}"))
}

async fn in_time<T>(statement: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(TIMEOUT, statement).await.map_err(|_| failed("the database did not answer in time"))?
}

/// The migrations that are still to run, each with the version that it leads to. `stored` is the
/// version in `<table>_schema`, if that exists; `taken` is another of our names that exists.
fn pending<'m, M>(
    migrations: &'m [M],
    table: &str,
    stored: Option<usize>,
    taken: Option<&str>,
) -> Result<Vec<(usize, &'m M)>, Failure> {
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
