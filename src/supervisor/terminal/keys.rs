//! The keys that safebox itself looks for among those that it passes to a run.

use std::time::{Duration, Instant};

/// Ctrl-], plain and as the kitty protocol and xterm's `modifyOtherKeys` spell it.
const PREFIXES: [&[u8]; 5] = [
    b"\x1d",
    b"\x1b[93;5u",
    b"\x1b[93;5:1u",
    b"\x1b[93;133u",
    b"\x1b[27;5;93~",
];
const DETACH: [&[u8]; 3] = [b"d", b"\x1b[100u", b"\x1b[100;1:1u"];
/// Ctrl-] goes to the run after all, if no `d` follows this soon.
const PREFIX_TIMEOUT: Duration = Duration::from_secs(1);
const PASTE: [&[u8]; 2] = [b"\x1b[200~", b"\x1b[201~"];

/// Ctrl-] and then `d`.
#[derive(Default)]
pub struct DetachKey {
    held: Vec<u8>,
    pub deadline: Option<Instant>,
    is_pasting: bool,
}

impl DetachKey {
    /// Adds to `passed` the keys that are the run's. True if the user asked to detach.
    pub fn feed(&mut self, mut keys: &[u8], passed: &mut Vec<u8>) -> bool {
        while !keys.is_empty() {
            let key;
            (key, keys) = keys.split_at(key_length(keys));
            if !self.held.is_empty() {
                if DETACH.contains(&key) {
                    *self = Self::default();
                    return true;
                } else if key.ends_with(b":3u") {
                    // The release of a key.
                    self.held.extend(key);
                    continue;
                }
                self.release(passed);
            }
            if PASTE.contains(&key) {
                self.is_pasting = key == PASTE[0];
            }
            if PREFIXES.contains(&key) && !self.is_pasting {
                (self.held, self.deadline) = (key.into(), Some(Instant::now() + PREFIX_TIMEOUT));
            } else {
                passed.extend(key);
            }
        }
        false
    }

    pub fn release(&mut self, passed: &mut Vec<u8>) {
        passed.append(&mut self.held);
        self.deadline = None;
    }
}

/// One byte, or a whole control sequence.
fn key_length(keys: &[u8]) -> usize {
    let parameters = keys.strip_prefix(b"\x1b[").unwrap_or_default();
    let end = parameters
        .iter()
        .position(|byte| !(0x20..0x40).contains(byte));
    end.map_or(1, |end| end + 3)
}
