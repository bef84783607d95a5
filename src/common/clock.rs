//! The time of day, in whole seconds since the epoch.

use std::time::{Duration, SystemTime};

pub fn now() -> u64 {
    seconds(SystemTime::now())
}

pub fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}

pub fn since(then: u64) -> Duration {
    Duration::from_secs(now().saturating_sub(then))
}
