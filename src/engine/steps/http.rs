//! The `http` step. `request` builds what it sends, and `response` says what the answer means.

mod body;
mod echo;
mod escape;
mod mask;
mod pages;
mod redirect;
mod request;
mod response;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use self::{
    body::ResponseBody,
    mask::SecretMask,
    pages::PageUrls,
    redirect::Redirect,
    request::{HttpRequest, UnbuiltRequest, is_among_hosts},
    response::HttpResponse,
};
use self::{
    pages::Paging,
    request::{RequestId, RequestTemplate, SECRETS},
};
use super::{Answer, AnswerContext, AttemptId, CallStep, Effect, StepKind};
use crate::{
    api::{Duration, HttpStep},
    engine::{
        Cause, InvalidSpec,
        expr::{Expr, Scope},
        outcome::{Output, Verdict},
    },
};

/// For a call whose step and policy declare no timeout.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const LARGE_OUTPUT_ADVICE: &str = "use http.output to keep only what later steps need";

/// An `http` step, compiled.
#[derive(Debug)]
pub struct HttpCall {
    request: Arc<RequestTemplate>,
    success_if: Option<Expr>,
    until: Option<Expr>,
    output: Option<Expr>,
    paging: Option<Paging>,
}

impl HttpCall {
    pub fn compile(step: &HttpStep, path: &str) -> Result<Self, InvalidSpec> {
        if step.pages.is_some() && step.until.is_some() {
            let problem = "a call has either until or pages; wait in one step, and read the pages in the next";
            return Err(InvalidSpec::new(&format!("{path}.pages"), problem));
        }
        let paging = step.pages.as_ref().map(|pages| Paging::compile(pages, !step.secrets.is_empty(), path));
        Ok(Self {
            request: Arc::new(RequestTemplate::compile(step, path)?),
            success_if: Expr::compile_optional(step.success_if.as_deref(), path, "successIf")?,
            until: Expr::compile_optional(step.until.as_deref(), path, "until")?,
            output: Expr::compile_optional(step.output.as_deref(), path, "output")?,
            paging: paging.transpose()?,
        })
    }

    fn response_exprs(&self) -> impl Iterator<Item = &Expr> {
        let next_page = self.paging.iter().map(|paging| &paging.next);
        [&self.success_if, &self.until, &self.output].into_iter().flatten().chain(next_page)
    }
}

impl StepKind for HttpCall {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        let secrets = (!self.request.secrets.is_empty()).then_some(SECRETS);
        let of_request = self.request.exprs().map(|expr| (expr, secrets));
        of_request.chain(self.response_exprs().map(|expr| (expr, Some("response")))).collect()
    }

    fn omittable_field(&self) -> Option<&'static str> {
        self.output.is_none().then_some("body")
    }

    fn large_output_advice(&self) -> &'static str {
        LARGE_OUTPUT_ADVICE
    }
}

impl CallStep for HttpCall {
    fn request(&self, scope: Scope, attempt: &AttemptId) -> Result<Effect, Cause> {
        // All of a step's attempts share one key. Each page, and each poll of an `until`, asks anew and has its own.
        let round = if self.is_polled() { attempt.serial } else { attempt.page.map_or(0, |page| page.done) };
        let id = RequestId {
            idempotency_key: hex::encode(&Sha256::digest(format!("{}/{round}", attempt.key_id))[..16]),
            page: attempt.page.and_then(|page| Some(page.next.as_ref()?.as_str()?.to_owned())),
            pages_done: attempt.page.map_or(0, |page| page.done),
        };
        Ok(if self.request.secrets.is_empty() {
            Effect::Http(Box::new(self.request.build(&scope, &id)?))
        } else {
            Effect::HttpWithSecrets(Box::new(UnbuiltRequest { template: self.request.clone(), scope, id }))
        })
    }

    fn judge(&self, answer: &Answer, scope: Scope, context: &AnswerContext) -> Result<Verdict, Cause> {
        let Answer::Http(response) = answer else { unreachable!("an http step makes only HTTP calls") };
        self.judge_response(response, scope, context)
    }

    fn failure_output(&self, answer: &Answer) -> Output {
        let Answer::Http(response) = answer else { return Output::default() };
        response.kept_on_failure(self.output.is_some())
    }

    fn is_polled(&self) -> bool {
        self.until.is_some()
    }
}
