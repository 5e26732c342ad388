//! One version of a Webhook, as the route uses it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::{Api, Client, api::Patch};
use serde_json::json;
use tokio::sync::watch;

use super::{DeliverySeries, secrets::SecretCopy};
use crate::{
    api::{RuleError, Webhook, WebhookVerify, text},
    engine::{InvalidSpec, webhook::WebhookRules},
    runtime::{self, Stored, client},
};

/// After a replica has written a Webhook's `lastError`, it waits this long before it writes another.
const ERROR_PAUSE: Duration = Duration::from_secs(30);

/// One generation of a Webhook's spec, with its Secret and its series.
pub struct LiveWebhook {
    pub verify: WebhookVerify,
    pub secret: Arc<SecretCopy>,
    pub series: Arc<DeliverySeries>,
    /// The object as JSON, which is small. It is compiled when the first signed delivery comes.
    pub(super) stored: Stored<Webhook>,
    rules: OnceLock<Result<WebhookRules, InvalidSpec>>,
    /// Hands errors to the task that writes them, which is started at the first.
    errors: OnceLock<watch::Sender<RuleError>>,
}

impl LiveWebhook {
    pub(super) fn new(
        stored: Stored<Webhook>,
        verify: WebhookVerify,
        secret: Arc<SecretCopy>,
        series: Arc<DeliverySeries>,
    ) -> Self {
        Self { verify, secret, series, stored, rules: OnceLock::new(), errors: OnceLock::new() }
    }

    /// The first call compiles them, and so may block.
    pub fn rules(&self) -> Result<&WebhookRules, &InvalidSpec> {
        let compile = || {
            let webhook = self.stored.open().map_err(|_| InvalidSpec::new("spec", "it cannot be read"))?;
            WebhookRules::compile(&webhook.spec)
        };
        self.rules.get_or_init(compile).as_ref()
    }

    /// Has the error shown in status soon. Of many errors in a short time, the first and the last are written.
    pub fn report(&self, client: &Client, message: &str) {
        let meta = kube::Resource::meta(&self.stored);
        let generation = meta.generation.unwrap_or_default();
        let error = RuleError { at: runtime::now(), generation, message: text::message(message) };
        let mut is_first = false;
        let errors = self.errors.get_or_init(|| {
            is_first = true;
            let (sender, receiver) = watch::channel(error.clone());
            let api = Api::namespaced(client.clone(), meta.namespace.as_deref().unwrap_or_default());
            tokio::spawn(write_errors(api, meta.name.clone().unwrap_or_default(), meta.uid.clone(), receiver));
            sender
        });
        if !is_first {
            errors.send_replace(error);
        }
    }
}

/// Any replica may write this one field, and the controller keeps it. It ends when this generation is replaced.
async fn write_errors(api: Api<Webhook>, name: String, uid: Option<String>, mut errors: watch::Receiver<RuleError>) {
    let params = client::patch_params();
    loop {
        let error = errors.borrow_and_update().clone();
        let namespace = api.namespace();
        tracing::warn!(namespace, name, error = error.message, "a rule of a Webhook has failed");
        let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "status": {"lastError": error}}));
        if let Err(error) = api.patch_status(&name, &params, &patch).await {
            tracing::warn!(namespace, name, error = client::describe(&error), "cannot write a Webhook's last error");
        }
        tokio::time::sleep(ERROR_PAUSE).await;
        if errors.has_changed().is_err() || errors.changed().await.is_err() {
            return;
        }
    }
}
