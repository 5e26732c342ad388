//! A Job's result, which is the termination message of its pod, or what its container has printed.

use serde_json::Value;

use crate::{
    api::JobOutput,
    engine::{json, outcome::Output, sizes},
};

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
        let value = value_of(text);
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
        Output::lost("the Job's pod was deleted before its result was read".to_owned())
    }
}

/// Gathers a result from a container's log, piece by piece. It never holds much more than an output may.
#[derive(Clone, PartialEq)]
pub struct PrintedResult {
    source: JobOutput,
    bytes: Vec<u8>,
    /// Why the log could not be read to its end.
    failure: Option<String>,
}

impl PrintedResult {
    pub fn new(source: JobOutput) -> Self {
        Self { source, bytes: Vec::new(), failure: None }
    }

    pub fn unreadable(source: JobOutput, why: String) -> Self {
        Self { failure: Some(why), ..Self::new(source) }
    }

    /// Takes in a line, or a further piece of a long one.
    pub fn push(&mut self, piece: &[u8], begins_line: bool) {
        if self.source == JobOutput::LastLine && begins_line && !piece.trim_ascii().is_empty() {
            self.bytes.clear();
        }
        if !self.is_too_long() {
            self.bytes.extend_from_slice(piece);
        }
    }

    /// Whether the rest of the log can change nothing.
    pub fn is_settled(&self) -> bool {
        self.source == JobOutput::Stdout && self.is_too_long()
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    fn is_too_long(&self) -> bool {
        self.bytes.len() > sizes::OUTPUT_BYTES
    }

    /// A part of a result would pass for the whole, such as half a list of files. So one that is too long is no result.
    pub fn output(&self) -> Output {
        let value = str::from_utf8(&self.bytes).map(|text| value_of(text.trim()));
        let is_too_long =
            self.is_too_long() || value.as_ref().is_ok_and(|value| sizes::stored_bytes(value) > sizes::OUTPUT_BYTES);
        Output::lost(match (&self.failure, value, self.source) {
            (Some(why), ..) => format!("the Job's log could not be read: {why}"),
            (_, _, JobOutput::Stdout) if is_too_long => {
                "the Job printed over 32 KiB; print less, or print the result last and set job.output to lastLine"
                    .to_owned()
            }
            _ if is_too_long => "the Job's last line takes over 32 KiB; pass large data by reference".to_owned(),
            (_, Err(_), _) => "what the Job printed is not UTF-8; encode it, as with base64".to_owned(),
            (_, Ok(value), _) => return value.into(),
        })
    }
}

fn value_of(text: &str) -> Value {
    if text.is_empty() { Value::Null } else { json::from_text(text) }
}
