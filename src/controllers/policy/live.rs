//! One StepPolicy in force: its breaker with the steps that wait on it, and its two queues.

use std::{collections::BTreeMap, sync::Arc, task::Waker};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{PolicyAccess, PolicySeries, check};
use crate::limits::{
    breaker::Breaker,
    bulkhead::{BulkheadLimiter, BulkheadPermit},
    rate::TokenBucket,
};
use crate::{
    api::{Circuit, StepPolicy, StepPolicySpec},
    engine::{Expr, InvalidSpec, PolicyView},
    runtime,
};

/// The running form of one StepPolicy, which all steps that name it share.
pub struct LivePolicy {
    pub series: Arc<PolicySeries>,
    state: Mutex<PolicyState>,
    bucket: TokenBucket,
    /// A second bucket with the same rate, behind the bulkhead. See [`Self::pace`].
    pacer: TokenBucket,
    bulkhead: Arc<BulkheadLimiter>,
}

/// The part of a [`LivePolicy`] that must change as one: its breaker, and who is to be woken when that does.
struct PolicyState {
    spec: Arc<StepPolicySpec>,
    fault: Option<InvalidSpec>,
    retry_if: Option<Arc<Expr>>,
    access: Option<Arc<PolicyAccess>>,
    breaker: Breaker,
    /// The steps that the breaker blocks, the next probe first.
    parked: BTreeMap<ProbeOrder, Waker>,
    /// Those who hold a valid permit, by its epoch and turn.
    passed: BTreeMap<(u64, u64), Waker>,
    turns: u64,
    is_retired: bool,
    /// Has the policy's status brought up to date.
    controller: Option<Waker>,
}

/// The order in which blocked steps are chosen as the probe: first those whose call may be resent, then by arrival.
type ProbeOrder = (bool, u64);

/// A blocked step's place among those that wait on a breaker.
pub struct BreakerWaiter {
    policy: Arc<LivePolicy>,
    turn: ProbeOrder,
}

/// A call that the breaker has let through. If it is dropped unreported, it says nothing of the dependency.
pub struct PolicyPermit {
    policy: Arc<LivePolicy>,
    epoch: u64,
    turn: u64,
    is_healthy: Option<bool>,
    pub is_probe: bool,
}

/// How a policy's breaker stands.
pub(super) struct BreakerStatus {
    /// `None` if the policy has no breaker.
    pub circuit: Option<Circuit>,
    pub opened_at: Option<Timestamp>,
    pub break_ends_at: Option<Timestamp>,
}

impl LivePolicy {
    pub(super) fn new(object: &StepPolicy, series: Arc<PolicySeries>) -> Arc<Self> {
        let stored = object.status.as_ref().filter(|_| object.spec.circuit_breaker.is_some());
        let opened_at = stored.and_then(|status| match status.circuit? {
            Circuit::Closed => None,
            Circuit::Open => status.opened_at.or(Some(runtime::now())),
            // The probe was abandoned with the process that sent it.
            Circuit::HalfOpen => Some(runtime::now()),
        });
        if opened_at.is_some() {
            series.circuit(Some(Circuit::Open));
        }
        let state = Mutex::new(PolicyState {
            spec: Arc::default(),
            fault: None,
            retry_if: None,
            access: None,
            breaker: Breaker::new(opened_at),
            parked: BTreeMap::new(),
            passed: BTreeMap::new(),
            turns: 0,
            is_retired: false,
            controller: None,
        });
        let gauge = series.clone();
        let policy = Arc::new(Self {
            state,
            bucket: TokenBucket::default(),
            pacer: TokenBucket::default(),
            bulkhead: BulkheadLimiter::new(move |depth| gauge.queue_depth(depth)),
            series,
        });
        policy.edit(&object.spec);
        policy
    }

    /// Permits, queues and the breaker's state are kept.
    pub(super) fn edit(&self, spec: &StepPolicySpec) {
        let checked = check(spec);
        self.change(|state| {
            if state.spec.circuit_breaker.is_some() && spec.circuit_breaker.is_none() {
                if state.breaker.circuit() != Circuit::Closed {
                    state.breaker.close();
                }
                self.series.circuit(None);
            }
            state.spec = Arc::new(spec.clone());
            state.fault = checked.as_ref().err().cloned();
            state.access = PolicyAccess::new(&self.series.policy, spec, state.access.take());
            state.retry_if = checked.ok().flatten().map(Arc::new);
        });
        self.bucket.edit(spec.rate_limit);
        self.pacer.edit(spec.rate_limit);
        self.bulkhead.edit(spec.bulkhead);
    }

    /// The object is gone. All who wait are woken, and find that out.
    pub(super) fn retire(&self) {
        self.series.remove();
        self.state.lock().is_retired = true;
        // A call that has just been admitted is still made, and must not go out without its credentials.
        let StepPolicySpec { auth, tls, hosts, .. } = StepPolicySpec::clone(&self.spec());
        self.edit(&StepPolicySpec { auth, tls, hosts, ..StepPolicySpec::default() });
    }

    pub fn spec(&self) -> Arc<StepPolicySpec> {
        self.state.lock().spec.clone()
    }

    /// What is wrong with the spec, if anything.
    pub(super) fn fault(&self) -> Option<InvalidSpec> {
        self.state.lock().fault.clone()
    }

    /// What the engine needs to know of the policy.
    pub fn view(&self) -> PolicyView {
        let state = self.state.lock();
        PolicyView {
            timeout: state.spec.timeout,
            retry: state.spec.retry,
            retry_if: state.retry_if.clone(),
            is_circuit_open: state.breaker.circuit() != Circuit::Closed,
        }
    }

    /// `None` if the policy leaves HTTP calls as they are.
    pub fn access(&self) -> Option<Arc<PolicyAccess>> {
        self.state.lock().access.clone()
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().breaker.circuit() != Circuit::Closed
    }

    /// Every change goes through here, so a transition is published once, under the lock that made it.
    fn change<T>(&self, change: impl FnOnce(&mut PolicyState) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.breaker.circuit();
        let result = change(&mut state);
        let circuit = state.breaker.circuit();
        if circuit != before {
            if state.spec.circuit_breaker.is_some() {
                self.series.circuit(Some(circuit));
                tracing::info!(
                    namespace = self.series.namespace,
                    policy = self.series.policy,
                    circuit = circuit.as_str(),
                    "the circuit changed"
                );
            }
            state.controller.iter().for_each(Waker::wake_by_ref);
            // All at once: if each woke only the next in its queue, the probe would wait for as many reconciles in a row.
            let epoch = state.breaker.epoch();
            state.passed.extract_if(..(epoch, 0), |_, _| true).for_each(|(_, waker)| waker.wake());
            state.parked.values().filter(|_| circuit == Circuit::Closed).for_each(Waker::wake_by_ref);
        }
        result
    }

    /// Wakes the next probe if the break is over, and returns what the policy's status should say of its breaker.
    /// `controller` is woken whenever that changes.
    pub(super) fn check_breaker(&self, controller: &Waker, now: Timestamp) -> BreakerStatus {
        let mut state = self.state.lock();
        state.controller = Some(controller.clone());
        state.wake_next_probe(now);
        BreakerStatus {
            circuit: state.spec.circuit_breaker.map(|_| state.breaker.circuit()),
            opened_at: state.breaker.opened_at(),
            break_ends_at: state.probe_at().filter(|at| *at > now),
        }
    }

    /// Asks the breaker. After a break it lets one call through: that of the step whose turn it is.
    /// `waker` is woken if the permit ceases to be valid.
    pub fn pass(
        self: &Arc<Self>,
        parked: Option<&BreakerWaiter>,
        waker: &Waker,
        now: Timestamp,
    ) -> Option<PolicyPermit> {
        let own_turn = parked.filter(|parked| Arc::ptr_eq(&parked.policy, self)).map(|parked| &parked.turn);
        self.change(|state| {
            let is_probe = state.is_break_over(now) && state.parked.keys().next() == own_turn;
            if is_probe {
                state.breaker.begin_probe();
            } else if state.breaker.circuit() != Circuit::Closed {
                return None;
            } else if state.spec.circuit_breaker.is_some() {
                self.series.first_circuit();
            }
            state.turns += 1;
            let epoch = state.breaker.epoch();
            let turn = state.turns;
            state.passed.insert((epoch, turn), waker.clone());
            Some(PolicyPermit { policy: self.clone(), epoch, turn, is_healthy: None, is_probe })
        })
    }

    pub fn park(self: &Arc<Self>, is_resendable: bool, waker: &Waker, now: Timestamp) -> BreakerWaiter {
        let mut state = self.state.lock();
        state.turns += 1;
        let turn = (!is_resendable, state.turns);
        state.parked.insert(turn, waker.clone());
        state.wake_next_probe(now);
        BreakerWaiter { policy: self.clone(), turn }
    }

    /// A place in the bulkhead for a Job that is under way already.
    pub fn occupy_bulkhead(&self) -> BulkheadPermit {
        self.bulkhead.occupy()
    }

    /// Waits for a token. `on_wait` is called first if there is none.
    pub async fn take_token(&self, on_wait: impl FnOnce()) {
        self.bucket.take(on_wait).await;
    }

    /// The last wait before a call goes out. Calls that have their tokens may pile up behind the bulkhead while the
    /// endpoint hangs, and would all go out together when it recovers. Calls that have not piled up never wait here.
    pub async fn pace(&self, on_wait: impl FnOnce()) {
        self.pacer.take(on_wait).await;
    }

    /// Waits for a place in the bulkhead; `None` at once if its queue is full. `on_wait` is called first if it queues.
    pub async fn enter_bulkhead(&self, on_wait: impl FnOnce()) -> Option<BulkheadPermit> {
        self.bulkhead.enter(on_wait).await
    }
}

impl PolicyState {
    fn probe_at(&self) -> Option<Timestamp> {
        self.breaker.probe_at(self.spec.circuit_breaker.as_ref()?)
    }

    fn is_break_over(&self, now: Timestamp) -> bool {
        self.probe_at().is_some_and(|at| at <= now)
    }

    fn wake_next_probe(&self, now: Timestamp) {
        self.parked.values().next().filter(|_| self.is_break_over(now)).into_iter().for_each(Waker::wake_by_ref);
    }
}

impl BreakerWaiter {
    /// Whether the policy that it waits on is still the one in force.
    pub fn is_current(&self) -> bool {
        !self.policy.state.lock().is_retired
    }

    pub fn is_next_probe(&self, now: Timestamp) -> bool {
        let state = self.policy.state.lock();
        state.is_break_over(now) && state.parked.keys().next() == Some(&self.turn)
    }
}

impl Drop for BreakerWaiter {
    fn drop(&mut self) {
        let mut state = self.policy.state.lock();
        state.parked.remove(&self.turn);
        state.wake_next_probe(runtime::now());
    }
}

impl PolicyPermit {
    pub fn policy(&self) -> &Arc<LivePolicy> {
        &self.policy
    }

    /// Whether the breaker is still in the state that let it through.
    pub fn is_valid_for(&self, policy: &Arc<LivePolicy>) -> bool {
        Arc::ptr_eq(&self.policy, policy) && policy.state.lock().breaker.epoch() == self.epoch
    }

    pub fn report(mut self, is_healthy: Option<bool>) {
        self.is_healthy = is_healthy;
    }
}

impl Drop for PolicyPermit {
    fn drop(&mut self) {
        self.policy.change(|state| {
            state.passed.remove(&(self.epoch, self.turn));
            if let Some(settings) = &state.spec.circuit_breaker {
                state.breaker.record(settings, self.epoch, self.is_healthy, runtime::now());
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering},
        task::Wake,
    };

    use super::*;
    use crate::{controllers::policy::metrics::PolicyMetrics, telemetry::Metrics};

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn with_breaker() -> Arc<LivePolicy> {
        let spec = serde_saphyr::from_str("circuitBreaker: {minimumCalls: 1}").unwrap();
        LivePolicy::new(&StepPolicy::new("p", spec), PolicyMetrics::new(&Metrics::new()).series("n", "p"))
    }

    #[test]
    fn removing_a_closed_breaker_costs_nobody_their_place() {
        let policy = with_breaker();
        let permit = policy.pass(None, Waker::noop(), runtime::now()).unwrap();
        policy.edit(&StepPolicySpec::default());
        assert!(permit.is_valid_for(&policy));
    }

    #[test]
    fn opening_wakes_all_who_still_hold_a_permit_at_once_and_only_once() {
        let (policy, wakes) = (with_breaker(), Arc::new(Wakes::default()));
        let (waker, count) = (Waker::from(wakes.clone()), || wakes.0.load(Ordering::Relaxed));
        let pass = |now| policy.pass(None, &waker, now).unwrap();

        let [gone, failing, _queued @ ..] = [runtime::now(); 5].map(pass);
        drop(gone);
        failing.report(Some(false));
        assert_eq!((policy.is_open(), count()), (true, 3));

        let probe = pass(Timestamp::MAX);
        assert_eq!((probe.is_probe, count()), (true, 3));
    }
}
