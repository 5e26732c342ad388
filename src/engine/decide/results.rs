//! What is kept of a step's result: its output, cut down if it is too large and nobody has asked for it.

use serde_json::Value;

use super::graph::Graph;
use crate::{
    api::{Reason, StepKey, StepPhase},
    engine::{
        Cause,
        outcome::Output,
        sizes::{self, OutputError},
    },
};

/// The field that is left out of a failed call's response if that is too large.
const RESPONSE_BODY: &str = "body";

impl Graph<'_> {
    /// Ends a step or an item that has done its work. It fails if it meets `failIf`, or if an output that it has
    /// selected is too large.
    pub fn finish(&mut self, key: StepKey, mut output: Output) -> Result<(), Cause> {
        let note = output.note.take();
        let fails = self.plan().steps[key.step].fail_if.as_ref().map(|fail_if| {
            let mut scope = self.scope(key)?;
            scope.share("output", super::scope::readable(&output));
            Ok::<_, Cause>(scope.holds(fail_if)?)
        });
        self.keep_output(key, output)?;
        if fails.transpose()? == Some(true) {
            let source = self.spec(key).fail_if.as_deref().unwrap_or_default();
            return Err(Cause::new(Reason::FailIfTrue, format!("failIf is true: {source}")));
        }
        self.end(key, StepPhase::Succeeded, None);
        note.into_iter().for_each(|note| self.edit(key).remark(&note));
        Ok(())
    }

    /// Adds a page's output to those of the pages before it, and goes on to the next page or ends the step.
    pub fn record_page(&mut self, key: StepKey, mut page: Output, next: Option<Value>) -> Result<(), Cause> {
        let note = self[key].page.as_ref().and_then(|earlier| earlier.note.clone()).or(page.note.take());
        let so_far =
            if self[key].page.is_some() { self.output_of(key) } else { Output::from(Value::Array(Vec::new())) };
        let output = match (so_far, page) {
            // A list with a hole in it would be taken for the whole.
            (Output { omitted: Some(omitted), .. }, _) | (_, Output { omitted: Some(omitted), .. }) => {
                Output::lost(omitted.message)
            }
            (so_far, page) => {
                let elements = |value| match value {
                    Value::Array(elements) => elements,
                    Value::Null => Vec::new(),
                    other => vec![other],
                };
                let value = Value::from_iter(elements(so_far.value).into_iter().chain(elements(page.value)));
                Output { value, ..page }
            }
        };
        if next.is_none() {
            self.edit(key).page_read(None, None);
            return self.finish(key, Output { note, ..output });
        }
        self.keep_output(key, output)?;
        self.edit(key).page_read(next, note.as_deref());
        self.note_progress();
        Ok(())
    }

    /// Keeps the answer that a step has failed on. A failed item's output stays null, since that is how a later step
    /// tells it from the others in the list.
    pub fn keep_failure_output(&mut self, key: StepKey, output: impl FnOnce() -> Output) {
        if key.item.is_none() {
            self.keep_what_fits(key, output(), RESPONSE_BODY, sizes::SPARE_OUTPUTS_BYTES);
        }
    }

    /// The stored output of a step or an item.
    pub fn output_of(&self, key: StepKey) -> Output {
        let step = &self.steps()[key.step];
        let value = step.output.as_ref().and_then(|output| key.item.map_or(Some(output), |index| output.get(index)));
        let omitted = step.omitted.iter().find(|omitted| key.item.is_none_or(|index| omitted.items.contains(&index)));
        let omitted = omitted.cloned().map(|omitted| crate::api::Omitted { items: Vec::new(), ..omitted });
        Output { value: value.cloned().unwrap_or_default(), omitted, note: None }
    }

    /// Keeps an output that the step did not select, and that is therefore no reason for it to fail.
    pub fn keep_given_output(&mut self, key: StepKey, output: &Output) {
        if let Err(error) = self.store_output(key, output, sizes::ALL_OUTPUTS_BYTES) {
            // Null takes no room, so this cannot fail.
            _ = self.store_output(key, &Output::lost(error.to_string()), sizes::ALL_OUTPUTS_BYTES);
        }
    }

    fn keep_output(&mut self, key: StepKey, output: Output) -> Result<(), Cause> {
        let planned = &self.plan().steps[key.step];
        if let Some(field) = planned.family.kind().omittable_field() {
            let is_read = self.plan().is_read(key.step);
            let limit = if is_read { sizes::ALL_OUTPUTS_BYTES } else { sizes::SPARE_OUTPUTS_BYTES };
            self.keep_what_fits(key, output, field, limit);
            return Ok(());
        }
        let stored = self.store_output(key, &output, sizes::ALL_OUTPUTS_BYTES);
        stored.map_err(|error| {
            Cause::new(Reason::OutputTooLarge, format!("{}: {}", planned.path, self.advice(key, &error)))
        })
    }

    /// Stores the whole output, or else all but `field`, or else only why there is none.
    fn keep_what_fits(&mut self, key: StepKey, mut output: Output, field: &str, limit: usize) {
        let Err(error) = self.store_output(key, &output, limit) else { return };
        let message = self.advice(key, &error);
        let has_field = output.value.as_object_mut().and_then(|fields| fields.remove(field)).is_some();
        if !has_field
            || self.store_output(key, &Output::without_field(output.value, field, message.clone()), limit).is_err()
        {
            // Null takes no room, so this cannot fail.
            _ = self.store_output(key, &Output::lost(message), limit);
        }
    }

    fn advice(&self, key: StepKey, error: &OutputError) -> String {
        format!("{error}; {}", self.family(key).kind().large_output_advice())
    }
}
