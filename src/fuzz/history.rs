//! Searches of the history.

use super::NOW;
use crate::history::{MAX_PAGE, RunQuery};

/// The query string of a search for runs. The link to the next page repeats it, so it must survive being encoded.
pub fn query(bytes: &[u8]) -> bool {
    let parse = |bytes: &[u8]| {
        let terms = Vec::from_iter(form_urlencoded::parse(bytes));
        RunQuery::parse(terms.iter().map(|(term, value)| (&**term, &**value)), NOW)
    };
    let Ok(query) = parse(bytes) else { return false };
    let again = parse(query.encode().as_bytes()).expect("an encoded query is valid");
    assert_eq!(format!("{again:?}"), format!("{query:?}"));
    assert!((1..=MAX_PAGE).contains(&query.page_size()));
    query.matches()(&Default::default());
    true
}

/// A label selector, as the one term of a search.
pub fn labels(bytes: &[u8]) -> bool {
    query(format!("labelSelector={}", String::from_iter(form_urlencoded::byte_serialize(bytes))).as_bytes())
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::simulate::seeded(2000))]

    #[test]
    fn no_search_panics_or_changes_when_it_is_encoded(
        terms in r"(&(name|search|phase|since|param|continue|limit|objects)=([=_+.é1a-]|%[0-9A-F]{2}|failed|true|7d|5_a_|2026-03-01T00:00:00Z|[0-9]{1,12}){0,4}){0,3}",
    ) {
        query(terms.as_bytes());
    }

    #[test]
    fn no_label_selector_panics_or_changes_when_it_is_encoded(
        selector in r"!?[ab]([ab,=!() ./é-]|!=| in \(| notin \(|[ab,]{0,3}\)){0,6}",
    ) {
        labels(selector.as_bytes());
    }
}
