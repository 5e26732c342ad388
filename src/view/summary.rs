//! The few fields of an Execution, a PackReconcile or a Webhook that a list needs.
//!
//! Lists decode objects into these types and not into the full ones. That keeps a long list small in memory, and it
//! still works for an object whose spec this version cannot read.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use crate::api::{Budget, ConcurrencyStatus, Reason, RuleError, marks};

/// The kinds of object that do work, and so can get stuck.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkKind {
    #[default]
    Execution,
    PackReconcile,
    Webhook,
}

impl WorkKind {
    pub const ALL: &[Self] = &[Self::Execution, Self::PackReconcile, Self::Webhook];

    /// The kind as it is written in `KIND/NAME`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Execution => "execution",
            Self::PackReconcile => "packreconcile",
            Self::Webhook => "webhook",
        }
    }
}

/// One object, as much of it as is needed to list it and to select it.
#[derive(Deserialize)]
pub struct ObjectSummary {
    pub kind: WorkKind,
    pub metadata: MetadataSummary,
    pub spec: SpecSummary,
    #[serde(default)]
    pub status: StatusSummary,
    /// Whether it is gone from the cluster, and comes from the history.
    #[serde(skip)]
    pub is_deleted: bool,
}

/// The metadata that identifies one version of an object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetadataSummary {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Timestamp,
    #[serde(default)]
    pub annotations: AnnotationSummary,
    #[serde(default)]
    labels: LabelSummary,
}

/// The labels that affect how an object is counted.
#[derive(Default, Deserialize)]
struct LabelSummary {
    #[serde(rename = "redrive.dev/parent")]
    parent: Option<String>,
}

/// The annotations that affect whether an object is selected.
#[derive(Default, Deserialize)]
pub struct AnnotationSummary {
    #[serde(rename = "redrive.dev/rerunAs")]
    pub rerun_as: Option<String>,
    #[serde(rename = "redrive.dev/resumedAs")]
    resumed_as: Option<String>,
    #[serde(rename = "redrive.dev/claim")]
    claim: Option<String>,
}

/// The template that a spec names, and the switches that the bulk commands set.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SpecSummary {
    template: Option<String>,
    pub suspend: bool,
    pub cancel: bool,
}

/// What a retry has taken from its source's spec.
#[derive(Deserialize)]
struct InheritedSummary {
    spec: SpecSummary,
}

/// What the last attempt of a step or an item came to.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StepSummary {
    name: String,
    phase: String,
    last_status: Option<u16>,
    last_error: Option<String>,
    for_each: Option<ItemsSummary>,
}

/// The items of a step.
#[derive(Deserialize)]
struct ItemsSummary {
    #[serde(default, deserialize_with = "blocked_or_failed")]
    items: Vec<StepSummary>,
}

/// Keeps only the steps that can be a cause, since a bulk command holds thousands of summaries at once.
fn blocked_or_failed<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<StepSummary>, D::Error> {
    let mut steps = Vec::<StepSummary>::deserialize(list)?;
    steps.retain(|step| step.phase == "Blocked" || step.phase == "Failed");
    steps.shrink_to_fit();
    Ok(steps)
}

/// Where an object stands and why. A PackReconcile's trigger and its queue each have a status of the same shape.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusSummary {
    pub phase: String,
    pub reason: String,
    pub step: String,
    pub message: String,
    pub budget: Budget,
    pub tombstoned_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub trigger: Option<Box<Self>>,
    pub queue: Option<Box<Self>>,
    pub concurrency: Option<Box<ConcurrencyStatus>>,
    last_error: Option<Box<RuleError>>,
    resumed_from: Option<InheritedSummary>,
    #[serde(deserialize_with = "blocked_or_failed")]
    steps: Vec<StepSummary>,
    #[serde(deserialize_with = "blocked_or_failed")]
    undo: Vec<StepSummary>,
}

impl ObjectSummary {
    /// Whether it is blocked, tombstoned or unreadable, or owes a pass that has failed.
    pub fn is_stuck(&self) -> bool {
        let StatusSummary { phase, reason, .. } = &self.status;
        match self.kind {
            WorkKind::Execution => {
                phase == "Blocked" || phase == "Tombstoned" || reason == Reason::Undecodable.as_str()
            }
            WorkKind::PackReconcile => phase != "Suspended" && !reason.is_empty(),
            WorkKind::Webhook => !reason.is_empty(),
        }
    }

    /// When a rule last failed, if this is a Webhook and nothing else is wrong with it.
    pub fn rule_failed_at(&self) -> Option<Timestamp> {
        self.status.last_error.as_ref().filter(|_| self.status.reason == RuleError::REASON).map(|error| error.at)
    }

    /// Whether it has failed, and nothing has been started in its place.
    pub fn is_open_failure(&self) -> bool {
        self.kind == WorkKind::Execution
            && self.status.phase == "Failed"
            && !self.is_replaced()
            && self.status.reason != Reason::AlreadyResumed.as_str()
    }

    /// Whether a report on all work takes it in. One that waits for a key is counted with the holder of that.
    pub fn is_in_full_report(&self) -> bool {
        !self.is_counted_elsewhere() || self.awaited_key().is_some()
    }

    /// Whether another Execution stands for the same cause. A stuck child is mended itself, and a failed one through the
    /// Execution at the top of its tree.
    fn is_counted_elsewhere(&self) -> bool {
        // Others may be queued behind a parent that holds a key, so that one is shown too.
        let passes_on = self.status.reason == Reason::ChildStuck.as_str() && self.held_key().is_none();
        if self.is_stuck() { passes_on } else { self.is_child() }
    }

    pub fn is_child(&self) -> bool {
        self.metadata.labels.parent.is_some()
    }

    pub fn held_key(&self) -> Option<&str> {
        self.concurrency().filter(|status| status.acquired).map(|status| status.key.as_str())
    }

    pub fn awaited_key(&self) -> Option<&str> {
        self.concurrency().filter(|status| !status.acquired).map(|status| status.key.as_str())
    }

    /// One that has ended neither holds its concurrency key nor waits for it.
    fn concurrency(&self) -> Option<&ConcurrencyStatus> {
        self.status.concurrency.as_deref().filter(|_| self.status.finished_at.is_none())
    }

    /// The retry that has taken its place.
    pub fn successor(&self) -> Option<&str> {
        let AnnotationSummary { resumed_as, claim, .. } = &self.metadata.annotations;
        marks::successor(resumed_as.as_deref(), claim.as_deref(), &self.metadata.uid)
    }

    /// Whether it has been retried or rerun.
    pub fn is_replaced(&self) -> bool {
        self.successor().is_some() || self.metadata.annotations.rerun_as.is_some()
    }

    /// The name of its template, or nothing if it has its own steps.
    pub fn template(&self) -> &str {
        let inherited = || self.status.resumed_from.as_ref()?.spec.template.as_deref();
        self.spec.template.as_deref().or_else(inherited).unwrap_or_default()
    }

    /// When it ended, was tombstoned or was blocked; and failing those, when it was created.
    pub fn since(&self) -> Timestamp {
        let status = &self.status;
        let of_status = status.finished_at.or(status.tombstoned_at).or(status.budget.since());
        of_status.or(self.rule_failed_at()).unwrap_or(self.metadata.creation_timestamp)
    }

    /// For a reason that covers many faults, which one it was: an HTTP status, a word such as `connection`, or else
    /// `other`. It is empty for all other reasons. Messages cannot serve for this, since they hold each run's own values.
    pub fn cause(&self) -> String {
        use Reason::{CallFailed, FinallyFailed, RetriesExhausted, UndoFailed};
        let status = &self.status;
        if ![CallFailed, RetriesExhausted, UndoFailed, FinallyFailed].iter().any(|it| it.as_str() == status.reason) {
            return String::new();
        }
        let work = status.steps.iter().chain(&status.undo).find(|step| step.name == status.step).map(|step| {
            let mut items = step.for_each.iter().flat_map(|items| &items.items);
            items.find(|item| item.phase == step.phase).unwrap_or(step)
        });
        let code = work.and_then(|work| work.last_status.map(|code| code.to_string()).or(work.last_error.clone()));
        code.unwrap_or_else(|| "other".to_owned())
    }

    /// If the object has no cause of its own, reports that of a trigger which has paused by itself, of a queue, or of a
    /// Webhook's rule.
    pub fn with_inner_cause(mut self) -> Self {
        let trigger = self.status.trigger.take().filter(|trigger| trigger.reason != "Suspended");
        let part = trigger.filter(|trigger| !trigger.reason.is_empty()).or(self.status.queue.take());
        if let Some(part) = part.filter(|_| self.status.reason.is_empty()) {
            self.status.reason = part.reason;
            self.status.message = part.message;
        }
        if let Some(error) = self.status.last_error.as_ref().filter(|_| self.status.reason.is_empty()) {
            self.status.reason = RuleError::REASON.to_owned();
            self.status.message = error.message.clone();
        }
        self
    }
}
