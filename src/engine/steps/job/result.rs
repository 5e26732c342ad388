//! A Job's result, which is the termination message of its pod.

use serde_json::Value;

use crate::engine::{json, outcome::Output};

/// The kubelet keeps this much of one container's message, and gives no sign that it has cut one.
const CONTAINER_BYTES: usize = 4096;
/// It also shares this much equally among all the containers of a pod.
const POD_BYTES: usize = 12 * 1024;

/// What a pod that has succeeded left as its result.
#[derive(Clone, Debug, PartialEq)]
pub struct TerminationMessage {
    text: String,
    /// The length at which Kubernetes cuts a message in this pod.
    limit: usize,
}

impl TerminationMessage {
    /// `containers` counts all those of the pod, including its init containers.
    pub fn new(text: String, containers: usize) -> Self {
        Self { text, limit: CONTAINER_BYTES.min(POD_BYTES / containers.max(1)) }
    }

    pub fn output(&self) -> Output {
        let text = self.text.trim();
        let value = if text.is_empty() { Value::Null } else { json::from_text(text) };
        // What is left of a JSON object or list that was cut does not parse, so one that parses is whole.
        let is_whole = text.starts_with(['{', '[']) && !value.is_string();
        if self.text.len() < self.limit || is_whole {
            return value.into();
        }
        Output::lost(format!(
            "Kubernetes cut the Job's termination message at {} bytes; write less, and pass large data by reference",
            self.limit
        ))
    }

    /// The output of a Job that has succeeded, but has no pod left to say with what.
    pub fn lost() -> Output {
        Output::lost("the Job's pod was deleted before its termination message was read".to_owned())
    }
}
