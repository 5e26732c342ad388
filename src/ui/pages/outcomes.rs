//! How runs have ended in the last day: from the history if there is one, and else from the runs in the cluster.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use maud::{Markup, html};

use crate::{
    actions::HistoryUnavailable,
    history::{OutcomeCount, OutcomeQuery},
    ui::{Visit, parts, rows::LiveRun},
};

const HOURS: i64 = 24;
const PHASES: [&str; 3] = ["Succeeded", "Failed", "Cancelled"];

/// A count for each of [`PHASES`].
pub type PhaseCounts = [u64; 3];

/// The start of the hour, a day back, from which outcomes are counted.
fn first_hour(now: Timestamp) -> i64 {
    now.as_second() / 3600 - (HOURS - 1)
}

/// The counts, and why they are only of the runs in the cluster, if they are.
async fn counts(
    visit: &Visit,
    runs: &[Arc<LiveRun>],
    template: Option<&str>,
    by_template: bool,
) -> (Vec<OutcomeCount>, Option<HistoryUnavailable>) {
    let since = Timestamp::from_second(first_hour(visit.now) * 3600).unwrap_or_default();
    let query = OutcomeQuery { since, template: template.map(str::to_owned), by_template };
    let problem = match visit.cluster().history.outcomes(visit.scope(), &query).await {
        Ok(counts) => return (counts, None),
        Err(problem) => problem,
    };
    let ended = runs.iter().map(|run| &run.entry).filter(|run| run.finished_at.is_some_and(|at| at >= since));
    let counts =
        ended.filter(|run| template.is_none() || run.template.as_deref() == template).map(|run| OutcomeCount {
            hour: run.finished_at,
            namespace: Some(run.namespace.clone()),
            template: run.template.clone(),
            phase: run.phase.clone(),
            count: 1,
        });
    (counts.collect(), Some(problem))
}

fn add(totals: &mut PhaseCounts, count: &OutcomeCount) {
    PHASES.iter().zip(totals).filter(|(phase, _)| **phase == count.phase).for_each(|(_, total)| *total += count.count);
}

/// By namespace and template.
pub async fn by_template(visit: &Visit, runs: &[Arc<LiveRun>]) -> (HashMap<(String, String), PhaseCounts>, Markup) {
    let (counts, problem) = counts(visit, runs, None, true).await;
    let mut totals = HashMap::new();
    for count in counts {
        let key = (count.namespace.clone().unwrap_or_default(), count.template.clone().unwrap_or_default());
        add(totals.entry(key).or_default(), &count);
    }
    (totals, history_note(problem.as_ref()))
}

/// Says that deleted runs are missing, and why.
pub fn history_note(problem: Option<&HistoryUnavailable>) -> Markup {
    match problem {
        None => html! {},
        Some(HistoryUnavailable::Off) => html! {
            p #history-note.hint { "Runs that have been deleted are left out. To keep them, turn on the history with the chart's " code { "history.secretName" } "." }
        },
        Some(problem) => parts::notice(
            "history-note",
            "warn",
            html! {
                strong { "The history is unavailable, so runs that have been deleted are left out. " } (parts::sentence(&problem.to_string()))
            },
        ),
    }
}

/// The counts that are not zero, each with its icon and its word.
pub fn in_words(counts: PhaseCounts) -> Markup {
    html! {
        @for (phase, count) in PHASES.into_iter().zip(counts).filter(|(_, count)| *count > 0) {
            @let (tone, shape) = parts::look(phase);
            span.badge.(tone) { (parts::icon(shape)) (parts::number(count)) " " (phase.to_lowercase()) } " "
        }
    }
}

/// Successes rise from the line and failures hang below it, so that the two differ by more than their colour.
pub async fn chart(visit: &Visit, runs: &[Arc<LiveRun>], template: Option<&str>) -> Markup {
    let (counts, problem) = counts(visit, runs, template, false).await;
    let (mut hours, mut totals) = ([PhaseCounts::default(); HOURS as usize], PhaseCounts::default());
    for count in &counts {
        let hour = count.hour.unwrap_or_default().as_second() / 3600 - first_hour(visit.now);
        add(&mut hours[hour.clamp(0, HOURS - 1) as usize], count);
        add(&mut totals, count);
    }
    let [above, below] = [0, 1].map(|phase| hours.iter().map(|hour| hour[phase]).max().unwrap_or_default() as f64);
    // One failure among thousands must still show.
    let height = |count: f64| if count == 0.0 { 0.0 } else { (count * 94.0 / (above + below)).max(2.0) };
    let line = if above + below == 0.0 { 98.0 } else { height(above) + 2.0 };
    html! {
        section #outcomes.card {
            div.bar { h2 { "Outcomes in the last 24 hours" } div.chips { (in_words(totals)) } }
            @if totals == PhaseCounts::default() {
                p.hint { "No run has ended in that time." }
            } @else {
                svg.chart viewBox="0 0 240 100" preserveAspectRatio="none" role="img" aria-label="Successes and failures for each hour" {
                    @for ([succeeded, failed, cancelled], at) in hours.into_iter().zip(0..) {
                        @let start = Timestamp::from_second((first_hour(visit.now) + at) * 3600).unwrap_or_default();
                        @let [up, down] = [succeeded, failed].map(|count| height(count as f64));
                        g {
                            title { (start.strftime("%H:00 UTC")) ": " (succeeded) " succeeded, " (failed) " failed, " (cancelled) " cancelled" }
                            rect.good x=(at * 10 + 1) y={ (format!("{:.1}", line - 1.0 - up)) } width="8" height={ (format!("{up:.1}")) } {}
                            rect.bad x=(at * 10 + 1) y={ (format!("{:.1}", line + 1.0)) } width="8" height={ (format!("{down:.1}")) } {}
                        }
                    }
                    line x1="0" x2="240" y1=(line) y2=(line) {}
                }
                div.bar.hint { span { "24h ago" } span { "Successes above, failures below" } span { "now" } }
            }
            (history_note(problem.as_ref()))
        }
    }
}
