//! The circuit breaker's states and transitions. Pure: the time is given.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::api::{Circuit, CircuitBreaker, Duration};

/// The window slides by this fraction of itself, so its memory does not grow with the calls.
const SLICES: u32 = 10;

/// The state of one circuit breaker, and the recent calls by which it opens.
pub struct Breaker {
    circuit: Circuit,
    opened_at: Option<Timestamp>,
    /// How many transitions there have been. A call counts only in the state in which it was admitted.
    epoch: u64,
    slices: VecDeque<WindowSlice>,
}

/// The calls that ended in one tenth of the window.
struct WindowSlice {
    began_at: Timestamp,
    calls: u32,
    failures: u32,
}

impl Breaker {
    /// Closed, or in a break that began at `opened_at`.
    pub fn new(opened_at: Option<Timestamp>) -> Self {
        let circuit = if opened_at.is_some() { Circuit::Open } else { Circuit::Closed };
        Self { circuit, opened_at, epoch: 0, slices: VecDeque::with_capacity(SLICES as usize + 2) }
    }

    pub fn circuit(&self) -> Circuit {
        self.circuit
    }

    pub fn opened_at(&self) -> Option<Timestamp> {
        self.opened_at
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// When the break ends, while it is open.
    pub fn probe_at(&self, settings: &CircuitBreaker) -> Option<Timestamp> {
        let opened_at = self.opened_at.filter(|_| self.circuit == Circuit::Open)?;
        Some(settings.break_duration.unwrap_or(Duration::from_secs(30)).after(opened_at))
    }

    pub fn begin_probe(&mut self) {
        self.enter(Circuit::HalfOpen, self.opened_at);
    }

    pub fn close(&mut self) {
        self.enter(Circuit::Closed, None);
    }

    /// A call that was admitted in `epoch` has ended. `is_healthy` is `None` if it says nothing of the dependency.
    pub fn record(&mut self, settings: &CircuitBreaker, epoch: u64, is_healthy: Option<bool>, now: Timestamp) {
        match (self.circuit, is_healthy) {
            _ if epoch != self.epoch => {}
            (Circuit::HalfOpen, Some(true)) => self.close(),
            (Circuit::HalfOpen, _) => self.enter(Circuit::Open, Some(now)),
            (Circuit::Closed, Some(is_healthy)) if self.count(settings, is_healthy, now) => {
                self.enter(Circuit::Open, Some(now))
            }
            _ => {}
        }
    }

    /// Counts a call, and says whether the failures in the window have reached the ratio.
    fn count(&mut self, settings: &CircuitBreaker, is_healthy: bool, now: Timestamp) -> bool {
        let window = settings.window.unwrap_or(Duration::from_secs(30));
        let slice = Duration::from(std::time::Duration::from(window) / SLICES);
        self.slices.retain(|old| window.after(old.began_at) > now);
        let mut current = self.slices.pop_back_if(|last| slice.after(last.began_at) > now).unwrap_or(WindowSlice {
            began_at: now,
            calls: 0,
            failures: 0,
        });
        current.calls = current.calls.saturating_add(1);
        current.failures = current.failures.saturating_add((!is_healthy).into());
        self.slices.push_back(current);
        let sum = |part: fn(&WindowSlice) -> u32| self.slices.iter().map(|slice| f64::from(part(slice))).sum::<f64>();
        let calls = sum(|slice| slice.calls);
        let failures = sum(|slice| slice.failures);
        calls >= settings.minimum_calls.unwrap_or(10).into()
            && failures / calls >= settings.failure_ratio.unwrap_or(0.5)
    }

    fn enter(&mut self, circuit: Circuit, opened_at: Option<Timestamp>) {
        self.circuit = circuit;
        self.opened_at = opened_at;
        self.epoch += 1;
        self.slices.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: CircuitBreaker =
        CircuitBreaker { failure_ratio: None, minimum_calls: Some(4), window: None, break_duration: None };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// The state after calls that each end at a second, healthy or not.
    fn after(calls: &[(i64, bool)]) -> Breaker {
        let mut breaker = Breaker::new(None);
        calls.iter().for_each(|(second, is_healthy)| breaker.record(&SETTINGS, 0, Some(*is_healthy), at(*second)));
        breaker
    }

    #[test]
    fn it_opens_at_the_ratio_but_not_on_too_few_calls_or_on_old_ones() {
        assert_eq!(after(&[(0, false); 3]).circuit(), Circuit::Closed);
        assert_eq!(after(&[(0, true), (1, true), (2, true), (3, false), (4, false)]).circuit(), Circuit::Closed);
        assert_eq!(after(&[(0, false), (0, false), (30, false), (31, false)]).circuit(), Circuit::Closed);
        assert_eq!(after(&[(0, true), (9, false), (19, true), (29, false)]).probe_at(&SETTINGS), Some(at(59)));
    }

    #[test]
    fn the_window_slides_by_tenths_and_keeps_no_more_than_those() {
        for (second, circuit) in [(2, Circuit::Closed), (3, Circuit::Open)] {
            let calls = [(0, false), (second, false), (30, false), (30, false), (30, false)];
            assert_eq!(after(&calls).circuit(), circuit, "{second}");
        }
        assert_eq!(after(&Vec::from_iter((0..1000).map(|call| (call / 10, true)))).slices.len(), 10);
    }

    #[test]
    fn only_the_probe_decides_and_an_abandoned_one_reopens() {
        for (is_healthy, circuit) in
            [(Some(true), Circuit::Closed), (Some(false), Circuit::Open), (None, Circuit::Open)]
        {
            let mut breaker = after(&[(0, false); 4]);
            breaker.begin_probe();
            breaker.record(&SETTINGS, 0, Some(true), at(40));
            assert_eq!(
                (breaker.circuit(), breaker.probe_at(&SETTINGS)),
                (Circuit::HalfOpen, None),
                "a straggler decided"
            );
            breaker.record(&SETTINGS, breaker.epoch(), is_healthy, at(50));
            assert_eq!((breaker.circuit(), breaker.opened_at()), (circuit, (circuit == Circuit::Open).then(|| at(50))));
        }
    }
}
