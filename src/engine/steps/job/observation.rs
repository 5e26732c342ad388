//! What a Job and its pods say of an attempt. Only these few facts of each are kept in memory.

use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ContainerStatus, Pod},
};
use kube::ResourceExt;

use super::result::TerminationMessage;
use crate::{
    api::{Duration, Reason, marks, text},
    engine::{Cause, outcome::Output},
};

/// How long a Job may have no pod before that is looked into.
const POD_DUE: Duration = Duration::from_secs(3);
/// How long a pod may take to start before it counts as blocked; and how long one that has crashed before must
/// stay up to count as running, so that a crash loop lifts no tombstone.
const SETTLING: Duration = Duration::from_secs(60);
/// A little over Kubernetes' longest wait before it replaces a failed pod.
const BETWEEN_PODS: Duration = Duration::from_secs(660);
/// How long pods that were told to stop are waited for. Those on a lost node never go.
pub const STOPPING: Duration = Duration::from_secs(300);

/// A message holds 512 bytes, and the names of the step, the Job and the container come first.
const LAST_LINES_BYTES: usize = 280;

/// The few facts of a Job that the operator keeps in memory.
#[derive(Clone, Debug, PartialEq)]
pub struct JobFacts {
    pub name: String,
    pub uid: String,
    /// The UID of the object that controls it.
    pub owner: String,
    /// The name of its first container. An admission webhook may put others before that one in a pod.
    pub container: String,
    created_at: Timestamp,
    is_suspended: bool,
    /// With Kubernetes' words if it failed, unless they only count its failed pods.
    end: Option<Result<(), Option<String>>>,
    /// Whether its `podFailurePolicy` has failed it.
    is_failed_by_policy: bool,
    /// Since when it has only waited for its pods to stop, before it fails.
    doomed_at: Option<Timestamp>,
    /// The `ttlSecondsAfterFinished` that it is to get once its result is recorded, unless it has one by now.
    pub deferred_ttl: Option<u32>,
}

/// The few facts of a Job's pod that the operator keeps in memory.
#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub name: String,
    pub uid: String,
    /// The name of the Job that controls it.
    pub job: String,
    pub created_at: Timestamp,
    /// When a container last exited, if one has.
    exited_at: Option<Timestamp>,
    has_crashed: bool,
    stage: PodStage,
}

/// How far a pod has come.
#[derive(Clone, Debug, PartialEq)]
enum PodStage {
    Starting(String),
    Stuck(Cause),
    RunningSince(Timestamp),
    Succeeded(TerminationMessage),
    Failed(String),
}

/// An attempt as the cluster shows it now.
#[derive(Clone, Debug, PartialEq)]
pub struct JobObservation {
    pub state: JobState,
    /// Whether a pod of it has started.
    pub has_run: bool,
    /// When the state changes by the clock alone.
    pub changes_at: Option<Timestamp>,
    /// The UID of the object whose Kubernetes Events may hold a better cause than `state` does.
    pub unexplained_uid: Option<String>,
}

/// What a Job and its pods amount to.
#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    /// Neither running nor known to be stuck.
    Starting,
    /// Suspended, as by a queue that is yet to admit it.
    Queued,
    Running,
    Stuck(Cause),
    Succeeded(Output),
    Failed(String),
    /// A `FailJob` rule of its `podFailurePolicy` has matched, which is how a Job says that retrying is pointless.
    FailedForGood(String),
    Absent {
        has_pods: bool,
    },
}

impl JobFacts {
    pub fn of(job: &Job) -> Self {
        let conditions = || job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let holding = |type_: &str| conditions().find(|it| it.type_ == type_ && it.status == "True");
        let failed = holding("Failed").map(|it| {
            let is_a_count = it.reason.as_deref() == Some("BackoffLimitExceeded");
            Err(it.message.clone().or(it.reason.clone()).filter(|_| !is_a_count))
        });
        let owner = job.owner_references().iter().find(|owner| owner.controller == Some(true));
        let first = job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()?.containers.first());
        Self {
            name: job.name_any(),
            uid: job.uid().unwrap_or_default(),
            owner: owner.map(|owner| owner.uid.clone()).unwrap_or_default(),
            container: first.map(|container| container.name.clone()).unwrap_or_default(),
            created_at: job.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            is_suspended: job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true)),
            end: holding("Complete").map(|_| Ok(())).or(failed),
            is_failed_by_policy: ["Failed", "FailureTarget"]
                .into_iter()
                .filter_map(holding)
                .any(|it| it.reason.as_deref() == Some("PodFailurePolicy")),
            doomed_at: holding("FailureTarget").and_then(|it| Some(it.last_transition_time.as_ref()?.0)),
            deferred_ttl: (job.annotations().get(marks::JOB_TTL).and_then(|seconds| seconds.parse().ok()))
                .filter(|_| job.spec.as_ref().is_some_and(|spec| spec.ttl_seconds_after_finished.is_none())),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn has_succeeded(&self) -> bool {
        self.end == Some(Ok(()))
    }
}

impl PodFacts {
    pub fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        // The statuses are sorted by name, and the first container of the spec is the one that speaks for the pod.
        let mut containers = status.container_statuses.unwrap_or_default();
        let first = pod.spec.as_ref().and_then(|spec| spec.containers.first());
        containers.sort_by_key(|container| first.is_none_or(|first| first.name != container.name));
        containers.extend(status.init_container_statuses.unwrap_or_default());
        let states = || containers.iter().filter_map(|container| container.state.as_ref());

        let unscheduled = status.conditions.iter().flatten().find(|condition| {
            condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable")
        });
        let stage = match status.phase.as_deref() {
            Some("Succeeded") => {
                // A sidecar that was stopped by a signal has the end of its log as its message, which is no result.
                let ends = states().filter_map(|state| state.terminated.as_ref());
                let text =
                    ends.filter(|end| end.exit_code == 0).find_map(|end| end.message.clone()).unwrap_or_default();
                let debuggers = status.ephemeral_container_statuses.as_ref().map_or(0, Vec::len);
                PodStage::Succeeded(TerminationMessage::new(text, containers.len() + debuggers))
            }
            Some("Failed") => {
                let causes = status.message.or(status.reason).into_iter().chain(containers.iter().find_map(exit));
                PodStage::Failed(text::message(&Vec::from_iter(causes).join("; ")))
            }
            _ if let Some(condition) = unscheduled => {
                PodStage::Stuck(Cause::new(Reason::Unschedulable, condition.message.clone().unwrap_or_default()))
            }
            _ if let Some(cause) = containers.iter().find_map(stuck) => PodStage::Stuck(cause),
            _ => match states().filter_map(|state| state.running.as_ref()?.started_at.as_ref()).map(|at| at.0).max() {
                Some(since) => PodStage::RunningSince(since),
                // The kubelet holds the last phase back until the pod's sandbox has stopped.
                None if status.phase.as_deref() == Some("Running") && states().all(|state| state.waiting.is_none()) => {
                    PodStage::Starting("stopping".to_owned())
                }
                None => PodStage::Starting(
                    states().find_map(|state| state.waiting.as_ref()?.reason.clone()).unwrap_or("Pending".to_owned()),
                ),
            },
        };
        let owner = pod.owner_references().iter().find(|owner| owner.kind == "Job");
        let created_at = pod.creation_timestamp().map(|time| time.0).unwrap_or_default();
        let ends = states().filter_map(|state| state.terminated.as_ref()?.finished_at.as_ref());
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            job: owner.map(|owner| owner.name.clone()).unwrap_or_default(),
            created_at,
            exited_at: ends.map(|at| at.0).max(),
            has_crashed: containers.iter().any(|container| container.restart_count > 0),
            stage,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, PodStage::Succeeded(_) | PodStage::Failed(_))
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.stage, PodStage::Succeeded(_))
    }

    fn has_run(&self) -> bool {
        self.has_crashed
            || self.exited_at.is_some()
            || !matches!(self.stage, PodStage::Starting(_) | PodStage::Stuck(_))
    }

    /// Since when none of its containers has run, if none does now.
    fn idle_since(&self) -> Timestamp {
        self.exited_at.unwrap_or(self.created_at)
    }
}

/// How a container last failed: its exit code, a reason such as OOMKilled, and its termination message or else the end of its log.
fn exit(container: &ContainerStatus) -> Option<String> {
    let mut states = container.state.iter().chain(&container.last_state);
    let end = states.find_map(|state| state.terminated.as_ref()).filter(|end| end.exit_code != 0)?;
    let reason = end.reason.as_ref().filter(|reason| *reason != "Error").map(|reason| format!(" ({reason})"));
    let message = end.message.as_ref().map(|message| format!(": {}", last_lines(message)));
    let reason = reason.unwrap_or_default();
    let message = message.unwrap_or_default();
    Some(format!("container {:?} exited with code {}{reason}{message}", container.name, end.exit_code))
}

/// The end of `message` as one line, since a program says last why it fails.
fn last_lines(message: &str) -> String {
    let lines = Vec::from_iter(message.lines().map(str::trim).filter(|line| !line.is_empty()));
    let mut kept = text::excerpt(lines.last().unwrap_or(&""), LAST_LINES_BYTES);
    for line in lines.iter().rev().skip(1) {
        if kept.len() + line.len() > LAST_LINES_BYTES {
            return format!("… | {kept}");
        }
        kept = format!("{line} | {kept}");
    }
    kept
}

/// The kubelet flaps between two words for a failed pull. Here they are one.
fn stuck(container: &ContainerStatus) -> Option<Cause> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = match waiting.reason.as_deref()? {
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => Reason::ImagePullBackOff,
        "ErrImageNeverPull" => Reason::ErrImageNeverPull,
        "InvalidImageName" => Reason::InvalidImageName,
        "CreateContainerConfigError" => Reason::CreateContainerConfigError,
        "CreateContainerError" | "RunContainerError" => Reason::CreateContainerError,
        "CrashLoopBackOff" => return Some(Cause::new(Reason::CrashLoopBackOff, exit(container).unwrap_or_default())),
        _ => return None,
    };
    Some(Cause::new(reason, text::message(waiting.message.as_deref().unwrap_or_default())))
}

impl JobObservation {
    pub fn new(job: Option<&JobFacts>, pods: &[&PodFacts], now: Timestamp) -> Self {
        let has_run = pods.iter().any(|pod| pod.has_run());
        let mut observation = Self { state: JobState::Starting, has_run, changes_at: None, unexplained_uid: None };
        let newest_first = {
            let mut pods = pods.to_vec();
            pods.sort_by_key(|pod| std::cmp::Reverse((pod.created_at, &pod.name)));
            pods
        };
        let stages = || newest_first.iter().map(|pod| &pod.stage);
        let failure = stages().find_map(|stage| if let PodStage::Failed(why) = stage { Some(why) } else { None });
        observation.state = match job {
            None => JobState::Absent { has_pods: pods.iter().any(|pod| !pod.has_ended()) },
            Some(JobFacts { end: Some(Ok(())), .. }) => {
                let message =
                    stages().find_map(|stage| if let PodStage::Succeeded(text) = stage { Some(text) } else { None });
                JobState::Succeeded(message.map_or_else(TerminationMessage::lost, TerminationMessage::output))
            }
            Some(JobFacts { end: Some(Err(words)), .. }) => {
                let causes =
                    Vec::from_iter(words.iter().chain(failure).map(String::as_str).filter(|it| !it.is_empty()));
                let unknown = "its pod was deleted with its exit code, as in a drain or under restartPolicy: OnFailure";
                JobState::Failed(if causes.is_empty() { unknown.to_owned() } else { causes.join("; ") })
            }
            Some(JobFacts { doomed_at: Some(at), .. }) if STOPPING.after(*at) <= now => {
                JobState::Failed(format!("its pods have not stopped in {STOPPING}, as when their node is lost"))
            }
            Some(JobFacts { is_suspended: true, .. }) => JobState::Queued,
            Some(job) => observation.under_way(job, &newest_first, failure, now),
        };
        if let JobState::Failed(why) = &observation.state
            && job.is_some_and(|job| job.is_failed_by_policy)
        {
            observation.state = JobState::FailedForGood(why.clone());
        }
        observation
    }

    fn under_way(&mut self, job: &JobFacts, pods: &[&PodFacts], failure: Option<&String>, now: Timestamp) -> JobState {
        self.changes_at = job.doomed_at.map(|at| STOPPING.after(at));
        let mut has_passed = |moment: Timestamp| {
            self.changes_at = self.changes_at.into_iter().chain((moment > now).then_some(moment)).min();
            moment <= now
        };
        let is_up = |pod: &&PodFacts| match pod.stage {
            PodStage::RunningSince(since) => {
                !(pod.has_crashed || failure.is_some()) || has_passed(SETTLING.after(since))
            }
            _ => false,
        };
        if pods.iter().any(is_up) {
            return JobState::Running;
        }
        let mut stuck = pods.iter().filter_map(|pod| match &pod.stage {
            PodStage::Stuck(cause) => Some(Cause::new(cause.reason, format!("pod {}: {}", pod.name, cause.message))),
            _ => None,
        });
        if let Some(cause) = stuck.next() {
            return JobState::Stuck(cause);
        }
        // Of the pods that have not ended, the oldest. Between two pods, it is the Job that has something to explain.
        let (due, uid, message) = match pods.iter().rfind(|pod| !pod.has_ended()) {
            Some(pod @ PodFacts { stage: PodStage::Starting(word), name, uid, .. }) => {
                (SETTLING.after(pod.idle_since()), uid, format!("pod {name} is still {word}"))
            }
            Some(_) => return JobState::Starting,
            None if pods.is_empty() => {
                (POD_DUE.after(job.created_at), &job.uid, format!("Job {} has no pod", job.name))
            }
            None => {
                (BETWEEN_PODS.after(pods[0].idle_since()), &job.uid, format!("Job {} has no further pod", job.name))
            }
        };
        if !has_passed(due) {
            return JobState::Starting;
        }
        self.unexplained_uid = Some(uid.clone());
        JobState::Stuck(Cause::new(Reason::PodPending, message))
    }

    /// Takes in the newest warning about the object that `unexplained_uid` names.
    pub fn add_warning(&mut self, warning: &str) {
        if let JobState::Stuck(cause) = &mut self.state {
            let reason = if warning.contains(" is forbidden") { Reason::Forbidden } else { cause.reason };
            *cause = Cause::new(reason, format!("{}: {warning}", cause.message));
        }
    }
}
