//! The Webhooks that this process answers for. Every replica watches them, whether or not it leads.
//!
//! A cluster may lack the CRD, or the operator the right to list it. Nothing else waits for this watch, so all other work
//! goes on, and Webhooks begin to work once that is mended.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Client, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::{DeliverySeries, LiveWebhook, secrets::SecretCopies};
use crate::{
    api::Webhook,
    runtime::{self, Stored},
    telemetry::Metrics,
};

/// How long a request waits for a replica that has just started to learn of its Webhook and its Secret.
const START_WAIT: Duration = Duration::from_secs(5);

/// A Webhook's namespace and name.
type WebhookKey = (String, String);

/// The Webhooks of all served namespaces.
pub struct WebhookRegistry {
    /// Counts the requests for which there is no Webhook.
    pub unknown: DeliverySeries,
    pub(super) secrets: Arc<SecretCopies>,
    /// By namespace, or under `None` for all.
    scopes: HashMap<Option<String>, WebhookScope>,
}

/// What one watch has found.
#[derive(Default)]
struct WebhookScope {
    webhooks: RwLock<HashMap<WebhookKey, Arc<LiveWebhook>>>,
    /// Cancelled once the first list has ended, whether or not it succeeded.
    tried: CancellationToken,
    listed: CancellationToken,
    /// Cancelled once there has been a Webhook.
    in_use: CancellationToken,
}

/// This replica has not been able to list the Webhooks, so it cannot say whether one exists.
pub struct NotListed;

impl WebhookRegistry {
    /// Starts the watches, which last as long as the process. Secrets are read at `interval`.
    pub fn start(client: &Client, scopes: Vec<Option<String>>, interval: Duration, metrics: &Metrics) -> Arc<Self> {
        let registry = Arc::new(Self {
            unknown: DeliverySeries::register(metrics),
            secrets: SecretCopies::new(client.clone(), interval),
            scopes: scopes.iter().map(|scope| (scope.clone(), WebhookScope::default())).collect(),
        });
        for scope in scopes {
            tokio::spawn(registry.clone().watch(client.clone(), scope));
        }
        registry
    }

    /// Makes no request to the API server.
    pub async fn find(&self, namespace: &str, name: &str) -> Result<Option<Arc<LiveWebhook>>, NotListed> {
        let Some(scope) = self.scopes.get(&None).or_else(|| self.scopes.get(&Some(namespace.to_owned()))) else {
            return Ok(None);
        };
        _ = tokio::time::timeout(START_WAIT, scope.tried.cancelled()).await;
        let is_listed = scope.listed.is_cancelled();
        let found = scope.webhooks.read().get(&(namespace.to_owned(), name.to_owned())).cloned();
        let Some(webhook) = found else { return if is_listed { Ok(None) } else { Err(NotListed) } };
        _ = tokio::time::timeout(START_WAIT, webhook.secret.first_read()).await;
        Ok(Some(webhook))
    }

    /// Returns once this namespace, or with `None` any, has had a Webhook.
    pub fn in_use(&self, scope: &Option<String>) -> impl Future<Output = ()> + Send + use<> {
        self.scopes[scope].in_use.clone().cancelled_owned()
    }

    async fn watch(self: Arc<Self>, client: Client, namespace: Option<String>) {
        let scope = &self.scopes[&namespace];
        let api = runtime::scoped::<Stored<Webhook>>(&client, namespace.as_deref());
        let mut events = pin!(runtime::try_watch(api, watcher::Config::default()));
        let (mut relisted, mut has_warned) = (HashSet::new(), false);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(webhook)) => self.admit(scope, webhook),
                Ok(Event::Delete(webhook)) => _ = scope.webhooks.write().remove(&key(&webhook)),
                Ok(Event::Init) => relisted.clear(),
                Ok(Event::InitApply(webhook)) => {
                    relisted.insert(key(&webhook));
                    self.admit(scope, webhook);
                }
                Ok(Event::InitDone) => {
                    scope.webhooks.write().retain(|key, _| relisted.contains(key));
                    scope.listed.cancel();
                    scope.tried.cancel();
                }
                Err(error) if scope.listed.is_cancelled() => {
                    tracing::warn!(kind = "Webhook", %error, "the watch failed; trying again");
                }
                // A cluster that has no use for Webhooks may stay like this for good, so it is said only once.
                Err(error) => {
                    scope.tried.cancel();
                    if !std::mem::replace(&mut has_warned, true) {
                        let cure = "install their CRD, and let the operator get, list and watch them";
                        tracing::warn!(namespace, %error, "Webhooks are not served until they can be listed; {cure}");
                    }
                }
            }
        }
    }

    fn admit(&self, scope: &WebhookScope, stored: Stored<Webhook>) {
        scope.in_use.cancel();
        let key = key(&stored);
        let earlier = scope.webhooks.read().get(&key).cloned();
        let Some(webhook) = stored.open().ok().filter(|webhook| webhook.metadata.deletion_timestamp.is_none()) else {
            scope.webhooks.write().remove(&key);
            return;
        };
        let version = |stored: &Stored<Webhook>| (stored.uid(), stored.meta().generation);
        if earlier.as_ref().is_some_and(|earlier| version(&earlier.stored) == version(&stored)) {
            return;
        }
        let (namespace, name) = &key;
        let series = match &earlier {
            Some(earlier) => earlier.series.clone(),
            None => Arc::new(self.unknown.for_webhook(namespace, name)),
        };
        let verify = webhook.spec.verify.clone();
        let secret = self.secrets.copy_of(namespace, &verify.secret_ref.name);
        scope.webhooks.write().insert(key, Arc::new(LiveWebhook::new(stored, verify, secret, series)));
    }
}

fn key(webhook: &Stored<Webhook>) -> WebhookKey {
    (webhook.namespace().unwrap_or_default(), webhook.name_any())
}
