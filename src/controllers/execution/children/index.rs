//! What the watch of Executions knows about the children among them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{
    api::{Execution, marks},
    engine::{ChildFacts, sizes},
    runtime::{IndexGuard, WatchIndex},
};

/// The index holds every child for as long as it exists, so a larger output is read from the API server when it is needed.
const KEPT_OUTPUT_BYTES: usize = 128;

/// All children, grouped by the UID of their parent.
#[derive(Default)]
pub struct ChildIndex {
    pub(super) children: WatchIndex<Arc<KnownChild>>,
    /// By the UID of its root, a token of which each Execution of a tree holds one copy.
    trees: Mutex<HashMap<String, Weak<()>>>,
}

/// What a parent's controller needs to know of a child.
#[derive(PartialEq)]
pub struct KnownChild {
    pub(super) facts: Arc<ChildFacts>,
    pub(super) uid: String,
    /// Whether `facts` lacks its output, because that is large.
    pub(super) lacks_output: bool,
    pub(super) successor: Option<String>,
    pub(super) is_cancelled: bool,
    pub(super) is_suspended: bool,
    pub(super) is_suspended_with_parent: bool,
}

/// Keeps a child in the index.
pub type ChildEntry = (IndexGuard<Arc<KnownChild>>, Option<Arc<()>>);

impl KnownChild {
    pub(super) fn of(child: &Execution, output_bytes: usize) -> Self {
        let mut facts = ChildFacts::of(child);
        let lacks_output = sizes::stored_bytes(&facts.output) > output_bytes;
        if lacks_output {
            facts.output.take();
        }
        Self {
            facts: Arc::new(facts),
            uid: child.uid().unwrap_or_default(),
            lacks_output,
            successor: child.successor().map(str::to_owned),
            is_cancelled: child.spec.cancel,
            is_suspended: child.spec.suspend,
            is_suspended_with_parent: child.annotations().contains_key(marks::SUSPENDED_WITH_PARENT),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.facts.phase.is_some_and(|phase| phase.is_final())
    }
}

impl ChildIndex {
    /// Adds an Execution for as long as the returned entry lives, if it is a child.
    pub fn enter(&self, execution: &Execution) -> Option<ChildEntry> {
        let parent = execution.parent_uid()?;
        let known = Arc::new(KnownChild::of(execution, KEPT_OUTPUT_BYTES));
        let guard = self.children.enter(&execution.namespace()?, parent, &execution.name_any(), known);
        Some((guard, execution.lineage().map(|lineage| self.token(lineage.root))))
    }

    fn token(&self, root: String) -> Arc<()> {
        let mut trees = self.trees.lock();
        if trees.len() == trees.capacity() {
            trees.retain(|_, token| token.strong_count() > 0);
        }
        let known = trees.entry(root).or_default();
        known.upgrade().unwrap_or_else(|| {
            let token = Arc::new(());
            *known = Arc::downgrade(&token);
            token
        })
    }

    /// How many Executions the tree with this root has, the root included.
    pub(super) fn tree_size(&self, root: &str) -> usize {
        1 + self.trees.lock().get(root).map_or(0, Weak::strong_count)
    }
}
