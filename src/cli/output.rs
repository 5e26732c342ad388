//! Writes to the terminal: results on standard output, and notes, warnings and errors on standard error.
//!
//! Text from the cluster passes through [`clean`] first, so that it cannot carry an escape sequence.

use std::{
    fmt::Display,
    io::{self, Write},
};

use comfy_table::{Table, presets::NOTHING};
use console::style;
use serde::Serialize;

use super::error::CliError;
use crate::view::clean;

/// Whether a result is printed for a person or for a program.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

/// The `--output` flag, which most commands share.
#[derive(clap::Args)]
pub struct OutputFlags {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
}

impl OutputFlags {
    pub fn is_json(&self) -> bool {
        self.output == OutputFormat::Json
    }
}

pub fn print(text: &str) -> Result<(), CliError> {
    match writeln!(io::stdout(), "{}", text.strip_suffix('\n').unwrap_or(text)) {
        // A closed pipe is no failure: a reader such as `head` has all that it wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<(), CliError> {
    let json = serde_json::to_string_pretty(value)?;
    // JSON lets these control characters stand as they are, and some terminals obey them.
    let escape = |c: char| if ('\x7f'..='\u{9f}').contains(&c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    print(&json.chars().map(escape).collect::<String>())
}

/// Writes a line to standard error.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{text}");
}

pub fn error(problem: &impl Display) {
    note(&format!("{} {}", style("error:").for_stderr().red().bold(), clean(&problem.to_string())));
}

pub fn warn(problem: &impl Display) {
    note(&format!("{} {}", style("warning:").for_stderr().yellow().bold(), clean(&problem.to_string())));
}

/// Lays out columns as kubectl does.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header.to_vec());
    table.add_rows(rows.into_iter().map(|row| Vec::from_iter(row.iter().map(|cell| clean(cell)))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}
