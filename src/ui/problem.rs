//! Why a page cannot be shown or a change was not made, as the visitor is told. No failure leaves a blank page.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use maud::html;

use super::{Console, HtmlPage, Section, SignIn, layout, links, parts, visit::Visit};
use crate::{
    actions::{ActionError, ClusterError, HistoryUnavailable, ParamError},
    api::text,
    history::InvalidQuery,
};

/// A heading, and a sentence on what to do.
#[derive(Clone, Debug)]
pub struct PageProblem {
    pub status: StatusCode,
    title: &'static str,
    pub message: String,
}

impl PageProblem {
    pub fn new(status: StatusCode, title: &'static str, message: impl AsRef<str>) -> Self {
        Self { status, title, message: text::excerpt(message.as_ref(), 2048) }
    }

    pub fn refused(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "That did not work", message)
    }

    pub fn forbidden(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "You do not have access to this", message)
    }

    pub fn disconnected(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The cluster is out of reach", message)
    }

    pub fn too_slow() -> Self {
        Self::disconnected("The API server did not answer in time.")
    }

    pub fn signed_out() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "You are signed out", "Sign in again to go on.")
    }

    pub fn no_such_page() -> Self {
        Self::new(StatusCode::NOT_FOUND, "There is no such page", "The link may have been cut off.")
    }

    /// A first list that is still arriving. The page fills in by itself.
    pub fn loading(count: usize) -> Self {
        Self::new(
            StatusCode::ACCEPTED,
            "Reading the cluster",
            format!("{count} objects so far. Later visits are quick."),
        )
    }

    pub fn is_forbidden(&self) -> bool {
        self.status == StatusCode::FORBIDDEN
    }

    pub fn into_page(self, visit: Option<&Visit>) -> HtmlPage {
        let url = visit.map_or("/".to_owned(), |visit| visit.link(&visit.path, visit.terms_without(&[])));
        self.page(visit.map(|visit| &*visit.console), &url, visit.is_some_and(|visit| visit.name.is_empty()))
    }

    /// The answer to a request whose visitor is not known.
    pub fn respond_at(self, console: &Console, url: &str) -> Response {
        layout::respond(None, Section::Overview, self.page(Some(console), url, false))
    }

    /// The script shows what `#problem` holds, in a form that has been refused or above a page that is out of date.
    fn page(self, console: Option<&Console>, url: &str, is_list: bool) -> HtmlPage {
        let has_kubeconfig = console.is_some_and(|console| matches!(console.config.sign_in, SignIn::OneTimeLinks(_)));
        let (status, is_passing) = (self.status, self.status.is_server_error() || self.status.is_success());
        let icon = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "lock",
            StatusCode::ACCEPTED => "running",
            _ => "blocked",
        };
        let body = html! {
            section.empty {
                (parts::icon(icon))
                div #problem {
                    h1 { (self.title) }
                    p {
                        (parts::sentence(&self.message))
                        @if status == StatusCode::UNAUTHORIZED && has_kubeconfig {
                            " Log in to the cluster, and start " code { "redrive ui" } " again."
                        } @else if status == StatusCode::UNAUTHORIZED {
                            " " a href=(links::sign_in(url)) { "Sign in again" } "."
                        }
                    }
                }
                @if is_passing {
                    p.hint { "This page keeps trying." }
                } @else if self.is_forbidden() && is_list {
                    p.hint { "Enter a namespace that you may use in the box at the top, or ask for the role " code { "view" } " here." }
                } @else if status != StatusCode::UNAUTHORIZED {
                    p { a.button href="/" { "Go to the overview" } }
                }
            }
        };
        HtmlPage { status, ..HtmlPage::new(self.title, body) }
    }
}

impl IntoResponse for PageProblem {
    fn into_response(self) -> Response {
        layout::respond(None, Section::Overview, self.into_page(None).still())
    }
}

impl From<ClusterError> for PageProblem {
    fn from(error: ClusterError) -> Self {
        let message = error.to_string();
        match error {
            ClusterError::Unauthorized { .. } => Self::new(
                StatusCode::UNAUTHORIZED,
                "Your token has expired, or was revoked",
                "The cluster no longer accepts it.",
            ),
            ClusterError::NotFound { .. } => {
                Self::new(StatusCode::NOT_FOUND, "It has been deleted, or never existed", message)
            }
            ClusterError::NoCrds { .. } => Self::new(StatusCode::NOT_FOUND, "redrive is not installed here", message),
            ClusterError::Refused { code: 403, .. } => Self::forbidden(message),
            ClusterError::Unreachable { .. } | ClusterError::Refused { code: 429 | 500.., .. } => {
                Self::disconnected(message)
            }
            _ => Self::refused(message),
        }
    }
}

impl From<ActionError> for PageProblem {
    fn from(error: ActionError) -> Self {
        match error {
            ActionError::Cluster(error) => error.into(),
            ActionError::Param(error) => error.into(),
            ActionError::AbsentWithoutHistory { history: HistoryUnavailable::NoToken(_), .. } => {
                Self::refused(error.to_string())
            }
            ActionError::AbsentWithoutHistory { .. } => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "It is not in the cluster, and the history is unavailable",
                error.to_string(),
            ),
            other => Self::refused(other.to_string()),
        }
    }
}

/// The command line's messages name its flag.
impl From<ParamError> for PageProblem {
    fn from(error: ParamError) -> Self {
        Self::refused(error.to_string().replacen("-p ", "The param ", 1))
    }
}

impl From<InvalidQuery> for PageProblem {
    fn from(error: InvalidQuery) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That search cannot be read", error.to_string())
    }
}
