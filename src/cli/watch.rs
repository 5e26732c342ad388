//! `redrive run --watch`: follows an Execution to its end. On a terminal the tree of steps is redrawn in place. Any other
//! output gets one line for each change.

use std::{collections::HashMap, pin::pin, process::ExitCode, time::Duration};

use console::Term;
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{WatchEvent, WatchParams},
};
use tokio::time::{Instant, sleep};

use super::{error::CliError, output};
use crate::{
    actions::ClusterClient,
    api::{Execution, Phase},
    runtime::client::WATCH_SECONDS,
    view,
};

const REDRAW_INTERVAL: Duration = Duration::from_secs(1);
/// How long an Execution may go unseen before the user is told that no operator may be serving it.
const NO_OPERATOR_AFTER: Duration = Duration::from_secs(10);
/// How many tries in a row, a second apart, may fail to reach the API server.
const MAX_FAILURES: u32 = 60;

/// Waits for the Execution to end or be tombstoned. Returns its last version and the exit code.
pub async fn follow(
    cluster: &ClusterClient,
    mut execution: Execution,
    is_shown: bool,
) -> Result<(Execution, ExitCode), CliError> {
    let mut versions = pin!(versions(cluster.api(), &execution));
    let mut display = ProgressDisplay::default();
    let mut hint_at = Some(Instant::now() + NO_OPERATOR_AFTER);
    let code = loop {
        if is_shown {
            display.show(&execution)?;
        }
        match execution.status.as_ref().and_then(|status| status.phase) {
            Some(Phase::Succeeded) => break 0,
            Some(Phase::Failed | Phase::Cancelled) => break 1,
            Some(Phase::Tombstoned) => break 3,
            None if hint_at.take_if(|at| *at <= Instant::now()).is_some() => {
                display.clear();
                output::warn(&"no operator has taken it up yet; is one running for this namespace?");
            }
            _ => {}
        }
        if let Ok(next) = tokio::time::timeout(REDRAW_INTERVAL, versions.next()).await {
            let next = next.transpose().map_err(|error| cluster.explain(error))?;
            execution = next.ok_or(CliError::Deleted)?;
        }
    };
    if is_shown {
        let was_drawn = display.clear();
        let explanation = view::explain_execution(&execution, &cluster.commands, Timestamp::now());
        output::print(&if was_drawn { explanation.to_string() } else { explanation.without_steps().to_string() })?;
    }
    Ok((execution, code.into()))
}

/// Yields each later version of the Execution until it is deleted.
///
/// It watches from the version that was created. Starting from a list could miss an end that `ttl` follows at once.
fn versions(api: Api<Execution>, from: &Execution) -> impl Stream<Item = kube::Result<Execution>> + use<> {
    let params = WatchParams::default().timeout(WATCH_SECONDS).fields(&format!("metadata.name={}", from.name_any()));
    let start = (api, params, from.resource_version().unwrap_or_default(), stream::empty().boxed());
    stream::try_unfold(start, async |(api, params, mut version, mut events)| {
        let mut failures = 0;
        loop {
            match events.next().await {
                Some(Ok(WatchEvent::<Execution>::Added(execution) | WatchEvent::Modified(execution))) => {
                    let version = execution.resource_version().unwrap_or_default();
                    return Ok(Some((execution, (api, params, version, events))));
                }
                Some(Ok(WatchEvent::Deleted(_))) => return Ok(None),
                Some(Ok(WatchEvent::Bookmark(bookmark))) => version = bookmark.metadata.resource_version,
                // The version is too old. With none, a watch begins with the object as it is.
                Some(Ok(WatchEvent::Error(_))) => version.clear(),
                Some(Err(kube::Error::Api(status))) if (401..=404).contains(&status.code) => {
                    return Err(kube::Error::Api(status));
                }
                Some(Err(error)) if failures == MAX_FAILURES => return Err(error),
                Some(Err(_)) => {
                    failures += 1;
                    events = stream::empty().boxed();
                    sleep(Duration::from_secs(1)).await;
                }
                None => {
                    let opened = api.watch(&params, &version).await;
                    events = opened.map_or_else(|error| stream::iter([Err(error)]).boxed(), StreamExt::boxed);
                }
            }
        }
    })
}

/// What has been shown so far, so that the next version can replace it or add to it.
#[derive(Default)]
struct ProgressDisplay {
    /// On a terminal, how many lines are to be drawn over.
    drawn: usize,
    /// Elsewhere, the last line of each step.
    printed: HashMap<String, String>,
}

impl ProgressDisplay {
    fn show(&mut self, execution: &Execution) -> Result<(), CliError> {
        let terminal = Term::stdout();
        let Some((rows, columns)) = terminal.size_checked().filter(|_| !console::is_dumb()) else {
            for (name, line) in view::step_log_lines(execution) {
                if self.printed.insert(name, line.clone()).as_ref() != Some(&line) {
                    output::print(&line)?;
                }
            }
            return Ok(());
        };
        // Lines that wrap or scroll away could not be drawn over.
        let lines = view::live_tree(execution, usize::from(rows).saturating_sub(2).max(2), Timestamp::now());
        let fitted: Vec<_> =
            lines.iter().map(|line| console::truncate_str(line, columns.saturating_sub(1).into(), "…")).collect();
        self.clear();
        self.drawn = fitted.len();
        output::print(&fitted.join("\n"))
    }

    /// Erases what was drawn, and says whether there was anything.
    fn clear(&mut self) -> bool {
        let drawn = std::mem::take(&mut self.drawn);
        drawn > 0 && Term::stdout().clear_last_lines(drawn).is_ok()
    }
}
