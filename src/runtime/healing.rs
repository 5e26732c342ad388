//! One object's side of healing: it waits with the [`Healer`](super::Healer), and records in status what it has tried.
//!
//! Status holds the versions of the Secrets that the work failed with, and the waits are rebuilt from that at each
//! reconcile. So a Secret that changed while the operator was down is noticed too.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{Kind, PollPurpose, QuotaCount, Reconciliation, Remedy, healer::RemedyWait};
use crate::{
    api::{CommonStatus, Healing, SecretVersions},
    limits::Waiter,
};

/// The part of an object's blocked work that a Secret or a quota may mend.
#[derive(Default)]
pub struct Mendable {
    /// For each blocked step or owed pass that a Secret may help, what it has read if its try has only just ended.
    pub secret_users: Vec<Option<SecretVersions>>,
    /// The Secrets that its `SecretMissing` work names. They are awaited only if status has no record, as in an object
    /// that was blocked under an earlier release.
    pub named_secrets: BTreeSet<String>,
    /// The quotas that have refused its Jobs or its children.
    pub quotas: BTreeSet<(String, QuotaCount)>,
}

/// What one object waits for.
#[derive(Default)]
pub struct HealingWaits {
    waits: Box<[Arc<RemedyWait>]>,
    /// The stored time of the last try, when the waits began. A later try has used up whatever they have found.
    after_try_at: Option<Timestamp>,
    /// One Secret may mend thousands of objects at once, so each goes through the poll queue.
    turn: Option<Waiter<()>>,
}

impl Mendable {
    /// Brings the record in a new status up to date. `mended` is what [`HealingWaits::mended`] gave, if that was acted on.
    pub fn record(&self, status: &mut CommonStatus, mended: Option<SecretVersions>, now: Timestamp) {
        let mut healing = status.healing.take().unwrap_or_default();
        if let Some(changed) = mended {
            healing.begin_try(changed, now);
        }
        if self.secret_users.iter().all(Option::is_some) {
            healing.secrets.clear();
        }
        self.secret_users.iter().flatten().for_each(|read| healing.failed_with(read.clone()));
        let is_waiting = !self.secret_users.is_empty() || !self.quotas.is_empty();
        status.healing = (is_waiting && *healing != Healing::default()).then_some(healing);
    }
}

fn stored<'a, K: Kind>(current: &'a Reconciliation<K>) -> Option<&'a Healing> {
    current.object.common_status()?.healing.as_deref()
}

impl HealingWaits {
    /// If a cause may be mended, and the poll queue has given the object its turn, returns the Secrets that have changed.
    pub fn mended<K: Kind>(&mut self, current: &Reconciliation<K>) -> Option<SecretVersions> {
        let is_current = self.after_try_at == stored(current).and_then(|healing| healing.tried_at);
        let has_news = self.waits.iter().any(|wait| wait.mended.get().is_some());
        if !is_current || !has_news || current.cluster.shutdown.is_draining() {
            self.turn = None;
            return None;
        }
        let join = || Waiter::new(current.cluster.poll_queue.turn(current.namespace(), PollPurpose::Resume));
        let changed = self.waits.iter().filter_map(|wait| match wait.remedy() {
            Remedy::Secret(name) => Some((name.clone(), wait.mended.get()?.clone())),
            Remedy::Quota(..) => None,
        });
        self.turn.get_or_insert_with(join).is_granted(&current.waker).then(|| changed.collect())
    }

    /// Waits for what the stored status says may mend the work, and for nothing else.
    pub fn follow_status<K: Kind>(&mut self, current: &Reconciliation<K>, mendable: Mendable) {
        let healer = &current.cluster.healer;
        if healer.interval.is_zero() {
            return;
        }
        let healing = stored(current).cloned().unwrap_or_default();
        let unrecorded = mendable.named_secrets.into_iter().filter(|_| healing.secrets.is_empty());
        let secrets = unrecorded.map(|name| (name, String::new())).chain(healing.secrets.clone());
        let secrets = secrets.map(|(name, tried)| (Remedy::Secret(name), tried));
        let quotas = mendable.quotas.into_iter().map(|(name, count)| (Remedy::Quota(name, count), String::new()));
        let not_before = healing.paused_until(healer.interval).map_or(current.now, |until| until.max(current.now));
        let earlier = if self.after_try_at == healing.tried_at { &self.waits[..] } else { &[] };
        let wait = |(remedy, tried): (Remedy, String)| {
            let same = earlier.iter().find(|wait| *wait.remedy() == remedy && wait.tried == tried).cloned();
            let key = (current.namespace().to_owned(), remedy);
            same.unwrap_or_else(|| healer.wait(key, tried, not_before, current.waker.clone()))
        };
        self.waits = secrets.chain(quotas).map(wait).collect();
        self.after_try_at = healing.tried_at;
        self.turn.take_if(|_| self.waits.iter().all(|wait| wait.mended.get().is_none()));
    }
}
