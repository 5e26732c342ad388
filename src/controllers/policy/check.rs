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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate::on_operator_stack;

    #[test]
    fn a_fault_names_its_field() {
        let oauth2 = |url| format!("auth: {{oauth2: {{tokenUrl: '{url}', secretRef: {{name: s}}}}}}");
        for (spec, field) in [
            (oauth2("https://id/token"), "spec.hosts: "),
            (oauth2("https://id:port/token") + "\nhosts: [api]", "spec.auth.oauth2.tokenUrl: "),
            ("retry: {if: 'response.status =='}".to_owned(), "spec.retry.if: "),
            ("retry: {if: 'params.a'}".to_owned(), "spec.retry.if: "),
        ] {
            let fault = on_operator_stack(|| check(&serde_saphyr::from_str(&spec).unwrap()).unwrap_err().to_string());
            assert!(fault.starts_with(field), "{fault}");
        }
    }
}
