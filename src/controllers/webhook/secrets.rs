//! Keeps the secrets of Webhooks in memory, so that checking a signature needs no request to the API server.
//!
//! The operator may not watch Secrets. So there is one task for each Secret that some Webhook names, which reads it at
//! an interval. The task ends with the last such Webhook.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    task::Waker,
    time::Duration,
};

use kube::Client;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    engine::webhook::SenderSecrets,
    limits::FairQueue,
    runtime::{PollPurpose, PollQueue, Secret, SecretError},
};

/// With more Secrets than this allows for, each is read less often. Namespaces take turns.
const READS_PER_SECOND: u32 = 20;
/// How soon a Secret is tried again if the API server has never answered for it.
const FIRST_READ_AGAIN: Duration = Duration::from_secs(2);

/// What is known of one Secret.
#[derive(Clone, PartialEq)]
pub enum SecretState {
    Unread,
    /// No read has been answered yet, so it may well be in order.
    Unreadable(String),
    /// It or its key does not exist.
    Missing(String),
    Invalid(String),
    Known(SenderSecrets),
}

/// The Secrets that Webhooks name. There is one of these in the process.
pub struct SecretCopies {
    client: Client,
    interval: Duration,
    /// Paces all reads but the first of each Secret, for which deliveries may be waiting.
    rereads: PollQueue,
    reads: FairQueue,
    /// By namespace and name.
    copies: Mutex<HashMap<(String, String), Weak<SecretCopy>>>,
}

/// One Secret, which is kept up to date until this is dropped.
pub struct SecretCopy {
    state: watch::Receiver<SecretState>,
    _task: AbortOnDropHandle<()>,
}

impl SecretCopies {
    pub fn new(client: Client, interval: Duration) -> Arc<Self> {
        let (rereads, reads) = (PollQueue::start(READS_PER_SECOND), FairQueue::new(4, 16));
        Arc::new(Self { client, interval, rereads, reads, copies: Mutex::default() })
    }

    pub fn copy_of(self: &Arc<Self>, namespace: &str, name: &str) -> Arc<SecretCopy> {
        let key = (namespace.to_owned(), name.to_owned());
        let mut copies = self.copies.lock();
        if let Some(copy) = copies.get(&key).and_then(Weak::upgrade) {
            return copy;
        }
        copies.retain(|_, copy| copy.strong_count() > 0);
        let (sender, state) = watch::channel(SecretState::Unread);
        let task = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_reading(key.clone(), sender)));
        let copy = Arc::new(SecretCopy { state, _task: task });
        copies.insert(key, Arc::downgrade(&copy));
        copy
    }

    async fn keep_reading(self: Arc<Self>, (namespace, name): (String, String), state: watch::Sender<SecretState>) {
        let (mut has_answered, mut was_failing) = (false, false);
        loop {
            let read = self.read(&namespace, &name).await;
            let is_failing = matches!(read, SecretState::Unreadable(_));
            if let (SecretState::Unreadable(error), false) = (&read, was_failing) {
                tracing::warn!(namespace, error, "cannot read the Secret of a Webhook; trying on");
            }
            was_failing = is_failing;
            has_answered |= !is_failing;
            // An outage of the API server must not make the sender look like a stranger, so the last answer stands.
            if !(is_failing && has_answered) && *state.borrow() != read {
                state.send_replace(read);
            }
            tokio::time::sleep(if has_answered { self.interval } else { self.interval.min(FIRST_READ_AGAIN) }).await;
            self.rereads.turn(&namespace, PollPurpose::Routine).await;
        }
    }

    async fn read(&self, namespace: &str, name: &str) -> SecretState {
        let _turn = self.reads.acquire(namespace).await;
        let secrets = Secret::read(&self.client, namespace, name).await.and_then(|secret| {
            Ok(SenderSecrets::new(secret.text(SenderSecrets::KEY)?, secret.optional_text(SenderSecrets::PREVIOUS_KEY)?))
        });
        match secrets {
            Ok(Some(secrets)) => SecretState::Known(secrets),
            Ok(None) => SecretState::Invalid(format!("key {:?} of Secret {name:?} is empty", SenderSecrets::KEY)),
            Err(error @ SecretError::Unreadable(..)) => SecretState::Unreadable(error.to_string()),
            Err(error @ SecretError::NotText(..)) => SecretState::Invalid(error.to_string()),
            Err(error) => SecretState::Missing(error.to_string()),
        }
    }
}

impl SecretCopy {
    pub fn state(&self) -> SecretState {
        self.state.borrow().clone()
    }

    /// Returns once the first read has ended, with whatever result.
    pub async fn first_read(&self) {
        _ = self.state.clone().wait_for(|state| *state != SecretState::Unread).await;
    }

    /// Wakes `waker` at each change, until the result is dropped. Call it before reading the state.
    pub fn on_change(&self, waker: Waker) -> AbortOnDropHandle<()> {
        let mut state = self.state.clone();
        state.mark_unchanged();
        AbortOnDropHandle::new(tokio::spawn(async move {
            while state.changed().await.is_ok() {
                waker.wake_by_ref();
            }
        }))
    }
}
