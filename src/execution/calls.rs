//! One Execution's calls in this process: those that wait to be admitted, and those that are under way.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::http::Sender;
use crate::{
    api::{Execution, ExecutionStatus, Reason, StepPhase, StepStatus},
    cluster::{Drive, Share, Shares, Ticket, Work},
    net::Guard,
    workflow::{Admission, Cause, Dispatch, Flight, Outcome},
};

/// Calls at once from one namespace. Polls have as many again, so that hung polls hold up no first call.
const CALLS_PER_NAMESPACE: usize = 512;

/// What all Executions' calls share.
pub struct Caller {
    sender: Sender,
    first_calls: Shares,
    polls: Shares,
}

impl Caller {
    pub fn new(guard: Guard) -> Result<Self, reqwest::Error> {
        let shares = || Shares::each(CALLS_PER_NAMESPACE);
        Ok(Self { sender: Sender::new(guard)?, first_calls: shares(), polls: shares() })
    }
}

/// By the position of their step.
#[derive(Default)]
pub struct Calls {
    admissions: Admissions,
    sent: HashMap<usize, Sent>,
}

/// Dropping it ends the call.
struct Sent {
    at: Timestamp,
    outcome: Arc<OnceLock<Outcome>>,
    _task: AbortOnDropHandle<()>,
    /// A clean stop waits until the outcome is in status, not just until it has come.
    _work: Work,
}

#[derive(Default)]
pub struct Admissions(HashMap<usize, Queued>);

struct Queued {
    ticket: Ticket<Share>,
    /// Present once the call has been told to go.
    work: Option<Work>,
}

impl Admissions {
    pub fn ask(&mut self, caller: &Caller, drive: &Drive<Execution>, step: &StepStatus, index: usize) -> Admission {
        let wait = |message: &str| Admission::Wait(Cause::new(Reason::Queued, message));
        let Some(work) = drive.cluster.shutdown.begin_work() else {
            self.0.remove(&index);
            return wait("the operator is stopping; the next one makes the call");
        };
        let queued = self.0.entry(index).or_insert_with(|| {
            let shares = if step.phase == StepPhase::Blocked { &caller.polls } else { &caller.first_calls };
            Queued { ticket: Ticket::new(shares.acquire(&drive.object.namespace().unwrap_or_default())), work: None }
        });
        if !queued.ticket.is_granted(drive.waker) {
            return wait(&format!("this namespace has {CALLS_PER_NAMESPACE} calls under way"));
        }
        queued.work = Some(work);
        Admission::Go
    }
}

impl Calls {
    pub fn observe(&mut self) -> (HashMap<usize, Flight<'_>>, &mut Admissions) {
        let flights =
            self.sent.iter().map(|(step, sent)| (*step, Flight { sent_at: sent.at, outcome: sent.outcome.get() }));
        (flights.collect(), &mut self.admissions)
    }

    /// Makes the calls of a status that has been stored, and forgets those that it no longer names.
    pub fn act(
        &mut self,
        caller: &Arc<Caller>,
        drive: &Drive<Execution>,
        status: &ExecutionStatus,
        calls: Vec<Dispatch>,
    ) {
        for Dispatch { step, request } in calls {
            let Some(Queued { ticket, work: Some(work) }) = self.admissions.0.remove(&step) else { continue };
            let held = (ticket.into_grant(), drive.metrics.in_flight());
            let (caller, client, waker) = (caller.clone(), drive.cluster.client.clone(), drive.waker.clone());
            let (namespace, outcome) = (drive.object.namespace().unwrap_or_default(), Arc::new(OnceLock::new()));
            let ended = outcome.clone();
            let call = async move {
                let sent =
                    std::panic::AssertUnwindSafe(caller.sender.send(&client, &namespace, request)).catch_unwind();
                _ = ended.set(sent.await.unwrap_or_else(|_| Outcome::Unanswered("the call panicked".to_owned())));
                drop(held);
                waker.wake();
            };
            let task = AbortOnDropHandle::new(tokio::spawn(call.in_current_span()));
            self.sent.insert(step, Sent { at: drive.now, outcome, _task: task, _work: work });
        }
        let step = |index: &usize| status.steps.get(*index);
        self.sent.retain(|index, sent| step(index).and_then(StepStatus::in_flight_since) == Some(sent.at));
        self.admissions
            .0
            .retain(|index, _| step(index).and_then(|step| step.wake_at).is_some_and(|due| due <= drive.now));
    }
}
