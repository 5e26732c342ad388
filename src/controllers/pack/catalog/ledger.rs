//! The part of the catalog that triggers use: the ledger of loads, and the notices by which notifications reach them.
//!
//! The databases only store and select. Whether a pack needs a load is decided in `trigger::rules`.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::RowState;
use crate::{connect::LeaseGuard, controllers::pack::PackError};

/// How many keys a page of a survey has.
pub const PAGE_KEYS: usize = 5000;
/// More packs than the params of one Execution could hold. No more than this are read of a directory.
pub const DIRECTORY_KEYS: usize = 5000;

/// The ledger of one bucket. `template` is always the trigger's `template`, each of which has a history of its own.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// The last key of the page that follows `after`, or `None` if the rows under `prefix` end before a page is full.
    async fn page_end(&self, prefix: &str, after: &str) -> Result<Option<String>, PackError>;

    /// What is known of each selected key that has a row, in no order.
    async fn key_facts(&self, template: &str, selection: KeySelection<'_>) -> Result<Vec<KeyFacts>, PackError>;

    /// The rows of `<table>_runs` for these keys.
    async fn started_runs(&self, template: &str, keys: &[String]) -> Result<Vec<StartedRun>, PackError>;

    /// This owner's loads that are running or stuck.
    async fn open_loads(&self, owner: &str) -> Result<Vec<LoadRow>, PackError>;

    /// Stores all of the rows or none, each unless a higher revision of it is there, and notes them in `<table>_runs`.
    /// There must be at least one row.
    ///
    /// It stores none if the Lease has run out by the last moment at which the write can be abandoned. The next leader
    /// creates the Executions of whatever rows it finds, and may have put their packs in other batches.
    async fn save_loads(&self, rows: &[LoadRow], lease_guard: &LeaseGuard) -> Result<(), PackError>;

    /// Tells the triggers of this bucket that the rows of these keys may have changed.
    async fn post_notice(&self, id: u64, keys: &[String]) -> Result<(), PackError>;

    /// The ids of the notices that were posted at or after this time of the catalog's clock.
    async fn notices_since(&self, micros: i64) -> Result<Vec<u64>, PackError>;

    /// The keys in these notices, which were posted at or after this time.
    async fn noticed_keys(&self, micros: i64, ids: &[u64]) -> Result<Vec<String>, PackError>;
}

/// Which keys to read.
#[derive(Clone, Copy)]
pub enum KeySelection<'a> {
    /// Those under `prefix` that are after `after`, and not after `upto`.
    Page {
        prefix: &'a str,
        after: &'a str,
        upto: Option<&'a str>,
    },
    Keys(&'a [String]),
    /// Those that are right in this directory and are not missing, up to [`DIRECTORY_KEYS`].
    Directory(&'a str),
}

/// All that the catalog knows of one key, as far as a trigger cares.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyFacts {
    pub key: String,
    pub etag: String,
    pub generation: u64,
    pub size: u64,
    pub records: Option<u64>,
    /// In seconds since 1970.
    pub last_modified: i64,
    pub indexed_micros: i64,
    pub state: RowState,
    /// Whether `<table>_runs` has a row for this ETag.
    pub has_run: bool,
    /// The load or unload that was started last.
    pub last: Option<LoadRow>,
}

/// A row of `<table>_runs`, which is all that 0.1.0 kept of a load.
pub struct StartedRun {
    pub key: String,
    pub etag: String,
    pub execution: String,
    pub started_micros: i64,
}

/// A row of `<table>_loads`: what one Execution does with one key. It holds enough to create that Execution again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clickhouse::Row)]
pub struct LoadRow {
    pub bucket: String,
    pub key: String,
    pub etag: String,
    pub generation: u64,
    pub template: String,
    pub execution: String,
    pub action: LoadAction,
    pub state: LoadState,
    pub reason: String,
    pub message: String,
    /// It rises with each row of a key, whatever the clock does.
    pub started_micros: i64,
    pub finished_micros: Option<i64>,
    /// The trigger's `template`. For an unload it differs from the template that runs.
    pub load_template: String,
    /// Counts the rows of this key and `load_template`, from 1.
    pub ordinal: u64,
    /// Counts the changes to this row.
    pub revision: u64,
    /// The namespace and name of the PackReconcile.
    pub owner: String,
    pub size: u64,
    pub records: Option<u64>,
    /// The pack's modification time, in seconds since 1970.
    pub modified: i64,
    /// Whether the Execution gets `params.packs`.
    pub is_batch: bool,
    /// Whether an earlier load had succeeded, and no unload since.
    pub was_loaded: bool,
    /// When `redrive reload` asked for another run.
    pub reload_micros: Option<i64>,
}

impl LoadRow {
    /// Whether the destination holds something of this key, as far as the ledger knows.
    pub fn leaves_data(&self) -> bool {
        if self.state == LoadState::Succeeded { self.action == LoadAction::Load } else { self.was_loaded }
    }
}

/// Declares an enum that both databases store as lower-case words. A word that someone else wrote reads as the default.
macro_rules! stored_words {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(into = "&'static str", from = "String")]
        pub enum $name { $($(#[$variant_meta])* $variant),+ }

        impl From<$name> for &'static str {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => $word),+ }
            }
        }

        impl From<String> for $name {
            fn from(word: String) -> Self {
                match word.as_str() { $($word => Self::$variant,)+ _ => Self::default() }
            }
        }
    };
}

stored_words! {
    /// What an Execution does with a key.
    LoadAction {
        #[default]
        Load = "load",
        Unload = "unload",
        /// The key is the marker of the directory that is loaded.
        Marker = "marker",
    }
}

stored_words! {
    /// How the Execution of a load stands.
    LoadState {
        Running = "running",
        Succeeded = "succeeded",
        #[default]
        Failed = "failed",
        /// It is tombstoned, and may yet resume.
        Stuck = "stuck",
        Cancelled = "cancelled",
    }
}

impl LoadState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::Stuck)
    }
}
