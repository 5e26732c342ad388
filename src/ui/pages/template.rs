//! One template: its graph, its schedule, how its runs have ended, and a form that starts one.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};
use serde_json::json;

use super::{
    graph,
    objects::{self, ConsoleKind, ObjectStanding},
    outcomes::{self, PhaseCounts},
    runs, start_form,
};
use crate::{
    api::{Execution, ExecutionTemplate, marks},
    history::RunQuery,
    ui::{HtmlPage, PageProblem, Section, Visit, links, parts, rows::LiveRun, selection::RunSelection},
    view::clean,
};

impl ConsoleKind for ExecutionTemplate {
    const SECTION: Section = Section::Templates;
    const NOUN: &str = "template";
    const PURPOSE: &str =
        "An ExecutionTemplate holds steps that many runs share. Apply one with kubectl, and start it from here.";
    const COLUMNS: &[&str] = &["Schedule", "Last 24 hours"];
    const BACKLOG: &str = "Unfinished";

    fn state(&self, _: Timestamp) -> ObjectStanding {
        let Some(status) = self.status.as_ref().filter(|status| status.observed_generation >= 0) else {
            return ObjectStanding { phase: "New", problem: None };
        };
        let (phase, reason) = match status.reason.as_deref() {
            None | Some("AwaitingRun") => ("Ready", None),
            Some("StartFailed") => ("Blocked", status.reason.clone()),
            Some(_) => ("Invalid", status.reason.clone()),
        };
        ObjectStanding { phase, problem: reason.map(|reason| (reason, status.message.clone())) }
    }

    fn cells(&self, outcomes: PhaseCounts, now: Timestamp) -> Vec<Markup> {
        vec![schedule(self, now), outcomes::in_words(outcomes)]
    }

    fn owners_of(run: &LiveRun) -> Vec<String> {
        Vec::from_iter(run.entry.template.as_deref().map(marks::label))
    }
}

fn schedule(template: &ExecutionTemplate, now: Timestamp) -> Markup {
    let next = template.status.as_ref().and_then(|status| status.next_scheduled_at);
    html! {
        @if let Some(schedule) = &template.spec.schedule {
            code { (clean(&schedule.cron)) } " "
            span.hint {
                (clean(schedule.time_zone.as_deref().unwrap_or_default())) " "
                @if schedule.suspend { "suspended" } @else if let Some(next) = next { "next " (parts::when(next, now)) }
            }
        }
    }
}

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let template = visit.get::<ExecutionTemplate>().await?;
    let (state, version) = (template.state(visit.now), start_form::form_version(&template));
    let query = RunQuery { template: Some(visit.name.clone()), ..RunQuery::default() };
    let all_url = visit.link("/runs", [("template", visit.name.as_str())]);
    let recent = runs::recent(&visit, "Recent runs", RunSelection { query, ..RunSelection::default() }, all_url);
    let chart = async { Some(outcomes::chart(&visit, &visit.list::<LiveRun>().await.ok()?, Some(&visit.name)).await) };
    let (recent, chart, may_start) = tokio::join!(recent, chart, visit.may::<Execution>("create"));

    let mut unstarted = Execution::from_template("", &visit.name);
    unstarted.status.get_or_insert_default().template = Some(Arc::new(template.spec.clone()));
    let status = template.status.clone().unwrap_or_default();
    let opened = visit.term("version").unwrap_or(&version);
    let body = html! {
        (parts::object_heading(&visit, Section::Templates, state.phase, html! { a.button.primary.narrow-only href="#start" { "Start a run" } }))
        @if opened != version {
            (parts::notice("changed", "warn", html! {
                "The template's params have changed since this page was opened. " a href=(visit.path) { "Reload" } " before you start a run."
            }))
        }
        div #columns.columns {
            div.stack {
                (objects::problem_card(&state, "Correct the template, and apply it again."))
                (graph::card(&visit, &unstarted, false))
                (chart.unwrap_or_default())
                (recent)
                section #definition.card { (parts::definition(&json!(template.spec))) }
            }
            div.stack {
                (parts::card("start", "Start a run", start_form::draw(&visit, &template, may_start?)))
                @if let Some(own) = &template.spec.schedule {
                    (parts::card("schedule", "Schedule", parts::facts([
                        ("When", schedule(&template, visit.now)),
                        ("Last", status.last_scheduled_at.map_or(html! { "never" }, |at| parts::when(at, visit.now))),
                        ("Overlap", parts::plain(own.concurrency_policy.map_or("Allow", |policy| policy.as_str()))),
                    ])))
                }
                @if state.problem.is_none() && !status.message.is_empty() { (parts::card("note", "Note", html! { p { (parts::sentence(&status.message)) } })) }
            }
        }
    };
    let own_url = links::with_terms(&visit.path, visit.terms_without(&["version"]).chain([("version", opened)]));
    Ok(HtmlPage::new(template.name_any(), body).updated_from(own_url))
}
