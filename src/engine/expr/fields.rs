//! Which fields of a variable an expression names.

use cel::{
    IdedExpr,
    common::ast::{self, EntryExpr, LiteralValue},
};

use super::Expr;

impl Expr {
    /// The names in each `variable.name`, `variable.?name` and `variable["name"]`.
    pub fn fields_of(&self, variable: &str) -> Vec<&str> {
        let is_variable = |node: &IdedExpr| matches!(&node.expr, ast::Expr::Ident(name) if name == variable);
        let mut fields = Vec::new();
        let mut nodes = vec![&self.ast];
        while let Some(node) = nodes.pop() {
            match &node.expr {
                ast::Expr::Select(select) if is_variable(&select.operand) => fields.push(select.field.as_str()),
                ast::Expr::Select(select) => nodes.push(&select.operand),
                ast::Expr::Call(call) => match call.args.as_slice() {
                    [of, IdedExpr { expr: ast::Expr::Literal(LiteralValue::String(name)), .. }] if is_variable(of) => {
                        fields.push(name.inner())
                    }
                    args => nodes.extend(args.iter().chain(call.target.as_deref())),
                },
                ast::Expr::List(list) => nodes.extend(&list.elements),
                ast::Expr::Map(map) => nodes.extend(map.entries.iter().flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(_) => Vec::new(),
                })),
                ast::Expr::Comprehension(it) => {
                    nodes.extend([&it.iter_range, &it.accu_init, &it.loop_cond, &it.loop_step, &it.result])
                }
                _ => {}
            }
        }
        fields
    }
}
