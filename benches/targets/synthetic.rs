//! A bucket that is only numbers, for sizes at which a real store would be all that is measured.

use std::{
    collections::HashMap,
    fmt::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::serve;

const ETAG: &str = "\"9dd4e461268c8034f5c8564e155c67a6\"";
const PAGE: usize = 1000;

pub struct Synthetic {
    pub url: String,
    pub keys: Arc<AtomicUsize>,
    _server: AbortOnDropHandle<()>,
}

impl Synthetic {
    pub async fn start(keys: usize) -> Self {
        let keys = Arc::new(AtomicUsize::new(keys));
        let shared = keys.clone();
        let answer = move |request: Request| async move { answer(&request, shared.load(Ordering::Relaxed)) };
        let (url, server) = serve(Router::new().fallback(answer)).await;
        Self { url, keys, _server: server }
    }
}

fn answer(request: &Request, keys: usize) -> Response {
    if request.method() == http::Method::HEAD {
        return ([("etag", ETAG), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")], "x").into_response();
    }
    let query: HashMap<_, _> = url::form_urlencoded::parse(request.uri().query().unwrap().as_bytes()).collect();
    let after = query.get("continuation-token").or(query.get("start-after"));
    let first = after.map_or(0, |key| key.parse::<usize>().unwrap() + 1);
    let end = keys.min(first + PAGE);
    let mut page = format!("<ListBucketResult><IsTruncated>{}</IsTruncated>", end < keys);
    if end < keys {
        write!(page, "<NextContinuationToken>{}</NextContinuationToken>", end - 1).unwrap();
    }
    for key in first..end {
        let time = "<LastModified>2026-01-01T00:00:00.000Z</LastModified>";
        write!(page, "<Contents><Key>{key:07}</Key>{time}<ETag>{ETAG}</ETag><Size>1</Size></Contents>").unwrap();
    }
    (page + "</ListBucketResult>").into_response()
}
