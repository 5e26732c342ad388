//! What a call came to, and what that means for its step.

use serde_json::Value;

use super::{
    Cause, ErrorCode,
    expr::{EvalError, Expr, Scope},
    steps::http::Http,
};
use crate::api::{Reason, text};

/// What came of making a call.
#[derive(Clone, Debug)]
pub enum Outcome {
    Answered(Response),
    TimedOut(String),
    /// The connection failed.
    Unanswered(String),
    /// The Job exists.
    Created,
    /// It had no effect, and may have one later: a Secret could not be read, or the Job could not be created.
    NotSent(Cause),
    /// Making it again would not help.
    PermanentError(Cause),
}

#[derive(Clone, Debug)]
pub struct Response {
    /// The call, as messages name it.
    pub to: String,
    pub status: u16,
    /// `{status, headers, body}`, with the values of Secrets taken out.
    pub value: Value,
}

/// What an [`Outcome`] means for its step.
pub(super) enum Verdict {
    /// The step has this output.
    Done(Value),
    /// Its Job is under way.
    Launched,
    /// The same attempt is made at the next poll.
    NotSent(Cause),
    /// It is tried again at the next poll.
    Blocked(Cause),
    /// It failed in a way that may pass.
    Transient(Cause, Transient),
    Failed(Cause),
}

pub(super) struct Transient {
    pub code: ErrorCode,
    /// The response's `Retry-After`.
    pub retry_after: Option<String>,
}

impl Outcome {
    /// What it says of the dependency, for its breaker: only a failure that may pass counts against it.
    pub fn is_healthy(&self) -> Option<bool> {
        match self {
            Self::Answered(response) => Some(ErrorCode::of_status(response.status).is_none()),
            Self::TimedOut(_) | Self::Unanswered(_) => Some(false),
            Self::Created | Self::NotSent(_) | Self::PermanentError(_) => None,
        }
    }
}

pub(super) fn transient(reason: Reason, message: &str, code: ErrorCode) -> Verdict {
    Verdict::Transient(Cause::new(reason, message), Transient { code, retry_after: None })
}

impl Outcome {
    /// `http` is the step's, if it has one.
    pub(super) fn judge(&self, http: Option<&Http>, scope: impl FnOnce() -> Result<Scope, Cause>) -> Verdict {
        match (self, http) {
            (Self::Answered(response), Some(http)) => {
                let judged = scope().and_then(|mut scope| {
                    if http.success_if.is_some() || http.until.is_some() || http.output.is_some() {
                        scope.bind("response", &response.value);
                    }
                    Ok(http.judge_response(response, &scope)?)
                });
                judged.unwrap_or_else(Verdict::Failed)
            }
            (Self::Answered(_) | Self::Created, _) => Verdict::Launched,
            (Self::TimedOut(message), _) => transient(Reason::TimedOut, message, ErrorCode::Timeout),
            (Self::Unanswered(message), _) => transient(Reason::CallFailed, message, ErrorCode::Connection),
            (Self::NotSent(cause), _) => Verdict::NotSent(cause.clone()),
            (Self::PermanentError(cause), _) => Verdict::Failed(cause.clone()),
        }
    }
}

impl Http {
    fn judge_response(&self, response: &Response, scope: &Scope) -> Result<Verdict, EvalError> {
        let answered = format!("{} answered {}", response.to, response.status);
        let unmet = match &self.success_if {
            Some(success_if) => unmet(scope, success_if, "successIf")?.map(|why| format!(", and {why}")),
            None => (!(200..300).contains(&response.status)).then(String::new),
        };
        if let Some(why) = unmet {
            return Ok(self.call_failed(response, format!("{answered}{why}{}", body_excerpt(response))));
        }
        if let Some(until) = &self.until
            && let Some(why) = self::unmet(scope, until, "until")?
        {
            let message = format!("{answered}, and {why}{}", body_excerpt(response));
            return Ok(Verdict::Blocked(Cause::new(Reason::UntilFalse, message)));
        }
        Ok(Verdict::Done(self.output.as_ref().map_or_else(|| Ok(response.value.clone()), |output| scope.json(output))?))
    }

    fn call_failed(&self, response: &Response, message: String) -> Verdict {
        let cause = Cause::new(Reason::CallFailed, message);
        let retry_after = response.value["headers"]["retry-after"].as_str().map(str::to_owned);
        match ErrorCode::of_status(response.status) {
            Some(code) => Verdict::Transient(cause, Transient { code, retry_after }),
            None if self.until.is_some() => Verdict::Blocked(cause),
            None => Verdict::Failed(cause),
        }
    }
}

/// Why a condition on a response does not hold. A response of an unexpected shape, such as a proxy's
/// error page, does not meet it; only running into the meter is an error.
fn unmet(scope: &Scope, condition: &Expr, field: &str) -> Result<Option<String>, EvalError> {
    match scope.holds(condition) {
        Ok(holds) => Ok((!holds).then(|| format!("{field} is false"))),
        Err(error) if error.exhausted => Err(error),
        Err(error) => Ok(Some(format!("{field} cannot be evaluated ({error})"))),
    }
}

fn body_excerpt(response: &Response) -> String {
    match &response.value["body"] {
        Value::String(body) if body.is_empty() => String::new(),
        Value::String(body) => format!(": {}", text::excerpt(body.trim(), 160)),
        json => format!(": {}", text::excerpt(&json.to_string(), 160)),
    }
}
