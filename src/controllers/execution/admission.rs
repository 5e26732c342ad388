//! Lets an Execution's calls out: past their policy's breaker, rate limit and bulkhead, and then
//! their namespace's share. Nothing here holds a task; a step that must wait keeps a ticket.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use parking_lot::Mutex;

use super::{Caller, breaker_waiters::BreakerWaiters};
use crate::{
    api::{Execution, ExecutionStatus, Reason, StepKey, StepPhase},
    controllers::policy::{LivePolicy, PolicyDecision, PolicyPermit, PolicySeries},
    engine::{Admission, Cause},
    limits::{BulkheadPermit, Permit, Waiter},
    runtime::{Drive, Work},
    telemetry::Span,
};

#[derive(Default)]
pub struct Admissions {
    queued: HashMap<StepKey, Queued>,
    /// The refusals of this drive, which count once it is stored.
    refusals: Vec<(Arc<PolicySeries>, PolicyDecision)>,
}

struct Queued {
    policy: Option<(Arc<LivePolicy>, PolicyPermit)>,
    /// It gives nothing if the bulkhead's queue is full.
    ticket: Waiter<Option<(Option<BulkheadPermit>, Permit)>>,
    /// The queue that the ticket stands in.
    waits_at: Arc<Mutex<Reason>>,
    /// Present once the call has been told to go.
    work: Option<Work>,
}

/// What an admitted call holds.
pub struct Admitted {
    pub policy: Option<(Arc<LivePolicy>, PolicyPermit)>,
    pub permit: Option<BulkheadPermit>,
    pub share: Permit,
    pub work: Work,
}

impl Admitted {
    pub fn record(&self, span: &Span) {
        let Some((policy, _)) = &self.policy else { return };
        let spec = policy.spec();
        let passed = [
            spec.circuit_breaker.map(|_| PolicyDecision::CircuitBreaker(true)),
            spec.rate_limit.map(|_| PolicyDecision::RateLimit(true)),
            spec.bulkhead.map(|_| PolicyDecision::Bulkhead(true)),
        ];
        passed.into_iter().flatten().for_each(|decided| policy.series.record(decided, span));
    }
}

impl Admissions {
    pub fn ask(
        &mut self,
        caller: &Caller,
        drive: &Drive<Execution>,
        parking: &BreakerWaiters,
        key: StepKey,
        phase: StepPhase,
    ) -> Admission {
        let held = self.queued.remove(&key);
        let Some(work) = drive.cluster.shutdown.begin_work() else {
            return Admission::Wait(Cause::new(
                Reason::Queued,
                "the operator is stopping; the next one makes the call",
            ));
        };
        let (namespace, name) =
            (drive.object.namespace().unwrap_or_default(), drive.object.step(key.step).policy.as_deref());
        let (policy, name) = (name.map(|name| caller.policies.get(&namespace, name)), name.unwrap_or_default());
        // A breaker that has opened since also stops those who were already in the queues behind it.
        let mut queued = match (held, policy) {
            (_, Some(None)) => {
                return Admission::Blocked(Cause::new(
                    Reason::PolicyMissing,
                    format!("StepPolicy {name:?} does not exist in this namespace"),
                ));
            }
            (Some(held), None) => held,
            (Some(held), Some(Some(policy)))
                if held.policy.as_ref().is_some_and(|(_, passage)| passage.is_valid_for(&policy)) =>
            {
                held
            }
            (_, None) => Queued::join(caller, &namespace, phase, None),
            (_, Some(Some(policy))) => match policy.pass(parking.place(key), drive.waker, drive.now) {
                Some(passage) => Queued::join(caller, &namespace, phase, Some((policy, passage))),
                None => {
                    self.refusals.push((policy.series.clone(), PolicyDecision::CircuitBreaker(false)));
                    return Admission::Blocked(Cause::new(
                        Reason::CircuitOpen,
                        format!("the breaker of StepPolicy {name:?} is open"),
                    ));
                }
            },
        };

        let waited_at = *queued.waits_at.lock();
        let is_probe = queued.is_probe();
        let admission = match queued.ticket.grant(drive.waker) {
            Some(Some(_)) => {
                queued.work = Some(work);
                Admission::Go { is_probe }
            }
            Some(None) => {
                self.refusals
                    .extend(queued.policy.map(|(policy, _)| (policy.series.clone(), PolicyDecision::Bulkhead(false))));
                let message = format!("the bulkhead of StepPolicy {name:?} and its queue are full");
                let cause = Cause::new(Reason::BulkheadFull, message);
                // A probe spends no attempt.
                return if is_probe { Admission::Blocked(cause.of_probe()) } else { Admission::Refused(cause) };
            }
            None => {
                let reason = *queued.waits_at.lock();
                if reason == Reason::RateLimited && waited_at != reason {
                    self.refusals.extend(
                        queued
                            .policy
                            .iter()
                            .map(|(policy, _)| (policy.series.clone(), PolicyDecision::RateLimit(false))),
                    );
                }
                Admission::Wait(Cause::new(
                    reason,
                    match reason {
                        Reason::RateLimited => format!("it waits its turn under the rate limit of StepPolicy {name:?}"),
                        Reason::BulkheadQueued => {
                            format!("it waits for a place in the bulkhead of StepPolicy {name:?}")
                        }
                        _ => format!("this namespace has {} calls under way", super::CALLS_PER_NAMESPACE),
                    },
                ))
            }
        };
        self.queued.insert(key, queued);
        admission
    }

    /// The steps that a breaker has let through as its probe, and whose call is yet to be stored.
    pub fn probes(&self) -> Vec<StepKey> {
        self.queued.iter().filter(|(_, queued)| queued.is_probe()).map(|(key, _)| *key).collect()
    }

    pub fn begin_drive(&mut self) {
        self.refusals.clear();
    }

    pub fn take(&mut self, key: StepKey) -> Option<Admitted> {
        let Queued { policy, ticket, work, .. } = self.queued.remove(&key)?;
        let (permit, share) = ticket.into_grant().flatten()?;
        Some(Admitted { policy, permit, share, work: work? })
    }

    /// Counts the refusals of a status that has been stored, and gives up the places that it no longer wants.
    pub fn settle(&mut self, drive: &Drive<Execution>, status: &ExecutionStatus) {
        self.refusals.drain(..).for_each(|(series, decided)| series.record(decided, &drive.span));
        self.queued.retain(|key, _| {
            let due = key.find(&status.steps).and_then(|step| step.wake_at);
            due.is_some_and(|due| due <= drive.now) && !drive.object.is_suspended()
        });
    }
}

impl Queued {
    fn is_probe(&self) -> bool {
        self.policy.as_ref().is_some_and(|(_, passage)| passage.is_probe)
    }

    fn join(
        caller: &Caller,
        namespace: &str,
        phase: StepPhase,
        policy: Option<(Arc<LivePolicy>, PolicyPermit)>,
    ) -> Self {
        let shares = if phase == StepPhase::Blocked { &caller.polls } else { &caller.first_calls };
        let (share, waits_at) = (shares.acquire(namespace), Arc::new(Mutex::new(Reason::Queued)));
        let (limits, place) = (policy.as_ref().map(|(policy, _)| policy.clone()), waits_at.clone());
        let ticket = Waiter::new(async move {
            let mut permit = None;
            if let Some(policy) = limits {
                policy.take_token(|| *place.lock() = Reason::RateLimited).await;
                permit = Some(policy.take_permit(|| *place.lock() = Reason::BulkheadQueued).await?);
            }
            *place.lock() = Reason::Queued;
            Some((permit, share.await))
        });
        Self { policy, ticket, waits_at, work: None }
    }
}
