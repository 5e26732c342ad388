//! What a response means for its `http` step.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{HttpCall, PageUrls, SecretMask, body::ResponseBody, pages};
use crate::{
    api::Reason,
    engine::{
        Cause, ErrorCode,
        expr::{EvalError, Expr, ObjectBuilder, Scope},
        outcome::{Output, RetryableFailure, Verdict},
        retry,
        steps::AnswerContext,
    },
};

/// The response to an `http` step's request. Its headers and its body may hold the values of Secrets, so they leave this
/// module only through `mask`.
#[derive(Clone, Debug)]
pub struct HttpResponse {
    /// The call, as messages name it.
    pub to: String,
    pub status: u16,
    /// An object of strings.
    pub headers: Value,
    pub body: ResponseBody,
    pub mask: SecretMask,
    /// The step's message, if the call has failed whatever `successIf` may say, as when it got no token.
    pub failure: Option<String>,
    /// Says how a redirect changed the method, if one did.
    pub redirect_note: Option<String>,
    /// Whether it is certain that the call had no effect.
    pub was_refused: bool,
    /// Whether the request was sent twice, because its first connection was closed.
    pub was_resent: bool,
    /// Present if the step has pages.
    pub pages: Option<Box<PageUrls>>,
}

impl HttpResponse {
    /// The response to a call that took one request, and had no Secrets.
    pub fn new(to: String, status: u16, headers: Value, body: ResponseBody) -> Self {
        Self {
            to,
            status,
            headers,
            body,
            mask: SecretMask::default(),
            failure: None,
            redirect_note: None,
            // A gateway may send a 408 while the request is still running.
            was_refused: (400..500).contains(&status) && status != 408,
            was_resent: false,
            pages: None,
        }
    }

    /// A refusal that says when to come back is a rate limit, and counts like a 429.
    pub fn is_healthy(&self) -> bool {
        ErrorCode::of_status(self.status).is_none() && (self.status < 400 || self.retry_after().is_none())
    }

    fn head(&self) -> Value {
        json!({"status": self.status, "headers": self.headers})
    }

    /// The `Retry-After` header, if it can be read.
    fn retry_after(&self) -> Option<String> {
        let header = self.headers["retry-after"].as_str()?;
        retry::retry_after(header, Timestamp::UNIX_EPOCH).map(|_| header.to_owned())
    }

    /// The whole response, which is the step's output unless `http.output` selects a part.
    pub(super) fn whole(&self) -> Output {
        let mut whole = self.head();
        self.output(match self.body.storable() {
            Ok(body) => {
                whole["body"] = body;
                whole.into()
            }
            Err(error) => Output::without_field(whole, "body", error.to_string()),
        })
    }

    /// Masks an output, and notes what its reader should know of it.
    fn output(&self, mut output: Output) -> Output {
        let was_masked = self.mask.stored(&mut output.value);
        let masked = was_masked.then(|| "the output held the value of a Secret, which is stored as ***".to_owned());
        output.note = self.redirect_note.iter().cloned().chain(masked).reduce(|first, other| first + "; " + &other);
        output
    }

    /// `text` and `links` are there only for expressions that name them. They cost memory, and `output: response` is to
    /// give the same as no `output` at all.
    fn bind(&self, scope: &mut Scope, exprs: &[&Expr]) {
        let is_read = |field| exprs.iter().any(|expr| expr.fields_of("response").contains(&field));
        let mut head = self.head();
        if is_read("links") {
            head["links"] = pages::links(self.headers["link"].as_str().unwrap_or_default()).into();
        }
        scope.share("response", self.body.add_to(ObjectBuilder::new(&head), is_read("text")).build());
    }

    /// A message about this response. `why` follows its status.
    fn message(&self, why: &str) -> String {
        let redirected = self.redirect_note.as_ref().map(|note| format!(" after {note}")).unwrap_or_default();
        format!("{} answered {}{redirected}{why}{}", self.to, self.status, self.body.excerpt(&self.mask))
    }

    /// Says why a condition does not hold. A response of an unexpected shape, such as a proxy's error page, simply does
    /// not meet it. It is an error if the expression takes too much work, or needs data that was left out.
    fn unmet(&self, scope: &Scope, condition: &Expr, field: &str) -> Result<Option<String>, Cause> {
        match scope.holds(condition) {
            Ok(holds) => Ok((!holds).then(|| format!(", and {field} is false"))),
            Err(error) if error.exhausted || (error.unreadable && self.status < 400) => Err(masked(error, &self.mask)),
            Err(error) => {
                Ok(Some(format!(", and {field} cannot be evaluated ({})", masked(error, &self.mask).message)))
            }
        }
    }
}

/// An error may quote any part of the response.
pub(super) fn masked(error: EvalError, mask: &SecretMask) -> Cause {
    error.map_problem(|problem| mask.shown(problem)).into()
}

impl HttpCall {
    pub(super) fn judge_response(
        &self,
        response: &HttpResponse,
        mut scope: Scope,
        context: &AnswerContext,
    ) -> Result<Verdict, Cause> {
        let is_2xx = (200..300).contains(&response.status);
        let may_fail = self.success_if.is_some() || !is_2xx;
        let exprs = Vec::from_iter(self.response_exprs().chain(context.retry_if.filter(|_| may_fail)));
        if !exprs.is_empty() {
            response.bind(&mut scope, &exprs);
        }
        let failure = match (&response.failure, &self.success_if) {
            (Some(message), _) => Some(message.clone()),
            (None, Some(success_if)) => {
                response.unmet(&scope, success_if, "successIf")?.map(|why| response.message(&why))
            }
            (None, None) => (!is_2xx).then(|| response.message("")),
        };
        if let Some(message) = failure {
            return self.call_failed(response, Cause::new(Reason::CallFailed, message), &scope, context);
        }
        if let Some(until) = &self.until
            && let Some(why) = response.unmet(&scope, until, "until")?
        {
            let cause = Cause::new(Reason::UntilFalse, response.message(&why));
            return Ok(Verdict::Blocked { cause, retry_after: response.retry_after() });
        }
        let output = match &self.output {
            Some(output) => response.output(scope.json(output).map_err(|error| masked(error, &response.mask))?.into()),
            None => response.whole(),
        };
        let Some((paging, urls)) = self.paging.as_ref().zip(response.pages.as_deref()) else {
            return Ok(Verdict::Done(output));
        };
        let next = paging.next_place(&scope, urls, &response.mask, context.pages_done.saturating_add(1))?;
        Ok(Verdict::Page { output, next: next.map(Value::from) })
    }

    fn call_failed(
        &self,
        response: &HttpResponse,
        cause: Cause,
        scope: &Scope,
        context: &AnswerContext,
    ) -> Result<Verdict, Cause> {
        let retry_after = response.retry_after();
        let by_status = ErrorCode::of_status(response.status).is_some();
        if self.until.is_some() && !by_status {
            return Ok(Verdict::Blocked { cause, retry_after });
        }
        // To a repeated idempotency key, 409 says that the first request is still running.
        let is_still_running = response.status == 409 && (context.is_repeat || response.was_resent);
        if !(by_status || is_still_running || retry_after.is_some()) {
            let Some(retry_if) = context.retry_if else { return Ok(Verdict::Failed(cause)) };
            if let Some(why) = response.unmet(scope, retry_if, "retry.if")? {
                return Ok(Verdict::Failed(Cause::new(cause.reason, cause.message + &why)));
            }
        }
        Ok(Verdict::Retryable(RetryableFailure { cause, code: ErrorCode::Status(response.status), retry_after }))
    }
}
