//! Reads the result of a Job with `job.output` from its container's log.

use std::{io, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};

use super::api::JobApi;
use crate::{
    api::JobOutput,
    engine::steps::job::PrintedResult,
    runtime::{LogError, PodLog},
};

/// A node may be out of reach for a moment. These are the seconds between the tries.
const PAUSES: [u64; 6] = [1, 2, 4, 8, 15, 30];
const TIMEOUT: Duration = Duration::from_secs(30);
/// The kubelet counts each 16 KiB of a long line as a line, and the last lines may be empty.
const TAIL_LINES: i64 = 64;

/// The Job has succeeded, and must not run again because its log is not to be had. So this does not fail for that, but
/// returns a result that says so. It fails only if the API server itself is out of reach, which says nothing of the log.
pub async fn read_result(
    api: &JobApi,
    job: &str,
    pod: &str,
    container: &str,
    source: JobOutput,
) -> kube::Result<PrintedResult> {
    let pods = Api::namespaced(api.client.clone(), &api.namespace);
    let mut pauses = PAUSES.into_iter();
    loop {
        let error = match tokio::time::timeout(TIMEOUT, read(&pods, pod, container, source)).await {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(error)) => error,
            Err(_) => LogError::Broken(io::ErrorKind::TimedOut.into()),
        };
        let is_final = match &error {
            LogError::Request(kube::Error::Api(status)) => matches!(status.code, 400 | 403 | 404),
            LogError::Request(_) | LogError::Broken(_) => false,
            LogError::Complaint(_) => true,
        };
        api.pods(job).await?;
        match pauses.next().filter(|_| !is_final) {
            Some(seconds) => tokio::time::sleep(Duration::from_secs(seconds)).await,
            None => return Ok(PrintedResult::unreadable(source, error.to_string())),
        }
    }
}

async fn read(pods: &Api<Pod>, pod: &str, container: &str, source: JobOutput) -> Result<PrintedResult, LogError> {
    if source == JobOutput::LastLine {
        let result = read_lines(pods, pod, container, source, Some(TAIL_LINES)).await?;
        // If they are all empty, the line that counts is further back.
        if !result.is_blank() {
            return Ok(result);
        }
    }
    read_lines(pods, pod, container, source, None).await
}

async fn read_lines(
    pods: &Api<Pod>,
    pod: &str,
    container: &str,
    source: JobOutput,
    tail_lines: Option<i64>,
) -> Result<PrintedResult, LogError> {
    let params = LogParams { container: Some(container.to_owned()), tail_lines, ..LogParams::default() };
    let mut log = PodLog::open(pods, pod, params).await?;
    let mut result = PrintedResult::new(source);
    while !result.is_settled()
        && let Some(piece) = log.next().await?
    {
        result.push(&piece.bytes, piece.at.is_some());
    }
    Ok(result)
}
