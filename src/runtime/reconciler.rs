//! Sets up a kind's kube-runtime `Controller`, and lets each of its reconciles begin.
//!
//! kube-runtime runs one reconcile of an object at a time, merges repeated triggers, and keeps the timers. Its queue is
//! first come, first served, so one busy namespace could starve the others. A reconcile therefore takes a turn from a
//! fair queue before it does any work. One that gets none returns at once, and is triggered again when its turn comes.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Weak},
    task::Waker,
    time::Duration,
};

use kube::{
    Api, Resource, ResourceExt,
    runtime::{Controller, controller::Config, events::EventType, reflector::ObjectRef},
};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::{
    Cluster, Kind, ReconcileError, Reconciliation, UNDECODABLE,
    cache::{Attachment, ObjectCache},
    client,
    error_policy::LONGEST_WRITE_WAIT,
    reconciliation::{Bookkeeping, ReconcileTurn},
    status::{self, WriteError},
    stored::{Stored, Undecodable, Unopened, Urgency},
};
use crate::{
    api::{BackoffConfig, text},
    limits::{FairQueue, Waiter},
    telemetry::KindMetrics,
};

/// This many reconciles at once keep an API server busy.
const TURNS: usize = 64;
const TURNS_PER_NAMESPACE: usize = 16;
/// How many reconciles kube-runtime runs at once. It is more than both fair queues let work, so that there is always
/// room for those that only come to ask for a turn.
const CONCURRENCY: u16 = 3 * TURNS as u16;

/// A reconcile that needs no more memory than this does not count against the memory budget, and never waits for it.
const UNCOUNTED_BYTES: usize = 512 << 10;
/// A reconcile holds its object as it was and as it has been written, and expressions read a third copy.
const COPIES_OF_OBJECT: usize = 3;
const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// What a controller keeps in memory for one object.
pub trait ControllerState: Default + Send + 'static {
    /// How much memory the next reconcile needs in order to parse the largest thing that waits for it here.
    fn bytes_to_parse(&self) -> usize {
        0
    }
}

impl ControllerState for () {}

/// The caches of one kind, by the namespace that each watches, or `None` for all. The controller owns its cache, so that
/// stopping it ends all work on its objects.
type CachesByNamespace<K, S> = HashMap<Option<String>, Weak<ObjectCache<K, S>>>;

/// The part of a controller's context that is the same for every kind. `S` is what the controller keeps in memory for
/// each object.
pub struct Reconciler<K: Kind, S> {
    cluster: Cluster,
    metrics: KindMetrics,
    default_backoff: BackoffConfig,
    caches: Mutex<CachesByNamespace<K, S>>,
    fresh_turns: FairQueue,
    /// Stuck objects queue apart, so that fresh work and real events never wait behind them.
    stuck_turns: FairQueue,
}

impl<K: Kind, S: ControllerState> Reconciler<K, S> {
    pub fn new(cluster: Cluster, metrics: KindMetrics, default_backoff: BackoffConfig) -> Self {
        Self {
            cluster,
            metrics,
            default_backoff,
            caches: Mutex::default(),
            fresh_turns: FairQueue::new(TURNS_PER_NAMESPACE, TURNS),
            stuck_turns: FairQueue::new(TURNS_PER_NAMESPACE, TURNS),
        }
    }

    /// Builds the controller for one namespace or for all. The token is cancelled once it has listed its objects.
    ///
    /// `attach` is called for each version of an object as it arrives, before any reconcile of it.
    pub fn controller(
        &self,
        namespace: Option<&str>,
        attach: impl Fn(&K) -> Option<Attachment> + Send + Sync + 'static,
    ) -> (Controller<Stored<K>>, CancellationToken) {
        let (cache, changes, wakes) =
            ObjectCache::watch(&self.cluster, namespace, self.metrics.clone(), Box::new(attach));
        self.caches.lock().insert(namespace.map(str::to_owned), Arc::downgrade(&cache));
        let controller = Controller::for_stream(changes, cache.store())
            .reconcile_on(wakes)
            .with_config(Config::default().concurrency(CONCURRENCY));
        (controller, cache.listed())
    }

    /// The first line of every `reconcile`. Returns the newest known version of the object, and its in-memory state.
    ///
    /// Returns `None` if there is nothing to do for now: the object is gone, has ended, is dormant, cannot be read, or
    /// must wait for its turn.
    pub async fn begin(
        &self,
        cached: &Stored<K>,
    ) -> Result<Option<(Reconciliation<'_, K>, OwnedMutexGuard<S>)>, ReconcileError> {
        let Some(cache) = self.cache_of(cached) else { return Ok(None) };
        let Some(locks) = cache.state(cached) else { return Ok(None) };
        // These never wait, since kube-runtime runs one reconcile of an object at a time.
        let mut bookkeeping = locks.bookkeeping.lock_owned().await;
        let mut state = locks.own.lock_owned().await;
        let waker = cache.waker(cached);

        // The cache may be older than our own last write. Acting on it would repeat what that write recorded.
        let newest = bookkeeping.writer.ahead_of(cached.meta()).unwrap_or_else(|| cached.clone());
        if newest.urgency() == Urgency::None || bookkeeping.has_refused(newest.meta()) {
            bookkeeping.leave_queues();
            *state = S::default();
            // Until the cache has caught up with our last write, only the bookkeeping knows that the work is over.
            if cached.urgency() == Urgency::None {
                cache.drop_state(cached);
            }
            return Ok(None);
        }
        let Some(turn) = self.take_turn(&mut bookkeeping, &newest, state.bytes_to_parse(), &waker) else {
            return Ok(None);
        };
        let opened = match newest.open() {
            Err(Unopened::Dropped) => self.read_again(&newest).await?,
            opened => opened,
        };
        match opened {
            Ok(object) => {
                let shared = (&self.cluster, &self.metrics, self.default_backoff);
                Ok(Some((Reconciliation::new(object, shared, waker, bookkeeping, turn), state)))
            }
            Err(Unopened::Dropped) => Ok(None),
            Err(Unopened::Undecodable(undecodable)) => {
                *bookkeeping = Bookkeeping::default();
                *state = S::default();
                self.report_undecodable(undecodable).await.map(|()| None)
            }
        }
    }

    /// Reads an object of which only the outline was kept. Any other version than the outline's is left for the watch
    /// to bring, since the status writer relies on seeing versions in their order.
    async fn read_again(&self, outline: &Stored<K>) -> Result<Result<Arc<K>, Unopened>, ReconcileError> {
        let api = Api::<Stored<K>>::namespaced(self.cluster.client.clone(), &outline.namespace().unwrap_or_default());
        let stored = api.get_opt(&outline.name_any()).await.map_err(|source| {
            tracing::warn!(error = client::describe(&source), "cannot read the object; trying again later");
            ReconcileError::ObjectNotRead { source: source.into(), wait: READ_AGAIN_AFTER }
        })?;
        let same_version = stored.filter(|stored| stored.meta().resource_version == outline.meta().resource_version);
        Ok(same_version.ok_or(Unopened::Dropped).and_then(|stored| stored.open()))
    }

    /// The resourceVersion that the watch has for an object by now, or `None` if the object is gone.
    pub fn watched_version(&self, object: &Stored<K>) -> Option<String> {
        self.cache_of(object)?.store().get(&ObjectRef::from_obj(object))?.resource_version()
    }

    fn cache_of(&self, object: &Stored<K>) -> Option<Arc<ObjectCache<K, S>>> {
        let caches = self.caches.lock();
        caches.get(&None).or_else(|| caches.get(&object.namespace()))?.upgrade()
    }

    /// Returns the object's turn if it has come. If not, the object keeps its place in the queue, and `waker` is woken.
    ///
    /// Memory comes first, so that reconciles which wait for it hold up none that need little.
    fn take_turn(
        &self,
        bookkeeping: &mut Bookkeeping<K>,
        object: &Stored<K>,
        bytes_to_parse: usize,
        waker: &Waker,
    ) -> Option<ReconcileTurn> {
        let namespace = object.namespace().unwrap_or_default();
        let object_bytes = COPIES_OF_OBJECT * object.parsed_bytes();
        if bookkeeping.memory.is_none() && object_bytes + bytes_to_parse > UNCOUNTED_BYTES {
            let reserve = self.cluster.memory.reconciles.reserve(&namespace, object_bytes + bytes_to_parse);
            bookkeeping.memory = Some((bytes_to_parse, Waiter::new(reserve)));
            bookkeeping.turn = Default::default();
        }
        if bookkeeping.memory.as_mut().is_some_and(|(_, memory)| !memory.is_granted(waker)) {
            return None;
        }
        let is_stuck = object.urgency() == Urgency::Stuck;
        let queue = if is_stuck { &self.stuck_turns } else { &self.fresh_turns };
        if !bookkeeping.turn.is_granted(is_stuck, waker, || queue.acquire(&namespace)) {
            return None;
        }
        if !is_stuck {
            self.cluster.poll_queue.note_fresh_work();
        }
        let (reserved_for_parsing, memory) = bookkeeping.memory.take().unzip();
        Some(ReconcileTurn {
            _place: mem::take(&mut bookkeeping.turn),
            _memory: memory,
            object_bytes: object.parsed_bytes(),
            bytes_for_parsing: reserved_for_parsing.unwrap_or_default().max(UNCOUNTED_BYTES),
        })
    }

    /// Shows in status why an object is not reconciled. It changes no field that a later reconcile would not rewrite.
    async fn report_undecodable(&self, undecodable: Arc<Undecodable>) -> Result<(), ReconcileError> {
        let message = text::message(&format!("this version of the operator cannot read {}", undecodable.problem));
        if undecodable.has_ended || undecodable.message.as_ref() == Some(&message) {
            return Ok(());
        }
        let object = Stored::<K>::Undecodable(undecodable);
        let fields = [("/status/reason", &UNDECODABLE), ("/status/message", &message.as_str())];
        match status::patch(&self.cluster.client, &object, &fields).await {
            Ok(_) => self.cluster.publish(object.object_ref(&()), EventType::Warning, UNDECODABLE, &message),
            Err(WriteError::Outdated) => {}
            Err(source) => {
                tracing::warn!(error = %source, "{message}");
                return Err(ReconcileError::StatusNotWritten { source, wait: LONGEST_WRITE_WAIT });
            }
        }
        Ok(())
    }
}
