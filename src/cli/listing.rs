//! Finds the Executions, PackReconciles and Webhooks that a command is about: by name, or by listing them a page at a time.

use std::str::FromStr;

use jiff::Timestamp;
use kube::{api::ListParams, core::ListMeta};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    access::{self, InvalidName},
    output,
};
use crate::{
    actions::{ActionError, ClusterClient, ClusterError, FoundRun, is_absent, requests},
    api::{Duration, PackReason, Reason, RuleError, WebhookReason, text},
    history::parse_since,
    view::{ObjectSummary, WorkKind},
};

/// A page is held whole, and one object may take a megabyte.
const PAGE_SIZE: u32 = 250;

/// Why an argument that names or selects objects is refused.
#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("the kind must be execution, packreconcile or webhook")]
    UnknownKind,
    #[error("this is for {0:?}s only")]
    OnlyFor(WorkKind),
    #[error("it is empty, and would select everything")]
    EmptySelector,
    #[error("there is no such reason{hint}")]
    UnknownReason { hint: String },
}

/// An argument that names one object, as `NAME` or `KIND/NAME`.
#[derive(Clone)]
pub struct ObjectName {
    kind: Option<WorkKind>,
    name: String,
}

impl FromStr for ObjectName {
    type Err = SelectionError;

    fn from_str(text: &str) -> Result<Self, SelectionError> {
        let Some((kind, name)) = text.split_once('/') else {
            return Ok(Self { kind: None, name: access::parse_name(text)? });
        };
        let word = kind.to_lowercase();
        let word = word.trim_end_matches(".redrive.dev").trim_end_matches('s');
        let kind = WorkKind::ALL.iter().find(|kind| kind.word() == word).ok_or(SelectionError::UnknownKind)?;
        Ok(Self { kind: Some(*kind), name: access::parse_name(name)? })
    }
}

impl ObjectName {
    pub fn as_str(&self) -> &str {
        &self.name
    }

    /// Parses the argument of a command that takes only Executions.
    pub fn of_execution(text: &str) -> Result<String, SelectionError> {
        Self::of_kind(WorkKind::Execution, text)
    }

    pub fn of_pack_reconcile(text: &str) -> Result<String, SelectionError> {
        Self::of_kind(WorkKind::PackReconcile, text)
    }

    fn of_kind(only: WorkKind, text: &str) -> Result<String, SelectionError> {
        let Self { kind, name } = text.parse()?;
        if kind.is_none_or(|kind| kind == only) { Ok(name) } else { Err(SelectionError::OnlyFor(only)) }
    }

    /// Reads the object. A name without a kind is looked up as an Execution first, and then as each other kind.
    pub async fn fetch<T: DeserializeOwned>(&self, cluster: &ClusterClient) -> Result<T, ClusterError> {
        let get = |kind: WorkKind| cluster.get(kind, &self.name);
        let found = match get(self.kind.unwrap_or_default()).await {
            Err(error) if self.kind.is_none() && is_absent(&error) => match get(WorkKind::PackReconcile).await {
                Err(_) => get(WorkKind::Webhook).await.or(Err(error)),
                found => found,
            },
            found => found,
        };
        found.map_err(|error| cluster.explain(error))
    }

    /// Like [`Self::fetch`], but an Execution that is gone is taken from the history.
    pub async fn fetch_or_find_deleted(&self, cluster: &ClusterClient) -> Result<FoundRun, ActionError> {
        match self.fetch(cluster).await {
            Err(error) if self.kind.unwrap_or_default() == WorkKind::Execution => {
                cluster.find_deleted_run(&self.name, None, error).await
            }
            fetched => Ok(FoundRun { object: fetched?, is_deleted: false }),
        }
    }
}

/// The value of `--since`.
#[derive(Clone)]
pub struct Since {
    /// As it was typed.
    pub text: String,
    /// It is fixed when the command starts, so that a slow command does not lose what it has selected.
    pub moment: Timestamp,
}

impl FromStr for Since {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self { text: text.to_owned(), moment: parse_since(text, Timestamp::now())? })
    }
}

impl Since {
    /// Such as "in the last 2h" or "since 2026-03-01".
    pub fn in_words(&self) -> String {
        let lead = if self.text.parse::<Duration>().is_ok() { "in the last" } else { "since" };
        format!("{lead} {}", self.text)
    }
}

/// The flags that select objects by namespace, by label, and by the columns of `redrive stuck`.
#[derive(Default, clap::Args)]
pub struct SelectionFlags {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as team=shop
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = labels)]
    pub selector: Option<String>,
    /// Only objects with this reason in their status, such as ChainGap
    #[arg(long, value_parser = reason)]
    pub reason: Option<&'static str>,
    /// Only Executions that stand at this step
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
    /// Only Executions with this in the CAUSE column of stuck, such as 401 or connection
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub cause: Option<String>,
    /// Only Executions of this ExecutionTemplate
    #[arg(long, value_name = "NAME", value_parser = access::parse_name)]
    pub template: Option<String>,
    /// Only objects that have no template
    #[arg(long, conflicts_with = "template")]
    pub no_template: bool,
    /// Only objects that failed or got stuck within this time, such as 2h, or since this time, such as 2026-03-01T00:00:00Z
    #[arg(long, value_name = "TIME")]
    pub since: Option<Since>,
}

/// Refuses an empty selector, so that an unset variable in a script does not select everything.
pub fn labels(text: &str) -> Result<String, SelectionError> {
    if text.trim().is_empty() { Err(SelectionError::EmptySelector) } else { Ok(text.to_owned()) }
}

pub fn reason(text: &str) -> Result<&'static str, SelectionError> {
    let mut known =
        Reason::WORDS.iter().chain(PackReason::WORDS).chain(WebhookReason::WORDS).copied().chain([RuleError::REASON]);
    let meant = text::did_you_mean(text, known.clone());
    let hint = if meant.is_empty() { "; see the REASON column of redrive stuck" } else { &meant };
    known
        .find(|word| word.eq_ignore_ascii_case(text))
        .ok_or_else(|| SelectionError::UnknownReason { hint: hint.to_owned() })
}

/// One page of a list, as the API server sends it.
#[derive(Deserialize)]
struct SummaryPage {
    metadata: ListMeta,
    items: Vec<ObjectSummary>,
}

impl SelectionFlags {
    /// The ids of the flags that choose objects, apart from `-A`.
    pub const IDS: [&str; 7] = ["selector", "reason", "step", "cause", "template", "no_template", "since"];

    pub fn namespace<'a>(&self, cluster: &'a ClusterClient) -> Option<&'a str> {
        Some(cluster.namespace.as_str()).filter(|_| !self.all_namespaces)
    }

    pub fn is_narrowed(&self) -> bool {
        self.selector.is_some() || self.reason.is_some() || self.since.is_some() || self.divides_reasons()
    }

    /// Whether a flag is set that tells the groups of one reason apart.
    pub fn divides_reasons(&self) -> bool {
        self.step.is_some() || self.cause.is_some() || self.template.is_some() || self.no_template
    }

    /// Whether the status is as the flags ask. The API server has already applied the label selector.
    pub fn matches(&self, summary: &ObjectSummary) -> bool {
        let template = if self.no_template { Some("") } else { self.template.as_deref() };
        self.reason.is_none_or(|reason| summary.status.reason == reason)
            && self.step.as_ref().is_none_or(|step| summary.status.step == *step)
            && self.cause.as_ref().is_none_or(|cause| summary.cause() == *cause)
            && template.is_none_or(|template| summary.template() == template)
            && self.since.as_ref().is_none_or(|since| summary.since() >= since.moment)
    }

    /// Gives each selected object that has not succeeded to `visit`.
    pub async fn for_each(
        &self,
        cluster: &ClusterClient,
        kinds: &[WorkKind],
        mut visit: impl FnMut(ObjectSummary),
    ) -> Result<(), ClusterError> {
        for &kind in kinds {
            match self.for_each_of_kind(cluster, kind, &mut visit).await {
                // Many users of Executions have no right to read PackReconciles, and need none.
                Err(kube::Error::Api(status)) if status.code == 403 && kind != kinds[0] => {
                    output::warn(&status.message)
                }
                // A cluster that was set up for an earlier release has no Webhooks.
                Err(kube::Error::Api(status)) if status.code == 404 && kind == WorkKind::Webhook => {}
                listed => listed.map_err(|error| cluster.explain(error))?,
            }
        }
        Ok(())
    }

    async fn for_each_of_kind(
        &self,
        cluster: &ClusterClient,
        kind: WorkKind,
        visit: &mut impl FnMut(ObjectSummary),
    ) -> kube::Result<()> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.field_selector = (kind != WorkKind::Webhook).then(|| "status.phase!=Succeeded".to_owned());
        params.label_selector = self.selector.clone();
        loop {
            let request = requests(kind, self.namespace(cluster)).list(&params).map_err(kube::Error::BuildRequest)?;
            let page: SummaryPage = cluster.client.request(request).await?;
            page.items
                .into_iter()
                .map(ObjectSummary::with_inner_cause)
                .filter(|summary| self.matches(summary))
                .for_each(&mut *visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_duration_a_date_or_a_time() {
        let since = |text: &str| text.parse::<Since>().unwrap();
        assert_eq!(since("2h").in_words(), "in the last 2h");
        assert_eq!(since("2026-03-01").in_words(), "since 2026-03-01");
        assert_eq!(since("2026-03-01").moment, since("2026-03-01T01:00:00+01:00").moment);
        assert!("yesterday".parse::<Since>().is_err());
    }

    #[test]
    fn a_kind_may_be_written_as_kubectl_prints_it_and_must_fit_the_command() {
        for text in ["a", "packreconcile/a", "packreconciles/a", "packreconcile.redrive.dev/a"] {
            assert_eq!(ObjectName::of_pack_reconcile(text).unwrap(), "a");
        }
        assert_eq!(ObjectName::of_execution("webhook/a").unwrap_err().to_string(), "this is for Executions only");
    }
}
