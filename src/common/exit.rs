//! Exit statuses. Scripts depend on every one.

/// A command other than a run failed.
pub const ERROR: u8 = 1;
pub const USAGE: u8 = 2;
/// A live run is in the way.
pub const LIVE: u8 = 3;
/// Done, but for held changes.
pub const HELD: u8 = 4;
pub const TIMED_OUT: u8 = 124;
/// A run that safebox itself failed.
pub const FAILED: u8 = 125;
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// What a shell reports for a process that this signal ended.
pub const fn by_signal(signal: i32) -> u8 {
    128 + signal as u8
}
