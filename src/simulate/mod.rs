//! Runs `decide` against an Execution in memory, on a given clock, for the tests of the pure core.

use std::{collections::HashMap, thread};

use jiff::{SignedDuration, Timestamp};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::api::{
    BackoffConfig, Budget, Event, Execution, ExecutionStatus, Phase, REQUESTED_AT, Stage, StepKey, StepStatus,
};
use crate::engine::{
    Admission, Effect, InFlightCall, InvalidSpec, JobObservation, Observed, Outcome, Plan, PolicyView, Request,
    Response, STACK_BYTES, StepEvent, decide, steps::job::JobState,
};

/// The same cases at each run. `PROPTEST_RNG_SEED` picks others.
pub fn seeded(cases: u32) -> Config {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(53) } else { config.rng_seed };
    Config { cases, rng_seed, failure_persistence: None, ..config }
}

pub fn on_operator_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

pub fn answer(status: u16, body: Value) -> Outcome {
    let value = json!({"status": status, "headers": {}, "body": body});
    Outcome::Answered(Response { to: "GET http://host/".to_owned(), status, value })
}

pub fn sight(state: JobState) -> JobObservation {
    let has_run = matches!(state, JobState::Running | JobState::Succeeded(_) | JobState::Failed(_));
    JobObservation { state, has_run, changes_at: None, ask: None }
}

pub struct Simulation {
    pub execution: Execution,
    pub now: Timestamp,
    pub admission: Admission,
    pub policy: PolicyView,
    /// Whether the lane is free, so that a poll that is due has its turn.
    pub poll_turn: bool,
    /// These two hold for one drive.
    pub is_released: bool,
    pub probes: Vec<StepKey>,
    pub notes: Vec<StepEvent>,
    /// The second for which the last drive asked to be woken.
    pub timer: Option<i64>,
    /// Every call that was made, with the name of its step.
    pub sent: Vec<(String, Request)>,
    /// Every Job that was asked for.
    pub launched: Vec<Value>,
    jobs: HashMap<StepKey, JobObservation>,
    pub writes: usize,
    drives: usize,
    plan: Result<Plan, InvalidSpec>,
    flights: HashMap<StepKey, (Timestamp, Option<Outcome>)>,
}

impl Simulation {
    /// An Execution with this spec, in YAML, that has had its first drive.
    pub fn start(spec: &str) -> Self {
        let mut execution = Execution::new("run", serde_saphyr::from_str(spec).unwrap());
        (execution.metadata.uid, execution.metadata.generation) = (Some("uid".to_owned()), Some(1));
        execution.metadata.creation_timestamp = Some(Timestamp::UNIX_EPOCH.into());
        let plan = on_operator_stack(|| Plan::compile(execution.sections()));
        let (now, flights) = (Timestamp::UNIX_EPOCH, HashMap::new());
        let mut simulation = Self {
            execution,
            now,
            admission: Admission::Go { is_probe: false },
            policy: PolicyView::default(),
            poll_turn: true,
            is_released: false,
            probes: Vec::new(),
            notes: Vec::new(),
            timer: None,
            sent: Vec::new(),
            launched: Vec::new(),
            jobs: HashMap::new(),
            writes: 0,
            drives: 0,
            plan,
            flights,
        };
        simulation.drive();
        simulation
    }

    pub fn backoff_config(&self) -> BackoffConfig {
        self.execution.backoff_config(BackoffConfig::EXECUTION)
    }

    pub fn status(&self) -> &ExecutionStatus {
        self.execution.status.as_ref().unwrap()
    }

    pub fn phase(&self) -> Phase {
        self.status().phase.unwrap()
    }

    pub fn budget(&self) -> &Budget {
        &self.status().standing.budget
    }

    pub fn step(&self, name: &str) -> &StepStatus {
        self.status()
            .steps
            .iter()
            .chain(self.status().work().map(|(_, item)| item))
            .find(|step| step.name == name)
            .unwrap()
    }

    fn key(&self, name: &str) -> StepKey {
        self.status().work().find(|(_, step)| step.name == name).unwrap().0
    }

    /// Has the cluster show a step's Job in this state, once it has been created.
    pub fn show(&mut self, name: &str, state: JobState) -> Option<Stage> {
        if self.flights.contains_key(&self.key(name)) {
            self.answer_step(name, &Outcome::Created);
        }
        self.see(name, sight(state))
    }

    /// Has the cluster show this of a step's Job, whether or not its creation has been answered.
    pub fn see(&mut self, name: &str, sight: JobObservation) -> Option<Stage> {
        self.jobs.insert(self.key(name), sight);
        self.drive()
    }

    /// Changes the spec, and drives.
    pub fn edit(&mut self, change: impl FnOnce(&mut crate::api::ExecutionSpec)) {
        change(&mut self.execution.spec);
        *self.execution.metadata.generation.as_mut().unwrap() += 1;
        self.drive();
    }

    pub fn drive(&mut self) -> Option<Stage> {
        self.drives += 1;
        assert!(self.drives < 10_000, "the Execution spins");
        if self.execution.has_ended() {
            return None;
        }
        let flights = self
            .flights
            .iter()
            .map(|(step, (at, outcome))| (*step, InFlightCall { sent_at: *at, outcome: outcome.as_ref() }));
        let observed = Observed {
            flights: flights.collect(),
            jobs: &self.jobs,
            callbacks: None,
            poll_turn: self.poll_turn,
            is_released: std::mem::take(&mut self.is_released),
            probes: std::mem::take(&mut self.probes),
            policy: &|_| Some(self.policy),
            admit: &mut |_, _| self.admission.clone(),
        };
        let decision = decide(self.plan.as_ref(), &self.execution, &self.backoff_config(), observed, self.now);
        self.notes.extend(decision.notes.iter().map(|(_, note)| note));
        self.timer = decision.wake_at.map(|at| at.as_second());
        for call in decision.calls {
            self.flights.insert(call.key, (self.now, None));
            self.jobs.remove(&call.key);
            match call.effect {
                Effect::Http(request) => {
                    self.sent.push((call.key.find(&decision.status.steps).unwrap().name.clone(), *request))
                }
                Effect::Job(manifest) => self.launched.push(manifest),
            }
        }
        self.flights.retain(|key, _| key.find(&decision.status.steps).and_then(StepStatus::in_flight_since).is_some());
        // Through JSON, as through the API server: what is not stored is gone.
        let stored = serde_json::from_value(json!(decision.status)).unwrap();
        self.writes += usize::from(self.execution.status.as_ref() != Some(&stored));
        self.execution.status = Some(stored);
        Some(decision.stage)
    }

    pub fn wait(&mut self, seconds: i64) -> Option<Stage> {
        self.now += SignedDuration::from_secs(seconds);
        self.drive()
    }

    /// Waits for the next poll, and gives the seconds that this took.
    pub fn poll(&mut self) -> i64 {
        let seconds = self.budget().next_poll_at().unwrap().duration_since(self.now).as_secs();
        self.wait(seconds.max(0));
        seconds
    }

    /// Ends every call that is under way.
    pub fn answer(&mut self, outcome: &Outcome) -> Option<Stage> {
        self.flights.values_mut().for_each(|(_, ended)| *ended = Some(outcome.clone()));
        self.drive()
    }

    pub fn answer_step(&mut self, name: &str, outcome: &Outcome) {
        self.flights.get_mut(&self.key(name)).unwrap().1 = Some(outcome.clone());
        self.drive();
    }

    pub fn restart(&mut self) -> Option<Stage> {
        self.flights.clear();
        self.drive()
    }

    /// Changes the spec, without a drive.
    pub fn append(&mut self, event: &str) -> &mut Self {
        self.execution.spec.events.push(serde_saphyr::from_str::<Event>(event).unwrap());
        *self.execution.metadata.generation.as_mut().unwrap() += 1;
        self
    }

    /// Sets `requestedAt`, without a drive.
    pub fn request(&mut self) -> &mut Self {
        let value =
            self.execution.metadata.annotations.get_or_insert_default().entry(REQUESTED_AT.to_owned()).or_default();
        value.push('x');
        self
    }

    pub fn keys(&self) -> Vec<&str> {
        self.sent.iter().map(|(_, request)| request.headers["idempotency-key"].to_str().unwrap()).collect()
    }
}
