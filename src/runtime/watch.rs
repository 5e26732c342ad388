//! Watches of one namespace or of all, which keep trying for as long as the operator runs.

use std::{fmt::Debug, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future, future::BoxFuture, stream};
use kube::{
    Api, Client, Resource,
    core::NamespaceResourceScope,
    runtime::{utils::Backoff, watcher},
};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

/// A page of a list is in memory whole, and one object may take more than a megabyte.
const PAGE_SIZE: u32 = 25;

/// The longest wait after a failure. A watch of a quiet kind brings no event that would reset its backoff, so it still
/// carries the failures of an earlier outage. Even then, a silent watch must be replaced within a minute.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

/// A controller or a bare watch, ready to be spawned.
pub struct WatchTask {
    /// Runs it, and never ends.
    pub run: BoxFuture<'static, ()>,
    /// Cancelled once its first list has been taken in.
    pub listed: CancellationToken,
}

impl WatchTask {
    /// The items of `results` are dropped. A controller's errors have been through its error policy by then.
    pub fn new(results: impl Stream + Send + 'static, listed: CancellationToken) -> Self {
        Self { run: results.for_each(|_| future::ready(())).boxed(), listed }
    }
}

/// The objects of one namespace, or of all.
pub fn scoped<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

/// The events of a watch that never ends. It logs a failure, and tries again.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> + Send
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let warn = |error: &watcher::Error| tracing::warn!(kind = %K::kind(&()), %error, "the watch failed; trying again");
    try_watch(api, config).filter_map(move |event| future::ready(event.inspect_err(warn).ok()))
}

/// Like [`watch`], but it hands on each failure instead of logging it.
pub fn try_watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    with_backoff(watcher::watcher(api, config.page_size(PAGE_SIZE).timeout(super::client::WATCH_SECONDS)))
}

/// Waits after each failure. kube's `default_backoff` starts afresh at the beginning of each list, so a list that keeps
/// failing would be made again every second.
fn with_backoff<K>(
    events: impl Stream<Item = watcher::Result<watcher::Event<K>>>,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> {
    let mut backoff = watcher::DefaultBackoff::default();
    events.flat_map(move |event| {
        let wait = match &event {
            Err(_) => backoff.next().map(|wait| wait.min(LONGEST_WAIT)),
            Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => None,
            Ok(_) => {
                backoff.reset();
                None
            }
        };
        let pause = stream::iter(wait).then(tokio::time::sleep).filter_map(|()| future::ready(None));
        stream::iter([event]).chain(pause)
    })
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// How long it takes to get through ten lists, each of which has these events and then fails.
    async fn seconds_for_ten_failures(events: &[watcher::Event<()>]) -> u64 {
        let list = |_| events.iter().cloned().map(Ok).chain([Err(watcher::Error::NoResourceVersion)]);
        let start = Instant::now();
        assert_eq!(with_backoff(stream::iter((0..10).flat_map(list))).count().await, 10 * (events.len() + 1));
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_grows_to_its_cap_until_a_list_has_ended() {
        use watcher::Event::{Init, InitApply, InitDone};
        assert!((60..=70).contains(&seconds_for_ten_failures(&[Init, InitApply(())]).await));
        assert!(seconds_for_ten_failures(&[Init, InitApply(()), InitDone]).await < 20);
    }
}
