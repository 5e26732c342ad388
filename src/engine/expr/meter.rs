//! Bounds the work and memory of expressions, which the `cel` crate does not.
//!
//! [`super::rewrite`] puts calls to the functions below into each expression. They pass their first
//! argument through and charge for what is about to be done with it, in bytes read or built.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Context, ExecutionError, FunctionContext,
    common::{
        types::{CelBytes, CelInt, CelList, CelMap, CelMapKey, CelOptional, CelString},
        value::{CowVal, Val},
    },
};
use parking_lot::Mutex;

use super::{number::LargeInteger, patterns, unreadable};
use crate::engine::sizes;

/// `@weigh(value, times)` charges `times` its weight.
pub const WEIGH: &str = "@weigh";
/// `@pair(value, key)` charges the product of its length and that of the value whose key differs in the last bit.
pub const PAIR: &str = "@pair";
/// `@range(value, nodes)` charges for evaluating so many nodes on each element, and sorts a map's keys.
pub const RANGE: &str = "@range";
/// `@build(value, 0)` charges for what is made of it: a list of that length from a number, or a value from JSON text.
pub const BUILD: &str = "@build";
/// `@pattern(name, text, pattern, ...)` stands in for a function that takes a regular expression. The crate gives no way
/// to bound the cost of its own.
pub const PATTERN: &str = "@pattern";

/// Enough to filter the largest response, and little enough to be spent in a fraction of a second.
const ALLOWANCE: usize = 32 << 20;
/// What a value weighs beyond its text, and what evaluating one node of an expression is taken to cost.
pub const NODE: usize = 32;

/// The value that a metering function passes through, or the error that ends the evaluation.
type Charged<'c, 'v> = Result<CowVal<'c, 'v>, ExecutionError>;
/// A function in the form that the `cel` crate takes.
type CelFunction = Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Charged<'c, 'v> + Send + Sync>;
/// Adds the cost of using a value to the account, and passes the value on.
type Charge = for<'c, 'v> fn(&mut WorkAccount, CowVal<'c, 'v>, usize) -> CowVal<'c, 'v>;

/// Counts the work of the expressions that are evaluated in one scope.
#[derive(Default)]
pub struct WorkMeter(Mutex<WorkAccount>);

/// What a [`WorkMeter`] has counted so far.
#[derive(Default)]
struct WorkAccount {
    spent: usize,
    /// The lengths of values whose partner has not been evaluated yet.
    unpaired: HashMap<usize, usize>,
}

impl WorkMeter {
    pub fn install(context: &mut Context) -> Arc<Self> {
        let meter = Arc::new(Self::default());
        let charges: [(&str, Charge); 4] = [(WEIGH, weigh), (PAIR, pair), (RANGE, range), (BUILD, build)];
        let mut add = |name, function: CelFunction| {
            context.add_function(name, function).expect("no CEL function has a name that begins with @");
        };
        for (name, charge) in charges {
            let meter = meter.clone();
            add(name, Box::new(move |call| meter.pass(call, charge)));
        }
        let own = meter.clone();
        add(PATTERN, Box::new(move |call| Ok(CowVal::Owned(patterns::call(&own, &call.args)?))));
        meter
    }

    pub fn is_exhausted(&self) -> bool {
        self.0.lock().spent > ALLOWANCE
    }

    /// Charges for work that is about to be done. Returns `None` if it must not be.
    pub fn afford(&self, cost: usize) -> Option<()> {
        self.0.lock().spend(cost, 1);
        (!self.is_exhausted()).then_some(())
    }

    fn pass<'c, 'v>(&self, call: &mut FunctionContext<'c, 'v>, charge: Charge) -> Charged<'c, 'v> {
        let number =
            call.args.pop().and_then(|number| number.downcast_ref::<CelInt>().map(|int| *int.inner() as usize));
        let operands = call.args.pop().zip(number).filter(|_| !self.is_exhausted());
        let value = operands.map(|(value, number)| charge(&mut self.0.lock(), value, number));
        value.filter(|_| !self.is_exhausted()).ok_or_else(|| ExecutionError::function_error("meter", "exhausted"))
    }
}

impl WorkAccount {
    fn spend(&mut self, amount: usize, times: usize) {
        self.spent = self.spent.saturating_add(amount.saturating_mul(times));
    }
}

fn weigh<'c, 'v>(account: &mut WorkAccount, value: CowVal<'c, 'v>, times: usize) -> CowVal<'c, 'v> {
    account.spend(weight(value.as_ref()), times);
    value
}

fn pair<'c, 'v>(account: &mut WorkAccount, value: CowVal<'c, 'v>, key: usize) -> CowVal<'c, 'v> {
    let own = length(value.as_ref());
    match account.unpaired.remove(&(key ^ 1)) {
        Some(other) => account.spend(own, other),
        None => drop(account.unpaired.insert(key, own)),
    }
    value
}

fn build<'c, 'v>(account: &mut WorkAccount, value: CowVal<'c, 'v>, _: usize) -> CowVal<'c, 'v> {
    if let Some(length) = value.downcast_ref::<CelInt>() {
        account.spend(usize::try_from(*length.inner()).unwrap_or(0), 2 * NODE);
    } else if let Some(json) = value.downcast_ref::<CelString>() {
        account.spend(sizes::parsed_bytes(json.as_bytes()), 1);
    }
    value
}

fn range<'c, 'v>(account: &mut WorkAccount, value: CowVal<'c, 'v>, nodes: usize) -> CowVal<'c, 'v> {
    account.spend(weight(value.as_ref()), 1);
    account.spend(length(value.as_ref()), nodes * NODE);
    let Some(map) = value.downcast_ref::<CelMap>() else { return value };
    // A hash map's order differs between processes, and a resent call must be the same call.
    let mut keys: Vec<&CelMapKey> = map.inner().keys().collect();
    keys.sort();
    CowVal::owned(CelList::from(keys.into_iter().map(|key| key.inner().clone_as_boxed()).collect::<Vec<_>>()))
}

fn length(value: &dyn Val) -> usize {
    let text = || value.downcast_ref::<CelString>().map(|text| text.len());
    let bytes = || value.downcast_ref::<CelBytes>().map(|bytes| bytes.len());
    let list = || value.downcast_ref::<CelList>().map(|list| list.len());
    let map = || value.downcast_ref::<CelMap>().map(|map| map.len());
    let digits = || value.downcast_ref::<LargeInteger>().map(|large| large.0.len());
    text().or_else(bytes).or_else(list).or_else(map).or_else(digits).unwrap_or(0)
}

/// Weighing a list or a map is no use of an unreadable value inside it, since the expression may want only the others.
fn weight(value: &dyn Val) -> usize {
    match value.downcast_ref::<CelOptional>() {
        Some(optional) => NODE + optional.option().map_or(0, weight),
        None => unreadable::watch(|| weight_with_parts(value)).0,
    }
}

fn weight_with_parts(value: &dyn Val) -> usize {
    let weight = weight_with_parts;
    NODE + if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| weight(key.inner()) + weight(value.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, weight)
    } else {
        length(value)
    }
}
