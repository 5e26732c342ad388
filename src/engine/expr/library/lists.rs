//! Functions of lists and maps.

use std::{
    cmp::Ordering,
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use cel::{
    ExecutionError,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelOptional, CelTimestamp, CelUInt},
        value::{CowVal, Val},
    },
};

use super::{Args, Called, arg, number};
use crate::engine::expr::result;

fn items<'a, 'v>(args: &'a [CowVal<'_, 'v>], at: usize) -> Result<Vec<&'a (dyn Val + 'v)>, ExecutionError> {
    Ok(arg::<CelList>(args, at)?.inner().iter().map(Box::as_ref).collect())
}

fn list<'a, 'b, 'v: 'a>(items: impl IntoIterator<Item = &'a (dyn Val + 'v)>) -> Called<'b, 'v> {
    Ok(CowVal::owned(CelList::from(items.into_iter().map(|item| item.clone_as_boxed()).collect::<Vec<_>>())))
}

fn boolean<'b, 'v>(holds: bool) -> Called<'b, 'v> {
    Ok(CowVal::owned(CelBool::from(holds)))
}

/// Sorts the first list by the last, which is the same one unless `sortBy` has supplied keys.
pub fn sort<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let keys = items(&args, args.len() - 1)?;
    // Sorting may panic unless all keys have one order. So they must be comparable, and as CEL rounds an int to compare
    // it with a double, all are rounded if there is a double among them.
    keys.iter().try_for_each(|key| number::compare(keys[0], *key).map(drop))?;
    let has_double = keys.iter().any(|key| key.downcast_ref::<CelDouble>().is_some());
    let mut keyed: Vec<_> = keys.into_iter().zip(items(&args, 0)?).collect();
    keyed.sort_by(|(left, _), (right, _)| {
        let rounded = || number::as_double(*left).partial_cmp(&number::as_double(*right));
        if has_double { rounded() } else { number::compare(*left, *right).ok() }.unwrap_or(Ordering::Equal)
    });
    list(keyed.into_iter().map(|(_, item)| item))
}

pub fn is_sorted<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    for pair in items(&args, 0)?.windows(2) {
        if number::compare(pair[0], pair[1])?.is_gt() {
            return boolean(false);
        }
    }
    boolean(true)
}

pub fn min<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    extreme(&args, "min", Ordering::Less)
}

pub fn max<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    extreme(&args, "max", Ordering::Greater)
}

fn extreme<'b, 'v>(args: &[CowVal<'b, 'v>], name: &str, wanted: Ordering) -> Called<'b, 'v> {
    let items = items(args, 0)?;
    let mut best = *items.first().ok_or_else(|| ExecutionError::function_error(name, "the list is empty"))?;
    for item in items {
        if number::compare(item, best)? == wanted {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone_as_boxed()))
}

/// Adds up numbers or durations. If one number has a fraction, the sum is a double.
pub fn sum<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let items = items(&args, 0)?;
    let unfit = || ExecutionError::function_error("sum", "the list must hold only numbers, or only durations");
    if items.iter().any(|item| item.downcast_ref::<CelDouble>().is_some()) {
        let sum: Option<f64> = items.into_iter().map(number::as_double).sum();
        return Ok(CowVal::owned(CelDouble::from(sum.ok_or_else(unfit)?)));
    }
    let [first, rest @ ..] = items.as_slice() else { return Ok(CowVal::owned(CelInt::from(0))) };
    if !matches!(first.get_type().name(), "int" | "uint" | "google.protobuf.Duration") {
        return Err(unfit());
    }
    let mut sum: Box<dyn Val + 'v> = first.clone_as_boxed();
    for item in rest {
        let adder = sum.as_adder().filter(|_| item.get_type() == first.get_type()).ok_or_else(unfit)?;
        let next = adder.add(*item)?.into_owned();
        sum = next;
    }
    Ok(CowVal::Owned(sum))
}

pub fn first<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    Ok(CowVal::owned(
        arg::<CelList>(&args, 0)?.inner().first().cloned().map_or_else(CelOptional::none, CelOptional::of),
    ))
}

pub fn last<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    Ok(CowVal::owned(arg::<CelList>(&args, 0)?.inner().last().cloned().map_or_else(CelOptional::none, CelOptional::of)))
}

pub fn index_of<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    position(items(&args, 0)?.iter().position(|item| item.equals(args[1].as_ref())))
}

pub fn last_index_of<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    position(items(&args, 0)?.iter().rposition(|item| item.equals(args[1].as_ref())))
}

fn position<'b, 'v>(found: Option<usize>) -> Called<'b, 'v> {
    Ok(CowVal::owned(CelInt::from(found.map_or(-1, |at| at as i64))))
}

pub fn distinct<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let mut seen = HashSet::new();
    let members = members(&args, 0)?;
    list(members.into_iter().filter(|member| seen.insert(*member)).map(|member| member.value))
}

pub fn contains<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    boolean(set(&args, 0)?.is_superset(&set(&args, 1)?))
}

pub fn intersects<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    boolean(!set(&args, 0)?.is_disjoint(&set(&args, 1)?))
}

pub fn equivalent<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    boolean(set(&args, 0)? == set(&args, 1)?)
}

/// An item of a list, in a form that a hash set takes.
#[derive(Clone, Copy)]
struct SetMember<'a, 'v> {
    value: &'a (dyn Val + 'v),
    digest: u64,
}

impl PartialEq for SetMember<'_, '_> {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest && self.value.equals(other.value)
    }
}

impl Eq for SetMember<'_, '_> {}

impl Hash for SetMember<'_, '_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

fn members<'a, 'v>(args: &'a [CowVal<'_, 'v>], at: usize) -> Result<Vec<SetMember<'a, 'v>>, ExecutionError> {
    items(args, at)?.into_iter().map(|value| Ok(SetMember { value, digest: digest(value)? })).collect()
}

fn set<'a, 'v>(args: &'a [CowVal<'_, 'v>], at: usize) -> Result<HashSet<SetMember<'a, 'v>>, ExecutionError> {
    Ok(members(args, at)?.into_iter().collect())
}

/// A hash that is the same for equal values, such as 1 and 1.0, or one time written in two zones.
fn digest(value: &dyn Val) -> Result<u64, ExecutionError> {
    let mut hasher = DefaultHasher::new();
    if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().try_for_each(|item| digest(item.as_ref()).map(|digest| digest.hash(&mut hasher)))?;
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        for (key, value) in entries(map) {
            (digest(key)?, digest(value)?).hash(&mut hasher);
        }
    } else if let Some(int) = value.downcast_ref::<CelInt>() {
        i128::from(*int.inner()).hash(&mut hasher);
    } else if let Some(uint) = value.downcast_ref::<CelUInt>() {
        i128::from(*uint.inner()).hash(&mut hasher);
    } else if let Some(double) = value.downcast_ref::<CelDouble>().map(|double| *double.inner()) {
        let is_whole = double as i128 as f64 == double;
        if is_whole { double as i128 } else { double.to_bits().into() }.hash(&mut hasher);
    } else if let Some(time) = value.downcast_ref::<CelTimestamp>() {
        time.inner().hash(&mut hasher);
    } else {
        let json = result::to_json(value).map_err(|problem| ExecutionError::function_error("list", problem))?;
        json.to_string().hash(&mut hasher);
    }
    Ok(hasher.finish())
}

/// A hash map's order differs between processes, so the entries are sorted by key.
fn entries<'a, 'v>(map: &'a CelMap<'v>) -> Vec<(&'a (dyn Val + 'v), &'a (dyn Val + 'v))> {
    let mut entries: Vec<_> = map.inner().iter().collect();
    entries.sort_by_key(|(key, _)| *key);
    entries.into_iter().map(|(key, value)| (key.inner(), value.as_ref())).collect()
}

pub fn keys<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    list(entries(arg(&args, 0)?).into_iter().map(|(key, _)| key))
}

pub fn values<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    list(entries(arg(&args, 0)?).into_iter().map(|(_, value)| value))
}

/// Where both maps have a key, the second one's value is taken.
pub fn merge<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let mut merged = arg::<CelMap>(&args, 0)?.inner().clone();
    merged.extend(arg::<CelMap>(&args, 1)?.inner().clone());
    Ok(CowVal::owned(CelMap::from(merged)))
}
