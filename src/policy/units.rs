//! Sizes, durations and counts, as people write them.

use std::time::Duration;

fn split_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, rest) = text.split_at(end.unwrap_or(text.len()));
    Some((number.parse().ok()?, rest.trim_start()))
}

/// `512M`, `1.5GiB` or a number of bytes. Every unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size above zero, such as 512M or 4G";
    let (number, unit) = split_number(text.trim()).ok_or(EXPECTED)?;
    let power = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return Err(EXPECTED),
    };
    let bytes = number * 1024f64.powi(power);
    (1.0..i64::MAX as f64)
        .contains(&bytes)
        .then_some(bytes as u64)
        .ok_or(EXPECTED)
}

/// `500ms`, `10m`, `1h30m` or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a time between 1ms and 365d, such as 90s, 10m or 1h30m";
    const DAY: f64 = 86_400.0;
    let mut rest = text.trim();
    let mut seconds = 0.0;
    while !rest.is_empty() {
        let (number, tail) = split_number(rest).ok_or(EXPECTED)?;
        let end = tail.find(|c: char| !c.is_ascii_alphabetic());
        let (unit, tail) = tail.split_at(end.unwrap_or(tail.len()));
        seconds += number
            * match unit.to_ascii_lowercase().as_str() {
                "" if rest == text.trim() && tail.is_empty() => 1.0,
                "ms" => 0.001,
                "s" | "sec" => 1.0,
                "m" | "min" => 60.0,
                "h" => 3600.0,
                "d" => DAY,
                _ => return Err(EXPECTED),
            };
        rest = tail.trim_start();
    }
    (0.001..=365.0 * DAY)
        .contains(&seconds)
        .then(|| Duration::from_secs_f64(seconds))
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
        assert_eq!(size("4096"), Ok(4096));
        for bad in ["", "0", "-1", "1X", "G", "1.2.3", "1,5G", "99999999999T"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations() {
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("1h 30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        for bad in ["", "0", "-1s", "1h30", "soon", "1e400", "999d"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
