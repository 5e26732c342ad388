//! How a test names a step, an item or an undo, in the Execution under test or in one of its children.

use std::fmt;

use serde::Deserialize;

use crate::api::{Execution, StepKey};

/// A name such as `ship`, `ship[2]`, `ship.undo` or `regions[1]/deploy`. Each part but the last is a `run` step. The
/// empty path stands for the Execution under test.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct WorkPath(Vec<PathPart>);

/// A step or an undo of one Execution, or one of its items.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathPart {
    step: String,
    item: Option<usize>,
}

impl WorkPath {
    /// The path of a step of `execution`, which is the child at this path.
    pub fn join(&self, execution: &Execution, key: StepKey) -> Self {
        let part = PathPart { step: execution.step(key.step).name.clone(), item: key.item };
        Self(self.0.iter().cloned().chain([part]).collect())
    }

    /// The path of the Execution that has the step, and the step.
    pub fn split_last(&self) -> Option<(Self, &PathPart)> {
        self.0.split_last().map(|(last, before)| (Self(before.to_vec()), last))
    }

    pub fn parts(&self) -> &[PathPart] {
        &self.0
    }

    /// Whether this names `other`. A part without an index names each item.
    pub fn covers(&self, other: &Self) -> bool {
        let covers = |(own, other): (&PathPart, &PathPart)| {
            own.step == other.step && (own.item.is_none() || own.item == other.item)
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(covers)
    }

    pub fn indexes(&self) -> usize {
        self.0.iter().filter(|part| part.item.is_some()).count()
    }
}

impl TryFrom<String> for WorkPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let part = |part: &str| {
            let Some((before, rest)) = part.split_once('[') else {
                return Some(PathPart { step: part.to_owned(), item: None });
            };
            let (index, after) = rest.split_once(']')?;
            Some(PathPart { step: format!("{before}{after}"), item: Some(index.parse().ok()?) })
        };
        let parts: Option<Vec<_>> = text.split('/').map(part).collect();
        parts.map(Self).ok_or_else(|| format!("{text:?} does not name an item; write its index from 0, as in ship[3]"))
    }
}

impl fmt::Display for PathPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.step)?;
        self.item.map_or(Ok(()), |index| write!(f, "[{index}]"))
    }
}

impl fmt::Display for WorkPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(PathPart::to_string)).join("/"))
    }
}
