//! Builds the controllers, and starts them in order. Each kind has one for each served namespace, or one for all.

use std::sync::Arc;

use futures::{FutureExt, future::join_all};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{OperatorConfig, OperatorError};
use crate::{
    api::BackoffConfig,
    controllers::{
        execution::{self, ExecutionContext, JobCache, SharedState},
        pack::{self, Indexer, PackContext},
        policy::{self, PolicyContext, PolicyRegistry},
        template::{self, TemplateContext},
        webhook::{self, WebhookContext, WebhookRegistry},
    },
    engine::Callbacks,
    history::RunHistory,
    runs::RunIndex,
    runtime::{Cluster, WatchTask},
    telemetry::Metrics,
};

/// The contexts of all controllers, and their tasks once they have been started.
pub struct Controllers {
    pub indexer: Arc<Indexer>,
    pub callbacks: Option<Arc<Callbacks>>,
    pub webhook_registry: Arc<WebhookRegistry>,
    pub history: Option<Arc<RunHistory>>,
    client: kube::Client,
    jobs: Arc<JobCache>,
    runs: Arc<RunIndex>,
    templates: Arc<TemplateContext>,
    policies: Arc<PolicyContext>,
    executions: Arc<ExecutionContext>,
    packs: Arc<PackContext>,
    webhooks: Arc<WebhookContext>,
    scopes: Vec<Option<String>>,
    tasks: JoinSet<()>,
}

impl Controllers {
    pub fn new(
        config: &OperatorConfig,
        cluster: &Cluster,
        callbacks: Option<Arc<Callbacks>>,
        metrics: &Metrics,
    ) -> Self {
        let guard = config.egress_guard();
        let policies = PolicyRegistry::new(metrics);
        let indexer = Indexer::new(cluster, guard.clone(), config.ambient_credentials, metrics);
        let jobs = Arc::<JobCache>::default();
        let history = config.history().map(|config| RunHistory::new(config, cluster, metrics));
        let runs = Arc::new(RunIndex::new(history.clone()));
        let shared = SharedState {
            policies: policies.clone(),
            jobs: jobs.clone(),
            runs: runs.clone(),
            callbacks: callbacks.clone(),
        };
        let webhook_registry =
            WebhookRegistry::start(&cluster.client, config.scopes(), config.webhook_secret_interval(), metrics);
        let backoff =
            BackoffConfig { max_noops: config.max_noops, max_stall: config.max_stall, ..BackoffConfig::EXECUTION };
        Self {
            policies: PolicyContext::new(cluster, policies),
            executions: ExecutionContext::new(cluster, guard, shared, metrics, backoff),
            packs: PackContext::new(cluster, indexer.clone(), runs.clone(), metrics),
            templates: TemplateContext::new(cluster, runs.clone()),
            webhooks: WebhookContext::new(cluster, webhook_registry.clone(), config.public_url.as_ref()),
            webhook_registry,
            client: cluster.client.clone(),
            history,
            indexer,
            callbacks,
            jobs,
            runs,
            scopes: config.scopes(),
            tasks: JoinSet::new(),
        }
    }

    /// Returns once all have listed their objects. A namespace that cannot be listed holds up no other.
    pub async fn start(&mut self) {
        if let Some(history) = self.history.clone() {
            self.tasks.spawn(history.keep_recording());
        }
        join_all(self.scopes.clone().into_iter().map(|scope| self.start_in(scope))).await;
    }

    /// Each controller starts once what it reads has been listed. Otherwise a step would find its policy, its template
    /// or its Job missing, or an open breaker closed; and a trigger would find room where there is none.
    fn start_in(&mut self, scope: Option<String>) -> impl Future + use<> {
        let namespace = scope.as_deref();
        let [jobs, pods] = self.jobs.watches(&self.client, namespace);
        let policies = policy::controller(self.policies.clone(), namespace);
        let templates = template::controller(self.templates.clone(), namespace);
        let executions = execution::controller(self.executions.clone(), namespace);
        let packs = pack::controller(self.packs.clone(), namespace);
        // Nothing waits for this one, so a cluster without its CRD works as well.
        let webhooks = webhook::controller(self.webhooks.clone(), namespace);
        self.spawn_after(self.webhook_registry.in_use(&scope), webhooks);

        let read_by_executions = [jobs, pods, policies, templates].map(|task| self.spawn_after(async {}, task));
        let executions =
            self.spawn_after(join_all(read_by_executions.map(CancellationToken::cancelled_owned)), executions);
        let runs = self.runs.clone();
        let runs_are_listed = executions.cancelled_owned().map(move |()| runs.have_been_listed(scope));
        self.spawn_after(runs_are_listed, packs).cancelled_owned()
    }

    /// Returns the token that is cancelled once the task has listed its objects.
    fn spawn_after(&mut self, first: impl Future<Output: Send> + Send + 'static, task: WatchTask) -> CancellationToken {
        self.tasks.spawn(first.then(|_| task.run));
        task.listed
    }

    /// Returns only if a controller ends, which none does by itself.
    pub async fn failure(&mut self) -> OperatorError {
        self.tasks.join_next().await;
        OperatorError::ControllerStopped
    }

    /// Ends the controllers, and with them every call and pass.
    pub async fn stop(&mut self) {
        self.tasks.shutdown().await;
    }
}
