//! Builds the controllers, and runs their loops: for each kind, one a namespace, or one for all.

use std::sync::Arc;

use futures::future::join_all;
use tokio::task::JoinSet;

use super::{Config, Error};
use crate::{
    cluster::{Cluster, Controller, Driver},
    execution::Executions,
    net::{self, Guard},
    pack::{Indexer, Packs},
    policy::Policies,
    telemetry::{KindMetrics, Metrics},
};

pub struct Controllers {
    pub indexer: Arc<Indexer>,
    policies: Arc<Controller<Arc<Policies>>>,
    executions: Arc<Controller<Executions>>,
    packs: Arc<Controller<Packs>>,
    namespaces: Vec<String>,
    loops: JoinSet<()>,
}

impl Controllers {
    pub fn new(config: &Config, cluster: &Cluster, metrics: &Metrics) -> Result<Self, Error> {
        let (guard, policies) = (Guard::new(&config.allow_egress, &config.deny_egress), Policies::new(metrics));
        let indexer = Indexer::new(cluster.client.clone(), guard.clone(), config.ambient_credentials, metrics);
        let executions = Executions::new(guard, policies.clone(), metrics, config.max_noops, config.max_stall)
            .map_err(|error| Error::BuildClient(net::root_cause(&error)))?;
        Ok(Self {
            policies: Controller::new(policies, cluster.clone(), KindMetrics::unpublished()),
            executions: Controller::new(executions, cluster.clone(), metrics.of_kind("Execution")),
            packs: Controller::new(Packs(indexer.clone()), cluster.clone(), metrics.of_kind("PackReconcile")),
            indexer,
            namespaces: config.namespaces.clone(),
            loops: JoinSet::new(),
        })
    }

    /// Returns once all have listed their objects.
    pub async fn start(&mut self) {
        // Policies first, or a step would find its own missing, or an open breaker closed.
        self.spawn(self.policies.clone()).await;
        tokio::join!(self.spawn(self.executions.clone()), self.spawn(self.packs.clone()));
    }

    fn spawn<D: Driver>(&mut self, controller: Arc<Controller<D>>) -> impl Future + use<D> {
        let named = self.namespaces.iter().map(|namespace| Some(namespace.as_str()));
        join_all(named.chain(self.namespaces.is_empty().then_some(None)).map(|scope| {
            let (run, listed) = controller.clone().run(scope);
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
