//! How the operator refers to a step or an item, and finds it in a status.

use super::{ExecutionStatus, StepStatus};

/// A step by its position, or one of its items. The positions count `steps`, then `finally`, then the undos.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StepKey {
    pub step: usize,
    pub item: Option<usize>,
}

/// `status.steps` and `status.undo`, read as one list.
#[derive(Clone, Copy, Default)]
pub(crate) struct StepList<'a>(&'a [StepStatus], &'a [StepStatus]);

impl<'a> From<&'a ExecutionStatus> for StepList<'a> {
    fn from(status: &'a ExecutionStatus) -> Self {
        Self(&status.steps, &status.undo)
    }
}

impl<'a> From<&'a [StepStatus]> for StepList<'a> {
    fn from(steps: &'a [StepStatus]) -> Self {
        Self(steps, &[])
    }
}

impl<'a> StepList<'a> {
    pub fn get(self, position: usize) -> Option<&'a StepStatus> {
        self.0.get(position).or_else(|| self.1.get(position - self.0.len()))
    }

    pub fn iter(self) -> impl Iterator<Item = &'a StepStatus> + Clone {
        self.0.iter().chain(self.1)
    }

    /// Each step, followed by its listed items.
    pub fn with_items(self) -> impl Iterator<Item = (StepKey, &'a StepStatus)> {
        self.iter().enumerate().flat_map(|(step, status)| {
            let items = status.for_each.iter().flat_map(|for_each| &for_each.items);
            [status].into_iter().chain(items).map(move |work| (StepKey { step, item: work.index }, work))
        })
    }

    /// The ids of the events that have been taken.
    pub fn taken_events(self) -> impl Iterator<Item = &'a str> {
        self.with_items().flat_map(|(_, work)| work.event_id.iter().chain(&work.earlier_event_ids)).map(String::as_str)
    }
}

impl From<usize> for StepKey {
    fn from(step: usize) -> Self {
        Self { step, item: None }
    }
}

impl StepKey {
    /// All that makes calls, runs Jobs or waits: each step, or in place of one with `forEach`, its listed items.
    pub fn all<'a>(steps: impl Into<StepList<'a>>) -> impl Iterator<Item = (Self, &'a StepStatus)> {
        let each = steps.into().iter().enumerate();
        each.flat_map(|(step, status)| status.work().iter().map(move |work| (Self { step, item: work.index }, work)))
    }

    pub fn find<'a>(self, steps: impl Into<StepList<'a>>) -> Option<&'a StepStatus> {
        let step = steps.into().get(self.step)?;
        self.item.map_or(Some(step), |index| step.listed_item(index))
    }

    pub fn find_mut(self, steps: &mut [StepStatus]) -> Option<&mut StepStatus> {
        let step = steps.get_mut(self.step)?;
        let Some(_) = self.item else { return Some(step) };
        let items = &mut step.for_each.as_mut()?.items;
        let at = items.binary_search_by_key(&self.item, |item| item.index).ok()?;
        items.get_mut(at)
    }
}
