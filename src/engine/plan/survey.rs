//! Looks at a plan as a whole, for `redrive validate` and the operator's warnings.

use super::{DurationTemplate, Expr, InvalidSpec, Needs, Plan, RunFields, compile_key, compile_output, compile_steps};
use crate::{
    api::{Step, text},
    engine::sizes,
};

impl Plan {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let output = self.output.iter().map(|(expr, _)| expr);
        let of_run = output.chain(self.key.iter().flat_map(|(key, _)| key.exprs()));
        of_run.chain(self.steps.iter().flat_map(|step| {
            let bare =
                [&step.when, &step.items, &step.parallelism, &step.fail_if, &step.retry_if].into_iter().flatten();
            let of_durations = step.timeout.iter().chain(&step.deadline).flat_map(DurationTemplate::exprs);
            bare.chain(of_durations).chain(step.family.kind().expressions().into_iter().map(|(expr, _)| expr))
        }))
    }

    /// Where [`Self::compile`] stops at the first fault, this goes on: to each unknown need, and to each other step.
    pub fn faults((steps, finally): (&[Step], &[Step]), fields: RunFields) -> Vec<InvalidSpec> {
        let (mut steps, mut finally) = (steps.to_vec(), finally.to_vec());
        let names = Vec::from_iter(steps.iter().chain(&finally).map(|step| step.name.clone()));
        let mut faults = Vec::new();
        if names.len() <= sizes::STEPS {
            faults.extend(mend_needs(&mut steps, "steps", &names));
            faults.extend(mend_needs(&mut finally, "finally", &names));
        }
        match Needs::new(&steps, &finally) {
            Ok(needs) => {
                faults.extend(compile_steps(&steps, &finally, &needs).filter_map(Result::err));
                faults.extend(fields.output.and_then(|source| compile_output(source, &needs).err()));
                faults.extend(fields.concurrency.and_then(|concurrency| compile_key(concurrency).err()));
            }
            Err(fault) => faults.push(fault),
        }
        faults
    }
}

/// Reports each need that names no step, and puts in the name that was probably meant, so that no further fault follows
/// from it.
fn mend_needs(steps: &mut [Step], section: &str, names: &[String]) -> Vec<InvalidSpec> {
    let mut faults = Vec::new();
    for (index, step) in steps.iter_mut().enumerate() {
        let others = || names.iter().map(String::as_str).filter(|name| *name != step.name);
        for (field, needs) in [("needs", &mut step.needs), ("needsAny", &mut step.needs_any)] {
            let mended = std::mem::take(needs).into_iter().enumerate().filter_map(|(at, need)| {
                if names.contains(&need) {
                    return Some(need);
                }
                let problem = format!("no step is named {need:?}{}", text::did_you_mean(&need, others()));
                faults.push(InvalidSpec::new(&format!("spec.{section}[{index}].{field}[{at}]"), problem));
                // A guess between such short names is as likely to make a cycle as to be right.
                text::nearest(&need, others()).filter(|_| need.len() > 2).map(str::to_owned)
            });
            *needs = mended.collect();
        }
    }
    faults
}
