//! Reads the files that commands are given, up to a size limit.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::manifest::Finding;

/// This is more than etcd stores of any object, and more than most bundles of manifests take.
const MAX_INPUT_BYTES: u64 = 16 << 20;

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot read {0}: it is larger than 16 MiB")]
    TooLarge(PathBuf),
    #[error("cannot read {0}: it is not UTF-8 text")]
    NotText(PathBuf),
    #[error("{path} is not YAML: {problem}")]
    NotYaml { path: PathBuf, problem: String },
    #[error("{path}:{line}: this is not a Kubernetes object: it has no kind")]
    NoKind { path: PathBuf, line: u64 },
    #[error("{0} is for `redrive test`, and kubectl would refuse it; keep tests in a folder of their own")]
    NotManifestButTest(PathBuf),
    #[error("{0} holds no test; in a folder, only the files named *.test.yaml are read, and no folders within it")]
    NoTests(PathBuf),
    #[error(
        "{path} must hold one Execution, and holds {count}; apply it with kubectl, and start a template with --template"
    )]
    NotOneExecution { path: PathBuf, count: usize },
    #[error("{path}:{line}: {finding}", line = finding.line)]
    Invalid { path: PathBuf, finding: Finding },
}

/// The text of a file, or of standard input if the path is `-`.
pub fn read(path: &Path) -> Result<String, InputError> {
    let unreadable = |error| InputError::Unreadable(path.into(), error);
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(InputError::TooLarge(path.into()));
    }
    let text = String::from_utf8(bytes).map_err(|_| InputError::NotText(path.into()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// An argument itself, the text of the file for `@FILE`, or that of standard input for `-`.
pub fn text_or_file(argument: &str) -> Result<String, InputError> {
    let path = argument.strip_prefix('@').or((argument == "-").then_some(argument));
    path.map_or(Ok(argument.to_owned()), |path| read(Path::new(path)))
}
