//! The rounds of a trigger. Each round records how its Executions stand (`following`), takes in what has changed in the
//! catalog (`finding`), and starts as many Executions as `maxActive` leaves room for (`starting`).

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    task::Waker,
};

use jiff::Timestamp;
use kube::{Api, ResourceExt};

use super::{
    TriggerSignals,
    backlog::Backlog,
    deferring::Deferral,
    finding::{CatalogSurvey, NoticeReader},
    following::OpenRun,
    loads::RowMaker,
    rules::TriggerRules,
};
use crate::{
    api::{PackReason, PackReconcile, Phase, TriggerStatus, marks, text},
    connect::LeaseGuard,
    controllers::pack::{Indexer, PackError, catalog::CatalogClient},
    engine::{InvalidSpec, Plan, params},
    runs::{RunIndex, RunStarter, RunSummary, TemplateCopy},
    runtime::Cluster,
};

const MAX_STUCK: u32 = 100;
pub const REQUESTS_AT_ONCE: usize = 8;

/// A trigger's Executions by name, as the watch has last shown them.
pub type TriggeredRuns = BTreeMap<String, Arc<RunSummary>>;

/// Runs the rounds of one trigger, and holds what it remembers between them. All of that can be found again after a
/// restart.
pub struct TriggerWorker {
    pub(super) indexer: Arc<Indexer>,
    pub(super) runs: Arc<RunIndex>,
    pub(super) starter: RunStarter,
    pub(super) api: Api<PackReconcile>,
    pub(super) lease_guard: LeaseGuard,
    pub(super) object: Arc<PackReconcile>,
    pub(super) rules: Arc<TriggerRules>,
    pub(super) namespace: String,
    pub(super) label: String,
    /// What its rows in the ledger are known by.
    pub(super) owner: String,
    catalog: Option<Arc<dyn CatalogClient>>,
    /// Each template as it was last compiled, and what was wrong with it.
    checked: HashMap<String, (Arc<TemplateCopy>, Option<InvalidSpec>)>,
    status: TriggerStatus,
    /// When a round is due even if nothing changes.
    pub(super) next_round_micros: Option<i64>,

    /// The Executions whose outcome is not recorded yet, by name.
    pub(super) open: BTreeMap<String, OpenRun>,
    /// False if the ledger may have open rows that `open` lacks: at the start, and after a write that failed.
    pub(super) knows_open_runs: bool,
    /// The UIDs of the Executions in the index that need nothing more.
    pub(super) closed: HashSet<String>,
    /// For each retry or rerun that waits for a key, that key.
    pub(super) awaited_keys: HashMap<String, String>,
    /// The keys and directories that are passed over for now.
    pub(super) deferred: BTreeMap<String, Deferral>,

    /// `None` until the first survey has ended.
    pub(super) backlog: Option<Backlog>,
    pub(super) survey: Option<CatalogSurvey>,
    pub(super) notices: NoticeReader,
    /// The signals that the last survey began on.
    pub(super) surveyed_after: Option<TriggerSignals>,
    /// The requests to reload that have been carried out, though the object may still show them.
    pub(super) reloaded: HashSet<String>,
    /// Keys that may need another run: those of runs that have just ended, and those that were just indexed.
    pub(super) keys_to_recheck: Vec<String>,
}

/// How a round has left a trigger.
pub struct RoundReport {
    pub status: TriggerStatus,
    pub has_failed: bool,
    pub next_round_at: Option<Timestamp>,
}

pub fn now_micros() -> i64 {
    Timestamp::now().as_microsecond()
}

impl TriggerWorker {
    pub fn new(
        indexer: Arc<Indexer>,
        runs: Arc<RunIndex>,
        cluster: &Cluster,
        rules: TriggerRules,
        object: Arc<PackReconcile>,
    ) -> Self {
        let namespace = object.namespace().unwrap_or_default();
        Self {
            starter: RunStarter::new(&cluster.client, &namespace),
            api: Api::namespaced(cluster.client.clone(), &namespace),
            lease_guard: cluster.lease_guard.clone(),
            label: marks::label(&object.name_any()),
            owner: format!("{namespace}/{}", object.name_any()),
            status: object.status.as_ref().and_then(|status| status.trigger.clone()).unwrap_or_default(),
            rules: Arc::new(rules),
            namespace,
            indexer,
            runs,
            object,
            catalog: None,
            checked: HashMap::new(),
            next_round_micros: None,
            open: BTreeMap::new(),
            knows_open_runs: false,
            closed: HashSet::new(),
            awaited_keys: HashMap::new(),
            deferred: BTreeMap::new(),
            backlog: None,
            survey: None,
            notices: NoticeReader::default(),
            surveyed_after: None,
            reloaded: HashSet::new(),
            keys_to_recheck: Vec::new(),
        }
    }

    fn templates(&self) -> Vec<String> {
        [self.rules.trigger.template.clone()].into_iter().chain(self.rules.trigger.on_delete.clone()).collect()
    }

    pub fn watch(&self, waker: &Waker) -> impl Send + use<> {
        let RunIndex { templates, triggered, .. } = self.runs.as_ref();
        (
            Vec::from_iter(self.templates().iter().map(|name| templates.watch(&self.namespace, name, waker))),
            triggered.watch(&self.namespace, &self.label, waker),
        )
    }

    pub fn expect_notices(&mut self) {
        self.notices.expect_more();
    }

    /// Runs one round.
    pub(super) async fn run(&mut self, signals: &TriggerSignals) -> RoundReport {
        let runs = self.runs.triggered.members(&self.namespace, &self.label);
        self.status.stuck =
            runs.values().filter(|run| matches!(run.phase, Some(Phase::Failed | Phase::Tombstoned))).count() as u64;
        self.next_round_micros = None;
        let result = self.try_run(&runs, signals).await;
        let has_failed = result.is_err();
        let pause = result.unwrap_or_else(Some);
        self.count(&runs);
        let is_draining = pause.is_none() && self.status.pending > 0;
        if has_failed || !(is_draining || self.survey.is_some()) {
            self.catalog = None;
        }
        self.status.reason = pause.as_ref().map(|pause| pause.reason);
        self.status.message = pause.map(|pause| text::message(&pause.message)).unwrap_or_default();
        let next_round_at = self.next_round_micros.and_then(|micros| Timestamp::from_microsecond(micros).ok());
        RoundReport { status: self.status.clone(), has_failed, next_round_at }
    }

    /// Returns why the trigger is paused, if it is.
    async fn try_run(
        &mut self,
        runs: &TriggeredRuns,
        signals: &TriggerSignals,
    ) -> Result<Option<PackError>, PackError> {
        if self.object.spec.suspend {
            return Ok(Some(PackError::new(PackReason::Suspended, "spec.suspend is true")));
        }
        self.follow_runs(runs).await?;
        let reloads = self.reload_requests(signals);
        self.find_work(signals, reloads.as_deref().unwrap_or_default()).await?;
        // Retries are the cure for a pause, so they go on through one.
        self.admit_held_runs(runs).await?;
        let pause = reloads.err().or_else(|| self.pause());
        if pause.is_none() && !self.is_marking_reloads() {
            self.start_runs().await?;
        }
        Ok(pause.or_else(|| self.deferred.values().find_map(|deferral| deferral.failure.clone())))
    }

    fn count(&mut self, runs: &TriggeredRuns) {
        let is_other = |name: &String| !self.open.contains_key(name);
        let others = runs.iter().filter(|(name, run)| is_other(name) && run.is_active() && !run.is_held).count();
        self.status.active = (self.active() + others) as u64;
        if let Some(backlog) = &self.backlog {
            let held = runs.iter().filter(|(name, run)| is_other(name) && run.is_held).count();
            self.status.pending = backlog.pending() + held as u64;
            self.status.oldest_pending_at =
                backlog.oldest_micros().and_then(|micros| Timestamp::from_second(micros / 1_000_000).ok());
            self.status.awaiting_marker = backlog.unmarked.packs();
            self.status.skipped_work_files = backlog.work_files.packs();
        }
    }

    fn pause(&mut self) -> Option<PackError> {
        let stuck = self.status.stuck;
        if self.rules.trigger.suspend {
            Some(PackError::new(PackReason::Suspended, "spec.trigger.suspend is true"))
        } else if stuck >= self.rules.trigger.max_stuck.unwrap_or(MAX_STUCK).into() {
            let selector = format!("{}={}", marks::TRIGGER, self.label);
            let message = format!(
                "{stuck} of its Executions (-l {selector}) stand failed or tombstoned; \
                 wake or retry them, or raise maxStuck"
            );
            Some(PackError::new(PackReason::MaxStuck, message))
        } else {
            self.templates().iter().find_map(|name| self.template_problem(name))
        }
    }

    /// Each generation of a pack gets only one run, so none is started while a template is missing or invalid.
    fn template_problem(&mut self, name: &str) -> Option<PackError> {
        let Some(template) = self.runs.template(&self.namespace, name) else {
            let message = format!("ExecutionTemplate {name:?} does not exist in this namespace");
            return Some(PackError::new(PackReason::TemplateMissing, message));
        };
        self.checked.retain(|other, (checked, _)| other != name || Arc::ptr_eq(checked, &template));
        let compile = || {
            let spec = template.decode();
            Plan::of_template(&spec).and_then(|_| params::check_template(&spec)).err()
        };
        let check = || (template.clone(), tokio::task::block_in_place(compile));
        let invalid = self.checked.entry(name.to_owned()).or_insert_with(check).1.as_ref()?;
        Some(PackError::new(PackReason::TemplateInvalid, format!("ExecutionTemplate {name:?}: {invalid}")))
    }

    pub(super) async fn catalog(&mut self) -> Result<Arc<dyn CatalogClient>, PackError> {
        let catalog = match self.catalog.take() {
            Some(catalog) => catalog,
            None => self.indexer.catalog(&self.object).await?.into(),
        };
        Ok(self.catalog.insert(catalog).clone())
    }

    pub(super) fn row_maker(&self) -> RowMaker<'_> {
        RowMaker { rules: &self.rules, owner: &self.owner, now_micros: now_micros() }
    }

    pub(super) fn run_again_at(&mut self, micros: i64) {
        self.next_round_micros = Some(self.next_round_micros.map_or(micros, |other| other.min(micros)));
    }
}
