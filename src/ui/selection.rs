//! Which runs a URL is about. The list of runs and the bulk actions read the same terms, so that an action is for what the
//! list shows.

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;

use super::{PageProblem, rows::LiveRun, visit::Visit};
use crate::{
    actions::HistoryUnavailable,
    history::{InvalidQuery, RunEntry, RunPage, RunQuery},
    view::{self, ObjectSummary, StuckGroup, WorkKind},
};

/// The terms that name one group of the overview.
pub const GROUP_TERMS: [&str; 6] = ["group", "kind", "reason", "cause", "template", "step"];

/// A choice of runs.
#[derive(Default)]
pub struct RunSelection {
    pub query: RunQuery,
    pub group: Option<GroupSelection>,
    /// Only the runs that this policy holds back.
    pub policy: Option<String>,
}

/// One group of the overview. A term that is absent is empty, and so is not a wildcard.
pub struct GroupSelection {
    pub kind: WorkKind,
    /// Present for a group of failures.
    failed_since: Option<Timestamp>,
    /// The reason, the cause, the template and the step.
    key: [String; 4],
}

/// One page of live and recorded runs.
pub struct FoundRuns {
    pub page: RunPage,
    /// The UIDs on the page that are in the cluster.
    pub live: Vec<String>,
    /// Why the runs that have been deleted are missing from it.
    pub history_problem: Option<HistoryUnavailable>,
}

/// The terms of the URLs that are about this group.
pub fn group_terms(group: &StuckGroup) -> impl Iterator<Item = (&str, &str)> {
    let kind = if group.kind == WorkKind::Execution { "" } else { group.kind.word() };
    let state = if group.has_failed { "failed" } else { "stuck" };
    GROUP_TERMS.into_iter().zip([state, kind, &group.reason, &group.cause, &group.template, &group.step])
}

impl GroupSelection {
    fn of(visit: &Visit, state: &str) -> Result<Self, InvalidQuery> {
        let invalid =
            |term: &str| InvalidQuery { term: term.to_owned(), problem: "the overview has no such group".to_owned() };
        let kind = WorkKind::ALL.iter().find(|kind| kind.word() == visit.term("kind").unwrap_or("execution"));
        Ok(Self {
            kind: *kind.ok_or_else(|| invalid("kind"))?,
            failed_since: match state {
                "stuck" => None,
                "failed" => Some(view::recent_failures(visit.now)),
                _ => return Err(invalid("group")),
            },
            key: ["reason", "cause", "template", "step"].map(|term| visit.term(term).unwrap_or_default().to_owned()),
        })
    }

    pub fn holds(&self, summary: &ObjectSummary) -> bool {
        let [reason, cause, template, step] = &self.key;
        let is_in_state = match self.failed_since {
            None => summary.is_stuck(),
            Some(since) => !summary.is_stuck() && summary.is_open_failure() && summary.since() >= since,
        };
        is_in_state
            && summary.kind == self.kind
            && summary.is_in_full_report()
            && (&summary.status.reason, summary.template(), &summary.status.step) == (reason, template, step)
            && summary.cause() == *cause
    }
}

impl RunSelection {
    pub fn of(visit: &Visit) -> Result<Self, InvalidQuery> {
        let group = visit.term("group").map(|state| GroupSelection::of(visit, state)).transpose()?;
        let own = [&["policy", "objects"][..], if group.is_some() { &GROUP_TERMS[..] } else { &[] }].concat();
        // The one box takes words of a name, and params.
        let terms = visit.terms_without(&own).map(|(term, value)| match term {
            "search" if value.contains('=') => ("param", value),
            _ => (term, value),
        });
        Ok(Self { query: RunQuery::parse(terms, visit.now)?, group, policy: visit.term("policy").map(str::to_owned) })
    }

    pub fn matches(&self) -> impl Fn(&LiveRun) -> bool {
        let fits_query = self.query.matches();
        move |run| {
            fits_query(&run.entry)
                && self.group.as_ref().is_none_or(|group| group.holds(&run.summary))
                && self.policy.as_ref().is_none_or(|policy| run.held_by.contains(policy))
        }
    }

    /// A history that does not answer leaves the live runs to be shown.
    pub async fn find(&self, visit: &Visit) -> Result<FoundRuns, PageProblem> {
        let all = visit.list::<LiveRun>().await?;
        let size = self.query.page_size();
        let is_live_only = self.group.is_some() || self.policy.is_some() || !self.query.may_have_ended();
        let recorded = match is_live_only {
            true => Ok(RunPage::default()),
            false => visit.cluster().history.search(visit.scope(), &self.query).await,
        };
        let (recorded, history_problem) =
            recorded.map_or_else(|problem| (RunPage::default(), Some(problem)), |page| (page, None));

        let items = newest(&all, self.matches(), size + 1);
        let live = items.iter().map(|run| run.uid.clone()).collect();
        Ok(FoundRuns { page: RunPage::merged([RunPage { items, next: None }, recorded], size), live, history_problem })
    }
}

fn newest(all: &[Arc<LiveRun>], is_wanted: impl Fn(&LiveRun) -> bool, count: usize) -> Vec<RunEntry> {
    let mut wanted = Vec::from_iter(all.iter().filter(|run| is_wanted(run)).map(|run| &run.entry));
    if wanted.len() > count {
        wanted.select_nth_unstable_by_key(count, |run| Reverse(run.position()));
    }
    wanted.into_iter().take(count).cloned().collect()
}
