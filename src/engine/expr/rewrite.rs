//! Walks a parsed expression once: notes what it reads, and puts in the calls that charge the meter.

use std::mem;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{ExprReads, library, meter, patterns};

/// Names that CEL itself defines: types, and the namespaces of functions.
const BUILT_IN: &[&str] = &[
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
    "optional_type",
    "google",
    "base64",
    "json",
    "lists",
    "math",
    "optional",
    "regex",
    "sets",
    "strings",
];

/// The expression builds a protobuf message, which has no meaning here.
#[derive(Debug, thiserror::Error)]
#[error("messages cannot be built here; write a map")]
pub struct MessageLiteral;

pub fn instrument(ast: &mut IdedExpr) -> Result<ExprReads, MessageLiteral> {
    let mut walk = Instrumenter::default();
    walk.visit(ast)?;
    // The result is copied into JSON, and perhaps from there into a request.
    wrap(ast, meter::WEIGH, 2);
    Ok(walk.reads)
}

/// The state of one walk over an expression.
#[derive(Default)]
struct Instrumenter {
    reads: ExprReads,
    /// The variables of the macros that the walk is inside.
    bound: Vec<String>,
    nodes: usize,
}

impl Instrumenter {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), MessageLiteral> {
        self.nodes += 1;
        if let Some(step) = self.named_step(node) {
            self.reads.variables.insert("steps".to_owned());
            self.reads.steps.insert(step);
            return Ok(());
        }
        match &mut node.expr {
            Expr::Ident(name) if !self.bound.contains(name) && !BUILT_IN.contains(&name.as_str()) => {
                self.reads.any_step |= name == "steps";
                self.reads.variables.insert(name.clone());
            }
            Expr::Ident(_) => {}
            // A literal is copied like any other value, each time that a loop comes round to it.
            Expr::Literal(LiteralValue::String(text)) => self.nodes += text.len() / 32,
            Expr::Literal(LiteralValue::Bytes(bytes)) => self.nodes += bytes.len() / 32,
            Expr::Literal(_) => {}
            Expr::Select(select) => self.visit(&mut select.operand)?,
            Expr::Call(call) => self.call(call)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.copied(element))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.copied(&mut entry.key)?;
                        self.copied(&mut entry.value)?;
                    }
                }
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::Struct(_) | Expr::Unspecified => return Err(MessageLiteral),
        }
        Ok(())
    }

    fn named_step(&self, node: &IdedExpr) -> Option<String> {
        let (operand, name) = match &node.expr {
            Expr::Select(select) => (select.operand.as_ref(), select.field.as_str()),
            Expr::Call(call) if call.func_name == operators::INDEX => match call.args.as_slice() {
                [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(name)), .. }] => (operand, name.inner()),
                _ => return None,
            },
            _ => return None,
        };
        let is_steps = matches!(&operand.expr, Expr::Ident(root) if root == "steps" && !self.bound.contains(root));
        is_steps.then(|| name.to_owned())
    }

    /// A value that is read whole or copied.
    fn copied(&mut self, node: &mut IdedExpr) -> Result<(), MessageLiteral> {
        self.visit(node)?;
        let is_paid_for = match &node.expr {
            // The interpreter has fast paths that look for a macro's accumulator and its list, unwrapped.
            Expr::Ident(name) => {
                name.starts_with('@') || (BUILT_IN.contains(&name.as_str()) && !self.bound.contains(name))
            }
            Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => true,
            _ => false,
        };
        if !is_paid_for {
            wrap(node, meter::WEIGH, 1);
        }
        Ok(())
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), MessageLiteral> {
        self.redirect(call);
        let key = self.nodes * 2;
        let name = call.func_name.as_str();
        let mut operands: Vec<&mut IdedExpr> = call.target.as_deref_mut().into_iter().chain(&mut call.args).collect();
        for (position, operand) in operands.iter_mut().enumerate() {
            match (name, position) {
                (operators::INDEX | "size", 0) | (operators::CONDITIONAL, 1..) => self.visit(operand)?,
                _ => self.copied(operand)?,
            }
        }
        // These cost more than their operands weigh.
        match (name, operands.as_mut_slice()) {
            ("replace", [text, _, other, ..]) | ("join" | "indexOf" | "lastIndexOf", [text, other, ..]) => {
                wrap(text, meter::PAIR, key);
                wrap(other, meter::PAIR, key + 1);
            }
            ("split" | "format", [text, ..]) => wrap(text, meter::WEIGH, 32),
            ("range" | "decode", [IdedExpr { expr: Expr::Ident(namespace), .. }, source]) if namespace != "base64" => {
                wrap(source, meter::BUILD, 0)
            }
            ("duration", [text]) => replace_with_call(text, library::WHOLE_DURATION, None),
            (getter, [time]) if getter.starts_with("get") => replace_with_call(time, library::UTC, None),
            _ => {}
        }
        Ok(())
    }

    /// Turns a call that the crate would get wrong, or not meter, into one of our own function.
    fn redirect(&self, call: &mut CallExpr) {
        if let Some((_, own)) = library::ORDERINGS.iter().find(|(operator, _)| *operator == call.func_name) {
            call.func_name = (*own).to_owned();
            return;
        }
        let is_of_regex = matches!(call.target.as_deref(), Some(IdedExpr { expr: Expr::Ident(name), .. })
            if name == "regex" && !self.bound.contains(name));
        let name = if is_of_regex { format!("regex.{}", call.func_name) } else { call.func_name.clone() };
        if patterns::NAMES.contains(&name.as_str()) {
            let name = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(name.into())) };
            let text = call.target.take().filter(|_| !is_of_regex).map(|text| *text);
            call.args.splice(..0, [name].into_iter().chain(text));
            call.func_name = meter::PATTERN.to_owned();
        }
    }

    fn comprehension(&mut self, comprehension: &mut ComprehensionExpr) -> Result<(), MessageLiteral> {
        self.visit(&mut comprehension.iter_range)?;
        self.visit(&mut comprehension.accu_init)?;
        let outer = self.bound.len();
        let nodes_before = self.nodes;
        self.bound.extend([comprehension.iter_var.clone(), comprehension.accu_var.clone()]);
        self.visit(&mut comprehension.loop_cond)?;
        self.visit(&mut comprehension.loop_step)?;
        self.visit(&mut comprehension.result)?;
        self.bound.truncate(outer);
        wrap(&mut comprehension.iter_range, meter::RANGE, self.nodes - nodes_before);
        Ok(())
    }
}

/// Replaces `node` with `function(node, number)`.
fn wrap(node: &mut IdedExpr, function: &str, number: usize) {
    let number = IdedExpr { id: node.id, expr: Expr::Literal(LiteralValue::Int((number as i64).into())) };
    replace_with_call(node, function, Some(number));
}

fn replace_with_call(node: &mut IdedExpr, function: &str, second: Option<IdedExpr>) {
    let inner = IdedExpr { id: node.id, expr: mem::take(&mut node.expr) };
    let args = [inner].into_iter().chain(second).collect();
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}
