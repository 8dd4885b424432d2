//! How sizes, probabilities, durations, jobs and addresses are spelled on the command line.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use uenic::{Address, MAX_JOB};

/// Far enough away to mean never, and near enough that sums of durations cannot overflow.
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

fn split_unit(text: &str) -> (&str, &str) {
    text.split_at(text.trim_end_matches(char::is_alphabetic).len())
}

/// `4096`, `4K` or `4KiB`; likewise M and G.
pub fn size(text: &str) -> Result<usize, String> {
    let (number, unit) = split_unit(text);
    let scale = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    scale
        .and_then(|scale| number.parse::<usize>().ok()?.checked_mul(scale))
        .ok_or_else(|| "write a size as 4096, 4K or 4KiB".into())
}

/// A [`size`] of at most `LIMIT` bytes.
pub fn size_up_to<const LIMIT: usize>(text: &str) -> Result<usize, String> {
    match size(text)? {
        bytes if bytes > LIMIT => Err(format!("the most is {LIMIT} bytes")),
        bytes => Ok(bytes),
    }
}

/// `0.01` or `1%`.
pub fn probability(text: &str) -> Result<f64, String> {
    // Moving the decimal point before rounding makes both spellings the very same number.
    let decimal = text.strip_suffix('%').map_or(text.into(), |percent| format!("{percent}e-2"));
    let chance = decimal.parse().ok().filter(|chance| (0.0..=1.0).contains(chance));
    chance.ok_or_else(|| "write a probability from 0 to 1 as 0.01, or as 1%".into())
}

/// `5`, `0.5`, `5s`, `200ms`, `50us`, `2m` or `1h`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = split_unit(text);
    let unit_seconds = match unit {
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    unit_seconds
        .and_then(|unit| Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit).ok())
        .filter(|&duration| duration <= LONGEST_DURATION)
        .ok_or_else(|| "write a duration of up to a year as 5, 0.5, 5s, 200ms, 2m or 1h".into())
}

/// A [`duration`] other than zero.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("it must be longer than zero".into()),
        duration => Ok(duration),
    }
}

/// A JobID, in decimal.
pub fn job_id(text: &str) -> Result<u32, String> {
    let id = text.parse().ok().filter(|&id| id <= MAX_JOB);
    id.ok_or_else(|| format!("a JobID is a number of at most {MAX_JOB}"))
}

/// `IP` or `IP:PORT`.
pub fn peer(text: &str) -> Result<SocketAddr, String> {
    let on_standard_port = |ip: IpAddr| SocketAddr::new(ip, Address::new(ip).port);
    // A list of peers may come from a file with CRLF.
    let text = text.trim();
    match text.parse().or_else(|_| text.parse().map(on_standard_port)) {
        Ok(peer) if peer.port() == 0 => {
            Err("no peer has port 0; give the one that it listens on".into())
        }
        Ok(peer) => Ok(peer),
        Err(_) => Err("write the peer as IP or IP:PORT, such as 192.0.2.2".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_never_overflow() {
        for text in ["4096", "4K", "4k", "4KiB", "4096B"] {
            assert_eq!(size(text), Ok(4096), "{text}");
        }
        assert_eq!(size("3MiB"), Ok(3 << 20));
        assert_eq!(size("1G"), Ok(1 << 30));
        for text in ["", "K", "-1", "1.5K", "4KB", "4Ké", "99999999999999G"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_percentage_is_exactly_its_fraction() {
        for tenths in 0..1000 {
            let percent = format!("{}.{}%", tenths / 10, tenths % 10);
            assert_eq!(probability(&percent), Ok(format!("0.{tenths:03}").parse().unwrap()));
        }
        assert_eq!(probability("100%"), Ok(1.0));
        for text in ["", "%", "10", "101%", "-0.1", "nan", "inf", "1%%"] {
            assert!(probability(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_default_to_seconds() {
        for text in ["0.2", "0.2s", "200ms", "200000us"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(200)), "{text}");
        }
        for text in ["90m", "90min", "1.5h"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in ["", "s", "-1", "nan", "inf", "1e18", "9000h", "5 days"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(positive_duration("0").is_err());
    }
}
