//! Refuses to start if the installed CRDs would lose part of a status.
//!
//! The API server silently prunes fields that its schema does not know, and a give-up budget that is pruned at each write
//! never runs out.
//!
//! Only the statuses' schemas are made and read here. Whole CRDs take megabytes, which the process would keep.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Client, CustomResourceExt, Resource,
    api::GetParams,
    core::{Request, object::HasStatus, schema},
};
use schemars::{JsonSchema, generate::SchemaSettings, transform::AddNullable};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    api::{Execution, ExecutionTemplate, PackReconcile, StepPolicy, Webhook},
    runtime::{INSTALL_CRDS, client},
};

/// Why the installed CRDs will not do.
#[derive(Debug, thiserror::Error)]
pub enum PreflightError {
    #[error("cannot read the CRD {name}: {}", client::describe(error))]
    Unreadable { name: &'static str, error: Box<kube::Error> },
    #[error("the CRD {0} is not installed. Install it with: {INSTALL_CRDS}")]
    Absent(&'static str),
    #[error("the installed CRD {0} is too old for this operator: it lacks {1}. Upgrade it with: {INSTALL_CRDS}")]
    Outdated(&'static str, String),
}

/// What the operator writes to the objects of one CRD.
struct WrittenStatus {
    crd: &'static str,
    version: String,
    shape: FieldShape,
    /// The CRD is newer than the first release, so a cluster may lack it, or the operator the right to read it.
    is_optional: bool,
}

/// The part of a schema that decides what the API server prunes or refuses.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct FieldShape {
    properties: BTreeMap<String, FieldShape>,
    items: Option<Box<FieldShape>>,
    #[serde(rename = "enum", deserialize_with = "without_null")]
    words: Vec<Value>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_all: bool,
}

/// The part of a CRD that is read.
#[derive(Deserialize)]
struct InstalledCrd {
    spec: InstalledSpec,
}

/// The `spec` of an [`InstalledCrd`].
#[derive(Deserialize)]
struct InstalledSpec {
    versions: Vec<InstalledVersion>,
}

/// One version of an [`InstalledCrd`].
#[derive(Deserialize)]
struct InstalledVersion {
    name: String,
    served: bool,
    #[serde(default)]
    subresources: BTreeMap<String, IgnoredAny>,
    /// Its one key is `openAPIV3Schema`.
    schema: BTreeMap<String, ObjectSchema>,
}

/// The schema of a whole object.
#[derive(Deserialize)]
struct ObjectSchema {
    #[serde(default)]
    properties: ObjectFields,
}

/// The fields of an [`ObjectSchema`], without its spec.
#[derive(Default, Deserialize)]
struct ObjectFields {
    status: Option<FieldShape>,
}

fn written_statuses() -> Vec<WrittenStatus> {
    let webhooks = WrittenStatus { is_optional: true, ..written::<Webhook>() };
    vec![
        written::<Execution>(),
        written::<ExecutionTemplate>(),
        written::<PackReconcile>(),
        written::<StepPolicy>(),
        webhooks,
    ]
}

fn written<K: CustomResourceExt + HasStatus<Status: JsonSchema>>() -> WrittenStatus {
    // The settings with which kube derives a CRD.
    let generator = SchemaSettings::openapi3()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(AddNullable::default())
        .with_transform(schema::StructuralSchemaRewriter)
        .with_transform(schema::OptionalEnum)
        .into_generator();
    let shape = FieldShape::deserialize(generator.into_root_schema_for::<K::Status>().as_value());
    WrittenStatus {
        crd: K::crd_name(),
        version: K::api_resource().version,
        shape: shape.expect("it is a schema"),
        is_optional: false,
    }
}

/// Rust's optional fields allow null, which the operator never writes.
fn without_null<'de, D: serde::Deserializer<'de>>(words: D) -> Result<Vec<Value>, D::Error> {
    Ok(Vec::<Value>::deserialize(words)?.into_iter().filter(|word| !word.is_null()).collect())
}

pub async fn check_crds(client: &Client) -> Result<(), PreflightError> {
    for ours in written_statuses() {
        let installed = match read_crd(client, ours.crd).await {
            Ok(installed) => installed,
            Err(kube::Error::Api(status)) if ours.is_optional && matches!(status.code, 403 | 404) => continue,
            Err(kube::Error::Api(status)) if status.is_not_found() => return Err(PreflightError::Absent(ours.crd)),
            Err(error) => return Err(PreflightError::Unreadable { name: ours.crd, error: error.into() }),
        };
        let Some(theirs) = installed.status(&ours.version) else {
            let missing = format!("the version {:?} with a status subresource", ours.version);
            return Err(PreflightError::Outdated(ours.crd, missing));
        };
        if let Some(missing) = first_missing(&ours.shape, Some(theirs), "status") {
            return Err(PreflightError::Outdated(ours.crd, missing));
        }
    }
    Ok(())
}

async fn read_crd(client: &Client, name: &str) -> kube::Result<InstalledCrd> {
    let request = Request::new(CustomResourceDefinition::url_path(&(), None)).get(name, &GetParams::default());
    client.request(request.map_err(kube::Error::BuildRequest)?).await
}

impl InstalledCrd {
    fn status(&self, version: &str) -> Option<&FieldShape> {
        let version = self.spec.versions.iter().find(|it| it.name == version && it.served)?;
        let schema = version.schema.values().next().filter(|_| version.subresources.contains_key("status"))?;
        schema.properties.status.as_ref()
    }
}

/// The first field or value that our schema allows and the installed one would prune or refuse.
fn first_missing(ours: &FieldShape, theirs: Option<&FieldShape>, path: &str) -> Option<String> {
    let Some(theirs) = theirs.filter(|theirs| theirs.keeps_all || !ours.keeps_all) else {
        return Some(path.to_owned());
    };
    if let Some(word) = ours.words.iter().find(|word| !theirs.words.is_empty() && !theirs.words.contains(word)) {
        return Some(format!("the value {word} of {path}"));
    }
    if let Some(item) = &ours.items {
        return first_missing(item, theirs.items.as_deref(), &format!("{path}[]"));
    }
    let mut fields = ours.properties.iter();
    fields.find_map(|(name, field)| first_missing(field, theirs.properties.get(name), &format!("{path}.{name}")))
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_status_of_every_crd_is_checked_just_as_it_is_installed() {
        let written = written_statuses();
        for crd in crate::api::crds() {
            let ours = written.iter().find(|ours| ours.crd == crd.name_any());
            let ours = ours.unwrap_or_else(|| panic!("add {} to written_statuses", crd.name_any()));
            assert_eq!(InstalledCrd::deserialize(json!(crd)).unwrap().status(&ours.version), Some(&ours.shape));
        }
    }
}
