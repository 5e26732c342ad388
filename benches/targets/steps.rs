//! Whether a step costs the operator more in a long Execution, whose every write holds all of its steps, and
//! what checkpoints save there.

use crate::{
    figures::{Rounds, Target},
    namespace::Namespace,
    service::Service,
    usage,
};

/// Enough that the kernel's 10 ms ticks do not matter.
const STEPS_A_ROUND: usize = 600;

pub async fn measure() {
    let (namespace, service) = (Namespace::new("Execution").await, Service::start().await);
    let operator = namespace.operator(&[]).await;
    let cpu_a_step = async |length: usize| {
        let (spec, before) = (service.chain(length), usage::cpu_ms(&operator));
        for _ in 0..STEPS_A_ROUND / length {
            namespace.run(&spec).await;
        }
        (usage::cpu_ms(&operator) - before) / STEPS_A_ROUND as f64
    };
    let mut rounds = Rounds::default();
    for _ in 0..3 {
        rounds.0.push((cpu_a_step(200).await, cpu_a_step(20).await));
    }
    rounds.print("the operator's CPU a step, of 200 steps beside 20", "ms", Target::AtMost(3.0));

    let (plain, checkpointed) = (service.chain(200), service.chain_with_checkpoints(200));
    let mut rounds = Rounds::default();
    for _ in 0..3 {
        rounds.0.push((namespace.run(&plain).await, namespace.run(&checkpointed).await));
    }
    rounds.print("200 quick steps without checkpoints, beside with them", "ms", Target::AtLeast(20.0));
}
