//! The API client. Unlike kube's default one, it has a timeout and does not retry behind our back,
//! because the error policy owns every wait; and it sets TCP_NODELAY, because a status write is small.

use std::time::Duration;

use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::{Client, Config, client::ConfigExt};
use tower::{BoxError, ServiceBuilder};

use crate::connect::LeaseGuard;

/// How long the API server may take to begin its answer. A watch begins at once.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

pub fn connect(mut config: Config) -> Result<Client, kube::Error> {
    if config.proxy_url.is_some() {
        config.default_retry = false;
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let http = legacy::Client::builder(TokioExecutor::new()).build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .timeout(TIMEOUT)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// A client that begins no request and passes on no answer once the tenure has run out. A leader that was frozen past its Lease
/// would otherwise wake to the answer to its last write, and create a Job that its successor has long since seen end.
pub fn fenced(client: Client, lease_guard: LeaseGuard) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let (client, lease_guard) = (client.clone(), lease_guard.clone());
        async move {
            lease_guard.check()?;
            let response = client.send(request).await?;
            lease_guard.check().map(|()| response).map_err(BoxError::from)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// What went wrong with a request, in one line.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => crate::connect::root_cause(other),
    }
}
