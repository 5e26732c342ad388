//! Keeps an Execution's compiled plan from one reconcile to the next, while that is worth its memory.

use std::sync::Arc;

use crate::{
    api::Execution,
    engine::{
        InvalidSpec, Memo, Plan,
        sizes::{self, KIB},
    },
    limits::{MemoryPool, Reservation},
};

/// A compiled expression takes about this many times the size of its source.
const EXPANSION: usize = 40;
/// A plan up to this size is not counted against the memory budget.
const UNCOUNTED_BYTES: usize = 64 * KIB;

/// The plan of one Execution, and what the engine has worked out from its params. Neither steps nor params can be edited,
/// so this stays valid for as long as each decision is stored.
#[derive(Default)]
pub struct PlanCache {
    plan: Option<Result<Plan, InvalidSpec>>,
    plan_bytes: usize,
    memo: Option<Arc<Memo>>,
    reservation: Option<Reservation>,
}

impl PlanCache {
    pub fn plan(&mut self, execution: &Execution) -> Result<&Plan, &InvalidSpec> {
        let compile = || {
            if execution.has_ended() {
                return Plan::compile((&[], &[]));
            }
            self.plan_bytes = EXPANSION * sizes::stored_bytes(&execution.sections());
            Plan::of(execution)
        };
        self.plan.get_or_insert_with(compile).as_ref()
    }

    pub fn memo(&mut self) -> Arc<Memo> {
        self.memo.get_or_insert_default().clone()
    }

    /// The items of a step may follow from outputs that were in a decision which has not been stored, and the next
    /// decision may give other outputs.
    pub fn forget_memo(&mut self) {
        self.memo = None;
    }

    /// Keeps all this for the next reconcile if there is room. Otherwise that one works it out again.
    pub fn keep_if_room(&mut self, cache_memory: &MemoryPool, namespace: &str) {
        let bytes = self.plan_bytes + self.memo.as_deref().map_or(0, Memo::bytes);
        self.reservation = None;
        if bytes > UNCOUNTED_BYTES {
            match cache_memory.try_reserve(namespace, bytes) {
                Some(reservation) => self.reservation = Some(reservation),
                None => *self = Self::default(),
            }
        }
    }
}
