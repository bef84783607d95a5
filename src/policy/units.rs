//! Sizes, durations and counts, as people write them.

use std::time::Duration;

use fundu::{CustomDurationParser, CustomTimeUnit, TimeUnit};

/// `512M`, `1.5GiB` or a number of bytes. Every unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size above zero, such as 512M or 4G";
    // The zero lets `.5G` through.
    let bytes = parse_size::Config::new()
        .with_binary()
        .parse_size(format!("0{}", text.trim()));
    (bytes
        .ok()
        .filter(|bytes| (1..i64::MAX as u64).contains(bytes)))
    .ok_or(EXPECTED)
}

/// `500ms`, `10m`, `1h30m` or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a time between 1ms and 365d, such as 90s, 10m or 1h30m";
    let units = [
        (TimeUnit::MilliSecond, &["ms"][..]),
        (TimeUnit::Second, &["s", "sec"]),
        (TimeUnit::Minute, &["m", "min"]),
        (TimeUnit::Hour, &["h"]),
        (TimeUnit::Day, &["d"]),
    ];
    let parser = CustomDurationParser::builder()
        .time_units(&units.map(|(unit, names)| CustomTimeUnit::with_default(unit, names)))
        .allow_time_unit_delimiter()
        .parse_multiple(None)
        .build();
    // The parser ends a unit only at a digit or a space, and `1m.5s` has neither.
    let text = text
        .to_lowercase()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let parts = text
        .as_bytes()
        .chunk_by(|a, b| !a.is_ascii_alphabetic() || *b != b'.');
    let text = parts
        .map(String::from_utf8_lossy)
        .collect::<Vec<_>>()
        .join(" ");
    // `1h30` would mean 30 seconds.
    let is_clear = text.ends_with(char::is_alphabetic) || text.parse::<f64>().is_ok();
    let allowed = Duration::from_millis(1)..=Duration::from_hours(365 * 24);
    (parser.parse(&text).ok())
        .and_then(|time| time.try_into().ok())
        .filter(|time| is_clear && allowed.contains(time))
        .ok_or(EXPECTED)
}

pub fn processes(text: &str) -> Result<u64, &'static str> {
    const KERNEL_MAXIMUM: u64 = 4_194_304;
    text.trim()
        .parse()
        .ok()
        .filter(|count| (1..=KERNEL_MAXIMUM).contains(count))
        .ok_or("expected a whole number between 1 and 4194304")
}

pub fn cpus(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|count| (0.01..=65_536.0).contains(count))
        .ok_or("expected a number of processors from 0.01 up, such as 2 or 0.5")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        assert_eq!(size("512M"), Ok(512 << 20));
        assert_eq!(size("1.5 GiB"), Ok(3 << 29));
        for half in ["512", "512b", ".5k", "0.5 KB", " 512. ", "000.50kIb"] {
            assert_eq!(size(half), Ok(512), "{half}");
        }
        for bad in ["", "0", "-1", "1X", "G", "1.2.3", "1,5G", "99999999999T"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations() {
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("1h 30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        for half in [
            ".5h",
            "30 MIN",
            "1800.",
            "600sec 20m",
            "20.m10m",
            "29.5m30s",
            "1m .25h14m",
            "15m.25h",
            "15\tm\u{a0}15m",
        ] {
            assert_eq!(duration(half), Ok(Duration::from_secs(1800)), "{half}");
        }
        for bad in ["", "0", "-1s", "1h30", "soon", "1e400", "999d"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
