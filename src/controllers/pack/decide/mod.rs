//! The decision that each reconcile of a PackReconcile makes. It records the pass that has ended, if any, and says
//! whether a new one starts. It is pure: the time and all observations come in as arguments.
//!
//! A pass is owed from before it starts until it finishes. Every pass that does not finish, for whatever cause, goes
//! through [`PackDecider::end_pass`] and stays owed.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{
    PackError,
    pass::{NO_PACKS, PackTotals, PassReport},
};
use crate::api::{
    BackoffConfig, Duration, GaveUp, Health, Noop, PackPhase, PackReason, PackReconcile, PackReconcileSpec,
    PackReconcileStatus, Pass, QueueProblem, Stage, Tally, TriggerStatus,
};

const TRIGGERING: &str = "Triggering";
/// How often a long pass shows its progress.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// What this process knows about a PackReconcile beyond what is stored in the object.
pub struct PackObservation<'a> {
    /// This process's pass. A stored pass that is not this one was cut off.
    pub running_pass: Option<ObservedPass<'a>>,
    /// Whether this is the process's first reconcile of the object.
    pub is_taking_charge: bool,
    /// Whether the poll queue allows a poll to begin now.
    pub poll_turn: bool,
    /// Whether a Secret that the last pass failed with has changed. It is a real event.
    pub is_healed: bool,
    /// A count of the catalog's rows that has just ended.
    pub recount: Option<PackTotals>,
    /// What is wrong with the queue, if this process is reading it.
    pub queue: Option<Option<QueueProblem>>,
    /// False while the operator stops.
    pub may_start: bool,
    /// The trigger's status, once its first round in this process has ended.
    pub trigger: Option<TriggerStatus>,
}

/// The state of the pass that this process is running, or has just ended.
pub struct ObservedPass<'a> {
    pub started_at: Timestamp,
    /// Whether the spec has since been pointed at something else.
    pub is_outdated: bool,
    pub tally: Tally,
    /// `None` while it is under way.
    pub report: Option<&'a PassReport>,
}

/// What one reconcile of a PackReconcile is to store and to do.
pub struct PackDecision {
    pub status: PackReconcileStatus,
    /// To be started only once `status` is stored.
    pub starts_pass: bool,
    /// If a pass ended, whether it finished.
    pub ended: Option<bool>,
    /// When to reconcile again, apart from any poll that status schedules.
    pub wake_at: Option<Timestamp>,
    pub stage: Stage,
    pub gave_up: Option<GaveUp>,
}

/// Names the Lease of a pass. Objects with the same table, bucket and prefix share one.
pub fn lease_name(spec: &PackReconcileSpec) -> String {
    let digest =
        Sha256::digest(format!("{}/{}/{}", spec.catalog.table().table, spec.source.bucket, spec.source.prefix));
    format!("redrive-pack-{}", hex::encode(&digest[..10]))
}

pub fn decide(
    object: &PackReconcile,
    backoff_config: &BackoffConfig,
    observed: &PackObservation,
    now: Timestamp,
) -> PackDecision {
    let mut status = object.status.clone().unwrap_or_default();
    status.trigger = observed.trigger.clone().or(status.trigger).filter(|_| object.spec.trigger.is_some());
    status.queue = observed.queue.clone().unwrap_or(status.queue).filter(|_| object.spec.active_queue().is_some());
    if let Some(totals) = observed.recount {
        status.packs = Some(totals.packs);
        status.rejected = Some(totals.rejected);
        if totals.packs + totals.rejected > 0 && status.standing.message.starts_with(NO_PACKS) {
            status.standing.message.clear();
        }
    }
    let is_ready = status.standing.holds("Ready");
    let decision =
        PackDecision { status, starts_pass: false, ended: None, wake_at: None, stage: Stage::Waiting, gave_up: None };
    let mut decider = PackDecider { object, backoff_config, now, is_ready, decision };
    decider.follow_pass(observed);
    if object.spec.suspend {
        decider.suspend();
    } else if decider.decision.gave_up.is_none() {
        // If this reconcile gave up, a new spec or wake request stays unacknowledged, so the next one resumes on it.
        decider.start_if_due(observed);
    }
    decider.conclude()
}

/// The inputs of one call of [`decide`], and the decision as far as it has been built.
struct PackDecider<'a> {
    object: &'a PackReconcile,
    backoff_config: &'a BackoffConfig,
    now: Timestamp,
    /// True from when a pass finishes until one fails or the spec changes.
    is_ready: bool,
    decision: PackDecision,
}

impl PackDecider<'_> {
    /// Brings the pass that status calls current up to date: it has advanced, ended, become outdated or been
    /// interrupted.
    fn follow_pass(&mut self, observed: &PackObservation) {
        let status = &mut self.decision.status;
        let Some(pass) = &mut status.current_pass else { return };
        match observed.running_pass.as_ref().filter(|running_pass| running_pass.started_at == pass.started_at) {
            Some(ObservedPass { is_outdated: true, .. }) => status.current_pass = None,
            Some(ObservedPass { report: Some(report), .. }) => self.end_pass(report, Noop::Tried),
            Some(ObservedPass { tally, .. }) => {
                // Progress is written at intervals. Each write triggers a reconcile, which would otherwise find newer
                // counts and write again.
                if *tally != pass.tally && PROGRESS_EVERY.after(pass.updated_at.unwrap_or(pass.started_at)) <= self.now
                {
                    pass.tally = *tally;
                    pass.updated_at = Some(self.now);
                }
            }
            None => {
                let result = Err(PackError::new(PackReason::Interrupted, "the operator stopped during the pass"));
                let report = PassReport { tally: pass.tally, totals: None, problems: Vec::new(), result };
                // Even an extra pass counts as a no-op when it is interrupted, so that a crash loop ends in a tombstone.
                if !status.standing.is_tombstoned() {
                    status.standing.budget.begin_poll(pass.started_at);
                }
                self.end_pass(&report, Noop::CutOff);
            }
        }
    }

    fn end_pass(&mut self, report: &PassReport, noop: Noop) {
        let PackDecision { status, ended, stage, gave_up, .. } = &mut self.decision;
        let finished_at = Some(self.now);
        status.last_pass =
            status.current_pass.take().map(|pass| Pass { tally: report.tally, updated_at: None, finished_at, ..pass });
        status.problems.clone_from(&report.problems);
        if let Some(totals) = report.totals {
            status.packs = Some(totals.packs);
            status.rejected = Some(totals.rejected);
        }
        self.is_ready = report.result.is_ok();
        *ended = Some(self.is_ready);
        let standing = &mut status.standing;
        match &report.result {
            Ok(note) => {
                status.owed = false;
                status.reason = None;
                status.last_finished_at = finished_at;
                standing.message.clone_from(note);
                standing.budget.progress();
                standing.budget.stop_polling();
                *stage = if standing.resume(self.now) { Stage::Resumed } else { Stage::Applied };
            }
            Err(failure) => {
                status.reason = Some(failure.reason);
                standing.message.clone_from(&failure.message);
                if standing.budget.is_polling() {
                    *stage = Stage::Noop;
                    *gave_up = standing.budget.spend_noop(self.backoff_config, self.now, noop);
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

    fn start_if_due(&mut self, observed: &PackObservation) {
        let meta = &self.object.metadata;
        let is_periodic = self.periodic_pass_at().is_some_and(|due| due <= self.now);
        let PackDecision { status, starts_pass, stage, .. } = &mut self.decision;
        let standing = &mut status.standing;
        let is_poll = observed.poll_turn && standing.budget.poll_is_due(self.now);
        if is_poll {
            // If a pass that was asked for is under way, it becomes this poll.
            standing.budget.begin_poll(self.now);
        }
        if status.current_pass.is_some() {
            return;
        }
        let has_new_spec = standing.has_new_spec(meta);
        let mark = self.object.new_owed_mark();
        let is_requested = has_new_spec || standing.has_new_request(meta) || observed.is_healed;
        let is_start = observed.is_taking_charge && self.object.spec.reconcile_on_start != Some(false) && !status.owed;
        if !observed.may_start || !(is_requested || is_poll || is_start || is_periodic) {
            if mark.is_some() && !status.owed {
                status.owed = true;
                status.reason = Some(PackReason::NotifyFailed);
                standing.message = "a notification could not be carried out".to_owned();
            }
            if status.owed && !standing.is_tombstoned() {
                // If a notification can never succeed, each pass for it finishes and finds nothing. Such passes are
                // spaced out by the longest backoff.
                let found_nothing =
                    |pass: &&Pass| status.reason == Some(PackReason::NotifyFailed) && pass.tally.indexed == 0;
                let fruitless_pass_ended =
                    status.last_pass.as_ref().filter(found_nothing).and_then(|pass| pass.finished_at);
                standing.budget.stall(self.now);
                standing.budget.schedule_poll(
                    self.backoff_config,
                    fruitless_pass_ended
                        .map_or(self.now, |end| self.backoff_config.max_backoff.after(end).max(self.now)),
                );
            }
            return;
        }

        if is_requested && standing.resume(self.now) {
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
        status.owed = true;
        *starts_pass = true;
    }

    /// When `spec.interval` next calls for a pass. An owed pass follows the backoff instead. Under a tombstone, passes
    /// come no faster than the longest backoff.
    fn periodic_pass_at(&self) -> Option<Timestamp> {
        let status = &self.decision.status;
        let interval = self.object.spec.interval();
        let wait = match (status.standing.is_tombstoned(), status.owed) {
            _ if interval.is_zero() || self.object.spec.suspend => return None,
            (true, _) => interval.max(self.backoff_config.wait(u32::MAX)),
            (false, true) => return None,
            (false, false) => interval,
        };
        Some(wait.after(status.last_pass.as_ref()?.finished_at?))
    }

    /// Derives the phase, the conditions and the time of the next reconcile.
    fn conclude(mut self) -> PackDecision {
        let periodic = self.periodic_pass_at().filter(|due| *due > self.now);
        let PackDecision { status, wake_at, stage, .. } = &mut self.decision;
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
        set_triggering(status, self.now);
        self.decision
    }
}

/// `Ready` is about the catalog alone, so a paused trigger has a condition of its own.
fn set_triggering(status: &mut PackReconcileStatus, now: Timestamp) {
    match &status.trigger {
        Some(TriggerStatus { reason, message, .. }) => {
            status.standing.set(
                TRIGGERING,
                reason.is_none(),
                reason.map_or("Running", PackReason::as_str),
                message,
                now,
            );
        }
        None => status.standing.conditions.retain(|condition| condition.type_ != TRIGGERING),
    }
}
