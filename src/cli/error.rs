//! The ways in which a command can fail. Each is shown as one line that says what went wrong and what to do about it.

use std::io;

use super::{access::InvalidName, input::InputError, reload::ReloadError, ui::UiError};
use crate::{
    actions::{ActionError, ClusterError, HistoryUnavailable, ParamError, logs::LogsError},
    history::InvalidQuery,
    operator,
};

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
    Action(#[from] ActionError),
    #[error(transparent)]
    History(#[from] HistoryUnavailable),
    #[error(transparent)]
    Reload(#[from] ReloadError),
    #[error(transparent)]
    Query(#[from] InvalidQuery),
    #[error(transparent)]
    Logs(#[from] LogsError),
    #[error(transparent)]
    Ui(#[from] UiError),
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
    #[error("--output is not JSON ({0}); text needs its quotes, as in '\"ok\"'")]
    OutputNotJson(serde_json::Error),
    #[error("there is no object to check; folders within a folder are not read")]
    NothingToValidate,
    #[error("no case has {0:?} in its name")]
    NoSuchCase(String),
    #[error("only an Execution has steps to draw")]
    NoStepsToDraw,
    #[error("the Execution was deleted")]
    Deleted,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Yaml(#[from] serde_saphyr::SerializeError),
    #[error("{0}")]
    Random(getrandom::Error),
}
