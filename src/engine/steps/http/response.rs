//! What a response means for its `http` step.

use serde_json::{Value, json};

use super::{HttpCall, LARGE_OUTPUT_ADVICE, body::ResponseBody};
use crate::{
    api::Reason,
    engine::{
        Cause, ErrorCode,
        expr::{EvalError, Expr, Scope},
        outcome::{Output, RetryableFailure, Verdict},
    },
};

/// The response to an `http` step's request.
#[derive(Clone, Debug)]
pub struct HttpResponse {
    /// The call, as messages name it.
    pub to: String,
    pub status: u16,
    /// An object of strings, with the values of Secrets taken out.
    pub headers: Value,
    pub body: ResponseBody,
}

impl HttpResponse {
    pub fn is_healthy(&self) -> bool {
        ErrorCode::of_status(self.status).is_none()
    }

    /// A 408 is left out, since a gateway may send it while the request is still running.
    pub fn was_refused(&self) -> bool {
        (400..500).contains(&self.status) && self.status != 408
    }

    /// What expressions read as `response`, but for its body.
    fn head(&self) -> Value {
        json!({"status": self.status, "headers": self.headers})
    }

    fn retry_after(&self) -> Option<String> {
        self.headers["retry-after"].as_str().map(str::to_owned)
    }

    /// The whole response, which is the step's output unless `http.output` selects a part.
    pub(super) fn whole(&self) -> Output {
        let mut whole = self.head();
        match self.body.storable() {
            Ok(body) => {
                whole["body"] = body;
                whole.into()
            }
            Err(error) => Output::without_field(whole, "body", format!("{error}; {LARGE_OUTPUT_ADVICE}")),
        }
    }
}

impl HttpCall {
    pub(super) fn judge_response(&self, response: &HttpResponse, mut scope: Scope) -> Result<Verdict, EvalError> {
        if self.success_if.is_some() || self.until.is_some() || self.output.is_some() {
            scope.share("response", response.body.beside(response.head()));
        }
        let answered = format!("{} answered {}", response.to, response.status);
        let failure = match &self.success_if {
            Some(success_if) => unmet(&scope, success_if, "successIf")?.map(|why| format!(", and {why}")),
            None => (!(200..300).contains(&response.status)).then(String::new),
        };
        if let Some(why) = failure {
            return Ok(self.call_failed(response, format!("{answered}{why}{}", response.body.excerpt())));
        }
        if let Some(until) = &self.until
            && let Some(why) = unmet(&scope, until, "until")?
        {
            let cause = Cause::new(Reason::UntilFalse, format!("{answered}, and {why}{}", response.body.excerpt()));
            return Ok(Verdict::Blocked { cause, retry_after: response.retry_after() });
        }
        Ok(match &self.output {
            Some(output) => Verdict::Done(scope.json(output)?.into()),
            None => Verdict::Done(response.whole()),
        })
    }

    fn call_failed(&self, response: &HttpResponse, message: String) -> Verdict {
        let cause = Cause::new(Reason::CallFailed, message);
        let retry_after = response.retry_after();
        match ErrorCode::of_status(response.status) {
            Some(code) => Verdict::Retryable(RetryableFailure { cause, code, retry_after }),
            None if self.until.is_some() => Verdict::Blocked { cause, retry_after },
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
