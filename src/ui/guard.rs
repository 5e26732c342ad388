//! What every request must pass, and the headers that every answer gets.
//!
//! Another site can have a visitor's browser send requests here, in two ways. It can point its own name at this address,
//! which the check of `Host` stops. And it can submit a form, which is stopped because a browser says where a request
//! comes from, in headers that no page can set.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use url::{Host, Url};

use super::{Console, PageProblem};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub async fn check(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(request.headers(), request.method().is_safe(), console.config.public_url.as_ref())
    {
        Some(problem) => problem.into_response(),
        None => next.run(request).await,
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::CACHE_CONTROL, "no-store"),
        // With no referrer at all, a browser would not name a form's origin either.
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(headers: &HeaderMap, is_safe: bool, public_url: Option<&Url>) -> Option<PageProblem> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let asked = text("host").and_then(|host| Url::parse(&format!("http://{host}")).ok());
    let is_ours = |asked: &Url| match asked.host() {
        host if public_url.is_some_and(|url| url.host() == host) => true,
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    let Some(asked) = asked.filter(is_ours) else {
        let message = "Open it as localhost, or name this host in --public-url (the chart's console.publicUrl).";
        return Some(PageProblem::new(
            StatusCode::MISDIRECTED_REQUEST,
            "The console is not served under this name",
            message,
        ));
    };
    // A browser sends `Sec-Fetch-Site` only over https and to localhost.
    let is_from_own_page = match (text("sec-fetch-site"), text("origin").and_then(|origin| Url::parse(origin).ok())) {
        (Some(site), _) => site == "same-origin",
        (None, origin) => origin.is_some_and(|origin| {
            [Some(&asked), public_url].iter().flatten().any(|own| own.origin() == origin.origin())
        }),
    };
    let message = "The request did not come from one of the console's own pages, so nothing was changed.";
    (!is_safe && !is_from_own_page)
        .then(|| PageProblem::new(StatusCode::FORBIDDEN, "That request was refused", message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_hosts_are_served_and_only_our_own_pages_change_anything() {
        let public = Url::parse("https://redrive.example").unwrap();
        for (lines, is_safe, expected) in [
            ("host: localhost:8765", true, None),
            ("host: [::1]:1", true, None),
            ("host: Redrive.Example", true, None),
            ("host: other.example:8765", true, Some(421)),
            ("host: localhost.other.example", true, Some(421)),
            ("origin: http://localhost", true, Some(421)),
            ("host: localhost:8765", false, Some(403)),
            ("host: localhost:8765\nsec-fetch-site: same-origin", false, None),
            ("host: localhost:8765\nsec-fetch-site: same-site\norigin: http://localhost:8765", false, Some(403)),
            ("host: localhost:8765\norigin: http://localhost:8765", false, None),
            ("host: localhost:8765\norigin: http://localhost:3000", false, Some(403)),
            ("host: localhost:8765\norigin: null", false, Some(403)),
            ("host: redrive.example\norigin: https://redrive.example", false, None),
        ] {
            let pairs = lines.lines().map(|line| line.split_once(": ").unwrap());
            let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(refusal(&headers, is_safe, Some(&public)).map(|it| it.status.as_u16()), expected, "{lines}");
        }
    }
}
