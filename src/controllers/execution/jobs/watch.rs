//! Keeps the facts of the operator's own Jobs and pods, and of no others, by the UID of their Execution.

use std::{collections::HashMap, fmt::Debug, sync::Arc};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::{
    api::marks,
    runtime::{self, WatchIndex},
};

/// Never ends. Sets off `listed` once the first list is in.
pub async fn follow<K, V>(api: Api<K>, index: WatchIndex<Arc<V>>, facts: fn(&K) -> V, listed: CancellationToken)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    V: PartialEq,
{
    let config = watcher::Config::default().labels(marks::EXECUTION_UID);
    let mut events = runtime::watch(api, config).boxed();
    let (mut entries, mut before_relist) = (HashMap::new(), HashMap::new());
    while let Some(event) = events.next().await {
        match event {
            Event::Apply(object) | Event::InitApply(object) => {
                let owner = object.labels().get(marks::EXECUTION_UID).map_or("", String::as_str);
                let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
                entries.insert(object.uid(), index.enter(&namespace, owner, &name, Arc::new(facts(&object))));
            }
            Event::Delete(object) => drop(entries.remove(&object.uid())),
            Event::Init => before_relist.extend(entries.drain()),
            Event::InitDone => {
                before_relist = HashMap::new();
                listed.cancel();
            }
        }
    }
}
