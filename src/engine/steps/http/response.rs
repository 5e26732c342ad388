//! What a response means for its `http` step.

use serde_json::{Value, json};

use super::{
    HttpCall, PageUrls, SecretMask,
    body::{BodyUse, ResponseBody},
    pages,
};
use crate::{
    api::Reason,
    engine::{
        Cause, ErrorCode,
        expr::{EvalError, Expr, ObjectBuilder, Scope},
        json::{self, MASK},
        outcome::{Output, RetryableFailure, Verdict},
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

    /// The `Retry-After` header. Even one that cannot be parsed says that it is worth coming back.
    fn retry_after(&self) -> Option<String> {
        self.headers["retry-after"].as_str().map(str::to_owned)
    }

    /// The whole response, which is the step's output unless `http.output` selects a part.
    fn whole(&self, mask: impl Fn(&mut Value) -> bool) -> Output {
        let mut whole = self.head();
        let mut was_masked = mask(&mut whole["headers"]);
        let output = match self.body.storable() {
            Ok(mut body) => {
                was_masked |= mask(&mut body);
                whole["body"] = body;
                whole.into()
            }
            Err(error) => Output::without_field(whole, "body", error.to_string()),
        };
        Output { note: self.note(was_masked), ..output }
    }

    /// The output of a step that has failed on this response. If the server saw no failure, the response may hold just
    /// what `http.output` was written to keep out of status, such as the token of a login.
    pub(super) fn kept_on_failure(&self, selects_output: bool) -> Output {
        if selects_output && self.status < 400 {
            let why = "the step has http.output and failed on a status below 400, so only that status is kept";
            return Output::without_field(json!({"status": self.status}), "body", why.to_owned());
        }
        let mut response = self.clone();
        response.headers.get_mut("set-cookie").into_iter().for_each(|cookie| *cookie = json::masked(MASK.into()));
        response.whole(|part| self.mask.stored_failure(part))
    }

    /// What the reader of an output should know of it.
    fn note(&self, was_masked: bool) -> Option<String> {
        let masked = "the output held the value of a Secret, which is stored as ***; no step can read that part";
        let notes = self.redirect_note.iter().cloned().chain(was_masked.then(|| masked.to_owned()));
        notes.reduce(|first, other| first + "; " + &other)
    }

    /// `text` and `links` are there only for expressions that name them. They cost memory, and `output: response` is to
    /// give the same as no `output` at all. Returns whether the body is garbled.
    fn bind(&self, scope: &mut Scope, exprs: &[&Expr]) -> bool {
        let is_read = |field| exprs.iter().any(|expr| expr.fields_of("response").contains(&field));
        let mut head = self.head();
        if is_read("links") {
            head["links"] = pages::links(self.headers["link"].as_str().unwrap_or_default()).into();
        }
        // A page without fields, such as a notice of maintenance, would look like the last one.
        let is_page = self.pages.is_some() && self.status < 400;
        let fields = is_page && exprs.iter().any(|expr| expr.syntax().reads_inside("response", "body"));
        let (response, is_garbled) =
            self.body.add_to(ObjectBuilder::new(&head), BodyUse { text: is_read("text"), fields });
        scope.share("response", response.build());
        is_garbled
    }

    /// A message about this response. `why` follows its status.
    fn message(&self, why: &str) -> String {
        let redirected = self.redirect_note.as_ref().map(|note| format!(" after {note}")).unwrap_or_default();
        format!("{} answered {}{redirected}{why}{}", self.to, self.status, self.body.excerpt(&self.mask))
    }

    /// The cause for an expression that has failed on this response. Its error may quote any part of that.
    pub(super) fn cause_of(&self, error: EvalError) -> Cause {
        let is_past_limit = error.unreadable && self.body.is_past_limit();
        let cause = Cause::from(error.map_problem(|problem| self.mask.shown(problem)));
        Cause::new(if is_past_limit { Reason::ResponseTooLarge } else { cause.reason }, cause.message)
    }
}

/// A response, and the scope in which expressions read it.
struct BoundResponse<'a> {
    response: &'a HttpResponse,
    scope: Scope,
    is_garbled: bool,
}

impl BoundResponse<'_> {
    /// Says why a condition does not hold. A response of an unexpected shape, such as a proxy's error page, simply does
    /// not meet it. It is an error if the expression takes too much work, or needs data that was left out.
    fn unmet(&self, condition: &Expr, field: &str) -> Result<Option<String>, Cause> {
        let Self { response, scope, is_garbled } = self;
        match scope.holds(condition) {
            Ok(holds) => Ok((!holds).then(|| format!(", and {field} is false"))),
            Err(error) if error.exhausted || (error.unreadable && response.status < 400 && !is_garbled) => {
                Err(response.cause_of(error))
            }
            Err(error) => Ok(Some(format!(", and {field} cannot be evaluated ({})", response.cause_of(error).message))),
        }
    }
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
        let is_garbled = !exprs.is_empty() && response.bind(&mut scope, &exprs);
        let bound = BoundResponse { response, scope, is_garbled };
        let failure = match (&response.failure, &self.success_if) {
            // A redirect that was refused will be refused again, so neither a poll nor a retry would help.
            (Some(message), _) if (300..400).contains(&response.status) => {
                return Ok(Verdict::Failed(Cause::new(Reason::CallFailed, message)));
            }
            (Some(message), _) => Some(message.clone()),
            (None, Some(success_if)) => bound.unmet(success_if, "successIf")?.map(|why| response.message(&why)),
            (None, None) => (!is_2xx).then(|| response.message("")),
        };
        if let Some(message) = failure {
            return self.call_failed(&bound, Cause::new(Reason::CallFailed, message), context);
        }
        if let Some(until) = &self.until
            && let Some(why) = bound.unmet(until, "until")?
        {
            let cause = Cause::new(Reason::UntilFalse, response.message(&why));
            return Ok(Verdict::Blocked { cause, retry_after: response.retry_after() });
        }
        let on_page = |cause: Cause| Cause::new(cause.reason, cause.message + &pages::label(context.pages_done));
        self.call_succeeded(&bound, context).map_err(on_page)
    }

    fn call_succeeded(&self, bound: &BoundResponse, context: &AnswerContext) -> Result<Verdict, Cause> {
        let BoundResponse { response, scope, .. } = bound;
        let output = match &self.output {
            Some(output) => {
                let mut value = scope.json(output).map_err(|error| response.cause_of(error))?;
                Output { note: response.note(response.mask.stored(&mut value)), ..value.into() }
            }
            None => response.whole(|part| response.mask.stored(part)),
        };
        let Some((paging, urls)) = self.paging.as_ref().zip(response.pages.as_deref()) else {
            return Ok(Verdict::Done(output));
        };
        let next = paging.next_place(scope, urls, response, context.pages_done.saturating_add(1))?;
        Ok(Verdict::Page { output, next: next.map(Value::from) })
    }

    fn call_failed(&self, bound: &BoundResponse, cause: Cause, context: &AnswerContext) -> Result<Verdict, Cause> {
        let response = bound.response;
        let retry_after = response.retry_after();
        let by_status = ErrorCode::of_status(response.status).is_some();
        if self.until.is_some() && !by_status {
            return Ok(Verdict::Blocked { cause, retry_after });
        }
        // To a repeated idempotency key, 409 says that the first request is still running.
        let is_still_running = response.status == 409 && (context.is_repeat || response.was_resent);
        if !(by_status || is_still_running || retry_after.is_some()) {
            let Some(retry_if) = context.retry_if else { return Ok(Verdict::Failed(cause)) };
            if let Some(why) = bound.unmet(retry_if, "retry.if")? {
                return Ok(Verdict::Failed(Cause::new(cause.reason, cause.message + &why)));
            }
        }
        Ok(Verdict::Retryable(RetryableFailure { cause, code: ErrorCode::Status(response.status), retry_after }))
    }
}
