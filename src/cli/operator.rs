//! `redrive operator`.

use crate::{
    operator::{self, Config, Error},
    telemetry::logs,
    workflow,
};

pub fn run(config: Config) -> Result<(), Error> {
    logs::init(config.log_format);
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with nothing more than a C compiler"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(workflow::STACK_BYTES).build()?;
    let result = runtime.block_on(operator::run(config));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
