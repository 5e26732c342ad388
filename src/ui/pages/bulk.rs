//! A bulk action's two pages: what it would touch, and how far it has come.

use std::{collections::BTreeSet, sync::Arc};

use maud::{Markup, html};

use crate::{
    actions::BulkAction,
    ui::{
        HtmlPage, PageProblem, Section, Visit,
        bulk::{self, ACTIONS, BulkSelection, MAX_OBJECTS, may_do, token},
        links, parts,
        tasks::TaskObject,
    },
    view::{ObjectSummary, WorkKind, clean},
};

const MAX_LISTED: usize = 200;

/// An action's verb, and what it does.
fn describe(action: BulkAction) -> (&'static str, &'static str) {
    match action {
        BulkAction::Wake => ("Wake", "Each is tried again at once. If the cause is still there, it gets stuck again."),
        BulkAction::Retry => {
            ("Retry", "Each gets a new run, which goes on from the step that failed and keeps what has succeeded.")
        }
        BulkAction::Resume => ("Resume", "Each goes on from where it was suspended."),
        BulkAction::Suspend => ("Suspend", "Nothing new starts, and nothing is polled, until you resume them."),
        BulkAction::Cancel => {
            ("Cancel", "Running steps are stopped, and undos and finally run. This cannot be taken back.")
        }
        BulkAction::Rerun => ("Rerun", "Each gets a new run with the same params, which repeats every step."),
    }
}

/// The actions that would change some of these runs and that the visitor may do, each as its word and its label.
pub async fn offered(visit: &Visit, runs: &[&Arc<ObjectSummary>]) -> Result<Vec<(&'static str, String)>, PageProblem> {
    let is_by_reason = visit.term("reason").is_some();
    let mut offers = Vec::new();
    // A rerun repeats side effects, so it is offered only on a run's own page.
    for (word, action) in ACTIONS.into_iter().filter(|(_, action)| *action != BulkAction::Rerun) {
        let (verb, _) = describe(action);
        let namespaces = Vec::from_iter(
            runs.iter().filter(|run| action.selects(run, is_by_reason)).map(|run| run.metadata.namespace.as_str()),
        );
        let label = format!("{verb} {}…", parts::number(namespaces.len()));
        if may_do(visit, action, WorkKind::Execution, BTreeSet::from_iter(namespaces)).await? {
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
    let action = bulk::action(&visit.action)?;
    let (verb, effect) = describe(action);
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
        may_do(&visit, action, kind, chosen.iter().map(|it| it.metadata.namespace.as_str()).collect()).await?;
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
