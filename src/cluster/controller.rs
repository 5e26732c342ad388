//! The loop around a [`Driver`]: which object is driven when, and the error policy that requeues it.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Wake, Waker},
    time::Duration,
};

use futures::{StreamExt, channel::mpsc, stream};
use jiff::Timestamp;
use kube::{
    Resource, ResourceExt,
    runtime::{
        applier,
        controller::{Action, Config},
        reflector::ObjectRef,
    },
};
use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    Cluster, Drive, Kind, Severity, Share, Shares, WriteError,
    cache::{Attachment, Cache},
    status::{self, StatusWriter},
    stored::{Stored, Undecodable},
    ticket::Place,
};
use crate::{
    api::{Budget, Stage, Terms, text},
    telemetry::{KindMetrics, Span},
};

/// Enough drives at once to keep an API server busy, for one namespace and for all.
const DRIVES: (usize, usize) = (16, 64);
/// However quickly an object is polled, an API server that refuses writes is given this long, doubling.
const SHORTEST_WRITE_WAIT: Duration = Duration::from_millis(100);
/// However slowly an object is polled, a result that could not be written is tried again this soon.
const LONGEST_WRITE_WAIT: Duration = Duration::from_secs(120);
/// Timers run on a clock that stops while the machine is suspended, so long ones are looked at again.
const LONGEST_TIMER: Duration = Duration::from_secs(3600);

/// What is particular to one kind's controller.
pub trait Driver: Send + Sync + 'static {
    type Object: Kind;
    /// What this process holds for one object. Losing it must be no worse than a crash.
    type Memory: Default + Send + 'static;

    fn terms(&self, object: &Self::Object) -> Terms;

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

/// A drive that leaves its object unfinished, with the wait before the next.
#[derive(Debug, thiserror::Error)]
enum Unfinished {
    #[error("blocked")]
    Blocked(Duration),
    #[error("the drive failed")]
    Failed(Duration),
}

/// The error policy. It cannot write, so the wait has been stored already; and since any wake can cut
/// this timer short, it is the stored time that gates a poll.
fn error_policy(unfinished: &Unfinished) -> Action {
    let (Unfinished::Blocked(wait) | Unfinished::Failed(wait)) = unfinished;
    Action::requeue(*wait)
}

struct Slot<D: Driver> {
    memory: D::Memory,
    writer: StatusWriter<D::Object>,
    /// Its place among the drives, as a stuck object or not.
    share: Place<Share>,
    /// Its place in the poll lane, as a last poll or not.
    turn: Place<()>,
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
            share: Place::default(),
            turn: Place::default(),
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
    fresh_drives: Shares,
    /// Stuck objects queue apart, so that fresh work and real events are never behind them.
    stuck_drives: Shares,
}

impl<D: Driver> Controller<D> {
    pub fn new(driver: D, cluster: Cluster, metrics: KindMetrics) -> Arc<Self> {
        let shares = || Shares::new(DRIVES.0, DRIVES.1);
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
        let (cache, changed) = Cache::<_, Slot<D>>::watch(api, self.metrics.clone(), attach);
        let (wakes, woken) = mpsc::unbounded();
        let (store, listed) = (cache.store.clone(), cache.listed.clone());
        let reconcile = move |object: Arc<Stored<D::Object>>, this: Arc<Self>| {
            let key = ObjectRef::new(&object.name_any()).within(&object.namespace().unwrap_or_default());
            let waker = Waker::from(Arc::new(Wakes::<D>(key, wakes.clone())));
            Box::pin(this.reconcile(cache.slot(&object), object, waker))
        };
        let queue = stream::select(changed, woken).map(Ok::<_, Infallible>);
        let policy = |_, unfinished: &_, _| error_policy(unfinished);
        let drives = applier(reconcile, policy, self, store, queue, Config::default());
        (drives.for_each(async |_| ()), listed.cancelled_owned())
    }

    async fn reconcile(
        self: Arc<Self>,
        slot: Option<Arc<Mutex<Slot<D>>>>,
        stored: Arc<Stored<D::Object>>,
        waker: Waker,
    ) -> Result<Action, Unfinished> {
        let Some(slot) = slot else { return Ok(Action::await_change()) };
        let mut slot = slot.lock_owned().await;
        if slot.refused.is_some() && slot.refused == stored.meta().generation {
            return Ok(Action::await_change());
        }
        let stored = match stored.as_ref() {
            Stored::Decoded(cached) => Stored::Decoded(slot.writer.newest(cached)),
            undecodable => undecodable.clone(),
        };
        if matches!(&stored, Stored::Decoded(object) if object.is_final()) {
            // The writer stays until the cache has caught up with the last write.
            *slot = Slot { writer: std::mem::take(&mut slot.writer), ..Slot::default() };
            return Ok(Action::await_change());
        }
        // kube-runtime polls every reconcile under way at each wake, so none may stand in a queue.
        let (name, namespace) = (stored.name_any(), stored.namespace().unwrap_or_default());
        let is_stuck = matches!(&stored, Stored::Decoded(object) if is_stuck(object.as_ref()));
        let shares = if is_stuck { &self.stuck_drives } else { &self.fresh_drives };
        if !slot.share.is_granted(is_stuck, &waker, || shares.acquire(&namespace)) {
            return Ok(Action::await_change());
        }
        let _share = std::mem::take(&mut slot.share);

        // In a task of its own, a drive runs on any core, and a panic in it harms no other.
        let span = tracing::info_span!("drive", kind = %D::Object::kind(&()), namespace, name);
        let this = self.clone();
        let drive = async move {
            match &stored {
                Stored::Decoded(object) => this.drive(object.clone(), &mut slot, &waker).await,
                Stored::Undecodable(undecodable) => {
                    *slot = Slot::default();
                    this.report(&stored, undecodable).await
                }
            }
        };
        AbortOnDropHandle::new(tokio::spawn(drive.instrument(span))).await.unwrap_or_else(|panic| {
            tracing::error!(namespace, name, %panic, "the drive panicked");
            self.metrics.drove(Stage::Error);
            Err(Unfinished::Failed(LONGEST_WRITE_WAIT))
        })
    }

    async fn drive(&self, object: Arc<D::Object>, slot: &mut Slot<D>, waker: &Waker) -> Result<Action, Unfinished> {
        let (terms, now) = (self.driver.terms(&object), super::now());
        let before = budget(object.as_ref());
        let is_last = before.bound_of_next_noop(&terms, now).is_some();
        let join_lane = || self.cluster.lane.turn(&object.namespace().unwrap_or_default(), is_last);
        let may_poll = before.poll_is_due(now) && !self.cluster.shutdown.is_draining();
        let poll_turn = may_poll && slot.turn.is_granted(is_last, waker, join_lane);
        let (cluster, metrics, writer) = (&self.cluster, &self.metrics, &mut slot.writer);
        let (span, _timer) = (span_of(object.as_ref()), metrics.time_drive());
        let mut drive = Drive { span, object, terms, now, poll_turn, waker, cluster, metrics, writer };

        let timer = match self.driver.drive(&mut drive, &mut slot.memory).await {
            Ok(timer) => timer,
            Err(WriteError::TooLarge) => {
                drive.publish(Severity::Warning, "SpecTooLarge", &WriteError::TooLarge.to_string());
                metrics.drove(Stage::Error);
                *slot = Slot { refused: drive.object.meta().generation, ..Slot::default() };
                return Ok(Action::await_change());
            }
            Err(error) => {
                let shortest = SHORTEST_WRITE_WAIT * (1 << slot.failures.min(6));
                let wait = Duration::from(terms.wait(slot.failures)).clamp(shortest, LONGEST_WRITE_WAIT);
                if !matches!(error, WriteError::Outdated) {
                    tracing::warn!(%error, ?wait, "trying again later");
                    metrics.drove(Stage::Error);
                    slot.failures = slot.failures.saturating_add(1);
                    if slot.failures == 3 {
                        drive.publish(Severity::Warning, "StatusNotWritten", &error.to_string());
                    }
                }
                return Err(Unfinished::Failed(wait));
            }
        };
        slot.failures = 0;
        let after = budget(drive.object.as_ref());
        if let Some(due) = before.next_poll_at().filter(|_| poll_turn) {
            metrics.polled(now.duration_since(due).unsigned_abs());
        }
        if poll_turn || !after.poll_is_due(now) {
            slot.turn = Place::default();
        }
        // A poll that is due is woken by the lane, and once more when it becomes the last.
        let poll = after.next_poll_at().and_then(|due| if due > now { Some(due) } else { after.stall_ends_at(&terms) });
        match (poll.filter(|poll| *poll > now), timer) {
            (Some(poll), timer) => Err(Unfinished::Blocked(until(timer.map_or(poll, |timer| timer.min(poll))))),
            (None, Some(timer)) => Ok(Action::requeue(until(timer))),
            (None, None) => Ok(Action::await_change()),
        }
    }

    /// Shows why an object is not driven, and changes nothing that its next drive would not rewrite.
    async fn report(&self, object: &Stored<D::Object>, undecodable: &Undecodable) -> Result<Action, Unfinished> {
        let message = text::message(&format!("this version of the operator cannot read {}", undecodable.problem));
        if undecodable.has_ended || undecodable.message.as_ref() == Some(&message) {
            return Ok(Action::await_change());
        }
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version()},
            {"op": "add", "path": "/status/reason", "value": "Undecodable"},
            {"op": "add", "path": "/status/message", "value": message},
        ]);
        match status::patch(&self.cluster.client, object, operations).await {
            Ok(_) => self.cluster.publish(object.object_ref(&()), Severity::Warning, "Undecodable", &message),
            Err(WriteError::Outdated) => {}
            Err(error) => {
                tracing::warn!(%error, "{message}");
                return Err(Unfinished::Failed(LONGEST_WRITE_WAIT));
            }
        }
        Ok(Action::await_change())
    }
}

fn span_of<K: Kind>(object: &K) -> Span {
    let span = Span::of_object("drive", object.meta().uid.as_deref().unwrap_or_default());
    span.set("redrive.kind", K::kind(&()));
    span.set("redrive.name", object.name_any());
    span.set("k8s.namespace.name", object.namespace().unwrap_or_default());
    span
}

fn budget(object: &impl Kind) -> Budget {
    object.standing().map(|standing| standing.budget.clone()).unwrap_or_default()
}

/// Whether it is blocked or tombstoned, with no real event to answer.
fn is_stuck(object: &impl Kind) -> bool {
    object.standing().is_some_and(|standing| {
        let has_real_event = standing.has_new_spec(object.meta()) || standing.has_new_request(object.meta());
        (standing.is_tombstoned() || standing.budget.since().is_some()) && !has_real_event
    })
}

fn until(moment: Timestamp) -> Duration {
    Duration::try_from(moment.duration_since(Timestamp::now())).unwrap_or_default().min(LONGEST_TIMER)
}
