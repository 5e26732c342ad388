//! The overview: does anything need me? It shows the groups of `redrive stuck`, each with its cure as a button.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use maud::{Markup, html};

use super::{objects::ConsoleKind, outcomes};
use crate::{
    api::{ExecutionTemplate, PackReconcile, StepPolicy, Webhook},
    runtime::Kind,
    ui::{
        HtmlPage, PageProblem, Section, Visit, bulk, links, parts,
        rows::{LiveObject, LiveRun},
        selection,
    },
    view::{Cure, GroupCure, StuckGroup, StuckGrouper, WorkKind, clean, recent_failures},
};

const MAX_GROUPS: usize = 30;

/// The objects of a kind other than Execution, or why they are not shown.
type OtherKind<K> = Result<Vec<Arc<LiveObject<K>>>, PageProblem>;

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let runs = visit.list::<LiveRun>().await?;
    let (catalogs, webhooks, policies, templates, chart): (
        OtherKind<PackReconcile>,
        OtherKind<Webhook>,
        OtherKind<StepPolicy>,
        OtherKind<ExecutionTemplate>,
        _,
    ) = tokio::join!(visit.list(), visit.list(), visit.list(), visit.list(), outcomes::chart(&visit, &runs, None));

    let mut grouper = StuckGrouper::new(recent_failures(visit.now));
    let of_catalogs = catalogs.iter().flatten().filter_map(|catalog| catalog.summary.as_ref());
    let of_webhooks = webhooks.iter().flatten().filter_map(|webhook| webhook.summary.as_ref());
    let summaries = runs.iter().map(|run| &run.summary).chain(of_catalogs).chain(of_webhooks);
    summaries.filter(|summary| summary.is_in_full_report()).for_each(|summary| grouper.add(summary));
    let report = grouper.finish();
    let (of_runs, of_others): (Vec<_>, _) = report.groups.iter().partition(|group| group.kind == WorkKind::Execution);
    let mut others = groups(&visit, &of_others).await?;
    others.extend(troubled(&visit, &policies).chain(troubled(&visit, &templates)));

    let sections = [
        ("stuck", "Stuck runs", groups(&visit, &of_runs).await?),
        (
            "failed",
            "Failed in the last 24 hours, and not retried",
            groups(&visit, &Vec::from_iter(&report.failures)).await?,
        ),
        ("others", "Catalogs, breakers, templates and webhooks", others),
    ];
    let causes: usize = sections.iter().map(|(.., rows)| rows.len()).sum();
    let unseen = [unseen(&catalogs), unseen(&policies), unseen(&templates), unseen(&webhooks)];
    let headline = match causes {
        0 => "Nothing needs you".to_owned(),
        1 => "1 problem needs you".to_owned(),
        _ => format!("{} problems need you", parts::number(causes)),
    };
    let body = html! {
        header.heading { div { h1 { (headline) } p.hint { (parts::counted(runs.len(), "run")) " in " (links::place(visit.scope())) } } }
        (phase_counts(&visit, &runs))
        @for (id, title, rows) in sections.iter().filter(|(.., rows)| !rows.is_empty()) {
            section.card.flush id=(id) {
                h2 { (title) }
                @for row in rows.iter().take(MAX_GROUPS) { (row) }
                @if rows.len() > MAX_GROUPS { p.hint { (rows.len() - MAX_GROUPS) " smaller ones are not shown. Choose a namespace, or run redrive stuck." } }
            }
        }
        @if causes == 0 && runs.is_empty() {
            (parts::empty("pending", "There are no runs here", html! {
                p { "Start one from a " a href=(visit.link("/templates", [])) { "template" } ", or apply an Execution with kubectl." }
            }))
        } @else if causes == 0 {
            (parts::empty("succeeded", "All clear", html! { p { "No work is stuck, and no failure of the last 24 hours is left to retry." } }))
        }
        (chart)
        div #footnotes.hint {
            @if report.older_failures > 0 {
                p { a href=(visit.link("/runs", [("phase", "Failed")])) { "Older failures that have not been retried: " (report.older_failures) } }
            }
            @for note in unseen.iter().flatten() { p { (note) } }
        }
    };
    let title = if causes == 0 { "Overview".to_owned() } else { format!("({causes}) Overview") };
    Ok(HtmlPage::new(title, body).suggesting(runs.iter().map(|run| &run.entry.namespace)))
}

/// "Nothing needs you" must not be said of what could not be looked at.
fn unseen<K: ConsoleKind>(listed: &OtherKind<K>) -> Option<String> {
    listed
        .as_ref()
        .err()
        .map(|problem| format!("{} are left out. {}", K::SECTION.title(), parts::sentence(&problem.message)))
}

fn phase_counts(visit: &Visit, runs: &[Arc<LiveRun>]) -> Markup {
    let mut counts = HashMap::<&str, usize>::new();
    runs.iter().for_each(|run| *counts.entry(&run.entry.phase).or_default() += 1);
    html! {
        nav #phases.stats aria-label="Runs that have not ended" {
            @for phase in ["Tombstoned", "Blocked", "Running", "Waiting", "Suspended"] {
                @let ((tone, shape), count) = (parts::look(phase), counts.get(phase).copied().unwrap_or_default());
                a.card.(tone).none[count == 0] href=(visit.link("/runs", [("phase", phase)])) {
                    span { (parts::icon(shape)) (phase) }
                    strong { (parts::number(count)) }
                }
            }
        }
    }
}

async fn groups(visit: &Visit, groups: &[&StuckGroup]) -> Result<Vec<Markup>, PageProblem> {
    let mut rows = Vec::new();
    for group in groups {
        let namespaces = BTreeSet::from_iter(group.objects.iter().map(|object| object.namespace.as_str()));
        let may_cure = match group.cure().filter(|_| rows.len() < MAX_GROUPS) {
            Some(cure) => bulk::may_do(visit, bulk::action(word_and_verb(cure).0)?, group.kind, namespaces).await?,
            None => false,
        };
        rows.push(group_row(visit, group, may_cure));
    }
    Ok(rows)
}

fn word_and_verb(cure: GroupCure) -> (&'static str, &'static str) {
    if cure == GroupCure::Wake { ("wake", "Wake") } else { ("retry", "Retry") }
}

fn group_row(visit: &Visit, group: &StuckGroup, may_cure: bool) -> Markup {
    let (example, count) = (&group.objects[0], group.count);
    let (section, noun) = match group.kind {
        WorkKind::Execution => (Section::Runs, "run"),
        WorkKind::PackReconcile => (Section::Catalogs, "catalog"),
        WorkKind::Webhook => (Section::Webhooks, "webhook"),
    };
    let example_url = links::object(section, &example.namespace, &example.name);
    let all_url = match section {
        Section::Runs => visit.link("/runs", selection::group_terms(group)),
        _ => visit.link(section.path(), []),
    };
    let cure = Cure::of_word(&group.reason);
    let verb = group.cure().map(word_and_verb);
    let phase = match (group.has_failed, group.tombstoned) {
        (true, _) => "Failed",
        (false, 0) => "Blocked",
        _ => "Tombstoned",
    };
    let (tone, shape) = parts::look(phase);
    html! {
        article.group.(tone) id=(links::with_terms("group", selection::group_terms(group))) {
            div.count { (parts::icon(shape)) (parts::number(count)) }
            div.about {
                h3.chips {
                    (clean(&group.reason))
                    @if section != Section::Runs { span.chip { (noun) } }
                    @for (label, value) in [("cause", &group.cause), ("template", &group.template), ("step", &group.step)] {
                        @if !value.is_empty() { span.chip { (label) " " (clean(value)) } }
                    }
                }
                p.message { (clean(&group.message)) }
                p { (if section == Section::Webhooks { "Its page says what it needs." } else { cure.in_words(group.has_failed) }) }
                p.hint {
                    @if count > 1 { "Such as " }
                    a href=(example_url) { @if visit.scope().is_none() { (example.namespace) "/" } (example.name) }
                    @if let Some(since) = group.oldest_since { " · " (if count > 1 { "the oldest" } else { "since" }) " " (parts::when(since, visit.now)) }
                    @if group.tombstoned > 0 { " · " @if count > 1 { (parts::number(group.tombstoned)) " " } "tombstoned" }
                    @if let Some(queued) = group.queued { " · " (parts::counted(queued, "run")) " queued behind" }
                }
            }
            div.buttons {
                @if count > 1 { a.button href=(all_url) { "Show all" } }
                @match verb.filter(|_| may_cure) {
                    Some((action, label)) => a.button.primary href=(visit.link(&format!("/bulk/{action}"), selection::group_terms(group))) {
                        (label) " " (parts::counted(count, noun))
                    },
                    None => a.button.primary[verb.is_none() && cure == Cure::Event] href=(example_url) { (if count > 1 { "Open one" } else { "Open" }) },
                }
            }
        }
    }
}

/// The policies or the templates that are in trouble. Each is a problem of its own.
fn troubled<'a, K: ConsoleKind + Kind>(
    visit: &'a Visit,
    listed: &'a OtherKind<K>,
) -> impl Iterator<Item = Markup> + 'a {
    listed.iter().flatten().filter_map(|listed| {
        let state = listed.state(visit.now);
        let ((tone, shape), url) =
            (parts::look(state.phase), links::object(K::SECTION, &listed.namespace, &listed.name));
        let (reason, message) = state.problem?;
        Some(html! {
            article.group.(tone) id=(url) {
                div.count { (parts::icon(shape)) "1" }
                div.about {
                    h3.chips { (clean(&reason)) span.chip { (K::NOUN) " " (listed.name) } }
                    p.message { (clean(&message)) }
                    p.hint { a href=(url) { @if visit.scope().is_none() { (listed.namespace) "/" } (listed.name) } }
                }
                div.buttons { a.button href=(url) { "Open" } }
            }
        })
    })
}
