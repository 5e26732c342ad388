//! What a response means for its `http` step.

use serde_json::Value;

use super::HttpCall;
use crate::{
    api::{Reason, text},
    engine::{
        Cause, ErrorCode,
        expr::{EvalError, Expr, Scope},
        outcome::{RetryableFailure, Verdict},
    },
};

/// The response to an `http` step's request.
#[derive(Clone, Debug)]
pub struct HttpResponse {
    /// The call, as messages name it.
    pub to: String,
    pub status: u16,
    /// `{status, headers, body}`, with the values of Secrets taken out.
    pub value: Value,
}

impl HttpResponse {
    pub fn is_healthy(&self) -> bool {
        ErrorCode::of_status(self.status).is_none()
    }
}

impl HttpCall {
    pub(super) fn judge_response(&self, response: &HttpResponse, mut scope: Scope) -> Result<Verdict, EvalError> {
        if self.success_if.is_some() || self.until.is_some() || self.output.is_some() {
            scope.bind("response", &response.value);
        }
        let answered = format!("{} answered {}", response.to, response.status);
        let failure = match &self.success_if {
            Some(success_if) => unmet(&scope, success_if, "successIf")?.map(|why| format!(", and {why}")),
            None => (!(200..300).contains(&response.status)).then(String::new),
        };
        if let Some(why) = failure {
            return Ok(self.call_failed(response, format!("{answered}{why}{}", body_excerpt(response))));
        }
        if let Some(until) = &self.until
            && let Some(why) = unmet(&scope, until, "until")?
        {
            let message = format!("{answered}, and {why}{}", body_excerpt(response));
            return Ok(Verdict::Blocked(Cause::new(Reason::UntilFalse, message)));
        }
        Ok(Verdict::Done(self.output.as_ref().map_or_else(|| Ok(response.value.clone()), |output| scope.json(output))?))
    }

    fn call_failed(&self, response: &HttpResponse, message: String) -> Verdict {
        let cause = Cause::new(Reason::CallFailed, message);
        let retry_after = response.value["headers"]["retry-after"].as_str().map(str::to_owned);
        match ErrorCode::of_status(response.status) {
            Some(code) => Verdict::Retryable(RetryableFailure { cause, code, retry_after }),
            None if self.until.is_some() => Verdict::Blocked(cause),
            None => Verdict::Failed(cause),
        }
    }
}

/// Says why a condition on a response does not hold. A response of an unexpected shape, such as a proxy's error page,
/// simply does not meet it. Only an expression that takes too much work is an error.
fn unmet(scope: &Scope, condition: &Expr, field: &str) -> Result<Option<String>, EvalError> {
    match scope.holds(condition) {
        Ok(holds) => Ok((!holds).then(|| format!("{field} is false"))),
        Err(error) if error.exhausted => Err(error),
        Err(error) => Ok(Some(format!("{field} cannot be evaluated ({error})"))),
    }
}

fn body_excerpt(response: &HttpResponse) -> String {
    match &response.value["body"] {
        Value::String(body) if body.is_empty() => String::new(),
        Value::String(body) => format!(": {}", text::excerpt(body.trim(), 160)),
        json => format!(": {}", text::excerpt(&json.to_string(), 160)),
    }
}
