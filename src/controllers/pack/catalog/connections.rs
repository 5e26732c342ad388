//! Keeps the connections to catalogs open for a short while, so that a stream of notifications does not log in for each.

use super::in_time;
use crate::{
    connect::{self, ConnectionPool, DatabaseAddress, PooledPostgres, PostgresPool, Redactor},
    controllers::pack::PackError,
};

/// The idle connections to all catalogs. The pools have no limit of their own: passes and notifications are limited for
/// each namespace, and a trigger that holds its connection for hours must not keep them waiting.
pub struct CatalogPools {
    postgres: PostgresPool,
    clickhouse: ConnectionPool<(clickhouse::Client, Redactor)>,
}

/// The way to one catalog's database, for one namespace.
pub struct CatalogDialer<'a> {
    pub pools: &'a CatalogPools,
    pub namespace: &'a str,
    pub address: DatabaseAddress<'a>,
}

impl Default for CatalogPools {
    fn default() -> Self {
        Self { postgres: ConnectionPool::unlimited(), clickhouse: ConnectionPool::unlimited() }
    }
}

impl CatalogDialer<'_> {
    pub(super) async fn postgres(&self) -> Result<PooledPostgres, PackError> {
        in_time(async { Ok(PooledPostgres::open(&self.pools.postgres, self.namespace, &self.address).await?) }).await
    }

    /// The clones of a client share their connections, so one client serves everyone.
    pub(super) async fn clickhouse(&self) -> Result<(clickhouse::Client, Redactor), PackError> {
        let slot = self.pools.clickhouse.slot(self.namespace, &self.address).await;
        let client = slot.take().map_or_else(|| connect::clickhouse::client(&self.address), Ok)?;
        slot.keep(client.clone());
        Ok(client)
    }
}
