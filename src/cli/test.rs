//! `redrive test`: reads test files and the manifests that they name, has `simulate` run each case, and prints the results.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use console::style;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    error::CliError,
    input::InputError,
    manifest::{self, Finding, Manifest},
    output::{self, OutputFlags},
    validate,
};
use crate::{
    api::StepPolicy,
    controllers::policy,
    engine::InvalidSpec,
    simulate::{self, TestSuite, Workflows},
    view::clean,
};

/// The arguments of `redrive test`.
#[derive(clap::Args)]
#[group(skip)]
pub struct TestArgs {
    /// Test files, folders with files named *.test.yaml, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Run only the cases that have this text in their names
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// Fail a case that is still busy after this many reconciles
    #[arg(long, value_name = "COUNT", default_value_t = 50_000)]
    max_reconciles: usize,
    #[command(flatten)]
    output: OutputFlags,
}

/// The result for all files together. Its fields are those of `-o json`.
#[derive(Default, Serialize)]
struct TestReport {
    passed: usize,
    failed: usize,
    cases: Vec<CaseReport>,
    /// Why files could not be used.
    errors: Vec<String>,
}

/// What came of one case. It has passed if it has no findings.
#[derive(Serialize)]
struct CaseReport {
    file: String,
    name: String,
    findings: Vec<Finding>,
}

pub fn run(args: &TestArgs) -> Result<ExitCode, CliError> {
    let mut report = TestReport::default();
    for path in &args.paths {
        let files = test_files(path);
        if files.is_empty() {
            report.add_error(&InputError::NoTests(path.clone()));
        }
        for file in files {
            match suites(&file) {
                Ok(suites) => suites.iter().try_for_each(|suite| report.run_suite(&file, suite, args))?,
                Err(error) => report.add_error(&error),
            }
        }
    }
    if report.cases.is_empty() && report.errors.is_empty() {
        return Err(CliError::NoSuchCase(args.case.clone().unwrap_or_default()));
    }
    if args.output.is_json() {
        output::print_json(&report)?;
    } else if !report.cases.is_empty() {
        output::print(&format!(
            "passed: {}, failed: {}, errors: {}",
            report.passed,
            report.failed,
            report.errors.len()
        ))?;
    }
    Ok(if report.failed + report.errors.len() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The path itself, or the test files of a folder.
fn test_files(path: &Path) -> Vec<PathBuf> {
    let is_test = |file: &PathBuf| file.with_extension("").extension().is_some_and(|ending| ending == "test");
    validate::files(path).into_iter().filter(|file| file == path || is_test(file)).collect()
}

/// One document of a test file, with the manifests that it names.
struct LoadedSuite {
    document: Manifest,
    suite: TestSuite,
    workflows: Workflows,
}

fn suites(path: &Path) -> Result<Vec<LoadedSuite>, InputError> {
    let mut suites = Vec::new();
    for document in manifest::read_documents(path)? {
        let invalid = |finding| InputError::Invalid { path: path.into(), finding };
        if document.value["kind"].is_string() {
            let problem = "this is a manifest; give the test that names it as its file";
            return Err(invalid(document.error(InvalidSpec::new("kind", problem))));
        }
        let suite: TestSuite = document.decode().map_err(invalid)?;
        if suite.cases.is_empty() {
            return Err(invalid(document.error(InvalidSpec::new("cases", "a test needs at least one case"))));
        }
        let mut workflows = Workflows::default();
        for file in [&suite.file].into_iter().chain(&suite.include) {
            add_manifests(&mut workflows, &path.with_file_name(file))?;
        }
        suites.push(LoadedSuite { document, suite, workflows });
    }
    if suites.is_empty() { Err(InputError::NoTests(path.into())) } else { Ok(suites) }
}

/// A manifest that a cluster would refuse is refused here too.
fn add_manifests(workflows: &mut Workflows, path: &Path) -> Result<(), InputError> {
    let invalid = |finding| InputError::Invalid { path: path.into(), finding };
    for manifest in manifest::read(path)? {
        if let Some(refusal) = manifest.refusals().into_iter().next() {
            return Err(invalid(refusal));
        }
        match manifest.kind() {
            Some("Execution") => workflows.add_execution(manifest.decode().map_err(invalid)?),
            Some("ExecutionTemplate") => {
                let added = workflows.add_template(manifest.decode().map_err(invalid)?);
                added.map_err(|fault| invalid(manifest.error(fault)))?;
            }
            Some("StepPolicy") => {
                let object: StepPolicy = manifest.decode().map_err(invalid)?;
                let retry_if = policy::check(&object.spec).map_err(|fault| invalid(manifest.error(fault)))?;
                let added = workflows.add_policy(object.name_any(), object.spec, retry_if);
                added.map_err(|fault| invalid(manifest.error(fault)))?;
            }
            _ => {}
        }
    }
    Ok(())
}

impl TestReport {
    fn add_error(&mut self, error: &InputError) {
        output::error(error);
        self.errors.push(error.to_string());
    }

    fn run_suite(&mut self, path: &Path, loaded: &LoadedSuite, args: &TestArgs) -> Result<(), CliError> {
        let wanted = args.case.as_deref().unwrap_or_default();
        for (position, case) in loaded.suite.cases.iter().enumerate().filter(|(_, case)| case.name.contains(wanted)) {
            let locate = |fault: InvalidSpec| loaded.document.error_within(&format!("cases[{position}]"), fault);
            let findings = Vec::from_iter(
                simulate::run_case(&loaded.workflows, case, args.max_reconciles).into_iter().map(locate),
            );
            *if findings.is_empty() { &mut self.passed } else { &mut self.failed } += 1;
            let case = CaseReport { file: path.display().to_string(), name: case.name.clone(), findings };
            if !args.output.is_json() {
                case.print()?;
            }
            self.cases.push(case);
        }
        Ok(())
    }
}

impl CaseReport {
    fn print(&self) -> Result<(), CliError> {
        let file = clean(&self.file);
        let verdict = if self.findings.is_empty() { style("ok  ").green() } else { style("FAIL").red().bold() };
        output::print(&format!("{verdict} {file}: {}", clean(&self.name)))?;
        let mut lines = self.findings.iter().map(|it| format!("     {file}:{}: {}", it.line, clean(&it.to_string())));
        lines.try_for_each(|line| output::print(&line))
    }
}
