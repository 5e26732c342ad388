//! The healthy Execution in a namespace of stuck ones. Only the operator of the namespace being measured runs.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{
    chart,
    figures::{self, Rounds, Samples, Target},
    namespace::Namespace,
    service::{HANG, Service},
};

const ROUNDS: usize = 5;
const HANGING: usize = 53;
/// Beside fresh work, polls start at a quarter of the default 20 a second.
const YIELDED_POLLS_A_SECOND: usize = 5;
/// Long enough for each hanging call to end and be made again.
const WINDOW: Duration = HANG.saturating_add(Duration::from_secs(HANGING.div_ceil(YIELDED_POLLS_A_SECOND) as u64));
/// Nine tenths of the polls that start in a window.
const FEWEST_POLLS: usize = YIELDED_POLLS_A_SECOND * WINDOW.as_secs() as usize * 9 / 10;

struct Crowd {
    size: usize,
    namespace: Namespace,
    /// What the stuck ones call.
    service: Service,
    rounds: Vec<Samples>,
}

impl Crowd {
    async fn gather(size: usize, path: &str) -> Self {
        let (namespace, service) = (Namespace::new("Execution").await, Service::start().await);
        let _operator = namespace.operator(&[]).await;
        namespace.fill(size, &service.blocked(path, 0), "Blocked").await;
        Self { size, namespace, service, rounds: Vec::new() }
    }

    async fn round(&mut self, healthy: &Value) {
        let before = self.service.count();
        let _operator = self.namespace.operator(&[]).await;
        let mut calls = self.service.calls.subscribe();
        calls.wait_for(|(count, _)| *count >= before + self.size.min(HANGING)).await.unwrap();
        self.namespace.run(healthy).await;

        let (start, before, mut samples) = (Instant::now(), self.service.count(), Samples::default());
        while start.elapsed() < WINDOW {
            samples.0.push(self.namespace.run(healthy).await);
        }
        let polls = self.service.count() - before;
        assert!(polls >= self.size.min(FEWEST_POLLS), "{} stuck ones were polled only {polls} times", self.size);
        self.rounds.push(samples);
    }

    fn beside(&self, alone: &Self, share: f64) -> Rounds {
        let pairs = self.rounds.iter().zip(&alone.rounds);
        Rounds(pairs.map(|(ours, alone)| (ours.quantile(share), alone.quantile(share))).collect())
    }

    fn all(&self) -> Samples {
        Samples(self.rounds.iter().flat_map(|round| round.0.clone()).collect())
    }
}

pub async fn measure() {
    let service = Service::start().await;
    let mut crowds = [
        Crowd::gather(0, "/").await,
        Crowd::gather(HANGING, "/hang").await,
        Crowd::gather(500, "/").await,
        Crowd::gather(5000, "/").await,
    ];
    for round in 0..ROUNDS {
        // Each round begins with another.
        for turn in round..round + crowds.len() {
            crowds[turn % crowds.len()].round(&service.chain(3)).await;
        }
    }
    let [alone, hanging, _, polled] = &crowds;
    hanging.beside(alone, 0.5).print("p50 beside 53 whose every call hangs 11 s, and alone", "ms", Target::AtMost(1.1));
    figures::print(
        "the slowest run beside those 53; one that timed out would fail this part",
        hanging.all().quantile(1.0),
        " ms",
        Target::None,
    );
    polled.beside(alone, 0.5).print("p50 beside 5,000 that are polled, and alone", "ms", Target::AtMost(1.1));
    polled.beside(alone, 0.99).print("p99 beside 5,000 that are polled, and alone", "ms", Target::AtMost(1.5));
    chart::draw(&crowds.each_ref().map(|crowd| (crowd.size, crowd.all())));
}
