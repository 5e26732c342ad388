//! Reads a container's log line by line, in bounded memory.
//!
//! The log is always asked for with timestamps. When the kubelet cannot read a log, it may still answer 200, and write
//! its complaint where the log should be. Only the missing timestamp tells that apart from what a container has printed.

use std::{io, pin::Pin};

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};

use super::client;
use crate::api::text;

const PIECE_BYTES: u64 = 16 * 1024;

/// A log that is being read.
pub struct PodLog {
    reader: Pin<Box<dyn AsyncBufRead + Send>>,
    is_inside_line: bool,
}

/// A line with its line break, or a piece of a long line.
pub struct LogPiece {
    /// When the line was printed. Only the first piece of a line has this.
    pub at: Option<Timestamp>,
    pub bytes: Vec<u8>,
}

/// Why a log could not be read.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("{}", client::describe(.0))]
    Request(#[from] kube::Error),
    #[error("{0}")]
    Broken(#[from] io::Error),
    #[error("the node says: {0}")]
    Complaint(String),
}

impl PodLog {
    pub async fn open(pods: &Api<Pod>, name: &str, params: LogParams) -> Result<Self, LogError> {
        let reader = pods.log_stream(name, &LogParams { timestamps: true, ..params }).await?;
        Ok(Self { reader: Box::pin(reader), is_inside_line: false })
    }

    pub async fn next(&mut self) -> Result<Option<LogPiece>, LogError> {
        let mut bytes = Vec::new();
        if (&mut self.reader).take(PIECE_BYTES).read_until(b'\n', &mut bytes).await? == 0 {
            return Ok(None);
        }
        if std::mem::replace(&mut self.is_inside_line, !bytes.ends_with(b"\n")) {
            return Ok(Some(LogPiece { at: None, bytes }));
        }
        let space = bytes.iter().position(|byte| *byte == b' ');
        match space.and_then(|space| Some((str::from_utf8(&bytes[..space]).ok()?.parse().ok()?, space))) {
            Some((at, space)) => Ok(Some(LogPiece { at: Some(at), bytes: bytes.split_off(space + 1) })),
            None => Err(LogError::Complaint(text::excerpt(String::from_utf8_lossy(&bytes).trim(), 200))),
        }
    }
}
