//! A bulk action's two pages: what it would touch, and how far it has come.

use std::{collections::BTreeSet, sync::Arc};

use maud::{Markup, html};

use crate::{
    actions::{BulkAction, Retrier, RetryChanges},
    api::{Execution, PackReconcile},
    ui::{
        HtmlPage, PageProblem, Section, Visit, changes, links, parts,
        rows::{LiveObject, LiveRun},
        selection::RunSelection,
        tasks::TaskObject,
    },
    view::{ObjectSummary, WorkKind, clean},
};

/// The most that one action is for. At its pace, that takes over eight minutes.
pub const MAX_OBJECTS: usize = 10_000;
const MAX_LISTED: usize = 200;
const MAX_ASKED_NAMESPACES: usize = 10;

/// Each action's word in a URL, its verb, and what it does.
const ACTIONS: [(&str, &str, &str); 6] = [
    ("wake", "Wake", "Each is tried again at once. If the cause is still there, it gets stuck again."),
    ("retry", "Retry", "Each gets a new run, which goes on from the step that failed and keeps what has succeeded."),
    ("resume", "Resume", "Each goes on from where it was suspended."),
    ("suspend", "Suspend", "Nothing new starts, and nothing is polled, until you resume them."),
    ("cancel", "Cancel", "Running steps are stopped, and undos and finally run. This cannot be taken back."),
    ("rerun", "Rerun", "Each gets a new run with the same params, which repeats every step."),
];

/// The objects that an action would change now.
pub struct BulkSelection {
    pub kind: WorkKind,
    pub objects: Vec<Arc<ObjectSummary>>,
    /// How many more match, and would not be changed.
    passed_over: usize,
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
    word: &str,
    kind: WorkKind,
    namespaces: BTreeSet<&str>,
) -> Result<bool, PageProblem> {
    let verb = if matches!(word, "retry" | "rerun") { "create" } else { "patch" };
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
    pub async fn of(visit: &Visit, action: BulkAction<'_>) -> Result<Self, PageProblem> {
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
    pub fn still_holds(&self, action: BulkAction, listed: &ObjectSummary, now: &ObjectSummary) -> bool {
        token(listed) == token(now) && action.selects(now, self.is_by_reason)
    }
}

/// The actions that would change some of these runs and that the visitor may do, each as its word and its label.
pub async fn offered(visit: &Visit, runs: &[&Arc<ObjectSummary>]) -> Result<Vec<(&'static str, String)>, PageProblem> {
    let (retrier, is_by_reason) = (Retrier::new(RetryChanges::default())?, visit.term("reason").is_some());
    let mut offers = Vec::new();
    // A rerun repeats side effects, so it is offered only on a run's own page.
    for (word, verb, _) in ACTIONS.into_iter().filter(|(word, ..)| *word != "rerun") {
        let action = changes::bulk_action(word, &retrier)?;
        let namespaces = Vec::from_iter(
            runs.iter().filter(|run| action.selects(run, is_by_reason)).map(|run| run.metadata.namespace.as_str()),
        );
        let label = format!("{verb} {}…", parts::number(namespaces.len()));
        if may_do(visit, word, WorkKind::Execution, BTreeSet::from_iter(namespaces)).await? {
            offers.push((word, label));
        }
    }
    Ok(offers)
}

fn section_and_noun(kind: WorkKind) -> (Section, &'static str) {
    if kind == WorkKind::Execution { (Section::Runs, "run") } else { (Section::Catalogs, "catalog") }
}

/// It does not update itself, so that what is confirmed is what was read.
pub async fn preview(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let retrier = Retrier::new(RetryChanges::default())?;
    let action = changes::bulk_action(&visit.action, &retrier)?;
    let (_, verb, effect) =
        ACTIONS.into_iter().find(|(word, ..)| *word == visit.action).ok_or_else(PageProblem::no_such_page)?;
    let BulkSelection { kind, objects, passed_over, .. } = BulkSelection::of(&visit, action).await?;
    let (section, noun) = section_and_noun(kind);
    let back =
        if visit.term("group").is_some() { visit.link("/", []) } else { visit.link("/runs", visit.terms_without(&[])) };
    if objects.is_empty() {
        let title = format!("Nothing that is selected can be {}", action.past_tense());
        let body = parts::empty(
            "succeeded",
            &title,
            html! { p { "It may have moved on by itself." } p { a.button href=(back) { "Go back" } } },
        );
        return Ok(HtmlPage::new(title, body).still());
    }
    let chosen = &objects[..objects.len().min(MAX_OBJECTS)];
    let is_allowed =
        may_do(&visit, &visit.action, kind, chosen.iter().map(|it| it.metadata.namespace.as_str()).collect()).await?;
    let label = format!("{verb} {}", parts::counted(chosen.len(), noun));
    let body = html! {
        section.card {
            h1 { (label) "?" }
            p { (effect) }
            p.chips { span.chip { (links::place(visit.scope())) } @for (term, value) in &visit.terms { span.chip { (clean(term)) " " (clean(value)) } } }
            @if passed_over > 0 { p.hint { "Others that match, and are left as they are because this is of no use to them: " (parts::number(passed_over)) "." } }
            @if chosen.len() < objects.len() { p.hint { "These are the first of " (parts::number(objects.len())) ". Do this again for the rest." } }
            @if !is_allowed { p.hint { (parts::icon("lock")) " You may look at these, but not change them." } }
            (parts::form(&visit.link(&visit.path, visit.terms_without(&[])), html! {
                input type="hidden" name="objects" value=(Vec::from_iter(chosen.iter().map(|it| token(it))).join(" "));
                div.buttons { button class=(if visit.action == "cancel" { "danger" } else { "primary" }) disabled[!is_allowed] { (label) } a.button href=(back) { "Go back" } }
            }))
        }
        section.card.flush {
            table {
                thead { tr { th { "Name" } th { "Phase" } th { "Cause" } } }
                tbody {
                    @for ObjectSummary { metadata, status, .. } in chosen.iter().take(MAX_LISTED).map(Arc::as_ref) {
                        tr {
                            td.name { a href=(links::object(section, &metadata.namespace, &metadata.name)) { (metadata.name) } span.hint { (metadata.namespace) } }
                            td { (parts::badge(&status.phase)) }
                            td.wide { (clean(&status.reason)) span.hint { (clean(&status.message)) } }
                        }
                    }
                }
            }
            @if chosen.len() > MAX_LISTED { p.hint { "And " (parts::number(chosen.len() - MAX_LISTED)) " more." } }
        }
    };
    Ok(HtmlPage::new(label, body).still())
}

pub async fn progress(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let task = visit.console.tasks.find(&visit)?;
    let report = task.report.lock();
    let ((section, noun), done) = (section_and_noun(task.kind), report.changed.len() + report.failed.len());
    let title =
        format!("{} of {} {}", parts::number(report.changed.len()), parts::counted(task.total, noun), task.past_tense);
    let name_cell = |TaskObject { namespace, name }: &TaskObject| -> Markup {
        html! { td.name { a href=(links::object(section, namespace, name)) { (name) } span.hint { (namespace) } } }
    };
    let body = html! {
        section #progress.card {
            h1 { (title) }
            progress max=(task.total.max(1)) value=(done) aria-label="Progress" {}
            @if !report.has_ended {
                p.hint { "It goes on if you leave this page." }
                (parts::form(&format!("/tasks/{}/stop", task.id), html! { button data-done="Stopping." { "Stop" } }))
            } @else {
                @if done < task.total { p { "It was stopped. Left as they were: " (parts::number(task.total - done)) "." } }
                div.buttons { a.button.primary href=(visit.link("/", [])) { "Go to the overview" } }
            }
        }
        @for (at, warning) in report.warnings.iter().take(MAX_LISTED).enumerate() { (parts::notice(&format!("warning-{at}"), "warn", parts::plain(parts::sentence(warning)))) }
        @if !report.failed.is_empty() {
            section #failed.card.flush {
                h2 { (parts::number(report.failed.len())) " could not be " (task.past_tense) }
                table { tbody { @for (object, problem) in &report.failed { tr { (name_cell(object)) td.wide { (parts::sentence(problem)) } } } } }
            }
        }
        @if !report.changed.is_empty() {
            section #changed.card.flush {
                h2 { (parts::number(report.changed.len())) " " (task.past_tense) }
                table { tbody {
                    @for (object, started) in report.changed.iter().take(MAX_LISTED) {
                        tr { (name_cell(object)) td { @if let Some(new) = started { "as " a href=(links::run(&object.namespace, new)) { (new) } } } }
                    }
                } }
                @if report.changed.len() > MAX_LISTED { p.hint { "And " (parts::number(report.changed.len() - MAX_LISTED)) " more." } }
            }
        }
    };
    let page = HtmlPage::new(title, body);
    Ok(if report.has_ended { page.still() } else { page })
}
