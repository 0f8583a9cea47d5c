//! The messages of vessels, with their fields where ITU-R M.1371 has them.

use super::HasFix;
use super::payload::Payload;
use crate::sigint::craft::{Fix, Subject, Time};
use crate::sigint::receiver::{Miss, Verdict};
use crate::sigint::tracker::{Heard, Stamp, Tracker};
use arrayvec::ArrayString;

/// A vessel sends its position every two seconds, at most.
const POSITION_PACE: Time = 2000;
/// Positions are in ten-thousandths of a minute, but for type 27's tenths.
const FINE: i32 = 600_000;
const COARSE: i32 = 600;
/// A craft that belongs to a ship has that ship's MMSI in place of its dimensions.
const AUXILIARY: std::ops::Range<u32> = 980_000_000..990_000_000;

const MALFORMED: Miss = Miss::Noise("a malformed payload");

/// A whole message, and when it was heard.
struct Message<'a> {
    characters: &'a [u8],
    bits: usize,
    stamp: Stamp,
}

#[inline(always)]
pub(super) fn decode(
    characters: &[u8],
    fill: u8,
    stamp: Stamp,
    tracker: &mut Tracker<HasFix>,
) -> Verdict {
    let bits = (6 * characters.len()).saturating_sub(fill.into());
    let message = Message { characters, bits, stamp };
    match characters.first().ok_or(MALFORMED)?.wrapping_sub(b'0') {
        1..=3 => {
            let (payload, mut heard) = message.open::<3>(162, POSITION_PACE, tracker)?;
            status(&payload, 38, &mut heard);
            motion(&payload, 50, &mut heard)
        }
        18 => {
            let (payload, mut heard) = message.open::<3>(162, POSITION_PACE, tracker)?;
            motion(&payload, 46, &mut heard)
        }
        sort => message.decode_rare(sort, tracker),
    }
}

impl Message<'_> {
    /// Reads a message that must have at least this many `bits`. Transmitters often leave out the
    /// last few, which are spare.
    #[inline(always)]
    fn open<'a, const N: usize>(
        mut self,
        bits: usize,
        pace: Time,
        tracker: &'a mut Tracker<HasFix>,
    ) -> Result<(Payload<N>, Heard<'a, HasFix>), Miss> {
        let payload =
            Payload::read(self.characters).filter(|_| self.bits >= bits).ok_or(MALFORMED)?;
        let subject = Subject::Mmsi(
            payload.known(8, 30, 1..1_000_000_000).ok_or(Miss::Noise("no such MMSI"))?,
        );
        if pace > 0 {
            tracker.pace(subject, &mut self.stamp, pace);
        }
        let mark = payload.mark();
        Ok((payload, tracker.hear(subject, self.stamp, mark)))
    }

    #[inline(never)]
    fn decode_rare(self, sort: u8, tracker: &mut Tracker<HasFix>) -> Verdict {
        let part = || Payload::<1>::read(self.characters).map(|it| it.get(38, 2));
        match sort {
            5 => {
                let (payload, mut heard) = self.open::<9>(420, 0, tracker)?;
                heard.learn(|it| &mut it.imo, payload.known(40, 30, 1..u32::MAX));
                heard.learn(|it| &mut it.callsign, payload.text(70, 7));
                heard.learn(|it| &mut it.name, payload.text(112, 20));
                hull(&payload, 232, Some(240), &mut heard);
                heard.learn(|it| &mut it.eta, arrival(&payload));
                heard.learn(
                    |it| &mut it.draught_m,
                    payload.known(294, 8, 1..256).map(|it| it as f32 / 10.0),
                );
                heard.learn(|it| &mut it.destination, payload.text(302, 20));
            }
            19 => {
                let (payload, mut heard) = self.open::<7>(306, POSITION_PACE, tracker)?;
                heard.learn(|it| &mut it.name, payload.text(143, 20));
                hull(&payload, 263, Some(271), &mut heard);
                return motion(&payload, 46, &mut heard);
            }
            24 if part() == Some(0) => {
                let (payload, mut heard) = self.open::<4>(158, 0, tracker)?;
                heard.learn(|it| &mut it.name, payload.text(40, 20));
            }
            24 if part() == Some(1) => {
                let (payload, mut heard) = self.open::<4>(162, 0, tracker)?;
                heard.learn(|it| &mut it.callsign, payload.text(90, 7));
                hull(
                    &payload,
                    40,
                    (!AUXILIARY.contains(&payload.get(8, 30))).then_some(132),
                    &mut heard,
                );
            }
            27 => {
                let (payload, mut heard) = self.open::<2>(96, POSITION_PACE, tracker)?;
                status(&payload, 40, &mut heard);
                let motion = &mut heard.track().motion;
                motion.speed_kt = payload.known(79, 6, 0..63).map(|it| it as f32);
                motion.course_deg = payload.known(85, 9, 0..360).map(|it| it as f32);
                return locate(payload.signed(62, 17), payload.signed(44, 18), COARSE, &mut heard);
            }
            4 | 11 => return Err(Miss::Other("a base station's report, or the time")),
            21 => return Err(Miss::Other("an aid to navigation")),
            6..=23 | 25 | 26 | 28 => return Err(Miss::Other("another type of AIS message")),
            _ => return Err(MALFORMED),
        }
        Ok(1)
    }
}

#[inline(always)]
fn status<const N: usize>(payload: &Payload<N>, first: usize, heard: &mut Heard<HasFix>) {
    heard.learn(|it| &mut it.status, Some(payload.get(first, 4) as u8));
}

/// Both classes have speed, accuracy, position, course and heading in a row.
#[inline(always)]
fn motion<const N: usize>(
    payload: &Payload<N>,
    first: usize,
    heard: &mut Heard<HasFix>,
) -> Verdict {
    let motion = &mut heard.track().motion;
    motion.speed_kt = payload.known(first, 10, 0..1023).map(|it| it as f32 / 10.0);
    motion.course_deg = payload.known(first + 66, 12, 0..3600).map(|it| it as f32 / 10.0);
    motion.heading_deg = payload.known(first + 78, 9, 0..360).map(|it| it as f32);
    locate(payload.signed(first + 39, 27), payload.signed(first + 11, 28), FINE, heard)
}

#[inline(always)]
fn locate(lat: i32, lon: i32, degree: i32, heard: &mut Heard<HasFix>) -> Verdict {
    if lat.abs() > 90 * degree || lon.abs() > 180 * degree {
        let is_unknown = lat == 91 * degree || lon == 181 * degree;
        return if is_unknown { Ok(1) } else { Err(Miss::Noise("implausible position")) };
    }
    let ([lat, lon], time) =
        ([lat, lon].map(|it| f64::from(it) / f64::from(degree)), heard.stamp.time);
    heard.track().motion.position = Some(Fix { lat, lon, time });
    if !std::mem::replace(&mut heard.track().memory, true) {
        heard.hurry();
    }
    Ok(1)
}

fn hull<const N: usize>(
    payload: &Payload<N>,
    sort: usize,
    sizes: Option<usize>,
    heard: &mut Heard<HasFix>,
) {
    heard.learn(|it| &mut it.ship_type, payload.known(sort, 8, 1..256).map(|it| it as u8));
    let Some(first) = sizes.filter(|&first| payload.get(first, 30) != 0) else { return };
    heard.learn(|it| &mut it.to_bow_m, Some(payload.get(first, 9) as u16));
    heard.learn(|it| &mut it.to_stern_m, Some(payload.get(first + 9, 9) as u16));
    heard.learn(|it| &mut it.to_port_m, Some(payload.get(first + 18, 6) as u8));
    heard.learn(|it| &mut it.to_starboard_m, Some(payload.get(first + 24, 6) as u8));
}

/// `MM-DD`, and then ` HH:MM` if that is known.
fn arrival(payload: &Payload<9>) -> Option<ArrayString<12>> {
    let (month, day) = payload.known(274, 4, 1..13).zip(payload.known(278, 5, 1..32))?;
    let clock = payload.known(283, 5, 0..24).zip(payload.known(288, 6, 0..60));
    let clock = clock.into_iter().flat_map(|(hour, minute)| [(" ", hour), (":", minute)]);
    let mut text = ArrayString::new();
    for (mark, number) in [("", month), ("-", day)].into_iter().chain(clock) {
        text.push_str(mark);
        [number / 10, number % 10]
            .into_iter()
            .for_each(|digit| text.push((b'0' + digit as u8).into()));
    }
    Some(text)
}
