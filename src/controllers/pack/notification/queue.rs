//! Reads notifications from an SQS queue, in a task beside the passes.
//!
//! A message is deleted only once the rows of its keys are stored. After a failure or a crash the queue hands it out
//! again, and looking at a key twice is harmless.

use std::{collections::BTreeSet, sync::Arc, task::Waker, time::Duration};

use futures::future::try_join_all;
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{body::MAX_KEYS, keys, mark_indexed, owe_pass};
use crate::{
    api::{BackoffConfig, PackReason, PackReconcile, PackReconcileSpec, QueueProblem, REQUESTED_AT, SqsQueue, text},
    connect::sqs::{MESSAGES_PER_REQUEST, QueueClient},
    controllers::pack::{Indexer, PackError},
    runtime::{Reconciliation, client},
};

/// The messages of this many requests share one write to the catalog.
const REQUESTS_PER_ROUND: usize = 10;
/// The pause after a round that deleted nothing, in case the server does not hold a request while the queue is empty.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// The handle of the task that reads one object's queue. Dropping it ends the task.
pub struct QueueTask {
    pub spec: PackReconcileSpec,
    signals: watch::Sender<QueueSignals>,
    problem: watch::Receiver<Option<QueueProblem>>,
    _task: AbortOnDropHandle<()>,
}

/// The fields of a PackReconcile whose change has a queue that failed tried again at once.
#[derive(Clone, PartialEq)]
struct QueueSignals {
    request: Option<String>,
    last_finished_at: Option<Timestamp>,
    is_tombstoned: bool,
}

/// Runs the rounds of one queue. Each receives some messages, stores their rows and deletes them.
struct QueueReader {
    indexer: Arc<Indexer>,
    api: Api<PackReconcile>,
    object: Arc<PackReconcile>,
    queue: SqsQueue,
    /// It is made anew after a failure, which reads the Secret again.
    client: Option<QueueClient>,
    /// Why the last round that had messages left some in the queue. An empty answer does not show that they are gone,
    /// since the queue hides them for a while.
    left_because: Option<PackError>,
}

/// A message whose keys have been read.
struct ReadMessage {
    receipt: String,
    keys: Vec<String>,
}

impl QueueSignals {
    fn of(object: &PackReconcile) -> Self {
        Self {
            request: object.annotations().get(REQUESTED_AT).cloned(),
            last_finished_at: object.status.as_ref().and_then(|status| status.last_finished_at),
            is_tombstoned: object.status.as_ref().is_some_and(|status| status.standing.is_tombstoned()),
        }
    }
}

impl QueueTask {
    pub fn start(indexer: &Arc<Indexer>, current: &Reconciliation<PackReconcile>) -> Option<Self> {
        let object = &current.object;
        let reader = QueueReader {
            queue: object.spec.active_queue()?.clone(),
            indexer: indexer.clone(),
            api: Api::namespaced(current.cluster.client.clone(), current.namespace()),
            object: object.clone(),
            client: None,
            left_because: None,
        };
        let (signals, signals_receiver) = watch::channel(QueueSignals::of(object));
        let (published, problem) = watch::channel(object.status.as_ref().and_then(|status| status.queue.clone()));
        let task = reader.run(current.backoff_config(), signals_receiver, published, current.waker.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        Some(Self { spec: object.spec.clone(), signals, problem, _task: task })
    }

    pub fn tell(&self, object: &PackReconcile) {
        let signals = QueueSignals::of(object);
        self.signals.send_if_modified(|old| std::mem::replace(old, signals.clone()) != signals);
    }

    /// Until its first round has ended, this is what status said before.
    pub fn problem(&self) -> Option<QueueProblem> {
        self.problem.borrow().clone()
    }
}

impl QueueReader {
    async fn run(
        mut self,
        backoff: BackoffConfig,
        mut signals: watch::Receiver<QueueSignals>,
        published: watch::Sender<Option<QueueProblem>>,
        waker: Waker,
    ) {
        let mut failures = 0u32;
        let mut request = signals.borrow().request.clone();
        loop {
            let result = self.round().await;
            let latest = signals.borrow().clone();
            // Whoever wakes the object has seen to the messages that were left. If not, they come again.
            if std::mem::replace(&mut request, latest.request.clone()) != latest.request && matches!(result, Ok(0)) {
                self.left_because = None;
            }
            failures = if result.is_err() { failures.saturating_add(1) } else { 0 };
            let has_given_up = result.is_err() && (latest.is_tombstoned || (1..=failures).contains(&backoff.max_noops));
            let problem = result.as_ref().err().or(self.left_because.as_ref()).map(|error| {
                let pause = if has_given_up { "paused until a wake or a finished pass: " } else { "" };
                QueueProblem { reason: error.reason, message: text::message(&format!("{pause}{error}")) }
            });
            if published.send_if_modified(|old| std::mem::replace(old, problem.clone()) != problem) {
                waker.wake_by_ref();
            }
            match result {
                Ok(0) => sleep(IDLE_PAUSE).await,
                Ok(_) => {}
                Err(_) => tokio::select! {
                    () = sleep(backoff.wait(failures).into()), if !has_given_up => {}
                    Ok(()) = signals.changed() => {}
                    else => return,
                },
            }
        }
    }

    /// Returns how many messages it has deleted.
    async fn round(&mut self) -> Result<usize, PackError> {
        let client = match self.client.take() {
            Some(client) => client,
            None => self.indexer.queue(&self.object, &self.queue).await?,
        };
        let (mut messages, unreadable) = self.receive(&client).await?;
        if !messages.is_empty() || unreadable.is_some() {
            let received = messages.len();
            let stored = self.store(&mut messages).await;
            self.count("failed", received - messages.len());
            self.left_because = stored.clone().unwrap_or_else(Some).or(unreadable);
            stored?;
        }
        let receipts: Vec<_> = messages.into_iter().map(|message| message.receipt).collect();
        try_join_all(receipts.chunks(MESSAGES_PER_REQUEST).map(|some| client.delete(some))).await?;
        self.count("deleted", receipts.len());
        self.client = Some(client);
        Ok(receipts.len())
    }

    /// Waits for messages, and takes those that are there. One that is no notification is left for the queue's own
    /// dead-letter policy, and the error says so.
    async fn receive(&self, client: &QueueClient) -> Result<(Vec<ReadMessage>, Option<PackError>), PackError> {
        let (mut messages, mut unreadable) = (Vec::new(), None);
        for request in 0..REQUESTS_PER_ROUND {
            let before = messages.len();
            for message in client.receive(request == 0).await? {
                match keys(message.body.as_bytes(), &self.object.spec) {
                    Ok(keys) => messages.push(ReadMessage { receipt: message.receipt, keys }),
                    Err(error) => {
                        tracing::warn!(id = text::excerpt(&message.id, 100), %error, "a message is no notification");
                        self.count("unreadable", 1);
                        let words = "a message is no notification, and was left in the queue; the log has its id";
                        unreadable = Some(PackError::new(PackReason::QueueFailed, words));
                    }
                }
            }
            if messages.len() == before || messages.iter().map(|message| message.keys.len()).sum::<usize>() >= MAX_KEYS
            {
                break;
            }
        }
        Ok((messages, unreadable))
    }

    /// Stores the rows, and leaves in `messages` only those that may now be deleted. If just some packs have failed, it
    /// returns why. Any failure makes a pass owed, because the queue may give up on a message.
    async fn store(&self, messages: &mut Vec<ReadMessage>) -> Result<Option<PackError>, PackError> {
        let keys: BTreeSet<_> = messages.iter().flat_map(|message| message.keys.clone()).collect();
        if keys.is_empty() {
            return Ok(None);
        }
        let mut done = std::mem::take(messages);
        let unmarked = |error: kube::Error| {
            PackError::new(PackReason::QueueFailed, format!("cannot annotate the object: {}", client::describe(&error)))
        };
        let report = self.indexer.look_at_each(&self.object, keys.into_iter().collect()).await;
        if !report.as_ref().is_ok_and(|report| report.result.is_ok()) {
            let latest = self.api.get(&self.object.name_any()).await.map_err(unmarked)?;
            owe_pass(&self.api, &latest).await.map_err(unmarked)?;
        }
        let report = report?;
        mark_indexed(&self.api, &self.object).await.map_err(unmarked)?;
        let failed = report.problems.iter().filter(|problem| problem.reason != PackReason::Rejected);
        let failed: BTreeSet<_> = failed.map(|problem| &problem.key).collect();
        // A report names only the first few packs that failed.
        if failed.len() as u64 != report.tally.failed {
            return report.result.map(|_| None);
        }
        done.retain(|message| !message.keys.iter().any(|key| failed.contains(key)));
        *messages = done;
        Ok(report.result.err())
    }

    fn count(&self, outcome: &str, messages: usize) {
        self.indexer.metrics.queue_messages(&self.object.namespace().unwrap_or_default(), outcome, messages as u64);
    }
}
