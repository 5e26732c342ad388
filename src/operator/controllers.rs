//! Builds the controllers, and runs their loops: for each kind, one a namespace, or one for all.

use std::sync::Arc;

use futures::future::{JoinAll, join_all};
use tokio::task::JoinSet;

use super::{Config, Error};
use crate::{
    cluster::{Cluster, Controller, Driver, Runs},
    execution::{Context, Executions, Jobs},
    net::{self, Guard},
    pack::{Indexer, Packs},
    policy::Policies,
    schedule::Templates,
    telemetry::{KindMetrics, Metrics},
    workflow::Callbacks,
};

pub struct Controllers {
    pub indexer: Arc<Indexer>,
    pub callbacks: Option<Arc<Callbacks>>,
    client: kube::Client,
    jobs: Arc<Jobs>,
    runs: Arc<Runs>,
    templates: Arc<Controller<Templates>>,
    policies: Arc<Controller<Arc<Policies>>>,
    executions: Arc<Controller<Executions>>,
    packs: Arc<Controller<Packs>>,
    namespaces: Vec<String>,
    loops: JoinSet<()>,
}

impl Controllers {
    pub fn new(
        config: &Config,
        cluster: &Cluster,
        callbacks: Option<Arc<Callbacks>>,
        metrics: &Metrics,
    ) -> Result<Self, Error> {
        let (guard, policies) = (Guard::new(&config.allow_egress, &config.deny_egress), Policies::new(metrics));
        let indexer = Indexer::new(cluster.client.clone(), guard.clone(), config.ambient_credentials, metrics);
        let (jobs, runs) = (Arc::<Jobs>::default(), Arc::<Runs>::default());
        let context = Context { jobs: jobs.clone(), runs: runs.clone(), callbacks: callbacks.clone() };
        let packs = Packs { indexer: indexer.clone(), runs: runs.clone() };
        let executions =
            Executions::new(guard, policies.clone(), context, metrics, (config.max_noops, config.max_stall))
                .map_err(|error| Error::BuildClient(net::root_cause(&error)))?;
        Ok(Self {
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
        })
    }

    /// Returns once all have listed their objects.
    pub async fn start(&mut self) {
        // Each starts once what it reads is listed. Otherwise a step would find its policy, its template or its Job
        // missing, or an open breaker closed; and a trigger would find room where there is none.
        let (jobs, client) = (self.jobs.clone(), self.client.clone());
        let jobs = self.spawn(|scope| jobs.run(&client, scope));
        tokio::join!(jobs, self.control(self.policies.clone()), self.control(self.templates.clone()));
        self.control(self.executions.clone()).await;
        self.runs.have_been_listed();
        self.control(self.packs.clone()).await;
    }

    fn control<D: Driver>(&mut self, controller: Arc<Controller<D>>) -> impl Future + use<D> {
        self.spawn(|scope| controller.clone().run(scope))
    }

    /// `start` gives a loop, and a future that ends once that has listed its objects.
    fn spawn<R, L>(&mut self, start: impl Fn(Option<&str>) -> (R, L)) -> JoinAll<L>
    where
        R: Future<Output = ()> + Send + 'static,
        L: Future,
    {
        let named = self.namespaces.iter().map(|namespace| Some(namespace.as_str()));
        join_all(named.chain(self.namespaces.is_empty().then_some(None)).map(|scope| {
            let (run, listed) = start(scope);
            self.loops.spawn(run);
            listed
        }))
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
