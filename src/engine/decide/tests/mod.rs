//! The rules, on the pure core and a given clock.

mod budget;
mod calls;
mod checkpoints;
mod children;
mod events;
mod graph;
mod halt;
mod items;
mod jobs;
mod observations;
mod overrides;
mod parking;
mod policies;
mod properties;
mod questions;
mod repair_properties;
mod responses;
mod results;
mod retry_after;
mod run_fields;
mod specs;
mod timers;
mod trouble;
mod undo;

use serde_json::json;

use crate::{
    api::{Phase, Reason, Stage, StepPhase},
    engine::{Admission, Cause, ErrorCode, JobObservation, Outcome, StepEvent, steps::job::JobState},
    simulate::{Simulation, answer, answer_with_headers, call_step, observation, ok, refused, unavailable},
};

const UNTIL: &str = "{name: poll, http: {url: 'http://host', until: response.body.done}}";

fn not_yet() -> Outcome {
    answer(200, json!({"done": false}))
}

fn done() -> Outcome {
    answer(200, json!({"done": true}))
}

fn job(more: &str) -> Simulation {
    Simulation::start(&format!(
        "{{giveUp: {{maxNoops: 3}}, steps: [{{name: a, job: {{container: {{image: i}}}}, {more}}}]}}"
    ))
}

fn stuck(reason: Reason, message: &str) -> JobState {
    JobState::Stuck(Cause::new(reason, message))
}
