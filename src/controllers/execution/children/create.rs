//! Creates a child. Its name follows from the attempt, so creating it again finds it, and makes no second one.

use std::collections::HashSet;

use kube::{Api, ResourceExt, api::PostParams};

use super::{
    super::sources::{RetrySource, RetrySources, SourceError},
    ChildIndex,
};
use crate::{
    api::{Execution, Reason},
    engine::{Cause, Outcome, sizes, steps::resource::is_from_admission_control},
    runtime::FIELD_MANAGER,
};

/// Returns the call that creates `child`.
pub fn create(
    sources: RetrySources,
    index: &ChildIndex,
    child: Execution,
) -> impl Future<Output = Outcome> + Send + use<> {
    let is_tree_full = child.lineage().is_some_and(|lineage| index.tree_size(&lineage.root) >= sizes::TREE_EXECUTIONS);
    async move {
        let name = child.name_any();
        try_to_create(&sources, child, is_tree_full).await.unwrap_or_else(|error| {
            let message = format!("cannot create Execution {name:?}: {error}");
            match error.refusal() {
                Some(status) if status.code == 403 || is_from_admission_control(&status.message) => {
                    Outcome::NotSent(Cause::new(Reason::Forbidden, message))
                }
                Some(status) if status.code == 413 => {
                    Outcome::PermanentError(Cause::new(Reason::InvalidRequest, message))
                }
                _ => Outcome::NotSent(Cause::new(Reason::CallFailed, message)),
            }
        })
    }
}

async fn try_to_create(
    sources: &RetrySources,
    mut child: Execution,
    is_tree_full: bool,
) -> Result<Outcome, SourceError> {
    let api = &sources.api;
    if (is_tree_full || child.spec.resume_from.is_some()) && exists(api, &child).await? {
        return Ok(Outcome::Created);
    }
    if is_tree_full {
        let message = format!("a tree may have {} Executions; give each child more to do", sizes::TREE_EXECUTIONS);
        return Ok(Outcome::PermanentError(Cause::new(Reason::TooManyChildren, message)));
    }
    if let Some(source) = &mut child.spec.resume_from {
        let Some(latest) = latest_of_chain(sources, &source.name).await? else {
            let message = format!(
                "its earlier child {:?} is gone, so nobody knows what that has done; to start afresh, retry with --from",
                source.name,
            );
            return Ok(Outcome::PermanentError(Cause::new(Reason::SourceMissing, message)));
        };
        source.name = latest.execution.name_any();
        source.uid = latest.execution.uid().filter(|_| latest.is_deleted);
    }
    let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
    match api.create(&params, &child).await {
        Err(kube::Error::Api(status)) if status.code == 409 && exists(api, &child).await? => Ok(Outcome::Created),
        created => Ok(created.map(|_| Outcome::Created)?),
    }
}

async fn exists(api: &Api<Execution>, child: &Execution) -> kube::Result<bool> {
    let stored = api.get_metadata_opt(&child.name_any()).await?;
    Ok(stored.is_some_and(|stored| stored.owner_references() == child.owner_references()))
}

/// The Execution that holds what an earlier child has done. Someone may have retried that child since, or it may have
/// been a retry that was refused.
pub async fn latest_of_chain(sources: &RetrySources, name: &str) -> Result<Option<RetrySource>, SourceError> {
    let mut name = name.to_owned();
    let mut passed = HashSet::new();
    while let Some(found) = sources.find_child(&name).await? {
        let execution = &found.execution;
        let next = execution.successor().or(execution.awaited_source().filter(|_| execution.has_ended()));
        match next.filter(|_| passed.insert(name.clone())) {
            Some(next) => name = next.to_owned(),
            None => return Ok(Some(found)),
        }
    }
    Ok(None)
}
