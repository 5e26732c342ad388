//! Admits an Execution's calls: past their policy's breaker, rate limit and bulkhead, and then within their
//! namespace's limit. No task waits here. A call that must wait keeps its place, and the Execution is woken in its turn.

use std::{collections::HashMap, sync::Arc};

use futures::future::Either;
use parking_lot::Mutex;

use super::ExecutionContext;
use crate::{
    api::{Execution, ExecutionStatus, Reason, StepKey},
    controllers::policy::{BreakerWaiter, LivePolicy, PolicyDecision, PolicyPermit, PolicySeries},
    engine::{Admission, Cause, DueCall},
    limits::{BulkheadPermit, FairQueue, Permit, Reservation, Waiter},
    runtime::{Reconciliation, WorkGuard},
    telemetry::Span,
};

const CALLS_PER_NAMESPACE: usize = 512;
const GUARANTEED_CALLS: usize = 16;
/// A request up to this size does not count against the memory budget.
pub const UNCOUNTED_BYTES: usize = 32 << 10;

/// Limits how many calls each namespace has under way.
#[derive(Default)]
pub struct CallQueues {
    first_calls: CallLimits,
    /// Polls have as many places again, so that polls that hang hold up no healthy step.
    polls: CallLimits,
}

/// A namespace's places for calls. The first few are its own, so that no number of neighbours can leave it with none.
/// Each further one also needs a place in the memory budget.
struct CallLimits {
    all: FairQueue,
    guaranteed: FairQueue,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self { all: FairQueue::each(CALLS_PER_NAMESPACE), guaranteed: FairQueue::each(GUARANTEED_CALLS) }
    }
}

/// The calls of one Execution that are queued, or are admitted and not yet stored.
#[derive(Default)]
pub struct Admissions {
    queued: HashMap<StepKey, QueuedCall>,
    /// What policies have refused during this decision. It is counted once the decision is stored.
    refusals: Vec<(Arc<PolicySeries>, PolicyDecision)>,
}

/// A call that its breaker has let through, on its way through the queues behind that.
struct QueuedCall {
    policy: Option<PolicyPermit>,
    /// It is granted `None` if the bulkhead's queue is full.
    waiter: Waiter<Option<(Option<BulkheadPermit>, NamespacePermit)>>,
    waits_at: Arc<Mutex<CallQueue>>,
    /// Present once the call has been told to go.
    work: Option<WorkGuard>,
}

/// The queues that a call passes, in their order.
#[derive(Clone, Copy, PartialEq)]
enum CallQueue {
    RateLimit,
    Bulkhead,
    Namespace,
    Memory,
}

/// A call that is due, with what it takes to admit it.
pub struct AdmissionRequest<'a> {
    pub call: DueCall,
    pub policy_name: Option<&'a str>,
    /// Its step's place among those that its breaker has blocked.
    pub at_breaker: Option<&'a BreakerWaiter>,
    /// Works out how much memory its request will take.
    pub bytes: &'a dyn Fn() -> usize,
}

/// A call's share of what its namespace may use.
pub struct NamespacePermit {
    _call: Permit,
    _buffers: Either<Permit, Reservation>,
    _memory: Option<Reservation>,
}

/// What an admitted call holds until it ends.
pub struct CallPermits {
    pub policy: Option<PolicyPermit>,
    pub bulkhead: Option<BulkheadPermit>,
    pub namespace: NamespacePermit,
    pub work: WorkGuard,
}

impl CallPermits {
    /// Counts the call as let through by each part of its policy.
    pub fn count(&self, span: &Span) {
        let Some(policy) = self.policy.as_ref().map(PolicyPermit::policy) else { return };
        let spec = policy.spec();
        let passed = [
            spec.circuit_breaker.map(|_| PolicyDecision::CircuitBreaker(true)),
            spec.rate_limit.map(|_| PolicyDecision::RateLimit(true)),
            spec.bulkhead.map(|_| PolicyDecision::Bulkhead(true)),
        ];
        passed.into_iter().flatten().for_each(|decision| policy.series.record(decision, span));
    }
}

impl Admissions {
    pub fn begin_decision(&mut self) {
        self.refusals.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    /// Says whether a call may go out now.
    pub fn ask(
        &mut self,
        ctx: &ExecutionContext,
        current: &Reconciliation<Execution>,
        request: &AdmissionRequest,
    ) -> Admission {
        let AdmissionRequest { call, policy_name, at_breaker, .. } = *request;
        let earlier = self.queued.remove(&call.key);
        let Some(work) = current.cluster.shutdown.begin_work() else {
            return Admission::Wait(Cause::new(
                Reason::Queued,
                "the operator is stopping; the next one makes the call",
            ));
        };
        let join = |permit| QueuedCall::join(&ctx.call_queues, current, request, permit);
        let Some(name) = policy_name else {
            return self.check_queue(current, call.key, earlier.unwrap_or_else(|| join(None)), "", work);
        };
        let policy = match ctx.shared.policies.usable(current.namespace(), name) {
            Ok(policy) => policy,
            Err(cause) => return Admission::Blocked(cause),
        };
        // A breaker that has opened since also stops the calls that were already in the queues behind it.
        let earlier = earlier.filter(|call| call.policy.as_ref().is_some_and(|permit| permit.is_valid_for(&policy)));
        let pass = || policy.pass(at_breaker, &current.waker, current.now).map(|permit| join(Some(permit)));
        let Some(queued) = earlier.or_else(pass) else {
            self.refuse(&policy, PolicyDecision::CircuitBreaker(false));
            let message = format!("the breaker of StepPolicy {name:?} is open");
            return Admission::Blocked(Cause::new(Reason::CircuitOpen, message));
        };
        self.check_queue(current, call.key, queued, name, work)
    }

    fn check_queue(
        &mut self,
        current: &Reconciliation<Execution>,
        key: StepKey,
        mut queued: QueuedCall,
        policy_name: &str,
        work: WorkGuard,
    ) -> Admission {
        let waited_at = *queued.waits_at.lock();
        let is_probe = queued.is_probe();
        let policy = queued.policy.as_ref().map(PolicyPermit::policy);
        let admission = match queued.waiter.grant(&current.waker) {
            Some(Some(_)) => {
                queued.work = Some(work);
                Admission::Go { is_probe }
            }
            Some(None) => {
                policy.inspect(|policy| self.refuse(policy, PolicyDecision::Bulkhead(false)));
                let message = format!("the bulkhead of StepPolicy {policy_name:?} and its queue are full");
                let cause = Cause::new(Reason::BulkheadFull, message);
                // A probe spends no attempt.
                return if is_probe { Admission::Blocked(cause.of_probe()) } else { Admission::Refused(cause) };
            }
            None => {
                let queue = *queued.waits_at.lock();
                if queue == CallQueue::RateLimit && waited_at != queue {
                    policy.inspect(|policy| self.refuse(policy, PolicyDecision::RateLimit(false)));
                }
                Admission::Wait(queue.cause(policy_name))
            }
        };
        self.queued.insert(key, queued);
        admission
    }

    fn refuse(&mut self, policy: &LivePolicy, decision: PolicyDecision) {
        self.refusals.push((policy.series.clone(), decision));
    }

    /// The steps that a breaker has let through as its probe, and whose call is yet to be stored.
    pub fn probes(&self) -> Vec<StepKey> {
        self.queued.iter().filter(|(_, queued)| queued.is_probe()).map(|(key, _)| *key).collect()
    }

    /// Hands over the permits of a call that was told to go.
    pub fn take(&mut self, key: StepKey) -> Option<CallPermits> {
        let QueuedCall { policy, waiter, work, .. } = self.queued.remove(&key)?;
        let (bulkhead, namespace) = waiter.into_grant().flatten()?;
        Some(CallPermits { policy, bulkhead, namespace, work: work? })
    }

    /// Counts the refusals behind a status that has been stored, and gives up the places that it no longer wants.
    pub fn follow_status(&mut self, current: &Reconciliation<Execution>, status: &ExecutionStatus) {
        self.refusals.drain(..).for_each(|(series, decision)| series.record(decision, &current.span));
        self.queued.retain(|key, _| {
            let due = key.find(status).and_then(|step| step.wake_at);
            due.is_some_and(|due| due <= current.now) && !current.object.is_suspended()
        });
    }
}

impl CallQueue {
    /// What the step of a call in this queue shows.
    fn cause(self, policy: &str) -> Cause {
        match self {
            Self::RateLimit => Cause::new(
                Reason::RateLimited,
                format!("it waits its turn under the rate limit of StepPolicy {policy:?}"),
            ),
            Self::Bulkhead => Cause::new(
                Reason::BulkheadQueued,
                format!("it waits for a place in the bulkhead of StepPolicy {policy:?}"),
            ),
            Self::Namespace => {
                Cause::new(Reason::Queued, format!("this namespace has {CALLS_PER_NAMESPACE} calls under way"))
            }
            Self::Memory => Cause::new(Reason::Queued, "it waits for room in the operator's --memory-budget"),
        }
    }
}

impl QueuedCall {
    fn is_probe(&self) -> bool {
        self.policy.as_ref().is_some_and(|permit| permit.is_probe)
    }

    fn join(
        queues: &CallQueues,
        current: &Reconciliation<Execution>,
        request: &AdmissionRequest,
        policy: Option<PolicyPermit>,
    ) -> Self {
        let namespace = current.namespace().to_owned();
        let limits = if request.call.is_poll { &queues.polls } else { &queues.first_calls };
        let namespace_permit = limits.all.acquire(&namespace);
        let guaranteed = limits.guaranteed.acquire(&namespace);
        let share = if request.call.is_poll { format!("{namespace}/polls") } else { namespace.clone() };
        let budget = current.cluster.memory.clone();
        let bytes = (request.bytes)();
        let limits = policy.as_ref().map(|permit| permit.policy().clone());
        let waits_at = Arc::new(Mutex::new(CallQueue::Namespace));
        let place = waits_at.clone();
        let waiter = Waiter::new(async move {
            let mut bulkhead = None;
            if let Some(policy) = &limits {
                policy.take_token(|| *place.lock() = CallQueue::RateLimit).await;
                bulkhead = Some(policy.enter_bulkhead(|| *place.lock() = CallQueue::Bulkhead).await?);
            }
            *place.lock() = CallQueue::Namespace;
            let namespace_permit = namespace_permit.await;
            *place.lock() = CallQueue::Memory;
            let buffers = tokio::select! {
                biased;
                permit = guaranteed => Either::Left(permit),
                reservation = async { budget.calls.reserve(&share, 1).await } => Either::Right(reservation),
            };
            let memory =
                if bytes > UNCOUNTED_BYTES { Some(budget.requests.reserve(&namespace, bytes).await) } else { None };
            if let Some(policy) = &limits {
                policy.pace(|| *place.lock() = CallQueue::RateLimit).await;
            }
            Some((bulkhead, NamespacePermit { _call: namespace_permit, _buffers: buffers, _memory: memory }))
        });
        Self { policy, waiter, waits_at, work: None }
    }
}
