//! Reading git's objects, index and configuration, without running git.
//!
//! A run may have written any of it. Every size and every walk has a bound, and what is damaged
//! or too large reads as absent.

pub mod add;
mod commands;
mod config;
pub mod effective_config;
mod git_dir;
mod history;
mod id;
pub mod ignored;
mod index;
pub mod layout;
pub mod log;
mod objects;
mod pack;
mod reach;
pub mod refs;
pub mod reftable;
pub mod tree;
mod work_tree;
pub mod write;

pub use config::{ConfigEntry, config_entries, config_values};
pub use effective_config::Config;
pub use git_dir::{GitFiles, MAX_FILE, StoredGitDir};
pub use history::History;
pub use id::ObjectFormat;
pub use index::{Index, Staged, index_digest, index_entries};
pub use objects::{Objects, is_sound_loose_object};
pub use reach::{Gap, Reach};
pub use work_tree::{WorkTree, read as read_host_file};

/// Takes values off the front of a slice.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    /// The bytes before the next `end`, which is taken too.
    fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let found = self.take(memchr::memchr(end, self.0)?);
        self.byte().and(found)
    }

    /// Seven bits a byte, the lowest first.
    fn size(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some(value);
            }
        }
        None
    }

    /// Seven bits a byte, the highest first, with one added at each step.
    fn offset(&mut self) -> Option<u64> {
        let mut value: u64 = 0;
        loop {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }
}

#[cfg(test)]
mod generated_tests;
#[cfg(test)]
mod tests;
