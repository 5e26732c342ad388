//! The PackReconcile controller. `decide` says when a pass runs; `pass` runs it, in a task of its own.

mod catalog;
mod decide;
mod error;
pub(crate) mod format;
mod indexer;
mod metrics;
mod pass;
mod trigger;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::{
    decide::{ObservedPass, PackObservation, decide},
    pass::{ListingSplits, PassProgress, PassReport},
    trigger::TriggerTask,
};
pub use self::{error::PackError, indexer::Indexer};
use crate::{
    api::{BackoffConfig, CommonStatus, PackReason, PackReconcile, PackReconcileSpec, PackReconcileStatus},
    runs::RunIndex,
    runtime::{Drive, Driver, Kind, WriteError},
};

pub struct Packs {
    pub indexer: Arc<Indexer>,
    pub runs: Arc<RunIndex>,
}

#[derive(Default)]
pub struct Memory {
    has_taken_charge: bool,
    running: Option<RunningPass>,
    triggering: Option<TriggerTask>,
    /// What earlier passes under this spec have learnt of how to list the bucket.
    ranges: Option<(PackReconcileSpec, Arc<Mutex<ListingSplits>>)>,
}

/// A pass that runs in a task of this process. Dropping this ends the pass.
struct RunningPass {
    started_at: Timestamp,
    spec: PackReconcileSpec,
    progress: Arc<PassProgress>,
    report: Arc<OnceLock<PassReport>>,
    _task: AbortOnDropHandle<()>,
}

impl Driver for Packs {
    type Object = PackReconcile;
    type Memory = Memory;

    fn backoff_config(&self, object: &PackReconcile) -> BackoffConfig {
        object.spec.backoff_config()
    }

    async fn drive(
        &self,
        drive: &mut Drive<'_, PackReconcile>,
        memory: &mut Memory,
    ) -> Result<Option<Timestamp>, WriteError> {
        memory.triggering.take_if(|triggering| triggering.spec != drive.object.spec);
        let observed = PackObservation {
            trigger: memory.triggering.as_ref().and_then(TriggerTask::status),
            running_pass: memory.running.as_ref().map(|running| ObservedPass {
                started_at: running.started_at,
                is_outdated: !running.spec.has_same_target(&drive.object.spec),
                tally: running.progress.tally(),
                report: running.report.get(),
            }),
            is_taking_charge: !memory.has_taken_charge,
            poll_turn: drive.poll_turn,
            may_start: !drive.cluster.shutdown.is_draining(),
        };
        let decision = decide(&drive.object, &drive.backoff_config, &observed, drive.now);
        drive.commit(&decision.status, decision.stage, decision.gave_up).await?;

        memory.has_taken_charge = true;
        if let Some(finished) = decision.ended {
            self.indexer.metrics.pass_ended(drive.object.as_ref(), finished);
            tracing::info!(finished, cause = decision.status.standing.message, "the pass ended");
        }
        if decision.starts_pass {
            memory.running = Some(self.start(drive, memory));
        } else if decision.status.current_pass.is_none() {
            memory.running = None;
        }
        memory.triggering = memory.triggering.take().or_else(|| TriggerTask::start(&self.indexer, &self.runs, drive));
        memory.triggering.iter().for_each(|triggering| triggering.tell(&drive.object));
        Ok(decision.wake_at)
    }
}

impl Packs {
    fn start(&self, drive: &Drive<PackReconcile>, memory: &mut Memory) -> RunningPass {
        let spec = drive.object.spec.clone();
        memory.ranges.take_if(|(learnt_under, _)| !learnt_under.has_same_target(&spec));
        let ranges = memory.ranges.get_or_insert_with(|| (spec.clone(), Arc::default())).1.clone();
        let (progress, report) = (self.indexer.new_progress(&drive.object), Arc::new(OnceLock::new()));
        let (indexer, object, waker) = (self.indexer.clone(), drive.object.clone(), drive.waker.clone());
        let (written, ended, in_flight) = (progress.clone(), report.clone(), drive.metrics.in_flight());
        let span = drive.span.client("pass");
        let task = async move {
            let result = AssertUnwindSafe(indexer.pass(&object, &written, &ranges)).catch_unwind().await;
            let result = result.unwrap_or_else(|_| Err(PackError::new(PackReason::Interrupted, "the pass panicked")));
            let report = ended.get_or_init(|| written.report(result));
            report.result.as_ref().err().inspect(|failure| span.fail(failure.message.clone()));
            drop(in_flight);
            waker.wake();
        };
        RunningPass {
            started_at: drive.now,
            spec,
            progress,
            report,
            _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())),
        }
    }
}

impl Kind for PackReconcile {
    type Status = PackReconcileStatus;

    fn status(&self) -> Option<&PackReconcileStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<PackReconcileStatus> {
        &mut self.status
    }

    fn standing(&self) -> Option<&CommonStatus> {
        self.status.as_ref().map(|status| &status.standing)
    }

    fn census(&self) -> Option<(&'static str, &'static str)> {
        let status = self.status.as_ref()?;
        Some((status.phase?.as_str(), status.reason.map_or("", PackReason::as_str)))
    }
}
