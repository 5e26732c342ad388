//! A stand-in for data that is not there to be read, such as a body that was too large to keep.
//!
//! CEL hides errors in many places: `a.?b` gives no value, and `==` gives false. An expression must not carry on like
//! that without its data. So the stand-in notes that it was used, and the evaluation fails when it ends.

use std::{
    any::Any,
    cell::Cell,
    sync::{Arc, LazyLock},
};

use cel::{
    ExecutionError,
    common::{
        traits::{Container, Indexer, Iterable},
        types::{CelMap, NULL_TYPE, Type},
        value::{BuiltinRef, CowVal, StaticVal, Val},
    },
};

const MASKED: &str = "it reads a part of an output that held a Secret's value, and so is stored masked; \
    read only other parts, or take the value from the Secret";
static PARTIAL_MAP_TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("map with a Secret in a key"));

thread_local! {
    /// The message of the stand-in that the evaluation on this thread has used. The `cel` crate passes nothing to the
    /// methods of a value through which they could report it.
    static USED: Cell<Option<Arc<str>>> = const { Cell::new(None) };
}

/// The stand-in, with the message that says why the data is missing. Copying it is not a use, and all else is.
#[derive(Clone, Debug)]
pub struct Unreadable(pub Arc<str>);

/// Runs `work`, and also returns the message of an [`Unreadable`] that it used. An enclosing watch does not see that use.
pub fn watch<T>(work: impl FnOnce() -> T) -> (T, Option<Arc<str>>) {
    let outer = USED.take();
    let result = work();
    (result, USED.replace(outer))
}

impl Unreadable {
    /// The stand-in for a value that held a Secret.
    pub fn masked() -> Self {
        Self(MASKED.into())
    }

    fn used<T>(&self, result: T) -> T {
        USED.set(Some(self.0.clone()));
        result
    }
}

impl Val for Unreadable {
    fn get_type(&self) -> &Type {
        self.used(Self::cel_type())
    }

    fn cel_type() -> &'static Type {
        &NULL_TYPE
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        self.used(None)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> {
        self.used(None)
    }

    fn equals(&self, _: &dyn Val) -> bool {
        self.used(false)
    }

    // Each downcast goes through one of the next two.
    fn as_any(&self) -> Option<&dyn Any> {
        self.used(None)
    }

    fn as_builtin<'b, 'v>(&'b self) -> BuiltinRef<'b, 'v> {
        self.used(BuiltinRef::Other)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

/// What is left of a map in which some keys held a Secret. Its other fields can be read by name, and nothing else is known.
#[derive(Clone, Debug)]
pub struct PartialMap(pub Arc<CelMap<'static>>);

impl PartialMap {
    /// Fails the evaluation, which needs all of the map.
    pub fn used<T>(&self, result: T) -> T {
        Unreadable::masked().used(result)
    }
}

impl Indexer for PartialMap {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        // A key that is not there may be one of those that were masked.
        Indexer::get(&*self.0, key).map_err(|error| self.used(error))
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

impl Val for PartialMap {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &PARTIAL_MAP_TYPE
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> {
        self.used(None)
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.used(None)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        // It is certainly not null, or a string.
        other.as_indexer().is_some() && self.used(false)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl StaticVal for PartialMap {}
