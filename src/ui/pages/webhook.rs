//! One Webhook: whether it takes deliveries, its rules, and the runs that it has started.

use std::sync::Arc;

use jiff::Timestamp;
use kube::core::Expression;
use maud::{Markup, html};
use serde_json::json;

use super::{
    advice,
    objects::{ConsoleKind, ObjectStanding},
    outcomes::PhaseCounts,
    runs,
};
use crate::{
    api::{Webhook, marks},
    history::RunQuery,
    ui::{HtmlPage, PageProblem, Section, Visit, links, parts, rows::LiveRun, selection::RunSelection},
    view,
};

impl ConsoleKind for Webhook {
    const SECTION: Section = Section::Webhooks;
    const NOUN: &str = "webhook";
    const PURPOSE: &str = "A Webhook gives GitHub, Stripe or any other sender one URL, at which its signed deliveries start runs and send them events.";
    const COLUMNS: &[&str] = &["Scheme", "Rules"];
    const BACKLOG: &str = "Unfinished runs";

    fn state(&self, now: Timestamp) -> ObjectStanding {
        let status = self.status.clone().unwrap_or_default();
        ObjectStanding {
            phase: view::webhook_phase(&status).unwrap_or("New"),
            problem: view::webhook_cause(&status, now).map(|(reason, message)| (reason.to_owned(), message.to_owned())),
        }
    }

    fn cells(&self, _: PhaseCounts, _: Timestamp) -> Vec<Markup> {
        vec![parts::plain(self.spec.verify.scheme.as_str()), parts::plain(self.spec.rules.len().to_string())]
    }

    fn owners_of(run: &LiveRun) -> Vec<String> {
        Vec::from_iter(run.entry.labels.get(marks::WEBHOOK).cloned())
    }
}

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let webhook = visit.get::<Webhook>().await?;
    let explanation = view::explain_webhook(&webhook, &visit.cluster().commands, visit.now);
    let label = marks::label(&visit.name);
    let all_url = links::labelled_runs(&visit.cluster().namespace, marks::WEBHOOK, &label);
    let query = RunQuery { labels: vec![Expression::Equal(marks::WEBHOOK.to_owned(), label)], ..RunQuery::default() };
    let started =
        runs::recent(&visit, "Runs that it has started", RunSelection { query, ..RunSelection::default() }, all_url)
            .await;
    let body = html! {
        (parts::object_heading(&visit, Section::Webhooks, webhook.state(visit.now).phase, html! {}))
        div #columns.columns {
            div.stack {
                // The only advice for a sound one is how to list its runs.
                @if explanation.reason.is_some() || explanation.phase.is_none() { (advice::card(&visit, &explanation, |_, _| html! {})) }
                (parts::card("details", "Details", parts::facts(explanation.facts.iter().map(|(label, fact)| (label, parts::plain(fact))))))
                (started)
            }
            (parts::card("rules", "Rules", parts::value(&json!(webhook.spec.rules))))
        }
    };
    Ok(HtmlPage::new(&visit.name, body))
}
