//! Quantities, as a person reads them.

use std::time::SystemTime;

/// `value` to three digits, in the first unit that needs no more. Each is `step` times the last.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    let number = format!("{value:.decimals$}");
    let number =
        if decimals > 0 { number.trim_end_matches('0').trim_end_matches('.') } else { &number };
    format!("{number}{}", units[unit])
}

pub fn nanoseconds(ns: impl Into<u64>) -> String {
    scaled(ns.into() as f64, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn bytes(bytes: impl Into<u64>) -> String {
    scaled(bytes.into() as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn per_second(rate: f64) -> String {
    scaled(rate, 1000.0, &["/s", "k/s", "M/s", "G/s"])
}

pub fn bit_rate(bytes_per_second: f64) -> String {
    scaled(bytes_per_second * 8.0, 1000.0, &["b/s", "kb/s", "Mb/s", "Gb/s"])
}

pub fn mac(mac: [u8; 6]) -> String {
    mac.map(|octet| format!("{octet:02x}")).join(":")
}

/// The time of day in UTC, to the nanosecond.
pub fn time_of_day(time: SystemTime) -> String {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let (seconds, ns) = (since_epoch.as_secs(), since_epoch.subsec_nanos());
    format!("{:02}:{:02}:{:02}.{ns:09}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn quantities_keep_three_digits() {
        let times = [0, 100, 999, 12_340, 200_000, 999_600, u32::MAX].map(nanoseconds);
        assert_eq!(times, ["0ns", "100ns", "999ns", "12.3us", "200us", "1ms", "4.29s"]);
        assert_eq!([512_u32, 4096, 1 << 19].map(bytes), ["512B", "4KiB", "512KiB"]);
        assert_eq!(bit_rate(1.25e9), "10Gb/s");
        let time = SystemTime::UNIX_EPOCH + Duration::new(86_400 + 3723, 45);
        assert_eq!(time_of_day(time), "01:02:03.000000045");
    }
}
