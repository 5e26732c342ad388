//! One StepPolicy: its breaker, its settings, and the runs that it holds back.

use std::sync::Arc;

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::json;

use super::{
    objects::{self, ConsoleKind, ObjectStanding},
    outcomes::PhaseCounts,
    runs,
};
use crate::{
    api::{Circuit, Reason, StepPolicy, marks},
    ui::{HtmlPage, PageProblem, Section, Visit, parts, rows::LiveRun, selection::RunSelection},
    view::{self, Cure},
};

impl ConsoleKind for StepPolicy {
    const SECTION: Section = Section::Policies;
    const NOUN: &str = "policy";
    const PURPOSE: &str =
        "A StepPolicy shares timeouts, retries, a circuit breaker and limits among the steps that call one dependency.";
    const COLUMNS: &[&str] = &["Limits"];
    const BACKLOG: &str = "Held back";

    fn state(&self, now: Timestamp) -> ObjectStanding {
        let Some(status) = self.status.as_ref().filter(|status| status.observed_generation >= 0) else {
            return ObjectStanding { phase: "New", problem: None };
        };
        match (&status.reason, status.circuit) {
            (Some(reason), _) => ObjectStanding {
                phase: "Invalid",
                problem: Some((reason.clone(), status.message.clone().unwrap_or_default())),
            },
            (None, Some(circuit @ (Circuit::Open | Circuit::HalfOpen))) => {
                let since = status.opened_at.map(|at| format!(" {} ago", view::elapsed(at, now))).unwrap_or_default();
                let message = format!("the breaker opened{since}, because too many calls failed");
                ObjectStanding {
                    phase: circuit.as_str(),
                    problem: Some((Reason::CircuitOpen.as_str().to_owned(), message)),
                }
            }
            (None, circuit) => ObjectStanding { phase: circuit.map_or("Ready", Circuit::as_str), problem: None },
        }
    }

    fn cells(&self, _: PhaseCounts, _: Timestamp) -> Vec<Markup> {
        let spec = &self.spec;
        let limits = [
            spec.timeout.map(|timeout| format!("timeout {timeout}")),
            spec.retry.as_ref().map(|retry| format!("{} attempts", retry.attempts())),
            spec.circuit_breaker.as_ref().map(|_| "breaker".to_owned()),
            spec.bulkhead.as_ref().map(|bulkhead| format!("{} at once", bulkhead.max_concurrency)),
            spec.rate_limit.as_ref().map(|limit| {
                format!("{} in {}", limit.requests, limit.per.map_or("1s".to_owned(), |per| per.to_string()))
            }),
        ];
        vec![html! { @for limit in limits.iter().flatten() { span.chip { (limit) } " " } }]
    }

    fn owners_of(run: &LiveRun) -> Vec<String> {
        run.held_by.iter().map(|name| marks::label(name)).collect()
    }
}

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let policy = visit.get::<StepPolicy>().await?;
    let state = policy.state(visit.now);
    let advice = if state.phase == "Invalid" {
        "Correct the policy, and apply it again."
    } else {
        Cure::Breaker.in_words(false)
    };
    let selection = RunSelection { policy: Some(visit.name.clone()), ..RunSelection::default() };
    let held = runs::recent(
        &visit,
        "Runs that it holds back",
        selection,
        visit.link("/runs", [("policy", visit.name.as_str())]),
    )
    .await;
    let body = html! {
        (parts::object_heading(&visit, Section::Policies, state.phase, html! {}))
        div #columns.columns {
            div.stack { (objects::problem_card(&state, advice)) (held) }
            (parts::card("spec", "Settings", parts::value(&json!(policy.spec))))
        }
    };
    Ok(HtmlPage::new(&visit.name, body))
}
