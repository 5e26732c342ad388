//! Which object a `resource` step is about, and the request that reaches it.
//!
//! The kind is fixed by the step's author. A value can be only the name or the namespace, and stays one segment of the path.

use std::fmt;

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{
    api::{Reason, ResourceRef, marks, text},
    engine::{
        Cause, InvalidSpec,
        expr::{Expr, Scope, Template},
        json,
    },
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// Most kinds allow no longer name.
const NAME_BYTES: usize = 253;

/// What a request does to its object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceAction {
    Apply,
    Get,
    Delete,
}

impl ResourceAction {
    /// The name of the step's field.
    fn word(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Get => "get",
            Self::Delete => "delete",
        }
    }
}

/// One object.
#[derive(Clone, Debug)]
pub struct ResourceTarget {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// Present if the step names one.
    pub namespace: Option<String>,
}

/// Who does what to which object. It is all that the answer needs to know of the request.
#[derive(Clone, Debug)]
pub struct ResourceOperation {
    pub action: ResourceAction,
    pub target: ResourceTarget,
    /// The namespace of the Execution, and so of its service account.
    pub home: String,
    pub account: String,
    /// Whether the kind is in no namespace. It is known once [`ResourceRequest::locate`] has run.
    pub is_cluster_scoped: bool,
    /// The UID of the object that the step has already applied or deleted.
    pub written_uid: Option<String>,
}

/// A request to the API server. Its path is known only once the server has said where it keeps the kind.
pub struct ResourceRequest {
    pub operation: ResourceOperation,
    pub(super) is_owned: bool,
    pub(super) field_manager: Option<String>,
    /// The object to apply, as JSON.
    pub body: Bytes,
}

/// A [`ResourceTarget`] with expressions in its name and its namespace.
#[derive(Debug)]
pub(super) struct TargetTemplate {
    api_version: String,
    pub kind: String,
    name: SegmentTemplate,
    namespace: Option<SegmentTemplate>,
}

/// A name or a namespace, with the path of its field.
#[derive(Debug)]
struct SegmentTemplate {
    template: Template,
    path: String,
}

impl SegmentTemplate {
    fn compile(source: &str, path: String) -> Result<Self, InvalidSpec> {
        if !source.contains("${{") {
            check_segment(source, &path).map_err(|problem| InvalidSpec::new(&path, problem))?;
        }
        Ok(Self { template: Template::compile(source, &path)?, path })
    }

    fn fill(&self, scope: &Scope) -> Result<String, Cause> {
        let checked = match self.template.json(scope)? {
            Value::String(text) => check_segment(&text, &self.path).map(|()| text),
            Value::Number(number) => Ok(number.to_string()),
            other => match json::as_large_integer(&other) {
                Some(digits) => check_segment(digits, &self.path).map(|()| digits.to_owned()),
                None => {
                    Err(format!("the value must be a string, but is {}", text::excerpt(&json::to_string(&other), 64)))
                }
            },
        };
        checked.map_err(|problem| Cause::new(Reason::InvalidResource, format!("{}: {problem}", self.path)))
    }
}

/// Kubernetes' rule for all names. An empty one would address every object of its kind. The stricter rules of most kinds
/// are left to the API server, apart from white space, with which a delete would quietly find nothing.
fn check_segment(name: &str, path: &str) -> Result<(), String> {
    if path.ends_with(".namespace") && (!crate::api::marks::is_name(name) || name.contains('.') || name.len() > 63) {
        return Err(format!(
            "{:?} is not a name; a namespace has lower-case letters, digits and hyphens",
            text::excerpt(name, 64)
        ));
    }
    let is_refused = |c: char| matches!(c, '/' | '%') || c.is_control();
    if matches!(name, "" | "." | "..") || name.len() > NAME_BYTES || name.contains(is_refused) || name.trim() != name {
        let rule = "a name has 1 to 253 characters, no / or %, and no space around it";
        return Err(format!("{:?} is not a name; {rule}", &name[..name.floor_char_boundary(64)]));
    }
    Ok(())
}

impl TargetTemplate {
    pub fn of_ref(written: &ResourceRef, path: &str) -> Result<Self, InvalidSpec> {
        Self::compile(written, path, path)
    }

    pub fn of_manifest(manifest: &Value, path: &str) -> Result<Self, InvalidSpec> {
        let text = |field: &str| match field.split('.').fold(manifest, |value, key| &value[key]) {
            Value::String(text) => Ok(Some(text.clone())),
            Value::Null => Ok(None),
            _ => Err(InvalidSpec::new(&format!("{path}.{field}"), "this must be a string; put it in quotes")),
        };
        let needed =
            |field, cure| text(field)?.ok_or_else(|| InvalidSpec::new(path, format!("{field} is missing{cure}")));
        let name_cure = if manifest["kind"] == "List" {
            "; a step applies one object, so give each item of the list a step"
        } else {
            "; for a name that differs in each run, put ${{ execution.name }} in it"
        };
        let written = ResourceRef {
            api_version: needed("apiVersion", "")?,
            kind: needed("kind", "")?,
            name: needed("metadata.name", name_cure)?,
            namespace: text("metadata.namespace")?,
        };
        Self::compile(&written, path, &format!("{path}.metadata"))
    }

    /// `names_path` is the path of what holds the name and the namespace.
    fn compile(written: &ResourceRef, path: &str, names_path: &str) -> Result<Self, InvalidSpec> {
        let ResourceRef { api_version, kind, name, namespace } = written;
        let is_version = api_version == "v1"
            || api_version
                .split_once('/')
                .is_some_and(|(group, version)| marks::is_name(group) && marks::is_name(version));
        let is_kind = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        for (field, source, is_valid, example) in
            [("apiVersion", api_version, is_version, "v1 or apps/v1"), ("kind", kind, is_kind, "ConfigMap")]
        {
            let problem = match is_valid {
                true => continue,
                false if source.contains("${{") => {
                    "this cannot hold an expression; give each kind a step with when".into()
                }
                false => format!("this must be written as in a manifest, such as {example}"),
            };
            return Err(InvalidSpec::new(&format!("{path}.{field}"), problem));
        }
        let segment = |source, field| SegmentTemplate::compile(source, format!("{names_path}.{field}"));
        Ok(Self {
            api_version: api_version.clone(),
            kind: kind.clone(),
            name: segment(name, "name")?,
            namespace: namespace.as_deref().map(|namespace| segment(namespace, "namespace")).transpose()?,
        })
    }

    pub fn is_secret(&self) -> bool {
        self.api_version == "v1" && self.kind == "Secret"
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        [&self.name].into_iter().chain(&self.namespace).flat_map(|segment| segment.template.exprs())
    }

    pub fn fill(&self, scope: &Scope) -> Result<ResourceTarget, Cause> {
        Ok(ResourceTarget {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.name.fill(scope)?,
            namespace: self.namespace.as_ref().map(|namespace| namespace.fill(scope)).transpose()?,
        })
    }
}

impl ResourceTarget {
    /// Where the API server lists the kinds of this `apiVersion`.
    pub fn discovery_path(&self) -> String {
        format!("/{}/{}", if self.api_version.contains('/') { "apis" } else { "api" }, self.api_version)
    }

    /// `others` are the kinds that its `apiVersion` does have.
    pub(super) fn kind_missing<'a>(&self, others: impl Iterator<Item = &'a str>) -> Cause {
        let Self { api_version, kind, .. } = self;
        let suggestion = text::did_you_mean(kind, others);
        Cause::new(Reason::KindMissing, format!("the cluster has no kind {kind} in {api_version}{suggestion}"))
    }
}

impl ResourceRequest {
    /// The path and the query, given what [`ResourceTarget::discovery_path`] lists.
    pub fn locate(&mut self, listed: &[APIResource]) -> Result<String, Cause> {
        let ResourceOperation { action, target, home, is_cluster_scoped, .. } = &mut self.operation;
        // A subresource, such as `serviceaccounts/token`, is listed with a kind too.
        let kinds = listed.iter().filter(|resource| !resource.name.contains('/'));
        let resource = kinds.clone().find(|resource| resource.kind == target.kind);
        let resource = resource.ok_or_else(|| target.kind_missing(kinds.map(|resource| resource.kind.as_str())))?;
        let verb = if *action == ResourceAction::Apply { "patch" } else { action.word() };
        if !resource.verbs.iter().any(|offered| offered == verb) {
            let message = format!("the API server cannot {} the kind {}", action.word(), target.kind);
            return Err(Cause::new(Reason::InvalidResource, message));
        }
        *is_cluster_scoped = !resource.namespaced;
        let escaped = |segment: &str| utf8_percent_encode(segment, ESCAPED).to_string();
        let mut path = target.discovery_path();
        if resource.namespaced {
            path += &format!("/namespaces/{}", escaped(target.namespace.as_ref().unwrap_or(home)));
        } else if target.namespace.is_some() || self.is_owned {
            let field = if self.is_owned { "owned" } else { "the namespace" };
            let message = format!("the kind {} is in no namespace; leave out {field}", target.kind);
            return Err(Cause::new(Reason::InvalidResource, message));
        }
        path += &format!("/{}/{}", escaped(&resource.name), escaped(&target.name));
        if let Some(manager) = &self.field_manager {
            path += &format!("?fieldManager={}&force=true&fieldValidation=Strict", escaped(manager));
        } else if *action == ResourceAction::Delete {
            // As with kubectl. Otherwise the pods of a Job would stay behind.
            path += "?propagationPolicy=Background";
        }
        Ok(path)
    }
}

/// The body is left out, since it may be a Secret.
impl fmt::Debug for ResourceRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.operation.fmt(formatter)
    }
}

impl fmt::Display for ResourceTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        write!(formatter, "{} {namespace}{}", self.kind, self.name)
    }
}

impl ResourceOperation {
    /// How messages name it, such as `apply ConfigMap settings`.
    pub fn describe(&self) -> String {
        format!("{} {}", self.action.word(), self.target)
    }

    /// The name by which the API server knows the service account.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.home, self.account)
    }
}
