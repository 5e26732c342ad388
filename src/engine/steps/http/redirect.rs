//! Which redirects are followed, and what becomes of the request on the way.

use http::{HeaderMap, Method, StatusCode, header};
use url::Url;

use super::{HttpRequest, request::without_credentials};

/// What a response's redirect has led to.
#[derive(Debug, PartialEq)]
pub enum Redirect {
    /// The response is the step's answer.
    None,
    /// The request has been turned into the one to send next.
    Followed {
        /// Whether the server may have done what was asked, and now points to the result.
        may_have_acted: bool,
        /// What the step's message says, if the method has changed.
        note: Option<String>,
    },
    /// Following it would do the wrong thing, for this reason. The step fails.
    Refused(String),
}

impl HttpRequest {
    pub fn redirect(&mut self, status: StatusCode, headers: &HeaderMap) -> Redirect {
        let status = status.as_u16();
        if !matches!(status, 301 | 302 | 303 | 307 | 308) || !self.follows_redirects {
            return Redirect::None;
        }
        let location = headers.get(header::LOCATION).and_then(|location| str::from_utf8(location.as_bytes()).ok());
        let location = location.and_then(|location| self.url.join(location).ok());
        let Some(location) = location.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Redirect::None;
        };
        let shown = self.mask.excerpt(&without_credentials(&location), 160);
        let is_post = self.method == Method::POST;
        if is_post && (status == 301 || (status == 302 && is_same_resource_elsewhere(&self.url, &location))) {
            return Redirect::Refused(format!(
                "the endpoint has moved to {shown}, and following that would turn the POST into a GET; \
                put the new location in http.url"
            ));
        }
        let becomes_get = (status == 302 && is_post) || (status == 303 && self.method != Method::HEAD);
        let is_other_origin = location.origin() != self.url.origin();
        if is_other_origin && self.body_holds_secret && !becomes_get {
            return Redirect::Refused(format!(
                "it redirects to {shown}, and a body that holds a Secret is not sent to another origin; \
                if you trust the new location, put it in http.url"
            ));
        }

        let may_have_acted = matches!(status, 302 | 303) && !self.method.is_safe();
        let note = (becomes_get && self.method != Method::GET)
            .then(|| format!("a {status} redirect turned the {} into a GET of {shown}", self.method));
        if becomes_get {
            self.method = Method::GET;
            self.body = None;
            self.body_holds_secret = false;
            self.headers.remove(header::CONTENT_TYPE);
        }
        if is_other_origin {
            self.drop_credentials();
        }
        self.url = location;
        Redirect::Followed { may_have_acted, note }
    }

    fn drop_credentials(&mut self) {
        let standard = [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE, header::HOST];
        let secret = self.headers.iter().filter(|(_, value)| value.is_sensitive()).map(|(name, _)| name.clone());
        for name in Vec::from_iter(secret).into_iter().chain(standard) {
            self.headers.remove(name);
        }
    }
}

/// Whether `to` differs from `from` only in its origin or a trailing slash. A server that answers a POST so has not
/// looked at it. A form that has been processed leads to another path, or back to the very same one.
fn is_same_resource_elsewhere(from: &Url, to: &Url) -> bool {
    let is_respelled = from.origin() != to.origin() || from.path() != to.path();
    is_respelled && from.path().trim_end_matches('/') == to.path().trim_end_matches('/')
}
