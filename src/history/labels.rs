//! Reads a label selector, as kubectl's `-l` takes it. kube has the type, but nothing that parses it.

use std::{collections::BTreeSet, sync::LazyLock};

use kube::core::Expression;
use regex_lite::Regex;

/// One requirement, up to the comma after it.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"[A-Za-z0-9][-\w./]*";
    let forms = format!(
        r"!\s*(?<absent>{key})|(?<key>{key})(?:\s*(?<sign>==|=|!=)\s*(?<value>[-\w.]*)|\s+(?<word>in|notin)\s*\((?<values>[-\w.,\s]*)\))?"
    );
    Regex::new(&format!(r"^\s*(?:{forms})\s*(?:,\s*(?<more>\S)|$)")).expect("the pattern is valid")
});

/// The requirements of a selector, or `None` if the text is not one.
pub fn parse(mut text: &str) -> Option<Vec<Expression>> {
    let mut requirements = Vec::new();
    loop {
        let found = REQUIREMENT.captures(text)?;
        let part = |name| found.name(name).map(|part| part.as_str());
        let key = part("key").or(part("absent"))?.to_owned();
        let values = part("value").or(part("values")).unwrap_or_default();
        let values = BTreeSet::from_iter(values.split(',').map(|value| value.trim().to_owned()));
        requirements.push(match part("sign").or(part("word")) {
            Some("!=" | "notin") => Expression::NotIn(key, values),
            Some(_) => Expression::In(key, values),
            None if part("absent").is_some() => Expression::DoesNotExist(key),
            None => Expression::Exists(key),
        });
        match found.name("more") {
            Some(more) => text = &text[more.start()..],
            None => return Some(requirements),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectl_is_read_and_nothing_else() {
        let read = |text| parse(text).map(|all| Vec::from_iter(all.iter().map(ToString::to_string)).join(" & "));
        assert_eq!(
            read(" team = shop, redrive.dev/parent,!old , tier in (a, b),x!=,y notin (c)").unwrap(),
            "team in (shop) & redrive.dev/parent & !old & tier in (a,b) & x notin () & y notin (c)",
        );
        for wrong in ["", "a=b,", "a=b c", "a in b", "=b", "a='b'", "a>1", "!a=b"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
