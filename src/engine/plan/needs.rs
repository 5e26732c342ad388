//! Which steps need which: their names, their order, and the cycles that there must not be.

use std::collections::{BTreeSet, HashMap};

use super::InvalidSpec;
use crate::{
    api::{Step, text},
    engine::sizes,
};

/// A name that no step has.
#[derive(Debug, thiserror::Error)]
#[error("no step is named {name:?}{suggestion}")]
pub struct UnknownStep {
    name: String,
    suggestion: String,
}

/// The dependencies between an Execution's steps, by their positions.
pub struct Needs<'a> {
    positions: HashMap<&'a str, usize>,
    finally: usize,
    /// For each step, its `needs` and then its `needsAny`.
    pub direct: Vec<Vec<usize>>,
    /// For each step, all that has ended when it starts.
    pub ancestors: Vec<BTreeSet<usize>>,
    pub order: Vec<usize>,
}

impl<'a> Needs<'a> {
    pub fn new(steps: &'a [Step], finally: &'a [Step]) -> Result<Self, InvalidSpec> {
        let all: Vec<_> = steps.iter().chain(finally).collect();
        if all.len() > sizes::STEPS {
            let problem = format!("with those of finally, there are more than {} steps; use forEach", sizes::STEPS);
            return Err(InvalidSpec::new("spec.steps", problem));
        }
        let positions = HashMap::new();
        let ancestors = vec![BTreeSet::new(); all.len()];
        let mut needs = Self { positions, finally: steps.len(), direct: Vec::new(), ancestors, order: Vec::new() };
        for (index, step) in all.iter().enumerate() {
            if let Some(first) = needs.positions.insert(&step.name, index) {
                let problem = format!("{:?} is also the name of {}; rename one", step.name, needs.path(first));
                return Err(InvalidSpec::new(&format!("{}.name", needs.path(index)), problem));
            }
        }
        needs.direct = all.iter().enumerate().map(|(index, step)| needs.of(index, step)).collect::<Result<_, _>>()?;
        for index in 0..all.len() {
            needs.visit(index, &mut Vec::new()).map_err(|cycle| {
                let names: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|step| all[*step].name.as_str()).collect();
                let problem = format!("the steps need each other in a cycle ({}); remove one need", names.join(" -> "));
                InvalidSpec::new(&format!("{}.needs", needs.path(cycle[0])), problem)
            })?;
        }
        needs.ancestors[steps.len()..].iter_mut().for_each(|ancestors| ancestors.extend(0..steps.len()));
        Ok(needs)
    }

    pub fn path(&self, step: usize) -> String {
        step.checked_sub(self.finally).map_or_else(|| format!("spec.steps[{step}]"), |at| format!("spec.finally[{at}]"))
    }

    pub fn position(&self, name: &str) -> Result<usize, UnknownStep> {
        self.positions.get(name).copied().ok_or_else(|| UnknownStep {
            name: name.to_owned(),
            suggestion: text::did_you_mean(name, self.positions.keys().copied()),
        })
    }

    fn of(&self, index: usize, step: &Step) -> Result<Vec<usize>, InvalidSpec> {
        let position = |field: &str, (at, name): (usize, &String)| {
            let invalid = |problem: String| InvalidSpec::new(&format!("{}.{field}[{at}]", self.path(index)), problem);
            match self.position(name).map_err(|unknown| invalid(unknown.to_string()))? {
                need if (need < self.finally) == (index < self.finally) => Ok(need),
                _ => Err(invalid(format!("finally runs after all other steps, so {name:?} cannot be needed here"))),
            }
        };
        let all = step.needs.iter().enumerate().map(|need| position("needs", need));
        all.chain(step.needs_any.iter().enumerate().map(|need| position("needsAny", need))).collect()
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
        for need in self.direct[step].clone() {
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
