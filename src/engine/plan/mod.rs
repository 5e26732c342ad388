//! Checks what a schema cannot, and compiles an Execution's steps into the form that `decide` runs.

mod needs;
mod reads;
mod survey;

use self::needs::Needs;
pub(super) use self::reads::StepReads;
use super::{
    DurationTemplate, InvalidSpec,
    data_schema::MAX_PATTERNS,
    expr::{Expr, Template},
    steps::Family,
};
use crate::api::{Concurrency, Execution, ExecutionTemplateSpec, Step};

/// An Execution's steps, checked and compiled. Each is known by its position: those of `steps`, those of `finally`, and
/// then the undos.
#[derive(Debug)]
pub struct Plan {
    pub(super) steps: Vec<PlannedStep>,
    /// The positions at which `finally` and the undos begin.
    pub(super) finally: usize,
    pub(super) undos: usize,
    /// Every step, each after all that it waits for: those of `steps`, the undos, and then those of `finally`.
    pub(super) order: Vec<usize>,
    /// `spec.output` and `spec.concurrency.key`, each with what it reads.
    pub(super) output: Option<(Expr, StepReads)>,
    pub(super) key: Option<(Template, StepReads)>,
}

/// The fields beside the steps that hold expressions.
#[derive(Clone, Copy, Default)]
pub struct RunFields<'a> {
    pub output: Option<&'a str>,
    pub concurrency: Option<&'a Concurrency>,
}

impl<'a> From<&'a Execution> for RunFields<'a> {
    fn from(execution: &'a Execution) -> Self {
        // The output may read steps, which are not known before the template and the source are.
        let output = execution.output().filter(|_| !execution.sections().0.is_empty());
        Self { output, concurrency: execution.concurrency() }
    }
}

impl<'a> From<&'a ExecutionTemplateSpec> for RunFields<'a> {
    fn from(template: &'a ExecutionTemplateSpec) -> Self {
        Self { output: template.output.as_deref(), concurrency: template.concurrency.as_ref() }
    }
}

/// One step, compiled. Other steps are named by their position.
#[derive(Debug)]
pub(super) struct PlannedStep {
    pub path: String,
    pub needs: Vec<usize>,
    pub needs_any: Vec<usize>,
    pub waits_for: Vec<usize>,
    /// Of a step, its undo; and of an undo, its step.
    pub undo: Option<usize>,
    pub undoes: Option<usize>,
    pub when: Option<Expr>,
    pub items: Option<Expr>,
    pub parallelism: Option<Expr>,
    pub timeout: Option<DurationTemplate>,
    pub deadline: Option<DurationTemplate>,
    pub fail_if: Option<Expr>,
    pub retry_if: Option<Expr>,
    pub family: Family,
    /// What the expressions read that are evaluated as the step starts, and what the others do. Nothing else is copied into their scopes.
    pub start_reads: StepReads,
    pub work_reads: StepReads,
}

impl Plan {
    /// The plan of these steps alone.
    pub fn compile(sections: (&[Step], &[Step])) -> Result<Self, InvalidSpec> {
        Self::with_fields(sections, RunFields::default())
    }

    pub fn of(execution: &Execution) -> Result<Self, InvalidSpec> {
        Self::with_fields(execution.sections(), execution.into())
    }

    pub fn of_template(template: &ExecutionTemplateSpec) -> Result<Self, InvalidSpec> {
        Self::with_fields((&template.steps, &template.finally), template.into())
    }

    pub fn with_fields((steps, finally): (&[Step], &[Step]), fields: RunFields) -> Result<Self, InvalidSpec> {
        let needs = Needs::new(steps, finally)?;
        let planned = compile_steps(steps, finally, &needs).collect::<Result<_, _>>()?;
        let output = fields.output.map(|source| compile_output(source, &needs)).transpose()?;
        let key = fields.concurrency.map(compile_key).transpose()?;
        Ok(Self { steps: planned, finally: steps.len(), undos: needs.undos(), order: needs.order, output, key })
    }

    pub(super) fn is_undo(&self, step: usize) -> bool {
        step >= self.undos
    }

    /// The step whose `forEach` gives this one its items: itself, or the step that it undoes.
    pub(super) fn source_of_items(&self, step: usize) -> Option<usize> {
        Some(self.steps[step].undoes.unwrap_or(step)).filter(|step| self.steps[*step].items.is_some())
    }

    /// Whether an expression may read this step.
    pub(super) fn is_read(&self, step: usize) -> bool {
        self.steps.iter().any(|other| other.start_reads.steps.contains(&step) || other.work_reads.steps.contains(&step))
            || self.output.as_ref().is_some_and(|(_, reads)| reads.steps.contains(&step))
    }
}

fn compile_output(source: &str, needs: &Needs) -> Result<(Expr, StepReads), InvalidSpec> {
    let (expr, mut reads) = (Expr::compile(source, "spec.output")?, StepReads::default());
    reads.add(needs, &(0..needs.undos()).collect(), [&expr], &[])?;
    Ok((expr, reads))
}

fn compile_key(concurrency: &Concurrency) -> Result<(Template, StepReads), InvalidSpec> {
    let template = Template::compile(&concurrency.key, "spec.concurrency.key")?;
    for expr in template.exprs() {
        if let Some(name) = expr.reads.variables.iter().find(|name| !["params", "execution"].contains(&name.as_str())) {
            return Err(expr.invalid(format!("{name:?} is not known here; use params, execution")));
        }
    }
    Ok((template, StepReads { params: true, ..StepReads::default() }))
}

/// Compiles the steps and their undos, in the order of their positions.
fn compile_steps<'a>(
    steps: &'a [Step],
    finally: &'a [Step],
    needs: &'a Needs<'a>,
) -> impl Iterator<Item = Result<PlannedStep, InvalidSpec>> {
    let own = steps.iter().chain(finally).map(|step| (step, step.for_each.is_some()));
    let undos = Step::undos(steps).map(|(step, undo)| (undo, steps[step].for_each.is_some()));
    // Patterns are slow to compile, so the steps' schemas share the limit that one schema has.
    let mut patterns = 0;
    own.chain(undos).enumerate().map(move |(index, (step, has_items))| {
        let planned = compile_step(index, step, has_items, needs)?;
        if let Family::Wait(wait) = &planned.family
            && let Some(schema) = wait.as_event().and_then(|wait| wait.schema.as_ref())
        {
            patterns += schema.patterns;
            if schema.patterns > 0 && patterns > MAX_PATTERNS {
                let problem = format!("the schemas of all steps together may use up to {MAX_PATTERNS} patterns");
                return Err(InvalidSpec::new(&format!("{}.event.schema", planned.path), problem));
            }
        }
        Ok(planned)
    })
}

fn compile_step(index: usize, step: &Step, has_items: bool, needs: &Needs) -> Result<PlannedStep, InvalidSpec> {
    let path = needs.path(index);
    let family = Family::compile(step, &path)?;
    check_fields_apply(step, &family, &path)?;
    let (undo, undoes) = (needs.undo_of(index), needs.undone_by(index));
    if step.undo.is_some() && undo.is_none() {
        return Err(InvalidSpec::new(&format!("{path}.undo"), "only a step of spec.steps is undone; leave it out"));
    }
    let is_placed = !step.needs.is_empty() || !step.needs_any.is_empty() || step.for_each.is_some();
    if undoes.is_some() && (is_placed || step.continue_on_error) {
        let problem =
            "an undo runs when and as often as its step calls for; leave out needs, forEach and continueOnError";
        return Err(InvalidSpec::new(&path, problem));
    }
    let when = Expr::compile_optional(step.when.as_deref(), &path, "when")?;
    let fail_if = Expr::compile_optional(step.fail_if.as_deref(), &path, "failIf")?;
    let items = step.for_each.as_ref().map(|for_each| for_each.items.as_str());
    let items = Expr::compile_optional(items, &path, "forEach.items")?;
    let parallelism = step.for_each.as_ref().and_then(|for_each| for_each.parallelism_from.as_deref());
    let parallelism = Expr::compile_optional(parallelism, &path, "forEach.parallelismFrom")?;
    let retry_if = Expr::compile_optional(step.retry_if.as_deref(), &path, "retry.if")?;
    let duration = |source: &Option<String>, field| {
        source.as_deref().map(|source| DurationTemplate::compile(source, &format!("{path}.{field}"))).transpose()
    };
    let timeout = duration(&step.timeout_template, "timeout")?;
    let deadline = duration(&step.deadline_template, "deadline")?;

    let mut start_reads = StepReads::default();
    let of_durations = timeout.iter().chain(&deadline).flat_map(DurationTemplate::exprs);
    // An undo's `when` is evaluated for each item, and sees what the undo's other expressions see.
    let (start_when, work_when) = if undoes.is_some() { (&None, &when) } else { (&when, &None) };
    start_reads.add(
        needs,
        &needs.ancestors[index],
        start_when.iter().chain(&items).chain(&parallelism).chain(of_durations),
        &[],
    )?;
    let mut work_reads = StepReads::default();
    let conditions = [(&fail_if, "output"), (&retry_if, "response")];
    let conditions = conditions.into_iter().filter_map(|(expr, variable)| Some((expr.as_ref()?, Some(variable))));
    let conditions = conditions.chain(work_when.iter().map(|expr| (expr, None)));
    for (expr, own_variable) in conditions.chain(family.kind().expressions()) {
        let of_items = ["item", "index"].into_iter().filter(|_| has_items);
        let of_undo = undoes.map(|_| "output");
        work_reads.add(
            needs,
            &needs.ancestors[index],
            [expr],
            &Vec::from_iter(of_items.chain(of_undo).chain(own_variable)),
        )?;
        work_reads.steps.extend(undoes.filter(|_| expr.reads.variables.contains("output")));
    }
    let (all, any) = needs.direct[index].split_at(step.needs.len());
    Ok(PlannedStep {
        path,
        needs: all.to_vec(),
        needs_any: any.to_vec(),
        waits_for: needs.waits_for(index),
        undo,
        undoes,
        when,
        items,
        parallelism,
        timeout,
        deadline,
        fail_if,
        retry_if,
        family,
        start_reads,
        work_reads,
    })
}

/// Refuses a field that would be ignored on this kind of step.
fn check_fields_apply(step: &Step, family: &Family, path: &str) -> Result<(), InvalidSpec> {
    let can_time_out = !matches!(family, Family::Wait(wait) if !wait.can_time_out());
    let no_timeout = format!("a {} has no timeout", step.kind());
    let has_two_limits =
        step.for_each.as_ref().is_some_and(|items| items.parallelism.is_some() && items.parallelism_from.is_some());
    let misplaced = [
        ("forEach.parallelism", has_two_limits, "parallelismFrom gives it"),
        ("timeout", step.has_timeout() && !can_time_out, no_timeout.as_str()),
        ("policy", step.policy.is_some() && !family.makes_calls(), "a step that only waits has no policy"),
        ("retry", step.retry.is_some() && !family.makes_calls(), "a step that only waits is not retried"),
        ("retry", step.retry.is_some() && family.is_polled(), "until already repeats a failed call"),
        ("retry.if", step.retry_if.is_some() && step.http.is_none(), "only an http step has a response"),
    ];
    match misplaced.into_iter().find(|(_, is_misplaced, _)| *is_misplaced) {
        Some((field, _, problem)) => {
            Err(InvalidSpec::new(&format!("{path}.{field}"), format!("{problem}; leave it out")))
        }
        None => Ok(()),
    }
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
            ("[{name: a, event: {match: 'true', prompt: p}}]", "spec.steps[0].event.type: prompt and schema"),
            ("[{name: a, event: {type: t, prompt: '${{ event.id }}'}}]", "spec.steps[0].event.prompt: "),
            (
                r#"[{name: a, event: {type: t, prompt: 'See ${{ "" + callbackUrl("u") }}'}}]"#,
                "spec.steps[0].event.prompt: whoever holds one link",
            ),
            ("[{name: a, event: {type: t, schema: {requierd: [a]}}}]", "spec.steps[0].event.schema.requierd: "),
            (
                "[{name: a, event: {type: t, schema: {properties: {ok: {type: bool}}}}}]",
                "spec.steps[0].event.schema.properties.ok.type: ",
            ),
            ("[{name: a, retry: {}, event: {type: t}}]", "spec.steps[0].retry: a step that only waits"),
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
