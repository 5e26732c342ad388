//! An Execution's steps while one decision is made.
//!
//! The fields of [`Graph`] are private to this file. The rules, which are in the files beside it, read steps by their
//! key and change them through the methods here. That is how progress is never missed, and counters stay right.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    mem,
    ops::Index,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Decision, Observed, OutgoingCall, StepEvent,
    attempt::{Attempt, StepEditor},
};
use crate::{
    api::{Execution, Items, Omitted, Override, Phase, Step, StepKey, StepList, StepPhase, StepStatus, text},
    engine::{
        Cause, Plan,
        chain::UntakenEvents,
        expr::SharedValue,
        outcome::Output,
        sizes::{self, OutputError},
        steps::Family,
    },
};

/// How many items of one step keep their message. A thousand messages would not fit into etcd.
const ITEM_MESSAGES: usize = 20;

/// The steps of one Execution as they are being changed, with all that the rules read and all that they have decided.
pub struct Graph<'a> {
    plan: &'a Plan,
    execution: &'a Execution,
    observed: &'a Observed,
    now: Timestamp,
    /// By position. The undos are here only once they are called for.
    steps: Vec<StepStatus>,
    overrides: BTreeMap<StepKey, &'a Override>,
    outcome: Option<Phase>,
    calls: Vec<OutgoingCall>,
    step_events: Vec<(StepKey, StepEvent)>,
    spec_too_large: Option<Cause>,
    saw_real_event: bool,
    cut_off_at: Option<Timestamp>,
    has_progressed: bool,
    /// The value that was last asked for, with the position of the step that reads it.
    steps_variable: RefCell<Option<(usize, SharedValue)>>,
    untaken_events: OnceCell<UntakenEvents<'a>>,
    /// The size of all outputs together, once it has been needed.
    output_bytes: Option<usize>,
}

impl Index<StepKey> for Graph<'_> {
    type Output = StepStatus;

    fn index(&self, key: StepKey) -> &StepStatus {
        key.find(self.steps()).expect("keys are taken from these steps")
    }
}

/// Reading.
impl<'a> Graph<'a> {
    pub fn new(
        plan: &'a Plan,
        execution: &'a Execution,
        stored: Vec<StepStatus>,
        observed: &'a Observed,
        now: Timestamp,
    ) -> Self {
        let count = if stored.len() > plan.undos { plan.steps.len() } else { plan.undos };
        let mut stored = stored.into_iter();
        let steps =
            execution.all_steps().take(count).map(|step| &step.name).map(|name| {
                stored.next().filter(|step| step.name == *name).unwrap_or_else(|| StepStatus::pending(name))
            });
        Self {
            plan,
            execution,
            observed,
            now,
            steps: steps.collect(),
            overrides: super::overrides::by_key(execution),
            outcome: execution.status.as_ref().and_then(|status| status.outcome),
            calls: Vec::new(),
            step_events: Vec::new(),
            spec_too_large: None,
            saw_real_event: false,
            cut_off_at: None,
            has_progressed: false,
            steps_variable: RefCell::new(None),
            untaken_events: OnceCell::new(),
            output_bytes: None,
        }
    }

    /// The steps as they are stored, for evaluating their expressions outside a decision.
    pub fn of_stored(plan: &'a Plan, execution: &'a Execution, observed: &'a Observed) -> Self {
        Self::new(plan, execution, execution.stored_steps().iter().cloned().collect(), observed, Timestamp::UNIX_EPOCH)
    }

    pub fn plan(&self) -> &'a Plan {
        self.plan
    }

    /// The Execution as it is stored, without the changes of this decision.
    pub fn execution(&self) -> &'a Execution {
        self.execution
    }

    pub fn observed(&self) -> &'a Observed {
        self.observed
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn steps(&self) -> &[StepStatus] {
        &self.steps
    }

    pub fn overrides(&self) -> &BTreeMap<StepKey, &'a Override> {
        &self.overrides
    }

    /// How `spec.steps` ends, once that is known.
    pub fn outcome(&self) -> Option<Phase> {
        self.outcome
    }

    pub fn spec(&self, key: StepKey) -> &'a Step {
        self.execution.step(key.step)
    }

    pub fn family(&self, key: StepKey) -> &'a Family {
        &self.plan.steps[key.step].family
    }

    pub fn attempt(&self, key: StepKey) -> Attempt {
        Attempt::of(&self[key])
    }

    /// The steps and items for which `holds` is true.
    pub fn keys(&self, holds: impl Fn(&StepStatus) -> bool) -> Vec<StepKey> {
        StepKey::all(self.steps()).filter(|(_, step)| holds(step)).map(|(key, _)| key).collect()
    }

    /// The cause to fail with, if events have made the spec too large.
    pub fn spec_too_large(&self) -> Option<&Cause> {
        self.spec_too_large.as_ref()
    }

    /// The value of `steps` for a step's own expressions, which `convert` gives. It is the same for all of a step's items,
    /// since all the steps that they read have ended.
    pub fn steps_variable(&self, step: usize, convert: impl FnOnce() -> SharedValue) -> SharedValue {
        let mut last = self.steps_variable.borrow_mut();
        last.take_if(|(other, _)| *other != step);
        last.get_or_insert_with(|| (step, convert())).1.clone()
    }

    pub fn untaken_events(&self) -> &UntakenEvents<'a> {
        self.untaken_events.get_or_init(|| {
            let taken = StepList::from(self.steps()).taken_events().collect();
            UntakenEvents::new(&self.execution.spec.events, &taken)
        })
    }

    /// Whether a tracked object has started or ended, or a probe of this Execution has closed its breaker.
    pub fn saw_real_event(&self) -> bool {
        self.saw_real_event
    }

    /// When a poll's call or a resend was sent that a crash has since cut off. Either costs a no-op.
    pub fn cut_off_at(&self) -> Option<Timestamp> {
        self.cut_off_at
    }
}

/// Changing.
impl Graph<'_> {
    pub fn edit(&mut self, key: StepKey) -> StepEditor<'_> {
        StepEditor::new(key.find_mut(&mut self.steps).expect("keys are taken from these steps"), self.now)
    }

    pub fn start(&mut self, key: StepKey) {
        self.edit(key).start();
        self.note_progress();
    }

    pub fn end(&mut self, key: StepKey, phase: StepPhase, cause: Option<Cause>) {
        self.edit(key).end(phase, cause);
        self.note_progress();
        let Some(items) = self.steps[key.step].for_each.as_mut() else { return };
        if key.item.is_some() {
            items.succeeded += usize::from(matches!(phase, StepPhase::Succeeded | StepPhase::Skipped));
        } else {
            // Items that were listed before their turn will now never have it.
            let unstarted = items.items.iter_mut().filter(|item| Attempt::of(item) == Attempt::NotStarted);
            unstarted.for_each(|item| item.phase = StepPhase::Cancelled);
        }
    }

    pub fn take_event(&mut self, key: StepKey, id: String) {
        self.untaken_events.get_mut().into_iter().for_each(|untaken| untaken.take(&id));
        self.edit(key).take_event(id);
    }

    /// Fails the step if `result` is an error.
    pub fn fail_on(&mut self, key: StepKey, result: Result<(), Cause>) {
        if let Err(cause) = result {
            self.fail(key, cause);
        }
    }

    /// Stores the output of a step, or of an item in its place in the step's list, unless all outputs together would
    /// then take more than `limit` bytes. It replaces what was there.
    pub fn store_output(&mut self, key: StepKey, output: &Output, limit: usize) -> Result<(), OutputError> {
        let stored_bytes = || self.steps.iter().filter_map(|step| step.output.as_ref()).map(sizes::stored_bytes).sum();
        let total = *self.output_bytes.get_or_insert_with(stored_bytes);
        let StepStatus { output: stored, omitted, .. } = &mut self.steps[key.step];
        let replaced = stored.as_ref().and_then(|stored| key.item.map_or(Some(stored), |index| stored.get(index)));
        let others = total.saturating_sub(replaced.map_or(0, sizes::stored_bytes));
        let value = &output.value;
        let room = if value.is_null() { usize::MAX } else { limit.saturating_sub(others) };
        self.output_bytes = Some(others + sizes::check_output(value, room)?);
        match key.item {
            Some(index) => {
                stored.iter_mut().filter_map(|list| list.get_mut(index)).for_each(|own| *own = value.clone())
            }
            None => *stored = (!value.is_null()).then(|| value.clone()),
        }

        omitted.iter_mut().for_each(|part| part.items.retain(|index| Some(*index) != key.item));
        omitted.retain(|part| key.item.is_some() && !part.items.is_empty());
        if let Some(part) = &output.omitted {
            // Items that lack the same part share one entry, and the message of the first.
            match omitted.iter_mut().find(|other| other.field == part.field) {
                Some(other) => other.items.extend(key.item),
                None => omitted.push(Omitted {
                    items: Vec::from_iter(key.item),
                    field: part.field.clone(),
                    message: text::message(&part.message),
                }),
            }
        }
        Ok(())
    }

    /// Gives a `forEach` step its items, and the list of their outputs so far.
    pub fn set_items(&mut self, step: usize, items: Items, outputs: Option<Vec<Value>>, omitted: Vec<Omitted>) {
        let step = &mut self.steps[step];
        step.for_each = Some(Box::new(items));
        step.output = outputs.map(Value::Array);
        step.omitted = omitted;
        self.output_bytes = None;
    }

    /// The item of a step that is to start next, if it has one left. Items are undone from the last to the first.
    pub fn next_item(&mut self, step: usize) -> Option<StepKey> {
        let StepStatus { name, for_each, may_have_acted, .. } = &mut self.steps[step];
        let items = for_each.as_mut()?;
        let mut listed = items.items.iter().filter(|item| Attempt::of(item) == Attempt::NotStarted);
        if let Some(item) = if self.plan.is_undo(step) { listed.next_back() } else { listed.next() } {
            return Some(StepKey { step, item: item.index });
        }
        let index = Some(items.started).filter(|next| *next < items.total)?;
        // After a crash between two checkpoints, the step's mark stands for all of its items that were not listed yet.
        let may_have_acted = may_have_acted.filter(|is_marked| *is_marked);
        items.items.push(StepStatus { may_have_acted, ..StepStatus::pending_item(name, index) });
        items.started += 1;
        Some(StepKey { step, item: Some(index) })
    }

    /// Keeps status small: drops the items of which nothing more need be known, and all but the first messages.
    pub fn trim_items(&mut self, step: usize) {
        let Some(items) = &mut self.steps[step].for_each else { return };
        let noted = super::items::first_with_note(items).map(|item| item.index);
        items.items.retain(|item| {
            if Some(item.index) == noted {
                return true;
            }
            let has_events = item.event_id.is_some() || !item.earlier_event_ids.is_empty();
            item.phase != StepPhase::Succeeded || has_events || item.inherited || item.is_overridden()
        });
        // The messages of items that are done must not crowd out those of items in trouble.
        for are_done in [false, true] {
            let is_done = |item: &StepStatus| matches!(item.phase, StepPhase::Succeeded | StepPhase::Skipped);
            let alike = items.items.iter_mut().filter(|item| !item.message.is_empty() && is_done(item) == are_done);
            alike.skip(ITEM_MESSAGES).for_each(|item| item.message.clear());
        }
    }

    /// Gives each undo its entry, unless they have them.
    pub fn add_undos(&mut self) {
        let missing = self.execution.all_steps().take(self.plan.steps.len()).skip(self.steps.len());
        self.steps.extend(missing.map(|undo| StepStatus::pending(&undo.name)));
    }

    /// Sets how `spec.steps` ends, unless that is known already.
    pub fn settle_outcome(&mut self, outcome: Option<Phase>) {
        self.outcome = self.outcome.or(outcome);
    }

    pub fn check_spec_size(&mut self) {
        self.spec_too_large = super::halt::spec_too_large(self.execution);
    }

    pub fn add_call(&mut self, call: OutgoingCall) {
        self.calls.push(call);
    }

    pub fn note(&mut self, key: StepKey, event: StepEvent) {
        self.step_events.push((key, event));
    }

    pub fn note_real_event(&mut self) {
        self.saw_real_event = true;
    }

    pub fn note_cut_off(&mut self, sent_at: Timestamp) {
        self.cut_off_at = Some(sent_at);
    }

    pub fn note_progress(&mut self) {
        self.has_progressed = true;
    }

    /// Whether there has been progress since this was last called.
    pub fn take_progress(&mut self) -> bool {
        mem::take(&mut self.has_progressed)
    }

    /// Moves the steps, the calls and the step events into `decision`.
    pub fn complete(mut self, mut decision: Decision) -> Decision {
        decision.status.undo = self.steps.split_off(self.plan.undos);
        decision.status.steps = self.steps;
        Decision { calls: self.calls, step_events: self.step_events, ..decision }
    }
}
