//! What to do about a Webhook that takes no deliveries, or whose rule has failed.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Advice, Adviser, CommandBuilder};
use crate::{
    api::{Webhook, WebhookReason, marks},
    view::{webhook_cause, webhook_phase},
};

pub fn for_webhook(webhook: &Webhook, commands: &CommandBuilder, now: Timestamp) -> Vec<Advice> {
    let adviser = Adviser { commands, namespace: webhook.namespace().unwrap_or_default(), name: webhook.name_any() };
    let Some(status) = webhook.status.as_ref().filter(|status| webhook_phase(status).is_some()) else {
        return vec![adviser.no_operator()];
    };
    let secret = webhook.spec.verify.secret_ref.name.as_str();
    let edit = |text| adviser.kubectl(text, &["edit", "webhooks.redrive.dev", &adviser.name]);
    let advice = match status.reason {
        Some(WebhookReason::SecretMissing) => adviser.kubectl(
            "It becomes ready by itself once the Secret has the sender's secret. If there is no such Secret yet:",
            &["create", "secret", "generic", secret, "--from-literal", "secret=VALUE"],
        ),
        Some(WebhookReason::SecretInvalid) => {
            adviser.kubectl("It becomes ready by itself once the Secret is corrected:", &["edit", "secret", secret])
        }
        Some(WebhookReason::InvalidSpec | WebhookReason::Undecodable) => edit("Correct the spec:"),
        None if webhook_cause(status, now).is_some() => edit(
            "That delivery was refused. Mend the cause, and have the sender deliver it again. To correct the rule:",
        ),
        None => {
            let runs = format!("{}={}", marks::WEBHOOK, marks::label(&adviser.name));
            adviser.kubectl("To see the runs that it has started:", &["get", "executions", "-l", &runs])
        }
    };
    vec![advice]
}
