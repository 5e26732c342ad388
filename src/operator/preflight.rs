//! Refuses to start if the installed CRDs would lose part of a status.
//!
//! The API server silently prunes fields that its schema does not know, and a give-up budget that is pruned at each write
//! never runs out.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::{
    api,
    runtime::{INSTALL_CRDS, client},
};

/// Why the installed CRDs will not do.
#[derive(Debug, thiserror::Error)]
pub enum PreflightError {
    #[error("cannot read the CRD {name}: {}", client::describe(error))]
    Unreadable { name: String, error: Box<kube::Error> },
    #[error("the CRD {0} is not installed. Install it with: {INSTALL_CRDS}")]
    Absent(String),
    #[error("the installed CRD {0} is too old for this operator: it lacks {1}. Upgrade it with: {INSTALL_CRDS}")]
    Outdated(String, String),
}

pub async fn check_crds(client: &Client) -> Result<(), PreflightError> {
    for ours in api::crds() {
        let name = ours.name_any();
        let installed = match Api::<Crd>::all(client.clone()).get_opt(&name).await {
            Ok(Some(installed)) => installed,
            Ok(None) => return Err(PreflightError::Absent(name)),
            Err(error) => return Err(PreflightError::Unreadable { name, error: error.into() }),
        };
        for version in &ours.spec.versions {
            let theirs = installed.spec.versions.iter().find(|theirs| theirs.name == version.name && theirs.served);
            if let Some(missing) = missing_in_version(&json!(version), &json!(theirs)) {
                return Err(PreflightError::Outdated(name, missing));
            }
        }
    }
    Ok(())
}

fn missing_in_version(ours: &Value, theirs: &Value) -> Option<String> {
    if theirs["subresources"]["status"].is_null() {
        return Some(format!("the version {} with a status subresource", ours["name"]));
    }
    let status = |version: &Value| version["schema"]["openAPIV3Schema"]["properties"]["status"].clone();
    first_missing(&status(ours), &status(theirs), "status")
}

/// The first field or value that our schema allows and the installed one would prune or refuse.
fn first_missing(ours: &Value, theirs: &Value, path: &str) -> Option<String> {
    let keeps_all = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    if theirs.is_null() || (keeps_all(ours) && !keeps_all(theirs)) {
        return Some(path.to_owned());
    }
    if let (Some(ours), Some(theirs)) = (ours["enum"].as_array(), theirs["enum"].as_array())
        && let Some(word) = ours.iter().find(|word| !theirs.contains(word))
    {
        return Some(format!("the value {word} of {path}"));
    }
    if !ours["items"].is_null() {
        return first_missing(&ours["items"], &theirs["items"], &format!("{path}[]"));
    }
    let mut fields = ours["properties"].as_object()?.iter();
    fields.find_map(|(name, field)| first_missing(field, &theirs["properties"][name], &format!("{path}.{name}")))
}
