//! Changes many objects at once: which ones an action is for, whether the visitor may, and the task that does it.
//! The pages for this are in `pages::bulk`.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::StreamExt;

use super::{
    PageProblem, SentForm, Visit,
    rows::{LiveObject, LiveRun},
    selection::RunSelection,
    tasks::TaskObject,
};
use crate::{
    actions::{self, ActionError, Applied, BulkAction, Obstacle, Retrier},
    api::{Execution, PackReconcile, marks},
    view::{ObjectSummary, WorkKind},
};

/// Objects a second, as on the command line.
const RATE: u32 = 20;
/// The most that one action is for. At its pace, that takes over eight minutes.
pub const MAX_OBJECTS: usize = 10_000;
const MAX_ASKED_NAMESPACES: usize = 10;

/// Each action, with its word in a URL.
pub const ACTIONS: [(&str, BulkAction); 6] = [
    ("wake", BulkAction::Wake),
    ("retry", BulkAction::Retry),
    ("resume", BulkAction::Resume),
    ("suspend", BulkAction::Suspend),
    ("cancel", BulkAction::Cancel),
    ("rerun", BulkAction::Rerun),
];

/// The action that a URL names.
pub fn action(word: &str) -> Result<BulkAction, PageProblem> {
    ACTIONS.into_iter().find_map(|(own, action)| (own == word).then_some(action)).ok_or_else(PageProblem::no_such_page)
}

/// The objects that an action would change now.
pub struct BulkSelection {
    pub kind: WorkKind,
    pub objects: Vec<Arc<ObjectSummary>>,
    /// How many more match, and would not be changed.
    pub passed_over: usize,
    is_by_reason: bool,
}

/// How a form names one object, with the trouble that it was shown in. One that has recovered since has another token.
pub fn token(summary: &ObjectSummary) -> String {
    let ObjectSummary { metadata, status, .. } = summary;
    format!(
        "{}/{}/{}/{}",
        metadata.namespace,
        metadata.name,
        metadata.uid,
        if summary.is_stuck() { &status.reason } else { "" }
    )
}

/// Whether the visitor may do this action in one of these namespaces. Only the first few are asked about, so the rest count
/// as allowed. A change that is refused is reported all the same.
pub async fn may_do(
    visit: &Visit,
    action: BulkAction,
    kind: WorkKind,
    namespaces: BTreeSet<&str>,
) -> Result<bool, PageProblem> {
    let verb = if action.starts_a_run() { "create" } else { "patch" };
    let has_more = namespaces.len() > MAX_ASKED_NAMESPACES;
    for namespace in namespaces.into_iter().take(MAX_ASKED_NAMESPACES) {
        let is_allowed = match kind {
            WorkKind::Execution => visit.may_in::<Execution>(verb, Some(namespace), None).await?,
            _ => visit.may_in::<PackReconcile>(verb, Some(namespace), None).await?,
        };
        if is_allowed {
            return Ok(true);
        }
    }
    Ok(has_more)
}

impl BulkSelection {
    pub async fn of(visit: &Visit, action: BulkAction) -> Result<Self, PageProblem> {
        let selection = RunSelection::of(visit)?;
        let kind = selection.group.as_ref().map_or(WorkKind::Execution, |group| group.kind);
        let mut objects: Vec<_> = match &selection.group {
            Some(group) if kind != WorkKind::Execution => {
                let catalogs = visit.list::<LiveObject<PackReconcile>>().await?;
                catalogs
                    .iter()
                    .filter_map(|catalog| catalog.summary.clone())
                    .filter(|summary| group.holds(summary))
                    .collect()
            }
            _ => {
                let (runs, matches) = (visit.list::<LiveRun>().await?, selection.matches());
                runs.iter().filter(|run| matches(run)).map(|run| run.summary.clone()).collect()
            }
        };
        let (matching, is_by_reason) = (objects.len(), visit.term("reason").is_some());
        objects.retain(|summary| action.selects(summary, is_by_reason));
        Ok(Self { kind, passed_over: matching - objects.len(), objects, is_by_reason })
    }

    /// Whether an object is still meant when its turn comes.
    fn still_holds(&self, action: BulkAction, listed: &ObjectSummary, now: &ObjectSummary) -> bool {
        token(listed) == token(now) && action.selects(now, self.is_by_reason)
    }
}

/// Changes only the objects that the preview has listed, and only those of them that are still selected.
pub async fn start(visit: Arc<Visit>, sent: SentForm) -> Result<String, PageProblem> {
    let action = action(&visit.action)?;
    let selection = BulkSelection::of(&visit, action).await?;
    let selected: HashMap<_, _> = selection.objects.iter().map(|it| (token(it), it.clone())).collect();
    let shown = sent.text("objects").split_whitespace().filter_map(|token| {
        let (namespace, rest) = token.split_once('/').filter(|(namespace, _)| marks::is_name(namespace))?;
        let object = TaskObject { namespace: namespace.to_owned(), name: rest.split_once('/')?.0.to_owned() };
        Some((object, selected.get(token).cloned()))
    });
    let shown = Vec::from_iter(shown.take(MAX_OBJECTS));
    let task = visit.console.tasks.add(&visit, action.past_tense(), selection.kind, shown.len())?;
    let url = task.url(&visit);
    tokio::spawn(async move {
        let (visit, task, selection, retrier) = (&visit, &task, &selection, &Retrier::default());
        let apply = |(object, listed): (TaskObject, Option<Arc<ObjectSummary>>)| async move {
            if task.stop.is_cancelled() {
                return false;
            }
            let result = match listed {
                Some(listed) => apply_if_unchanged(visit, selection, action, retrier, &listed).await,
                None => Err(Obstacle::ChangedSinceListed.into()),
            };
            task.record(object, result.map_err(|error| error.to_string()));
            true
        };
        // Results come in order, so every object that was begun before a stop is recorded.
        actions::paced(shown, Some(RATE), apply).boxed().all(std::future::ready).await;
        task.report.lock().has_ended = true;
    });
    Ok(url)
}

/// An object's turn may come minutes after the preview. The actions that cannot be undone read it again by themselves.
async fn apply_if_unchanged(
    visit: &Visit,
    selection: &BulkSelection,
    action: BulkAction,
    retrier: &Retrier,
    listed: &ObjectSummary,
) -> Result<Applied, ActionError> {
    let is_wanted = |now: &ObjectSummary| selection.still_holds(action, listed, now);
    if matches!(action, BulkAction::Wake | BulkAction::Suspend | BulkAction::Resume) {
        let cluster = visit.cluster().in_namespace(&listed.metadata.namespace);
        let now: ObjectSummary =
            cluster.get(listed.kind, &listed.metadata.name).await.map_err(|error| cluster.explain(error))?;
        if !is_wanted(&now.with_inner_cause()) {
            return Err(Obstacle::ChangedSinceListed.into());
        }
    }
    action.apply(visit.cluster(), retrier, listed, is_wanted, false).await
}

pub async fn stop(visit: Arc<Visit>, _: SentForm) -> Result<String, PageProblem> {
    let task = visit.console.tasks.find(&visit)?;
    task.stop.cancel();
    Ok(task.url(&visit))
}
