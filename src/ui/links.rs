//! The console's URLs. Each view has one, which holds all that the view depends on.

use super::Section;

/// A path with these terms, apart from those that are empty.
pub fn with_terms<'a>(path: &str, terms: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let terms = terms.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(terms).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

/// The same, for one namespace or for all.
pub fn scoped<'a>(path: &str, namespace: Option<&str>, terms: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let terms = Vec::from_iter(terms);
    with_terms(path, [("namespace", namespace.unwrap_or_default())].into_iter().chain(terms.iter().copied()))
}

/// The page of one object. A name from an annotation may be any text, and must stay one segment.
pub fn object(section: Section, namespace: &str, name: &str) -> String {
    let name = String::from_iter(form_urlencoded::byte_serialize(name.as_bytes()));
    format!("/namespaces/{namespace}{}/{name}", section.path())
}

pub fn run(namespace: &str, name: &str) -> String {
    object(Section::Runs, namespace, name)
}

/// The page of one run, and not of a later one with its name.
pub fn exact_run(namespace: &str, name: &str, uid: &str) -> String {
    with_terms(&run(namespace, name), [("uid", uid)])
}

/// The list of the runs that have a label.
pub fn labelled_runs(namespace: &str, label: &str, value: &str) -> String {
    scoped("/runs", Some(namespace), [("labelSelector", format!("{label}={value}").as_str())])
}

pub fn sign_in(next: &str) -> String {
    with_terms("/sign-in", [("next", if next == "/" { "" } else { next })])
}

/// `url` if it is a path of this console, and otherwise the overview. A browser reads `//` and `/\` as another host.
pub fn local(url: &str) -> &str {
    let is_plain = url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && url.starts_with('/') && !url.starts_with("//") { url } else { "/" }
}

/// A namespace or all, in words.
pub fn place(namespace: Option<&str>) -> String {
    namespace.map_or("all namespaces".to_owned(), |namespace| format!("the namespace {namespace}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_to_no_other_site() {
        assert_eq!(local("/runs?search=a%20b"), "/runs?search=a%20b");
        for other in ["", "https://other.example", "//other.example", "/\\other.example", "/\t/other.example"] {
            assert_eq!(local(other), "/", "{other}");
        }
    }
}
