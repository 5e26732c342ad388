//! What the `event` steps of a stored Execution ask for: whether they will have an event that is about to be stored, and
//! what the page at a callback URL shows. Nothing here changes a status.

use std::cell::LazyCell;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{Observed, graph::Graph};
use crate::{
    api::{Event, Execution, StepKey, StepPhase},
    engine::{
        Expr, Plan,
        expr::{SharedValue, Template},
        form,
        steps::{EventWait, Family, WaitState},
    },
};

/// How an event has come about, as far as that matters to the steps.
#[derive(Clone, Debug, Default)]
pub enum EventOrigin {
    #[default]
    Json,
    /// Its data are the fields of a form, and so are all text.
    Form,
    /// The same, from our own page. This holds the [`Question::id`] that the page showed.
    Page(String),
    /// The Execution that this one is a retry of has already accepted it, so it must not be lost.
    Forwarded,
}

/// Why the steps will not have an event.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EventRefusal {
    #[error("the data does not fit the schema of step {step:?}: {problem}")]
    Schema { step: String, problem: String },
    #[error("the question that this answers is no longer open")]
    NotAsked,
}

/// What a step asks of a person.
#[derive(Debug, PartialEq)]
pub struct Question {
    /// It changes when the question is answered, so a page that was left open cannot answer the next one by mistake.
    pub id: String,
    pub prompt: Option<String>,
    pub schema: Option<Map<String, Value>>,
}

/// How things stand with the events of one type.
#[derive(Debug, PartialEq)]
pub enum QuestionState {
    Open(Question),
    /// No step is for this type, or the one that waits has nothing from which to make a form.
    NoForm,
    /// A step waits, but its `match` rules out this sender, so an answer would never count.
    OtherSender,
    /// A step may yet ask.
    NotYet,
    Answered,
    /// The steps for this type have ended without an answer.
    Closed,
}

impl EventOrigin {
    /// Whether [`accept_event`] has anything to do. Most Executions have no schema, and are spared the work.
    pub fn is_checked_by(&self, execution: &Execution) -> bool {
        match self {
            Self::Page(_) => true,
            Self::Forwarded => false,
            Self::Json | Self::Form => {
                execution.all_steps().any(|step| step.event.iter().any(|it| it.schema.is_some()))
            }
        }
    }
}

/// The event as it is to be stored. It is refused if a step's schema is for its type, and no step could ever take it.
pub fn accept_event(execution: &Execution, event: Event, origin: &EventOrigin) -> Result<Event, EventRefusal> {
    let Ok(plan) = Plan::compile(execution.sections()) else { return Ok(event) };
    let observed = Observed::default();
    let graph = Graph::of_stored(&plan, execution, &observed);
    let mut takers = graph.takers(&event);
    if let EventOrigin::Page(shown) = origin {
        let open = graph.open_taker(&takers).ok().filter(|open| graph.question_id(open.key, &event) == *shown);
        takers = vec![open.ok_or(EventRefusal::NotAsked)?];
    }
    takers.retain(|taker| !graph[taker.key].phase.is_final());
    // A step's items share its schema.
    takers.dedup_by_key(|taker| (taker.key.step, taker.is_named));
    takers.sort_by_key(|taker| (!taker.is_named, graph[taker.key].phase == StepPhase::Pending));

    let mut refusal = None;
    for taker in takers {
        let Some(schema) = &taker.wait.schema else { return Ok(event) };
        let mut event = event.clone();
        if let (EventOrigin::Form | EventOrigin::Page(_), Some(Value::Object(fields))) = (origin, &mut event.data) {
            *fields = form::typed(std::mem::take(fields), &schema.source);
        }
        // A person who pastes too much can shorten it, which is better than failing the steps that read the answer.
        let too_long = || taker.wait.too_long(&event).filter(|_| matches!(origin, EventOrigin::Page(_)));
        let Some(problem) = schema.checker()(&event).or_else(too_long) else { return Ok(event) };
        if taker.is_named {
            refusal.get_or_insert(EventRefusal::Schema { step: graph.spec(taker.key).name.clone(), problem });
        }
    }
    refusal.map_or(Ok(event), Err)
}

/// What to show to someone who would send an event like this one, which has no data yet.
pub fn question(execution: &Execution, event: &Event) -> QuestionState {
    let Ok(plan) = Plan::compile(execution.sections()) else { return QuestionState::Closed };
    if plan.steps.is_empty() {
        return QuestionState::NotYet;
    }
    let observed = Observed::default();
    let graph = Graph::of_stored(&plan, execution, &observed);
    let EventTaker { key, wait, .. } = match graph.open_taker(&graph.takers(event)) {
        Ok(open) => open,
        Err(state) => return state,
    };
    let schema = wait.schema.as_ref().map(|schema| &schema.source);
    if !schema.map_or(wait.prompt.is_some(), form::can_be_filled) {
        return QuestionState::NoForm;
    }
    let on_sender = wait.match_.as_ref().filter(|match_| match_.fields_of("event").contains(&"by"));
    if on_sender.is_some_and(|match_| graph.rules_out(key, match_, &SharedValue::from_json(&json!(event)))) {
        return QuestionState::OtherSender;
    }
    let prompt = match wait.prompt.as_ref().map(|prompt| graph.known_text(key, prompt)) {
        Some(None) => return QuestionState::NotYet,
        prompt => prompt.flatten().map(|prompt| prompt.trim().to_owned()).filter(|prompt| !prompt.is_empty()),
    };
    QuestionState::Open(Question { id: graph.question_id(key, event), prompt, schema: schema.cloned() })
}

/// An `event` step, or an item of one, that an event may be for.
#[derive(Clone, Copy)]
struct EventTaker<'a> {
    key: StepKey,
    wait: &'a EventWait,
    /// Whether it is known to name the event's type. It may have no type, or one that depends on what has yet to run.
    is_named: bool,
}

impl<'a> Graph<'a> {
    /// All that the event may be for, in the order of their positions, and whether they have ended or not.
    fn takers(&self, event: &Event) -> Vec<EventTaker<'a>> {
        let mut takers = Vec::new();
        let value = LazyCell::new(|| SharedValue::from_json(&json!(event)));
        for (step, status) in self.steps().iter().enumerate() {
            let Family::Wait(wait) = self.family(step.into()) else { continue };
            let Some(wait) = wait.as_event() else { continue };
            // The step itself stands for the items that have yet to start.
            let has_more = status.for_each.as_ref().is_some_and(|items| items.started < items.total);
            for item in status.work().iter().map(|work| work.index).chain(has_more.then_some(None)) {
                let key = StepKey { step, item };
                let type_ = wait.type_.as_ref().and_then(|type_| self.known_text(key, type_));
                // Data that fails `match` may be just what the schema is there to refuse. But the query tells items apart.
                let decides = |match_: &&Expr| wait.type_.is_none() || match_.fields_of("event").contains(&"query");
                if type_.as_ref().is_none_or(|type_| *type_ == event.type_)
                    && wait.match_.as_ref().filter(decides).is_none_or(|match_| !self.rules_out(key, match_, &value))
                {
                    takers.push(EventTaker { key, wait, is_named: type_.is_some() });
                }
            }
        }
        takers
    }

    /// The one whose question is open, or else how things stand.
    fn open_taker(&self, takers: &[EventTaker<'a>]) -> Result<EventTaker<'a>, QuestionState> {
        let named = || takers.iter().filter(|taker| taker.is_named);
        let is_to_come = |key: StepKey| {
            self[key].phase == StepPhase::Pending || self[key].for_each.is_some() && !self[key].phase.is_final()
        };
        let is_waiting = |key: StepKey| !is_to_come(key) && !self[key].phase.is_final() && !self[key].parked;
        let has_ended = self.execution().has_ended();
        // Whether its answer is stored, and the step has yet to take it.
        let has_answer =
            |taker: &EventTaker<'a>| matches!(self.wait_state(taker.key, taker.wait, true), Ok(WaitState::Over { .. }));
        if let Some(taker) = named().find(|taker| is_waiting(taker.key) && !has_ended) {
            return if has_answer(taker) { Err(QuestionState::Answered) } else { Ok(*taker) };
        }
        if named().any(|taker| self[taker.key].event_id.is_some()) {
            return Err(QuestionState::Answered);
        }
        // A step that has yet to start asks nothing. Its `when` may skip it, or a retry may change its params, and the
        // answer would then go to a question that nobody has seen.
        if !has_ended && takers.iter().any(|taker| is_to_come(taker.key) || self[taker.key].parked) {
            Err(QuestionState::NotYet)
        } else if named().next().is_none() {
            Err(QuestionState::NoForm)
        } else {
            Err(QuestionState::Closed)
        }
    }

    /// It depends on the answers that have come through the same URL, since `match` may have passed one over.
    fn question_id(&self, key: StepKey, event: &Event) -> String {
        let answers = self.execution().spec.events.iter().filter(|stored| {
            stored.type_ == event.type_ && stored.query == event.query && stored.id.starts_with(Event::CALLBACK_PREFIX)
        });
        let answers = Vec::from_iter(answers.map(|answer| &answer.id));
        let parts = json!([self.execution().step_id(&self[key].name), self[key].earlier_event_ids, answers]);
        hex::encode(&Sha256::digest(parts.to_string())[..16])
    }

    /// The text of a template, unless it fails or reads what is not known yet.
    fn known_text(&self, key: StepKey, template: &Template) -> Option<String> {
        if let Some(literal) = template.literal() {
            return Some(literal.to_owned());
        }
        let is_known = template.exprs().all(|expr| self.is_known(key, expr));
        template.text(&is_known.then(|| self.scope(key))?.ok()?).ok()
    }

    /// Whether `match` is certainly false for the event.
    fn rules_out(&self, key: StepKey, match_: &Expr, event: &SharedValue) -> bool {
        let Some(Ok(mut scope)) = self.is_known(key, match_).then(|| self.scope(key)) else { return false };
        scope.share("event", event.clone());
        // A step passes over an event on which `match` fails. Here that is certain only if the data has no part in it.
        let fields = match_.fields_of("event");
        let is_certain = !fields.is_empty() && fields.iter().all(|field| ["by", "query", "type"].contains(field));
        scope.holds(match_).map_or(is_certain, |holds| !holds)
    }

    /// Whether an expression gives now what it gives once its step has started.
    fn is_known(&self, key: StepKey, expr: &Expr) -> bool {
        expr.reads.variables.iter().all(|variable| match variable.as_str() {
            "item" | "index" => key.item.is_some(),
            "steps" | "output" => {
                let mut read = self.plan().steps[key.step].work_reads.steps.iter();
                read.all(|step| self.steps().get(*step).is_some_and(|step| step.phase.is_final()))
            }
            _ => true,
        })
    }
}
