//! libFuzzer's entry point, for the parser that `REDRIVE_FUZZ` names. `hack/fuzz` builds it.

#![no_main]

use std::sync::LazyLock;

use redrive::fuzz::{FuzzTarget, TARGETS};

static TARGET: LazyLock<FuzzTarget> = LazyLock::new(|| {
    let wanted = std::env::var("REDRIVE_FUZZ").unwrap_or_default();
    TARGETS.into_iter().find(|(name, _)| *name == wanted).expect("REDRIVE_FUZZ must name a parser")
});

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer gives `size` bytes that outlive the call.
    TARGET.1(unsafe { std::slice::from_raw_parts(data, size) });
    0
}
