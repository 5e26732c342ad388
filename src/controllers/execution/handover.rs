//! Has a retry take over from its source. What it inherits is decided in [`crate::engine::resume`].
//!
//! Each of these is safe to repeat, so a crash between any two changes nothing:
//!
//! 1. The retry claims the source, by a write that holds only if the source is still as it was checked.
//! 2. The source sees the claim, and ends if it has not. The retry waits for that, so the two never run together.
//! 3. The retry copies the source's events and labels into itself, and becomes the owner of its workspace.
//! 4. Its first status holds what it inherits. From then on it needs the source no more.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt, api::Patch, runtime::events::EventType};
use serde_json::{Value, json};

use super::{
    ExecutionContext, ExecutionState,
    retry_index::RetrySummary,
    sources::{RetrySources, SourceError},
};
use crate::{
    api::{Execution, Reason, ResumeFrom},
    engine::{Cause, Handover, resume},
    runtime::{self, AppendError, IndexGuard, Reconciliation, client},
};

/// The watch wakes a retry when its source ends. This is for a watch that was broken just then.
const LOOK_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(30);
const REQUEST_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(5);
/// How often a claim is tried in one reconcile, if the source keeps changing.
const CLAIM_TRIES: usize = 5;

/// What wakes an Execution when the other side of its retry changes.
#[derive(Default)]
pub struct HandoverWatches {
    source: Option<IndexGuard<()>>,
    retries: Vec<IndexGuard<RetrySummary>>,
}

/// How far an Execution is with taking over from its source.
pub enum Takeover {
    /// There is nothing to take over, or that is done.
    NotNeeded,
    /// The Execution with all that it inherits, which its next status will store.
    Ready(Arc<Execution>),
    NotYet(Handover),
    /// Its spec or its metadata has changed. The watch brings the new version.
    Outdated,
}

impl Takeover {
    pub fn timer(&self, now: Timestamp) -> Option<Timestamp> {
        matches!(self, Self::NotYet(Handover::Waiting(_)) | Self::Outdated).then(|| now + LOOK_AGAIN_AFTER)
    }
}

impl ExecutionContext {
    /// Takes the next steps of the handover, if this is a retry that has not taken over yet.
    pub(super) async fn take_over(
        &self,
        current: &Reconciliation<'_, Execution>,
        state: &mut ExecutionState,
    ) -> Takeover {
        let is_awaited = current.object.awaited_source().is_some() && !current.object.has_ended();
        let Some(from @ ResumeFrom { name, .. }) = current.object.spec.resume_from.as_ref().filter(|_| is_awaited)
        else {
            state.handover.source = None;
            return Takeover::NotNeeded;
        };
        let superseded = &self.retries.superseded;
        state.handover.source.get_or_insert_with(|| superseded.watch(current.namespace(), name, &current.waker));
        // The source is in memory meanwhile, and is not counted against the budget.
        let _permit = self.handovers.acquire(current.namespace()).await;
        // Boxed, so that the reconciles of all other Executions need no room for it.
        let mut result = Box::pin(self.try_to_take_over(current, state, from)).await;
        for _ in 1..CLAIM_TRIES {
            if result.as_ref().is_err_and(SourceError::is_conflict) {
                result = Box::pin(self.try_to_take_over(current, state, from)).await;
            }
        }
        result.unwrap_or_else(|error| {
            let message = format!("cannot take over from Execution {name:?}: {error}");
            Takeover::NotYet(Handover::Blocked(Cause::new(Reason::AwaitingSource, message)))
        })
    }

    async fn try_to_take_over(
        &self,
        current: &Reconciliation<'_, Execution>,
        state: &mut ExecutionState,
        from: &ResumeFrom,
    ) -> Result<Takeover, SourceError> {
        let sources = RetrySources::new(current, self.shared.runs.history.clone());
        let (successor, name) = (current.object.as_ref(), from.name.as_str());
        let Some(found) = sources.find(from).await? else {
            return Ok(Takeover::NotYet(Handover::Refused(resume::source_missing(name))));
        };
        let source = &found.execution;
        if found.is_deleted
            && let Err(cause) = resume::check_deleted_source(successor, source)
        {
            return Ok(Takeover::NotYet(Handover::Refused(cause)));
        }
        let has_claimed = successor.has_claimed(source);
        // `kubectl replace` drops the claim with the other annotations. A retry that has taken over still shows it.
        let mut retries = self.retries.by_source.members(current.namespace(), name).into_iter();
        if let Some((other, _)) = retries.find(|(_, retry)| retry.source_uid == source.metadata.uid) {
            return Ok(Takeover::NotYet(Handover::Refused(resume::already_resumed(name, &other))));
        }
        let is_late = |execution: &Execution| execution.deadline_at().is_some_and(|at| at <= current.now);
        if !has_claimed && (successor.spec.suspend || successor.spec.cancel || is_late(successor)) {
            return Ok(Takeover::NotYet(Handover::Unclaimed(None)));
        }

        let template =
            resume::template_name(successor, source).and_then(|name| self.find_template(current, state, name));
        let taken = match tokio::task::block_in_place(|| resume::take_over(successor, source, template)) {
            Ok(taken) if !has_claimed && is_late(&taken) => {
                Err(Cause::new(Reason::DeadlineExceeded, "the Execution's deadline passed before it could take over"))
            }
            taken => taken,
        };
        let taken = match taken {
            Ok(taken) => taken,
            // Until the source has ended, it may still do what would make the retry possible or not.
            Err(_) if has_claimed && !source.has_ended() => return Ok(waiting_for(name)),
            Err(cause) => {
                if has_claimed {
                    sources.set_claim(&found, None).await?;
                }
                let is_final = cause.reason != Reason::TemplateMissing;
                return Ok(Takeover::NotYet(if is_final {
                    Handover::Refused(cause)
                } else {
                    Handover::Unclaimed(Some(cause))
                }));
            }
        };

        tokio::task::block_in_place(|| state.key.take_place_of(&self.keys, source, &taken));
        if !has_claimed {
            sources.set_claim(&found, Some(successor)).await?;
        }
        if taken.metadata != successor.metadata || taken.spec.events != successor.spec.events {
            return match store_copies(&sources.api, &taken).await.map_err(SourceError::from) {
                Err(error) if !error.is_conflict() => Err(error),
                _ => Ok(Takeover::Outdated),
            };
        }
        if !source.has_ended() {
            return Ok(waiting_for(name));
        }
        super::jobs::claim::take_over(current, &taken).await?;
        Ok(Takeover::Ready(taken.into()))
    }

    /// Whether an Execution's `ttl` must wait, because callbacks to it still go to a retry that has not ended.
    pub(super) fn is_kept_for_retry(&self, current: &Reconciliation<Execution>, watches: &mut HandoverWatches) -> bool {
        let (retries, namespace) = (&self.retries.by_source, current.namespace());
        watches.retries.clear();
        let mut sources = vec![current.object.name_any()];
        let mut seen = HashSet::new();
        while let Some(source) = sources.pop() {
            watches.retries.push(retries.watch(namespace, &source, &current.waker));
            for (retry, RetrySummary { has_ended, .. }) in retries.members(namespace, &source) {
                if !has_ended {
                    return true;
                }
                sources.extend(seen.insert(retry.clone()).then_some(retry));
            }
        }
        false
    }
}

/// Passes on the events that were written to a source after its end. Returns when to try again, if that has failed.
/// Until then its new spec must stay unacknowledged, which is what has this done again after a crash.
pub async fn forward_late_events(current: &Reconciliation<'_, Execution>) -> Option<Timestamp> {
    let source = current.object.as_ref();
    let has_new_spec = source.status.as_ref()?.standing.has_new_spec(&source.metadata);
    if !source.has_ended() || !has_new_spec || source.successor().is_none() {
        return None;
    }
    let api = Api::namespaced(current.cluster.client.clone(), current.namespace());
    match Box::pin(runtime::forward_events(&api, source)).await.err()? {
        error @ (AppendError::Request(_) | AppendError::Contended) => {
            tracing::warn!(%error, "cannot pass its events on to its retry; trying again later");
            Some(current.now + REQUEST_AGAIN_AFTER)
        }
        error => {
            current.publish(EventType::Warning, "EventNotForwarded", &format!("its retry refused an event: {error}"));
            None
        }
    }
}

fn waiting_for(source: &str) -> Takeover {
    let message = format!("Execution {source:?} is ending, once the calls and Jobs that it has under way have");
    Takeover::NotYet(Handover::Waiting(Cause::new(Reason::AwaitingSource, message)))
}

/// Writes to a retry the marks and the events that it has copied. A merge patch would drop the nulls in their data.
async fn store_copies(api: &Api<Execution>, taken: &Execution) -> kube::Result<()> {
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut operations = vec![
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": taken.resource_version()}),
        add("/metadata/labels", json!(taken.labels())),
        add("/metadata/ownerReferences", json!(taken.owner_references())),
        add("/spec/events", json!(taken.spec.events)),
    ];
    // The cache leaves out kubectl's own annotation, so ours are added one by one, to a map that must exist.
    if api.get_metadata(&taken.name_any()).await?.metadata.annotations.is_none() {
        operations.push(add("/metadata/annotations", json!({})));
    }
    let escaped = |name: &str| format!("/metadata/annotations/{}", name.replace('~', "~0").replace('/', "~1"));
    operations.extend(taken.annotations().iter().map(|(name, value)| add(&escaped(name), json!(value))));
    let patch = Patch::<Value>::Json(serde_json::from_value(operations.into()).map_err(kube::Error::SerdeError)?);
    api.patch_metadata(&taken.name_any(), &client::patch_params(), &patch).await.map(drop)
}
