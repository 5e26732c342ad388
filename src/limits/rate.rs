//! The rate limit: a token bucket whose rate can change under its queue.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use crate::api::RateLimit;

/// Enforces a [`RateLimit`]. Callers take their tokens in the order in which they came.
#[derive(Default)]
pub struct TokenBucket {
    level: Mutex<Option<TokenLevel>>,
    /// Held by the first in the queue. It is fair, which is what keeps the order.
    front: tokio::sync::Mutex<()>,
    edited: Notify,
}

/// The limit in force, and how many tokens there were at one moment.
struct TokenLevel {
    limit: RateLimit,
    tokens: f64,
    at: Instant,
}

impl TokenLevel {
    fn per_second(&self) -> f64 {
        f64::from(self.limit.requests) / self.limit.per.map_or(1.0, |per| Duration::from(per).as_secs_f64())
    }

    fn refill(&mut self) {
        let now = Instant::now();
        self.tokens = (self.tokens + (now - self.at).as_secs_f64() * self.per_second()).min(self.limit.requests.into());
        self.at = now;
    }
}

impl TokenBucket {
    /// An edit keeps the tokens that there are, so it cannot be used to refill the bucket.
    pub fn edit(&self, limit: Option<RateLimit>) {
        let mut level = self.level.lock();
        level.iter_mut().for_each(TokenLevel::refill);
        let tokens = level.as_ref().map(|level| level.tokens);
        *level = limit.map(|limit| TokenLevel {
            limit,
            tokens: tokens.unwrap_or(limit.requests.into()),
            at: Instant::now(),
        });
        self.edited.notify_one();
    }

    /// Takes a token, or says how long it is until there is one.
    fn try_take(&self) -> Result<(), Duration> {
        let mut level = self.level.lock();
        let Some(level) = level.as_mut() else { return Ok(()) };
        level.refill();
        if level.tokens < 1.0 {
            return Err(Duration::from_secs_f64(((1.0 - level.tokens) / level.per_second()).min(3600.0)));
        }
        level.tokens -= 1.0;
        Ok(())
    }

    pub async fn take(&self, on_wait: impl FnOnce()) {
        if self.front.try_lock().is_ok_and(|_front| self.try_take().is_ok()) {
            return;
        }
        on_wait();
        let _front = self.front.lock().await;
        while let Err(wait) = self.try_take() {
            _ = timeout(wait, self.edited.notified()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    fn per_second(requests: u32) -> Option<RateLimit> {
        Some(RateLimit { requests, per: None })
    }

    #[tokio::test(start_paused = true)]
    async fn callers_wait_their_turn_and_an_edit_keeps_the_queue() {
        let (bucket, start) = (TokenBucket::default(), Instant::now());
        bucket.edit(per_second(2));
        let takers = join_all((0..6).map(async |_| (bucket.take(|| ()).await, start.elapsed().as_millis() / 10).1));
        let edit = async {
            tokio::time::sleep(Duration::from_millis(1005)).await;
            bucket.edit(per_second(10));
        };
        assert_eq!(tokio::join!(takers, edit).0, [0, 0, 50, 100, 110, 120]);
    }
}
