//! The watched objects of one scope, each with a slot for what this process holds on its behalf.
//!
//! A slot lives exactly as long as its object: dropping it is what ends a deleted object's calls.

use std::{
    any::Any,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Kind, UNDECODABLE, stored::Stored};
use crate::telemetry::{Counted, KindMetrics};

/// Something that lives exactly as long as one version of an object is the cached one.
pub type Attachment = Arc<dyn Any + Send + Sync>;

type Attach<K> = Box<dyn Fn(&K) -> Option<Attachment> + Send + Sync>;

pub struct Cache<K: Kind, S> {
    pub store: Store<Stored<K>>,
    entries: Mutex<HashMap<String, Entry<S>>>,
    metrics: KindMetrics,
    attach: Attach<K>,
    /// Set off once the first list has been taken in.
    pub listed: CancellationToken,
}

struct Entry<S> {
    slot: Arc<S>,
    _counted: Option<Counted>,
    _attachment: Option<Attachment>,
}

impl<K: Kind, S: Default + Send + Sync + 'static> Cache<K, S> {
    /// The cache, and the stream that keeps it current and names each object that is to be driven.
    pub fn watch(
        api: Api<Stored<K>>,
        metrics: KindMetrics,
        attach: Attach<K>,
    ) -> (Arc<Self>, impl Stream<Item = ObjectRef<Stored<K>>> + Send + use<K, S>) {
        let mut writer = Writer::default();
        let cache = Arc::new(Self {
            store: writer.as_reader(),
            entries: Mutex::default(),
            metrics,
            attach,
            listed: CancellationToken::new(),
        });
        let changed = super::watch(api, watcher::Config::default()).flat_map({
            let cache = cache.clone();
            move |event| stream::iter(cache.follow(&mut writer, event))
        });
        (cache, changed)
    }

    pub fn slot(&self, object: &Stored<K>) -> Option<Arc<S>> {
        self.entries.lock().get(uid(object)).map(|entry| entry.slot.clone())
    }

    fn follow(&self, store: &mut Writer<Stored<K>>, event: Event<Stored<K>>) -> Vec<ObjectRef<Stored<K>>> {
        match event {
            Event::Apply(object) => {
                let key = object.key();
                store.apply_watcher_event(&Event::Apply(self.admit(object)));
                return vec![key];
            }
            Event::Delete(ref object) => {
                store.apply_watcher_event(&event);
                self.entries.lock().remove(uid(object));
            }
            // During a relist the store still holds the old objects, so nothing is driven until it ends.
            Event::Init => store.apply_watcher_event(&event),
            Event::InitApply(object) => store.apply_watcher_event(&Event::InitApply(self.admit(object))),
            Event::InitDone => {
                store.apply_watcher_event(&event);
                let objects = self.store.state();
                let present: HashSet<_> = objects.iter().map(|object| uid(object)).collect();
                self.entries.lock().retain(|uid, _| present.contains(uid.as_str()));
                self.listed.cancel();
                return objects.iter().map(|object| object.key()).collect();
            }
        }
        Vec::new()
    }

    /// Gives the object in the form in which to keep it.
    fn admit(&self, object: Stored<K>) -> Stored<K> {
        let (census, attachment, is_deleted) = match object.open() {
            Ok(object) => (object.census(), (self.attach)(&object), object.meta().deletion_timestamp.is_some()),
            Err(_) => (Some(("", UNDECODABLE)), None, false),
        };
        let namespace = object.namespace().unwrap_or_default();
        let counted = census.map(|(phase, reason)| self.metrics.count(&namespace, phase, reason));
        let mut entries = self.entries.lock();
        let slot = entries.remove(uid(&object)).map(|entry| entry.slot).unwrap_or_default();
        // Someone else's finalizer may keep a deleted object around, but its work ends now.
        if !is_deleted {
            entries.insert(uid(&object).to_owned(), Entry { slot, _counted: counted, _attachment: attachment });
        }
        drop(entries);
        object.packed()
    }
}

fn uid<K: Kind>(object: &Stored<K>) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}
