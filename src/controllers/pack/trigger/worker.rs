//! The rounds of a trigger. Each round counts the trigger's Executions, starts as many new ones as `maxActive` leaves
//! room for, and records those in the catalog.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{self, Execution, PackReason, PackReconcile, Phase, Trigger, TriggerStatus, marks, text},
    controllers::pack::{
        Indexer, PackError,
        catalog::{CatalogClient, PendingPack, StartedRun, TriggerFilter},
    },
    engine::{InvalidSpec, Plan, params},
    runs::{PackVersion, RunIndex, RunStarter, RunSummary, TemplateCopy, UnrecordedStart},
};

const MAX_ACTIVE: u32 = 20;
const MAX_STUCK: u32 = 100;
const SUCCEEDED_TTL: api::Duration = api::Duration::from_secs(3600);
/// Reading the queue goes through the whole table, so what was read is used for this long.
const QUEUE_MAX_AGE: Duration = Duration::from_secs(5);
const REQUESTS_AT_ONCE: usize = 8;

/// Runs the rounds of one trigger, and holds what it remembers between them. All of that can be found again after a
/// restart.
pub struct TriggerWorker {
    indexer: Arc<Indexer>,
    runs: Arc<RunIndex>,
    starter: RunStarter,
    trigger: Trigger,
    object: Arc<PackReconcile>,
    namespace: String,
    label: String,
    catalog: Option<Box<dyn CatalogClient>>,
    /// The template as it was last compiled, and what was wrong with it.
    checked: Option<(Arc<TemplateCopy>, Option<InvalidSpec>)>,
    /// The newest of the pending packs, when they were read, and whether rows may have come since.
    queue: VecDeque<PendingPack>,
    read_at: Instant,
    may_have_grown: bool,
    status: TriggerStatus,
    /// Executions that may exist, though the watch has not shown them.
    unseen: HashSet<String>,
    /// Executions that are recorded, though they may still carry the mark.
    recorded: HashSet<String>,
}

impl TriggerWorker {
    pub fn new(
        indexer: Arc<Indexer>,
        runs: Arc<RunIndex>,
        starter: RunStarter,
        trigger: Trigger,
        object: Arc<PackReconcile>,
    ) -> Self {
        Self {
            namespace: object.namespace().unwrap_or_default(),
            label: marks::label(&object.name_any()),
            status: object.status.as_ref().and_then(|status| status.trigger.clone()).unwrap_or_default(),
            indexer,
            runs,
            starter,
            trigger,
            object,
            catalog: None,
            checked: None,
            queue: VecDeque::new(),
            read_at: Instant::now(),
            may_have_grown: true,
            unseen: HashSet::new(),
            recorded: HashSet::new(),
        }
    }

    pub fn watch(&self, waker: &Waker) -> impl Send + use<> {
        let RunIndex { templates, triggered, .. } = self.runs.as_ref();
        (
            templates.watch(&self.namespace, &self.trigger.template, waker),
            triggered.watch(&self.namespace, &self.label, waker),
        )
    }

    pub fn expect_new_rows(&mut self) {
        self.may_have_grown = true;
    }

    /// Runs one round. Returns the trigger's status, and whether the round failed.
    pub async fn run(&mut self) -> (TriggerStatus, bool) {
        let result = self.try_run().await;
        let has_failed = result.is_err();
        let pause = result.unwrap_or_else(Some);
        if pause.is_some() || self.status.pending == 0 {
            self.catalog = None;
        }
        self.status.reason = pause.as_ref().map(|pause| pause.reason);
        self.status.message = pause.map(|pause| text::message(&pause.message)).unwrap_or_default();
        (self.status.clone(), has_failed)
    }

    /// Returns why the trigger is paused, if it is.
    async fn try_run(&mut self) -> Result<Option<PackError>, PackError> {
        let runs = self.count().await?;
        if self.object.spec.suspend {
            return Ok(Some(PackError::new(PackReason::Suspended, "spec.suspend is true")));
        }
        self.record_earlier(&runs).await?;
        let pause = self.pause();
        let max_active = self.trigger.max_active.unwrap_or(MAX_ACTIVE);
        let room = if pause.is_some() { 0 } else { u64::from(max_active).saturating_sub(self.status.active) as usize };
        let is_old = self.read_at.elapsed() > QUEUE_MAX_AGE;
        let wants_more = room > 0 && self.status.pending > 0 && (is_old || self.queue.is_empty());
        if self.may_have_grown || wants_more {
            self.read_queue().await?;
        }
        let packs: Vec<_> = self.queue.drain(..room.min(self.queue.len())).collect();
        if !packs.is_empty() {
            self.start(packs).await?;
        }
        Ok(pause)
    }

    async fn count(&mut self) -> Result<BTreeMap<String, Arc<RunSummary>>, PackError> {
        let runs = self.runs.triggered.members(&self.namespace, &self.label);
        self.unseen.retain(|name| !runs.contains_key(name));
        for name in self.unseen.clone() {
            let execution = self.starter.get(&name).await?;
            if execution.is_none_or(|execution| {
                execution.has_ended() || execution.labels().get(marks::TRIGGER) != Some(&self.label)
            }) {
                self.unseen.remove(&name);
            }
        }
        self.status.active = (runs.values().filter(|run| run.is_active()).count() + self.unseen.len()) as u64;
        self.status.stuck =
            runs.values().filter(|run| matches!(run.phase, Some(Phase::Failed | Phase::Tombstoned))).count() as u64;
        Ok(runs)
    }

    fn pause(&mut self) -> Option<PackError> {
        let Trigger { suspend, max_stuck, .. } = &self.trigger;
        let stuck = self.status.stuck;
        if *suspend {
            Some(PackError::new(PackReason::Suspended, "spec.trigger.suspend is true"))
        } else if stuck >= max_stuck.unwrap_or(MAX_STUCK).into() {
            let selector = format!("{}={}", marks::TRIGGER, self.label);
            let message = format!(
                "{stuck} of its Executions (-l {selector}) stand failed or tombstoned; \
                 wake or retry them, or raise maxStuck"
            );
            Some(PackError::new(PackReason::MaxStuck, message))
        } else {
            self.template_problem()
        }
    }

    /// Each version of a pack gets only one run, so none is started while the template is missing or invalid.
    fn template_problem(&mut self) -> Option<PackError> {
        let name = &self.trigger.template;
        let Some(template) = self.runs.template(&self.namespace, name) else {
            let message = format!("ExecutionTemplate {name:?} does not exist in this namespace");
            return Some(PackError::new(PackReason::TemplateMissing, message));
        };
        self.checked.take_if(|(checked, _)| !Arc::ptr_eq(checked, &template));
        let compile = || {
            let spec = template.decode();
            Plan::of_template(&spec).and_then(|_| params::check_template(&spec)).err()
        };
        let check = || (template.clone(), tokio::task::block_in_place(compile));
        let invalid = self.checked.get_or_insert_with(check).1.as_ref()?;
        Some(PackError::new(PackReason::TemplateInvalid, format!("ExecutionTemplate {name:?}: {invalid}")))
    }

    async fn catalog(&mut self) -> Result<&dyn CatalogClient, PackError> {
        let catalog = match self.catalog.take() {
            Some(catalog) => catalog,
            None => self.indexer.catalog(&self.object).await?,
        };
        Ok(&**self.catalog.insert(catalog))
    }

    async fn read_queue(&mut self) -> Result<(), PackError> {
        let object = self.object.clone();
        let trigger = self.trigger.clone();
        let since = trigger.since.map_or(0, |since| since.as_second());
        let wanted = TriggerFilter {
            prefix: &object.spec.source.prefix,
            suffix: object.spec.suffix(),
            since,
            template: &trigger.template,
        };
        let (pending, queue) = self.catalog().await?.pending_packs(&wanted).await?;
        self.status.pending = pending;
        self.queue = queue.into();
        self.read_at = Instant::now();
        self.may_have_grown = false;
        Ok(())
    }

    async fn start(&mut self, packs: Vec<PendingPack>) -> Result<(), PackError> {
        let executions: Vec<_> = packs.iter().map(|pack| self.execution(pack)).collect();
        let template = &self.trigger.template;
        let record = |(PendingPack { key, etag, .. }, execution): (_, &Execution)| StartedRun {
            key,
            etag,
            template: template.clone(),
            execution: execution.name_any(),
        };
        let started: Vec<_> = packs.into_iter().zip(&executions).map(record).collect();
        self.unseen.extend(executions.iter().map(ResourceExt::name_any));
        let starter = &self.starter;
        let starts =
            stream::iter(executions).map(|execution| starter.start(execution)).buffer_unordered(REQUESTS_AT_ONCE);
        starts.try_collect::<()>().await?;
        self.catalog().await?.record(&started).await?;
        self.status.pending = self.status.pending.saturating_sub(started.len() as u64);
        self.status.active += started.len() as u64;
        self.recorded.extend(started.into_iter().map(|started| started.execution));
        Ok(())
    }

    /// Records the starts that a crash or a failure has kept from being recorded, and takes the mark off all that are.
    async fn record_earlier(&mut self, runs: &BTreeMap<String, Arc<RunSummary>>) -> Result<(), PackError> {
        let marked: Vec<_> = runs.iter().filter_map(|(name, run)| Some((name, run.unrecorded.as_ref()?))).collect();
        let started = |&(name, start): &(&String, &UnrecordedStart)| {
            let PackVersion { bucket, key, etag } = start.pack.clone()?;
            let is_wanted = !self.recorded.contains(name) && bucket == self.object.spec.source.bucket;
            is_wanted.then(|| StartedRun { key, etag, template: start.template.clone(), execution: name.clone() })
        };
        let unrecorded: Vec<_> = marked.iter().filter_map(started).collect();
        if !unrecorded.is_empty() {
            self.catalog().await?.record(&unrecorded).await?;
            self.recorded.extend(unrecorded.into_iter().map(|started| started.execution));
            self.may_have_grown = true;
        }
        let starter = &self.starter;
        let names = Vec::from_iter(marked.iter().map(|(name, _)| (*name).clone()));
        let unmark = |name: String| async move { starter.mark_recorded(&name).await };
        stream::iter(names.clone()).map(unmark).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        self.recorded.retain(|name| names.contains(name) || self.unseen.contains(name));
        Ok(())
    }

    fn execution(&self, PendingPack { key, etag, size, records }: &PendingPack) -> Execution {
        let template = &self.trigger.template;
        let spec = &self.object.spec;
        let bucket = &spec.source.bucket;
        let identity = json!([template, spec.catalog.table().table, bucket, key, etag]).to_string();
        let mut execution = Execution::from_template(&marks::derived(template, &identity), template);
        execution.labels_mut().insert(marks::TRIGGER.to_owned(), self.label.clone());
        let pack = json!({"bucket": bucket, "key": key, "etag": etag, "size": size, "records": records});
        execution.spec.params.insert("pack".to_owned(), pack);
        let templates_own = self.runs.template(&self.namespace, template).and_then(|template| template.ttl.succeeded);
        execution.spec.ttl.succeeded = templates_own.is_none().then_some(SUCCEEDED_TTL);
        execution
    }
}
