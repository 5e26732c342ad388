//! The web console: pages that are rendered on the server, and the forms that change work.
//!
//! The console has no rights of its own. Each request is a [`visit::Visit`] with its visitor's credentials. Single objects are
//! read and changed with those. Lists come from watches that visitors share (`feeds`), and each visitor's right to list
//! is checked with the API server first. The words on the pages come from `view`, and the changes from `actions`.

mod bulk;
mod changes;
mod feeds;
mod guard;
mod layout;
mod links;
mod pages;
mod parts;
mod problem;
mod rights;
mod rows;
mod selection;
mod sign_in;
mod tasks;
mod visit;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware,
    response::{IntoResponse, Redirect},
    routing::{MethodRouter, get, post},
};
use http::header;
use tokio::time::timeout;
use url::Url;

pub use self::sign_in::SignIn;
use self::{
    feeds::FeedSet,
    layout::{HtmlPage, Section},
    problem::PageProblem,
    rights::RightsCache,
    tasks::BulkTasks,
    visit::{SentForm, Visit},
};
use crate::{
    actions::ClusterClient,
    api::{ExecutionTemplate, PackReconcile, StepPolicy, Webhook},
};

/// How long a page may take. It is more than the history is given, so that a page can do without that.
const PAGE_TIMEOUT: Duration = Duration::from_secs(14);
/// A bulk action's form names each object that it is for.
const MAX_FORM_BYTES: usize = 4 << 20;
/// Anyone may send this form.
const MAX_SIGN_IN_BYTES: usize = 32 << 10;

/// What the console is started with.
pub struct ConsoleConfig {
    /// With visitors' tokens, its client has no credentials.
    pub cluster: ClusterClient,
    pub sign_in: SignIn,
    pub port: u16,
    pub public_url: Option<Url>,
}

/// What all requests share.
pub struct Console {
    config: ConsoleConfig,
    rights: RightsCache,
    feeds: FeedSet,
    tasks: BulkTasks,
}

impl Console {
    pub fn new(config: ConsoleConfig) -> Self {
        Self { config, rights: RightsCache::default(), feeds: FeedSet::default(), tasks: BulkTasks::default() }
    }
}

pub fn routes(console: Arc<Console>) -> Router {
    use Section::{Catalogs, Overview, Policies, Runs, Templates, Webhooks};
    use pages::objects;
    let asset = |type_, text: &'static str| get(move || async move { ([(header::CONTENT_TYPE, type_)], text) });
    Router::new()
        .route("/", page(Overview, pages::overview::show))
        .route("/runs", page(Runs, pages::runs::show))
        .route("/namespaces/{namespace}/runs/{name}", page(Runs, pages::run::show))
        .route("/namespaces/{namespace}/runs/{name}/logs", page(Runs, pages::logs::show))
        .route("/namespaces/{namespace}/runs/{name}/{action}", form(Runs, changes::change_run))
        .route("/bulk/{action}", page(Runs, pages::bulk::preview).merge(form(Runs, bulk::start)))
        .route("/tasks/{name}", page(Runs, pages::bulk::progress))
        .route("/tasks/{name}/stop", form(Runs, bulk::stop))
        .route("/templates", page(Templates, objects::list::<ExecutionTemplate>))
        .route("/namespaces/{namespace}/templates/{name}", page(Templates, pages::template::show))
        .route("/namespaces/{namespace}/templates/{name}/start", form(Templates, changes::start_run))
        .route("/catalogs", page(Catalogs, objects::list::<PackReconcile>))
        .route("/namespaces/{namespace}/catalogs/{name}", page(Catalogs, pages::catalog::show))
        .route("/namespaces/{namespace}/catalogs/{name}/{action}", form(Catalogs, changes::change_catalog))
        .route("/policies", page(Policies, objects::list::<StepPolicy>))
        .route("/namespaces/{namespace}/policies/{name}", page(Policies, pages::policy::show))
        .route("/webhooks", page(Webhooks, objects::list::<Webhook>))
        .route("/namespaces/{namespace}/webhooks/{name}", page(Webhooks, pages::webhook::show))
        .route("/sign-in", get(sign_in::show).post(sign_in::submit).layer(DefaultBodyLimit::max(MAX_SIGN_IN_BYTES)))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(async || PageProblem::no_such_page())
        .method_not_allowed_fallback(async || PageProblem::no_such_page())
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(middleware::from_fn_with_state(console.clone(), guard::check))
        // The kubelet asks by the pod's address, which is no host that the guard knows.
        .route("/healthz", get(async || "ok"))
        .with_state(console)
}

/// The route for a page. Whatever goes wrong, the visitor gets the frame and a message.
fn page<F>(section: Section, show: fn(Arc<Visit>) -> F) -> MethodRouter<Arc<Console>>
where
    F: Future<Output = Result<HtmlPage, PageProblem>> + Send + 'static,
{
    get(move |visit: Visit| async move {
        let visit = Arc::new(visit);
        let shown = timeout(PAGE_TIMEOUT, show(visit.clone())).await.unwrap_or_else(|_| Err(PageProblem::too_slow()));
        // Someone who may not look everywhere is taken to their own namespace, with a URL that says so.
        if shown.as_ref().is_err_and(PageProblem::is_forbidden)
            && let Some(url) = visit.in_own_namespace()
        {
            return Redirect::to(&url).into_response();
        }
        layout::respond(Some(&visit), section, shown.unwrap_or_else(|problem| problem.into_page(Some(&visit))))
    })
}

/// The route for a form. `change` returns the URL of the page that shows the result.
fn form<F>(section: Section, change: fn(Arc<Visit>, SentForm) -> F) -> MethodRouter<Arc<Console>>
where
    F: Future<Output = Result<String, PageProblem>> + Send + 'static,
{
    post(move |visit: Visit, sent: SentForm| async move {
        let visit = Arc::new(visit);
        match change(visit.clone(), sent).await {
            Ok(url) => Redirect::to(&url).into_response(),
            Err(problem) => layout::respond(Some(&visit), section, problem.into_page(Some(&visit)).still()),
        }
    })
}
