//! Bulk actions that are under way or have lately ended. Each runs in the background with its visitor's credentials, so
//! that closing the page does not leave it half done. They are kept in memory only.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{PageProblem, visit::Visit};
use crate::{
    actions::{ActionError, Applied},
    view::WorkKind,
};

const MAX_TASKS: usize = 100;

/// The tasks, the oldest first.
#[derive(Default)]
pub struct BulkTasks(Mutex<VecDeque<Arc<BulkTask>>>);

/// One action on some objects.
pub struct BulkTask {
    pub id: String,
    /// Its report names objects, and so is shown only to the user who started it.
    owner: String,
    pub past_tense: &'static str,
    pub kind: WorkKind,
    pub total: usize,
    pub report: Mutex<TaskReport>,
    pub stop: CancellationToken,
}

/// What a task has done so far.
#[derive(Default)]
pub struct TaskReport {
    pub changed: Vec<(TaskObject, Option<String>)>,
    pub failed: Vec<(TaskObject, String)>,
    pub warnings: Vec<String>,
    pub has_ended: bool,
}

/// An object in a report.
pub struct TaskObject {
    pub namespace: String,
    pub name: String,
}

fn owner(visit: &Visit) -> String {
    visit.user.clone().unwrap_or_else(|| hex::encode(visit.credentials.key))
}

impl BulkTasks {
    pub fn add(
        &self,
        visit: &Visit,
        past_tense: &'static str,
        kind: WorkKind,
        total: usize,
    ) -> Result<Arc<BulkTask>, PageProblem> {
        let id = format!("{:016x}", getrandom::u64().map_err(ActionError::Random)?);
        let (report, stop) = Default::default();
        let task = Arc::new(BulkTask { id, owner: owner(visit), past_tense, kind, total, report, stop });
        let mut tasks = self.0.lock();
        if tasks.len() >= MAX_TASKS {
            let ended = tasks.iter().position(|task| task.report.lock().has_ended);
            tasks
                .remove(ended.ok_or_else(|| {
                    PageProblem::refused("Too many bulk actions are under way. Wait for one to end.")
                })?);
        }
        tasks.push_back(task.clone());
        Ok(task)
    }

    /// The task in the visit's path.
    pub fn find(&self, visit: &Visit) -> Result<Arc<BulkTask>, PageProblem> {
        let found = self.0.lock().iter().find(|task| task.id == visit.name && task.owner == owner(visit)).cloned();
        let message = "Someone else has started it, or the console has been restarted. What it had changed stays changed; \
            start it again for the rest.";
        found.ok_or_else(|| PageProblem::new(http::StatusCode::NOT_FOUND, "This action is not known", message))
    }
}

impl BulkTask {
    pub fn url(&self, visit: &Visit) -> String {
        visit.link(&format!("/tasks/{}", self.id), [])
    }

    pub fn record(&self, object: TaskObject, result: Result<Applied, String>) {
        let mut report = self.report.lock();
        match result {
            Ok(Applied { started, warnings }) => {
                report.changed.push((object, started));
                // A thousand runs of one template have the same warnings, so each is given once.
                for warning in warnings {
                    if !report.warnings.contains(&warning) {
                        report.warnings.push(warning);
                    }
                }
            }
            Err(problem) => report.failed.push((object, problem)),
        }
    }
}
