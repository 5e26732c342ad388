//! Plugs the egress guard in as the name resolver of hyper's and the AWS SDK's HTTP clients.

use std::{
    error::Error,
    net::SocketAddr,
    task::{Context, Poll},
};

use aws_smithy_runtime_api::client::dns::{DnsFuture, ResolveDns, ResolveDnsError};
use futures::future::BoxFuture;
use hyper_util::client::legacy::connect::{HttpConnector, dns::Name};

use super::EgressGuard;

impl EgressGuard {
    /// A TCP connector that dials only what the guard resolves. It serves both `http` and `https`.
    pub fn connector(self) -> HttpConnector<Self> {
        let mut tcp = HttpConnector::new_with_resolver(self);
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp
    }
}

impl ResolveDns for EgressGuard {
    fn resolve_dns<'a>(&'a self, name: &'a str) -> DnsFuture<'a> {
        DnsFuture::new(async move {
            Ok(self.resolve(name, 0).await.map_err(ResolveDnsError::new)?.iter().map(SocketAddr::ip).collect())
        })
    }
}

impl tower::Service<Name> for EgressGuard {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let guard = self.clone();
        Box::pin(async move { Ok(guard.resolve(name.as_str(), 0).await?.into_iter()) })
    }
}
