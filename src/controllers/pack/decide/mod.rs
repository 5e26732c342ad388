//! One drive of one PackReconcile: records the pass that ended, and says whether one starts. Pure.
//!
//! Every pass that does not finish, for whatever cause, goes through [`Drive::end_pass`] and stays owed.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{Failure, pass::Report};
use crate::api::{
    BackoffConfig, Duration, GaveUp, Health, Noop, PackPhase, PackReason, PackReconcile, PackReconcileSpec,
    PackReconcileStatus, Pass, Stage, Tally, TriggerStatus,
};

/// How often a long pass shows its progress.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub struct Observed<'a> {
    /// This process's pass. A stored pass that is not this one was cut off.
    pub flight: Option<Flight<'a>>,
    /// Whether this is the process's first drive of the object.
    pub is_taking_charge: bool,
    pub poll_turn: bool,
    /// False while the operator stops.
    pub may_start: bool,
    /// How the trigger stands, once this process has found that out.
    pub trigger: Option<TriggerStatus>,
}

pub struct Flight<'a> {
    pub started_at: Timestamp,
    /// Whether the spec has since been pointed at something else.
    pub is_outdated: bool,
    pub tally: Tally,
    /// `None` while it is under way.
    pub report: Option<&'a Report>,
}

pub struct Decision {
    pub status: PackReconcileStatus,
    /// To be started only once `status` is stored.
    pub starts_pass: bool,
    /// If a pass ended, whether it finished.
    pub ended: Option<bool>,
    pub wake_at: Option<Timestamp>,
    pub stage: Stage,
    pub gave_up: Option<GaveUp>,
}

/// One Lease for a table, bucket and prefix, whichever object names them.
pub fn lease_name(spec: &PackReconcileSpec) -> String {
    let digest =
        Sha256::digest(format!("{}/{}/{}", spec.catalog.table().table, spec.source.bucket, spec.source.prefix));
    format!("redrive-pack-{}", hex::encode(&digest[..10]))
}

pub fn decide(object: &PackReconcile, backoff_config: &BackoffConfig, observed: &Observed, now: Timestamp) -> Decision {
    let mut status = object.status.clone().unwrap_or_default();
    status.trigger = observed.trigger.clone().or(status.trigger).filter(|_| object.spec.trigger.is_some());
    let is_ready = status.standing.holds("Ready");
    let decision =
        Decision { status, starts_pass: false, ended: None, wake_at: None, stage: Stage::Waiting, gave_up: None };
    let mut drive = Drive { object, backoff_config, now, is_ready, decision };
    drive.follow_pass(observed);
    if object.spec.suspend {
        drive.suspend();
    } else if drive.decision.gave_up.is_none() {
        // A real event that raced the give-up stays unacknowledged, and the next drive resumes on it.
        drive.start_if_due(observed);
    }
    drive.conclude()
}

struct Drive<'a> {
    object: &'a PackReconcile,
    backoff_config: &'a BackoffConfig,
    now: Timestamp,
    /// From a finished pass until one fails or the spec changes.
    is_ready: bool,
    decision: Decision,
}

impl Drive<'_> {
    fn follow_pass(&mut self, observed: &Observed) {
        let status = &mut self.decision.status;
        let Some(pass) = &mut status.current_pass else { return };
        match observed.flight.as_ref().filter(|flight| flight.started_at == pass.started_at) {
            Some(Flight { is_outdated: true, .. }) => status.current_pass = None,
            Some(Flight { report: Some(report), .. }) => self.end_pass(report, Noop::Tried),
            Some(Flight { tally, .. }) => {
                // By the clock, or the echo of each write would find newer counts and write again.
                if *tally != pass.tally && PROGRESS_EVERY.after(pass.updated_at.unwrap_or(pass.started_at)) <= self.now
                {
                    (pass.tally, pass.updated_at) = (*tally, Some(self.now));
                }
            }
            None => {
                let result = Err(Failure::new(PackReason::Interrupted, "the operator stopped during the pass"));
                let report = Report { tally: pass.tally, totals: None, problems: Vec::new(), result };
                // Even a pass that was free is paid for, so that a crash loop is bounded.
                if !status.standing.is_tombstoned() {
                    status.standing.budget.begin_poll(pass.started_at);
                }
                self.end_pass(&report, Noop::CutOff);
            }
        }
    }

    fn end_pass(&mut self, report: &Report, noop: Noop) {
        let Decision { status, ended, stage, gave_up, .. } = &mut self.decision;
        let finished_at = Some(self.now);
        status.last_pass =
            status.current_pass.take().map(|pass| Pass { tally: report.tally, updated_at: None, finished_at, ..pass });
        status.problems.clone_from(&report.problems);
        if let Some(totals) = report.totals {
            (status.packs, status.rejected) = (Some(totals.packs), Some(totals.rejected));
        }
        self.is_ready = report.result.is_ok();
        *ended = Some(self.is_ready);
        let standing = &mut status.standing;
        match &report.result {
            Ok(note) => {
                (status.owed, status.reason, status.last_finished_at) = (false, None, finished_at);
                standing.message.clone_from(note);
                standing.budget.progress();
                standing.budget.stop_polling();
                *stage = if standing.resume(self.now) { Stage::Resumed } else { Stage::Applied };
            }
            Err(failure) => {
                status.reason = Some(failure.reason);
                standing.message.clone_from(&failure.message);
                if standing.budget.is_polling() {
                    (*stage, *gave_up) = (Stage::Noop, standing.budget.spend_noop(self.backoff_config, self.now, noop));
                }
                if let Some(gave_up) = *gave_up {
                    standing.tombstone(gave_up, &failure.message, self.now);
                }
            }
        }
    }

    fn suspend(&mut self) {
        let status = &mut self.decision.status;
        status.current_pass = None;
        status.standing.resume(self.now);
        status.standing.budget.suspend();
        status.standing.acknowledge_spec(&self.object.metadata);
    }

    fn start_if_due(&mut self, observed: &Observed) {
        let (meta, is_periodic) = (&self.object.metadata, self.periodic_pass_at().is_some_and(|due| due <= self.now));
        let Decision { status, starts_pass, stage, .. } = &mut self.decision;
        let standing = &mut status.standing;
        let is_poll = observed.poll_turn && standing.budget.poll_is_due(self.now);
        if is_poll {
            // If a pass that was asked for is under way, it becomes this poll.
            standing.budget.begin_poll(self.now);
        }
        if status.current_pass.is_some() {
            return;
        }
        let (has_new_spec, mark) = (standing.has_new_spec(meta), self.object.new_owed_mark());
        let is_real_event = has_new_spec || standing.has_new_request(meta);
        let is_start = observed.is_taking_charge && self.object.spec.reconcile_on_start != Some(false) && !status.owed;
        if !observed.may_start || !(is_real_event || is_poll || is_start || is_periodic) {
            if mark.is_some() && !status.owed {
                (status.owed, status.reason) = (true, Some(PackReason::NotifyFailed));
                standing.message = "a notification could not be carried out".to_owned();
            }
            if status.owed && !standing.is_tombstoned() {
                // If a notification can never succeed, each pass for it finishes and finds nothing. Those are spaced out too.
                let is_in_vain =
                    |pass: &&Pass| status.reason == Some(PackReason::NotifyFailed) && pass.tally.indexed == 0;
                let rested = status.last_pass.as_ref().filter(is_in_vain).and_then(|pass| pass.finished_at);
                standing.budget.stall(self.now);
                standing.budget.schedule_poll(
                    self.backoff_config,
                    rested.map_or(self.now, |end| self.backoff_config.max_backoff.after(end).max(self.now)),
                );
            }
            return;
        }

        if is_real_event && standing.resume(self.now) {
            *stage = Stage::Resumed;
        }
        // A pass is a poll, unless it is extra: asked for while a poll is scheduled, or periodic under a tombstone.
        if !standing.is_tombstoned() && standing.budget.next_poll_at().is_none() {
            standing.budget.begin_poll(self.now);
        }
        standing.acknowledge_spec(meta);
        standing.acknowledge_request(meta);
        self.is_ready &= !has_new_spec;
        status.last_handled_owed_at = mark.cloned().or(status.last_handled_owed_at.take());
        status.lease = Some(lease_name(&self.object.spec));
        status.current_pass =
            Some(Pass { started_at: self.now, updated_at: None, finished_at: None, tally: Tally::default() });
        (status.owed, *starts_pass) = (true, true);
    }

    /// An owed pass keeps its own time, and a tombstone does not make passes come faster than its last polls did.
    fn periodic_pass_at(&self) -> Option<Timestamp> {
        let (status, interval) = (&self.decision.status, self.object.spec.interval());
        let wait = match (status.standing.is_tombstoned(), status.owed) {
            _ if interval.is_zero() || self.object.spec.suspend => return None,
            (true, _) => interval.max(self.backoff_config.wait(u32::MAX)),
            (false, true) => return None,
            (false, false) => interval,
        };
        Some(wait.after(status.last_pass.as_ref()?.finished_at?))
    }

    fn conclude(mut self) -> Decision {
        let periodic = self.periodic_pass_at().filter(|due| *due > self.now);
        let Decision { status, wake_at, stage, .. } = &mut self.decision;
        let busy = if self.is_ready { Health::Rechecking } else { Health::Reconciling };
        let (phase, health, idle_stage) =
            match (self.object.spec.suspend, status.standing.is_tombstoned(), &status.current_pass) {
                (true, ..) => (PackPhase::Suspended, busy, Stage::Waiting),
                (_, true, _) => (PackPhase::Tombstoned, Health::Stalled, Stage::TombstoneSkip),
                (.., Some(_)) => (PackPhase::Reconciling, busy, Stage::Waiting),
                _ if status.owed => (PackPhase::Owed, busy, Stage::BackoffSkip),
                _ => (PackPhase::Synced, Health::Ready, Stage::Waiting),
            };
        if *stage == Stage::Waiting {
            *stage = idle_stage;
        }
        *wake_at = if status.current_pass.is_some() { Some(PROGRESS_EVERY.after(self.now)) } else { periodic };
        status.phase = Some(phase);
        let message = std::mem::take(&mut status.standing.message);
        status.standing.conclude(health, status.reason.map_or(phase.as_str(), PackReason::as_str), &message, self.now);
        self.decision
    }
}
