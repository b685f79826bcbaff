//! Keeps the process's memory close to what it uses.

/// Batches are allocated by one thread and freed by another. With a heap for each thread, as
/// allocators have by default, the freed memory sits unused: resident memory doubles, and a sixth
/// of the time goes to clearing fresh pages.
///
/// Call it before any thread starts.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)]
    {
        #[allow(unsafe_code)]
        // SAFETY: mallopt takes plain numbers, and refuses those that it does not like.
        unsafe {
            libc::mallopt(setting, value);
        }
    }
}
