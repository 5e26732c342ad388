//! The routes for Kubernetes and Prometheus: `/healthz`, `/readyz` and `/metrics`. They have a port of their own.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header};

use crate::telemetry::Metrics;

/// What the probe routes report.
pub struct Probes {
    pub metrics: Metrics,
    pub is_ready: AtomicBool,
}

pub fn routes(probes: Arc<Probes>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(probes)
}

async fn metrics(State(probes): State<Arc<Probes>>) -> Result<impl IntoResponse, StatusCode> {
    let text = probes.metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

async fn ready(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    match probes.is_ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n"),
    }
}
