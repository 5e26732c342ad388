//! `redrive operator`: sets up logs, traces and the async runtime, and runs the operator until it stops.

use crate::{
    engine,
    operator::{self, OperatorConfig, OperatorError},
    telemetry::{logs, traces},
};

pub fn run(config: OperatorConfig) -> Result<(), OperatorError> {
    operator::limit_arenas();
    logs::init(config.log_format);
    raise_descriptor_limit();
    let tracer = traces::init()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(engine::STACK_BYTES).build()?;
    let result = runtime.block_on(operator::run(config));
    // The runtime is leaked on purpose. Waiting for its threads could hang on a name lookup, and stopping it during a
    // reconcile makes that reconcile's timers panic.
    std::mem::forget(runtime);
    tracer.inspect(|tracer| _ = tracer.shutdown());
    result
}

/// Raises the soft limit on open files to the hard one. Each call in flight holds a socket, and the usual soft limit of
/// 1,024 is less than one `forEach` can need.
fn raise_descriptor_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
