//! Checks what a schema cannot, and compiles an Execution's steps into the form that `decide` runs.

mod needs;
mod reads;

use self::needs::Needs;
pub(super) use self::reads::Reads;
use super::{
    expr::{Expr, Template},
    steps::{http::Http, job::Job},
};
use crate::api::{Duration, EventStep, Step};

/// A fault in a spec, with the path of its field.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct InvalidSpec {
    pub path: String,
    pub problem: String,
}

impl InvalidSpec {
    pub fn new(path: &str, problem: impl Into<String>) -> Self {
        Self { path: path.to_owned(), problem: problem.into() }
    }
}

/// An Execution's steps, checked and compiled. Each is known by its position: those of `steps`, then those of `finally`.
#[derive(Debug)]
pub struct Plan {
    pub(super) steps: Vec<Planned>,
    /// The position at which `finally` begins, in `steps` and in `order`.
    pub(super) finally: usize,
    /// Every step, each after all that it needs.
    pub(super) order: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Planned {
    pub path: String,
    pub needs: Vec<usize>,
    pub when: Option<Expr>,
    pub items: Option<Expr>,
    pub fail_if: Option<Expr>,
    pub action: Action,
    /// What `when` and `items` read, and what the other expressions do. Nothing else is copied into their scopes.
    pub gate_reads: Reads,
    pub work_reads: Reads,
}

#[derive(Debug)]
pub(super) enum Action {
    Http(Box<Http>),
    Job(Job),
    Event(Wanted),
    Sleep(Duration),
}

/// Which event a step takes.
#[derive(Debug)]
pub(super) struct Wanted {
    pub type_: Option<Template>,
    pub match_: Option<Expr>,
}

impl Plan {
    pub fn compile((steps, finally): (&[Step], &[Step])) -> Result<Self, InvalidSpec> {
        let needs = Needs::new(steps, finally)?;
        let planned = steps.iter().chain(finally).enumerate().map(|(index, step)| compile_step(index, step, &needs));
        Ok(Self { steps: planned.collect::<Result<_, _>>()?, finally: steps.len(), order: needs.order })
    }
}

impl Action {
    pub fn http(&self) -> Option<&Http> {
        if let Self::Http(http) = self { Some(http) } else { None }
    }

    /// Whether it repeats its call at each poll.
    pub fn has_until(&self) -> bool {
        self.http().is_some_and(|http| http.until.is_some())
    }

    pub fn makes_calls(&self) -> bool {
        matches!(self, Self::Http(_) | Self::Job(_))
    }
}

/// Compiles an optional field of bare CEL.
pub(super) fn optional(source: &Option<String>, path: &str, field: &str) -> Result<Option<Expr>, InvalidSpec> {
    source.as_deref().map(|source| Expr::compile(source, &format!("{path}.{field}"))).transpose()
}

fn compile_step(index: usize, step: &Step, needs: &Needs) -> Result<Planned, InvalidSpec> {
    let path = needs.path(index);
    let action = compile_action(step, &path)?;
    let (when, fail_if) = (optional(&step.when, &path, "when")?, optional(&step.fail_if, &path, "failIf")?);
    let items = optional(&step.for_each.as_ref().map(|for_each| for_each.items.clone()), &path, "forEach.items")?;

    let (mut gate_reads, mut work_reads) = (Reads::default(), Reads::default());
    gate_reads.add(needs, index, when.iter().chain(&items), &[])?;
    let mut read = |exprs: Vec<&Expr>, own: Option<&str>| {
        let of_items = ["item", "index"].into_iter().filter(|_| items.is_some());
        work_reads.add(needs, index, exprs, &Vec::from_iter(of_items.chain(own)))
    };
    read(fail_if.iter().collect(), Some("output"))?;
    match &action {
        Action::Http(http) => {
            read(http.request_exprs().collect(), None)?;
            read([&http.success_if, &http.until, &http.output].into_iter().flatten().collect(), Some("response"))?;
        }
        Action::Job(job) => read(job.exprs(), None)?,
        Action::Event(wanted) => {
            read(wanted.type_.iter().flat_map(Template::exprs).collect(), None)?;
            read(wanted.match_.iter().collect(), Some("event"))?;
        }
        Action::Sleep(_) => {}
    }
    Ok(Planned { path, needs: needs.direct[index].clone(), when, items, fail_if, action, gate_reads, work_reads })
}

fn compile_action(step: &Step, path: &str) -> Result<Action, InvalidSpec> {
    let action = match (&step.http, &step.job, &step.event, step.sleep) {
        (Some(http), None, None, None) => Action::Http(Box::new(Http::compile(http, &format!("{path}.http"))?)),
        (None, Some(job), None, None) => Action::Job(Job::compile(job, &format!("{path}.job"))?),
        (None, None, Some(event), None) => Action::Event(compile_event(event, &format!("{path}.event"))?),
        (None, None, None, Some(duration)) => Action::Sleep(duration),
        _ => return Err(InvalidSpec::new(path, "a step needs exactly one of http, job, event and sleep")),
    };
    let misplaced = [
        ("timeout", step.timeout.is_some() && step.sleep.is_some(), "a sleep has no timeout"),
        ("policy", step.policy.is_some() && !action.makes_calls(), "only an http or job step has a policy"),
        ("retry", step.retry.is_some() && !action.makes_calls(), "only an http or job step is retried"),
        ("retry", step.retry.is_some() && action.has_until(), "until already repeats a failed call"),
    ];
    match misplaced.into_iter().find(|(_, is_misplaced, _)| *is_misplaced) {
        Some((field, _, problem)) => {
            Err(InvalidSpec::new(&format!("{path}.{field}"), format!("{problem}; leave it out")))
        }
        None => Ok(action),
    }
}

fn compile_event(event: &EventStep, path: &str) -> Result<Wanted, InvalidSpec> {
    let type_ = event.type_.as_deref().map(|type_| Template::compile(type_, &format!("{path}.type"))).transpose()?;
    Ok(Wanted { type_, match_: optional(&event.match_, path, "match")? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::ExecutionSpec, simulate::on_operator_stack};

    fn refusal(steps: &str) -> String {
        let spec: ExecutionSpec = serde_saphyr::from_str(&format!("steps: {steps}")).unwrap();
        on_operator_stack(|| Plan::compile((&spec.steps, &spec.finally)).unwrap_err().to_string())
    }

    #[test]
    fn each_fault_names_its_field() {
        for (steps, expected) in [
            (
                "[{name: a, sleep: 0}, {name: a, sleep: 0}]",
                r#"spec.steps[1].name: "a" is also the name of spec.steps[0]"#,
            ),
            ("[{name: a, needs: [b], sleep: 0}]", r#"spec.steps[0].needs[0]: no step is named "b""#),
            (
                "[{name: x, needs: [a], sleep: 0}, {name: a, needs: [b], sleep: 0}, {name: b, needs: [a], sleep: 0}]",
                "spec.steps[1].needs: the steps need each other in a cycle (a -> b -> a)",
            ),
            ("[{name: a, when: '1 +', sleep: 0}]", "spec.steps[0].when: the expression does not parse"),
            ("[{name: a, when: response.ok, sleep: 0}]", r#"spec.steps[0].when: "response" is not known here"#),
            ("[{name: a, when: steps.b.output, sleep: 0}]", r#"spec.steps[0].when: no step is named "b""#),
            (
                "[{name: a, sleep: 0}, {name: b, event: {match: steps.a.output}}]",
                r#"spec.steps[1].event.match: step "a" may not have run yet"#,
            ),
            ("[{name: a, retry: {}, event: {type: t}}]", "spec.steps[0].retry: only an http or job step"),
            ("[{name: a, sleep: 0}]\nfinally: [{name: a, sleep: 0}]", r#"spec.finally[0].name: "a" is also"#),
            (
                "[{name: a, sleep: 0}]\nfinally: [{name: b, needs: [a], sleep: 0}]",
                "spec.finally[0].needs[0]: finally runs",
            ),
            (
                "[{name: a, needs: [b], sleep: 0}]\nfinally: [{name: b, sleep: 0}]",
                "spec.steps[0].needs[0]: finally runs",
            ),
            (
                "[{name: a, when: item, forEach: {items: '[1]'}, sleep: 0}]",
                r#"spec.steps[0].when: "item" is not known"#,
            ),
            ("[{name: a, forEach: {items: '[1'}, sleep: 0}]", "spec.steps[0].forEach.items: "),
            (
                "[{name: fetch, sleep: 0}, {name: b, needs: [fecth], sleep: 0}]",
                r#"spec.steps[1].needs[0]: no step is named "fecth"; did you mean "fetch"?"#,
            ),
            ("[{name: a, http: {url: 'ftp://host'}}]", "spec.steps[0].http.url: "),
            ("[{name: a, http: {url: 'http://h', headers: {'a b': c}}}]", "spec.steps[0].http.headers.a b: "),
            (
                "[{name: a, http: {url: 'http://h', headers: {Content-Length: '1'}}}]",
                "spec.steps[0].http.headers.Content-Length: ",
            ),
            ("[{name: a, http: {url: 'http://h', body: {l: ['${{ x }}']}}}]", "spec.steps[0].http.body.l[0]: "),
        ] {
            let refusal = refusal(steps);
            assert!(refusal.starts_with(expected), "{refusal}");
        }
    }
}
