//! The `sleep` and `sleepUntil` steps.

use jiff::Timestamp;
use serde_json::Value;

use super::{StepKind, WaitInput, WaitState, WaitStep};
use crate::{
    api::{Duration, Reason, text},
    engine::{Cause, DurationTemplate, Expr, InvalidSpec, expr::Template},
};

/// A `sleep` step, by its length.
#[derive(Debug)]
pub enum Sleep {
    Fixed(Duration),
    Computed(DurationTemplate),
}

impl StepKind for Sleep {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Computed(length) => length.exprs().map(|expr| (expr, None)).collect(),
        }
    }
}

impl WaitStep for Sleep {
    fn check(&self, input: &WaitInput) -> Result<WaitState, Cause> {
        let ends_at = match (input.wake_at, self) {
            (Some(stored), _) => stored,
            (None, Self::Fixed(length)) => length.after(input.now),
            (None, Self::Computed(length)) => length.evaluate(&(input.scope)()?)?.after(input.now),
        };
        Ok(sleep_until(ends_at, input.now))
    }

    fn can_time_out(&self) -> bool {
        false
    }
}

/// A `sleepUntil` step, compiled.
#[derive(Debug)]
pub struct SleepUntil {
    path: String,
    time: Template,
}

impl SleepUntil {
    pub fn compile(source: &str, path: &str) -> Result<Self, InvalidSpec> {
        let time = Template::compile(source, path)?;
        time.literal().map(|text| parse_time(text, path)).transpose()?;
        Ok(Self { path: path.to_owned(), time })
    }
}

impl StepKind for SleepUntil {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        self.time.exprs().map(|expr| (expr, None)).collect()
    }
}

impl WaitStep for SleepUntil {
    fn check(&self, input: &WaitInput) -> Result<WaitState, Cause> {
        let ends_at = match input.wake_at {
            Some(stored) => stored,
            None => parse_time(&self.time.text(&(input.scope)()?)?, &self.path)
                .map_err(|invalid| Cause::new(Reason::ExpressionFailed, invalid.to_string()))?,
        };
        Ok(sleep_until(ends_at, input.now))
    }

    fn can_time_out(&self) -> bool {
        false
    }
}

/// A time without an offset is refused, since it would mean something else in each zone.
fn parse_time(written: &str, path: &str) -> Result<Timestamp, InvalidSpec> {
    written.trim().parse().map_err(|_| {
        let advice = "write it like 2030-01-31T09:00:00Z, with Z or an offset";
        InvalidSpec::new(path, format!("{:?} is not a timestamp: {advice}", text::excerpt(written, 64)))
    })
}

fn sleep_until(ends_at: Timestamp, now: Timestamp) -> WaitState {
    if ends_at <= now {
        return WaitState::Over { output: Value::Null, event_id: None };
    }
    WaitState::Until(ends_at, Cause::new(Reason::Sleeping, format!("sleeping until {ends_at:.0}")))
}
