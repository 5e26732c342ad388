//! Keeps the allocator from holding on to far more memory than is in use.

/// Limits glibc's allocator to two arenas. Call this before any other thread is allocating.
///
/// By default it makes up to eight arenas for each core, and memory that is freed in one is not reused by another.
/// Reconciles move between threads. So in time each arena would keep as much as the largest response had needed, however
/// few the memory budget lets be parsed at once.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code, reason = "glibc has no other way to be told this once the process has started")]
    // SAFETY: `mallopt` takes two integers, and changes only the allocator's own settings, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}
