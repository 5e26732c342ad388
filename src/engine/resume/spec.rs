//! What a retry takes from the spec of its source.

use kube::ResourceExt;

use crate::api::{Backoff, Execution, ExecutionSpec, GiveUp, Origin, Phase, Ttl};

/// A retry that brings steps of its own, or names another template, takes only params from its source's spec.
fn brings_other_steps(own: &ExecutionSpec, source: &Execution) -> bool {
    !own.steps.is_empty() || own.template.as_deref().is_some_and(|name| Some(name) != source.template_name())
}

/// The name of the ExecutionTemplate that `successor` runs, if it runs one.
pub fn template_name<'a>(successor: &'a Execution, source: &'a Execution) -> Option<&'a str> {
    if brings_other_steps(&successor.spec, source) {
        successor.spec.template.as_deref()
    } else {
        source.template_name()
    }
}

/// The source's spec and what that had inherited in turn, merged into one, so that a chain of retries does not grow.
pub fn inherit(own: &ExecutionSpec, source: &Execution) -> ExecutionSpec {
    let mut merged = ExecutionSpec::default();
    for spec in source.specs().rev() {
        merged.params.extend(spec.params.clone());
        if !brings_other_steps(own, source) {
            merged = overlay(merged, spec);
        }
    }
    merged.params.retain(|name, _| !own.params.contains_key(name));
    merged
}

/// The spec of a new Execution that does what this one was to do, be that its own or inherited.
pub fn whole_spec(execution: &Execution) -> ExecutionSpec {
    inherit(&ExecutionSpec::default(), execution)
}

/// The source's origins and then the source itself, each with the params that it had and that `taken` has not.
pub fn origins(taken: &Execution, source: &Execution) -> Vec<Origin> {
    let succeeded = source.status.as_ref().and_then(|status| status.outcome) == Some(Phase::Succeeded);
    let (name, uid) = (source.name_any(), source.uid().unwrap_or_default());
    let own = Origin { name, uid, created_at: source.creation_timestamp().map(|at| at.0), ..Origin::default() };
    let (then, now) = (source.params(), taken.params());
    let update = |origin: Origin| {
        let mut params = then.clone();
        params.extend(origin.params);
        params.retain(|name, value| now.get(name) != Some(value));
        Origin { params, succeeded: succeeded || origin.succeeded, ..origin }
    };
    source.resumed_from().into_iter().flat_map(|from| from.origins.clone()).chain([own]).map(update).collect()
}

fn overlay(below: ExecutionSpec, above: &ExecutionSpec) -> ExecutionSpec {
    // Every field is named, so that the compiler asks whether a new one is inherited.
    #[rustfmt::skip]
    let ExecutionSpec {
        steps, template, finally, on_failure, output, concurrency, deadline, ttl, backoff, give_up,
        service_account_name, workspace, checkpoint_every,
        params: _, resume_from: _, overrides: _, suspend: _, cancel: _, events: _,
    } = above;
    ExecutionSpec {
        steps: if steps.is_empty() { below.steps } else { steps.clone() },
        template: template.clone().or(below.template),
        finally: if finally.is_empty() { below.finally } else { finally.clone() },
        service_account_name: service_account_name.clone().or(below.service_account_name),
        on_failure: on_failure.or(below.on_failure),
        output: output.clone().or(below.output),
        concurrency: concurrency.clone().or(below.concurrency),
        workspace: workspace.clone().or(below.workspace),
        deadline: deadline.or(below.deadline),
        checkpoint_every: checkpoint_every.or(below.checkpoint_every),
        ttl: Ttl { succeeded: ttl.succeeded.or(below.ttl.succeeded), failed: ttl.failed.or(below.ttl.failed) },
        backoff: Backoff {
            poll_interval: backoff.poll_interval.or(below.backoff.poll_interval),
            max_backoff: backoff.max_backoff.or(below.backoff.max_backoff),
        },
        give_up: GiveUp {
            max_noops: give_up.max_noops.or(below.give_up.max_noops),
            max_stall: give_up.max_stall.or(below.give_up.max_stall),
        },
        ..below
    }
}
