//! Keeps the connections to catalogs open for a short while, so that a stream of notifications does not log in for each.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::in_time;
use crate::{
    connect::{self, ConnectionPool, DatabaseAddress, PoolSlot, Redactor},
    controllers::pack::PackError,
};

/// An idle connection that takes longer than this to answer is replaced.
const QUICK: Duration = Duration::from_secs(2);

/// A client, and the task that serves its connection.
type ServedClient = (tokio_postgres::Client, AbortOnDropHandle<()>);

/// The idle connections to all catalogs. The pools have no limit of their own: passes and notifications are limited for
/// each namespace, and a trigger that holds its connection for hours must not keep them waiting.
pub struct CatalogPools {
    postgres: ConnectionPool<ServedClient>,
    clickhouse: ConnectionPool<(clickhouse::Client, Redactor)>,
}

/// The way to one catalog's database, for one namespace.
pub struct CatalogDialer<'a> {
    pub pools: &'a CatalogPools,
    pub namespace: &'a str,
    pub address: DatabaseAddress<'a>,
}

/// A connection to PostgreSQL, which goes back to its pool when this is dropped. The catalog keeps nothing in a
/// session, and a transaction that is dropped rolls back, so there is nothing to reset.
pub struct PooledPostgres(Option<(PoolSlot<ServedClient>, ServedClient)>);

impl Default for CatalogPools {
    fn default() -> Self {
        Self { postgres: ConnectionPool::unlimited(), clickhouse: ConnectionPool::unlimited() }
    }
}

impl CatalogDialer<'_> {
    pub(super) async fn postgres(&self) -> Result<PooledPostgres, PackError> {
        let slot = self.pools.postgres.slot(self.namespace, &self.address).await;
        // The server may have closed it, or may still be busy with a statement that its last user gave up on.
        let connection = match slot.take() {
            Some(idle) if matches!(timeout(QUICK, idle.0.check_connection()).await, Ok(Ok(()))) => idle,
            _ => in_time(async { Ok(connect::postgres::connect(&self.address).await?) }).await?,
        };
        Ok(PooledPostgres(Some((slot, connection))))
    }

    /// The clones of a client share their connections, so one client serves everyone.
    pub(super) async fn clickhouse(&self) -> Result<(clickhouse::Client, Redactor), PackError> {
        let slot = self.pools.clickhouse.slot(self.namespace, &self.address).await;
        let client = slot.take().map_or_else(|| connect::clickhouse::client(&self.address), Ok)?;
        slot.keep(client.clone());
        Ok(client)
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
