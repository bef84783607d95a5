//! Making the process quick to start. Each shared library and each page fault shows in a run's start.

// The unwinder is linked in.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}

/// The progress bars' estimate is all that needs the C maths library.
// SAFETY: this has the signature and the meaning of the C function whose name it takes.
#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}

/// Takes the pages that a run's start will use in one call, and has its threads share them.
pub fn prepare_heap() {
    const BYTES: usize = 120 << 10;
    // SAFETY: it sets a number in the allocator, under the allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    let mut block = Vec::<u8>::with_capacity(BYTES);
    let page = rustix::param::page_size();
    let first_page = block.as_mut_ptr().map_addr(|address| address & !(page - 1));
    // SAFETY: every page in the range holds a part of `block`, and the advice changes no byte.
    unsafe { libc::madvise(first_page.cast(), BYTES, libc::MADV_POPULATE_WRITE) };
}
