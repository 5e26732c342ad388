//! `redrive validate`: checks manifests as the API server and the operator would, with neither.

use std::{fs, path::PathBuf, process::ExitCode};

use console::style;
use serde::Serialize;

use super::{
    manifest::{self, Finding, Severity},
    output::{self, Error, Output, clean},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Files, folders of them, or - for standard input. Objects of other API groups are skipped
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Report {
    checked: usize,
    skipped: usize,
    findings: Vec<InFile>,
    unreadable: Vec<String>,
}

#[derive(Serialize)]
struct InFile {
    file: String,
    #[serde(flatten)]
    finding: Finding,
}

pub fn run(args: &Args) -> Result<ExitCode, Error> {
    let mut report = Report::default();
    for path in args.paths.iter().flat_map(files) {
        let documents = manifest::read(&path).inspect_err(output::error);
        for document in documents.map_err(|error| report.unreadable.push(error.to_string())).unwrap_or_default() {
            *if document.is_ours() { &mut report.checked } else { &mut report.skipped } += 1;
            let file = path.display().to_string();
            report.findings.extend(document.check().into_iter().map(|finding| InFile { file: file.clone(), finding }));
        }
    }
    if report.checked + report.skipped + report.unreadable.len() == 0 {
        return Err(Error::of("there is no object to check; folders within a folder are not read"));
    }
    let errors = report.findings.iter().filter(|found| found.finding.severity == Severity::Error).count();
    if args.output.is_json() {
        output::print_json(&report)?;
    } else if report.checked + report.skipped > 0 {
        for InFile { file, finding } in &report.findings {
            let severity =
                if finding.severity == Severity::Error { style("error").red() } else { style("warning").yellow() };
            output::print(&format!(
                "{}:{}: {}: {}",
                clean(file),
                finding.line,
                severity.bold(),
                clean(&finding.to_string())
            ))?;
        }
        let (Report { checked, skipped, .. }, warnings) = (&report, report.findings.len() - errors);
        output::print(&format!("checked: {checked}, skipped: {skipped}, errors: {errors}, warnings: {warnings}"))?;
    }
    Ok(if errors + report.unreadable.len() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Of a folder, the files that `kubectl apply -f` would take.
fn files(path: &PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.clone()] };
    let is_manifest = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    };
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_manifest).collect();
    files.sort();
    files
}
