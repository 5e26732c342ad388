//! An entry of an Execution's chain of events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::schema;

/// Something that happened outside. It cannot be edited, but it can be removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = schema::rule(
    "self == oldSelf",
    "an event cannot be edited: remove it, or append one with a new id",
)))]
#[non_exhaustive]
pub struct Event {
    /// Unique in this Execution, so that a repeat is recognised.
    #[schemars(length(min = 1, max = Event::MAX_NAME_CHARS))]
    pub id: String,
    /// What happened, such as payment.settled.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = Event::MAX_NAME_CHARS))]
    pub type_: String,
    /// The sender, as in a CloudEvent. When a second source sends an id that is in use, the events route stores its
    /// event under that id followed by @ and a hash of the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = Event::MAX_NAME_CHARS))]
    pub source: Option<String>,
    /// The id of the event before this one. No step takes this event until that one has arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = Event::MAX_NAME_CHARS))]
    pub prev: Option<String>,
    /// Any JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub data: Option<Value>,
    /// The parameters in the query string of the callback URL that it came through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub query: Option<Map<String, Value>>,
    /// Who sent it: a Kubernetes user, webhook/NAME, or callback. The chart's admission policy lets a user write no
    /// name here but their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Event {
    pub(crate) const MAX_NAME_CHARS: usize = 256;
    pub(crate) const MAX_COUNT: usize = 1000;
    /// The id of an event that came through a callback URL begins with this.
    pub(crate) const CALLBACK_PREFIX: &str = "callback-";
    /// What `by` says of such an event.
    pub(crate) const BY_CALLBACK: &str = "callback";
}
