//! The `http` step, as users write it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{schema, words};

/// An HTTP call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HttpStep {
    /// Default: GET, or POST if there is a body or a form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    /// An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it begins the URL or is its host.
    #[schemars(length(min = 1))]
    pub url: String,
    /// Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list repeats its name, and null is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub query: Option<Map<String, Value>>,
    /// Headers to send. A value may hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Headers whose values come from Secrets of this namespace. The values are never stored or logged.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub secret_headers: BTreeMap<String, SecretHeader>,
    /// Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
    /// never stored or logged.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub secrets: BTreeMap<String, SecretKey>,
    /// A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
    /// may hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any")]
    pub body: Option<Value>,
    /// Fields to send as a form, instead of a body. They are written like those of query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub form: Option<Map<String, Value>>,
    /// If false, a redirect is the call's response, for successIf to judge. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow_redirects: Option<bool>,
    /// Repeats the call for each page of a listing. The step's output is the pages' outputs, joined into one list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<Pages>,
    /// CEL on `response`: whether the call succeeded. Default: its status is 2xx.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_if: Option<String>,
    /// CEL on `response`. The call is repeated at each poll until it succeeds and this is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
    /// false, a crash fails the step as Interrupted. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resend: Option<bool>,
}

words! {
    /// An HTTP method.
    #[allow(missing_docs, clippy::upper_case_acronyms, reason = "these are spelled as on the wire")]
    Method { GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS }
}

/// Where a header's value comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretHeader {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub name: String,
    /// The key in the Secret. White space around its value is dropped.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
    /// Text to put before the value, such as "Bearer ".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
}

/// One value of a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub name: String,
    /// The key in the Secret. White space around its value is dropped.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// How to get from one page of a listing to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Pages {
    /// CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page.
    pub next: String,
    /// The most pages to read. If there are more, the step fails as TooManyPages.
    #[schemars(range(min = 1, max = 10_000))]
    pub max: u32,
}
