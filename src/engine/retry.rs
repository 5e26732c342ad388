//! Which failures are tried again, and how long after.

use std::fmt;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::api::{Duration, Reason, Retry};

/// A failure that may pass. Its word is kept in status, and is a label of the retry counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorCode {
    Timeout,
    Connection,
    /// A statement has lost to another transaction.
    Conflict,
    BulkheadFull,
    JobFailed,
    ChildFailed,
    Status(u16),
}

impl ErrorCode {
    /// Reads the word that status keeps.
    pub fn parse(word: &str) -> Option<Self> {
        let named =
            [Self::Timeout, Self::Connection, Self::Conflict, Self::BulkheadFull, Self::JobFailed, Self::ChildFailed];
        named.into_iter().find(|code| code.to_string() == word).or_else(|| word.parse().ok().map(Self::Status))
    }

    /// The reason of a step that fails with this error.
    pub fn reason(self) -> Reason {
        match self {
            Self::Timeout => Reason::TimedOut,
            Self::BulkheadFull => Reason::BulkheadFull,
            Self::JobFailed => Reason::JobFailed,
            Self::ChildFailed => Reason::ChildFailed,
            Self::Connection | Self::Conflict | Self::Status(_) => Reason::CallFailed,
        }
    }

    /// The code of an HTTP status, if that status is worth retrying.
    pub fn of_status(status: u16) -> Option<Self> {
        matches!(status, 408 | 425 | 429 | 500..=599).then_some(Self::Status(status))
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout => f.write_str("timeout"),
            Self::Connection => f.write_str("connection"),
            Self::Conflict => f.write_str("conflict"),
            Self::BulkheadFull => f.write_str("bulkhead_full"),
            Self::JobFailed => f.write_str("job_failed"),
            Self::ChildFailed => f.write_str("child_failed"),
            Self::Status(status) => status.fmt(f),
        }
    }
}

fn initial_delay(retry: &Retry) -> Duration {
    retry.initial_delay.unwrap_or(Duration::from_millis(200))
}

pub(super) fn longest_delay(retry: &Retry) -> Duration {
    retry.max_delay.unwrap_or(initial_delay(retry).max(Duration::from_secs(30)))
}

/// The wait after this many failures. The jitter follows from `seed`, so a reconcile that is repeated decides the same.
pub(super) fn delay(retry: &Retry, failures: u32, seed: &str) -> Duration {
    let full = initial_delay(retry).doubled(failures.saturating_sub(1)).min(longest_delay(retry));
    if retry.jitter == Some(false) {
        return full;
    }
    let digest = Sha256::digest(format!("{seed}/{failures}"));
    let share = f64::from(u16::from_le_bytes([digest[0], digest[1]])) / f64::from(u16::MAX);
    Duration::from_millis((std::time::Duration::from(full).as_millis() as f64 * share).ceil().max(1.0) as u64)
}

/// The moment that a `Retry-After` header names, in seconds or as a date. Of a repeated header, it is the latest.
pub(crate) fn retry_after(header: &str, now: Timestamp) -> Option<Timestamp> {
    // Repeated headers are joined with commas, and a date has a comma of its own.
    let dates = header.split_inclusive("GMT").map(|date| httpdate::parse_http_date(date.trim_matches([',', ' '])));
    let dates = dates.filter_map(|date| date.ok()?.try_into().ok());
    let seconds = header.split(',').map(str::trim).filter(|text| text.starts_with(|c: char| c.is_ascii_digit()));
    let seconds = seconds.filter_map(|text| text.parse::<f64>().ok());
    seconds.map(|seconds| Duration::from_secs(seconds.ceil() as u64).after(now)).chain(dates).max()
}
