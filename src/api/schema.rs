//! The parts of the CRD schemas that a derive cannot express.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// Any JSON value, kept as it is.
pub fn any(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// Any JSON object, kept as it is.
pub fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A list of any JSON objects.
pub fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": any_object(generator)})
}

/// A list of any JSON values.
pub fn any_values(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": any(generator)})
}

/// The pattern of most objects' names.
pub const NAME: &str = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

/// The value of `x-kubernetes-validations` for one rule.
pub fn rule(rule: &str, message: &str) -> Value {
    json!([{"rule": rule, "message": message}])
}

/// Turns a derived CRD into the one that is installed.
pub fn finish(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for root in crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        simplify(root);
        // An object that was never reconciled gets a status that no tool reads as healthy.
        let status = root.properties.as_mut().and_then(|fields| fields.get_mut("status"));
        if let Some(status) = status {
            status.default = Some(JSON(json!({"observedGeneration": super::common_status::unobserved()})));
        }
    }
    crd
}

/// Takes out what Rust's types put in and Kubernetes' tools stumble on: null as a value, and unsigned formats.
fn simplify(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    schema.enum_.iter_mut().for_each(|words| words.retain(|word| !word.0.is_null()));
    if schema.type_.as_deref() == Some("integer") {
        schema.format = Some("int64".to_owned());
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(simplify);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        simplify(item);
        // A list of any values may hold null. Unless the schema says so, each rule that reads the list fails on it.
        item.nullable = item.type_.is_none().then_some(true);
    }
}
