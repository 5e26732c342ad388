//! Puts a stored object into words and pictures. Pure: the time is given.

mod advice;
mod explanation;
mod graph;

use self::explanation::{paint, painted};
pub use self::{
    advice::waking_helps,
    explanation::{execution, pack},
    graph::{changes, live, mermaid},
};
