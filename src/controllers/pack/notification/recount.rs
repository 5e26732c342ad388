//! Keeps `status.packs` up to date between passes, by counting the catalog's rows after notifications.
//!
//! Adding up what each notification has changed would be cheaper, but would drift: notifications are repeated, reach
//! different replicas, and overlap with passes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::ResourceExt;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{
    api::{PackReconcile, marks},
    controllers::pack::{
        Indexer, PackError,
        catalog::{RowState, SCAN_ROWS},
        keys::KeyFilter,
        pass::PackTotals,
    },
    runtime::Reconciliation,
};

/// Notifications within one second leave one mark, so a count waits until all of them have stored their rows.
const SETTLING_TIME: Duration = Duration::from_millis(1200);
/// The next count waits this many times as long as the last one took, so that a large catalog is counted less often.
const REST_FACTOR: u32 = 20;
const MAX_REST: Duration = Duration::from_secs(300);

/// Decides when one object's rows are counted, and holds the count that is under way.
#[derive(Default)]
pub struct Recounter {
    /// The last value of `redrive.dev/indexedAt` that was seen.
    mark: Option<String>,
    is_due: bool,
    /// Whether a count has run beside the last pass, whose own totals may then be older.
    has_overlapped_pass: bool,
    rests_until: Option<Instant>,
    running: Option<(Arc<OnceLock<EndedCount>>, AbortOnDropHandle<()>)>,
}

/// What came of one count.
#[derive(Clone, Copy)]
pub struct EndedCount {
    /// `None` if it failed. The next notification or pass then brings the status up to date.
    pub totals: Option<PackTotals>,
    rests_until: Instant,
}

impl Recounter {
    pub fn ended(&self) -> Option<EndedCount> {
        self.running.as_ref()?.0.get().copied()
    }

    /// Starts a count if one is due. `stored` is what [`Self::ended`] gave for the status that has just been written.
    pub fn follow(
        &mut self,
        indexer: &Arc<Indexer>,
        current: &Reconciliation<PackReconcile>,
        stored: Option<EndedCount>,
        has_pass_ended: bool,
    ) {
        let object = &current.object;
        self.has_overlapped_pass |= self.running.is_some();
        if let Some(count) = stored {
            self.running = None;
            self.rests_until = Some(count.rests_until);
        }
        let mark = object.annotations().get(marks::INDEXED_AT);
        self.is_due |= self.mark.as_ref() != mark || (has_pass_ended && self.has_overlapped_pass);
        self.mark = mark.cloned();
        if self.is_due && self.running.is_none() && !object.spec.suspend {
            self.is_due = false;
            self.start(indexer.clone(), current);
        }
    }

    /// A pass sees all that an earlier count has seen.
    pub fn pass_started(&mut self) {
        self.has_overlapped_pass = false;
    }

    fn start(&mut self, indexer: Arc<Indexer>, current: &Reconciliation<PackReconcile>) {
        let (object, waker) = (current.object.clone(), current.waker.clone());
        let settled = Instant::now() + SETTLING_TIME;
        let start_at = self.rests_until.map_or(settled, |rested| rested.max(settled));
        let result = Arc::new(OnceLock::new());
        let ended = result.clone();
        let task = async move {
            sleep_until(start_at).await;
            let _turn = indexer.recounts.acquire(&object.namespace().unwrap_or_default()).await;
            let started = Instant::now();
            let totals = count(&indexer, &object).await;
            let totals = totals.inspect_err(|error| tracing::warn!(%error, "cannot count the packs")).ok();
            let rests_until = Instant::now() + (started.elapsed() * REST_FACTOR).min(MAX_REST);
            _ = ended.set(EndedCount { totals, rests_until });
            waker.wake();
        };
        self.running = Some((result, AbortOnDropHandle::new(tokio::spawn(task.in_current_span()))));
    }
}

/// It reads the rows as a pass does, because it is the spec that says which keys are packs.
async fn count(indexer: &Indexer, object: &PackReconcile) -> Result<PackTotals, PackError> {
    let spec = &object.spec;
    let filter = KeyFilter::new(spec)?;
    let catalog = indexer.catalog(object).await?;
    let mut totals = PackTotals::default();
    let mut after = String::new();
    loop {
        let rows = catalog.scan(&spec.source.prefix, &after, None).await?;
        for row in rows.iter().filter(|row| filter.covers(&row.key)) {
            totals.packs += u64::from(row.state == RowState::Indexed);
            totals.rejected += u64::from(row.state == RowState::Rejected);
        }
        let Some(last) = rows.get(SCAN_ROWS - 1) else { return Ok(totals) };
        after.clone_from(&last.key);
    }
}
