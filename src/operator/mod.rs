//! Wires the operator together, runs it, and stops it cleanly.

mod allocator;
mod callback_key;
mod config;
mod controllers;
mod leadership;
mod preflight;
mod probes;

use std::{
    future::pending,
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, future::join_all};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
    time::{sleep, timeout},
};

pub use self::{allocator::limit_arenas, config::OperatorConfig};
use self::{controllers::Controllers, probes::Probes};
use crate::{
    connect::LeaseGuard,
    engine::Callbacks,
    limits::MemoryBudget,
    runtime::{Cluster, Healer, ListsUnderWay, PollQueue, Shutdown, client},
    server::{self, WebhookRoute},
    telemetry::Metrics,
};

/// How long calls under way get to end. Kubernetes kills a pod 30s after SIGTERM by default.
const GRACE: Duration = Duration::from_secs(20);
/// How long a replica goes on answering after SIGTERM, while its Service learns that it is going.
const LINGER: Duration = Duration::from_secs(3);

/// Why the operator cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error("cannot find a cluster; set KUBECONFIG, or run in a pod: {0}")]
    FindCluster(String),
    #[error("cannot set up a client: {0}")]
    BuildClient(String),
    #[error(transparent)]
    Preflight(#[from] preflight::PreflightError),
    #[error("cannot get the key that signs callback URLs: {0}")]
    CallbackKey(callback_key::CallbackKeyError),
    #[error("cannot listen on {1} ({0}): {2}")]
    Listen(&'static str, SocketAddr, io::Error),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
    #[error("cannot send traces; check the OTEL_* variables: {0}")]
    Traces(#[from] crate::telemetry::traces::TraceSetupError),
    #[error("another replica has taken the Lease {0}")]
    Deposed(String),
    #[error("a controller stopped unexpectedly")]
    ControllerStopped,
}

pub async fn run(mut config: OperatorConfig) -> Result<(), OperatorError> {
    let stop = stop_signal()?;
    config.namespaces.sort();
    config.namespaces.dedup();
    let (client, anonymous_client) = connect().await?;
    let cluster = cluster(&config, client.clone(), anonymous_client);
    preflight::check_crds(&cluster.client).await?;

    let probes = Arc::new(Probes { metrics: Metrics::new(), is_ready: false.into() });
    let is_leader = probes.metrics.register("redrive_leader", "1 on the replica that acts", Gauge::<i64>::default());
    let mut controllers = Controllers::new(&config, &cluster, callbacks(&config, &cluster).await?, &probes.metrics);
    let routes = serve(&config, &cluster, &controllers, &probes).await?;
    let shutdown = cluster.shutdown.clone();
    tokio::pin!(stop);

    let mut lease = None;
    if config.leader_elect {
        // A replica that stands by answers the routes.
        probes.is_ready.store(true, Ordering::Relaxed);
        lease = tokio::select! {
            lease = leadership::campaign(&client, &cluster, &config.leader_elect_lease) => Some(lease),
            () = &mut stop => None,
        };
    }
    if lease.is_some() || !config.leader_elect {
        is_leader.set(1);
        let deposed = async {
            match &mut lease {
                Some(lease) => leadership::hold(lease, &is_leader).await,
                None => pending().await,
            }
        };
        // Returning ends the process, and with it all that it knew as the leader.
        tokio::select! {
            acted = act(&mut controllers, &probes, &shutdown, stop) => acted?,
            () = deposed => return Err(OperatorError::Deposed(config.leader_elect_lease.clone())),
        }
        is_leader.set(0);
        cluster.lease_guard.lift();
    }
    probes.is_ready.store(false, Ordering::Relaxed);
    shutdown.drain(Duration::ZERO).await;
    let release = async {
        if let Some(lease) = lease {
            lease.release().await
        }
    };
    _ = timeout(GRACE, async { tokio::join!(release, routes) }).await;
    tracing::info!("stopped");
    Ok(())
}

/// Runs the controllers until `stop`, and then until the calls under way are recorded.
async fn act(
    controllers: &mut Controllers,
    probes: &Probes,
    shutdown: &Shutdown,
    stop: impl Future<Output = ()>,
) -> Result<(), OperatorError> {
    let run = async {
        controllers.start().await;
        probes.is_ready.store(true, Ordering::Relaxed);
        tracing::info!("ready");
        controllers.failure().await
    };
    tokio::select! {
        failure = run => return Err(failure),
        () = stop => {}
    }
    probes.is_ready.store(false, Ordering::Relaxed);
    tracing::info!("stopping: waiting for calls under way");
    if !shutdown.drain(GRACE).await {
        tracing::warn!("some calls did not end in time; the next operator finds them cut off");
    }
    controllers.stop().await;
    Ok(())
}

/// Ends when the process is asked to stop.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Starts the listeners. Gives the task of the routes, which ends after a stop has begun.
async fn serve(
    config: &OperatorConfig,
    cluster: &Cluster,
    controllers: &Controllers,
    probes: &Arc<Probes>,
) -> Result<JoinHandle<()>, OperatorError> {
    let events = listen("--listen", config.listen)?;
    let metrics = listen("--metrics-listen", config.metrics_listen)?;
    let public = config.public_listen.map(|address| listen("--public-listen", address)).transpose()?;
    let public_listen = public.as_ref().map(TcpListener::local_addr).transpose()?.map(tracing::field::display);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, listen = %events.local_addr()?, metrics_listen = %metrics.local_addr()?, public_listen, "started");
    tokio::spawn(server::serve(metrics, probes::routes(probes.clone()), pending()));
    let routes = server::routes(
        cluster.client.clone(),
        controllers.indexer.clone(),
        controllers.callbacks.clone(),
        WebhookRoute::new(controllers.webhook_registry.clone(), cluster.memory.clone()),
        controllers.history.clone(),
        config.namespaces.clone(),
    );
    let shutdown = cluster.shutdown.clone();
    let linger = if config.leader_elect { LINGER } else { Duration::ZERO };
    let stop = async move {
        shutdown.draining().await;
        sleep(linger).await;
    };
    let stop = stop.shared();
    let listeners = [(events, routes.all)].into_iter().chain(public.map(|listener| (listener, routes.public)));
    let served = join_all(listeners.map(|(listener, routes)| server::serve(listener, routes, stop.clone())));
    Ok(tokio::spawn(served.map(drop)))
}

/// Returns the operator's own client, and one without its credentials.
async fn connect() -> Result<(kube::Client, kube::Client), OperatorError> {
    let found = kube::Config::infer().await.map_err(|error| OperatorError::FindCluster(error.to_string()))?;
    let failed = |error| OperatorError::BuildClient(client::describe(&error));
    Ok((client::connect(found.clone()).map_err(failed)?, client::connect_anonymously(found).map_err(failed)?))
}

fn cluster(config: &OperatorConfig, client: kube::Client, anonymous_client: kube::Client) -> Cluster {
    let lease_guard = LeaseGuard::default();
    let fenced = |client| if config.leader_elect { client::fenced(client, lease_guard.clone()) } else { client };
    let (client, anonymous_client) = (fenced(client), fenced(anonymous_client));
    Cluster {
        healer: Healer::new(client.clone(), config.heal_interval.into()),
        client,
        anonymous_client,
        lease_guard,
        memory: Arc::new(MemoryBudget::new(config.memory_budget)),
        poll_queue: PollQueue::start(config.poll_rate),
        lists: ListsUnderWay::default(),
        shutdown: Shutdown::default(),
        identity: std::env::var("HOSTNAME").unwrap_or_else(|_| "redrive".to_owned()),
    }
}

async fn callbacks(config: &OperatorConfig, cluster: &Cluster) -> Result<Option<Arc<Callbacks>>, OperatorError> {
    let Some(public_url) = &config.public_url else { return Ok(None) };
    let key = callback_key::load(&cluster.client, &config.callback_secret).await.map_err(OperatorError::CallbackKey)?;
    Ok(Some(Arc::new(Callbacks::new(public_url, &key))))
}

fn listen(flag: &'static str, address: SocketAddr) -> Result<TcpListener, OperatorError> {
    server::bind(address).map_err(|error| OperatorError::Listen(flag, address, error))
}
