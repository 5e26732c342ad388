//! The `resource` step, which applies, reads or deletes one Kubernetes object.
//!
//! This file checks the step and fills it in. `target` makes the request's path, `answer` says what the API server's
//! answer means, and `secret` keeps a Secret's data out of it.

mod answer;
mod secret;
mod target;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};

use self::target::TargetTemplate;
pub use self::{
    answer::{ResourceAnswer, is_from_admission_control},
    target::{ResourceAction, ResourceOperation, ResourceRequest, ResourceTarget},
};
use super::{Answer, AnswerContext, AttemptId, CallStep, Effect, StepKind};
use crate::{
    api::{Execution, Reason, ResourceStep, text},
    engine::{
        Cause, InvalidSpec,
        expr::{Expr, JsonTemplate, Scope, Template},
        json,
        outcome::{Output, Verdict},
        sizes,
    },
};

/// The variable that `until` and `output` read.
const OBJECT: &str = "object";
/// The API server refuses a longer one.
const FIELD_MANAGER_BYTES: usize = 128;

/// A `resource` step, compiled.
#[derive(Debug)]
pub struct ResourceCall {
    path: String,
    action: ResourceAction,
    target: TargetTemplate,
    /// What is applied, without the name and the namespace, which `target` has.
    manifest: Option<JsonTemplate>,
    is_owned: bool,
    field_manager: Option<Template>,
    until: Option<Expr>,
    output: Option<Expr>,
}

impl ResourceCall {
    pub fn compile(step: &ResourceStep, path: &str) -> Result<Self, InvalidSpec> {
        let at = |field: &str| format!("{path}.{field}");
        let (action, target, manifest) = match (&step.apply, &step.get, &step.delete) {
            (Some(manifest), None, None) => {
                let (target, manifest) = compile_manifest(manifest, &at("apply"))?;
                (ResourceAction::Apply, target, Some(manifest))
            }
            (None, Some(get), None) => (ResourceAction::Get, TargetTemplate::of_ref(get, &at("get"))?, None),
            (None, None, Some(delete)) => {
                (ResourceAction::Delete, TargetTemplate::of_ref(delete, &at("delete"))?, None)
            }
            _ => return Err(InvalidSpec::new(path, "a resource step needs exactly one of apply, get and delete")),
        };
        for (field, is_set) in [("owned", step.owned), ("fieldManager", step.field_manager.is_some())] {
            if is_set && manifest.is_none() {
                return Err(InvalidSpec::new(&at(field), "this goes only with apply; leave it out"));
            }
        }
        let output = Expr::compile_optional(step.output.as_deref(), path, "output")?;
        if let Some(output) = output.as_ref().filter(|_| target.is_secret()) {
            secret::check_output(output)?;
        }
        let field_manager = step.field_manager.as_deref().map(|name| Template::compile(name, &at("fieldManager")));
        Ok(Self {
            path: path.to_owned(),
            action,
            target,
            manifest,
            is_owned: step.owned,
            field_manager: field_manager.transpose()?,
            until: Expr::compile_optional(step.until.as_deref(), path, "until")?,
            output,
        })
    }

    fn invalid(&self, field: &str, problem: &str) -> Cause {
        Cause::new(Reason::InvalidResource, format!("{}.{field}: {problem}", self.path))
    }

    fn body(&self, mut object: Value, target: &ResourceTarget, owner: &Execution) -> Result<Bytes, Cause> {
        object["metadata"]["name"] = target.name.clone().into();
        if self.is_owned {
            // Kubernetes would look for the owner in the object's namespace, find none, and delete the object at once.
            if target.namespace.is_some() && target.namespace != owner.namespace() {
                return Err(self.invalid("owned", "an Execution can own objects only in its own namespace"));
            }
            let owners = &mut object["metadata"]["ownerReferences"];
            let others = owners.as_array().into_iter().flatten().cloned();
            *owners = others.chain([json!(owner.owner_ref(&()))]).collect();
        }
        if sizes::stored_bytes(&object) > sizes::REQUEST_BYTES {
            return Err(self.invalid("apply", "the object takes more than 1 MiB; pass large data by reference"));
        }
        Ok(as_yaml(&object).into())
    }

    /// An apply removes the fields that its manager has set before and now leaves out. So the runs of one step share a
    /// manager, with its undo, and other steps have their own.
    fn field_manager(&self, scope: &Scope, attempt: &AttemptId) -> Result<String, Cause> {
        let Some(template) = &self.field_manager else {
            let step = attempt.execution.step(attempt.key.step).name_without_undo();
            let parts = ["redrive"].into_iter().chain(attempt.execution.template_name()).chain([step]);
            let name = Vec::from_iter(parts).join("/");
            return Ok(name[name.len().saturating_sub(FIELD_MANAGER_BYTES)..].to_owned());
        };
        let name = template.text(scope)?;
        if name.is_empty() || name.len() > FIELD_MANAGER_BYTES || name.contains(char::is_control) {
            return Err(self.invalid("fieldManager", "this must be 1 to 128 printable characters"));
        }
        Ok(name)
    }
}

/// The API server reads an applied object as YAML. JSON is YAML, but for some characters in strings: YAML refuses them, or
/// takes them for the end of a line and puts a space in their place.
fn as_yaml(object: &Value) -> String {
    let mut text = String::new();
    for c in json::to_string(object).chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(c));
            }
            _ => text.push(c),
        }
    }
    text
}

fn compile_manifest(manifest: &Map<String, Value>, path: &str) -> Result<(TargetTemplate, JsonTemplate), InvalidSpec> {
    let mut manifest = Value::Object(manifest.clone());
    check_keys(&manifest, path)?;
    let target = TargetTemplate::of_manifest(&manifest, path)?;
    if let Some(metadata) = manifest["metadata"].as_object_mut() {
        metadata.retain(|field, _| field != "name" && field != "namespace");
    }
    for field in ["uid", "resourceVersion", "managedFields"] {
        let value = &manifest["metadata"][field];
        if !value.is_null() && !value.as_str().is_some_and(|text| text.contains("${{")) {
            let problem = "this belongs to the stored object that the manifest was copied from; leave it out";
            return Err(InvalidSpec::new(&format!("{path}.metadata.{field}"), problem));
        }
    }
    let owners = &manifest["metadata"]["ownerReferences"];
    if !owners.is_null() && !owners.is_array() {
        return Err(InvalidSpec::new(&format!("{path}.metadata.ownerReferences"), "this must be a list"));
    }
    Ok((target, JsonTemplate::compile(&manifest, path)?))
}

/// Refuses an expression in a key, which would otherwise be sent as it is written.
fn check_keys(value: &Value, path: &str) -> Result<(), InvalidSpec> {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(index, item)| check_keys(item, &format!("{path}[{index}]")))
        }
        Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
            if key.contains("${{") {
                return Err(InvalidSpec::new(
                    path,
                    format!("the key {:?} cannot hold an expression", text::message(key)),
                ));
            }
            check_keys(field, &format!("{path}.{}", text::excerpt(key, 64)))
        }),
        _ => Ok(()),
    }
}

/// Puts the values in. None may be a map, so the object has just the fields that its author has written.
fn fill(template: &JsonTemplate, scope: &Scope) -> Result<Value, Cause> {
    match template {
        JsonTemplate::Constant(value) => Ok(value.clone()),
        JsonTemplate::List(items) => items.iter().map(|item| fill(item, scope)).collect(),
        JsonTemplate::Object(fields) => {
            fields.iter().map(|(key, field)| Ok((key.clone(), fill(field, scope)?))).collect()
        }
        JsonTemplate::String(text) => {
            let value = text.json(scope)?;
            let Some((expr, problem)) = text.exprs().next().zip(unfit(&value)) else { return Ok(value) };
            Err(Cause::new(Reason::InvalidResource, format!("{}: {problem}", expr.path())))
        }
    }
}

/// Why a value cannot be put into an object, if it cannot.
fn unfit(value: &Value) -> Option<&'static str> {
    match value {
        Value::Array(items) => items.iter().find_map(unfit),
        // It is usually the output of a step that was skipped.
        Value::Null => Some("the value holds null, which Kubernetes would store as an empty value; give a default"),
        Value::Object(_) if json::as_large_integer(value).is_none() => Some(
            "the value holds a map, which would add fields to the object; write each field in the manifest, or make \
             the value text with json.encode()",
        ),
        _ => None,
    }
}

impl StepKind for ResourceCall {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        let of_manifest = self.manifest.iter().flat_map(JsonTemplate::exprs);
        let of_request =
            self.target.exprs().chain(of_manifest).chain(self.field_manager.iter().flat_map(Template::exprs));
        let of_answer = self.until.iter().chain(&self.output);
        of_request.map(|expr| (expr, None)).chain(of_answer.map(|expr| (expr, Some(OBJECT)))).collect()
    }

    fn omittable_field(&self) -> Option<&'static str> {
        let largest = if self.target.kind == "ConfigMap" { "data" } else { "spec" };
        self.output.is_none().then_some(largest)
    }

    fn large_output_advice(&self) -> &'static str {
        "use resource.output to keep only what later steps need"
    }
}

impl CallStep for ResourceCall {
    fn request(&self, scope: Scope, attempt: &AttemptId) -> Result<Effect, Cause> {
        let execution = attempt.execution;
        // Writing again at each poll would undo others' changes, bring back a Job that has run, or delete a successor.
        let action = if attempt.object_uid.is_some() { ResourceAction::Get } else { self.action };
        let operation = ResourceOperation {
            action,
            target: self.target.fill(&scope)?,
            home: execution.namespace().unwrap_or_default(),
            account: execution.service_account_name().unwrap_or("default").to_owned(),
            is_cluster_scoped: false,
            written_uid: attempt.object_uid.map(str::to_owned),
        };
        let mut request =
            ResourceRequest { operation, is_owned: self.is_owned, field_manager: None, body: Bytes::new() };
        if let Some(manifest) = self.manifest.as_ref().filter(|_| action == ResourceAction::Apply) {
            request.body = self.body(fill(manifest, &scope)?, &request.operation.target, execution)?;
            request.field_manager = Some(self.field_manager(&scope, attempt)?);
        }
        Ok(Effect::Resource(Box::new(request)))
    }

    fn judge(&self, answer: &Answer, scope: Scope, _: &AnswerContext) -> Result<Verdict, Cause> {
        let Answer::Resource(answer) = answer else { unreachable!("a resource step calls only the API server") };
        self.judge_answer(answer, scope)
    }

    /// A refusal holds no object, and the step's reason and message say all that it does.
    fn failure_output(&self, _: &Answer) -> Output {
        Output::default()
    }

    fn is_polled(&self) -> bool {
        self.until.is_some()
    }
}
