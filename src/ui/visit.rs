//! One request of a visitor who has signed in: who they are, what they ask for, and what they have sent.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Request},
    response::{IntoResponse, Redirect, Response},
};
use bytes::Bytes;
use http::{StatusCode, request::Parts};
use jiff::Timestamp;
use kube::Api;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::{Console, PageProblem, SignIn, links, rows::FeedRow, sign_in::VisitorCredentials};
use crate::{
    actions::ClusterClient,
    api::marks,
    engine::{form, json},
    runtime::{Kind, Stored, Unopened},
    server::form_body,
};

/// An API server that takes longer than this to say who a visitor is counts as out of reach.
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(8);
/// How the names of the controls begin that come from a user's schema. A bare name such as `action` would hide the
/// property of the same name of its form.
pub const FIELD_PREFIX: &str = "field.";

/// A request, with the credentials to answer it with.
pub struct Visit {
    pub console: Arc<Console>,
    pub credentials: VisitorCredentials,
    pub user: Option<String>,
    /// From the path or from the query. Without one, the page is about all namespaces.
    pub namespace: Option<String>,
    /// The name in the path, and the action in it. Each is empty if the route has none.
    pub name: String,
    pub action: String,
    pub path: String,
    /// The terms of the query, apart from the namespace and those that are empty.
    pub terms: Vec<(String, String)>,
    pub now: Timestamp,
}

/// The fields of a form that has been sent.
pub struct SentForm(Map<String, Value>);

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Response> {
        // This is where signing in leads back to, so it cannot be a form's URL.
        let url =
            parts.uri.path_and_query().filter(|_| parts.method.is_safe()).map_or("/", |url| url.as_str()).to_owned();
        let Some(mut credentials) = console.credentials(&parts.headers) else {
            // A page that is open stays, and shows the message.
            let is_opening = parts.method.is_safe() && !parts.headers.contains_key("x-refresh");
            return Err(match is_opening {
                true => Redirect::to(&links::sign_in(&url)).into_response(),
                false => PageProblem::signed_out().into_response(),
            });
        };
        let in_path = Path::<HashMap<String, String>>::from_request_parts(parts, console).await;
        let mut in_path = in_path.map_err(|_| PageProblem::no_such_page().into_response())?.0;
        let mut terms =
            Vec::from_iter(form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned());
        terms.retain(|(_, value)| !value.trim().is_empty());
        let in_query =
            terms.extract_if(.., |(term, _)| term == "namespace").last().map(|(_, name)| name.trim().to_lowercase());
        let (namespace, name) = (in_path.remove("namespace").or(in_query), in_path.remove("name"));
        // Both go into the paths of requests to the API server.
        if let Some(wrong) = namespace.iter().chain(&name).find(|name| !marks::is_name(name)) {
            let message =
                format!("{wrong:?} cannot be a name, which has lower-case letters, digits, hyphens and dots.");
            return Err(PageProblem::new(StatusCode::NOT_FOUND, "There is no such page", message).into_response());
        }
        if let Some(namespace) = &namespace {
            credentials.cluster.namespace.clone_from(namespace);
        }
        let user = match timeout(IDENTIFY_TIMEOUT, console.rights.name(&credentials)).await {
            Ok(user) => user.map_err(PageProblem::from),
            Err(_) => Err(PageProblem::too_slow()),
        };
        Ok(Self {
            user: user.map_err(|problem| problem.respond_at(console, &url))?,
            console: console.clone(),
            credentials,
            namespace,
            name: name.unwrap_or_default(),
            action: in_path.remove("action").unwrap_or_default(),
            path: parts.uri.path().to_owned(),
            terms,
            now: Timestamp::now(),
        })
    }
}

impl Visit {
    pub fn cluster(&self) -> &ClusterClient {
        &self.credentials.cluster
    }

    pub fn scope(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn term(&self, name: &str) -> Option<&str> {
        self.terms.iter().find(|(term, _)| term == name).map(|(_, value)| value.as_str())
    }

    /// A URL within this visit's namespace.
    pub fn link<'a>(&self, path: &str, terms: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
        links::scoped(path, self.scope(), terms)
    }

    /// This visit's terms, without those of these names.
    pub fn terms_without<'a>(&'a self, left_out: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.terms
            .iter()
            .map(|(term, value)| (term.as_str(), value.as_str()))
            .filter(|(term, _)| !left_out.contains(term))
    }

    /// Whether the visitor may do this to the object in the path, or in its namespace. It decides only which buttons are
    /// offered, since the change itself is made with their credentials.
    pub async fn may<K: Kind>(&self, verb: &str) -> Result<bool, PageProblem> {
        let name = Some(self.name.as_str()).filter(|name| !name.is_empty() && verb != "create");
        self.may_in::<K>(verb, self.scope(), name).await
    }

    pub async fn may_in<K: Kind>(
        &self,
        verb: &str,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<bool, PageProblem> {
        Ok(self.console.rights.may::<K>(&self.credentials, verb, namespace, name).await?)
    }

    /// All objects of a kind in this visit's namespace, if the visitor may list them.
    pub async fn list<R: FeedRow>(&self) -> Result<Vec<Arc<R>>, PageProblem> {
        if !self.may_in::<R::Object>("list", self.scope(), None).await? {
            let (who, kind) = (self.user.as_deref().unwrap_or("You"), <R::Object as kube::Resource>::plural(&()));
            return Err(PageProblem::forbidden(format!(
                "{who} may not list {kind} in {}.",
                links::place(self.scope())
            )));
        }
        self.console.feeds.rows(self.cluster(), self.scope()).await
    }

    /// Reads the object in the path.
    pub async fn get<K: Kind>(&self) -> Result<Arc<K>, PageProblem> {
        let api = Api::<Stored<K>>::namespaced(self.cluster().client.clone(), &self.cluster().namespace);
        let stored = api.get(&self.name).await.map_err(|error| self.cluster().explain(error))?;
        stored.open().map_err(|unopened| {
            let problem = if let Unopened::Undecodable(object) = &unopened { object.problem.as_str() } else { "it" };
            PageProblem::refused(format!("this version of redrive cannot read {problem}"))
        })
    }

    /// The URL of this page in the visitor's own namespace, if it is about all namespaces and such a one is known.
    pub fn in_own_namespace(&self) -> Option<String> {
        let of_account =
            self.user.as_ref().and_then(|user| user.strip_prefix("system:serviceaccount:")?.split_once(':'));
        let own = match self.console.config.sign_in {
            SignIn::OneTimeLinks(_) => self.cluster().namespace.as_str(),
            SignIn::VisitorTokens => of_account?.0,
        };
        self.namespace.is_none().then(|| links::scoped(&self.path, Some(own), self.terms_without(&[])))
    }
}

impl<S: Send + Sync> FromRequest<S> for SentForm {
    type Rejection = PageProblem;

    async fn from_request(request: Request, state: &S) -> Result<Self, PageProblem> {
        let body =
            Bytes::from_request(request, state).await.map_err(|error| PageProblem::refused(error.body_text()))?;
        form_body::parse(&body).map(Self).map_err(|error| PageProblem::refused(error.message))
    }
}

impl SentForm {
    /// A field that is absent is empty.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn filled(&self, name: &str) -> Option<&str> {
        Some(self.text(name).trim()).filter(|text| !text.is_empty())
    }

    /// The values of a field that may be sent several times.
    pub fn all(&self, name: &str) -> Vec<String> {
        let values = self.0.get(name).into_iter().flat_map(form::texts);
        values.filter(|value| !value.is_empty()).map(str::to_owned).collect()
    }

    /// The JSON in a field, unless that is empty or null. `label` is what the form calls the field.
    pub fn json(&self, name: &str, label: &str) -> Result<Option<Value>, PageProblem> {
        let parsed = self.filled(name).map(|text| json::parse(text.as_bytes())).transpose();
        let refuse = |error| {
            PageProblem::refused(format!("{label} is not JSON ({error}). Text needs its quotes, as in \"ok\"."))
        };
        Ok(parsed.map_err(refuse)?.filter(|value| !value.is_null()))
    }

    /// The fields that come from a user's schema, by their own names.
    pub fn schema_fields(&self) -> Map<String, Value> {
        self.0
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(FIELD_PREFIX)?.to_owned(), value.clone())))
            .collect()
    }
}
