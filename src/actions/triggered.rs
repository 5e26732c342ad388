//! Has the retry or the rerun of a trigger's Execution wait for that trigger, which keeps to its `maxActive`, lets only one
//! run at a time have a key, and enters each in its ledger.

use kube::{Api, ResourceExt, api::ListParams};
use serde::Deserialize;

use super::{ActionError, ClusterClient};
use crate::api::{Execution, PackReconcile, marks};

/// What the user is told of a run that waits.
pub const HELD: &str = "what a trigger has run starts suspended, and goes on when the trigger has room under maxActive";

/// The little that is read of a PackReconcile, so that one which this version cannot decode harms nothing.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = PackReconcile)]
struct TriggerOwner {
    metadata: kube::core::ObjectMeta,
    spec: serde_json::Value,
}

/// Marks `new` as a run of the trigger that started `earlier`, if that still exists. Returns whether it is to wait.
pub async fn hand_to_trigger(
    cluster: &ClusterClient,
    new: &mut Execution,
    earlier: &Execution,
) -> Result<bool, ActionError> {
    let Some(label) = earlier.labels().get(marks::TRIGGER) else { return Ok(false) };
    let api = Api::<TriggerOwner>::namespaced(cluster.client.clone(), &earlier.namespace().unwrap_or_default());
    let has_trigger =
        |owner: &TriggerOwner| marks::label(&owner.name_any()) == *label && owner.spec["trigger"].is_object();
    let is_held = match api.list(&ListParams::default()).await {
        Ok(owners) => match owners.items.into_iter().find(has_trigger) {
            // A suspended PackReconcile would never let it go. It records the run once it is resumed.
            Some(owner) => owner.spec["suspend"] != true,
            None => return Ok(false),
        },
        // The right to retry does not include the right to see PackReconciles, and the trigger is most likely there.
        Err(kube::Error::Api(status)) if status.code == 403 => true,
        Err(error) => return Err(cluster.explain(error).into()),
    };
    new.labels_mut().insert(marks::TRIGGER.to_owned(), label.clone());
    new.annotations_mut().insert(marks::UNRECORDED.to_owned(), "true".to_owned());
    if is_held {
        new.annotations_mut().insert(marks::AWAITS_TRIGGER.to_owned(), "true".to_owned());
        new.spec.suspend = true;
    }
    Ok(is_held)
}
