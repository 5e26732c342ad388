//! The lists of templates, catalogs, policies and webhooks. They differ only in their columns.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use maud::{Markup, html};

use super::outcomes::{self, PhaseCounts};
use crate::{
    api::marks,
    runtime::{Kind, UNDECODABLE},
    ui::{
        HtmlPage, PageProblem, Section, Visit, links, parts,
        rows::{LiveObject, LiveRun},
    },
    view::clean,
};

const MAX_ROWS: usize = 300;

/// A kind that has a list in the console.
pub trait ConsoleKind: Kind {
    const SECTION: Section;
    const NOUN: &str;
    /// What the kind is for, for someone who has none yet.
    const PURPOSE: &str;
    const COLUMNS: &[&str];
    /// The heading of the count of its runs.
    const BACKLOG: &str;

    fn state(&self, now: Timestamp) -> ObjectStanding;

    /// One for each of [`Self::COLUMNS`]. `outcomes` are those of the template of its name.
    fn cells(&self, outcomes: PhaseCounts, now: Timestamp) -> Vec<Markup>;

    /// The objects of this kind that a run which has not ended counts for, each as its name is in a label.
    fn owners_of(run: &LiveRun) -> Vec<String>;
}

/// How an object stands.
pub struct ObjectStanding {
    pub phase: &'static str,
    /// A reason and a message.
    pub problem: Option<(String, String)>,
}

impl<K: ConsoleKind> LiveObject<K> {
    pub fn state(&self, now: Timestamp) -> ObjectStanding {
        match &self.object {
            Ok(object) => object.state(now),
            Err(problem) => {
                ObjectStanding { phase: "Invalid", problem: Some((UNDECODABLE.to_owned(), problem.clone())) }
            }
        }
    }
}

pub async fn list<K: ConsoleKind>(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let listed = visit.list::<LiveObject<K>>().await?;
    let runs = if listed.is_empty() { None } else { visit.list::<LiveRun>().await.ok() };
    let mut backlogs = HashMap::<_, usize>::new();
    for run in runs.iter().flatten().filter(|run| run.entry.finished_at.is_none()) {
        K::owners_of(run)
            .into_iter()
            .for_each(|owner| *backlogs.entry((run.entry.namespace.as_str(), owner)).or_default() += 1);
    }
    let (outcomes, history_note) = match &runs {
        Some(runs) if K::SECTION == Section::Templates => outcomes::by_template(&visit, runs).await,
        _ => Default::default(),
    };
    let wanted = visit.term("search").unwrap_or_default().trim().to_lowercase();
    let mut rows =
        Vec::from_iter(listed.iter().filter(|it| it.name.contains(&wanted)).map(|it| (it, it.state(visit.now))));
    rows.sort_by_key(|(_, state)| state.problem.is_none());

    let title = K::SECTION.title();
    let body = html! {
        header.heading {
            h1 { (title) }
            @if listed.len() > 10 {
                form #filters.filters role="search" {
                    input type="hidden" name="namespace" value=[visit.scope()];
                    label.field { span.unseen { "Name" } input type="search" name="search" value=(wanted) placeholder="Name"; }
                }
            }
        }
        @if rows.is_empty() {
            (parts::empty("pending", &format!("There is no {}{} here", if wanted.is_empty() { "" } else { "such " }, K::NOUN), html! { p { (K::PURPOSE) } }))
        } @else {
            section #objects.card.flush {
                table {
                    thead { tr { th { "Name" } th { "State" } @for column in K::COLUMNS { th { (column) } } th { (K::BACKLOG) } th { "Problem" } } }
                    tbody {
                        @for (LiveObject { namespace, name, object, .. }, state) in rows.iter().take(MAX_ROWS).map(|(it, state)| (it.as_ref(), state)) {
                            @let url = links::object(K::SECTION, namespace, name);
                            @let outcomes = outcomes.get(&(namespace.clone(), name.clone())).copied().unwrap_or_default();
                            @let cells = object.as_ref().map(|object| object.cells(outcomes, visit.now)).unwrap_or_default();
                            @let backlog = backlogs.get(&(namespace.as_str(), marks::label(name))).unwrap_or(&0);
                            tr id=(url) {
                                td.name { a href=(url) { (name) } @if visit.scope().is_none() { span.hint { (namespace) } } }
                                td { (parts::badge(state.phase)) }
                                @for (at, column) in K::COLUMNS.iter().enumerate() { td.word data-label=(column) { @if let Some(cell) = cells.get(at) { (cell) } } }
                                td.short data-label=(K::BACKLOG) { @if runs.is_some() { (parts::number(backlog)) } }
                                td.wide { @if let Some((reason, message)) = &state.problem { (clean(reason)) span.hint { (clean(message)) } } }
                            }
                        }
                    }
                }
                @if rows.len() > MAX_ROWS { p.hint { "And " (parts::number(rows.len() - MAX_ROWS)) " more. Search for a name, or choose a namespace." } }
            }
            (history_note)
        }
    };
    Ok(HtmlPage::new(title, body).suggesting(listed.iter().map(|it| &it.namespace)))
}

/// The card for the problem of a kind that `redrive why` does not explain.
pub fn problem_card(state: &ObjectStanding, advice: &str) -> Markup {
    html! {
        @if let Some((reason, message)) = &state.problem {
            section #next.card.next.(parts::look(state.phase).0) { h2 { (clean(reason)) } p.cause { (clean(message)) } p { (advice) } }
        }
    }
}
