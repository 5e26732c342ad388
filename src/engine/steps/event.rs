//! The `event` step. It takes its event from the chain, or says what is missing.

use serde_json::{Map, Value, json};

use super::{Awaited, StepKind, WaitInput, WaitState, WaitStep};
use crate::{
    api::{Event, EventStep, Reason},
    engine::{
        Cause, InvalidSpec,
        chain::Gap,
        data_schema::DataSchema,
        expr::{Equality, Expr, Template},
        sizes,
    },
};

/// An `event` step, compiled: which event it takes, and what it keeps of it.
#[derive(Debug)]
pub struct EventWait {
    pub type_: Option<Template>,
    pub match_: Option<Expr>,
    /// `match` once more, if it has a form that is quick to search by.
    equality: Option<Equality>,
    output: Option<Expr>,
    pub prompt: Option<Template>,
    pub schema: Option<EventSchema>,
}

/// An `event.schema` that is known to compile.
#[derive(Debug)]
pub struct EventSchema {
    pub source: Map<String, Value>,
    pub patterns: usize,
    path: String,
}

impl EventSchema {
    fn new(source: &Map<String, Value>, path: String) -> Result<Self, InvalidSpec> {
        let mut source = source.clone();
        // To JSON Schema, `required` says nothing of a value that is no object, so an event with no data would pass.
        if source.contains_key("required") || source.contains_key("properties") {
            source.entry("type").or_insert("object".into());
        }
        let schema = Self { source, patterns: 0, path };
        Ok(Self { patterns: schema.compile()?.patterns, ..schema })
    }

    fn compile(&self) -> Result<DataSchema, InvalidSpec> {
        DataSchema::compile(&self.source, &self.path, "data")
    }

    /// Gives a function that says what is wrong with an event's data, if anything is. All its calls share one bound on work.
    pub fn checker(&self) -> impl FnMut(&Event) -> Option<String> {
        let mut compiled = None;
        move |event| {
            let schema = match compiled.get_or_insert_with(|| self.compile()) {
                Ok(schema) => schema,
                Err(invalid) => return Some(invalid.to_string()),
            };
            let Some(data) = &event.data else {
                // Naming the fields that are missing helps more than saying that null is not an object.
                let problem = schema.misfit(&Value::Null)?;
                let of_fields = self.source.contains_key("required").then(|| schema.misfit(&json!({})));
                return of_fields.flatten().or(Some(problem));
            };
            schema.misfit(data)
        }
    }
}

impl EventWait {
    pub fn compile(step: &EventStep, path: &str) -> Result<Self, InvalidSpec> {
        let type_ = step.type_.as_deref().map(|type_| Template::compile(type_, &format!("{path}.type"))).transpose()?;
        let match_ = Expr::compile_optional(step.match_.as_deref(), path, "match")?;
        let equality = step.match_.as_deref().and_then(|source| Equality::find(source, "event"));
        let output = Expr::compile_optional(step.output.as_deref(), path, "output")?;
        let prompt =
            step.prompt.as_deref().map(|prompt| Template::compile(prompt, &format!("{path}.prompt"))).transpose()?;
        let schema =
            step.schema.as_ref().map(|schema| EventSchema::new(schema, format!("{path}.schema"))).transpose()?;
        if type_.is_none() && (prompt.is_some() || schema.is_some()) {
            let problem = "prompt and schema are for the events of one type; name it here";
            return Err(InvalidSpec::new(&format!("{path}.type"), problem));
        }
        if prompt.iter().flat_map(Template::exprs).any(|expr| expr.syntax().calls("callbackUrl")) {
            let problem = "whoever holds one link would get another; send callbackUrl() from an earlier step";
            return Err(InvalidSpec::new(&format!("{path}.prompt"), problem));
        }
        Ok(Self { type_, match_, equality, output, prompt, schema })
    }

    /// Says so if the step would keep the whole event, and that is too large for an output.
    pub fn too_long(&self, event: &Event) -> Option<String> {
        (self.output.is_none() && sizes::stored_bytes(event) > sizes::OUTPUT_BYTES)
            .then(|| format!("It is longer than {} KiB. Shorten it.", sizes::OUTPUT_BYTES / sizes::KIB))
    }
}

impl StepKind for EventWait {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        let of_text = self.type_.iter().chain(&self.prompt).flat_map(Template::exprs).map(|expr| (expr, None));
        of_text.chain(self.match_.iter().chain(&self.output).map(|expr| (expr, Some("event")))).collect()
    }

    fn omittable_field(&self) -> Option<&'static str> {
        self.output.is_none().then_some("data")
    }

    fn large_output_advice(&self) -> &'static str {
        "use event.output to keep only what later steps need"
    }
}

impl WaitStep for EventWait {
    fn as_event(&self) -> Option<&EventWait> {
        Some(self)
    }

    fn check<'a>(&'a self, input: &WaitInput<'_, 'a>) -> Result<WaitState, Cause> {
        if !input.has_news {
            return Ok(WaitState::Unchanged);
        }
        let mut scope = (input.scope)()?;
        let type_ = self.type_.as_ref().map(|type_| type_.text(&scope)).transpose()?;
        // A prompt that cannot be shown fails the step, since nobody could answer it.
        self.prompt.as_ref().map(|prompt| prompt.text(&scope)).transpose()?;
        let mut misfit = self.schema.as_ref().map(EventSchema::checker);
        let mut passed_over = String::new();
        let wanted =
            self.equality.as_ref().and_then(|equality| Some((equality, scope.equality_key(&equality.wanted)?)));
        for offered in (input.untaken_events)().iter() {
            let event = offered.event;
            if type_.as_ref().is_some_and(|type_| *type_ != event.type_)
                || wanted.as_ref().is_some_and(|(equality, key)| offered.differs(equality, key, &mut scope))
            {
                continue;
            }
            let matches = self.match_.as_ref().map_or(Ok(true), |match_| {
                scope.share("event", offered.value());
                scope.holds(match_)
            });
            // The routes refuse such an event, but kubectl does not.
            if matches.as_ref().map_or_else(|error| !error.exhausted, |holds| *holds)
                && let Some(problem) = misfit.as_mut().and_then(|misfit| misfit(event))
            {
                passed_over = format!(" (event {:?} does not fit the schema: {problem})", event.id);
                continue;
            }
            match (matches, offered.gap()) {
                (Ok(true), None) => {
                    let output = match &self.output {
                        Some(output) => {
                            scope.share("event", offered.value());
                            scope.json(output)?
                        }
                        None => json!(event),
                    };
                    return Ok(WaitState::Over { output, event_id: Some(event.id.clone()) });
                }
                (Ok(true), Some(gap)) => return Ok(chain_gap(event, gap)),
                (Ok(false), _) => {}
                (Err(error), _) if error.exhausted => return Err(error.into()),
                // A stray event must not fail the step, but a typo in `match` must not stay hidden either.
                (Err(error), _) => passed_over = format!(" (on event {:?}, {error})", event.id),
            }
        }
        let of_type = type_.as_ref().map(|type_| format!(" of type {type_:?}")).unwrap_or_default();
        let matching = if self.match_.is_some() { " for which match holds" } else { "" };
        let message = format!("no event{of_type}{matching} has arrived{passed_over}");
        Ok(WaitState::Awaiting(Cause::new(Reason::AwaitingEvent, message), Awaited::Type(type_)))
    }
}

/// The step's event has arrived, but one that must come before it has not.
fn chain_gap(event: &Event, gap: Gap) -> WaitState {
    let id = &event.id;
    let message = match gap {
        Gap::Missing { follower, missing } if follower == id => {
            format!("event {id:?} follows {missing:?}, which never arrived")
        }
        Gap::Missing { follower, missing } => {
            format!("event {id:?} comes after {follower:?}; that follows {missing:?}, which never arrived")
        }
        Gap::Loop { through } => {
            format!(
                "the prev of event {id:?} leads into a loop; remove event {through:?}, and append it with the right prev"
            )
        }
    };
    let awaited = match gap {
        Gap::Missing { missing, .. } => Awaited::Id(missing.to_owned()),
        Gap::Loop { .. } => Awaited::NoLoop,
    };
    WaitState::Awaiting(Cause::new(Reason::ChainGap, message), awaited)
}
