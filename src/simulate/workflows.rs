//! The manifests under test, which stand in for a namespace.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use serde_json::json;

use super::{TestCase, path::WorkPath};
use crate::{
    api::{Execution, ExecutionTemplate, ExecutionTemplateSpec, Reason, StepPolicySpec, text},
    engine::{Expr, InvalidSpec, PolicyView, mentions::knows_param},
};

/// The workflows and the policies that a test's files hold.
#[derive(Default)]
pub struct Workflows {
    /// What a case runs unless it names a template.
    first: Option<Execution>,
    templates: BTreeMap<String, Arc<ExecutionTemplateSpec>>,
    policies: BTreeMap<String, (StepPolicySpec, PolicyView)>,
}

impl Workflows {
    pub fn add_execution(&mut self, execution: Execution) {
        self.first.get_or_insert(execution);
    }

    pub fn add_template(&mut self, template: ExecutionTemplate) -> Result<(), InvalidSpec> {
        let name = template.name_any();
        if self.templates.contains_key(&name) {
            return Err(duplicate("ExecutionTemplate", &name));
        }
        self.add_execution(Execution::from_template(&name, &name));
        self.templates.insert(name, Arc::new(template.spec));
        Ok(())
    }

    /// `retry_if` is the policy's `retry.if`, compiled.
    pub fn add_policy(
        &mut self,
        name: String,
        spec: StepPolicySpec,
        retry_if: Option<Expr>,
    ) -> Result<(), InvalidSpec> {
        if self.policies.contains_key(&name) {
            return Err(duplicate("StepPolicy", &name));
        }
        let retry_if = retry_if.map(Arc::new);
        let view = PolicyView { timeout: spec.timeout, retry: spec.retry, retry_if, is_circuit_open: false };
        self.policies.insert(name, (spec, view));
        Ok(())
    }

    pub(super) fn policy(&self, name: &str) -> Result<&(StepPolicySpec, PolicyView), String> {
        self.policies.get(name).ok_or_else(|| missing("StepPolicy", name, self.policies.keys()))
    }

    pub(super) fn template(&self, name: &str) -> Result<Arc<ExecutionTemplateSpec>, String> {
        self.templates.get(name).cloned().ok_or_else(|| missing("ExecutionTemplate", name, self.templates.keys()))
    }

    /// Copies in the template that an Execution names, as the operator does at its start.
    pub(super) fn with_template(&self, mut execution: Execution) -> Result<Execution, String> {
        if let Some(template) = execution.missing_template().map(|name| self.template(name)) {
            execution.status.get_or_insert_default().template = Some(template?);
        }
        Ok(execution)
    }

    /// The Execution that a case runs.
    pub(super) fn root(&self, case: &TestCase) -> Result<Execution, InvalidSpec> {
        let fault = |problem: String| InvalidSpec::new("template", problem);
        let named = case.template.as_ref().map(|name| Execution::from_template(name, name));
        let root = named.or_else(|| self.first.clone());
        let root = root.ok_or_else(|| fault("the file has no Execution and no ExecutionTemplate".to_owned()))?;
        if root.spec.resume_from.is_some() {
            return Err(fault("an Execution with resumeFrom cannot run without its source".to_owned()));
        }
        let mut root = self.with_template(root).map_err(fault)?;
        // A case may show that the schema refuses a param that it does not know.
        let expects_refusal = case.expect.reason == Some(Reason::InvalidParams);
        let specs = [&json!(root.spec), &json!(root.template())];
        if let Some(name) = case.params.keys().find(|name| !expects_refusal && !knows_param(specs, name)) {
            let meant = text::did_you_mean(name, root.params().keys().map(String::as_str));
            let problem = format!("the workflow neither declares nor reads this param{meant}");
            return Err(InvalidSpec::new(&format!("params.{name}"), problem));
        }
        root.spec.params.extend(case.params.clone());
        Ok(root)
    }

    /// The kind of the step at `path`. It is `None` if that is known only once an expression has named a template.
    pub(super) fn kind_at(&self, root: &Execution, path: &WorkPath) -> Result<Option<&'static str>, String> {
        let mut execution = root.clone();
        for (at, part) in path.parts().iter().enumerate() {
            let key = execution.find_work(&part.to_string()).map_err(|error| error.to_string())?;
            let step = execution.step(key.step);
            if at + 1 == path.parts().len() {
                return Ok(Some(step.kind()));
            }
            let run = step.run.as_ref().ok_or_else(|| format!("step {:?} is no run step", step.name))?;
            if run.template.contains("${{") {
                break;
            }
            let child = Execution::from_template(&run.template, &run.template);
            execution = self.with_template(child)?;
        }
        Ok(None)
    }
}

fn duplicate(kind: &str, name: &str) -> InvalidSpec {
    InvalidSpec::new("metadata.name", format!("the test's files have the {kind} {name:?} twice; keep one of them"))
}

fn missing<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> String {
    let meant = text::did_you_mean(name, known.map(String::as_str));
    let cure = if meant.is_empty() { "; list its file under include" } else { meant.as_str() };
    format!("the test's files have no {kind} {name:?}{cure}")
}
