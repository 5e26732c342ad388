//! What the Jobs of a run, or of one of its steps, have printed.

use std::sync::Arc;

use futures::future::join_all;
use kube::{ResourceExt, api::LogParams};
use maud::html;

use crate::{
    actions::logs,
    api::Execution,
    runtime::{LogError, PodLog},
    ui::{HtmlPage, PageProblem, Visit, links, parts},
    view::clean,
};

const MAX_CONTAINERS: usize = 10;
const MAX_LINES: i64 = 1000;
/// How much of one container's log is shown. The end is kept, since that is where a failure is.
const MAX_BYTES: usize = 256 << 10;

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let (cluster, step) = (visit.cluster(), visit.term("step"));
    let execution = visit.get::<Execution>().await?;
    let key = step.map(|step| logs::find_job_step(&execution, step)).transpose();
    let pods = logs::pods(cluster, &execution, key.map_err(|error| PageProblem::refused(error.to_string()))?).await?;
    let mut containers = Vec::new();
    for pod in &pods {
        let has_failed = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Failed"));
        containers.extend(
            logs::started_containers(pod)
                .into_iter()
                .map(|(it, label)| (has_failed, pod.name_any(), it.name.clone(), label)),
        );
    }
    // Of many, those that have failed and then the newest are shown.
    containers.reverse();
    containers.sort_by_key(|(has_failed, ..)| !has_failed);
    let shown = &containers[..containers.len().min(MAX_CONTAINERS)];
    let texts = join_all(shown.iter().map(|(_, pod, container, _)| read(&visit, pod, container))).await;

    let words = [&["logs", &visit.name][..], &step.map_or(Vec::new(), |step| vec!["--step", step])].concat();
    let title = format!("Logs of {}", clean(step.unwrap_or(&visit.name)));
    let body = html! {
        header.heading { div { p.crumbs { a href=(links::run(&cluster.namespace, &visit.name)) { "← " (visit.name) } } h1 { (title) } } }
        @if shown.is_empty() {
            (parts::empty("pending", "There is no log", html! { p { "No container has started, or the pods have been deleted." } }))
        }
        @for ((_, pod, container, label), text) in shown.iter().zip(texts) {
            section.card id={ (pod) "/" (container) } {
                div.bar { h2 { (clean(label)) } span.hint { (pod) } }
                @match text {
                    Ok(text) if text.is_empty() => p.hint { "It has printed nothing." },
                    Ok(text) => pre.log tabindex="0" { (text) },
                    Err(error) => (parts::notice(&format!("unread {pod}/{container}"), "warn", html! { "This log cannot be read: " (clean(&error.to_string())) })),
                }
            }
        }
        @if !shown.is_empty() {
            p #limits.hint { "This is the end of each log, for " (shown.len()) " of " (parts::counted(containers.len(), "container")) ". For all of it:" }
            (parts::command(&cluster.commands.redrive(&words, Some(&cluster.namespace))))
        }
    };
    let page = HtmlPage::new(title, body);
    Ok(if execution.has_ended() { page.still() } else { page })
}

async fn read(visit: &Visit, pod: &str, container: &str) -> Result<String, LogError> {
    let params =
        LogParams { container: Some(container.to_owned()), tail_lines: Some(MAX_LINES), ..LogParams::default() };
    let mut log = PodLog::open(&visit.cluster().api(), pod, params).await?;
    let mut bytes = Vec::new();
    while let Some(piece) = log.next().await? {
        bytes.extend(piece.bytes);
        if bytes.len() > 2 * MAX_BYTES {
            bytes.drain(..bytes.len() - MAX_BYTES);
        }
    }
    let end = &bytes[bytes.len().saturating_sub(MAX_BYTES)..];
    Ok(Vec::from_iter(end.split_inclusive(|byte| *byte == b'\n').map(logs::printable)).join("\n"))
}
