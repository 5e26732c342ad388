//! The ExecutionTemplate controller: checks each template, offers it to Executions, and runs its schedule.

mod clock;
mod decide;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

pub use self::decide::check;
use self::{clock::Clock, decide::decide};
use crate::{
    api::{BackoffConfig, Duration, ExecutionTemplate, ExecutionTemplateSpec, ExecutionTemplateStatus, Stage, marks},
    engine::InvalidSpec,
    runs::{RunIndex, RunStarter, RunSummary},
    runtime::{Attachment, Drive, Driver, IndexGuard, Kind, Severity, WriteError},
};

/// How many old runs one drive deletes.
const DELETIONS: usize = 20;

pub struct Templates(pub Arc<RunIndex>);

type Verdict = Result<Option<Clock>, InvalidSpec>;

#[derive(Default)]
pub struct Memory {
    /// With the generation that was checked.
    checked: Option<(Option<i64>, Verdict)>,
    watch: Option<IndexGuard<Arc<RunSummary>>>,
    /// Drives in a row in which a request failed.
    failures: u32,
}

impl Driver for Templates {
    type Object = ExecutionTemplate;
    type Memory = Memory;

    fn backoff_config(&self, _: &ExecutionTemplate) -> BackoffConfig {
        BackoffConfig::UNPOLLED
    }

    fn attach(&self, template: &ExecutionTemplate) -> Option<Attachment> {
        let (name, copy) = (template.name_any(), ExecutionTemplateSpec { schedule: None, ..template.spec.clone() });
        Some(Arc::new(self.0.templates.enter(&template.namespace()?, &name, &name, Arc::new(copy))))
    }

    async fn drive(
        &self,
        drive: &mut Drive<'_, ExecutionTemplate>,
        memory: &mut Memory,
    ) -> Result<Option<Timestamp>, WriteError> {
        let (template, now) = (drive.object.clone(), drive.now);
        let (namespace, group) = (template.namespace().unwrap_or_default(), marks::label(&template.name_any()));
        memory.watch.get_or_insert_with(|| self.0.scheduled.watch(&namespace, &group, drive.waker));
        if !self.0.is_listed(&namespace) || drive.cluster.shutdown.is_draining() {
            return Ok(None);
        }
        let generation = template.metadata.generation;
        memory.checked.take_if(|(checked, _)| *checked != generation);
        let check = || (generation, tokio::task::block_in_place(|| check(&template.spec, now)));
        let checked = memory.checked.get_or_insert_with(check).1.as_ref().map(Option::as_ref);
        let mut decision = decide(&template, checked, &self.0.scheduled.members(&namespace, &group), now);

        // The run comes before the record of it: its name makes a repeat harmless, and a crash then loses none.
        let (starter, mut problem) = (RunStarter::new(&drive.cluster.client, &namespace), None);
        if let Some(execution) = decision.start.take() {
            let name = execution.name_any();
            let started = async {
                for name in &decision.cancel {
                    starter.cancel(name).await?;
                }
                starter.start(execution).await
            };
            problem = started.await.err();
            match &problem {
                Some(problem) => decision = decision.start_failed(&template, &problem.to_string(), now),
                None => drive.publish(Severity::Normal, "Scheduled", &format!("started Execution {name}")),
            }
        }
        drive.commit(&decision.status, Stage::Waiting, None).await?;
        for name in &decision.recorded {
            problem = problem.or(starter.mark_recorded(name).await.err());
        }
        for (name, uid) in decision.delete.iter().take(DELETIONS) {
            problem = problem.or(starter.delete(name, uid).await.err());
        }

        let next = decision.status.next_scheduled_at.filter(|next| *next > now);
        memory.failures = if problem.is_some() { memory.failures.saturating_add(1) } else { 0 };
        let again: Option<Duration> = problem
            .inspect(|problem| tracing::warn!(%problem, "trying again later"))
            .map(|_| drive.backoff_config.wait(memory.failures));
        Ok(next.into_iter().chain(again.map(|wait| wait.after(now))).min())
    }
}

impl Kind for ExecutionTemplate {
    type Status = ExecutionTemplateStatus;

    fn status(&self) -> Option<&ExecutionTemplateStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<ExecutionTemplateStatus> {
        &mut self.status
    }
}
