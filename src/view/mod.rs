//! Turns stored objects into words and pictures: what is stuck, why it is, the graph of its steps, and what to do.
//!
//! Everything here is pure. The caller supplies the objects and the current time, so the command line and any other
//! front end can share it.

mod advice;
mod commands;
mod cure;
mod diagram;
mod explanation;
mod graph;
mod outdated;
mod standing;
mod stuck;
mod summary;
mod text;

pub use self::{
    advice::{Advice, Offer},
    commands::CommandBuilder,
    cure::Cure,
    diagram::{Diagram, DiagramBox, diagram},
    explanation::{Explanation, explain_execution, explain_pack, explain_webhook},
    graph::{live_tree, mermaid, step_log_lines},
    mentions::is_output_read,
    outdated::outdated_steps,
    standing::{pack_cause, trigger_pause, webhook_cause, webhook_phase},
    stuck::{GroupCure, RECENT_FAILURES, StuckGroup, StuckGrouper, StuckReport, recent_failures},
    summary::{ObjectSummary, WorkKind},
    text::{clean, elapsed},
};
use crate::engine::mentions;
