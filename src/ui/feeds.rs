//! The watches from which lists are served. Listing 10,000 Executions takes seconds, and a watch for each visitor would
//! load the API server ten times for ten visitors. So all who may list a kind in a namespace share one.
//!
//! A feed runs with the credentials of the visitor who needed it first. At its first error it ends, as when that token
//! expires, and the next visitor starts another. So a list is never served from a watch that is known to be broken.

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    ResourceExt,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{PageProblem, rows::FeedRow};
use crate::{
    actions::ClusterClient,
    runtime::{self, Stored, client::WATCH_SECONDS},
};

const PAGE_SIZE: u32 = 250;
/// How long a page waits for a first list before it says that it is still reading.
const LIST_WAIT: Duration = Duration::from_secs(5);
/// A feed that nobody has read for this long ends, so that a console without visitors costs nothing.
const IDLE: Duration = Duration::from_secs(600);
/// How long a list is served after it was made, though its watch has failed. Someone who may list and not watch gets a
/// new list this often.
const LIST_IS_FRESH: Duration = Duration::from_secs(4);
/// Past this many, the one that was read longest ago ends.
const MAX_FEEDS: usize = 200;

/// A type of row, and a namespace or all.
type FeedKey = (TypeId, Option<String>);

/// All feeds.
#[derive(Default)]
pub struct FeedSet(Arc<Mutex<HashMap<FeedKey, RunningFeed>>>);

/// A feed of any type, with its task.
struct RunningFeed {
    feed: Arc<dyn Any + Send + Sync>,
    read_at: Instant,
    _task: AbortOnDropHandle<()>,
}

/// The objects of one kind, in one namespace or in all.
struct Feed<R> {
    state: Mutex<FeedState<R>>,
    /// Cancelled once there is a list or an error.
    settled: CancellationToken,
}

/// What a feed knows.
struct FeedState<R> {
    rows: BTreeMap<(String, String), Arc<R>>,
    listed_at: Option<Instant>,
    failure: Option<PageProblem>,
}

impl FeedSet {
    /// The rows by namespace and name. The caller has checked that the visitor may list them.
    pub async fn rows<R: FeedRow>(
        &self,
        visitor: &ClusterClient,
        namespace: Option<&str>,
    ) -> Result<Vec<Arc<R>>, PageProblem> {
        loop {
            let (feed, is_own) = self.find_or_start::<R>(visitor, namespace);
            _ = timeout(LIST_WAIT, feed.settled.cancelled()).await;
            let state = feed.state.lock();
            match (state.listed_at, &state.failure) {
                (Some(_), _) => return Ok(state.rows.values().cloned().collect()),
                (None, None) => return Err(PageProblem::loading(state.rows.len())),
                (None, Some(failure)) if is_own => return Err(failure.clone()),
                // That failure may be about another visitor's token.
                (None, Some(_)) => {}
            }
        }
    }

    fn find_or_start<R: FeedRow>(&self, visitor: &ClusterClient, namespace: Option<&str>) -> (Arc<Feed<R>>, bool) {
        let key = (TypeId::of::<R>(), namespace.map(str::to_owned));
        let mut feeds = self.0.lock();
        if let Some(running) = feeds.get_mut(&key)
            && let Ok(feed) = running.feed.clone().downcast::<Feed<R>>()
            && feed.is_usable()
        {
            running.read_at = Instant::now();
            return (feed, false);
        }
        if feeds.len() >= MAX_FEEDS {
            let oldest = feeds.values().map(|running| running.read_at).min();
            feeds.retain(|_, running| Some(running.read_at) != oldest);
        }
        let state = FeedState { rows: BTreeMap::new(), listed_at: None, failure: None };
        let feed = Arc::new(Feed { state: Mutex::new(state), settled: CancellationToken::new() });
        let all = self.0.clone();
        let end_idle_feeds = async move {
            loop {
                sleep(IDLE / 4).await;
                all.lock().retain(|_, running| running.read_at.elapsed() < IDLE);
            }
        };
        let task = futures::future::join(feed.clone().follow(visitor.clone(), key.1.clone()), end_idle_feeds);
        let task = AbortOnDropHandle::new(tokio::spawn(async { _ = task.await }));
        feeds.insert(key, RunningFeed { feed: feed.clone(), read_at: Instant::now(), _task: task });
        (feed, true)
    }
}

impl<R: FeedRow> Feed<R> {
    fn is_usable(&self) -> bool {
        let state = self.state.lock();
        state.failure.is_none() || state.listed_at.is_some_and(|at| at.elapsed() < LIST_IS_FRESH)
    }

    async fn follow(self: Arc<Self>, cluster: ClusterClient, namespace: Option<String>) {
        let api = runtime::scoped::<Stored<R::Object>>(&cluster.client, namespace.as_deref());
        let mut events =
            watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS)).boxed();
        let key = |object: &Stored<R::Object>| (object.namespace().unwrap_or_default(), object.name_any());
        let failure = loop {
            match events.next().await {
                Some(Ok(Event::Init)) => {}
                Some(Ok(Event::InitDone)) => {
                    self.state.lock().listed_at = Some(Instant::now());
                    self.settled.cancel();
                }
                Some(Ok(Event::InitApply(object) | Event::Apply(object))) => {
                    let row = R::of(&object).map(|row| (key(&object), Arc::new(row)));
                    self.state.lock().rows.extend(row);
                }
                Some(Ok(Event::Delete(object))) => _ = self.state.lock().rows.remove(&key(&object)),
                Some(Err(watcher::Error::InitialListFailed(error))) => break cluster.explain(error).into(),
                _ => break PageProblem::disconnected("The watch of the API server has failed."),
            }
        };
        self.state.lock().failure = Some(failure);
        self.settled.cancel();
    }
}
