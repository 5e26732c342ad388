//! One PackReconcile: how its catalog stands, what its trigger has yet to load, and its runs.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{ResourceExt, core::Expression};
use maud::{Markup, html};

use super::{
    advice,
    objects::{ConsoleKind, ObjectStanding},
    outcomes::PhaseCounts,
    runs,
};
use crate::{
    api::{PackReconcile, marks},
    history::RunQuery,
    ui::{HtmlPage, PageProblem, Section, Visit, links, parts, rows::LiveRun, selection::RunSelection},
    view::{self, Offer},
};

impl ConsoleKind for PackReconcile {
    const SECTION: Section = Section::Catalogs;
    const NOUN: &str = "catalog";
    const PURPOSE: &str =
        "A PackReconcile keeps a SQL catalog of an S3 bucket complete, and can start a run for each new file.";
    const COLUMNS: &[&str] = &["Bucket", "Packs", "Last pass", "Yet to load"];
    const BACKLOG: &str = "Loading";

    fn state(&self, _: Timestamp) -> ObjectStanding {
        let Some(status) = &self.status else { return ObjectStanding { phase: "New", problem: None } };
        let phase = status.phase.map_or("New", |phase| phase.as_str());
        ObjectStanding {
            phase: if phase == "Synced" && view::trigger_pause(status).is_some() { "Paused" } else { phase },
            problem: view::pack_cause(status).map(|(reason, message)| (reason.to_owned(), message.to_owned())),
        }
    }

    fn cells(&self, _: PhaseCounts, now: Timestamp) -> Vec<Markup> {
        let status = self.status.clone().unwrap_or_default();
        let rejected = status.rejected.filter(|count| *count > 0);
        vec![
            parts::plain(format!("{}/{}", self.spec.source.bucket, self.spec.source.prefix)),
            html! { @if let Some(packs) = status.packs { (parts::number(packs)) } @if let Some(count) = rejected { " " span.hint { (parts::number(count)) " rejected" } } },
            status.last_finished_at.map_or(html! { "never" }, |at| parts::when(at, now)),
            html! {
                @if let Some(trigger) = &status.trigger {
                    (parts::number(trigger.pending))
                    @if let Some(at) = trigger.oldest_pending_at { " " span.hint { "the oldest from " (parts::when(at, now)) } }
                }
            },
        ]
    }

    fn owners_of(run: &LiveRun) -> Vec<String> {
        Vec::from_iter(run.entry.labels.get(marks::TRIGGER).cloned())
    }
}

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let (catalog, namespace) = (visit.get::<PackReconcile>().await?, &visit.cluster().namespace);
    let may_patch = visit.may::<PackReconcile>("patch").await?;
    let explanation = view::explain_pack(&catalog, &visit.cluster().commands, visit.now);
    let button = |action: &str, label: &str, done: &str, is_primary: bool| {
        parts::form(
            &format!("{}/{action}", visit.path),
            html! {
                input type="hidden" name="uid" value=[catalog.uid()];
                button.primary[is_primary] disabled[!may_patch] data-done=(done) { (label) }
            },
        )
    };
    let control = |offer: &Offer, _| match offer {
        Offer::Resume => button("resume", "Resume", "Resumed.", true),
        _ => button("wake", "Wake", "Woken. A pass begins.", true),
    };
    let toolbar = html! {
        @if !catalog.spec.suspend { (button("wake", "Run a pass now", "A pass begins.", false)) (button("suspend", "Suspend", "Suspended.", false)) }
    };
    let label = marks::label(&visit.name);
    let all_url = links::labelled_runs(namespace, marks::TRIGGER, &label);
    let query = RunQuery { labels: vec![Expression::Equal(marks::TRIGGER.to_owned(), label)], ..RunQuery::default() };
    let loads = match &catalog.spec.trigger {
        Some(_) => {
            runs::recent(&visit, "Recent loads", RunSelection { query, ..RunSelection::default() }, all_url).await
        }
        None => html! {},
    };
    let source = &catalog.spec.source;
    let mut facts = vec![
        ("Bucket", parts::plain(format!("{}/{}", source.bucket, source.prefix))),
        ("Format", parts::plain(catalog.spec.format.as_str())),
    ];
    facts.extend(catalog.spec.trigger.iter().map(|trigger| {
        (
            "Loads with",
            html! { a href=(links::object(Section::Templates, namespace, &trigger.template)) { (trigger.template) } },
        )
    }));
    facts.extend(explanation.facts.iter().map(|(label, fact)| (*label, parts::plain(fact))));
    let body = html! {
        (parts::object_heading(&visit, Section::Catalogs, catalog.state(visit.now).phase, toolbar))
        (advice::card(&visit, &explanation, control))
        (parts::card("details", "Details", parts::facts(facts)))
        (loads)
    };
    Ok(HtmlPage::new(catalog.name_any(), body))
}
