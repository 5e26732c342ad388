//! The HTTP routes through which other systems report events and uploads. Any replica answers them, straight
//! from the API server: a 2xx means that the effect is stored, and a repeat is harmless.

mod auth;
mod callbacks;
pub(crate) mod cloud_event;
mod events;
pub(crate) mod notification;
mod notify;
mod refusal;
mod server;

use std::sync::Arc;

use axum::{Router, extract::Request, routing::post};
use bytes::Bytes;
use http::StatusCode;
use kube::Client;

pub use self::server::serve;
use self::{auth::Gatekeeper, refusal::Refusal};
use crate::{cluster::Shares, pack::Indexer, workflow::Callbacks};

struct Ingress {
    client: Client,
    gatekeeper: Gatekeeper,
    indexer: Arc<Indexer>,
    callbacks: Option<Arc<Callbacks>>,
    /// The namespaces that this operator serves; empty for all.
    namespaces: Vec<String>,
    /// Appends to one object take turns, instead of racing each other at the API server.
    appends: Shares,
}

pub fn routes(
    client: Client,
    indexer: Arc<Indexer>,
    callbacks: Option<Arc<Callbacks>>,
    namespaces: Vec<String>,
) -> Router {
    let ingress = Ingress {
        gatekeeper: Gatekeeper::new(client.clone()),
        client,
        indexer,
        callbacks,
        namespaces,
        appends: Shares::each(1),
    };
    Router::new()
        .route("/v1/namespaces/{namespace}/executions/{name}/events", post(events::append))
        .route("/v1/namespaces/{namespace}/executions/{name}/callbacks/{token}", post(callbacks::append))
        .route("/v1/namespaces/{namespace}/packreconciles/{name}/notify", post(notify::notify))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "there is no such route"))
        .with_state(Arc::new(ingress))
}

/// The object that a request is about.
#[derive(serde::Deserialize)]
struct Target {
    namespace: String,
    name: String,
}

impl Ingress {
    /// Both parts go into a path at the API server, so nothing but a valid name gets further.
    fn check(&self, target: &Target) -> Result<(), Refusal> {
        let is_name = |name: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
            name.len() <= 253 && name.starts_with(char::is_alphanumeric) && name.bytes().all(is_allowed)
        };
        if !is_name(&target.namespace) || !is_name(&target.name) {
            return Err(Refusal::new(StatusCode::NOT_FOUND, "the path does not hold a valid namespace and name"));
        }
        if !self.namespaces.is_empty() && !self.namespaces.contains(&target.namespace) {
            let message = format!("this operator does not serve the namespace {:?}", target.namespace);
            return Err(Refusal::new(StatusCode::NOT_FOUND, message));
        }
        Ok(())
    }
}

/// Reads a body. This comes after authentication, so that strangers cannot make us hold one.
async fn body(request: Request, max_bytes: usize) -> Result<Bytes, Refusal> {
    axum::body::to_bytes(request.into_body(), max_bytes).await.map_err(|_| {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than {} KiB, or was cut off", max_bytes >> 10),
        )
    })
}

/// Decodes a JSON body, naming the field that is wrong.
fn json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let value: serde_json::Value = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| Refusal::bad_request(format!("the body is not JSON: {error}")))?;
    serde_path_to_error::deserialize(value).map_err(|error| Refusal::bad_request(error.to_string()))
}
