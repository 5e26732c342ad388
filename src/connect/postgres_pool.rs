//! Connections to PostgreSQL that redrive uses for its own tables, and keeps open for a short while.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{ConnectionPool, DatabaseAddress, DatabaseConnectError, PoolSlot, postgres};

/// An idle connection that takes longer than this to answer is replaced.
const QUICK: Duration = Duration::from_secs(2);

/// A client, and the task that serves its connection.
type ServedClient = (tokio_postgres::Client, AbortOnDropHandle<()>);

/// The idle connections of one user of PostgreSQL.
pub type PostgresPool = ConnectionPool<ServedClient>;

/// A connection to PostgreSQL, which goes back to its pool when this is dropped. Its users keep nothing in a
/// session, and a transaction that is dropped rolls back, so there is nothing to reset.
pub struct PooledPostgres(Option<(PoolSlot<ServedClient>, ServedClient)>);

impl PooledPostgres {
    pub async fn open(
        pool: &PostgresPool,
        namespace: &str,
        address: &DatabaseAddress<'_>,
    ) -> Result<Self, DatabaseConnectError> {
        let slot = pool.slot(namespace, address).await;
        // The server may have closed it, or may still be busy with a statement that its last user gave up on.
        let connection = match slot.take() {
            Some(idle) if matches!(timeout(QUICK, idle.0.check_connection()).await, Ok(Ok(()))) => idle,
            _ => postgres::connect(address).await?,
        };
        Ok(Self(Some((slot, connection))))
    }
}

impl Deref for PooledPostgres {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        let (_, (client, _)) = self.0.as_ref().expect("it is taken only when it is dropped");
        client
    }
}

impl DerefMut for PooledPostgres {
    fn deref_mut(&mut self) -> &mut Self::Target {
        let (_, (client, _)) = self.0.as_mut().expect("it is taken only when it is dropped");
        client
    }
}

impl Drop for PooledPostgres {
    fn drop(&mut self) {
        if let Some((slot, connection)) = self.0.take().filter(|(_, (client, _))| !client.is_closed()) {
            slot.keep(connection);
        }
    }
}
