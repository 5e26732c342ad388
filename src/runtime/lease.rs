//! A `coordination.k8s.io` Lease, taken and renewed by compare-and-swap.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{self, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{DeleteParams, PostParams, Preconditions},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::client;
use crate::connect::LeaseGuard;

/// How long others wait after the last renewal.
const DURATION: Duration = Duration::from_secs(15);
/// How long the holder goes on after it. The difference is the room for clocks that disagree.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const CAMPAIGN_EVERY: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Short enough that one request that hangs leaves time for another.
const RENEW_TIMEOUT: Duration = Duration::from_secs(3);

/// If a standby has not heard from the API server for this long, the holder may not have either.
const OUTAGE: Duration = Duration::from_secs(5);
/// After such an outage, the holder gets this long to renew before a standby takes over. That is better than a failover,
/// because only the holder knows which of its calls were answered, and which were never sent.
const HEAD_START: Duration = Duration::from_secs(6);

/// Why a Lease is not ours.
#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("the Lease {0} is held by {1}")]
    Held(String, String),
    #[error("the Lease {0} was lost")]
    Lost(String),
    #[error("the Lease {0} cannot be taken: {1}")]
    Unavailable(String, String),
}

/// What a standby has seen of the Lease so far.
#[derive(Default)]
struct LeaseObserver {
    /// The Lease's time of renewal, and since when it has been that.
    unchanged: Option<(Timestamp, Instant)>,
    last_read_at: Option<Instant>,
    outage_ended_at: Option<Instant>,
}

impl LeaseObserver {
    /// Takes in a read of the Lease, and returns the age to judge it by.
    fn age(&mut self, renewed: Timestamp, now: Instant) -> Duration {
        if self.last_read_at.replace(now).is_some_and(|before| now - before > OUTAGE) {
            self.outage_ended_at = Some(now);
        }
        self.unchanged.take_if(|(before, _)| *before != renewed);
        let (_, since) = *self.unchanged.get_or_insert((renewed, now));
        if self.outage_ended_at.is_some_and(|end| now - end < HEAD_START) { Duration::ZERO } else { now - since }
    }
}

/// A Lease that is ours.
pub struct Lease {
    api: Api<v1::Lease>,
    name: String,
    stored: v1::Lease,
    /// When the last successful write was sent.
    renewed: Instant,
    lease_guard: LeaseGuard,
}

impl Lease {
    /// Takes the Lease if it is free, is in the name of `holder` already, or has run out by this machine's clock.
    pub async fn take(client: &Client, namespace: &str, name: &str, holder: &str) -> Result<Self, LeaseError> {
        let age = |renewed: Timestamp| Timestamp::now().duration_since(renewed).try_into().unwrap_or_default();
        Self::take_by(client, namespace, name, holder, age).await
    }

    /// Waits until the Lease can be taken, and has it limit how long the process may act. Its age is the time for which this
    /// process has seen it unchanged, so it does not matter whether the holder's clock agrees with ours.
    pub async fn campaign(client: &Client, lease_guard: &LeaseGuard, name: &str, holder: &str) -> Self {
        let mut observer = LeaseObserver::default();
        let mut said = String::new();
        loop {
            let age = |renewed| observer.age(renewed, Instant::now());
            match Self::take_by(client, client.default_namespace(), name, holder, age).await {
                Ok(lease) => return Self { lease_guard: lease_guard.clone(), ..lease },
                Err(error) if error.to_string() == said => {}
                Err(error) => {
                    said = error.to_string();
                    tracing::info!("standing by: {said}");
                }
            }
            sleep(CAMPAIGN_EVERY).await;
        }
    }

    async fn take_by(
        client: &Client,
        namespace: &str,
        name: &str,
        holder: &str,
        age: impl FnOnce(Timestamp) -> Duration,
    ) -> Result<Self, LeaseError> {
        let api = Api::<v1::Lease>::namespaced(client.clone(), namespace);
        let name = name.to_owned();
        let refused = |error: kube::Error| match &error {
            kube::Error::Api(status) if status.code == 409 => LeaseError::Held(name.clone(), "another".to_owned()),
            _ => LeaseError::Unavailable(name.clone(), client::describe(&error)),
        };
        let mut lease = api.get_opt(&name).await.map_err(refused)?.unwrap_or_default();
        let now = Timestamp::now();
        let renewed = Instant::now();
        if let Some(other) =
            lease.spec.as_ref().and_then(|spec| live_holder(spec, age)).filter(|other| *other != holder)
        {
            return Err(LeaseError::Held(name, other.to_owned()));
        }
        lease.metadata.name = Some(name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: Some(MicroTime(now)),
            renew_time: Some(MicroTime(now)),
            ..LeaseSpec::default()
        });
        let stored = match lease.metadata.resource_version {
            Some(_) => api.replace(&name, &PostParams::default(), &lease).await,
            None => api.create(&PostParams::default(), &lease).await,
        };
        Ok(Self { stored: stored.map_err(refused)?, api, name, renewed, lease_guard: LeaseGuard::default() })
    }

    /// Renews the Lease until it has run out or is someone else's. That is known before anyone else may take it.
    pub async fn keep(&mut self) -> LeaseError {
        loop {
            let end = self.renewed + RENEW_DEADLINE;
            self.lease_guard.allow_until(end);
            if let Err(_) | Ok(Ok(false)) = timeout_at(end, timeout(RENEW_EVERY + RENEW_TIMEOUT, self.renew())).await {
                self.lease_guard.allow_until(Instant::now());
                return LeaseError::Lost(self.name.clone());
            }
        }
    }

    /// After [`Self::keep`] has given up, goes on trying to renew the Lease. Returns false if someone else has taken it.
    /// If this returns true, nobody has, so all that this process knows is still right.
    pub async fn regain(&mut self) -> bool {
        let before = self.renewed;
        loop {
            match timeout(RENEW_TIMEOUT, self.renew_now()).await {
                Ok(false) => return false,
                _ if self.renewed > before => return true,
                _ => sleep(CAMPAIGN_EVERY).await,
            }
        }
    }

    async fn renew(&mut self) -> bool {
        sleep(RENEW_EVERY).await;
        self.renew_now().await
    }

    /// False if it has become someone else's. A failure to reach the API server is not that.
    async fn renew_now(&mut self) -> bool {
        let mut lease = self.stored.clone();
        let sent = Instant::now();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        match self.api.replace(&self.name, &PostParams::default(), &lease).await {
            Ok(stored) => {
                self.stored = stored;
                self.renewed = sent;
            }
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
                return self.reread().await;
            }
            Err(error) => tracing::warn!(lease = self.name, error = client::describe(&error), "cannot renew"),
        }
        true
    }

    /// A write of ours may have been stored although its answer was lost.
    async fn reread(&mut self) -> bool {
        let term = |lease: &v1::Lease| lease.spec.clone().map(|spec| (spec.holder_identity, spec.acquire_time));
        match self.api.get_opt(&self.name).await {
            Ok(Some(stored)) if term(&stored) == term(&self.stored) => self.stored = stored,
            Ok(_) => return false,
            Err(_) => {}
        }
        true
    }

    /// Frees it for the next holder at once. If this fails, it runs out by itself.
    pub async fn release(mut self) {
        if self.reread().await {
            let meta = self.stored.metadata;
            let ours = Preconditions { resource_version: meta.resource_version, uid: meta.uid };
            _ = self.api.delete(&self.name, &DeleteParams::default().preconditions(ours)).await;
        }
    }
}

fn live_holder(spec: &LeaseSpec, age: impl FnOnce(Timestamp) -> Duration) -> Option<&str> {
    let lasts = Duration::from_secs(spec.lease_duration_seconds?.unsigned_abs().into());
    let is_live = age(spec.renew_time.as_ref()?.0) < lasts;
    spec.holder_identity.as_deref().filter(|holder| is_live && !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_outage_the_holder_has_a_head_start_and_no_more() {
        let start = Instant::now();
        let mut observer = LeaseObserver::default();
        let ages = [0, 4, 34, 37, 39, 40]
            .map(|second| observer.age(Timestamp::UNIX_EPOCH, start + Duration::from_secs(second)));
        assert_eq!(ages.map(|age| age.as_secs()), [0, 4, 0, 0, 0, 40]);
    }
}
