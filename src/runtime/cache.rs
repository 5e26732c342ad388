//! The watched objects of one namespace or of all, each with the state that this process keeps for it.
//!
//! kube-runtime triggers no reconcile when an object is deleted. Instead, an object's state lives exactly as long as
//! the object does, and dropping it is what ends a deleted object's calls.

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
    stored::{Stored, Unopened},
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
    state: ObjectState<K, S>,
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
        let (wakes, woken) = mpsc::unbounded();
        let cache = Arc::new(Self {
            store: writer.as_reader(),
            entries: Mutex::default(),
            wakes,
            metrics,
            memory: cluster.memory.cache.clone(),
            attach,
            listed: CancellationToken::new(),
        });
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

    pub fn store(&self) -> Store<Stored<K>> {
        self.store.clone()
    }

    /// A token that is cancelled once the first list has been taken in.
    pub fn listed(&self) -> CancellationToken {
        self.listed.clone()
    }

    /// Returns `None` if the object has been deleted.
    pub fn state(&self, object: &Stored<K>) -> Option<ObjectState<K, S>> {
        let entries = self.entries.lock();
        let state = &entries.get(uid(object))?.state;
        Some(ObjectState { bookkeeping: state.bookkeeping.clone(), own: state.own.clone() })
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
            Event::InitApply(object) => store.apply_watcher_event(&Event::InitApply(self.admit(object))),
            Event::InitDone => {
                store.apply_watcher_event(&event);
                let objects = self.store.state();
                let present: HashSet<_> = objects.iter().map(|object| uid(object)).collect();
                self.entries.lock().retain(|uid, _| present.contains(uid.as_str()));
                self.listed.cancel();
                return objects.iter().map(|object| Stored::clone(object)).collect();
            }
        }
        Vec::new()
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

        let mut entries = self.entries.lock();
        let state = entries.remove(uid(&object)).map(|entry| entry.state);
        // Someone else's finalizer may keep a deleted object around, but its work ends now.
        if !is_deleted {
            let state = state.unwrap_or_else(|| ObjectState { bookkeeping: Arc::default(), own: Arc::default() });
            entries.insert(uid(&object).to_owned(), CacheEntry { state, _counted: counted, _attachment: attachment });
        }
        drop(entries);
        object
    }
}

fn uid<K: Kind>(object: &Stored<K>) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}
