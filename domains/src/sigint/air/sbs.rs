//! SBS-1, or BaseStation: a line of 22 fields for each frame, which its receiver has decoded.

use super::flight::Flight;
use crate::sigint::craft::{Subject, Time};
use crate::sigint::receiver::{JUNK, Miss, Protocol, Site, Verdict};
use arrayvec::ArrayString;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

const SEPARATORS: [char; 3] = [',', ';', '\t'];
const MALFORMED: Miss = Miss::Noise("a malformed field");

/// The format `sbs`.
#[derive(Default)]
pub struct Sbs;

fn number<T: FromStr + PartialOrd>(
    field: &str,
    range: std::ops::RangeInclusive<T>,
) -> Result<Option<T>, Miss> {
    let parse = |it: &str| it.parse().ok().filter(|it| range.contains(it)).ok_or(MALFORMED);
    Some(field).filter(|it| !it.is_empty()).map(parse).transpose()
}

/// Receivers do not say which zone their clocks are in, so it is taken as UTC.
fn time(date: &str, time: &str) -> Option<Time> {
    let mut parts = date.split(['/', '-']).map(str::parse::<i16>);
    let [year, month, day] = [(); 3].map(|()| parts.next()?.ok());
    let date =
        jiff::civil::Date::new(year?, month?.try_into().ok()?, day?.try_into().ok()?).ok()?;
    Some(
        jiff::tz::Offset::UTC
            .to_timestamp(date.to_datetime(time.parse().ok()?))
            .ok()?
            .as_millisecond(),
    )
}

fn decode(line: &[u8], site: &mut Site<Flight>) -> Verdict {
    let mut all = str::from_utf8(line)
        .map_err(|_| JUNK)?
        .split(SEPARATORS)
        .map(|it| it.trim_matches([' ', '"']));
    let fields: [_; 22] = std::array::from_fn(|_| all.next());
    let is_sort = |name: &str| fields[0].is_some_and(|it| it.eq_ignore_ascii_case(name));
    if ["SEL", "ID", "AIR", "STA", "CLK"].into_iter().any(is_sort) {
        return Err(Miss::Other("a line of another sort than MSG"));
    } else if !is_sort("MSG") {
        return Err(JUNK);
    } else if fields[21].is_none() || all.any(|it| !it.is_empty()) {
        return Err(Miss::Noise("not 22 fields"));
    }
    let [_, sort, _, _, address, _, date, clock, _, _, said @ ..] =
        fields.map(Option::unwrap_or_default);
    let [callsign, altitude, speed, course, lat, lon, rate, squawk, .., ground] = said;
    let hex =
        |it: &str| u32::from_str_radix(it, 16).ok().filter(|_| it.len() == 6).ok_or(MALFORMED);
    let subject = match address.strip_prefix('~') {
        Some(address) => Subject::NonIcao(hex(address)?),
        None => Subject::Icao(hex(address)?),
    };
    // A height from satellites ends in H.
    let altitude = number(if altitude.ends_with('H') { "" } else { altitude }, -2000..=130_000)?;
    let (speed, course) = (number(speed, 0.0..=6000.0)?, number(course, 0.0..=360.0)?);
    let rate = number(rate.trim_end_matches('H'), -33_000..=33_000)?;
    let position = number(lat, -90.0..=90.0)?.zip(number(lon, -180.0..=180.0)?);
    let squawk =
        number(squawk, 0..=7777)?.and_then(|it: u32| ArrayString::from(&format!("{it:04}")).ok());
    let callsign =
        ArrayString::from(&callsign.to_ascii_uppercase()).ok().filter(|it| !it.is_empty());
    let own = time(date, clock);
    let stamp = site
        .stamp(own)
        .and_then(|it| if own.is_none() && !date.is_empty() { Err(MALFORMED) } else { Ok(it) })?;
    let (mut mark, sensor) = (xxhash_rust::xxh3::Xxh3Default::new(), site.tuning.position);
    said.hash(&mut mark);
    let mut heard = site.tracker.hear(subject, stamp, mark.finish() as u32);
    let is_grounded = sort == "2" || matches!(ground, "-1" | "1");
    heard.learn(|it| &mut it.on_ground, matches!(sort, "2" | "3").then_some(is_grounded));
    heard.learn(|it| &mut it.callsign, callsign);
    heard.learn(|it| &mut it.squawk, squawk);
    let motion = &mut heard.track().motion;
    (motion.altitude_ft, motion.vertical_rate_fpm) =
        (altitude.or(motion.altitude_ft), rate.or(motion.vertical_rate_fpm));
    (motion.speed_kt, motion.course_deg) =
        (speed.or(motion.speed_kt), course.or(motion.course_deg));
    position
        .filter(|it| *it != (0.0, 0.0))
        .map_or(Ok(1), |(lat, lon)| heard.locate([lat, lon], sensor))
}

impl Protocol for Sbs {
    type Memory = Flight;

    const FORMAT: &'static str = "sbs";
    const DATASET: &'static str = super::DATASET;
    const INTERVAL: Time = super::INTERVAL;
    const SESSION_GAP: Time = super::SESSION_GAP;

    fn recognizes(start: &[u8]) -> bool {
        start
            .split(|&it| it == b'\n')
            .any(|it| matches!(it, [b'M', b'S', b'G', b',', b'1'..=b'8', b',', ..]))
    }

    fn hear(&mut self, bytes: &[u8], site: &mut Site<Flight>) {
        site.each_line(bytes, |line, site| {
            let verdict = decode(line, site);
            site.note(verdict, line);
        });
    }
}
