//! The `sleep` step.

use serde_json::Value;

use super::{StepKind, WaitInput, WaitState, WaitStep};
use crate::{
    api::{Duration, Reason},
    engine::{Cause, Expr},
};

/// A `sleep` step of this length.
#[derive(Debug)]
pub struct Sleep(pub Duration);

impl StepKind for Sleep {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        Vec::new()
    }
}

impl WaitStep for Sleep {
    fn check(&self, input: &WaitInput) -> Result<WaitState, Cause> {
        let ends_at = input.wake_at.unwrap_or(self.0.after(input.now));
        if ends_at <= input.now {
            return Ok(WaitState::Over { output: Value::Null, event_id: None });
        }
        Ok(WaitState::Until(ends_at, Cause::new(Reason::Sleeping, format!("sleeping until {ends_at:.0}"))))
    }

    fn can_time_out(&self) -> bool {
        false
    }
}
