//! What a trigger has yet to start, in the order in which it is to go, and how that is cut into batches. It is pure.
//!
//! The backlog is only a hint of where to look: the catalog is read again just before each start. It holds the first few
//! thousand keys, and only counts the rest, so its memory is bounded.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use super::loads::{PARAMS_BYTES, param_bytes};

/// For each queue. It is about 20,000 keys of the usual length.
const QUEUE_BYTES: usize = 4 << 20;
/// What an entry takes besides its key.
const ENTRY_BYTES: usize = 144;
const MAX_SET_ASIDE: usize = 50_000;

/// The parts of a backlog.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shelf {
    /// Keys, or under a trigger with a marker, directories.
    Loads,
    Unloads,
    WorkFiles,
    /// Directories that wait for their marker.
    Unmarked,
}

/// A key or a directory that waits for a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BacklogEntry {
    pub packs: u64,
    pub size: u64,
    /// The modification time that gives it its turn, in seconds.
    pub modified: i64,
    /// When it began to wait.
    pub since_micros: i64,
}

/// Where a key or a directory belongs in the backlog, if anywhere.
#[derive(Clone, Debug, PartialEq)]
pub struct BacklogFinding {
    pub name: String,
    pub place: Option<(Shelf, BacklogEntry)>,
}

/// When a batch is full, and how long one that is not may wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchLimits {
    pub packs: usize,
    pub bytes: u64,
    pub wait: Duration,
}

impl BatchLimits {
    pub const SINGLE: Self = Self { packs: 1, bytes: u64::MAX, wait: Duration::ZERO };
}

/// All that one trigger has found and not started.
pub struct Backlog {
    pub loads: PackQueue,
    pub unloads: PackQueue,
    pub work_files: SetAside,
    pub unmarked: SetAside,
}

impl Backlog {
    pub fn new(is_oldest_first: bool) -> Self {
        let queue = || PackQueue { is_oldest_first, ..PackQueue::default() };
        Self { loads: queue(), unloads: queue(), work_files: SetAside::default(), unmarked: SetAside::default() }
    }

    /// Replaces what is known of a name.
    pub fn set(&mut self, finding: &BacklogFinding) {
        self.loads.remove(&finding.name);
        self.unloads.remove(&finding.name);
        self.work_files.remove(&finding.name);
        self.unmarked.remove(&finding.name);
        self.add(finding);
    }

    /// Adds to what is known of a name, for a directory whose keys are met on several pages.
    pub fn add(&mut self, BacklogFinding { name, place }: &BacklogFinding) {
        match *place {
            Some((Shelf::Loads, entry)) => self.loads.add(name, entry),
            Some((Shelf::Unloads, entry)) => self.unloads.add(name, entry),
            Some((Shelf::WorkFiles, entry)) => self.work_files.add(name, entry.packs),
            Some((Shelf::Unmarked, entry)) => self.unmarked.add(name, entry.packs),
            None => {}
        }
    }

    pub fn pending(&self) -> u64 {
        self.loads.packs() + self.unloads.packs()
    }

    pub fn oldest_micros(&self) -> Option<i64> {
        self.loads.oldest_micros().into_iter().chain(self.unloads.oldest_micros()).min()
    }

    /// Whether it is time to read the catalog again for the keys that there was no room for.
    pub fn runs_low(&self) -> bool {
        [&self.loads, &self.unloads].iter().any(|queue| queue.overflow.is_some() && queue.bytes < QUEUE_BYTES / 4)
    }
}

/// Gives an entry its turn: its modification time, and then its name.
type QueueRank = (i64, Arc<str>);

/// The keys or directories that wait for one template.
#[derive(Default)]
pub struct PackQueue {
    is_oldest_first: bool,
    entries: BTreeMap<QueueRank, BacklogEntry>,
    modified: HashMap<Arc<str>, i64>,
    bytes: usize,
    overflow: Option<QueueOverflow>,
}

/// What a queue had no room for.
struct QueueOverflow {
    /// The first of it. Whatever comes after this is not held either, or it would go too soon.
    first: QueueRank,
    packs: u64,
    since_micros: i64,
}

/// The batches that may start now, and when one that is not full will have waited long enough.
#[derive(Debug, Default, PartialEq)]
pub struct ReadyBatches {
    pub batches: Vec<Vec<String>>,
    pub next_micros: Option<i64>,
}

impl PackQueue {
    fn remove(&mut self, name: &str) -> Option<BacklogEntry> {
        let (name, modified) = self.modified.remove_entry(name)?;
        self.bytes -= ENTRY_BYTES + name.len();
        self.entries.remove(&(modified, name))
    }

    fn add(&mut self, name: &str, mut entry: BacklogEntry) {
        if let Some(earlier) = self.remove(name) {
            entry.packs += earlier.packs;
            entry.since_micros = entry.since_micros.min(earlier.since_micros);
        }
        let rank: QueueRank = (entry.modified, name.into());
        if self.overflow.as_ref().is_some_and(|overflow| !self.goes_before(&rank, &overflow.first)) {
            return self.leave_out(rank, entry);
        }
        self.bytes += ENTRY_BYTES + name.len();
        self.modified.insert(rank.1.clone(), entry.modified);
        self.entries.insert(rank, entry);
        while self.bytes > QUEUE_BYTES
            && let Some((rank, entry)) =
                if self.is_oldest_first { self.entries.pop_last() } else { self.entries.pop_first() }
        {
            self.remove(&rank.1);
            self.leave_out(rank, entry);
        }
    }

    fn goes_before(&self, one: &QueueRank, other: &QueueRank) -> bool {
        if self.is_oldest_first { one < other } else { one > other }
    }

    fn leave_out(&mut self, first: QueueRank, BacklogEntry { packs, since_micros, .. }: BacklogEntry) {
        self.overflow = Some(match self.overflow.take() {
            None => QueueOverflow { first, packs, since_micros },
            Some(rest) => QueueOverflow {
                first: if self.goes_before(&first, &rest.first) { first } else { rest.first },
                packs: rest.packs + packs,
                since_micros: rest.since_micros.min(since_micros),
            },
        });
    }

    fn packs(&self) -> u64 {
        self.entries.values().map(|entry| entry.packs).chain(self.overflow.as_ref().map(|rest| rest.packs)).sum()
    }

    fn oldest_micros(&self) -> Option<i64> {
        self.entries
            .values()
            .map(|entry| entry.since_micros)
            .chain(self.overflow.as_ref().map(|it| it.since_micros))
            .min()
    }

    /// Cuts up to `room` batches from the front. A name that `is_busy` keeps its place, and holds up no other.
    pub fn ready(
        &self,
        limits: BatchLimits,
        room: usize,
        now_micros: i64,
        is_busy: impl Fn(&str) -> bool,
    ) -> ReadyBatches {
        let all = self.entries.iter();
        let in_turn: Box<dyn Iterator<Item = _>> =
            if self.is_oldest_first { Box::new(all) } else { Box::new(all.rev()) };
        let mut free = in_turn.filter(|((_, name), _)| !is_busy(name)).peekable();
        let mut ready = ReadyBatches::default();
        while ready.batches.len() < room && free.peek().is_some() {
            let (mut batch, mut size, mut params, mut since) = (Vec::new(), 0u64, 0, i64::MAX);
            while batch.len() < limits.packs
                && let Some(((_, name), entry)) = free.next_if(|((_, name), entry)| {
                    let fits =
                        size.saturating_add(entry.size) <= limits.bytes && params + param_bytes(name) <= PARAMS_BYTES;
                    fits || batch.is_empty()
                })
            {
                batch.push(name.to_string());
                size = size.saturating_add(entry.size);
                params += param_bytes(name);
                since = since.min(entry.since_micros);
            }
            let is_full = batch.len() == limits.packs || size >= limits.bytes || free.peek().is_some();
            let due = since.saturating_add(limits.wait.as_micros().try_into().unwrap_or(i64::MAX));
            if is_full || due <= now_micros {
                ready.batches.push(batch);
            } else {
                ready.next_micros = Some(due);
            }
        }
        ready
    }
}

/// Counts packs that get no run for now. It knows names by their hashes, so that one which is met again counts once.
#[derive(Default)]
pub struct SetAside {
    by_name: HashMap<u64, u64>,
    /// The packs of the names that there was no room for.
    more: u64,
}

impl SetAside {
    fn add(&mut self, name: &str, packs: u64) {
        if self.by_name.len() < MAX_SET_ASIDE {
            *self.by_name.entry(hash(name)).or_default() += packs;
        } else {
            self.more += packs;
        }
    }

    fn remove(&mut self, name: &str) {
        if !self.by_name.is_empty() {
            self.by_name.remove(&hash(name));
        }
    }

    pub fn packs(&self) -> u64 {
        self.by_name.values().sum::<u64>() + self.more
    }
}

fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}
