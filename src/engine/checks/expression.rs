//! Checks one expression: its calls, the fields that it reads, and what it compares them with.

use cel::common::ast::operators::{
    ADD, CONDITIONAL, EQUALS, GREATER, GREATER_EQUALS, IN, INDEX, LESS, LESS_EQUALS, LOGICAL_AND, LOGICAL_OR,
    NOT_EQUALS, SUBSTRACT,
};
use serde_json::Value;

use super::{Gravity, KnownParams, SpecReview, fields, functions, shapes::Shape};
use crate::{
    api::text,
    engine::expr::{Expr, FieldAccess, Syntax},
};

/// How many params are searched for one with a similar name.
const MAX_CANDIDATES: usize = 1000;

/// A field that an expression reads from something that does not have it.
pub struct AbsentField<'a> {
    pub path: String,
    pub name: String,
    pub gravity: Gravity,
    of: Shape<'a>,
}

impl AbsentField<'_> {
    pub fn is_param(&self) -> bool {
        matches!(self.of, Shape::Params(_))
    }

    pub fn problem(&self) -> String {
        let name = text::excerpt(&self.name, 64);
        if let Shape::Params(params) = self.of {
            let meant = text::nearest(&name, params.keys().take(MAX_CANDIDATES).map(String::as_str));
            return match (meant, self.gravity) {
                (Some(meant), _) => format!("spec.params has no {name:?}; did you mean {meant:?}?"),
                (None, Gravity::NoDefault) => format!("the param {name:?} has no default, so each run must set it"),
                (None, _) => format!("spec.params has no {name:?}; add it there, or read it with .? and orValue"),
            };
        }
        let (noun, known) = self.of.fields().unwrap_or_default();
        let meant = text::nearest(&name, known.iter().copied()).map(|meant| format!("did you mean {meant:?}?"));
        let all = || Some(format!("it has {}", known.join(", "))).filter(|_| !known.is_empty());
        let cure = meant.or_else(|| self.of.advice(&name)).or_else(all).unwrap_or("leave that out".to_owned());
        format!("{noun} has no field {name:?}; {cure}")
    }
}

/// The state of one walk over an expression.
pub struct ExprChecker<'c, 'a> {
    review: &'c mut SpecReview<'a>,
    path: &'c str,
    /// The step that holds the expression, and the field's path inside it.
    step: &'a Value,
    field: &'c str,
    /// The variables of the macros that the walk is inside.
    bound: Vec<(&'c str, Shape<'a>)>,
    /// How many conditions or loops decide whether the part that the walk is in is evaluated.
    branches: usize,
    /// Comparisons with a word that the value never is, and whether there is also one with a word that it may be.
    wrong_words: Vec<(&'c str, &'static str, &'static [&'static str])>,
    has_right_word: bool,
}

impl<'c, 'a> ExprChecker<'c, 'a> {
    pub(super) fn check(review: &'c mut SpecReview<'a>, expr: &'c Expr) {
        let path = expr.path();
        let (step, field) = fields::split(path);
        let step = review.by_path.get(step).copied().unwrap_or(&Value::Null);
        let mut checker = Self {
            review,
            path,
            step,
            field,
            bound: Vec::new(),
            branches: 0,
            wrong_words: Vec::new(),
            has_right_word: false,
        };
        let shape = checker.visit(&expr.syntax());
        checker.result(&shape);
        // `outcome in ["Failed", "Error"]` does what it should, despite the second word.
        let gravity = if checker.has_right_word { Gravity::Likely } else { Gravity::Certain };
        for (word, noun, words) in checker.wrong_words {
            checker.review.add(path, gravity, || {
                let cure = match text::nearest(word, words.iter().copied()) {
                    Some(meant) => format!("did you mean {meant:?}?"),
                    None if words.len() > 5 => "docs/executions.md lists the reasons".to_owned(),
                    None => format!("it is one of {}", words.join(", ")),
                };
                format!("{noun} is never {:?}; {cure}", text::excerpt(word, 64))
            });
        }
    }

    fn report(&mut self, gravity: Gravity, problem: impl FnOnce() -> String) {
        self.review.add(self.path, gravity, problem);
    }

    fn result(&mut self, shape: &Shape) {
        let Some((noun, _)) = shape.fields() else { return };
        if fields::is_condition(self.field) {
            self.report(Gravity::Certain, || {
                format!("this must give true or false, but gives {noun}; compare it with ==")
            });
        } else if self.field == "forEach.items" && !matches!(shape, Shape::List(_)) {
            self.report(Gravity::Certain, || {
                format!("this must give a list, but gives {noun}; write it like params.names or lists.range(3)")
            });
        }
    }

    fn visit(&mut self, syntax: &Syntax<'c>) -> Shape<'a> {
        match syntax {
            Syntax::Text(_) => Shape::Text,
            Syntax::Int => Shape::Int,
            Syntax::Bool => Shape::Bool,
            Syntax::Variable(name) => self.variable(name),
            Syntax::Field { of, name, access } => {
                let of = self.visit(of);
                let shape = self.read_field(of, name, *access);
                if *access == FieldAccess::Required { shape } else { Shape::Unknown }
            }
            Syntax::Call { name, is_method, args } => self.call(name, *is_method, args),
            Syntax::List(items) => {
                self.visit_all(items);
                Shape::List(Box::new(Shape::Unknown))
            }
            Syntax::Loop { over, variable, body } => {
                let item = match self.visit_all(over).into_iter().next() {
                    Some(Shape::List(item)) => *item,
                    _ => Shape::Unknown,
                };
                self.bound.push((variable, item));
                self.visit_branches(body);
                self.bound.pop();
                Shape::Unknown
            }
            Syntax::Other(parts) => {
                self.visit_all(parts);
                Shape::Unknown
            }
        }
    }

    fn visit_all(&mut self, parts: &[Syntax<'c>]) -> Vec<Shape<'a>> {
        parts.iter().map(|part| self.visit(part)).collect()
    }

    fn visit_branches(&mut self, parts: &[Syntax<'c>]) {
        self.branches += 1;
        self.visit_all(parts);
        self.branches -= 1;
    }

    fn variable(&mut self, name: &str) -> Shape<'a> {
        if let Some((_, shape)) = self.bound.iter().rfind(|(bound, _)| *bound == name) {
            return shape.clone();
        }
        match (name, self.review.params) {
            ("params", KnownParams::All(params) | KnownParams::Defaults(params)) => Shape::Params(params),
            ("steps", _) => Shape::Steps,
            ("execution", _) => Shape::Execution,
            ("response", _) => Shape::Response,
            ("result", _) => Shape::SqlResult,
            ("event", _) => Shape::Event,
            ("request", _) => Shape::Request,
            ("index", _) => Shape::Int,
            ("output", _) if self.field != "undo.failIf" => Shape::output_of(self.step),
            _ => {
                if functions::is_namespace(name) {
                    self.report(Gravity::Certain, || {
                        format!("{name:?} is not a variable; it only begins the names of functions")
                    });
                }
                Shape::Unknown
            }
        }
    }

    fn read_field(&mut self, of: Shape<'a>, name: &str, access: FieldAccess) -> Shape<'a> {
        if access != FieldAccess::Required {
            self.review.tested.insert(name.to_owned());
        }
        let gravity = match (&of, of.fields()) {
            (Shape::Steps, _) => {
                if access == FieldAccess::Optional {
                    self.optional_step(name);
                }
                return Shape::Step(self.review.by_name.get(name).copied().unwrap_or(&Value::Null));
            }
            (Shape::Params(params), _) => match (params.get(name), self.review.params) {
                (Some(Value::Object(inner)), KnownParams::All(_)) => return Shape::Params(inner),
                (Some(Value::String(_) | Value::Array(_)), _) => return Shape::SizedParam,
                (Some(_), _) => return Shape::Unknown,
                (None, KnownParams::All(_)) if self.is_sure_to_be_evaluated() => Gravity::Certain,
                (None, KnownParams::All(_)) => Gravity::Likely,
                (None, _) => Gravity::NoDefault,
            },
            (Shape::SizedParam, _) if name == "length" => {
                let gravity = if self.branches == 0 { Gravity::Certain } else { Gravity::Likely };
                self.report(gravity, || "a string or a list has no field \"length\"; use size(x)".to_owned());
                return Shape::Unknown;
            }
            (Shape::Headers, _) => {
                if name.chars().any(|c| c.is_ascii_uppercase()) {
                    let gravity = if self.review.tested.contains(name) { Gravity::Likely } else { Gravity::Certain };
                    self.report(gravity, || {
                        format!("the names of headers are in lower case; write {:?}", name.to_lowercase())
                    });
                }
                return Shape::Text;
            }
            (_, Some((_, known))) if known.contains(&name) => {
                if of == Shape::Execution && name == "outcome" && !self.comes_after_all_steps() {
                    self.report(Gravity::Likely, || {
                        "execution.outcome is null here; move this step to finally".to_owned()
                    });
                }
                return of.field(name);
            }
            (_, Some(_)) => Gravity::Certain,
            (_, None) => return Shape::Unknown,
        };
        self.review.absent.push(AbsentField { path: self.path.to_owned(), name: name.to_owned(), gravity, of });
        Shape::Unknown
    }

    /// The plan refuses `steps.NAME` for a step that is out of reach. It lets `steps.?NAME` pass, which never has a value.
    fn optional_step(&mut self, name: &str) {
        // The steps may come from a template, which is not at hand.
        if !self.review.by_path.contains_key("spec.steps[0]") {
            return;
        }
        let shown = text::excerpt(name, 64);
        if !self.review.by_name.contains_key(name) {
            self.report(Gravity::Likely, || format!("no step is named {shown:?}, so this never has a value"));
        } else if !self.comes_after_all_steps() && !self.review.ancestors(self.step).contains(name) {
            self.report(Gravity::Likely, || {
                format!("this never has a value, even if step {shown:?} has run; add it to this step's needs")
            });
        }
    }

    /// Whether the expression is evaluated only when all of `spec.steps` have ended.
    fn comes_after_all_steps(&self) -> bool {
        self.path.starts_with("spec.finally") || self.path == "spec.output" || self.field.starts_with("undo.")
    }

    /// A run does well without a param that only a skipped step would read. Any `when` may skip any step after it.
    fn is_sure_to_be_evaluated(&self) -> bool {
        let is_this_when = |step: &Value| self.field == "when" && std::ptr::eq(step, self.step);
        let may_skip = |step: &&Value| step["when"].is_string() && !is_this_when(step);
        let is_for_failures = self.field.starts_with("undo.") || self.field == "retry.if";
        self.branches == 0 && !is_for_failures && !self.review.by_path.values().any(may_skip)
    }

    fn call(&mut self, name: &str, is_method: Option<bool>, args: &[Syntax<'c>]) -> Shape<'a> {
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) && is_method != Some(true) {
            return self.operator(name, args);
        }
        let (name, is_method, args) = match (is_method, args) {
            (Some(true), [Syntax::Variable(namespace), rest @ ..])
                if functions::is_namespace(namespace) && self.bound.iter().all(|(bound, _)| bound != namespace) =>
            {
                (format!("{namespace}.{name}"), false, rest)
            }
            _ => (name.to_owned(), is_method.unwrap_or(!name.contains('.')), args),
        };
        let count = args.len().saturating_sub(usize::from(is_method));
        // A macro leaves calls with an @ in their names.
        if !name.contains('@') && !functions::accepts(&name, is_method, count) {
            self.report(Gravity::Certain, || functions::problem(&name, is_method, count));
        }
        let example = match name.as_str() {
            "duration" => Some("90s or 48h, since hours are the largest unit"),
            "timestamp" => Some("2030-01-31T09:00:00Z"),
            _ => None,
        };
        if let (Some(example), [Syntax::Text(written)]) = (example, args)
            && Expr::cannot_convert(&name, written)
        {
            self.report(Gravity::Certain, || {
                format!("{:?} is not a {name}; write it like {example}", text::excerpt(written, 64))
            });
        }
        if let [_, Syntax::Text(second), ..] = args {
            self.second_argument(&name, second);
        }
        self.visit_all(args);
        Shape::Unknown
    }

    /// Checks a pattern or a layout that is written out.
    fn second_argument(&mut self, function: &str, written: &str) {
        let shown = || text::excerpt(written, 64);
        if let Some(problem) = Expr::pattern_problem(function, written) {
            self.report(Gravity::Certain, || format!("{:?} is not a regular expression: {problem}", shown()));
        }
        if function == "format" && !written.contains('%') {
            self.report(Gravity::Certain, || {
                format!(
                    "{:?} is not a layout; write one like '%Y-%m-%d' for a timestamp, or a list for a string",
                    shown()
                )
            });
        }
    }

    fn operator(&mut self, name: &str, args: &[Syntax<'c>]) -> Shape<'a> {
        if let (LOGICAL_AND | LOGICAL_OR | CONDITIONAL, _) = (name, args) {
            // CEL passes over an error on either side of && and ||, if the other side decides the result.
            self.visit_branches(args);
            return Shape::Unknown;
        }
        let shapes = self.visit_all(args);
        let ([left, right], [left_shape, right_shape]) = (args, shapes.as_slice()) else { return Shape::Unknown };
        let is_text = |item: &Syntax| matches!(item, Syntax::Text(_));
        let mixes_types = match (name, right) {
            (IN, Syntax::List(items)) => *left_shape == Shape::Int && !items.is_empty() && items.iter().all(is_text),
            _ => shapes.contains(&Shape::Int) && shapes.iter().any(Shape::is_text),
        };
        match (name, left, right) {
            (ADD, ..) if mixes_types => {
                self.report(Gravity::Certain, || {
                    "a string and a number cannot be added; write string(number)".to_owned()
                });
            }
            (SUBSTRACT, Syntax::Field { name, .. }, _) if left_shape.is_text() => {
                self.report(Gravity::Certain, || {
                    format!("this subtracts from a string; write a name with a hyphen in brackets, like ['{name}-…']")
                });
            }
            (IN | EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, ..) if mixes_types => {
                // Beside another comparison, it may only be needless.
                self.report(if self.branches == 0 { Gravity::Certain } else { Gravity::Likely }, || {
                    "this compares a number with a string; leave out the quotes, or use int(text)".to_owned()
                });
            }
            (EQUALS | NOT_EQUALS, ..) => {
                self.compare(left_shape, right);
                self.compare(right_shape, left);
            }
            (IN, Syntax::Text(field), _) => drop(self.review.tested.insert((*field).to_owned())),
            (IN, _, Syntax::List(words)) => words.iter().for_each(|word| self.compare(left_shape, word)),
            (INDEX, ..) => match left_shape {
                Shape::List(item) => return (**item).clone(),
                Shape::Steps => return Shape::Step(&Value::Null),
                _ => {}
            },
            _ => {}
        }
        Shape::Unknown
    }

    fn compare(&mut self, shape: &Shape, other: &Syntax<'c>) {
        let (Shape::Word(noun, words), Syntax::Text(word)) = (shape, other) else { return };
        // A step that has succeeded has an empty reason.
        if words.contains(word) || word.is_empty() {
            self.has_right_word = true;
        } else {
            self.wrong_words.push((word, noun, words));
        }
    }
}
