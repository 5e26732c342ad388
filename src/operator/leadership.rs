//! Leader election: which replica acts, and what a leader does when it cannot renew its Lease.

use prometheus_client::metrics::gauge::Gauge;

use crate::runtime::{self, Cluster, Lease};

/// Waits until this process leads. `client` must not be limited by the Lease, since it is what renews that.
pub async fn campaign(client: &kube::Client, cluster: &Cluster, lease_name: &str) -> Lease {
    // Two processes may share a host name, and must never take each other for themselves.
    let holder = format!("{}_{}-{}", cluster.identity, std::process::id(), runtime::now().as_millisecond());
    let lease = Lease::campaign(client, &cluster.lease_guard, lease_name, &holder).await;
    tracing::info!(holder, "leading");
    lease
}

/// Keeps the Lease, and returns only once another replica has taken it.
///
/// A leader that cannot renew stops acting, because its `LeaseGuard` holds back all that it would send. But it does not
/// exit. If it was only the API server that paused, this process is the one that knows which calls were answered and
/// which were never sent, and it can carry on without repeating or failing any.
pub async fn hold(lease: &mut Lease, is_leader: &Gauge) {
    loop {
        let lost = lease.keep().await;
        is_leader.set(0);
        tracing::warn!("no longer the leader: {lost}; trying to renew it");
        if !lease.regain().await {
            return;
        }
        is_leader.set(1);
        tracing::info!("leading");
    }
}
