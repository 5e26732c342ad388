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
    /// For each undo, the position of its step.
    undone: Vec<usize>,
    /// For each step, its `needs` and then its `needsAny`.
    pub direct: Vec<Vec<usize>>,
    /// For each step, the steps that have ended when it starts. No undo is among them.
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
        let undone = Step::undos(steps).map(|(step, _)| step).collect();
        let mut needs =
            Self { positions, finally: steps.len(), undone, direct: Vec::new(), ancestors, order: Vec::new() };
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
        needs.add_undos();
        needs.ancestors[steps.len()..].iter_mut().for_each(|ancestors| ancestors.extend(0..steps.len()));
        Ok(needs)
    }

    /// The undos come between the steps and `finally`, in the reverse of the steps' order.
    fn add_undos(&mut self) {
        let all = self.direct.len() + self.undone.len();
        self.direct.resize(all, Vec::new());
        self.ancestors.resize(all, BTreeSet::new());
        let undos: Vec<_> = self.order[..self.finally].iter().rev().filter_map(|step| self.undo_of(*step)).collect();
        self.order.splice(self.finally..self.finally, undos);
    }

    /// The position of the first undo.
    pub fn undos(&self) -> usize {
        self.positions.len()
    }

    pub fn undo_of(&self, step: usize) -> Option<usize> {
        Some(self.undos() + self.undone.iter().position(|undone| *undone == step)?)
    }

    /// If this is the position of an undo, that of its step.
    pub fn undone_by(&self, undo: usize) -> Option<usize> {
        self.undone.get(undo.checked_sub(self.undos())?).copied()
    }

    /// All that must have ended before a step starts. It is more than its `needs`, since in a retry a step that it needs
    /// may be inherited while one before that runs again.
    pub fn waits_for(&self, step: usize) -> Vec<usize> {
        let undos = (self.undos()..).zip(&self.undone);
        match self.undone_by(step) {
            Some(own) => {
                undos.filter(|(_, other)| self.ancestors[**other].contains(&own)).map(|(undo, _)| undo).collect()
            }
            None => {
                let undos = undos.map(|(undo, _)| undo).filter(|_| step >= self.finally);
                self.ancestors[step].iter().copied().chain(undos).collect()
            }
        }
    }

    pub fn path(&self, step: usize) -> String {
        if let Some(undone) = self.undone_by(step) {
            return format!("spec.steps[{undone}].undo");
        }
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
