//! The loop around a [`Driver`]: which object is driven when.

mod outcome;

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Wake, Waker},
};

use futures::{FutureExt, StreamExt, channel::mpsc, future, stream};
use jiff::Timestamp;
use kube::{
    Resource, ResourceExt,
    runtime::{
        applier,
        controller::{Action, Config},
        reflector::ObjectRef,
    },
};
use tokio::{sync::Mutex, task::coop::unconstrained};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::outcome::{LONGEST_WRITE_WAIT, Outcome, Unfinished, error_policy};
use super::{
    Cluster, Drive, Kind, WriteError,
    cache::{Attachment, Cache},
    status::StatusWriter,
    stored::{Need, Stored},
};
use crate::limits::{FairQueue, Permit, QueueSlot};
use crate::{
    api::{BackoffConfig, Stage},
    telemetry::KindMetrics,
};

/// Enough drives at once to keep an API server busy, for one namespace and for all.
const DRIVES: (usize, usize) = (16, 64);

/// What is particular to one kind's controller.
pub trait Driver: Send + Sync + 'static {
    type Object: Kind;
    /// What this process holds for one object. Losing it must be no worse than a crash.
    type Memory: Default + Send + 'static;

    fn backoff_config(&self, object: &Self::Object) -> BackoffConfig;

    /// Called for each version of an object as it is watched, before any drive of it. The last
    /// version's result is dropped after this.
    fn attach(&self, _: &Self::Object) -> Option<Attachment> {
        None
    }

    /// Observes, decides, writes status once, and acts. Gives the time of the object's next timer.
    fn drive(
        &self,
        drive: &mut Drive<'_, Self::Object>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Option<Timestamp>, WriteError>> + Send;
}

/// An object's slot, which one drive holds at a time.
struct Seat<D: Driver> {
    slot: Arc<Mutex<Slot<D>>>,
    /// Whether a drive waits for the slot. It will see all that a second one would.
    is_awaited: AtomicBool,
    /// The outcome of the last drive, until kube-runtime has set its timer.
    unscheduled: parking_lot::Mutex<Option<Outcome>>,
}

impl<D: Driver> Default for Seat<D> {
    fn default() -> Self {
        Self { slot: Arc::default(), is_awaited: false.into(), unscheduled: None.into() }
    }
}

struct Slot<D: Driver> {
    memory: D::Memory,
    writer: StatusWriter<D::Object>,
    /// Its place among the drives, as a stuck object or not.
    share: QueueSlot<Permit>,
    /// Its place in the poll lane, as a last poll or not.
    turn: QueueSlot<()>,
    has_timer: bool,
    /// Drives in a row that could not write status.
    failures: u32,
    /// A generation that cannot be driven, and has been reported.
    refused: Option<i64>,
}

impl<D: Driver> Default for Slot<D> {
    fn default() -> Self {
        Self {
            memory: D::Memory::default(),
            writer: StatusWriter::default(),
            share: QueueSlot::default(),
            turn: QueueSlot::default(),
            has_timer: false,
            failures: 0,
            refused: None,
        }
    }
}

type Key<D> = ObjectRef<Stored<<D as Driver>::Object>>;

struct Wakes<D: Driver>(Key<D>, mpsc::UnboundedSender<Key<D>>);

impl<D: Driver> Wake for Wakes<D> {
    fn wake(self: Arc<Self>) {
        _ = self.1.unbounded_send(self.0.clone());
    }
}

pub struct Controller<D> {
    driver: D,
    cluster: Cluster,
    metrics: KindMetrics,
    fresh_drives: FairQueue,
    /// Stuck objects queue apart, so that fresh work and real events are never behind them.
    stuck_drives: FairQueue,
}

impl<D: Driver> Controller<D> {
    pub fn new(driver: D, cluster: Cluster, metrics: KindMetrics) -> Arc<Self> {
        let shares = || FairQueue::new(DRIVES.0, DRIVES.1);
        Arc::new(Self { driver, cluster, metrics, fresh_drives: shares(), stuck_drives: shares() })
    }

    /// Gives the loop for one namespace or for all, and a future that ends once it has listed them.
    pub fn run(
        self: Arc<Self>,
        namespace: Option<&str>,
    ) -> (impl Future<Output = ()> + Send + use<D>, impl Future<Output = ()> + Send + use<D>) {
        let api = super::scoped(&self.cluster.client, namespace);
        let this = self.clone();
        let attach = Box::new(move |object: &_| this.driver.attach(object));
        let (cache, changed) = Cache::<_, Seat<D>>::watch(api, self.metrics.clone(), attach);
        let (wakes, woken) = mpsc::unbounded();
        let (store, listed) = (cache.store.clone(), cache.listed.clone());
        // Whatever goes through kube-runtime's scheduler waits for a tick of the clock, 1 to 2 ms for each step.
        // So an object is driven as soon as it is woken, and only what that leaves to wait for is scheduled.
        let drive = {
            let (this, cache, wakes) = (self.clone(), cache.clone(), wakes.clone());
            move |key| this.clone().attend(cache.clone(), Wakes(key, wakes.clone()))
        };
        let unscheduled = stream::select(changed, woken).map(drive).buffer_unordered(usize::MAX);
        let reconcile = move |object: Arc<Stored<D::Object>>, _| {
            let outcome = cache.slot(&object).and_then(|seat| seat.unscheduled.lock().take());
            // With none, it is the timer that has fired.
            let outcome = outcome.unwrap_or_else(|| {
                _ = wakes.unbounded_send(object.key());
                Ok(None)
            });
            future::ready(outcome.map(|timer| timer.map_or_else(Action::await_change, Action::requeue)))
        };
        let queue = unscheduled.filter_map(|key| future::ready(key.map(Ok::<_, Infallible>)));
        let policy = |_, unfinished: &_, _| error_policy(unfinished);
        let timers = applier(reconcile, policy, Arc::new(()), store, queue, Config::default());
        (timers.for_each(async |_| ()), listed.cancelled_owned())
    }

    /// Drives the object once its slot is free. Gives its key if the outcome is to be scheduled.
    async fn attend(self: Arc<Self>, cache: Arc<Cache<D::Object, Seat<D>>>, wakes: Wakes<D>) -> Option<Key<D>> {
        let key = wakes.0.clone();
        let seat = cache.slot(cache.store.get(&key)?.as_ref())?;
        if seat.is_awaited.swap(true, Ordering::SeqCst) {
            return None;
        }
        // Tokio would otherwise have most of a relist's objects yield, each many times over.
        let mut slot = unconstrained(seat.slot.clone().lock_owned()).await;
        seat.is_awaited.store(false, Ordering::SeqCst);
        // It may have been deleted meanwhile.
        let cached = cache.store.get(&key).filter(|now| cache.slot(now).is_some_and(|own| Arc::ptr_eq(&own, &seat)))?;
        let stored = slot.writer.ahead_of(cached.meta()).map_or_else(|| Stored::clone(&cached), Stored::Decoded);
        let waker = Waker::from(Arc::new(wakes));
        let _share = self.admit(&mut slot, &stored, &waker)?;

        let span =
            tracing::info_span!("drive", kind = %D::Object::kind(&()), namespace = key.namespace, name = key.name);
        let task = async move {
            let drive = async {
                match stored.open() {
                    Ok(object) => self.drive(object, &mut slot, &waker).await,
                    Err(undecodable) => {
                        *slot = Slot::default();
                        self.report(undecodable).await
                    }
                }
            };
            let outcome = AssertUnwindSafe(drive).catch_unwind().await.unwrap_or_else(|_| {
                tracing::error!("the drive panicked");
                self.metrics.drove(Stage::Error);
                Err(Unfinished::Failed(LONGEST_WRITE_WAIT))
            });
            // While the slot is held, so that no outcome replaces a later one. One with no wait ends the last timer.
            let has_timer = !matches!(outcome, Ok(None));
            let is_news = std::mem::replace(&mut slot.has_timer, has_timer) || has_timer;
            is_news.then(|| *seat.unscheduled.lock() = Some(outcome)).map(|()| key)
        };
        // In a task of its own, a drive runs on any core.
        AbortOnDropHandle::new(tokio::spawn(task.instrument(span))).await.ok()?
    }

    /// Its place among the drives, if the object is to be driven now. One that has no place yet keeps a ticket.
    fn admit(&self, slot: &mut Slot<D>, stored: &Stored<D::Object>, waker: &Waker) -> Option<QueueSlot<Permit>> {
        if slot.refused.is_some() && slot.refused == stored.meta().generation {
            return None;
        }
        let need = stored.need();
        if need == Need::None {
            // The writer stays until the cache has caught up with the last write.
            *slot = Slot { writer: std::mem::take(&mut slot.writer), ..Slot::default() };
            return None;
        }
        let shares = if need == Need::Stuck { &self.stuck_drives } else { &self.fresh_drives };
        let join = || shares.acquire(&stored.namespace().unwrap_or_default());
        slot.share.is_granted(need == Need::Stuck, waker, join).then(|| std::mem::take(&mut slot.share))
    }
}
