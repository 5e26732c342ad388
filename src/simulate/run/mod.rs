//! Plays the operator for one case: reconciles the Execution under test and its children, and moves the clock on to
//! whatever is due next.

mod calls;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use url::Url;

use super::{TestCase, Workflows, answers::ScriptedObject, case::TimedEvent, path::WorkPath, script::Scripts};
use crate::{
    api::{BackoffConfig, ConcurrencyStatus, Duration, Event, Execution, ExecutionStatus, KeyPolicy, Reason, StepKey},
    engine::{
        self, Admission, Callbacks, Cause, ChildFacts, Deciding, Decision, Handover, InFlightCall, InvalidSpec,
        KeyDenial, Memo, Observation, Observed, Plan, PolicyView, resume,
    },
};

/// 2030-01-01T00:00:00Z.
const DEFAULT_START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// One case, under way or over.
pub struct CaseRun<'a> {
    workflows: &'a Workflows,
    pub scripts: Scripts<'a>,
    /// The Execution under test, and then its children in the order of their creation.
    executions: Vec<SimulatedExecution<'a>>,
    pub calls: Vec<CallRecord>,
    /// What is due when. Of two things at the same time, that which was entered first comes first.
    agenda: BTreeMap<(Timestamp, usize), Occasion<'a>>,
    entries: usize,
    callbacks: Option<Arc<Callbacks>>,
    pub started_at: Timestamp,
    pub now: Timestamp,
}

/// Something that is due at some time.
enum Occasion<'a> {
    /// The Execution at this position is reconciled.
    Reconcile(usize),
    /// The case's event at this position arrives.
    Arrival(usize, &'a TimedEvent),
    Cancel,
}

/// An Execution, and what the operator would have in memory for it.
struct SimulatedExecution<'a> {
    execution: Execution,
    /// The `run` step that has started it, and the position of the Execution that has this step.
    path: WorkPath,
    parent: Option<usize>,
    plan: Result<Plan, InvalidSpec>,
    memo: Arc<Memo>,
    handover: Handover,
    policies: HashMap<String, PolicyView>,
    /// Each call whose result is not in status yet, with the time at which that is known.
    calls: BTreeMap<StepKey, (InFlightCall, Timestamp)>,
    objects: BTreeMap<StepKey, ScriptedObject<'a>>,
    /// The positions of the children that really run.
    children: BTreeMap<StepKey, usize>,
    /// Its entry in the agenda.
    due: Option<(Timestamp, usize)>,
}

/// A request, a Job or a child that a step has asked for.
pub struct CallRecord {
    pub path: WorkPath,
    pub attempt: u32,
    pub request: Value,
    /// It is false for a child that really runs.
    pub is_scripted: bool,
}

impl<'a> CaseRun<'a> {
    /// Runs until `root` has ended, or nothing more can happen.
    pub fn play(
        workflows: &'a Workflows,
        case: &'a TestCase,
        root: Execution,
        max_reconciles: usize,
    ) -> Result<Self, InvalidSpec> {
        let now = case.start_at.unwrap_or(DEFAULT_START);
        let mut run = Self {
            workflows,
            scripts: Scripts::new(case),
            executions: Vec::new(),
            calls: Vec::new(),
            agenda: BTreeMap::new(),
            entries: 0,
            callbacks: Url::parse("https://redrive.test").ok().map(|url| Arc::new(Callbacks::new(&url, b"test"))),
            started_at: now,
            now,
        };
        for (position, event) in case.events.iter().enumerate() {
            run.enter(event.at.after(now), Occasion::Arrival(position, event));
        }
        if let Some(at) = case.cancel_at {
            run.enter(at.after(now), Occasion::Cancel);
        }
        let root = run.created(root);
        run.start(root, WorkPath::default(), None, Handover::default())?;
        for _ in 0..=max_reconciles {
            let next = if run.root().has_ended() { None } else { run.agenda.pop_first() };
            let Some(((at, _), occasion)) = next else { return Ok(run) };
            run.now = at;
            match occasion {
                Occasion::Reconcile(id) => run.reconcile(id)?,
                Occasion::Arrival(position, event) => run.deliver(position, event)?,
                Occasion::Cancel => run.cancel(0),
            }
        }
        let problem = format!(
            "the run has not ended after {max_reconciles} reconciles and {}: {}; have its script end the wait, give it \
             a deadline, or raise --max-reconciles",
            run.elapsed(run.now),
            describe(run.root()),
        );
        Err(InvalidSpec::new("expect.phase", problem))
    }

    pub fn root(&self) -> &Execution {
        &self.executions[0].execution
    }

    /// The events and the cancel that were still to come when the run ended.
    pub fn too_late(&self) -> Vec<InvalidSpec> {
        let fields = self.agenda.values().filter_map(|occasion| match occasion {
            Occasion::Reconcile(_) => None,
            Occasion::Arrival(position, _) => Some(format!("events[{position}]")),
            Occasion::Cancel => Some("cancelAt".to_owned()),
        });
        let problem =
            format!("the run ended before this, after {}; make it earlier or remove it", self.elapsed(self.now));
        fields.map(|field| InvalidSpec::new(&field, problem.as_str())).collect()
    }

    /// The latest child of the `run` step or item at this path.
    pub fn execution_at(&self, path: &WorkPath) -> Option<&Execution> {
        self.executions.iter().rfind(|it| it.path == *path).map(|it| &it.execution)
    }

    pub fn elapsed(&self, until: Timestamp) -> Duration {
        until.duration_since(self.started_at).unsigned_abs().into()
    }

    fn enter(&mut self, at: Timestamp, occasion: Occasion<'a>) -> (Timestamp, usize) {
        self.entries += 1;
        self.agenda.insert((at, self.entries), occasion);
        (at, self.entries)
    }

    /// Has an Execution reconciled at this time, unless it is due sooner.
    fn wake(&mut self, id: usize, at: Timestamp) {
        if let Some(due) = self.executions[id].due {
            if due.0 <= at {
                return;
            }
            self.agenda.remove(&due);
        }
        self.executions[id].due = Some(self.enter(at, Occasion::Reconcile(id)));
    }

    /// Adds what the API server would.
    fn created(&self, mut execution: Execution) -> Execution {
        execution.metadata.name = Some(execution.name_any().trim_end_matches('-').to_owned());
        execution.metadata.namespace.get_or_insert_with(|| "default".to_owned());
        execution.metadata.uid = Some(format!("00000000-0000-4000-8000-{:012}", self.executions.len()));
        execution.metadata.generation = Some(1);
        execution.metadata.creation_timestamp = Some(self.now.into());
        execution
    }

    fn start(
        &mut self,
        execution: Execution,
        path: WorkPath,
        parent: Option<usize>,
        handover: Handover,
    ) -> Result<usize, InvalidSpec> {
        let mut policies = HashMap::new();
        for name in execution.all_steps().filter_map(|step| step.policy.as_ref()) {
            let (_, view) = self.workflows.policy(name).map_err(|problem| InvalidSpec::new("template", problem))?;
            policies.insert(name.clone(), view.clone());
        }
        let (plan, id) = (Plan::of(&execution), self.executions.len());
        self.executions.push(SimulatedExecution {
            execution,
            path,
            parent,
            plan,
            memo: Arc::default(),
            handover,
            policies,
            calls: BTreeMap::new(),
            objects: BTreeMap::new(),
            children: BTreeMap::new(),
            due: None,
        });
        self.wake(id, self.now);
        Ok(id)
    }

    /// Has a child's template really run. A further attempt goes on from the earlier child.
    fn start_child(&mut self, parent: usize, path: &WorkPath, child: Execution) -> Result<usize, InvalidSpec> {
        let unscripted =
            |problem: String| InvalidSpec::new("steps", format!("the run step {path} has no script, and {problem}"));
        let child = self.created(child);
        let (child, handover) = match self.execution_at(path).filter(|_| child.spec.resume_from.is_some()) {
            None => (self.workflows.with_template(child).map_err(unscripted)?, Handover::default()),
            Some(source) => {
                let template = resume::template_name(&child, source).map(|name| self.workflows.template(name));
                match resume::take_over(&child, source, template.transpose().map_err(unscripted)?) {
                    Ok(taken) => (taken, Handover::default()),
                    Err(cause) => (child, Handover::Refused(cause)),
                }
            }
        };
        self.start(child, path.clone(), Some(parent), handover)
    }

    fn deliver(&mut self, position: usize, event: &TimedEvent) -> Result<(), InvalidSpec> {
        let Some(id) = self.executions.iter().rposition(|it| it.path == event.to) else {
            let problem = format!("{} has no child at {}; have the event arrive later", event.to, event.at);
            return Err(InvalidSpec::new(&format!("events[{position}].to"), problem));
        };
        if self.executions[id].execution.has_ended() {
            let problem = format!("the child of {} ended before this; make it earlier or remove it", event.to);
            return Err(InvalidSpec::new(&format!("events[{position}]"), problem));
        }
        let event = Event {
            id: event.id.clone().unwrap_or_else(|| format!("event-{position}")),
            type_: event.type_.clone(),
            source: event.source.clone(),
            prev: event.prev.clone(),
            data: event.data.clone(),
            query: event.query.clone(),
            by: event.by.clone(),
        };
        if self.executions[id].execution.spec.events.iter().all(|earlier| earlier.id != event.id) {
            self.edit(id).spec.events.push(event);
        }
        Ok(())
    }

    fn cancel(&mut self, id: usize) {
        if !self.executions[id].execution.spec.cancel {
            self.edit(id).spec.cancel = true;
        }
    }

    /// Returns an Execution whose spec is about to be changed.
    fn edit(&mut self, id: usize) -> &mut Execution {
        self.wake(id, self.now);
        let execution = &mut self.executions[id].execution;
        *execution.metadata.generation.get_or_insert_default() += 1;
        execution
    }

    fn reconcile(&mut self, id: usize) -> Result<(), InvalidSpec> {
        self.executions[id].due = None;
        if self.executions[id].execution.has_ended() {
            return Ok(());
        }
        let key_denial = self.ask_for_key(id)?;
        let Decision { status, calls, wake_at, .. } = self.decide(id, key_denial);
        // Through JSON, as through the API server: what is not stored is gone.
        let status: ExecutionStatus = serde_json::from_value(json!(status))
            .map_err(|error| InvalidSpec::new("expect.phase", format!("the status cannot be stored: {error}")))?;

        let own = &mut self.executions[id];
        own.calls.retain(|key, _| key.find(&status).is_some_and(|step| step.in_flight_since().is_some()));
        let is_open = |key: &StepKey| key.find(&status).is_some_and(|step| step.open_object().is_some());
        own.objects.retain(|key, _| is_open(key));
        own.children.retain(|key, _| is_open(key));
        let has_changed = own.execution.status.as_ref() != Some(&status) || !calls.is_empty();
        let next_poll_at = status.standing.budget.next_poll_at();
        let facts = ChildFacts::of(&own.execution);
        own.execution.status = Some(status);
        let parent = own.parent.filter(|_| ChildFacts::of(&own.execution) != facts);
        let stopped = own.children.iter().filter(|(key, _)| is_stopped(&own.execution, **key));
        let stopped = Vec::from_iter(stopped.map(|(_, child)| *child));

        stopped.into_iter().for_each(|child| self.cancel(child));
        calls.into_iter().try_for_each(|call| self.make_call(id, call))?;
        let (own, now) = (&self.executions[id], self.now);
        let ends = own.calls.values().map(|(_, at)| *at).chain(own.objects.values().filter_map(|it| it.ends_at()));
        let timer = ends.chain(wake_at).chain(next_poll_at).filter(|at| *at > now).min();
        let frees_key = own.execution.has_ended() && own.execution.concurrency_status().is_some();
        if let Some(at) = if has_changed { Some(now) } else { timer } {
            self.wake(id, at);
        }
        let others = self.executions.iter().enumerate().take(if frees_key { usize::MAX } else { 0 });
        let queued = others.filter(|(_, it)| it.execution.lacks_key() && !it.execution.has_ended());
        for other in Vec::from_iter(queued.map(|(other, _)| other).chain(parent)) {
            self.wake(other, now);
        }
        Ok(())
    }

    fn decide(&self, id: usize, key_denial: Option<KeyDenial>) -> Decision {
        let (own, now) = (&self.executions[id], self.now);
        let calls = own.calls.iter().map(|(key, (call, ends_at))| {
            (*key, InFlightCall { sent_at: call.sent_at, outcome: call.outcome.clone().filter(|_| *ends_at <= now) })
        });
        let objects = own.objects.iter().map(|(key, it)| (*key, it.observe(is_stopped(&own.execution, *key), now)));
        let children = own.children.iter().map(|(key, child)| {
            (*key, Observation::Child(Some(Arc::new(ChildFacts::of(&self.executions[*child].execution)))))
        });
        let observed = Observed {
            calls: calls.collect(),
            tracked: objects.chain(children).collect(),
            policies: own.policies.clone(),
            callbacks: self.callbacks.clone(),
            poll_turn: true,
            handover: own.handover.clone(),
            key_denial,
            memo: own.memo.clone(),
            ..Observed::default()
        };
        let config = own.execution.backoff_config(BackoffConfig::EXECUTION);
        let mut deciding = engine::decide(own.plan.as_ref(), &own.execution, &config, &observed, now);
        loop {
            match deciding {
                Deciding::Done(decision) => return *decision,
                Deciding::NeedsAdmission(decider) => {
                    let go = decider.due_calls().iter().map(|call| (call.key, Admission::Go { is_probe: false }));
                    let admissions = go.collect();
                    deciding = decider.resume(admissions);
                }
            }
        }
    }

    /// Only the children of one case can compete for a key. They get it in the order of their creation.
    fn ask_for_key(&mut self, id: usize) -> Result<Option<KeyDenial>, InvalidSpec> {
        let execution = &self.executions[id].execution;
        let wanted = execution.concurrency().filter(|_| execution.lacks_key() && !execution.spec.cancel);
        let Some(wanted) = wanted else { return Ok(None) };
        let key = match engine::concurrency_key(execution) {
            Ok(key) => key,
            Err(cause) => return Ok(Some(KeyDenial::Refused(cause))),
        };
        let earlier = self.executions[..id].iter().map(|it| &it.execution).filter(|it| !it.has_ended());
        let ahead = earlier.filter(|it| it.concurrency_status().is_some_and(|status| status.key == key)).count();
        let cause = |reason| Cause::new(reason, format!("another Execution has the key {key:?}"));
        let denial = match wanted.policy {
            _ if ahead < wanted.max() => None,
            Some(KeyPolicy::Skip) => Some(KeyDenial::Skipped(cause(Reason::ConcurrencySkipped))),
            Some(KeyPolicy::Replace) => {
                let path = &self.executions[id].path;
                let problem = format!("the child of {path} would replace another, which is not simulated; script it");
                return Err(InvalidSpec::new("steps", problem));
            }
            _ => Some(KeyDenial::Queued(cause(Reason::ConcurrencyQueued))),
        };
        let since = execution.creation_timestamp().map_or(self.now, |at| at.0);
        let status = ConcurrencyStatus { key, acquired: denial.is_none(), since, ticket: 0 };
        self.executions[id].execution.status.get_or_insert_default().concurrency = Some(status);
        Ok(denial)
    }
}

/// Whether the engine has asked for the Job or the child of this step to be stopped.
fn is_stopped(execution: &Execution, key: StepKey) -> bool {
    key.find(execution.stored_steps()).and_then(|step| step.open_object()).is_some_and(|job| job.stopped_at.is_some())
}

/// How an Execution stands, in a few words.
pub fn describe(execution: &Execution) -> String {
    let Some(status) = &execution.status else { return "it has not started".to_owned() };
    let phase = status.phase.map_or("new", |phase| phase.as_str());
    let step = status.step.as_ref().map(|step| format!(" at {step}")).unwrap_or_default();
    let reason = status.reason.map(|reason| format!(" as {}: {}", reason.as_str(), status.standing.message));
    format!("it is {phase}{step}{}", reason.unwrap_or_default())
}
