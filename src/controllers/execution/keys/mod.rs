//! `concurrency`: has an Execution ask for its key before its first step, and carries out `policy: Replace`.

mod queues;

use std::sync::Arc;

use jiff::Timestamp;
use kube::{ResourceExt, api::Patch};
use serde_json::json;

pub use self::queues::KeyQueues;
use self::queues::{KeyClaim, KeyTurn, Newcomer, QueuePlace};
use crate::{
    api::{Concurrency, ConcurrencyStatus, Duration, Execution, KeyPolicy, Reason, marks},
    engine::{self, Cause, KeyDenial},
    runtime::{Reconciliation, client},
};

/// About how long it takes for an Execution that has just arrived to be reconciled.
pub const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);
const REPLACE_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// An Execution's claim on its key, from before its status says so.
#[derive(Default)]
pub struct KeyState(Option<KeyClaim>);

/// Whether an Execution has got its key cannot be told yet.
pub struct KeyUndecided;

/// An Execution's own place. A creation time has only whole seconds, but resource versions rise with each write.
fn place_by_creation(execution: &Execution) -> QueuePlace {
    QueuePlace {
        since: execution.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |at| at.0),
        ticket: execution
            .metadata
            .resource_version
            .as_ref()
            .and_then(|version| version.parse().ok())
            .unwrap_or_default(),
        uid: execution.uid().unwrap_or_default(),
    }
}

fn place_by_status(execution: &Execution, status: &ConcurrencyStatus) -> QueuePlace {
    QueuePlace { since: status.since, ticket: status.ticket, uid: execution.uid().unwrap_or_default() }
}

/// The place of an Execution that may be about to ask for a key. A retry may take that of a source from any time.
fn place_as_newcomer(execution: &Execution) -> Option<QueuePlace> {
    if execution.awaited_source().is_some() && !execution.has_ended() {
        return Some(QueuePlace { since: Timestamp::MIN, ..place_by_creation(execution) });
    }
    let may_have_key = execution.spec.concurrency.is_some() || execution.spec.template.is_some();
    let is_new = execution.status.as_ref().is_none_or(|status| status.phase.is_none());
    (may_have_key && is_new).then(|| place_by_creation(execution))
}

/// A waiter that is suspended lets others pass. Under `Replace` it stays, so that a later one cancels it.
fn steps_aside(execution: &Execution) -> bool {
    execution.is_suspended() && execution.concurrency().is_none_or(|wanted| wanted.policy != Some(KeyPolicy::Replace))
}

impl KeyQueues {
    /// Enters what an Execution's stored version says, for as long as the returned guards live.
    pub fn enter(&self, execution: &Execution) -> (Option<KeyClaim>, Option<Newcomer>) {
        let namespace = execution.metadata.namespace.as_deref().unwrap_or_default();
        let is_present =
            |status: &&ConcurrencyStatus| !execution.has_ended() && (status.acquired || !steps_aside(execution));
        let claim = execution.concurrency_status().filter(is_present).map(|status| {
            let max = execution.concurrency().map_or(1, Concurrency::max);
            self.join(
                (namespace, &status.key),
                place_by_status(execution, status),
                &execution.name_any(),
                max,
                status.acquired,
            )
        });
        (claim, place_as_newcomer(execution).map(|place| self.add_newcomer(namespace, place)))
    }
}

impl KeyState {
    /// Has a retry join the queue in its source's place, before the source ends, so that nobody gets the key in between.
    /// Under `Replace` it always takes that place, since its work is as old as its source's and must cancel no newer work.
    pub fn take_place_of(&mut self, queues: &KeyQueues, source: &Execution, retry: &Execution) {
        let replaces = retry.concurrency().is_some_and(|wanted| wanted.policy == Some(KeyPolicy::Replace));
        let is_superseded = !source.has_ended() || source.superseded_by().is_some();
        let Some((status, wanted)) =
            source.concurrency_status().filter(|_| is_superseded || replaces).zip(retry.concurrency())
        else {
            return;
        };
        if self.0.is_none() && engine::concurrency_key(retry).is_ok_and(|key| key == status.key) {
            let queue = (retry.metadata.namespace.as_deref().unwrap_or_default(), status.key.as_str());
            self.0 = Some(queues.join(queue, place_by_status(retry, status), &retry.name_any(), wanted.max(), false));
        }
    }

    pub fn leave(&mut self) {
        self.0 = None;
    }

    /// Asks for the key of `execution`, if it needs one, and notes the answer in its status.
    pub fn ask(
        &mut self,
        queues: &KeyQueues,
        current: &Reconciliation<Execution>,
        execution: &mut Arc<Execution>,
    ) -> Result<Option<KeyDenial>, KeyUndecided> {
        let knows_spec = execution.missing_template().or(execution.awaited_source()).is_none();
        let needs_key = knows_spec && execution.lacks_key() && !execution.has_ended();
        let answer = if needs_key { self.take_turn(queues, current, execution) } else { Ok(None) };
        if let Some(place) = place_as_newcomer(&current.object) {
            queues.remove_newcomer(current.namespace(), &place);
        }
        answer
    }

    fn take_turn(
        &mut self,
        queues: &KeyQueues,
        current: &Reconciliation<Execution>,
        execution: &mut Arc<Execution>,
    ) -> Result<Option<KeyDenial>, KeyUndecided> {
        let Some(wanted) = execution.concurrency().cloned() else { return Ok(None) };
        let is_ending = execution.spec.cancel
            || execution.superseded_by().is_some()
            || execution.deadline_at().is_some_and(|at| at <= current.now);
        if is_ending || execution.is_suspended() {
            self.leave();
            return Ok(None);
        }
        let claim = match self.0.take() {
            Some(claim) => claim,
            None => {
                let (key, place) = match execution.concurrency_status() {
                    Some(status) => (status.key.clone(), place_by_status(execution, status)),
                    None => match tokio::task::block_in_place(|| engine::concurrency_key(execution)) {
                        Ok(key) => (key, place_by_creation(execution)),
                        Err(cause) => return Ok(Some(KeyDenial::Refused(cause))),
                    },
                };
                queues.join((current.namespace(), &key), place, &execution.name_any(), wanted.max(), false)
            }
        };
        let claim = self.0.insert(claim);
        // Only as it takes over has a retry just read that its source has ended.
        let denial = match claim.ask(current.object.awaited_source(), &current.waker) {
            KeyTurn::Undecided => return Err(KeyUndecided),
            KeyTurn::Granted => None,
            KeyTurn::Behind { name, is_next } => Some(deny(execution, &wanted, claim, &name, is_next)),
        };
        let QueuePlace { since, ticket, .. } = claim.place;
        let status = ConcurrencyStatus { key: claim.key().to_owned(), acquired: denial.is_none(), since, ticket };
        if execution.concurrency_status() != Some(&status) {
            Arc::make_mut(execution).status.get_or_insert_default().concurrency = Some(status);
        }
        Ok(denial)
    }

    /// Does what a stored status calls for: gives the key back, or cancels the Executions that this one replaces.
    /// Returns when to try that again, if it has failed.
    pub async fn follow_status(&mut self, current: &Reconciliation<'_, Execution>) -> Option<Timestamp> {
        let execution = &current.object;
        if execution.has_ended() {
            self.0.take()?.release();
            return None;
        }
        let claim = self.0.as_ref()?;
        let is_queued = execution.status.as_ref()?.reason == Some(Reason::ConcurrencyQueued);
        let wanted = execution.concurrency().filter(|wanted| is_queued && wanted.policy == Some(KeyPolicy::Replace))?;
        let api = super::children::api_of(current);
        let params = client::patch_params();
        for (place, name) in claim.to_replace(wanted.max()) {
            let metadata = json!({"uid": place.uid, "annotations": {marks::REPLACED_BY: execution.name_any()}});
            let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"cancel": true}}));
            if let Err(error) = Box::pin(api.patch_metadata(&name, &params, &patch)).await {
                tracing::warn!(
                    error = client::describe(&error),
                    "cannot cancel the holder of its key; trying again later"
                );
                return Some(REPLACE_AGAIN_AFTER.after(current.now));
            }
            claim.note_replaced(&place);
        }
        None
    }
}

fn deny(execution: &Execution, wanted: &Concurrency, claim: &KeyClaim, other: &str, is_next: bool) -> KeyDenial {
    let key = claim.key();
    let skipped = || {
        KeyDenial::Skipped(Cause::new(Reason::ConcurrencySkipped, format!("Execution {other:?} has the key {key:?}")))
    };
    // Naming each new holder in a thousand messages would cost a thousand writes each time.
    let stored =
        execution.status.as_ref().filter(|status| !is_next && status.reason == Some(Reason::ConcurrencyQueued));
    let message = stored.map(|status| status.standing.message.clone());
    match wanted.policy {
        Some(KeyPolicy::Skip) => skipped(),
        Some(KeyPolicy::Replace) if claim.is_outdated(wanted.max()) => skipped(),
        _ => {
            let message =
                message.unwrap_or_else(|| format!("it is queued for the key {key:?}, behind Execution {other:?}"));
            KeyDenial::Queued(Cause::new(Reason::ConcurrencyQueued, message))
        }
    }
}
