//! The effects of `job` steps: creates their Jobs, follows them, deletes those that are to stop, and lets those that
//! have been read expire.
//!
//! Nearly all that is known of a Job comes from two watches, in [`JobCache`]. When those are not enough, the API server
//! is asked in a task, in `lookup`.

mod api;
pub mod claim;
mod log;
mod lookup;
mod watch;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

pub use self::watch::JobCache;
use self::{
    api::JobApi,
    lookup::{JobLookups, KnownJob},
};
use crate::{
    api::{BackoffConfig, Duration, Execution, StepKey, StepStatus},
    engine::{JobFacts, JobObservation, Observation, Outcome, PodFacts, steps::job::workspace},
    runtime::{IndexGuard, Reconciliation, client},
};

/// The wait before a failed request is made again, or a Job that the watch lacks is looked at again.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// How many requests about Jobs one Execution makes at once.
const REQUESTS_AT_ONCE: usize = 8;

/// What this process holds for one Execution's Jobs.
#[derive(Default)]
pub struct TrackedJobs {
    watches: Option<JobWatches>,
    lookups: JobLookups,
}

/// Wakes an Execution when one of its Jobs or pods changes.
struct JobWatches {
    _jobs: IndexGuard<Arc<JobFacts>>,
    _pods: IndexGuard<Arc<PodFacts>>,
}

/// What one reconcile has found out about an Execution's Jobs.
#[derive(Default)]
pub struct JobObservations {
    observations: HashMap<StepKey, JobObservation>,
    /// The Jobs that exist and have not ended.
    unfinished: Vec<(StepKey, Arc<JobFacts>)>,
    /// The Jobs that are yet to get their `ttlSecondsAfterFinished`.
    lacking_ttl: Vec<Arc<JobFacts>>,
    look_again_at: Option<Timestamp>,
    /// Whether a Job is left out because its lookup is still under way.
    pub is_incomplete: bool,
}

/// Returns the call that creates a Job.
pub fn create(current: &Reconciliation<Execution>, manifest: Value) -> impl Future<Output = Outcome> + Send + use<> {
    let api = JobApi::of(current);
    let claim = workspace::claim(&current.object);
    async move {
        if let Some(claim) = claim
            && let Err(outcome) = claim::provide(&api, claim).await
        {
            return outcome;
        }
        api.create(manifest).await
    }
}

impl TrackedJobs {
    pub fn observe(&mut self, cache: &JobCache, current: &Reconciliation<Execution>) -> JobObservations {
        let steps = StepKey::all(current.object.stored_steps()).filter(|(_, step)| step.job.is_some());
        let open: Vec<_> = steps.filter_map(|(key, step)| Some((key, step, step.open_object()?))).collect();
        let mut found = JobObservations::default();
        if open.is_empty() && !current.object.has_job_with_ttl() {
            self.watches = None;
            return found;
        }
        let api = JobApi::of(current);
        self.watches.get_or_insert_with(|| JobWatches {
            _jobs: cache.jobs.watch(&api.namespace, &api.owner, &current.waker),
            _pods: cache.pods.watch(&api.namespace, &api.owner, &current.waker),
        });
        let mut cached = cache.of_execution(&api.namespace, &api.owner);
        for (key, step, stored) in open {
            let cached = cached.remove(&stored.name).unwrap_or_default();
            if cached.job.is_none() && step.in_flight_since().is_some() {
                continue;
            }
            let is_in_cache = cached.job.is_some();
            match self.lookups.complete(&api, current, key, step, cached) {
                None => found.is_incomplete = true,
                Some(None) => found.look_again_at = Some(LOOK_AGAIN_AFTER.after(current.now)),
                Some(Some(known)) => found.add(key, known, is_in_cache, current.now),
            }
        }
        // What is left are the Jobs of attempts that have ended.
        found
            .lacking_ttl
            .extend(cached.into_values().filter_map(|known| known.job).filter(|job| job.deferred_ttl.is_some()));
        found
    }

    /// Called once a decision has been stored.
    pub fn forget_used_lookups(&mut self) {
        self.lookups.forget_used();
    }
}

impl JobObservations {
    fn add(&mut self, key: StepKey, known: KnownJob, is_in_cache: bool, now: Timestamp) {
        if known.job.is_some() && !is_in_cache {
            // The watch lacks it, so its next change may wake nobody.
            self.look_again_at = Some(LOOK_AGAIN_AFTER.after(now));
        }
        self.observations.insert(key, known.observation(now));
        self.lacking_ttl.extend(known.job.clone().filter(|job| job.deferred_ttl.is_some()));
        self.unfinished.extend(known.job.filter(|job| !job.has_ended()).map(|job| (key, job)));
    }

    pub fn for_engine(&self) -> HashMap<StepKey, Observation> {
        self.observations.iter().map(|(key, job)| (*key, Observation::Job(job.clone()))).collect()
    }

    /// Brings the Jobs into line with the stored status. Returns when to look at them again.
    pub async fn follow_status(mut self, current: &Reconciliation<'_, Execution>) -> Option<Timestamp> {
        let ttl_timer = self.apply_ttls(current).await;
        self.delete_stopped_jobs(current).await.into_iter().chain(ttl_timer).min()
    }

    /// Lets the Jobs whose end is recorded expire. Nothing waits for that, so a failure is tried again at leisure.
    async fn apply_ttls(&mut self, current: &Reconciliation<'_, Execution>) -> Option<Timestamp> {
        let mut jobs = Some(std::mem::take(&mut self.lacking_ttl)).filter(|jobs| !jobs.is_empty())?;
        let open = StepKey::all(current.object.stored_steps()).filter_map(|(_, step)| step.open_object());
        let open: HashSet<_> = open.map(|job| &job.name).collect();
        jobs.retain(|job| !open.contains(&job.name));
        let api = &JobApi::of(current);
        let patches = stream::iter(jobs).map(|job| async move { api.apply_ttl(&job).await });
        let results: Vec<_> = patches.buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        let error = results.into_iter().find_map(Result::err)?;
        tracing::warn!(error = client::describe(&error), "cannot set ttlSecondsAfterFinished on a Job");
        Some(BackoffConfig::UNPOLLED.max_backoff.after(current.now))
    }

    async fn delete_stopped_jobs(mut self, current: &Reconciliation<'_, Execution>) -> Option<Timestamp> {
        let steps = current.object.stored_steps();
        // After a long outage, one decision may stop waiting for a Job and begin the next attempt.
        self.unfinished.retain(|(key, job)| {
            let open = key.find(steps).and_then(StepStatus::open_object);
            open.is_none_or(|open| open.name != job.name || open.stopped_at.is_some())
        });
        let api = &JobApi::of(current);
        let deletions = stream::iter(self.unfinished).map(|(_, job)| async move { api.delete(&job).await });
        let mut deletions = deletions.buffer_unordered(REQUESTS_AT_ONCE);
        while let Some(deleted) = deletions.next().await {
            if let Err(error) = deleted {
                tracing::warn!(error = client::describe(&error), "cannot stop a Job");
                self.look_again_at = Some(LOOK_AGAIN_AFTER.after(current.now));
            }
        }
        self.look_again_at
    }
}
