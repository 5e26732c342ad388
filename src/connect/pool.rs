//! Keeps connections to databases for a short while, and limits how many each database gets.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::DatabaseAddress;
use crate::limits::{FairQueue, Permit};

/// As many as a `forEach` has under way by default, and a tenth of what PostgreSQL accepts by default.
pub const CONNECTIONS_PER_DATABASE: usize = 10;
/// Long enough to serve the next step, and short enough that an idle operator holds no connection.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// Connections of one kind. One is shared only within a namespace, and only by those who have the same URL and
/// certificates. So a Secret that has changed takes effect at once.
pub struct ConnectionPool<C> {
    turns: FairQueue,
    idle: Arc<Mutex<Vec<IdleConnection<C>>>>,
}

/// A connection that nobody is using.
struct IdleConnection<C> {
    key: String,
    connection: C,
    until: Instant,
    _closer: AbortOnDropHandle<()>,
}

/// The right to use one connection to a database. A connection that is not handed to [`Self::keep`] is never used again.
pub struct PoolSlot<C> {
    key: String,
    idle: Arc<Mutex<Vec<IdleConnection<C>>>>,
    _turn: Permit,
}

impl<C: Send + 'static> ConnectionPool<C> {
    pub fn new() -> Self {
        Self { turns: FairQueue::each(CONNECTIONS_PER_DATABASE), idle: Arc::default() }
    }

    /// A pool for users whose number is limited already, and who must not wait for each other.
    pub fn unlimited() -> Self {
        Self { turns: FairQueue::each(Semaphore::MAX_PERMITS), idle: Arc::default() }
    }

    pub async fn slot(&self, namespace: &str, address: &DatabaseAddress<'_>) -> PoolSlot<C> {
        let identity = address.identity.map(|identity| (identity.certificate, identity.key));
        let key = hex::encode(Sha256::digest(format!("{:?}", (namespace, address.url, address.authority, identity))));
        let turn = self.turns.acquire(&key).await;
        PoolSlot { key, idle: self.idle.clone(), _turn: turn }
    }
}

impl<C: Send + 'static> PoolSlot<C> {
    /// The connection that was used last, if one is idle.
    pub fn take(&self) -> Option<C> {
        let mut idle = self.idle.lock();
        let position = idle.iter().rposition(|other| other.key == self.key)?;
        Some(idle.remove(position).connection)
    }

    pub fn keep(self, connection: C) {
        let (idle, until) = (self.idle.clone(), Instant::now() + KEPT_FOR);
        let closer = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep_until(until).await;
            idle.lock().retain(|other| other.until > until);
        }));
        self.idle.lock().push(IdleConnection { key: self.key.clone(), connection, until, _closer: closer });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connect::EgressGuard;

    #[tokio::test(start_paused = true)]
    async fn a_connection_serves_only_its_namespace_and_url_and_is_soon_closed() {
        let (pool, guard) = (ConnectionPool::<u8>::new(), EgressGuard::new(&[], &[]));
        let [ours, other] =
            ["a", "b"].map(|url| DatabaseAddress { url, authority: None, identity: None, guard: &guard });
        pool.slot("ns", &ours).await.keep(1);
        pool.slot("ns", &ours).await.keep(2);
        assert_eq!(pool.slot("ns", &other).await.take(), None);
        assert_eq!(pool.slot("other", &ours).await.take(), None);
        assert_eq!(pool.slot("ns", &ours).await.take(), Some(2));
        tokio::time::sleep(2 * KEPT_FOR).await;
        assert_eq!(pool.slot("ns", &ours).await.take(), None);
    }
}
