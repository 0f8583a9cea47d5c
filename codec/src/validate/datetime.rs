//! RFC 3339 date-times that name a real instant.

use wide::u8x16;

/// Whether `text` is `YYYY-MM-DDThh:mm:ss[.f…](Z|±hh:mm)`, on a day that exists. A 60th second is
/// allowed where leap seconds fall: at the end of a UTC day.
#[inline]
pub(super) fn is_valid(text: &[u8]) -> bool {
    let Some((head, &[b':', s0 @ b'0'..=b'6', s1 @ b'0'..=b'9', ref rest @ ..])) =
        text.split_first_chunk::<16>()
    else {
        return false;
    };
    let folded = u8x16::from_array(*head) | u8x16::from_array(*b"\0\0\0\0\0\0\0\0\0\0 \0\0\0\0\0");
    let clamped = folded
        .max(u8x16::from_array(*b"0000-00-00t00:00"))
        .min(u8x16::from_array(*b"9999-19-39t29:59"));
    if clamped != folded {
        return false;
    }
    let field = |at: usize| pair(head[at], head[at + 1]);
    let (month, day, hour, second) = (field(5), field(8), field(11), pair(s0, s1));
    let Some(offset) = offset_minutes(rest) else { return false };
    let real_day = (1..=12).contains(&month)
        && ((1..=28).contains(&day) || day > 0 && day <= days_in(month, field(0) * 100 + field(2)));
    let is_leap_second = || (hour * 60 + field(14) - offset).rem_euclid(24 * 60) == 24 * 60 - 1;
    real_day && hour < 24 && (second < 60 || second == 60 && is_leap_second())
}

/// The instant that a valid date-time names, in whole seconds since the Unix epoch.
#[inline]
pub(crate) fn unix_seconds(text: &[u8]) -> i64 {
    let field = |at: usize| i64::from(pair(text[at], text[at + 1]));
    // Years that start in March end with their leap day. 400 more keep them all positive.
    let (month, year) = ((field(5) + 9) % 12, field(0) * 100 + field(2) + 400);
    let year = year - month / 10;
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + field(8);
    let offset = i64::from(offset_minutes(&text[19..]).expect("the date-time was validated"));
    ((days - 865_566) * 1440 + field(11) * 60 + field(14) - offset) * 60 + field(17)
}

#[inline]
fn pair(tens: u8, ones: u8) -> i32 {
    i32::from(tens - b'0') * 10 + i32::from(ones - b'0')
}

/// Reads what follows the seconds.
#[inline]
fn offset_minutes(mut rest: &[u8]) -> Option<i32> {
    if let [b'.', b'0'..=b'9', fraction @ ..] = rest {
        rest = &fraction[fraction.iter().position(|byte| !byte.is_ascii_digit())?..];
    }
    match *rest {
        [b'Z' | b'z'] => Some(0),
        [
            sign @ (b'+' | b'-'),
            h0 @ b'0'..=b'2',
            h1 @ b'0'..=b'9',
            b':',
            m0 @ b'0'..=b'5',
            m1 @ b'0'..=b'9',
        ] => {
            let minutes = pair(h0, h1) * 60 + pair(m0, m1);
            (minutes < 24 * 60).then_some(if sign == b'-' { -minutes } else { minutes })
        }
        _ => None,
    }
}

fn days_in(month: i32, year: i32) -> i32 {
    match month {
        2 => 28 + i32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

#[cfg(test)]
mod tests {
    use super::{is_valid, unix_seconds};

    #[test]
    fn seconds_agree_with_jiff() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let instant = jiff::Timestamp::from_second(rng.i64(-62_000_000_000..253_000_000_000));
            let offset = jiff::tz::Offset::from_seconds(60 * rng.i32(-1439..1440));
            let text =
                format!("{:.3}", instant.clone().unwrap().display_with_offset(offset.unwrap()));
            assert_eq!(unix_seconds(text.as_bytes()), instant.unwrap().as_second(), "{text}");
        }
    }

    #[test]
    fn real_instants_pass() {
        for text in [
            "2024-02-29T00:00:00Z",
            "2000-02-29t23:59:59.123456789012z",
            "2026-12-31T12:00:00-23:59",
            "2016-12-31T23:59:60Z",
            "2016-12-31T15:59:60.5-08:00",
        ] {
            assert!(is_valid(text.as_bytes()), "{text}");
        }
    }

    #[test]
    fn everything_else_fails() {
        for text in [
            "2026-01-02",
            "2026-01-02T03:04:05",
            "2026-01-02 03:04:05Z",
            "2026-01-02T03:04Z",
            "2026-02-30T03:04:05Z",
            "1900-02-29T03:04:05Z",
            "2026-04-31T03:04:05Z",
            "2026-13-01T03:04:05Z",
            "2026-00-01T03:04:05Z",
            "2026-01-00T03:04:05Z",
            "2026-01-02T24:00:00Z",
            "2026-01-02T03:60:05Z",
            "2026-01-02T03:04:60Z",
            "2026-01-02T23:59:61Z",
            "2026-01-02T03:04:05.Z",
            "2026-01-02T03:04:05+0000",
            "2026-01-02T03:04:05+24:00",
            "2026-01-02T03:04:05Z ",
        ] {
            assert!(!is_valid(text.as_bytes()), "{text}");
        }
    }
}
