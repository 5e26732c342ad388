//! An expression as its author wrote it, without the calls that [`super::rewrite`] has put in.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{library, meter};

/// One part of an expression, with the parts inside it.
#[derive(Debug)]
pub enum Syntax<'a> {
    Text(&'a str),
    Int,
    Bool,
    Variable(&'a str),
    /// `of.name`, `of["name"]` or `of.?name`, or a test for the field with `has`.
    Field {
        of: Box<Self>,
        name: &'a str,
        access: FieldAccess,
    },
    /// A function or an operator. A method's receiver is its first argument. For a function that takes a regular
    /// expression, it is not known whether it was written as a method.
    Call {
        name: &'a str,
        is_method: Option<bool>,
        args: Vec<Self>,
    },
    List(Vec<Self>),
    /// A macro such as `map`. `variable` has its own meaning inside `body`, where it is an item of the first of `over`.
    Loop {
        over: Vec<Self>,
        variable: &'a str,
        body: Vec<Self>,
    },
    Other(Vec<Self>),
}

/// How a field is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldAccess {
    Required,
    Optional,
    /// Only whether it is there is asked.
    Test,
}

impl<'a> Syntax<'a> {
    pub(super) fn of(node: &'a IdedExpr) -> Self {
        match &node.expr {
            Expr::Literal(LiteralValue::String(text)) => Self::Text(text.inner()),
            Expr::Literal(LiteralValue::Int(_)) => Self::Int,
            Expr::Literal(LiteralValue::Boolean(_)) => Self::Bool,
            Expr::Ident(name) => Self::Variable(name),
            Expr::Select(select) => {
                let access = if select.test { FieldAccess::Test } else { FieldAccess::Required };
                Self::Field { of: Box::new(Self::of(&select.operand)), name: &select.field, access }
            }
            Expr::Call(call) => Self::of_call(call),
            Expr::List(list) => Self::List(Self::all(&list.elements)),
            Expr::Map(map) => Self::Other(Self::all(map.entries.iter().flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(_) => Vec::new(),
            }))),
            Expr::Comprehension(it) => Self::Loop {
                over: Self::all([&it.iter_range, &it.accu_init]),
                variable: if it.iter_var.starts_with('#') { &it.accu_var } else { &it.iter_var },
                body: Self::all([&it.loop_cond, &it.loop_step, &it.result]),
            },
            _ => Self::Other(Vec::new()),
        }
    }

    pub(super) fn fields_of(&self, variable: &str) -> Vec<&'a str> {
        let within = |parts: &[Self]| Vec::from_iter(parts.iter().flat_map(|part| part.fields_of(variable)));
        match self {
            Self::Field { of, name, .. } if matches!(**of, Self::Variable(own) if own == variable) => vec![name],
            Self::Field { of, .. } => of.fields_of(variable),
            Self::Call { args: parts, .. } | Self::List(parts) | Self::Other(parts) => within(parts),
            Self::Loop { over, variable: bound, .. } if *bound == variable => within(over),
            Self::Loop { over, body, .. } => [within(over), within(body)].concat(),
            Self::Text(_) | Self::Int | Self::Bool | Self::Variable(_) => Vec::new(),
        }
    }

    /// Whether it calls this function anywhere.
    pub fn calls(&self, function: &str) -> bool {
        let within = |parts: &[Self]| parts.iter().any(|part| part.calls(function));
        match self {
            Self::Field { of, .. } => of.calls(function),
            Self::Call { name, args, .. } => *name == function || within(args),
            Self::List(parts) | Self::Other(parts) => within(parts),
            Self::Loop { over, body, .. } => within(over) || within(body),
            Self::Text(_) | Self::Int | Self::Bool | Self::Variable(_) => false,
        }
    }

    /// Whether a field is selected from `variable.name`.
    pub fn reads_inside(&self, variable: &str, name: &str) -> bool {
        let any = |parts: &[Self]| parts.iter().any(|part| part.reads_inside(variable, name));
        match self {
            Self::Field { of, .. } => match &**of {
                Self::Field { of, name: own, .. } if matches!(**of, Self::Variable(root) if root == variable) => {
                    *own == name
                }
                of => of.reads_inside(variable, name),
            },
            Self::Call { args: parts, .. } | Self::List(parts) | Self::Other(parts) => any(parts),
            Self::Loop { over, variable: bound, body } => any(over) || (*bound != variable && any(body)),
            Self::Text(_) | Self::Int | Self::Bool | Self::Variable(_) => false,
        }
    }

    fn all(nodes: impl IntoIterator<Item = &'a IdedExpr>) -> Vec<Self> {
        nodes.into_iter().map(Self::of).collect()
    }

    fn of_call(call: &'a CallExpr) -> Self {
        let ordering = library::ORDERINGS.iter().find(|(_, own)| *own == call.func_name);
        let name = ordering.map_or(call.func_name.as_str(), |(operator, _)| operator);
        let mut args = Self::all(call.target.as_deref().into_iter().chain(&call.args));
        let field = |mut args: Vec<Self>, name, access| Self::Field { of: Box::new(args.remove(0)), name, access };
        match (name, args.as_mut_slice()) {
            (meter::WEIGH | meter::PAIR | meter::RANGE | meter::BUILD | library::UTC | library::WHOLE_DURATION, _) => {
                args.remove(0)
            }
            (meter::PATTERN, &mut [Self::Text(name), ..]) => {
                Self::Call { name, is_method: None, args: args.split_off(1) }
            }
            (operators::INDEX, &mut [_, Self::Text(name)]) => field(args, name, FieldAccess::Required),
            (operators::OPT_INDEX | operators::OPT_SELECT, &mut [_, Self::Text(name)]) => {
                field(args, name, FieldAccess::Optional)
            }
            _ => Self::Call { name, is_method: Some(call.target.is_some()), args },
        }
    }
}

/// For an expression that does not parse, a hint to end the message with, if it uses the syntax of another language.
pub(super) fn advice(source: &str) -> &'static str {
    let code: String = source.split(['\'', '"']).step_by(2).collect::<Vec<_>>().join(" ");
    let has_word = |words: &[&str]| code.split([' ', '(', ')', '\n']).any(|word| words.contains(&word));
    let has_lone = |sign: char, joins: &str| {
        let mut runs = code.split(|c| c != sign && !joins.contains(c));
        runs.any(|run| run.len() == 1 && run.starts_with(sign))
    };
    let hints = [
        (code.contains("{{"), "; inside an expression, leave out the {{ }}"),
        (code.contains("=>") || has_word(&["lambda", "for"]), "; write a loop like list.map(x, x.id)"),
        (code.contains("===") || code.contains("!==") || has_lone('=', "!<>"), "; compare with == or !="),
        (has_word(&["and", "or", "not", "AND", "OR", "NOT"]), "; write &&, || and ! for and, or and not"),
        (has_word(&["if", "else"]), "; write a choice like condition ? a : b"),
        (code.contains("??") || code.contains("?."), "; give a default like a.?b.orValue(c)"),
        (has_lone('|', ""), "; there are no pipes, so write a call like text.trim(), and || for or"),
        (code.contains('$') || code.trim_start().starts_with('.'), "; a variable is written like params.name"),
    ];
    hints.into_iter().find(|(applies, _)| *applies).map_or("", |(_, hint)| hint)
}
