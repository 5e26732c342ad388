//! The requests about Jobs that the watches do not make.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Pod},
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ListParams, Patch, Preconditions},
};
use serde_json::{Value, json};

use crate::{
    api::{Execution, JobStep, Reason, marks},
    engine::{Cause, JobFacts, Outcome, PodFacts, steps::resource::is_from_admission_control},
    runtime::{FIELD_MANAGER, Reconciliation, client},
};

/// Makes requests about the Jobs of one Execution.
#[derive(Clone)]
pub struct JobApi {
    pub client: Client,
    pub namespace: String,
    /// The UID of the Execution.
    pub owner: String,
}

impl JobApi {
    pub fn of(current: &Reconciliation<Execution>) -> Self {
        Self {
            client: current.cluster.client.clone(),
            namespace: current.namespace().to_owned(),
            owner: current.object.metadata.uid.clone().unwrap_or_default(),
        }
    }

    fn jobs(&self) -> Api<Job> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The manifest goes out as JSON, so that fields newer than our types arrive, and misspelt ones are refused.
    pub async fn post<K: Resource<DynamicType = ()>>(&self, manifest: &Value) -> kube::Result<()> {
        let path =
            format!("{}?fieldValidation=Strict&fieldManager={FIELD_MANAGER}", K::url_path(&(), Some(&self.namespace)));
        let request = http::Request::post(path).header(http::header::CONTENT_TYPE, "application/json");
        let request = request.body(manifest.to_string().into_bytes()).map_err(kube::Error::HttpError)?;
        self.client.request_text(request).await.map(drop)
    }

    pub async fn create(&self, manifest: Value) -> Outcome {
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let Err(error) = self.post::<Job>(&manifest).await else { return Outcome::Created };
        let is_taken = matches!(&error, kube::Error::Api(status) if status.code == 409);
        if is_taken && self.job(name).await.is_ok_and(|job| job.is_some()) {
            return Outcome::Created;
        }
        refusal(&error, &format!("Job {name}"), "")
    }

    /// The Job of this name, if it is this Execution's.
    pub async fn job(&self, name: &str) -> kube::Result<Option<JobFacts>> {
        Ok(self.jobs().get_opt(name).await?.as_ref().map(JobFacts::of).filter(|job| job.owner == self.owner))
    }

    pub async fn pods(&self, job: &str) -> kube::Result<Vec<PodFacts>> {
        let labels = format!("{}={},batch.kubernetes.io/job-name={job}", marks::EXECUTION_UID, self.owner);
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        Ok(pods.list(&ListParams::default().labels(&labels)).await?.iter().map(PodFacts::of).collect())
    }

    /// The newest warning about an object. Only there does Kubernetes say why a pod was refused, or a volume not mounted.
    pub async fn warning(&self, uid: &str) -> Option<String> {
        let params = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        let events = Api::<Event>::namespaced(self.client.clone(), &self.namespace).list(&params).await.ok()?;
        events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
    }

    /// Gives a Job the `ttlSecondsAfterFinished` that it was created without.
    pub async fn apply_ttl(&self, job: &JobFacts) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"uid": job.uid}, "spec": {JobStep::TTL: job.deferred_ttl}}));
        let params = client::patch_params();
        match self.jobs().patch_metadata(&job.name, &params, &patch).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }

    pub async fn delete(&self, job: &JobFacts) -> kube::Result<()> {
        let preconditions = Preconditions { uid: Some(job.uid.clone()), resource_version: None };
        match self.jobs().delete(&job.name, &DeleteParams::background().preconditions(preconditions)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }
}

/// What it means for an attempt that `object` could not be created. `prefix` comes before the API server's own words.
pub fn refusal(error: &kube::Error, object: &str, prefix: &str) -> Outcome {
    let code = if let kube::Error::Api(status) = error { status.code } else { 0 };
    let message = client::describe(error);
    let cause = |reason| Cause::new(reason, format!("{prefix}{message}"));
    match code {
        403 => Outcome::NotSent(cause(Reason::Forbidden)),
        _ if is_from_admission_control(&message) => Outcome::NotSent(cause(Reason::Forbidden)),
        400 | 413 | 422 => Outcome::PermanentError(cause(Reason::InvalidJob)),
        _ => Outcome::NotSent(Cause::new(Reason::CallFailed, format!("cannot create {object}: {message}"))),
    }
}
