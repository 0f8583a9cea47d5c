//! One Mode S frame. Bits are numbered from 1, as ICAO Annex 10 and Doc 9871 number them.

use super::MODE_AC;
use super::cpr::Half;
use super::flight::Flight;
use super::parity::overlay;
use crate::sigint::craft::{Motion, Subject, Time, text};
use crate::sigint::receiver::{Miss, Site, Verdict};
use crate::sigint::tracker::{Heard, Stamp};
use arrayvec::ArrayString;

/// An aircraft sends its position twice a second, at most.
const POSITION_PACE: Time = 500;

const BAD_CRC: Miss = Miss::Noise("bad CRC");
const MALFORMED: Miss = Miss::Noise("no such downlink format");
/// Its CRC is laid over its address, so it can be checked only against addresses that are known.
const STRANGER: Miss = Miss::Other("a reply from an address that has not announced itself");
const OTHER_FORMAT: Miss = Miss::Other("another downlink format");
const OTHER_SQUITTER: Miss = Miss::Other("another type of extended squitter");

/// Fifty-six bits: a short frame, the start of a long one, or its message.
#[derive(Clone, Copy)]
struct Bits(u64);

impl Bits {
    #[inline(always)]
    fn of(bytes: &[u8]) -> Self {
        Self(bytes[..7].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    #[inline(always)]
    fn get(self, first: u32, last: u32) -> u32 {
        (self.0 >> (56 - last) & ((1 << (last - first + 1)) - 1)) as u32
    }

    #[inline(always)]
    fn has(self, bit: u32) -> bool {
        self.get(bit, bit) == 1
    }

    /// A field that counts from 1, after a bit for its sign. Zero is unknown.
    #[inline(always)]
    fn signed(self, sign: u32, last: u32) -> Option<i32> {
        let size = self.get(sign + 1, last).checked_sub(1)? as i32;
        Some(if self.has(sign) { -size } else { size })
    }

    fn callsign(self) -> Option<ArrayString<8>> {
        text((0..8).map(|at| self.get(9 + 6 * at, 14 + 6 * at) as u8), |code| match code {
            1..=26 => Some(b'@' + code),
            b' ' | b'0'..=b'9' => Some(code),
            _ => None,
        })
    }
}

/// Decodes a frame of any length.
#[inline(always)]
pub(super) fn decode(frame: &[u8], stamp: Stamp, site: &mut Site<Flight>) -> Verdict {
    let (overlay, message) = match (<&[u8; 7]>::try_from(frame), <&[u8; 14]>::try_from(frame)) {
        (Ok(short), _) if short[0] < 0x80 => (overlay(short), Bits(0)),
        (_, Ok(long)) if long[0] >= 0x80 => (overlay(long), Bits::of(&long[4..])),
        _ => return Err(if frame.len() == 2 { MODE_AC } else { MALFORMED }),
    };
    let head = Bits::of(frame);
    let (announced, mark) = (head.get(9, 32), (head.0 >> 24 ^ message.0 ^ message.0 >> 32) as u32);
    let format = head.get(1, 5);
    let subject = match (format, head.get(6, 8)) {
        (17 | 18, _) if overlay != 0 => return Err(BAD_CRC),
        (17, _) | (18, 0) => Subject::Icao(announced),
        (18, 1) => Subject::NonIcao(announced),
        (11, _) if overlay >= 0x80 => return Err(BAD_CRC),
        (11, _) if overlay == 0 => {
            site.tracker.hear(Subject::Icao(announced), stamp, mark);
            return Ok(1);
        }
        (0 | 4 | 5 | 11 | 16 | 20 | 21, _) => {
            let subject = Subject::Icao(if format == 11 { announced } else { overlay });
            let heard = site.tracker.hear_again(subject, stamp, mark).ok_or(STRANGER)?;
            reply(heard, format, head.get(20, 32), message);
            return Ok(1);
        }
        (18 | 19 | 22 | 24.., _) => return Err(OTHER_FORMAT),
        _ => return Err(MALFORMED),
    };
    squitter(message, subject, (stamp, mark), site)
}

#[inline(always)]
fn reply(mut heard: Heard<Flight>, format: u32, code: u32, message: Bits) {
    if format >= 20 && message.get(1, 8) == 0x20 {
        heard.learn(|it| &mut it.callsign, message.callsign());
    }
    match format {
        5 | 21 => heard.learn(|it| &mut it.squawk, Some(squawk(code))),
        11 => {}
        _ => set_altitude(&mut heard.track().motion, code),
    }
}

#[inline(always)]
fn squitter(
    message: Bits,
    subject: Subject,
    (mut stamp, mark): (Stamp, u32),
    site: &mut Site<Flight>,
) -> Verdict {
    let (code, sensor) = (message.get(1, 5), site.tuning.position);
    let (is_surface, is_airborne) = (matches!(code, 5..=8), matches!(code, 9..=18 | 20..=22));
    if is_surface || is_airborne {
        site.tracker.pace(subject, &mut stamp, POSITION_PACE);
    }
    let mut heard = site.tracker.hear(subject, stamp, mark);
    match (code, message.get(6, 8)) {
        (1..=4, category) if heard.track().memory.identity != message.0 => {
            heard.track().memory.identity = message.0;
            let category =
                ArrayString::from_byte_string(&[b'E' - code as u8, b'0' + category as u8]);
            heard.learn(|it| &mut it.category, category.ok().filter(|it| !it.ends_with('0')));
            heard.learn(|it| &mut it.callsign, message.callsign());
        }
        (1..=4, _) => {}
        _ if is_surface || is_airborne => {
            heard.learn(|it| &mut it.on_ground, Some(is_surface));
            let (motion, altitude) = (&mut heard.track().motion, message.get(9, 20));
            match code {
                5..=8 => surface_velocity(motion, message),
                // It lacks the bit that would say that it is in metres.
                9..=18 => set_altitude(motion, altitude << 1 & 0x1F80 | altitude & 0x3F),
                _ => {}
            }
            let (lat, lon) = (message.get(23, 39) as i32, message.get(40, 56) as i32);
            return heard
                .decode_position(Half { lat, lon, is_odd: message.has(22), is_surface }, sensor);
        }
        (19, subtype @ 1..=4) => velocity(&mut heard.track().motion, subtype, message),
        (28, 1) => {
            heard.learn(|it| &mut it.emergency, Some(message.get(9, 11) as u8));
            heard.learn(
                |it| &mut it.squawk,
                Some(message.get(12, 24)).filter(|&it| it != 0).map(squawk),
            );
        }
        _ => return Err(OTHER_SQUITTER),
    }
    Ok(1)
}

/// Some bits of a code of thirteen, by their places from the left, as a number.
#[inline(always)]
fn gather<const N: usize>(code: u32, places: [u32; N]) -> u32 {
    places.iter().fold(0, |number, place| number << 1 | code >> (13 - place) & 1)
}

/// The code's bits are C1 A1 C2 A2 C4 A4 X B1 D1 B2 D2 B4 D4.
#[inline]
fn squawk(code: u32) -> ArrayString<4> {
    let digits = [[6, 4, 2], [12, 10, 8], [5, 3, 1], [13, 11, 9]];
    ArrayString::from_byte_string(&digits.map(|it| b'0' + gather(code, it) as u8))
        .expect("they are digits")
}

/// The code has M in place of X, and Q in place of D1.
#[inline(always)]
fn set_altitude(motion: &mut Motion, code: u32) {
    let feet = match (gather(code, [7]), gather(code, [9])) {
        (0, 1) => Some((code >> 2 & 0x7E0 | code >> 1 & 0x10 | code & 0xF) as i32 * 25 - 1000),
        (0, _) => gillham(code),
        _ => None,
    };
    motion.altitude_ft = feet.or(motion.altitude_ft);
}

/// Two Gray codes: one of 500 feet, and one of 100 that runs back and forth.
fn gillham(code: u32) -> Option<i32> {
    let binary = |gray: u32| (0..8).fold(0, |number, shift| number ^ gray >> shift) as i32;
    let coarse = binary(gather(code, [11, 13, 2, 4, 6, 8, 10, 12]));
    let fine = match binary(gather(code, [1, 3, 5])) {
        fine @ 1..=4 => fine,
        7 => 5,
        _ => return None,
    };
    Some(500 * coarse + 100 * if coarse % 2 == 1 { 6 - fine } else { fine } - 1300)
}

#[inline(always)]
fn velocity(motion: &mut Motion, subtype: u32, message: Bits) {
    let scale = if subtype.is_multiple_of(2) { 4 } else { 1 };
    motion.vertical_rate_fpm =
        message.signed(37, 46).map(|it| it * 64).or(motion.vertical_rate_fpm);
    if subtype > 2 {
        let knots = message.get(26, 35).checked_sub(1).map(|it| (it * scale) as u16);
        *if message.has(25) {
            &mut motion.true_airspeed_kt
        } else {
            &mut motion.indicated_airspeed_kt
        } = knots;
        motion.heading_deg = message.has(14).then(|| message.get(15, 24) as f32 * 360.0 / 1024.0);
    } else if let (Some(east), Some(north)) = (message.signed(14, 24), message.signed(25, 35)) {
        motion.east_and_north_kt = Some([east, north].map(|it| (it * scale as i32) as i16));
    }
}

fn surface_velocity(motion: &mut Motion, message: Bits) {
    /// The first code of each range, its speed, and what each further code adds.
    const RANGES: [(u32, f32, f32); 6] = [
        (1, 0.0, 0.125),
        (9, 1.0, 0.25),
        (13, 2.0, 0.5),
        (39, 15.0, 1.0),
        (94, 70.0, 2.0),
        (109, 100.0, 5.0),
    ];
    let code = message.get(6, 12);
    let range = RANGES.iter().rfind(|it| (it.0..=124).contains(&code));
    motion.speed_kt = range.map(|(first, knots, step)| knots + step * (code - first) as f32);
    motion.course_deg = message.has(13).then(|| message.get(14, 20) as f32 * 360.0 / 128.0);
    (motion.altitude_ft, motion.vertical_rate_fpm, motion.east_and_north_kt) = (None, None, None);
}
