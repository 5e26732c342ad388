//! Starts an Execution that repeats every step of an earlier one.

use std::collections::BTreeMap;

use kube::{Api, ResourceExt, api::PostParams};
use serde_json::{Value, json};

use super::{ActionError, Applied, ClusterClient, cluster::FIELD_MANAGER, start::name_prefix, triggered};
use crate::{
    api::{Execution, marks},
    engine::resume,
    view::ObjectSummary,
};

pub async fn rerun(cluster: &ClusterClient, summary: &ObjectSummary, earlier: Value) -> Result<Applied, ActionError> {
    let api = Api::<Execution>::namespaced(cluster.client.clone(), &summary.metadata.namespace);
    let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false };
    let earlier = serde_json::from_value(earlier)?;
    let mut again = rerun_of(&earlier);
    let is_held = triggered::hand_to_trigger(cluster, &mut again, &earlier).await?;
    let name = api.create(&params, &again).await.map_err(|error| cluster.explain(error))?.name_any();
    let mut warnings = Vec::from_iter(is_held.then(|| triggered::HELD.to_owned()));
    if summary.status.phase == "Tombstoned" {
        warnings.push(match is_held {
            true => "a tombstoned run keeps its packs, so its rerun waits until you cancel it".to_owned(),
            false => "a tombstoned Execution can still resume beside its rerun; cancel it if it must not".to_owned(),
        });
    }
    if !summary.is_deleted
        && let Err(error) = cluster.patch(summary, json!({"metadata": {"annotations": {marks::RERUN_AS: name}}})).await
    {
        warnings.push(format!("{} is not marked as rerun: {}", summary.metadata.name, cluster.explain(error)));
    }
    Ok(Applied { started: Some(name), warnings })
}

/// A copy to start afresh. It keeps its scheduled time, but no schedule counts it as its own.
fn rerun_of(earlier: &Execution) -> Execution {
    let mut again = Execution::new("", resume::whole_spec(earlier));
    let first = earlier.annotations().get(marks::RERUN_OF).cloned().unwrap_or_else(|| earlier.name_any());
    again.metadata.name = None;
    again.metadata.generate_name = Some(name_prefix(&first));
    *again.labels_mut() = users_labels(earlier);
    let scheduled_at = earlier.annotations().get_key_value(marks::SCHEDULED_AT);
    again.annotations_mut().extend(scheduled_at.map(|(name, at)| (name.clone(), at.clone())));
    again.annotations_mut().insert(marks::RERUN_OF.to_owned(), first);
    again
}

/// An Execution's labels, without those that say what started it.
pub fn users_labels(execution: &Execution) -> BTreeMap<String, String> {
    let mut labels = execution.labels().clone();
    labels.retain(|label, _| {
        ![marks::SCHEDULE, marks::TRIGGER, marks::WEBHOOK, marks::PARENT, marks::STEP].contains(&label.as_str())
    });
    labels
}
