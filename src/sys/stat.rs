//! The results of `stat` as the kernel lays them out, to hand to another process.

use rustix::fs::{Stat, Statx};

/// # Safety
/// The type has the kernel's layout, in which every byte belongs to an integer field.
pub unsafe trait KernelStruct {}

// SAFETY: on 64-bit Linux both are the kernel's own structures, whose padding is named fields.
unsafe impl KernelStruct for Stat {}
// SAFETY: as above.
unsafe impl KernelStruct for Statx {}

const _: () = assert!(size_of::<Stat>() == size_of::<libc::stat>() && size_of::<Statx>() == 256);

pub fn bytes_of<T: KernelStruct>(value: &T) -> &[u8] {
    // SAFETY: every byte of `value` is initialised, as the trait promises, and it stays borrowed.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}
