//! Starts an Execution that goes on from where another one stopped.
//!
//! The operator does the taking over, and sees to it that a source has one successor. This works out beforehand
//! what the operator will do, so that a mistake is refused while nothing has changed yet. A retry's name follows from its
//! source's UID, so a command that is interrupted and repeated finds its earlier retries, claimed or not.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    ActionError, Applied, ClusterClient, FoundRun, Obstacle, ParamError, param_value, rerun, skip, split_param, start,
    triggered,
};
use crate::{
    api::{Execution, ExecutionSpec, ExecutionTemplate, ExecutionTemplateSpec, Override, ResumeFrom, marks},
    engine::{ignored_overrides, resume},
    view,
};

/// What stands between a retry's stem and its hash.
const INFIX: &str = "retry-";
const HASH_DIGITS: usize = 8;
/// How many names are tried. One is passed over only if an earlier retry has it, which failed before it took over.
const MAX_NAMES: usize = 20;

/// How a retry is to differ from its source.
#[derive(Default)]
pub struct RetryChanges {
    /// The params to correct, each as `NAME=TEXT` or `NAME:=JSON`.
    pub params: Vec<String>,
    /// The steps or items that count as succeeded without running.
    pub skip: Vec<String>,
    /// The steps that run again although they have succeeded.
    pub from: Vec<String>,
}

/// Why a retry is not started.
#[derive(Debug, thiserror::Error)]
pub enum RetryError {
    /// This holds what the operator would say.
    #[error("{0}")]
    WouldFail(String),
    #[error("--skip {0}")]
    SkipWithoutEffect(String),
    #[error("the names for its retry are taken, up to {0}; delete the failed retries")]
    NamesTaken(String),
}

/// The spec of a template, if it exists.
type FoundTemplate = Option<Arc<ExecutionTemplateSpec>>;

/// Starts the retries of one command. By default they change nothing.
#[derive(Default)]
pub struct Retrier {
    changes: RetryChanges,
    /// The templates that have been read, by namespace and name.
    templates: Mutex<HashMap<(String, String), FoundTemplate>>,
}

impl Retrier {
    pub fn new(mut changes: RetryChanges) -> Result<Self, ParamError> {
        changes.params.iter().try_for_each(|param| split_param(param).map(drop))?;
        for steps in [&mut changes.skip, &mut changes.from] {
            steps.sort();
            steps.dedup();
        }
        Ok(Self { changes, templates: Mutex::default() })
    }

    /// `cluster` must be set to the namespace of the source.
    pub(super) async fn retry(
        &self,
        cluster: &ClusterClient,
        found_source: &FoundRun,
        is_dry_run: bool,
    ) -> Result<Applied, ActionError> {
        let source = &if found_source.is_deleted {
            resume::as_deleted(found_source.decode()?)
        } else {
            found_source.decode()?
        };
        let mut retry = plain_retry(source);
        if found_source.is_deleted {
            resume::check_deleted_source(&retry, source).map_err(|cause| RetryError::WouldFail(cause.message))?;
            retry.spec.resume_from.get_or_insert_default().uid = source.uid();
        }
        let template = match resume::template_name(&retry, source) {
            Some(name) => self.template(cluster, name).await?,
            None => None,
        };
        let mut warnings = self.changes.apply(&mut retry, source, template)?;
        if triggered::hand_to_trigger(cluster, &mut retry, source).await? {
            warnings.push(triggered::HELD.to_owned());
        }
        let started = if is_dry_run { None } else { Some(create(cluster, retry, source).await?) };
        Ok(Applied { started, warnings })
    }

    async fn template(&self, cluster: &ClusterClient, name: &str) -> Result<FoundTemplate, ActionError> {
        let key = (cluster.namespace.clone(), name.to_owned());
        if let Some(template) = self.templates.lock().get(&key) {
            return Ok(template.clone());
        }
        let template = cluster.api::<ExecutionTemplate>().get_opt(name).await;
        let template = template.map_err(|error| cluster.explain(error))?.map(|template| Arc::new(template.spec));
        self.templates.lock().insert(key, template.clone());
        Ok(template)
    }
}

impl RetryChanges {
    /// Makes the changes to a plain retry, and checks them. Returns the warnings.
    fn apply(
        &self,
        retry: &mut Execution,
        source: &Execution,
        template: FoundTemplate,
    ) -> Result<Vec<String>, ActionError> {
        for param in &self.params {
            // The source's own value may be the mistake, so the template's default has the first say on the type.
            let (name, value) = split_param(param)?;
            let value = param_value(name, value, [&json!(template), &json!(resume::whole_spec(source))])?;
            retry.spec.params.insert(name.to_owned(), value);
        }
        retry.spec.resume_from.get_or_insert_default().repeat = self.from.clone();
        let skip = |step: &String| Override { step: step.clone(), ..Override::default() };
        retry.spec.overrides = self.skip.iter().map(skip).collect();

        let preview =
            resume::take_over(retry, source, template).map_err(|cause| RetryError::WouldFail(cause.message))?;
        if let Some(why) = ignored_overrides(&preview).pop() {
            return Err(RetryError::SkipWithoutEffect(why).into());
        }
        let mut warnings = Vec::from_iter(view::outdated_steps(&preview, source).iter().map(ToString::to_string));
        let skipped = self.skip.iter().filter_map(|step| preview.find_work(step).ok());
        warnings.extend(skipped.filter_map(|key| skip::missing_output(&preview, key)));
        if let Some(rerun) = source.annotations().get(marks::RERUN_AS) {
            warnings.push(format!("{} has also been rerun, as {rerun}", source.name_any()));
        }
        Ok(warnings)
    }
}

/// A retry that changes nothing. It has its source's labels, so that the same selectors find it.
fn plain_retry(source: &Execution) -> Execution {
    let resume_from = Some(ResumeFrom { name: source.name_any(), ..ResumeFrom::default() });
    let mut retry = Execution::new(&retry_name(source, 0), ExecutionSpec { resume_from, ..ExecutionSpec::default() });
    retry.metadata.namespace = source.namespace();
    *retry.labels_mut() = rerun::users_labels(source);
    retry
}

/// The same for the same source and `ordinal`. The name of a retry of a retry is no longer than the first.
fn retry_name(source: &Execution, ordinal: usize) -> String {
    let name = source.name_any();
    let earlier = name.rsplit_once(&format!("-{INFIX}")).filter(|(_, hash)| hash.len() == HASH_DIGITS);
    let stem = earlier.filter(|_| source.spec.resume_from.is_some()).map_or(name.as_str(), |(stem, _)| stem);
    let hash = hex::encode(Sha256::digest(format!("{}/{ordinal}", source.uid().unwrap_or_default())));
    marks::suffixed(stem, &format!("{INFIX}{}", &hash[..HASH_DIGITS]))
}

/// Creates the retry, or finds the same one from an earlier command, and returns its name.
async fn create(cluster: &ClusterClient, mut retry: Execution, source: &Execution) -> Result<String, ActionError> {
    let api = cluster.api::<Execution>();
    for ordinal in 0..MAX_NAMES {
        let name = retry_name(source, ordinal);
        retry.metadata.name = Some(name.clone());
        // The API server is asked to be strict, since an old CRD would drop `resumeFrom.uid` without a word.
        let earlier = match start::create(cluster, &json!(retry)).await {
            Err(ActionError::NameTaken(_)) => api.get(&name).await.map_err(|error| cluster.explain(error))?,
            created => return created.map(|_| name),
        };
        let is_of_source = earlier.spec.resume_from.as_ref().is_some_and(|from| from.name == source.name_any());
        if is_of_source && !(earlier.has_ended() && earlier.awaited_source().is_some()) {
            // To report one with other changes as started would let the user believe that theirs were made.
            let is_same =
                ExecutionSpec { events: Vec::new(), suspend: retry.spec.suspend, ..earlier.spec } == retry.spec;
            return if is_same { Ok(name) } else { Err(Obstacle::Retried(name).into()) };
        }
    }
    Err(RetryError::NamesTaken(retry.name_any()).into())
}
