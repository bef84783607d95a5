//! Bounds on the time and memory that a box can cost.

/// A box past one of these three is refused, and can still be reverted.
pub const MAX_PATHS: usize = 1_000_000;
pub const MAX_DEPTH: usize = 256;
pub const MAX_PATH_BYTES: usize = 4000;
/// The same for the length of all paths together.
pub const MAX_NAME_BYTES: usize = 160 << 20;
/// The paths that a scan of the host, or one step, takes in. A supervisor keeps them in memory.
pub const MAX_RECORDED_PATHS: usize = 400_000;

pub fn too_deep() -> std::io::Error {
    std::io::Error::other(format!("it has more than {MAX_DEPTH} nested directories"))
}

/// A larger file is never merged by lines, and a box that follows does not store its base.
pub const MERGED_SIZE: u64 = 8 << 20;
pub const MERGED_LINES: usize = 300_000;
/// A larger file is recognised by its inode and times alone, and is never stored.
pub const HASHED_SIZE: u64 = 64 << 20;
/// The room that one project's content store may take, and what it leaves free on its disk.
pub const STORE_BYTES: u64 = 4 << 30;
pub const DISK_RESERVE: u64 = 64 << 20;
