//! The entry point for passes and for notifications. It reads an object's Secrets, connects to its bucket and its
//! catalog, and limits how much of this work one namespace may do at once.

use std::sync::Arc;

use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use super::{
    PackError,
    catalog::{self, CatalogClient, CatalogDialer, CatalogPools, KeyFacts},
    decide,
    format::FooterBudget,
    keys::KeyFilter,
    metrics::PackMetrics,
    pass::{IndexingContext, ListingSplits, PassProgress, PassReport, RowWriter},
};
use crate::{
    api::{PackReconcile, Source, SqsQueue, Tally},
    connect::{
        EgressGuard,
        aws::{AmbientCredentials, AwsLogin},
        s3::BucketClient,
        sqs::{QueueAddress, QueueClient},
    },
    limits::{FairQueue, MemoryBudget},
    runtime::{Cluster, Lease, Secret},
    telemetry::Metrics,
};

/// Each pass holds a database connection and up to 32 requests to a bucket.
const PASSES_PER_NAMESPACE: usize = 8;
const NOTIFICATIONS_PER_NAMESPACE: usize = 8;
const RECOUNTS_PER_NAMESPACE: usize = 2;

/// Indexes packs for every PackReconcile. There is one in the process, so its limits hold across all objects.
pub struct Indexer {
    client: Client,
    guard: EgressGuard,
    ambient: Option<AmbientCredentials>,
    memory: Arc<MemoryBudget>,
    pools: CatalogPools,
    passes: FairQueue,
    notifications: FairQueue,
    pub(super) recounts: FairQueue,
    pub(super) metrics: PackMetrics,
}

impl Indexer {
    pub fn new(cluster: &Cluster, guard: EgressGuard, has_ambient_credentials: bool, metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            client: cluster.client.clone(),
            guard,
            ambient: has_ambient_credentials.then(AmbientCredentials::default),
            memory: cluster.memory.clone(),
            pools: CatalogPools::default(),
            passes: FairQueue::each(PASSES_PER_NAMESPACE),
            notifications: FairQueue::each(NOTIFICATIONS_PER_NAMESPACE),
            recounts: FairQueue::each(RECOUNTS_PER_NAMESPACE),
            metrics: PackMetrics::new(metrics),
        })
    }

    pub(super) fn new_progress(&self, object: &PackReconcile) -> Arc<PassProgress> {
        Arc::new(PassProgress::new(self.metrics.clone(), object.namespace().unwrap_or_default()))
    }

    /// Runs a pass under its Lease. Returns a note for the status, which is empty if there is nothing to say.
    pub(super) async fn pass(
        &self,
        object: &PackReconcile,
        progress: &PassProgress,
        ranges: &Mutex<ListingSplits>,
        checks_archive: bool,
    ) -> Result<String, PackError> {
        let namespace = object.namespace().unwrap_or_default();
        let _permit = self.passes.acquire(&namespace).await;
        // The holder is the object and not this process, so after a crash nobody has to wait for the Lease to expire.
        let holder = format!("{} ({})", object.name_any(), object.uid().unwrap_or_default());
        let mut lease = Lease::take(&self.client, &namespace, &decide::lease_name(&object.spec), &holder).await?;
        // The Lease only saves duplicate work. Rows have versions, so a writer that has lost it does no harm.
        let result = tokio::select! {
            lost = lease.keep() => Err(lost.into()),
            result = async { self.open(object, progress).await?.pass(ranges, checks_archive).await } => result,
        };
        lease.release().await;
        result
    }

    /// Brings the rows of these keys up to date. It takes no Lease, and does not list the bucket.
    pub async fn look_at(&self, object: &PackReconcile, keys: Vec<String>) -> Result<Tally, PackError> {
        let report = self.look_at_each(object, keys).await?;
        report.result.map(|_| report.tally)
    }

    /// The same, but the keys that fail by themselves are in the report.
    pub(super) async fn look_at_each(
        &self,
        object: &PackReconcile,
        keys: Vec<String>,
    ) -> Result<PassReport, PackError> {
        let _permit = self.notifications.acquire(&object.namespace().unwrap_or_default()).await;
        let progress = self.new_progress(object);
        let context = self.open(object, &progress).await?;
        context.look_at(keys.clone()).await?;
        // Even a row that was up to date may be news to this trigger, if another PackReconcile has written it.
        if object.spec.trigger.is_some() {
            context.catalog.post_notice(getrandom::u64().map_err(PackError::catalog)?, &keys).await?;
        }
        Ok(progress.report(Ok(String::new())))
    }

    /// Brings the rows that are right in a directory up to date, and returns the keys that it has looked at.
    pub(super) async fn look_at_directory(
        &self,
        object: &PackReconcile,
        directory: &str,
        known: &[KeyFacts],
    ) -> Result<Vec<String>, PackError> {
        let _permit = self.notifications.acquire(&object.namespace().unwrap_or_default()).await;
        let progress = self.new_progress(object);
        let context = self.open(object, &progress).await?;
        let keys = context.doubtful_keys_in(directory, known).await?;
        context.look_at(keys.clone()).await?;
        progress.report(Ok(String::new())).result.map(|_| keys)
    }

    /// Secrets are read each time, so a rotated one is in use from the next pass.
    async fn open<'a>(
        &'a self,
        object: &'a PackReconcile,
        progress: &'a PassProgress,
    ) -> Result<IndexingContext<'a>, PackError> {
        let spec = &object.spec;
        let namespace = object.namespace().unwrap_or_default();
        let filter = KeyFilter::new(spec)?;
        let login = self.login(&spec.source, &namespace, spec.source.endpoint.is_none()).await?;
        let store = BucketClient::new(&spec.source, &login, &self.guard)?;
        Ok(IndexingContext {
            spec,
            filter,
            writer: RowWriter::of(object),
            store,
            catalog: self.catalog(object).await?,
            footers: FooterBudget { memory: &self.memory, namespace },
            progress,
        })
    }

    /// `is_aws` is false for a server that a user chose, to which the operator's own identity is never sent.
    async fn login(&self, source: &Source, namespace: &str, is_aws: bool) -> Result<AwsLogin, PackError> {
        let Some(secret_ref) = &source.secret_ref else {
            return Ok(match self.ambient.as_ref().filter(|_| is_aws && source.endpoint.is_none()) {
                Some(ambient) => ambient.login(source.region()).await,
                None => AwsLogin::default(),
            });
        };
        let secret = Secret::read(&self.client, namespace, &secret_ref.name).await?;
        let authority = secret.optional_text("ca.crt")?;
        // A Secret that holds only a ca.crt is for anonymous access.
        let mut login = AwsLogin::default();
        if authority.is_none() || secret.optional_text("AWS_ACCESS_KEY_ID")?.is_some() {
            let id = secret.text("AWS_ACCESS_KEY_ID")?;
            let key = secret.text("AWS_SECRET_ACCESS_KEY")?;
            let session_token = secret.optional_text("AWS_SESSION_TOKEN")?.filter(|token| !token.is_empty());
            login = AwsLogin::with_keys(id, key, session_token);
        }
        login.authority = authority.map(str::to_owned);
        Ok(login)
    }

    pub(super) async fn queue(&self, object: &PackReconcile, queue: &SqsQueue) -> Result<QueueClient, PackError> {
        let source = &object.spec.source;
        let address = QueueAddress::parse(&queue.queue_url)?;
        let login = self.login(source, &object.namespace().unwrap_or_default(), address.aws_region.is_some()).await?;
        Ok(QueueClient::new(&address, source.region(), &login, &self.guard)?)
    }

    pub(super) async fn catalog(&self, object: &PackReconcile) -> Result<Box<dyn CatalogClient>, PackError> {
        let spec = &object.spec;
        let namespace = object.namespace().unwrap_or_default();
        let secret = Secret::read(&self.client, &namespace, &spec.catalog.table().secret_ref.name).await?;
        let address = secret.database_address(&self.guard)?;
        let dialer = CatalogDialer { pools: &self.pools, namespace: &namespace, address };
        catalog::open(&spec.catalog, &spec.source.bucket, &dialer).await
    }
}
