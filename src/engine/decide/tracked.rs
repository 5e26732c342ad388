//! The `job` step, from when its Job has been asked for: follows it, and stops it.

use jiff::Timestamp;

use super::{StepEvent, graph::Graph};
use crate::{
    api::{Duration, JobStatus, Reason, StepKey, StepPhase},
    engine::{
        Cause, ErrorCode, JobObservation,
        outcome::{Verdict, transient},
        steps::job::{JobState, STOPPING},
    },
};

impl Graph<'_, '_> {
    /// Takes in what the cluster shows of each Job that is not in the middle of being created.
    pub fn follow_jobs(&mut self) {
        for key in self.keys(|step| step.open_job().is_some() && step.in_flight_since().is_none()) {
            let Some(sight) = self.observed.jobs.get(&key) else { continue };
            let followed = self.follow(key, sight);
            self.fail_on(key, followed);
        }
    }

    pub fn job_timer(&self, key: StepKey) -> Option<Timestamp> {
        let job = self[key].open_job()?;
        let own = job.stopped_at.map(|at| STOPPING.after(at)).or_else(|| self.job_timeout(key).map(|(at, _)| at));
        own.into_iter().chain(self.observed.jobs.get(&key).and_then(|sight| sight.changes_at)).min()
    }

    fn job_timeout(&self, key: StepKey) -> Option<(Timestamp, Duration)> {
        let timeout = self.rules(key).timeout?;
        Some((timeout.after(self[key].open_job()?.created_at?), timeout))
    }

    /// The Job exists, whether this process created it or found it.
    pub fn record_launch(&mut self, key: StepKey) {
        let (now, step) = (self.now, &mut self[key]);
        (step.call, step.wake_at) = (None, None);
        let Some(job) = &mut step.job else { return };
        job.created_at = Some(now);
        if job.stopped_at.is_none() && !step.is_polled_job() {
            step.enter(StepPhase::Running, None);
        }
    }

    fn follow(&mut self, key: StepKey, sight: &JobObservation) -> Result<(), Cause> {
        let Some(job) = self[key].open_job().cloned() else { return Ok(()) };
        let is_absent = matches!(sight.state, JobState::Absent { .. });
        if job.created_at.is_none() && !is_absent {
            self.record_launch(key);
        }
        if let Some(stopped_at) = job.stopped_at {
            let has_ended = matches!(
                sight.state,
                JobState::Absent { has_pods: false } | JobState::Succeeded(_) | JobState::Failed(_)
            );
            return if has_ended || STOPPING.after(stopped_at) <= self.now {
                self.record_stop(key, &job)
            } else {
                Ok(())
            };
        }
        if sight.has_run {
            self.record_pod_start(key, &job);
        }
        let failed = |message: String| transient(Reason::JobFailed, &message, ErrorCode::JobFailed);
        let verdict = match &sight.state {
            JobState::Absent { .. } if job.created_at.is_none() => return Ok(()),
            JobState::Absent { .. } => failed(format!("Job {} was deleted before it ended", job.name)),
            JobState::Failed(why) => failed(format!("Job {} failed: {why}", job.name)),
            JobState::Succeeded(output) => Verdict::Done(output.clone()),
            _ => {
                self.record_state(key, sight, &job);
                return Ok(());
            }
        };
        self.notes.extend(self.rules(key).timeout.map(|_| (key, StepEvent::InTime(true))));
        self.record_end(key, &job, verdict)
    }

    /// A step's first pod is progress. A later Job's is only a real event, and a later pod is neither.
    fn record_pod_start(&mut self, key: StepKey, job: &JobStatus) {
        let before = self[key].pod_started_at;
        if before.is_none() || before < job.created_at {
            self[key].pod_started_at = Some(self.now);
            self.progressed |= before.is_none();
            self.has_real_event |= !job.probe;
        }
    }

    fn record_state(&mut self, key: StepKey, sight: &JobObservation, job: &JobStatus) {
        if let Some((_, timeout)) = self.job_timeout(key).filter(|(at, _)| *at <= self.now) {
            let held_up =
                self[key].cause().filter(|_| self[key].is_held_by_pod()).map(|cause| format!("; {}", cause.message));
            let message = format!("Job {} did not end in {timeout}{}", job.name, held_up.unwrap_or_default());
            let blocked_as = self[key].reason.filter(|_| self[key].is_polled_job());
            self.stop(key, Cause::new(Reason::TimedOut, &message));
            // A poll lasts until its Job has stopped, and only then is it paid for.
            if let Some(reason) = blocked_as {
                self[key].enter(StepPhase::Blocked, Some(Cause::new(reason, message)));
            }
            return;
        }
        let is_tombstoned = self.execution.status.as_ref().is_some_and(|status| status.standing.is_tombstoned());
        let (is_poll, step) = (self.observed.poll_turn && !is_tombstoned, &mut self[key]);
        match &sight.state {
            JobState::Stuck(cause) => {
                // Kubernetes rewords a cause all the time. Only a poll takes that in, so a tombstone costs no write.
                let is_other = sight.ask.is_none() && step.reason != Some(cause.reason) && !is_tombstoned;
                if !step.is_held_by_pod() || is_other || is_poll {
                    step.enter(StepPhase::Blocked, Some(cause.clone()));
                }
            }
            _ if step.is_polled_job() => {}
            JobState::Queued => {
                let message = format!("Job {} is suspended, as by a queue that is yet to admit it", job.name);
                step.enter(StepPhase::Waiting, Some(Cause::new(Reason::Queued, message)));
            }
            JobState::Starting if step.phase == StepPhase::Blocked => {}
            _ => step.enter(StepPhase::Running, None),
        }
    }

    fn record_stop(&mut self, key: StepKey, job: &JobStatus) -> Result<(), Cause> {
        let cause = self[key].cause().unwrap_or(Cause::new(Reason::ExecutionFailed, ""));
        if cause.reason != Reason::TimedOut && !self[key].is_polled_job() {
            self.end_early(key, cause);
            return Ok(());
        }
        self.notes.push((key, StepEvent::InTime(false)));
        self.record_end(key, job, transient(Reason::TimedOut, &cause.message, ErrorCode::Timeout))
    }

    fn record_end(&mut self, key: StepKey, job: &JobStatus, verdict: Verdict) -> Result<(), Cause> {
        let (now, has_succeeded) = (self.now, matches!(verdict, Verdict::Done(_)));
        self[key].job.iter_mut().for_each(|job| job.ended_at = Some(now));
        self.notes.push((key, StepEvent::JobEnded(has_succeeded)));
        self.has_real_event |= has_succeeded || !job.probe;
        self.record_verdict(key, verdict, job.probe)
    }
}
