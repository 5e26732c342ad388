//! `redrive run --watch`: follows an Execution to its end. A terminal gets the tree redrawn, and anything else a line for
//! each change.

use std::{collections::HashMap, pin::pin, process::ExitCode, time::Duration};

use console::Term;
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{WatchEvent, WatchParams},
};
use tokio::time::{Instant, sleep};

use super::{
    access::Session,
    output::{self, Error},
};
use crate::api::{Execution, Phase};
use crate::view;

const REDRAW: Duration = Duration::from_secs(1);
/// How long an Execution may go unseen before the user is told that no operator may be serving it.
const UNSEEN: Duration = Duration::from_secs(10);
/// How many tries in a row, a second apart, may fail to reach the API server.
const TRIES: u32 = 60;

/// Gives its last version, and the exit code.
pub async fn follow(
    session: &Session,
    mut execution: Execution,
    is_shown: bool,
) -> Result<(Execution, ExitCode), Error> {
    let mut versions = pin!(versions(session.api(), &execution));
    let (mut view, mut hint_at) = (View::default(), Some(Instant::now() + UNSEEN));
    let code = loop {
        if is_shown {
            view.show(&execution)?;
        }
        match execution.status.as_ref().and_then(|status| status.phase) {
            Some(Phase::Succeeded) => break 0,
            Some(Phase::Failed | Phase::Cancelled) => break 1,
            Some(Phase::Tombstoned) => break 3,
            None if hint_at.take_if(|at| *at <= Instant::now()).is_some() => {
                view.clear();
                output::warn(&"no operator has taken it up yet; is one running for this namespace?");
            }
            _ => {}
        }
        if let Ok(next) = tokio::time::timeout(REDRAW, versions.next()).await {
            let next = next.transpose().map_err(|error| session.explain(error))?;
            execution = next.ok_or_else(|| Error::of("the Execution was deleted"))?;
        }
    };
    if is_shown {
        let (was_drawn, explanation) = (view.clear(), view::execution(&execution, &session.access, Timestamp::now()));
        output::print(&if was_drawn { explanation.to_string() } else { explanation.without_steps().to_string() })?;
    }
    Ok((execution, code.into()))
}

/// Each version since this one, until it is deleted. Starting from a list could miss an end that `ttl` follows at once.
fn versions(api: Api<Execution>, from: &Execution) -> impl Stream<Item = kube::Result<Execution>> + use<> {
    let params = WatchParams::default().fields(&format!("metadata.name={}", from.name_any()));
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
                Some(Err(error)) if failures == TRIES => return Err(error),
                Some(Err(_)) => {
                    (failures, events) = (failures + 1, stream::empty().boxed());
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

#[derive(Default)]
struct View {
    /// On a terminal, how many lines are to be drawn over.
    drawn: usize,
    /// Elsewhere, the last line of each step.
    said: HashMap<String, String>,
}

impl View {
    fn show(&mut self, execution: &Execution) -> Result<(), Error> {
        let terminal = Term::stdout();
        let Some((rows, columns)) = terminal.size_checked().filter(|_| !console::is_dumb()) else {
            for (name, line) in view::changes(execution) {
                if self.said.insert(name, line.clone()).as_ref() != Some(&line) {
                    output::print(&line)?;
                }
            }
            return Ok(());
        };
        // Lines that wrap or scroll away could not be drawn over.
        let lines = view::live(execution, usize::from(rows).saturating_sub(2).max(2), Timestamp::now());
        let fitted: Vec<_> =
            lines.iter().map(|line| console::truncate_str(line, columns.saturating_sub(1).into(), "…")).collect();
        self.clear();
        self.drawn = fitted.len();
        output::print(&fitted.join("\n"))
    }

    /// Says whether there was anything to clear.
    fn clear(&mut self) -> bool {
        let drawn = std::mem::take(&mut self.drawn);
        drawn > 0 && Term::stdout().clear_last_lines(drawn).is_ok()
    }
}
