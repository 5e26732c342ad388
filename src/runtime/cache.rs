//! The watched objects of one namespace or of all, each with the state that this process keeps for it.
//!
//! kube-runtime triggers no reconcile when an object is deleted. Instead, an object's state lives no longer than
//! the object does, and dropping it is what ends a deleted object's calls. An object that needs no reconcile, because it
//! has ended or is dormant, has no state at all.

use std::{
    any::Any,
    collections::{HashMap, HashSet},
    sync::Arc,
    task::{Wake, Waker},
};

use futures::{Stream, StreamExt, channel::mpsc, stream};
use kube::{
    Resource, ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    Cluster, Kind, UNDECODABLE,
    reconciliation::Bookkeeping,
    stored::{Stored, Unopened, Urgency},
};
use crate::{
    limits::MemoryPool,
    telemetry::{KindMetrics, ObjectCountGuard},
};

/// Something that lives for exactly as long as one version of an object is the cached one, such as its entry in an index.
pub type Attachment = Arc<dyn Any + Send + Sync>;

/// Makes the attachment of one version of an object.
type Attach<K> = Box<dyn Fn(&K) -> Option<Attachment> + Send + Sync>;

/// The stream of the objects whose waker has been woken.
type WokenObjects<K> = mpsc::UnboundedReceiver<ObjectRef<Stored<K>>>;

/// kube-runtime's store of objects, and beside it their in-memory state.
pub struct ObjectCache<K: Kind, S> {
    store: Store<Stored<K>>,
    /// By UID, so that an object which takes the name of a deleted one does not get its state.
    entries: Mutex<HashMap<String, CacheEntry<K, S>>>,
    wakes: mpsc::UnboundedSender<ObjectRef<Stored<K>>>,
    metrics: KindMetrics,
    memory: MemoryPool,
    attach: Attach<K>,
    listed: CancellationToken,
}

/// All that is dropped when an object is deleted.
struct CacheEntry<K, S> {
    state: Option<ObjectState<K, S>>,
    /// Whether the newest version that the watch has brought needs a reconcile. If so, the state is there.
    needs_reconcile: bool,
    _counted: Option<ObjectCountGuard>,
    _attachment: Option<Attachment>,
}

/// In-memory state for one object. It is lost on restart, so nothing here may be needed for correctness.
pub struct ObjectState<K, S> {
    pub(super) bookkeeping: Arc<tokio::sync::Mutex<Bookkeeping<K>>>,
    /// What the kind's own controller keeps.
    pub own: Arc<tokio::sync::Mutex<S>>,
}

/// A waker that triggers a reconcile of one object, through the controller's `reconcile_on`.
struct ObjectWaker<K: Kind> {
    object: ObjectRef<Stored<K>>,
    wakes: mpsc::UnboundedSender<ObjectRef<Stored<K>>>,
}

impl<K: Kind> Wake for ObjectWaker<K> {
    fn wake(self: Arc<Self>) {
        _ = self.wakes.unbounded_send(self.object.clone());
    }
}

impl<K: Kind, S: Default + Send + 'static> ObjectCache<K, S> {
    /// Returns the cache and the controller's two streams of triggers: the objects that have changed, and those that
    /// have been woken. Reading the first stream is what keeps the cache current.
    pub fn watch(
        cluster: &Cluster,
        namespace: Option<&str>,
        metrics: KindMetrics,
        attach: Attach<K>,
    ) -> (Arc<Self>, impl Stream<Item = watcher::Result<Stored<K>>> + Send + use<K, S>, WokenObjects<K>) {
        let mut writer = Writer::default();
        let (cache, woken) = Self::new(writer.as_reader(), metrics, cluster.memory.cache.clone(), attach);
        let api = super::scoped(&cluster.client, namespace);
        let changes = super::watch(api, watcher::Config::default()).flat_map({
            let (cache, lists, namespace) = (cache.clone(), cluster.lists.clone(), namespace.map(str::to_owned));
            let mut list = None;
            move |event| {
                match event {
                    Event::Init => _ = list.replace(lists.begin(&K::kind(&()), namespace.as_deref())),
                    Event::InitDone => _ = list.take(),
                    _ => {}
                }
                stream::iter(cache.apply(&mut writer, event)).map(Ok)
            }
        });
        (cache, changes, woken)
    }

    fn new(
        store: Store<Stored<K>>,
        metrics: KindMetrics,
        memory: MemoryPool,
        attach: Attach<K>,
    ) -> (Arc<Self>, WokenObjects<K>) {
        let (wakes, woken) = mpsc::unbounded();
        let listed = CancellationToken::new();
        (Arc::new(Self { store, entries: Mutex::default(), wakes, metrics, memory, attach, listed }), woken)
    }

    pub fn store(&self) -> Store<Stored<K>> {
        self.store.clone()
    }

    /// A token that is cancelled once the first list has been taken in.
    pub fn listed(&self) -> CancellationToken {
        self.listed.clone()
    }

    /// Returns `None` if the object has been deleted, or has nothing to do.
    pub fn state(&self, object: &Stored<K>) -> Option<ObjectState<K, S>> {
        let entries = self.entries.lock();
        let state = entries.get(uid(object))?.state.as_ref()?;
        Some(ObjectState { bookkeeping: state.bookkeeping.clone(), own: state.own.clone() })
    }

    /// Drops the state of an object whose work is over, unless the watch has brought it new work in the meantime.
    ///
    /// This is left to a reconcile, because only that knows that no other reconcile is still using the state.
    pub fn drop_state(&self, object: &Stored<K>) {
        if let Some(entry) = self.entries.lock().get_mut(uid(object)).filter(|entry| !entry.needs_reconcile) {
            entry.state = None;
        }
    }

    pub fn waker(&self, object: &Stored<K>) -> Waker {
        let object = ObjectRef::new(&object.name_any()).within(&object.namespace().unwrap_or_default());
        Arc::new(ObjectWaker { object, wakes: self.wakes.clone() }).into()
    }

    /// Takes in one event of the watch, and returns the objects to reconcile because of it.
    fn apply(&self, store: &mut Writer<Stored<K>>, event: Event<Stored<K>>) -> Vec<Stored<K>> {
        match event {
            Event::Apply(object) => {
                let object = self.admit(object);
                store.apply_watcher_event(&Event::Apply(object.clone()));
                return vec![object];
            }
            Event::Delete(ref object) => {
                store.apply_watcher_event(&event);
                self.entries.lock().remove(uid(object));
            }
            // During a relist the store still holds the old objects, so nothing is triggered until it ends.
            Event::Init => store.apply_watcher_event(&event),
            Event::InitApply(object) => {
                let object = self.shared_with_store(self.admit(object));
                store.apply_watcher_event(&Event::InitApply(object));
            }
            Event::InitDone => {
                store.apply_watcher_event(&event);
                let mut objects = self.store.state();
                let present: HashSet<_> = objects.iter().map(|object| uid(object)).collect();
                let mut entries = self.entries.lock();
                entries.retain(|uid, _| present.contains(uid.as_str()));
                // One without state has nothing to do, and nothing to let go of.
                objects.retain(|object| entries.get(uid(object)).is_some_and(|entry| entry.state.is_some()));
                drop(entries);
                self.listed.cancel();
                return objects.iter().map(|object| Stored::clone(object)).collect();
            }
        }
        Vec::new()
    }

    /// A relist holds the old objects and the new ones at once. An outline that has not changed is shared between them.
    fn shared_with_store(&self, object: Stored<K>) -> Stored<K> {
        let is_same = |old: &Arc<Stored<K>>| old.urgency() == Urgency::None && old.meta() == object.meta();
        self.store.get(&ObjectRef::from_obj(&object)).filter(is_same).map_or(object, Arc::unwrap_or_clone)
    }

    /// Brings the object's entry up to date, and returns the object in the form in which to keep it.
    fn admit(&self, object: Stored<K>) -> Stored<K> {
        let namespace = object.namespace().unwrap_or_default();
        let (labels, attachment, is_deleted, object) = match object.open() {
            Ok(decoded) => {
                let is_deleted = decoded.meta().deletion_timestamp.is_some();
                (
                    decoded.phase_and_reason(),
                    (self.attach)(&decoded),
                    is_deleted,
                    Stored::keep(decoded, object.parsed_bytes(), &self.memory),
                )
            }
            Err(Unopened::Undecodable(object)) => (Some(("", UNDECODABLE)), None, false, Stored::Undecodable(object)),
            Err(Unopened::Dropped) => return object,
        };
        let counted = labels.map(|(phase, reason)| self.metrics.count(&namespace, phase, reason));
        let needs_reconcile = object.urgency() != Urgency::None;

        let mut entries = self.entries.lock();
        let state = entries.remove(uid(&object)).and_then(|entry| entry.state);
        // Someone else's finalizer may keep a deleted object around, but its work ends now.
        if !is_deleted {
            let new_state = || ObjectState { bookkeeping: Arc::default(), own: Arc::default() };
            let state = state.or_else(|| needs_reconcile.then(new_state));
            let entry = CacheEntry { state, needs_reconcile, _counted: counted, _attachment: attachment };
            entries.insert(uid(&object).to_owned(), entry);
        }
        drop(entries);
        object
    }
}

fn uid<K: Kind>(object: &Stored<K>) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::Execution, simulate::Simulation};

    /// A cache, and the writer of its store.
    struct TestCache(Arc<ObjectCache<Execution, ()>>, Writer<Stored<Execution>>);

    impl TestCache {
        fn new() -> Self {
            let writer = Writer::default();
            let (metrics, memory) = (KindMetrics::unpublished(), MemoryPool::new(0));
            Self(ObjectCache::new(writer.as_reader(), metrics, memory, Box::new(|_| None)).0, writer)
        }

        /// Returns the objects that the list triggers.
        fn list(&mut self, objects: impl IntoIterator<Item = Stored<Execution>>) -> Vec<Stored<Execution>> {
            let events = [Event::Init].into_iter().chain(objects.into_iter().map(Event::InitApply));
            events.chain([Event::InitDone]).flat_map(|event| self.0.apply(&mut self.1, event)).collect()
        }
    }

    /// The same Execution while it is blocked, and once it is dormant.
    fn blocked_and_dormant() -> (Execution, Execution) {
        let mut run = Simulation::start("{giveUp: {maxNoops: 1}, steps: [{name: a, event: {type: t}}]}");
        let blocked = run.execution.clone();
        run.poll();
        (blocked, run.execution)
    }

    fn as_sent(execution: &Execution, number: usize) -> Stored<Execution> {
        let mut object = json!(execution);
        object["metadata"] = json!({
            "name": format!("nightly-export-{number:09}"), "namespace": "production", "uid": format!("{number:036}"),
            "resourceVersion": if execution.is_dormant() { "123456789" } else { "987654321" },
            "generation": 1, "managedFields": [{"manager": "é", "fieldsV1": {}}],
        });
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn a_dormant_execution_takes_little_memory_also_during_a_relist() {
        const COUNT: usize = 1000;
        let (mut cache, (_, dormant)) = (TestCache::new(), blocked_and_dormant());
        let mut list = || assert!(cache.list((0..COUNT).map(|number| as_sent(&dormant, number))).is_empty());
        let at_rest = allocation_counter::measure(&mut list).bytes_current as usize / COUNT;
        let during_relist = at_rest + allocation_counter::measure(&mut list).bytes_max as usize / COUNT;
        // 100,000 of them are to fit in 250 MiB, together with the operator itself and the allocator's overhead.
        assert!(at_rest < 1400 && during_relist < 1900, "{at_rest} and {during_relist} bytes");
    }

    #[test]
    fn one_that_has_become_dormant_is_triggered_until_its_state_is_dropped() {
        let (mut cache, (blocked, dormant)) = (TestCache::new(), blocked_and_dormant());
        assert_eq!(cache.list([as_sent(&blocked, 0)]).len(), 1);
        let triggered = cache.list([as_sent(&dormant, 0)]);
        cache.0.drop_state(&triggered[0]);
        assert!(cache.0.state(&triggered[0]).is_none());
        assert!(cache.list([as_sent(&dormant, 0)]).is_empty());
    }

    #[test]
    fn a_late_reconcile_of_a_dormant_version_leaves_the_state_of_a_newer_one() {
        let (mut cache, (blocked, dormant)) = (TestCache::new(), blocked_and_dormant());
        cache.list([as_sent(&dormant, 0)]);
        let woken = cache.list([as_sent(&blocked, 0)]);
        cache.0.drop_state(&as_sent(&dormant, 0));
        assert!(cache.0.state(&woken[0]).is_some());
    }

    #[test]
    fn managed_fields_are_not_decoded() {
        let (blocked, _) = blocked_and_dormant();
        let Ok(opened) = as_sent(&blocked, 0).open() else { panic!("it cannot be decoded") };
        assert_eq!((&opened.metadata.managed_fields, &opened.status), (&None, &blocked.status));
    }
}
