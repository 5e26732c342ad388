//! The backoff and the give-up budget: how often blocked work is polled, and when that ends.
//!
//! A [`Budget`] lives in status and nowhere else, so eviction, restart and failover cannot refill
//! it. Its fields are private: every way in which it can change is a method below.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, is_unset};

/// How often blocked work is polled. The wait is `pollInterval × 2^noops`, up to `maxBackoff`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Backoff {
    /// The first wait; above zero. Default: 8s for an Execution, 500ms for a PackReconcile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Duration::positive_schema")]
    pub poll_interval: Option<Duration>,
    /// The longest wait. Default: 2m for an Execution, 30s for a PackReconcile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_backoff: Option<Duration>,
}

/// When polling ends and the object is tombstoned: at whichever bound comes first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GiveUp {
    /// Polls in a row without progress; 0 turns this bound off. Default: the operator's --max-noops (225) for an
    /// Execution; 225 for a PackReconcile, or 0 if its interval is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000_000))]
    pub max_noops: Option<u32>,
    /// Time without progress; 0 turns this bound off. Default: the operator's --max-stall (30m) for an
    /// Execution; 0 for a PackReconcile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_stall: Option<Duration>,
}

/// A [`Backoff`] and a [`GiveUp`] with every default filled in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BackoffConfig {
    pub poll_interval: Duration,
    pub max_backoff: Duration,
    pub max_noops: u32,
    pub max_stall: Duration,
}

impl BackoffConfig {
    /// An Execution's, unless the operator's flags say otherwise.
    pub const EXECUTION: Self = Self {
        poll_interval: Duration::from_secs(8),
        max_backoff: Duration::from_secs(120),
        max_noops: 225,
        max_stall: Duration::from_secs(1800),
    };

    /// For a kind that is never polled: these only space out requests that fail.
    pub const UNPOLLED: Self = Self {
        poll_interval: Duration::from_secs(1),
        max_backoff: Duration::from_secs(30),
        max_noops: 0,
        max_stall: Duration::from_secs(0),
    };

    /// These settings, except where an object sets its own.
    pub fn overridden_by(self, backoff: &Backoff, give_up: &GiveUp) -> Self {
        Self {
            poll_interval: backoff.poll_interval.unwrap_or(self.poll_interval),
            max_backoff: backoff.max_backoff.unwrap_or(self.max_backoff),
            max_noops: give_up.max_noops.unwrap_or(self.max_noops),
            max_stall: give_up.max_stall.unwrap_or(self.max_stall),
        }
    }

    /// The wait that follows this many no-ops.
    pub fn wait(&self, noops: u32) -> Duration {
        self.poll_interval.doubled(noops).min(self.max_backoff.max(self.poll_interval))
    }
}

/// The bound that ended polling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    MaxNoops,
    MaxStall,
}

/// How a poll without progress ended, which decides whether it may be the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Noop {
    Tried,
    /// By a crash. It speaks for the time when it began, not for the downtime since.
    CutOff,
    /// It left steps out, because their endpoints had asked not to be called before this time.
    LeftOut(Timestamp),
    /// Other work is under way, so giving up is put off.
    Overlapped,
}

/// What had been spent when a budget ran out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GaveUp {
    pub bound: Bound,
    pub noops: u32,
    pub stalled: Duration,
}

/// What has been spent since the last progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Budget {
    /// Polls in a row that made no progress. Absent when there are none.
    #[serde(skip_serializing_if = "is_unset")]
    noops: u32,
    /// When the stall began; `maxStall` runs from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Timestamp>,
    /// When the next poll is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_poll_at: Option<Timestamp>,
    /// When the poll that is under way began.
    #[serde(skip_serializing_if = "Option::is_none")]
    poll_started_at: Option<Timestamp>,
    /// The budget has run out, but Retry-After keeps some steps from having their last try before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    extended_until: Option<Timestamp>,
    /// How many times the object has been tombstoned.
    give_ups: u32,
}

impl Budget {
    /// Polls in a row that made no progress.
    pub fn noops(&self) -> u32 {
        self.noops
    }

    /// When the stall began.
    pub fn since(&self) -> Option<Timestamp> {
        self.since
    }

    /// When the next poll is due.
    pub fn next_poll_at(&self) -> Option<Timestamp> {
        self.next_poll_at
    }

    /// How many times the object has been tombstoned.
    pub fn give_ups(&self) -> u32 {
        self.give_ups
    }

    pub(crate) fn is_polling(&self) -> bool {
        self.poll_started_at.is_some()
    }

    pub(crate) fn poll_is_due(&self, now: Timestamp) -> bool {
        self.next_poll_at.is_some_and(|due| due <= now)
    }

    /// The moment from which a no-op gives up by the clock.
    pub(crate) fn stall_ends_at(&self, backoff_config: &BackoffConfig) -> Option<Timestamp> {
        self.since.filter(|_| !backoff_config.max_stall.is_zero()).map(|since| backoff_config.max_stall.after(since))
    }

    /// Whether the poll that is due is the first to reach a bound. If there are later ones, giving up is being put off,
    /// and may be for a long time.
    pub(crate) fn due_poll_reaches_bound(&self, backoff_config: &BackoffConfig, now: Timestamp) -> bool {
        let reaches_stall_end = |end| end <= now && self.next_poll_at.is_some_and(|due| due <= end);
        self.noops.checked_add(1) == Some(backoff_config.max_noops)
            || self.stall_ends_at(backoff_config).is_some_and(reaches_stall_end)
    }

    /// The bound that one more no-op would reach.
    fn bound_of_next_noop(&self, backoff_config: &BackoffConfig, now: Timestamp) -> Option<Bound> {
        if backoff_config.max_noops > 0 && self.noops.saturating_add(1) >= backoff_config.max_noops {
            return Some(Bound::MaxNoops);
        }
        self.stall_ends_at(backoff_config).filter(|end| *end <= now).map(|_| Bound::MaxStall)
    }

    /// The work advanced: the one thing, besides giving up, that refills the budget. A poll under
    /// way is no longer a no-op. One that is scheduled stays so, lest busy steps starve a blocked one.
    pub(crate) fn progress(&mut self) {
        *self = Self { next_poll_at: self.next_poll_at, give_ups: self.give_ups, ..Self::default() };
    }

    /// The work is blocked, so the stall clock runs.
    pub(crate) fn stall(&mut self, now: Timestamp) {
        self.since.get_or_insert(now);
    }

    /// Sets the time of the next poll. This can only bring a poll forward, so no number of reconciles
    /// postpones one.
    pub(crate) fn schedule_poll(&mut self, backoff_config: &BackoffConfig, now: Timestamp) {
        self.stall(now);
        let by_backoff = backoff_config.wait(self.noops).after(now);
        // Once the stall's end has passed, giving up is being put off, and polling "at that moment" would spin.
        let by_stall = self.stall_ends_at(backoff_config).filter(|end| *end > now);
        self.next_poll_at = [self.next_poll_at, Some(by_backoff), by_stall].into_iter().flatten().min();
    }

    /// Nothing is blocked any more, but nothing advanced either: polls stop and the count stands.
    pub(crate) fn stop_polling(&mut self) {
        self.next_poll_at = None;
        self.poll_started_at = None;
    }

    /// The count is kept, and time spent suspended is no stall.
    pub(crate) fn suspend(&mut self) {
        self.stop_polling();
        self.since = None;
        self.extended_until = None;
    }

    /// Stored before the poll's calls are made, so that a crash in them is paid for.
    pub(crate) fn begin_poll(&mut self, now: Timestamp) {
        self.next_poll_at = None;
        self.poll_started_at = Some(now);
    }

    /// Puts off giving up until the steps that a poll left out can have one more try, and returns whether this poll began
    /// before then. It is granted only once. Otherwise endpoints that ask for time in turns could put it off for ever.
    fn extend(&mut self, until: Timestamp, now: Timestamp) -> bool {
        self.poll_started_at.unwrap_or(now) < *self.extended_until.get_or_insert(until)
    }

    /// A poll ended without progress. Either the next one is scheduled, or the budget has run out
    /// and is freed.
    #[must_use]
    pub(crate) fn spend_noop(&mut self, backoff_config: &BackoffConfig, now: Timestamp, noop: Noop) -> Option<GaveUp> {
        let bound = match noop {
            Noop::Tried => self.bound_of_next_noop(backoff_config, now),
            Noop::CutOff => self.bound_of_next_noop(backoff_config, self.poll_started_at.unwrap_or(now)),
            Noop::LeftOut(until) => self.bound_of_next_noop(backoff_config, now).filter(|_| !self.extend(until, now)),
            Noop::Overlapped => None,
        };
        self.noops = self.noops.saturating_add(1);
        self.stop_polling();
        let Some(bound) = bound else {
            self.schedule_poll(backoff_config, now);
            return None;
        };
        let stalled = now.duration_since(self.since.unwrap_or(now)).as_secs().unsigned_abs();
        let gave_up = GaveUp { bound, noops: self.noops, stalled: Duration::from_secs(stalled) };
        *self = Self { give_ups: self.give_ups.saturating_add(1), ..Self::default() };
        Some(gave_up)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULTS: BackoffConfig = BackoffConfig::EXECUTION;

    /// Polls on time until the budget runs out or `polls` are made. Gives each wait in seconds.
    fn poll(
        budget: &mut Budget,
        backoff_config: &BackoffConfig,
        polls: usize,
        noop: Noop,
    ) -> (Vec<i64>, Option<GaveUp>) {
        let (mut now, mut waits) = (Timestamp::UNIX_EPOCH, Vec::new());
        budget.schedule_poll(backoff_config, now);
        while waits.len() < polls {
            let due = budget.next_poll_at().unwrap();
            waits.push(due.duration_since(now).as_secs());
            now = due;
            budget.begin_poll(now);
            if let Some(gave_up) = budget.spend_noop(backoff_config, now, noop) {
                return (waits, Some(gave_up));
            }
        }
        (waits, None)
    }

    #[test]
    fn at_the_defaults_the_wait_doubles_to_the_cap_and_max_stall_comes_after_18_polls() {
        let mut budget = Budget::default();
        let (waits, gave_up) = poll(&mut budget, &DEFAULTS, 1000, Noop::Tried);
        assert_eq!(waits[..6], [8, 16, 32, 64, 120, 120]);
        assert_eq!(gave_up, Some(GaveUp { bound: Bound::MaxStall, noops: 18, stalled: DEFAULTS.max_stall }));
        assert_eq!(budget, Budget { give_ups: 1, ..Budget::default() });
    }

    #[test]
    fn ten_thousand_noops_with_the_bounds_off_wait_the_cap() {
        let backoff_config = BackoffConfig { max_noops: 0, max_stall: Duration::default(), ..DEFAULTS };
        let mut budget = Budget::default();
        let (waits, gave_up) = poll(&mut budget, &backoff_config, 10_000, Noop::Tried);
        assert_eq!((budget.noops(), gave_up), (10_000, None));
        assert!(waits[4..].iter().all(|wait| *wait == 120));
        assert_eq!(backoff_config.wait(u32::MAX), backoff_config.max_backoff);
    }

    #[test]
    fn a_cap_below_the_interval_gives_the_interval() {
        assert_eq!(BackoffConfig { max_backoff: Duration::default(), ..DEFAULTS }.wait(3), DEFAULTS.poll_interval);
    }

    #[test]
    fn the_last_poll_is_pulled_in_to_the_end_of_the_stall() {
        let backoff_config = BackoffConfig { max_stall: Duration::from_secs(30), ..DEFAULTS };
        assert_eq!(poll(&mut Budget::default(), &backoff_config, 10, Noop::Tried).0, [8, 16, 6]);
    }

    #[test]
    fn only_one_poll_reaches_a_bound_however_long_giving_up_is_put_off() {
        let by_count = BackoffConfig { max_noops: 3, ..DEFAULTS };
        let by_clock = BackoffConfig { max_stall: Duration::from_secs(30), ..DEFAULTS };
        for backoff_config in [by_count, by_clock] {
            let reaches_bound = |earlier_polls| {
                let mut budget = Budget::default();
                poll(&mut budget, &backoff_config, earlier_polls, Noop::Overlapped);
                budget.due_poll_reaches_bound(&backoff_config, budget.next_poll_at().unwrap())
            };
            assert_eq!([0, 1, 2, 3, 4].map(reaches_bound), [false, false, true, false, false]);
        }
    }

    #[test]
    fn while_giving_up_is_put_off_polls_keep_to_the_backoff() {
        let backoff_config = BackoffConfig { max_stall: Duration::from_secs(30), ..DEFAULTS };
        assert_eq!(poll(&mut Budget::default(), &backoff_config, 5, Noop::Overlapped), (vec![8, 16, 6, 64, 120], None));
    }
}
