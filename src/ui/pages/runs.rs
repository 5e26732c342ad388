//! The list of runs: where is my run? It searches the cluster and the history as one.

use std::sync::Arc;

use maud::{Markup, html};

use super::{bulk, outcomes};
use crate::{
    actions::HistoryUnavailable,
    api::Phase,
    history::{RunEntry, RunQuery},
    ui::{
        HtmlPage, PageProblem, Section, Visit, links, parts,
        rows::LiveRun,
        selection::{FoundRuns, GROUP_TERMS, RunSelection},
    },
    view::{self, clean},
};

/// The terms that have a field of their own.
const FIELDS: [&str; 5] = ["search", "template", "phase", "labelSelector", "since"];
const PERIODS: [(&str, &str); 4] =
    [("1h", "Last hour"), ("24h", "Last 24 hours"), ("7d", "Last 7 days"), ("30d", "Last 30 days")];
/// How many runs another object's page lists.
const RECENT: usize = 10;

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let all = visit.list::<LiveRun>().await?;
    // A slip in one field leaves the form there, to be corrected.
    let results = match RunSelection::of(&visit) {
        Ok(selection) => results(&visit, &selection, &all).await?,
        Err(invalid) => parts::notice(
            "invalid",
            "bad",
            html! { strong { "That search cannot be read. " } (clean(&invalid.to_string())) },
        ),
    };
    let body = html! { header.heading { h1 { "Runs" } } (filters(&visit, &all)) (results) };
    Ok(HtmlPage::new("Runs", body).suggesting(all.iter().map(|run| &run.entry.namespace)))
}

async fn results(visit: &Visit, selection: &RunSelection, all: &[Arc<LiveRun>]) -> Result<Markup, PageProblem> {
    let found = selection.find(visit).await?;
    let is_first = selection.query.after.is_none();
    let matches = selection.matches();
    let live = Vec::from_iter(all.iter().filter(|run| is_first && matches(run)).map(|run| &run.summary));
    // To change everything is seldom meant, so that takes a filter.
    let offers = if visit.terms.is_empty() { Vec::new() } else { bulk::offered(visit, &live).await? };
    let page_link = |after: &str| visit.link("/runs", visit.terms_without(&["continue"]).chain([("continue", after)]));
    let note = outcomes::history_note(found.history_problem.as_ref());
    let is_off = matches!(found.history_problem, Some(HistoryUnavailable::Off));
    Ok(html! {
        @if !is_off { (note) }
        @if found.page.items.is_empty() {
            (parts::empty("search", if visit.terms.is_empty() { "There are no runs here" } else { "No run matches" }, html! {
                p { "A search finds the beginnings of words in a name, such as " code { "order-17" } ", or a param, such as " code { "order=17" } "." }
                @if !visit.terms.is_empty() { p { a.button href=(visit.link("/runs", [])) { "Clear the filters" } } }
            }))
        } @else {
            section #runs.card.flush {
                @if is_first {
                    div.bar {
                        span.hint { (parts::counted(live.len(), "run")) " in the cluster" }
                        div.buttons {
                            @for (word, label) in offers {
                                a.button href=(visit.link(&format!("/bulk/{word}"), visit.terms_without(&[]))) { (label) }
                            }
                        }
                    }
                }
                (table(visit, &found))
                @if !is_first || found.page.next.is_some() {
                    nav.bar aria-label="Pages" {
                        span { @if !is_first { a.button href=(page_link("")) { "Newest" } } }
                        @if let Some(next) = &found.page.next { a.button rel="next" href=(page_link(next)) { "Older" (parts::icon("arrow")) } }
                    }
                }
            }
        }
        @if is_off { (note) }
    })
}

fn filters(visit: &Visit, all: &[Arc<LiveRun>]) -> Markup {
    let mut templates =
        std::collections::BTreeSet::from_iter(all.iter().filter_map(|run| run.entry.template.as_deref()));
    templates.extend(visit.term("template"));
    let is_group = visit.term("group").is_some();
    let shown =
        Vec::from_iter(FIELDS.into_iter().filter(|term| !is_group || !GROUP_TERMS.contains(term)).chain(["continue"]));
    let others = Vec::from_iter(visit.terms_without(&shown));
    let since = visit.term("since");
    let own_period = since.filter(|since| PERIODS.iter().all(|(value, _)| value != since)).map(|since| (since, since));
    html! {
        form #filters.filters action="/runs" role="search" {
            @for (term, value) in others.iter().copied().chain(visit.scope().map(|name| ("namespace", name))) {
                input type="hidden" name=(term) value=(value);
            }
            label.field { span.title { "Name or param" } input type="search" name="search" value=[visit.term("search")] placeholder="order-17, or order=17"; }
            @if !is_group {
                label.field { span.title { "Template" } input name="template" value=[visit.term("template")] list="templates" placeholder="Any" autocomplete="off"; }
                datalist #templates { @for template in templates.iter().take(500) { option value=(template) {} } }
            }
            label.field {
                span.title { "Phase" }
                select name="phase" {
                    option value="" { "Any" }
                    @for phase in Phase::WORDS { option selected[visit.term("phase").is_some_and(|it| it.eq_ignore_ascii_case(phase))] { (phase) } }
                }
            }
            label.field { span.title { "Labels" } input name="labelSelector" value=[visit.term("labelSelector")] placeholder="team=shop"; }
            label.field {
                span.title { "Active" }
                select name="since" {
                    option value="" { "Any time" }
                    @for (value, label) in PERIODS.into_iter().chain(own_period) { option value=(value) selected[since == Some(value)] { (label) } }
                }
            }
            button.primary { "Search" }
        }
        @if !others.is_empty() {
            p #terms.chips { @for (term, value) in &others { span.chip { (clean(term)) " " (clean(value)) } } a href=(visit.link("/runs", [])) { "Clear" } }
        }
    }
}

/// The newest runs that fit a query, for another object's page. Someone who may not list runs sees the rest of that page.
pub async fn recent(visit: &Visit, title: &str, selection: RunSelection, all_url: String) -> Markup {
    let selection = RunSelection { query: RunQuery { limit: Some(RECENT), ..selection.query }, ..selection };
    let found = selection.find(visit).await;
    html! {
        section #recent.card.flush {
            div.bar { h2 { (title) } @if found.as_ref().is_ok_and(|found| !found.page.items.is_empty()) { a href=(all_url) { "Show all" } } }
            @match &found {
                Ok(found) => {
                    @if found.page.items.is_empty() { p.hint { "There are none." } } @else { (table(visit, found)) }
                    @if found.history_problem.as_ref().is_some_and(|it| !matches!(it, HistoryUnavailable::Off)) {
                        p.hint { "The history is unavailable, so runs that have been deleted are left out." }
                    }
                }
                Err(problem) => p.hint { (parts::sentence(&problem.message)) },
            }
        }
    }
}

fn table(visit: &Visit, found: &FoundRuns) -> Markup {
    // Beside another object there is less room, and the template says little.
    let has_template = visit.name.is_empty();
    html! {
        table {
            thead { tr { th { "Run" } th { "Phase" } @if has_template { th { "Template" } } th { "Cause" } th { "Steps" } th { "Started" } th { "Took" } } }
            tbody { @for run in &found.page.items { (row(visit, run, found.live.contains(&run.uid), has_template)) } }
        }
    }
}

fn row(visit: &Visit, run: &RunEntry, is_live: bool, has_template: bool) -> Markup {
    let url = if is_live {
        links::run(&run.namespace, &run.name)
    } else {
        links::exact_run(&run.namespace, &run.name, &run.uid)
    };
    let params = run.params.iter().take(3).map(|(name, value)| format!("{name}={}", parts::brief(value, 24)));
    let details = Vec::from_iter(visit.scope().is_none().then(|| run.namespace.clone()).into_iter().chain(params));
    html! {
        tr id=(run.uid) {
            td.name {
                a href=(url) { (run.name) }
                @if !is_live { " " span.chip title="It has been deleted from the cluster" { "history" } }
                @if run.retried_as.is_some() { " " span.chip { "retried" } }
                span.hint { (clean(&details.join(" · "))) }
            }
            td { (parts::badge(&run.phase)) }
            @if has_template {
                td.word { @if let Some(name) = &run.template { a href=(links::object(Section::Templates, &run.namespace, name)) { (name) } } }
            }
            td.wide { @if let Some(reason) = &run.reason { (clean(reason)) span.hint { (clean(&run.message)) } } }
            td.short data-label="Steps" { (clean(&run.done)) }
            td.short data-label="Started" { (parts::when(run.created_at, visit.now)) }
            td.short data-label="Took" { @if let Some(end) = run.finished_at { (view::elapsed(run.created_at, end)) } }
        }
    }
}
