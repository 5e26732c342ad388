//! What reaches the terminal. Text from the cluster passes through [`clean`], so it cannot carry an escape sequence.

use std::{
    fmt::Display,
    io::{self, Read, Write},
    path::Path,
};

use comfy_table::{Table, presets::NOTHING};
use console::style;
use jiff::Timestamp;
use serde::Serialize;

use crate::api::text;

/// More than etcd stores of any object, and than most bundles of manifests take.
const INPUT_BYTES: u64 = 16 << 20;

/// One line that says what went wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub fn of(problem: impl Display) -> Self {
        Self(problem.to_string())
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }
}

pub fn clean(text: &str) -> String {
    text::excerpt(text, 2048)
}

pub fn print(text: &str) -> Result<(), Error> {
    match writeln!(io::stdout(), "{}", text.strip_suffix('\n').unwrap_or(text)) {
        // Whoever read only the start has what they wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::of(error)),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<(), Error> {
    let json = serde_json::to_string_pretty(value).map_err(Error::of)?;
    // JSON lets these control characters stand as they are, and some terminals obey them.
    let escape = |c: char| if ('\x7f'..='\u{9f}').contains(&c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    print(&json.chars().map(escape).collect::<String>())
}

/// A line on standard error.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{text}");
}

pub fn error(problem: &impl Display) {
    note(&format!("{} {}", style("error:").for_stderr().red().bold(), clean(&problem.to_string())));
}

pub fn warn(problem: &impl Display) {
    note(&format!("{} {}", style("warning:").for_stderr().yellow().bold(), clean(&problem.to_string())));
}

/// Columns as kubectl sets them.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header.to_vec());
    table.add_rows(rows.into_iter().map(|row| Vec::from_iter(row.iter().map(|cell| clean(cell)))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

/// The time between two moments, in its two largest units at most.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    let millis = to.duration_since(from).as_millis().max(0);
    let (s, m, h, d) = (millis / 1000, millis / 60_000, millis / 3_600_000, millis / 86_400_000);
    match s {
        0 => format!("{millis}ms"),
        1..120 => format!("{s}s"),
        120..7200 => format!("{m}m"),
        7200..172_800 => format!("{h}h{}m", m % 60),
        _ => format!("{d}d{}h", h % 24),
    }
}

/// The text of a file, or of standard input for `-`.
pub fn read(path: &Path) -> Result<String, Error> {
    let read = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(INPUT_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > INPUT_BYTES {
            return Err(io::Error::other("it is larger than 16 MiB"));
        }
        String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
    };
    let text = read().map_err(|error| Error::of(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
