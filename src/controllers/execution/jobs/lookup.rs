//! Asks the API server about a Job when the watches do not say enough. The requests run in a task, since listing pods or
//! Events can be slow, and a reconcile holds a turn that other objects are waiting for.
//!
//! The watches may lag behind the cluster and behind each other. So a Job does not count as gone, or as having ended
//! without a pod, until the API server has confirmed it. Only Events say why a pod does not start, and only its log what
//! it has printed.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{REQUESTS_AT_ONCE, api::JobApi, log};
use crate::{
    api::{Execution, JobOutput, JobStatus, StepKey, StepStatus},
    engine::{
        JobFacts, JobObservation, PodFacts,
        steps::job::{JobState, PrintedResult},
    },
    runtime::{self, Reconciliation, client},
};

/// What is known of one Job.
#[derive(Clone, Default, PartialEq)]
pub struct KnownJob {
    pub job: Option<Arc<JobFacts>>,
    pub pods: Vec<Arc<PodFacts>>,
    /// The newest warning about the Job or its pod.
    warning: Option<String>,
    /// The result of a Job with `job.output`.
    printed: Option<PrintedResult>,
}

/// The lookups of one Execution.
#[derive(Default)]
pub struct JobLookups {
    lookups: HashMap<StepKey, JobLookup>,
    limit: Option<Arc<Semaphore>>,
}

/// One lookup, which is under way or has a result that is yet to be stored.
struct JobLookup {
    /// What status and the watches said when it began. If either has changed since, its result may be out of date.
    based_on: (JobStatus, KnownJob),
    /// It is set to `None` if a request has failed.
    result: Arc<OnceLock<Option<KnownJob>>>,
    is_wanted: bool,
    _task: AbortOnDropHandle<()>,
}

impl KnownJob {
    pub fn observation(&self, now: Timestamp) -> JobObservation {
        let pods: Vec<_> = self.pods.iter().map(Arc::as_ref).collect();
        let mut observation = JobObservation::new(self.job.as_deref(), &pods, now);
        if let Some(warning) = self.warning.as_ref().filter(|_| observation.unexplained_uid.is_some()) {
            observation.add_warning(warning);
        }
        if let Some(printed) = &self.printed {
            observation.state = JobState::Succeeded(printed.output());
        }
        observation
    }

    fn lacks_job(&self, stored: &JobStatus) -> bool {
        self.job.is_none() && stored.created_at.or(stored.stopped_at).is_some()
    }

    fn lacks_last_pod(&self) -> bool {
        let has_ended = self.job.as_ref().is_some_and(|job| job.has_ended());
        let lacks_result = self.job.as_ref().is_some_and(|job| job.has_succeeded())
            && !self.pods.iter().any(|pod| pod.has_succeeded());
        lacks_result || has_ended && (self.pods.is_empty() || self.pods.iter().any(|pod| !pod.has_ended()))
    }

    async fn look_up(
        mut self,
        api: &JobApi,
        stored: &JobStatus,
        wants_warning: bool,
        output: Option<JobOutput>,
    ) -> kube::Result<Self> {
        if self.lacks_job(stored) {
            self.job = api.job(&stored.name).await?.map(Arc::new);
        }
        // The next attempt waits for the pods of a Job that was stopped, and the watch may not have them yet.
        let is_stopped_and_gone = self.job.is_none() && stored.stopped_at.is_some();
        if self.lacks_last_pod() || is_stopped_and_gone {
            self.pods = api.pods(&stored.name).await?.into_iter().map(Arc::new).collect();
        }
        if let Some(source) = output
            && let Some(job) = self.job.as_ref().filter(|job| job.has_succeeded())
            && let Some(pod) =
                self.pods.iter().filter(|pod| pod.has_succeeded()).max_by_key(|pod| (pod.created_at, &pod.name))
        {
            self.printed = Some(log::read_result(api, &job.name, &pod.name, &job.container, source).await?);
        }
        if let Some(uid) = self.observation(runtime::now()).unexplained_uid.filter(|_| wants_warning) {
            self.warning = api.warning(&uid).await;
        }
        Ok(self)
    }
}

impl JobLookups {
    /// Completes what the watches know of a step's Job. Returns `None` while a lookup is under way; the Execution is
    /// woken when it ends. Returns `Some(None)` if the lookup has failed.
    pub fn complete(
        &mut self,
        api: &JobApi,
        current: &Reconciliation<Execution>,
        key: StepKey,
        step: &StepStatus,
        cached: KnownJob,
    ) -> Option<Option<KnownJob>> {
        let stored = step.open_object()?.clone();
        // A cause that status shows already is refreshed only by a poll.
        let wants_warning = current.poll_turn || !step.is_held_by_pod();
        let lacks_warning = wants_warning && cached.observation(current.now).unexplained_uid.is_some();
        let output = current.object.step(key.step).job.as_ref().and_then(|job| job.output);
        let lacks_log = output.is_some() && cached.job.as_ref().is_some_and(|job| job.has_succeeded());
        if !(cached.lacks_job(&stored) || cached.lacks_last_pod() || lacks_warning || lacks_log) {
            return Some(Some(cached));
        }
        let based_on = (stored, cached);
        if let Some(lookup) = self.lookups.get_mut(&key).filter(|lookup| lookup.based_on == based_on) {
            let result = lookup.result.get().cloned();
            lookup.is_wanted = result.is_none();
            return result;
        }
        let result = Arc::new(OnceLock::new());
        let task = {
            let (stored, cached) = based_on.clone();
            let limit = self.limit.get_or_insert_with(|| Arc::new(Semaphore::new(REQUESTS_AT_ONCE))).clone();
            let api = api.clone();
            let result = result.clone();
            let waker = current.waker.clone();
            async move {
                let _permit = limit.acquire().await;
                let known = AssertUnwindSafe(cached.look_up(&api, &stored, wants_warning, output)).catch_unwind().await;
                let warn = |error: &_| tracing::warn!(error = client::describe(error), "cannot read a Job");
                // A panic counts as a failed lookup. Otherwise nothing would ever wake the Execution.
                _ = result.set(known.ok().and_then(|known| known.inspect_err(warn).ok()));
                waker.wake();
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        self.lookups.insert(key, JobLookup { based_on, result, is_wanted: true, _task: task });
        None
    }

    /// Called once a decision has been stored. Keeps only what that decision is still waiting for.
    ///
    /// Results are kept until all have come. Otherwise the first would be looked up again while the last is under way,
    /// and there might never be a moment at which all are known.
    pub fn forget_used(&mut self) {
        let mut is_waiting = false;
        for lookup in self.lookups.values_mut() {
            is_waiting |= std::mem::take(&mut lookup.is_wanted);
        }
        if !is_waiting {
            *self = Self::default();
        }
    }
}
