//! Watches of one namespace or of all, which keep trying for as long as the operator runs.

use std::fmt::Debug;

use futures::{FutureExt, Stream, StreamExt, future, future::BoxFuture};
use kube::{
    Api, Client, Resource,
    core::NamespaceResourceScope,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

/// A page of a list is in memory whole, and one object may take more than a megabyte.
const PAGE_SIZE: u32 = 25;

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
    watcher::watcher(api, config.page_size(PAGE_SIZE).timeout(super::client::WATCH_SECONDS)).default_backoff()
}
