//! Values that are costly to work out, and the same at every decision about one Execution.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;

use crate::engine::{Cause, expr::SharedValue, sizes};

/// The items of a `forEach` step, or why it has none.
pub type ItemList = Result<Arc<[Value]>, Cause>;

/// What earlier decisions about one Execution have worked out. It changes no result. Without it, a `forEach` would
/// convert all params and evaluate all items each time that one of its calls ends. It must be dropped if a decision
/// is not stored.
#[derive(Default)]
pub struct Memo {
    params: OnceLock<Measured<SharedValue>>,
    /// The list that was last asked for, with the position of its step. The lists of all steps would add up.
    items: Mutex<Option<(usize, Measured<ItemList>)>>,
}

/// A value, and about how much memory it takes.
struct Measured<T> {
    value: T,
    bytes: usize,
}

impl Memo {
    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.params.get().map_or(0, |params| params.bytes)
            + self.items.lock().as_ref().map_or(0, |(_, list)| list.bytes)
    }

    pub(super) fn params(&self, params: impl FnOnce() -> Value) -> SharedValue {
        let convert = || {
            let params = params();
            Measured { value: SharedValue::from_json(&params), bytes: parsed_bytes(&params) }
        };
        self.params.get_or_init(convert).value.clone()
    }

    pub(super) fn items(&self, step: usize, evaluate: impl FnOnce() -> Result<Vec<Value>, Cause>) -> ItemList {
        let mut items = self.items.lock();
        items.take_if(|(other, _)| *other != step);
        let (_, list) = items.get_or_insert_with(|| {
            let list = evaluate();
            let bytes = list.iter().flatten().map(parsed_bytes).sum();
            (step, Measured { value: list.map(Arc::from), bytes })
        });
        list.value.clone()
    }
}

fn parsed_bytes(value: &Value) -> usize {
    size_of::<Value>() + sizes::parsed_bytes(value.to_string().as_bytes())
}
