//! `forEach`: starts a step's items in order, and says in the step how they stand.

use serde_json::Value;

use super::graph::Graph;
use crate::{
    api::{Items, Reason, StepKey, StepPhase, StepStatus},
    engine::{Cause, sizes},
};

const PARALLELISM: u32 = 10;
/// A thousand items that each had a message would not fit into etcd.
const MESSAGES: usize = 20;

impl Graph<'_, '_> {
    pub fn advance_items(&mut self, step: usize) {
        if self.steps[step].phase.is_final() {
            return;
        }
        if self.steps[step].for_each.is_none()
            && let Err(cause) = self.count_items(step)
        {
            return self.end(step.into(), StepPhase::Failed, Some(cause));
        }
        let is_open = |item: &&StepStatus| !item.phase.is_final();
        let open: Vec<_> = self.steps[step].work().iter().filter(is_open).map(|item| item.index).collect();
        // Outside `finally`, a failure that is not excused ends the Execution, so nothing more starts.
        let goes_on = |graph: &Self| step >= graph.plan.finally || !graph.is_fatal(step);
        for item in open {
            if goes_on(self) {
                self.advance_work(StepKey { step, item });
            }
        }
        let parallelism = self.spec(step.into()).for_each.as_ref().and_then(|for_each| for_each.parallelism);
        let open = self.steps[step].work().iter().filter(is_open).count();
        let mut room = (parallelism.unwrap_or(PARALLELISM) as usize).saturating_sub(open);
        let may_start = !self.execution.is_suspended() && self.overdue(step).is_none();
        while may_start && room > 0 && goes_on(self) {
            let Some(key) = self.add_item(step) else { break };
            self.start(key);
            self.advance_work(key);
            room -= usize::from(!self[key].phase.is_final());
        }
        self.sum_up_items(step, None);
    }

    fn count_items(&mut self, step: usize) -> Result<(), Cause> {
        let total = self.list(step)?.len();
        let all = total + self.steps.iter().filter_map(|step| Some(step.for_each.as_ref()?.total)).sum::<usize>();
        if all > sizes::ITEMS {
            let (path, limit) = (&self.plan.steps[step].path, sizes::ITEMS);
            let message = format!(
                "{path}.forEach.items: that makes {all} items in this Execution, and the limit is {limit}; give each item a batch"
            );
            return Err(Cause::new(Reason::TooManyItems, message));
        }
        self.steps[step].for_each = Some(Box::new(Items { total, ..Items::default() }));
        self.steps[step].output = Some(vec![Value::Null; total].into());
        Ok(())
    }

    fn add_item(&mut self, step: usize) -> Option<StepKey> {
        let StepStatus { name, for_each, .. } = &mut self.steps[step];
        let items = for_each.as_mut().filter(|items| items.started < items.total)?;
        let item = Some(items.started);
        items.items.push(StepStatus { index: item, ..StepStatus::pending(&format!("{name}[{}]", items.started)) });
        items.started += 1;
        Some(StepKey { step, item })
    }

    /// Gives a step the phase that its items amount to. `halt` is why no more of them will start.
    pub fn sum_up_items(&mut self, step: usize, halt: Option<&Cause>) {
        let (overdue, status) = (self.overdue(step), &mut self.steps[step]);
        let Some(items) = status.for_each.as_mut().filter(|_| !status.phase.is_final()) else { return };
        items.items.retain(|item| item.phase != StepPhase::Succeeded || item.event_id.is_some());
        let open = [StepPhase::Blocked, StepPhase::Running, StepPhase::Waiting];
        let open = open.into_iter().find_map(|phase| Some((phase, about(items, phase)?)));
        let failure = about(items, StepPhase::Failed).flatten();
        let (is_complete, has_more) = (items.succeeded == items.total, items.started < items.total);
        items
            .items
            .iter_mut()
            .filter(|item| !item.message.is_empty())
            .skip(MESSAGES)
            .for_each(|item| item.message.clear());

        let halt = overdue.or(halt.cloned());
        match (open, failure, halt) {
            (Some((phase, cause)), ..) => status.enter(phase, cause),
            _ if is_complete => self.end(step.into(), StepPhase::Succeeded, None),
            (.., None) if has_more => status.enter(StepPhase::Waiting, None),
            (_, Some(failure), _) => self.end(step.into(), StepPhase::Failed, Some(failure)),
            (.., Some(halt)) => self.end_early(step.into(), halt),
            (.., None) => self.end(step.into(), StepPhase::Cancelled, None),
        }
    }
}

/// If any items are in this phase, the cause of the first, with the indexes of the others.
fn about(items: &Items, phase: StepPhase) -> Option<Option<Cause>> {
    let mut alike = items.items.iter().filter(|item| item.phase == phase);
    let first = alike.next()?;
    let mut others: Vec<_> = alike.by_ref().take(5).filter_map(|item| Some(item.index?.to_string())).collect();
    others.extend(Some(alike.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    let others = if others.is_empty() { String::new() } else { format!(" (also {})", others.join(", ")) };
    let message = format!("item {} of {}{others}: {}", first.index.unwrap_or_default(), items.total, first.message);
    Some(first.reason.map(|reason| Cause::new(reason, message)))
}
