//! The functions that expressions can call, beyond CEL's standard ones.
//!
//! Each takes time and memory in proportion to its arguments, which the meter charges for. One that takes more needs a
//! line in [`super::rewrite`]. Each also needs a row in `checks::functions`, and one in `docs/expressions.md`.

mod lists;
#[cfg(test)]
mod tests;
mod text;
mod time;

use std::cmp::Ordering;

use cel::{
    Env, ExecutionError,
    common::{
        ast::operators,
        functions::Function,
        types::{
            BYTES_TYPE, CelBool, CelDouble, DYN_TYPE, INT_TYPE, LIST_TYPE, MAP_TYPE, STRING_TYPE, TIMESTAMP_TYPE, Type,
        },
        value::{CowVal, FromVal, Val},
    },
    extensions,
};

pub use self::time::is_whole_duration;
use super::number::{self, LargeInteger};

/// `<` and its relatives, each with the function that stands in for it. The crate's own do not know large integers.
pub const ORDERINGS: [(&str, &str); 4] = [
    (operators::LESS, "@<"),
    (operators::LESS_EQUALS, "@<="),
    (operators::GREATER, "@>"),
    (operators::GREATER_EQUALS, "@>="),
];
/// `@utc(value)` moves a timestamp to UTC. The crate's `getHours` would use the offset that it was written with.
pub const UTC: &str = "@utc";
/// `@whole(value)` checks the argument of `duration`. The crate would read `1h 30m` as far as it can, and drop the rest.
pub const WHOLE_DURATION: &str = "@whole";

/// The arguments of a call. A method's receiver is the first.
type Args<'b, 'v> = Vec<CowVal<'b, 'v>>;
/// What a call gives.
type Called<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub fn environment() -> Env {
    let mut env = Env::stdlib();
    let large = || LargeInteger::cel_type().to_owned();
    // The first overload that fits is used, so the first three replace those of the lists extension. Its `sort` refuses
    // [1, 2.5], which is what JSON's numbers look like here, and its `distinct` takes quadratic time.
    let methods: [(&str, Type, Vec<Type>, Function); _] = [
        ("sort", DYN_TYPE, vec![], lists::sort),
        ("@sortByAssociatedKeys", DYN_TYPE, vec![LIST_TYPE], lists::sort),
        ("distinct", DYN_TYPE, vec![], lists::distinct),
        ("isSorted", LIST_TYPE, vec![], lists::is_sorted),
        ("sum", LIST_TYPE, vec![], lists::sum),
        ("min", LIST_TYPE, vec![], lists::min),
        ("max", LIST_TYPE, vec![], lists::max),
        ("first", LIST_TYPE, vec![], lists::first),
        ("last", LIST_TYPE, vec![], lists::last),
        ("indexOf", LIST_TYPE, vec![DYN_TYPE], lists::index_of),
        ("lastIndexOf", LIST_TYPE, vec![DYN_TYPE], lists::last_index_of),
        ("keys", MAP_TYPE, vec![], lists::keys),
        ("values", MAP_TYPE, vec![], lists::values),
        ("merge", MAP_TYPE, vec![MAP_TYPE], lists::merge),
        ("format", TIMESTAMP_TYPE, vec![STRING_TYPE], time::format),
        ("format", TIMESTAMP_TYPE, vec![STRING_TYPE, STRING_TYPE], time::format),
    ];
    let functions: [(&str, Vec<Type>, Function); _] = [
        ("sets.contains", vec![LIST_TYPE, LIST_TYPE], lists::contains),
        ("sets.intersects", vec![LIST_TYPE, LIST_TYPE], lists::intersects),
        ("sets.equivalent", vec![LIST_TYPE, LIST_TYPE], lists::equivalent),
        ("json.encode", vec![DYN_TYPE], text::json_encode),
        ("json.decode", vec![STRING_TYPE], text::json_decode),
        ("base64.encode", vec![STRING_TYPE], text::base64_encode),
        ("sha256", vec![STRING_TYPE], text::sha256),
        ("sha256", vec![BYTES_TYPE], text::sha256),
        ("urlEncode", vec![STRING_TYPE], text::url_encode),
        ("urlDecode", vec![STRING_TYPE], text::url_decode),
        // JSON's 2.0 is an int here, and must not fail where 2.5 works.
        ("math.ceil", vec![INT_TYPE], as_double),
        ("math.floor", vec![INT_TYPE], as_double),
        ("math.round", vec![INT_TYPE], as_double),
        ("math.trunc", vec![INT_TYPE], as_double),
        ("double", vec![large()], as_double),
        ("string", vec![large()], text::json_encode),
        ("@<", vec![DYN_TYPE, DYN_TYPE], |args| compare(args, Ordering::is_lt)),
        ("@<=", vec![DYN_TYPE, DYN_TYPE], |args| compare(args, Ordering::is_le)),
        ("@>", vec![DYN_TYPE, DYN_TYPE], |args| compare(args, Ordering::is_gt)),
        ("@>=", vec![DYN_TYPE, DYN_TYPE], |args| compare(args, Ordering::is_ge)),
        (UTC, vec![DYN_TYPE], time::to_utc),
        (WHOLE_DURATION, vec![DYN_TYPE], time::check_duration),
    ];
    let clash = "no two functions have the same name and types";
    for (id, (name, receiver, args, function)) in methods.into_iter().enumerate() {
        env.add_member_overload(name, &format!("method {id}"), receiver, args, function).expect(clash);
    }
    for (id, (name, args, function)) in functions.into_iter().enumerate() {
        env.add_overload(name, &format!("function {id}"), args, function).expect(clash);
    }
    for extension in [extensions::strings, extensions::math, extensions::encoders, extensions::lists] {
        env.add_extension(extension).expect(clash);
    }
    env
}

/// An argument as the type that its function takes.
fn arg<'a, 'v, T: FromVal<'a, 'v> + Val>(args: &'a [CowVal<'_, 'v>], at: usize) -> Result<&'a T, ExecutionError> {
    let value = args[at].as_ref();
    value.downcast_ref().ok_or_else(|| ExecutionError::UnexpectedType {
        got: value.get_type().name().to_owned(),
        want: T::cel_type().name().to_owned(),
    })
}

fn as_double<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let double = number::as_double(args[0].as_ref());
    Ok(CowVal::owned(CelDouble::from(double.ok_or_else(|| ExecutionError::function_error("double", "not a number"))?)))
}

fn compare<'b, 'v>(args: Args<'b, 'v>, holds: fn(Ordering) -> bool) -> Called<'b, 'v> {
    Ok(CowVal::owned(CelBool::from(holds(number::compare(args[0].as_ref(), args[1].as_ref())?))))
}
