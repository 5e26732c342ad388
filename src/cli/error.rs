//! The ways in which a command can fail. Each is shown as one line that says what went wrong and what to do about it.

use std::io;

use super::{
    access::{ClusterError, InvalidName},
    action::Obstacle,
    input::InputError,
    logs::LogsError,
    reload::ReloadError,
    retry::RetryError,
    run::ParamError,
    skip::SkipError,
};
use crate::{operator, runtime::AppendError};

/// Why a command, or its work on one object, failed.
#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Param(#[from] ParamError),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Retry(#[from] RetryError),
    #[error(transparent)]
    Reload(#[from] ReloadError),
    #[error(transparent)]
    Skip(#[from] SkipError),
    #[error(transparent)]
    Logs(#[from] LogsError),
    #[error(transparent)]
    Append(AppendError),
    #[error(transparent)]
    Operator(Box<operator::OperatorError>),
    #[error("the operator takes its flags after its name, and its cluster from KUBECONFIG")]
    ClusterFlagsForOperator,
    #[error("metadata.namespace: {0}")]
    InvalidNamespace(InvalidName),
    #[error("{0}; choose another with --name")]
    NameTaken(String),
    #[error("--data is not JSON ({0}); text needs its quotes, as in '\"ok\"'")]
    DataNotJson(serde_json::Error),
    #[error("there is no object to check; folders within a folder are not read")]
    NothingToValidate,
    #[error("no case has {0:?} in its name")]
    NoSuchCase(String),
    #[error("only an Execution has steps to draw")]
    NoStepsToDraw,
    #[error("this version of redrive cannot read {0}")]
    Undecodable(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error("the Execution was deleted")]
    Deleted,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Yaml(#[from] serde_saphyr::SerializeError),
    #[error(transparent)]
    Http(#[from] http::Error),
    #[error("{0}")]
    Random(getrandom::Error),
}
