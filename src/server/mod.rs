//! The HTTP routes through which other systems report events and uploads and deliver to Webhooks, and people
//! search the history.
//!
//! Any replica can answer them, because they read and write the API server directly and keep nothing that matters in
//! memory. A 2xx means that the effect is stored, and sending a request twice is harmless.

mod api_error;
pub(crate) mod auth;
mod bodies;
pub(crate) mod callbacks;
pub(crate) mod cloud_event;
mod events;
pub(crate) mod form_body;
pub(crate) mod form_fields;
pub(crate) mod form_page;
mod history;
mod listener;
mod notify;
pub(crate) mod webhooks;

use std::{collections::HashSet, sync::Arc};

use axum::{
    Router,
    routing::{get, post},
};
use http::StatusCode;
use kube::Client;
use parking_lot::Mutex;

use self::{api_error::ApiError, auth::Authorizer, bodies::BodyReader};
pub use self::{
    listener::{bind, serve},
    webhooks::WebhookRoute,
};
use crate::{
    api::marks,
    controllers::pack::Indexer,
    engine::{self, Callbacks},
    history::RunHistory,
    limits::FairQueue,
};

const APPENDS_PER_NAMESPACE: usize = 16;
const APPENDS: usize = 64;

/// What the handlers of all routes share.
struct ServerState {
    client: Client,
    authorizer: Authorizer,
    bodies: BodyReader,
    indexer: Arc<Indexer>,
    callbacks: Option<Arc<Callbacks>>,
    webhooks: WebhookRoute,
    history: Option<Arc<RunHistory>>,
    /// The namespaces that this operator serves; empty for all.
    namespaces: Vec<String>,
    /// Appends to one object take turns, instead of racing each other at the API server.
    appends: FairQueue,
    /// Limits the appends under way, by namespace and in all. Each one reads a whole Execution.
    append_slots: FairQueue,
    /// The PackReconciles that have had a notification throttled, and are yet to be marked as owing a pass for it.
    throttled: Mutex<HashSet<ObjectPath>>,
}

/// The routes for each of the operator's listeners.
pub struct Routers {
    pub all: Router,
    /// Only Webhooks and callbacks, which need no Kubernetes token and so are meant for the internet.
    pub public: Router,
}

pub fn routes(
    client: Client,
    indexer: Arc<Indexer>,
    callbacks: Option<Arc<Callbacks>>,
    webhooks: WebhookRoute,
    history: Option<Arc<RunHistory>>,
    namespaces: Vec<String>,
) -> Routers {
    let server = ServerState {
        authorizer: Authorizer::new(client.clone()),
        client,
        indexer,
        callbacks,
        webhooks,
        history,
        namespaces,
        bodies: BodyReader::new(),
        appends: FairQueue::each(1),
        append_slots: FairQueue::new(APPENDS_PER_NAMESPACE, APPENDS),
        throttled: Mutex::default(),
    };
    let server = Arc::new(server);
    let public = Router::new()
        .route("/v1/namespaces/{namespace}/webhooks/{name}", post(webhooks::deliver))
        .route(
            "/v1/namespaces/{namespace}/executions/{name}/callbacks/{token}",
            post(callbacks::append).get(callbacks::show),
        )
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"));
    let all = public
        .clone()
        .route("/v1/namespaces/{namespace}/executions/{name}/events", post(events::append))
        .route("/v1/namespaces/{namespace}/packreconciles/{name}/notify", post(notify::notify))
        .route("/v1/namespaces/{namespace}/history", get(history::search))
        .route("/v1/namespaces/{namespace}/outcomes", get(history::outcomes))
        .route("/v1/history", get(history::search))
        .route("/v1/outcomes", get(history::outcomes));
    Routers { all: all.with_state(server.clone()), public: public.with_state(server) }
}

/// The namespace and the name in a request's path.
#[derive(Clone, PartialEq, Eq, Hash, serde::Deserialize)]
struct ObjectPath {
    namespace: String,
    name: String,
}

impl ServerState {
    /// Refuses a path that names no valid object, or one in a namespace that this operator does not serve.
    fn check(&self, target: &ObjectPath) -> Result<(), ApiError> {
        if !marks::is_name(&target.namespace) || !marks::is_name(&target.name) {
            return Err(ApiError::new(StatusCode::NOT_FOUND, "the path does not hold a valid namespace and name"));
        }
        self.check_namespace(&target.namespace)
    }

    fn check_namespace(&self, namespace: &str) -> Result<(), ApiError> {
        let is_served = self.namespaces.is_empty() || self.namespaces.iter().any(|served| served == namespace);
        if !is_served || !marks::is_name(namespace) {
            let message = format!("this operator does not serve the namespace {namespace:?}");
            return Err(ApiError::new(StatusCode::NOT_FOUND, message));
        }
        Ok(())
    }
}

/// Decodes a JSON body, naming the field that is wrong.
fn json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let value = engine::json::parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| ApiError::bad_request(format!("the body is not JSON: {error}")))?;
    serde_path_to_error::deserialize(value).map_err(|error| ApiError::bad_request(error.to_string()))
}
