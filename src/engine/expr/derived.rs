//! Finds what an expression makes of one variable, apart from what it only puts beside that.

use cel::{
    IdedExpr,
    common::ast::{EntryExpr, Expr as Node, operators},
};
use serde_json::Value;

use super::{Expr, Scope, meter};

impl Scope {
    /// The values of those parts of the result that are computed from `variable`. In `{'a': f(x), 'b': 1}` that is only
    /// `f(x)`, and in `x == 1 ? 'on' : 'off'` there is none.
    pub fn made_of(&self, expr: &Expr, variable: &str) -> Vec<Value> {
        let parts = parts(&expr.ast).into_iter().filter_map(|part| Expr::from_ast(part.clone(), "").ok());
        // A part that fails is in a branch that is not taken.
        parts.filter(|part| part.reads.variables.contains(variable)).filter_map(|part| self.json(&part).ok()).collect()
    }
}

/// The parts that `node` passes on as they are, or else `node` itself.
fn parts(node: &IdedExpr) -> Vec<&IdedExpr> {
    let inner: Vec<&IdedExpr> = match &node.expr {
        Node::List(list) => list.elements.iter().collect(),
        Node::Map(map) => Vec::from_iter(map.entries.iter().flat_map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
            EntryExpr::StructField(_) => Vec::new(),
        })),
        Node::Call(call) => match (call.func_name.as_str(), call.target.as_deref(), call.args.as_slice()) {
            (meter::WEIGH, _, [value, _]) => vec![value],
            (operators::CONDITIONAL, _, [_, then, otherwise]) => vec![then, otherwise],
            ("merge", Some(map), [other]) => vec![map, other],
            ("encode", Some(IdedExpr { expr: Node::Ident(namespace), .. }), [value]) if namespace == "json" => {
                vec![value]
            }
            _ => return vec![node],
        },
        _ => return vec![node],
    };
    inner.into_iter().flat_map(parts).collect()
}
