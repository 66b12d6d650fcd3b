//! Durations as Go writes them: `30s`, `1h30m`, `1.5m`.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;
const FORM: &str = "write a number and a unit, as in 30s, 5m or 1h30m";

/// A negative duration is read as zero: it has already run out.
pub(crate) fn parse(text: &str) -> Result<Duration, &'static str> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total: u128 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c)).ok_or(FORM)?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        total = total.saturating_add(nanoseconds(number, unit).ok_or(FORM)?);
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    let total = i64::try_from(total).map_err(|_| "it is over 292 years")?;
    Ok(Duration::from_nanos(if text.starts_with('-') { 0 } else { total.unsigned_abs() }))
}

fn nanoseconds(number: &str, unit: &str) -> Option<u128> {
    let unit = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let digit = |byte: u8| u128::from(byte - b'0');
    let whole =
        whole.bytes().fold(0, |sum: u128, b| sum.saturating_mul(10).saturating_add(digit(b)));
    let fraction = fraction.bytes().rfold(0, |sum, b| (sum + digit(b) * unit) / 10);
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

/// To the millisecond: `5m0s`, `1.5s`, `500ms`.
pub(crate) fn format(duration: Duration) -> String {
    let (seconds, milliseconds) = (duration.as_secs(), duration.subsec_millis());
    if seconds == 0 && milliseconds > 0 {
        return format!("{milliseconds}ms");
    }
    let larger = match (seconds / 3600, seconds / 60 % 60) {
        (0, 0) => String::new(),
        (0, minutes) => format!("{minutes}m"),
        (hours, minutes) => format!("{hours}h{minutes}m"),
    };
    let fraction = format!(".{milliseconds:03}");
    format!("{larger}{}{}s", seconds % 60, fraction.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_are_read_and_written_as_in_go() {
        for (text, milliseconds, written) in [
            ("0", 0, "0s"),
            ("-5s", 0, "0s"),
            ("+30s", 30_000, "30s"),
            ("300s", 300_000, "5m0s"),
            ("1h30m", 5_400_000, "1h30m0s"),
            ("1.5m", 90_000, "1m30s"),
            (".5s", 500, "500ms"),
            ("1.s250000µs", 1_250, "1.25s"),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(milliseconds)), "{text}");
            assert_eq!(format(Duration::from_millis(milliseconds)), written);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "-", "30", "s", ".s", "1d", "1m30", "1..5s", "1 s", "1e3s", "2562048h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn what_is_written_reads_back(milliseconds in 0..400_000_000_u64) {
            let duration = Duration::from_millis(milliseconds);
            prop_assert_eq!(parse(&format(duration)), Ok(duration));
        }

        #[test]
        fn huge_numbers_are_refused(text in "([1-9][0-9]{19,60}(\\.[0-9]{0,60})?(h|ms|µs)){1,3}") {
            prop_assert!(parse(&text).is_err());
        }
    }
}
