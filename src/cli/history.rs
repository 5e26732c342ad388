//! `redrive history`: searches the runs that have ended, whether they are still in the cluster or not.

use std::process::ExitCode;

use jiff::Timestamp;

use super::{
    access::{self, ClusterFlags, OperatorFlags},
    error::CliError,
    listing,
    output::{self, OutputFlags},
};
use crate::{
    history::{InvalidQuery, MAX_PAGE, RunEntry, RunPage, RunQuery},
    view,
};

/// The arguments of `redrive history`.
#[derive(clap::Args)]
#[group(skip)]
pub struct HistoryArgs {
    /// Only runs whose name has words that begin with these, such as order-17
    #[arg(value_name = "WORDS")]
    search: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only runs of this ExecutionTemplate
    #[arg(long, value_name = "NAME", value_parser = access::parse_name)]
    template: Option<String>,
    /// Only runs that ended in this phase
    #[arg(long, ignore_case = true, value_parser = ["Succeeded", "Failed", "Cancelled"])]
    phase: Option<String>,
    /// Only runs that ended with this reason, such as CallFailed
    #[arg(long, value_parser = listing::reason)]
    reason: Option<&'static str>,
    /// Only runs that ended within this time, such as 7d, or since this time, such as 2026-03-01T00:00:00Z
    #[arg(long, value_name = "TIME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    since: Option<String>,
    /// Only runs with these labels, such as team=shop
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = listing::labels)]
    selector: Option<String>,
    /// Only runs with this param, such as order=17; repeatable
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    params: Vec<String>,
    /// How many of the newest to list
    #[arg(long, value_name = "COUNT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    access: ClusterFlags,
    #[command(flatten)]
    operator: OperatorFlags,
}

impl HistoryArgs {
    fn query(&self) -> Result<RunQuery, InvalidQuery> {
        let single = [
            ("template", self.template.as_deref()),
            ("phase", self.phase.as_deref()),
            ("reason", self.reason),
            ("since", self.since.as_deref()),
            ("labelSelector", self.selector.as_deref()),
        ];
        let terms = single.into_iter().filter_map(|(term, value)| Some((term, value?)));
        let terms = terms.chain(self.search.iter().map(|words| ("search", words.as_str())));
        let terms = terms.chain(self.params.iter().map(|param| ("param", param.as_str())));
        RunQuery::parse(terms, Timestamp::now()).map_err(|InvalidQuery { term, problem }| {
            let flag = match term.as_str() {
                "search" => "WORDS".to_owned(),
                "labelSelector" => "--selector".to_owned(),
                other => format!("--{other}"),
            };
            InvalidQuery { term: flag, problem }
        })
    }
}

pub async fn run(args: HistoryArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let mut query = args.query()?;
    let cluster = args.access.connect_with(outer, args.operator).await?;
    let namespace = Some(cluster.namespace.as_str()).filter(|_| !args.all_namespaces);
    let mut found = RunPage::default();
    loop {
        query.limit = Some(MAX_PAGE.min(args.limit as usize - found.items.len()));
        let page = cluster.history.search(namespace, &query).await?;
        query.after = page.items.last().map(RunEntry::cursor);
        found.items.extend(page.items);
        found.next = page.next;
        if found.next.is_none() || found.items.len() >= args.limit as usize {
            break;
        }
    }
    if args.output.is_json() {
        return output::print_json(&found).map(|()| ExitCode::SUCCESS);
    }
    if found.items.is_empty() {
        let place = namespace.map_or("any namespace".to_owned(), |name| format!("the namespace {name}"));
        output::note(&format!("No such run is in the history of {place}."));
        return Ok(ExitCode::SUCCESS);
    }
    let first = usize::from(!args.all_namespaces);
    let header = ["NAMESPACE", "NAME", "TEMPLATE", "PHASE", "STEP", "REASON", "STARTED", "TOOK"];
    output::print(&output::table(&header[first..], found.items.iter().map(|run| row(run).split_off(first))))?;
    if found.next.is_some() {
        output::note(&format!("These are the newest {}. Narrow the search, or raise --limit.", found.items.len()));
    }
    Ok(ExitCode::SUCCESS)
}

fn row(run: &RunEntry) -> Vec<String> {
    vec![
        run.namespace.clone(),
        run.name.clone(),
        run.template.clone().unwrap_or_default(),
        run.phase.clone(),
        run.step.clone().unwrap_or_default(),
        run.reason.clone().unwrap_or_default(),
        run.created_at.to_string(),
        view::elapsed(run.created_at, run.finished_at.unwrap_or(run.created_at)),
    ]
}
