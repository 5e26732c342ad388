//! `redrive validate`: checks manifests as the API server and the operator would, without needing either.

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use console::style;
use serde::Serialize;

use super::{
    error::CliError,
    input::InputError,
    manifest::{self, Finding, FindingSeverity},
    output::{self, OutputFlags},
};
use crate::view::clean;

/// The arguments of `redrive validate`.
#[derive(clap::Args)]
#[group(skip)]
pub struct ValidateArgs {
    /// Files, folders of them, or - for standard input. Objects of other API groups are skipped
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
}

/// The result for all files together. Its fields are those of `-o json`.
#[derive(Default, Serialize)]
struct ValidationReport {
    checked: usize,
    skipped: usize,
    findings: Vec<FindingInFile>,
    unreadable: Vec<String>,
}

/// A finding, with the file that it was found in.
#[derive(Serialize)]
struct FindingInFile {
    file: String,
    #[serde(flatten)]
    finding: Finding,
}

pub fn run(args: &ValidateArgs) -> Result<ExitCode, CliError> {
    let mut report = ValidationReport::default();
    for path in args.paths.iter().flat_map(|path| files(path)) {
        let documents = manifest::read(&path);
        if let Err(test @ InputError::NotManifestButTest(_)) = &documents {
            output::warn(test);
            report.skipped += 1;
            continue;
        }
        let documents = documents.inspect_err(output::error);
        for document in documents.map_err(|error| report.unreadable.push(error.to_string())).unwrap_or_default() {
            *if document.is_ours() { &mut report.checked } else { &mut report.skipped } += 1;
            let file = path.display().to_string();
            report
                .findings
                .extend(document.check().into_iter().map(|finding| FindingInFile { file: file.clone(), finding }));
        }
    }
    if report.checked + report.skipped + report.unreadable.len() == 0 {
        return Err(CliError::NothingToValidate);
    }
    let errors = report.findings.iter().filter(|found| found.finding.severity == FindingSeverity::Error).count();
    if args.output.is_json() {
        output::print_json(&report)?;
    } else if report.checked + report.skipped > 0 {
        for FindingInFile { file, finding } in &report.findings {
            let severity = if finding.severity == FindingSeverity::Error {
                style("error").red()
            } else {
                style("warning").yellow()
            };
            output::print(&format!(
                "{}:{}: {}: {}",
                clean(file),
                finding.line,
                severity.bold(),
                clean(&finding.to_string())
            ))?;
        }
        let ValidationReport { checked, skipped, .. } = &report;
        let warnings = report.findings.len() - errors;
        output::print(&format!("checked: {checked}, skipped: {skipped}, errors: {errors}, warnings: {warnings}"))?;
    }
    Ok(if errors + report.unreadable.len() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The path itself, or for a folder the files that `kubectl apply -f` would take from it.
pub fn files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let is_manifest = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    };
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_manifest).collect();
    files.sort();
    files
}
