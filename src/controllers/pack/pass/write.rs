//! Writes rows in batches, so that one which the catalog refuses keeps out no other.

use std::{slice, time::Duration};

use tokio::{sync::mpsc::Receiver, time::timeout};

use super::{Session, examine::Change};
use crate::{
    api::PackReason,
    controllers::pack::{Failure, catalog::Row},
};

const BATCH_ROWS: usize = 1000;
/// How long a batch waits to fill. Each insert makes a part in ClickHouse, which wants few of them.
const LINGER: Duration = Duration::from_millis(250);

impl Session<'_> {
    pub(super) async fn write_all(&self, mut changes: Receiver<Change>) -> Result<(), Failure> {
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
            rows.sort_by(|a, b| a.known.key.cmp(&b.known.key));
            if self.write(&rows).await.is_err() {
                for row in &rows {
                    self.write_alone(row).await?;
                }
            }
        }
        Ok(())
    }

    async fn write(&self, rows: &[Row]) -> Result<(), Failure> {
        self.catalog.write(rows).await?;
        rows.iter().for_each(|Row { known, .. }| self.ledger.wrote(&known.key, known.state, &known.reason));
        Ok(())
    }

    async fn write_alone(&self, row: &Row) -> Result<(), Failure> {
        if let Err(refusal) = self.write(slice::from_ref(row)).await {
            // If the catalog no longer tells the time, the fault is not this pack's.
            self.catalog.clock().await?;
            self.ledger.failed(&row.known.key, &Failure::new(PackReason::IndexFailed, refusal.message));
        }
        Ok(())
    }
}
