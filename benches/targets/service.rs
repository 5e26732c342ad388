//! The user's service on loopback, and the Executions that call it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, Router, routing::get};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::serve;

pub const HANG: Duration = Duration::from_secs(11);

pub struct Service {
    pub url: String,
    /// How many calls have come, and when the last one did.
    pub calls: Arc<watch::Sender<(usize, Instant)>>,
    _server: AbortOnDropHandle<()>,
}

impl Service {
    /// `/` answers at once, and `/hang` after [`HANG`].
    pub async fn start() -> Self {
        let calls = Arc::new(watch::Sender::new((0, Instant::now())));
        let answer = |delay: Option<Duration>| {
            let calls = calls.clone();
            get(move || async move {
                calls.send_modify(|(count, last)| (*count, *last) = (*count + 1, Instant::now()));
                if let Some(delay) = delay {
                    tokio::time::sleep(delay).await;
                }
                Json(json!({"done": false}))
            })
        };
        let (url, server) = serve(Router::new().route("/", answer(None)).route("/hang", answer(Some(HANG)))).await;
        Self { url, calls, _server: server }
    }

    pub fn count(&self) -> usize {
        self.calls.borrow().0
    }

    /// The spec of so many calls in a row. With three, it is the healthy Execution.
    pub fn chain(&self, length: usize) -> Value {
        let step = |number: usize| {
            let needs = Vec::from_iter(number.checked_sub(1).map(|before| format!("s{before}")));
            json!({"name": format!("s{number}"), "needs": needs, "http": {"url": self.url}})
        };
        json!({"steps": Vec::from_iter((0..length).map(step))})
    }

    /// The same, with its progress stored at most once a second.
    pub fn chain_with_checkpoints(&self, length: usize) -> Value {
        let mut spec = self.chain(length);
        spec["checkpointEvery"] = "1s".into();
        spec
    }

    /// Three calls, of which the second polls `path` in vain and as often as it may. With 0 it is never given up on.
    pub fn blocked(&self, path: &str, max_noops: u32) -> Value {
        let mut spec = self.chain(3);
        spec["steps"][1]["http"] = json!({"url": format!("{}{path}", self.url), "until": "response.body.done"});
        spec["backoff"] = json!({"pollInterval": "100ms", "maxBackoff": "100ms"});
        spec["giveUp"] = json!({"maxNoops": max_noops, "maxStall": 0});
        spec
    }
}
