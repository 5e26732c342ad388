//! Builds the controllers, and runs their loops: for each kind, one a namespace, or one for all.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{join_all, join3},
};
use tokio::task::JoinSet;

use super::{Config, Error};
use crate::{
    connect::EgressGuard,
    controllers::{
        execution::{Context, Executions, Jobs},
        pack::{Indexer, Packs},
        policy::Policies,
        template::Templates,
    },
    engine::Callbacks,
    runs::RunIndex,
    runtime::{Cluster, Controller},
    telemetry::{KindMetrics, Metrics},
};

pub struct Controllers {
    pub indexer: Arc<Indexer>,
    pub callbacks: Option<Arc<Callbacks>>,
    client: kube::Client,
    jobs: Arc<Jobs>,
    runs: Arc<RunIndex>,
    templates: Arc<Controller<Templates>>,
    policies: Arc<Controller<Arc<Policies>>>,
    executions: Arc<Controller<Executions>>,
    packs: Arc<Controller<Packs>>,
    namespaces: Vec<String>,
    loops: JoinSet<()>,
}

impl Controllers {
    pub fn new(config: &Config, cluster: &Cluster, callbacks: Option<Arc<Callbacks>>, metrics: &Metrics) -> Self {
        let (guard, policies) = (EgressGuard::new(&config.allow_egress, &config.deny_egress), Policies::new(metrics));
        let indexer = Indexer::new(cluster.client.clone(), guard.clone(), config.ambient_credentials, metrics);
        let (jobs, runs) = (Arc::<Jobs>::default(), Arc::<RunIndex>::default());
        let context = Context { jobs: jobs.clone(), runs: runs.clone(), callbacks: callbacks.clone() };
        let packs = Packs { indexer: indexer.clone(), runs: runs.clone() };
        let (bounds, lease_guard) = ((config.max_noops, config.max_stall), cluster.lease_guard.clone());
        let executions = Executions::new((guard, lease_guard), policies.clone(), context, metrics, bounds);
        Self {
            policies: Controller::new(policies, cluster.clone(), KindMetrics::unpublished()),
            executions: Controller::new(executions, cluster.clone(), metrics.of_kind("Execution")),
            packs: Controller::new(packs, cluster.clone(), metrics.of_kind("PackReconcile")),
            templates: Controller::new(Templates(runs.clone()), cluster.clone(), KindMetrics::unpublished()),
            client: cluster.client.clone(),
            indexer,
            callbacks,
            jobs,
            runs,
            namespaces: config.namespaces.clone(),
            loops: JoinSet::new(),
        }
    }

    /// Returns once all have listed their objects. A namespace that cannot be listed holds up no other.
    pub async fn start(&mut self) {
        let named = self.namespaces.iter().cloned().map(Some);
        let scopes: Vec<_> = named.chain(self.namespaces.is_empty().then_some(None)).collect();
        join_all(scopes.into_iter().map(|scope| self.start_in(scope))).await;
    }

    /// Each loop starts once what it reads is listed. Otherwise a step would find its policy, its template or its Job
    /// missing, or an open breaker closed; and a trigger would find room where there is none.
    fn start_in(&mut self, scope: Option<String>) -> impl Future + use<> {
        let (namespace, runs) = (scope.as_deref(), self.runs.clone());
        let jobs = self.spawn(async {}, self.jobs.run(&self.client, namespace));
        let policies = self.spawn(async {}, self.policies.clone().run(namespace));
        let templates = self.spawn(async {}, self.templates.clone().run(namespace));
        let executions = self.spawn(join3(jobs, policies, templates), self.executions.clone().run(namespace));
        let packs = self.packs.clone().run(namespace);
        self.spawn(executions.map(move |()| runs.have_been_listed(scope)), packs)
    }

    /// `listed` ends once the loop has listed its objects.
    fn spawn<L>(
        &mut self,
        after: impl Future<Output: Send> + Send + 'static,
        (run, listed): (impl Future<Output = ()> + Send + 'static, L),
    ) -> L {
        self.loops.spawn(after.then(|_| run));
        listed
    }

    /// A loop never ends by itself.
    pub async fn failure(&mut self) -> Error {
        self.loops.join_next().await;
        Error::ControllerStopped
    }

    /// Ends the loops, and with them every call and pass.
    pub async fn stop(&mut self) {
        self.loops.shutdown().await;
    }
}
