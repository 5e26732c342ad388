//! The frame around every page: the navigation, the choice of a namespace, and who is signed in.

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{parts, visit::Visit};

/// The parts of the console, in the order of the navigation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Overview,
    Runs,
    Templates,
    Catalogs,
    Policies,
    Webhooks,
}

/// A page without its frame.
pub struct HtmlPage {
    pub title: String,
    pub body: Markup,
    pub status: StatusCode,
    pub updates: PageUpdates,
    /// Namespaces to suggest.
    pub namespaces: Vec<String>,
}

/// Whether and from where a page that is open keeps itself up to date.
pub enum PageUpdates {
    Never,
    FromOwnUrl,
    /// This URL also says which object, or which version of it, was opened.
    From(String),
}

impl Section {
    const ALL: [Self; 6] =
        [Self::Overview, Self::Runs, Self::Templates, Self::Catalogs, Self::Policies, Self::Webhooks];

    pub fn path(self) -> &'static str {
        ["/", "/runs", "/templates", "/catalogs", "/policies", "/webhooks"][self as usize]
    }

    pub fn title(self) -> String {
        format!("{self:?}")
    }
}

impl HtmlPage {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self {
            title: title.into(),
            body,
            status: StatusCode::OK,
            updates: PageUpdates::FromOwnUrl,
            namespaces: Vec::new(),
        }
    }

    pub fn still(self) -> Self {
        Self { updates: PageUpdates::Never, ..self }
    }

    pub fn updated_from(self, url: String) -> Self {
        Self { updates: PageUpdates::From(url), ..self }
    }

    /// `namespaces` must be in order.
    pub fn suggesting<'a>(self, namespaces: impl Iterator<Item = &'a String>) -> Self {
        let mut namespaces = Vec::from_iter(namespaces);
        namespaces.dedup();
        Self { namespaces: namespaces.into_iter().take(500).cloned().collect(), ..self }
    }
}

/// Without a visit, there is nothing to navigate.
pub fn respond(visit: Option<&Visit>, section: Section, page: HtmlPage) -> Response {
    let live_url = match &page.updates {
        PageUpdates::Never => None,
        PageUpdates::FromOwnUrl => Some(""),
        PageUpdates::From(url) => Some(url.as_str()),
    };
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · redrive" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script defer src="/console.js" {}
            }
            body {
                a.skip href="#page" { "Skip to the content" }
                (PreEscaped(include_str!("icons.svg")))
                header.top {
                    a.brand href="/" { img src="/icon.svg" alt="" width="24" height="24"; "redrive" }
                    @if let Some(visit) = visit { (navigation(visit, section, &page.namespaces)) }
                }
                div #banner role="alert" hidden {}
                main #page data-live=[live_url] { (page.body) }
                div #toast role="status" {}
            }
        }
    };
    (page.status, Html(document.into_string())).into_response()
}

fn navigation(visit: &Visit, current: Section, namespaces: &[String]) -> Markup {
    html! {
        nav aria-label="Sections" {
            @for section in Section::ALL {
                a href=(visit.link(section.path(), [])) aria-current=[(section == current).then_some("page")] { (section.title()) }
            }
        }
        form.scope action=(current.path()) {
            @if visit.path == current.path() {
                @for (term, value) in visit.terms_without(&["continue"]) { input type="hidden" name=(term) value=(value); }
            }
            input type="search" name="namespace" value=[visit.scope()] placeholder="All namespaces" aria-label="Namespace"
                list="namespaces" autocomplete="off" autocapitalize="off" spellcheck="false";
            datalist #namespaces { @for namespace in namespaces { option value=(namespace) {} } }
            button aria-label="Show this namespace" { (parts::icon("arrow")) }
        }
        button.account popovertarget="account" aria-label="Your account" { (parts::icon("user")) }
        div #account.dialog popover {
            h2 { "Signed in as" }
            p { code { (visit.user.as_deref().unwrap_or("a user that the cluster does not name")) } }
            p.hint { "You can see and do here what this user can with kubectl, on " (visit.cluster().server) "." }
            @if visit.credentials.is_from_cookie { (parts::form("/sign-out", html! { button { "Sign out" } })) }
        }
    }
}
