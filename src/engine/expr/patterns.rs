//! The functions that take a regular expression. They charge the meter as they go, since their cost depends on the
//! pattern, and not only on the size of their arguments.

use cel::{
    ExecutionError,
    common::{
        types::{CelBool, CelInt, CelList, CelOptional, CelString},
        value::{CowVal, Val},
    },
};
use regex_lite::{Captures, Regex, RegexBuilder};

use super::meter::{NODE, WorkMeter};

/// The names of these functions.
pub const NAMES: [&str; 5] = ["matches", "find", "findAll", "regex.extract", "regex.replace"];

/// Why one of these functions gave no value.
#[derive(Debug, thiserror::Error)]
enum PatternError {
    #[error("its arguments are of the wrong number or type; the text and the pattern must be strings")]
    Arguments,
    #[error("{0}")]
    Syntax(regex_lite::Error),
    #[error("the pattern may have at most one group")]
    TooManyGroups,
    #[error("in the replacement, a backslash must be followed by another, or by the number of a group")]
    Replacement,
    #[error("the meter is exhausted")]
    Exhausted,
}

/// A compiled pattern, and the text to search.
struct PatternSearch<'a> {
    meter: &'a WorkMeter,
    regex: Regex,
    /// What it may cost to search one byte.
    cost: usize,
    text: &'a str,
}

/// `args` are the name of the function, and then its receiver, if it has one, and its arguments.
pub fn call(meter: &WorkMeter, args: &[CowVal]) -> Result<Box<dyn Val>, ExecutionError> {
    let string = |at: usize| args.get(at)?.downcast_ref::<CelString>().map(CelString::inner);
    let limit = |at: usize| match args.get(at..)? {
        [] => Some(usize::MAX),
        [count] => count.downcast_ref::<CelInt>().map(|count| usize::try_from(*count.inner()).unwrap_or(usize::MAX)),
        _ => None,
    };
    let name = string(0).unwrap_or_default();
    let run = || -> Result<Box<dyn Val>, PatternError> {
        let (text, pattern) = string(1).zip(string(2)).ok_or(PatternError::Arguments)?;
        let search = PatternSearch::new(meter, pattern, text)?;
        Ok(match (name, args.len()) {
            ("matches", 3) => Box::new(CelBool::from(search.regex.is_match(text))),
            ("find", 3) => owned(search.regex.find(text).map_or("", |found| found.as_str())),
            ("findAll", _) => {
                let found = search.all(limit(3).ok_or(PatternError::Arguments)?).map(|found| Ok(owned(&found?[0])));
                Box::new(CelList::from(found.collect::<Result<Vec<_>, _>>()?))
            }
            ("regex.extract", 3) => {
                Box::new(search.extract()?.map(owned).map_or_else(CelOptional::none, CelOptional::of))
            }
            ("regex.replace", _) => {
                let (replacement, limit) = string(3).zip(limit(4)).ok_or(PatternError::Arguments)?;
                Box::new(CelString::from(search.replace(replacement, limit)?))
            }
            _ => return Err(PatternError::Arguments),
        })
    };
    run().map_err(|problem| ExecutionError::function_error(name, problem))
}

/// Why `pattern` does not parse. It is not compiled, since that is costly, so every other pattern is merely too large.
pub fn syntax_problem(pattern: &str) -> Option<String> {
    let error = |pattern| RegexBuilder::new(pattern).size_limit(0).build().err();
    error(pattern).filter(|own| Some(own) != error("a").as_ref()).map(|error| error.to_string())
}

fn owned(text: &str) -> Box<dyn Val> {
    Box::new(CelString::from(text.to_owned()))
}

impl<'a> PatternSearch<'a> {
    /// Compiles under a growing limit, and pays for each try: that is how to learn a pattern's size. It also pays for
    /// one search of the text.
    fn new(meter: &'a WorkMeter, pattern: &str, text: &'a str) -> Result<Self, PatternError> {
        let mut problem = PatternError::Exhausted;
        for limit in [1 << 10, 8 << 10, 64 << 10, 512 << 10] {
            let cost = limit >> 8;
            meter.afford(limit + pattern.len() * NODE + text.len() * cost).ok_or(PatternError::Exhausted)?;
            match RegexBuilder::new(pattern).size_limit(limit).build() {
                Ok(regex) => return Ok(Self { meter, regex, cost, text }),
                Err(error) => problem = PatternError::Syntax(error),
            }
        }
        Err(problem)
    }

    /// The first matches. Finding each may take a search of all the text that is left, so each pays for that.
    fn all(&self, limit: usize) -> impl Iterator<Item = Result<Captures<'a>, PatternError>> {
        self.regex.captures_iter(self.text).take(limit).map(|found| {
            let left = self.text.len() - found.get(0).map_or(0, |whole| whole.start());
            self.meter.afford(NODE * found.len() + left * self.cost).map(|()| found).ok_or(PatternError::Exhausted)
        })
    }

    fn extract(&self) -> Result<Option<&'a str>, PatternError> {
        let group =
            Some(self.regex.captures_len() - 1).filter(|groups| *groups <= 1).ok_or(PatternError::TooManyGroups)?;
        Ok(self.regex.captures(self.text).and_then(|found| found.get(group)).map(|group| group.as_str()))
    }

    fn replace(&self, replacement: &str, limit: usize) -> Result<String, PatternError> {
        let mut replaced = String::new();
        let mut copied = 0;
        for found in self.all(limit) {
            let found = found?;
            let whole = found.get(0).map_or(0..0, |whole| whole.range());
            self.meter.afford(replacement.len() * (1 + whole.len())).ok_or(PatternError::Exhausted)?;
            replaced += &self.text[copied..whole.start];
            copied = whole.end;
            let mut rest = replacement;
            while let Some((plain, escaped)) = rest.split_once('\\') {
                replaced += plain;
                replaced += match escaped.chars().next().map(|next| (next, next.to_digit(10))) {
                    Some(('\\', _)) => "\\",
                    Some((_, Some(group))) if (group as usize) < found.len() => {
                        found.get(group as usize).map_or("", |group| group.as_str())
                    }
                    _ => return Err(PatternError::Replacement),
                };
                rest = &escaped[1..];
            }
            replaced += rest;
        }
        Ok(replaced + &self.text[copied..])
    }
}
