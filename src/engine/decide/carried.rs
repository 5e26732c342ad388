//! The items that a retry has carried over from its source.
//!
//! A retry evaluates `forEach.items` anew, and the list may differ, since params may have been corrected. So each carried
//! item has a digest of its value, by which it finds its place in the new list.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Observed, graph::Graph};
use crate::{
    api::{Execution, Items, Omitted, Reason, StepKey, StepPhase, StepStatus},
    engine::{Cause, Plan},
};

pub fn digest(item: &Value) -> String {
    let mut item = item.clone();
    item.sort_all_objects();
    hex::encode(&Sha256::digest(item.to_string())[..6])
}

/// For each step of a stored Execution, the digests of the items that it has counted.
pub fn item_digests(execution: &Execution) -> Vec<Vec<String>> {
    let Ok(plan) = Plan::compile(execution.sections()) else { return Vec::new() };
    let observed = Observed::default();
    let graph = Graph::of_stored(&plan, execution, &observed);
    let of_step = |step: usize| {
        let list = graph.steps()[step].for_each.as_ref().and_then(|_| graph.item_list(step).ok());
        list.iter().flat_map(|list| list.iter()).map(digest).collect()
    };
    (0..plan.finally).map(of_step).collect()
}

/// Tries out the lists of a retry that has not started, as far as all that they follow from is inherited.
pub fn check_carried_items(plan: &Plan, execution: &Execution) -> Result<(), Cause> {
    let observed = Observed::default();
    let mut graph = Graph::of_stored(plan, execution, &observed);
    for step in 0..plan.finally {
        let steps = graph.steps();
        let is_known = plan.steps[step].start_reads.steps.iter().all(|input| steps[*input].inherited);
        let is_carried = steps[step].for_each.is_some() && !steps[step].inherited;
        if is_carried && is_known && graph.override_of(step.into()).is_none() {
            graph
                .list_items(step)
                .or_else(|cause| if cause.reason == Reason::SourceNotResumable { Err(cause) } else { Ok(()) })?;
        }
    }
    Ok(())
}

/// For each item of the new list, the index of the carried item that it is.
fn match_items(carried: &[StepStatus], digests: &[String]) -> Vec<Option<usize>> {
    let is_in_place = |index: usize| carried.get(index).is_some_and(|old| old.digest.as_ref() == digests.get(index));
    let mut moved: HashMap<_, VecDeque<_>> = HashMap::new();
    for (index, old) in carried.iter().enumerate().filter(|(index, _)| !is_in_place(*index)) {
        moved.entry(old.digest.as_ref()).or_default().push_back(index);
    }
    let by_value =
        |index| if is_in_place(index) { Some(index) } else { moved.get_mut(&digests.get(index))?.pop_front() };
    let mut found: Vec<_> = (0..digests.len()).map(by_value).collect();
    // If nothing else about the list has changed, a new value in the place of an old one may be that item, corrected.
    let has_moved = found.iter().enumerate().any(|(index, old)| old.is_some_and(|old| old != index));
    if carried.len() == digests.len() && !has_moved {
        found = (0..digests.len()).map(Some).collect();
    }
    found
}

impl Graph<'_> {
    /// Moves the carried items of a step that is starting to their places in its list, and lists the new ones.
    pub fn place_carried_items(&mut self, step: usize, counted: Items) -> Result<(), Cause> {
        let digests: Vec<_> = self.item_list(step)?.iter().map(digest).collect();
        let status = &self.steps()[step];
        let carried = status.work();
        let found = match_items(carried, &digests);

        let has_acted = |old: &StepStatus| old.inherited || old.is_in_doubt();
        let lost = carried.iter().find(|old| has_acted(old) && !found.contains(&old.index));
        if let Some(lost) = lost.filter(|_| self.plan().steps[step].undo.is_some()) {
            let message = format!(
                "{}.forEach.items: {} has had its effect, but is no longer in the list, and so could never be undone; \
                 retry with a list that has it",
                self.plan().steps[step].path,
                lost.name,
            );
            return Err(Cause::new(Reason::SourceNotResumable, message));
        }

        if let Some(lost) = carried.iter().find(|old| old.resumes.is_some() && !found.contains(&old.index)) {
            let message = format!(
                "{0} has a child to resume, but is no longer in the list; keep it there, and pass over it (--skip '{0}')",
                lost.name,
            );
            return Err(Cause::new(Reason::SourceNotResumable, message));
        }

        let is_changed = |index: usize, old: &StepStatus| old.inherited && old.digest.as_ref() != Some(&digests[index]);
        let needs_decision = |(index, old): (usize, &Option<usize>)| {
            let is_vouched_for = self.override_of(StepKey { step, item: Some(index) }).is_some();
            old.map(|old| &carried[old]).filter(|old| is_changed(index, old) && !is_vouched_for)
        };
        if let Some(StepStatus { name, .. }) = found.iter().enumerate().find_map(needs_decision) {
            let message = format!(
                "{name} has succeeded with another value than it has now; count it as done with an override \
                 (--skip '{name}'), or run all items again with resumeFrom.repeat (--from {})",
                status.name,
            );
            return Err(Cause::new(Reason::SourceNotResumable, message));
        }

        let place = |(index, old): (usize, &Option<usize>)| {
            let fresh = StepStatus::pending_item(&status.name, index);
            let Some(old) = old.map(|old| &carried[old]).filter(|old| has_acted(old)) else { return fresh };
            if is_changed(index, old) {
                // Its override ends it.
                return StepStatus {
                    digest: old.digest.clone(),
                    origin: old.origin,
                    may_have_acted: Some(true),
                    ..fresh
                };
            }
            StepStatus { name: fresh.name, index: fresh.index, ..old.clone() }
        };
        let items: Vec<_> = found.iter().enumerate().map(place).collect();
        let output = |old: &Option<usize>| old.and_then(|old| status.output.as_ref()?.get(old).cloned());
        let outputs = found.iter().map(|old| output(old).unwrap_or_default()).collect();
        let follow = |part: &Omitted| {
            let lacks_it = |index: &usize| found[*index].is_some_and(|old| part.items.contains(&old));
            Omitted { items: (0..found.len()).filter(lacks_it).collect(), ..part.clone() }
        };
        let omitted = status.omitted.iter().map(follow).filter(|part| !part.items.is_empty()).collect();
        let succeeded = items.iter().filter(|item| item.phase == StepPhase::Succeeded).count();
        self.set_items(step, Items { started: counted.total, succeeded, items, ..counted }, Some(outputs), omitted);
        Ok(())
    }
}
