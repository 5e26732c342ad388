//! Finds the packs that need a run, and keeps them in the backlog.
//!
//! A notification leaves a notice with its keys in the catalog, and only those keys are read. So the next pack is found
//! as fast beside a million loaded ones as beside none. A *survey* reads all keys: at the start, after each pass, for
//! `redrive reload`, and when a long backlog runs low. It goes page by page between the rounds, and holds up no start.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use kube::{ResourceExt, api::Patch};
use serde_json::{Map, Value, json};

use super::{
    TriggerSignals,
    backlog::{Backlog, BacklogEntry, BacklogFinding, Shelf},
    rules::{KeyNeed, directory_entry},
    worker::{TriggerWorker, now_micros},
};
use crate::{
    api::{PackReason, ReloadRequest},
    controllers::pack::{
        PackError,
        catalog::{KeyFacts, KeySelection, RowState},
        keys::directory_of,
    },
    runtime::client,
};

/// How long one round goes on with a survey.
const SURVEY_SLICE: Duration = Duration::from_millis(250);
/// A notice may become visible this long after the time that it carries: twice the timeout of a statement.
const NOTICE_DELAY_MICROS: i64 = 60_000_000;
/// Notices are kept for a day. A trigger that has been failing for half of that may have missed some.
const NOTICES_KEPT_FOR: Duration = Duration::from_secs(12 * 3600);
const NOTICES_AT_ONCE: usize = 20;

/// A reading of all keys that is under way.
pub struct CatalogSurvey {
    after: String,
    /// It takes the place of the backlog when the survey ends.
    backlog: Backlog,
    /// The requests that it carries out, each with the name of its annotation.
    reloads: Vec<(String, ReloadRequest)>,
}

/// How far a trigger has read the notices.
#[derive(Default)]
pub struct NoticeReader {
    /// The time of the catalog's clock before which all have been read.
    from_micros: Option<i64>,
    /// Those since then that have been read.
    seen: HashSet<u64>,
    /// Since when there may be new ones.
    expected_since: Option<Instant>,
}

impl NoticeReader {
    pub fn expect_more(&mut self) {
        self.expected_since.get_or_insert_with(Instant::now);
    }
}

impl TriggerWorker {
    /// The requests of `redrive reload` that have not been carried out.
    pub(super) fn reload_requests(
        &mut self,
        signals: &TriggerSignals,
    ) -> Result<Vec<(String, ReloadRequest)>, PackError> {
        self.reloaded.retain(|name| signals.reloads.contains_key(name));
        let parse = |(name, value): (&String, &String)| match serde_json::from_str(value) {
            Ok(request) => Ok((name.clone(), request)),
            Err(error) => Err(PackError::new(
                PackReason::InvalidSpec,
                format!("the annotation {name} is no request to reload ({error}); remove it, and use redrive reload"),
            )),
        };
        signals.reloads.iter().filter(|(name, _)| !self.reloaded.contains(*name)).map(parse).collect()
    }

    /// Nothing may start meanwhile. After a crash the request is carried out anew, and would load such a pack once more.
    pub(super) fn is_marking_reloads(&self) -> bool {
        self.survey.as_ref().is_some_and(|survey| !survey.reloads.is_empty())
    }

    pub(super) async fn find_work(
        &mut self,
        signals: &TriggerSignals,
        reloads: &[(String, ReloadRequest)],
    ) -> Result<(), PackError> {
        self.read_notices().await?;
        self.look_again_at(&self.keys_to_recheck.clone()).await?;
        self.keys_to_recheck.clear();

        // Order and batches mean little until a first pass has shown what there is.
        let is_after_pass =
            signals.has_had_pass && self.surveyed_after.as_ref().is_none_or(|old| old.pass != signals.pass);
        let is_due = self.survey.is_none() && (is_after_pass || self.backlog.as_ref().is_some_and(Backlog::runs_low));
        if is_due || (!reloads.is_empty() && !self.is_marking_reloads()) {
            let backlog = Backlog::new(self.rules.is_oldest_first());
            self.survey = Some(CatalogSurvey { after: String::new(), backlog, reloads: reloads.to_vec() });
            self.surveyed_after = Some(signals.clone());
            // A write that an earlier leader had under way may have landed since the open runs were read.
            self.knows_open_runs = false;
        }
        let began = Instant::now();
        while self.survey.is_some() && began.elapsed() < SURVEY_SLICE {
            // The next round goes on with it, or begins the one that has become due meanwhile.
            self.run_again_at(0);
            self.survey_page().await?;
        }
        Ok(())
    }

    async fn read_notices(&mut self) -> Result<(), PackError> {
        if self.notices.from_micros.is_some() && self.notices.expected_since.is_none() {
            return Ok(());
        }
        let catalog = self.catalog().await?;
        let next_from = catalog.clock().await? - NOTICE_DELAY_MICROS;
        let from = *self.notices.from_micros.get_or_insert(next_from);
        let ids = catalog.notices_since(from).await?;
        let unseen = Vec::from_iter(ids.iter().copied().filter(|id| !self.notices.seen.contains(id)));
        for some in unseen.chunks(NOTICES_AT_ONCE) {
            self.look_again_at(&catalog.noticed_keys(from, some).await?).await?;
            self.notices.seen.extend(some);
        }
        if self.notices.expected_since.is_some_and(|since| since.elapsed() > NOTICES_KEPT_FOR) {
            self.surveyed_after = None;
        }
        self.notices =
            NoticeReader { from_micros: Some(next_from), seen: ids.into_iter().collect(), expected_since: None };
        Ok(())
    }

    /// Brings the backlog up to date for these keys, and for their directories.
    async fn look_again_at(&mut self, keys: &[String]) -> Result<(), PackError> {
        if keys.is_empty() {
            return Ok(());
        }
        for facts in self.read_facts(KeySelection::Keys(keys)).await? {
            self.note(&self.rules.finding(&facts, now_micros()));
        }
        if self.rules.trigger.marker.is_some() {
            for directory in BTreeSet::from_iter(keys.iter().map(|key| directory_of(key))) {
                let all = self.read_facts(KeySelection::Directory(directory)).await?;
                self.note(&self.rules.directory_finding(directory, &all, now_micros()));
            }
        }
        Ok(())
    }

    pub(super) fn note(&mut self, finding: &BacklogFinding) {
        let next = self.survey.as_mut().map(|survey| &mut survey.backlog);
        self.backlog.iter_mut().chain(next).for_each(|backlog| backlog.set(finding));
    }

    /// Reads the catalog. What 0.1.0 has run gets its row in the ledger here, so that no migration has to go through
    /// millions of rows in one statement.
    pub(super) async fn read_facts(&mut self, selection: KeySelection<'_>) -> Result<Vec<KeyFacts>, PackError> {
        let (catalog, rules) = (self.catalog().await?, self.rules.clone());
        let mut all = catalog.key_facts(&rules.trigger.template, selection).await?;
        let earlier = Vec::from_iter(all.iter_mut().filter(|facts| rules.predates_ledger(facts)));
        if !earlier.is_empty() {
            let keys = Vec::from_iter(earlier.iter().map(|facts| facts.key.clone()));
            let mut runs = HashMap::<_, Vec<_>>::new();
            for run in catalog.started_runs(&rules.trigger.template, &keys).await? {
                runs.entry(run.key.clone()).or_default().push(run);
            }
            let mut rows = Vec::new();
            for facts in earlier {
                facts.last = runs.get(&facts.key).and_then(|runs| self.row_maker().inherited(facts, runs));
                rows.extend(facts.last.clone());
            }
            self.save(&rows).await?;
        }
        Ok(all)
    }

    async fn survey_page(&mut self) -> Result<(), PackError> {
        let Some((after, reloads)) = self.survey.as_ref().map(|it| (it.after.clone(), it.reloads.clone())) else {
            return Ok(());
        };
        let rules = self.rules.clone();
        let prefix = &rules.spec.source.prefix;
        let upto = self.catalog().await?.page_end(prefix, &after).await?;
        let mut page = self.read_facts(KeySelection::Page { prefix, after: &after, upto: upto.as_deref() }).await?;
        self.mark_reloads(&mut page, &reloads).await?;
        let directories = self.directories_in(&page).await?;
        if upto.is_none() {
            self.acknowledge(&reloads).await?;
        }

        let Some(mut survey) = self.survey.take() else { return Ok(()) };
        let now = now_micros();
        let findings = page.iter().map(|facts| rules.finding(facts, now));
        findings.filter(|finding| finding.place.is_some()).for_each(|finding| survey.backlog.set(&finding));
        directories.iter().for_each(|finding| survey.backlog.add(finding));
        match upto {
            Some(after) => self.survey = Some(CatalogSurvey { after, ..survey }),
            None => self.backlog = Some(survey.backlog),
        }
        Ok(())
    }

    /// Under a trigger with a marker, the directories that have something to load on this page.
    async fn directories_in(&mut self, page: &[KeyFacts]) -> Result<Vec<BacklogFinding>, PackError> {
        let rules = self.rules.clone();
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for facts in page.iter().filter(|facts| rules.trigger.marker.is_some() && rules.need(facts) == KeyNeed::Load) {
            due.entry(directory_of(&facts.key))
                .or_default()
                .extend((facts.state == RowState::Indexed).then_some(facts));
        }
        if due.is_empty() {
            return Ok(Vec::new());
        }
        let keys = Vec::from_iter(due.keys().filter_map(|directory| rules.marker_of(directory)));
        let markers = self.read_facts(KeySelection::Keys(&keys)).await?;
        let present = markers.iter().filter(|marker| marker.state == RowState::Marker);
        let markers: HashMap<_, _> = present.map(|marker| (directory_of(&marker.key), marker)).collect();
        let finding = |(directory, packs): (&str, Vec<&KeyFacts>)| {
            let place = match markers.get(directory) {
                Some(marker) => (Shelf::Loads, directory_entry(marker, packs.into_iter(), now_micros())),
                None => (Shelf::Unmarked, BacklogEntry { packs: packs.len() as u64, ..BacklogEntry::default() }),
            };
            BacklogFinding { name: directory.to_owned(), place: Some(place) }
        };
        Ok(due.into_iter().map(finding).collect())
    }

    async fn mark_reloads(
        &mut self,
        page: &mut [KeyFacts],
        reloads: &[(String, ReloadRequest)],
    ) -> Result<(), PackError> {
        let mut marked = Vec::new();
        for facts in page {
            if let Some(row) = reloads.iter().find_map(|(_, request)| self.rules.reloaded(facts, request, now_micros()))
            {
                facts.last = Some(row.clone());
                marked.push(row);
            }
        }
        self.save(&marked).await?;
        // The outcome of a run that is still open is written from memory, and must not take the mark off.
        for row in marked {
            let open = self.open.get_mut(&row.execution).into_iter().flat_map(|run| &mut run.rows);
            open.filter(|open| open.key == row.key).for_each(|open| *open = row.clone());
        }
        Ok(())
    }

    /// Takes the requests off the object, which tells whoever made them that they are stored in the ledger.
    async fn acknowledge(&mut self, reloads: &[(String, ReloadRequest)]) -> Result<(), PackError> {
        if reloads.is_empty() {
            return Ok(());
        }
        let removed = Map::from_iter(reloads.iter().map(|(name, _)| (name.clone(), Value::Null)));
        let params = client::patch_params();
        let patch = Patch::Merge(json!({"metadata": {"annotations": removed}}));
        self.api.patch_metadata(&self.object.name_any(), &params, &patch).await.map_err(|error| {
            let message = format!("cannot take a request to reload off the object: {}", client::describe(&error));
            PackError::new(PackReason::StartFailed, message)
        })?;
        self.reloaded.extend(reloads.iter().map(|(name, _)| name.clone()));
        Ok(())
    }
}
