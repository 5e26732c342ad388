//! The checks of a StepPolicy that its schema cannot make.

use url::Url;

use crate::{
    api::StepPolicySpec,
    engine::{Expr, InvalidSpec},
};

/// Returns the policy's `retry.if`, compiled.
pub fn check(spec: &StepPolicySpec) -> Result<Option<Expr>, InvalidSpec> {
    if spec.auth.is_some() && spec.hosts.is_empty() {
        return Err(InvalidSpec::new("spec.hosts", "with auth, list the hosts that may be sent the credentials"));
    }
    if let Some(oauth2) = spec.auth.as_ref().and_then(|auth| auth.oauth2.as_ref())
        && let Err(error) = Url::parse(&oauth2.token_url)
    {
        return Err(InvalidSpec::new("spec.auth.oauth2.tokenUrl", format!("not a URL: {error}")));
    }
    let Some(retry_if) = Expr::compile_optional(spec.retry_if.as_deref(), "spec", "retry.if")? else { return Ok(None) };
    match retry_if.reads.variables.iter().find(|name| *name != "response") {
        Some(unknown) => {
            Err(retry_if.invalid(format!("{unknown:?} is not known here; a policy can read only response")))
        }
        None => Ok(Some(retry_if)),
    }
}
