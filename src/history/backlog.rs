//! The ended Executions that are not known to be recorded, in the order in which the watch has brought them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    task::Waker,
};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

use crate::{
    api::Execution,
    runtime::{self, IndexGuard, WatchIndex},
    telemetry::Metrics,
};

/// How much JSON the backlog keeps. Past this, as in a long outage, an Execution is read again when its turn comes.
const KEPT_BYTES: usize = 16 << 20;

/// One version of an ended Execution that is to be recorded.
pub struct UnrecordedRun {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub json: Option<String>,
    serial: u64,
    since: Timestamp,
    _holds: Vec<IndexGuard<()>>,
}

/// What is yet to be recorded. It is lost on restart, and made again from the first list.
pub struct RecordingBacklog {
    entries: Mutex<QueuedRuns>,
    /// Each entry is in the groups of the UIDs whose deletion would take it along: its own, its owners' and its tree's.
    holds: WatchIndex<()>,
    pub added: Notify,
    count: Gauge,
    oldest: Gauge,
}

/// The contents of the backlog.
#[derive(Default)]
struct QueuedRuns {
    by_serial: BTreeMap<u64, QueuedRun>,
    serial_by_uid: HashMap<String, u64>,
    last_serial: u64,
    bytes: usize,
}

/// A run in the backlog.
struct QueuedRun {
    run: Arc<UnrecordedRun>,
    /// Set for a run that the database has refused, so that it holds up no other.
    not_before: Option<Timestamp>,
}

impl UnrecordedRun {
    fn bytes(&self) -> usize {
        self.json.as_ref().map_or(0, String::len)
    }
}

impl RecordingBacklog {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            entries: Mutex::default(),
            holds: WatchIndex::default(),
            added: Notify::new(),
            count: metrics.register(
                "redrive_history_unrecorded",
                "Ended Executions yet to be recorded",
                Gauge::default(),
            ),
            oldest: metrics.register(
                "redrive_history_oldest_unrecorded_timestamp_seconds",
                "When the first of them began to wait, or 0",
                Gauge::default(),
            ),
        }
    }

    /// Adds a version, in place of an earlier one. Most of what a list brings is recorded already, so its JSON is not kept.
    pub fn add(&self, execution: &Execution, is_listed: bool) {
        let (namespace, uid) = (execution.namespace().unwrap_or_default(), execution.uid().unwrap_or_default());
        let owners = execution.owner_references().iter().map(|owner| owner.uid.clone());
        let root = execution.lineage().map(|lineage| lineage.root);
        let groups = BTreeSet::from_iter(owners.chain(root).chain([uid.clone()]));
        let holds = groups.iter().map(|group| self.holds.enter(&namespace, group, &uid, ())).collect();
        let json = (!is_listed).then(|| serde_json::to_string(execution).ok()).flatten();

        let mut entries = self.entries.lock();
        let earlier = entries.serial_by_uid.get(&uid).copied().and_then(|serial| entries.remove(serial));
        entries.last_serial += 1;
        let run = UnrecordedRun {
            name: execution.name_any(),
            resource_version: execution.resource_version().unwrap_or_default(),
            json: json.filter(|json| entries.bytes + json.len() <= KEPT_BYTES),
            serial: entries.last_serial,
            since: earlier.map_or_else(runtime::now, |earlier| earlier.since),
            _holds: holds,
            namespace,
            uid,
        };
        entries.bytes += run.bytes();
        entries.serial_by_uid.insert(run.uid.clone(), run.serial);
        entries.by_serial.insert(run.serial, QueuedRun { run: Arc::new(run), not_before: None });
        self.report(&entries);
        self.added.notify_one();
    }

    /// The first runs that are due. They stay in the backlog until they are removed.
    pub fn first(&self, count: usize, now: Timestamp) -> Vec<Arc<UnrecordedRun>> {
        let entries = self.entries.lock();
        let due = entries.by_serial.values().filter(|entry| entry.not_before.is_none_or(|at| at <= now));
        due.take(count).map(|entry| entry.run.clone()).collect()
    }

    /// A newer version of the same Execution stays.
    pub fn remove(&self, run: &UnrecordedRun) {
        let mut entries = self.entries.lock();
        entries.remove(run.serial);
        self.report(&entries);
    }

    pub fn put_off(&self, run: &UnrecordedRun, until: Timestamp) {
        if let Some(entry) = self.entries.lock().by_serial.get_mut(&run.serial) {
            entry.not_before = Some(until);
        }
    }

    /// Whether a run of this name is yet to be recorded.
    pub fn has(&self, namespace: &str, name: &str) -> bool {
        self.entries.lock().by_serial.values().any(|entry| entry.run.name == name && entry.run.namespace == namespace)
    }

    /// Returns a watch if the Execution with this UID, or a descendant of it, is yet to be recorded.
    pub fn wait(&self, namespace: &str, uid: &str, waker: &Waker) -> Option<IndexGuard<()>> {
        self.holds.watch_until_empty(namespace, uid, waker)
    }

    fn report(&self, entries: &QueuedRuns) {
        self.count.set(entries.by_serial.len() as i64);
        self.oldest.set(entries.by_serial.values().next().map_or(0, |entry| entry.run.since.as_second()));
    }
}

impl QueuedRuns {
    fn remove(&mut self, serial: u64) -> Option<Arc<UnrecordedRun>> {
        let run = self.by_serial.remove(&serial)?.run;
        self.serial_by_uid.remove(&run.uid);
        self.bytes -= run.bytes();
        Some(run)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(uid: &str, version: &str, root: Option<&str>) -> Execution {
        let lineage = root.map(|root| json!({"redrive.dev/lineage": json!({"root": root, "depth": 1}).to_string()}));
        let metadata =
            json!({"name": uid, "namespace": "ns", "uid": uid, "resourceVersion": version, "annotations": lineage});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"params": {"pad": "x".repeat(1 << 20)}}})).unwrap()
    }

    #[test]
    fn a_deletion_waits_for_the_newest_version_and_for_every_descendant() {
        let backlog = RecordingBacklog::new(&Metrics::new());
        let is_held = || backlog.wait("ns", "parent", Waker::noop()).is_some();
        let record_first = || backlog.remove(&backlog.first(1, Timestamp::MIN)[0]);
        backlog.add(&run("parent", "1", None), false);
        let being_written = backlog.first(1, Timestamp::MIN).remove(0);
        backlog.add(&run("parent", "2", None), false);
        backlog.remove(&being_written);
        drop(being_written);
        assert!(is_held());
        backlog.add(&run("child", "3", Some("parent")), false);
        record_first();
        assert!(is_held() && !backlog.has("ns", "parent"));
        record_first();
        assert!(!is_held());
    }

    #[test]
    fn only_so_much_json_is_kept() {
        let backlog = RecordingBacklog::new(&Metrics::new());
        (0..20).for_each(|number| backlog.add(&run(&number.to_string(), "1", None), false));
        let all = backlog.first(100, Timestamp::MIN);
        assert_eq!((all.len(), all.iter().filter(|run| run.json.is_some()).count()), (20, 15));
    }
}
