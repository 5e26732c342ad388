//! JSON's numbers as CEL values, including whole numbers that are too large for CEL's own types.

use std::{any::Any, cmp::Ordering, sync::LazyLock};

use cel::{
    ExecutionError,
    common::{
        traits::Comparer,
        types::{CelDouble, CelInt, CelUInt, Type},
        value::{StaticVal, Val},
    },
};
use serde_json::Number;

static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("large_int"));

/// A whole number that fits neither an `int` nor a `uint`. It can be compared, converted and passed on.
#[derive(Clone, Debug)]
pub struct LargeInteger(pub String);

/// Every whole number is an `int`. The API server stores `1.0` as `1`, and a value must not change
/// its type between the reconcile that records it and the next.
pub fn from_number(number: &Number) -> Box<dyn Val> {
    let double = number.as_f64().unwrap_or(f64::NAN);
    let whole = (double.fract() == 0.0 && double.abs() < i64::MAX as f64).then_some(double as i64);
    match number.as_i64().or(whole) {
        Some(int) => Box::new(CelInt::from(int)),
        None => Box::new(CelDouble::from(double)),
    }
}

/// The value of a whole number that does not fit an `int`.
pub fn from_digits(digits: &str) -> Box<dyn Val> {
    match digits.parse::<u64>() {
        Ok(uint) => Box::new(CelUInt::from(uint)),
        Err(_) => Box::new(LargeInteger(digits.to_owned())),
    }
}

/// The order of two values. CEL's own numbers do not know [`LargeInteger`], so it is asked whichever side it is on.
pub fn compare(left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    let order = match right.downcast_ref::<LargeInteger>() {
        Some(large) => large.compare(left).ok().map(Ordering::reverse),
        None => left.as_comparer().and_then(|left| left.compare(right).ok()),
    };
    order.ok_or_else(|| incomparable(left, right))
}

fn incomparable(left: &dyn Val, right: &dyn Val) -> ExecutionError {
    let [left, right] = [left.get_type().name(), right.get_type().name()];
    ExecutionError::function_error("comparison", format!("values of the types {left} and {right} have no order"))
}

/// Any kind of number as a double, which may round it.
pub fn as_double(value: &dyn Val) -> Option<f64> {
    let int = || value.downcast_ref::<CelInt>().map(|int| *int.inner() as f64);
    let uint = || value.downcast_ref::<CelUInt>().map(|uint| *uint.inner() as f64);
    let large = || value.downcast_ref::<LargeInteger>()?.0.parse().ok();
    value.downcast_ref::<CelDouble>().map(|double| *double.inner()).or_else(int).or_else(uint).or_else(large)
}

impl Comparer for LargeInteger {
    fn compare(&self, other: &dyn Val) -> Result<Ordering, ExecutionError> {
        let away_from_zero = match other.downcast_ref::<Self>() {
            Some(Self(other)) if other.starts_with('-') == self.0.starts_with('-') => {
                (self.0.len(), &self.0).cmp(&(other.len(), other))
            }
            Some(_) => Ordering::Greater,
            None if other.downcast_ref::<CelInt>().is_some() || other.downcast_ref::<CelUInt>().is_some() => {
                Ordering::Greater
            }
            None => {
                let order = as_double(other).and_then(|other| as_double(self)?.partial_cmp(&other));
                return order.ok_or_else(|| incomparable(self, other));
            }
        };
        Ok(if self.0.starts_with('-') { away_from_zero.reverse() } else { away_from_zero })
    }
}

impl Val for LargeInteger {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &TYPE
    }

    fn as_comparer(&self) -> Option<&dyn Comparer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| other.0 == self.0)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for LargeInteger {}
