//! Recognises conditions like `event.data.order == item`, so that a search can pass over most candidates without
//! evaluating the condition for each. Otherwise N items that search N events would take N × N evaluations.

use cel::common::{
    ast::{Expr as Node, operators},
    types::{CelInt, CelString},
    value::Val,
};

use super::{ENV, Expr, MAX_NESTING, Scope};

/// The two sides of a condition `A == B`, where one side reads nothing but the candidate, and the other does not read it.
#[derive(Debug)]
pub struct Equality {
    pub of_candidate: Expr,
    pub wanted: Expr,
}

/// The value of one side of an [`Equality`]. If both sides have one and they differ, the condition is false.
#[derive(Clone, Debug, PartialEq)]
pub enum EqualityKey {
    Text(std::sync::Arc<str>),
    Whole(i64),
}

impl Equality {
    /// `source` has been compiled before, and `candidate` is the name of the variable that holds each candidate.
    pub fn find(source: &str, candidate: &str) -> Option<Self> {
        let Node::Call(call) = ENV.parser().max_recursion_depth(MAX_NESTING).parse(source).ok()?.expr else {
            return None;
        };
        let [left, right] = <[_; 2]>::try_from(call.args).ok().filter(|_| call.func_name == operators::EQUALS)?;
        let mut sides = [Expr::from_ast(left, "").ok()?, Expr::from_ast(right, "").ok()?];
        sides.sort_by_key(|side| side.reads.variables.contains(candidate));
        let [wanted, of_candidate] = sides;
        let is_split =
            !wanted.reads.variables.contains(candidate) && of_candidate.reads.variables.iter().eq([candidate]);
        is_split.then_some(Self { of_candidate, wanted })
    }
}

impl Scope {
    /// Evaluates one side of an [`Equality`]. Returns `None` if it fails, or gives a value of another type, for which
    /// only the whole condition can tell.
    pub fn equality_key(&self, side: &Expr) -> Option<EqualityKey> {
        let key = |value: &dyn Val| {
            let text = value.downcast_ref::<CelString>().map(|text| EqualityKey::Text(text.inner().into()));
            Ok(text.or_else(|| value.downcast_ref::<CelInt>().map(|number| EqualityKey::Whole(*number.inner()))))
        };
        self.run(side, key).ok()?
    }
}
