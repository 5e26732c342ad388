//! `concurrency`: how many Executions with one key may run at a time.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Execution, is_unset, words};

/// Limits how many Executions of this namespace run at a time with one key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Concurrency {
    /// Any text. May hold `${{ CEL }}` on `params`.
    #[schemars(length(min = 1, max = 1024))]
    pub key: String,
    /// How many may hold the key at once. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub max: Option<u32>,
    /// What this Execution does if the key is taken. Queue: it waits for its turn. Replace: it cancels the holder, and
    /// waits for that to end. Skip: it ends as Cancelled. Default: Queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<KeyPolicy>,
}

words! {
    /// What an Execution does when its concurrency key is taken.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    KeyPolicy { Queue, Replace, Skip }
}

/// An Execution's place among those with its concurrency key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ConcurrencyStatus {
    /// The key, with its expressions filled in.
    pub key: String,
    /// Whether it has got the key. It then holds it until it ends.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub acquired: bool,
    /// The queue is in the order of this time, which is that of the Execution's creation, or of the one that it superseded.
    pub since: Timestamp,
    /// It orders those that were created within one second.
    pub ticket: u64,
}

impl Concurrency {
    pub(crate) fn max(&self) -> usize {
        self.max.unwrap_or(1) as usize
    }
}

impl Execution {
    pub(crate) fn concurrency(&self) -> Option<&Concurrency> {
        self.specs().find_map(|spec| spec.concurrency.as_ref()).or_else(|| self.template()?.concurrency.as_ref())
    }

    pub(crate) fn concurrency_status(&self) -> Option<&ConcurrencyStatus> {
        self.status.as_ref()?.concurrency.as_ref()
    }

    /// Whether it has a concurrency key that it has not got yet. Until it has, none of its steps runs.
    pub(crate) fn lacks_key(&self) -> bool {
        self.concurrency().is_some() && !self.concurrency_status().is_some_and(|status| status.acquired)
    }
}
