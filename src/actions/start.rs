//! Starts an Execution.

use serde_json::{Value, json};

use super::{ActionError, ClusterClient, ParamError, cluster::FIELD_MANAGER, requests};
use crate::{
    api::{Execution, marks},
    engine::params,
    view::WorkKind,
};

/// A `generateName` that leaves room in a label for the API server's random ending.
pub fn name_prefix(stem: &str) -> String {
    marks::suffixed(&stem[..stem.floor_char_boundary(57)], "")
}

/// The manifest of a run of this template, with no params.
pub fn from_template(name: &str) -> Value {
    let mut execution = Execution::from_template("", name);
    execution.metadata.name = None;
    execution.metadata.generate_name = Some(name_prefix(name));
    json!(execution)
}

/// Refuses a manifest whose params the operator would refuse. `template` is the spec of its template, or null.
pub fn check_params(object: &Value, template: Value) -> Result<(), ActionError> {
    // A retry also has its source's params, which only the operator looks up.
    if !object["spec"]["resumeFrom"].is_null() {
        return Ok(());
    }
    let mut preview = Execution::from_template("", object["spec"]["template"].as_str().unwrap_or_default());
    preview.spec.params = object["spec"]["params"].as_object().cloned().unwrap_or_default();
    preview.status.get_or_insert_default().template = serde_json::from_value(template)?;
    Ok(params::check(&preview).map_err(|cause| ParamError::Refused(cause.message))?)
}

/// Sends the manifest as it was written, so that the API server validates all of it.
pub async fn create(cluster: &ClusterClient, object: &Value) -> Result<Execution, ActionError> {
    let path = requests(WorkKind::Execution, Some(&cluster.namespace)).url_path;
    let request = http::Request::post(format!("{path}?fieldValidation=Strict&fieldManager={FIELD_MANAGER}"));
    let request = request.header(http::header::CONTENT_TYPE, "application/json").body(object.to_string().into_bytes());
    cluster.client.request(request?).await.map_err(|error| match error {
        kube::Error::Api(status) if status.is_already_exists() => ActionError::NameTaken(status.message),
        other => cluster.explain(other).into(),
    })
}
