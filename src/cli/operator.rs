//! `redrive operator`.

use crate::{
    operator::{self, Config, Error},
    telemetry::{logs, traces},
    workflow,
};

pub fn run(config: Config) -> Result<(), Error> {
    logs::init(config.log_format);
    let tracer = traces::init()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(workflow::STACK_BYTES).build()?;
    let result = runtime.block_on(operator::run(config));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    tracer.inspect(|tracer| _ = tracer.shutdown());
    result
}
