//! Runs `decide` against an Execution in memory, on a given clock, for the tests of the pure core.

use std::{collections::HashMap, sync::Arc, thread};

use jiff::{SignedDuration, Timestamp};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::api::{
    BackoffConfig, Budget, Event, Execution, ExecutionStatus, Phase, REQUESTED_AT, Stage, StepKey, StepStatus,
};
use crate::engine::{
    Admission, Answer, Deciding, Effect, HttpRequest, HttpResponse, InFlightCall, InvalidSpec, JobObservation, Memo,
    Observation, Observed, Outcome, Plan, PolicyView, ResponseBody, STACK_BYTES, StepEvent, decide,
    steps::job::JobState,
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
    answer_with_headers(status, json!({}), body)
}

pub fn answer_with_headers(status: u16, headers: Value, body: Value) -> Outcome {
    let body = ResponseBody::new(body.to_string().into(), None);
    Outcome::Answered(Answer::Http(HttpResponse::new("GET http://host/".to_owned(), status, headers, body)))
}

pub fn observation(state: JobState) -> JobObservation {
    let has_run = matches!(state, JobState::Running | JobState::Succeeded(_) | JobState::Failed(_));
    JobObservation { state, has_run, changes_at: None, unexplained_uid: None }
}

/// One Execution, with a clock and a record of its effects. A test plays the cluster and the endpoints.
pub struct Simulation {
    pub execution: Execution,
    pub now: Timestamp,
    pub admission: Admission,
    pub policy: PolicyView,
    pub policy_exists: bool,
    /// Whether the poll queue is free, so that a poll that is due has its turn.
    pub poll_turn: bool,
    /// These two hold for one reconcile.
    pub is_released: bool,
    pub probes: Vec<StepKey>,
    pub step_events: Vec<StepEvent>,
    /// The second for which the last reconcile asked to be woken.
    pub timer: Option<i64>,
    /// Every call that was made, with the name of its step.
    pub sent: Vec<(String, HttpRequest)>,
    /// Every Job that was asked for.
    pub launched: Vec<Value>,
    jobs: HashMap<StepKey, JobObservation>,
    pub writes: usize,
    reconciles: usize,
    plan: Result<Plan, InvalidSpec>,
    memo: Arc<Memo>,
    calls: HashMap<StepKey, (Timestamp, Option<Outcome>)>,
}

impl Simulation {
    /// An Execution with this spec, in YAML, that has had its first reconcile.
    pub fn start(spec: &str) -> Self {
        let mut execution = Execution::new("run", serde_saphyr::from_str(spec).unwrap());
        execution.metadata.uid = Some("uid".to_owned());
        execution.metadata.generation = Some(1);
        execution.metadata.creation_timestamp = Some(Timestamp::UNIX_EPOCH.into());
        let plan = on_operator_stack(|| Plan::compile(execution.sections()));
        let mut simulation = Self {
            execution,
            now: Timestamp::UNIX_EPOCH,
            admission: Admission::Go { is_probe: false },
            policy: PolicyView::default(),
            policy_exists: true,
            poll_turn: true,
            is_released: false,
            probes: Vec::new(),
            step_events: Vec::new(),
            timer: None,
            sent: Vec::new(),
            launched: Vec::new(),
            jobs: HashMap::new(),
            writes: 0,
            reconciles: 0,
            plan,
            memo: Arc::default(),
            calls: HashMap::new(),
        };
        simulation.reconcile();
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
        if self.calls.contains_key(&self.key(name)) {
            self.answer_step(name, &Outcome::Created);
        }
        self.see(name, observation(state))
    }

    /// Has the cluster show this of a step's Job, whether or not its creation has been answered.
    pub fn see(&mut self, name: &str, observation: JobObservation) -> Option<Stage> {
        self.jobs.insert(self.key(name), observation);
        self.reconcile()
    }

    /// Changes the spec, and reconciles.
    pub fn edit(&mut self, change: impl FnOnce(&mut crate::api::ExecutionSpec)) {
        change(&mut self.execution.spec);
        *self.execution.metadata.generation.as_mut().unwrap() += 1;
        self.reconcile();
    }

    pub fn reconcile(&mut self) -> Option<Stage> {
        self.reconciles += 1;
        assert!(self.reconciles < 10_000, "the Execution spins");
        if self.execution.has_ended() {
            return None;
        }
        let calls = self.calls.iter().map(|(key, (sent_at, outcome))| {
            (*key, InFlightCall { sent_at: *sent_at, outcome: outcome.clone().map(Arc::new) })
        });
        let (steps, finally) = self.execution.sections();
        let policies = steps.iter().chain(finally).filter_map(|step| Some((step.policy.clone()?, self.policy.clone())));
        let observed = Observed {
            calls: calls.collect(),
            tracked: self.jobs.iter().map(|(key, job)| (*key, Observation::Job(job.clone()))).collect(),
            policies: policies.filter(|_| self.policy_exists).collect(),
            callbacks: None,
            memo: self.memo.clone(),
            poll_turn: self.poll_turn,
            is_released: std::mem::take(&mut self.is_released),
            probes: std::mem::take(&mut self.probes),
        };
        let mut deciding = decide(self.plan.as_ref(), &self.execution, &self.backoff_config(), &observed, self.now);
        let decision = loop {
            match deciding {
                Deciding::Done(decision) => break *decision,
                Deciding::NeedsAdmission(decider) => {
                    let admissions =
                        decider.due_calls().iter().map(|call| (call.key, self.admission.clone())).collect();
                    deciding = decider.resume(admissions);
                }
            }
        };
        self.step_events.extend(decision.step_events.iter().map(|(_, event)| event));
        self.timer = decision.wake_at.map(|at| at.as_second());
        for call in decision.calls {
            self.calls.insert(call.key, (self.now, None));
            self.jobs.remove(&call.key);
            match call.effect {
                Effect::Http(request) => {
                    self.sent.push((call.key.find(&decision.status.steps).unwrap().name.clone(), *request))
                }
                Effect::HttpWithSecrets(request) => {
                    let values =
                        request.secrets().keys().map(|name| (name.clone(), format!("secret {name}"))).collect();
                    let name = call.key.find(&decision.status.steps).unwrap().name.clone();
                    self.sent.push((name, request.build(values).unwrap()))
                }
                Effect::Job(manifest) => self.launched.push(manifest),
            }
        }
        self.calls.retain(|key, _| key.find(&decision.status.steps).and_then(StepStatus::in_flight_since).is_some());
        // Through JSON, as through the API server: what is not stored is gone.
        let stored = serde_json::from_value(json!(decision.status)).unwrap();
        self.writes += usize::from(self.execution.status.as_ref() != Some(&stored));
        self.execution.status = Some(stored);
        Some(decision.stage)
    }

    pub fn wait(&mut self, seconds: i64) -> Option<Stage> {
        self.now += SignedDuration::from_secs(seconds);
        self.reconcile()
    }

    /// Waits for the next poll, and gives the seconds that this took.
    pub fn poll(&mut self) -> i64 {
        let seconds = self.budget().next_poll_at().unwrap().duration_since(self.now).as_secs();
        self.wait(seconds.max(0));
        seconds
    }

    /// Ends every call that is under way.
    pub fn answer(&mut self, outcome: &Outcome) -> Option<Stage> {
        self.calls.values_mut().for_each(|(_, ended)| *ended = Some(outcome.clone()));
        self.reconcile()
    }

    pub fn answer_step(&mut self, name: &str, outcome: &Outcome) {
        self.calls.get_mut(&self.key(name)).unwrap().1 = Some(outcome.clone());
        self.reconcile();
    }

    /// Ends each call that is under way with the outcome that `outcome` gives for it.
    pub fn answer_each(&mut self, mut outcome: impl FnMut(StepKey) -> Outcome) -> Option<Stage> {
        let mut calls: Vec<_> = self.calls.iter_mut().collect();
        calls.sort_by_key(|(key, _)| **key);
        calls.into_iter().for_each(|(key, (_, ended))| *ended = Some(outcome(*key)));
        self.reconcile()
    }

    pub fn has_calls_under_way(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn restart(&mut self) -> Option<Stage> {
        self.calls.clear();
        self.memo = Arc::default();
        self.reconcile()
    }

    /// Changes the spec, without a reconcile.
    pub fn append(&mut self, event: &str) -> &mut Self {
        self.execution.spec.events.push(serde_saphyr::from_str::<Event>(event).unwrap());
        *self.execution.metadata.generation.as_mut().unwrap() += 1;
        self
    }

    /// Sets `requestedAt`, without a reconcile.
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
