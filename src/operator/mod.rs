//! Wires the operator together, runs it, and stops it cleanly.

mod config;
mod preflight;
mod probes;

use std::{
    future::pending,
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

pub use self::config::Config;
use self::probes::Probes;
use crate::{
    cluster::{Cluster, Controller, Driver, PollLane, Shutdown, client},
    execution::Executions,
    ingress, net,
    pack::{Indexer, Packs},
    policy::Policies,
    telemetry::{KindMetrics, Metrics},
};

/// How long calls under way get to end. Kubernetes kills a pod 30s after SIGTERM by default.
const GRACE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find a cluster; set KUBECONFIG, or run in a pod: {0}")]
    FindCluster(String),
    #[error("cannot set up a client: {0}")]
    BuildClient(String),
    #[error(transparent)]
    Preflight(#[from] preflight::PreflightError),
    #[error("cannot listen on {1} ({0}): {2}")]
    Listen(&'static str, SocketAddr, io::Error),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
    #[error("cannot send traces; check the OTEL_* variables: {0}")]
    Traces(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("a controller stopped unexpectedly")]
    ControllerStopped,
}

pub async fn run(mut config: Config) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    config.namespaces.sort();
    config.namespaces.dedup();
    let cluster = connect(&config).await?;
    preflight::check_crds(&cluster.client).await?;

    let probes = Arc::new(Probes { metrics: Metrics::new(), is_ready: false.into() });
    let mut loops = Loops { namespaces: &config.namespaces, running: JoinSet::new() };
    let guard = net::Guard::new(&config.allow_egress, &config.deny_egress);
    let indexer = Indexer::new(cluster.client.clone(), guard.clone(), config.ambient_credentials, &probes.metrics);
    let packs = Controller::new(Packs(indexer.clone()), cluster.clone(), probes.metrics.of_kind("PackReconcile"));
    let policies = Policies::new(&probes.metrics);
    let executions = Executions::new(guard, policies.clone(), &probes.metrics, config.max_noops, config.max_stall)
        .map_err(|error| Error::BuildClient(net::root_cause(&error)))?;
    let executions = Controller::new(executions, cluster.clone(), probes.metrics.of_kind("Execution"));

    let (events, metrics) =
        (listen("--listen", config.listen).await?, listen("--metrics-listen", config.metrics_listen).await?);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, listen = %events.local_addr()?, metrics_listen = %metrics.local_addr()?, "started");
    tokio::spawn(ingress::serve(metrics, probes::routes(probes.clone()), pending()));
    let (routes, shutdown) =
        (ingress::routes(cluster.client.clone(), indexer, config.namespaces.clone()), cluster.shutdown.clone());
    cluster.shutdown.spawn(ingress::serve(events, routes, async move { shutdown.draining().await }));

    let act = async {
        // Policies first, or a step would find its own missing, or an open breaker closed.
        loops.start(Controller::new(policies, cluster.clone(), KindMetrics::unpublished())).await;
        tokio::join!(loops.start(executions), loops.start(packs));
        probes.is_ready.store(true, Ordering::Relaxed);
        tracing::info!("ready");
        loops.running.join_next().await
    };
    tokio::select! {
        _ = act => return Err(Error::ControllerStopped),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    probes.is_ready.store(false, Ordering::Relaxed);
    tracing::info!("stopping: waiting for calls under way");
    if !cluster.shutdown.drain(GRACE).await {
        tracing::warn!("some calls did not end in time; the next operator finds them cut off");
    }
    tracing::info!("stopped");
    Ok(())
}

async fn connect(config: &Config) -> Result<Cluster, Error> {
    let found = kube::Config::infer().await.map_err(|error| Error::FindCluster(error.to_string()))?;
    Ok(Cluster {
        client: client::connect(found).map_err(|error| Error::BuildClient(client::describe(&error)))?,
        lane: PollLane::start(config.poll_rate),
        shutdown: Shutdown::default(),
        identity: std::env::var("HOSTNAME").unwrap_or_else(|_| "redrive".to_owned()),
    })
}

async fn listen(flag: &'static str, address: SocketAddr) -> Result<TcpListener, Error> {
    TcpListener::bind(address).await.map_err(|error| Error::Listen(flag, address, error))
}

/// The controllers' loops: for each kind, one a namespace, or one for all.
struct Loops<'a> {
    namespaces: &'a [String],
    running: JoinSet<()>,
}

impl Loops<'_> {
    /// Gives a future that ends once they have listed their objects.
    fn start<D: Driver>(&mut self, controller: Arc<Controller<D>>) -> impl Future + use<D> {
        let named = self.namespaces.iter().map(|namespace| Some(namespace.as_str()));
        join_all(named.chain(self.namespaces.is_empty().then_some(None)).map(|scope| {
            let (run, listed) = controller.clone().run(scope);
            self.running.spawn(run);
            listed
        }))
    }
}
