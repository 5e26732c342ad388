//! The `event` step: takes its event from the chain, or says what is missing.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::json;

use super::{Admission, Observed, graph::Graph};
use crate::{
    api::{Event, Execution, Reason, StepKey, StepPhase},
    engine::{
        Cause, Plan,
        chain::{self, Gap},
        plan::{Action, Wanted},
    },
};

/// What would let a blocked `event` step go on.
#[derive(Debug, PartialEq)]
pub enum Awaited {
    /// An event: of this type, if the step names one.
    Type(Option<String>),
    /// The event with this id, which the chain lacks.
    Id(String),
    /// The removal of an event whose `prev` leads back to it.
    NoLoop,
}

/// What this step or item of a stored Execution waits for, if it is an `event` step.
pub fn awaited(execution: &Execution, key: StepKey) -> Option<Awaited> {
    let (plan, steps) = (Plan::compile(execution.sections()).ok()?, execution.status.as_ref()?.steps.clone());
    let observed = Observed {
        flights: HashMap::new(),
        jobs: &HashMap::new(),
        callbacks: None,
        poll_turn: false,
        is_released: false,
        probes: Vec::new(),
        policy: &|_| None,
        admit: &mut |_, _| Admission::Go { is_probe: false },
    };
    let Action::Event(wanted) = &plan.steps.get(key.step)?.action else { return None };
    let graph = Graph::new(&plan, execution, steps, false, observed, Timestamp::UNIX_EPOCH);
    graph.find_event(key, wanted).ok()?.err().map(|(_, awaited)| awaited)
}

impl<'a> Graph<'a, '_> {
    pub fn take_event(&mut self, key: StepKey, wanted: &Wanted) -> Result<(), Cause> {
        match self.find_event(key, wanted)? {
            Ok(event) => {
                self[key].event_id = Some(event.id.clone());
                self.finish(key, json!(event))
            }
            Err((missing, _)) => {
                let (spec, step) = (self.spec(key), &mut self[key]);
                step.wake_at = spec.timeout.zip(step.started_at).map(|(timeout, start)| timeout.after(start));
                // A timeout or a deadline gives the wait a known end. A gap still needs someone to see it.
                let has_known_end = spec.timeout.or(spec.deadline).is_some() && missing.reason == Reason::AwaitingEvent;
                step.enter(if has_known_end { StepPhase::Waiting } else { StepPhase::Blocked }, Some(missing));
                self.await_event(key)
            }
        }
    }

    pub fn await_event(&self, key: StepKey) -> Result<(), Cause> {
        let step = &self[key];
        match step.wake_at {
            Some(end) if end <= self.now => {
                Err(Cause::new(Reason::TimedOut, format!("its timeout passed, and {}", step.message)))
            }
            _ => Ok(()),
        }
    }

    /// The event to take, or why there is none. The outer error fails the step.
    fn find_event(&self, key: StepKey, wanted: &Wanted) -> Result<Result<&'a Event, (Cause, Awaited)>, Cause> {
        let mut scope = self.scope(key)?;
        let type_ = wanted.type_.as_ref().map(|type_| type_.text(&scope)).transpose()?;
        let taken = StepKey::all(&self.steps).filter_map(|(_, step)| step.event_id.as_deref()).collect();
        let mut note = String::new();
        for (event, gap) in chain::untaken(&self.execution.spec.events, &taken) {
            if type_.as_ref().is_some_and(|type_| *type_ != event.type_) {
                continue;
            }
            let matches = wanted.match_.as_ref().map_or(Ok(true), |match_| {
                scope.bind("event", &json!(event));
                scope.holds(match_)
            });
            match matches {
                Ok(true) => return Ok(gap.map_or(Ok(event), |gap| Err(chain_gap(event, gap)))),
                Ok(false) => {}
                Err(error) if error.exhausted => return Err(error.into()),
                // A stray event must not fail the step, but a typo in `match` must not hide either.
                Err(error) => note = format!(" (on event {:?}, {error})", event.id),
            }
        }
        let of_type = type_.as_ref().map(|type_| format!(" of type {type_:?}")).unwrap_or_default();
        let matching = if wanted.match_.is_some() { " for which match holds" } else { "" };
        let cause = Cause::new(Reason::AwaitingEvent, format!("no event{of_type}{matching} has arrived{note}"));
        Ok(Err((cause, Awaited::Type(type_))))
    }
}

fn chain_gap(event: &Event, gap: Gap) -> (Cause, Awaited) {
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
    let awaited =
        if let Gap::Missing { missing, .. } = gap { Awaited::Id(missing.to_owned()) } else { Awaited::NoLoop };
    (Cause::new(Reason::ChainGap, message), awaited)
}
