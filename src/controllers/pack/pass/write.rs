//! The last stage of a pass, which writes rows to the catalog in batches. If a batch is refused, its rows are written
//! one by one, so that one bad row keeps out no other.

use std::{slice, time::Duration};

use tokio::{sync::mpsc::Receiver, time::timeout};

use super::{IndexingContext, examine::RowChange};
use crate::{
    api::PackReason,
    controllers::pack::{PackError, catalog::CatalogRow},
};

const BATCH_ROWS: usize = 1000;
/// How long a batch waits to fill. Each insert makes a part in ClickHouse, which wants few of them.
const LINGER: Duration = Duration::from_millis(250);

impl IndexingContext<'_> {
    pub(super) async fn write_all(&self, mut changes: Receiver<RowChange>) -> Result<(), PackError> {
        let mut batch = Vec::new();
        while changes.recv_many(&mut batch, BATCH_ROWS).await > 0 {
            let fill = async {
                while batch.len() < BATCH_ROWS {
                    let Some(change) = changes.recv().await else { break };
                    batch.push(change);
                }
            };
            _ = timeout(LINGER, fill).await;
            let (mut rows, _reserved): (Vec<_>, Vec<_>) =
                batch.drain(..).map(|change| (change.row, change.reserved)).unzip();
            // Writers that take their locks in one order cannot deadlock.
            rows.sort_by(|a, b| a.summary.key.cmp(&b.summary.key));
            if self.write(&rows).await.is_err() {
                for row in &rows {
                    self.write_alone(row).await?;
                }
            }
        }
        Ok(())
    }

    async fn write(&self, rows: &[CatalogRow]) -> Result<(), PackError> {
        self.catalog.write(rows).await?;
        rows.iter().for_each(|CatalogRow { summary, .. }| {
            self.progress.count_written(&summary.key, summary.state, &summary.reason)
        });
        Ok(())
    }

    async fn write_alone(&self, row: &CatalogRow) -> Result<(), PackError> {
        if let Err(refusal) = self.write(slice::from_ref(row)).await {
            // If the catalog no longer tells the time, the fault is not this pack's.
            self.catalog.clock().await?;
            self.progress.count_failed(&row.summary.key, &PackError::new(PackReason::IndexFailed, refusal.message));
        }
        Ok(())
    }
}
