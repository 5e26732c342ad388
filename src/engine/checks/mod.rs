//! Finds the mistakes in a spec that would otherwise show only halfway through a run, or never.
//!
//! [`Plan`] refuses what cannot run at all. What is found here does not stop a run, because a manifest with such a
//! mistake may have been working for a long time. `redrive validate` reports it, and the operator warns of it.

mod braces;
mod expression;
mod fields;
mod functions;
mod literals;
mod shapes;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use self::{
    expression::{AbsentField, ExprChecker},
    fields::FieldSyntax,
};
use super::{Expr, InvalidSpec, Plan, expr::Template, params::always_present};
use crate::api::{Step, text};

/// The reason of the Kubernetes Event by which the operator warns of mistakes.
pub const EVENT_REASON: &str = "SpecWarning";
/// Each suggestion takes a search, so the checks stop after this many mistakes.
const MAX_MISTAKES: usize = 1000;
/// The operator has room for only a few in its message.
const MAX_MISTAKES_IN_PLAN: usize = 10;

/// Something that is wrong in a spec, with the path of its field and the cure.
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    pub fault: InvalidSpec,
    pub gravity: Gravity,
    /// Whether it is a param that is missing, which can differ between the runs of one template.
    pub is_missing_param: bool,
}

/// How sure it is that a [`Mistake`] is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gravity {
    /// A template reads a param that has no default. That is fine if each run sets it.
    NoDefault,
    /// It may be meant, or may never be evaluated.
    Likely,
    /// It fails when it is evaluated, or cannot do what it says.
    Certain,
}

/// What is known of the params that a run will have.
#[derive(Clone, Copy)]
pub enum KnownParams<'a> {
    /// These and no others, as for an Execution.
    All(&'a Map<String, Value>),
    /// At least these, as for a template.
    Defaults(&'a Map<String, Value>),
    Unknown,
}

/// Checks the spec of an object as it was written, which need not fit its schema. An expression that does not compile is
/// a mistake too.
pub fn in_manifest(object: &Value) -> Vec<Mistake> {
    let spec = &object["spec"];
    let none = Map::new();
    let params = &always_present(spec["params"].as_object().unwrap_or(&none), spec["paramsSchema"].as_object());
    let params = match object["kind"].as_str() {
        Some("ExecutionTemplate") => KnownParams::Defaults(params),
        Some("Execution") if spec["template"].is_null() && spec["resumeFrom"].is_null() => KnownParams::All(params),
        _ => KnownParams::Unknown,
    };
    let mut review = SpecReview::new(spec, params, MAX_MISTAKES);
    review.numbers(spec, &spec["params"]);
    fields::visit(spec, &mut |path, syntax, mut source| {
        review.text(path, syntax, source);
        if syntax == FieldSyntax::Bare {
            review.source(path, source);
        }
        while let Some((_, expr, rest)) = Template::split_first(source).filter(|_| syntax == FieldSyntax::Template) {
            review.source(path, expr);
            source = rest;
        }
    });
    review.finish()
}

/// The same checks for steps that have compiled. It parses nothing again, since that is the costly part.
pub fn in_plan(plan: &Plan, (steps, finally): (&[Step], &[Step]), params: KnownParams) -> Vec<Mistake> {
    let spec = json!({"steps": steps, "finally": finally});
    let mut review = SpecReview::new(&spec, params, MAX_MISTAKES_IN_PLAN);
    if let KnownParams::All(params) | KnownParams::Defaults(params) = params {
        review.numbers(&spec, &params.clone().into());
    }
    plan.expressions().for_each(|expr| review.expression(expr));
    fields::visit(&spec, &mut |path, syntax, source| review.text(path, syntax, source));
    review.finish()
}

/// The mistakes as one message, the gravest first.
pub fn summary(mistakes: &[Mistake]) -> Option<String> {
    let mut mistakes = Vec::from_iter(mistakes);
    mistakes.sort_by_key(|mistake| std::cmp::Reverse(mistake.gravity));
    let all = Vec::from_iter(mistakes.iter().map(|mistake| mistake.fault.to_string())).join(" | ");
    match mistakes.len() {
        0 => None,
        1 => Some(all),
        _ => Some(format!("there are several warnings, which redrive validate lists: {all}")),
    }
}

/// What is known of one spec, and what has been found in it so far.
struct SpecReview<'a> {
    /// The steps by their paths, such as `spec.steps[0]`, and by their names.
    by_path: HashMap<String, &'a Value>,
    by_name: HashMap<&'a str, &'a Value>,
    /// What [`Self::ancestors`] has worked out, by the name of the step.
    ancestors: HashMap<&'a str, HashSet<&'a str>>,
    params: KnownParams<'a>,
    /// The fields that some expression asks for with `has`, `in` or `.?`. Their absence has been thought of.
    tested: HashSet<String>,
    /// These are judged last, when `tested` is complete.
    absent: Vec<AbsentField<'a>>,
    mistakes: Vec<Mistake>,
    limit: usize,
}

impl<'a> SpecReview<'a> {
    fn new(spec: &'a Value, params: KnownParams<'a>, limit: usize) -> Self {
        let by_path: HashMap<_, _> = fields::steps(spec).collect();
        let by_name = fields::steps(spec).filter_map(|(_, step)| Some((step["name"].as_str()?, step))).collect();
        let (ancestors, tested, absent, mistakes) = Default::default();
        Self { by_path, by_name, ancestors, params, tested, absent, mistakes, limit }
    }

    /// The names of the steps that this one needs, directly or not.
    fn ancestors(&mut self, step: &'a Value) -> &HashSet<&'a str> {
        self.ancestors.entry(step["name"].as_str().unwrap_or_default()).or_insert_with(|| {
            let (mut found, mut open) = (HashSet::new(), vec![step]);
            while let Some(step) = open.pop() {
                let needs = ["needs", "needsAny"].into_iter().filter_map(|field| step[field].as_array()).flatten();
                let new = needs.filter_map(Value::as_str).filter(|name| found.insert(*name));
                open.extend(new.filter_map(|name| self.by_name.get(name).copied()));
            }
            found
        })
    }

    fn source(&mut self, path: &str, source: &str) {
        match Expr::compile(source, path) {
            Ok(expr) => self.expression(&expr),
            Err(fault) => self.add(path, Gravity::Certain, || fault.problem),
        }
    }

    fn expression(&mut self, expr: &Expr) {
        ExprChecker::check(self, expr);
    }

    fn text(&mut self, path: &str, syntax: FieldSyntax, source: &str) {
        // An expression in a query is refused when its step is compiled.
        if let Some(problem) = braces::misuse(source, syntax).filter(|_| !path.ends_with(".sql.query")) {
            self.add(path, Gravity::Likely, || problem);
        }
        if syntax == FieldSyntax::Template
            && fields::split(path).1.trim_start_matches("undo.") == "http.url"
            && literals::lacks_scheme(source)
        {
            self.add(path, Gravity::Certain, || "a URL must begin with http:// or https://".to_owned());
        }
    }

    fn numbers(&mut self, spec: &Value, params: &Value) {
        for (mut path, value) in fields::steps(spec).chain([("spec.params".to_owned(), params)]) {
            literals::visit_rounded_numbers(value, &mut path, &mut |path, gravity| {
                self.add(path, gravity, || {
                    "Kubernetes rounds a number of 2^63 or more; write it in quotes, \
                    or as {\"redrive.dev/integer\": \"DIGITS\"} to send it as a number"
                        .to_owned()
                });
            });
        }
    }

    fn add(&mut self, path: &str, gravity: Gravity, problem: impl FnOnce() -> String) {
        if self.mistakes.len() < self.limit {
            let fault = InvalidSpec::new(path, text::message(&problem()));
            if self.mistakes.iter().all(|other| other.fault != fault) {
                self.mistakes.push(Mistake { fault, gravity, is_missing_param: false });
            }
        }
    }

    fn finish(mut self) -> Vec<Mistake> {
        let mut seen = HashSet::new();
        let mut absent = std::mem::take(&mut self.absent);
        absent.sort_by_key(|field| std::cmp::Reverse(field.gravity));
        for field in absent {
            let is_tested = self.tested.contains(&field.name);
            // A param is mended in one place, however often it is read.
            let place = if field.is_param() { String::new() } else { field.path.clone() };
            if !(field.is_param() && is_tested) && seen.insert((place, field.name.clone())) {
                let before = self.mistakes.len();
                self.add(&field.path, if is_tested { Gravity::Likely } else { field.gravity }, || field.problem());
                self.mistakes[before..].iter_mut().for_each(|added| added.is_missing_param = field.is_param());
            }
        }
        self.mistakes
    }
}
