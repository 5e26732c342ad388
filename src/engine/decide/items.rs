//! `forEach`: starts a step's items in order, and sums up in the step how they stand.

use serde_json::Value;

use super::{advance::Sweep, attempt::Attempt, graph::Graph};
use crate::{
    api::{Items, Reason, StepKey, StepPhase, StepStatus, text},
    engine::{Cause, expr::Template, sizes},
};

const DEFAULT_PARALLELISM: u32 = 10;
/// Status may already hold a thousand failed items. It has no room for as many failed undos beside them.
const UNDO_PARALLELISM: u32 = 100;

impl Sweep {
    /// Moves the items that are under way, and starts more while there is room.
    pub fn advance_items(&mut self, graph: &mut Graph, step: usize) {
        // Outside `finally`, an item's failure ends the Execution unless it is excused, so nothing more may start.
        let failure_is_fatal = step < graph.plan().finally && !graph.spec(step.into()).continue_on_error;
        let goes_on_after = |graph: &Graph, key: StepKey| !failure_is_fatal || graph[key].phase != StepPhase::Failed;

        // After a pause, all items have been looked at but those that the sweep paused for.
        let answered = self.answered_calls();
        let mut goes_on = true;
        for key in if answered.is_empty() { graph.open_items(step).collect() } else { answered } {
            if goes_on {
                self.advance_one(graph, key);
                goes_on = goes_on_after(graph, key);
            }
        }

        let for_each = graph.plan().source_of_items(step).and_then(|step| graph.spec(step.into()).for_each.as_ref());
        let parallelism = for_each.and_then(|for_each| for_each.parallelism);
        let parallelism = parallelism.or_else(|| graph.steps()[step].for_each.as_ref()?.parallelism);
        let most = if graph.plan().is_undo(step) { UNDO_PARALLELISM } else { u32::MAX };
        let limit = parallelism.unwrap_or(DEFAULT_PARALLELISM).min(most) as usize;
        let mut room = limit.saturating_sub(graph.open_items(step).count());
        let may_start = !graph.execution().is_suspended()
            && graph.overdue(step).is_none()
            && graph.override_of(step.into()).is_none();
        while may_start && goes_on && room > 0 && !self.is_paused() {
            let Some(key) = graph.next_item(step) else { break };
            graph.begin(key);
            self.advance_one(graph, key);
            goes_on = goes_on_after(graph, key);
            room -= usize::from(!graph[key].phase.is_final());
        }
        if !self.is_paused() {
            graph.sum_up_items(step, None);
        }
    }
}

impl Graph<'_> {
    /// The items that have started, and have not ended.
    pub fn open_items(&self, step: usize) -> impl Iterator<Item = StepKey> {
        let is_open = |item: &&StepStatus| !matches!(Attempt::of(item), Attempt::NotStarted | Attempt::Finished);
        let open = self.steps()[step].work().iter().filter(is_open);
        open.map(move |item| StepKey { step, item: item.index })
    }

    /// Finds out which items a step has as it starts, if it is one that has any.
    pub fn list_items(&mut self, step: usize) -> Result<(), Cause> {
        match self.plan().source_of_items(step) {
            Some(own) if own == step => self.count_items(step),
            Some(undone) => {
                self.list_items_to_undo(step, undone);
                Ok(())
            }
            None => Ok(()),
        }
    }

    fn count_items(&mut self, step: usize) -> Result<(), Cause> {
        let total = self.item_list(step)?.len();
        let others = (0..self.plan().undos).filter(|other| *other != step);
        let of_others: usize = others.filter_map(|other| Some(self.steps()[other].for_each.as_ref()?.total)).sum();
        if total + of_others > sizes::ITEMS {
            let message = format!(
                "{}.forEach.items: that makes {} items in this Execution, and the limit is {}; give each item a batch",
                self.plan().steps[step].path,
                total + of_others,
                sizes::ITEMS,
            );
            return Err(Cause::new(Reason::TooManyItems, message));
        }
        let items = Items { total, parallelism: self.computed_parallelism(step)?, ..Items::default() };
        if self.steps()[step].for_each.is_some() {
            return self.place_carried_items(step, items);
        }
        self.set_items(step, items, Some(vec![Value::Null; total]), Vec::new());
        Ok(())
    }

    fn computed_parallelism(&self, step: usize) -> Result<Option<u32>, Cause> {
        let Some(expr) = &self.plan().steps[step].parallelism else { return Ok(None) };
        let written = Template::spell(self.start_scope(step).json(expr)?);
        let parallelism = written.parse().ok().filter(|count| (1..=sizes::ITEMS as u32).contains(count));
        let problem = || {
            format!("it gives {}, but must give a whole number from 1 to {}", text::excerpt(&written, 64), sizes::ITEMS)
        };
        parallelism.map(Some).ok_or_else(|| Cause::new(Reason::ExpressionFailed, expr.invalid(problem()).to_string()))
    }

    /// Gives a step the phase that its items amount to. `halt` is the cause for which no more of them will start.
    pub fn sum_up_items(&mut self, step: usize, halt: Option<&Cause>) {
        let status = &self.steps()[step];
        let Some(items) = status.for_each.as_ref().filter(|_| !status.phase.is_final() && !status.parked) else {
            return;
        };
        let open_phases = [StepPhase::Blocked, StepPhase::Running, StepPhase::Waiting];
        let open = open_phases.into_iter().find_map(|phase| Some((phase, describe_items(items, phase)?)));
        let failure = describe_items(items, StepPhase::Failed).flatten();
        let is_complete = items.succeeded == items.total;
        let has_more = items.started < items.total || items.items.iter().any(|item| item.phase == StepPhase::Pending);
        let note = first_with_note(items).filter(|_| is_complete).map(|item| {
            format!(
                "item {} of {}, and perhaps later ones: {}",
                item.index.unwrap_or_default(),
                items.total,
                item.message
            )
        });
        self.trim_items(step);

        let key = StepKey::from(step);
        if open.is_none() && !is_complete && self.end_if_overridden(key) {
            return;
        }
        match (open, failure, self.overdue(step).or(halt.cloned())) {
            (Some((phase, cause)), ..) => self.edit(key).show(phase, cause),
            _ if is_complete => {
                self.end(key, StepPhase::Succeeded, None);
                note.into_iter().for_each(|note| self.edit(key).remark(&note));
            }
            (.., None) if has_more => self.edit(key).show(StepPhase::Waiting, None),
            (_, Some(failure), _) => self.end(key, StepPhase::Failed, Some(failure)),
            (.., Some(halt)) => self.end_early(key, halt),
            // Only an override of the whole step cancels items while the Execution goes on.
            (.., None) => self.end(key, StepPhase::Failed, Some(super::overrides::withdrawn())),
        }
    }
}

/// The first item that has succeeded with something to say. It stays in status, so that its step can say so too.
pub fn first_with_note(items: &Items) -> Option<&StepStatus> {
    let has_run = |item: &&StepStatus| item.phase == StepPhase::Succeeded && !item.inherited && !item.is_overridden();
    items.items.iter().filter(has_run).find(|item| !item.message.is_empty())
}

/// If any items are in this phase, returns the cause of the first, with the indexes of the others in its message.
fn describe_items(items: &Items, phase: StepPhase) -> Option<Option<Cause>> {
    let mut alike = items.items.iter().filter(|item| item.phase == phase);
    let first = alike.next()?;
    let mut others: Vec<_> = alike.by_ref().take(5).filter_map(|item| Some(item.index?.to_string())).collect();
    others.extend(Some(alike.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    let others = if others.is_empty() { String::new() } else { format!(" (also {})", others.join(", ")) };
    let message = format!("item {} of {}{others}: {}", first.index.unwrap_or_default(), items.total, first.message);
    Some(first.reason.map(|reason| Cause::new(reason, message)))
}
