//! Finds the containers whose logs are an Execution's, and makes their lines fit to be shown.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{ResourceExt, api::ListParams};

use super::{ClusterClient, ClusterError};
use crate::api::{Execution, NoSuchWork, StepKey, marks, text};

/// Why there is no log to print.
#[derive(Debug, thiserror::Error)]
pub enum LogsError {
    #[error("--step: {0}")]
    NoSuchStep(#[from] NoSuchWork),
    #[error("step {0:?} is not a job step, and so has no log")]
    NotAJob(String),
}

pub fn find_job_step(execution: &Execution, name: &str) -> Result<StepKey, LogsError> {
    let key = execution.find_work(name)?;
    execution.step(key.step).job.as_ref().map(|_| key).ok_or_else(|| LogsError::NotAJob(name.to_owned()))
}

/// The pods of the Execution or of one step, the oldest first.
pub async fn pods(
    cluster: &ClusterClient,
    execution: &Execution,
    key: Option<StepKey>,
) -> Result<Vec<Pod>, ClusterError> {
    let mut labels = format!("{}={}", marks::EXECUTION_UID, execution.uid().unwrap_or_default());
    labels.extend(key.map(|key| format!(",{}={}", marks::STEP, marks::label(&execution.step(key.step).name))));
    let listed = cluster.api::<Pod>().list(&ListParams::default().labels(&labels)).await;
    let mut pods = listed.map_err(|error| cluster.explain(error))?.items;
    pods.retain(|pod| key.and_then(|key| key.item).is_none_or(|item| number(pod, marks::ITEM) == Some(item)));
    // A creation time has only whole seconds.
    pods.sort_by_key(|pod| (pod.creation_timestamp(), number(pod, marks::ATTEMPT), number(pod, marks::ITEM)));
    Ok(pods)
}

/// The containers of a pod that have started, each with its label.
pub fn started_containers(pod: &Pod) -> Vec<(&ContainerStatus, String)> {
    let statuses = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let containers = Vec::from_iter(statuses.flatten().flatten());
    let started = containers.iter().filter(|container| {
        let state = container.state.as_ref();
        state.is_some_and(|state| state.running.is_some() || state.terminated.is_some()) || container.restart_count > 0
    });
    started.map(|container| (*container, label(pod, (containers.len() > 1).then_some(&container.name)))).collect()
}

fn number(pod: &Pod, annotation: &str) -> Option<usize> {
    pod.annotations().get(annotation)?.parse().ok()
}

/// Such as `load`, or `load[3]/sidecar #2` for one of several containers, in the second attempt of an item.
fn label(pod: &Pod, container: Option<&String>) -> String {
    let mut label = pod.labels().get(marks::STEP).cloned().unwrap_or_default();
    label.extend(number(pod, marks::ITEM).map(|item| format!("[{item}]")));
    label.extend(container.map(|container| format!("/{container}")));
    label.extend(number(pod, marks::ATTEMPT).filter(|attempt| *attempt > 1).map(|attempt| format!(" #{attempt}")));
    label
}

/// A line without its colours, and with no other escape sequence either. Tabs stay.
pub fn printable(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let line = console::strip_ansi_codes(line.trim_end_matches(['\r', '\n']));
    Vec::from_iter(line.split('\t').map(|part| text::excerpt(part, usize::MAX))).join("\t")
}
