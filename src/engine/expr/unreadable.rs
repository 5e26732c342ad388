//! A stand-in for data that is not there to be read, such as a body that was too large to keep.
//!
//! CEL hides errors in many places: `a.?b` gives no value, and `==` gives false. An expression must not carry on like
//! that without its data. So the stand-in notes that it was used, and the evaluation fails when it ends.

use std::{any::Any, cell::Cell, sync::Arc};

use cel::common::{
    traits::{Indexer, Iterable},
    types::{NULL_TYPE, Type},
    value::{BuiltinRef, Val},
};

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
