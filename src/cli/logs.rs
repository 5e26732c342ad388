//! `redrive logs`: prints what the Jobs of an Execution have printed, each line with its step.
//!
//! To follow, it asks again each second for what is new. Unlike a stream for each container, that needs one connection
//! however many pods there are, and outlasts a container that is silent for an hour or is restarted.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, BufWriter, Write},
    process::ExitCode,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ContainerStatus;
use kube::{ResourceExt, api::LogParams};

use super::{access::ClusterFlags, error::CliError, listing::ObjectName, output};
use crate::{
    actions::{
        ClusterClient, ClusterError,
        logs::{self, find_job_step, printable},
    },
    api::{Execution, Phase, StepKey},
    runtime::{LogError, PodLog},
};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

/// The arguments of `redrive logs`.
#[derive(clap::Args)]
#[group(skip)]
pub struct LogsArgs {
    /// The Execution
    #[arg(value_parser = ObjectName::of_execution)]
    name: String,
    /// Only this step, item or undo
    #[arg(long)]
    step: Option<String>,
    /// Go on printing until the step or the Execution has ended or is tombstoned
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    access: ClusterFlags,
}

/// Prints the logs of one Execution, and remembers how far it has come with each container.
struct LogPrinter {
    cluster: ClusterClient,
    /// By the names of the pod and the container.
    cursors: HashMap<(String, String), LogCursor>,
    has_failed: bool,
}

/// How much of one container's log has been printed.
#[derive(Default)]
struct LogCursor {
    /// The times of the lines in the newest second. Kubernetes starts a log only at a whole second, so these come again.
    printed: BTreeSet<Timestamp>,
    /// The container's restart count, once that run of it has ended and has been printed.
    finished_run: Option<i32>,
    /// The last error, so that it is reported once.
    error: Option<String>,
}

pub async fn run(args: LogsArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let cluster = args.access.connect(outer).await?;
    let mut printer = LogPrinter { cluster, cursors: HashMap::new(), has_failed: false };
    let mut has_connected = false;
    loop {
        match printer.print_new(&args.name, args.step.as_deref(), args.follow).await {
            Ok(false) => has_connected = true,
            Ok(true) => return Ok(if printer.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }),
            // A reader such as `head` has all that it wanted.
            Err(CliError::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
            Err(CliError::Cluster(error @ ClusterError::Unreachable { .. })) if has_connected => output::warn(&error),
            Err(CliError::Cluster(ClusterError::NotFound { .. })) if has_connected => return Err(CliError::Deleted),
            Err(error) => return Err(error),
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

impl LogPrinter {
    /// Prints what has not been printed yet. Returns whether that was the last of it.
    async fn print_new(&mut self, name: &str, step: Option<&str>, follows: bool) -> Result<bool, CliError> {
        // The Execution is read first, so that the logs of one that has ended are complete.
        let execution: Execution = self.cluster.api().get(name).await.map_err(|error| self.cluster.explain(error))?;
        let has_steps = !execution.sections().0.is_empty();
        let key = step.filter(|_| has_steps).map(|step| find_job_step(&execution, step)).transpose()?;
        let is_last = !follows || has_come_to_rest(&execution, key);
        for pod in logs::pods(&self.cluster, &execution, key).await? {
            for (container, label) in logs::started_containers(&pod) {
                self.print_container(&pod.name_any(), container, &label, is_last).await?;
            }
        }
        if is_last {
            self.explain_gaps(&execution, key);
        }
        Ok(is_last)
    }

    async fn print_container(
        &mut self,
        pod: &str,
        container: &ContainerStatus,
        label: &str,
        is_last: bool,
    ) -> io::Result<()> {
        let state = container.state.clone().unwrap_or_default();
        let cursor = self.cursors.entry((pod.to_owned(), container.name.clone())).or_default();
        if cursor.finished_run == Some(container.restart_count) {
            return Ok(());
        }
        let params =
            LogParams { container: Some(container.name.clone()), since_time: cursor.second(), ..LogParams::default() };
        let read = match PodLog::open(&self.cluster.api(), pod, params).await {
            Ok(log) => cursor.print(log, label, is_last || state.terminated.is_some()).await?,
            Err(error) => Err(error),
        };
        match read.map_err(|error| format!("cannot read the log of {label}: {error}")) {
            Ok(()) => cursor.finished_run = state.terminated.map(|_| container.restart_count),
            Err(error) => {
                self.has_failed |= is_last;
                if cursor.error.as_ref() != Some(&error) {
                    output::warn(&error);
                }
                cursor.error = Some(error);
            }
        }
        Ok(())
    }

    /// Says where the logs are that a reader may miss.
    fn explain_gaps(&self, execution: &Execution, key: Option<StepKey>) {
        let steps = execution.all_steps().zip(execution.stored_steps().iter()).enumerate();
        let mut jobs = steps.filter(|(at, (spec, _))| spec.job.is_some() && key.is_none_or(|key| key.step == *at));
        if let Some(source) = execution.spec.resume_from.as_ref().filter(|_| jobs.any(|(_, (_, step))| step.inherited))
        {
            let command = self.cluster.commands.redrive(&["logs", &source.name], Some(&self.cluster.namespace));
            output::note(&format!("The logs of the steps that it has inherited are its source's: {command}"));
        } else if self.cursors.is_empty() {
            output::note("There is no log: no container has started, or the pods have been deleted.");
        }
    }
}

impl LogCursor {
    /// The start of the second in which the newest line was printed.
    fn second(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.printed.last()?.as_second()).ok()
    }

    /// Prints the lines of `log` that are new. A last line without its line break waits, unless the log `is_complete`.
    /// The outer error is that of writing.
    async fn print(&mut self, mut log: PodLog, label: &str, is_complete: bool) -> io::Result<Result<(), LogError>> {
        let mut out = BufWriter::new(io::stdout());
        let earlier = self.printed.clone();
        let (mut at, mut line) = (Timestamp::MIN, Vec::new());
        let read = loop {
            let is_at_end = match log.next().await {
                Ok(Some(piece)) => {
                    at = piece.at.unwrap_or(at);
                    line.extend(piece.bytes);
                    false
                }
                Ok(None) => true,
                Err(error) => break Err(error),
            };
            if line.ends_with(b"\n") || (is_at_end && is_complete && !line.is_empty()) {
                if !earlier.contains(&at) {
                    writeln!(out, "[{label}] {}", printable(&line))?;
                    self.record(at);
                }
                line.clear();
            }
            if is_at_end {
                break Ok(());
            }
        };
        out.flush().map(|()| read)
    }

    fn record(&mut self, at: Timestamp) {
        if self.printed.last().is_some_and(|last| last.as_second() < at.as_second()) {
            self.printed.clear();
        }
        self.printed.insert(at);
    }
}

fn has_come_to_rest(execution: &Execution, key: Option<StepKey>) -> bool {
    let steps = execution.stored_steps();
    let has_step_ended = |key: StepKey| {
        let step = steps.get(key.step);
        step.is_some_and(|step| step.phase.is_final() || step.has_succeeded(key.item))
            || key.find(steps).is_some_and(|work| work.phase.is_final())
    };
    let is_tombstoned = execution.status.as_ref().is_some_and(|status| status.phase == Some(Phase::Tombstoned));
    execution.has_ended() || is_tombstoned || key.is_some_and(has_step_ended)
}
