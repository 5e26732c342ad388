//! Masks the values of Secrets in what a server answers. Servers often echo them, above all in errors, and what they
//! answer ends up in status.

use aho_corasick::{AhoCorasick, MatchKind};

use crate::engine::json::MASK;

/// Replaces each of a set of secret values with `***`.
#[derive(Clone)]
pub struct Redactor(Option<AhoCorasick>);

impl Redactor {
    pub fn new(values: Vec<String>) -> Self {
        let all: Vec<_> = values.iter().filter(|value| !value.is_empty()).collect();
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&all);
        Self((!all.is_empty()).then(|| build().expect("Secrets are far smaller than an automaton may be")))
    }

    /// Masks all values in one pass, so that a mask is never itself taken for a value.
    pub fn text(&self, text: String) -> String {
        let Some(secrets) = &self.0 else { return text };
        secrets.replace_all(&text, &vec![MASK; secrets.patterns_len()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_is_not_masked_again() {
        assert_eq!(Redactor::new(vec!["*".to_owned(); 16]).text("a*b".to_owned()), "a***b");
    }
}
