//! Runs `decide` against an Execution in memory, one reconcile at a time, for the unit tests of the pure core.

use std::{collections::HashMap, sync::Arc, thread};

use jiff::{SignedDuration, Timestamp};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::api::{
    BackoffConfig, Budget, Event, Execution, ExecutionStatus, Phase, REQUESTED_AT, Stage, StepKey, StepStatus,
    marks::{CLAIM, RESUMED_AS},
};
use crate::engine::{
    Admission, Answer, Cause, ChildFacts, Deciding, Effect, Handover, HttpRequest, HttpResponse, InFlightCall,
    InvalidSpec, JobObservation, KeyDenial, Memo, Observation, Observed, Outcome, Plan, PolicyView, ResponseBody,
    STACK_BYTES, StepEvent, decide, next_checkpoint, resume,
    steps::{job::JobState, resource::ResourceRequest, sql::SqlStatement},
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

pub fn ok() -> Outcome {
    answer(200, json!({"id": 7}))
}

pub fn refused() -> Outcome {
    answer(401, json!({}))
}

pub fn unavailable() -> Outcome {
    answer(503, json!({}))
}

/// A step that calls `/NAME`, in YAML, with these fields as well.
pub fn call_step(name: &str, more: &str) -> String {
    format!("{{name: {name}, http: {{method: POST, url: 'http://host/{name}', output: response.body.id}}, {more}}}")
}

pub fn answer_with_headers(status: u16, headers: Value, body: Value) -> Outcome {
    let body = ResponseBody::new(body.to_string().into(), None);
    Outcome::Answered(Answer::Http(HttpResponse::new("GET http://host/".to_owned(), status, headers, body)))
}

pub fn observation(state: JobState) -> JobObservation {
    let has_run = matches!(state, JobState::Running | JobState::Succeeded(_) | JobState::Failed(_));
    JobObservation { state, has_run, changes_at: None, unexplained_uid: None }
}

fn execution(name: &str, uid: &str, spec: &str, created_at: Timestamp) -> Execution {
    let mut execution = Execution::new(name, serde_saphyr::from_str(spec).unwrap());
    execution.metadata.uid = Some(uid.to_owned());
    execution.metadata.generation = Some(1);
    execution.metadata.creation_timestamp = Some(created_at.into());
    execution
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
    pub handover: Handover,
    pub key_denial: Option<KeyDenial>,
    /// These three hold for one reconcile.
    pub is_released: bool,
    pub is_healed: bool,
    pub probes: Vec<StepKey>,
    pub step_events: Vec<StepEvent>,
    /// The second for which the last reconcile asked to be woken.
    pub timer: Option<i64>,
    /// Every call that was made, with the name of its step.
    pub sent: Vec<(String, HttpRequest)>,
    /// Every request of a `resource` step.
    pub resource_requests: Vec<ResourceRequest>,
    /// Every statement of a `sql` step.
    pub statements: Vec<SqlStatement>,
    /// Every Job and child that was asked for.
    pub launched: Vec<Value>,
    tracked: HashMap<StepKey, Observation>,
    pub writes: usize,
    /// While decisions wait for a checkpoint: the status that is stored, and the time of the first of them.
    unsaved: Option<(Option<ExecutionStatus>, Timestamp)>,
    has_restarted: bool,
    reconciles: usize,
    plan: Result<Plan, InvalidSpec>,
    memo: Arc<Memo>,
    calls: HashMap<StepKey, (Timestamp, Option<Outcome>)>,
}

impl Simulation {
    /// An Execution with this spec, in YAML, that has had its first reconcile.
    pub fn start(spec: &str) -> Self {
        Self::start_with(spec, |_| ())
    }

    /// The same, with a change that a spec cannot make, such as an annotation.
    pub fn start_with(spec: &str, change: impl FnOnce(&mut Execution)) -> Self {
        let mut execution = execution("run", "uid", spec, Timestamp::UNIX_EPOCH);
        change(&mut execution);
        Self::of(execution)
    }

    /// A retry of this Execution, whose spec has these fields as well. The claim is made as the controller makes it, and
    /// this Execution must end at once.
    pub fn retry(&mut self, more: &str) -> Result<Self, Cause> {
        let successor = self.successor(more);
        self.be_claimed(&successor)?;
        assert!(self.execution.has_ended(), "{:?}", self.status());
        self.hand_over(&successor)
    }

    pub fn successor(&self, more: &str) -> Execution {
        let name = self.execution.metadata.name.clone().unwrap();
        let mut successor = execution(&format!("{name}r"), &format!("uid-{name}r"), &format!("{{{more}}}"), self.now);
        successor.spec.resume_from.get_or_insert_default().name = name;
        successor
    }

    pub fn be_claimed(&mut self, successor: &Execution) -> Result<(), Cause> {
        on_operator_stack(|| resume::take_over(successor, &self.execution, None))?;
        let claim =
            [(RESUMED_AS, successor.metadata.name.clone().unwrap()), (CLAIM, successor.claim_on(&self.execution))];
        self.execution
            .metadata
            .annotations
            .get_or_insert_default()
            .extend(claim.map(|(key, value)| (key.into(), value)));
        self.reconcile();
        Ok(())
    }

    pub fn hand_over(&self, successor: &Execution) -> Result<Self, Cause> {
        on_operator_stack(|| resume::take_over(successor, &self.execution, None)).map(Self::of)
    }

    /// Runs the first reconcile of an Execution, at the time of its creation.
    pub fn of(execution: Execution) -> Self {
        let now = execution.metadata.creation_timestamp.as_ref().unwrap().0;
        let plan = on_operator_stack(|| Plan::of(&execution));
        let mut simulation = Self {
            execution,
            now,
            admission: Admission::Go { is_probe: false },
            policy: PolicyView::default(),
            policy_exists: true,
            poll_turn: true,
            handover: Handover::default(),
            key_denial: None,
            is_released: false,
            is_healed: false,
            probes: Vec::new(),
            step_events: Vec::new(),
            timer: None,
            sent: Vec::new(),
            resource_requests: Vec::new(),
            launched: Vec::new(),
            statements: Vec::new(),
            tracked: HashMap::new(),
            writes: 0,
            unsaved: None,
            has_restarted: false,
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
        self.execution.stored_steps().with_items().map(|(_, step)| step).find(|step| step.name == name).unwrap()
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
        self.tracked.insert(self.key(name), Observation::Job(observation));
        self.reconcile()
    }

    /// Has the cluster show a step's child, once it has been created. `None` is a child that has been deleted.
    pub fn show_child(&mut self, name: &str, child: Option<ChildFacts>) {
        if self.calls.contains_key(&self.key(name)) {
            self.answer_step(name, &Outcome::Created);
        }
        self.tracked.insert(self.key(name), Observation::Child(child.map(Arc::new)));
        self.reconcile();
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
        if self.execution.has_ended() && !self.status().standing.has_new_spec(&self.execution.metadata) {
            return None;
        }
        let calls = self.calls.iter().map(|(key, (sent_at, outcome))| {
            (*key, InFlightCall { sent_at: *sent_at, outcome: outcome.clone().map(Arc::new) })
        });
        let policies = self.execution.all_steps().filter_map(|step| Some((step.policy.clone()?, self.policy.clone())));
        let observed = Observed {
            calls: calls.collect(),
            may_have_begun: self.has_restarted,
            tracked: self.tracked.clone(),
            policies: policies.filter(|_| self.policy_exists).collect(),
            callbacks: None,
            memo: self.memo.clone(),
            poll_turn: self.poll_turn,
            is_released: std::mem::take(&mut self.is_released),
            is_healed: std::mem::take(&mut self.is_healed),
            handover: self.handover.clone(),
            key_denial: self.key_denial.clone(),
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
        // The operator would not have made this reconcile, so nothing may come of it.
        if self.execution.is_dormant() && !observed.is_released && !observed.is_healed {
            assert_eq!(Some(&decision.status), self.execution.status.as_ref(), "a dormant Execution has changed");
            assert!(decision.calls.is_empty() && decision.wake_at.is_none(), "a dormant Execution has work to do");
        }
        self.step_events.extend(decision.step_events.iter().map(|(_, event)| event));
        self.timer = decision.wake_at.map(|at| at.as_second());
        for call in decision.calls {
            self.calls.insert(call.key, (self.now, None));
            self.tracked.remove(&call.key);
            match call.effect {
                Effect::Http(request) => {
                    self.sent.push((call.key.find(&decision.status).unwrap().name.clone(), *request))
                }
                Effect::HttpWithSecrets(request) => {
                    let values =
                        request.secrets().keys().map(|name| (name.clone(), format!("secret {name}"))).collect();
                    let name = call.key.find(&decision.status).unwrap().name.clone();
                    self.sent.push((name, request.build(values).unwrap()))
                }
                Effect::Resource(request) => self.resource_requests.push(*request),
                Effect::Job(manifest) => self.launched.push(manifest),
                Effect::Sql(statement) => self.statements.push(*statement),
                Effect::Child(child) => self.launched.push(json!(child)),
            }
        }
        self.calls.retain(|key, _| key.find(&decision.status).and_then(StepStatus::in_flight_since).is_some());
        // Through JSON, as through the API server: what is not stored is gone.
        self.record(serde_json::from_value(json!(decision.status)).unwrap());
        Some(decision.stage)
    }

    /// Stores a status, unless it may wait for the next checkpoint.
    fn record(&mut self, status: ExecutionStatus) {
        let (stored, since) = self.unsaved.take().unwrap_or_else(|| (self.execution.status.clone(), self.now));
        let stored = Execution { status: stored, ..self.execution.clone() };
        if next_checkpoint(&stored, &self.execution, &status, since).is_some_and(|due_at| self.now < due_at) {
            self.unsaved = Some((stored.status, since));
        } else {
            self.writes += usize::from(stored.status.as_ref() != Some(&status));
        }
        self.execution.status = Some(status);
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

    /// The names of the steps and items whose calls are under way.
    pub fn calling(&self) -> Vec<String> {
        let calling = self.status().work().filter(|(key, _)| self.calls.contains_key(key));
        calling.map(|(_, step)| step.name.clone()).collect()
    }

    /// Appends an override, and reconciles.
    pub fn skip(&mut self, entry: &str) {
        self.edit(|spec| spec.overrides.push(serde_saphyr::from_str(entry).unwrap()));
    }

    pub fn has_calls_under_way(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn restart(&mut self) -> Option<Stage> {
        self.crash().reconcile()
    }

    /// Loses all that is not stored, without a reconcile.
    pub fn crash(&mut self) -> &mut Self {
        if let Some((stored, _)) = self.unsaved.take() {
            self.execution.status = stored;
        }
        self.calls.clear();
        self.memo = Arc::default();
        self.has_restarted = true;
        self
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

    /// The paths of all calls so far, without the first slash.
    pub fn paths(&self) -> Vec<&str> {
        self.sent.iter().map(|(_, request)| &request.url.path()[1..]).collect()
    }

    pub fn keys(&self) -> Vec<&str> {
        self.sent.iter().map(|(_, request)| request.headers["idempotency-key"].to_str().unwrap()).collect()
    }
}
