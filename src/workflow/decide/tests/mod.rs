//! The rules, on the pure core and a given clock.

mod budget;
mod calls;
mod events;
mod graph;
mod halt;
mod items;
mod jobs;
mod policies;
mod properties;

use serde_json::json;

use crate::{
    api::{Phase, Reason, Stage, StepPhase},
    workflow::{
        Cause, Outcome,
        simulation::{Simulation, answer},
    },
};

const UNTIL: &str = "{name: poll, http: {url: 'http://host', until: response.body.done}}";

fn not_yet() -> Outcome {
    answer(200, json!({"done": false}))
}

fn done() -> Outcome {
    answer(200, json!({"done": true}))
}
