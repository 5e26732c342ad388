//! How the calls of a StepPolicy prove who is calling.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SecretRef, words};

/// Fills the Authorization header of each call that sets none of its own. It has exactly one of oauth2 and basic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
#[non_exhaustive]
pub struct Auth {
    /// Sends a bearer token from the OAuth2 client-credentials flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<OAuth2>,
    /// Sends a user name and a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic: Option<BasicAuth>,
}

/// Where tokens come from. A token is kept in memory, and is renewed before it expires and after a 401.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OAuth2 {
    /// The http or https URL of the token endpoint.
    #[schemars(length(max = 2048), pattern(r"^https?://[^\s/?#@]+([/?]\S*)?$"))]
    pub token_url: String,
    /// A Secret with the keys clientId and clientSecret.
    pub secret_ref: SecretRef,
    /// The scopes to ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub scopes: Vec<String>,
    /// Further fields of the token request, such as audience or resource.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub parameters: BTreeMap<String, String>,
    /// Whether the token request has the client's id and secret in its Header or in its Body. Default: Header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_in: Option<CredentialsIn>,
}

words! {
    /// The part of a token request that holds the client's id and secret.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    CredentialsIn { Header, Body }
}

/// HTTP basic authentication.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BasicAuth {
    /// A Secret with the keys username and password.
    pub secret_ref: SecretRef,
}

/// The certificates for https calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tls {
    /// A Secret with ca.crt, which is trusted instead of the system's authorities, or with a client certificate in
    /// tls.crt and tls.key, or with all three.
    pub secret_ref: SecretRef,
}
