//! What passes and notifications share: how they reach a bucket and a catalog, and their limits.

use std::sync::Arc;

use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use super::{
    Failure, catalog, decide,
    format::FooterBudget,
    metrics::PackMetrics,
    pass::{Ledger, Ranges, Session},
};
use crate::{
    api::{PackReconcile, Tally},
    connect::{
        EgressGuard,
        s3::{Ambient, Store},
    },
    limits::FairQueue,
    runtime::{Lease, Secret},
    telemetry::Metrics,
};

/// Each holds a database connection and up to 32 requests to a bucket.
const PASSES_PER_NAMESPACE: usize = 8;
const NOTIFICATIONS_PER_NAMESPACE: usize = 8;

pub struct Indexer {
    client: Client,
    guard: EgressGuard,
    ambient: Option<Ambient>,
    footers: FooterBudget,
    passes: FairQueue,
    notifications: FairQueue,
    pub(super) metrics: PackMetrics,
}

impl Indexer {
    pub fn new(client: Client, guard: EgressGuard, has_ambient_credentials: bool, metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            client,
            guard,
            ambient: has_ambient_credentials.then(Ambient::default),
            footers: FooterBudget::default(),
            passes: FairQueue::each(PASSES_PER_NAMESPACE),
            notifications: FairQueue::each(NOTIFICATIONS_PER_NAMESPACE),
            metrics: PackMetrics::new(metrics),
        })
    }

    pub(super) fn ledger(&self, object: &PackReconcile) -> Arc<Ledger> {
        Arc::new(Ledger::new(self.metrics.clone(), object.namespace().unwrap_or_default()))
    }

    /// Runs a pass under its Lease. Gives a note for the status, which is empty if there is nothing to say.
    pub(super) async fn pass(
        &self,
        object: &PackReconcile,
        ledger: &Ledger,
        ranges: &Mutex<Ranges>,
    ) -> Result<String, Failure> {
        let namespace = object.namespace().unwrap_or_default();
        let _share = self.passes.acquire(&namespace).await;
        // In the object's name and not this process's, so that a crash need not be waited out.
        let holder = format!("{} ({})", object.name_any(), object.uid().unwrap_or_default());
        let mut lease = Lease::take(&self.client, &namespace, &decide::lease_name(&object.spec), &holder).await?;
        // It fences nothing: the versions of rows make a late writer harmless.
        let result = tokio::select! {
            lost = lease.keep() => Err(lost.into()),
            result = async { self.open(object, ledger).await?.pass(ranges).await } => result,
        };
        lease.release().await;
        result
    }

    /// Brings the rows of these keys up to date. It takes no Lease, and never lists.
    pub async fn look_at(&self, object: &PackReconcile, keys: Vec<String>) -> Result<Tally, Failure> {
        let _share = self.notifications.acquire(&object.namespace().unwrap_or_default()).await;
        let ledger = self.ledger(object);
        let result = self.open(object, &ledger).await?.look_at(keys).await;
        let report = ledger.report(result.map(|()| String::new()));
        report.result.map(|_| report.tally)
    }

    /// Secrets are read each time, so a rotated one is in use from the next pass.
    async fn open<'a>(&'a self, object: &'a PackReconcile, ledger: &'a Ledger) -> Result<Session<'a>, Failure> {
        let (spec, namespace) = (&object.spec, object.namespace().unwrap_or_default());
        let keys = match &spec.source.secret_ref {
            Some(secret) => Some(Secret::read(&self.client, &namespace, &secret.name).await?),
            None => None,
        };
        let store = Store::open(&spec.source, keys.as_ref(), self.ambient.as_ref(), &self.guard).await?;
        Ok(Session { spec, store, catalog: self.catalog(object).await?, footers: &self.footers, ledger })
    }

    pub(super) async fn catalog(&self, object: &PackReconcile) -> Result<Box<dyn catalog::Catalog>, Failure> {
        let (spec, namespace) = (&object.spec, object.namespace().unwrap_or_default());
        let secret = Secret::read(&self.client, &namespace, &spec.catalog.table().secret_ref.name).await?;
        let url = secret
            .optional_text("uri")?
            .filter(|_| secret.text("url").is_err())
            .map_or_else(|| secret.text("url"), Ok)?;
        let address = catalog::Address { url, authority: secret.optional_text("ca.crt")?, guard: &self.guard };
        catalog::open(&spec.catalog, &spec.source.bucket, &address).await
    }
}
