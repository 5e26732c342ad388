//! The Jobs of `job` steps: what the cluster shows of them, and the places that they hold under a policy.

mod api;
mod watch;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::api::JobApi;
use crate::{
    api::{Duration, Execution, ExecutionStatus, StepKey, StepStatus},
    controllers::policy::{Policies, PolicyPermit},
    engine::{JobFacts, JobObservation, PodFacts, StepEvent},
    limits::BulkheadPermit,
    runtime::{Drive, IndexGuard, WatchIndex, client, scoped},
};

/// The wait before a request that failed is made again, or a Job that the watch lacks is looked at again.
const AGAIN: Duration = Duration::from_secs(5);
const REQUESTS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Jobs {
    jobs: WatchIndex<Arc<JobFacts>>,
    pods: WatchIndex<Arc<PodFacts>>,
    /// Places in bulkheads, by the name of the Job that holds each.
    permits: Mutex<HashMap<String, Weak<BulkheadPermit>>>,
}

type Watched<F> = IndexGuard<Arc<F>>;

/// What this process holds for one Execution's Jobs.
#[derive(Default)]
pub struct TrackedJobs {
    watches: Option<(Watched<JobFacts>, Watched<PodFacts>)>,
    places: HashMap<StepKey, (Option<Arc<BulkheadPermit>>, Option<PolicyPermit>)>,
}

#[derive(Default)]
pub struct JobObservations {
    pub sights: HashMap<StepKey, JobObservation>,
    pub again_at: Option<Timestamp>,
    unfinished: HashMap<StepKey, Arc<JobFacts>>,
}

impl Jobs {
    /// Gives the watches for one namespace or for all, and a future that ends once they have listed.
    pub fn run(
        &self,
        client: &Client,
        namespace: Option<&str>,
    ) -> (impl Future<Output = ()> + Send + use<>, impl Future<Output = ()> + Send + use<>) {
        let listed = [CancellationToken::new(), CancellationToken::new()];
        let jobs = watch::follow(scoped(client, namespace), self.jobs.clone(), JobFacts::of, listed[0].clone());
        let pods = watch::follow(scoped(client, namespace), self.pods.clone(), PodFacts::of, listed[1].clone());
        (async { _ = tokio::join!(jobs, pods) }, async move {
            _ = tokio::join!(listed[0].cancelled(), listed[1].cancelled())
        })
    }

    /// The places of the Jobs that a stored status names. They are taken before any drive, so a restart admits none too many.
    pub fn occupy(&self, execution: &Execution, policies: &Policies) -> Vec<Arc<BulkheadPermit>> {
        let work = execution.status.iter().flat_map(ExecutionStatus::work);
        let permit = |(key, step): (StepKey, &StepStatus)| {
            let (job, policy) = (step.live_job()?, execution.step(key.step).policy.as_deref()?);
            let policy = policies.get(execution.metadata.namespace.as_deref()?, policy)?;
            Some(self.permit(&job.name, || policy.occupy()))
        };
        work.filter_map(permit).collect()
    }

    /// One permit for each Job, however many hold it.
    fn permit(&self, job: &str, new: impl FnOnce() -> BulkheadPermit) -> Arc<BulkheadPermit> {
        let mut permits = self.permits.lock();
        if permits.len() == permits.capacity() {
            permits.retain(|_, permit| permit.strong_count() > 0);
        }
        permits.get(job).and_then(Weak::upgrade).unwrap_or_else(|| {
            let permit = Arc::new(new());
            permits.insert(job.to_owned(), Arc::downgrade(&permit));
            permit
        })
    }
}

impl JobApi {
    pub fn of(drive: &Drive<Execution>) -> Self {
        let (namespace, owner) = (drive.object.namespace().unwrap_or_default(), drive.object.uid().unwrap_or_default());
        Self { client: drive.cluster.client.clone(), namespace, owner }
    }
}

impl TrackedJobs {
    pub async fn observe(&mut self, jobs: &Jobs, drive: &Drive<'_, Execution>) -> JobObservations {
        let work = drive.object.status.iter().flat_map(ExecutionStatus::work);
        let open: Vec<_> = work.filter(|(_, step)| step.open_job().is_some()).collect();
        let mut seen = JobObservations::default();
        if open.is_empty() {
            self.watches = None;
            return seen;
        }
        let api = JobApi::of(drive);
        let (namespace, owner) = (&api.namespace, &api.owner);
        self.watches.get_or_insert_with(|| {
            (jobs.jobs.watch(namespace, owner, drive.waker), jobs.pods.watch(namespace, owner, drive.waker))
        });
        let (cached_jobs, cached_pods) = (jobs.jobs.members(namespace, owner), jobs.pods.members(namespace, owner));
        for (key, step) in open {
            if let Err(error) = seen.look(&api, drive, key, step, &cached_jobs, &cached_pods).await {
                tracing::warn!(error = client::describe(&error), "cannot read a Job");
                seen.again_at = Some(AGAIN.after(drive.now));
                break;
            }
        }
        seen
    }

    /// Keeps what a Job was admitted with until it ends.
    pub fn hold(
        &mut self,
        jobs: &Jobs,
        key: StepKey,
        job: &str,
        permit: Option<BulkheadPermit>,
        passage: Option<PolicyPermit>,
    ) {
        self.places.insert(key, (permit.map(|permit| jobs.permit(job, || permit)), passage));
    }

    /// Tells each breaker how its Job ended.
    pub fn report(&mut self, notes: &[(StepKey, StepEvent)]) {
        for (key, note) in notes {
            if let StepEvent::JobEnded(has_succeeded) = note
                && let Some((_permit, Some(passage))) = self.places.remove(key)
            {
                passage.report(Some(*has_succeeded));
            }
        }
    }

    /// Gives back the places that a stored status no longer names. A probe whose pod is stuck is abandoned.
    pub fn settle(&mut self, status: &ExecutionStatus) {
        self.places.retain(|key, (_, passage)| {
            let step = key.find(&status.steps).filter(|step| step.live_job().is_some());
            passage.take_if(|passage| passage.is_probe && step.is_some_and(StepStatus::is_held_by_pod));
            step.is_some()
        });
    }
}

impl JobObservations {
    /// The watches may lag, and each other, so the API server is asked before a Job counts as gone or as having no pod.
    async fn look(
        &mut self,
        api: &JobApi,
        drive: &Drive<'_, Execution>,
        key: StepKey,
        step: &StepStatus,
        jobs: &BTreeMap<String, Arc<JobFacts>>,
        pods: &BTreeMap<String, Arc<PodFacts>>,
    ) -> kube::Result<()> {
        let Some(own) = step.open_job() else { return Ok(()) };
        let mut job = jobs.get(&own.name).filter(|job| job.owner == api.owner).cloned();
        if job.is_none() && step.in_flight_since().is_some() {
            return Ok(());
        }
        if job.is_none() && own.created_at.or(own.stopped_at).is_some() {
            job = api.job(&own.name).await?.map(Arc::new);
            self.again_at = self.again_at.or(job.as_ref().map(|_| AGAIN.after(drive.now)));
        }
        let mut own_pods: Vec<_> = pods.values().filter(|pod| pod.job == own.name).map(Arc::as_ref).collect();
        let listed;
        if job.as_ref().is_some_and(|job| job.has_ended())
            && (own_pods.is_empty() || own_pods.iter().any(|pod| !pod.has_ended()))
        {
            listed = api.pods(&own.name).await?;
            own_pods = listed.iter().collect();
        }
        let mut sight = JobObservation::new(job.as_deref(), &own_pods, drive.now);
        if let Some(uid) = sight.ask.as_ref().filter(|_| drive.poll_turn || !step.is_held_by_pod())
            && let Some(warning) = api.warning(uid).await
        {
            sight.hear(&warning);
        }
        self.sights.insert(key, sight);
        self.unfinished.extend(job.filter(|job| !job.has_ended()).map(|job| (key, job)));
        Ok(())
    }

    /// Deletes the Jobs that a stored status has as stopped.
    pub async fn stop_jobs(&mut self, drive: &Drive<'_, Execution>) {
        let steps = drive.object.stored_steps();
        let is_stopped =
            |key: &StepKey| key.find(steps).and_then(StepStatus::open_job).is_none_or(|job| job.stopped_at.is_some());
        let stopped: Vec<_> = self.unfinished.drain().filter(|(key, _)| is_stopped(key)).map(|(_, job)| job).collect();
        let api = &JobApi::of(drive);
        let mut deletions =
            stream::iter(stopped).map(|job| async move { api.delete(&job).await }).buffer_unordered(REQUESTS_AT_ONCE);
        while let Some(deleted) = deletions.next().await {
            if let Err(error) = deleted {
                tracing::warn!(error = client::describe(&error), "cannot stop a Job");
                self.again_at = Some(AGAIN.after(drive.now));
            }
        }
    }
}
