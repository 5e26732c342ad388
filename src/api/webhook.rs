//! The `Webhook` resource: how a sender proves itself, and what its deliveries start and send.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{SecretRef, schema, words};

/// Who may deliver to this Webhook, and what is done with each delivery.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "redrive.dev",
    version = "v1alpha1",
    kind = "Webhook",
    namespaced,
    status = "WebhookStatus",
    category = "redrive",
    doc = "One fixed URL at which a sender's signed requests start Executions and send them events.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Scheme", type_ = "string", json_path = ".spec.verify.scheme"),
    printcolumn(name = "LastError", type_ = "date", json_path = ".status.lastError.at"),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[non_exhaustive]
pub struct WebhookSpec {
    /// How a request proves that it is from the sender. Nothing is parsed before it has.
    pub verify: WebhookVerify,
    /// The first rule whose `when` holds is carried out. Expressions read `request`, which has body, headers and query.
    #[schemars(length(min = 1, max = 64))]
    pub rules: Vec<WebhookRule>,
}

/// A sender's way of signing, and the secret that it signs with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.scheme != 'Hmac' || has(self.header)",
        "message": "the scheme Hmac needs the name of the header that holds the signature",
    },
    {
        "rule": "self.scheme == 'Hmac' || !(has(self.header) || has(self.algorithm) || has(self.encoding) || has(self.prefix))",
        "message": "header, algorithm, encoding and prefix are for the scheme Hmac only",
    },
]))]
#[non_exhaustive]
pub struct WebhookVerify {
    /// GitHub, GitLab, Stripe, Slack and StandardWebhooks check what that sender specifies. Hmac checks a signature of
    /// the body in any header. Token checks a fixed bearer token.
    pub scheme: WebhookScheme,
    /// A Secret with the key secret. While it also has the key previousSecret, either is accepted.
    pub secret_ref: SecretRef,
    /// For Hmac, the header that holds the signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), pattern(r"^[-_A-Za-z0-9]+$"))]
    pub header: Option<String>,
    /// For Hmac, the hash: Sha1, Sha256 or Sha512. Default: Sha256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<HmacAlgorithm>,
    /// For Hmac, how the signature is written: Hex or Base64. Default: Hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<SignatureEncoding>,
    /// For Hmac, what stands before the signature, such as sha256=.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub prefix: Option<String>,
}

words! {
    /// A sender's way of signing.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    WebhookScheme { GitHub, GitLab, Stripe, Slack, StandardWebhooks, Hmac, Token }
}

words! {
    /// The hash of a signature.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    HmacAlgorithm { Sha1, Sha256, Sha512 }
}

words! {
    /// How a signature is written in its header.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    SignatureEncoding { Hex, Base64 }
}

/// What to do with some deliveries. With both start and send, it starts the run unless that exists, and then sends to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = schema::rule(
    "has(self.start) || (has(self.send) && has(self.send.execution))",
    WebhookRule::NEEDS_A_RUN,
)))]
#[non_exhaustive]
pub struct WebhookRule {
    /// CEL on `request`, which gives true or false. A rule without it takes every delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub when: Option<String>,
    /// CEL on `request`, which gives the same string or number exactly when a delivery is a repeat. Default: the signed
    /// id of the delivery if the sender has one, and else the body.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub delivery_id: Option<String>,
    /// Starts an Execution, unless one of its name exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<WebhookStart>,
    /// Appends an event to an Execution, once for each delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send: Option<WebhookSend>,
}

impl WebhookRule {
    pub(crate) const NEEDS_A_RUN: &str = "a rule needs start, or send with an execution";
}

/// The Execution that a rule starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WebhookStart {
    /// The name of an ExecutionTemplate of this namespace. It cannot hold an expression.
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub template: String,
    /// Its name, which may hold ${{ }}. One that Kubernetes would refuse is made valid, with a hash to keep it distinct.
    /// Default: the name of the Webhook and a hash of the delivery's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub name: Option<String>,
    /// Its params. Each string may hold ${{ }}.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "schema::any_object")]
    pub params: Map<String, Value>,
}

/// The event that a rule sends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WebhookSend {
    /// The name of the Execution, which may hold ${{ }} and is made valid as start.name is. Default: the one that the
    /// rule starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub execution: Option<String>,
    /// The event's type, which may hold ${{ }}.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 4096))]
    pub type_: String,
    /// The event's data: any JSON, in which each string may hold ${{ }}.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub data: Option<Value>,
}

/// Whether the Webhook takes deliveries, and where. It is not written for each delivery.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhookStatus {
    /// The generation of the spec that this status answers; -1 until the operator has seen the object.
    #[serde(default = "super::common_status::unobserved")]
    pub observed_generation: i64,
    /// The URL to give to the sender. It is only a path if the operator has no --public-url.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Why it takes no deliveries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<WebhookReason>,
    /// The reason in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The last signed delivery that a rule could not carry out. A change of spec clears it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<RuleError>,
    /// Ready: it takes deliveries. Stalled: its spec is invalid. Reconciling: it waits for its Secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

words! {
    /// Why a Webhook takes no deliveries.
    #[allow(missing_docs, reason = "the message says it in words")]
    WebhookReason { InvalidSpec, SecretMissing, SecretInvalid, Undecodable }
}

/// A delivery that was refused because a rule failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RuleError {
    /// When it came.
    pub at: Timestamp,
    /// The generation of the spec whose rule it was.
    pub generation: i64,
    /// The field, and what went wrong.
    pub message: String,
}

impl RuleError {
    /// What `redrive stuck` and `redrive why` give as the reason of a Webhook that is ready and has such an error.
    pub(crate) const REASON: &str = "RuleFailed";
}
