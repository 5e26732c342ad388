//! Notices when a Secret that stuck work waits for has changed, or a quota has room, and wakes that work.
//!
//! The operator may not list or watch Secrets. So there is one task for each Secret or quota that something waits for,
//! which reads it at an interval. The task ends with its last waiter.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    task::Waker,
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ResourceQuota, Secret};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{PollPurpose, PollQueue, client};
use crate::api::quantity;

/// With more awaited objects than this allows for, each is read less often. Namespaces take turns.
const READS_PER_SECOND: u32 = 20;

/// An object of the work's namespace whose change may mend it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Remedy {
    Secret(String),
    Quota(String, QuotaCount),
}

/// What a quota has had no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaCount {
    Jobs,
    Executions,
}

impl QuotaCount {
    /// Its name in a ResourceQuota.
    fn resource(self) -> &'static str {
        match self {
            Self::Jobs => "count/jobs.batch",
            Self::Executions => "count/executions.redrive.dev",
        }
    }
}

/// Reads the Secrets and quotas that stuck work waits for. There is one in the process.
pub struct Healer {
    client: Client,
    /// The time between two reads of one object. Zero turns healing off.
    pub(super) interval: Duration,
    reads: PollQueue,
    /// By namespace and remedy.
    readers: Mutex<HashMap<(String, Remedy), Weak<RemedyReader>>>,
}

/// The task that reads one Secret or quota. Its waiters own it.
pub(super) struct RemedyReader {
    healer: Arc<Healer>,
    key: (String, Remedy),
    /// In the order in which they came.
    waits: Mutex<Vec<Weak<RemedyWait>>>,
    _task: AbortOnDropHandle<()>,
}

/// One object's wait for one remedy. Dropping it ends the wait.
pub(super) struct RemedyWait {
    reader: Arc<RemedyReader>,
    /// The version of the Secret that is known not to help.
    pub tried: String,
    /// A read that began earlier says nothing to this waiter, which may have tried a newer version since.
    not_before: Timestamp,
    waker: Waker,
    /// Set once the cause may be mended: for a Secret, to its new version.
    pub mended: OnceLock<String>,
}

/// What one read has found.
enum RemedyState {
    SecretAbsent,
    SecretVersion(String),
    Room(usize),
}

impl Healer {
    pub fn new(client: Client, interval: Duration) -> Arc<Self> {
        Arc::new(Self { client, interval, reads: PollQueue::start(READS_PER_SECOND), readers: Mutex::default() })
    }

    pub(super) fn wait(
        self: &Arc<Self>,
        key: (String, Remedy),
        tried: String,
        not_before: Timestamp,
        waker: Waker,
    ) -> Arc<RemedyWait> {
        // The lock keeps a new task from looking for its reader before the reader and its first waiter are there.
        let mut readers = self.readers.lock();
        let reader = readers.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let task = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_reading(key.clone())));
            Arc::new(RemedyReader { healer: self.clone(), key: key.clone(), waits: Mutex::default(), _task: task })
        });
        readers.insert(key, Arc::downgrade(&reader));
        let wait = Arc::new(RemedyWait { reader, tried, not_before, waker, mended: OnceLock::new() });
        wait.reader.waits.lock().push(Arc::downgrade(&wait));
        wait
    }

    async fn keep_reading(self: Arc<Self>, key: (String, Remedy)) {
        let (namespace, remedy) = &key;
        let mut was_failing = false;
        loop {
            self.reads.turn(namespace, PollPurpose::Routine).await;
            let began_at = super::now();
            // Boxed, so that the task is small while it sleeps.
            let read = tokio::time::timeout(client::TIMEOUT, self.read(namespace, remedy).boxed()).await;
            let state = read.map_err(|late| late.to_string()).and_then(|read| read.map_err(|it| client::describe(&it)));
            if let (Err(error), false) = (&state, was_failing) {
                tracing::warn!(namespace, ?remedy, error, "cannot read what stuck work waits for; trying on");
            }
            was_failing = state.is_err();
            let reader = self.readers.lock().get(&key).and_then(Weak::upgrade);
            reader.into_iter().for_each(|reader| reader.tell_waiters(state.as_ref().ok(), began_at));
            tokio::time::sleep(self.interval).await;
        }
    }

    async fn read(&self, namespace: &str, remedy: &Remedy) -> kube::Result<RemedyState> {
        Ok(match remedy {
            Remedy::Secret(name) => {
                let secret = Api::<Secret>::namespaced(self.client.clone(), namespace).get_metadata_opt(name).await?;
                let version = secret.and_then(|secret| secret.metadata.resource_version);
                version.map_or(RemedyState::SecretAbsent, RemedyState::SecretVersion)
            }
            Remedy::Quota(name, count) => {
                let quota = Api::<ResourceQuota>::namespaced(self.client.clone(), namespace).get_opt(name).await?;
                RemedyState::Room(quota.as_ref().map_or(usize::MAX, |quota| room(quota, *count)))
            }
        })
    }
}

/// The API server admits by the quota's status, and admits nothing that it limits but has not counted yet.
fn room(quota: &ResourceQuota, count: QuotaCount) -> usize {
    let status = quota.status.clone().unwrap_or_default();
    let [hard, used] = [status.hard, status.used].map(|counts| quantity::parse(&counts?.get(count.resource())?.0));
    match (hard, used) {
        (None, _) => usize::MAX,
        (Some(_), None) => 0,
        (Some(hard), Some(used)) => (hard - used) as usize,
    }
}

impl RemedyReader {
    /// Wakes those for whom a read that began at this time is news. `state` is `None` if the read has failed.
    fn tell_waiters(&self, state: Option<&RemedyState>, began_at: Timestamp) {
        let mut waits = self.waits.lock();
        waits.retain(|wait| wait.strong_count() > 0);
        let due = waits.iter().filter_map(Weak::upgrade).filter(|wait| wait.not_before <= began_at);
        let tell = |wait: Arc<RemedyWait>, version: &str| {
            if wait.mended.set(version.to_owned()).is_ok() {
                wait.waker.wake_by_ref();
            }
        };
        match state {
            None | Some(RemedyState::SecretAbsent) => {}
            Some(RemedyState::SecretVersion(version)) => {
                due.filter(|wait| wait.tried != *version).for_each(|wait| tell(wait, version))
            }
            // Any more than there is room for would only be refused again.
            Some(RemedyState::Room(room)) => due.take(*room).for_each(|wait| tell(wait, "")),
        }
    }
}

impl Drop for RemedyReader {
    fn drop(&mut self) {
        let mut readers = self.healer.readers.lock();
        // A new reader may have taken its place already.
        if readers.get(&self.key).is_some_and(|reader| reader.strong_count() == 0) {
            readers.remove(&self.key);
        }
    }
}

impl RemedyWait {
    pub fn remedy(&self) -> &Remedy {
        &self.reader.key.1
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const JOB_COUNT: &str = "count/jobs.batch";

    #[test]
    fn a_quota_has_the_room_that_its_status_leaves() {
        let room = |status: Value| room(&serde_json::from_value(json!({"status": status})).unwrap(), QuotaCount::Jobs);
        assert_eq!(room(json!({"hard": {JOB_COUNT: "1k"}, "used": {JOB_COUNT: "998"}})), 2);
        assert_eq!(room(json!({"hard": {JOB_COUNT: "1"}, "used": {JOB_COUNT: "5"}})), 0);
        assert_eq!(room(json!({"hard": {JOB_COUNT: "1"}})), 0);
        assert_eq!(room(json!({"hard": {"pods": "1"}, "used": {"pods": "1"}})), usize::MAX);
    }
}
