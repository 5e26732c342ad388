//! What each step and item of a retry starts from: its result in the source, its idempotency key there, or nothing.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::Value;

use crate::{
    api::{Event, Execution, Items, Omitted, Override, Phase, Reason, StepKey, StepPhase, StepStatus},
    engine::{Cause, Plan, decide::item_digests},
};

/// What a step or an item does in the retry.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// It has succeeded, and is not run again.
    Inherited,
    /// It may have acted. It runs again under the same key, so that the endpoint can recognise it.
    SameKey,
    /// It has had no effect, or that has been undone. It runs under a new key.
    Afresh,
    /// Nobody knows whether its effect still holds, and an override says that it is to count as done.
    Vouched,
}

/// A retry and its source, side by side. Their steps are matched by name.
pub struct Inheritance<'a> {
    successor: &'a Execution,
    plan: &'a Plan,
    source: &'a Execution,
    /// The steps of the retry that `resumeFrom.repeat` names.
    named: Vec<usize>,
    /// What the retry's own overrides name.
    overridden: BTreeSet<StepKey>,
    digests: Vec<Vec<String>>,
    /// For each step of the retry, what [`Self::undone_input`] gives.
    undone_inputs: Vec<Option<&'a str>>,
}

/// One step of the source.
#[derive(Clone, Copy)]
struct SourceStep<'a> {
    execution: &'a Execution,
    position: usize,
    status: &'a StepStatus,
    undo: Option<&'a StepStatus>,
}

impl<'a> SourceStep<'a> {
    fn work(self, item: Option<usize>) -> Option<&'a StepStatus> {
        item.map_or(Some(self.status), |index| self.status.listed_item(index))
    }

    /// The indexes of its items, or just `None` if it has none.
    fn parts(self) -> Vec<Option<usize>> {
        self.status.for_each.as_ref().map_or(vec![None], |items| (0..items.total).map(Some).collect())
    }

    fn has_acted(self, item: Option<usize>) -> bool {
        // An item that status does not list may have run between two checkpoints. Its step then has the mark.
        let is_marked = self.status.may_have_acted == Some(true);
        self.status.has_succeeded(item) || self.work(item).map_or(is_marked, StepStatus::is_in_doubt)
    }

    /// Whether it is part of an earlier run that succeeded, and so was not for the source to undo.
    fn is_finished(self, item: Option<usize>) -> bool {
        self.work(item).and_then(|work| self.execution.origin_of(work)).is_some_and(|origin| origin.succeeded)
    }

    /// Whether its effect has been taken back. `None` if an undo may have done so, or was passed over by hand.
    fn is_undone(self, item: Option<usize>) -> Option<bool> {
        let Some(undo) = self.undo.filter(|_| !self.is_finished(item)) else { return Some(false) };
        let own = item.map_or(Some(undo), |index| undo.listed_item(index));
        match own {
            Some(own) if own.is_overridden() || own.is_in_doubt() => None,
            Some(own) if own.phase == StepPhase::Skipped => Some(false),
            _ if undo.has_succeeded(item) => Some(true),
            _ if undo.is_overridden() => None,
            _ => Some(false),
        }
    }
}

impl<'a> Inheritance<'a> {
    pub fn new(successor: &'a Execution, plan: &'a Plan, source: &'a Execution, named: Vec<usize>) -> Self {
        let overridden = successor.spec.overrides.iter().filter_map(|entry| successor.find_work(&entry.step).ok());
        let (overridden, digests) = (overridden.collect(), item_digests(source));
        let inheritance = Self { successor, plan, source, named, overridden, digests, undone_inputs: Vec::new() };
        Self { undone_inputs: (0..plan.finally).map(|step| inheritance.undone_input(step)).collect(), ..inheritance }
    }

    /// The retry's first `status.steps`.
    pub fn steps(&self) -> Result<Vec<StepStatus>, Cause> {
        self.check_nothing_is_left_behind()?;
        self.check_children_are_resumed()?;
        let mut steps = (0..self.plan.undos).map(|step| self.step(step)).collect::<Result<Vec<_>, _>>()?;
        self.keep_what_was_read(&mut steps);
        Ok(steps)
    }

    /// A step that was skipped, or failed with `continueOnError`, stays so if an inherited step has acted on that.
    /// Otherwise both a step and its fallback would have their effect.
    fn keep_what_was_read(&self, steps: &mut [StepStatus]) {
        for reader in self.plan.order[..self.plan.finally].iter().rev() {
            if !steps[*reader].inherited && !steps[*reader].work().iter().any(|item| item.inherited) {
                continue;
            }
            let planned = &self.plan.steps[*reader];
            for input in planned.start_reads.steps.iter().chain(&planned.work_reads.steps).copied() {
                let Some(old) = self.in_source(&steps[input].name).filter(|_| !steps[input].inherited) else {
                    continue;
                };
                let is_excused = old.status.phase == StepPhase::Failed && self.successor.step(input).continue_on_error;
                let stands = |item: Option<usize>| !old.has_acted(item) || old.is_undone(item) == Some(false);
                if (is_excused || old.status.phase == StepPhase::Skipped) && old.parts().into_iter().all(stands) {
                    let fresh = std::mem::replace(&mut steps[input], old.status.clone());
                    steps[input].inherited = true;
                    steps[input].origin = Some(self.origin(Some(old.status)));
                    // Its items as they were carried have their digests and their origins.
                    if let Some(mut items) = fresh.for_each {
                        let unfinished = items.items.iter_mut().filter(|item| !item.inherited);
                        unfinished.for_each(|item| item.phase = StepPhase::Cancelled);
                        steps[input].for_each = Some(items);
                    }
                }
            }
        }
    }

    /// The steps whose effect stands in the source, and that the retry repeats without undoing that.
    pub fn not_undone(&self) -> Vec<String> {
        let repeated = (0..self.plan.finally).filter(|step| self.is_repeated(*step));
        let repeated = repeated.filter_map(|step| self.in_source(&self.successor.step(step).name));
        let own = repeated.filter(|old| self.owes_undo(*old)).map(|old| old.status.name.clone());
        let earlier = self.source.resumed_from().into_iter().flat_map(|from| from.not_undone.clone());
        Vec::from_iter(BTreeSet::from_iter(own.chain(earlier)))
    }

    fn owes_undo(&self, old: SourceStep) -> bool {
        let is_settled = |undo: &StepStatus| matches!(undo.phase, StepPhase::Succeeded | StepPhase::Skipped);
        self.source.status.as_ref().and_then(|status| status.outcome) != Some(Phase::Succeeded)
            && self.source.step(old.position).undo.is_some()
            && !old.undo.is_some_and(is_settled)
            && old.parts().into_iter().any(|item| old.has_acted(item) && !old.is_finished(item))
    }

    /// Where in the retry's `origins` the Execution is in which this step or item has had its effect.
    fn origin(&self, old: Option<&StepStatus>) -> usize {
        let of_source = self.source.resumed_from().map_or(0, |from| from.origins.len());
        old.and_then(|old| old.origin).unwrap_or(of_source)
    }

    /// The source's overrides whose turn had not come there. They hold in the retry too.
    pub fn overrides(&self) -> Vec<Override> {
        let is_waiting = |entry: &&Override| {
            let (Ok(old), Ok(new)) = (self.source.find_work(&entry.step), self.successor.find_work(&entry.step)) else {
                return false;
            };
            let steps = self.source.stored_steps();
            let has_had_turn = steps.get(old.step).is_some_and(|step| step.has_succeeded(old.item))
                || old.find(steps).is_some_and(|work| work.started_at.is_some());
            new.step < self.plan.finally && !self.is_repeated(new.step) && !has_had_turn
        };
        self.source.specs().flat_map(|spec| &spec.overrides).filter(is_waiting).cloned().collect()
    }

    fn is_repeated(&self, step: usize) -> bool {
        self.named.iter().any(|named| *named == step || self.plan.steps[step].waits_for.contains(named))
    }

    fn in_source(&self, name: &str) -> Option<SourceStep<'a>> {
        let steps = self.source.stored_steps();
        let position = steps.iter().position(|step| step.name == name)?;
        let undo_name = self.source.all_steps().nth(position)?.undo.as_ref().map(|undo| &undo.name);
        let undo = steps.iter().find(|undo| Some(&undo.name) == undo_name);
        Some(SourceStep { execution: self.source, position, status: steps.get(position)?, undo })
    }

    fn refuse(&self, problem: String) -> Cause {
        Cause::new(Reason::SourceNotResumable, format!("in Execution {:?}, {problem}", self.source.name_any()))
    }

    /// A source that is superseded undoes nothing, so the retry must be able to.
    fn check_nothing_is_left_behind(&self) -> Result<(), Cause> {
        let is_kept =
            |name: &str| self.successor.sections().0.iter().any(|step| step.name == name && step.undo.is_some());
        let dropped = self.source.sections().0.iter().filter(|step| step.undo.is_some() && !is_kept(&step.name));
        dropped.filter_map(|step| self.in_source(&step.name)).find(|old| self.owes_undo(*old)).map_or(Ok(()), |old| {
            Err(self.refuse(format!(
                "step {:?} has not been undone, and the retry lacks the step or its undo; keep both, or cancel \
                 the source so that it is undone",
                old.status.name,
            )))
        })
    }

    /// A source that is superseded leaves its children as they are. One that no step resumes could still wake up, and do
    /// its work beside the retry.
    fn check_children_are_resumed(&self) -> Result<(), Cause> {
        let work = StepKey::all(self.source.stored_steps()).filter(|(_, work)| !work.phase.is_final());
        for (key, work) in work {
            let open = work.child.as_ref().filter(|child| child.ended_at.is_none()).map(|child| &child.name);
            let Some(child) = open.or(work.resumes.as_ref().filter(|_| work.child.is_none())) else { continue };
            let name = &self.source.step(key.step).name;
            let step = self.successor.sections().0.iter().position(|step| step.name == *name && step.run.is_some());
            if step.is_none_or(|step| self.is_repeated(step)) {
                return Err(self.refuse(format!(
                    "step {name:?} has the child {child:?}, which has not ended, and which the retry would not resume; \
                     cancel that child, and then retry"
                )));
            }
        }
        Ok(())
    }

    fn step(&self, step: usize) -> Result<StepStatus, Cause> {
        let spec = self.successor.step(step);
        let Some(old) = self.in_source(&spec.name) else { return Ok(StepStatus::pending(&spec.name)) };
        let is_main = step < self.plan.finally && old.position < self.source.sections().0.len();
        let mut status =
            if is_main && !self.is_repeated(step) { self.carry(step, old)? } else { StepStatus::pending(&spec.name) };
        status.earlier_event_ids = self.spent_events(step, old, is_main);
        Ok(status)
    }

    /// The events of this step that the retry must not take again. A step that has failed gets another go at its event.
    /// One that is repeated on purpose waits for a new one, and so does one that waits for a repeated call's callback.
    fn spent_events(&self, step: usize, old: SourceStep<'a>, is_main: bool) -> Vec<String> {
        let with_items =
            |step: &'a StepStatus| [step].into_iter().chain(step.for_each.iter().flat_map(|all| &all.items));
        let is_spent = |id: &&String| {
            !is_main || self.named.contains(&step) || (self.is_repeated(step) && id.starts_with(Event::CALLBACK_PREFIX))
        };
        let own = with_items(old.status)
            .flat_map(|work| work.event_id.iter().filter(is_spent).chain(&work.earlier_event_ids));
        let of_undo = old.undo.into_iter().flat_map(with_items);
        own.chain(of_undo.flat_map(|work| work.event_id.iter().chain(&work.earlier_event_ids))).cloned().collect()
    }

    /// Why nobody can tell whether the effect that a step or an item has had in the source still holds.
    fn doubt(&self, key: StepKey, old: SourceStep) -> Option<String> {
        let name = &old.status.name;
        match old.is_undone(key.item) {
            None => Some(format!("the undo of step {name:?} was skipped, or may have had its effect")),
            Some(false) if old.status.has_succeeded(key.item) && !old.status.is_overridden() => {
                let input = self.undone_inputs[key.step]?;
                Some(format!("step {name:?} has used the result of step {input:?}, which was then undone"))
            }
            Some(_) => None,
        }
    }

    /// The name of a step that this one reads, and whose result will be another in the retry because it was undone.
    fn undone_input(&self, step: usize) -> Option<&'a str> {
        let planned = &self.plan.steps[step];
        let read = planned.start_reads.steps.iter().chain(&planned.work_reads.steps);
        let mut inputs = read.filter_map(|input| self.in_source(&self.successor.step(*input).name));
        let is_undone = |input: &SourceStep| {
            let mut parts = input.parts().into_iter();
            input.undo.is_some() && parts.any(|item| input.has_acted(item) && input.is_undone(item) == Some(true))
        };
        inputs.find(is_undone).map(|input| input.status.name.as_str())
    }

    fn fate(&self, key: StepKey, old: SourceStep) -> Result<Fate, Cause> {
        if !old.has_acted(key.item) || old.is_undone(key.item) == Some(true) {
            return Ok(Fate::Afresh);
        }
        match self.doubt(key, old) {
            Some(_) if self.overridden.contains(&key) => Ok(Fate::Vouched),
            Some(doubt) if !self.overridden.contains(&key.step.into()) => {
                let name = &old.status.name;
                Err(self.refuse(format!(
                    "{doubt}; run it again with resumeFrom.repeat (--from {name}), or count it as done with an \
                     override (--skip {name})"
                )))
            }
            _ if old.status.has_succeeded(key.item) => Ok(Fate::Inherited),
            _ => Ok(Fate::SameKey),
        }
    }

    fn carry(&self, step: usize, old: SourceStep) -> Result<StepStatus, Cause> {
        let name = &old.status.name;
        let parts = old.parts();
        let fates = parts.iter().map(|item| self.fate(StepKey { step, item: *item }, old));
        let fates = fates.collect::<Result<Vec<_>, _>>()?;
        let stands = |item: &Option<usize>| {
            let has_no_doubt = || self.doubt(StepKey { step, item: *item }, old).is_none();
            !old.has_acted(*item) || (old.is_undone(*item) == Some(false) && has_no_doubt())
        };
        // A step without items is cheap to repeat, and its list may not be empty this time.
        let is_whole = old.status.phase == StepPhase::Succeeded && !parts.is_empty() && parts.iter().all(stands);
        if !is_whole && fates.iter().all(|fate| *fate == Fate::Afresh) {
            return Ok(StepStatus::pending(name));
        }
        if self.successor.step(step).for_each.is_some() != self.source.step(old.position).for_each.is_some() {
            return Err(self.refuse(format!(
                "step {name:?} has had its effect, and forEach has since been added to it or removed; run it again \
                 with resumeFrom.repeat (--from {name})"
            )));
        }

        let mut status = match old.status.for_each {
            _ if is_whole => StepStatus {
                inherited: true,
                origin: Some(self.origin(Some(old.status))),
                key_of: None,
                ..old.status.clone()
            },
            Some(_) => StepStatus::pending(name),
            None => self.unfinished(StepStatus::pending(name), old.status.into(), fates[0]),
        };
        if old.status.for_each.is_some() {
            self.carry_items(&mut status, old, &fates);
        } else if !is_whole && fates[0] == Fate::Vouched && old.status.has_succeeded(None) {
            status.output.clone_from(&old.status.output);
            status.omitted.clone_from(&old.status.omitted);
        }
        Ok(status)
    }

    /// Adds to a step or an item that has not started what it keeps of its unfinished work.
    fn unfinished(&self, pending: StepStatus, old: Option<&StepStatus>, fate: Fate) -> StepStatus {
        let key_of = old.and_then(|old| old.key_of.clone()).unwrap_or_else(|| self.source.step_id(&pending.name));
        let pending = StepStatus { origin: (fate != Fate::Afresh).then(|| self.origin(old)), ..pending };
        match fate {
            Fate::SameKey => {
                let resumes = old.and_then(StepStatus::child_to_resume).map(str::to_owned);
                StepStatus { key_of: Some(key_of), may_have_acted: Some(true), resumes, ..pending }
            }
            Fate::Vouched => StepStatus { may_have_acted: Some(true), ..pending },
            Fate::Inherited | Fate::Afresh => pending,
        }
    }

    /// Lists every item with the digest of its value, by which it finds its place when the step starts.
    fn carry_items(&self, status: &mut StepStatus, old: SourceStep, fates: &[Fate]) {
        let item = |(index, fate): (usize, &Fate)| {
            let listed = old.status.listed_item(index);
            let mut item = self.unfinished(StepStatus::pending_item(&status.name, index), listed, *fate);
            let evaluated = self.digests.get(old.position).and_then(|digests| digests.get(index));
            item.digest = listed.and_then(|listed| listed.digest.as_ref()).or(evaluated).cloned();
            if *fate == Fate::Inherited {
                item.phase = StepPhase::Succeeded;
                item.inherited = true;
                item.reason = listed.and_then(|listed| listed.reason);
                item.event_id = listed.and_then(|listed| listed.event_id.clone());
            } else if status.inherited {
                item.phase = StepPhase::Cancelled;
            }
            item
        };
        let items: Vec<_> = fates.iter().enumerate().map(item).collect();
        let succeeded = items.iter().filter(|item| item.inherited).count();
        let parallelism = old.status.for_each.as_ref().and_then(|items| items.parallelism);
        let total = items.len();
        status.for_each = Some(Box::new(Items { total, started: total, succeeded, parallelism, items }));
        if status.inherited {
            return;
        }

        let keeps_output = |index: &usize| {
            matches!(fates.get(*index), Some(Fate::Inherited | Fate::Vouched)) && old.status.has_succeeded(Some(*index))
        };
        let output = |index| old.status.output.as_ref().filter(|_| keeps_output(&index))?.get(index).cloned();
        status.output = Some(Value::from_iter((0..total).map(|index| output(index).unwrap_or_default())));
        let kept = |part: &Omitted| Omitted {
            items: part.items.iter().copied().filter(keeps_output).collect(),
            ..part.clone()
        };
        status.omitted = old.status.omitted.iter().map(kept).filter(|part| !part.items.is_empty()).collect();
    }
}
