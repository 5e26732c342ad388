//! Checks what a schema cannot, and compiles an Execution's steps into the form that `decide` runs.

use std::collections::{BTreeSet, HashMap};

use super::{
    expr::{Expr, Template},
    request::Http,
};
use crate::api::{Duration, EventStep, Step};

/// A fault in a spec, with the path of its field.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct InvalidSpec {
    path: String,
    problem: String,
}

impl InvalidSpec {
    pub(super) fn new(path: &str, problem: impl Into<String>) -> Self {
        Self { path: path.to_owned(), problem: problem.into() }
    }
}

/// An Execution's steps, checked and compiled. Steps are known by their position in the spec.
#[derive(Debug)]
pub struct Plan {
    pub(super) steps: Vec<Planned>,
    /// Every step, each after all that it needs.
    pub(super) order: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Planned {
    pub needs: Vec<usize>,
    pub when: Option<Expr>,
    pub fail_if: Option<Expr>,
    pub continue_on_error: bool,
    pub action: Action,
    /// What its expressions read, so that nothing else need be copied into their scope.
    pub reads_params: bool,
    pub reads_steps: BTreeSet<usize>,
}

#[derive(Debug)]
pub(super) enum Action {
    Http(Box<Http>),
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
    pub fn compile(steps: &[Step]) -> Result<Self, InvalidSpec> {
        let graph = Graph::new(steps)?;
        let steps = steps.iter().enumerate().map(|(index, step)| compile_step(index, step, &graph));
        Ok(Self { steps: steps.collect::<Result<_, _>>()?, order: graph.order })
    }
}

struct Graph<'a> {
    positions: HashMap<&'a str, usize>,
    needs: Vec<Vec<usize>>,
    /// For each step, all that it needs, directly or not.
    ancestors: Vec<BTreeSet<usize>>,
    order: Vec<usize>,
}

impl<'a> Graph<'a> {
    fn new(steps: &'a [Step]) -> Result<Self, InvalidSpec> {
        let mut positions = HashMap::new();
        for (index, step) in steps.iter().enumerate() {
            if let Some(first) = positions.insert(step.name.as_str(), index) {
                let problem = format!("{:?} is also the name of spec.steps[{first}]; rename one", step.name);
                return Err(InvalidSpec::new(&format!("spec.steps[{index}].name"), problem));
            }
        }
        let needs = steps.iter().enumerate().map(|(index, step)| {
            let position = |(at, name): (usize, &String)| {
                let path = || format!("spec.steps[{index}].needs[{at}]");
                positions.get(name.as_str()).copied().ok_or_else(|| InvalidSpec::new(&path(), no_such_step(name)))
            };
            step.needs.iter().enumerate().map(position).collect()
        });
        let needs = needs.collect::<Result<_, _>>()?;
        let mut graph = Self { positions, needs, ancestors: vec![BTreeSet::new(); steps.len()], order: Vec::new() };
        for index in 0..steps.len() {
            graph.visit(index, &mut Vec::new()).map_err(|cycle| {
                let names: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|step| steps[*step].name.as_str()).collect();
                let problem = format!("the steps need each other in a cycle ({}); remove one need", names.join(" -> "));
                InvalidSpec::new(&format!("spec.steps[{}].needs", cycle[0]), problem)
            })?;
        }
        Ok(graph)
    }

    /// Puts `step` in the order after all that it needs, or gives the cycle that prevents it.
    fn visit(&mut self, step: usize, path: &mut Vec<usize>) -> Result<(), Vec<usize>> {
        if let Some(start) = path.iter().position(|on_path| *on_path == step) {
            return Err(path.split_off(start));
        }
        if self.order.contains(&step) {
            return Ok(());
        }
        path.push(step);
        let mut ancestors = BTreeSet::new();
        for need in self.needs[step].clone() {
            self.visit(need, path)?;
            ancestors.insert(need);
            ancestors.extend(&self.ancestors[need]);
        }
        path.pop();
        self.ancestors[step] = ancestors;
        self.order.push(step);
        Ok(())
    }
}

fn no_such_step(name: &str) -> String {
    format!("no step is named {name:?}")
}

/// Compiles an optional field of bare CEL.
pub(super) fn optional(source: &Option<String>, path: &str, field: &str) -> Result<Option<Expr>, InvalidSpec> {
    source.as_deref().map(|source| Expr::compile(source, &format!("{path}.{field}"))).transpose()
}

fn compile_step(index: usize, step: &Step, graph: &Graph) -> Result<Planned, InvalidSpec> {
    let path = format!("spec.steps[{index}]");
    let action = match (&step.http, &step.event, step.sleep) {
        (Some(http), None, None) => Action::Http(Box::new(Http::compile(http, &format!("{path}.http"))?)),
        (None, Some(event), None) => Action::Event(compile_event(event, &format!("{path}.event"))?),
        (None, None, Some(duration)) => Action::Sleep(duration),
        _ => return Err(InvalidSpec::new(&path, "a step needs exactly one of http, event and sleep")),
    };
    let misplaced = [
        ("timeout", step.timeout.is_some() && step.sleep.is_some(), "a sleep has no timeout"),
        ("policy", step.policy.is_some() && step.http.is_none(), "only an http step has a policy"),
        ("retry", step.retry.is_some() && step.http.is_none(), "only an http step is retried"),
        (
            "retry",
            step.retry.is_some() && step.http.as_ref().is_some_and(|http| http.until.is_some()),
            "until already repeats a failed call",
        ),
    ];
    if let Some((field, _, problem)) = misplaced.into_iter().find(|(_, is_misplaced, _)| *is_misplaced) {
        return Err(InvalidSpec::new(&format!("{path}.{field}"), format!("{problem}; leave it out")));
    }
    let (when, fail_if) = (optional(&step.when, &path, "when")?, optional(&step.fail_if, &path, "failIf")?);

    let mut reads = StepReads { graph, index, params: false, steps: BTreeSet::new() };
    reads.add(&when, None)?;
    reads.add(&fail_if, Some("output"))?;
    match &action {
        Action::Http(http) => {
            reads.add(http.request_exprs(), None)?;
            reads.add([&http.success_if, &http.until, &http.output].into_iter().flatten(), Some("response"))?;
        }
        Action::Event(wanted) => {
            reads.add(wanted.type_.iter().flat_map(Template::exprs), None)?;
            reads.add(&wanted.match_, Some("event"))?;
        }
        Action::Sleep(_) => {}
    }
    Ok(Planned {
        needs: graph.needs[index].clone(),
        when,
        fail_if,
        continue_on_error: step.continue_on_error,
        action,
        reads_params: reads.params,
        reads_steps: reads.steps,
    })
}

fn compile_event(event: &EventStep, path: &str) -> Result<Wanted, InvalidSpec> {
    let type_ = event.type_.as_deref().map(|type_| Template::compile(type_, &format!("{path}.type"))).transpose()?;
    Ok(Wanted { type_, match_: optional(&event.match_, path, "match")? })
}

/// Gathers what one step's expressions read, and refuses what is out of their scope.
struct StepReads<'a> {
    graph: &'a Graph<'a>,
    index: usize,
    params: bool,
    steps: BTreeSet<usize>,
}

impl StepReads<'_> {
    /// `own` is the variable that only this field has.
    fn add<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, own: Option<&str>) -> Result<(), InvalidSpec> {
        let in_scope: Vec<_> = ["params", "steps", "execution"].into_iter().chain(own).collect();
        let ancestors = &self.graph.ancestors[self.index];
        for expr in exprs {
            if let Some(unknown) = expr.reads.variables.iter().find(|name| !in_scope.contains(&name.as_str())) {
                return Err(expr.invalid(format!("{unknown:?} is not known here; use {}", in_scope.join(", "))));
            }
            for name in &expr.reads.steps {
                let step = self.graph.positions.get(name.as_str()).ok_or_else(|| {
                    expr.invalid(format!("{}; write a name with a hyphen as steps[\"a-b\"]", no_such_step(name)))
                })?;
                if !ancestors.contains(step) {
                    return Err(
                        expr.invalid(format!("step {name:?} may not have run yet; add it to this step's needs"))
                    );
                }
                self.steps.insert(*step);
            }
            self.steps.extend(ancestors.iter().filter(|_| expr.reads.any_step));
            self.params |= expr.reads.variables.contains("params");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workflow::simulation::on_operator_stack;

    fn refusal(steps: &str) -> String {
        let steps: Vec<Step> = serde_saphyr::from_str(steps).unwrap();
        on_operator_stack(|| Plan::compile(&steps).unwrap_err().to_string())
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
            ("[{name: a, retry: {}, event: {type: t}}]", "spec.steps[0].retry: only an http step"),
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
