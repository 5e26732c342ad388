//! `http.pages`: finds the next page in a response, and puts its place in a form that status can hold.
//!
//! What is stored is the page's path and query. A server often repeats a key from the first request in those. Such a
//! part is stored as [`SAME`], and is taken from the first page's URL again when the request is built.

use std::collections::HashSet;

use serde_json::{Map, Value};
use url::Url;

use super::{HttpResponse, SecretMask, escape, request::without_credentials};
use crate::{
    api::{Pages, Reason},
    engine::{Cause, Expr, InvalidSpec, Scope},
};

/// Stands for a path segment or a query value of the first page. A parsed URL never holds `<`.
const SAME: &str = "<same>";
/// Few servers take a longer URL.
const PLACE_BYTES: usize = 8 << 10;
const STARTS_AGAIN: &str = "the map has a null or empty value, and the others have not changed, so the listing would \
    start again; move the parameters that stay the same to http.query";

/// `http.pages`, compiled.
#[derive(Debug)]
pub struct Paging {
    pub next: Expr,
    max: u32,
    /// Whether the first page's URL may hold a Secret.
    has_secrets: bool,
}

/// The URLs that the place of the next page is relative to.
#[derive(Clone, Debug)]
pub struct PageUrls {
    pub first: Url,
    /// The one that gave this response, after any redirects.
    pub current: Url,
}

impl Paging {
    pub fn compile(pages: &Pages, has_secrets: bool, path: &str) -> Result<Self, InvalidSpec> {
        Ok(Self { next: Expr::compile(&pages.next, &format!("{path}.pages.next"))?, max: pages.max, has_secrets })
    }

    /// The place of the next page, if there is one. `pages_read` includes the page whose response is in `scope`.
    pub fn next_place(
        &self,
        scope: &Scope,
        urls: &PageUrls,
        response: &HttpResponse,
        pages_read: u32,
    ) -> Result<Option<String>, Cause> {
        let mask = &response.mask;
        let fail = |reason, problem: String| Cause::new(reason, self.next.invalid(problem).to_string());
        let next = match scope.json(&self.next).map_err(|error| response.cause_of(error))? {
            Value::Null => return Ok(None),
            Value::String(text) if text.is_empty() => return Ok(None),
            Value::Object(fields) if fields.values().all(is_blank) => return Ok(None),
            Value::Object(fields) if only_drops(&fields, &urls.current) => Err(STARTS_AGAIN.to_owned()),
            Value::String(text) => same_origin_url(&text, urls, mask),
            Value::Object(fields) => with_fields(&urls.first, fields),
            _ => {
                let problem = "the result must be a URL, a map of query parameters, or null at the end";
                return Err(fail(Reason::ExpressionFailed, problem.to_owned()));
            }
        };
        let next = next.map_err(|problem| fail(Reason::InvalidRequest, problem))?;
        if pages_read >= self.max {
            let is_same = next == urls.current;
            let advice =
                if is_same { "it gives the page that was just read" } else { "raise pages.max, or ask for less" };
            let problem = format!("there are more than {} pages; {advice}", self.max);
            return Err(fail(Reason::TooManyPages, problem));
        }
        let place = place_of(&next, self.has_secrets.then_some(&urls.first));
        if place.len() > PLACE_BYTES {
            return Err(fail(Reason::InvalidRequest, "the next page's URL is longer than 8 KiB".to_owned()));
        }
        if mask.finds_secret_in(&place) {
            let problem = "the next page's URL holds a Secret in a new place, and so cannot be stored; \
                give a map of only the query parameters that change";
            return Err(fail(Reason::InvalidRequest, problem.to_owned()));
        }
        Ok(Some(place))
    }
}

/// What follows the name of a call in messages, to say which page is meant. It is empty for the first.
pub fn label(pages_done: u32) -> String {
    if pages_done == 0 { String::new() } else { format!(" (page {})", pages_done.saturating_add(1)) }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}

/// Whether these parameters take something from the current page's, such as its cursor, and bring nothing new.
fn only_drops(fields: &Map<String, Value>, current: &Url) -> bool {
    let mut given = fields.clone();
    given.retain(|_, value| !is_blank(value));
    let current: HashSet<_> = current.query_pairs().collect();
    given.len() < fields.len()
        && escape::form(given)
            .is_ok_and(|given| form_urlencoded::parse(given.as_bytes()).all(|pair| current.contains(&pair)))
}

fn same_origin_url(text: &str, urls: &PageUrls, mask: &SecretMask) -> Result<Url, String> {
    // `abc123` and the base64 `ab/c=` would be valid relative URLs, but are surely cursors.
    let is_url =
        ["/", "./", "../"].iter().any(|start| text.starts_with(start)) || text.contains('?') || text.contains("://");
    if !is_url {
        let advice = "to send it as a query parameter, write {'cursor': …}, or begin a relative path with ./";
        return Err(format!("the result is not a URL; {advice}"));
    }
    let next = urls.current.join(text).map_err(|error| format!("the result is not a URL: {error}"))?;
    if next.origin() != urls.first.origin() {
        let shown = mask.excerpt(&without_credentials(&next), 160);
        return Err(format!("{shown} has another scheme, host or port than http.url, and so is not called"));
    }
    Ok(next)
}

/// `url` with these query parameters, in place of any that have the same names.
fn with_fields(url: &Url, fields: Map<String, Value>) -> Result<Url, String> {
    let is_kept = |pair: &&str| !fields.contains_key(&decoded(pair).0);
    let kept = Vec::from_iter(url.query().unwrap_or_default().split('&').filter(is_kept)).join("&");
    let mut next = url.clone();
    next.set_query(Some(&kept));
    escape::append_query(&mut next, &escape::form(fields).map_err(|problem| problem.to_string())?);
    Ok(next)
}

/// The name and the value of one `name=value` of a query.
fn decoded(pair: &str) -> (String, String) {
    form_urlencoded::parse(pair.as_bytes()).into_owned().next().unwrap_or_default()
}

/// The first `name=value` in the query of `url` that has the same name as `pair`.
fn namesake<'a>(url: &'a Url, pair: &str) -> Option<&'a str> {
    let name = decoded(pair).0;
    url.query()?.split('&').find(|other| decoded(other).0 == name)
}

/// The path and the query of `url`, with [`SAME`] for each part that it has in common with `first`.
fn place_of(url: &Url, first: Option<&Url>) -> String {
    let place = &url[url::Position::BeforePath..url::Position::AfterQuery];
    let Some(first) = first.filter(|_| place.len() <= PLACE_BYTES) else { return place.to_owned() };
    let plain = |segment| Vec::from_iter(percent_encoding::percent_decode_str(segment));
    let mut first_segments = first.path().split('/');
    let segments = url.path().split('/').map(|segment| {
        let is_same = first_segments.next().map(plain) == Some(plain(segment));
        if is_same && !segment.is_empty() { SAME } else { segment }
    });
    let path = Vec::from_iter(segments).join("/");
    let Some(query) = url.query() else { return path };
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if namesake(first, pair).map(decoded) == Some(decoded(pair)) => format!("{name}={SAME}"),
        _ => pair.to_owned(),
    });
    format!("{path}?{}", Vec::from_iter(pairs).join("&"))
}

/// Turns the URL of the first page into that of the page at `place`.
pub fn turn_to(url: &mut Url, place: &str) {
    let (path, query) = place.split_once('?').map_or((place, None), |(path, query)| (path, Some(query)));
    let mut first_segments = url.path().split('/');
    let segments = path.split('/').map(|segment| first_segments.next().filter(|_| segment == SAME).unwrap_or(segment));
    let path = Vec::from_iter(segments).join("/");
    let restored = |pair| str::ends_with(pair, SAME).then(|| namesake(url, pair)).flatten().unwrap_or(pair);
    let query = query.map(|query| Vec::from_iter(query.split('&').map(restored)).join("&"));
    url.set_path(&path);
    url.set_query(query.as_deref());
}

/// The targets of a `Link` header (RFC 8288) by their relation, in lower case. The first of each relation counts.
pub fn links(mut header: &str) -> Map<String, Value> {
    let mut links = Map::new();
    while let Some((target, rest)) = header.split_once('<').and_then(|(_, rest)| rest.split_once('>')) {
        let (mut parameters, after) = split_outside_quotes(rest, ',');
        header = after;
        while !parameters.is_empty() {
            let (parameter, others) = split_outside_quotes(parameters, ';');
            parameters = others;
            let Some((_, relations)) =
                parameter.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))
            else {
                continue;
            };
            // Each relation takes a copy of the target. Real links have one or two.
            for relation in relations.trim().trim_matches('"').split_whitespace().take(8) {
                links.entry(relation.to_ascii_lowercase()).or_insert_with(|| target.trim().into());
            }
            break;
        }
    }
    links
}

fn split_outside_quotes(text: &str, separator: char) -> (&str, &str) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_separator = |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == separator && !is_quoted
    };
    text.split_once(is_separator).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_link_header_is_read_by_relation() {
        let header =
            r#"<http://a/x?ids=1,2;3>; title="a, <b>; rel=\"up\""; REL="Next last",</p>;rel=prev, <z>; rel=next, <n>"#;
        let next = "http://a/x?ids=1,2;3";
        assert_eq!(Value::from(links(header)), json!({"next": next, "last": next, "prev": "/p"}));
        assert!(links("").is_empty() && links("<unclosed; rel=next").is_empty());
    }

    #[test]
    fn a_place_holds_nothing_of_the_first_url_and_follows_a_changed_secret() {
        let url = |text: &str| Url::parse(text).unwrap();
        let first = url("https://me:pw@host/feed/t0ken/items?key=a%20b&page=1");
        let place = place_of(&url("https://host/feed/t0ken/more?page=2&key=a+b&raw=%7e,"), Some(&first));
        assert_eq!(place, "/<same>/<same>/more?page=2&key=<same>&raw=%7e,");
        let mut rotated = url("https://me:pw@host/feed/new/items?key=c&page=1");
        turn_to(&mut rotated, &place);
        assert_eq!(rotated.as_str(), "https://me:pw@host/feed/new/more?page=2&key=c&raw=%7e,");
    }

    #[test]
    fn a_map_replaces_the_parameters_that_it_names() {
        let first = Url::parse("http://host/a?page=1&q=x%2Cy&drop=1").unwrap();
        let Value::Object(fields) = json!({"page": 2, "drop": null}) else { unreachable!() };
        assert_eq!(with_fields(&first, fields).unwrap().query(), Some("q=x%2Cy&page=2"));
    }
}
