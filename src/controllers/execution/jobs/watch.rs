//! Watches the operator's own Jobs and pods, and no others. Only a few facts of each are kept.

use std::{collections::HashMap, fmt::Debug, sync::Arc};

use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::lookup::KnownJob;
use crate::{
    api::marks,
    engine::{JobFacts, PodFacts},
    runtime::{self, WatchIndex, WatchTask, scoped},
};

/// The Jobs and pods of all Executions, grouped by the UID of their Execution.
#[derive(Default)]
pub struct JobCache {
    pub(super) jobs: WatchIndex<Arc<JobFacts>>,
    pub(super) pods: WatchIndex<Arc<PodFacts>>,
}

impl JobCache {
    /// The two watches for one namespace, or for all.
    pub fn watches(&self, client: &Client, namespace: Option<&str>) -> [WatchTask; 2] {
        [
            watch_into(self.jobs.clone(), scoped(client, namespace), JobFacts::of),
            watch_into(self.pods.clone(), scoped(client, namespace), PodFacts::of),
        ]
    }

    /// What the watches know of one Execution's Jobs, by the name of the Job.
    pub(super) fn of_execution(&self, namespace: &str, uid: &str) -> HashMap<String, KnownJob> {
        let mut known = HashMap::<_, KnownJob>::new();
        for (name, job) in self.jobs.members(namespace, uid).into_iter().filter(|(_, job)| job.owner == uid) {
            known.entry(name).or_default().job = Some(job);
        }
        for pod in self.pods.members(namespace, uid).into_values() {
            known.entry(pod.job.clone()).or_default().pods.push(pod);
        }
        known
    }
}

fn watch_into<K, V>(index: WatchIndex<Arc<V>>, api: Api<K>, facts: fn(&K) -> V) -> WatchTask
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    V: PartialEq + Send + Sync + 'static,
{
    let listed = CancellationToken::new();
    let has_listed = listed.clone();
    let mut entries = HashMap::new();
    let mut before_relist = HashMap::new();
    let config = watcher::Config::default().labels(marks::EXECUTION_UID);
    let events = runtime::watch(api, config).map(move |event| match event {
        Event::Apply(object) | Event::InitApply(object) => {
            let owner = object.labels().get(marks::EXECUTION_UID).map_or("", String::as_str);
            let namespace = object.namespace().unwrap_or_default();
            entries.insert(object.uid(), index.enter(&namespace, owner, &object.name_any(), Arc::new(facts(&object))));
        }
        Event::Delete(object) => drop(entries.remove(&object.uid())),
        Event::Init => before_relist.extend(entries.drain()),
        Event::InitDone => {
            drop(std::mem::take(&mut before_relist));
            has_listed.cancel();
        }
    });
    WatchTask::new(events, listed)
}
