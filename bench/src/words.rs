//! Invented words, names and times.

use fastrand::Rng;
use std::ops::RangeInclusive;

pub(crate) fn word(rng: &mut Rng) -> String {
    (0..rng.usize(2..=10)).map(|_| rng.lowercase()).collect()
}

pub(crate) fn joined(rng: &mut Rng, count: RangeInclusive<usize>, separator: &str) -> String {
    (0..rng.usize(count)).map(|_| word(rng)).collect::<Vec<_>>().join(separator)
}

pub(crate) fn phrase(rng: &mut Rng, count: RangeInclusive<usize>) -> String {
    joined(rng, count, " ")
}

pub(crate) fn slug(rng: &mut Rng, count: RangeInclusive<usize>) -> String {
    joined(rng, count, "-")
}

/// A link that every URL library spells alike.
pub(crate) fn link(rng: &mut Rng) -> String {
    let query = if rng.u8(..4) == 0 { format!("?ref={}", word(rng)) } else { String::new() };
    format!(
        "https://{}.example/{}/{}{query}",
        joined(rng, 1..=2, "."),
        slug(rng, 1..=3),
        rng.u32(..)
    )
}

pub(crate) fn time(rng: &mut Rng) -> String {
    let (month, day) = (rng.u8(1..=12), rng.u8(1..=28));
    let (hour, minute, second) = (rng.u8(..24), rng.u8(..60), rng.u8(..60));
    let end = match rng.u8(..4) {
        0 => format!(".{:03}Z", rng.u16(..1000)),
        1 => "+00:00".into(),
        _ => "Z".into(),
    };
    format!("2026-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{end}")
}

pub(crate) fn score(rng: &mut Rng) -> f64 {
    f64::from(rng.u8(50..=100)) / 100.0
}
