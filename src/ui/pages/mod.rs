//! The pages, one to a file, and beside them the larger parts that several pages have.

pub mod bulk;
pub mod catalog;
pub mod logs;
pub mod objects;
pub mod overview;
pub mod policy;
pub mod run;
pub mod runs;
pub mod start_form;
pub mod template;
pub mod webhook;

mod advice;
mod graph;
mod outcomes;
mod run_forms;
mod steps;
