//! Which kinds are being listed. A watch lists at its start, and again after it has been broken for too long. Until a
//! list has ended, the indexes hold some objects as they are now, and others as they were.

use std::task::Waker;

use super::{IndexGuard, WatchIndex};

/// What stands for all namespaces.
const ALL: &str = "";

/// The lists that are under way, grouped by their namespace and their kind.
#[derive(Clone, Default)]
pub struct ListsUnderWay(WatchIndex<()>);

impl ListsUnderWay {
    /// The list counts as under way until the result is dropped.
    pub(super) fn begin(&self, kind: &str, namespace: Option<&str>) -> IndexGuard<()> {
        self.0.enter(namespace.unwrap_or(ALL), kind, kind, ())
    }

    pub fn is_under_way(&self, kind: &str, namespace: &str) -> bool {
        [namespace, ALL].iter().any(|scope| self.0.member(scope, kind, kind).is_some())
    }

    /// If a list is under way, returns a watch that wakes `waker` at its end.
    pub fn wait(&self, kind: &str, namespace: &str, waker: &Waker) -> Option<IndexGuard<()>> {
        [namespace, ALL].iter().find_map(|scope| self.0.watch_until_empty(scope, kind, waker))
    }
}
